"""The choice: from the state to a probability for each arm, and from those to one arm."""

import math

from banditlog.engine.arithmetic import exp
from banditlog.engine.compiling import call, inlined
from banditlog.engine.fold import State, show
from banditlog.engine.rule import BETA, EXPLORE, NORMAL, SCORE, SCORED, SECOND, SOFTMAX, STEP, K, Rule, Sheet, T
from banditlog.engine.streams import Stream, beta, draw, normal, uniform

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
        sheet.probabilities[:] = 0.0
        sheet.probabilities[survey.warming] = 1.0
        return int(survey.warming)
    luck = draw(choices, state.clock[0].step)
    evaluate(rule, sheet, state)
    if survey.offered == 0 or not 0 <= sheet.values[EXPLORE, 0] <= 1:
        return FAILED
    best = _sample(rule, sheet, luck) if rule.select >= BETA else _copy_scores(sheet)
    if best != best:
        return FAILED
    mix(sheet, _weigh(rule, sheet, best))
    return _pick(sheet, uniform(draw(luck, 0)))


@inlined
def evaluate(rule: Rule, sheet: Sheet, state: State) -> None:
    clock, scalars = state.clock[0], sheet.scalars
    scalars[T], scalars[STEP], scalars[K] = clock.t, clock.step, sheet.survey[0].offered
    call(rule.formulas, sheet.seen.ctypes.data, scalars.ctypes.data, sheet.values.ctypes.data, len(state.arms))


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


@inlined
def _copy_scores(sheet: Sheet) -> float:
    """Put each scored arm's score in place of its probability, and return the best."""
    best = -math.inf
    for action in range(len(sheet.offered)):
        if sheet.seen[SCORED, action]:
            score = sheet.probabilities[action] = sheet.values[SCORE, action]
            if score != score:
                return _blame(sheet, action)
            best = score if score > best else best
    return best


@inlined
def _sample(rule: Rule, sheet: Sheet, luck: Stream) -> float:
    """The same with a draw from each scored arm's posterior."""
    best = -math.inf
    for action in range(len(sheet.offered)):
        if sheet.seen[SCORED, action]:
            first, second = sheet.values[SCORE, action], sheet.values[SECOND, action]
            # Beta parameters stop at 0.5, less rounding, because the quadrature is accurate down to there.
            valid = second > 0 if rule.select == NORMAL else first > 0.499 and second > 0.499
            if not (valid and abs(first) + second < math.inf):
                return _blame(sheet, action)
            score = sheet.probabilities[action] = posterior_draw(rule, luck, action, first, second)
            best = score if score > best else best
    return best


@inlined
def posterior_draw(rule: Rule, luck: Stream, action: int, first: float, second: float) -> float:
    stream = draw(luck, 1 + action)
    return beta(stream, first, second) if rule.select == BETA else first + second * normal(stream)


@inlined
def _blame(sheet: Sheet, action: int) -> float:
    sheet.probabilities[:] = 0.0
    sheet.probabilities[action] = -1.0
    return math.nan


@inlined
def _weigh(rule: Rule, sheet: Sheet, best: float) -> float:
    """Turn scores into weights, 1 for each of the best, and return their sum."""
    total = 0.0
    for action in range(len(sheet.offered)):
        score, weight = sheet.probabilities[action], 0.0
        if sheet.seen[SCORED, action]:
            weight = 1.0 if score == best else exp(score - best) if rule.select == SOFTMAX else 0.0
        sheet.probabilities[action] = weight
        total += weight
    return total


@inlined
def mix(sheet: Sheet, total: float) -> None:
    """Turn weights into probabilities: 1/k for an arm that awaits, and for the others explore/k and their share."""
    survey, explore = sheet.survey[0], sheet.values[EXPLORE, 0]
    even = 1 / survey.offered
    share = (1 - explore) * ((survey.offered - survey.awaiting) / survey.offered) / total
    for action in range(len(sheet.offered)):
        scored = sheet.probabilities[action] * share + explore * even
        unscored = even if sheet.offered[action] else 0.0
        sheet.probabilities[action] = min(scored, 1.0) if sheet.seen[SCORED, action] else unscored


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
