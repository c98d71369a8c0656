"""The likely range of a weighted mean. It is for one look, and takes rarely logged choices to pay like the others."""

import math
from typing import NamedTuple

import numpy as np

from banditlog.events import Array
from banditlog.stats.arm_means import ALPHA
from banditlog.stats.samples import LEAST_EFFECTIVE
from banditlog.stats.student import student


class WeightedMean(NamedTuple):
    mean: float
    variance: float  # of that mean
    size: float  # how many equally weighted rewards it is worth
    nonzero: float  # how many equally large terms its sum is worth

    def likely_range(self, bounded: bool) -> tuple[float, float] | None:
        """Korn and Graubard's (1998) if the rewards are `bounded` by 0 and 1, or else Student's. None if too few."""
        if self.size < LEAST_EFFECTIVE or (not bounded and self.nonzero < LEAST_EFFECTIVE):
            return None
        if not bounded:
            margin = student(int(min(self.size, self.nonzero, 1000)) - 1) * math.sqrt(self.variance)
            return self.mean - margin, self.mean + margin
        share = min(max(self.mean, 0), 1)
        spread = share * (1 - share)
        trials = min(self.size, spread / self.variance) if spread > 0 and self.variance > 0 else self.size
        wins, losses = trials * share, trials * (1 - share)
        return _least_share(wins, losses), 1 - _least_share(losses, wins)

    def likely_lead(self, lead: float, variance: float) -> tuple[float, float] | None:
        """Student's range for its lead over another mean of the same rewards."""
        return self._replace(mean=lead, variance=variance).likely_range(bounded=False)


class WeightedSums:
    """What a WeightedMean needs of a stream of rewards."""

    def __init__(self) -> None:
        self._origin: float | None = None  # rewards are measured from the first, so that large ones do not cancel
        self._sums = np.zeros(6)

    def add(self, weight: Array, reward: Array, count: Array | float = 1.0) -> None:
        """Each row stands for `count` rewards, each with that weight."""
        if not len(reward):
            return
        if self._origin is None:
            self._origin = float(reward[0])
        term = weight * (reward - self._origin)
        with np.errstate(over="ignore"):
            weights, terms = count * weight, count * term
            parts = (weights, terms, abs(weights * reward), weights * weight, weights * term, terms * term)
            self._sums += [part.sum() for part in parts]

    def mean(self) -> WeightedMean | None:
        weight, total, magnitude, squared_weights, products, squared_terms = self._sums
        if self._origin is None or not squared_weights or not np.isfinite(self._sums).all():
            return None

        def squares_about(centre: float) -> float:
            return float(max(0, squared_terms - 2 * centre * products + centre**2 * squared_weights))

        about_zero = squares_about(-self._origin)
        return WeightedMean(
            mean=self._origin + total / weight,
            variance=squares_about(total / weight) / weight**2,
            size=weight**2 / squared_weights,
            nonzero=magnitude**2 / about_zero if about_zero else 0,
        )


class LeadSums:
    """For the difference between two weighted means of the same stream of rewards."""

    def __init__(self) -> None:
        self._origin: float | None = None  # as in WeightedSums
        self._sums, self._products = np.zeros(4), np.zeros((4, 4))

    def add(self, weight: Array, other_weight: Array, reward: Array, count: Array) -> None:
        if not len(reward):
            return
        if self._origin is None:
            self._origin = float(reward[0])
        reward = reward - self._origin
        terms = np.array([weight * reward, weight, other_weight * reward, other_weight])
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums += terms @ count
            self._products += terms * count @ terms.T

    def lead(self) -> tuple[float, float]:
        """The first mean minus the other, and the variance of that."""
        total, weight, other_total, other_weight = self._sums
        mean, other = total / weight, other_total / other_weight
        slopes = np.array([1 / weight, -mean / weight, -1 / other_weight, other / other_weight])
        return float(mean - other), max(0.0, float(slopes @ self._products @ slopes))


def _least_share(wins: float, losses: float) -> float:
    """Clopper and Pearson's lower end, a quantile of Beta(wins, losses + 1). It integrates over the log-odds."""
    if wins < 0.1:  # the quantile is below 1e-16
        return 0.0
    a, b = wins, losses + 1
    centre, spread = math.log(a / b), math.sqrt(1 / a + 1 / b)
    edges = np.linspace(centre - 8 * spread - 20 / a, centre + 8 * spread + 20 / b, 4001)
    middles = (edges[1:] + edges[:-1]) / 2
    log_density = a * middles - (a + b) * np.logaddexp(0, middles)
    mass = np.cumsum(np.exp(log_density - log_density.max()))
    log_odds = np.interp(ALPHA / 2 * mass[-1], mass, edges[1:])
    return 1 / (1 + math.exp(-log_odds))
