"""What is known of the chances that the logger gave to a fixed policy's choices, the logged ones aside."""

from typing import NamedTuple

import numpy as np

from banditlog.events import Array
from banditlog.history.evidence import LoggedRows
from banditlog.stats.betting import Control
from banditlog.stats.propensities import ROUNDING


class Shares(NamedTuple):
    """In row i, the policy gives the arms the probabilities `table[line[i]]`."""

    table: Array
    line: Array

    def by_row(self) -> Array:
        """An array that broadcasts to a row for each decision."""
        return self.table[self.line] if len(self.table) > 1 else self.table


def is_uniform(rows: LoggedRows) -> bool:
    """Whether the logger chose evenly among the arms on offer, which shows the chance of every arm."""
    return bool((abs(rows.propensity * rows.choices - 1) <= ROUNDING).all())


def unsupported_in(rows: LoggedRows, chance: Array, shares: Shares | None) -> float:
    """How many of the policy's choices the logger is known to have had no chance of making."""
    if rows.probabilities is not None and shares:
        return float(((rows.probabilities == 0) * shares.by_row()).sum())
    certain = np.flatnonzero(rows.propensity == 1)
    return float((rows.size[certain] * (1 - chance[certain])).sum())


def control_of(
    rows: LoggedRows, chance: Array, weight: Array, shares: Shares | None, floor: float | None
) -> Control | None:
    """How far each weight falls short of its expected value, if that value and the largest weight are known."""
    if rows.probabilities is not None and shares:
        wanted, possible = shares.by_row(), rows.probabilities > 0
        expected = (wanted * possible).sum(axis=1)
        largest = (wanted * possible / np.maximum(rows.probabilities, 1e-100)).max(axis=1)
        return Control(expected - weight, largest - expected)
    least = floor or _least_chance(rows)
    if least is None or unsupported_in(rows, chance, shares):
        return None
    most = shares.table.max(axis=1)[shares.line] if shares else np.ones(len(rows))
    return Control(rows.size - weight, rows.size.max() * (most / least - 1))


def _least_chance(rows: LoggedRows) -> Array | None:
    """Of any arm on offer in each row, if that is known to be above 0."""
    if rows.probabilities is None:
        return (1 - ROUNDING) / rows.choices if is_uniform(rows) else None
    least: Array = rows.probabilities.min(axis=1, where=rows.offers[rows.offer], initial=1)
    return np.maximum(least, 1e-100) if least.all() else None
