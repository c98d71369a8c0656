"""Do an arm's rewards go with its propensities, even among neighbouring rows?

They do if the logger read a context that matters, or if rows from times with other shares and base rates were
shuffled. From one pull of an arm to its next, the change in the log of its propensity is known before the reward, so
the sum of those changes times the rewards' surprises has a mean of 0. A base rate that moves adds little to it, since
the changes within a stretch cancel.
"""

import math

import numpy as np

from banditlog.events import Array
from banditlog.stats.alarms import FALSE_ALARMS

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

    def add(self, action: Array, reward: Array, propensity: Array, count: Array) -> None:
        """A surprise is a reward less its arm's mean among these rows. Totals lie far apart, and are skipped."""
        known = np.flatnonzero((propensity > 0) & ~np.isnan(reward) & (count == 1))
        if len(known) < 2 or np.ptp(propensity[known]) == 0:
            return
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
        """By Bernstein's bound, so that a few rare rewards raise no alarm."""
        level = math.log(2 * len(self._sums) / FALSE_ALARMS)
        return bool((abs(self._sums) > np.sqrt(2 * self._variances * level) + self._largest * level).any())
