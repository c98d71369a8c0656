"""Each arm's distribution of rewards in fixed memory, and other distributions that the same rewards make plausible."""

import math
from collections.abc import Iterator

import numpy as np

from banditlog.events import Array

CELLS = 1 << 21  # in the table of all arms
MOST_VALUES, FEWEST_VALUES = 256, 16
STRENGTHS = 2.0 ** np.arange(-10, 31)  # how many of an arm's own rewards those of the other arms may be worth


class RewardPool:
    """The weight that each arm has on each of `values`.

    The values lie on a grid whose spacing is a power of two. A reward between two of them is shared so that every
    arm's mean stays exact.
    """

    def __init__(self, arms: int) -> None:
        self.values: Array = np.zeros(0)
        self.weights: Array = np.zeros((arms, 0))
        self._squared_weights = np.zeros(arms)
        self._points = min(max(CELLS // arms, FEWEST_VALUES), MOST_VALUES)
        self.least, self.most = math.inf, -math.inf

    def add(self, action: Array, reward: Array, weight: Array) -> None:
        arms = len(self.weights)
        self._squared_weights += np.bincount(action, weight**2, arms)
        self.least, self.most = min(self.least, reward.min()), max(self.most, reward.max())
        finest = max((self.most - self.least) / self._points, abs(self.most) * 2.0**-50, 1e-300)
        spacing = 2.0 ** math.ceil(math.log2(finest))
        # The grid may have become coarser, so what the table holds is laid out again with the new rewards.
        old_action, old_value = self.weights.nonzero()
        action, weight = np.append(old_action, action), np.append(self.weights[old_action, old_value], weight)
        position = np.append(self.values[old_value], reward) / spacing
        below = np.floor(position)
        first, above_share = below.min(), position - below
        width = int(below.max() - first) + 2
        cell = action * width + (below - first).astype(np.int64)
        table = np.bincount(cell, weight * (1 - above_share), arms * width).reshape(arms, width)
        table += np.bincount(cell + 1, weight * above_share, arms * width).reshape(arms, width)
        used = np.flatnonzero(table.any(axis=0))
        self.values, self.weights = (first + used) * spacing, table[:, used]

    @property
    def sizes(self) -> Array:
        """How many equally weighted rewards each arm's are worth."""
        sizes: Array = self.weights.sum(axis=1) ** 2 / np.where(self._squared_weights > 0, self._squared_weights, 1)
        return sizes

    def plausible(self, count: int) -> Iterator[Array]:
        """So many tables with a distribution for each arm, by a Bayesian bootstrap (Rubin 1981).

        Noise makes arms look less alike than they are, which a learner would seem to profit from. So the arms share a
        prior, whose strength is drawn from what the spread of their means allows.
        """
        draws = np.random.RandomState(0)  # NumPy keeps the streams of only this generator across its versions
        seen = self.sizes > 0
        sizes = self.sizes[seen]
        shares = self.weights[seen] / self.weights[seen].sum(axis=1, keepdims=True)
        for strength in draws.choice(STRENGTHS, count, p=_chances_of_strengths(shares, sizes, self.values)):
            lent = (sizes * strength / (sizes + strength)) @ shares
            common = _dirichlet(draws, lent / min(lent.sum(), 1))
            table = np.tile(common, (len(seen), 1))
            table[seen] = _dirichlet(draws, sizes[:, None] * shares + strength * common)
            yield table


def _dirichlet(draws: np.random.RandomState, counts: Array) -> Array:
    masses: Array = draws.standard_gamma(counts) + 1e-300
    return masses / masses.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]


def _chances_of_strengths(shares: Array, sizes: Array, values: Array) -> Array:
    """The posterior of a normal model, in which the arms' true means have 1 / strength of the variance of a reward."""
    unit = (values - values[0]) / (values[-1] - values[0] or 1)
    means = shares @ unit
    noise = max(np.average(shares @ unit**2 - means**2, weights=sizes), 1e-12)
    precisions = 1 / (noise * (1 / sizes + 1 / STRENGTHS[:, None]))
    centres = precisions @ means / precisions.sum(axis=1)
    misfits = (precisions * (means - centres[:, None]) ** 2).sum(axis=1)
    likelihood = (np.log(precisions).sum(axis=1) - np.log(precisions.sum(axis=1)) - misfits) / 2
    prior = np.sqrt(STRENGTHS) / (1 + STRENGTHS)  # half-Cauchy for the sd of the means, in units of a reward's
    chances: Array = prior * np.exp(likelihood - likelihood.max())
    return chances / chances.sum()  # type: ignore[no-any-return]
