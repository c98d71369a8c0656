"""Following one run through its events, across exclusions and changes of arms or policy."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import pairwise
from typing import NamedTuple, Self

import attrs
import numpy as np

from banditlog.compiling.decorators import SameTypes
from banditlog.engine import calls
from banditlog.engine.buffers import ChoiceBuffers, buffers_for
from banditlog.engine.choice import FAILED
from banditlog.engine.details import ChoiceDetails, details_of, failure
from banditlog.engine.fold import DECISION
from banditlog.engine.loops import VERDICT, Derivation, derive_events, fold_events
from banditlog.engine.moments import variances
from banditlog.engine.policy import compile_policy
from banditlog.engine.quadrature import Quadrature, quadrature_for
from banditlog.engine.state import StateArrays, blank_state, carried_over, restored_state
from banditlog.errors import SpecError, TamperedError
from banditlog.events import EVENT, Array, Events, excluded_actions
from banditlog.spec.lineup import Lineup
from banditlog.spec.policy import Policy
from banditlog.spec.run import RunSpec
from banditlog.spec.snapshot import Snapshot


class Derived(NamedTuple):
    """A row for each event, left blank unless it is the policy's own decision. `probabilities` may have no rows."""

    verdicts: Array
    probabilities: Array


# For live calls, which mostly have one event. The cursor makes all the other arguments, always of the same types.
_fold_one, _derive_one = SameTypes(fold_events), SameTypes(derive_events)


def _is_one_event(events: Array) -> bool:
    return len(events) == 1 and events.dtype is EVENT


def precompile(policy: Policy) -> None:
    """Compile a policy's formulas now, so that no cursor has to while it holds up other work."""
    compile_policy(policy, None)


