"""Carrying out requests at the end of a live run, inside a transaction."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import attrs

from banditlog.engine.cursor import RunCursor
from banditlog.errors import FormulaError, RefusedError
from banditlog.events import Array, Events, Kind, Notes, numbers_of
from banditlog.live import requests, rules
from banditlog.live.clock import RunClock, system_time
from banditlog.live.matching import Matcher, Request
from banditlog.live.requests import Reports
from banditlog.live.rewards import RewardEvents, default_events
from banditlog.live.rules import Constraints
from banditlog.recording import Recorder
from banditlog.spec.lineup import Lineup, new_secret
from banditlog.spec.policy import Policy
from banditlog.store import formats, live, stored_specs
from banditlog.store.connection import Store
from banditlog.store.live import Logged, Rewardable
from banditlog.store.runs import Head, Run

MOST_REMEMBERED = 100_000  # open decisions

Texts = Sequence[str | None]


@attrs.frozen
class Decision:
    """Report its reward under `key`. `action` is the arm's number. An override has no propensity."""

    key: str
    arm: str
    propensity: float | None
    step: int
    action: int


class RunEnd:
    """All that one handle knows of a live run. After a transaction that `appended` and then failed, it is worthless."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._run = store, run
        self._recorder = Recorder(store, run)
        self._spec = self._recorder.cursor.spec
        self._clock = RunClock(store, run.run, self._spec, self.length)
        self._open: dict[str, Rewardable] = {}  # this handle's own decisions, whose rewards then need no lookup
        self.appended = False
        self.expired = 0  # in this transaction

    @property
    def length(self) -> int:
        return self._recorder.cursor.seq

    @property
    def _lineup(self) -> Lineup:
        return self._recorder.cursor.lineup

    def catch_up(self, head: Head) -> None:
        """Take in what others have written."""
        new_events = head.events - self.length
        self._recorder.catch_up(head)
        if new_events:
            self._open.clear()
            self._clock.follow(self.length, new_events)

    def bring_up_to_date(self) -> None:
        """Set the time of this transaction, take up today's rules, and give the default rewards that are due."""
        clock, cursor = self._clock, self._recorder.cursor
        if clock.tick(cursor.seq, system_time()):
            self._append(rules.stepless_event(Kind.CLOCK))
        if self._spec.is_outdated(cursor.lineup):
            self._append(rules.stepless_event(Kind.CHANGE), change=[formats.LATEST.change_text(secret=new_secret())])
        if clock.may_be_due():
            for overdue in clock.overdue(cursor.seq):
                self._append(default_events(overdue, self._spec.default_reward or 0.0))
                self.expired += len(overdue)

    def decide(self, keys: Texts | None, units: Texts | None, contexts: Texts, asked: Constraints) -> list[Decision]:
        """A decision for each context. A new one that has no key is given one."""
        if keys is None and units is None:
            return self._decide_anew(None, None, contexts, asked)
        store, run = self._store, self._run.run
        by_key = live.logged(store, run, keys) if keys else {}
        by_unit = live.latest_of_units(store, run, units) if units else {}
        if by_unit:
            rules.check_constraints(self._lineup, asked)
        matcher = Matcher(self._lineup, asked, by_key, by_unit)
        matches = list(map(matcher.match, map(Request, keys or repeat(None), units or repeat(None), contexts)))
        made = []
        if matcher.new:
            new_keys, new_units, new_contexts = zip(*matcher.new, strict=True)
            made = self._decide_anew(new_keys if keys else None, new_units if units else None, new_contexts, asked)
        return [made[match] if isinstance(match, int) else self._as_answered(match) for match in matches]

    def _as_answered(self, logged: Logged) -> Decision:
        return Decision(logged.key, self._lineup.arms[logged.action], logged.propensity, logged.step, logged.action)

    def _decide_anew(
        self, keys: Sequence[str] | None, units: Texts | None, contexts: Texts, asked: Constraints
    ) -> list[Decision]:
        cursor, count, now = self._recorder.cursor, len(contexts), self._clock.now
        if not count:
            return []
        first, seq = cursor.step, cursor.seq
        steps = range(first, first + count)
        given, keys = bool(keys), keys or requests.fresh_keys(seq, count)
        numbers, excluded = rules.decision_events(cursor.lineup, steps, asked)
        notes = Notes([now] * count, keys, contexts if any(contexts) else None)
        if units or excluded:
            notes = notes._replace(unit=units, excluded=[excluded] * count if excluded else None)
        self.appended, self._clock.last = True, now
        try:
            self._recorder.append(Events(seq, numbers, notes), RunCursor.decide)
        except FormulaError as error:
            if error.code == "no-arm-available":  # the policy is sound, and it is the caller who left it no arm
                raise RefusedError(str(error), code=error.code) from None
            raise
        if given:
            live.add_keys(self._store, self._run.run, seq)
        if len(self._open) > MOST_REMEMBERED:
            self._open.clear()
        made, arms, opened = [], cursor.lineup.arms, self._open
        for key, (kind, action, step, _, propensity) in zip(keys, numbers.tolist(), strict=True):
            chance = propensity if kind == rules.DECISION else None
            opened[key] = Rewardable(kind, action, step, chance, seq + step - first, now)
            made.append(Decision(key, arms[action], chance, step, action))
        return made

    def reward(self, reports: Reports) -> list[str]:
        """The outcome of each."""
        decisions, is_over = self._rewardable(reports.keys), self._clock.is_over
        events = RewardEvents(self._spec.reward_range)
        outcomes = []
        for key, report, correct in zip(reports.keys, reports.reported, reports.correct, strict=True):
            decision = decisions[key]
            outcomes.append(events.add(key, decision, report, correct, is_over(decision)))
        if events.rows:
            self._append(numbers_of(events.rows), **events.notes())
        return outcomes

    def _rewardable(self, keys: list[str]) -> dict[str, Rewardable]:
        decisions = {key: decision for key in keys if (decision := self._open.pop(key, None))}
        if len(decisions) < len(keys):
            decisions |= live.rewardable(self._store, self._run.run, sorted(set(keys) - decisions.keys()))
            for key in keys:
                if key not in decisions:
                    message = f"key {key!r} is unknown: run {self._run.name!r} made no decision with it"
                    raise RefusedError(message, code="unknown-key")
        return decisions

    def change(self, add: Sequence[str], retire: Sequence[str], policy: Policy | None) -> Lineup:
        change = formats.LATEST.change_text(add, retire, policy)
        before = self._lineup
        after = before.changed(change)
        if policy:
            policy.check_arms(after.arms)
        if after != before:
            self._append(rules.stepless_event(Kind.CHANGE), change=[change])
            stored_specs.add_arms(self._store, self._run.spec, after.arms, start=len(before.arms))
            self._recorder.cursor.choice()  # a policy that cannot decide from here is refused now
        return after

    def _append(self, numbers: Array, **notes: Any) -> None:
        now = self._clock.now
        self.appended, self._clock.last = True, now
        self._recorder.append(Events(self._recorder.cursor.seq, numbers, Notes([now] * len(numbers), **notes)))
