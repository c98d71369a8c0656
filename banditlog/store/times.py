"""A live run's own time: the system's, plus all that the system's clock has gone back. So it never goes back itself."""

from bisect import bisect_right

from banditlog.events import Kind
from banditlog.store.connection import Store
from banditlog.store.kinds import IS_NO_DECISION


class Timeline:
    """The times of one run's events, in microseconds."""

    def __init__(self, store: Store, run: int) -> None:
        self._store, self._run = store, run
        self.jumps: list[int] = []  # the seq of each event that says that the clock went back
        self.lags = [0]  # how far the clock has gone back in all, before the first jump and after each

    def follow(self, length: int) -> None:
        """Take note of the jumps among the first `length` events."""
        sql = f"""SELECT seq FROM main.events INDEXED BY rewards_by_step
            WHERE run = ? AND {IS_NO_DECISION} AND step IS NULL AND kind = {Kind.CLOCK:d} AND seq > ? AND seq < ?"""
        for (seq,) in sorted(self._store.rows(sql, (self._run, self.jumps[-1] if self.jumps else 0, length))):
            self.add_jump(seq, self.system_time(seq - 1) - self.system_time(seq))

    def add_jump(self, seq: int, back: int) -> None:
        self.jumps.append(seq)
        self.lags.append(self.lags[-1] + max(back, 0))

    def lag_at(self, seq: int) -> int:
        return self.lags[bisect_right(self.jumps, seq)]

    def system_time(self, seq: int) -> int:
        """As the event has it, and 0 where there is none."""
        time = self._store.value("SELECT time FROM events WHERE run = ? AND seq = ?", (self._run, seq))
        return time if isinstance(time, int) else 0

    def own_time(self, seq: int) -> int:
        return self.system_time(seq) + self.lag_at(seq)

    def first_after(self, own_time: int, start: int, stop: int) -> int:
        """The first seq from `start` up to `stop` whose event is later than this."""
        return bisect_right(range(stop), own_time, start, stop, key=self.own_time)
