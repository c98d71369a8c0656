"""Replaying live and imported runs, whose rewards came from outside: the chain vouches for those."""

import numpy as np

from banditlog.audit.findings import Findings
from banditlog.audit.replay_simulated import compare_seals
from banditlog.engine.cursor import RunCursor
from banditlog.errors import FormulaError, TamperedError
from banditlog.events import Events, Kind
from banditlog.spec.run import RunSpec
from banditlog.store import events, live, seals
from banditlog.store.chain import BLOCK, Chain, origin, seal_of, spec_digest
from banditlog.store.connection import Store
from banditlog.store.runs import Run

QUADRATURE_TOLERANCE = 1e-6


def replay_recorded(store: Store, run: Run, spec: RunSpec, findings: Findings) -> tuple[str, ...] | None:
    """Return the arms that the run ends with, if it could be followed that far.

    Past the first block with a finding, the state is in doubt, so only the chain is checked.
    """
    cursor: RunCursor | None = RunCursor(spec, run.repetition)
    digest, step = origin(spec_digest(spec.text), run.repetition), 0
    for start in range(0, run.events, BLOCK):
        stop, before = min(start + BLOCK, run.events), len(findings.found)
        stored = seals.between(store, run.run, start, stop)
        sealed = stored[-1].digest if stored else None
        chain = Chain(digest)
        try:
            for piece in events.pieces(store, run.run, start, stop):
                chain.add(piece)
            if (chain.digest.hex() != run.digest) if stop == run.events else (sealed and chain.digest != sealed):
                findings.add(
                    run.run, step, "digest", f"events {start} to {stop - 1} do not match their seal; one was changed"
                )
            if cursor:
                whole = piece.start == start  # a block with long notes is not held in memory, but read again
                for part in [piece] if whole else events.pieces(store, run.run, start, stop):
                    _follow(run, cursor, part, findings)
        except TamperedError as error:
            seq = error.seq if error.seq is not None else cursor.seq if cursor else start
            findings.add(run.run, live.step_of(store, run.run, seq), "event", str(error))
        except (FormulaError, TypeError) as error:
            findings.add(run.run, step, "event", f"events {start} to {stop - 1} cannot be replayed: {error}")
        cursor = cursor if len(findings.found) == before else None
        if cursor:
            compare_seals(
                run,
                stored,
                [seal_of(stop, cursor.step, chain.digest, cursor.snapshot())] * (stop % BLOCK == 0),
                findings,
            )
        done = cursor.step if cursor else stored[-1].pulls if stored else run.pulls
        findings.count(max(0, done - step))
        digest, step = chain.digest if cursor or not sealed else sealed, done
        if findings.full(run.run):
            return None
    if cursor and (run.digest, run.pulls) != (digest.hex(), step):
        findings.add(run.run, None, "digest", "its digest or length is not that of its events")
    if cursor and spec.source == "live":
        for step, problem in live.broken_promises(store, run, spec):
            findings.add(run.run, step, "reward", problem)
    return cursor.lineup.arms if cursor else None


def _follow(run: Run, cursor: RunCursor, block: Events, findings: Findings) -> None:
    numbers = block.numbers
    low, high = cursor.spec.reward_range or (-np.inf, np.inf)
    for step, reward in numbers[(numbers["reward"] < low) | (numbers["reward"] > high)][["step", "reward"]].tolist():
        findings.add(run.run, step, "reward", f"reward {reward!r} is outside the declared range, {low:g} to {high:g}")
    if not cursor.lineup.policy:
        cursor.fold(block)
        return
    verdicts = cursor.derive(block).verdicts
    by_quadrature = np.isnan(verdicts["drawn_score"]) & ~verdicts["warming"]
    close = abs(numbers["propensity"] - verdicts["propensity"]) <= by_quadrature * QUADRATURE_TOLERANCE
    arms = cursor.lineup.arms
    for index in np.flatnonzero(
        (numbers["kind"] <= Kind.DECISION) & ~(close & (numbers["action"] == verdicts["action"]))
    ):
        (_, action, step, _, propensity), (drawn, right, *_) = numbers[index].item(), verdicts[index].item()
        if action != drawn:
            findings.add(
                run.run, step, "decision", f"the log has arm {arms[action]}, but the policy chooses arm {arms[drawn]}"
            )
        else:
            findings.add(
                run.run, step, "propensity", f"the log has propensity {propensity!r}, but the policy gives {right!r}"
            )
