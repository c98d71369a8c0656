"""The changes of a run's arms and policy."""

from collections.abc import Iterator
from typing import NamedTuple

from banditlog.spec.lineup import Lineup
from banditlog.spec.run import RunSpec
from banditlog.store.connection import Row, Store
from banditlog.store.kinds import IS_DECISION
from banditlog.store.runs import Run


class Period(NamedTuple):
    """A lineup, and the step from which it holds."""

    step: int
    lineup: Lineup


def listed(store: Store, run: Run) -> list[Row]:
    """The seq and the JSON of each change."""
    return store.rows("SELECT seq, json FROM changes WHERE run = ? AND seq < ? ORDER BY seq", (run.run, run.events))


def lineups(store: Store, run: Run, spec: RunSpec) -> Iterator[Period]:
    """The first lineup, and the one after each change."""
    lineup = spec.lineup
    yield Period(0, lineup)
    for seq, change in listed(store, run):
        lineup = lineup.changed(change)
        yield Period(step_of(store, run.run, seq), lineup)


def brings_policy(store: Store, run: int, start: int) -> bool:
    """Whether a change from seq `start` on may have another policy."""
    sql = "SELECT 1 FROM changes WHERE run = ? AND seq >= ? AND instr(json, ?) LIMIT 1"
    return bool(store.rows(sql, (run, start, '"policy"')))


def step_of(store: Store, run: int, seq: int) -> int:
    """How many decisions come before an event."""
    sql = f"SELECT ifnull(step, seq) + 1 FROM events WHERE run = ? AND seq < ? AND {IS_DECISION} ORDER BY seq DESC"
    return store.value(f"{sql} LIMIT 1", (run, seq)) or 0
