"""Can we stop, who won, and by how much over the control?"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import attrs
import numpy as np

from banditlog.analysis import layouts, wording
from banditlog.analysis.comparison import MOST_PAIRED, Comparison, Gaps
from banditlog.analysis.doubts import Doubts
from banditlog.analysis.exploring import ExploringRows
from banditlog.analysis.verdict import CONTINUE, WINNER, Question, Verdict, judge, more_decisions, roughly, slowdown
from banditlog.display.layout import Layout
from banditlog.display.results import Shown, Table, frame_row
from banditlog.errors import BanditlogError, first_few, unknown
from banditlog.events import Array
from banditlog.history.blanks import about_late_reports, about_unsettled, first_unsettled, settled_part
from banditlog.history.context_use import ContextUse
from banditlog.history.evidence import Evidence, LoggedRows
from banditlog.history.groups import Grouping
from banditlog.progress import Progress
from banditlog.spec.reading import CheckedValue
from banditlog.stats.arm_means import ALPHA
from banditlog.store import changes, stored_specs, times
from banditlog.store.connection import Store
from banditlog.store.runs import Run
from banditlog.text import natural_key

PAIRED_CELLS = 200_000  # groups times pairs of arms; further groups are compared within blocks
LOOKS, CURVE_CELLS = 100, 500_000  # points of a course, and those times the arms
FAR = 10  # times the decisions so far
ENDLESS = 100  # times the decisions so far; so long a forecast says only that the estimate is near 0
FEW = 1_000  # decisions, which say nothing of whether arms are about equal
IN_FLIGHT = 100  # decisions, whose rewards may just be on their way
LEVEL_KNOWN = 30  # rewards of two arms that are not 0; the interval of a lift takes their level as known
TOO_SOON = 100  # decisions, whose split says nothing of the policy
RECENT = 0.8  # of the run, from where on its allocation counts as the present one
ONLY_PENDING = "The control is retired, so only decisions that do not count yet can still show that an arm beats it."


@frame_row()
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


@frame_row(without=("arms", "notes"))
@attrs.frozen(repr=False)
class Conclusion(Shown):
    """`verdict` is "winner", "no difference" or "continue". `message` says it in a sentence, and `notes` add to that.

    The `leader` is the winner, or the arm nearest to that, and is None where nothing can be told. It rests on so many
    `decisions`. While it is "continue", `more_decisions` is about how many it will take, if that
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
    leader: str | None

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "arms", Table(self.arms, partial(layouts.differences, control=self.control)))

    def layout(self) -> Layout:
        return layouts.conclusions([self], by=None if self.group is None else "group")


class Outlook(NamedTuple):
    """Of a test that goes on. An `obstacle` is a sentence on why more decisions will not help."""

    more: int | None = None
    starving: bool = False
    note: str | None = None
    obstacle: str | None = None


