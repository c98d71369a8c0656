"""A live run's time, and the decisions whose waiting time is over."""

import time
from collections.abc import Iterator

from banditlog.spec.run import RunSpec
from banditlog.store import live
from banditlog.store.connection import Store
from banditlog.store.live import Rewardable
from banditlog.store.times import Timeline

SEARCHED = 4_096  # events at a time
FAR_BEHIND = 256  # events, past which it is quicker to search for overdue decisions than to look through them
JITTER = 1_000_000  # microseconds; a clock that goes back by less than this is taken to stand still


def system_time() -> int:
    """In microseconds since 1970."""
    return time.time_ns() // 1000


class RunClock:
    """`now` is the time of the next events. A clock that has gone back is followed, and no time passes in that jump."""

    def __init__(self, store: Store, run: int, spec: RunSpec, length: int) -> None:
        self._store, self._run = store, run
        self._timeline = Timeline(store, run)
        self._wait = spec.wait_microseconds if spec.wait else None
        self.now = self._own_now = self.last = 0  # `last` is the time of the last event
        self._settled = 0  # every decision before this seq has a reward or the default
        self._next_expiry = 0  # in the run's own time; no wait ends before it
        self.follow(length, new_events=length)

    def follow(self, length: int, new_events: int) -> None:
        """Take note of events that others have written, which make the run `length` long."""
        timeline = self._timeline
        timeline.follow(length)
        self.last = timeline.system_time(length - 1)
        self._set_now(self.last)
        if self._wait and new_events > FAR_BEHIND:  # the last write left nothing overdue
            self._settled = self.first_waiting(length, start=self._settled)

    def tick(self, length: int, system_now: int) -> bool:
        """Set `now`, and say whether the clock has gone back. If so, the next event must say so."""
        went_back = system_now < self.last - JITTER
        if went_back:
            self._timeline.add_jump(length, self.last - system_now)
        self._set_now(system_now if went_back else max(self.last, system_now))
        return went_back

    def _set_now(self, now: int) -> None:
        self.now, self._own_now = now, now + self._timeline.lags[-1]

    def may_be_due(self) -> bool:
        """Whether a waiting time may have run out."""
        return self._wait is not None and self._next_expiry <= self._own_now

    def is_over(self, decision: Rewardable) -> bool:
        """Whether its waiting time is."""
        made = self._own_time(decision) if self._timeline.jumps else decision.time
        return self._wait is not None and made + self._wait <= self._own_now

    def _own_time(self, decision: Rewardable) -> int:
        return decision.time + self._timeline.lag_at(decision.seq)

    def first_waiting(self, length: int, start: int = 0) -> int:
        """The seq before which the waiting time of every decision is over."""
        return self._timeline.first_after(self._own_now - self._wait, start, length) if self._wait else 0

    def overdue(self, length: int) -> Iterator[list[Rewardable]]:
        """The open decisions whose time is up, among the first `length` events. They must get their defaults."""
        while self._wait and self.may_be_due():
            searched = range(self._settled, min(self._settled + SEARCHED, length))
            found, waiting = live.overdue(self._store, self._run, searched, length, self.is_over)
            if found:
                yield found
            self._settled = waiting.seq if waiting else searched.stop
            oldest = self._own_time(waiting) if waiting else self._timeline.own_time(searched.stop - 1)
            self._next_expiry = oldest + self._wait
            if searched.stop == length:
                return
