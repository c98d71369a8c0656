"""Giving decisions the rewards that stand in other rows with their key, in the same file or another."""

import re
from typing import NamedTuple

from banditlog.errors import brief
from banditlog.importing import shapes
from banditlog.importing.formats import COMBINATIONS, VOWPAL
from banditlog.importing.missed_trials import MISSED
from banditlog.importing.options import Settings
from banditlog.importing.roles import fold
from banditlog.importing.stage import Stage, member

EVENT_COLUMN = re.compile(r"event[ _]?(type|name|kind)?", re.I)
NEARLY_ALL = 0.9  # a real log has some clicks whose decisions it lacks, and some rows twice
JOINED, DANGLING = "joined to a decision", "reward without a decision"  # in the account
EMPTY_ARM = "the arm is empty; if this is a total or a note, delete it"


class Pairs(NamedTuple):
    """Of the rewards that share their key and arm with a row that has none, or 0."""

    first: int  # id
    are_nearly_all: bool
    explain_repeats: bool  # they are why keys repeat
    are_beside_blanks: bool  # no row has a reward of 0


def is_paid(settings: Settings) -> str:
    """SQL for whether a row has a reward other than the default, or than 0."""
    return f"ifnull(reward != {settings.default_reward or 0.0!r}::DOUBLE, false)"


def join_rewards(stage: Stage, settings: Settings, keys_repeat: bool, had_events: bool, remarks: list[str]) -> bool:
    """Afterwards every row has an arm, and is a decision. Returns whether the rows were events."""
    paid = is_paid(settings)
    stage.run("CREATE TABLE dangling (id BIGINT, key VARCHAR)")  # the rewards without a decision
    if settings.combine and "key" not in stage.columns:
        stage.sources[0].refuse(None, "`combine` joins rows by their key; name its column with `key`")
    if settings.combine and "count" in stage.columns:
        stage.sources[0].refuse(None, "`combine` joins single decisions, not rows of totals; leave it out")
    if "key" not in stage.columns:
        stage.refuse_first("arm IS NULL", EMPTY_ARM)
        if "key" not in settings.named:
            _refuse_events_without_key(stage, paid)
        return False
    has_whole_rows = stage.sources[0].format in VOWPAL or "count" in stage.columns
    may_be_events = keys_repeat and not settings.combine and not has_whole_rows
    are_events = had_events or (may_be_events and _are_events(stage, paid))
    if are_events or settings.combine:
        _merge_events(stage, settings, paid, decides=f"NOT {paid}" if are_events else "true")
    if stage.count("arm IS NULL"):
        _merge_bare_rewards(stage, settings, paid)
    if dangling := stage.removed[DANGLING]:
        remarks.append(f"{dangling:,} reward(s) have a key that no decision in these files has, and were left out.")
    if are_events:
        remarks.append('Rows with the same key and arm were read as one decision; if each is its own, give `key=""`.')
    return are_events


def _paired_rows(stage: Stage, paid: str, key: str) -> Pairs | None:
    """Unless most rewards stand alone under their key and arm."""
    [(rewards, beside_unpaid, repeated, one_decision, first, are_blank)] = stage.run(
        f"""SELECT sum(paid), sum(paid) FILTER (unpaid > 0), count(*) FILTER (paid + unpaid > 1),
            count(*) FILTER (paid > 0 AND unpaid = 1), min(first) FILTER (unpaid > 0), sum(zeros) = 0
        FROM (SELECT count(*) FILTER ({paid}) AS paid, count(*) FILTER (NOT {paid}) AS unpaid,
                count(reward) FILTER (NOT {paid}) AS zeros, min(id) FILTER ({paid}) AS first
            FROM pulls WHERE {key} NOT NULL AND arm NOT NULL GROUP BY run, {key}, arm)"""
    )
    if first is None or 2 * beside_unpaid < rewards:
        return None
    return Pairs(first, beside_unpaid >= NEARLY_ALL * rewards, one_decision >= NEARLY_ALL * repeated, are_blank)


def _event_column(stage: Stage) -> str | None:
    names = (name for source in stage.sources for name in source.others)
    return next(filter(EVENT_COLUMN.fullmatch, names), None)


def _are_events(stage: Stage, paid: str) -> bool:
    """Whether a click is a second row with its decision's key and arm. A row with 0 may be a decision of its own."""
    if not (pairs := _paired_rows(stage, paid, "key")):
        return False
    column = _event_column(stage)
    if pairs.explain_repeats and (column or (pairs.are_nearly_all and pairs.are_beside_blanks)):
        return True
    if not pairs.explain_repeats and not (column and pairs.are_nearly_all):
        return False
    if column and "context" in stage.columns and _has_each_event_once(stage, paid, column):
        return True
    remedy = 'to join such rows give `combine="sum"` or, if every row is a decision, give `key=""`'
    problem = f"looks like the reward of another row with its key; {remedy}"
    stage.refuse_first(f"id = {pairs.first}", problem, "ambiguous")
    return False


