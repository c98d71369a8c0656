"""The doubly robust estimate of Dudik, Langford and Li (2011), with each arm's running mean as its reward model."""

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
    current_offer = -1
    predicted = 0.0  # what the model expects the target to earn under the current offer
    for row in range(len(action)):
        if math.isnan(reward[row]):
            continue
        if offer[row] != current_offer:
            current_offer = offer[row]
            predicted = 0.0
            for each in range(len(counts)):
                predicted += shares[current_offer, each] * (totals[each] + 0.5) / (counts[each] + 1)
        arm = action[row]
        old_mean = (totals[arm] + 0.5) / (counts[arm] + 1)
        scores += size[row] * predicted + weight[row] * (reward[row] - old_mean)
        counts[arm] += 1
        totals[arm] += reward[row]
        new_mean = (totals[arm] + 0.5) / (counts[arm] + 1)
        predicted += shares[current_offer, arm] * (new_mean - old_mean)
    return scores
