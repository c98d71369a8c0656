"""What an arm's count and total say about its mean, however the arm came to be pulled and whenever one looks."""

import math

import numpy as np
from numpy.typing import ArrayLike

from banditlog.compiling.decorators import compiled
from banditlog.engine.quadrature import Quadrature, best_probabilities, quadrature_for
from banditlog.events import Array

ALPHA = 0.05  # the chance that an interval ever misses
TUNING = 10  # of the normal mixture, in pulls; it is tightest at some ten times as many

_lgamma = np.vectorize(math.lgamma, otypes=[float])


def arm_interval(
    n: ArrayLike, total: ArrayLike, reward_range: tuple[float, float] = (0, 1), alpha: float = ALPHA
) -> tuple[Array, Array]:
    """The beta-binomial mixture (Robbins 1970) for bounded rewards, for one arm or arrays of them."""
    bottom, span, count = reward_range[0], reward_range[1] - reward_range[0], np.asarray(n, float)
    wins = np.clip((np.asarray(total, float) - count * bottom) / span, 0, count)
    return bottom + span * _lowest(wins, count - wins, alpha), bottom + span * (1 - _lowest(count - wins, wins, alpha))


def _lowest(wins: Array, losses: Array, alpha: float) -> Array:
    """Bisect for the least mean against which the mixture has not won 1 / alpha."""
    mixture = _lgamma(wins + 0.5) + _lgamma(losses + 0.5) - _lgamma(wins + losses + 1) - math.log(math.pi)
    out, kept = np.zeros_like(wins), wins / np.maximum(wins + losses, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(52):
            middle = (out + kept) / 2
            beaten = mixture - wins * np.log(middle) - losses * np.log1p(-middle) >= -math.log(alpha)
            out, kept = np.where(beaten, middle, out), np.where(beaten, kept, middle)
    return out


def normal_interval(n: Array, total: Array, sd: Array, alpha: float = ALPHA) -> tuple[Array, Array]:
    """The normal mixture (Robbins 1970) for noise of a known `sd`. It is NaN for an arm without rewards."""
    count = np.where(n > 0, n, np.nan)
    radius = sd * np.sqrt((count + TUNING) * np.log((count + TUNING) / (TUNING * alpha**2)))
    return (total - radius) / count, (total + radius) / count


def chances_of_best(beta: bool, first: Array, second: Array) -> Array:
    """Each arm's probability of the highest mean, under Beta(first, second) or Normal(first, second) posteriors."""
    work = quadrature_for(len(first))
    _integrate(work, beta, np.ones(len(first)), np.array(first, float), np.array(second, float))
    return np.array(work.posteriors["best"])


@compiled
def _integrate(work: Quadrature, beta: bool, scored: Array, first: Array, second: Array) -> None:
    best_probabilities(work, beta, scored, first, second)
