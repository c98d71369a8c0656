"""Whether the figures amount to an estimate, in plain words: what they show, or why not and what would help."""

import math
from collections.abc import Iterator
from itertools import chain

import attrs

from banditlog.rescore.estimators import ImportanceEstimator
from banditlog.rescore.learners import ReplayEstimator
from banditlog.rescore.scores import Score, Settings
from banditlog.rescore.targets import FixedPolicy
from banditlog.stats.propensities import ROUNDING

HEAVY = 0.25  # of the total weight, in one row
UNREWARDED = 0.05  # of the decisions of an import
EXPLORE = "Log with an explore floor, as in thompson:explore=0.05."


def judged(estimator: ImportanceEstimator | ReplayEstimator, misfit: str | None) -> Score:
    """The score with its verdict. `misfit` is why the propensities do not hold for these rows, if they do not."""
    score, settings = estimator.score(), estimator.settings
    environment = settings.spec.environment
    drifting = isinstance(estimator, ReplayEstimator) and environment and not environment.stationary
    crossed = score.low is not None and score.high is not None and score.low > score.high
    if misfit or crossed or drifting:
        score = attrs.evolve(score, low=None, high=None, difference_low=None, difference_high=None)
    if isinstance(estimator, ImportanceEstimator):
        objections = _against_fixed(estimator, score)
    else:
        objections = _against_learner(estimator, score.kept)
    first_objection = next(chain(_against_any(estimator), objections), None)
    one_heavy_row = score.heaviest and score.heaviest[0].share > HEAVY
    reasons = []
    # Wrong propensities explain any other objection, unless one row is behind both.
    if first_objection and (not misfit or one_heavy_row):
        reasons.append(first_objection)
    if misfit:
        reasons.append(misfit)
    elif crossed:
        reasons.append("the bounds cross, so the propensities, the floor or the policy's probabilities are wrong.")
    if score.scored and not settings.reward_range:
        advice = "Declare one with `reward_range`"
        if environment:
            advice += " and keep them in it with a `reward` formula"
        reasons.append(f"without a range of the rewards no interval holds. {advice}.")
    if reasons:
        return attrs.evolve(score, verdict="Cannot tell: " + " Also, ".join(reasons))
    if isinstance(estimator, ReplayEstimator):
        score = attrs.evolve(score, estimate=settings.reward(estimator.earned / estimator.episodes))
        return attrs.evolve(score, verdict=" ".join(_on_learner(score, settings)))
    assert score.snips is not None and score.logged is not None
    score = attrs.evolve(score, estimate=score.snips, difference=score.snips - score.logged)
    return attrs.evolve(score, verdict=" ".join(_on_fixed(estimator, score)))


def _against_any(estimator: ImportanceEstimator | ReplayEstimator) -> Iterator[str]:
    if not estimator.count:
        unoffered = isinstance(estimator, ImportanceEstimator) and estimator.unoffered
        yield "its arms were never on offer." if unoffered else "there is no decision to score."
    if estimator.without_propensity:
        yield (
            f"{estimator.without_propensity:,} of {estimator.count:,} decisions have no propensity, and none is "
            "guessed. Log the probability of each chosen arm, and import it with `propensity`."
        )
    tolerated = UNREWARDED if isinstance(estimator, ImportanceEstimator) else 0
    if estimator.unrewarded > estimator.count * tolerated:
        yield (
            f"{estimator.unrewarded:,} of {estimator.count:,} decisions have no reward, and those that have one "
            "may be unlike them. If an empty reward means 0, import the log with `default_reward=0`."
        )


def _against_fixed(estimator: ImportanceEstimator, score: Score) -> Iterator[str]:
    assert score.mean_weight is not None
    if score.unsupported:
        why = "the logger was deterministic, so there is no overlap" if estimator.deterministic else "no overlap"
        yield f"{why}: {_percent(score.unsupported)} of this policy's choices had no chance of being logged. {EXPLORE}"
    if score.snips is None:
        yield f"no overlap: the logger never chose what this policy does. {EXPLORE}"
    if score.heaviest and score.heaviest[0].share > HEAVY:
        row = score.heaviest[0]
        yield (
            f"one row carries the estimate: step {row.step} (arm {row.arm!r}, propensity {row.propensity:.3g}) has "
            f"{_percent(row.share)} of the weight. Check that row; more decisions or a higher explore floor would help."
        )
    # Under overlap the weights average 1. What they lack is the part of the policy that the log has not seen.
    lacking, unseen = 1 - score.mean_weight, estimator.unseen()
    if not estimator.settings.logger_known and 0 < unseen.sum() < 2 * lacking:
        yield f"no overlap: the logger never chose arm {estimator.settings.arms[unseen.argmax()]!r}. {EXPLORE}"
    noise = math.sqrt(max(0, estimator.squares - estimator.weight**2 / estimator.count)) / estimator.size
    if lacking > ROUNDING + 4 * noise:
        yield (
            f"too little overlap: the weights average {score.mean_weight:.2g}, not 1, so the log has not seen about "
            f"{_percent(lacking)} of what this policy does. {EXPLORE}"
        )


