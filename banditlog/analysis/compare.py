"""Which policy did best in an experiment, and how sure is that?"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from typing import TypeVar

import attrs
import numpy as np

from banditlog.analysis import layouts
from banditlog.analysis.truth import means_at
from banditlog.display.layout import ROWS, Layout, by_column
from banditlog.display.results import Columnar, Shown, Table, frame_row
from banditlog.errors import BanditlogError, TamperedError, unknown
from banditlog.events import Array
from banditlog.spec.curve import curve_steps
from banditlog.spec.run import RunSpec
from banditlog.stats.student import mean_interval
from banditlog.store import results, runs, stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run, RunLike

BATCH = 500_000  # stored numbers in memory at a time


@frame_row()
@attrs.frozen
class Standing:
    """One policy over its finished repetitions. Intervals are Student's at 95%, and one repetition has none.

    `difference` is the regret above the leader's, paired over the repetitions that both have finished.
    A run recommends the arm with the highest mean reward at its end. `misidentified` is how often that is not a best
    arm, and `simple_regret` how far its true mean falls short on average. Both are None if the true means move,
    or if there are features, since no one arm need then be best. `sweep` is the point of a sweep, such as "gap=0.1".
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
    misidentified: float | None
    simple_regret: float | None
    sweep: str | None


Row = TypeVar("Row", bound=Standing)


@attrs.frozen(eq=False, repr=False)
class Study(Shown):
    """The runs that can be compared: one experiment name, environment, horizon and seed. `spec` is one of theirs.

    `policies` has the finished runs by policy. `left_out` counts runs of that name with other settings.
    """

    spec: RunSpec
    policies: dict[str, list[Run]]
    unfinished: int
    left_out: int
    _store: Store

    def standings(self) -> Table[Standing]:
        """Least regret first."""
        return Table(standings(self._store, self.policies), partial(layouts.standings, spec=self.spec))

    def layout(self) -> Layout:
        return self.standings().layout()


@attrs.frozen(eq=False, repr=False)
class Curves(Columnar):
    """Finished simulations of one length and number of arms, with a row for each of `runs`.

    `reward`, `regret`, `best` (pulls of a best arm) and `ceiling` (the best arm's true mean) are sums over the first
    `steps` steps. `pulls` and `totals` (of reward) have a column for each arm. As `columns`, and in a data frame,
    there is a row for each run and number of steps, and `policy` tells a policy's versions apart as `compare` does.
    """

    steps: Array
    reward: Array
    regret: Array
    best: Array
    ceiling: Array
    pulls: Array
    totals: Array
    runs: Sequence[Run]
    _specs: Mapping[int, RunSpec]
    _labels: Mapping[int, str]  # by spec, where the policy's name will not do

    @property
    def columns(self) -> dict[str, Array]:
        points = len(self.steps)
        policies = [self._labels.get(run.spec, run.policy) for run in self.runs]
        return {
            "run": np.repeat([run.run for run in self.runs], points),
            "experiment": np.array([run.experiment for run in self.runs], object).repeat(points),
            "policy": np.array(policies, object).repeat(points),
            "repetition": np.repeat([run.repetition for run in self.runs], points),
            "steps": np.tile(self.steps, len(self.runs)),
            **{name: getattr(self, name).ravel() for name in ("reward", "regret", "best", "ceiling")},
        }

    def layout(self) -> Layout:
        yield by_column({name: column[:ROWS].tolist() for name, column in self.columns.items()}, self.reward.size)

    @property
    def true_means(self) -> Array:
        """A column for each arm. If they move, they are those of the last step. They are over all contexts."""
        return np.vstack(
            [
                means_at(self._specs[spec], [run.repetition for run in alike], self.steps[-1])
                for spec, alike in groupby(self.runs, lambda run: run.spec)
            ]
        )


def study_of(store: Store, experiment: RunLike | None = None) -> Study:
    """The latest experiment, the latest of that name, or the one that a run belongs to. Of a sweep, it is one point."""
    firsts = runs.first_simulations(store)
    member = _member(store, firsts, experiment)
    if experiment is not None and len(points := _points(store, firsts, member, experiment)) > 1:
        problem = f"{experiment} is a sweep of {len(points)} points; name one, such as {points[0].experiment!r}"
        raise BanditlogError(problem, code="ambiguous")
    return _study(store, firsts, member)


def studies_of(store: Store, experiment: RunLike | None = None) -> list[Study]:
    """As `study_of`, but a sweep gives a study for each of its points, unless one point or run is named."""
    firsts = runs.first_simulations(store)
    points = _points(store, firsts, _member(store, firsts, experiment), experiment)
    return [_study(store, firsts, member) for member in points]


