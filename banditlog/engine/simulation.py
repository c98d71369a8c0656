"""The loop in which a policy meets a simulated environment."""

import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import lru_cache
from threading import Event
from typing import NamedTuple

import numpy as np

from banditlog.compiling.decorators import compiled, inlined
from banditlog.engine.choice import FAILED, choose, prepare
from banditlog.engine.fold import DECISION, PULL, REWARD, Record, State, blank_state, fold, snapshot_of
from banditlog.engine.rule import BETA, Rule, Sheet, failure, rule_of, sheet_for
from banditlog.engine.streams import CHOICES, REWARDS, stream_of
from banditlog.engine.world import TRUTH, World, moves, reward_of, settle, short_spans, world_of
from banditlog.events import EVENT, Array
from banditlog.spec.curve import POINT, TALLY, curve_steps
from banditlog.spec.run import RunSpec, run_spec_from

ACCOUNT = np.dtype([*POINT.descr, ("best_mean", "f8"), ("points", "i8")])


class Outside(NamedTuple):
    """What a simulation knows and its policy does not, with a row for each run."""

    repetitions: Array
    truth: Array
    queue: Array  # rewards on their way, in a ring
    accounts: Array
    curves: Array
    curve_steps: Array  # the last is the horizon


class Simulation:
    """Some repetitions of one spec, advancing together. It can be pickled and go on in another process."""

    def __init__(self, spec: RunSpec, repetitions: Sequence[int]) -> None:
        assert spec.environment and spec.horizon
        runs, arms, world = len(repetitions), len(spec.arms), spec.environment
        steps = _curve_steps(spec.horizon)
        self.spec = spec.text
        self.states = blank_state(spec.policy, arms, runs)
        self.outside = Outside(
            repetitions=np.array(repetitions, np.int64),
            truth=np.zeros((runs, arms), TRUTH),
            queue=np.zeros((runs, min(world.delay + world.batch, spec.horizon) if world.late else 0), EVENT),
            accounts=np.zeros(runs, ACCOUNT),
            curves=np.zeros((runs, len(steps)), POINT),
            curve_steps=steps,
        )

    @property
    def step(self) -> int:
        return int(self.states.clock["step"][0, 0])

    @property
    def finished(self) -> bool:
        return bool(self.states.clock["t"][0, 0] == self.outside.curve_steps[-1])

    @property
    def bytes_per_run(self) -> int:
        return sum(part[0].nbytes for part in (*self.states, *self.outside))

    def advance(self, count: int, cancelled: Event | None = None) -> Array:
        """The next `count` events, with a row for each run. Another thread can end this by setting `cancelled`."""
        spec = run_spec_from(self.spec)
        assert spec.policy
        rule, world = _compiled(self.spec)
        sheet = sheet_for(spec.policy, len(spec.arms), spec.horizon, padded=True)
        events = np.empty((len(self.outside.repetitions), count), EVENT)
        for span in short_spans(count, len(events) * len(spec.arms)):
            if cancelled and cancelled.is_set():
                raise CancelledError
            if not _simulate(rule, sheet, world, self.states, self.outside, events, span):
                raise failure(spec.policy, rule, sheet, spec.arms)
        return events

    def snapshot(self, index: int) -> bytes:
        return snapshot_of(State(*(part[index] for part in self.states)))

    def tallies(self) -> Array:
        """Each run's pulls and total reward, by arm."""
        tallies = np.empty(self.states.arms.shape, TALLY)
        tallies["pulls"], tallies["total"] = self.states.arms["pulls"], self.states.arms["lifetime"]["total"]
        return tallies


_curve_steps = lru_cache(maxsize=64)(curve_steps)


@lru_cache(maxsize=64)
def _compiled(text: str) -> tuple[Rule, World]:
    spec = run_spec_from(text)
    assert spec.policy and spec.environment
    return rule_of(spec.policy, spec.reward_range), world_of(spec.environment, spec.seed)


@compiled
def _simulate(
    rule: Rule, sheet: Sheet, world: World, states: State, outside: Outside, events: Array, span: tuple[int, int]
) -> bool:
    """Fill in a span of each run's row of `events`, and return whether every choice could be made."""
    for run in range(len(events)):
        state = State(states.clock[run], states.arms[run], states.window[run])
        repetition, truth, queue = outside.repetitions[run], outside.truth[run], outside.queue[run]
        choices, rewards = stream_of(world.seed, repetition, CHOICES), stream_of(world.seed, repetition, REWARDS)
        clock, account = state.clock[0], outside.accounts[run]
        prepare(rule, sheet, state)
        for index in range(span[0], span[1]):
            event, step = events[run, index], clock.step
            if len(queue) and clock.t < _due(world, step, outside.curve_steps[-1]):
                events[run, index] = queue[clock.t % len(queue)]
                event.kind = REWARD
            else:
                action = choose(rule, sheet, state, choices)
                if action == FAILED:
                    return False
                if step == 0 or moves(world):
                    account.best_mean = settle(world, truth, repetition, step)
                event.kind, event.action, event.step = PULL, action, step
                action = np.int64(event.action)  # type: ignore[assignment]  # known not to be negative, which makes indexing cheaper
                event.propensity = math.nan if rule.select >= BETA else sheet.probabilities[action]
                event.reward = reward_of(world, rewards, action, int(state.arms[action].pulls), truth[action].mean)
                _account(
                    account, event, truth[action].mean, max(world.trials, 1), outside.curve_steps, outside.curves[run]
                )
                if len(queue):
                    queue[step % len(queue)] = event
                    event.kind, event.reward = DECISION, math.nan
            fold(rule, sheet, state, event)
    return True


@inlined
def _due(world: World, steps: int, horizon: int) -> int:
    """How many rewards have arrived once `steps` decisions are made. At the horizon all the rest arrive."""
    return steps if steps == horizon else steps - steps % world.batch - world.delay


@inlined
def _account(account: Record, event: Record, mean: float, trials: int, steps: Array, curve: Array) -> None:
    account.reward += event.reward
    account.regret += (account.best_mean - mean) * trials
    account.best += mean == account.best_mean
    account.ceiling += account.best_mean * trials
    if event.step + 1 == steps[account.points]:
        point = curve[account.points]
        point.reward, point.regret, point.best, point.ceiling = (
            account.reward,
            account.regret,
            account.best,
            account.ceiling,
        )
        account.points += 1
