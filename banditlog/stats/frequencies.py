"""Do the arms come up as often as some probabilities say?"""

from typing import NamedTuple

import numpy as np

from banditlog.events import Array
from banditlog.stats.betting import STAKES

FALSE_ALARMS = 0.001  # for each run


class Alarm(NamedTuple):
    step: int
    reason: str


class FrequencyTest:
    """Bets against the probabilities: on each arm's count, and on how likely the chosen arms were.

    Each summand y has mean 0 and lies in [-1, 1], so exp(b sum(y) - (-log(1 - b) - b) sum(y^2)) is a supermartingale
    (Fan, Grama and Liu 2015), and Ville's inequality bounds the chance that any bet b ever reaches its threshold.
    A row that stands for several decisions has its y multiplied by their number, and divided by the largest such.
    """

    def __init__(self, arms: tuple[str, ...], false_alarms: float = FALSE_ALARMS) -> None:
        self.arms = arms
        self.alarm: Alarm | None = None
        self._counts, self._sums, self._squares = np.zeros((3, len(arms) + 1))
        self._largest_size = 0.0
        shared_by = np.append(np.full(len(arms), len(arms)), 1)  # half of the false alarms go to all arms together
        self._thresholds = np.log(4 * len(STAKES) / false_alarms * shared_by)

    def add(self, actions: Array, probabilities: Array, last_step: int, size: Array | None = None) -> None:
        if not len(actions):
            return
        rows = np.arange(len(actions))
        likelihood = probabilities[rows, actions] - (probabilities**2).sum(axis=1)
        y = np.column_stack([-probabilities, likelihood])
        y[rows, actions] += 1
        if size is not None:
            y *= size[:, np.newaxis]
        self._largest_size = max(self._largest_size, 1.0 if size is None else size.max())
        self._counts += np.bincount(actions, size, minlength=len(self.arms) + 1)
        self._sums += y.sum(axis=0)
        self._squares += (y**2).sum(axis=0)
        sums, squares = self._sums / self._largest_size, self._squares / self._largest_size**2
        gains = np.outer(abs(sums), STAKES) + np.outer(squares, np.log1p(-STAKES) + STAKES)
        excess = gains.max(axis=1) - self._thresholds
        if not self.alarm and excess.max() >= 0:
            self.alarm = Alarm(last_step, self._reason(int(excess.argmax())))

    def _reason(self, bet: int) -> str:
        if bet == len(self.arms):
            return f"its likeliest arms were chosen too {'often' if self._sums[bet] > 0 else 'rarely'}"
        count, expected = self._counts[bet], self._counts[bet] - self._sums[bet]
        return f"arm {self.arms[bet]} was chosen {count:,.0f} times, where it expects {expected:,.0f}"