def _against_learner(estimator: ReplayEstimator, kept: int | None) -> Iterator[str]:
    environment = estimator.settings.spec.environment
    if estimator.thinned:
        yield "the logger dropped some decisions, so a learner cannot be replayed. Score a fixed policy instead."
    if estimator.floorless:
        yield "replaying a learner on this log needs the least probability that any arm had. Declare it with `floor`."
    if environment and not environment.stationary:
        yield "the true means drift, and a replay needs them to stay as they are. Simulate this policy instead."
    if not estimator.episodes and estimator.without_overlap > estimator.count / 2:
        share = estimator.without_overlap / estimator.count
        yield (
            f"no overlap: in {_percent(share)} of the decisions some arm had no chance, as under "
            f"a deterministic logger, so the replay kept only {kept:,} events. {EXPLORE}"
        )
    if kept is not None and not estimator.episodes:
        yield (
            f"the replay kept {kept:,} events, too few for one episode of {estimator.settings.horizon:,} steps. "
            "A shorter `horizon`, more decisions or a higher explore floor would help."
        )


def _on_fixed(estimator: ImportanceEstimator, score: Score) -> Iterator[str]:
    assert score.difference_low is not None and score.difference_high is not None
    if score.difference_low > 0:
        yield "Better than the logged policy."
    elif score.difference_high < 0:
        yield "Worse than the logged policy."
    else:
        yield "Not shown to differ from the logged policy."
    if _wide(score, estimator.settings):
        yield f"The interval is wide because {' and '.join(_widening(estimator, score))}."
    if estimator.unrewarded:
        yield f"The estimate leaves out {estimator.unrewarded:,} decision(s) without a reward; the interval does not."
    if estimator.unoffered:
        yield f"It leaves out {estimator.unoffered:,} decision(s) at which its arms were not on offer."
    settings = estimator.settings
    if (not settings.logger_known or estimator.target.column) and not settings.floor:
        yield f"Overlap is assumed for {_arms_used(estimator.target, settings.arms)}."


def _arms_used(target: FixedPolicy, arms: tuple[str, ...]) -> str:
    used = [] if target.weights is None else [repr(arms[action]) for action in target.weights.nonzero()[0]]
    if len(used) == len(arms):
        return f"all {len(arms):,} arms"
    if 0 < len(used) < 6:
        return f"arm {', '.join(used)}"
    return "all its arms"


def _widening(estimator: ImportanceEstimator, score: Score) -> Iterator[str]:
    assert score.ess and score.estimate is not None and score.low is not None and score.high is not None
    if score.ess < score.scored / 2:
        yield f"the logger seldom chose as this policy does ({score.scored:,} decisions count as {score.ess:,.0f})"
    else:
        yield f"{score.scored:,} decisions are few for rewards like these"
    if not estimator.value.safe.any() and score.high - score.estimate > 3 * (score.estimate - score.low):
        declare = "" if estimator.settings.logger_known else " (declare one with `floor`)"
        yield f"no known floor under its probabilities holds the upper end down{declare}"


def _on_learner(score: Score, settings: Settings) -> Iterator[str]:
    yield (
        f"The mean over its first {score.horizon:,} steps, from {score.episodes:,} episode(s); the replay kept "
        f"{score.kept:,} of {score.scored:,} events."
    )
    if _wide(score, settings):
        yield "The interval is wide because the episodes are few; a shorter `horizon` gives more."
    if not settings.spec.environment:
        yield "It assumes that the arms' means do not drift."


def _wide(score: Score, settings: Settings) -> bool:
    """Whether the interval spans half of the way from the estimate to the nearer end of the range."""
    assert score.estimate is not None and score.low is not None and score.high is not None
    to_nearer_end = min(score.estimate - settings.reward(0), settings.reward(1) - score.estimate)
    return score.high - score.low > to_nearer_end / 2


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