class Inquiry:
    """A reading of a run, which leaves a `Comparison` for each group."""

    def __init__(
        self, store: Store, run: Run, control: str | None = None, margin: float | None = None, by: str | None = None
    ) -> None:
        self._store, self._by = store, by
        self.arms = arms = stored_specs.arm_names(store, run)
        self._unsettled = first_unsettled(store, run, stored_specs.spec_of(store, run))
        self.run = run = settled_part(store, run, self._unsettled)
        self.evidence = evidence = Evidence(store, run, contexts=by is not None, tables=len(arms) <= MOST_PAIRED)
        self._periods = list(changes.lineups(store, run, evidence.spec))
        lineup = self._periods[-1].lineup
        self.question = Question(
            control=_control(run, arms, control),
            in_use=np.array([arm not in lineup.retired for arm in arms]),
            margin=_margin(margin, evidence.spec.reward_range),
            alpha=ALPHA,
        )
        if not np.delete(self.question.in_use, self.question.control).any():
            message = f"run {run.run} has no arm in use beside the control, {arms[self.question.control]!r}"
            raise BanditlogError(message, code="one-arm")
        self._timed = times.has_times(store, run.run)
        self.groups: dict[str | None, Comparison] = defaultdict(self._new_comparison)
        self.unrewarded = 0
        self.doubts = Doubts(store, run, arms, by)
        self._use = use = ContextUse(store, run)
        self._exploring = ExploringRows(use, by, run.repetition) if use.confounds(by) else None
        self._rewards: dict[str | None, Array] = defaultdict(lambda: np.zeros(len(arms)))  # fair or not

    @property
    def lacks_fair_part(self) -> bool:
        """Whether every decision was made by a policy that read a context and explored no fixed share."""
        return bool(self._exploring and not self._exploring.shares.any())

    def _new_comparison(self, weighted: bool = False) -> Comparison:
        spec, arms = self.evidence.spec, len(self.arms)
        return Comparison(
            spec,
            arms,
            paired=not weighted and len(self.groups) * arms * arms < PAIRED_CELLS,
            may_be_sorted=spec.is_imported and not self._timed,
            recent=int(RECENT * self.run.pulls),
            weighted=weighted,
        )

    def looks(self, count: int = 1) -> Iterator[int]:
        """Read the run, and pause after each of about `count` equal parts of it, with the step that comes next.

        An import that turns out to need its propensities as weights is then read again, with the same pauses.
        """
        is_imported, doubts = self.evidence.spec.is_imported, self.doubts
        yield from self._read(count, with_doubts=is_imported)
        if is_imported:
            doubts.settle(self.groups)
        if doubts.weighted:
            self.groups.update({label: self._new_comparison(label in doubts.weighted) for label in self.groups})
            yield from self._read(count, with_doubts=False)
        if doubts.unpaired:
            for comparison in self.groups.values():
                comparison.pairs = None
        yield self.run.pulls - self.evidence.unscored

    def _read(self, count: int, with_doubts: bool) -> Iterator[int]:
        grouping = Grouping(self._by, len(self.arms), self._use.as_read(self._by))
        pauses = np.linspace(0, self.run.pulls, count + 1).astype(int)[1:-1]
        step = self.unrewarded = 0
        for rows, contexts in self.evidence:
            groups = self._fair_groups(rows, grouping.split(contexts))
            stop = int(rows.step[-1]) + 1
            for pause in pauses[(pauses > step) & (pauses <= stop)].tolist():
                self._add(groups, range(step, pause))
                step = pause
                yield pause
            self._add(groups, range(step, stop))
            step = stop
            self.unrewarded += int(np.isnan(rows.reward).sum())
            if with_doubts:
                self.doubts.add(rows, groups, is_paired=all(each.pairs for each in self.groups.values()))
        grouping.check_found()

    def _fair_groups(
        self, rows: LoggedRows, split: Iterator[tuple[str | None, Array]]
    ) -> list[tuple[str | None, LoggedRows]]:
        if not self._exploring:
            return [(label, rows[positions]) for label, positions in split]
        groups, (rows, is_fair) = [], self._exploring.among(rows)
        for label, positions in split:
            self._rewards[label] += np.bincount(rows.action[positions], minlength=len(self.arms))
            groups.append((label, rows[positions[is_fair[positions]]]))
        return groups

    def _add(self, groups: list[tuple[str | None, LoggedRows]], steps: range) -> None:
        """Only an import's times are read, since other runs are in the order of their decisions."""
        time = None
        if steps and self._timed and self.evidence.spec.is_imported:
            time = times.times_of(self._store, self.run.run, np.arange(steps.start, steps.stop))
        for label, rows in groups:
            within = np.arange(*rows.step.searchsorted([steps.start, steps.stop]))
            rewarded = within[~np.isnan(rows.reward[within])]
            if len(rewarded):
                self.groups[label].add(
                    rows[rewarded], None if time is None else time[rows.step[rewarded] - steps.start]
                )

    def conclusions(self) -> list[Conclusion]:
        """Once the run is read. The groups share the chance of a false winner."""
        labels = sorted(self.groups.keys() | self._rewards.keys(), key=lambda label: natural_key(label or "")) or [None]
        question = self.question._replace(alpha=ALPHA / len(labels))
        if self.lacks_fair_part:
            notes = wording.about_no_fair_part(self._use)
            return [attrs.evolve(self._withheld(label, wording.NO_FAIR_PART), notes=notes) for label in labels]
        found = []
        for label in labels:
            doubt = about_unsettled(0) if self._unsettled == 0 else self.doubts.findings.get(label)
            found.append(self._withheld(label, doubt) if doubt else self._conclusion(label, question))
        return found

    def _withheld(self, label: str | None, doubt: str) -> Conclusion:
        counts = map(round, self._rewards.get(label, self.groups[label].counts).tolist())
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
            leader=None,
        )

    def _conclusion(self, label: str | None, question: Question) -> Conclusion:
        comparison, arms = self.groups[label], self.arms
        verdict = judge(comparison, question)
        if verdict.reversal:
            return self._withheld(label, wording.about_reversal(verdict.reversal, arms, comparison))
        outlook = self._outlook(comparison, question, verdict) if verdict.word == CONTINUE else Outlook()
        notes = [outlook.note] if outlook.note else wording.about_margin(verdict, question, arms)
        notes += _about_retired(question, arms)
        if self._exploring:
            notes += wording.about_fair_part(self._use, comparison.decisions, round(self._rewards[label].sum()))
        notes += wording.about_method(comparison, arms, question, self.doubts.unpaired)
        notes += self.doubts.notes.get(label, [])
        notes += wording.about_omissions(self.evidence, self.unrewarded, self._unsettled)
        notes += about_late_reports(self.evidence.store, self.run)
        return Conclusion(
            run=self.run.run,
            group=label,
            verdict=verdict.word,
            winner=arms[verdict.leader] if verdict.word == WINNER else None,
            control=arms[question.control],
            message=outlook.obstacle or wording.sentence(verdict, question, arms, outlook.more),
            arms=_rows(comparison, verdict.over_control, arms, question.control),
            approximate=comparison.is_approximate,
            decisions=comparison.decisions,
            more_decisions=outlook.more,
            starving=outlook.starving,
            notes=notes,
            leader=arms[verdict.leader] if comparison.decisions else None,
        )

    def _outlook(self, comparison: Comparison, question: Question, verdict: Verdict) -> Outlook:
        evidence, decisions, is_live = self.evidence, comparison.decisions, self.run.source == "live"
        lacks_control = _needs_retired_control(verdict, question)
        if lacks_control and not self._control_may_be_pending():
            return Outlook(obstacle=_without_control(verdict, question, self.arms))
        more = more_decisions(comparison, question, verdict)
        if self._exploring:
            share = self._exploring.shares[-1]
            if not share:
                return Outlook(note=wording.NO_LONGER_FAIR)
            more = more and roughly(more / share)
            decisions = round(decisions / share)
        if (
            is_live
            and not evidence.spec.waits
            and evidence.unscored > max(min(more or decisions, decisions), IN_FLIGHT)
        ):
            return Outlook(obstacle=wording.held_up(evidence))
        if lacks_control:
            return Outlook(note=f"{ONLY_PENDING} {_way_out(question)}")
        for arm in (verdict.rival, verdict.leader):
            if comparison.is_dropped(arm):
                return Outlook(note=wording.about_dropped(self.arms[arm]))
        is_far = more is not None and decisions > FEW and more > FAR * decisions
        if is_far and more and more > ENDLESS * decisions:
            more = None
        if decisions >= TOO_SOON and (slower := slowdown(comparison, question, verdict)):
            note = wording.about_starving(verdict, self.arms, slower, self.run.policy, is_live)
            return Outlook(more, starving=True, note=note)
        if is_far and not question.margin and not math.isnan(verdict.over_leader.high[verdict.rival]):
            return Outlook(more, note=wording.ABOUT_EQUAL)
        return Outlook(more)

    def _control_may_be_pending(self) -> bool:
        """Whether the control was still in use at a step that does not count yet."""
        control, first_open = self.arms[self.question.control], self.evidence.open
        if first_open is None:
            return False
        return any(
            control not in period.lineup.retired and following.step > first_open
            for period, following in pairwise(self._periods)
        )


