"""A policy meeting a simulated environment, in one or more repetitions."""

import copy
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import lru_cache
from threading import Event
from typing import NamedTuple, Self

import attrs
import numpy as np

from banditlog.engine import calls
from banditlog.engine.arrivals import CALENDAR, calendar_length
from banditlog.engine.buffers import buffers_for
from banditlog.engine.details import failure
from banditlog.engine.environment import TRUE_MEAN, CompiledEnvironment, compile_environment
from banditlog.engine.loops import SimulatorState, simulate
from banditlog.engine.pending import blank_pending, copied, snapshot_of
from banditlog.engine.policy import CompiledPolicy, compile_policy
from banditlog.engine.quadrature import quadrature_if_read
from banditlog.engine.state import StateArrays, blank_state, forgets
from banditlog.events import EVENT, Array
from banditlog.spec.curve import POINT, TALLY, curve_steps
from banditlog.spec.run import RunSpec
from banditlog.spec.snapshot import Snapshot

# A run's sums so far, the best true mean at this step, how many points its curve has, and how far its calendar is done.
SUMS = np.dtype([*POINT.descr, ("best_mean", "f8"), ("points", "i8"), ("delivered_up_to", "i8")])

_curve_steps = lru_cache(maxsize=64)(curve_steps)


class Simulation:
    """Some repetitions of one spec, advancing together. It can be pickled and go on in another process."""

    def __init__(self, spec: RunSpec, repetitions: Sequence[int]) -> None:
        assert spec.environment and spec.horizon
        runs, arms, environment = len(repetitions), len(spec.arms), spec.environment
        steps = _curve_steps(spec.horizon)
        under_way = calendar_length(environment, spec.horizon)
        self.spec = spec
        self._states = blank_state(spec.policy, arms, runs)
        self._pendings = blank_pending(spec, self._states, queue=under_way if forgets(spec.policy) else 0)
        self._simulator = SimulatorState(
            repetitions=np.array(repetitions, np.int64),
            true_means=np.zeros((runs, arms), TRUE_MEAN),
            calendar=np.zeros((runs, under_way), CALENDAR),
            sums=np.zeros(runs, SUMS),
            curves=np.zeros((runs, len(steps)), POINT),
            curve_steps=steps,
        )

    @property
    def steps(self) -> list[int]:
        """How many decisions each run has made. Under random delays they differ."""
        return self._states.clock["step"][:, 0].tolist()  # type: ignore[no-any-return]

    @property
    def finished(self) -> bool:
        """Whether every reward up to the horizon has arrived."""
        return bool(self._states.clock["t"][0, 0] == self.spec.horizon)

    @property
    def bytes_per_run(self) -> int:
        pending = self._pendings[:3] if self._pendings else ()
        return sum(part[0].nbytes for part in (*self._states, *self._simulator, *pending))

    def advance(self, count: int, cancelled: Event | None = None) -> Array:
        """The next `count` events, with a row for each run. Another thread can end this by setting `cancelled`."""
        spec, runs = self.spec, len(self._simulator.repetitions)
        assert spec.policy
        policy, environment, event_time = _compile(_SameSpec(id(spec), spec))
        buffers = buffers_for(spec.policy, spec.arms, spec.horizon, padded=True)
        quadrature = quadrature_if_read(spec.policy, len(spec.arms))
        events = np.empty((runs, count), EVENT)
        for span in calls.spans(count, runs * event_time):
            if cancelled and cancelled.is_set():
                raise CancelledError
            if not simulate(
                policy, buffers, self._states, self._pendings, quadrature, environment, self._simulator, events, span
            ):
                raise failure(spec.policy, policy, buffers, spec.arms)
        return events

    def copy(self) -> Self:
        """A simulation at the same place that advances by itself. It shares the spec, and so the compiled policy."""
        other = copy.copy(self)
        other._states = StateArrays(*map(np.copy, self._states))
        other._pendings = copied(self._pendings)
        other._simulator = SimulatorState(*map(np.copy, self._simulator))
        return other

    def snapshot(self, index: int) -> Snapshot:
        """The state of the run in row `index`."""
        clock, arms, window = (part[index].copy() for part in self._states)
        pending = None
        if every := self._pendings:
            pending = snapshot_of(every.ages[index], every.arms[index], every.queue[index], clock["step"].item())
        return Snapshot(lineup=None, clock=clock, arms=arms, window=window, pending=pending)

    def curves(self) -> Array:
        """Each run's POINT at each of `curve_steps(horizon)`. Points that are not yet reached are 0."""
        return self._simulator.curves.copy()

    def tallies(self) -> Array:
        """Each run's TALLY for each arm."""
        arms = self._states.arms
        tallies = np.empty(arms.shape, TALLY)
        tallies["pulls"] = arms["pulls"]
        tallies["total"] = arms["lifetime"]["total"]
        return tallies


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
def _compile(key: _SameSpec) -> _CompiledSpec:
    spec = key.spec
    assert spec.policy and spec.environment
    return _CompiledSpec(
        policy=compile_policy(spec.policy, spec.reward_range),
        environment=compile_environment(spec.environment, spec.seed),
        event_time=len(spec.arms) * calls.choice_time(spec.policy, with_propensities=False),
    )
