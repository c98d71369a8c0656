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
from banditlog.spec.catalogue import PolicyLike, expand, policy_table
from banditlog.spec.environment import Environment, environment_from
from banditlog.spec.policy import Policy
from banditlog.spec.reading import TOP_KEYS, CheckedValue, locate, read_toml
from banditlog.spec.run import MAX_SEED, RunSpec


@attrs.frozen
class Experiment:
    """Each policy is run `repetitions` times for `horizon` steps. A repetition's policies share its draws."""

    name: str
    horizon: int
    repetitions: int
    seed: int
    environment: Environment
    policies: tuple[Policy, ...]

    def run_specs(self) -> list[RunSpec]:
        return [
            RunSpec(
                source="simulated",
                name=self.name,
                arms=self.environment.arms,
                reward_range=self.environment.reward_range,
                policy=policy,
                horizon=self.horizon,
                seed=self.seed,
                environment=self.environment,
            )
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
    given, beside = _read(experiment)
    if given["select"] or given["score"] or given["posterior"]:
        given.refuse(
            "this is a policy, not an experiment; try 'banditlog run' with `bernoulli=[0.1, 0.5]` and `policy=\"FILE\"`"
        )
    given.table(("name", "about", *TOP_KEYS, "environment", "policies"))

    def setting(key: str, value: int | None) -> CheckedValue:
        return given[key] if value is None else CheckedValue(value, "", key)

    if isinstance(policies, str | PathLike | Mapping | Policy):
        policies = [policies]
    if policies:
        found = (policy for each in policies for policy in expand(policy_table(each)))
    else:
        listed = given["policies"].items("[[policies]] tables", limits.POLICIES)
        found = (policy for each in listed for policy in expand(_listed_policy(each), beside))
    loaded = Experiment(
        name=given["name"].otherwise(Path(given.file).stem).name(),
        horizon=setting("horizon", horizon).whole(1, limits.STEPS),
        repetitions=setting("repetitions", repetitions).otherwise(1).whole(1, limits.RUNS),
        seed=setting("seed", seed).otherwise(0).whole(0, MAX_SEED),
        environment=environment_from(given["environment"]),
        policies=_distinct(found, given["policies"]),
    )
    if (runs := len(loaded.policies) * loaded.repetitions) > limits.RUNS:
        given.refuse(f"this makes {runs:,} runs; the limit is {limits.RUNS:,}", "too-large")
    if len(loaded.policies) * len(loaded.environment.arms) > limits.ARMS_BY_POLICIES:
        given.refuse(f"arms times policies may be at most {limits.ARMS_BY_POLICIES:,}", "too-large")
    for spec, policy in zip(loaded.run_specs(), loaded.policies, strict=True):
        attrs.evolve(spec, name=given.file).check_fits(policy)
        policy.check_arms(spec.arms)
    return loaded


def _read(experiment: ExperimentLike) -> tuple[CheckedValue, Path]:
    """The experiment's table, and the folder from which the paths in it start."""
    if isinstance(experiment, Experiment):
        table = attrs.asdict(experiment, recurse=False) | {"environment": experiment.environment.to_table()}
        return CheckedValue(table, "experiment"), Path()
    if isinstance(experiment, Mapping):
        return CheckedValue(experiment, "experiment"), Path()
    if not isinstance(experiment, str | PathLike):
        raise SpecError("an experiment is a built-in name, a path or a table of its keys")
    path = locate(experiment, "experiments")
    return read_toml(path), path.parent


def _listed_policy(given: CheckedValue) -> CheckedValue:
    try:
        return attrs.evolve(given, value=policy_table(given.value).value)
    except SpecError as error:
        given.refuse(str(error).removeprefix("policy: "), error.code)


def _distinct(policies: Iterable[Policy], given: CheckedValue) -> tuple[Policy, ...]:
    """Drop repeats, and number different policies that share a name."""
    distinct: dict[str, Policy] = {}
    names = Counter[str]()
    for count, policy in enumerate(policies):
        if count == limits.POLICIES:
            given.refuse(f"an experiment may have at most {limits.POLICIES:,} policies", "too-large")
        if (text := json.dumps(policy.to_table())) not in distinct:
            names[policy.name] += 1
            repeat = names[policy.name]
            suffix = f"~{repeat}" if repeat > 1 else ""
            distinct[text] = attrs.evolve(policy, name=policy.name[: limits.NAME_LENGTH - len(suffix)] + suffix)
    return tuple(distinct.values())
