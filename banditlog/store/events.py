"""Rows of the events table, to and from arrays."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from sqlite3 import Cursor
from typing import Any

import numpy as np

from banditlog.errors import TamperedError
from banditlog.spec.events import EVENT, NO_ACTION, Array, Events, Kind
from banditlog.store.connection import Row, Store

Statement = tuple[str, list[Any]]

NOTES = ("time", "key", "context", "excluded")
COLUMNS = ("seq", "kind", "action", "step", "reward", "propensity", *NOTES)
ROWS = 256  # in one INSERT; past this, longer statements gain nothing
IN_RANGE = "FROM events WHERE run = ? AND seq >= ? AND seq < ?"

# A pull's step is its seq and a change has none, so neither is stored. NaN binds as NULL.
STEPLESS = f"kind IN ({Kind.PULL:d}, {Kind.CHANGE:d})"
STORED_AS = {
    "action": f"nullif({{action}}, {NO_ACTION})",
    "step": f"iif({{kind}} IN (0, {Kind.CHANGE:d}), NULL, {{step}})",
}


def inserts(run: int, events: Events, conflict: str = "FAIL") -> Iterator[Statement]:
    """Statements that append the events. Binding is what costs, so columns at their default are left out."""
    numbers, count = events.numbers, len(events)
    plain = numbers["kind"][0] == Kind.PULL.value and not numbers["kind"].any()
    columns = {
        name: numbers[name].tolist()
        for name in ("action", "reward", "propensity", *(() if plain else ("kind", "step")))
    }
    if events.notes:
        assert len(events.notes) == count
        _, *notes = zip(*events.notes, strict=True)
        columns |= {name: values for name, values in zip(NOTES, notes, strict=True) if values.count(None) < count}
    width = len(columns)
    flat: list[Any] = [None] * (width * count)
    for offset, values in enumerate(columns.values()):
        flat[offset::width] = values
    done = 0
    while done < count:
        rows = min(ROWS, 1 << (count - done).bit_length() - 1)  # powers of two keep the prepared statements few
        yield (
            _insert(tuple(columns), rows, conflict),
            [run, events.start + done, *flat[done * width : (done + rows) * width]],
        )
        done += rows


@lru_cache(maxsize=256)
def _insert(names: tuple[str, ...], rows: int, conflict: str) -> str:
    given = {name: f"column{number}" for number, name in enumerate(names, 2)}
    stored = ", ".join(STORED_AS[name].format_map(given) if name in STORED_AS else given[name] for name in names)
    values = ",".join(f"({row}{',?' * len(names)})" for row in range(rows))
    target = f"events (run, seq, {', '.join(names)})"
    return f"INSERT OR {conflict} INTO {target} SELECT ?, ? + column1, {stored} FROM (VALUES {values})"


def append(store: Store, run: int, events: Events) -> None:
    for sql, parameters in inserts(run, events):
        store.rows(sql, parameters)


def read(store: Store, run: int, start: int, stop: int, brief: bool = False) -> Events:
    """The events with start <= seq < stop. A row that is missing, or that no event would be stored as, is refused.

    With `brief`, notes are sure to be there only if they exclude arms or have a context key that starts with _.
    """
    where, numbers = (run, start, stop), np.zeros(stop - start, EVENT)
    known = f"action BETWEEN 0 AND {NO_ACTION - 1}"
    bare = f"coalesce(step, {', '.join(NOTES)}) IS NULL"
    first = store.rows(f"SELECT kind = 0, {bare} {IN_RANGE} LIMIT 1", where)
    pulls = f"SELECT action, reward, propensity {IN_RANGE} AND kind = 0 AND {known} AND "
    # Most runs hold only pulls, and simulated ones no notes: three columns then say it all.
    for condition in [bare] * (first == [(1, 1)]) + ["step IS NULL"] * (first[:1] in ([(1, 0)], [(1, 1)])):
        if _fill(numbers, ("action", "reward", "propensity"), store.fetch(pulls + condition, where, _floats)):
            numbers["step"] = np.arange(start, stop)
            return Events(start, numbers, () if condition == bare else _notes(store, where, brief))
    sound = (
        f"kind BETWEEN 0 AND {max(Kind):d} AND ifnull({known}, 1) AND ifnull(step BETWEEN 0 AND 0xFFFFFFFF, 1) "
        f"AND (step IS NULL) = ({STEPLESS})"
    )
    columns = f"kind, ifnull(action, {NO_ACTION}), ifnull(step, iif(kind, 0, seq)), reward, propensity"
    if _fill(numbers, EVENT.names or (), store.fetch(f"SELECT {columns} {IN_RANGE} AND {sound}", where, _floats)):
        return Events(start, numbers, _notes(store, where, brief))
    found = store.fetch(f"SELECT seq, {sound} {IN_RANGE}", where, dict)
    seq = next((seq for seq in range(start, stop) if not found.get(seq)), start)
    raise TamperedError(f"event {seq} of run {run} is {'malformed' if seq in found else 'missing'}", seq)


def _floats(cursor: Cursor) -> Array:
    try:
        return np.fromiter(chain.from_iterable(cursor), float)
    except (TypeError, ValueError):  # text in a column of numbers, under a schema that was edited
        cursor.close()
        return np.zeros(0)


def _fill(numbers: Array, names: Sequence[str], floats: Array) -> bool:
    if len(floats) != len(numbers) * len(names):
        return False
    for offset, name in enumerate(names):
        numbers[name] = floats[offset :: len(names)]
    return True


def _notes(store: Store, where: tuple[int, int, int], brief: bool) -> list[Any]:
    marked = """(excluded IS NOT NULL OR context GLOB '*"_*')"""
    wanted = marked if brief else f"coalesce({', '.join(NOTES)}) IS NOT NULL"
    return store.rows(f"SELECT seq, {', '.join(NOTES)} {IN_RANGE} AND {wanted}", where)


def raw_rows(store: Store, run: int, start: int, stop: int) -> list[Row]:
    """The rows as they are, in the order of COLUMNS."""
    return store.rows(f"SELECT {', '.join(COLUMNS)} {IN_RANGE} ORDER BY seq", (run, start, stop))


def rewards_of(store: Store, run: int, start: int, stop: int, before: int) -> Array:
    """Step, kind and reward of each reward event, up to seq `before`, for the steps from `start` up to `stop`."""
    sql = (
        "SELECT step, kind, reward FROM events INDEXED BY rewards_by_step "
        "WHERE run = ? AND kind > 2 AND step >= ? AND step < ? AND seq < ?"
    )
    return store.fetch(sql, (run, start, stop, before), _floats).reshape(-1, 3)
