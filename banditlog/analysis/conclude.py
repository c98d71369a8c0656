"""Can we stop, who won, and by how much over the control?"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from banditlog.analysis import wording
from banditlog.analysis.comparison import Comparison, Gaps, Method
from banditlog.analysis.doubts import Doubts
from banditlog.analysis.verdict import CONTINUE, WINNER, Question, judge, more_decisions, slowdown
from banditlog.errors import BanditlogError, unknown
from banditlog.events import Array
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import Evidence, LoggedRows
from banditlog.history.group_checks import CHANNELS, misfit_of
from banditlog.history.groups import Grouping
from banditlog.progress import Progress
from banditlog.spec.reading import CheckedValue
from banditlog.stats.arm_means import ALPHA
from banditlog.stats.order import OrderCheck
from banditlog.stats.propensities import PropensityCheck
from banditlog.store import changes, times
from banditlog.store.connection import Store
from banditlog.store.runs import Run
from banditlog.text import natural_key

PAIRED_CELLS = 200_000  # groups times pairs of arms; further groups are compared within blocks
LOOKS, CURVE_CELLS = 100, 500_000  # points of a course, and those times the arms
FAR = 10  # times the decisions so far
FEW = 1_000  # decisions, which say nothing of whether arms are about equal
RECENT = 0.8  # of the run, from where on its allocation counts as the present one


@attrs.frozen
class ArmDifference:
    """An arm's reward per decision less the control's, and that as a share of the control's. `n` counts its rewards.

    Each interval holds at 95% or more. The control's own row is all 0, and what cannot be said is None.
    """

    arm: str
    n: int
    difference: float | None
    low: float | None
    high: float | None
    lift: float | None
    lift_low: float | None
    lift_high: float | None


@attrs.frozen
class Conclusion:
    """`verdict` is "winner", "no difference" or "continue". `message` says it in a sentence, and `notes` add to that.

    It rests on so many `decisions`. While it is "continue", `more_decisions` is about how many it will take, if that
    can be told, and `starving` says that the policy gives the comparison far less than an even split would.
    """

    run: int
    group: str | None
    verdict: str
    winner: str | None
    control: str
    message: str
    arms: list[ArmDifference]
    approximate: bool
    decisions: int
    more_decisions: int | None
    starving: bool
    notes: list[str]


class Inquiry:
    """One pass over a run, which leaves a `Comparison` for each group."""

    def __init__(
        self, store: Store, run: Run, control: str | None = None, margin: float | None = None, by: str | None = None
    ) -> None:
        self._store, self.run, self._by = store, run, by
        self.evidence = evidence = Evidence(store, run, contexts=by is not None or run.source == "imported")
        self.arms = arms = evidence.arms
        *_, (_, lineup) = changes.lineups(store, run, evidence.spec)
        self.question = Question(
            control=_control(run, arms, control),
            in_use=np.array([arm not in lineup.retired for arm in arms]),
            margin=_margin(margin),
            alpha=ALPHA,
        )
        if not np.delete(self.question.in_use, self.question.control).any():
            message = f"run {run.run} has no arm in use beside the control, {arms[self.question.control]!r}"
            raise BanditlogError(message, code="one-arm")
        self._timed = times.has_times(store, run.run)
        self.groups: dict[str | None, Comparison] = defaultdict(self._new_comparison)
        self.unrewarded = 0
        self._doubts: dict[str | None, Doubts] = defaultdict(lambda: Doubts(arms))
        self._fit, self._order = PropensityCheck(arms), OrderCheck()
        self._group_fits: dict[str, PropensityCheck] = defaultdict(lambda: PropensityCheck(arms, CHANNELS))
        self.unpaired: str | None = None  # why an import's propensities were set aside
        self._is_sorted = False

    def _new_comparison(self) -> Comparison:
        spec, arms = self.evidence.spec, len(self.arms)
        return Comparison(
            spec,
            arms,
            paired=len(self.groups) * arms * arms < PAIRED_CELLS,
            may_be_sorted=spec.is_imported and not self._timed,
            recent=int(RECENT * self.run.pulls),
        )

    def looks(self, count: int = 1) -> Iterator[int]:
        """Read the run, and pause after each of about `count` equal parts of it, with the step that comes next."""
        grouping = Grouping(self._by, len(self.arms))
        pauses = np.linspace(0, self.run.pulls, count + 1).astype(int)[1:-1]
        step = 0
        for rows, contexts in self.evidence:
            rewarded = np.flatnonzero(~np.isnan(rows.reward))
            self.unrewarded += len(rows) - len(rewarded)
            due = pauses[(pauses > step) & (pauses <= rows.step[-1] + 1)]
            for index, part in enumerate(np.split(rewarded, rows.step[rewarded].searchsorted(due))):
                if len(part):
                    self._add(rows[part], grouping.split(contexts[part]))
                if index < len(due):
                    yield int(due[index])
            if self.evidence.spec.is_imported:
                self._check(rows, contexts, grouping)
            step = int(rows.step[-1]) + 1
        grouping.check_found()
        misfit = self._fit.finding() is not None
        by_reward = any(comparison.blocks.is_sorted_by_reward for comparison in self.groups.values())
        self._is_sorted = by_reward or (self._order.sorted_by_arm and not misfit)
        if misfit:
            self.unpaired = "the propensities do not fit the choices"
        elif self._is_sorted:
            self.unpaired = "the rows are not in the order of their decisions"
        if self.unpaired:
            for comparison in self.groups.values():
                comparison.pairs = None
        yield step

    def _check(self, rows: LoggedRows, contexts: Contexts, grouping: Grouping) -> None:
        """Look for what another system's log may have, and a run of our own cannot."""
        self._order.add(rows.action, rows.propensity)
        is_paired = all(each.pairs for each in self.groups.values())
        if is_paired:
            self._fit.add(rows.step, rows.action, rows.propensity, rows.choices, rows.size)
        for label, positions in grouping.split(contexts):
            own = rows[positions]
            self._doubts[label].add(own, contexts[positions], is_paired)
            if is_paired and label is not None:
                self._group_fits[label].add(own.step, own.action, own.propensity, own.choices, own.size)

    def _add(self, rows: LoggedRows, groups: Iterator[tuple[str | None, Array]]) -> None:
        """Only an import's times are read, since other runs are in the order of their decisions."""
        has_ties = self._timed and self.evidence.spec.is_imported
        time = times.times_of(self._store, self.run.run, rows.step) if has_ties else None
        for label, positions in groups:
            self.groups[label].add(rows[positions], None if time is None else time[positions])

    def conclusions(self) -> list[Conclusion]:
        """Once the run is read. The groups share the chance of a false winner."""
        labels = sorted(self.groups, key=lambda label: natural_key(label or "")) or [None]
        question = self.question._replace(alpha=ALPHA / len(labels))
        misfit = None if self.unpaired else misfit_of(None, self._group_fits, self._by)
        is_sorted = self._is_sorted and not self._timed
        found = []
        for label in labels:
            doubt = misfit or self._doubts[label].finding(self.groups[label], is_sorted)
            found.append(self._withheld(label, doubt) if doubt else self._conclusion(label, question))
        return found

    def _withheld(self, label: str | None, doubt: str) -> Conclusion:
        counts = self.groups[label].counts.tolist()
        return Conclusion(
            run=self.run.run,
            group=label,
            verdict=CONTINUE,
            winner=None,
            control=self.arms[self.question.control],
            message=f"Cannot tell: {doubt.removesuffix('.')}.",
            arms=[ArmDifference(arm, n, *[None] * 6) for arm, n in zip(self.arms, counts, strict=True)],
            approximate=False,
            decisions=0,
            more_decisions=None,
            starving=False,
            notes=[],
        )

    def _conclusion(self, label: str | None, question: Question) -> Conclusion:
        comparison, arms = self.groups[label], self.arms
        verdict = judge(comparison, question)
        goes_on = verdict.word == CONTINUE
        more = more_decisions(comparison, question, verdict) if goes_on else None
        slower = slowdown(comparison, question, verdict) if goes_on else None
        notes = wording.about_method(comparison, arms, self.unpaired)
        if slower:
            notes.insert(0, wording.about_starving(verdict, arms, slower, self.run.policy, self.run.source == "live"))
        elif more and more > FAR * comparison.blocks.rows > FAR * FEW and not question.margin:
            notes.insert(0, "The arms may be about equal. With a `margin`, the test can also end in no difference.")
        notes += wording.about_omissions(self.evidence, self.unrewarded)
        return Conclusion(
            run=self.run.run,
            group=label,
            verdict=verdict.word,
            winner=arms[verdict.leader] if verdict.word == WINNER else None,
            control=arms[question.control],
            message=wording.sentence(verdict, question, arms, more),
            arms=_rows(comparison, verdict.over_control, arms, question.control),
            approximate=comparison.method in (Method.APPROXIMATE, Method.BLOCKS),
            decisions=comparison.blocks.rows,
            more_decisions=more,
            starving=slower is not None,
            notes=notes,
        )


