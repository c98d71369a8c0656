"""A simulated environment as compiled code takes it: true means, their changes, and rewards."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from banditlog.compiling.decorators import compiled, inlined
from banditlog.engine.streams import MEANS, WALK, Stream, binomial, draw, normal, stream_of, uniform
from banditlog.events import Array
from banditlog.spec.environment import Draw, Environment

CALL_WORK = 1 << 20  # in one compiled call, as steps times arms: at most about a tenth of a second

FIXED, UNIFORM, NORMAL = range(3)
CHANGE = np.dtype([("at", "i8"), ("gradual", "?")])
TRUTH = np.dtype([("start", "f8"), ("wander", "f8"), ("mean", "f8")])  # of one arm in one repetition


class World(NamedTuple):
    """Gaussian arms have no trials. Each arm starts at `means[0]` or at a draw; change i leads to `means[i + 1]`."""

    seed: Stream
    trials: int
    sd: Array
    drawn: int
    drawn_from: tuple[float, float]
    means: Array
    changes: Array
    walk: float
    delay: int
    batch: int


def short_spans(steps: int, arms: int) -> Iterator[tuple[int, int]]:
    """Cut steps into a start and a stop for each compiled call. Python sees Ctrl-C only between such calls."""
    size = max(1, CALL_WORK // arms)
    for start in range(0, steps, size):
        yield start, min(start + size, steps)


def world_of(environment: Environment, seed: int) -> World:
    means = environment.means
    drawn = means if isinstance(means, Draw) else None
    start = [0.0] * len(environment.arms) if drawn else means
    return World(
        seed=np.uint64(seed),
        trials=0 if environment.kind == "gaussian" else environment.trials,
        sd=np.array(environment.sd, float),
        drawn=(UNIFORM if drawn.family == "uniform" else NORMAL) if drawn else FIXED,
        drawn_from=drawn.parameters if drawn else (0.0, 0.0),
        means=np.array([start, *(change.means for change in environment.changes)], float),
        changes=np.array([(change.at, change.gradual) for change in environment.changes], CHANGE),
        walk=environment.walk,
        delay=environment.delay,
        batch=environment.batch,
    )


@inlined
def settle(world: World, truth: Array, repetition: int, step: int) -> float:
    """Set each arm's mean for a step, given those of the step before, and return the best."""
    passed, beyond = 0, len(world.changes)
    while passed < beyond:
        middle = (passed + beyond) // 2
        passed, beyond = (middle + 1, beyond) if world.changes[middle].at <= step else (passed, middle)
    best = -math.inf
    for action in range(len(truth)):
        arm = truth[action]
        if step == 0:
            arm.start = _start(world, repetition, action)
        planned = world.means[passed, action] if passed else arm.start
        if passed < len(world.changes) and world.changes[passed].gradual:
            since = world.changes[passed - 1].at if passed else 0
            planned += (world.means[passed + 1, action] - planned) * (
                (step - since) / (world.changes[passed].at - since)
            )
        arm.mean = planned
        if world.walk and step:
            arm.mean += arm.wander + world.walk * normal(
                draw(draw(stream_of(world.seed, repetition, WALK), action), step)
            )
            arm.mean = min(max(arm.mean, 0.0), 1.0) if world.trials else arm.mean
            arm.wander = arm.mean - planned
        best = max(best, arm.mean)
    return best


@inlined
def _start(world: World, repetition: int, action: int) -> Any:
    stream = draw(stream_of(world.seed, repetition, MEANS), action)
    first, second = world.drawn_from
    if world.drawn == FIXED:
        return world.means[0, action]
    return first + (second - first) * uniform(stream) if world.drawn == UNIFORM else first + second * normal(stream)


@inlined
def moves(world: World) -> bool:
    return len(world.changes) > 0 or world.walk > 0


@inlined
def reward_of(world: World, rewards: Stream, action: int, pull: int, mean: float) -> Any:
    """Keyed by the arm and its own pull number, so that every policy of a repetition meets the same luck."""
    stream = draw(draw(rewards, action), pull)
    if world.trials == 1:
        return 1.0 if uniform(stream) < mean else 0.0
    return binomial(stream, world.trials, mean) if world.trials else mean + world.sd[action] * normal(stream) + 0.0


@compiled
def _sum_means(world: World, truth: Array, repetition: int, span: tuple[int, int], start: int, sums: Array) -> None:
    """Take `truth` through a span of steps, and add up the means of those from `start` on."""
    for step in range(span[0], span[1]):
        settle(world, truth, repetition, step)
        if step >= start:
            for action in range(len(truth)):
                sums[action] += truth[action].mean


def true_means(environment: Environment, seed: int, repetition: int, start: int, stop: int) -> Array:
    """Each arm's expected reward, averaged over the steps from `start` up to `stop`."""
    start, stop = (0, 1) if environment.stationary else (start, stop)
    sums = np.zeros(len(environment.arms))
    world, truth = world_of(environment, seed), np.zeros(len(sums), TRUTH)
    for span in short_spans(stop, len(sums)):
        _sum_means(world, truth, repetition, span, start, sums)
    return sums / (stop - start) * environment.trials
