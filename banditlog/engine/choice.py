"""The choice: from the state to a probability for each arm, and from those to one arm."""

import math

from banditlog.compiling.decorators import call, inlined
from banditlog.engine.arithmetic import exp, minimum
from banditlog.engine.buffers import EXPLORE, FIRST, NO_WARMUP, P_BEST, SCORE, SCORED, SECOND, STEP, ChoiceBuffers, K, T
from banditlog.engine.fold import update_variables
from banditlog.engine.policy import BETA, NORMAL, SAMPLE, SOFTMAX, WEIGHTS, CompiledPolicy
from banditlog.engine.quadrature import Quadrature, best_probabilities
from banditlog.engine.state import StateArrays
from banditlog.engine.streams import Stream, beta, draw, normal, uniform
from banditlog.events import Array

FAILED = -1
LEAST_BETA = 0.499  # the quadrature is accurate for Beta parameters down to 0.5; this allows for rounding


@inlined
def choose(policy: CompiledPolicy, buffers: ChoiceBuffers, state: StateArrays, stream: Stream) -> int:
    """Fill in the probabilities of the next decision, and return the arm drawn or FAILED. The state is only read.

    `stream` is this decision's own. For a policy that samples, these are the probabilities once its draws are known.
    For any other that has a posterior, call `find_p_best` first.
    """
    status = buffers.status[0]
    if status.warmup_arm != NO_WARMUP or status.awaiting:
        _check_arms(policy, buffers, state)
    if status.warmup_arm != NO_WARMUP:
        return _certain(buffers, status.warmup_arm)

    _evaluate_formulas(policy, buffers, state)
    explore = buffers.values[EXPLORE, 0]
    if status.offered == 0 or not 0 <= explore <= 1:
        return FAILED
    if policy.select == SAMPLE:
        _draw_posteriors(policy, buffers, stream)
    scores = buffers.values[SCORE]

    best, leader, alone = _find_leader(buffers, scores)
    if math.isnan(best):
        status.failed_arm = leader
        return FAILED
    winner_takes_all = policy.select != SOFTMAX and policy.select != WEIGHTS
    if alone and winner_takes_all and explore == 0 and not status.awaiting and not status.explaining:
        return _certain(buffers, leader)  # a shortcut: the lines below would give the same

    if policy.select == WEIGHTS:
        total_weight = _take_as_weights(buffers, scores)
        if status.awaiting < status.offered and not 0 < total_weight < math.inf:
            return FAILED
    else:
        total_weight = _fill_weights(policy, buffers, scores, best)
    fill_probabilities(buffers, total_weight)
    u = uniform(draw(stream, 0))
    status.uniform = u
    return _pick(buffers, u)


@inlined
def prepare(policy: CompiledPolicy, buffers: ChoiceBuffers, state: StateArrays) -> None:
    """Bring the buffers up to date with a state, or with other arms on offer. From then on, `fold` keeps them so."""
    buffers.status[0].warmup_arm = 0  # any arm will do: it makes the next choice check all the arms
    for action in range(len(state.arms)):
        update_variables(policy, buffers.variables, state, action)


@inlined
def _check_arms(policy: CompiledPolicy, buffers: ChoiceBuffers, state: StateArrays) -> None:
    """Find the arm that warm-up takes next, and the arms that await a first reward and so cannot be scored."""
    status, fewest_pulls = buffers.status[0], policy.warmup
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
def _draw_posteriors(policy: CompiledPolicy, buffers: ChoiceBuffers, stream: Stream) -> None:
    """Draw from each arm's posterior. An arm that is not scored, or whose parameters are not valid, gets NaN."""
    for action in range(len(buffers.offered)):
        first, second = buffers.values[FIRST, action], buffers.values[SECOND, action]
        sample = math.nan
        if _is_valid_posterior(policy, first, second) and buffers.variables[SCORED, action] != 0:
            own = draw(stream, 1 + action)
            sample = beta(own, first, second) if policy.family == BETA else first + second * normal(own)
        buffers.values[SCORE, action] = sample


