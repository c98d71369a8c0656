"""The sums of `stats.differences` for every pair of arms, from rows whose probabilities of all arms are known."""

import math

import numpy as np

from banditlog.compiling.decorators import compiled
from banditlog.events import Array
from banditlog.stats.differences import STAKES, Differences

BOTH_WAYS = np.concatenate([STAKES, -STAKES])
FACTORS = 128  # how many are multiplied before a logarithm is taken; each is at least 0.1

# One chosen arm against one other, over the rows that chose the first.
CELL = np.dtype(
    [
        *((name, "f8") for name in Differences._fields if name != "gains"),
        ("factors", "i8"),
        ("gains", "f8", len(BOTH_WAYS)),
        ("products", "f8", len(BOTH_WAYS)),  # factors whose logarithm is not yet in `gains`
    ]
)


class Pairs:
    def __init__(self, arms: int, reward_range: tuple[float, float] | None) -> None:
        low, high = reward_range or (0.0, math.inf)
        self._span = high - low
        self._cells = np.zeros((arms, arms), CELL)
        self._cells["products"] = 1
        self._seen = np.zeros(2)

    @property
    def weights(self) -> Array:
        """The sum of h for every pair."""
        return self._cells["weight"] + self._cells["weight"].T  # type: ignore[no-any-return]

    def add(self, action: Array, reward: Array, probabilities: Array) -> None:
        _add_rows(self._cells, self._span, self._seen, action, reward, probabilities)

    def against(self, reference: int) -> Differences:
        own, other = self._cells[:, reference], self._cells[reference]
        own_gains, other_gains = (
            (each["gains"] + np.log(each["products"])).reshape(len(own), 2, -1) for each in (own, other)
        )
        return Differences(
            weight=own["weight"] + other["weight"],
            total=own["total"] - other["total"],
            variance=own["variance"] + other["variance"],
            level=own["level"] + other["level"],
            tilt=own["tilt"] + other["weight"] - other["tilt"],
            gains=own_gains + other_gains[:, ::-1],
        )


@compiled
def _add_rows(cells: Array, span: float, seen: Array, action: Array, reward: Array, probabilities: Array) -> None:
    """`seen` has the count and the mean of the earlier rewards, which is the guess. The first row only starts that."""
    for row in range(len(action)):
        chosen, surprise = action[row], reward[row] - seen[1]
        seen[0] += 1
        seen[1] += surprise / seen[0]
        if seen[0] == 1:
            continue
        for other in range(len(cells)):
            own_chance, other_chance = probabilities[row, chosen], probabilities[row, other]
            if other == chosen or other_chance == 0 or own_chance == 0:
                continue
            cell, rest = cells[chosen, other], other_chance / (own_chance + other_chance)
            h, y = rest * (1 - rest), rest * surprise
            cell.weight += h
            cell.total += y
            cell.variance += (y * y + 2 * h * surprise * surprise) / 3
            cell.level += h * reward[row]
            cell.tilt += h * (1 - rest)
            in_range = y / span
            for stake in range(len(BOTH_WAYS)):
                cell.products[stake] *= 1 + BOTH_WAYS[stake] * in_range
            cell.factors += 1
            if cell.factors % FACTORS == 0:
                for stake in range(len(BOTH_WAYS)):
                    cell.gains[stake] += math.log(cell.products[stake])
                    cell.products[stake] = 1.0
