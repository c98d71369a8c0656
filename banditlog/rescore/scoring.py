"""What would another policy have earned? One pass over a run answers for all policies and groups."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import attrs
import numpy as np

from banditlog.engine.environment import true_means
from banditlog.errors import BanditlogError, brief, unknown
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import Evidence, LoggedRows
from banditlog.progress import Progress
from banditlog.rescore.estimators import ImportanceEstimator
from banditlog.rescore.learners import ReplayEstimator, on_same_luck
from banditlog.rescore.reward_formula import RewardFormula
from banditlog.rescore.scores import HeavyRow, Score, Settings
from banditlog.rescore.targets import FixedPolicy, target_of
from banditlog.rescore.verdicts import judged
from banditlog.spec import limits
from banditlog.spec.policy import Policy
from banditlog.spec.reading import CheckedValue
from banditlog.spec.run import range_from
from banditlog.stats.arm_means import ALPHA
from banditlog.stats.propensities import FALSE_ALARMS, ROUNDING, PropensityCheck
from banditlog.store import stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run
from banditlog.text import natural_key

__all__ = ["HeavyRow", "RescoreOptions", "Score", "rescore"]

GROUPS = 1_000
LABELS_LENGTH = 4_000_000  # characters in the names of all groups
CHANNELS = 256  # for the arms, in the check of one group


class RescoreOptions(TypedDict, total=False):
    reward: str | None  # a formula for another reward
    reward_range: Sequence[float] | None  # of that formula, or of a run that declared none
    by: str | None  # a context column to split by
    floor: float | None  # the least probability that the logger ever gave an arm on offer
    horizon: int | None  # the steps of a learner's episode
    progress: Progress | None


def rescore(store: Store, run: Run, policies: Sequence[Any], **options: Unpack[RescoreOptions]) -> list[Score]:
    """A score for each group and policy, in that order."""
    CheckedValue(options, "rescore").table(RescoreOptions.__annotations__)
    arms = stored_specs.arm_names(store, run)
    targets = _targets(policies, arms)
    by = options.get("by")
    target_columns = [target.column for target in targets if isinstance(target, FixedPolicy)]
    reads_contexts = any(each is not None for each in (options.get("reward"), by, *target_columns))
    evidence = Evidence(store, run, contexts=reads_contexts)
    settings = _settings(evidence, options, len(targets))

    def new_estimator(target: FixedPolicy | Policy) -> ImportanceEstimator | ReplayEstimator:
        if isinstance(target, FixedPolicy):
            return ImportanceEstimator(target, settings)
        return ReplayEstimator(target, settings, run.repetition)

    estimators: defaultdict[str | None, list[ImportanceEstimator | ReplayEstimator]]
    estimators = defaultdict(lambda: [new_estimator(target) for target in targets])
    check = PropensityCheck(evidence.arms)
    checks: defaultdict[str, PropensityCheck] = defaultdict(lambda: PropensityCheck(evidence.arms, CHANNELS))
    for group, rows, contexts in _groups(_checked(evidence, settings, check, options), by):
        if group is not None:
            checks[group].add(rows.step, rows.action, rows.propensity, rows.choices)
        for estimator in estimators[group]:
            estimator.add(rows, contexts)
    misfit = _misfit(check, checks, by)
    known = [{} if options.get("reward") else _known(evidence, target) for target in targets]
    groups = sorted(estimators, key=lambda group: natural_key(group or "")) or [
        None
    ]  # a run without decisions still gets its verdicts
    scores = []
    for group in groups:
        for estimator, extra in zip(estimators[group], known, strict=True):
            score = attrs.evolve(judged(estimator, misfit), group=group, **extra)
            scores.append(_with_omissions(score, evidence))
    return scores


def _targets(policies: Sequence[Any], arms: tuple[str, ...]) -> list[FixedPolicy | Policy]:
    """Each of `policies` is one policy or a list of them."""
    targets = []
    for given in policies:
        listed = given if isinstance(given, list | tuple) else [given]
        targets += [target_of(each, arms) for each in listed]
    if not targets:
        raise BanditlogError("name a policy to score, such as uniform, always:ARM or thompson")
    return targets


def _settings(evidence: Evidence, options: RescoreOptions, targets: int) -> Settings:
    given, spec = CheckedValue(options, ""), evidence.spec
    own_range = None if options.get("reward") else spec.reward_range
    reward_range = range_from(given["reward_range"]) if given["reward_range"] else own_range
    floor = given["floor"].number(1e-12, 1) if given["floor"] else None
    # A power of ten that leaves a uniform log some hundred episodes. It must not depend on the rewards.
    kept = evidence.run.pulls * (floor or 1 / len(evidence.arms))
    usual = 10 ** int(math.log10(max(kept / 100, 100)))
    horizon = given["horizon"].otherwise(usual).whole(1, limits.STEPS)
    return Settings(
        spec=spec, arms=evidence.arms, reward_range=reward_range, floor=floor, horizon=horizon, alpha=ALPHA / targets
    )


def _checked(
    evidence: Evidence, settings: Settings, check: PropensityCheck, options: RescoreOptions
) -> Iterator[tuple[LoggedRows, Contexts]]:
    """The rows under the reward that was asked for. What contradicts a declared range or floor is refused."""
    text = options.get("reward")
    formula = RewardFormula(CheckedValue(text, "", "reward").text()) if text else None
    low, high = settings.reward_range or (-limits.MAGNITUDE, limits.MAGNITUDE)
    for rows, contexts in evidence:
        if formula:
            rows = attrs.evolve(rows, reward=formula(rows.reward, rows.action, contexts))
        slack = 1e-12 * (high - low)  # a formula rounds
        outside = (rows.reward < low - slack) | (rows.reward > high + slack)
        if outside.any():
            row = outside.argmax()
            raise BanditlogError(
                f"step {rows.step[row]}: the reward {rows.reward[row]:g} is outside the range {low:g} to {high:g}",
                code="reward-out-of-range",
            )
        if settings.floor:
            _check_floor(rows, settings.floor)
        if rows.probabilities is None:
            check.add(rows.step, rows.action, rows.propensity, rows.choices)
        yield rows, contexts
        if progress := options.get("progress"):
            progress(int(rows.step[-1]), evidence.run.pulls)


def _check_floor(rows: LoggedRows, floor: float) -> None:
    """No arm had less than the floor: not the chosen one, and not the others, who share what it leaves."""
    others = rows.choices - 1
    left = np.where(others, (1 - rows.propensity) / np.maximum(others, 1), 1)
    least = rows.propensity
    if rows.probabilities is not None:
        least = rows.probabilities.min(axis=1, where=rows.offers[rows.offer], initial=1)
    below = (least < floor * (1 - 1e-9)) | (left < floor * (1 - 4 * ROUNDING))
    if below.any():
        row = below.argmax()
        raise BanditlogError(
            f"step {rows.step[row]}: an arm had a probability of at most {min(least[row], left[row]):.10g}, "
            f"so {floor:.10g} is not a floor",
            code="not-a-floor",
        )


def _groups(
    parts: Iterator[tuple[LoggedRows, Contexts]], by: str | None
) -> Iterator[tuple[str | None, LoggedRows, Contexts]]:
    """Split each part by the values of a context column. Without one, all rows are in the group None."""
    if by is None:
        for rows, contexts in parts:
            yield None, rows, contexts
        return
    groups: set[str] = set()
    columns: dict[str, Any] = {}
    for rows, contexts in parts:
        members = defaultdict(list)
        for row, label in enumerate(contexts.labels(by)):
            members[label].append(row)
        groups.update(members)
        columns = columns or contexts.tables[0]
        if len(groups) > GROUPS:
            raise BanditlogError(
                f"column {brief(by)} has over {GROUPS:,} values; split by one that has fewer", code="too-large"
            )
        if sum(map(len, groups)) > LABELS_LENGTH:
            raise BanditlogError(
                f"column {brief(by)} has values too long to name groups; split by another", code="too-large"
            )
        for label, listed in members.items():
            positions = np.array(listed)
            yield label, rows[positions], contexts[positions]
    if groups == {""}:
        raise BanditlogError(unknown("context column", by, columns), code="unknown-column")


def _misfit(whole: PropensityCheck, groups: Mapping[str, PropensityCheck], by: str | None) -> str | None:
    """True propensities also hold within each group of a column that was known before the choice.

    One group in which they fail condemns the column, and so the groups that are too small to show it too.
    """
    if finding := whole.finding():
        _, message = finding
        return f"{message}. Each must be the probability that the chosen arm had."
    if len(groups) < 2:
        return None
    # A third of the false alarms each for the groups' bets, for their guesses, and for those guesses together.
    alarm = -math.log(FALSE_ALARMS)
    guesses = {group: check.foresight() for group, check in groups.items()}
    excesses = {group: max(check.excess().max(), guesses[group] - alarm) for group, check in groups.items()}
    group = max(excesses, key=lambda each: (excesses[each], each))
    worst_alone = excesses[group] - math.log(len(groups))
    together = sum(guesses.values()) - alarm
    if max(worst_alone, together) < math.log(3):
        return None
    return (
        f"column {brief(by)} depends on the chosen arm, or the propensities do not allow for it: in group "
        f"{brief(group)} the arms do not come up as they say. Split by a column that was known before the choice."
    )


def _known(evidence: Evidence, target: FixedPolicy | Policy) -> dict[str, Any]:
    """What a simulation knows beyond its log."""
    spec, run = evidence.spec, evidence.run
    if not spec.environment:
        return {}
    if isinstance(target, Policy):
        return {"same_luck": on_same_luck(spec, run.repetition, target)}
    start, stop = evidence.warmup, run.pulls - evidence.unscored
    if target.weights is None or start >= stop:
        return {}
    return {"truth": float(target.weights @ true_means(spec.environment, spec.seed, run.repetition, start, stop))}


def _with_omissions(score: Score, evidence: Evidence) -> Score:
    verdict = score.verdict
    if evidence.unscored:
        verdict += " " + _on_open_decision(evidence)
    return attrs.evolve(
        score, verdict=verdict, warmup=evidence.warmup, overrides=evidence.overrides, unscored=evidence.unscored
    )


def _on_open_decision(evidence: Evidence) -> str:
    """Say which decision stopped the scoring, and how to close it."""
    awaits = f"Step {evidence.open} still awaits its reward"
    leaves = f"which leaves {evidence.unscored:,} decision(s) unscored"
    if evidence.spec.environment:
        return f"{awaits}, {leaves}."
    # The key itself is not given, because it may name a person and verdicts go into reports.
    key = f"'banditlog events {evidence.run.run}' with `first={evidence.open}` and `limit=1` shows its key"
    if evidence.spec.wait is not None:
        return f"{awaits} ({key}), {leaves}; 'banditlog expire' closes those whose time is up."
    return (
        f"{awaits} ({key}), {leaves}. This run waits for ever, so report that reward with 'banditlog reward'; "
        "in a run started with a waiting time (`wait`), a lost one gets the default."
    )
