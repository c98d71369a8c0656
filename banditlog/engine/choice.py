"""The choice: from the state to a probability for each arm, and from those to one arm."""

import math

from banditlog.compiling.decorators import call, inlined
from banditlog.engine.arithmetic import exp, minimum
from banditlog.engine.fold import State, show
from banditlog.engine.rule import BETA, EXPLORE, NORMAL, SCORE, SCORED, SECOND, SOFTMAX, STEP, K, Rule, Sheet, T
from banditlog.engine.streams import Stream, beta, draw, normal, uniform
from banditlog.events import Array

FAILED = -1
SETTLED = -1  # no arm is in warm-up


@inlined
def prepare(rule: Rule, sheet: Sheet, state: State) -> None:
    """Bring the sheet up to date with a state, or with a change of the arms on offer. `fold` keeps it so."""
    sheet.survey[0].warming = 0
    for action in range(len(state.arms)):
        show(rule, sheet, state, action)


@inlined
def choose(rule: Rule, sheet: Sheet, state: State, choices: Stream) -> int:
    """Fill in the probabilities of the next decision and draw it. The state is only read.

    A posterior's probabilities are those given its draws; `quadrature` has the ones before them.
    """
    survey = sheet.survey[0]
    if survey.warming != SETTLED or survey.awaiting:
        _survey(rule, sheet, state)
    if survey.warming != SETTLED:
        return _certain(sheet, survey.warming)
    luck = draw(choices, state.clock[0].step)
    evaluate(rule, sheet, state)
    explore = sheet.values[EXPLORE, 0]
    if survey.offered == 0 or not 0 <= explore <= 1:
        return FAILED
    if rule.select >= BETA:
        _sample(rule, sheet, luck)
    scores = sheet.probabilities if rule.select >= BETA else sheet.values[SCORE]
    best, leader, alone = _lead(sheet, scores)
    if best != best:
        _certain(sheet, leader)
        return FAILED
    if alone and rule.select != SOFTMAX and explore == 0 and not survey.awaiting:
        return _certain(sheet, leader)
    mix(sheet, _weigh(rule, sheet, scores, best))
    return _pick(sheet, uniform(draw(luck, 0)))


@inlined
def evaluate(rule: Rule, sheet: Sheet, state: State) -> None:
    clock, scalars = state.clock[0], sheet.scalars
    scalars[T], scalars[STEP], scalars[K] = clock.t, clock.step, sheet.survey[0].offered
    call(rule.formulas, sheet.seen.ctypes.data, scalars.ctypes.data, sheet.values.ctypes.data, sheet.seen.shape[1])


@inlined
def _survey(rule: Rule, sheet: Sheet, state: State) -> None:
    """Find the arm that warm-up takes next, and the arms that await a first reward and so cannot be scored."""
    survey, fewest = sheet.survey[0], rule.warmup
    survey.warming, survey.offered, survey.awaiting = SETTLED, 0, 0
    for action in range(len(state.arms)):
        arm, offered = state.arms[action], sheet.offered[action]
        awaiting = offered and rule.warmup > 0 and arm.lifetime.n == 0
        sheet.seen[SCORED, action] = offered and not awaiting
        survey.offered += offered
        survey.awaiting += awaiting
        if offered and arm.pulls < fewest:
            survey.warming, fewest = action, arm.pulls
    survey.even, survey.scored_share = 1 / survey.offered, (survey.offered - survey.awaiting) / survey.offered


@inlined
def _sample(rule: Rule, sheet: Sheet, luck: Stream) -> None:
    """Put a draw from each scored arm's posterior in place of its probability."""
    for action in range(len(sheet.offered)):
        first, second = sheet.values[SCORE, action], sheet.values[SECOND, action]
        # Beta parameters stop at 0.5, less rounding, because the quadrature is accurate down to there.
        valid = second > 0 if rule.select == NORMAL else first > 0.499 and second > 0.499
        valid = valid and abs(first) + second < math.inf and sheet.seen[SCORED, action] != 0
        sheet.probabilities[action] = posterior_draw(rule, luck, action, first, second) if valid else math.nan


@inlined
def posterior_draw(rule: Rule, luck: Stream, action: int, first: float, second: float) -> float:
    stream = draw(luck, 1 + action)
    return beta(stream, first, second) if rule.select == BETA else first + second * normal(stream)


@inlined
def _lead(sheet: Sheet, scores: Array) -> tuple[float, int, bool]:
    """The best score, an arm that has it, and whether no other has. A NaN comes before all else."""
    best, second, leader = -math.inf, -math.inf, 0
    for action in range(len(sheet.offered)):
        score = scores[action] if sheet.seen[SCORED, action] else -math.inf
        if score != score:
            return score, action, True
        leader = action if score > best else leader
        lesser = score if score < best else best
        best, second = score if score > best else best, lesser if lesser > second else second
    return best, leader, best > second


@inlined
def _certain(sheet: Sheet, chosen: int) -> int:
    for action in range(len(sheet.probabilities)):
        sheet.probabilities[action] = action == chosen
    return chosen


@inlined
def _weigh(rule: Rule, sheet: Sheet, scores: Array, best: float) -> float:
    """Turn scores into weights, 1 for each of the best, and return their sum."""
    weights, total = sheet.weights, 0.0
    for action in range(len(sheet.offered)):
        behind = 0.0 if scores[action] == best else scores[action] - best
        behind = behind if sheet.seen[SCORED, action] else -math.inf
        weights[action] = behind if rule.select == SOFTMAX else 1.0 if behind == 0 else 0.0
    for lane in range(len(weights) if rule.select == SOFTMAX else 0):  # a loop of its own, so that it is vectorised
        weights[lane] = exp(weights[lane]) if weights[lane] < 0 else 1.0
    for action in range(len(sheet.offered)):
        total += weights[action]
    return total


@inlined
def mix(sheet: Sheet, total: float) -> None:
    """Turn weights into probabilities: 1/k for an arm that awaits, and for the others explore/k and their share."""
    survey, explore = sheet.survey[0], sheet.values[EXPLORE, 0]
    share, even = (1 - explore) * survey.scored_share / total, survey.even
    for action in range(len(sheet.offered)):
        scored = minimum(sheet.weights[action] * share + explore * even, 1.0)
        sheet.probabilities[action] = scored if sheet.seen[SCORED, action] else even if sheet.offered[action] else 0.0


@inlined
def _pick(sheet: Sheet, u: float) -> int:
    """The arm whose stretch of [0, 1) holds u."""
    chosen, reach = FAILED, 0.0
    for action in range(len(sheet.offered)):
        if sheet.probabilities[action] > 0:
            chosen, reach = action, reach + sheet.probabilities[action]
            if u < reach:
                break
    return chosen
