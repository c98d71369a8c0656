"""The compiled loop in which a policy meets a simulated environment."""

import math
from typing import Any, NamedTuple

import numpy as np

from banditlog.compiling.decorators import compiled, inlined
from banditlog.compiling.lanes import lane_count, lanes_where, one_lane, where, zeros
from banditlog.compiling.routines import call_routine
from banditlog.engine.ageing import move_clock
from banditlog.engine.arrivals import next_arrival, send
from banditlog.engine.buffers import ChoiceBuffers
from banditlog.engine.choice import FAILED, prepare
from banditlog.engine.environment import CompiledEnvironment, draw_rewards, means_move, update_means
from banditlog.engine.fold import DECISION, PULL, fold_counts
from banditlog.engine.loops import as_seen, choose_quickly
from banditlog.engine.own_state import run_updates, save_own, show_reward
from banditlog.engine.pending import Pending
from banditlog.engine.policy import SAMPLE, CompiledPolicy
from banditlog.engine.quadrature import Quadrature
from banditlog.engine.state import StateArrays, state_of
from banditlog.engine.streams import CHOICES, DELAYS, draw, skipping, stream_of
from banditlog.engine.tables import CompiledTable
from banditlog.events import Array

# The columns of `sums`. Those before BEST_MEAN, the best true mean at this step, are the fields of a POINT.
REWARD, REGRET, BEST, CEILING, BEST_MEAN = range(5)
# How many points a run's curve has, and how far its calendar is due and is done.
PROGRESS = np.dtype([("points", "u8"), ("due_up_to", "i8"), ("delivered_up_to", "i8")])
# To the fold, most policies are the same as this one, for whose constants the compiler makes a much shorter copy of it.
# Whatever else the fold reads of a policy must be ruled out in `_has_plain_fold`.
PLAIN = CompiledPolicy()


class SimulatorState(NamedTuple):
    """What a simulation knows and its policy does not."""

    curve_steps: Array  # the last is the horizon
    # With a row for each run:
    repetitions: Array
    true_means: Array
    progress: Array
    # With a row for each group of runs, and a lane for each of its runs:
    sums: Array  # up to now
    curves: Array  # the sums as they were at each of `curve_steps`


class Pulls(NamedTuple):
    """What the runs of a group do at this step. Each array has one cell, with a lane for each run."""

    choices: Array  # the stream of all of a run's choices
    actions: Array
    streams: Array  # of the arm's rewards from its own pull number on, so that all policies meet the same rewards
    means: Array
    rewards: Array
    are_best: Array  # 1 or 0


def blank_pulls(lanes: int) -> Pulls:
    return Pulls(
        choices=zeros((1,), lanes, np.uint64),
        actions=zeros((1,), lanes, np.int64),
        streams=zeros((1,), lanes, np.uint64),
        means=zeros((1,), lanes),
        rewards=zeros((1,), lanes),
        are_best=zeros((1,), lanes),
    )