class RunCursor:
    """The state of a run after its first `seq` events. A `stand_in` policy sees the events in place of the run's."""

    lineup: Lineup
    choices_per_call: int  # how many decisions one compiled call may derive
    _folds_per_call: int
    _excluded: str | None  # the exclusions that the buffers have now, as an event gives them

    def __init__(self, spec: RunSpec, repetition: int = 0, stand_in: Policy | None = None) -> None:
        self.spec = spec
        self.seq = 0
        self._stand_in = stand_in
        self._seed, self._repetition = np.uint64(spec.seed), repetition
        self._deciding = Derivation(self._seed, repetition, adopt=True)
        self._first_lineup = Lineup(spec.arms, stand_in or spec.policy)
        self._set_lineup(self._first_lineup)
        self._state = blank_state(self.lineup.policy, len(spec.arms))

    @property
    def step(self) -> int:
        return int(self._state.clock["step"].item())

    def pulls(self) -> Array:
        """How often the policy has chosen each arm."""
        return np.array(self._state.arms["pulls"], np.int64)

    def counts(self) -> Array:
        """How many rewards each arm has had. Like `totals` and `variances`, this ignores any window or discount."""
        return np.array(self._state.arms["lifetime"]["n"], np.int64)

    def totals(self) -> Array:
        """The sum of each arm's rewards."""
        return np.array(self._state.arms["lifetime"]["total"])

    def variances(self) -> Array:
        """The mean squared deviation of each arm's rewards, and 0 for an arm that has none."""
        return variances(self._state.arms["lifetime"])

    def fold(self, events: Events) -> None:
        """Take the events into the state."""

        def fold_part(part: Array) -> int:
            loop = _fold_one if _is_one_event(part) else fold_events
            return loop(self._policy, self._buffers.variables, self._state, part)

        self._walk(events, fold_part, choosing=False)

    def decide(self, events: Events) -> None:
        """Fold the events, and on the way fill in the action and propensity of each decision."""
        self._walk(events, lambda part: self._derive(part, self._deciding), choosing=True)

    def derive(self, events: Events, arms: int = 0) -> Derived:
        """Fold the events, and say what the policy makes of each decision.

        With `arms`, at least the number that the run has by then, each arm's probability is given too.
        """
        verdicts = np.zeros(len(events), VERDICT)
        probabilities = np.zeros((len(events) if arms else 0, arms))

        def derive_part(part: Array) -> int:
            if 0 < arms < len(self.lineup.arms):
                raise TamperedError("the run has more arms than its table of arms lists", self.seq)
            at = self.seq - events.start
            asked = Derivation(self._seed, self._repetition, verdicts=verdicts[at:], probabilities=probabilities[at:])
            return self._derive(part, asked)

        self._walk(events, derive_part, choosing=True)
        return Derived(verdicts, probabilities)

    def propensities(self, events: Events, wanted: Array) -> Array:
        """Fold the events, and work out the propensities of just the decisions that the mask `wanted` marks."""
        verdicts = np.empty(len(events), VERDICT)
        marked = np.flatnonzero(wanted)
        verdicts["propensity"][marked] = np.nan

        def derive_part(part: Array) -> int:
            at = self.seq - events.start
            asked = Derivation(self._seed, self._repetition, wanted=wanted[at:], verdicts=verdicts[at:])
            return self._derive(part, asked)

        # The events between the marked ones are only folded, so it is the marked ones that limit a call.
        cuts = events.start + marked[self.choices_per_call :: self.choices_per_call]
        for start, stop in pairwise([events.start, *cuts.tolist(), events.stop]):
            self._walk(events.between(start, stop), derive_part, choosing=False)
        return verdicts["propensity"][marked]

    def choice(
        self, excluded: Sequence[int] = (), *, seed: int | None = None, repetition: int | None = None
    ) -> ChoiceDetails:
        """The decision that the policy would make next, without the `excluded` actions. This changes nothing.

        With a `seed` or a `repetition`, the draws are those of such a run in place of this one.
        """
        policy = self.lineup.policy
        assert policy
        buffers = buffers_for(policy, len(self.lineup.arms), self.spec.horizon)
        buffers.status["explaining"] = True
        self._offer(buffers, excluded)
        asked = Derivation(
            seed=self._seed if seed is None else np.uint64(seed),
            repetition=self._repetition if repetition is None else repetition,
            adopt=True,
        )
        event = np.array([(DECISION, 0, self.step, np.nan, np.nan)], EVENT)
        # With a quadrature of its own too, any number of threads can ask one cursor at once.
        done = derive_events(self._policy, buffers, self._state, self._new_quadrature(), event, asked)
        if done == FAILED:
            raise failure(policy, self._policy, buffers, self.lineup.arms)
        return details_of(int(event["action"][0]), policy, buffers, self._state, self.spec.horizon)

    def twin(self, stand_in: Policy | None = None) -> Self:
        """A cursor at the same place that shares nothing that changes, under another policy if one is given."""
        twin = copy(self)
        twin._state = StateArrays(*map(np.copy, self._state))
        twin._buffers = ChoiceBuffers(*map(np.copy, self._buffers))
        twin._quadrature = Quadrature(*map(np.copy, self._quadrature))
        if stand_in:
            twin._stand_in = stand_in
            twin._move_to(self.lineup)
        return twin

    def snapshot(self) -> Snapshot:
        lineup = None if self.lineup == self._first_lineup else self.lineup
        clock, arms, window = map(np.copy, self._state)
        return Snapshot(lineup=lineup, clock=clock, arms=arms, window=window)

    def restore(self, seq: int, snapshot: Snapshot) -> Self:
        """Jump to a snapshot that was taken after `seq` events."""
        lineup = self._under_stand_in(snapshot.lineup or self._first_lineup)
        state = restored_state(snapshot, lineup, seq)
        if lineup is not self.lineup:
            try:
                self._set_lineup(lineup)
            except SpecError:
                raise TamperedError("a snapshot is not a state of this run", seq) from None
        self._state, self.seq = state, seq
        return self

    def _walk(self, events: Events, loop: Callable[[Array], int], choosing: bool) -> None:
        """Call `loop` with each part of the events that has one lineup and one offer, and is short enough."""
        for start, stop, excluded, change in events.offers():
            if change is not None:
                self._apply_change(change)
            if excluded != self._excluded:
                self._offer(self._buffers, excluded_actions(excluded, len(self.lineup.arms)))
                self._excluded = excluded
            size = self.choices_per_call if choosing else self._folds_per_call
            while start < stop:
                end = min(start + size, stop)
                self.seq += loop(events.numbers[start:end])
                if self.seq != events.start + end:
                    raise TamperedError(f"event {self.seq} cannot follow the events before it", self.seq)
                start = end

    def _derive(self, events: Array, asked: Derivation) -> int:
        loop = _derive_one if asked is self._deciding and _is_one_event(events) else derive_events
        done = loop(self._policy, self._buffers, self._state, self._quadrature, events, asked)
        if done == FAILED:
            assert self.lineup.policy
            raise failure(self.lineup.policy, self._policy, self._buffers, self.lineup.arms)
        return done

    def _offer(self, buffers: ChoiceBuffers, excluded: Sequence[int]) -> None:
        buffers.offered[:] = self._active
        if len(excluded):
            buffers.offered[list(excluded)] = False

    def _apply_change(self, change: str) -> None:
        try:
            self._move_to(self.lineup.changed(change))
        except SpecError:  # its message quotes the event, which may be a decision with its context
            raise TamperedError(f"the change at event {self.seq} is not valid", self.seq) from None

    def _move_to(self, lineup: Lineup) -> None:
        """Go on under another lineup, with what has been learnt so far."""
        old_policy = self.lineup.policy
        self._set_lineup(self._under_stand_in(lineup))
        self._state = carried_over(self._state, old_policy, self.lineup)

    def _under_stand_in(self, lineup: Lineup) -> Lineup:
        return attrs.evolve(lineup, policy=self._stand_in) if self._stand_in else lineup

    def _set_lineup(self, lineup: Lineup) -> None:
        """Set all that depends on the lineup, except the state."""
        policy, arms = lineup.policy, len(lineup.arms)
        if policy:
            self.spec.check_fits(policy)
        self._policy = compile_policy(policy, self.spec.reward_range)
        self.lineup = lineup
        self._buffers = buffers_for(policy, arms, self.spec.horizon)
        self._quadrature = self._new_quadrature()
        self._active = np.array([arm not in lineup.retired for arm in lineup.arms])
        self._excluded = None
        self._offer(self._buffers, ())
        self.choices_per_call = calls.events_per_call(arms * calls.choice_time(policy, with_propensities=True))
        arms_per_fold = arms if self._policy.discount < 1 else 1  # only a discount touches every arm
        self._folds_per_call = calls.events_per_call(arms_per_fold * calls.UPDATE_TIME)

    def _new_quadrature(self) -> Quadrature:
        policy = self.lineup.policy
        return quadrature_for(len(self.lineup.arms) if policy and policy.select == "sample" else 0)
