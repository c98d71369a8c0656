"""Following one run through its events, across exclusions and changes of arms or policy."""

from collections.abc import Callable, Iterator
from copy import copy
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Self

import numpy as np

from banditlog.engine.choice import FAILED
from banditlog.engine.fold import State, blank_state, snapshot_of
from banditlog.engine.quadrature import Quadrature, quadrature_for
from banditlog.engine.rule import NO_RULE, Rule, Sheet, failure, rule_of, sheet_for
from banditlog.engine.walk import CHANGE, VERDICT, Derived, derive_all, fold_all, weigh_wanted
from banditlog.errors import FormulaError, SpecError, TamperedError
from banditlog.events import EVENT, NO_ACTION, Array, Events, Kind, excluded_actions
from banditlog.spec import formula
from banditlog.spec.lineup import Lineup
from banditlog.spec.policy import Policy
from banditlog.spec.run import RunSpec

NOTHING = Derived(np.zeros(0, VERDICT), np.zeros((0, 0)))

# Python cannot act on Ctrl-C during a compiled call, so each call gets only as many events as it can finish soon.
# The times are generous estimates in nanoseconds, and all but the first are for one arm at one event.
CALL_TIME = 100_000_000
DISCOUNT_TIME = 20
OPERATION_TIME = 5  # of a formula
KL_OPERATION_TIME = 100  # the same in a formula with kl_upper, which iterates
DRAW_TIME = 50  # from a posterior
QUADRATURE_TIME = 2_000