@compiled
def simulate(
    policy: CompiledPolicy,
    buffers: ChoiceBuffers,
    states: StateArrays,
    pendings: Pending | None,
    quadrature: Quadrature | None,
    environment: CompiledEnvironment,
    table: CompiledTable,
    simulator: SimulatorState,
    calendars: Array | None,
    pulls: Pulls,
    events: Array,
    span: tuple[int, int],
) -> bool:
    """Fill in a span of each run's row of `events`, and return whether every choice could be made.

    A group has as many runs as the buffers have lanes. They make each choice together, and then each gets its reward
    and folds it. `calendars` has the rewards that are on their way, and is None if they come at once.
    """
    lanes = lane_count(buffers.variables)
    samples, is_plain = policy.select == SAMPLE, _has_plain_fold(policy, environment, states)
    for group in range(len(simulator.sums)):
        first = group * lanes
        _turn_to(policy, buffers, states, environment, simulator, pulls, group)
        lead, pending = state_of(states, np.uint64(first)), pending_of(pendings, first)
        choices, step = pulls.choices[0], lead.clock[0].step
        for index in range(span[0], span[1]):
            deciding = True
            if pendings is not None:
                move_clock(pending, step, 0)
            if calendars is not None:
                deciding = not deliver(environment, simulator, calendars, group, step, events[:, index])
            if deciding:
                seen, streams = as_seen(policy, buffers, lead, pending), draw(choices, step)
                pulls.actions[0] = choose_quickly(policy, buffers, seen, quadrature, streams)
                if lanes_where(pulls.actions[0] == FAILED):
                    return False
                if table.address:
                    call_routine(table.address, table, pulls, simulator.sums[group, BEST_MEAN:], first, step)
                else:
                    draw_plain_rewards(environment, simulator, states, pulls, group, step)
            if pendings is None and policy.updates and (calendars is None or not deciding):
                _update_own(policy, buffers, states, pulls, first, step, events[:, index], deciding)
            if calendars is not None:
                for lane in range(lanes):
                    run = np.uint64(first + lane)
                    event = events[run, np.uint64(index)]
                    if deciding:
                        write_pull(samples, buffers, pulls, lane, step, event)
                        delays = stream_of(environment.seed, simulator.repetitions[run], DELAYS)
                        send(environment, calendars[run], delays, event, simulator.curve_steps[-1])
                        one_lane(pulls.rewards, lane)[0] = event.reward  # by now it may be the default
                        event.kind, event.reward = DECISION, math.nan
                    variables, state = one_lane(buffers.variables, lane), state_of(states, run)
                    if pendings is None and is_plain:
                        fold_counts(PLAIN, variables, state, None, event)
                    else:
                        fold_counts(policy, variables, state, pending, event)
            elif is_plain:
                _fold_pulls(PLAIN, samples, buffers, states, pulls, first, step, events[:, index])
            else:
                _fold_pulls(policy, samples, buffers, states, pulls, first, step, events[:, index])
            if deciding:
                add_pulls(simulator, pulls, group, step, max(environment.trials, 1))
                step += 1
        for lane in range(lanes):
            save_own(one_lane(buffers.variables, lane), state_of(states, np.uint64(first + lane)))
    return True


@inlined
def _turn_to(
    policy: CompiledPolicy,
    buffers: ChoiceBuffers,
    states: StateArrays,
    environment: CompiledEnvironment,
    simulator: SimulatorState,
    pulls: Pulls,
    group: int,
) -> None:
    """Make the buffers ready for a group, unless it was the last to use them."""
    lanes, status = lane_count(buffers.variables), buffers.status[0]
    if status.prepared_for == group + 1:
        return
    status.prepared_for = group + 1
    for lane in range(lanes):
        run = np.uint64(group * lanes + lane)
        prepare(policy, buffers, state_of(states, run), lane)
        one_lane(pulls.choices, lane)[0] = stream_of(environment.seed, simulator.repetitions[run], CHOICES)


@inlined
def _update_own(
    policy: CompiledPolicy,
    buffers: ChoiceBuffers,
    states: StateArrays,
    pulls: Pulls,
    first: int,
    step: int,
    events: Array,
    deciding: bool,
) -> None:
    """Take every lane's reward into the policy's own [state] at once. It stays in the buffers until the span ends."""
    for lane in range(lane_count(buffers.variables)):
        run = np.uint64(first + lane)
        state = state_of(states, run)
        if deciding:
            write_pull(policy.select == SAMPLE, buffers, pulls, lane, step, events[run])
        show_reward(policy, one_lane(buffers.variables, lane), state, events[run], state.clock[0].t, not deciding)
    run_updates(policy, buffers.variables)


@inlined
def _has_plain_fold(policy: CompiledPolicy, environment: CompiledEnvironment, states: StateArrays) -> bool:
    """Whether nothing is forgotten or rescaled, and no variance is read. So it is in most studies."""
    is_unscaled = (policy.low == 0) & ((not policy.unit) | ((environment.trials == 1) & (policy.span == 1)))
    return bool(is_unscaled & (policy.discount == 1) & (states.window.shape[1] == 0) & (not policy.reads_variance))


