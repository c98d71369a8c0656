"""Is this what really happened? Replaying runs, and checking the file and the tables around them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from banditlog.audit.anchor import check_anchor, read_anchor
from banditlog.audit.findings import Audit, Findings
from banditlog.audit.propensities import check_propensities
from banditlog.audit.replay_recorded import replay_recorded
from banditlog.audit.replay_simulated import replay_simulated
from banditlog.errors import BanditlogError, DamagedError, SpecError, TamperedError
from banditlog.progress import Progress
from banditlog.spec.run import RunSpec, run_spec_from
from banditlog.store import checks, runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run, RunLike


def replay(store: Store, run: RunLike, progress: Progress | None = None) -> Audit:
    """Derive every decision and simulated reward of one run again, and check its chain."""
    findings = Findings(progress)
    with _damage(findings):
        _check_runs(store, [runs.find(store, run)], findings)
    return findings.report(runs=1)


def audit(
    store: Store, which: Sequence[RunLike] = (), anchor: Path | str | None = None, progress: Progress | None = None
) -> Audit:
    """Replay some or all runs, and check the file and that the log starts with what was anchored."""
    findings, anchored = Findings(progress), read_anchor(anchor) if anchor else []
    wanted: list[Run] = []
    with _damage(findings), store.another() as second, ThreadPoolExecutor(1) as beside:
        wanted = sorted({runs.find(store, run) for run in which}, key=lambda run: run.run) or runs.listed(store)
        numbers = {run.run for run in wanted}
        if which and (skipped := sum(mark.run not in numbers for mark in anchored)):
            findings.notes.append(f"{skipped} anchored run(s) were not asked for, and so not checked")
            anchored = [mark for mark in anchored if mark.run in numbers]
        faults = beside.submit(list, checks.file_faults(second))
        try:
            with _damage(findings):
                _check_runs(store, wanted, findings)
                check_anchor(store, anchored, wanted, findings)
                for number in () if which else checks.missing_runs(store):
                    findings.add(number, None, "missing", "this run was removed from table runs")
                for number in () if which else checks.unused_specs(store):
                    findings.add(None, None, "missing", f"stored spec {number} has no run; its runs were removed")
            for fault in faults.result():
                findings.add(None, None, "file", fault)
        finally:
            second.interrupt()
    return findings.report(len(wanted), len(anchored))


@contextmanager
def _damage(findings: Findings) -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        findings.add(None, None, "file", str(error))


def _check_runs(store: Store, wanted: Sequence[Run], findings: Findings) -> None:
    findings.total = sum(run.pulls for run in wanted)
    simulated = []
    for number, group in groupby(wanted, lambda run: run.spec):
        same = list(group)
        try:
            spec = run_spec_from(text := runs.spec_text(store, number))
            if spec.text != text:
                raise SpecError("the stored spec is not in the form that banditlog writes")
        except (TamperedError, SpecError) as error:
            for run in same:
                findings.add(run.run, 0, "spec", str(error))
            continue
        arms: tuple[str, ...] | None = spec.arms
        for run in same:
            _check_row(runs.as_stored(store, run), spec, findings)
            if spec.source == "simulated":
                simulated.append((run, spec))
            else:
                arms = replay_recorded(store, run, spec, findings)
        listed = runs.arm_rows(store, number)
        if arms and runs.head(store, run.run)[0] > run.events:  # a live run may have gained arms meanwhile
            listed = listed[: len(arms)]
        if arms and listed != list(enumerate(arms)):
            findings.add(same[0].run, None, "arms", "table arms does not have the names that its spec and events give")
    replay_simulated(store, simulated, findings)
    _check_strays(store, wanted, findings)
    in_doubt = {finding.run for finding in findings.found}
    for run in wanted:
        if run.source == "imported" and run.run not in in_doubt:
            _test_propensities(store, run, findings)


def _check_strays(store: Store, wanted: Sequence[Run], findings: Findings) -> None:
    by_number = {run.run: run for run in wanted}
    for number, table, position in checks.strays(store, min(by_number, default=0), max(by_number, default=0)):
        if found := by_number.get(number):
            step = position if table == "events" and found.events == found.pulls else found.pulls
            findings.add(number, step, "extra", f"table {table} has a row outside the run, at {position}")


def _test_propensities(store: Store, run: Run, findings: Findings) -> None:
    """This reads the derived tables, so it is only for a run in which all else is sound."""
    try:
        if alarm := check_propensities(store, run):
            findings.add(run.run, alarm[0], "fit", alarm[1])
    except BanditlogError as error:
        findings.notes.append(f"the propensities of run {run.run} could not be tested: {error}")


def _check_row(run: Run, spec: RunSpec, findings: Findings) -> None:
    """Every column of table runs follows from the spec and the events."""
    simulated = spec.source == "simulated"
    length = run.events if spec.source == "live" else spec.events
    right = {
        "run": max(1, run.run),
        "name": spec.run_name(run.repetition),
        "experiment": spec.name,
        "policy": spec.policy and spec.policy.name,
        "source": spec.source,
        "status": "live" if spec.source == "live" else "finished" if run.events == length else "unfinished",
        "events": max(0, min(run.events, length)) if simulated else length,
        "stored": max(0, min(run.stored, run.events)) if simulated else run.events,
        "keep": "digests"
        if run.stored < run.events or (simulated and not run.events and run.keep == "digests")
        else "pulls",
    }
    for column, value in right.items():
        if getattr(run, column) != value:
            findings.add(
                run.run,
                None,
                "run",
                f"table runs has {column} {getattr(run, column)!r:.60}, but it should be {value!r}",
            )
