"""The arrays that hold a run's state, and the ways to get them other than by folding."""

import math
from typing import NamedTuple

import numpy as np

from banditlog.engine.moments import MOMENTS
from banditlog.errors import TamperedError
from banditlog.events import NO_ACTION, Array
from banditlog.spec.history import Sums
from banditlog.spec.lineup import Lineup
from banditlog.spec.policy import Policy
from banditlog.spec.run import RunSpec
from banditlog.spec.snapshot import Snapshot

CLOCK = np.dtype([("step", "<i8"), ("t", "<i8")])  # decisions made, and rewards folded
ARM = np.dtype(
    [
        ("pulls", "<f8"),
        ("lifetime", MOMENTS),
        ("recent", MOMENTS),  # under the policy's discount or window, if it has one
        ("weighted", "<f8"),  # the sum of reward / propensity
        ("weighted_low", "<f8"),  # the same for the least possible reward, which rescaling needs
    ]
)
SLOT = np.dtype([("action", "<u2"), ("reward", "<f8")])


class StateArrays(NamedTuple):
    """All that a policy can know."""

    clock: Array
    arms: Array
    window: Array  # the latest rewards, in a ring


def blank_state(policy: Policy | None, arms: int, runs: int | None = None) -> StateArrays:
    """The state before any event. With `runs`, each array gets a first axis with a row for each run."""
    stack = () if runs is None else (runs,)
    window = np.zeros((*stack, int(_forgetting(policy).get("window", 0))), SLOT)
    window["action"] = NO_ACTION
    return StateArrays(clock=np.zeros((*stack, 1), CLOCK), arms=np.zeros((*stack, arms), ARM), window=window)


def first_state(spec: RunSpec, policy: Policy | None) -> StateArrays:
    """The state before any event of a run: blank, or that of its history. A discount starts from all of that."""
    state = blank_state(policy, len(spec.arms))
    if not spec.history:
        return state
    nothing = Sums(0, 0, 0, 0, 0)
    moments = np.array([spec.history.arms.get(arm, nothing) for arm in spec.arms], MOMENTS)
    rewards = math.fsum(moments["n"])
    state.clock["t"] = rewards
    state.arms["lifetime"], state.arms["pulls"] = moments, moments["n"]
    if "discount" in _forgetting(policy):
        state.arms["recent"] = moments
    # The earlier run's propensities may be unknown, so `weighted` starts at what it would be on average.
    means = np.full(len(moments), math.fsum(moments["total"]) / max(rewards, 1))
    np.divide(moments["total"], moments["n"], out=means, where=moments["n"] > 0)
    state.arms["weighted"] = rewards * means
    state.arms["weighted_low"] = rewards * (spec.reward_range or (0, 1))[0]
    return state


def forgets(policy: Policy | None) -> bool:
    forgetting = _forgetting(policy)
    return "window" in forgetting or forgetting.get("discount", 1) < 1


def forgets_alike(first: Policy | None, second: Policy | None) -> bool:
    return _forgetting(first) == _forgetting(second)


def carried_over(old: StateArrays, old_policy: Policy | None, lineup: Lineup, so_far: Array) -> StateArrays:
    """The state under a new lineup. A new discount starts from the moments `so_far`, and a new window from none."""
    new = blank_state(lineup.policy, len(lineup.arms))
    new.clock[:] = old.clock
    new.arms[: len(old.arms)] = old.arms
    if forgets_alike(lineup.policy, old_policy):
        new.window[:] = old.window
    elif "discount" in _forgetting(lineup.policy):
        new.arms["recent"][: len(so_far)] = so_far
    else:
        new.arms["recent"] = 0
    return new


def forget_all(state: StateArrays) -> None:
    """Empty the window, or all that is being discounted."""
    state.arms["recent"] = 0
    state.window[:] = (NO_ACTION, 0)


def restored_state(snapshot: Snapshot, lineup: Lineup, seq: int) -> StateArrays:
    """The state that a snapshot holds. A field that the snapshot lacks stays blank."""
    state = blank_state(lineup.policy, len(lineup.arms))
    actions = snapshot.window["action"]
    pairs = [(snapshot.clock, state.clock), (snapshot.arms, state.arms), (snapshot.window, state.window)]
    sizes_fit = all(saved.shape == blank.shape for saved, blank in pairs)
    actions_fit = ((actions < len(lineup.arms)) | (actions == NO_ACTION)).all()
    if not (sizes_fit and actions_fit):
        raise TamperedError("a snapshot is not a state of this run", seq)
    for saved, blank in pairs:
        copy_by_name(saved, blank)
    return state


def copy_by_name(source: Array, target: Array) -> None:
    """NumPy alone would match the fields of two structured arrays by their position."""
    if source.dtype == target.dtype or not target.dtype.names:
        target[...] = source
        return
    for name in source.dtype.names or ():
        if name in target.dtype.names:
            copy_by_name(source[name], target[name])


def _forgetting(policy: Policy | None) -> dict[str, float]:
    """The policy's `discount` or `window` as a number, if it has either."""
    if policy is None:
        return {}
    return {key: policy.setting(value) for key, value in policy.fold.items()}
