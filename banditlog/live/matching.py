"""Telling which requests for a decision have one already, by their key or by their unit."""

from collections.abc import Mapping
from typing import NamedTuple

from banditlog.errors import RefusedError
from banditlog.live import rules
from banditlog.live.rules import Constraints
from banditlog.spec.lineup import Lineup
from banditlog.store.live import Logged


class Request(NamedTuple):
    key: str | None
    unit: str | None
    context: str | None


class Matcher:
    """For the requests of one batch, in turn. `new` gathers those that need a new decision."""

    def __init__(
        self, lineup: Lineup, asked: Constraints, by_key: Mapping[str, Logged], by_unit: Mapping[str | None, Logged]
    ) -> None:
        self._lineup, self._asked = lineup, asked
        self._by_key, self._by_unit = by_key, by_unit
        self.new: list[Request] = []
        self._new_keys: dict[str | None, int] = {}
        self._new_units: dict[str | None, int] = {}

    def match(self, request: Request) -> Logged | int:
        """The decision that answers a request, or else its place in `new`."""
        key, unit = request.key, request.unit
        named = None if key is None else self._by_key.get(key)
        if named:
            self._check_retry(named, request)
        if key in self._new_keys:
            return self._repeated_in_batch(request)
        if unit is None and named:
            return named
        if unit in self._new_units:
            return self._new_units[unit]
        latest = self._by_unit.get(unit)
        if latest and rules.unit_keeps(self._lineup.arms[latest.action], self._lineup, self._asked):
            return latest
        if named:
            raise RefusedError(
                f"the arm of unit {unit!r} is no longer on offer, so it needs a new decision, but key {key!r} names "
                "an old one; give a new key, or none"
            )
        if key is not None:
            self._new_keys[key] = len(self.new)
        if unit is not None:
            self._new_units[unit] = len(self.new)
        self.new.append(request)
        return len(self.new) - 1

    def _check_retry(self, named: Logged, request: Request) -> None:
        """A unit may come back with any context."""
        arm = self._lineup.arms[named.action]
        if request.unit is None:
            rules.check_retry(named, arm, request.context, self._asked)
        elif request.unit != named.unit:
            raise rules.conflict(named.key, arm, "unit")

    def _repeated_in_batch(self, request: Request) -> int:
        place = self._new_keys[request.key]
        first = self.new[place]
        if first.unit != request.unit:
            raise RefusedError(f"key {request.key!r} is in the batch twice, with another unit")
        if request.unit is None and first.context != request.context:
            raise RefusedError(f"key {request.key!r} is in the batch twice, with another context")
        return place
