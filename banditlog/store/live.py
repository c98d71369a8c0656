"""What a live run asks of table events."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

import attrs

from banditlog.events import Kind
from banditlog.spec.run import RunSpec
from banditlog.store.connection import Store
from banditlog.store.kinds import IS_DECISION, IS_NO_DECISION
from banditlog.store.runs import Run

# In these, d is a decision and r is one of its rewards.
BY_KEY = (
    "FROM json_each(?) AS keys CROSS JOIN main.events AS d INDEXED BY events_by_key ON d.run = ? AND d.key = keys.value"
)
REWARDS = "main.events AS r INDEXED BY rewards_by_step"
REWARD_OF_DECISION = f"r.run = d.run AND r.step = d.step AND r.{IS_NO_DECISION}"


class Logged(NamedTuple):
    """A decision as it was answered, for a retry."""

    key: str
    action: int
    propensity: float | None
    step: int
    context: str | None


@attrs.define  # quicker to make than a frozen class or a named tuple
class Rewardable:
    """What a reward repeats of its decision, and the last reward that the decision has had."""

    kind: int
    action: int
    step: int
    propensity: float | None
    reward_kind: int | None = None
    reward: float | None = None


class Breach(NamedTuple):
    step: int
    problem: str


def logged(store: Store, run: int, keys: Sequence[str]) -> dict[str, Logged]:
    """The decisions that have these keys."""
    rows = store.rows(f"SELECT d.key, d.action, d.propensity, d.step, d.context {BY_KEY}", (json.dumps(keys), run))
    return {decision.key: decision for decision in map(Logged._make, rows)}


def rewardable(store: Store, run: int, keys: Sequence[str]) -> dict[str, Rewardable]:
    """The same for their rewards. The index gives a late reward after the default, so it is the one that is kept."""
    sql = f"SELECT d.key, d.kind, d.action, d.step, d.propensity, r.kind, r.reward {BY_KEY} "
    rows = store.rows(f"{sql} LEFT JOIN {REWARDS} ON {REWARD_OF_DECISION}", (json.dumps(keys), run))
    return {row[0]: Rewardable(*row[1:]) for row in rows}


def still_open(store: Store, run: int, start: int, stop: int) -> list[Rewardable]:
    """The decisions with start <= seq < stop that have no reward."""
    sql = f"""SELECT kind, action, step, propensity FROM events AS d
        WHERE run = ? AND seq >= ? AND seq < ? AND {IS_DECISION}
        AND NOT EXISTS (SELECT 1 FROM {REWARDS} WHERE {REWARD_OF_DECISION})"""
    return list(starmap(Rewardable, store.rows(sql, (run, start, stop))))


def time_of(store: Store, run: int, seq: int) -> int:
    return store.value("SELECT time FROM events WHERE run = ? AND seq = ?", (run, seq)) or 0


def first_after(store: Store, run: int, time: int, start: int, stop: int) -> int:
    """The first seq from `start` on whose event is later than `time`. A run's times never go back."""
    reach = 1
    while start + reach < stop and time_of(store, run, start + reach) <= time:
        reach *= 8
    return bisect_right(range(stop), time, start, min(start + reach, stop), key=lambda seq: time_of(store, run, seq))


def breaches(store: Store, run: Run, spec: RunSpec) -> list[Breach]:
    """The rewards that do not fit their decision or the waiting time."""
    wait = "NULL" if spec.wait is None else spec.wait_microseconds
    first_kind = f"(SELECT min(kind) FROM {REWARDS} WHERE {REWARD_OF_DECISION})"
    rows = store.rows(
        f"""SELECT d.step, CASE
            WHEN r.kind IS NULL THEN iif(d.time + {wait} <= ?, 'its waiting time ran out, but it got no default', NULL)
            WHEN r.action IS NOT iif(d.kind = {Kind.OVERRIDE:d}, NULL, d.action) OR r.propensity IS NOT d.propensity
                THEN 'its reward is credited to another arm or propensity'
            WHEN iif(r.time >= d.time + {wait}, r.kind = {Kind.REWARD:d}, r.kind != {Kind.REWARD:d})
                THEN 'its reward is on the wrong side of the waiting time'
            WHEN r.kind = {Kind.DEFAULT:d} AND r.reward != ? THEN 'its default reward is not the declared one'
            WHEN r.kind > {Kind.REWARD:d} AND {first_kind} != {Kind.DEFAULT:d}
                THEN 'it has two rewards, or a late one but no default'
        END AS problem
        FROM events AS d LEFT JOIN {REWARDS} ON {REWARD_OF_DECISION} AND r.seq < ?
        WHERE d.run = ? AND d.seq < ? AND d.{IS_DECISION} AND problem IS NOT NULL LIMIT 100""",
        (time_of(store, run.run, run.events - 1), spec.default_reward, run.events, run.run, run.events),
    )
    return list(map(Breach._make, rows))
