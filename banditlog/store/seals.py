"""Rows of the seals table."""

from collections.abc import Iterable

from banditlog.store.chain import Seal
from banditlog.store.connection import Store

SELECT = f"SELECT {', '.join(Seal._fields)} FROM seals"


def add(store: Store, run: int, seals: Iterable[Seal]) -> None:
    store.many("INSERT OR IGNORE INTO seals VALUES (?, ?, ?, ?, ?, ?)", [(run, *seal) for seal in seals])


def between(store: Store, run: int, start: int, stop: int) -> list[Seal]:
    """The seals with start < events <= stop."""
    rows = store.rows(f"{SELECT} WHERE run = ? AND events > ? AND events <= ? ORDER BY events", (run, start, stop))
    return [Seal(*row) for row in rows]


def before(store: Store, run: int, step: int, events: int, *, snapshot: bool = False) -> Seal | None:
    """The last seal before the decision at `step`, among the first `events` events."""
    rows = store.rows(
        f"{SELECT} INDEXED BY seals_by_pulls WHERE run = ? AND pulls <= ? AND events <= ? "
        f"AND (NOT ? OR snapshot IS NOT NULL) ORDER BY pulls DESC, events DESC LIMIT 1",
        (run, step, events, snapshot),
    )
    return Seal(*rows[0]) if rows else None
