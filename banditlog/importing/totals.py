"""Tables of totals, such as impressions and clicks by day: telling one from a log of decisions, and checking it."""

import re
from typing import NoReturn

import numpy as np

from banditlog.errors import brief
from banditlog.events import Array
from banditlog.importing import context, numerals, shapes
from banditlog.importing.arm_names import ArmNames
from banditlog.importing.cells import Cells, as_text
from banditlog.importing.columns import TOTAL
from banditlog.importing.formulas import as_term
from banditlog.importing.options import Settings
from banditlog.importing.roles import SUSPECT, fold
from banditlog.importing.rows import Rows, Spool
from banditlog.importing.stage import Stage, literal

SUMMED_REWARD = re.compile(r".*(clicks|conversions|successes|wins|opens|orders|purchases|sales|signups|installs|count)")
RATE = re.compile(r".*(rate|ctr|cvr|mean|avg|average|ratio\b|share\b|percent|pct|%|\bper\b|_per_).*|cr", re.I)
SAMPLE = 10_000  # rows that show a table's shape
RISES = 8  # from row to row without a fall, after which totals may be running ones


def refuse_totals(stage: Stage, batches: Spool) -> None:
    """Refuse the last file if it seems to have a count that no option names.

    Rewards that are all 0 or 1 are taken for totals only under a name like clicks, or in a table of frequencies.
    """
    source = stage.sources[-1]
    settings, reward = source.settings, source.columns.get("reward", "")
    names = [role.removeprefix(SUSPECT) for role in source.columns if role.startswith(SUSPECT)]
    is_settled = "count" in source.columns or "count" in settings.named
    if not names or is_settled or set(map(fold, names)) & set(map(fold, settings.context or ())):
        return
    may_be_sums = SUMMED_REWARD.fullmatch(shapes.letters(reward)) or stage.count("reward NOT IN (0, 1)")
    for name in filter(lambda name: _holds_counts(batches, name), names):
        if reward and _is_frequencies(stage, without=name):
            options = f"`count={name!r}` and `reward={f'{as_term(reward)} * {as_term(name)}'!r}`"
        elif may_be_sums:
            options = f"`count={f'{as_term(reward)} + {as_term(name)}' if _counts_failures(name) else name!r}`"
        else:
            continue
        problem = f"it looks as if each row stands for many decisions, counted in {brief(name)}"
        source.refuse(
            None, f'{problem}; if so, give {options}, and if that column is only context, give `count=""`', "ambiguous"
        )


def _counts_failures(name: str) -> bool:
    return "failure" in name.casefold()


def _is_frequencies(stage: Stage, without: str | None = None) -> bool:
    """Whether rows that are alike but for their rewards list the same few rewards, as value_counts makes them."""
    columns = ["run", "arm", *stage.columns & {"time", "key"}]
    if "context" in stage.columns:
        patch = literal(context.encode({without: None} if without else {}))
        columns.append(f"if(starts_with(context, '{{'), json_merge_patch(context, {patch})::VARCHAR, context)")
    group = ", ".join(columns)
    [(rows, groups, pairs, rewards)] = stage.run(
        f"""SELECT count(*), count(DISTINCT row({group})), count(DISTINCT row({group}, reward)), count(DISTINCT reward)
        FROM (FROM pulls WHERE id > {stage.id_of(0)} LIMIT {SAMPLE})"""
    )
    return bool(rows and rows == pairs and rows >= 1.5 * max(groups, rewards))


def _holds_counts(batches: Spool, name: str) -> bool:
    """The first batch of rows with a number above 1 decides."""
    for rows in batches:
        counts = _whole_numbers(rows[SUSPECT + name])
        if counts is None:
            return False
        if (counts > 1).any():
            rewards = numerals.readings(rows["reward"], ["."])["."]
            paid_for_nothing = (counts == 0) & np.isfinite(rewards) & (rewards != 0)
            # A late click may be booked on a day without impressions, so a few such rows prove nothing.
            return bool(paid_for_nothing.mean() < 0.05) and not _is_counter(counts, rows)
    return False


