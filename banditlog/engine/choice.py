"""The choice: from the state to a probability for each arm, and from those to one arm.

Several runs that are at the same step can choose together, each in its own lane of the buffers. So a score may be a
vector, and `where` stands in place of `if`. A single run is the case of one lane, in which it is a plain number.
"""

import math

from banditlog.compiling.decorators import call, inlined
from banditlog.compiling.lanes import (
    Lanes,
    all_lanes,
    each_lane,
    expecting,
    lane_count,
    lanes_where,
    one_lane,
    where,
)
from banditlog.compiling.routines import call_routine
from banditlog.engine.arithmetic import exp
from banditlog.engine.buffers import (
    EXPLORE,
    FIRST,
    NO_WARMUP,
    SCORE,
    SECOND,
    STEP,
    ChoiceBuffers,
    K,
    T,
    fails,
    is_scored,
)
from banditlog.engine.fold import update_variables
from banditlog.engine.leaders import find_leader, weigh_leaders
from banditlog.engine.own_state import load_own
from banditlog.engine.policy import BETA, NORMAL, SAMPLE, SOFTMAX, WEIGHTS, CompiledPolicy
from banditlog.engine.posteriors import is_valid_posterior
from banditlog.engine.quadrature import Quadrature, best_probabilities
from banditlog.engine.state import StateArrays
from banditlog.engine.streams import Stream, draw, uniform
from banditlog.engine.variables import P_BEST, SCORED
from banditlog.events import Array

FAILED = -1


@inlined
def choose(policy: CompiledPolicy, buffers: ChoiceBuffers, state: StateArrays, stream: Stream) -> Lanes:
    """Fill in the probabilities of the next decision, and return the arm drawn or FAILED. The state is only read.

    `stream` is this decision's own. For a policy that samples, these are the probabilities once its draws are known.
    For any other that has a posterior, call `find_p_best` first. Of several lanes, any one's state will do.
    """
    status = buffers.status[0]
    if status.warmup_arm != NO_WARMUP or status.awaiting:
        _check_arms(policy, buffers, state)
    if status.warmup_arm != NO_WARMUP:
        return _certain(buffers, status.warmup_arm)

    _evaluate_formulas(policy, buffers, state)
    explore = buffers.values[EXPLORE, 0]
    if status.offered == 0 or fails(buffers, (explore < 0) | (explore > 1) | (explore != explore)):
        return FAILED
    if policy.select == SAMPLE:
        is_beta, arms = policy.family == BETA, len(buffers.offered)
        call_routine(policy.sampler, is_beta, arms, buffers.variables, buffers.values, stream)
    scores = buffers.values[SCORE]

    best, leader, alone = find_leader(buffers, scores)
    if status.failed_lanes:
        return FAILED
    winner_takes_all = policy.select != SOFTMAX and policy.select != WEIGHTS
    if winner_takes_all and all_lanes(alone & (explore == 0)) and not status.awaiting and not status.explaining:
        buffers.leader[0] = leader = expecting(leader, buffers.leader[0])
        return _certain(buffers, leader)  # a shortcut: the lines below would give the same

    if policy.select == WEIGHTS:
        total_weight = _take_as_weights(buffers, scores)
        if status.failed_lanes:
            return FAILED
    elif policy.select == SOFTMAX:
        total_weight = _fill_softmax_weights(buffers, scores, best)
    else:
        total_weight = weigh_leaders(buffers, scores, best)
    fill_probabilities(buffers, total_weight)
    buffers.uniform[0] = uniform(draw(stream, 0))
    return _pick(buffers, buffers.uniform[0])


@inlined
def prepare(policy: CompiledPolicy, buffers: ChoiceBuffers, state: StateArrays, lane: int) -> None:
    """Bring the buffers up to date with a state, or with other arms on offer. From then on, `fold` keeps them so."""
    status = buffers.status[0]
    status.warmup_arm, status.fewest_pulls = 0, math.nan  # which makes the next choice check all the arms
    for action in range(len(state.arms)):
        update_variables(policy, one_lane(buffers.variables, lane), state, action)
    load_own(one_lane(buffers.variables, lane), state)


@inlined
def _check_arms(policy: CompiledPolicy, buffers: ChoiceBuffers, state: StateArrays) -> None:
    """Find the arm that warm-up takes next, and the arms that await a first reward and so cannot be scored."""
    status, fewest_pulls = buffers.status[0], policy.warmup
    if status.warmup_arm != NO_WARMUP and not math.isnan(status.fewest_pulls):
        for action in range(status.warmup_arm, len(state.arms)):  # the round goes on, if it has an arm left
            if buffers.offered[action] and state.arms[action].pulls == status.fewest_pulls:
                status.warmup_arm = action
                return
    status.warmup_arm = NO_WARMUP
    status.offered = status.awaiting = 0
    for action in range(len(state.arms)):
        arm, offered = state.arms[action], buffers.offered[action]
        awaiting = offered and policy.warmup > 0 and arm.lifetime.n < 1
        buffers.variables[SCORED, action] = offered and not awaiting
        status.offered += offered
        status.awaiting += awaiting
        if offered and arm.pulls < fewest_pulls:
            status.warmup_arm, fewest_pulls = action, arm.pulls
    status.fewest_pulls = fewest_pulls
    status.even_share = 1 / status.offered
    status.scored_share = (status.offered - status.awaiting) / status.offered


