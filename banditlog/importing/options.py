"""What a caller may say about an import."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import attrs

from banditlog.errors import BanditlogError
from banditlog.importing import numerals, times
from banditlog.importing.formats import FORMATS
from banditlog.progress import Progress
from banditlog.spec import limits
from banditlog.spec.reading import CheckedValue
from banditlog.spec.run import range_from

COLUMNS = ("arm", "reward", "propensity", "time", "key")


class ImportOptions(TypedDict, total=False):
    """The first five name columns; "" says that there is no such column. docs/importing.md explains each."""

    arm: str | None
    reward: str | None
    propensity: str | None
    time: str | None
    key: str | None
    format: str | None
    name: str | None
    arms: Sequence[str | int] | None
    reward_range: tuple[float, float] | None
    default_reward: float | None
    propensity_of: str | int | None
    decimal: str | None
    dates: str | None
    encoding: str | None
    progress: Progress | None


@attrs.frozen
class Settings:
    """The options, checked."""

    named: dict[str, str]
    format: str | None
    name: str | None
    arms: tuple[str, ...]
    reward_range: tuple[float, float] | None
    default_reward: float | None
    propensity_of: str | None
    decimal: str | None
    dates: str | None
    encoding: str | None
    progress: Progress


def settings_from(options: Mapping[str, Any]) -> Settings:
    entry = CheckedValue(options, "")
    entry.table(ImportOptions.__annotations__)

    def given(key: str, read: Callable[..., Any], *arguments: Any) -> Any:
        return read(entry[key], *arguments) if entry[key] else None

    name, bounds = given("name", CheckedValue.name), given("reward_range", range_from)
    if name and name.isdigit():
        raise BanditlogError(f"name: {name!r} would be taken for a run's number; add a letter")
    return Settings(
        named={role: entry[role].text() for role in COLUMNS if entry[role]},
        format=given("format", CheckedValue.choice, FORMATS),
        name=name,
        arms=tuple(map(_arm, given("arms", CheckedValue.items, "arms", limits.ARMS) or ())),
        reward_range=bounds,
        default_reward=given("default_reward", CheckedValue.number, *bounds or ()),
        propensity_of=given("propensity_of", _arm),
        decimal=given("decimal", CheckedValue.choice, numerals.MARKS),
        dates=given("dates", CheckedValue.choice, times.ORDERS),
        encoding=given("encoding", CheckedValue.name),
        progress=options.get("progress") or (lambda done, total: None),
    )


def _arm(entry: CheckedValue) -> str:
    return str(entry.value) if hasattr(entry.value, "__index__") else entry.name()
