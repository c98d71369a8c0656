"""Which policy did best in an experiment, and how sure is that?"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import groupby

import attrs
import numpy as np

from banditlog.errors import BanditlogError, TamperedError, unknown
from banditlog.events import Array
from banditlog.spec.curve import POINT, TALLY, curve_steps
from banditlog.spec.run import RunSpec
from banditlog.store import runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run, RunLike


@attrs.frozen
class Standing:
    """One policy over its finished repetitions. Intervals are Student's at 95%, and one repetition has none.

    `difference` is the regret above the leader's, paired over the repetitions that both have finished.
    """

    policy: str
    repetitions: int
    regret: float
    low: float | None
    high: float | None
    sd: float | None
    median: float
    p95: float
    worst: float
    worst_run: int
    best_share: float
    reward: float
    difference: float | None
    difference_low: float | None
    difference_high: float | None


@attrs.frozen(eq=False)
class Study:
    """The runs that can be compared: one experiment name, environment, horizon and seed. `spec` is one of theirs.

    `policies` has the finished runs by policy. `left_out` counts runs of that name with other settings.
    """

    spec: RunSpec
    policies: dict[str, list[Run]]
    unfinished: int
    left_out: int

    def standings(self) -> list[Standing]:
        """Least regret first."""
        return standings(self.policies)


@attrs.frozen(eq=False)
class Curves:
    """Finished simulations of one spec, a row for each.

    `reward`, `regret`, `best` (pulls of a best arm) and `ceiling` (the best arm's true mean) are sums over the first
    `steps` steps. `pulls` and `totals` (of reward) have a column for each arm.
    """

    steps: Array
    reward: Array
    regret: Array
    best: Array
    ceiling: Array
    pulls: Array
    totals: Array


def study_of(store: Store, experiment: RunLike | None = None) -> Study:
    """The latest experiment, the latest of that name, or the one that a run belongs to."""
    firsts = runs.first_simulations(store)
    if not firsts:
        raise BanditlogError(f"{store.path} has no simulated runs to compare; for other runs, see 'banditlog rescore'")
    latest = [run for run in firsts if experiment in (None, run.experiment)]
    if not latest and isinstance(experiment, str) and not experiment.isdigit() and not runs.named(store, experiment):
        raise BanditlogError(
            f"{store.path}: {unknown('experiment', experiment, {run.experiment: 0 for run in firsts})}"
        )
    member = latest[-1] if latest else runs.find(store, experiment or 0)
    if member.source != "simulated":
        raise BanditlogError(
            f"run {member.run} is {member.source}, so its regret is not known; see 'banditlog rescore'"
        )
    spec, named = runs.spec_of(store, member), runs.listed(store, member.experiment)
    if spec.source != "simulated":  # a study shows its seed, and that of a live run is secret
        raise TamperedError(f"run {member.run} is listed as simulated, but is {spec.source}; see 'banditlog audit'")
    alike = {
        run.spec
        for run in firsts
        if run.experiment == spec.name and attrs.evolve(runs.spec_of(store, run), policy=spec.policy) == spec
    }
    members = [run for run in named if run.spec in alike]
    finished = [run for run in members if run.status == "finished"]
    return Study(spec, by_policy(finished), len(members) - len(finished), len(named) - len(members))


def by_policy(finished: Sequence[Run]) -> dict[str, list[Run]]:
    """Group runs by spec. Where one name has stood for different formulas, each gets its first run's number."""
    groups = [list(group) for _, group in groupby(sorted(finished, key=lambda run: run.spec), lambda run: run.spec)]
    names = Counter(first.policy for first, *_ in groups)
    return {f"{group[0].policy}" + f" (run {group[0].run})" * (names[group[0].policy] > 1): group for group in groups}


def standings(policies: dict[str, list[Run]]) -> list[Standing]:
    """The policies of a study, least regret first."""
    if any(run.regret is None for group in policies.values() for run in group):
        raise TamperedError("a finished run has no result; see 'banditlog audit'")
    regrets = {name: {run.repetition: run.regret or 0.0 for run in group} for name, group in policies.items()}
    order = sorted(regrets, key=lambda name: sum(regrets[name].values()) / len(regrets[name]))
    found = []
    for name in order:
        group, regret, leader = policies[name], np.array(list(regrets[name].values())), regrets[order[0]]
        paired = np.array([value - leader[each] for each, value in regrets[name].items() if each in leader])
        median, p95 = np.quantile(regret, [0.5, 0.95]).tolist()
        sd = float(regret.std(ddof=1)) if len(regret) > 1 else None
        best, reward = np.mean(np.array([(run.best, run.reward) for run in group]), axis=0).tolist()
        worst = (float(regret.max()), group[regret.argmax()].run)
        difference = mean_interval(paired) if len(paired) else (None, None, None)
        found.append(
            Standing(name, len(group), *mean_interval(regret), sd, median, p95, *worst, best, reward, *difference)
        )
    return found


def mean_interval(values: Array) -> tuple[float, float | None, float | None]:
    mean = float(values.mean())
    if len(values) < 2:
        return mean, None, None
    margin = student(len(values) - 1) * float(values.std(ddof=1)) / math.sqrt(len(values))
    return mean, mean - margin, mean + margin


@cache
def student(freedom: int) -> float:
    """The 97.5% point of Student's t. Over the angle of t / sqrt(freedom), its density is cos^(freedom - 1)."""
    edges = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))


def curves_of(store: Store, group: Sequence[Run]) -> Curves:
    """The stored curves of finished simulations that share a spec, in the order of their numbers."""
    spec, rows = runs.spec_of(store, group[0]), runs.result_rows(store, [run.run for run in group])
    if any(run.spec != group[0].spec or run.regret is None for run in group):
        raise BanditlogError("only finished simulations of one policy have curves together")
    steps = curve_steps(spec.horizon or 0)
    try:
        points = np.frombuffer(b"".join(row[4] for row in rows), POINT).reshape(len(rows), len(steps))
        tallies = np.frombuffer(b"".join(row[5] for row in rows), TALLY).reshape(len(rows), len(spec.arms))
    except ValueError:
        raise TamperedError("a stored curve is malformed; see 'banditlog audit'") from None
    return Curves(
        steps, **{name: points[name] for name in POINT.names or ()}, pulls=tallies["pulls"], totals=tallies["total"]
    )
