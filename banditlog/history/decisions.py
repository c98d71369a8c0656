"""The decisions of a run, each joined with its reward. Whatever reads a run by its decisions gets them here."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from banditlog.errors import TamperedError
from banditlog.events import EVENT, Array, Events, Kind, decisions
from banditlog.history.reader import read_events, seq_of
from banditlog.store import events, stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run


@attrs.frozen(eq=False)
class Decisions:
    """The decisions among some events, at the positions `rows`. A reward that has not come is NaN."""

    events: Events
    rows: Array
    reward: Array
    defaulted: Array  # the reward is the default, given when the waiting time ran out
    late_reward: Array  # what came after that

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> Array:
        """A field of EVENT."""
        values: Array = self.events.numbers[name]
        return values.copy() if len(self.rows) == len(values) else values[self.rows]

    def note(self, name: str) -> Sequence[Any] | None:
        """A field of `Notes`, or None if no decision has it."""
        values: Sequence[Any] | None = getattr(self.events.notes, name)
        if values is not None and len(self.rows) < len(values):
            values = [values[row] for row in self.rows.tolist()]
        return None if values is None or values.count(None) == len(values) else values

    def between(self, start: int, stop: int) -> "Decisions":
        """Those among the events with start <= seq < stop."""
        part = self.events.between(start, stop)
        offset = part.start - self.events.start
        kept = slice(*np.searchsorted(self.rows, [offset, offset + len(part)]))
        return Decisions(
            part, self.rows[kept] - offset, self.reward[kept], self.defaulted[kept], self.late_reward[kept]
        )


def own_rewards(part: Events) -> Decisions:
    """The decisions with only those rewards that are in their own events."""
    rows = np.flatnonzero(decisions(part.numbers))
    reward = part.numbers["reward"][rows]
    return Decisions(part, rows, reward, defaulted=np.zeros(len(rows), bool), late_reward=np.full(len(rows), np.nan))


def read_decisions(
    store: Store, run: Run, start: int = 0, stop: int | None = None, brief: bool = False
) -> Iterator[Decisions]:
    """The decisions with start <= step < stop, in pieces that leave out no event between them."""
    stop = run.pulls if stop is None else min(stop, run.pulls)
    if start >= stop:
        return
    arms = len(stored_specs.arm_names(store, run))
    first, last = seq_of(store, run, start) if start else 0, seq_of(store, run, stop)
    for found in _joined(store, run, first, last, brief):
        if len(found) and found.column("action").max() >= arms:
            raise TamperedError(f"run {run.run} pulls an arm that it does not have; see 'banditlog audit'")
        yield found


def _joined(store: Store, run: Run, start: int, stop: int, brief: bool) -> Iterator[Decisions]:
    if run.events == run.pulls:
        return map(own_rewards, read_events(store, run, start, stop, brief))
    if stored_specs.spec_of(store, run).is_simulated:
        return ReadAhead(read_events(store, run, start)).until(stop)
    return (_looked_up(store, run, own_rewards(part)) for part in read_events(store, run, start, stop, brief))


def _looked_up(store: Store, run: Run, found: Decisions) -> Decisions:
    """Rewards that may come at any time and in any order are found through the log's index."""
    if len(found):
        first = int(found.column("step")[0])
        step, kind, reward = events.rewards_of(store, run.run, range(first, first + len(found)), before=run.events)
        row, late = step - first, kind == Kind.LATE
        found.reward[row[~late]] = reward[~late]
        found.late_reward[row[late]] = reward[late]
        found.defaulted[row[kind == Kind.DEFAULT]] = True
    return found


class ReadAhead:
    """A simulation's rewards come in the order of their decisions, and may not be stored, so they are read ahead."""

    def __init__(self, reading: Iterator[Events]) -> None:
        self._reading = reading
        self._unused: deque[Events] = deque()
        self._rewards = np.zeros(0, EVENT)

    def until(self, stop: int) -> Iterator[Decisions]:
        """The decisions before seq `stop`. Each event is read once, whether for itself or for an earlier decision."""
        while (self._unused or self._read()) and self._unused[0].start < stop:
            found = own_rewards(self._unused.popleft().between(0, stop))
            if len(found):
                rewards = self._rewards_for(int(found.column("step")[0]), len(found))
                found.reward[: len(rewards)] = rewards
            yield found

    def _read(self) -> bool:
        part = next(self._reading, None)
        if part is None:
            return False
        self._unused.append(part)
        self._rewards = np.concatenate([self._rewards, part.numbers[~decisions(part.numbers)]])
        return True

    def _rewards_for(self, first: int, count: int) -> Array:
        """Of the steps from `first` on, as many of `count` as have come."""
        while not (len(self._rewards) and self._rewards["step"][-1] >= first + count - 1):
            if not self._read():
                break
        self._rewards = self._rewards[np.searchsorted(self._rewards["step"], first) :]
        return self._rewards["reward"][:count]
