"""Appending to a live or imported run, with its state, digest and seals kept in step."""

from collections.abc import Callable

from banditlog.engine.walker import Walker
from banditlog.errors import TamperedError
from banditlog.spec.events import Events
from banditlog.spec.run import RunSpec
from banditlog.store import events, runs, seals
from banditlog.store.chain import BLOCK, Chain, origin, seal_of, spec_digest
from banditlog.store.connection import Store
from banditlog.store.runs import Run


def last_snapshot(store: Store, run: Run, spec: RunSpec, step: int) -> tuple[Walker, Chain]:
    """The state and the chain at the last sealed snapshot before the decision at `step`, or else at the start."""
    walker = Walker(spec, run.repetition)
    seal = seals.before(store, run.run, step, run.stored, snapshot=True)
    if not seal or seal.snapshot is None:
        return walker, Chain(origin(spec_digest(spec.text), run.repetition))
    if not seal.intact:
        raise TamperedError(f"a snapshot of run {run.run} does not match its seal; see 'banditlog audit'", seal.events)
    return walker.restore(seal.events, seal.snapshot), Chain(seal.digest)


class Recorder:
    """The end of a run. Make and use it inside transactions, and make a new one after any that fails."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store, self.run = store, run.run
        self.walker, self.chain = last_snapshot(store, run, runs.spec_of(store, run), run.pulls)
        self.catch_up()

    def catch_up(self) -> bool:
        """Fold what others have appended, and say whether there was any."""
        length, digest = runs.head(self.store, self.run)
        behind: bool = self.walker.seq < length
        for start in range(self.walker.seq, length, 16 * BLOCK):
            batch = events.read(self.store, self.run, start, min(length, start + 16 * BLOCK))
            self.walker.fold(batch)
            self.chain.add(batch)
        if digest != self.chain.digest.hex():  # or the next seal would vouch for the edit
            raise TamperedError(f"run {self.run} does not match its digest, so it cannot go on; see 'banditlog audit'")
        return behind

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
