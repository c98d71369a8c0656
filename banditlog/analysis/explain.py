"""Why this arm, at this step?"""

import math
from collections.abc import Mapping

import attrs
import numpy as np

from banditlog.compiling.decorators import compiled
from banditlog.engine.choice import SETTLED, posterior_draw
from banditlog.engine.cursor import RunCursor
from banditlog.engine.rule import BETA, EXPLORE, SCORE, SCORED, SECOND, Rule, Sheet, terms_on
from banditlog.engine.streams import CHOICES, Stream, draw, stream_of, uniform
from banditlog.errors import TamperedError
from banditlog.events import Array, Kind
from banditlog.history.reader import check_step, place_of, stretches
from banditlog.spec.formula import ARM_VARIABLES, RUN_VARIABLES
from banditlog.spec.policy import Policy
from banditlog.store.connection import Store
from banditlog.store.runs import Run


@attrs.frozen
class ArmView:
    """One arm at one decision. `seen` has the variables as the formula saw them, after any scaling or forgetting.

    Under a posterior, `score` is the arm's draw and `posterior` its two parameters.
    """

    arm: str
    n: int
    mean: float | None
    score: float | None = None
    probability: float | None = None
    terms: Mapping[str, float | None] = {}
    seen: Mapping[str, float] = {}
    posterior: tuple[float, float] | None = None
    offered: bool = True


@attrs.frozen
class Explanation:
    """`chosen` is the logged arm, and `derived` the one that the policy gives; under `other`, both are the latter.

    `reason` is one of warm-up, best score, tie broken, explored, sampled, awaiting, override and imported. `draw` is
    the number in [0, 1) that picked an arm from the probabilities laid end to end. `sealed` is false if the events
    since the last snapshot do not match their seal.
    """

    run: int
    step: int
    chosen: str
    reason: str
    sentence: str
    arms: list[ArmView]
    derived: str | None = None
    policy: str | None = None
    select: str | None = None
    formula: str | None = None
    terms: Mapping[str, str] = {}
    variables: Mapping[str, float] = {}
    explore: float | None = None
    draw: float | None = None
    sealed: bool = True
    other: "Explanation | None" = None

    @property
    def ok(self) -> bool:
        return self.sealed and (self.reason in ("override", "imported") or self.chosen == self.derived)


def explain(store: Store, run: Run, step: int, other: Policy | None = None) -> Explanation:
    """What the decision at `step` saw, and beside it what `other` would have done with the same history."""
    check_step(run, step, run.pulls - 1)
    cursor, sealed = place_of(store, run, step)
    event = next(stretches(store, run, cursor.seq, cursor.seq + 1))
    [(kind, action)] = event.numbers[["kind", "action"]].tolist()
    if action >= len(cursor.lineup.arms):
        raise TamperedError(f"step {step} of run {run.run} pulls an arm that the run does not have", event.start)
    chosen, excluded = cursor.lineup.arms[action], event.notes[0][4] if event.notes else None
    beside = _by_policy(run, _standing_in(store, run, cursor, other), excluded) if other else None
    if not cursor.lineup.policy:
        sentence = f"Another system chose arm {chosen}; an imported run does not say by which policy."
        return Explanation(run.run, step, chosen, "imported", sentence, _counts(cursor), sealed=sealed, other=beside)
    own = _by_policy(run, cursor, excluded)
    if kind == Kind.OVERRIDE:
        own = attrs.evolve(own, reason="override", sentence=f"The caller forced arm {chosen}; the policy had no say.")
    elif own.derived != chosen:
        own = attrs.evolve(own, sentence=f"The log has arm {chosen}, but the policy gives another. {own.sentence}")
    return attrs.evolve(own, chosen=chosen, sealed=sealed, other=beside)


def _standing_in(store: Store, run: Run, cursor: RunCursor, policy: Policy) -> RunCursor:
    """A policy that folds in its own way, or weighs by propensities that a log may lack, starts from step 0."""
    if not policy.fold and not policy.reads("weighted"):
        return cursor.twin(policy)
    other = RunCursor(cursor.spec, run.repetition, policy)
    weighs = policy.reads("weighted")
    for part in stretches(store, run, 0, cursor.seq):
        other.derive(part) if weighs else other.fold(part)
    return other


