"""An experiment: policies that meet one environment, some number of times."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import attrs

from banditlog.errors import SpecError
from banditlog.spec import limits
from banditlog.spec.catalogue import PolicyLike, as_entry, expand
from banditlog.spec.environment import Environment, environment_from
from banditlog.spec.policy import Policy
from banditlog.spec.reading import TOP_KEYS, CheckedValue, locate, read_toml
from banditlog.spec.run import MAX_SEED, RunSpec


@attrs.frozen
class Experiment:
    """Each policy is run `repetitions` times for `horizon` steps. Within a repetition all meet the same luck."""

    name: str
    horizon: int
    repetitions: int
    seed: int
    environment: Environment
    policies: tuple[Policy, ...]

    def run_specs(self) -> list[RunSpec]:
        world = self.environment
        return [
            RunSpec("simulated", self.name, world.arms, world.reward_range, policy, self.horizon, self.seed, world)
            for policy in self.policies
        ]


ExperimentLike = str | PathLike[str] | Mapping[str, Any] | Experiment


def load_experiment(
    experiment: ExperimentLike,
    *,
    seed: int | None = None,
    horizon: int | None = None,
    repetitions: int | None = None,
    policies: Sequence[PolicyLike] = (),
) -> Experiment:
    """Load a built-in name, a path or a table of experiment keys. Keywords replace what the spec says."""
    entry, beside = _entry(experiment)
    if entry["select"] or entry["score"] or entry["posterior"]:
        entry.refuse(
            "this is a policy, not an experiment; try 'banditlog run' with `bernoulli=[0.1, 0.5]` and `policy=\"FILE\"`"
        )
    entry.table(("name", "about", *TOP_KEYS, "environment", "policies"))

    def given(key: str, value: int | None) -> CheckedValue:
        return entry[key] if value is None else CheckedValue(value, "", key)

    if isinstance(policies, str | PathLike | Mapping | Policy):
        policies = [policies]
    if policies:
        found = (policy for each in policies for policy in expand(as_entry(each)))
    else:
        listed = entry["policies"].items("[[policies]] tables", limits.POLICIES)
        found = (policy for each in listed for policy in expand(_as_table(each), beside))
    loaded = Experiment(
        name=entry["name"].otherwise(Path(entry.file).stem).name(),
        horizon=given("horizon", horizon).whole(1, limits.STEPS),
        repetitions=given("repetitions", repetitions).otherwise(1).whole(1, limits.RUNS),
        seed=given("seed", seed).otherwise(0).whole(0, MAX_SEED),
        environment=environment_from(entry["environment"]),
        policies=_distinct(found, entry["policies"]),
    )
    if (runs := len(loaded.policies) * loaded.repetitions) > limits.RUNS:
        entry.refuse(f"this makes {runs:,} runs; the limit is {limits.RUNS:,}", "too-large")
    if len(loaded.policies) * len(loaded.environment.arms) > limits.ARMS_BY_POLICIES:
        entry.refuse(f"arms times policies may be at most {limits.ARMS_BY_POLICIES:,}", "too-large")
    for spec, policy in zip(loaded.run_specs(), loaded.policies, strict=True):
        attrs.evolve(spec, name=entry.file).check_fits(policy)
    return loaded


def _entry(experiment: ExperimentLike) -> tuple[CheckedValue, Path]:
    if isinstance(experiment, Experiment):
        table = attrs.asdict(experiment, recurse=False) | {"environment": experiment.environment.to_table()}
        return CheckedValue(table, "experiment"), Path()
    if isinstance(experiment, Mapping):
        return CheckedValue(experiment, "experiment"), Path()
    if not isinstance(experiment, str | PathLike):
        raise SpecError("an experiment is a built-in name, a path or a table of its keys")
    path = locate(experiment, "experiments")
    return read_toml(path), path.parent


def _as_table(entry: CheckedValue) -> CheckedValue:
    try:
        return attrs.evolve(entry, value=as_entry(entry.value).value)
    except SpecError as error:
        entry.refuse(str(error).removeprefix("policy: "), error.code)


def _distinct(policies: Iterable[Policy], entry: CheckedValue) -> tuple[Policy, ...]:
    """Drop repeats, and number different policies that share a name."""
    distinct: dict[str, Policy] = {}
    names = Counter[str]()
    for count, policy in enumerate(policies):
        if count == limits.POLICIES:
            entry.refuse(f"an experiment may have at most {limits.POLICIES:,} policies", "too-large")
        if (text := json.dumps(policy.to_table())) not in distinct:
            names[policy.name] += 1
            repeat = names[policy.name]
            suffix = f"~{repeat}" * (repeat > 1)
            distinct[text] = attrs.evolve(policy, name=policy.name[: limits.NAME_LENGTH - len(suffix)] + suffix)
    return tuple(distinct.values())
