"""Carrying out requests at the end of a live run, inside a transaction."""

from collections.abc import Sequence
from itertools import repeat

import attrs

from banditlog.engine.cursor import RunCursor
from banditlog.errors import RefusedError
from banditlog.events import Array, Events, Notes
from banditlog.live import requests, rules
from banditlog.live.clock import RunClock
from banditlog.live.rules import Constraints
from banditlog.recording import Recorder
from banditlog.spec.lineup import Lineup
from banditlog.store import live, stored_specs
from banditlog.store.connection import Store
from banditlog.store.live import Rewardable
from banditlog.store.runs import Head, Run

MOST_REMEMBERED = 100_000  # open decisions


@attrs.frozen
class Decision:
    """Report its reward under `key`. An override has no propensity."""

    key: str
    arm: str
    propensity: float | None
    step: int


class RunEnd:
    """All that one handle knows of a live run. After a transaction that `appended` and then failed, it is worthless."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._run = store, run
        self._recorder = Recorder(store, run)
        self._clock = RunClock(store, run.run, self._recorder.cursor.spec)
        self._clock.follow(self.length, new_events=self.length)
        self._open: dict[str, Rewardable] = {}  # this handle's own decisions, whose rewards then need no lookup
        self.appended = False
        self.expired = 0  # in this transaction

    @property
    def length(self) -> int:
        return self._recorder.cursor.seq

    def catch_up(self, head: Head) -> None:
        """Take in what others have written."""
        new_events = head.events - self.length
        self._recorder.catch_up(head)
        if new_events:
            self._open.clear()
            self._clock.follow(self.length, new_events)

    def expire(self) -> None:
        """Set the time of this transaction, and give the default reward where the waiting time is over."""
        if self._clock.tick():
            for overdue in self._clock.overdue(self.length):
                self._append(rules.default_events(overdue, self._recorder.cursor.spec.default_reward or 0.0))
                self.expired += len(overdue)
                self._open.clear()

    def decide(self, keys: list[str] | None, contexts: list[str | None], asked: Constraints) -> list[Decision]:
        """A decision for each context. Without keys, new ones are made."""
        if keys is None:
            return self._decide_anew(requests.fresh_keys(self._recorder.cursor.step, len(contexts)), contexts, asked)
        earlier = live.logged(self._store, self._run.run, keys)
        answers: dict[str, Decision] = {}
        new: dict[str, str | None] = {}
        for key, context in zip(keys, contexts, strict=True):
            if logged := earlier.get(key):
                arm = self._recorder.cursor.lineup.arms[logged.action]
                rules.check_retry(logged, arm, context, asked)
                answers[key] = Decision(key, arm, logged.propensity, logged.step)
            elif key not in new:
                new[key] = context
            elif new[key] != context:
                raise RefusedError(f"key {key!r} is in the batch twice, with another context")
        answers.update(zip(new, self._decide_anew(list(new), list(new.values()), asked), strict=True))
        return [answers[key] for key in keys]

    def _decide_anew(self, keys: list[str], contexts: list[str | None], asked: Constraints) -> list[Decision]:
        if not keys:
            return []
        cursor, count = self._recorder.cursor, len(keys)
        first = cursor.step
        steps = range(first, first + count)
        numbers, excluded = rules.decision_events(cursor.lineup, steps, asked)
        notes = Notes(
            time=[self._clock.now] * count,
            key=keys,
            context=contexts if any(contexts) else None,
            excluded=[excluded] * count if excluded else None,
        )
        self.appended = True
        self._recorder.append(Events(cursor.seq, numbers, notes), RunCursor.decide)
        actions = numbers["action"].tolist()
        if asked.force is None:
            kind, propensities = rules.DECISION, numbers["propensity"].tolist()
        else:
            kind, propensities = rules.OVERRIDE, [None] * count
        if len(self._open) > MOST_REMEMBERED:
            self._open.clear()
        self._open.update(zip(keys, map(Rewardable, repeat(kind), actions, steps, propensities), strict=True))
        return list(map(Decision, keys, map(cursor.lineup.arms.__getitem__, actions), propensities, steps))

    def reward(self, keys: list[str], rewards: list[float]) -> list[str]:
        """The outcome of each."""
        decisions = {key: decision for key in keys if (decision := self._open.pop(key, None))}
        if len(decisions) < len(keys):
            decisions |= live.rewardable(self._store, self._run.run, list(set(keys) - decisions.keys()))
            for key in keys:
                if key not in decisions:
                    message = f"key {key!r} is unknown: run {self._run.name!r} made no decision with it"
                    raise RefusedError(message, code="unknown-key")
        numbers, outcomes = rules.reward_events(keys, rewards, decisions)
        if len(numbers):
            self._append(numbers)
        return outcomes

    def change(self, change: str) -> Lineup:
        before = self._recorder.cursor.lineup
        after = before.changed(change)
        if after != before:
            self._append(rules.change_event(), change=[change])
            stored_specs.add_arms(self._store, self._run.spec, after.arms, start=len(before.arms))
            self._recorder.cursor.choice()  # a policy that cannot decide from here is refused now
        return after

    def _append(self, numbers: Array, change: Sequence[str] | None = None) -> None:
        self.appended = True
        notes = Notes(time=[self._clock.now] * len(numbers), change=change)
        self._recorder.append(Events(self.length, numbers, notes))
