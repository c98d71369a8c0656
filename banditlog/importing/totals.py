"""Telling a table of totals, such as impressions and clicks by day, from a log of single decisions."""

import re

import numpy as np

from banditlog.errors import brief
from banditlog.events import Array
from banditlog.importing import context, numerals
from banditlog.importing.cells import as_text, each_distinct
from banditlog.importing.rows import Rows
from banditlog.importing.validator import RowValidator

# These match a column's name in lower case, without its spaces and punctuation.
COUNTED = (
    "impression|impr|imp|view|trial|visitor|visit|send|session|user|pull|play|exposure|display|recipient|sample"
    "|observation|participant|assignment|attempt|request|decision|failure"
)
PREFIX = "(n|nb|no|num|number|count|total|sum|unique|daily|ad|page|emails?|times)(of)?"
COUNT = re.compile(
    rf"({PREFIX})*(({COUNTED})(s|s?(count|total))|impr|sent|shown|delivered|exposed|reach|traffic|samplesize)"
    r"|n|nobs|count|cnt|total|freq|frequency"
)
SUMMED_REWARD = re.compile(r".*(clicks|conversions|successes|wins|opens|orders|purchases|sales|signups|installs|count)")
LISTED = 8  # columns, in a message


def refuse_totals(validator: RowValidator, binary: bool) -> None:
    if (name := count_column(validator, binary)) is None:
        return
    others = validator.source.others
    option = f"`context={others!r}`" if len(others) <= LISTED else "`context`, with all the columns to keep"
    problem = f"it looks as if each row stands for many decisions, counted in {brief(name)}"
    remedy = f"write a row for each decision or, if that column is only context, name it in {option}"
    validator.source.refuse(None, f"{problem}; {remedy}", "ambiguous")


def count_column(validator: RowValidator, binary: bool) -> str | None:
    """The column that seems to count decisions. Rewards that are `binary` are totals only under a name like clicks."""
    source = validator.source
    names = [name for name in source.others if COUNT.fullmatch(_letters(name))]
    if not names or any(map(validator.kept_context.names, names)):
        return None
    if binary and not SUMMED_REWARD.fullmatch(_letters(source.columns["reward"])):
        return None
    return next((name for name in names if _holds_counts(validator, name)), None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _holds_counts(validator: RowValidator, name: str) -> bool:
    """The first batch of rows with a number above 1 decides."""
    for rows in validator.reader(validator.source.again()):
        counts = _whole_numbers(rows, name)
        if counts is None:
            return False
        if (counts > 1).any():
            rewards = numerals.readings(rows.cells["reward"], ["."])["."]
            paid_for_nothing = (counts == 0) & np.isfinite(rewards) & (rewards != 0)
            # A late click may be booked on a day without impressions, so a few such rows prove nothing.
            return bool(paid_for_nothing.mean() < 0.05) and not _is_counter(counts, rows)
    return False


def _whole_numbers(rows: Rows, name: str) -> Array | None:
    """The column, with NaN where it is empty, if it holds only whole numbers from 0."""
    cells = rows.others.get(name)
    if cells is None:  # JSON Lines have no columns of their own
        cells = each_distinct(rows.cells["context"], lambda text: str(context.decode(text).get(name)))
    for values in numerals.readings(as_text(cells), numerals.MARKS).values():
        known = values[~np.isnan(values)]
        if (np.isfinite(known) & (known >= 0) & (known == np.floor(known))).all():
            return values
    return None


def _is_counter(counts: Array, rows: Rows) -> bool:
    """Whether it mostly goes up by 1, from row to row or within each arm."""
    by_arm = counts[np.argsort(np.asarray(rows.coded_arms.indices), kind="stable")]
    return any(len(each) > 2 and (np.diff(each) == 1).mean() > 0.5 for each in (counts, by_arm))
