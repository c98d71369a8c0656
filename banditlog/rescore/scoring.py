"""What would another policy have earned? One pass over a run answers for all policies and groups."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, Unpack

import attrs

from banditlog.errors import BanditlogError
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import Evidence, LoggedRows
from banditlog.history.fit_checks import FitChecks
from banditlog.history.groups import Grouping
from banditlog.progress import Progress
from banditlog.rescore.checks import check_floor, check_rewards
from banditlog.rescore.omissions import with_omissions
from banditlog.rescore.reward_formula import RewardFormula
from banditlog.rescore.scorer import Scorer
from banditlog.rescore.scores import HeavyRow, Score, Settings
from banditlog.rescore.simulated import known_of
from banditlog.rescore.targets import FixedPolicy, target_of
from banditlog.spec import limits
from banditlog.spec.policy import Policy
from banditlog.spec.reading import CheckedValue
from banditlog.spec.run import RunSpec, range_from
from banditlog.stats.arm_means import ALPHA
from banditlog.store import stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run
from banditlog.text import natural_key

__all__ = ["HeavyRow", "RescoreOptions", "Score", "rescore"]


class RescoreOptions(TypedDict, total=False):
    reward: str | None  # a formula for another reward
    reward_range: Sequence[float] | None  # of that formula, or of a run that declared none
    by: str | None  # a context column to split by
    floor: float | None  # the least probability that the logger ever gave an arm on offer
    horizon: int | None  # the steps of a learner's episode; without it, a learner runs for as long as the log
    constant_means: bool | None  # no arm's mean moves, and the logger read no context; by default, if that is known
    progress: Progress | None


def rescore(store: Store, run: Run, policies: Sequence[Any], **options: Unpack[RescoreOptions]) -> list[Score]:
    """A score for each group and policy, in that order."""
    CheckedValue(options, "rescore").table(RescoreOptions.__annotations__)
    arms = stored_specs.arm_names(store, run)
    targets = _targets(policies, arms)
    by, text, progress = options.get("by"), options.get("reward"), options.get("progress")
    formula = RewardFormula(CheckedValue(text, "", "reward").text()) if text else None
    settings = _settings(run, stored_specs.spec_of(store, run), arms, options, formula, len(targets))
    reads_contexts = (
        formula is not None
        or settings.grouped
        or any(isinstance(target, FixedPolicy) and target.reads_context for target in targets)
        or (settings.constant_means and not settings.logger_known)
    )
    evidence = Evidence(store, run, contexts=reads_contexts)

    scorers: defaultdict[str | None, Scorer] = defaultdict(lambda: Scorer(targets, settings))
    fit = FitChecks(arms, by)

    def scored_rows() -> Iterator[tuple[LoggedRows, Contexts]]:
        for rows, contexts, is_warmup in evidence.with_warmup():
            if is_warmup:
                if settings.constant_means and not settings.grouped:
                    scorers[None].add_warmup(_with_reward(rows, contexts, formula, settings))
                continue
            rows = _with_reward(rows, contexts, formula, settings)
            if settings.floor:
                check_floor(rows, settings.floor)
            if rows.probabilities is None:
                fit.add(rows)
            yield rows, contexts
            if progress:
                progress(int(rows.step[-1]), run.pulls)

    grouping = Grouping(by)
    for rows, contexts in scored_rows():
        for group, members in grouping.split(contexts):
            own = rows[members]
            fit.add_to_group(group, own)
            scorers[group].add(own, contexts[members])
    grouping.check_found()

    misfit = fit.misfit(evidence.convertible)
    known = [{} if formula else known_of(evidence, target) for target in targets]
    warmup = 0 if settings.grouped else evidence.warmup
    groups = sorted(scorers, key=lambda group: natural_key(group or ""))
    scores = []
    for group in groups or [None]:  # a run without decisions still gets its verdicts
        for score, extra in zip(scorers[group].scores(misfit, warmup, progress), known, strict=True):
            scores.append(with_omissions(attrs.evolve(score, group=group, **extra), evidence))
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


def _settings(
    run: Run, spec: RunSpec, arms: tuple[str, ...], options: RescoreOptions, formula: RewardFormula | None, targets: int
) -> Settings:
    given = CheckedValue(options, "")
    own_range = None if formula else spec.reward_range
    reads_step = formula is not None and "step" in formula.names
    known_constant = spec.environment is not None and spec.environment.stationary and not reads_step
    return Settings(
        spec=spec,
        arms=arms,
        reward_range=range_from(given["reward_range"]) if given["reward_range"] else own_range,
        floor=given["floor"].number(1e-12, 1) if given["floor"] else None,
        horizon=given["horizon"].whole(1, limits.STEPS) if given["horizon"] else None,
        alpha=ALPHA / targets,
        repetition=run.repetition,
        decisions=run.pulls,
        grouped=options.get("by") is not None,
        own_rewards=formula is None,
        known_constant=known_constant,
        constant_means=given["constant_means"].otherwise(known_constant).flag(),
    )


def _with_reward(rows: LoggedRows, contexts: Contexts, formula: RewardFormula | None, settings: Settings) -> LoggedRows:
    """The rows under the reward that was asked for."""
    if formula:
        rows = attrs.evolve(rows, reward=formula(rows.reward, rows.action, contexts))
    check_rewards(rows, settings.reward_range)
    return rows