def _needs_retired_control(verdict: Verdict, question: Question) -> bool:
    """Whether a verdict for the leader waits for a comparison with a control that gets no more traffic."""
    control, gaps = question.control, verdict.over_leader
    is_beaten = gaps.high[control] < 0
    is_tied = question.margin and max(gaps.high[control], -gaps.low[control]) < question.margin
    return not (question.in_use[control] or is_beaten or is_tied)


def _without_control(verdict: Verdict, question: Question, arms: tuple[str, ...]) -> str:
    return (
        f"Cannot tell: the control, arm {arms[question.control]!r}, is retired, so more decisions will not show that "
        f"arm {arms[verdict.leader]!r} beats it. {_way_out(question)}"
    )


def _way_out(question: Question) -> str:
    remedy = "To go on, add the control again with 'banditlog arms'"
    if np.count_nonzero(question.in_use) < 2:
        return f"{remedy}."
    return f"{remedy}, or give 'banditlog conclude' an arm in use as its `control`."


def _about_retired(question: Question, arms: tuple[str, ...]) -> list[str]:
    """A retired arm keeps its row, and may look better there than the winner."""
    retired = [repr(arms[arm]) for arm in np.flatnonzero(~question.in_use) if arm != question.control]
    return [f"A retired arm cannot win, and need not be beaten: {first_few(retired)}."] if retired else []


