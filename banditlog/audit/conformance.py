"""Could this policy have made these decisions?"""

from collections.abc import Sequence

import attrs
import numpy as np

from banditlog.audit.findings import Audit, Findings
from banditlog.engine.cursor import RunCursor
from banditlog.events import Array, Kind
from banditlog.history.evidence import CELLS
from banditlog.history.reader import stretches
from banditlog.progress import Progress
from banditlog.spec.formula import ARM_VARIABLES
from banditlog.spec.policy import Policy
from banditlog.stats.betting import STAKES
from banditlog.store import runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run, RunLike

NEAR_TIE = 1e-9  # relative; another program rounds its scores in its own way
FALSE_ALARMS = 0.001  # for each run


def conformance(store: Store, which: Sequence[RunLike], policy: Policy, progress: Progress | None = None) -> Audit:
    """Show the policy each run's history, and count the decisions that it could not have made."""
    wanted = [runs.find(store, run) for run in which] or runs.listed(store)
    findings = Findings(progress)
    findings.total = sum(run.pulls for run in wanted)
    disallowed = sum(_judge(store, run, policy, findings) for run in wanted)
    return attrs.evolve(findings.report(len(wanted)), disallowed=disallowed)


def _judge(store: Store, run: Run, policy: Policy, findings: Findings) -> int:
    cursor = RunCursor(runs.spec_of(store, run), run.repetition, policy)
    imported = run.source == "imported"
    random = policy.select != "argmax" or policy.explore != "0" or not any(map(policy.reads, ARM_VARIABLES))
    fit = _Fit(len(cursor.lineup.arms)) if imported and random else None
    disallowed, first = 0, None
    for stretch in stretches(store, run):
        for part in stretch.split(max(1, min(1024, CELLS // fit.arms))) if fit else [stretch]:
            verdicts, probabilities = cursor.derive(part, fit.arms if fit else 0)
            numbers, own = part.numbers, part.numbers["kind"] <= Kind.DECISION
            allowed = (verdicts["propensity"] > 0) | (verdicts["warming"] & verdicts["unwarmed"])
            if imported:
                allowed |= np.isclose(verdicts["logged_score"], verdicts["drawn_score"], rtol=NEAR_TIE, atol=0)
            wrong = np.flatnonzero(own & ~allowed)
            if len(wrong) and not first:
                first = (
                    int(numbers["step"][wrong[0]]),
                    _instead(cursor, int(numbers["action"][wrong[0]]), verdicts[wrong[0]]),
                )
            disallowed += len(wrong)
            findings.count(int(own.sum()))
            if fit:
                tested = own & allowed & ~verdicts["warming"]
                fit.add(numbers["action"][tested], probabilities[tested], cursor)
    if first:
        count = f"{disallowed:,} of {run.pulls:,} decisions are not ones that {policy.name} allows"
        findings.add(run.run, first[0], "policy", f"{count}. At the first, {first[1]}")
    if fit and fit.alarm:
        rate = f"chance alone does this in at most 1 of {1 / FALSE_ALARMS:,.0f} runs"
        findings.add(
            run.run, fit.alarm[0], "fit", f"the choices do not fit {policy.name}: by this step {fit.alarm[1]}; {rate}"
        )
    if imported and (first or (fit and fit.alarm)):
        findings.notes.append(
            f"run {run.run} is imported, so the policy was shown each reward before the next decision. "
            "A system that learnt late or in batches fails this check even if it followed the policy"
        )
    return disallowed


def _instead(cursor: RunCursor, action: int, verdict: Array) -> str:
    logged, drawn = (f"arm {cursor.lineup.arms[each]}" for each in (action, int(verdict["action"])))
    if verdict["warming"]:
        return f"the log has {logged}, but {drawn} still had warm-up left"
    return (
        f"the log has {logged} with score {verdict['logged_score']:.9g}, but {drawn} has {verdict['drawn_score']:.9g}"
    )


class _Fit:
    """Bets against the policy's probabilities: on each arm's count, and on how likely the chosen arms were.

    Each summand y has mean 0 and lies in [-1, 1], so exp(b sum(y) - (-log(1 - b) - b) sum(y^2)) is a supermartingale
    (Fan, Grama and Liu 2015), and Ville's inequality bounds the chance that any bet b ever reaches its threshold.
    """

    def __init__(self, arms: int) -> None:
        self.arms = arms
        self.counts, self.sums, self.squares = np.zeros((3, arms + 1))
        self.thresholds = np.log(4 * len(STAKES) / FALSE_ALARMS * np.array([*[arms] * arms, 1]))
        self.alarm: tuple[int, str] | None = None

    def add(self, actions: Array, probabilities: Array, cursor: RunCursor) -> None:
        rows = np.arange(len(actions))
        y = np.column_stack([-probabilities, probabilities[rows, actions] - (probabilities**2).sum(axis=1)])
        y[rows, actions] += 1
        self.counts += np.bincount(actions, minlength=self.arms + 1)
        self.sums += y.sum(axis=0)
        self.squares += (y**2).sum(axis=0)
        gains = (np.outer(abs(self.sums), STAKES) + np.outer(self.squares, np.log1p(-STAKES) + STAKES)).max(
            axis=1
        ) - self.thresholds
        if self.alarm or gains.max() < 0:
            return
        if (worst := int(gains.argmax())) < self.arms:
            count, expected = self.counts[worst], self.counts[worst] - self.sums[worst]
            what = f"arm {cursor.lineup.arms[worst]} was chosen {count:,.0f} times, where it expects {expected:,.0f}"
        else:
            what = f"its likeliest arms were chosen too {'often' if self.sums[worst] > 0 else 'rarely'}"
        self.alarm = cursor.step - 1, what
