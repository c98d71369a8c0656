"""Do the arms come up as often as some probabilities say?"""

from typing import NamedTuple

import numpy as np

from banditlog.events import Array
from banditlog.stats.alarms import FALSE_ALARMS
from banditlog.stats.betting import STAKES


class Chances(NamedTuple):
    """Lines of probabilities without their zeros: in line `line[k]`, arm `action[k]` has `value[k]`."""

    line: Array
    action: Array
    value: Array


class Draws(NamedTuple):
    """Row i has `logged[i]` decisions for `action[i]`, whose probability in line `line[i]` is `chance[i]`.

    In a thinned log, each of them stands for `weight[i]` decisions.
    """

    action: Array
    chance: Array
    line: Array
    logged: Array
    weight: Array


class FrequencyTest:
    """Bets against the probabilities: on each arm's count, and on how likely the chosen arms were.

    Each summand y has mean 0 and lies in [-1, 1], so exp(b sum(y) - (-log(1 - b) - b) sum(y^2)) is a supermartingale
    (Fan, Grama and Liu 2015), and Ville's inequality bounds the chance that any bet b ever reaches its threshold.
    A decision of a thinned log has its y multiplied by its weight, and divided by the largest weight.
    """

    def __init__(self, arms: tuple[str, ...], false_alarms: float = FALSE_ALARMS) -> None:
        self.arms = arms
        self._found, self._expected, self._squares = np.zeros((3, len(arms) + 1))  # y is found less expected
        self._largest_weight = 0.0
        shared_by = np.append(np.full(len(arms), len(arms)), 1)  # half of the false alarms go to all arms together
        self._thresholds = np.log(4 * len(STAKES) / false_alarms * shared_by)

    def add(self, draws: Draws, chances: Chances) -> None:
        if not len(draws.action):
            return
        arms, lines = len(self.arms), int(max(draws.line.max(), chances.line.max(initial=0))) + 1
        size = draws.logged * draws.weight
        squared_size = size * draws.weight

        def by_arm(of_rows: Array, of_cells: Array) -> Array:
            return np.bincount(chances.action, np.bincount(draws.line, of_rows, lines)[chances.line] * of_cells, arms)

        self._found[:-1] += np.bincount(draws.action, size, arms)
        self._expected[:-1] += by_arm(size, chances.value)
        self._squares[:-1] += by_arm(squared_size, chances.value**2)
        self._squares[:-1] += np.bincount(draws.action, squared_size * (1 - 2 * draws.chance), arms)
        usual_chance = np.bincount(chances.line, chances.value**2, lines)[draws.line]
        self._found[-1] += (size * draws.chance).sum()
        self._expected[-1] += (size * usual_chance).sum()
        self._squares[-1] += (squared_size * (draws.chance - usual_chance) ** 2).sum()
        self._largest_weight = max(self._largest_weight, draws.weight.max())

    def misfit(self, slack: float = 0) -> str | None:
        """What does not fit, if anything, where each probability may be off by the share `slack` of itself.

        The order of the rows does not matter here, but to ask before the end is sound only in their true order.
        """
        if not self._largest_weight:
            return None
        gaps = (abs(self._found - self._expected) - slack * self._expected) / self._largest_weight
        squares = np.maximum(self._squares, 0) / self._largest_weight**2
        gains = np.outer(gaps, STAKES) + np.outer(squares, np.log1p(-STAKES) + STAKES)
        excess = gains.max(axis=1) - self._thresholds
        bet = int(excess.argmax())
        if excess[bet] < 0:
            return None
        found, expected = self._found[bet], self._expected[bet]
        if bet == len(self.arms):
            return f"the likeliest arms were chosen too {'often' if found > expected else 'rarely'}"
        return f"arm {self.arms[bet]!r} has {found:,.0f} decisions of an expected {expected:,.0f}"
