"""Rows of totals, taken apart into rows whose decisions all have the same reward."""

import attrs
import numpy as np

from banditlog.events import Array, are_clicks
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import LoggedRows


def decisions_in(rows: LoggedRows, which: Array | slice = slice(None)) -> int:
    return round(float(rows.count[which].sum()))


def hidden_spread(rows: LoggedRows, reward_range: tuple[float, float] | None) -> Array:
    """Which rows do not tell how their sum was shared among their decisions."""
    return (rows.count > 1) & ~np.isnan(rows.reward) & ~are_clicks(rows.total, reward_range)


def at_the_ends(
    rows: LoggedRows, contexts: Contexts, which: Array, ends: tuple[float, float]
) -> tuple[LoggedRows, Contexts, Array]:
    """Each of the rows marked in `which` as two with the same sum: the decisions that paid either end of a range.

    For clicks that is what happened. For any other rewards it is the widest spread that they can have had, and its
    counts need not be whole. The array has each new row's position among the old.
    """
    low, high = ends
    tops = (rows.total - low * rows.count) / (high - low)
    is_split = which & (tops > 0) & (tops < rows.count)
    source = np.repeat(np.arange(len(rows)), 1 + is_split)
    parts = rows[source]
    first = np.searchsorted(source, np.flatnonzero(is_split))
    reward, count = parts.reward.copy(), parts.count.copy()
    reward[first], reward[first + 1] = high, low
    count[first] = tops[is_split]
    count[first + 1] -= tops[is_split]
    return attrs.evolve(parts, reward=reward, count=count, size=count * parts.weight), contexts[source], source
