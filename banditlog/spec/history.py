"""What a live run knows from the start, because an earlier run has learnt it."""

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from banditlog.errors import unknown
from banditlog.spec import limits
from banditlog.spec.reading import CheckedValue

LARGEST_SUM = 1e250  # of squared rewards


class Sums(NamedTuple):
    """Of one arm's rewards. Each sum is a rounded value and the rest, as the fold keeps it."""

    n: float
    total: float
    total_rest: float
    squares: float
    squares_rest: float


@attrs.frozen
class History:
    """The sums by arm of run number `run`, as they were at `time`, when it had this many `events` and this `digest`."""

    run: int
    events: int
    digest: str
    time: int
    arms: Mapping[str, Sums]

    @property
    def rewards(self) -> int:
        return round(sum(sums.n for sums in self.arms.values()))


def history_from(entry: CheckedValue, arms: tuple[str, ...]) -> History:
    """Check the history of a stored spec."""
    entry.table(attrs.fields_dict(History))
    for stranger in entry["arms"].table().keys() - set(arms):
        entry["arms"].refuse(unknown("arm", stranger, arms))
    return History(
        run=entry["run"].whole(1, 2**62),
        events=entry["events"].whole(0, 2**62),
        digest=entry["digest"].name(),
        time=entry["time"].whole(0, 2**62),
        arms={arm: _sums(each) for arm, each in entry["arms"].entries().items()},
    )


def _sums(entry: CheckedValue) -> Sums:
    numbers = entry.items("numbers", len(Sums._fields))
    if len(numbers) < len(Sums._fields) or not all(x.is_number() and abs(x.value) < LARGEST_SUM for x in numbers):
        entry.expected("a count and four sums")
    count, *sums = numbers
    return Sums(float(count.whole(1, limits.STEPS**2)), *(float(each.value) for each in sums))
