"""The Python API: one object for one log file.

Each method imports what it needs when it is called, so that a plain query never waits for numba or matplotlib.
Some find their run before they import, so that a wrong name is refused at once.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, overload

from banditlog.display import listings
from banditlog.display.results import Table
from banditlog.errors import BanditlogError
from banditlog.spec.catalogue import PolicyLike, load_policy
from banditlog.store import runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run, RunLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from banditlog.analysis.compare import Curves, Standing, Study
    from banditlog.analysis.conclude import Conclusion
    from banditlog.analysis.explain import Explanation
    from banditlog.analysis.planning import Prospect
    from banditlog.analysis.state import ArmState
    from banditlog.audit.findings import Audit
    from banditlog.erasing import Erasure
    from banditlog.exporting import ExportOptions
    from banditlog.history.features import FeaturesOrNames
    from banditlog.history.pulls import Pulls
    from banditlog.history.searches import Name, Names, Where
    from banditlog.importing.pipeline import Imported, ImportOptions
    from banditlog.importing.rewards import ImportedRewards, RewardOptions
    from banditlog.live.run import LiveRun
    from banditlog.progress import Progress
    from banditlog.report.page import Report, ReportOptions
    from banditlog.report.plots import PlotOptions
    from banditlog.rescore.scores import Score
    from banditlog.rescore.scoring import RescoreOptions
    from banditlog.spec.experiment import ExperimentLike
    from banditlog.spec.features import FeaturesLike
    from banditlog.spec.lineup import Lineup
    from banditlog.spec.policy import Policy
    from banditlog.spec.run import RunSpec

PathLike = str | os.PathLike[str]
Runs = RunLike | Sequence[RunLike]


def _flat(which: Sequence[Runs]) -> list[RunLike]:
    flat: list[RunLike] = []
    for each in which:
        if isinstance(each, Sequence) and not isinstance(each, str):
            flat.extend(each)
        else:
            flat.append(each)
    return flat


def _text_or_path(anchor: PathLike) -> Path | str:
    return anchor if isinstance(anchor, str) and ("\n" in anchor or anchor.startswith('{"')) else Path(anchor)


class Log:
    """A log file, by default `BANDITLOG_LOG` or banditlog.db. Only `run`, `start` and imports create it.

    Threads may share one, and it survives a fork. A run is given as its number, its name, a `Run` or a `LiveRun`.
    A write waits for another writer for `timeout` seconds, by default `BANDITLOG_TIMEOUT` or 30.
    """

    def __init__(self, path: PathLike | None = None, *, timeout: float | None = None) -> None:
        self.path = Path(path or os.environ.get("BANDITLOG_LOG") or "banditlog.db").expanduser()
        self._reading = Store(self.path, timeout=timeout)
        self._writer = Store(self.path, write=True, timeout=timeout)
        self.timeout, self.chosen_timeout = self._writer.timeout, self._writer.chosen_timeout
        self._live: dict[RunLike, LiveRun] = {}

    @property
    def _reader(self) -> Store:
        self._reading.refresh()
        return self._reading

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Log({str(self.path)!r})"

    def close(self) -> None:
        """Let go of the file. A later call opens it again."""
        self._reading.close()
        self._writer.close()
        self._live.clear()

    def run(
        self,
        experiment: ExperimentLike,
        *,
        seed: int | None = None,
        horizon: int | None = None,
        repetitions: int | None = None,
        policies: Sequence[PolicyLike] = (),
        keep: str | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        progress: Progress | None = None,
    ) -> Table[Run]:
        """Simulate an experiment (a built-in name, a path or a table of its keys) and return its runs.

        Runs that the log has already are not made again, and unfinished ones are completed.
        """
        from banditlog.experiments import load_experiment

        loaded = load_experiment(experiment, seed=seed, horizon=horizon, repetitions=repetitions, policies=policies)
        from banditlog.simulating.study import Options, run_experiment

        return Table(run_experiment(self._writer, loaded, Options(keep, jobs, scheduler, progress)), listings.runs)

    def resume(
        self,
        *,
        keep: str | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        progress: Progress | None = None,
    ) -> Table[Run]:
        """Complete every unfinished simulation, and return those runs."""
        from banditlog.simulating.study import Options, complete

        completed = complete(self._writer, runs.unfinished(self._reader), Options(keep, jobs, scheduler, progress))
        return Table(completed, listings.runs)

    def runs(self, *, experiment: str | None = None, policy: str | None = None) -> Table[Run]:
        """All runs, or those of one experiment or policy."""
        return Table(runs.listed(self._reader, experiment, policy), listings.runs)

    def find(self, run: RunLike) -> Run:
        """One run, as it is now."""
        return runs.find(self._reader, run)

    def spec(self, run: RunLike) -> RunSpec:
        """The resolved spec that a run stores."""
        from banditlog.history.origins import full_spec

        return full_spec(self._reader, self.find(run))

    def events(
        self,
        run: RunLike,
        *,
        arm: str | Iterable[str] = (),
        first: int = 0,
        last: int | None = None,
        min_reward: float | None = None,
        max_reward: float | None = None,
        limit: int | None = None,
        tail: int | None = None,
        key: Names = None,
        unit: Names = None,
        where: Where = None,
    ) -> Pulls:
        """A run's decisions and rewards as arrays, from step `first` to step `last` inclusive.

        `key` and `unit` take one or several, and `where` the values that a context must have, by name.
        """
        from banditlog.history.pulls import joined

        parts = self.stream(
            run,
            arm=arm,
            first=first,
            last=last,
            min_reward=min_reward,
            max_reward=max_reward,
            limit=limit,
            tail=tail,
            key=key,
            unit=unit,
            where=where,
        )
        return joined(parts)

    def stream(
        self, run: RunLike, *, follow: bool = False, arm: str | Iterable[str] = (), **filters: Any
    ) -> Iterator[Pulls]:
        """The same as `events`, some thousands at a time. With `follow`, wait for more until the run is finished."""
        from banditlog.history.searches import search_for
        from banditlog.history.selection import Filter, select

        search = search_for(*(filters.pop(name, None) for name in ("key", "unit", "where")))
        arms = list(map(str, [arm] if isinstance(arm, str | int) else arm))
        return select(self._reader, self.find(run), Filter(arms, search=search, **filters), follow)

    def state(
        self, run: RunLike, at: int | None = None, *, by: str | None = None, segments: bool = True
    ) -> Table[ArmState]:
        """What is known of each arm now, or what the decision at step `at` saw; `by` splits it by a context column.

        If the policy has segments, it is split by those unless `by` says otherwise or `segments` is false.
        """
        found = self.find(run)
        from banditlog.analysis.context_states import shown_state

        return shown_state(self._reader, found, at, by, segments)

    @overload
    def conclude(
        self, run: RunLike, *, control: str | None = ..., margin: float | None = ..., progress: Progress | None = ...
    ) -> Conclusion: ...

    @overload
    def conclude(
        self,
        run: RunLike,
        *,
        control: str | None = ...,
        margin: float | None = ...,
        by: str,
        progress: Progress | None = ...,
    ) -> Table[Conclusion]: ...

    def conclude(
        self,
        run: RunLike,
        *,
        control: str | None = None,
        margin: float | None = None,
        by: str | None = None,
        progress: Progress | None = None,
    ) -> Conclusion | Table[Conclusion]:
        """Can we stop, who won, and by how much over the `control`, which by default is the first arm?

        With a `margin`, smaller differences are none. With `by`, there is a conclusion for each value of that column.
        """
        found = self.find(run)
        from banditlog.analysis import layouts
        from banditlog.analysis.conclude import conclude

        conclusions = conclude(self._reader, found, control=control, margin=margin, by=by, progress=progress)
        return conclusions[0] if by is None else Table(conclusions, partial(layouts.conclusions, by=by))

    def lineup(self, run: RunLike) -> Lineup:
        """The arms and the policy that a run has now."""
        from banditlog.history.states import position_at

        found = self.find(run)
        return position_at(self._reader, found, found.pulls).cursor.lineup

    @overload
    def explain(
        self, run: RunLike, step: int, *, policy: PolicyLike | None = ..., features: FeaturesOrNames | None = ...
    ) -> Explanation: ...

    @overload
    def explain(
        self, run: RunLike, step: range, *, policy: PolicyLike | None = ..., features: FeaturesOrNames | None = ...
    ) -> Table[Explanation]: ...

    @overload
    def explain(  # type: ignore[overload-overlap]
        self, run: RunLike, *, key: Name, policy: PolicyLike | None = ..., features: FeaturesOrNames | None = ...
    ) -> Explanation: ...

    @overload
    def explain(
        self,
        run: RunLike,
        *,
        key: Names = ...,
        unit: Names = ...,
        where: Where = ...,
        policy: PolicyLike | None = ...,
        features: FeaturesOrNames | None = ...,
    ) -> Table[Explanation]: ...

    def explain(
        self,
        run: RunLike,
        step: int | range | None = None,
        *,
        key: Names = None,
        unit: Names = None,
        where: Where = None,
        policy: PolicyLike | None = None,
        features: FeaturesOrNames | None = None,
    ) -> Explanation | Table[Explanation]:
        """Why a decision fell as it did, or each of a range, and beside it what another policy would have done.

        In place of a step, one `key` names one decision. Any other search, as in `events`, gives a list.
        `features` declares what the other policy may read of an import's contexts.
        """
        found = self.find(run)
        other = None if policy is None else load_policy(policy)
        from banditlog.analysis import explain, layouts, searched
        from banditlog.history.features import features_of

        declared = features_of(self._reader, found, features) if features else ()
        if key is not None or unit is not None or where:
            return searched.explain_found(self._reader, found, step, key, unit, where, other, declared)
        if isinstance(step, range):
            return Table(explain.explain(self._reader, found, step, other, declared), layouts.explanations)
        if not isinstance(step, Integral):
            raise BanditlogError("give a step as a whole number, or several as a range", code="unknown-step")
        return explain.explain(self._reader, found, range(step, step + 1), other, declared)[0]

    def replay(self, run: RunLike, *, store: bool = False, progress: Progress | None = None) -> Audit:
        """Derive every decision and simulated reward again. With `store`, then write pulls that were not kept."""
        from banditlog.audit.checking import replay
        from banditlog.simulating.study import Options, complete

        report = replay(self._reader, run, progress)
        if store and report.ok and (found := self.find(run)).stored < found.events:
            complete(self._writer, [found], Options("pulls", progress=progress))
        return report

    def audit(
        self,
        *which: Runs,
        policy: PolicyLike | None = None,
        batch: int | None = None,
        delay: float | None = None,
        features: FeaturesOrNames | None = None,
        anchor: PathLike | None = None,
        signer: PathLike | None = None,
        progress: Progress | None = None,
    ) -> Audit:
        """Check the file and some or all runs, also against an `anchor`, given as a file or as its text.

        With `signer`, a public key as a file or as its line, the anchor must have that key's signature.
        With `policy`, ask instead whether it allows their decisions. The logger of an import may have learnt its
        rewards only every `batch` decisions, or `delay` seconds after each, or both. `features` are the columns
        that the policy reads, by default the run's own.
        """
        from banditlog.audit.checking import audit
        from banditlog.audit.conformance import conformance
        from banditlog.audit.lag import lag_from

        lag = lag_from(batch, delay)
        if lag and policy is None:
            raise BanditlogError("`batch` and `delay` say how late a policy learnt its rewards; name it with `policy`")
        if features and policy is None:
            raise BanditlogError("`features` say what a policy read; name it with `policy`")
        if policy is not None and (anchor is not None or signer is not None):
            raise BanditlogError("a policy and an anchor are different questions; audit with one, then with the other")
        if policy is not None:
            return conformance(self._reader, _flat(which), load_policy(policy), lag, progress, features)
        return audit(self._reader, _flat(which), None if anchor is None else _text_or_path(anchor), progress, signer)

    def anchor(self, *, sign: PathLike | None = None, passphrase: str | Callable[[], str] | None = None) -> str:
        """Each run's length and digest, as text to keep elsewhere. `sign` is the file of a private Ed25519 key."""
        from banditlog.audit.anchor import anchor_text, signed_anchor_text

        return anchor_text(self._reader) if sign is None else signed_anchor_text(self._reader, sign, passphrase)

    def receipt(
        self, run: RunLike, *, key: Name | None = None, step: int | None = None, anchor: PathLike
    ) -> dict[str, Any]:
        """One decision, with the proof that it is in a signed `anchor`. Save it as JSON; `verify` checks it."""
        from banditlog.audit.receipt import receipt

        return receipt(self._reader, self.find(run), _text_or_path(anchor), key, step)

    def erase(
        self,
        run: RunLike,
        *,
        key: Names = None,
        unit: Names = None,
        where: Where = None,
        first: int = 0,
        confirm: Callable[[Erasure], bool] | None = None,
    ) -> Erasure:
        """Remove the keys, units, contexts and names of parts of the decisions that match, as in `events`, for good.

        Arms, rewards and the features that a policy read stay. `confirm` is shown the decisions first, and may say no.
        """
        found = self.find(run)
        from banditlog.erasing import erase
        from banditlog.history.searches import search_for

        return erase(self._reader, self._writer, found, search_for(key, unit, where), first, confirm)

    def study(self, experiment: RunLike | None = None) -> Study:
        """The comparable runs of the latest experiment, the latest of that name, or the one that has that run."""
        from banditlog.analysis.compare import study_of

        return study_of(self._reader, experiment)

    def studies(self, experiment: RunLike | None = None) -> Table[Study]:
        """The same, with a study for each point if that is a sweep. For a data frame, use `compare`."""
        from banditlog.analysis import layouts
        from banditlog.analysis.compare import studies_of

        return Table(studies_of(self._reader, experiment), layouts.studies)

    @overload
    def compare(self, experiment: RunLike | None = ...) -> Table[Standing]: ...

    @overload
    def compare(
        self,
        experiment: RunLike | None = ...,
        *,
        conclude: Literal[True],
        control: str | None = ...,
        margin: float | None = ...,
        progress: Progress | None = ...,
    ) -> Table[Prospect]: ...

    def compare(
        self,
        experiment: RunLike | None = None,
        *,
        conclude: bool = False,
        control: str | None = None,
        margin: float | None = None,
        progress: Progress | None = None,
    ) -> Sequence[Standing]:
        """The policies of those studies, least regret first. With `conclude`, also how soon each gives an answer."""
        from banditlog.analysis.compare import joined

        studies = self.studies(experiment)
        if not conclude:
            if control is not None or margin is not None:
                raise BanditlogError("`control` and `margin` go with `conclude=True`")
            return joined([study.standings() for study in studies])
        from banditlog.analysis.planning import prospects

        return joined([prospects(self._reader, study, control, margin, progress) for study in studies])

    def curves(self, *which: Runs) -> Curves:
        """Regret and reward over time, and pulls by arm, of finished simulations. They are named as for `plot`."""
        from banditlog.analysis.compare import curves_of
        from banditlog.report.subject import runs_of

        return curves_of(self._reader, runs_of(self._reader, _flat(which)))

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> Table[dict[str, Any]]:
        """The rows of a read-only query."""
        names, *rows = self.sql_stream(query, parameters)
        return Table(dict(zip(names, row, strict=True)) for row in rows)

    def sql_stream(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> Iterator[tuple[Any, ...]]:
        """The column names of a read-only query, and then its rows one by one."""
        from banditlog.store import queries

        return queries.query(self._reading.another(as_stored=True), query, parameters)

    def backup(self, target: PathLike) -> None:
        """Copy the whole log into one new file, also while others write."""
        from banditlog.store.queries import backup

        backup(self._reading.another(as_stored=True), Path(target).expanduser())

    def import_data(self, source: Any, **options: Unpack[ImportOptions]) -> Imported:
        """Add another system's log as a run: a path, "-" for standard input, a data frame or a dict of arrays.

        A list of these, or a folder of Parquet files, makes one run too.
        """
        from banditlog.importing.pipeline import import_data

        return import_data(self._writer, source, **options)

    def import_rewards(self, run: RunLike, source: Any, **options: Unpack[RewardOptions]) -> ImportedRewards:
        """Report a table of keys and rewards to a live run, in one commit. If one is refused, none is recorded.

        `source` is a path, "-" for standard input, a data frame or a dict of arrays. An empty reward is no report.
        """
        found = self.find(run)
        from banditlog.importing.rewards import import_rewards

        return import_rewards(self._reader, found, lambda: self.live(found.run), source, **options)

    def export(self, run: RunLike, target: PathLike, **options: Unpack[ExportOptions]) -> int:
        """Write a run's pulls as CSV, JSON Lines or Parquet, and return how many there were."""
        from banditlog.exporting import export

        return export(self._reader, self.find(run), target, **options)

    def rescore(self, run: RunLike, *policies: Any, **options: Unpack[RescoreOptions]) -> Table[Score]:
        """Estimate what other policies would have earned, or say why the log cannot tell."""
        found = self.find(run)
        from banditlog.rescore import layouts, scoring

        return Table(scoring.rescore(self._reader, found, policies, **options), layouts.scores)

    def plot(self, *which: Runs, **options: Unpack[PlotOptions]) -> Figure:
        """Draw runs or an experiment, by default the latest."""
        from banditlog.report.plots import plot

        return plot(self._reader, _flat(which), **options)

    def report(self, out: PathLike, subject: RunLike | None = None, **options: Unpack[ReportOptions]) -> Report:
        """Write one self-contained HTML page about an experiment or a run, by default the latest."""
        from banditlog.report.page import report

        return report(self._reader, Path(out), subject, **options)

    def start(
        self,
        name: str,
        *,
        policy: PolicyLike,
        arms: int | Sequence[str],
        wait: float | None,
        reward_range: tuple[float, float] | None = (0, 1),
        default_reward: float | None = None,
        seed: int | None = None,
        horizon: int | None = None,
        history: RunLike | None = None,
        features: FeaturesLike | None = None,
    ) -> LiveRun:
        """Begin a live run, or open it if it was begun in just this way.

        A decision without a reward after `wait` seconds gets `default_reward`, 0 unless given; None waits for ever.
        With `history`, it starts from what that run of this log has learnt of the arms with the same names.
        `features` has the columns of a context that the policy may read, each with its range or its categories.
        """
        from banditlog.live.starting import live_spec, start

        spec = live_spec(
            name,
            policy=policy,
            arms=arms,
            wait=wait,
            reward_range=reward_range,
            default_reward=default_reward,
            seed=seed,
            horizon=horizon,
            features=features,
        )
        if history is not None:
            from banditlog.analysis.heirs import check_heir
            from banditlog.history.inheriting import with_history

            earlier = self.find(history)
            spec = with_history(self._reader, spec, earlier)
            check_heir(self._reader, spec, earlier)
        return self.live(start(self._writer, spec).run)

    def live(self, run: RunLike) -> LiveRun:
        """Open a live run, from any process."""
        if run not in self._live:
            found = runs.find(self._reader, run)
            if found.run not in self._live:
                from banditlog.live.run import LiveRun

                def check_policy(policy: Policy) -> None:
                    from banditlog.analysis.heirs import check_successor

                    check_successor(self._reader, found.run, policy)

                self._live[found.run] = LiveRun(self._writer, found, self.spec(found), check_policy)
            self._live[run] = self._live[found.run]
        return self._live[run]
