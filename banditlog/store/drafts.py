"""Table drafts, which names the runs that an import is writing in pieces.

A draft is the rows beyond a run's head, where no reader looks. A new run has no row in table runs until it is whole, so
its row here also keeps its number from other writers. Where a draft starts is never stored: it is at the head, so
that no row of this table can make an event of a run pass for a draft.
"""

import secrets
from collections.abc import Iterable
from itertools import count, islice

from banditlog.errors import BanditlogError
from banditlog.store.connection import Store
from banditlog.store.migrations import DRAFTED

# Only an import has drafts. A row for a run of any other source excuses nothing, and nothing of that run is cleared.
DRAFTS = """SELECT run, ifnull(events, 0) AS start FROM drafts LEFT JOIN runs USING (run)
    WHERE ifnull(source, 'imported') = 'imported'"""
NEXT_RUN = "SELECT 1 + max((SELECT ifnull(max(run), 0) FROM runs), (SELECT ifnull(max(run), 0) FROM drafts))"


def any_exist(store: Store) -> bool:
    return bool(store.rows("SELECT 1 FROM drafts LIMIT 1"))


def listed(store: Store) -> list[tuple[int, int]]:
    """The run of each draft, and the seq at which it starts."""
    return store.rows(f"{DRAFTS} ORDER BY run")


class Claim:
    """One import's hold on the drafts. Every method is for use inside a transaction.

    Imports take turns by a lock file. Should that be deleted, the later import takes the drafts from the earlier.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._token = store, secrets.randbits(63)

    def take_over(self) -> None:
        self._store.many("UPDATE drafts SET token = ?", [(self._token,)])

    def holds(self) -> bool:
        """Whether there are drafts, and all are this import's."""
        return bool(self._store.value("SELECT min(token = ?) FROM drafts", (self._token,)))

    def check(self) -> None:
        if not self.holds():
            message = f"another import of {self._store.path} took this one's place; nothing was imported, so try again"
            raise BanditlogError(message, code="conflict")

    def begin(self, runs: Iterable[int]) -> None:
        self._store.many("INSERT OR REPLACE INTO drafts VALUES (?, ?)", [(run, self._token) for run in runs])

    def begin_new(self, runs: int) -> list[int]:
        """Return their numbers. Those that an earlier import left unused come first."""
        unused = [run for (run,) in self._store.rows("SELECT run FROM drafts EXCEPT SELECT run FROM runs ORDER BY 1")]
        numbers = unused[:runs]
        numbers += islice(count(self._store.value(NEXT_RUN)), runs - len(numbers))
        self.begin(numbers)
        return numbers

    def end(self, runs: Iterable[int]) -> None:
        self._store.many("DELETE FROM drafts WHERE run = ?", [(run,) for run in runs])


def clear_some(store: Store, events: int) -> bool:
    """Inside a transaction, delete about so many events of the drafts, from their ends. Say whether any are left."""
    sql = f"""SELECT run, start, (SELECT max(seq) + 1 FROM events WHERE run = draft.run) AS stop
        FROM ({DRAFTS}) AS draft WHERE stop > start"""
    for run, start, stop in store.rows(sql):
        if events <= 0:
            return True
        first = max(start, stop - events)
        _delete(store, [(run, first)])
        if first > start:
            return True
        events -= stop - first + len(DRAFTED)
    _delete(store, listed(store))
    # A number that later runs have passed stays here, or the audit would take it for a run that was removed.
    store.rows("DELETE FROM drafts WHERE run IN (SELECT run FROM runs) OR run > (SELECT ifnull(max(run), 0) FROM runs)")
    return False


def _delete(store: Store, starts: list[tuple[int, int]]) -> None:
    for table, seq in DRAFTED.items():
        store.many(f"DELETE FROM {table} WHERE run = ? AND {seq} >= ?", starts)
