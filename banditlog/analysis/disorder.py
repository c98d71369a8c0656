"""Columns that go with the arm in an import without times, where comparing neighbouring rows cannot show it."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from banditlog.events import Array
from banditlog.stats.alarms import FALSE_ALARMS

DATE = re.compile(
    r"([a-z]{3,9},? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|(\d\d?|[a-z]{3,9})[-/. ](\d\d?|[a-z]{3,9})[-/., ]+\d{2,4})([t, ].*)?"
    r"|1\d{9}(\d{3})*(\.\d+)?",  # a Unix time
    re.IGNORECASE,
)
BINS = 16  # into which dates are cut; another column may have as many values
SORTED = 0.1  # of the changes of arm from row to row that a random order would have
JUMBLED = 0.25  # of the rows, whose date is in another bin than that of the row before


def are_dates(values: Sequence[Any]) -> bool:
    first = [value for value in values[:100] if value is not None]
    return bool(first) and all(DATE.fullmatch(str(value)) for value in first)


def is_sorted_by_arm(action: Array) -> bool:
    """As a whole, or within long stretches."""
    shares = np.bincount(action) / len(action)
    return bool(np.count_nonzero(np.diff(action)) <= SORTED * len(action) * (1 - shares @ shares))


def uneven_columns(action: Array, reward: Array, columns: dict[str, list[Any]]) -> list[str]:
    """Those between whose values the arms' shares differ: dates that are out of order, or any in a sorted file."""
    is_sorted, found = is_sorted_by_arm(action), []
    for name, values in columns.items():
        is_date = are_dates(values)
        if not is_date and not is_sorted:
            continue
        distinct, bins = np.unique([str(value)[:40] for value in values], return_inverse=True)
        if is_date:
            bins = bins * BINS // len(distinct)
        elif len(distinct) > BINS:
            continue
        if not is_sorted and np.count_nonzero(np.diff(bins)) <= JUMBLED * len(bins):
            continue
        # The better arm goes with whatever follows from a success, so successes and failures are tested apart.
        parts = [alike for alike in (reward > 0, reward <= 0) if alike.any()]
        if any(_shares_differ(action[alike], bins[alike], FALSE_ALARMS / 2 / len(columns)) for alike in parts):
            found.append(name)
    return found


def _shares_differ(action: Array, bins: Array, false_alarms: float) -> bool:
    """By Bernstein's bound on each arm's count in each bin."""
    counts = np.zeros((BINS, action.max() + 1))
    np.add.at(counts, (bins, action), 1)
    shares = counts.sum(axis=0) / len(action)
    expected = counts.sum(axis=1, keepdims=True) * shares
    excess, level = abs(counts - expected), math.log(2 * counts.size / false_alarms)
    return bool((excess**2 > 2 * level * (expected * (1 - shares) + excess / 3)).any())
