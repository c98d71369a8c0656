"""Student's 95% interval for the mean of independent values."""

import math
from functools import cache

import numpy as np

from banditlog.events import Array


def mean_interval(values: Array) -> tuple[float, float | None, float | None]:
    """The mean and the two ends of its interval. A single value has no interval."""
    mean = float(values.mean())
    if len(values) < 2:
        return mean, None, None
    margin = student(len(values) - 1) * float(values.std(ddof=1)) / math.sqrt(len(values))
    return mean, mean - margin, mean + margin


@cache
def student(freedom: int) -> float:
    """The 97.5% point of Student's t, for so many degrees of freedom.

    It integrates over the angle whose tangent is t / sqrt(freedom), where the density is cos^(freedom - 1).
    """
    edges = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 20_001)
    middles = (edges[1:] + edges[:-1]) / 2
    mass = np.cumsum(np.cos(middles) ** (freedom - 1))
    angle = np.interp(0.95 * mass[-1], mass, edges[1:])
    return math.sqrt(freedom) * math.tan(angle)
