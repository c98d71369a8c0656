"""The arrays in which a choice is worked out. Compiled code cannot allocate, so they are made beforehand."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banditlog.compiling.decorators import inlined
from banditlog.compiling.lanes import LANES, Lanes, by_lane, lanes_where, one_lane, zeros
from banditlog.engine.variables import SCORED, variables_for
from banditlog.events import Array
from banditlog.spec.policy import Policy

# The first cells of `scalars`, which are RUN_VARIABLES. The other params follow.
T, STEP, K, HORIZON = range(4)
# The last rows of `values`; the terms come before them. FIRST and SECOND are a posterior's parameters, and are there
# only if the policy has one. A policy that samples has no formula for SCORE, and its draws go there.
FIRST, SECOND, EXPLORE, SCORE = -4, -3, -2, -1

FEW_ARMS = 8  # of more, a single run takes several in one instruction

NO_WARMUP = -1
STATUS = np.dtype(
    [
        ("warmup_arm", "i8"),  # the arm that warm-up takes next, or NO_WARMUP
        ("fewest_pulls", "f8"),  # that it had when it was found, or NaN if the state may since have gone back
        ("offered", "i8"),  # how many arms are on offer
        ("awaiting", "i8"),  # how many of them await their first reward, and so cannot be scored
        ("even_share", "f8"),  # 1 / offered
        ("scored_share", "f8"),  # the share of the arms on offer that are scored
        ("failed_arm", "i8"),  # the arm whose score or draw was NaN
        ("failed_lanes", "i8"),  # a bit for each lane in which the choice failed
        ("bad_posterior", "?"),  # whether it was that arm's posterior that `find_p_best` found not valid
        ("presumed", "f8"),  # how many pending decisions count as default rewards
        ("prepared_for", "i8"),  # 1 more than the group of simulated runs whose variables these are, or 0
        ("explaining", "?"),  # if set, the next choice takes no shortcut and is not folded
    ],
    align=True,
)


class ChoiceBuffers(NamedTuple):
    """None of it is state: it can all be worked out anew.

    Each number is a vector if several runs choose together, but they share `offered`, `scalars` and `status`.
    """

    offered: Array  # by arm, as are the columns of the tables
    variables: Array  # what the formulas read of each arm
    scalars: Array  # what they read of the run
    values: Array  # what they give
    weights: Array
    probabilities: Array
    uniform: Array  # one number: the draw that picked an arm from the probabilities
    leader: Array  # one number: the last arm to lead alone, which is likely to be the next
    status: Array  # one record


def buffers_for(
    policy: Policy | None, names: Sequence[str], horizon: int | None, padded: bool = False, lanes: int = 1
) -> ChoiceBuffers:
    """If `padded`, the tables get spare columns, so that vector instructions can take every arm."""
    arms = len(names)
    width = _padded_width(policy, arms) if padded and lanes == 1 else arms
    params, rows = [], 0
    if policy:
        params = list(policy.run_params.values())
        rows = len(policy.trees.keys() & policy.terms.keys()) + (4 if policy.posterior else 2)
    return ChoiceBuffers(
        offered=np.ones(arms, bool),
        variables=variables_for(policy, names, horizon or math.nan, width, lanes),
        scalars=np.array([0, 0, 0, horizon or math.nan, *params], float),
        values=zeros((rows, width), lanes),
        weights=zeros((width,), lanes),
        probabilities=zeros((arms,), lanes),
        uniform=zeros((1,), lanes),
        leader=zeros((1,), lanes, np.int64),
        status=np.zeros(1, STATUS),
    )


@inlined
def fails(buffers: ChoiceBuffers, is_wrong: Lanes) -> bool:
    """Note the lanes in which something is wrong, and say whether there are any."""
    buffers.status[0].failed_lanes = lanes_where(is_wrong)
    return bool(buffers.status[0].failed_lanes)


@inlined
def is_scored(buffers: ChoiceBuffers, action: int) -> bool:
    return bool(one_lane(buffers.variables, 0)[SCORED, action] != 0)


def failed_lane(buffers: ChoiceBuffers) -> ChoiceBuffers:
    """The buffers of a lane in which the last choice failed."""
    lane = buffers.status["failed_lanes"].item().bit_length() - 1
    return buffers._replace(variables=by_lane(buffers.variables)[lane], values=by_lane(buffers.values)[lane])


def _padded_width(policy: Policy | None, arms: int) -> int:
    if arms > FEW_ARMS:
        return LANES * math.ceil(arms / LANES)
    if policy and policy.calls("kl_upper"):  # there are few arms, but much to do for each
        return FEW_ARMS
    return arms