def _whole_numbers(cells: Cells) -> Array | None:
    """The column, with NaN where it is empty, if it holds only whole numbers from 0."""
    for values in numerals.readings(as_text(cells), numerals.MARKS).values():
        known = values[~np.isnan(values)]
        if (np.isfinite(known) & (known >= 0) & (known == np.floor(known))).all():
            return values
    return None


def _is_counter(counts: Array, rows: Rows) -> bool:
    """Whether it mostly goes up by 1, from row to row or within each arm."""
    arms = as_text(rows["arm"]).fill_null("").dictionary_encode().indices
    by_arm = counts[np.argsort(np.asarray(arms), kind="stable")]
    return any(len(each) > 2 and (np.diff(each) == 1).mean() > 0.5 for each in (counts, by_arm))


def check_totals(stage: Stage, settings: Settings, arm_names: ArmNames, remarks: list[str]) -> None:
    """Leave out rows of no decisions, and refuse a table whose rewards seem not to be each row's own sums."""
    if "count" not in stage.columns:
        return
    stage.refuse_first("count = 0 AND reward != 0", "has a reward, but its count is 0; add it to its decisions' row")
    stage.remove("count = 0", "with a count of 0")
    remarks.append(
        f"The rows stand for {stage.value('SELECT ifnull(sum(ifnull(count, 1)), 0) FROM pulls'):,} decision(s)."
    )
    if not settings.named.get("count"):  # an export
        return
    declared = set(map(arm_names.find, settings.arms))
    for code, name in enumerate(arm_names.names):
        words = re.findall(r"\w+", name) or [""]
        is_total = TOTAL.fullmatch(name) or "total" in (words[0].casefold(), words[-1].casefold())
        if is_total and code not in declared:
            problem = f"{brief(name)} looks like a totals row; delete it or, if it is an arm, name it with `arms`"
            stage.refuse_first(f"arm = {code}", problem, "ambiguous")
    if not settings.reward_range:
        _check_sums(stage, settings)


def _check_sums(stage: Stage, settings: Settings) -> None:
    def refuse(problem: str, remedy: str) -> NoReturn:
        otherwise = "if each row has its own count and sum after all, give `reward_range`"
        source.refuse(None, f"{problem}; {remedy} or, {otherwise}", "ambiguous")

    source = stage.sources[0]
    reward, count = source.columns.get("reward"), source.columns.get("count")
    if reward and count and _counts_failures(count):
        refuse(f"{brief(count)} leaves out the successes", f"give `count={f'{as_term(reward)} + {as_term(count)}'!r}`")
    if reward:
        product = f"{as_term(reward)} * " + (as_term(count) if count else f"({settings.named['count']})")
        has_fractions = stage.count("reward != floor(reward) AND count > 1")
        if has_fractions and (RATE.fullmatch(reward) or not stage.count("reward NOT BETWEEN 0 AND 1")):
            refuse(f"{brief(reward)} looks like an average, not like a row's sum", f"give `reward={product!r}`")
        if _is_frequencies(stage):
            refuse(
                f"{brief(reward)} looks like each decision's reward, not like their sum", f"give `reward={product!r}`"
            )
    if _are_running_totals(stage):
        refuse("counts and rewards only rise, like running totals", "keep only each arm's last row")


def _are_running_totals(stage: Stage) -> bool:
    window = f"OVER (PARTITION BY run, arm ORDER BY {'time, ' if 'time' in stage.columns else ''}id)"
    rise = f"count > lag(count) {window} AND reward >= lag(reward) {window}"
    rows = f"SELECT {rise} AS rises, count / first(count) {window} AS growth FROM (FROM pulls LIMIT {SAMPLE})"
    return bool(stage.value(f"SELECT bool_and(rises) AND count(rises) >= {RISES} AND max(growth) >= 3 FROM ({rows})"))
