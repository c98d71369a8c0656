"""Appending to a live or imported run, with its state, digest and seals kept in step."""

from collections.abc import Callable
from functools import cache

import numpy as np

from banditlog.engine.cursor import RunCursor
from banditlog.errors import TamperedError
from banditlog.events import EVENT, Events
from banditlog.spec.catalogue import load_policy
from banditlog.spec.run import RunSpec
from banditlog.store import events, runs, seals
from banditlog.store.chain import BLOCK, Chain, Seal, origin, seal_of, spec_digest
from banditlog.store.connection import Store
from banditlog.store.runs import Run


def last_snapshot(store: Store, run: Run, spec: RunSpec, step: int) -> tuple[RunCursor, Chain]:
    """The state and the chain at the last sealed snapshot before the decision at `step`, or else at the start."""
    return restored(spec, run, seals.before(store, run.run, step, run.stored, snapshot=True))


def restored(spec: RunSpec, run: Run, seal: Seal | None) -> tuple[RunCursor, Chain]:
    cursor = RunCursor(spec, run.repetition)
    if not seal or seal.snapshot is None:
        return cursor, Chain(origin(spec_digest(spec.text), run.repetition))
    if not seal.intact:
        raise TamperedError(f"a snapshot of run {run.run} does not match its seal; see 'banditlog audit'", seal.events)
    return cursor.restore(seal.events, seal.snapshot), Chain(seal.digest)


@cache
def compile_fold() -> None:
    """Compiling takes seconds, so it is done before the writer's lock is taken."""
    RunCursor(RunSpec("imported", "trial", ("a",), None)).fold(Events(0, np.zeros(1, EVENT)))


@cache
def compile_choice() -> None:
    RunCursor(RunSpec("live", "trial", ("a",), None, load_policy({"score": "0"}))).next_action()


class Recorder:
    """The end of a run. Append inside a transaction, after `catch_up`, and make a new one after any that fails."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store, self.run, self.spec = store, run.run, runs.spec_of(store, run)
        self.cursor, self.chain = last_snapshot(store, run, self.spec, run.pulls)
        self.catch_up(run.events, run.digest)

    def catch_up(self, length: int, digest: str) -> None:
        """Fold what others have appended, up to this head. From far behind, go by way of the last snapshot."""
        if length - self.cursor.seq > BLOCK:
            run = runs.find(self.store, self.run)
            seal = seals.before(self.store, self.run, run.pulls, length, snapshot=True)
            if seal and seal.events > self.cursor.seq:
                self.cursor, self.chain = restored(self.spec, run, seal)
        for batch in events.pieces(self.store, self.run, self.cursor.seq, length):
            self.cursor.fold(batch)
            self.chain.add(batch)
        if digest != self.chain.digest.hex():  # or the next seal would vouch for the edit
            raise TamperedError(f"run {self.run} does not match its digest, so it cannot go on; see 'banditlog audit'")

    def append(self, batch: Events, walk: Callable[[RunCursor, Events], None] = RunCursor.fold) -> None:
        """Append events that start at `cursor.seq`, with a note for each or for none. `walk` may fill them in."""
        for part in batch.split(BLOCK):
            walk(self.cursor, part)
            self.chain.add(part)
            if part.stop % BLOCK == 0:
                seal = seal_of(part.stop, self.cursor.step, self.chain.digest, self.cursor.snapshot())
                seals.add(self.store, self.run, [seal])
        events.append(self.store, self.run, batch)
        runs.move_head(self.store, self.run, self.cursor.step, batch.stop, self.chain.digest)
