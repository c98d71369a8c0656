"""The state of a run at any step."""

from typing import NamedTuple

from banditlog.engine.cursor import RunCursor
from banditlog.history.reader import read_events, seq_of
from banditlog.recording import resume
from banditlog.store import seals
from banditlog.store.connection import Store
from banditlog.store.formats.interface import BLOCK
from banditlog.store.runs import Run


class Position(NamedTuple):
    """A cursor at some step. `sealed` says whether the events that it folded, and the next, match their seal."""

    cursor: RunCursor
    sealed: bool


def position_at(store: Store, run: Run, step: int) -> Position:
    """What the decision at `step` saw, from the nearest snapshot. Only an audit checks what came before that."""
    seq = seq_of(store, run, step)
    cursor, digest = resume(store, run, seals.before(store, run.run, step, run.stored, snapshot=True))
    if run.stored < run.events:  # the reader checks the events that it makes again
        for part in read_events(store, run, cursor.seq, seq):
            cursor.fold(part)
        return Position(cursor, sealed=True)
    end = min(run.events, seq - seq % BLOCK + BLOCK)
    for part in read_events(store, run, cursor.seq, end):
        if part.start < seq:
            cursor.fold(part.between(0, seq))
        digest.add(part)
    if end == run.events:
        return Position(cursor, sealed=digest.hex == run.digest)
    seal = seals.at(store, run.run, end)
    return Position(cursor, sealed=seal is not None and seal.digest.hex() == digest.hex)