@inlined
def write_pull(samples: bool, buffers: ChoiceBuffers, pulls: Pulls, lane: int, step: int, event: Any) -> None:
    action, reward = np.uint64(one_lane(pulls.actions, lane)[0]), one_lane(pulls.rewards, lane)[0]
    propensity = math.nan if samples else one_lane(buffers.probabilities, lane)[action]
    event.kind, event.action, event.step = PULL, action, step
    event.reward, event.propensity = reward, propensity


@inlined
def _fold_pulls(
    policy: CompiledPolicy,
    samples: bool,
    buffers: ChoiceBuffers,
    states: StateArrays,
    pulls: Pulls,
    first: int,
    step: int,
    events: Array,
) -> None:
    for lane in range(lane_count(buffers.variables)):
        run = np.uint64(first + lane)  # unsigned, which spares each index a test of its sign
        event = events[run]
        write_pull(samples, buffers, pulls, lane, step, event)
        fold_counts(policy, one_lane(buffers.variables, lane), state_of(states, run), None, event)


@inlined
def pending_of(every: Pending | None, run: int) -> Any:
    if every is None:
        return None
    return Pending(
        ages=every.ages[run],
        arms=every.arms[run],
        queue=every.queue[run],
        wait=every.wait,
        cohort=every.cohort,
        batch=every.batch,
        default=every.default,
        version=every.version[run],
        ripeness=every.ripeness,
        unripe=every.unripe[run],
        seen=every.seen,
    )


@inlined
def deliver(
    environment: CompiledEnvironment, simulator: SimulatorState, calendars: Array, group: int, step: int, events: Array
) -> bool:
    """If a reward has arrived, make it the run's event. The runs of a group get their rewards at the same steps."""
    lanes, arrival = lane_count(simulator.sums), -1
    for lane in range(lanes):
        run = np.uint64(group * lanes + lane)
        arrival = next_arrival(environment, calendars[run], simulator.progress[run], step, simulator.curve_steps[-1])
        if arrival >= 0:
            events[run] = calendars[run, np.uint64(arrival)].event
    return arrival >= 0


@inlined
def draw_plain_rewards(
    environment: CompiledEnvironment,
    simulator: SimulatorState,
    states: StateArrays,
    pulls: Pulls,
    group: int,
    step: int,
) -> None:
    lanes = lane_count(simulator.sums)
    if step == 0 or means_move(environment):
        for lane in range(lanes):
            run = np.uint64(group * lanes + lane)
            best = update_means(environment, simulator.true_means[run], simulator.repetitions[run], step)
            one_lane(simulator.sums, lane)[group, BEST_MEAN] = best
    for lane in range(lanes):
        run, action = np.uint64(group * lanes + lane), np.uint64(one_lane(pulls.actions, lane)[0])
        arm = simulator.true_means[run, action]
        one_lane(pulls.means, lane)[0] = arm.mean
        one_lane(pulls.streams, lane)[0] = skipping(arm.rewards, int(states.arms[run, action].pulls))
    pulls.rewards[0] = draw_rewards(environment, draw(pulls.streams[0], 0), pulls.actions[0], pulls.means[0])
    pulls.are_best[0] = where(pulls.means[0] == simulator.sums[group, BEST_MEAN], 1.0, 0.0)


@inlined
def add_pulls(simulator: SimulatorState, pulls: Pulls, group: int, step: int, trials: int) -> None:
    """Add a step to a group's sums, and copy them to its curves if a point is due."""
    sums, progress = simulator.sums[group], simulator.progress[group * lane_count(simulator.sums)]
    mean, best_mean = pulls.means[0], sums[BEST_MEAN]
    sums[REWARD] += pulls.rewards[0]
    sums[REGRET] += (best_mean - mean) * trials
    sums[BEST] += pulls.are_best[0]
    sums[CEILING] += best_mean * trials
    if step + 1 == simulator.curve_steps[progress.points]:
        for column in range(BEST_MEAN):
            simulator.curves[group, progress.points, column] = sums[column]
        progress.points += np.uint64(1)