def joined(tables: Sequence[Table[Row]]) -> Table[Row]:
    """The standings at several points as one table, which shows them apart."""
    if len(tables) == 1:
        return tables[0]
    by_point = {table[0].sweep: table.layout_of for table in tables if table}
    return Table(chain.from_iterable(tables), partial(layouts.by_point, layouts=by_point))


def sweep_names(store: Store, firsts: Sequence[Run]) -> set[str]:
    return {_sweep_name(store, run) for run in firsts if ":" in run.experiment} - {run.experiment for run in firsts}


def _sweep_name(store: Store, run: Run) -> str:
    return stored_specs.spec_of(store, run).sweep_name if ":" in run.experiment else run.experiment


def _points(store: Store, firsts: Sequence[Run], member: Run, experiment: RunLike | None) -> list[Run]:
    """If the whole of `member`'s sweep is asked for, a run of each point in the order of their values."""
    spec = stored_specs.spec_of(store, member)
    if not spec.sweep or experiment not in (None, spec.sweep_name):
        return [member]
    shared = (spec.sweep_name, spec.horizon, spec.seed, spec.sweep.template, list(spec.sweep.values))
    found = {}
    for run in firsts:
        if not run.experiment.startswith(f"{spec.sweep_name}:"):
            continue
        other = stored_specs.spec_of(store, run)
        point = other.sweep
        if point and (other.sweep_name, other.horizon, other.seed, point.template, list(point.values)) == shared:
            found[tuple(point.values.values())] = run
    return [found[values] for values in sorted(found)] or [member]


def _study(store: Store, firsts: Sequence[Run], member: Run) -> Study:
    spec = stored_specs.spec_of(store, member)
    named = [run for run in runs.listed(store, member.experiment) if run.experiment == member.experiment]
    if spec.environment is None:  # a study shows its seed, and that of a live run is secret
        raise TamperedError(f"run {member.run} is listed as simulated, but is {spec.source}; see 'banditlog audit'")

    def differs_only_in_policy(run: Run) -> bool:
        return (
            run.experiment == spec.name and attrs.evolve(stored_specs.spec_of(store, run), policy=spec.policy) == spec
        )

    alike = {run.spec for run in firsts if differs_only_in_policy(run)}
    members = [run for run in named if run.spec in alike]
    finished = [run for run in members if run.status == "finished"]
    return Study(
        spec=spec,
        policies=by_policy(finished),
        unfinished=len(members) - len(finished),
        left_out=len(named) - len(members),
        store=store,
    )


def _member(store: Store, firsts: Sequence[Run], experiment: RunLike | None) -> Run:
    """One run of the experiment that is asked for. `firsts` has the first run of each simulated spec."""
    if not firsts:
        raise BanditlogError(
            f"{store.path} has no simulated runs to compare; for other runs, see 'banditlog rescore'",
            code="not-simulated",
        )
    if experiment is None:
        return firsts[-1]
    alike = [run for run in firsts if run.experiment.startswith(str(experiment))]
    if matching := [run for run in alike if experiment in (run.experiment, _sweep_name(store, run))]:
        return matching[-1]
    if isinstance(experiment, str) and not experiment.isdigit() and not runs.named(store, experiment):
        names = dict.fromkeys(run.experiment for run in firsts)
        raise BanditlogError(f"{store.path}: {unknown('experiment', experiment, names)}", code="unknown-experiment")
    run = runs.find(store, experiment)
    if run.source != "simulated":
        raise BanditlogError(
            f"run {run.run} is {run.source}, so its regret is not known; see 'banditlog rescore'", code="not-simulated"
        )
    return run


def by_policy(finished: Sequence[Run]) -> dict[str, list[Run]]:
    """Group runs by spec. Where one name has stood for different formulas, each gets its first run's number."""
    by_spec = defaultdict(list)
    for run in sorted(finished, key=lambda run: run.spec):
        by_spec[run.spec].append(run)
    uses = Counter(group[0].policy for group in by_spec.values())
    found = {}
    for group in by_spec.values():
        first = group[0]
        name = f"{first.policy} (run {first.run})" if uses[first.policy] > 1 else str(first.policy)
        found[name] = group
    return found


def standings(store: Store, policies: dict[str, list[Run]]) -> list[Standing]:
    """The policies of a study, least regret first."""
    if any(run.regret is None for group in policies.values() for run in group):
        raise TamperedError("a finished run has no result; see 'banditlog audit'")
    regrets = {name: {run.repetition: run.regret or 0.0 for run in group} for name, group in policies.items()}
    order = sorted(regrets, key=lambda name: sum(regrets[name].values()) / len(regrets[name]))
    return [_standing(store, name, policies[name], regrets[name], leader=regrets[order[0]]) for name in order]


