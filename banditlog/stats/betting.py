"""Intervals for a running average that hold at all times at once, by betting against each value that it could have.

For x >= 0, a centre c <= 1 fixed before x is seen, and a stake b < 1, the product of 1 + b (x - c) over the steps,
divided by exp(b sum(E[x] - c)), is a non-negative supermartingale. By Ville's inequality it seldom gets large, which
bounds sum(E[x]) from below. A negative stake bounds it from above, but may be used only while -b x < 1 is certain.
The idea is from Karampatziakis, Mineiro and Ramdas (2021) and Waudby-Smith and others (2022).
"""

import math

import numpy as np

from banditlog.compiling.decorators import compiled
from banditlog.events import Array

STAKES = 0.9 * 0.5 ** np.arange(16)
FACTORS = 16  # how many are multiplied before a logarithm is taken
LARGEST = 1e15  # a larger x counts as this, which keeps that product finite and only loosens a lower bound


class Bets:
    """All stakes on one stream of x, in one direction."""

    def __init__(self, stakes: Array = STAKES) -> None:
        self.stakes = stakes
        self.sums = np.zeros(3)  # how many x, their sum, and the sum of their centres
        self.gains = np.zeros(len(stakes))

    def add(self, x: Array) -> None:
        _bet(self.stakes, x, self.sums, self.gains, np.ones(len(self.stakes)))

    def bounds(self, alpha: float) -> Array:
        """Each stake's bound on the sum of E[x]. All hold together, but for a chance of `alpha`."""
        _, _, centres = self.sums
        threshold = math.log(len(self.stakes) / alpha)
        bounds: Array = centres + (self.gains - threshold) / self.stakes
        return bounds


@compiled
def _bet(stakes: Array, x: Array, sums: Array, gains: Array, products: Array) -> None:
    count, total, centres = sums[0], sums[1], sums[2]
    for start in range(0, len(x), FACTORS):
        for index in range(start, min(start + FACTORS, len(x))):
            count += 1
            centre = min(1.0, (0.5 + total) / count)
            value = min(x[index], LARGEST)
            total += value
            centres += centre
            for each in range(len(stakes)):
                products[each] *= 1 + stakes[each] * (value - centre)
        for each in range(len(stakes)):
            gains[each] += math.log(products[each])
            products[each] = 1.0
    sums[0], sums[1], sums[2] = count, total, centres


class BettingInterval:
    """Bounds on an average v from a stream of mean at most v + `shift`, and one of mean at most 1 - v.

    With `capped`, it also bets down on a third stream, of mean at least v + `shift`. Each of its values has a cap that
    was known before the arm was drawn. A stake that some cap makes unsafe is given up, which is valid at any time.
    """

    def __init__(self, capped: bool = False, shift: float = 0) -> None:
        self.shift = shift
        self.cap = 0.0 if capped else math.inf
        self.under = Bets()
        self.mirrored = Bets()
        self.over = Bets(-STAKES) if capped else None

    def add(self, under: Array, mirrored: Array, over: Array | None = None, cap: float = math.inf) -> None:
        self.under.add(under)
        self.mirrored.add(mirrored)
        self.cap = max(self.cap, cap)
        if self.over and over is not None and self.safe.any():
            self.over.add(over)

    @property
    def safe(self) -> Array:
        """Which stakes may still be bet down."""
        return STAKES * self.cap < 0.99

    def interval(self, count: float, alpha: float) -> tuple[float, float]:
        """For the average over `count` steps. Ends that cross show that the streams are not what they claim."""
        low = max(0, self.under.bounds(alpha / 2).max() / count) - self.shift
        upper_alpha = alpha / 4 if self.over else alpha / 2  # two streams may share the upper end's half
        high = 1 - max(0, self.mirrored.bounds(upper_alpha).max() / count)
        if self.over and self.safe.any():
            high = min(high, self.over.bounds(upper_alpha)[self.safe].min() / count - self.shift)
        return float(low), float(high)
