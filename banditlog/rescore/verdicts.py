"""Whether the figures amount to an estimate, in plain words: what they show, or why not and what would help."""

import math
from collections.abc import Iterator
from itertools import chain, islice

import attrs

from banditlog.rescore.estimators import Weighing
from banditlog.rescore.learners import Replay
from banditlog.rescore.scores import Score, Terms
from banditlog.stats.propensities import ROUNDING

HEAVY = 0.25  # of the total weight, in one row
UNREWARDED = 0.05  # of the decisions of an import
EXPLORE = "Log with an explore floor, as in thompson:explore=0.05."


def judged(tally: Weighing | Replay, misfit: str | None) -> Score:
    """The score with its verdict. `misfit` is why the propensities do not hold for these rows, if they do not."""
    score, terms = tally.score(), tally.terms
    world = terms.spec.environment
    drifting = isinstance(tally, Replay) and world and not world.stationary
    crossed = score.low is not None and score.high is not None and score.low > score.high
    if misfit or crossed or drifting:
        score = attrs.evolve(score, low=None, high=None, difference_low=None, difference_high=None)
    own = _fixed(tally, score) if isinstance(tally, Weighing) else _learner(tally, score.kept)
    reasons = list(islice(chain(_unusable(tally), own), 1))
    if misfit:  # which explains any other reason, unless one row is behind both
        reasons = reasons * bool(score.heaviest and score.heaviest[0].share > HEAVY)
        reasons.append(misfit)
    elif crossed:
        reasons.append("the bounds cross, so the propensities, the floor or the policy's probabilities are wrong.")
    if score.scored and not terms.reward_range:
        clip = " and keep them in it with a --reward formula" * bool(world)
        reasons.append(f"without a range of the rewards no interval holds. Declare one with --reward-range{clip}.")
    if reasons:
        return attrs.evolve(score, verdict="Cannot tell: " + " Also, ".join(reasons))
    if isinstance(tally, Replay):
        score = attrs.evolve(score, estimate=terms.reward(tally.earned / tally.episodes))
        return attrs.evolve(score, verdict=" ".join(_on_learner(score, terms)))
    assert score.snips is not None and score.logged is not None
    score = attrs.evolve(score, estimate=score.snips, difference=score.snips - score.logged)
    return attrs.evolve(score, verdict=" ".join(_on_fixed(tally, score)))


def _unusable(tally: Weighing | Replay) -> Iterator[str]:
    if not tally.count:
        unoffered = isinstance(tally, Weighing) and tally.unoffered
        yield "its arms were never on offer." if unoffered else "there is no decision to score."
    if tally.blind:
        yield (
            f"{tally.blind:,} of {tally.count:,} decisions have no propensity, and none is guessed. "
            "Log the probability of each chosen arm, and import it with --propensity."
        )
    if tally.unrewarded > tally.count * (UNREWARDED if isinstance(tally, Weighing) else 0):
        yield (
            f"{tally.unrewarded:,} of {tally.count:,} decisions have no reward, and those that have one may be unlike "
            "them. If an empty reward means 0, import the log with --default-reward 0."
        )


def _fixed(tally: Weighing, score: Score) -> Iterator[str]:
    assert score.mean_weight is not None
    if score.unsupported:
        why = "the logger was deterministic, so there is no overlap" if tally.certain else "no overlap"
        yield f"{why}: {_percent(score.unsupported)} of this policy's choices had no chance of being logged. {EXPLORE}"
    if score.snips is None:
        yield f"no overlap: the logger never chose what this policy does. {EXPLORE}"
    if score.heaviest and (row := score.heaviest[0]).share > HEAVY:
        yield (
            f"one row carries the estimate: step {row.step} (arm {row.arm!r}, propensity {row.propensity:.3g}) has "
            f"{_percent(row.share)} of the weight. Check that row; more decisions or a higher explore floor would help."
        )
    # Under overlap the weights average 1. What they lack is the part of the policy that the log has not seen.
    lacking, unseen = 1 - score.mean_weight, tally.unseen()
    if tally.terms.spec.source == "imported" and 0 < unseen.sum() < 2 * lacking:
        yield f"no overlap: the logger never chose arm {tally.terms.arms[unseen.argmax()]!r}. {EXPLORE}"
    noise = math.sqrt(max(0, tally.squares - tally.weight**2 / tally.count)) / tally.size
    if lacking > ROUNDING + 4 * noise:
        yield (
            f"too little overlap: the weights average {score.mean_weight:.2g}, not 1, so the log has not seen about "
            f"{_percent(lacking)} of what this policy does. {EXPLORE}"
        )


