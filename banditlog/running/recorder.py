"""Appending to a live or imported run, with its state, digest and seals kept in step."""

from collections.abc import Callable
from functools import cache

import numpy as np

from banditlog.engine.walker import Walker
from banditlog.errors import TamperedError
from banditlog.spec.catalogue import load_policy
from banditlog.spec.events import EVENT, Events
from banditlog.spec.run import RunSpec
from banditlog.store import events, runs, seals
from banditlog.store.chain import BLOCK, Chain, Seal, origin, seal_of, spec_digest
from banditlog.store.connection import Store
from banditlog.store.runs import Run


def last_snapshot(store: Store, run: Run, spec: RunSpec, step: int) -> tuple[Walker, Chain]:
    """The state and the chain at the last sealed snapshot before the decision at `step`, or else at the start."""
    return restored(spec, run, seals.before(store, run.run, step, run.stored, snapshot=True))


def restored(spec: RunSpec, run: Run, seal: Seal | None) -> tuple[Walker, Chain]:
    walker = Walker(spec, run.repetition)
    if not seal or seal.snapshot is None:
        return walker, Chain(origin(spec_digest(spec.text), run.repetition))
    if not seal.intact:
        raise TamperedError(f"a snapshot of run {run.run} does not match its seal; see 'banditlog audit'", seal.events)
    return walker.restore(seal.events, seal.snapshot), Chain(seal.digest)


@cache
def compile_fold() -> None:
    """Compiling takes seconds, so it is done before the writer's lock is taken."""
    Walker(RunSpec("imported", "trial", ("a",), None)).fold(Events(0, np.zeros(1, EVENT)))


@cache
def compile_choice() -> None:
    Walker(RunSpec("live", "trial", ("a",), None, load_policy({"score": "0"}))).next_action()


class Recorder:
    """The end of a run. Append inside a transaction, after `catch_up`, and make a new one after any that fails."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store, self.run, self.spec = store, run.run, runs.spec_of(store, run)
        self.walker, self.chain = last_snapshot(store, run, self.spec, run.pulls)
        self.catch_up(run.events, run.digest)

    def catch_up(self, length: int, digest: str) -> None:
        """Fold what others have appended, up to this head. From far behind, go by way of the last snapshot."""
        if length - self.walker.seq > BLOCK:
            run = runs.find(self.store, self.run)
            seal = seals.before(self.store, self.run, run.pulls, length, snapshot=True)
            if seal and seal.events > self.walker.seq:
                self.walker, self.chain = restored(self.spec, run, seal)
        for batch in events.pieces(self.store, self.run, self.walker.seq, length):
            self.walker.fold(batch)
            self.chain.add(batch)
        if digest != self.chain.digest.hex():  # or the next seal would vouch for the edit
            raise TamperedError(f"run {self.run} does not match its digest, so it cannot go on; see 'banditlog audit'")

    def append(self, batch: Events, walk: Callable[[Walker, Events], None] = Walker.fold) -> None:
        """Append events that start at `walker.seq`, with a note for each or for none. `walk` may fill them in."""
        for part in batch.split(BLOCK):
            walk(self.walker, part)
            self.chain.add(part)
            if part.stop % BLOCK == 0:
                seal = seal_of(part.stop, self.walker.step, self.chain.digest, self.walker.snapshot())
                seals.add(self.store, self.run, [seal])
        events.append(self.store, self.run, batch)
        runs.move_head(self.store, self.run, self.walker.step, batch.stop, self.chain.digest)
