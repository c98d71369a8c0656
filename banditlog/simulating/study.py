"""Running simulations into a log. Doing any of it twice, even at the same time, changes nothing."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import groupby

import attrs

from banditlog.engine.simulation import Simulation
from banditlog.errors import BanditlogError, FormulaError, TamperedError
from banditlog.events import Events
from banditlog.progress import Progress
from banditlog.simulating import workers
from banditlog.simulating.tasks import Piece, pieces, plan
from banditlog.spec.curve import POINT, TALLY, curve_steps
from banditlog.spec.experiment import Experiment
from banditlog.spec.reading import CheckedValue
from banditlog.spec.run import RunSpec
from banditlog.store import events, runs, seals
from banditlog.store.connection import Store
from banditlog.store.runs import Run

Batch = tuple[RunSpec, Sequence[Run], str]  # runs of one spec, and what to keep of them


def _keep(keep: str | None) -> str | None:
    return None if keep is None else CheckedValue(keep, "", "keep").choice(("pulls", "digests"))


@attrs.frozen
class Options:
    """`keep` is "pulls" or "digests"; None is "pulls" for a new run, and for any other what it began with."""

    keep: str | None = attrs.field(converter=_keep)
    jobs: int | None = None
    scheduler: str | None = None
    progress: Progress | None = None


def run_experiment(store: Store, experiment: Experiment, options: Options) -> list[Run]:
    """Add the runs of an experiment that the log lacks, finish all of them, and return them."""
    specs, repetitions = experiment.run_specs(), experiment.repetitions
    keep = options.keep or "pulls"
    numbers = [runs.spec_number(store, spec) if store.exists() else None for spec in specs]
    known = [runs.of_spec(store, number, repetitions) if number else [] for number in numbers]
    new = sum(_bytes(spec, keep) * (repetitions - len(there)) for spec, there in zip(specs, known, strict=True))
    begun = _lacking((run for there in known for run in there), options.keep)
    _check_room(store, new + _bytes_left(_batches(store, begun, options.keep)))
    for spec in specs:  # most faults of a formula show in its first steps, before the log is touched
        warmup = len(spec.arms) if spec.policy and spec.policy.warmup else 0
        Simulation(spec, [0]).advance(min(spec.events, warmup + 100))
    with _workers(options) as hired:
        store.create()
        added = store.transact(lambda: [runs.register(store, spec, repetitions, keep) for spec in specs])
        wanted = (run for number in added for run in runs.of_spec(store, number, repetitions))
        _simulate(store, _batches(store, _lacking(wanted, options.keep), options.keep), hired, options)
    return [run for number in added for run in runs.of_spec(store, number, repetitions)]


def _lacking(every: Iterable[Run], keep: str | None) -> Iterable[Run]:
    return (run for run in every if run.status == "unfinished" or (keep == "pulls" and run.stored < run.events))


def complete(store: Store, wanted: Sequence[Run], options: Options) -> list[Run]:
    """Finish unfinished runs; or, with keep="pulls", store the pulls of runs that have only their digests."""
    batches = _batches(store, wanted, options.keep)
    _check_room(store, _bytes_left(batches))
    with _workers(options) as hired:
        _simulate(store, batches, hired, options)
    numbers = {run.run for run in wanted}
    return [
        run for spec in sorted({run.spec for run in wanted}) for run in runs.of_spec(store, spec) if run.run in numbers
    ]


def _workers(options: Options) -> AbstractContextManager[workers.Workers]:
    return workers.cluster(options.scheduler) if options.scheduler else workers.threads(options.jobs)


def _batches(store: Store, wanted: Iterable[Run], keep: str | None) -> list[Batch]:
    groups = [list(group) for _, group in groupby(wanted, lambda run: (run.spec, keep or run.keep))]
    return [(runs.spec_of(store, group[0]), group, keep or group[0].keep) for group in groups]


def _simulate(store: Store, batches: Sequence[Batch], hired: workers.Workers, options: Options) -> None:
    """A begun run is simulated again from its start, which also checks the part that the log has."""
    before = {run.run: run for _, group, _ in batches for run in group}
    done, total = 0, sum(spec.events * len(group) for spec, group, _ in batches)
    tasks = (task for spec, group, keep in batches for task in plan(spec, group, keep == "pulls"))
    failure = None
    for piece in pieces(tasks, hired):
        failure = failure or piece.failure
        if piece.results or piece.events is not None:
            _write(store, piece, [before[run] for run in piece.runs])
        done += (piece.stop - piece.start) * len(piece.runs)
        if options.progress:
            options.progress(done, total)
    if failure:
        raise FormulaError(f"{failure}. Its run stays unfinished")


def _write(store: Store, piece: Piece, before: Sequence[Run]) -> None:
    for index, run in enumerate(before):
        if run.events and piece.start < run.events <= piece.stop:
            known = {seal.events: seal.digest for seal in (piece.seals[index] if piece.seals else ())}
            digest = piece.digests[index] if run.events == piece.stop else known.get(run.events)
            if digest and digest.hex() != run.digest:
                raise TamperedError(
                    f"run {run.run} is not what its spec gives, so it cannot go on; see 'banditlog audit'"
                )
    if piece.events is not None and all(run.stored >= piece.stop for run in before):
        return
    # Made before the lock is taken, which leaves other writers a gap.
    rows = None if piece.events is None else Events(piece.start, piece.events.ravel())
    inserts = list(events.inserts(piece.runs, rows, "IGNORE")) if rows else []
    heads = list(zip(map(bytes.hex, piece.digests), piece.runs, strict=True))

    def commit() -> None:
        for statement in inserts:
            store.many(*statement)
        for run, its_seals in zip(piece.runs, piece.seals, strict=False):
            if its_seals:
                seals.add(store, run, its_seals)
        runs.add_results(store, piece.results)
        runs.move_heads(store, heads, piece.pulls, piece.stop, piece.stop if inserts else 0, bool(piece.results))

    store.transact(commit)


def _bytes(spec: RunSpec, keep: str) -> int:
    """About what one run adds to the file, erring high."""
    assert spec.environment and spec.horizon
    summary = 400 + len(curve_steps(spec.horizon)) * POINT.itemsize + len(spec.arms) * TALLY.itemsize
    row = (42 if spec.environment.kind == "gaussian" else 36) + 16 * spec.environment.late
    return summary + (spec.events * row if keep == "pulls" else 0)


def _bytes_left(batches: Sequence[Batch]) -> float:
    return sum(_bytes(spec, keep) * sum(1 - run.stored / spec.events for run in group) for spec, group, keep in batches)


def _check_room(store: Store, needed: float) -> None:
    folder = store.path.resolve().parent
    if folder.is_dir() and needed > (free := shutil.disk_usage(folder).free):
        raise BanditlogError(
            f"this needs about {needed / 1e9:,.2f} GB, but {folder} has {free / 1e9:,.2f} GB free. With --keep digests "
            "the log holds only digests and curves, and makes any pull again when it is asked for"
        )
