"""Events as rows to insert."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from banditlog.events import NO_ACTION, Events, Kind
from banditlog.store import seals
from banditlog.store.columns import COMMON_NOTES, DETAILS, EVENT_COLUMNS
from banditlog.store.connection import Store
from banditlog.store.formats.interface import Seal
from banditlog.store.kinds import STEPLESS

ROWS = 128  # in one INSERT; longer statements gain nothing
ONE_EVENT = f"INSERT OR FAIL INTO events (run, {', '.join(EVENT_COLUMNS)}) VALUES (?{', ?' * len(EVENT_COLUMNS)})"
ONE_DETAIL = f"INSERT OR FAIL INTO details (run, seq, {', '.join(DETAILS)}) VALUES (?, ?{', ?' * len(DETAILS)})"

NULL = np.nan  # SQLite stores it as NULL, and sqlite3 binds it several times as fast as None
IS_STEPLESS = np.array([kind in STEPLESS for kind in Kind])

_common_notes, _details = attrgetter(*COMMON_NOTES), attrgetter(*DETAILS)


class Statement(NamedTuple):
    sql: str
    parameters: Sequence[Sequence[Any]]  # for each time that it is run


def execute(store: Store, planned: Iterable[Statement]) -> None:
    """Call this inside a transaction."""
    for sql, parameters in planned:
        store.many(sql, parameters)


def of_salts(run: int, seq: int, seed: bytes) -> Statement:
    return Statement("INSERT INTO salts VALUES (?, ?, ?)", [(run, seq, seed)])


def of_seal(run: int, seal: Seal) -> Statement:
    return Statement(seals.ADD, [(run, *seal)])


def of_events(run: int, events: Events) -> list[Statement]:
    """What adds their rows to every table."""
    if len(events.numbers) == 1:  # a live call, for which looking for shared values would cost more than it saves
        planned = [Statement(ONE_EVENT, [_only_row(run, events)])]
    else:
        planned = list(statements([run], events))
    notes = events.notes
    if notes.change:
        rows = [(run, seq, change) for seq, change in enumerate(notes.change, events.start) if change is not None]
        planned.append(Statement("INSERT OR FAIL INTO changes VALUES (?, ?, ?)", rows))
    if any(_details(notes)):
        columns = (values or repeat(None) for values in _details(notes))
        details = zip(repeat(run), range(events.start, events.stop), *columns)
        planned.append(Statement(ONE_DETAIL, [row for row in details if row.count(None) < len(DETAILS)]))
    return planned


def _only_row(run: int, events: Events) -> list[Any]:
    kind, action, step, reward, propensity = events.numbers.item()
    is_implied = kind in STEPLESS or (not kind and step == events.start)
    row = [run, events.start, kind, NULL if action == NO_ACTION else action, NULL if is_implied else step]
    row += reward, propensity
    for values in _common_notes(events.notes):
        row.append(NULL if not values or values[0] is None else values[0])
    return row


def statements(runs: Sequence[int], events: Events, conflict: str = "FAIL") -> Iterator[Statement]:
    """What appends an equal part of the events to table events for each run in turn.

    Binding is what costs, so a value that all rows share is bound once for each statement.
    """
    shared, varying = _columns(events)
    count, width = len(events) // len(runs), len(varying)
    cells: list[Any] = [None] * (width * len(events))
    for offset, values in enumerate(varying.values()):
        cells[offset::width] = values
    in_full_statements = count - count % ROWS
    batches = [(ROWS, range(0, in_full_statements, ROWS)), (count % ROWS, range(in_full_statements, count, ROWS))]
    for index, run in enumerate(runs):
        for rows, starts in batches:
            parameters = []
            for start in starts:
                first = (index * count + start) * width
                parameters.append([events.start + start, run, *shared.values(), *cells[first : first + rows * width]])
            if parameters:
                yield Statement(_insert(tuple(shared), tuple(varying), rows, conflict), parameters)


def _columns(events: Events) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """The columns that have one value throughout, unless that is the default, and those that vary."""
    numbers, kind = events.numbers, events.numbers["kind"]
    arrays = {name: numbers[name] for name in ("action", "reward", "propensity")}
    if kind.any():
        is_at_seq = (kind == Kind.PULL.value) & (numbers["step"] == np.arange(events.start, events.stop))
        arrays["kind"] = kind
        arrays["step"] = np.where(IS_STEPLESS[kind] | is_at_seq, np.nan, numbers["step"])
        arrays["action"] = np.where(numbers["action"] == NO_ACTION, np.nan, numbers["action"])
    elif numbers["step"][0] != events.start:
        arrays["step"] = numbers["step"]
    shared: dict[str, Any] = {}
    varying: dict[str, Sequence[Any]] = {}
    for name, array in arrays.items():
        bits = array.view(f"u{array.itemsize}")  # in which NaN equals NaN
        if (bits != bits[0]).any():
            varying[name] = array.tolist()
        else:
            shared[name] = array.item(0)
    for name in COMMON_NOTES:
        values = getattr(events.notes, name) or [None]
        if values[0] != values[-1] or values.count(values[0]) < len(values):
            varying[name] = values
        elif values[0] is not None:
            shared[name] = values[0]
    return shared, varying


@lru_cache(maxsize=256)
def _insert(shared: tuple[str, ...], varying: tuple[str, ...], rows: int, conflict: str) -> str:
    """Placeholders have no numbers, because Python 3.12.0 to 3.12.3 warn about each numbered one."""
    selected = ["? + column1", "?", *("?" for _ in shared), *(f"column{at}" for at, _ in enumerate(varying, 2))]
    values = ", ".join(f"({row}{', ?' * len(varying)})" for row in range(rows))
    target = f"events (seq, run, {', '.join(shared + varying)})"
    return f"INSERT OR {conflict} INTO {target} SELECT {', '.join(selected)} FROM (VALUES {values})"
