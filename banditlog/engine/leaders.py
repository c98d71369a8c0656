"""The arms that have the best score. As in `choice.py`, a score may be a vector."""

import math

from banditlog.compiling.decorators import inlined
from banditlog.compiling.lanes import Lanes, as_double, lane_count, lanes_where, loose_max, where
from banditlog.engine.buffers import FEW_ARMS, ChoiceBuffers, fails, is_scored
from banditlog.events import Array


@inlined
def find_leader(buffers: ChoiceBuffers, scores: Array) -> tuple[Lanes, Lanes, Lanes]:
    """The best score, its arm if no other has it, and whether that is so. A NaN score is a failure."""
    if lane_count(scores) == 1 and len(buffers.offered) > FEW_ARMS:
        return _find_leader_of_many(buffers, scores)
    best, runner_up, leader, any_nan = -math.inf, -math.inf, 0, 0.0
    for action in range(len(buffers.offered)):
        if not is_scored(buffers, action):
            continue
        score = scores[action]
        # Each line compiles to one instruction without a jump, which matters because the leader changes at random.
        any_nan += where(score < 0, 0.0, score)
        leader = where(score > best, action, leader)
        lesser = where(score < best, score, best)
        best = where(score > best, score, best)
        runner_up = where(lesser > runner_up, lesser, runner_up)
    if lanes_where(any_nan != any_nan):
        _blame_first_nan(buffers, scores)
    return best, leader, best > runner_up


@inlined
def _find_leader_of_many(buffers: ChoiceBuffers, scores: Array) -> tuple[Lanes, Lanes, Lanes]:
    """It takes two loops, but in neither does an arm wait for the one before it."""
    best, any_nan, leader, leaders = -math.inf, False, 0, 0
    for action in range(len(buffers.offered)):
        score = where(is_scored(buffers, action), scores[action], -math.inf)
        any_nan = any_nan | (score != score)
        best = loose_max(best, where(score > -math.inf, score, -math.inf))
    if lanes_where(any_nan):
        _blame_first_nan(buffers, scores)
    for action in range(len(buffers.offered)):
        leads = _leads(buffers, scores, best, action)
        leader += where(leads, action, 0)
        leaders += where(leads, 1, 0)
    return best, leader, leaders == 1


@inlined
def weigh_leaders(buffers: ChoiceBuffers, scores: Array, best: Lanes) -> Lanes:
    """Arms with the best score weigh 1, and the others 0. Return the sum."""
    leaders = 0
    for action in range(len(buffers.offered)):
        leads = _leads(buffers, scores, best, action)
        buffers.weights[action] = where(leads, 1.0, 0.0)
        leaders += where(leads, 1, 0)
    return as_double(leaders)


@inlined
def _leads(buffers: ChoiceBuffers, scores: Array, best: Lanes, action: int) -> Lanes:
    return (scores[action] == best) & is_scored(buffers, action)


@inlined
def _blame_first_nan(buffers: ChoiceBuffers, scores: Array) -> None:
    for action in range(len(buffers.offered)):
        if is_scored(buffers, action) and fails(buffers, scores[action] != scores[action]):
            buffers.status[0].failed_arm = action
            return
