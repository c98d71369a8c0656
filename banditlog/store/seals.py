"""Rows of table seals."""

from collections.abc import Iterable

from banditlog.store.connection import Store
from banditlog.store.formats.interface import Seal

COLUMNS = ", ".join(Seal._fields)
ADD = f"INSERT OR IGNORE INTO seals (run, {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"


def add(store: Store, run: int, seals: Iterable[Seal]) -> None:
    store.many(ADD, [(run, *seal) for seal in seals])


def between(store: Store, run: int, start: int, stop: int) -> list[Seal]:
    """The seals with start < events <= stop."""
    sql = f"SELECT {COLUMNS} FROM seals WHERE run = ? AND events > ? AND events <= ? ORDER BY events"
    return list(map(Seal._make, store.rows(sql, (run, start, stop))))


def at(store: Store, run: int, events: int) -> Seal | None:
    """The seal after this many events."""
    found = between(store, run, events - 1, events)
    return found[0] if found else None


def before(store: Store, run: int, step: int, events: int, *, snapshot: bool = False) -> Seal | None:
    """The last seal before the decision at `step`, among the first `events` events."""
    place = store.value(
        "SELECT events FROM main.seals INDEXED BY seals_by_pulls WHERE run = ? AND pulls <= ? AND events <= ? "
        "AND (NOT ? OR snapshot IS NOT NULL) ORDER BY pulls DESC, events DESC LIMIT 1",
        (run, step, events, snapshot),
    )
    return None if place is None else at(store, run, place)
