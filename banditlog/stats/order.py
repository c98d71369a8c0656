"""Are the rows in the order of their decisions, or were they sorted by arm?

If they are in order, the earlier row's arm is fixed before a choice, so 1{the same arm again} / propensity has a mean
of at most 1. In a file that is sorted by arm, as a whole or within each day, its mean is nearer the number of arms.
"""

import numpy as np

from banditlog.events import NO_ACTION, Array
from banditlog.stats.alarms import FALSE_ALARMS
from banditlog.stats.betting import LARGEST, Bets

# Of all rows, the share that may repeat an arm without cause. Real logs have some: the Open Bandit Dataset has 5%.
TOLERATED = 0.1


class OrderCheck:
    def __init__(self) -> None:
        self._repeats = Bets()
        self._count = self._repeated = 0.0
        self._last_action = NO_ACTION

    def add(self, action: Array, propensity: Array, weight: Array | float = 1.0) -> None:
        """A row without a propensity counts as no repeat. In a thinned log, each counts by its `weight`."""
        repeated = weight * ((action == np.append(self._last_action, action[:-1])) & (propensity > 0))
        self._repeats.add(repeated / np.fmax(propensity, 1 / LARGEST))
        self._count += np.broadcast_to(weight, len(action)).sum()
        self._repeated += repeated.sum()
        self._last_action = int(action[-1])

    @property
    def sorted_by_arm(self) -> bool:
        if not self._count:
            return False
        times_too_often = self._repeats.least_sum(FALSE_ALARMS) / self._count
        return bool(times_too_often > 1 and self._repeated * (1 - 1 / times_too_often) > TOLERATED * self._count)
