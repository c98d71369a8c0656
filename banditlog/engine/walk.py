"""The loops over events that exist already: folding them, and deriving each decision again on the way."""

import math
from typing import NamedTuple

import numpy as np

from banditlog.compiling.decorators import compiled, inlined
from banditlog.engine.choice import FAILED, SETTLED, choose, mix, prepare
from banditlog.engine.fold import DECISION, OVERRIDE, PULL, Record, State, fold
from banditlog.engine.quadrature import Quadrature, best_probabilities
from banditlog.engine.rule import BETA, SCORE, SCORED, SECOND, Rule, Sheet
from banditlog.engine.streams import CHOICES, Stream, stream_of
from banditlog.events import NO_ACTION, Array, Kind

# For one decision: the action that the policy draws, and how it sees the logged action: its probability, its score
# beside that of the drawn one, whether the policy was in warm-up, and whether that arm had warm-up left.
VERDICT = np.dtype(
    [
        *[("action", "i8"), ("propensity", "f8"), ("logged_score", "f8"), ("drawn_score", "f8")],
        *[("warming", "?"), ("unwarmed", "?")],
    ],
    align=True,
)
CHANGE = int(Kind.CHANGE)


class Derived(NamedTuple):
    """A row for each event, left blank unless it is the policy's own decision. `probabilities` may have no rows."""

    verdicts: Array
    probabilities: Array


@compiled
def fold_all(rule: Rule, sheet: Sheet, state: State, events: Array) -> int:
    """Return how many events were folded: all, unless one is unsound."""
    for index in range(len(events)):
        if not _sound(state, events[index]):
            return index
        fold(rule, sheet, state, events[index])
    return len(events)


@compiled
def derive_all(
    rule: Rule,
    sheet: Sheet,
    state: State,
    work: Quadrature,
    luck: tuple[Stream, int],
    events: Array,
    derived: Derived,
    adopt: bool,
) -> int:
    """Like `fold_all`, with a choice before each decision, which may fail. With `adopt`, it becomes the decision."""
    choices = stream_of(luck[0], luck[1], CHOICES)
    prepare(rule, sheet, state)
    for index in range(len(events)):
        event = events[index]
        if not _sound(state, event):
            return index
        logged = event.propensity
        if event.kind <= DECISION:
            action = _choose_exactly(rule, sheet, state, work, choices)
            if action == FAILED:
                return FAILED
            if adopt:
                event.action, logged = action, sheet.probabilities[action]
            if len(derived.verdicts):
                _judge(rule, sheet, state, derived.verdicts[index], action, int(event.action))
            for each in range(len(state.arms) if len(derived.probabilities) else 0):
                derived.probabilities[index, each] = sheet.probabilities[each]
            # Where the log has no propensity, importance weights use the policy's own.
            event.propensity = logged if logged == logged else sheet.probabilities[event.action]
        fold(rule, sheet, state, event)
        event.propensity = logged
    return len(events)


@compiled
def weigh_wanted(
    rule: Rule,
    sheet: Sheet,
    state: State,
    work: Quadrature,
    luck: tuple[Stream, int],
    events: Array,
    wanted: Array,
    propensities: Array,
) -> int:
    """Like `fold_all`, and write down the propensity of each decision that is marked in `wanted`."""
    choices = stream_of(luck[0], luck[1], CHOICES)
    prepare(rule, sheet, state)
    for index in range(len(events)):
        event = events[index]
        if not _sound(state, event):
            return index
        if wanted[index] and event.kind <= DECISION:
            if _choose_exactly(rule, sheet, state, work, choices) == FAILED:
                return FAILED
            propensities[index] = sheet.probabilities[event.action]
        fold(rule, sheet, state, event)
    return len(events)


@inlined
def _choose_exactly(rule: Rule, sheet: Sheet, state: State, work: Quadrature, choices: Stream) -> int:
    action, survey = choose(rule, sheet, state, choices), sheet.survey[0]
    if rule.select >= BETA and action != FAILED and survey.warming == SETTLED and survey.awaiting < survey.offered:
        best_probabilities(work, rule.select == BETA, sheet.seen[SCORED], sheet.values[SCORE], sheet.values[SECOND])
        for each in range(len(state.arms)):
            sheet.weights[each] = work.posteriors[each].best
        mix(sheet, 1.0)
    return action


@inlined
def _judge(rule: Rule, sheet: Sheet, state: State, verdict: Record, drawn: int, logged: int) -> None:
    verdict.action, verdict.propensity = drawn, sheet.probabilities[logged]
    verdict.warming = sheet.survey[0].warming != SETTLED
    verdict.unwarmed = state.arms[logged].pulls < rule.warmup
    scored = not verdict.warming and rule.select < BETA
    verdict.logged_score = sheet.values[SCORE, logged] if scored else math.nan
    verdict.drawn_score = sheet.values[SCORE, drawn] if scored else math.nan


@inlined
def _sound(state: State, event: Record) -> bool:
    """Compiled code checks no bounds, and the events may be a stranger's."""
    if event.kind <= OVERRIDE:
        paid = math.isfinite(event.reward) if event.kind == PULL else math.isnan(event.reward)
        return bool(paid and event.action < len(state.arms) and event.step == state.clock[0].step)
    if event.kind < CHANGE:
        known = event.action < len(state.arms) or event.action == NO_ACTION
        return bool(known and math.isfinite(event.reward) and event.step < state.clock[0].step)
    return bool(event.kind == CHANGE)
