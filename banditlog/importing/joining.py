"""Giving decisions the rewards that stand in other rows with their key, in the same file or another."""

import re

from banditlog.errors import brief
from banditlog.importing import shapes
from banditlog.importing.formats import COMBINATIONS, VOWPAL
from banditlog.importing.missed_trials import MISSED
from banditlog.importing.options import Settings
from banditlog.importing.roles import fold
from banditlog.importing.stage import Stage

EVENT_COLUMN = re.compile(r"event[ _]?(type|name|kind)?", re.I)
NEARLY_ALL = 0.9  # a real log has some clicks whose decisions it lacks, and some rows twice
JOINED, DANGLING = "joined to a decision", "reward without a decision"  # in the account
EMPTY_ARM = "the arm is empty; if this is a total or a note, delete it"


def join_rewards(stage: Stage, settings: Settings, keys_repeat: bool, remarks: list[str]) -> None:
    """Afterwards every row has an arm, and is a decision."""
    paid = f"ifnull(reward != {settings.default_reward or 0.0!r}::DOUBLE, false)"
    if "key" not in stage.columns:
        stage.refuse_first("arm IS NULL", EMPTY_ARM)
        if "key" not in settings.named:
            _refuse_events_without_key(stage, paid)
        return
    is_vowpal = stage.sources[0].format in VOWPAL
    are_events = keys_repeat and not settings.combine and not is_vowpal and _are_events(stage, paid)
    merges = are_events or settings.combine is not None  # rows with the same key and arm are then one decision
    if not merges and not stage.count("arm IS NULL"):
        return
    decides = f"arm IS NOT NULL AND NOT {paid}" if are_events else "arm IS NOT NULL"
    time = "time" if "time" in stage.columns else "0 AS time"
    stage.run(
        f"""CREATE TABLE keyed AS
        SELECT rowid AS id, run, key, arm, reward, {time}, {decides} AS decides FROM pulls WHERE key NOT NULL"""
    )
    _find_decisions(stage, merges, paid)
    _combine(stage, settings, paid)
    if dangling := stage.removed[DANGLING]:
        remarks.append(f"{dangling:,} reward(s) have a key that no decision has, and were left out.")
    if are_events:
        remarks.append('Rows with the same key and arm were read as one decision; if each is its own, give `key=""`.')


def _paired_rows(stage: Stage, paid: str, key: str) -> tuple[int, bool, bool] | None:
    """If nearly all rewards stand beside a row without one: the rowid of the first, whether that is why keys repeat,
    and whether the rows beside them have no reward at all."""
    [(rewards, beside_unpaid, repeated, one_decision, first, are_blank)] = stage.run(
        f"""SELECT sum(paid), sum(paid) FILTER (unpaid > 0), count(*) FILTER (paid + unpaid > 1),
            count(*) FILTER (paid > 0 AND unpaid = 1), min(first) FILTER (unpaid > 0), sum(zeros) = 0
        FROM (SELECT count(*) FILTER ({paid}) AS paid, count(*) FILTER (NOT {paid}) AS unpaid,
                count(reward) FILTER (NOT {paid}) AS zeros, min(rowid) FILTER ({paid}) AS first
            FROM pulls WHERE {key} NOT NULL AND arm NOT NULL GROUP BY run, {key}, arm)"""
    )
    if first is None or beside_unpaid < NEARLY_ALL * rewards:
        return None
    return first, one_decision >= NEARLY_ALL * repeated, are_blank


def _names_events(stage: Stage) -> bool:
    return any(EVENT_COLUMN.fullmatch(name) for source in stage.sources for name in source.others)


def _are_events(stage: Stage, paid: str) -> bool:
    """Whether a click is a second row with its decision's key and arm. A row with 0 may be a decision of its own."""
    if not (paired := _paired_rows(stage, paid, "key")):
        return False
    first, explains_repeats, are_blank = paired
    if _names_events(stage) or (explains_repeats and are_blank):
        return True
    if explains_repeats:
        remedy = 'to join such rows give `combine="sum"` or, if every row is a decision, give `key=""`'
        stage.refuse_first(
            f"rowid = {first}", f"looks like the reward of another row with its key; {remedy}", "ambiguous"
        )
    return False


