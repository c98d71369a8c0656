"""By how much one arm beats another, when both the allocation and the base rate move.

Two arms are compared only within the same moment. Over the steps that chose a or b, let q = p(a) / (p(a) + p(b)),
h = q (1 - q), c a guess of the reward r that was fixed beforehand, and Y = (1{a was chosen} - q) (r - c). The mean of Y
is h times that step's true difference. So sum(Y) / sum(h) estimates the h-weighted mean difference, and no step has a
large weight.
"""

from typing import NamedTuple

import numpy as np

from banditlog.events import Array
from banditlog.stats.blocks import BlockSums

STAKES = 0.9 * 0.5 ** np.arange(12)
# The best stake is about the relative lift. Most of the prior goes to lifts of 10 to 50%, and some to every stake.
PRIOR = 1 / (1 + abs(np.arange(12) - 2))
TUNING = 50  # of the approximate boundary, in rewards that are not 0; it is tightest at some ten times as many


class Differences(NamedTuple):
    """Sums for each arm, as a, against one reference, as b."""

    weight: Array  # of h
    total: Array  # of Y
    variance: Array  # of (Y^2 + 2 h (r - c)^2) / 3, which unlike Y^2 does not shrink when a rare large reward is missed
    level: Array  # of h r
    tilt: Array  # of h q
    gains: Array | None = None  # of log(1 + stake Y) and log(1 - stake Y), with Y in units of the range

    @property
    def estimate(self) -> Array:
        """NaN where the two arms never had a chance at the same time."""
        return self._per_weight(self.total)

    @property
    def own_share(self) -> Array:
        """The mean of q."""
        return self._per_weight(self.tilt)

    def _per_weight(self, sums: Array) -> Array:
        return np.divide(sums, self.weight, out=np.full(len(sums), np.nan), where=self.weight > 0)  # type: ignore[no-any-return]

    def guaranteed_bounds(self, span: float, alpha: float) -> tuple[Array, Array]:
        """Each end fails with a chance of at most `alpha`, however often one looks; `stats.betting` has the proof."""
        assert self.gains is not None
        up, down = self.gains.transpose(1, 0, 2)
        low, high = self._per_weight(_least_total(up, alpha)), -self._per_weight(_least_total(down, alpha))
        return span * np.fmax(low, -1), span * np.fmin(high, 1)

    def approximate_bounds(self, count: Array, unseen: tuple[Array, Array], alpha: float) -> tuple[Array, Array]:
        """Robbins's normal mixture with the variance as if it were known (Waudby-Smith and others 2024).

        `count` is that of the pair's rewards that are not 0. `unseen` has the Y of one more reward, as extreme as
        can be expected, against the low and against the high end. It stands for the tail that has not shown yet.
        """
        count = np.maximum(count, 1)
        stretch = (1 + TUNING / count) * np.log((count + TUNING) / (TUNING * (2 * alpha) ** 2))
        below, above = (extreme + np.sqrt(stretch * (self.variance + extreme**2)) for extreme in unseen)
        return self._per_weight(self.total - below), self._per_weight(self.total + above)

    def lift(self, difference: Array) -> Array:
        """A difference as a share of the mean that it leaves the reference, or NaN if that is not above 0."""
        reference = self._per_weight(self.level) - self.own_share * difference
        lift: Array = np.divide(difference, reference, out=np.full(len(difference), np.nan), where=reference > 0)
        return lift


def _least_total(gains: Array, alpha: float) -> Array:
    """The sum of the true means of Y at which the bets together have just won 1 / alpha, by Newton's method."""
    winnings = gains + np.log(alpha * PRIOR / PRIOR.sum())
    total = (winnings / STAKES).max(axis=1)  # where the best bet alone has. From there, no step overshoots
    for _ in range(8):
        shares = np.exp(winnings - np.outer(total, STAKES))
        total += np.log(shares.sum(axis=1)) * shares.sum(axis=1) / (shares @ STAKES)
    return total  # type: ignore[no-any-return]


def bounds_between_blocks(by_block: Differences, most_error: Array, alpha: float) -> tuple[Array, Array]:
    """For totals whose rewards have an unknown spread. The noise is judged by how the blocks' differences scatter.

    It is the mixture for a normal mean of unknown variance, with a prior worth one block, and allows for one more block
    as extreme as any so far. The variance is the larger of two: as if all rewards had the same, and as if each block
    had its own. The ends are NaN where the blocks are too few, or the standard error is above `most_error`.
    """
    weight, total = by_block.weight, by_block.total
    blocks, whole = np.maximum(np.count_nonzero(weight, axis=0), 1), np.maximum(weight.sum(axis=0), 1e-300)
    estimate = total.sum(axis=0) / whole
    squares = (total - weight * estimate) ** 2
    alike = (squares / np.maximum(weight, 1e-300)).sum(axis=0)
    each_its_own = (blocks - 1) * (squares / np.maximum(1 - weight / whole, 1e-9)).sum(axis=0) / whole
    # The share of the sum of squares that a false difference must explain for the mixture to win 1 / (2 alpha).
    explained = (1 - ((2 * alpha) ** 2 / (blocks + 1)) ** (1 / blocks)) * (blocks + 1) / blocks
    odds = explained / np.where(explained < 1, 1 - explained, np.nan)
    scatter = np.maximum(alike, each_its_own) / whole
    radius = np.sqrt(odds * scatter) + np.sqrt(squares.max(axis=0)) / whole
    radius[np.sqrt(scatter / np.maximum(blocks - 1, 1)) > most_error] = np.nan
    return estimate - radius, estimate + radius


def within_blocks(sums: BlockSums, noise: BlockSums, origin: float, reference: int) -> Differences:
    """With a row for each block, and q from the two arms' shares of it, as Cochran, Mantel and Haenszel have it."""
    other, other_noise = (BlockSums(*(table[:, [reference]] for table in each)) for each in (sums, noise))
    both = np.maximum(sums.n + other.n, 1e-300)
    q, centre = sums.n / both, (sums.total + other.total) / both
    h = q * (1 - q)
    own_spread, other_spread = noise.spread_about(centre), other_noise.spread_about(centre)
    variance = ((1 - q) ** 2 * own_spread + q**2 * other_spread + 2 * h * (own_spread + other_spread)) / 3
    return Differences(
        weight=h * both,
        total=(1 - q) * sums.total - q * other.total,
        variance=variance * both / np.maximum(both - 1, 1),  # the centre is the block's own mean
        level=h * both * (centre + origin),
        tilt=h * both * q,
    )
