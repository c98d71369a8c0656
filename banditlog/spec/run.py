"""The resolved spec of a run: all that is needed to re-derive it, as the log stores and hashes it."""

import json
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

import attrs

from banditlog.errors import SpecError
from banditlog.spec import limits
from banditlog.spec.environment import Environment, arms_from, environment_from
from banditlog.spec.policy import Policy, policy_from
from banditlog.spec.reading import CheckedValue

ENGINE = 1  # names the arithmetic and random streams; any change to a simulated bit needs a new number
MAX_SEED = 2**64 - 1


@attrs.frozen
class RunSpec:
    """What a run is. The repetitions of a simulated policy share one."""

    source: str  # simulated, live or imported
    name: str  # of the experiment, the live run or the import
    arms: tuple[str, ...]
    reward_range: tuple[float, float] | None
    policy: Policy | None = None
    horizon: int | None = None
    seed: int = 0
    environment: Environment | None = None
    wait: float | None = None  # seconds until a live decision gets the default reward
    default_reward: float | None = None
    origin: Mapping[str, Any] | None = None  # where an import came from

    @cached_property
    def text(self) -> str:
        """The JSON that the log stores, and that the digest starts from."""
        table = {"engine": ENGINE, **attrs.asdict(self, recurse=False)}
        table["policy"] = self.policy and self.policy.to_table()
        if self.environment:
            table |= {"environment": self.environment.to_table(), "arms": None, "reward_range": None}
        return json.dumps({key: value for key, value in table.items() if value is not None}, separators=(",", ":"))

    @property
    def events(self) -> int:
        """How many events a finished simulation, or an import, has."""
        return (self.horizon or 0) * (2 if self.environment and self.environment.late else 1)

    @property
    def wait_microseconds(self) -> int:
        return max(1, round((self.wait or 0) * 1e6))

    def run_name(self, repetition: int) -> str:
        if self.source != "simulated" or not self.policy:
            return self.name
        return f"{self.name}/{self.policy.name}" + (f"/{repetition}" if repetition else "")

    def check_fits(self, policy: Policy) -> None:
        """Refuse a policy that needs what this run does not declare."""
        if policy.rewards == "unit" and not self.reward_range:
            raise SpecError(
                f'{self.name}: policy {policy.name!r} assumes bounded rewards (rewards = "unit"), but these have no '
                'declared range; use a policy such as ucb or gaussian-thompson, or override rewards = "any"'
            )
        if self.horizon is None and policy.reads("horizon"):
            raise SpecError(f"{self.name}: policy {policy.name!r} reads horizon, but this run has none")


def range_from(entry: CheckedValue) -> tuple[float, float]:
    low, *rest = (each.number() for each in entry.items("numbers", 2))
    if not rest or rest[0] <= low:
        entry.expected("a low and a higher number")
    return low, rest[0]


@lru_cache(maxsize=64)
def run_spec_from(text: str) -> RunSpec:
    """Read a stored spec. It may come from a stranger's log, so it gets every check that a file gets."""
    try:
        entry = CheckedValue(json.loads(text), "stored spec")
    except (ValueError, RecursionError):
        raise SpecError("stored spec: not valid JSON") from None
    entry.table(("engine", *attrs.fields_dict(RunSpec)))
    if entry["engine"].value != ENGINE:
        entry["engine"].refuse(f"this banditlog has engine {ENGINE} only; upgrade it")
    source = entry["source"].choice(("simulated", "live", "imported"))
    environment = environment_from(entry["environment"]) if source == "simulated" else None
    declared = range_from(entry["reward_range"]) if entry["reward_range"] else None
    spec = RunSpec(
        source=source,
        name=entry["name"].name(),
        arms=environment.arms if environment else arms_from(entry["arms"]),
        reward_range=environment.reward_range if environment else declared,
        policy=policy_from(entry["policy"]) if source != "imported" else None,
        horizon=entry["horizon"].whole(1, limits.STEPS) if environment or entry["horizon"] else None,
        seed=entry["seed"].whole(0, MAX_SEED),
        environment=environment,
        wait=entry["wait"].number(0, 1e10) if entry["wait"] else None,
        default_reward=entry["default_reward"].number() if entry["wait"] else None,
        origin=entry["origin"].table() if entry["origin"] else None,
    )
    if spec.policy:
        spec.check_fits(spec.policy)
    return spec
