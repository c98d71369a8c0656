"""Arms' means with the base rate of each block taken out."""

import numpy as np

from banditlog.events import Array
from banditlog.stats.blocks import BlockSums
from banditlog.stats.samples import Sample
from banditlog.stats.student import student

MOST_ARMS = 1_000  # whose effects are fitted together
PRIOR = 1e-6  # of a reward; it only makes the equations solvable
LEAST_FREEDOM = 4  # degrees, from which totals are taken to tell the variance of their rewards


def own_sample(sums: BlockSums, origin: float) -> Sample:
    """Each arm's rewards in all blocks together."""
    whole = sums.merged()
    spread = whole.spread_about(_mean(whole.total, whole.n))
    return Sample(whole.n[0], (whole.total + origin * whole.n)[0], _mean(spread, whole.n)[0])


def adjusted(sums: BlockSums, origin: float) -> Sample:
    """Fit reward = block's level + arm's effect by least squares, and restate that as a sample of each arm.

    The mean is the arm's effect plus the mean of all rewards. The count is what the arm would need for that precision
    in a run of one block, so a run of one block gives just its own sample.
    """
    own = own_sample(sums, origin)
    n = own.n
    if np.count_nonzero(n) < 2 or len(sums.n) < 2:
        return own
    in_block = sums.n.sum(axis=1)
    shares = np.divide(sums.n, in_block[:, np.newaxis], out=np.zeros(sums.n.shape), where=sums.n > 0)
    excess = sums.total.sum(axis=0) - sums.total.sum(axis=1) @ shares  # over what the arm's blocks paid on average
    share = n / n.sum()
    if len(n) <= MOST_ARMS:
        effect, doubt = _fitted_together(np.diag(n + PRIOR) - sums.n.T @ shares, excess, share)
    else:  # each arm is then a small part of its blocks, and is compared with them alone
        precision = np.maximum(n - (sums.n * shares).sum(axis=0), PRIOR)
        effect, doubt = excess * (1 - share) / precision, (1 - share) ** 2 / precision
    count = np.minimum(np.divide(1 - share, doubt, out=np.zeros(len(n)), where=doubt > 0), n)
    return Sample(count, count * (own.total.sum() / n.sum() + effect), own.variance)


def _fitted_together(precision: Array, excess: Array, share: Array) -> tuple[Array, Array]:
    """Each arm's effect less the mean effect under `share`, and its variance for noise of variance 1."""
    # Only differences of effects can be known. This term fixes their common level, which the contrasts then drop.
    levelled = precision + np.outer(share, share) * precision.trace()
    contrasts = np.eye(len(share)) - share[:, np.newaxis]
    solved = np.linalg.solve(levelled, contrasts)
    return excess @ solved, (contrasts * solved).sum(axis=0)


def _mean(total: Array, n: Array) -> Array:
    return np.divide(total, n, out=np.zeros(n.shape), where=n > 0)


def variance_from_totals(sums: BlockSums, means: Array) -> float:
    """Of single rewards, from how far the totals stray from their block's level plus their arm's `adjusted` mean.

    It is raised so that normal intervals come out as wide as Student's, and is NaN if there are too few totals.
    """
    n = sums.n
    freedom = np.count_nonzero(n) - np.count_nonzero(n.any(axis=0)) - np.count_nonzero(n.any(axis=1)) + 1
    if freedom < LEAST_FREEDOM:
        return np.nan
    excess = sums.total - n * means
    residual = excess - n * _mean(excess.sum(axis=1), n.sum(axis=1))[:, np.newaxis]
    return float(_mean(residual**2, n).sum() / freedom * (student(int(freedom)) / 1.96) ** 2)