class Course(NamedTuple):
    """The way to a conclusion: after each number of `decisions`, a row with each arm's difference and interval."""

    conclusion: Conclusion
    rival: str | None  # the arm that the leader leads by least
    decisions: Array
    estimate: Array
    low: Array
    high: Array


def course_of(store: Store, run: Run, control: str | None, margin: float | None, progress: Progress | None) -> Course:
    inquiry = Inquiry(store, run, control, margin)
    arms, looks, decisions = len(inquiry.arms), {}, {}
    for step in inquiry.looks(min(LOOKS, CURVE_CELLS // arms)):
        comparison = inquiry.groups[None]
        gaps = comparison.against(inquiry.question.control, ALPHA / arms)
        looks[step] = [gaps.estimate, gaps.low, gaps.high]
        decisions[step] = comparison.decisions if inquiry.evidence.spec.is_imported else step
        if progress:
            progress(step, run.pulls)
    [conclusion] = inquiry.conclusions()
    figures: Array = np.array(list(looks.values()))
    if not conclusion.decisions:
        figures[:] = np.nan
    elif inquiry.doubts.spoils_earlier_looks:
        figures[:-1] = np.nan
    rival = inquiry.arms[judge(inquiry.groups[None], inquiry.question).rival] if conclusion.leader else None
    return Course(conclusion, rival, np.array(list(decisions.values())), *figures.transpose(1, 0, 2))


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
    if name is not None:
        if str(name) not in arms:
            raise BanditlogError(f"run {run.run}: {unknown('arm', str(name), arms)}", code="unknown-arm")
        return arms.index(str(name))
    names = [arm.casefold() for arm in arms] if run.source == "imported" else []  # which come in order of name
    return names.index("control") if "control" in names else 0


def _margin(margin: float | None, reward_range: tuple[float, float] | None) -> float | None:
    given = CheckedValue(margin, "", "margin")
    if not given:
        return None
    if given.number() <= 0:
        given.expected("above 0")
    if reward_range and given.number() >= (span := reward_range[1] - reward_range[0]):
        given.refuse(
            f"no two arms can differ by over {span:g}; it is in units of reward, so 0.01 is one percentage point"
        )
    return given.number()


def _rows(comparison: Comparison, gaps: Gaps, arms: tuple[str, ...], control: int) -> list[ArmDifference]:
    """A lift needs rewards that are never negative. It is then at least -100%, so that alone is no interval."""
    differences = np.array([gaps.estimate, gaps.low, gaps.high])
    lifts = np.maximum([gaps.sums.lift(each) for each in differences], -1)
    lifts[1, (lifts[1] == -1) & np.isnan(lifts[2])] = np.nan
    if not comparison.blocks.not_zero[control]:  # only the interval can tell of a share of nothing
        lifts[0] = np.nan
    not_zero = comparison.blocks.not_zero
    lifts[1:, (not_zero + not_zero[control] < LEVEL_KNOWN) | (comparison.counts[control] == 0)] = np.nan
    lifts[:, control] = 0
    if comparison.blocks.least.min() < 0:
        lifts[:] = np.nan
    figures = np.vstack([differences, lifts]).T.tolist()
    return [
        ArmDifference(arm, round(count), *(value if math.isfinite(value) else None for value in own))
        for arm, count, own in zip(arms, comparison.counts.tolist(), figures, strict=True)
    ]