class Course(NamedTuple):
    """How a run came to its conclusion: after each number of `steps`, a row with each arm's difference and interval."""

    conclusion: Conclusion
    steps: Array
    estimate: Array
    low: Array
    high: Array


def course_of(store: Store, run: Run, control: str | None, margin: float | None, progress: Progress | None) -> Course:
    inquiry = Inquiry(store, run, control, margin)
    arms, steps, looks = len(inquiry.arms), [], []
    for step in inquiry.looks(min(LOOKS, CURVE_CELLS // arms)):
        gaps = inquiry.groups[None].against(inquiry.question.control, ALPHA / arms)
        steps.append(step)
        looks.append([gaps.estimate, gaps.low, gaps.high])
        if progress:
            progress(step, run.pulls)
    [conclusion] = inquiry.conclusions()
    figures: Array = np.array(looks)
    if not conclusion.decisions:
        figures[:] = np.nan
    elif inquiry.unpaired:  # the earlier looks relied on what turned out to be false
        figures[:-1] = np.nan
    return Course(conclusion, np.array(steps), *figures.transpose(1, 0, 2))


def conclude(
    store: Store,
    run: Run,
    *,
    control: str | None = None,
    margin: float | None = None,
    by: str | None = None,
    progress: Progress | None = None,
) -> list[Conclusion]:
    """One for each group, or just one."""
    inquiry = Inquiry(store, run, control, margin, by)
    for step in inquiry.looks(1 + run.pulls // 100_000 if progress else 1):
        if progress:
            progress(step, run.pulls)
    return inquiry.conclusions()


def _control(run: Run, arms: tuple[str, ...], name: str | None) -> int:
    if name is not None and str(name) not in arms:
        raise BanditlogError(f"run {run.run}: {unknown('arm', str(name), arms)}", code="unknown-arm")
    return 0 if name is None else arms.index(str(name))


def _margin(margin: float | None) -> float | None:
    given = CheckedValue(margin, "", "margin")
    if given and given.number() <= 0:
        given.expected("above 0")
    return given.number() if given else None


def _rows(comparison: Comparison, gaps: Gaps, arms: tuple[str, ...], control: int) -> list[ArmDifference]:
    """A lift needs rewards that are never negative. It is then at least -100%."""
    differences = np.array([gaps.estimate, gaps.low, gaps.high])
    lifts = np.maximum([gaps.sums.lift(each) for each in differences], -1)
    lifts[:, control] = 0
    if comparison.blocks.least.min() < 0:
        lifts[:] = np.nan
    figures = np.vstack([differences, lifts]).T.tolist()
    return [
        ArmDifference(arm, count, *(value if math.isfinite(value) else None for value in own))
        for arm, count, own in zip(arms, comparison.counts.tolist(), figures, strict=True)
    ]
