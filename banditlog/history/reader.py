"""Any stretch of a run's events, and its state at any step, whether the log keeps its pulls or only its digest.

The engine is imported only where it is needed, because reading stored rows should not wait for numba.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from banditlog.errors import BanditlogError, TamperedError
from banditlog.events import Events, decisions
from banditlog.spec.run import run_spec_from
from banditlog.store import events, runs, seals
from banditlog.store.chain import BLOCK, Chain, origin, spec_digest
from banditlog.store.connection import Store
from banditlog.store.runs import Run

if TYPE_CHECKING:
    from banditlog.engine.cursor import RunCursor

STRETCH = events.PIECE_EVENTS  # in memory at a time
REMEMBERED = 1 << 21  # a regenerated run up to this long is made once; a longer one is checked, then made again


def stretches(store: Store, run: Run, start: int = 0, stop: int | None = None, brief: bool = False) -> Iterator[Events]:
    """The events with start <= seq < stop. Regenerated ones are first checked against the run's digest."""
    stop = run.events if stop is None else min(stop, run.events)
    if stop <= run.stored or run.source != "simulated":
        yield from events.pieces(store, run.run, start, stop, brief)
        return
    spec = runs.spec_text(store, run.spec)
    for part in _checked(spec, run) or _regenerate(spec, run):
        if part.start >= stop:
            return
        if part.stop > start:
            yield part.between(start, stop)


def _regenerate(text: str, run: Run) -> Iterator[Events]:
    from banditlog.engine.cursor import choices_per_call
    from banditlog.engine.simulation import Simulation

    spec = run_spec_from(text)
    simulation, length = Simulation(spec, [run.repetition]), min(run.events, spec.events)
    per_call = choices_per_call(spec.policy, len(spec.arms), with_propensities=False)
    for start in range(0, length, STRETCH):
        count = min(STRETCH, length - start)
        parts = [simulation.advance(min(per_call, count - done))[0] for done in range(0, count, per_call)]
        yield Events(start, parts[0] if len(parts) == 1 else np.concatenate(parts))


@lru_cache(maxsize=1)
def _checked(spec: str, run: Run) -> list[Events]:
    chain, kept = Chain(origin(spec_digest(spec), run.repetition)), []
    for part in _regenerate(spec, run):
        chain.add(part)
        kept += [part] if run.events <= REMEMBERED else []
    if chain.digest.hex() != run.digest:
        raise TamperedError(f"the spec of run {run.run} does not give its digest; see 'banditlog audit'")
    return kept


def seq_of(store: Store, run: Run, step: int) -> int:
    """Where the decision at `step` is among the events; past the last decision, their end."""
    if step >= run.pulls:
        return run.events
    if run.events == run.pulls:
        return step
    seal = seals.before(store, run.run, step, run.stored)
    for part in stretches(store, run, seal.events if seal else 0, brief=True):
        for index in np.flatnonzero(decisions(part.numbers) & (part.numbers["step"] == step)):
            return part.start + int(index)
    raise TamperedError(f"run {run.run} has no decision at step {step}; see 'banditlog audit'")


def check_step(run: Run, step: int, last: int) -> None:
    if not 0 <= step <= last:
        steps = f"choose from 0 to {last}" if last >= 0 else "it has made no decision yet"
        raise BanditlogError(f"run {run.run} has no step {step}; {steps}")


class Place(NamedTuple):
    """A cursor at some step. `sealed` says whether the events that it folded, and the next, match their seal."""

    cursor: "RunCursor"
    sealed: bool


def place_of(store: Store, run: Run, step: int) -> Place:
    """What the decision at `step` saw, from the nearest snapshot. Only an audit checks what came before that."""
    from banditlog.recording import last_snapshot

    seq = seq_of(store, run, step)
    cursor, chain = last_snapshot(store, run, runs.spec_of(store, run), step)
    regenerated = run.stored < run.events
    end = seq if regenerated else min(run.events, seq - seq % BLOCK + BLOCK)
    for part in stretches(store, run, cursor.seq, end):
        if part.start < seq:
            cursor.fold(part.between(0, seq))
        if not regenerated:
            chain.add(part)
    sealed = (
        [run.digest]
        if end == run.events
        else [seal.digest.hex() for seal in seals.between(store, run.run, end - 1, end)]
    )
    return Place(cursor, regenerated or sealed == [chain.digest.hex()])


def digest_at(store: Store, run: Run, length: int) -> str:
    """The digest that the run had when it was `length` events long, from the last seal before that."""
    if length == run.events:
        return run.digest
    start = min(length, run.stored) // BLOCK * BLOCK
    seal = seals.between(store, run.run, start - 1, start)
    chain = Chain(seal[0].digest if seal else origin(spec_digest(runs.spec_text(store, run.spec)), run.repetition))
    for part in stretches(store, run, start if seal else 0, length):
        chain.add(part)
    return chain.digest.hex()