def _standing(store: Store, name: str, group: list[Run], own: dict[int, float], leader: dict[int, float]) -> Standing:
    """`own` and `leader` have the regret of this policy and of the best one, by repetition."""
    regrets = np.array(list(own.values()))
    mean, low, high = mean_interval(regrets)
    median, p95 = np.quantile(regrets, [0.5, 0.95]).tolist()
    best_share, reward = np.mean(np.array([(run.best, run.reward) for run in group]), axis=0).tolist()
    paired = np.array([own[repetition] - leader[repetition] for repetition in own if repetition in leader])
    difference, difference_low, difference_high = mean_interval(paired) if len(paired) else (None, None, None)
    misidentified, simple_regret = _recommendations(store, group)
    return Standing(
        policy=name,
        repetitions=len(group),
        regret=mean,
        low=low,
        high=high,
        sd=float(regrets.std(ddof=1)) if len(regrets) > 1 else None,
        median=median,
        p95=p95,
        worst=float(regrets.max()),
        worst_run=group[regrets.argmax()].run,
        best_share=best_share,
        reward=reward,
        difference=difference,
        difference_low=difference_low,
        difference_high=difference_high,
        misidentified=misidentified,
        simple_regret=simple_regret,
        sweep=point.label if (point := stored_specs.spec_of(store, group[0]).sweep) else None,
    )


def _recommendations(store: Store, group: Sequence[Run]) -> tuple[float | None, float | None]:
    """How often the recommended arm is not a best one, and its mean gap. Arms that tie share the recommendation."""
    spec = stored_specs.spec_of(store, group[0])
    if not (spec.environment and spec.environment.stationary) or spec.all_features:
        return None, None
    wrong = shortfall = 0.0
    size = max(1, BATCH // (4 * len(curve_steps(spec.horizon or 0)) + 2 * len(spec.arms)))
    for at in range(0, len(group), size):
        curves = stored_curves(store, group[at : at + size])
        means = np.where(curves.pulls > 0, curves.totals / np.maximum(curves.pulls, 1), -np.inf)
        is_top = means == means.max(axis=1, keepdims=True)
        shares, truth = is_top / is_top.sum(axis=1, keepdims=True), curves.true_means
        gaps = truth.max(axis=1, keepdims=True) - truth
        wrong += float(shares[gaps > 0].sum())
        shortfall += float((shares * gaps).sum())
    return wrong / len(group), shortfall / len(group)


def curves_of(store: Store, group: Sequence[Run]) -> Curves:
    """As `stored_curves`, with labels that keep different policies of one name apart in a data frame."""
    curves = stored_curves(store, group)
    one_of_each = list({run.spec: run for run in reversed(curves.runs)}.values())
    labels = _version_labels(store, one_of_each)
    names = [(run.experiment, labels.get(run.spec, run.policy)) for run in one_of_each]
    uses = Counter(names)
    for run, name in zip(one_of_each, names, strict=True):
        if uses[name] > 1:  # they are of different studies, which `compare` never shows together
            labels[run.spec] = f"{run.policy} (run {run.run})"
    return attrs.evolve(curves, labels=labels)


def _version_labels(store: Store, members: Sequence[Run]) -> dict[int, str]:
    """By spec, the labels that `compare` gives in the studies where one of these runs' policies has a namesake."""
    firsts = runs.first_simulations(store)
    uses = Counter((run.experiment, run.policy) for run in firsts)
    labels: dict[int, str] = {}
    for member in members:
        if uses[member.experiment, member.policy] > 1 and member.spec not in labels:
            labels |= {group[0].spec: label for label, group in _study(store, firsts, member).policies.items()}
    return labels


def stored_curves(store: Store, group: Sequence[Run]) -> Curves:
    """The stored curves of finished simulations, in the order of their numbers."""
    group = sorted({run.run: run for run in group}.values(), key=lambda run: run.run)
    for run in group:
        if run.regret is None:
            state = run.status if run.source == "simulated" else run.source
            raise BanditlogError(f"run {run.run} is {state}, and only finished simulations have curves")
    specs = {number: stored_specs.spec_of(store, run) for number, run in {run.spec: run for run in group}.items()}
    spec = specs[group[0].spec]
    if any((each.horizon, each.arms) != (spec.horizon, spec.arms) for each in specs.values()):
        raise BanditlogError(
            "only runs with the same horizon and arms have curves together; name one study, or one point of a sweep"
        )
    steps = curve_steps(spec.horizon or 0)
    points, tallies = results.curves_and_tallies(store, [run.run for run in group], len(steps), len(spec.arms))
    return Curves(
        steps=steps,
        reward=points["reward"],
        regret=points["regret"],
        best=points["best"],
        ceiling=points["ceiling"],
        pulls=tallies["pulls"],
        totals=tallies["total"],
        runs=group,
        specs=specs,
        labels={},
    )
