"""The count, sum and sum of squares of some rewards.

Each sum is kept as two doubles, a rounded value and the rest, which gives about 106 bits. So the same rewards in any
order give the same mean, and the variance survives its subtraction.
"""

import math

import numpy as np

from banditlog.compiling.decorators import Record, compiled, inlined
from banditlog.events import Array

MOMENTS = np.dtype([(name, "<f8") for name in ("n", "total", "total_rest", "squares", "squares_rest")])
SPLITTER = 2.0**27 + 1  # cuts a double into two halves whose products are exact


@inlined
def add_reward(moments: Record, reward: float, times: float) -> None:
    """Add a reward so many times. With -1, take it out again."""
    moments.n += times
    if reward == 0:
        return
    square, square_rest = _product(reward, reward)
    moments.total, moments.total_rest = _sum(moments.total, moments.total_rest, times * reward)
    squares_rest = moments.squares_rest + times * square_rest
    moments.squares, moments.squares_rest = _sum(moments.squares, squares_rest, times * square)


@inlined
def add_total(moments: Record, total: float, count: float, are_clicks: bool) -> None:
    """Add so many rewards, of which only the sum is known. Unless each is 0 or 1, the squares become NaN: unknown."""
    moments.n += count
    moments.total, moments.total_rest = _sum(moments.total, moments.total_rest, total)
    squares = total if are_clicks else math.nan
    moments.squares, moments.squares_rest = _sum(moments.squares, moments.squares_rest, squares)


@inlined
def add_moments(moments: Record, other: Record) -> None:
    moments.n += other.n
    moments.total, moments.total_rest = _sum(moments.total, moments.total_rest + other.total_rest, other.total)
    squares_rest = moments.squares_rest + other.squares_rest
    moments.squares, moments.squares_rest = _sum(moments.squares, squares_rest, other.squares)


@inlined
def scale(moments: Record, factor: float) -> None:
    """Multiply by a factor. Moments with next to nothing left in them become exactly 0."""
    factor = factor if moments.n > 1e-100 else 0.0
    moments.n *= factor
    moments.total *= factor
    moments.total_rest *= factor
    moments.squares *= factor
    moments.squares_rest *= factor


@inlined
def variance(moments: Record) -> float:
    """(n * squares - total^2) / n^2, with the difference taken in twice the precision of a double."""
    n, total = moments.n, moments.total
    first, first_rest = _product(n, moments.squares)
    second, second_rest = _product(total, total)
    rest = (first_rest - second_rest) + (n * moments.squares_rest - 2 * total * moments.total_rest)
    found = ((first - second) + rest) / n / n
    return 0.0 if n <= 0 or found <= 0 else found  # NaN if the squares are unknown


@compiled
def add_to_each(moments: Array, reward: float, times: Array) -> None:
    for index in range(len(moments)):
        add_reward(moments[index], reward, times[index])


def variances(moments: Array) -> Array:
    """The variance of each of an array of moments."""
    found = np.zeros(len(moments))
    _fill_variances(np.ascontiguousarray(moments), found)
    return found


@compiled
def _fill_variances(moments: Array, found: Array) -> None:
    for index in range(len(moments)):
        found[index] = variance(moments[index])


@inlined
def _sum(high: float, low: float, x: float) -> tuple[float, float]:
    """(high + low) + x as a rounded sum and its remainder (Knuth's two-sum)."""
    rough = high + x
    part = rough - high
    low += (high - (rough - part)) + (x - part)
    rounded = rough + low
    return rounded, low - (rounded - rough)


@inlined
def _product(a: float, b: float) -> tuple[float, float]:
    """a * b as a rounded product and its exact remainder (Dekker 1971)."""
    a_high = a * SPLITTER - (a * SPLITTER - a)
    b_high = b * SPLITTER - (b * SPLITTER - b)
    a_low, b_low = a - a_high, b - b_high
    return a * b, ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low