def _learner(tally: Replay, kept: int | None) -> Iterator[str]:
    world = tally.terms.spec.environment
    if tally.thinned:
        yield "the logger dropped some decisions, so a learner cannot be replayed. Score a fixed policy instead."
    if tally.floorless:
        yield "replaying a learner on this log needs the least probability that any arm had. Declare it with --floor."
    if world and not world.stationary:
        yield "the true means drift, and a replay needs them to stay as they are. Simulate this policy instead."
    if not tally.episodes and tally.barren > tally.count / 2:
        yield (
            f"no overlap: in {_percent(tally.barren / tally.count)} of the decisions some arm had no chance, as under "
            f"a deterministic logger, so the replay kept only {kept:,} events. {EXPLORE}"
        )
    if kept is not None and not tally.episodes:
        yield (
            f"the replay kept {kept:,} events, too few for one episode of {tally.terms.horizon:,} steps. "
            "A shorter --horizon, more decisions or a higher explore floor would help."
        )


def _on_fixed(tally: Weighing, score: Score) -> Iterator[str]:
    assert score.difference_low is not None and score.difference_high is not None
    if score.difference_low > 0 or score.difference_high < 0:
        yield f"{'Better' if score.difference_low > 0 else 'Worse'} than the logged policy."
    else:
        yield "Not shown to differ from the logged policy."
    if _wide(score, tally.terms):
        yield f"The interval is wide because {' and '.join(_widening(tally, score))}."
    if tally.unrewarded:
        yield f"The estimate leaves out {tally.unrewarded:,} decision(s) without a reward; the interval does not."
    if tally.unoffered:
        yield f"It leaves out {tally.unoffered:,} decision(s) at which its arms were not on offer."
    if (tally.terms.spec.source == "imported" or tally.target.column) and not tally.terms.floor:
        weights, arms = tally.target.weights, tally.terms.arms
        used = [] if weights is None else [repr(arms[action]) for action in weights.nonzero()[0]]
        which = f"all {len(arms):,} arms" if len(used) == len(arms) else f"arm {', '.join(used)}"
        yield f"Overlap is assumed for {which if len(used) == len(arms) or 0 < len(used) < 6 else 'all its arms'}."


def _widening(tally: Weighing, score: Score) -> Iterator[str]:
    assert score.ess and score.estimate is not None and score.low is not None and score.high is not None
    if score.ess < score.scored / 2:
        yield f"the logger seldom chose as this policy does ({score.scored:,} decisions count as {score.ess:,.0f})"
    else:
        yield f"{score.scored:,} decisions are few for rewards like these"
    if not tally.value.safe.any() and score.high - score.estimate > 3 * (score.estimate - score.low):
        declare = " (declare one with --floor)" if tally.terms.spec.source == "imported" else ""
        yield f"no known floor under its probabilities holds the upper end down{declare}"


def _on_learner(score: Score, terms: Terms) -> Iterator[str]:
    yield (
        f"The mean over its first {score.horizon:,} steps, from {score.episodes:,} episode(s); the replay kept "
        f"{score.kept:,} of {score.scored:,} events."
    )
    if _wide(score, terms):
        yield "The interval is wide because the episodes are few; a shorter --horizon gives more."
    if not terms.spec.environment:
        yield "It assumes that the arms' means do not drift."


def _wide(score: Score, terms: Terms) -> bool:
    """Whether the interval spans half of the way from the estimate to the nearer end of the range."""
    assert score.estimate is not None and score.low is not None and score.high is not None
    return score.high - score.low > min(score.estimate - terms.reward(0), terms.reward(1) - score.estimate) / 2


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
