"""What a live run allows, and which events a request gives. Nothing here reads the log or the clock."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from banditlog.errors import RefusedError, unknown
from banditlog.events import EVENT, NO_ACTION, Array, Kind
from banditlog.spec.lineup import Lineup
from banditlog.store.live import Logged, Rewardable

# Plain numbers, which NumPy and SQLite take faster than members of Kind.
DECISION, OVERRIDE, REWARD = int(Kind.DECISION), int(Kind.OVERRIDE), int(Kind.REWARD)
DEFAULT, LATE, CHANGE = int(Kind.DEFAULT), int(Kind.LATE), int(Kind.CHANGE)


class Constraints(NamedTuple):
    """What the caller asks of some decisions: arms to leave out, or the one arm to give."""

    exclude: list[str]
    force: str | None


def decision_events(lineup: Lineup, steps: range, asked: Constraints) -> tuple[Array, str | None]:
    """The events, for the policy to fill in unless they are forced, and the excluded actions as they are stored."""
    kind, action, excluded = DECISION, 0, None
    if asked.exclude or asked.force is not None:
        actions = _check_constraints(lineup, asked)
        if asked.exclude:
            excluded = json.dumps(sorted({actions[arm] for arm in asked.exclude}), separators=(",", ":"))
        if asked.force is not None:
            kind, action = OVERRIDE, actions[asked.force]
    numbers = np.array([(kind, action, steps.start, math.nan, math.nan)], EVENT)
    if len(steps) > 1:
        numbers = numbers.repeat(len(steps))
        numbers["step"] = np.arange(steps.start, steps.stop)
    return numbers, excluded


def _check_constraints(lineup: Lineup, asked: Constraints) -> dict[str, int]:
    """Return the action of each arm."""
    actions = {arm: action for action, arm in enumerate(lineup.arms)}
    for arm in [*asked.exclude, asked.force]:
        if arm is not None and arm not in actions:
            raise RefusedError(unknown("arm", arm, actions), code="unknown-arm")
    unavailable = lineup.retired.union(asked.exclude)
    if asked.force in unavailable:
        raise RefusedError(f"arm {asked.force!r} is retired or excluded")
    if len(unavailable) == len(actions):
        raise RefusedError("every arm is retired or excluded", code="no-arm-available")
    return actions


def check_retry(logged: Logged, arm: str, context: str | None, asked: Constraints) -> None:
    """A retry may leave things out, but may not contradict the decision that its key has."""
    if context not in (None, logged.context):
        field = "context"
    elif arm in asked.exclude:
        field = "exclude"
    elif asked.force not in (None, arm):
        field = "force"
    else:
        return
    raise RefusedError(
        f"key {logged.key!r} was given arm {arm!r} already, and this retry conflicts with that in {field}"
    )


def reward_events(
    keys: Sequence[str], rewards: Sequence[float], decisions: Mapping[str, Rewardable]
) -> tuple[Array, list[str]]:
    """The events for those rewards that are new, and the outcome of each reward."""
    reported: dict[str, float] = {}
    events, outcomes = [], []
    for key, reward in zip(keys, rewards, strict=True):
        decision = decisions[key]
        late = decision.reward_kind == DEFAULT
        earlier = reported.get(key, None if late else decision.reward)
        if earlier is None:
            reported[key] = reward
            events.append(_reward_event(LATE if late else REWARD, reward, decision))
            outcomes.append("late" if late else "recorded")
        elif earlier == reward:
            outcomes.append("repeated")
        else:
            raise RefusedError(f"key {key!r} has reward {earlier!r} already, so reward {reward!r} is refused")
    return np.array(events, EVENT), outcomes


def default_events(overdue: Sequence[Rewardable], default_reward: float) -> Array:
    return np.array([_reward_event(DEFAULT, default_reward, decision) for decision in overdue], EVENT)


def _reward_event(kind: int, reward: float, decision: Rewardable) -> tuple[int, int, int, float, float | None]:
    """The reward of an override counts for no arm."""
    if decision.kind == OVERRIDE:
        return kind, NO_ACTION, decision.step, reward, math.nan
    return kind, decision.action, decision.step, reward, decision.propensity


def change_event() -> Array:
    return np.array([(CHANGE, NO_ACTION, 0, math.nan, math.nan)], EVENT)