def _refuse_events_without_key(stage: Stage, paid: str) -> None:
    """The same shape, under a key column that has another name."""
    names = [name for name in stage.sources[0].others if re.fullmatch(shapes.KEY_NAME, fold(name))]
    if "context" not in stage.columns or not names or not (_names_events(stage) or stage.count("reward IS NULL")):
        return
    for name in names[:3]:
        paired = _paired_rows(stage, paid, _member(name))
        if paired and (paired[1] or _names_events(stage)):
            remedy = f'to join such rows give `key={name!r}` or, if every row is a decision, give `key=""`'
            problem = f"looks like the reward of another row with its {brief(name)}; {remedy}"
            stage.refuse_first(f"rowid = {paired[0]}", problem, "ambiguous")


def _member(name: str) -> str:
    """SQL for the text of one member of the context. Its name is spelled in hex, so that it stays text."""
    pointer = "/" + name.replace("~", "~0").replace("/", "~1")
    path = f"decode(from_hex('{pointer.encode(errors='replace').hex()}'))"
    return f"json_extract_string(if(starts_with(context, '{{'), context, NULL), {path})"


def _find_decisions(stage: Stage, merges: bool, paid: str) -> None:
    """Make table reports, in which each row that bears on a joined reward has the rowid of its decision."""
    stage.run(
        f"""CREATE TABLE decisions AS SELECT min(id) AS decision, run, key, arm FROM keyed WHERE decides
        GROUP BY run, key, arm {"" if merges else ", id"}"""
    )
    has_rewards_file = stage.count("run IS NULL") > 0  # whose rows do not say which run they are in
    scope = "key" if has_rewards_file else "run, key"
    stage.run(
        f"""CREATE TABLE reports AS
        SELECT id, reward, time, decision, decisions FROM keyed
        LEFT JOIN (SELECT {scope}, min(decision) AS decision, count(*) AS decisions FROM decisions GROUP BY ALL)
        USING ({scope}) WHERE arm IS NULL"""
    )
    problem = "several decisions have this key, so the reward fits none; name a column in `key` that tells them apart"
    stage.refuse_first("rowid IN (SELECT id FROM reports WHERE decisions > 1)", problem, "ambiguous")
    if merges:
        rest = "keyed LEFT JOIN decisions USING (run, key, arm) WHERE arm NOT NULL"
    else:
        rest = "keyed JOIN (SELECT DISTINCT decision FROM reports) ON decision = id"
    stage.run(f"INSERT INTO reports SELECT id, reward, time, decision, 1 FROM {rest}")
    unmatched = "rowid IN (SELECT id FROM reports WHERE decision IS NULL)"
    stage.remove(f"arm IS NULL AND run NOT NULL AND NOT {paid} AND (key IS NULL OR {unmatched})", MISSED)
    stage.refuse_first(
        "arm IS NULL AND run IS NULL AND key IS NULL", "has no key; if it is a total or a note, delete it"
    )
    stage.refuse_first("arm IS NULL AND key IS NULL", EMPTY_ARM)
    if not stage.value("SELECT count(*) FROM reports WHERE id != decision"):
        no_match = "no decision has this key, nor that of any other reward; are the keys written alike in both files?"
        stage.refuse_first("arm IS NULL", no_match if has_rewards_file else EMPTY_ARM)
    stage.remove(unmatched, DANGLING)


def _combine(stage: Stage, settings: Settings, paid: str) -> None:
    """Without `combine`, a decision may have only one reward, but a second click counts once."""
    if not settings.combine and stage.value("SELECT count(*) FROM reports WHERE reward NOT IN (0, 1)"):
        second = f"""SELECT max(id) FROM reports WHERE decision NOT NULL AND {paid} GROUP BY decision
            HAVING count(*) > 1"""
        problem = f"is not the only reward for its key; give `combine` with one of {', '.join(COMBINATIONS)}"
        stage.refuse_first(f"rowid IN ({second})", problem, "ambiguous")
    combined = (
        COMBINATIONS[settings.combine] if settings.combine else f"ifnull(max(reward) FILTER ({paid}), max(reward))"
    )
    stage.run(
        f"""UPDATE pulls SET reward = combined
        FROM (SELECT decision, {combined} AS combined FROM reports WHERE reward NOT NULL GROUP BY decision)
        WHERE pulls.rowid = decision"""
    )
    stage.remove("rowid IN (SELECT id FROM reports WHERE id != decision)", JOINED)
    stage.run("DROP TABLE keyed; DROP TABLE decisions; DROP TABLE reports")