@inlined
def _is_valid_posterior(policy: CompiledPolicy, first: float, second: float) -> bool:
    in_range = second > 0 if policy.family == NORMAL else (first > LEAST_BETA and second > LEAST_BETA)
    return in_range and abs(first) + second < math.inf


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
        if scored[action] and not _is_valid_posterior(policy, first[action], second[action]):
            status.failed_arm, status.bad_posterior = action, True
            return False
    best_probabilities(quadrature, policy.family == BETA, scored, first, second)
    for action in range(len(buffers.offered)):
        buffers.variables[P_BEST, action] = quadrature.posteriors[action].best
    return True


@inlined
def _find_leader(buffers: ChoiceBuffers, scores: Array) -> tuple[float, int, bool]:
    """The best score, an arm that has it, and whether no other arm has. A NaN score is returned at once."""
    best, runner_up, leader = -math.inf, -math.inf, 0
    for action in range(len(buffers.offered)):
        score = scores[action] if buffers.variables[SCORED, action] else -math.inf
        if math.isnan(score):
            return score, action, True
        # Each line compiles to one instruction without a jump, which matters because the leader changes at random.
        leader = action if score > best else leader
        lesser = score if score < best else best
        best = score if score > best else best
        runner_up = lesser if lesser > runner_up else runner_up
    return best, leader, best > runner_up


@inlined
def _certain(buffers: ChoiceBuffers, chosen: int) -> int:
    for action in range(len(buffers.probabilities)):
        buffers.probabilities[action] = action == chosen
    return chosen


@inlined
def _fill_weights(policy: CompiledPolicy, buffers: ChoiceBuffers, scores: Array, best: float) -> float:
    """Turn scores into weights, and return their sum. The best get 1; the others get 0, or less than 1 by softmax."""
    weights = buffers.weights
    for action in range(len(buffers.offered)):
        behind = 0.0 if scores[action] == best else scores[action] - best  # the best score may be infinite
        behind = behind if buffers.variables[SCORED, action] else -math.inf
        if policy.select == SOFTMAX:
            weights[action] = behind
        else:
            weights[action] = 1.0 if behind == 0 else 0.0
    if policy.select == SOFTMAX:
        for column in range(len(weights)):  # a loop of its own, so that it is vectorised
            weights[column] = exp(weights[column]) if weights[column] < 0 else 1.0
    total = 0.0
    for action in range(len(buffers.offered)):
        total += weights[action]
    return total


@inlined
def _take_as_weights(buffers: ChoiceBuffers, scores: Array) -> float:
    """Return the sum of the scores, or NaN if one is negative or infinite."""
    total = 0.0
    for action in range(len(buffers.offered)):
        weight = scores[action] if buffers.variables[SCORED, action] else 0.0
        if not 0 <= weight < math.inf:
            buffers.status[0].failed_arm = action
            return math.nan
        buffers.weights[action] = weight
        total += weight
    return total


@inlined
def fill_probabilities(buffers: ChoiceBuffers, total_weight: float) -> None:
    """Of k arms on offer, one that awaits its first reward gets 1/k. The others get explore/k and a part by weight."""
    status, explore = buffers.status[0], buffers.values[EXPLORE, 0]
    even_share = status.even_share
    per_weight = (1 - explore) * status.scored_share / total_weight
    for action in range(len(buffers.offered)):
        if_scored = minimum(buffers.weights[action] * per_weight + explore * even_share, 1.0)
        if buffers.variables[SCORED, action]:
            buffers.probabilities[action] = if_scored
        else:
            buffers.probabilities[action] = even_share if buffers.offered[action] else 0.0


@inlined
def _pick(buffers: ChoiceBuffers, u: float) -> int:
    """Lay the probabilities end to end along [0, 1), and return the arm at u."""
    chosen, reach = FAILED, 0.0
    for action in range(len(buffers.offered)):
        if buffers.probabilities[action] > 0:
            chosen = action
            reach += buffers.probabilities[action]
            if u < reach:
                break
    return chosen
