"""The doubly robust estimate of Dudik, Langford and Li (2011).

Its model of an arm is the mean of that arm's earlier rewards and of one more, at the mean of all earlier rewards. A
model that started in the middle of the range would make the estimate negative where rewards are rare.
"""

import math

import numpy as np

from banditlog.compiling.decorators import compiled
from banditlog.events import Array


class DoublyRobust:
    """The sum of the rows' scores, for rewards from 0 to 1. The model scores each row before it learns from it."""

    def __init__(self, arms: int) -> None:
        self.total = 0.0
        self.arm_counts = np.zeros(arms)
        self.arm_totals = np.zeros(arms)

    def add(self, *, shares: Array, offer: Array, action: Array, reward: Array, weight: Array, size: Array) -> None:
        """`shares[offer[i]]` has the target's probabilities in row i. A row whose reward is NaN is skipped."""
        self.total += _sum_scores(self.arm_counts, self.arm_totals, shares, offer, action, reward, weight, size)


@compiled
def _sum_scores(
    counts: Array, totals: Array, shares: Array, offer: Array, action: Array, reward: Array, weight: Array, size: Array
) -> float:
    scores = 0.0
    count, total = counts.sum(), totals.sum()
    current_offer = -1
    own = borrowed = 0.0  # under the current offer, the model expects the target to earn own + borrowed * pooled
    for row in range(len(action)):
        if math.isnan(reward[row]):
            continue
        if offer[row] != current_offer:
            current_offer = offer[row]
            own = borrowed = 0.0
            for each in range(len(counts)):
                own += shares[current_offer, each] * totals[each] / (counts[each] + 1)
                borrowed += shares[current_offer, each] / (counts[each] + 1)
        arm, pooled = action[row], total / max(count, 1.0)
        before, after = 1 / (counts[arm] + 1), 1 / (counts[arm] + 2)
        residual = reward[row] - (totals[arm] + pooled) * before
        scores += size[row] * (own + borrowed * pooled) + weight[row] * residual
        own += shares[current_offer, arm] * ((totals[arm] + reward[row]) * after - totals[arm] * before)
        borrowed += shares[current_offer, arm] * (after - before)
        counts[arm] += 1
        totals[arm] += reward[row]
        count += 1
        total += reward[row]
    return scores