@inlined
def _evaluate_formulas(policy: CompiledPolicy, buffers: ChoiceBuffers, state: StateArrays) -> None:
    clock, variables, scalars = state.clock[0], buffers.variables, buffers.scalars
    scalars[T] = clock.t + buffers.status[0].presumed
    scalars[STEP] = clock.step
    scalars[K] = buffers.status[0].offered
    call(policy.formulas, variables.ctypes.data, scalars.ctypes.data, buffers.values.ctypes.data, variables.shape[1])


@inlined
def find_p_best(policy: CompiledPolicy, buffers: ChoiceBuffers, state: StateArrays, quadrature: Quadrature) -> bool:
    """Fill in each scored arm's chance of the best posterior draw. Returns False if a posterior is not valid."""
    status, scored = buffers.status[0], buffers.variables[SCORED]
    if status.warmup_arm != NO_WARMUP or status.awaiting:
        _check_arms(policy, buffers, state)
    if status.warmup_arm != NO_WARMUP or status.awaiting == status.offered:
        return True
    _evaluate_formulas(policy, buffers, state)
    first, second = buffers.values[FIRST], buffers.values[SECOND]
    for action in range(len(buffers.offered)):
        if scored[action] and not is_valid_posterior(policy.family != NORMAL, first[action], second[action]):
            status.failed_arm, status.bad_posterior = action, True
            return False
    best_probabilities(quadrature, policy.family == BETA, scored, first, second)
    for action in range(len(buffers.offered)):
        buffers.variables[P_BEST, action] = quadrature.posteriors[action].best
    return True


@inlined
def _certain(buffers: ChoiceBuffers, chosen: Lanes) -> Lanes:
    for action in range(len(buffers.probabilities)):
        buffers.probabilities[action] = where(chosen == action, 1.0, 0.0)
    return chosen


@inlined
def _fill_softmax_weights(buffers: ChoiceBuffers, scores: Array, best: Lanes) -> Lanes:
    """Return their sum. The best score gets 1."""
    weights = buffers.weights
    for column in range(len(weights)):  # with any padding, so that one lane too is vectorised
        weights[column] = each_lane(_softmax_weight, scores[column], best)
    total = 0.0
    for action in range(len(buffers.offered)):
        if not is_scored(buffers, action):
            weights[action] = 0.0
        total += weights[action]
    return total


@inlined
def _softmax_weight(score: float, best: float) -> float:
    return exp(score - best) if score < best else 1.0  # the best score may be infinite


@inlined
def _take_as_weights(buffers: ChoiceBuffers, scores: Array) -> Lanes:
    """Return the sum of the scores. It is a failure if one is negative, or if their sum is 0 or infinite."""
    status, total = buffers.status[0], 0.0
    for action in range(len(buffers.offered)):
        weight = where(is_scored(buffers, action), scores[action], 0.0)
        if fails(buffers, (weight < 0) | (weight == math.inf)):
            status.failed_arm = action
            return total
        buffers.weights[action] = weight
        total += weight
    if status.awaiting < status.offered:
        fails(buffers, (total == 0) | (total == math.inf))
    return total


@inlined
def fill_probabilities(buffers: ChoiceBuffers, total_weight: Lanes) -> None:
    """Of k arms on offer, one that awaits its first reward gets 1/k. The others get explore/k and a part by weight."""
    status, explore = buffers.status[0], buffers.values[EXPLORE, 0]
    even_share = status.even_share
    per_weight = (1 - explore) * status.scored_share / total_weight
    for action in range(len(buffers.offered)):
        if_scored = buffers.weights[action] * per_weight + explore * even_share
        if is_scored(buffers, action):
            buffers.probabilities[action] = where(if_scored > 1, 1.0, if_scored)
        else:
            buffers.probabilities[action] = even_share if buffers.offered[action] else 0.0


@inlined
def _pick(buffers: ChoiceBuffers, u: Lanes) -> Lanes:
    """Lay the probabilities end to end along [0, 1), and return the arm at u."""
    chosen, reach = FAILED, 0.0
    for action in range(len(buffers.offered)):
        probability = buffers.probabilities[action]
        chosen = where((u >= reach) & (probability > 0), action, chosen)
        reach += where(probability > 0, probability, 0.0)
        if lane_count(buffers.probabilities) == 1 and lanes_where(u < reach):  # of many lanes, some always go on
            return action
    return chosen