def _has_each_event_once(stage: Stage, paid: str, column: str) -> bool:
    """Whether a key has few events twice. One that is shown again and again is a visitor's, not a decision's."""
    events = f"SELECT run, key, arm, {member(column)} FROM pulls WHERE NOT {paid}"
    distinct = stage.value(f"SELECT count(*) FROM (SELECT DISTINCT * FROM ({events}))")
    return bool(distinct >= NEARLY_ALL * stage.count(f"NOT {paid}"))


def _refuse_events_without_key(stage: Stage, paid: str) -> None:
    """The same shape, under a key column that has another name."""
    names = [name for name in stage.sources[0].others if re.fullmatch(shapes.KEY_NAME, fold(name))]
    has_kinds = _event_column(stage) or any(fold(name) in ("type", "kind", "name") for name in stage.sources[0].others)
    if "context" not in stage.columns or not names or not (has_kinds or stage.count("reward IS NULL")):
        return
    for name in names[:3]:
        pairs = _paired_rows(stage, paid, member(name))
        if pairs and (pairs.explain_repeats or (pairs.are_nearly_all and _event_column(stage))):
            remedy = f'to join such rows give `key={name!r}` or, if every row is a decision, give `key=""`'
            problem = f"looks like the reward of another row with its {brief(name)}; {remedy}"
            stage.refuse_first(f"id = {pairs.first}", problem, "ambiguous")


def _merge_events(stage: Stage, settings: Settings, paid: str, decides: str) -> None:
    """Rows with the same key and arm become one: the first that `decides`."""
    members = "key NOT NULL AND arm NOT NULL"
    _group(stage, settings, paid, decides, f"WHERE {members} GROUP BY run, key, arm")
    _merge(stage, settings, absorbed=members)


def _merge_bare_rewards(stage: Stage, settings: Settings, paid: str) -> None:
    """Rows without an arm go into the one decision that has their key. Those from a file of rewards have no run."""
    has_file = stage.count("run IS NULL") > 0
    no_key = "has no key; if it is a total or a note, delete it"
    stage.refuse_first("arm IS NULL AND key IS NULL", no_key if has_file else EMPTY_ARM)
    scope = "key" if has_file else "run, key"
    _group(stage, settings, paid, "arm NOT NULL", f"WHERE key NOT NULL GROUP BY {scope} HAVING other NOT NULL")
    problem = "several decisions have this key, so the reward fits none; name a column in `key` that tells them apart"
    stage.refuse_row("SELECT min(other) FROM groups WHERE decisions > 1", problem, "ambiguous")
    if not stage.run("FROM groups WHERE decisions = 1 LIMIT 1"):
        no_match = "no decision has this key, nor that of any other reward; are the keys written alike in both files?"
        stage.refuse_first(
            "arm IS NULL" if has_file else f"arm IS NULL AND {paid}", no_match if has_file else EMPTY_ARM
        )
    _merge(stage, settings, absorbed="arm IS NULL", unpaid=DANGLING if has_file else MISSED)


def _group(stage: Stage, settings: Settings, paid: str, decides: str, grouping: str) -> None:
    """Make table groups. `other` is the first row of one that is no decision."""
    order = "(ifnull(time, 0), id)" if "time" in stage.columns else "id"
    combined = COMBINATIONS[settings.combine or "max"].format(order=order)
    stage.run(
        f"""CREATE OR REPLACE TABLE groups AS SELECT
            min(id) FILTER ({decides}) AS decision, count(*) FILTER ({decides}) AS decisions,
            min(id) FILTER (NOT ({decides})) AS other, count(*) AS size,
            max(id) FILTER ({paid}) AS last_paid, count(*) FILTER ({paid}) AS payments,
            ifnull({combined} FILTER ({"true" if settings.combine else paid}), max(reward)) AS combined
        FROM pulls {grouping}"""
    )


def _merge(stage: Stage, settings: Settings, absorbed: str, unpaid: str = DANGLING) -> None:
    """Give each group's decision its reward, and drop the other rows that are `absorbed`.

    Without `combine`, a decision may have only one reward, but a second click counts once.
    """
    if not settings.combine and stage.count("reward NOT IN (0, 1)"):
        problem = f"is not the only reward for its key; give `combine` with one of {', '.join(COMBINATIONS)}"
        stage.refuse_row("SELECT min(last_paid) FROM groups WHERE payments > 1 AND decisions > 0", problem, "ambiguous")
    fate = f"CASE WHEN decisions > 0 THEN '{JOINED}' WHEN payments > 0 THEN '{DANGLING}' ELSE '{unpaid}' END"
    stage.removed.update(dict(stage.run(f"SELECT {fate}, sum(size - least(decisions, 1)) FROM groups GROUP BY 1")))
    stage.run("INSERT INTO dangling SELECT id, key FROM pulls JOIN groups ON id = last_paid WHERE decisions = 0")
    stage.run(
        f"""CREATE OR REPLACE TABLE pulls AS SELECT pulls.* REPLACE (ifnull(combined, reward) AS reward)
        FROM pulls LEFT JOIN (SELECT decision, combined FROM groups) ON decision = id
        WHERE decision NOT NULL OR NOT ({absorbed}) ORDER BY id"""
    )
