"""The doubly robust estimate of Dudik, Langford and Li (2011).

Its model of an arm is the mean of that arm's earlier rewards and of one more, at the mean of all earlier rewards. A
model that started in the middle of the range would make the estimate negative where rewards are rare.
"""

import math
from typing import NamedTuple

import numpy as np

from banditlog.compiling.decorators import compiled
from banditlog.events import Array


class Lines(NamedTuple):
    """The target's probabilities. Line i gives `action[k]` the `share[k]`, for k from `starts[i]` to the next start."""

    starts: Array
    action: Array
    share: Array


class Rows(NamedTuple):
    """One whose reward is NaN is skipped. `weight` and `size` are those of all its decisions together."""

    line: Array
    action: Array
    chance: Array  # the target's, of that action
    reward: Array
    weight: Array
    size: Array


class DoublyRobust:
    """The sum of the rows' scores, for rewards from 0 to 1."""

    def __init__(self, arms: int) -> None:
        self.total = 0.0
        self.arm_counts = np.zeros(arms)
        self.arm_totals = np.zeros(arms)

    def add(self, lines: Lines, rows: Rows) -> None:
        """The model scores each row before it learns from it."""
        self.total += _sum_scores(self.arm_counts, self.arm_totals, lines, rows)

    def add_totals(self, lines: Lines, rows: Rows, count: Array) -> None:
        """Rows of `count` decisions in no known order. The model learns first, as it soon would from single ones."""
        known = ~np.isnan(rows.reward)
        rows, count, arms = Rows._make(column[known] for column in rows), count[known], len(self.arm_counts)
        self.arm_counts += np.bincount(rows.action, count, arms)
        self.arm_totals += np.bincount(rows.action, count * rows.reward, arms)
        pooled = self.arm_totals.sum() / max(self.arm_counts.sum(), 1)
        model = (self.arm_totals + pooled) / (self.arm_counts + 1)
        sizes = np.repeat(np.bincount(rows.line, rows.size, len(lines.starts) - 1), np.diff(lines.starts))
        self.total += (sizes * lines.share) @ model[lines.action] + rows.weight @ (rows.reward - model[rows.action])


@compiled
def _sum_scores(counts: Array, totals: Array, lines: Lines, rows: Rows) -> float:
    scores = 0.0
    count, total = counts.sum(), totals.sum()
    line = -1
    own = borrowed = 0.0  # under the current line, the model expects the target to earn own + borrowed * pooled
    for row in range(len(rows.action)):
        arm, reward = rows.action[row], rows.reward[row]
        if math.isnan(reward):
            continue
        if rows.line[row] != line:
            line = rows.line[row]
            own = borrowed = 0.0
            for cell in range(lines.starts[line], lines.starts[line + 1]):
                each = lines.action[cell]
                own += lines.share[cell] * totals[each] / (counts[each] + 1)
                borrowed += lines.share[cell] / (counts[each] + 1)
        pooled = total / max(count, 1.0)
        before, after = 1 / (counts[arm] + 1), 1 / (counts[arm] + 2)
        residual = reward - (totals[arm] + pooled) * before
        scores += rows.size[row] * (own + borrowed * pooled) + rows.weight[row] * residual
        own += rows.chance[row] * ((totals[arm] + reward) * after - totals[arm] * before)
        borrowed += rows.chance[row] * (after - before)
        counts[arm] += 1
        totals[arm] += reward
        count += 1
        total += reward
    return scores
