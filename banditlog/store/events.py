"""Rows of the events table, to and from arrays."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from sqlite3 import Cursor
from typing import Any

import numpy as np

from banditlog.errors import TamperedError
from banditlog.events import EVENT, NO_ACTION, Array, Events, Kind, Note
from banditlog.store.connection import Row, Store

Statement = tuple[str, list[list[Any]]]  # SQL, and the parameters for each time that it is run

NUMBERS = ("kind", "action", "step", "reward", "propensity")
NOTES = ("time", "key", "context", "excluded")
COLUMNS = ("seq", *NUMBERS, *NOTES)
ROWS = 128  # in one INSERT; longer statements gain nothing
PIECE_EVENTS = 16_384  # read at a time
PIECE_BYTES = 4_000_000  # of contexts and exclusions in those; the event that reaches this is the last of its piece
IN_RANGE = "FROM events WHERE run = ? AND seq >= ? AND seq < ?"

# A pull's step is its seq and a change has none, so neither is stored. NaN binds as NULL.
STEPLESS = (int(Kind.PULL), int(Kind.CHANGE))
READ_AS = f"kind, ifnull(action, {NO_ACTION}), ifnull(step, iif(kind, 0, seq)), reward, propensity"
SOUND = (
    f"kind BETWEEN 0 AND {max(Kind):d} AND ifnull(action BETWEEN 0 AND {NO_ACTION - 1}, 1) "
    f"AND ifnull(step BETWEEN 0 AND 0xFFFFFFFF, 1) AND (step IS NULL) = (kind IN {STEPLESS})"
)
PULL = "step IS NULL AND NOT kind"
BARE_PULL = " AND ".join([*(f"{name} IS NULL" for name in reversed(NOTES)), PULL])


def inserts(runs: Sequence[int], events: Events, conflict: str = "FAIL") -> Iterator[Statement]:
    """Statements that append an equal part of the events to each run in turn.

    Binding is what costs, so a value that all rows share is bound once for each statement.
    """
    shared, varying = _columns(events)
    count, width = len(events) // len(runs), len(varying)
    flat: list[Any] = [None] * (width * len(events))
    for offset, values in enumerate(varying.values()):
        flat[offset::width] = values
    whole = count - count % ROWS
    for index, run in enumerate(runs):
        heads, first = [run, *shared.values()], index * count
        for rows, starts in ((ROWS, range(0, whole, ROWS)), (count - whole, range(whole, count, ROWS))):
            if starts:
                cells = ((at, flat[(first + at) * width : (first + at + rows) * width]) for at in starts)
                parameters = [[events.start + at, *heads, *values] for at, values in cells]
                yield _insert(tuple(shared), tuple(varying), rows, conflict), parameters


def _columns(events: Events) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """The columns that have one value throughout, unless that is the default, and those that vary."""
    numbers, notes = events.numbers, events.notes
    assert len(notes) in (0, len(numbers))
    arrays = {name: numbers[name] for name in ("action", "reward", "propensity")}
    if (kind := numbers["kind"]).any():
        arrays["kind"] = kind
        arrays["step"] = np.where((kind == STEPLESS[0]) | (kind == STEPLESS[1]), np.nan, numbers["step"])
        arrays["action"] = np.where(numbers["action"] == NO_ACTION, np.nan, numbers["action"])
    shared = {name: array.item(0) for name, array in arrays.items()}
    bits = {name: array.view(f"u{array.itemsize}") for name, array in arrays.items()}
    varying = {name: arrays[name].tolist() for name in arrays if (bits[name] != bits[name][0]).any()}
    cells = list(chain.from_iterable(notes))
    for offset, name in enumerate(NOTES if notes else (), 1):
        values = cells[offset :: 1 + len(NOTES)]
        shared[name] = values[0]
        if values[0] != values[-1] or values.count(values[0]) < len(values):
            varying[name] = values
    return {name: value for name, value in shared.items() if value is not None and name not in varying}, varying


@lru_cache(maxsize=256)
def _insert(shared: tuple[str, ...], varying: tuple[str, ...], rows: int, conflict: str) -> str:
    """Placeholders have no numbers, because Python 3.12.0 to 3.12.3 warn about each numbered one."""
    selected = ["? + column1", "?", *("?" for _ in shared), *(f"column{at}" for at, _ in enumerate(varying, 2))]
    values = ", ".join(f"({row}{', ?' * len(varying)})" for row in range(rows))
    target = f"events (seq, run, {', '.join(shared + varying)})"
    return f"INSERT OR {conflict} INTO {target} SELECT {', '.join(selected)} FROM (VALUES {values})"


ONE_ROW = f"INSERT OR FAIL INTO events (run, {', '.join(COLUMNS)}) VALUES (?{', ?' * len(COLUMNS)})"


def append(store: Store, run: int, events: Events) -> None:
    if len(events.notes) == 1:  # a live call, for which looking for shared values would cost more than it saves
        kind, action, step, *figures = events.numbers.item()
        numbers = (kind, None if action == NO_ACTION else action, None if kind in STEPLESS else step, *figures)
        store.many(ONE_ROW, [(run, events.start, *numbers, *events.notes[0][1:])])
        return
    for statement in inserts([run], events):
        store.many(*statement)


def pieces(store: Store, run: int, start: int, stop: int, brief: bool = False) -> Iterator[Events]:
    """The events with start <= seq < stop, in pieces that are bounded by count and by bytes.

    A row that is missing, or that no event would be stored as, is refused. With `brief`, notes are sure to be there
    only if they exclude arms or have a context key that starts with _.
    """
    while start < stop:
        end = min(stop, start - start % PIECE_EVENTS + PIECE_EVENTS)
        if bare := _bare_pulls(store, run, start, end):
            yield bare
            start = end
        while start < end:
            piece = _noted_events(store, run, start, end, brief, PIECE_BYTES)
            yield piece
            start = piece.stop


def read(store: Store, run: int, start: int, stop: int) -> Events:
    """The same events in one piece, however large that is."""
    return _bare_pulls(store, run, start, stop) or _noted_events(store, run, start, stop, False, math.inf)


def _bare_pulls(store: Store, run: int, start: int, stop: int) -> Events | None:
    """The events if they are all pulls without notes, as in most simulations."""
    numbers = _pulls(store, run, start, stop, BARE_PULL)
    return None if numbers is None else Events(start, numbers)


def _noted_events(store: Store, run: int, start: int, stop: int, brief: bool, most_bytes: float) -> Events:
    """The events from `start` on, up to `stop` or until their notes reach `most_bytes`."""
    marked = """(excluded IS NOT NULL OR context GLOB '*"_*')"""
    wanted = marked if brief else f"coalesce({', '.join(NOTES)}) IS NOT NULL"
    sql = f"SELECT seq, {', '.join(NOTES)} {IN_RANGE} AND {wanted}"
    notes, stop = store.fetch(sql, (run, start, stop), partial(_first_notes, stop=stop, room=most_bytes))
    numbers = _pulls(store, run, start, stop, PULL)
    return Events(start, _numbers(store, run, start, stop) if numbers is None else numbers, notes)


def _first_notes(cursor: Cursor, stop: int, room: float) -> tuple[list[Note], int]:
    """The notes that fill the room, and the seq at which they stop. JSON is stored as ASCII, a byte a character."""
    notes = []
    for note in cursor:
        notes.append(note)
        seq, _, _, context, excluded = note
        if type(context) is str:
            room -= len(context)
        if type(excluded) is str:
            room -= len(excluded)
        if room <= 0:
            cursor.close()
            return notes, int(seq) + 1
    return notes, stop


def _pulls(store: Store, run: int, start: int, stop: int, condition: str) -> Array | None:
    """The numbers of events that all are pulls and meet the condition. Three columns then say it all."""
    where = (run, start, stop)
    if not store.value(f"SELECT {condition} {IN_RANGE} LIMIT 1", where):
        return None
    floats = store.fetch(f"SELECT action, reward, propensity {IN_RANGE} AND {condition}", where, _floats)
    actions = floats[::3]
    if not ((actions >= 0) & (actions < NO_ACTION)).all():
        return None
    numbers = np.zeros(stop - start, EVENT)
    numbers["step"] = np.arange(start, stop)
    return numbers if _fill(numbers, ("action", "reward", "propensity"), floats) else None


def _numbers(store: Store, run: int, start: int, stop: int) -> Array:
    """The numbers of events of any kind."""
    where, numbers = (run, start, stop), np.zeros(stop - start, EVENT)
    if _fill(numbers, NUMBERS, store.fetch(f"SELECT {READ_AS} {IN_RANGE} AND {SOUND}", where, _floats)):
        return numbers
    found = store.fetch(f"SELECT seq, {SOUND} {IN_RANGE}", where, dict)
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


def raw_rows(store: Store, run: int, start: int, stop: int) -> list[Row]:
    """The rows as they are, in the order of COLUMNS, but with any text blanked, since it may be private or long."""
    blanked = ", ".join(f"iif(typeof({name}) IN ('text', 'blob'), '', {name})" for name in COLUMNS)
    return store.rows(f"SELECT {blanked} {IN_RANGE} ORDER BY seq", (run, start, stop))


def rewards_of(store: Store, run: int, start: int, stop: int, before: int) -> Array:
    """Step, kind and reward of each reward event, up to seq `before`, for the steps from `start` up to `stop`."""
    sql = (
        "SELECT step, kind, reward FROM events INDEXED BY rewards_by_step "
        "WHERE run = ? AND kind > 2 AND step >= ? AND step < ? AND seq < ?"
    )
    return store.fetch(sql, (run, start, stop, before), _floats).reshape(-1, 3)
