"""The state, and the fold that makes it from events."""

from typing import Any, NamedTuple

import numpy as np

from banditlog.compiling.decorators import inlined
from banditlog.engine.rule import MEAN, PULLS, TOTAL, VARIANCE, WEIGHTED, N, Rule, Sheet
from banditlog.events import NO_ACTION, Array, Kind
from banditlog.spec.policy import Policy

Record = Any  # one element of a structured array

# Sums are kept as two doubles each, about 106 bits, so that the same rewards in any order give the same mean and
# the variance survives its subtraction.
MOMENTS = np.dtype([(name, "<f8") for name in ("n", "total", "total_rest", "squares", "squares_rest")])
ARM = np.dtype(
    [
        ("pulls", "<f8"),
        ("lifetime", MOMENTS),
        ("recent", MOMENTS),  # under the policy's discount or window, if it has one
        ("weighted", "<f8"),  # the sum of reward / propensity
        ("weighted_low", "<f8"),  # the same for the least possible reward, which rescaling needs
    ]
)
CLOCK = np.dtype([("step", "<i8"), ("t", "<i8")])
SLOT = np.dtype([("action", "<u2"), ("reward", "<f8")])

PULL, DECISION, OVERRIDE, REWARD, DEFAULT = (int(kind) for kind in Kind if kind <= Kind.DEFAULT)


class State(NamedTuple):
    """All that a policy can know."""

    clock: Array
    arms: Array
    window: Array  # the latest rewards, in a ring


def blank_state(policy: Policy | None, arms: int, *runs: int) -> State:
    """The state before any event; with `runs`, a stack of that many."""
    window = np.zeros((*runs, int(policy.setting(policy.fold.get("window", 0))) if policy else 0), SLOT)
    window["action"] = NO_ACTION
    return State(np.zeros((*runs, 1), CLOCK), np.zeros((*runs, arms), ARM), window)


def snapshot_of(state: State, lineup: str = "") -> bytes:
    """A line with the arms and policy, empty while they are the spec's, and then the state."""
    return b"".join([lineup.encode(), b"\n", *(part.tobytes() for part in state)])


@inlined
def fold(rule: Rule, sheet: Sheet, state: State, event: Record) -> None:
    """Take one event into the state, and show the policy what changed."""
    kind, action, clock = event.kind, np.int64(event.action), state.clock[0]
    if kind <= OVERRIDE:
        clock.step += 1
    if kind <= DECISION:
        state.arms[action].pulls += 1
        sheet.seen[PULLS, action] = state.arms[action].pulls
    if (kind == PULL or REWARD <= kind <= DEFAULT) and action != NO_ACTION:
        arm = state.arms[action]
        _add(arm.lifetime, event.reward, 1.0)
        if event.propensity > 0 and (event.reward != 0 or rule.low != 0):
            arm.weighted += event.reward / event.propensity
            arm.weighted_low += rule.low / event.propensity
        if _forgets(rule, state):
            _forget(rule, sheet, state, action, event.reward)
            _add(arm.recent, event.reward, 1.0)
        clock.t += 1
        show(rule, sheet, state, action)


@inlined
def _forgets(rule: Rule, state: State) -> bool:
    return rule.discount < 1 or len(state.window) > 0


@inlined
def _forget(rule: Rule, sheet: Sheet, state: State, action: Any, reward: float) -> None:
    """Make room for a reward: drop the oldest in the window, or else discount them all."""
    if len(state.window):
        slot = state.window[state.clock[0].t % len(state.window)]
        if slot.action != NO_ACTION:
            oldest = np.int64(slot.action)
            _add(state.arms[oldest].recent, slot.reward, -1.0)
            _scale(state.arms[oldest].recent, 1.0)
            show(rule, sheet, state, oldest)
        slot.action, slot.reward = action, reward
    else:
        for each in range(len(state.arms)):
            _scale(state.arms[each].recent, rule.discount)
            show(rule, sheet, state, each)


@inlined
def show(rule: Rule, sheet: Sheet, state: State, action: Any) -> None:
    """Write down one arm as formulas see it."""
    arm, seen = state.arms[action], sheet.seen
    moments = arm.recent if _forgets(rule, state) else arm.lifetime
    n, total, weighted, span = moments.n, moments.total, arm.weighted, rule.span if rule.unit else 1.0
    if rule.unit:  # the clamp undoes rounding, after which a mean could be just outside [0, 1]
        total = min(max(total - n * rule.low, 0.0), n * span)
        weighted -= arm.weighted_low
    seen[N, action] = n
    seen[MEAN, action] = total / (n * span) if n > 0 else rule.initial  # one rounding, so that equal means tie
    if span != 1:
        total, weighted = min(total / span, n), weighted / span
    seen[TOTAL, action] = total
    seen[WEIGHTED, action] = weighted
    seen[PULLS, action] = arm.pulls
    if rule.reads_variance:
        seen[VARIANCE, action] = variance(moments) / (span * span)


@inlined
def variance(moments: Record) -> float:
    """(n Q - S^2) / n^2, with the difference taken in double precision twice over."""
    n, total = moments.n, moments.total
    first, first_rest = _product(n, moments.squares)
    second, second_rest = _product(total, total)
    rest = (first_rest - second_rest) + (n * moments.squares_rest - 2 * total * moments.total_rest)
    return max(0.0, ((first - second) + rest) / n / n) if n > 0 else 0.0


@inlined
def _add(moments: Record, reward: float, sign: float) -> None:
    moments.n += sign
    if reward == 0:
        return
    square, square_rest = _product(reward, reward)
    moments.total, moments.total_rest = _sum(moments.total, moments.total_rest, sign * reward)
    moments.squares, moments.squares_rest = _sum(
        moments.squares, moments.squares_rest + sign * square_rest, sign * square
    )


@inlined
def _scale(moments: Record, factor: float) -> None:
    """Moments with next to nothing left in them become exactly 0."""
    factor = factor if moments.n > 1e-100 else 0.0
    moments.n *= factor
    moments.total *= factor
    moments.total_rest *= factor
    moments.squares *= factor
    moments.squares_rest *= factor


@inlined
def _sum(high: float, low: float, x: float) -> tuple[float, float]:
    """(high + low) + x as a rounded sum and its remainder (Knuth's two-sum)."""
    rough = high + x
    part = rough - high
    low += (high - (rough - part)) + (x - part)
    rounded = rough + low
    return rounded, low - (rounded - rough)


@inlined
def _product(a: float, b: float) -> tuple[float, float]:
    """a b as a rounded product and its exact remainder (Dekker 1971)."""
    a_high = a * 134217729.0 - (a * 134217729.0 - a)
    b_high = b * 134217729.0 - (b * 134217729.0 - b)
    a_low, b_low = a - a_high, b - b_high
    return a * b, ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low
