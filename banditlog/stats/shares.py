"""In a table of totals, do the arms' shares of a moment's decisions differ between the values of a column?"""

import math

import numpy as np

from banditlog.events import Array


def shares_differ(moment: Array, action: Array, value: Array, count: Array, false_alarms: float) -> bool:
    """Pearson's chi-squared, summed over the moments and held to the bound of Laurent and Massart.

    The first three arguments are whole numbers from 0. A column that measures something, such as a cost, has a value of
    its own for each row. So only a column counts whose values the arms mostly share, where an arm has several rows.
    """
    by_arm = _numbered(moment, action)
    is_split = np.isin(moment, moment[np.bincount(by_arm)[by_arm] > 1])
    if not is_split.any():
        return False
    moment, action, value, count = (each[is_split] for each in (moment, action, value, count))
    by_arm, by_value = _numbered(moment, action), _numbered(moment, value)
    _, first, cell = np.unique(_numbered(by_arm, value), return_index=True, return_inverse=True)
    if np.mean(np.bincount(by_value[first])[by_value] > 1) < 0.5:
        return False
    of_moment, of_arm, of_value = (np.bincount(each, count)[each[first]] for each in (moment, by_arm, by_value))
    statistic = (np.bincount(cell, count) ** 2 * of_moment / (of_arm * of_value)).sum() - count.sum()
    arms, values = (np.bincount(moment[np.unique(each, return_index=True)[1]]) for each in (by_arm, by_value))
    freedom, level = ((arms - 1) * (values - 1))[arms > 0].sum(), -math.log(false_alarms)
    return bool(statistic > freedom + 2 * math.sqrt(freedom * level) + 2 * level)


def _numbered(first: Array, second: Array) -> Array:
    """A number from 0 for each distinct pair."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
