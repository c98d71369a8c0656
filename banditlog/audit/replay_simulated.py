"""Replaying simulations. The spec fixes every bit, so all that the log holds is made again and compared."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from banditlog.audit.findings import Findings
from banditlog.errors import TamperedError
from banditlog.events import Events, Kind
from banditlog.simulating.tasks import Piece, Task, pieces, plan
from banditlog.simulating.workers import threads
from banditlog.spec.run import RunSpec
from banditlog.store import events, runs, seals
from banditlog.store.chain import Seal, origin, spec_digest
from banditlog.store.connection import Row, Store
from banditlog.store.runs import Run


def replay_simulated(store: Store, wanted: Sequence[tuple[Run, RunSpec]], findings: Findings) -> None:
    by_number = {run.run: (run, spec) for run, spec in wanted}
    with threads() as workers:
        for piece in pieces(_tasks(wanted, findings), workers):
            if piece.failure:
                findings.add(piece.runs[0], None, "spec", f"its spec cannot give these events: {piece.failure}")
                continue
            results = {row[0]: row for row in runs.result_rows(store, piece.runs)} if piece.results else {}
            for index, number in enumerate(piece.runs):
                run, spec = by_number[number]
                if piece.events is not None and piece.start < run.stored and not findings.full(number):
                    _compare_events(store, run, spec, Events(piece.start, piece.events[index]), findings)
                    _compare_seals(store, run, piece, piece.seals[index], findings)
                if piece.stop == run.events and (piece.digests[index].hex(), piece.pulls) != (run.digest, run.pulls):
                    findings.add(number, None, "digest", "its digest or length is not the one that its spec gives")
                if piece.results and results.get(number) != piece.results[index]:
                    findings.add(
                        number, None, "results", "its stored regret, reward or curve is not that of its events"
                    )
            findings.count((piece.stop - piece.start) * len(piece.runs) * (spec.horizon or 0) // spec.events)


def _tasks(wanted: Sequence[tuple[Run, RunSpec]], findings: Findings) -> Iterator[Task]:
    for (_, length, stored), pairs in groupby(wanted, lambda pair: (pair[0].spec, pair[0].events, pair[0].stored > 0)):
        group, (spec, *_) = zip(*pairs, strict=True)
        if length > 0:
            yield from plan(spec, group, stored, min(length, spec.events))
        digest = spec_digest(spec.text)
        for run in group if length <= 0 else ():
            if (run.digest, run.pulls) != (origin(digest, run.repetition).hex(), 0):
                findings.add(run.run, None, "digest", "it has no events, but its digest or length says otherwise")


def _compare_events(store: Store, run: Run, spec: RunSpec, derived: Events, findings: Findings) -> None:
    for part in derived.between(0, run.stored).split(events.PIECE_EVENTS):
        if _is_stored(store, run, part):
            continue
        rows = {row[0]: row for row in events.raw_rows(store, run.run, part.start, part.stop)}
        for seq, (kind, action, step, *figures) in enumerate(part.numbers.tolist(), part.start):
            reward, propensity = (None if math.isnan(figure) else figure for figure in figures)
            right = (seq, kind, action, None if kind == Kind.PULL else step, reward, propensity, None, None, None, None)
            if (row := rows.pop(seq, None)) != right:
                findings.add(run.run, step, *_difference(spec, right, row))
        for seq in rows:
            findings.add(run.run, None, "extra", f"table events has a row at {seq!r}, between two events")


def _is_stored(store: Store, run: Run, derived: Events) -> bool:
    try:
        stored = next(events.pieces(store, run.run, derived.start, derived.stop))
    except TamperedError:
        return False
    return not stored.notes and stored.numbers.tobytes() == derived.numbers.tobytes()


def _difference(spec: RunSpec, right: Row, row: Row | None) -> tuple[str, str]:
    if row is None:
        return "missing", f"event {right[0]} is not in the log"
    column, found, expected = next(each for each in zip(events.COLUMNS, row, right, strict=True) if each[1] != each[2])
    if isinstance(found, str):
        return "event", f"the log has text in column {column}, but a simulation writes none"
    if column == "action":
        logged = (
            f"arm {spec.arms[found]}" if isinstance(found, int) and 0 <= found < len(spec.arms) else f"action {found!r}"
        )
        return "decision", f"the log has {logged}, but the policy chooses arm {spec.arms[expected]}"
    source = {"reward": "the environment pays", "propensity": "the policy gives"}.get(column, "it should be")
    kind = column if column in ("reward", "propensity") else "event"
    return kind, f"the log has {column} {found!r}, but {source} {expected!r}"


def _compare_seals(store: Store, run: Run, piece: Piece, derived: Sequence[Seal], findings: Findings) -> None:
    stop = min(piece.stop, run.stored)
    compare_seals(
        run,
        seals.between(store, run.run, piece.start, stop),
        [seal for seal in derived if seal.events <= stop],
        findings,
    )


def compare_seals(run: Run, stored: Sequence[Seal], derived: Sequence[Seal], findings: Findings) -> None:
    """A seal is blamed at the step that follows it, which is the first to rely on it."""
    found = {seal.events: seal for seal in stored}
    for right in derived:
        seal = found.pop(right.events, None)
        if not seal or seal[:3] != right[:3]:
            findings.add(
                run.run,
                right.pulls,
                "seal",
                f"the seal after {right.events} events is {'wrong' if seal else 'missing'}",
            )
        elif seal != right:
            findings.add(
                run.run, right.pulls, "snapshot", f"the snapshot after {right.events} events is not their state"
            )
    for position in found:
        findings.add(run.run, None, "extra", f"table seals has a row at {position!r}, where no block ends")
