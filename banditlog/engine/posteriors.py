"""Drawing from the arms' posteriors. It is called by address, so only a policy that samples compiles it."""

import ast
import math
import re
from functools import cache

import numpy as np
from numba import types

from banditlog.compiling.decorators import inlined, routine
from banditlog.compiling.lanes import LANES, Lanes, Vector, all_lanes, each_lane, lanes_where, one_lane, where
from banditlog.compiling.routines import routine_address
from banditlog.compiling.strips import load_lanes, store
from banditlog.engine.arithmetic import log, minimum
from banditlog.engine.buffers import FIRST, SCORE, SECOND
from banditlog.engine.quadrature import LEAST_SMOOTH
from banditlog.engine.streams import Stream, beta, draw, draws_from, log_of_gamma, normal
from banditlog.engine.variables import SCORED
from banditlog.events import Array
from banditlog.spec.policy import Policy

LEAST_PARAMETER = 1e-9  # of a Beta or gamma posterior
STAND_IN = 1000.0  # for the parameters of a lane whose draw is thrown away; it is quick to draw from
SMOOTH_BETA = re.compile(r"beta\(([\w.]+) \+ total, ([\w.]+) \+ n - total\)")


def may_need_logs(policy: Policy) -> bool:
    """Whether its posterior is a gamma, or a Beta whose parameters are not plainly at least 0.5."""
    if policy.family != "beta":
        return policy.family == "gamma"
    match = SMOOTH_BETA.fullmatch(ast.unparse(policy.trees["posterior"]))
    if not match or policy.rewards != "unit":
        return True
    priors = [float(text) if text[0].isdigit() else policy.run_params.get(text, 0.0) for text in match.groups()]
    return min(priors) < LEAST_SMOOTH


@cache
def sampler_address(lanes: int, in_logs: bool, arms_in_lanes: bool) -> int:
    number, stream = (kind if lanes == 1 else Vector(kind) for kind in (types.float64, types.uint64))
    table = types.Array(number, 2, "C")
    sampler = _draw_in_logs if in_logs else _draw_arms_together if arms_in_lanes else _draw_plainly
    return routine_address(sampler, types.boolean, types.intp, table, table, stream)


@routine
def _draw_plainly(is_beta: bool, arms: int, variables: Array, values: Array, stream: Stream) -> None:
    """From Beta or else normal posteriors."""
    _draw_posteriors(is_beta, arms, variables, values, stream)


@routine
def _draw_arms_together(is_beta: bool, arms: int, variables: Array, values: Array, stream: Stream) -> None:
    """The same for a single run, with an arm in each lane. The width of its tables must be a multiple of LANES."""
    for part in range(values.shape[1] // LANES):
        first, second = load_lanes(values[FIRST], part), load_lanes(values[SECOND], part)
        is_drawn = is_valid_posterior(is_beta, first, second) & (load_lanes(variables[SCORED], part) != 0)
        own = draws_from(stream, 1 + part * LANES)
        sample = _sample(is_beta, own, where(is_drawn, first, STAND_IN), where(is_drawn, second, STAND_IN))
        store(values[SCORE], part, where(is_drawn, sample, math.nan))


@routine
def _draw_in_logs(is_beta: bool, arms: int, variables: Array, values: Array, stream: Stream) -> None:
    """From Beta or else gamma posteriors. Under a small parameter, draws would round to 0 or 1, and so would tie.

    So all arms get the logarithms of gamma draws, and the log-odds of Beta draws if any of them has such a parameter.
    """
    _draw_posteriors(is_beta, arms, variables, values, stream)
    in_logs = not is_beta
    for action in range(arms):
        if one_lane(variables, 0)[SCORED, action]:
            in_logs = in_logs | (minimum(values[FIRST, action], values[SECOND, action]) < LEAST_SMOOTH)
    for action in range(arms):
        first, second, own = values[FIRST, action], values[SECOND, action], draw(stream, 1 + action)
        is_valid = is_valid_posterior(True, first, second)
        if not one_lane(variables, 0)[SCORED, action] or not lanes_where(in_logs):
            continue
        sample = where(is_valid, 0.0, math.nan)
        if all_lanes(is_valid):
            against = log_of_gamma(draw(own, 1), second) if is_beta else each_lane(log, second)
            sample = where(in_logs, log_of_gamma(draw(own, 0), first) - against, values[SCORE, action])
        values[SCORE, action] = sample


def plain_draws(policy: Policy, first: Array, second: Array, draws: Array) -> Array:
    """Undo what `_draw_in_logs` may have done. The arrays are of the arms that were scored."""
    with np.errstate(over="ignore"):
        if policy.family == "gamma":
            return np.exp(draws)
        is_log_odds = policy.family == "beta" and (np.minimum(first, second) < LEAST_SMOOTH).any()
        return 1 / (1 + np.exp(-draws)) if is_log_odds else draws


@inlined
def _draw_posteriors(is_beta: bool, arms: int, variables: Array, values: Array, stream: Stream) -> None:
    """Draw from each arm's posterior. An arm that is not scored, or whose parameters are not valid, gets NaN."""
    for action in range(arms):
        first, second = values[FIRST, action], values[SECOND, action]
        is_valid, own = is_valid_posterior(is_beta, first, second), draw(stream, 1 + action)
        if not one_lane(variables, 0)[SCORED, action]:
            sample = math.nan
        elif not all_lanes(is_valid):
            sample = where(is_valid, 0.0, math.nan)  # the choice fails, so no other lane needs its draw
        else:
            sample = _sample(is_beta, own, first, second)
        values[SCORE, action] = sample


@inlined
def _sample(is_beta: bool, stream: Stream, first: Lanes, second: Lanes) -> Lanes:
    return beta(stream, first, second) if is_beta else first + second * each_lane(normal, stream)


@inlined
def is_valid_posterior(is_positive: bool, first: Lanes, second: Lanes) -> Lanes:
    """A Beta or gamma posterior `is_positive`, and a normal one is not."""
    least_first, least_second = (LEAST_PARAMETER, LEAST_PARAMETER) if is_positive else (-math.inf, 0.0)
    return (first > least_first) & (second > least_second) & (each_lane(abs, first) + second < math.inf)
