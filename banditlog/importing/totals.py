"""Telling a table of totals, such as impressions and clicks by day, from a log of single decisions."""

import re

import numpy as np

from banditlog.errors import brief
from banditlog.events import Array
from banditlog.importing import numerals, shapes
from banditlog.importing.cells import Cells, as_text
from banditlog.importing.roles import SUSPECT, fold
from banditlog.importing.rows import Rows, Spool
from banditlog.importing.source import Source

SUMMED_REWARD = re.compile(r".*(clicks|conversions|successes|wins|opens|orders|purchases|sales|signups|installs|count)")


def refuse_totals(source: Source, batches: Spool) -> None:
    """Rewards that are all 0 or 1 are taken for totals only under a name like clicks."""
    settings = source.settings
    names = [role.removeprefix(SUSPECT) for role in source.columns if role.startswith(SUSPECT)]
    is_settled = "count" in source.columns or "count" in settings.named
    if not names or is_settled or set(map(fold, names)) & set(map(fold, settings.context or ())):
        return
    if not SUMMED_REWARD.fullmatch(shapes.letters(source.columns.get("reward", ""))):
        rewards = (_numbers(rows["reward"]) for rows in batches)
        if all(np.isin(values[~np.isnan(values)], (0, 1)).all() for values in rewards):
            return
    for name in names:
        if _holds_counts(batches, name):
            problem = f"it looks as if each row stands for many decisions, counted in {brief(name)}"
            remedy = f'if so, give `count={name!r}`, and if that column is only context, give `count=""`'
            source.refuse(None, f"{problem}; {remedy}", "ambiguous")


def _numbers(cells: Cells) -> Array:
    return numerals.readings(cells, ["."])["."]


def _holds_counts(batches: Spool, name: str) -> bool:
    """The first batch of rows with a number above 1 decides."""
    for rows in batches:
        counts = _whole_numbers(rows[SUSPECT + name])
        if counts is None:
            return False
        if (counts > 1).any():
            rewards = _numbers(rows["reward"])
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
