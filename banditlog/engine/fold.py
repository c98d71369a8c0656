"""The fold: how one event changes the state."""

from typing import Any

import numpy as np

from banditlog.compiling.decorators import Record, inlined
from banditlog.engine.buffers import MEAN, PULLS, TOTAL, VARIANCE, WEIGHTED, N
from banditlog.engine.moments import add_reward, scale, variance
from banditlog.engine.policy import CompiledPolicy
from banditlog.engine.state import StateArrays
from banditlog.events import NO_ACTION, Array, Kind

# The kinds of event, as plain numbers for compiled code.
PULL = int(Kind.PULL)
DECISION = int(Kind.DECISION)
OVERRIDE = int(Kind.OVERRIDE)
REWARD = int(Kind.REWARD)
DEFAULT = int(Kind.DEFAULT)
LATE = int(Kind.LATE)
CHANGE = int(Kind.CHANGE)


@inlined
def fold(policy: CompiledPolicy, variables: Array, state: StateArrays, event: Record) -> None:
    """Take one event into the state, and update `variables`, the table that the policy's formulas read."""
    kind, action, clock = event.kind, np.int64(event.action), state.clock[0]
    is_step = kind <= OVERRIDE
    is_own_decision = kind <= DECISION
    has_reward = kind == PULL or REWARD <= kind <= DEFAULT
    if is_step:
        clock.step += 1
    if is_own_decision:
        state.arms[action].pulls += 1
        variables[PULLS, action] = state.arms[action].pulls
    if has_reward and action != NO_ACTION:
        arm = state.arms[action]
        add_reward(arm.lifetime, event.reward, 1.0)
        if event.propensity > 0 and (event.reward != 0 or policy.low != 0):
            arm.weighted += event.reward / event.propensity
            arm.weighted_low += policy.low / event.propensity
        if _forgets(policy, state):
            _forget(policy, variables, state, action, event.reward)
            add_reward(arm.recent, event.reward, 1.0)
        clock.t += 1
        update_variables(policy, variables, state, action)


@inlined
def _forgets(policy: CompiledPolicy, state: StateArrays) -> bool:
    return policy.discount < 1 or len(state.window) > 0


@inlined
def _forget(policy: CompiledPolicy, variables: Array, state: StateArrays, action: Any, reward: float) -> None:
    """Make room for a reward: it replaces the oldest in the window, or else all earlier ones are discounted."""
    if len(state.window):
        slot = state.window[state.clock[0].t % len(state.window)]
        if slot.action != NO_ACTION:
            oldest = np.int64(slot.action)
            add_reward(state.arms[oldest].recent, slot.reward, -1.0)
            scale(state.arms[oldest].recent, 1.0)  # clears rounding errors if that was the arm's last reward
            update_variables(policy, variables, state, oldest)
        slot.action, slot.reward = action, reward
    else:
        for each in range(len(state.arms)):
            scale(state.arms[each].recent, policy.discount)
            update_variables(policy, variables, state, each)


@inlined
def update_variables(policy: CompiledPolicy, variables: Array, state: StateArrays, action: Any) -> None:
    """Write one arm's variables as formulas see them, after any forgetting and scaling."""
    arm = state.arms[action]
    moments = arm.recent if _forgets(policy, state) else arm.lifetime
    n, total, weighted = moments.n, moments.total, arm.weighted
    span = policy.span if policy.unit else 1.0
    if policy.unit:
        # Without the clamp, rounding could put a mean just outside [0, 1].
        total = min(max(total - n * policy.low, 0.0), n * span)
        weighted -= arm.weighted_low
    variables[N, action] = n
    # The mean takes a single division, so that equal means tie exactly.
    variables[MEAN, action] = total / (n * span) if n > 0 else policy.initial
    if span != 1:
        total = min(total / span, n)
        weighted = weighted / span
    variables[TOTAL, action] = total
    variables[WEIGHTED, action] = weighted
    variables[PULLS, action] = arm.pulls
    if policy.reads_variance:
        variables[VARIANCE, action] = variance(moments) / (span * span)
