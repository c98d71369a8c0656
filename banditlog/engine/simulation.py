"""A policy meeting a simulated environment, in one or more repetitions."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import lru_cache
from threading import Event
from typing import Any, NamedTuple, Self

import attrs
import numpy as np

from banditlog.compiling.lanes import LANES, by_lane, zeros
from banditlog.engine import calls
from banditlog.engine.arrivals import CALENDAR, calendar_length, most_under_way
from banditlog.engine.buffers import FEW_ARMS, buffers_for, failed_lane
from banditlog.engine.contexts.rows import world_for
from banditlog.engine.contexts.simulation_loop import simulate_in_context
from banditlog.engine.contexts.state import ContextState, has_context_state
from banditlog.engine.contexts.worlds import rows_at
from banditlog.engine.details import failure
from banditlog.engine.environment import TRUE_MEAN, CompiledEnvironment, compile_environment
from banditlog.engine.pending import blank_pending, copied, snapshot_of
from banditlog.engine.policy import CompiledPolicy, compile_policy
from banditlog.engine.quadratures import quadrature_if_read
from banditlog.engine.simulation_loop import BEST_MEAN, PROGRESS, Pulls, SimulatorState, blank_pulls, simulate
from banditlog.engine.state import StateArrays, blank_state, goes_by_order, saved_own
from banditlog.engine.tables import NO_TABLE, CompiledTable, Deal, compile_table, deal_bytes, deal_of
from banditlog.events import EVENT, Array
from banditlog.spec.curve import POINT, TALLY, curve_steps
from banditlog.spec.run import RunSpec
from banditlog.spec.snapshot import Snapshot

ROW_GAP = 8  # events; rows that lie a power of two apart would push each other out of the processor's cache

_curve_steps = lru_cache(maxsize=64)(curve_steps)


def most_lanes(spec: RunSpec) -> int:
    """How many repetitions can share each choice.

    They must agree on the step, the count of rewards and the arms that await one, which random delays and waiting times
    undo. And a quadrature is worked out for one run, as is all that depends on a context.
    """
    assert spec.environment and spec.policy
    is_alone = spec.environment.mean_delay or spec.waits or spec.policy.weighs_posterior or _has_contexts(spec)
    return 1 if is_alone else LANES


def _has_contexts(spec: RunSpec) -> bool:
    assert spec.environment and spec.policy
    return bool(spec.environment.features or spec.policy.reads_context)


class Simulation:
    """Some repetitions of one spec, advancing together. It can be pickled and go on in another process."""

    def __init__(self, spec: RunSpec, repetitions: Sequence[int], lanes: int = 1, points: Array | None = None) -> None:
        """`lanes` is 1 or `most_lanes(spec)`, and changes only the speed. `points` replaces the curves' usual steps."""
        assert spec.environment and spec.horizon and lanes in (1, most_lanes(spec))
        self._runs, self._lanes = len(repetitions), lanes
        repetitions = [*repetitions, *[repetitions[-1]] * (-len(repetitions) % lanes)]  # spare lanes repeat the last
        runs, arms, environment = len(repetitions), len(spec.arms), spec.environment
        steps = _curve_steps(spec.horizon) if points is None else points
        under_way = most_under_way(environment, spec.horizon)
        self.spec = spec
        self._deal: Deal | None = None
        self._states = blank_state(spec.policy, spec.arms, spec.horizon, runs)
        self._pendings = blank_pending(
            spec, self._states, queue=under_way if goes_by_order(spec.policy, spec.horizon) else 0
        )
        self._contexts = [ContextState(spec, spec.lineup) for _ in repetitions] if _has_contexts(spec) else []
        self._loop: Callable[[Array, tuple[int, int]], None] | None = None
        self._calendars = np.zeros((runs, calendar_length(under_way)), CALENDAR)
        self._simulator = SimulatorState(
            repetitions=np.array(repetitions, np.int64),
            true_means=np.zeros((runs, arms), TRUE_MEAN),
            progress=np.zeros(runs, PROGRESS),
            sums=zeros((runs // lanes, BEST_MEAN + 1), lanes),
            curves=zeros((runs // lanes, len(steps), BEST_MEAN), lanes),
            curve_steps=steps,
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own loop."""
        return vars(self) | {"_loop": None}

    @property
    def repetitions(self) -> list[int]:
        return self._simulator.repetitions[: self._runs].tolist()  # type: ignore[no-any-return]

    @property
    def steps(self) -> list[int]:
        """How many decisions each run has made. Under random delays they differ."""
        return self._states.clock["step"][: self._runs, 0].tolist()  # type: ignore[no-any-return]

    @property
    def finished(self) -> bool:
        """Whether every reward up to the horizon has arrived."""
        return bool(self._states.clock["t"][0, 0] == self.spec.horizon)

    @property
    def bytes_per_run(self) -> int:
        pending = (self._pendings.ages, self._pendings.arms, self._pendings.queue) if self._pendings else ()
        parts = (*self._states, *self._simulator, self._calendars, *pending, *self._contexts)
        table = deal_bytes(self.spec.table, len(self.spec.arms), self.spec.horizon or 0) if self.spec.table else 0
        return table + sum(part.nbytes for part in parts) // len(self._simulator.repetitions)

    @property
    def events_per_call(self) -> int:
        """Of all its runs together."""
        return calls.events_per_call(self._event_time())

    def _event_time(self) -> int:
        time = self._compiled().event_time
        if self._contexts:
            time += self._contexts[0].event_time + len(self.spec.arms) * len(self.spec.all_features)
        return time

    def _compiled(self) -> "_CompiledSpec":
        return _compile(_SameSpec(id(self.spec), self.spec), self._lanes)

    def advance(self, count: int, cancelled: Event | None = None) -> Array:
        """The next `count` events, with a row for each run. Another thread can end this by setting `cancelled`."""
        runs = len(self._simulator.repetitions)
        self._loop = self._loop or self._make_loop()
        events = np.empty((runs, count if self._lanes == 1 else count + ROW_GAP), EVENT)
        for span in calls.spans(count, runs * self._event_time()):
            if cancelled and cancelled.is_set():
                raise CancelledError
            self._loop(events, span)
        return events[: self._runs, :count]

    def _make_loop(self) -> Callable[[Array, tuple[int, int]], None]:
        """A function that fills in a span of the events. It has addresses, and arrays to work in."""
        spec, lanes, written = self.spec, self._lanes, self.spec.policy
        assert written
        policy, environment, _ = self._compiled()
        buffers = buffers_for(written, spec.arms, spec.horizon, padded=True, lanes=lanes)
        quadrature, pulls = quadrature_if_read(written, len(spec.arms)), blank_pulls(lanes)
        table = self._table(pulls)
        calendars = self._calendars if self._calendars.size or self._contexts else None
        given = (policy, buffers, self._states, self._pendings, quadrature, environment, table, self._simulator)
        fill = self._in_context(policy) if self._contexts else simulate

        def loop(events: Array, span: tuple[int, int]) -> None:
            if not fill(*given, calendars, pulls, events, span):
                raise failure(written, policy, failed_lane(buffers), spec.arms)

        return loop

    def _in_context(self, policy: CompiledPolicy) -> Callable[..., bool]:
        """What takes the place of `simulate` for runs with contexts."""
        states, orders = self._contexts, self._deal.orders if self._deal else [None] * self._runs
        worlds = list(map(world_for, states, self.repetitions, orders))

        def fill(*arguments: Any) -> bool:
            for run, (state, world) in enumerate(zip(states, worlds, strict=True)):
                context = state.compiled(policy, rows_at(world, np.zeros(1)))
                if not simulate_in_context(*arguments, run=run, context=context, world=world):  # type: ignore[misc]
                    return False
            return True

        return fill

    def _table(self, pulls: Pulls) -> CompiledTable:
        """The deal waits for the first event, so that it is a worker that goes through the rows."""
        spec = self.spec
        if not (spec.table and spec.horizon):
            return NO_TABLE
        if not self._deal:
            self._deal = deal_of(spec.table, len(spec.arms), spec.seed, self._simulator.repetitions, spec.horizon)
        return compile_table(spec.table, self._deal, pulls, self._lanes)

    def copy(self) -> Self:
        """A simulation at the same place that advances by itself. It shares the spec, and so the compiled policy."""
        other = copy.copy(self)
        other._states = StateArrays(*map(_copied, self._states))
        other._pendings = copied(self._pendings)
        other._contexts = [state.copy() for state in self._contexts]
        other._calendars = _copied(self._calendars)
        other._simulator = SimulatorState(*(part.copy() for part in self._simulator))
        return other

    def snapshot(self, index: int) -> Snapshot:
        """The state of the run in row `index`."""
        clock, arms, window, own = (part[index].copy() for part in self._states)
        pending = None
        if every := self._pendings:
            pending = snapshot_of(every.ages[index], every.arms[index], every.queue[index], clock["step"].item())
        context = self._contexts[index].snapshot() if has_context_state(self.spec, self.spec.lineup) else None
        return Snapshot(None, clock, arms, window, pending=pending, own=saved_own(own), context=context)

    def curves(self) -> Array:
        """Each run's POINT at each of `curve_steps(horizon)`. Points that are not yet reached are 0."""
        by_group = by_lane(self._simulator.curves).swapaxes(0, 1).copy()
        return by_group.view(POINT).reshape(-1, len(self._simulator.curve_steps))[: self._runs]

    def tallies(self) -> Array:
        """Each run's TALLY for each arm."""
        arms = self._states.arms[: self._runs]
        tallies = np.empty(arms.shape, TALLY)
        tallies["pulls"] = arms["pulls"]
        tallies["total"] = arms["lifetime"]["total"]
        return tallies


def _copied(records: Array) -> Array:
    """As bytes, since NumPy would copy records field by field."""
    return records.view(f"V{records.itemsize}").copy().view(records.dtype)


@attrs.frozen
class _SameSpec:
    """A cache key for one spec object. A spec holds dicts and may be large, so it is not hashed itself."""

    identity: int
    spec: RunSpec = attrs.field(eq=False)  # holding it keeps its identity from being used again


class _CompiledSpec(NamedTuple):
    """This holds an address, so it is cached in each process and is no part of a simulation's pickle."""

    policy: CompiledPolicy
    environment: CompiledEnvironment
    event_time: int


@lru_cache(maxsize=16)
def _compile(key: _SameSpec, lanes: int) -> _CompiledSpec:
    spec = key.spec
    assert spec.policy and spec.environment
    arms_in_lanes = lanes == 1 and len(spec.arms) > FEW_ARMS
    return _CompiledSpec(
        policy=compile_policy(spec.policy, spec.reward_range, spec.horizon, lanes, spec.waits, arms_in_lanes),
        environment=compile_environment(spec.environment, spec.seed),
        event_time=calls.choice_time(spec.policy, len(spec.arms), with_propensities=False),
    )