def _counts(cursor: RunCursor) -> list[ArmView]:
    moments = cursor.state.arms["lifetime"][["n", "total"]].tolist()
    return [
        ArmView(arm, int(n), total / n if n else None)
        for arm, (n, total) in zip(cursor.lineup.arms, moments, strict=True)
    ]


def _by_policy(run: Run, before: RunCursor, excluded: str | None) -> Explanation:
    cursor = before.twin()
    action = cursor.next_action(excluded)
    policy, sheet, step = cursor.lineup.policy, cursor.sheet, before.step
    assert policy
    sheet.seen[1 + ARM_VARIABLES.index("pulls"), action] -= 1  # as it was before this decision
    warming = sheet.survey["warming"][0] != SETTLED
    sheet.values[:, warming | (sheet.seen[SCORED] == 0)] = np.nan
    scores = sheet.values[SCORE].copy()
    u = _draws(cursor.rule, sheet, cursor.luck, step, scores)
    terms = terms_on(sheet, policy)
    seen = {name: row for name, row in zip(ARM_VARIABLES, sheet.seen[1:], strict=True) if policy.reads(name)}
    pairs = (
        list(zip(sheet.values[SCORE].tolist(), sheet.values[SECOND].tolist(), strict=True)) if policy.posterior else []
    )
    arms = [
        attrs.evolve(
            view,
            score=_known(scores[each]),
            probability=float(sheet.probabilities[each]),
            terms={name: _known(values[each]) for name, values in terms.items()},
            seen={name: float(values[each]) for name, values in seen.items()},
            posterior=pairs[each] if pairs and not math.isnan(scores[each]) else None,
            offered=bool(sheet.offered[each]),
        )
        for each, view in enumerate(_counts(before))
    ]
    explore = _known(np.fmax.reduce(sheet.values[EXPLORE]))
    reason, sentence = _why(policy, arms, arms[action], bool(warming), explore or 0)
    clock = (before.state.clock["t"][0], step, sheet.offered.sum(), cursor.spec.horizon or 0)
    variables = {name: float(value) for name, value in zip(RUN_VARIABLES, clock, strict=True) if policy.reads(name)}
    variables |= {name: param.default for name, param in policy.params.items()}
    arm = arms[action].arm
    about = (policy.name, policy.select, policy.formula, policy.terms, variables, explore)
    return Explanation(run.run, step, arm, reason, sentence, arms, arm, *about, draw=None if warming else u)


def _why(policy: Policy, arms: list[ArmView], chosen: ArmView, warming: bool, explore: float) -> tuple[str, str]:
    arm, chance = f"arm {chosen.arm}", f"probability {chosen.probability:.4g}"
    if warming:
        first = f"{policy.setting(policy.warmup):g} decision(s)"
        return "warm-up", f"Warm-up: each arm gets {first} first, and {arm} had the fewest."
    if chosen.score is None:
        return "awaiting", f"Explored: {arm} still awaited its first reward, which gave it {chance}."
    if policy.select == "softmax":
        return "sampled", f"Sampled in proportion to exp(score): {arm} had {chance}."
    best = max(view.score for view in arms if view.score is not None)
    if chosen.score < best:
        return "explored", f"Explored: a share {explore:.4g} goes to all arms evenly, and the draw fell on {arm}."
    if policy.select == "sample":
        return "sampled", f"Sampled: {arm} had the best posterior draw, {best:.6g}; beforehand it had {chance}."
    if (tied := sum(view.score == best for view in arms)) > 1:
        return "tie broken", f"Tie broken: {tied} arms shared the best score, {best:.6g}, and the draw fell on {arm}."
    return "best score", f"Best score: {arm} scored {best:.6g}, more than any other."


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


@compiled
def _draws(rule: Rule, sheet: Sheet, luck: tuple[Stream, int], step: int, scores: Array) -> float:
    """The step's uniform draw. Under a posterior, each arm's draw takes the place of its score."""
    stream = draw(stream_of(luck[0], luck[1], CHOICES), step)
    for action in range(len(scores) if rule.select >= BETA else 0):
        if not math.isnan(scores[action]):
            scores[action] = posterior_draw(rule, stream, action, scores[action], sheet.values[SECOND, action])
    return uniform(draw(stream, 0))
