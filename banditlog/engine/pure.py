"""The fold and the choice as pure functions that need no log."""

from collections.abc import Iterable, Sequence

import attrs
import numpy as np
from numpy.typing import ArrayLike

from banditlog.compiling.decorators import compiled
from banditlog.engine.choice import SETTLED
from banditlog.engine.cursor import RunCursor
from banditlog.engine.fold import State as Arrays
from banditlog.engine.fold import variance
from banditlog.engine.rule import BETA, SCORE, terms_on
from banditlog.engine.simulation import Simulation
from banditlog.errors import BanditlogError
from banditlog.events import EVENT, Array, Events
from banditlog.spec import limits
from banditlog.spec.catalogue import PolicyLike, load_policy
from banditlog.spec.environment import arms_from
from banditlog.spec.experiment import load_experiment
from banditlog.spec.policy import Policy
from banditlog.spec.reading import CheckedValue
from banditlog.spec.run import MAX_SEED, RunSpec, range_from


@attrs.frozen(eq=False, repr=False)
class State:
    """What a policy has seen. A state never changes: `fold` returns a new one."""

    _cursor: RunCursor

    def __repr__(self) -> str:
        return f"State(step={self.step}, n={self.n}, mean={self.mean})"

    @property
    def arms(self) -> tuple[str, ...]:
        return self._cursor.lineup.arms

    @property
    def step(self) -> int:
        return self._cursor.step

    @property
    def n(self) -> Array:
        return np.array(self._cursor.state.arms["lifetime"]["n"], np.int64)

    @property
    def total(self) -> Array:
        return np.array(self._cursor.state.arms["lifetime"]["total"])

    @property
    def mean(self) -> Array:
        """NaN for an arm without rewards."""
        return np.where(self.n > 0, self.total / np.maximum(self.n, 1), np.nan)

    @property
    def variance(self) -> Array:
        """The mean squared deviation, and 0 for an arm without rewards."""
        return variances(self._cursor.state)


@attrs.frozen(eq=False)
class Choice:
    """A decision and how it came about. Scores and terms are NaN in warm-up, and a posterior has no scores."""

    action: int
    arm: str
    propensity: float
    probabilities: Array
    scores: Array
    terms: dict[str, Array]


def initial_state(
    policy: PolicyLike,
    arms: int | Sequence[str],
    *,
    reward_range: tuple[float, float] | None = (0, 1),
    horizon: int | None = None,
) -> State:
    """The state before any pull. It belongs to a policy, which says how to fold: in full, by window or discounted."""
    bounds = range_from(CheckedValue(reward_range, "", "reward_range")) if reward_range else None
    steps = None if horizon is None else CheckedValue(horizon, "", "horizon").whole(1, limits.STEPS)
    return State(
        RunCursor(
            RunSpec("live", "state", arms_from(CheckedValue(arms, "", "arms")), bounds, load_policy(policy), steps)
        )
    )


def fold(state: State, actions: ArrayLike, rewards: ArrayLike, propensities: ArrayLike | None = None) -> State:
    """The state after one pull, or after arrays of them. Only formulas that read `weighted` need propensities."""
    cursor = state._cursor.twin()
    try:
        columns = [np.asarray(each, float) for each in (actions, rewards, 1 if propensities is None else propensities)]
        shape = max(each.shape for each in columns)
        given = np.array([np.full(shape, each) if each.ndim == 0 else each for each in columns])
    except (TypeError, ValueError):
        raise BanditlogError("actions, rewards and propensities must be numbers, or equally long arrays") from None
    action, reward, propensity = given.reshape(3, -1)
    low, high = cursor.spec.reward_range or (-limits.MAGNITUDE, limits.MAGNITUDE)
    _require(action, np.isin(action, np.arange(len(state.arms))), f"an action from 0 to {len(state.arms) - 1}")
    _require(reward, (low <= reward) & (reward <= high), f"a reward from {low:g} to {high:g}")
    _require(propensity, (propensity > 0) & (propensity <= 1), "a propensity above 0 and at most 1")
    if propensities is None and cursor.spec.policy and cursor.spec.policy.reads("weighted"):
        raise BanditlogError(f"policy {cursor.spec.policy.name!r} reads weighted, so the fold needs propensities")
    events = np.zeros(len(action), EVENT)
    events["action"], events["reward"], events["propensity"] = action, reward, propensity
    events["step"] = state.step + np.arange(len(events))
    cursor.fold(Events(cursor.seq, events))
    return State(cursor)


def choose(state: State, *, seed: int = 0, repetition: int = 0, exclude: Iterable[int] = ()) -> Choice:
    """The next decision, as a run with this seed and repetition would make it."""
    cursor = state._cursor.twin()
    policy, sheet = cursor.lineup.policy, cursor.sheet
    assert policy
    cursor.luck = (
        np.uint64(CheckedValue(seed, "", "seed").whole(0, MAX_SEED)),
        CheckedValue(repetition, "", "repetition").whole(0, limits.RUNS),
    )
    action = cursor.next_action(
        str([CheckedValue(each, "", "exclude").whole(0, len(state.arms) - 1) for each in exclude])
    )
    if sheet.survey["warming"][0] != SETTLED:
        sheet.values[:] = np.nan
    scores = sheet.values[SCORE] if cursor.rule.select < BETA else np.full(len(state.arms), np.nan)
    propensity = float(sheet.probabilities[action])
    return Choice(action, state.arms[action], propensity, sheet.probabilities, scores, terms_on(sheet, policy))


def probabilities(state: State, *, exclude: Iterable[int] = ()) -> Array:
    """Each arm's probability of being the next decision."""
    return choose(state, exclude=exclude).probabilities


def check_policy(policy: PolicyLike) -> Policy:
    """Load a policy and try it for 1,000 pulls on three Bernoulli arms, which brings out most NaN scores."""
    environment = {"kind": "bernoulli", "probabilities": [0, 0.5, 1]}
    loaded = load_policy(policy)
    [spec] = load_experiment({"horizon": 1000, "environment": environment}, policies=[loaded]).run_specs()
    Simulation(spec, [0]).advance(1000)
    return loaded


def variances(state: Arrays) -> Array:
    """Of all the rewards of each arm."""
    found = np.zeros(len(state.arms))
    _variances(state.arms, found)
    return found


@compiled
def _variances(arms: Array, found: Array) -> None:
    for action in range(len(arms)):
        found[action] = variance(arms[action].lifetime)


def _require(values: Array, sound: Array, what: str) -> None:
    if not sound.all():
        raise BanditlogError(f"pull {sound.argmin()}: {values[sound.argmin()]:g} is not {what}")
