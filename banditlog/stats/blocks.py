"""Each arm's rewards, summed within short stretches of a run. Arms can be compared fairly only within such a block."""

from typing import NamedTuple

import numpy as np

from banditlog.events import Array

LEAST_ROWS, ROWS_PER_ARM = 200, 20  # of a block
MOST_BLOCKS = 1024  # at which neighbours are merged, so that memory does not grow with the run


class BlockSums(NamedTuple):
    """Tables by block and arm: of the rows' weights, and of those times the reward and its square."""

    n: Array
    total: Array
    squares: Array

    def spread_about(self, centre: Array) -> Array:
        """The sums of the squared distances from a centre."""
        return np.maximum(self.squares - 2 * centre * self.total + centre**2 * self.n, 0)  # type: ignore[no-any-return]

    def merged(self) -> "BlockSums":
        """All blocks as one."""
        return BlockSums(*(table.sum(axis=0, keepdims=True) for table in self))


class Blocks:
    """Takes rows in the order of their decisions. The sums are of each reward less `origin`, to keep their digits."""

    def __init__(self, arms: int, may_be_sorted: bool = False) -> None:
        self.may_be_sorted = may_be_sorted
        self.origin = 0.0
        self.rows = 0
        self.not_zero = np.zeros(arms)  # how many of each arm's rewards are
        self.least, self.greatest = np.full(arms, np.inf), np.full(arms, -np.inf)
        self.ends: list[int] = []  # the step after each block's last
        self._size = max(LEAST_ROWS, ROWS_PER_ARM * arms)
        self._room = 0  # rows that the last block still needs
        self._last_time: float | None = None
        self._sums = np.zeros((2, 3, 0, arms))  # under the weights and under their squares

    @property
    def sums(self) -> BlockSums:
        return self._in_order(BlockSums(*self._sums[0, :, : len(self.ends)]))

    @property
    def noise(self) -> BlockSums:
        """The same under the squared weights, from which variances follow."""
        return self._in_order(BlockSums(*self._sums[1, :, : len(self.ends)]))

    def _in_order(self, sums: BlockSums) -> BlockSums:
        return sums.merged() if self.is_sorted else sums

    @property
    def is_sorted(self) -> bool:
        """Whether the rows have no times, and come sorted by arm or by reward. Their order then means nothing."""
        n = self._sums[0, 0, : len(self.ends)]
        if not self.may_be_sorted or len(n) < 2:
            return False
        arms_used = np.count_nonzero(n.any(axis=0))
        return bool(np.count_nonzero(n) < len(n) + arms_used) or self.is_sorted_by_reward

    @property
    def is_sorted_by_reward(self) -> bool:
        n, total, _ = self._sums[0, :, : len(self.ends)]
        if not self.may_be_sorted or len(n) <= 5:
            return False
        means = total.sum(axis=1) / n.sum(axis=1)
        steps = np.diff(means)
        return bool(means[0] != means[-1] and ((steps >= 0).all() or (steps <= 0).all()))

    def add(self, step: Array, action: Array, reward: Array, weight: Array, time: Array | None = None) -> None:
        """A block never ends between two rows of the same `time`, since a file may list those in any order."""
        if not len(step):
            return
        if not self.rows:
            self.origin = float(reward[0])
        self.rows += len(step)
        arms = len(self.not_zero)
        self.not_zero += np.bincount(action[reward != 0], minlength=arms)
        np.minimum.at(self.least, action, reward)
        np.maximum.at(self.greatest, action, reward)
        first, block = self._place(step, time)
        cell, cells = (block - first) * arms + action, (len(self.ends) - first) * arms
        shifted = reward - self.origin
        for power, weights in enumerate((weight, weight * weight)):
            for moment, values in enumerate((weights, weights * shifted, weights * shifted * shifted)):
                self._sums[power, moment, first : len(self.ends)] += np.bincount(cell, values, cells).reshape(-1, arms)
        while len(self.ends) >= MOST_BLOCKS:
            self._merge_neighbours()

    def _place(self, step: Array, time: Array | None) -> tuple[int, Array]:
        """Open the blocks that these rows need. Return the first one that they go into, and that of each row."""
        starts = np.arange(len(step))
        if time is not None:
            before = np.nan if self._last_time is None else self._last_time
            starts, self._last_time = np.flatnonzero(np.diff(time, prepend=before) != 0), time[-1]
        first, opened = len(self.ends) - 1, []
        full_at = self._room
        while (next_start := starts.searchsorted(full_at)) < len(starts):
            opened.append(int(starts[next_start]))
            full_at = opened[-1] + self._size
        self._room = max(full_at - len(step), 0)
        block = first + np.searchsorted(opened, np.arange(len(step)), "right")
        lasts = [row - 1 for row in [*opened, len(step)] if row]
        self.ends[block[0] :] = (step[lasts] + 1).tolist()
        if (missing := len(self.ends) - self._sums.shape[2]) > 0:
            self._sums = np.pad(self._sums, [(0, 0), (0, 0), (0, max(missing, len(self.ends) // 2)), (0, 0)])
        return int(block[0]), block

    def _merge_neighbours(self) -> None:
        pairs = np.arange(0, len(self.ends), 2)
        self._sums = np.add.reduceat(self._sums[:, :, : len(self.ends)], pairs, axis=2)
        self.ends = [self.ends[min(first + 1, len(self.ends) - 1)] for first in pairs.tolist()]
        self._size *= 2
