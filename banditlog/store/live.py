"""What a live run asks of the events table."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from banditlog.events import Kind
from banditlog.spec.lineup import Lineup
from banditlog.spec.run import RunSpec
from banditlog.store.connection import Row, Store
from banditlog.store.runs import Run

REWARD_OF_D = "events AS r INDEXED BY rewards_by_step WHERE r.run = d.run AND r.step = d.step AND r.kind > 2"
BY_KEY = "FROM json_each(?) AS keys CROSS JOIN events AS d INDEXED BY events_by_key ON d.run = ? AND d.key = keys.value"
DECIDED = f"SELECT d.key, d.action, d.propensity, d.step, d.context {BY_KEY}"
SETTLED = (
    f"SELECT d.key, d.kind, d.action, d.step, d.propensity, r.kind, r.reward {BY_KEY} "
    f"LEFT JOIN {REWARD_OF_D.replace('WHERE', 'ON')}"
)


def decided(store: Store, run: int, keys: Sequence[str]) -> list[Row]:
    """Key, action, propensity, step and context of the decisions that have these keys."""
    return store.rows(DECIDED, (json.dumps(keys), run))


def settled(store: Store, run: int, keys: Sequence[str]) -> list[Row]:
    """Key, kind, action, step and propensity of those decisions, with the kind and reward of each reward in turn."""
    return store.rows(SETTLED, (json.dumps(keys), run))


def time_of(store: Store, run: int, seq: int) -> int:
    return store.value("SELECT time FROM events WHERE run = ? AND seq = ?", (run, seq)) or 0


def first_after(store: Store, run: int, time: int, start: int, stop: int) -> int:
    """The first seq from `start` on whose event is later than `time`. A run's times never go back."""
    reach = 1
    while start + reach < stop and time_of(store, run, start + reach) <= time:
        reach *= 8
    return bisect_right(range(stop), time, start, min(start + reach, stop), key=lambda seq: time_of(store, run, seq))


def still_open(store: Store, run: int, start: int, stop: int) -> list[Row]:
    """Kind, action, step and propensity of the decisions with start <= seq < stop that have no reward."""
    return store.rows(
        "SELECT kind, action, step, propensity FROM events AS d WHERE run = ? AND seq >= ? AND seq < ? AND kind <= 2 "
        f"AND NOT EXISTS (SELECT 1 FROM {REWARD_OF_D})",
        (run, start, stop),
    )


def step_of(store: Store, run: int, seq: int) -> int:
    """How many decisions come before an event."""
    sql = "SELECT ifnull(step, seq) + 1 FROM events WHERE run = ? AND seq < ? AND kind <= 2 ORDER BY seq DESC LIMIT 1"
    return store.value(sql, (run, seq)) or 0


def lineups(store: Store, run: Run, spec: RunSpec) -> Iterator[tuple[int, Lineup]]:
    """The first lineup and the one after each change, with the step from which it holds."""
    yield 0, (lineup := Lineup(spec.arms, spec.policy))
    sql = (
        "SELECT seq, context FROM events INDEXED BY rewards_by_step "
        f"WHERE run = ? AND kind > 2 AND step IS NULL AND kind = {Kind.CHANGE:d} AND seq < ? ORDER BY seq"
    )
    for seq, change in store.rows(sql, (run.run, run.events)):
        yield step_of(store, run.run, seq), (lineup := lineup.changed(change or ""))


def policy_changed(store: Store, run: int, seq: int) -> bool:
    """Whether a change from `seq` on brings a policy."""
    sql = (
        "SELECT 1 FROM events INDEXED BY rewards_by_step WHERE run = ? AND kind > 2 AND step IS NULL "
        f"AND kind = {Kind.CHANGE:d} AND seq >= ? AND instr(context, ?) LIMIT 1"
    )
    return bool(store.rows(sql, (run, seq, '"policy"')))


def broken_promises(store: Store, run: Run, spec: RunSpec) -> list[Row]:
    """Step and description of each reward that does not fit its decision or the waiting time."""
    wait = "NULL" if spec.wait is None else spec.wait_microseconds
    first_kind = f"(SELECT min(kind) FROM {REWARD_OF_D})"
    return store.rows(
        f"""SELECT d.step, CASE
            WHEN r.kind IS NULL THEN iif(d.time + {wait} <= ?, 'its waiting time ran out, but it got no default', NULL)
            WHEN r.action IS NOT iif(d.kind = {Kind.OVERRIDE:d}, NULL, d.action) OR r.propensity IS NOT d.propensity
                THEN 'its reward is credited to another arm or propensity'
            WHEN ifnull(r.time >= d.time + {wait}, 0) = (r.kind = {Kind.REWARD:d})
                THEN 'its reward is on the wrong side of the waiting time'
            WHEN r.kind = {Kind.DEFAULT:d} AND r.reward != ? THEN 'its default reward is not the declared one'
            WHEN r.kind > {Kind.REWARD:d} AND {first_kind} != {Kind.DEFAULT:d}
                THEN 'it has two rewards, or a late one but no default'
        END AS problem
        FROM events AS d LEFT JOIN {REWARD_OF_D.replace("WHERE", "ON")} AND r.seq < ?
        WHERE d.run = ? AND d.seq < ? AND d.kind <= 2 AND problem IS NOT NULL LIMIT 100""",
        (time_of(store, run.run, run.events - 1), spec.default_reward, run.events, run.run, run.events),
    )
