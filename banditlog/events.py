"""The event: one layout for the engine, the digest and the rows of the log."""

import json
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any, Self

import attrs
import numpy as np

from banditlog.errors import TamperedError

Array = np.ndarray[Any, Any]


class Kind(IntEnum):
    """What an event records. The numbers are part of the log's format."""

    PULL = 0  # a decision together with its reward
    DECISION = 1  # a decision whose reward is a later event
    OVERRIDE = 2  # an arm that the caller forced
    REWARD = 3
    DEFAULT = 4  # the reward given when the waiting time ran out
    LATE = 5  # a reward that came after the default: kept, but not folded
    CHANGE = 6  # of arms or policy, described by the context


# A missing reward or propensity is NaN. A missing action is NO_ACTION: a change has none, nor has the reward of an
# override, which counts for no arm.
EVENT = np.dtype([("kind", "<u2"), ("action", "<u2"), ("step", "<u4"), ("reward", "<f8"), ("propensity", "<f8")])
NO_ACTION = 0xFFFF

# What live and imported events carry beside their numbers: seq, time (microseconds since 1970, UTC), key, context
# (JSON) and excluded (a JSON list of the actions that were not on offer).
Note = tuple[int, int | None, str | None, str | None, str | None]


@attrs.frozen(eq=False)
class Events:
    """Consecutive events of one run, the first of them at seq `start`. Only events that have a note are in `notes`."""

    start: int
    numbers: Array
    notes: Sequence[Note] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def stop(self) -> int:
        return self.start + len(self.numbers)

    def between(self, start: int, stop: int) -> Self:
        """The events with start <= seq < stop."""
        if start <= self.start and stop >= self.stop:
            return self
        start = max(start, self.start)
        stop = max(start, stop)
        notes = self.notes[bisect_left(self.notes, (start,)) : bisect_left(self.notes, (stop,))]
        return type(self)(start, self.numbers[start - self.start : stop - self.start], notes)

    def split(self, size: int) -> list[Self]:
        """Cut wherever seq is a multiple of `size`."""
        if 0 < len(self.numbers) <= size - self.start % size:
            return [self]
        return [self.between(at, at + size) for at in range(self.start - self.start % size, self.stop, size)]


def excluded_actions(text: str | None, arms: int) -> list[int]:
    """Read a note's list of the actions that were not on offer."""
    with suppress(ValueError, RecursionError):
        actions = json.loads(text or "[]")
        if isinstance(actions, list) and all(type(action) is int and 0 <= action < arms for action in actions):
            return actions
    raise TamperedError("an event excludes arms that its run does not have; see 'banditlog audit'")


def decisions(numbers: Array) -> Array:
    """Which events are steps of the run."""
    return np.less_equal(numbers["kind"], Kind.OVERRIDE.value)  # type: ignore[no-any-return]
