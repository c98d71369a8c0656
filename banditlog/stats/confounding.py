"""Do the propensities show that neighbouring rows are no fair comparison?

They are none if the logger read a context, or if rows from times with other shares were shuffled. There are two signs.

An arm's rewards go with its propensities. From one pull of an arm to its next, the change in the log of its propensity
is known before the reward, so the sum of those changes times the rewards' surprises has a mean of 0. A base rate that
moves adds little to it, since the changes within a stretch cancel.

Or the probabilities leap from row to row. If two rows have the same, the chance that they have the same arm is the
mean of the chosen arm's propensity, and otherwise it is less. This shows even a logger that hardly explores.
"""

import math

import numpy as np

from banditlog.events import Array
from banditlog.stats.alarms import FALSE_ALARMS

LEAPS = 0.03  # of the rows; so many fewer repeats than the propensities promise may come of a logger that learns
MOVED = 1.1  # an arm's greatest propensity over its least, from which its share counts as having moved


class ShareRange:
    def __init__(self, arms: int) -> None:
        self._least, self._greatest = np.full((2, arms), np.nan)

    def add(self, action: Array, propensity: Array) -> None:
        np.fmin.at(self._least, action, propensity)
        np.fmax.at(self._greatest, action, propensity)

    @property
    def moved(self) -> bool:
        return bool((self._greatest > MOVED * self._least).any())


class ConfoundingTest:
    def __init__(self, arms: int) -> None:
        self._sums, self._variances, self._largest = np.zeros((3, arms))
        self._neighbours = self._missed_repeats = 0.0

    def add(self, action: Array, reward: Array, propensity: Array, count: Array) -> None:
        """A surprise is a reward less its arm's mean among these rows. Totals lie far apart, and are skipped."""
        known = np.flatnonzero((propensity > 0) & ~np.isnan(reward) & (count == 1))
        if len(known) < 2 or np.ptp(propensity[known]) == 0:
            return
        drawn = known[1:][propensity[known[1:]] < 1]
        self._neighbours += len(drawn)
        self._missed_repeats += propensity[drawn].sum() - np.count_nonzero(action[drawn] == action[drawn - 1])
        by_arm = known[np.argsort(action[known], kind="stable")]
        action, reward, arms = action[by_arm], reward[by_arm], len(self._sums)
        counts = np.maximum(np.bincount(action, minlength=arms), 1)
        surprise = reward - (np.bincount(action, reward, arms) / counts)[action]
        change = np.append(0, np.diff(np.log(propensity[by_arm])) * (np.diff(action) == 0))
        self._sums += np.bincount(action, change * surprise, arms)
        self._variances += np.bincount(action, change**2, arms) * np.bincount(action, surprise**2, arms) / counts
        np.maximum.at(self._largest, action, abs(change * surprise))

    @property
    def found(self) -> bool:
        """By Hoeffding's bound for the repeats. By Bernstein's for the rewards, so that a few rare ones do no harm."""
        noise = math.sqrt(2 * self._neighbours * math.log(1 / FALSE_ALARMS))
        if self._missed_repeats > max(noise, LEAPS * self._neighbours):
            return True
        level = math.log(2 * len(self._sums) / FALSE_ALARMS)
        return bool((abs(self._sums) > np.sqrt(2 * self._variances * level) + self._largest * level).any())
