"""A live run's time, and the decisions whose waiting time is over."""

import time
from collections.abc import Iterator

from banditlog.spec.run import RunSpec
from banditlog.store import live
from banditlog.store.connection import Store
from banditlog.store.live import Rewardable

SEARCHED = 65_536  # events at a time
FAR_BEHIND = 256  # events, past which it is quicker to search for overdue decisions than to look through them


class RunClock:
    """`now` is the time of the next events, in microseconds. It is never before that of the last event."""

    def __init__(self, store: Store, run: int, spec: RunSpec) -> None:
        self._store, self._run = store, run
        self._wait = spec.wait_microseconds if spec.wait else None
        self.now = 0
        self._settled = 0  # every decision before this seq has a reward or the default
        self._next_expiry = 0

    def follow(self, length: int, new_events: int) -> None:
        """Take note of events that others have written, which make the run `length` long."""
        last = live.time_of(self._store, self._run, length - 1)
        self.now = max(self.now, last)
        if self._wait and new_events > FAR_BEHIND:  # the last write left nothing overdue
            self._settled = live.first_after(self._store, self._run, last - self._wait, self._settled, length)

    def tick(self) -> bool:
        """Read the system's clock, and say whether a waiting time may have run out."""
        self.now = max(self.now, time.time_ns() // 1000)
        return self._wait is not None and self.now >= self._next_expiry

    def overdue(self, length: int) -> Iterator[list[Rewardable]]:
        """The open decisions whose time is up, among the first `length` events. They must get their defaults."""
        assert self._wait
        stop = live.first_after(self._store, self._run, self.now - self._wait, self._settled, length)
        for start in range(self._settled, stop, SEARCHED):
            if found := live.still_open(self._store, self._run, start, min(start + SEARCHED, stop)):
                yield found
        oldest_waiting = live.time_of(self._store, self._run, stop) if stop < length else self.now
        self._settled, self._next_expiry = stop, oldest_waiting + self._wait
