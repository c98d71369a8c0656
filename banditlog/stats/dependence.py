"""Does the chosen arm go with a column of the context?

A logger that learns prefers other arms as time passes, and a column may move with time too. So rows are compared only
in adjacent pairs. Unless the column and the arm go together, either row's value is as likely to be with either arm.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from banditlog.events import Array

CHANNELS = 64  # more arms than this share them
BUCKETS = 8  # for a column's values: the first ones get one each, and later ones are hashed


class DependenceTest:
    """For one column. Its features are which of a pair has the larger number, and which has a value in each bucket."""

    def __init__(self, arms: int) -> None:
        self._channels = min(arms, CHANNELS)
        self._first_buckets: dict[str, int] = {}
        # Sums over the pairs, where u is the difference in an arm and s that in a feature: of (u, u², 1) x (s, s², 1).
        self._sums = np.zeros((2 * self._channels + 1, 2 * (BUCKETS + 1) + 1))

    def add(self, action: Array, values: Sequence[Any]) -> None:
        even = len(action) // 2 * 2
        chosen = np.eye(self._channels)[action[:even] % self._channels]
        buckets = np.eye(BUCKETS)[[self._bucket(ascii(value)) for value in values[:even]]]
        numbers = np.array([_number(value) for value in values[:even]])
        larger = 1.0 * (numbers[::2] > numbers[1::2]) - (numbers[::2] < numbers[1::2])
        u, s = chosen[::2] - chosen[1::2], np.column_stack([buckets[::2] - buckets[1::2], larger])
        ones = np.ones(even // 2)
        self._sums += np.column_stack([u, u**2, ones]).T @ np.column_stack([s, s**2, ones])

    def _bucket(self, text: str) -> int:
        if len(self._first_buckets) < BUCKETS:
            return self._first_buckets.setdefault(text, len(self._first_buckets))
        return self._first_buckets[text] if text in self._first_buckets else zlib.crc32(text.encode()) % BUCKETS

    def chance(self) -> float:
        """A p-value, by Hoeffding's bound. Each feature is centred, or a row number would go with arms in rotation."""
        of_u, of_u2, [of_one] = np.split(self._sums, [self._channels, -1])
        s, s2 = slice(BUCKETS + 1), slice(BUCKETS + 1, -1)
        centre = of_one[s] / max(of_one[-1], 1)
        products = of_u[:, s] - centre * of_u[:, -1:]
        squares = of_u2[:, s2] - 2 * centre * of_u2[:, s] + centre**2 * of_u2[:, -1:]
        largest = (products**2 / np.maximum(squares, 1)).max()
        return min(1.0, 2 * products.size * math.exp(-largest / 2))


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
