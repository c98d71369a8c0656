"""Could this policy have made these decisions?"""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from banditlog.audit.findings import Audit, Findings
from banditlog.engine.cursor import RunCursor
from banditlog.events import Array, Events, Kind
from banditlog.history.evidence import CELLS
from banditlog.history.reader import read_events
from banditlog.progress import Progress
from banditlog.spec.policy import Policy
from banditlog.stats.frequencies import FALSE_ALARMS, Alarm, FrequencyTest
from banditlog.store import runs, stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run, RunLike

NEAR_TIE = 1e-9  # relative; another program rounds its scores in its own way
TESTED_EVERY = 1024  # decisions


def conformance(store: Store, which: Sequence[RunLike], policy: Policy, progress: Progress | None = None) -> Audit:
    """Show the policy each run's history, and count the decisions that it could not have made."""
    wanted = list(dict.fromkeys(runs.find(store, run) for run in which)) or runs.listed(store)
    findings = Findings(progress)
    findings.total = sum(run.pulls for run in wanted)
    disallowed = sum(_check_run(store, run, policy, findings) for run in wanted)
    return attrs.evolve(findings.report(len(wanted)), disallowed=disallowed)


def _check_run(store: Store, run: Run, policy: Policy, findings: Findings) -> int:
    """Return how many decisions the policy does not allow."""
    spec = stored_specs.spec_of(store, run)
    policy.check_arms(stored_specs.arm_names(store, run))
    cursor = RunCursor(spec, run.repetition, policy)
    foreign = spec.is_imported  # made by another program, with its own rounding and its own random numbers
    fit = FrequencyTest(spec.arms) if foreign and policy.is_random else None
    tabled_arms = len(spec.arms) if fit else 0
    disallowed, first = 0, None
    for part in _parts(store, run, tabled_arms):
        verdicts, probabilities = cursor.derive(part, tabled_arms)
        numbers, by_policy = part.numbers, part.numbers["kind"] <= Kind.DECISION
        allowed = (verdicts["propensity"] > 0) | (verdicts["warming"] & verdicts["unwarmed"])
        if foreign:
            allowed |= np.isclose(verdicts["logged_score"], verdicts["drawn_score"], rtol=NEAR_TIE, atol=0)
        wrong = np.flatnonzero(by_policy & ~allowed)
        if len(wrong) and not first:
            event = numbers[wrong[0]]
            first = Alarm(int(event["step"]), _instead(cursor, int(event["action"]), verdicts[wrong[0]]))
        disallowed += len(wrong)
        findings.count(int(by_policy.sum()))
        if fit:
            tested = by_policy & allowed & ~verdicts["warming"]
            fit.add(numbers["action"][tested], probabilities[tested], last_step=cursor.step - 1)
    misfit = fit.alarm if fit else None
    if first:
        count = f"{disallowed:,} of {run.pulls:,} decisions are not ones that {policy.name} allows"
        findings.add(run.run, first.step, "policy", f"{count}. At the first, {first.reason}")
    if misfit:
        rate = f"chance alone does this in at most 1 of {1 / FALSE_ALARMS:,.0f} runs"
        message = f"the choices do not fit {policy.name}: by this step {misfit.reason}; {rate}"
        findings.add(run.run, misfit.step, "fit", message)
    if foreign and (first or misfit):
        findings.notes.append(
            f"run {run.run} is imported, so the policy was shown each reward before the next decision. "
            "A system that learnt late or in batches fails this check even if it followed the policy"
        )
    return disallowed


def _parts(store: Store, run: Run, tabled_arms: int) -> Iterator[Events]:
    """The events, in parts short enough for a table of probabilities with that many columns."""
    for piece in read_events(store, run, brief=True):
        if tabled_arms:
            yield from piece.split(max(1, min(TESTED_EVERY, CELLS // tabled_arms)))
        else:
            yield piece


def _instead(cursor: RunCursor, action: int, verdict: Array) -> str:
    logged, drawn = (f"arm {cursor.lineup.arms[each]}" for each in (action, int(verdict["action"])))
    if verdict["warming"]:
        return f"the log has {logged}, but {drawn} still had warm-up left"
    return (
        f"the log has {logged} with score {verdict['logged_score']:.9g}, but {drawn} has {verdict['drawn_score']:.9g}"
    )