def choices_per_call(policy: Policy | None, arms: int, with_propensities: bool = True) -> int:
    """How many decisions one compiled call may make."""
    time = DISCOUNT_TIME
    if policy:
        operations = sum(map(formula.size, policy.trees().values()))
        time += operations * (KL_OPERATION_TIME if policy.calls("kl_upper") else OPERATION_TIME)
        if policy.select == "sample":
            time += QUADRATURE_TIME if with_propensities else DRAW_TIME
    return max(1, CALL_TIME // (time * arms))


def _folds_per_call(rule: Rule, arms: int) -> int:
    """How many events one compiled call may fold. Only under a discount does an event touch every arm."""
    return CALL_TIME // (DISCOUNT_TIME * (arms if rule.discount < 1 else 1))


class RunCursor:
    """The state of a run after its first `seq` events. A `stand_in` policy sees the events in place of the run's."""

    def __init__(self, spec: RunSpec, repetition: int = 0, stand_in: Policy | None = None) -> None:
        self.spec, self.stand_in, self.seq = spec, stand_in, 0
        self.luck = (np.uint64(spec.seed), repetition)
        self.first = self.lineup = Lineup(spec.arms, stand_in or spec.policy)
        self.state = blank_state(self.lineup.policy, len(spec.arms))
        self._line_up(self.lineup)

    @property
    def step(self) -> int:
        return int(self.state.clock.item()[0])

    def fold(self, events: Events) -> None:
        """Take the events into the state."""
        self._walk(events, lambda part, _: fold_all(self.rule, self.sheet, self.state, part), choosing=False)

    def decide(self, events: Events) -> None:
        """Fold the events, and on the way fill in the action and propensity of each decision."""
        self._walk(events, lambda part, _: self._derive(part, NOTHING, adopt=True), choosing=True)

    def derive(self, events: Events, arms: int = 0) -> Derived:
        """Fold the events, and say what the policy makes of each decision.

        With `arms`, at least the number that the run has by then, each arm's probability is given too.
        """
        derived = Derived(np.zeros(len(events), VERDICT), np.zeros((len(events) if arms else 0, arms)))

        def step(part: Array, at: int) -> int:
            if 0 < arms < len(self.lineup.arms):
                raise TamperedError("the run has more arms than its table of arms lists", self.seq)
            return self._derive(part, Derived(derived.verdicts[at:], derived.probabilities[at:]), adopt=False)

        self._walk(events, step, choosing=True)
        return derived

    def propensities(self, events: Events, wanted: Array) -> Array:
        """Fold the events, and work out the propensities of just the decisions that the mask `wanted` marks."""
        found, first = np.full(len(events), np.nan), events.start

        def step(part: Array, _: int) -> int:
            marks, written = wanted[self.seq - first :], found[self.seq - first :]
            done = weigh_wanted(self.rule, self.sheet, self.state, self.work, self.luck, part, marks, written)
            if done == FAILED:
                raise self._failure()
            return done

        cuts = first + np.flatnonzero(wanted)[self.choices_per_call :: self.choices_per_call]
        for start, stop in pairwise([first, *cuts.tolist(), events.stop]):
            self._walk(events.between(start, stop), step, choosing=False)
        return found[wanted]

    def next_action(self, excluded: str | None = None) -> int:
        """Make one decision, and leave the sheet as its choice filled it in."""
        event = np.array([(Kind.DECISION, 0, self.step, np.nan, np.nan)], EVENT)
        self.decide(Events(self.seq, event, [(self.seq, None, None, None, excluded)]))
        return int(event["action"][0])

    def twin(self, stand_in: Policy | None = None) -> Self:
        """A cursor at the same place that shares nothing that changes, under another policy if one is given."""
        twin = copy(self)
        twin.state = State(*map(np.copy, self.state))
        twin.sheet = Sheet(*map(np.copy, self.sheet))
        twin.work = Quadrature(*map(np.copy, self.work))
        if stand_in:
            twin.stand_in = stand_in
            twin._line_up(Lineup(self.lineup.arms, stand_in, self.lineup.retired))
        return twin

    def snapshot(self) -> bytes:
        return snapshot_of(self.state, "" if self.lineup == self.first else self.lineup.as_change())

    def restore(self, seq: int, snapshot: bytes) -> Self:
        """Jump from the start to a snapshot that was taken after `seq` events."""
        change, _, numbers = snapshot.partition(b"\n")
        if change:
            self._change(change.decode("ascii", "replace"))
        parts = [part.view(np.uint8) for part in self.state]
        if len(numbers) == sum(map(len, parts)):
            for part in parts:
                part[:], numbers = np.frombuffer(numbers[: len(part)], np.uint8), numbers[len(part) :]
        window = self.state.window["action"]
        if numbers or not self.step or ((window >= len(self.lineup.arms)) & (window != NO_ACTION)).any():
            raise TamperedError("a snapshot is not a state of this run", seq)
        self.seq = seq
        return self

    def _derive(self, numbers: Array, derived: Derived, adopt: bool) -> int:
        done = derive_all(self.rule, self.sheet, self.state, self.work, self.luck, numbers, derived, adopt)
        if done == FAILED:
            raise self._failure()
        return done

    def _failure(self) -> FormulaError:
        assert self.lineup.policy
        return failure(self.lineup.policy, self.rule, self.sheet, self.lineup.arms)

    def _walk(self, events: Events, loop: Callable[[Array, int], int], choosing: bool) -> None:
        """Call `loop` with each short part of the events, and with where that part starts among them."""
        for start, stop, excluded, change in _stretches(events):
            if change is not None:
                self._change(change)
            if excluded != self._offering:
                self._offer(excluded)
            most = self.choices_per_call if choosing else self._folds_per_call
            while start < stop:
                end = stop if stop - start <= most else start + most
                self.seq += loop(events.numbers[start:end], start)
                if self.seq != events.start + end:
                    raise TamperedError(f"event {self.seq} cannot follow the events before it", self.seq)
                start = end

    def _offer(self, excluded: str | None) -> None:
        self.sheet.offered[:] = self._active
        self._offering = excluded
        self.sheet.offered[excluded_actions(excluded, len(self._active))] = False

    def _change(self, change: str) -> None:
        try:
            lineup = self.lineup.changed(change)
            self._line_up(Lineup(lineup.arms, self.stand_in or lineup.policy, lineup.retired))
        except SpecError:  # its message quotes the event, which may be a decision with its context
            raise TamperedError(f"the change at event {self.seq} is not valid", self.seq) from None

    def _line_up(self, lineup: Lineup) -> None:
        policy, arms = lineup.policy, len(lineup.arms)
        if policy:
            self.spec.check_fits(policy)
        self.rule = rule_of(policy, self.spec.reward_range) if policy else NO_RULE
        self.state = _carried(self.state, self.lineup.policy, lineup)
        self.lineup = lineup
        self.sheet = sheet_for(policy, arms, self.spec.horizon)
        self.work = quadrature_for(arms if policy and policy.select == "sample" else 0)
        self.choices_per_call = choices_per_call(policy, arms)
        self._folds_per_call = _folds_per_call(self.rule, arms)
        self._active = np.array([arm not in lineup.retired for arm in lineup.arms])
        self._offer(None)


def _carried(old: State, before: Policy | None, lineup: Lineup) -> State:
    """The state under a new lineup. A new discount starts from all rewards so far, and a new window from none."""
    new = blank_state(lineup.policy, len(lineup.arms))
    new.clock[:], new.arms[: len(old.arms)] = old.clock, old.arms
    was, now = (
        {key: each.setting(value) for key, value in each.fold.items()} if each else {}
        for each in (before, lineup.policy)
    )
    if was == now:
        new.window[:] = old.window
    else:
        new.arms["recent"] = new.arms["lifetime"] if "discount" in now else 0
    return new


def _stretches(events: Events) -> Iterator[tuple[int, int, str | None, str | None]]:
    """Cut events where the excluded arms change, and before each change: start, stop, excluded and the change."""
    kinds = events.numbers["kind"].tolist() if events.notes else ()
    if CHANGE not in kinds and not any(map(itemgetter(4), events.notes)):
        yield 0, len(events), None, None
        return
    notes = {note[0] - events.start: note for note in events.notes}

    def mark(index: int) -> tuple[str | None, str | None, int]:
        _, _, _, context, excluded = notes.get(index, (0, None, None, None, None))
        return (None, context or "", index) if kinds[index] == CHANGE else (excluded, None, -1)

    for (excluded, change, _), group in groupby(range(len(events)), mark):
        indices = list(group)
        yield indices[0], indices[-1] + 1, excluded, change
