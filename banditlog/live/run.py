"""A live run: real decisions and late rewards, shared by any number of threads and processes."""

import json
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, TypeVar

import attrs
import numpy as np

from banditlog.engine.cursor import RunCursor
from banditlog.engine.rule import rule_of
from banditlog.errors import BanditlogError, BusyError, FormulaError, RefusedError, SpecError, unknown
from banditlog.events import EVENT, NO_ACTION, Array, Events, Kind
from banditlog.live import requests
from banditlog.recording import Recorder, compile_choice, compile_fold
from banditlog.spec import limits
from banditlog.spec.catalogue import PolicyLike, load_policy
from banditlog.spec.lineup import Lineup
from banditlog.spec.policy import Policy
from banditlog.spec.reading import CheckedValue
from banditlog.spec.run import RunSpec
from banditlog.store import live, runs
from banditlog.store.connection import Row, Store
from banditlog.store.runs import Run
from banditlog.store.waiting import Wait

Result = TypeVar("Result")
Context = Mapping[str, Any]
REMEMBERED = 100_000  # open decisions
FAR_BEHIND = 256  # events, past which it is quicker to search for overdue decisions than to look through them
_, DECISION, OVERRIDE, REWARD, DEFAULT, LATE, CHANGE = map(int, Kind)


@attrs.frozen
class Decision:
    """Report its reward under `key`. An override has no propensity."""

    key: str
    arm: str
    propensity: float | None
    step: int


def start(store: Store, spec: RunSpec, any_seed: bool) -> Run:
    """Add a live run. Starting it again in the same way, as every worker of a service may, changes nothing."""
    RunCursor(spec).next_action()  # a formula that cannot make a first decision fails before the log is touched

    def register() -> Run:
        if existing := runs.named(store, spec.name):
            _check_same(store, existing[0], spec, any_seed)
            return existing[0]
        return runs.of_spec(store, runs.register(store, spec))[0]

    store.create()
    return store.transact(register, store.wait())


def _check_same(store: Store, run: Run, asked: RunSpec, any_seed: bool) -> None:
    """The arms and the policy may be any that the run has had, since workers are updated before or after a change."""
    stored = runs.spec_of(store, run)
    excused = {"seed"} if any_seed else set()
    if stored.source == "live":
        for _, lineup in live.lineups(store, run, stored):
            if asked.arms in (lineup.arms, tuple(arm for arm in lineup.arms if arm not in lineup.retired)):
                excused.add("arms")
            if _unlabelled(asked.policy) == _unlabelled(lineup.policy):
                excused.add("policy")
    for field in attrs.fields_dict(RunSpec):
        if field not in excused and getattr(asked, field) != getattr(stored, field):
            raise BanditlogError(
                f"run {run.run} is called {asked.name!r} already, and differs in {field}; open it, or rename this one"
            )


def _unlabelled(policy: Policy | None) -> Policy | None:
    return policy and attrs.evolve(policy, name="", about="")


class _Outdated(Exception):
    """The end of the run must be read again, outside the writer's lock: the policy or the connection is new."""


class LiveRun:
    """Each call sees every event committed before it, and returns once its own are durable."""

    def __init__(self, store: Store, run: Run, spec: RunSpec) -> None:
        if run.source != "live":
            raise BanditlogError(f"run {run.run} is {run.source}, not live; begin a live run with 'start'")
        self.run, self.name = run.run, run.name
        self._store, self._spec, self._spec_number = store, spec, run.spec
        self._end: Recorder | None = None
        self._opening = 0  # of the store, through which `_end` was read
        self._now = 0  # the time of this call's events; never before that of the last event
        self._unexpired = 0  # every decision before this seq has a reward or the default
        self._next_expiry = 0
        self._appended = False
        self._expired = 0  # by this call
        # Rows of `live.settled` for this handle's open decisions, so that their rewards need no lookup.
        self._open: dict[str, Row] = {}

    def decide(
        self,
        key: str | None = None,
        *,
        exclude: Iterable[str] = (),
        context: Context | None = None,
        force: str | None = None,
    ) -> Decision:
        """Choose an arm. A repeated key gives the same decision; without a key, one is made."""
        return self.decide_many(1 if key is None else [key], exclude=exclude, contexts=[context], force=force)[0]

    def decide_many(
        self,
        keys: int | Iterable[str],
        *,
        exclude: Iterable[str] = (),
        contexts: Sequence[Context | None] | None = None,
        force: str | None = None,
    ) -> list[Decision]:
        """Make a number of decisions, or one for each key, in one commit."""
        given = None if hasattr(keys, "__index__") and not hasattr(keys, "__len__") else requests.checked_keys(keys)  # type: ignore[arg-type]
        count = len(given) if given is not None else CheckedValue(keys, "", "count").whole(0, limits.BATCH)
        texts = [None] * count if contexts is None else list(map(requests.context_text, contexts))
        if len(texts) != count:
            raise BanditlogError(f"there are {count} decisions, but {len(texts)} contexts")
        compile_choice()
        return self._write(self._decide, given, texts, requests.names(exclude), None if force is None else str(force))

    def reward(self, key: str, reward: float) -> str:
        """Report a reward. Returns "recorded", "repeated" (and ignored), or "late" (kept, but not learnt from)."""
        return self.reward_many([(key, reward)])[0]

    def reward_many(self, rewards: Mapping[str, float] | Iterable[tuple[str, float]]) -> list[str]:
        """Report rewards by key in one commit. If one is refused, none is recorded."""
        pairs = list(rewards.items() if hasattr(rewards, "items") else rewards)
        keys = requests.checked_keys([key for key, _ in pairs])
        values = requests.checked_rewards(keys, [value for _, value in pairs], self._spec.reward_range)
        return self._write(self._reward, keys, values)

    def expire(self) -> int:
        """Give the default reward to each decision whose waiting time is over, as any write does. Returns how many."""
        return self._write(lambda _: self._expired)

    def change(
        self, *, add: Iterable[str] = (), retire: Iterable[str] = (), policy: PolicyLike | None = None
    ) -> Lineup:
        """Add or bring back arms, retire arms, or change the policy, as one event. What the run has learnt is kept."""
        change: dict[str, Any] = {"add": requests.names(add), "retire": requests.names(retire)}
        if policy is not None:
            self._spec.check_fits(loaded := load_policy(policy))
            change["policy"] = loaded.to_table()
            rule_of(loaded, self._spec.reward_range)
        compile_choice()
        return self._write(self._change, json.dumps({key: value for key, value in change.items() if value}))

    def _write(self, work: Callable[..., Result], *arguments: Any) -> Result:
        compile_fold()
        wait = self._store.wait()

        def write() -> Result:
            try:
                return self._commit(lambda end: work(end, *arguments), wait)
            except (RefusedError, SpecError, FormulaError):
                if self._expired:  # or each refused call would expire them all again, only to roll that back
                    self._commit(lambda _: None, wait)
                raise

        return self._store.in_turn(wait, write)

    def _commit(self, work: Callable[[Recorder], Result], wait: Wait) -> Result:
        while True:
            self._appended, self._expired = False, 0
            try:
                if not self._end or self._opening != self._store.openings:
                    self._find_end()
                return self._store.transact(lambda: work(self._caught_up()), wait)
            except _Outdated:
                self._end = None
            except BaseException as error:
                if self._appended or not isinstance(error, RefusedError | BusyError):
                    self._end = None  # it may hold events that were rolled back
                raise

    def _find_end(self) -> None:
        """Read and compile all that can be before the writer's lock is taken."""
        run = runs.find(self._store, self.run)
        if runs.spec_of(self._store, run) != self._spec:
            raise BanditlogError(f"{self._store.path} is now another log, without this run {self.name!r}")
        self._end, self._opening = Recorder(self._store, run), self._store.openings
        self._now = self._unexpired = self._next_expiry = 0
        self._note_others(self._end, far=True)

    def _caught_up(self) -> Recorder:
        """Under the writer's lock, the end of the run after others' events and after this call's expiries."""
        end = self._end
        if not end or self._opening != self._store.openings:
            raise _Outdated
        length, digest = runs.head(self._store, self.run)
        behind = length - end.cursor.seq
        if behind and live.policy_changed(self._store, self.run, end.cursor.seq):
            raise _Outdated
        end.catch_up(length, digest)
        if behind:
            self._note_others(end, far=behind > FAR_BEHIND)
        self._now = max(self._now, time.time_ns() // 1000)
        if self._spec.wait and self._now >= self._next_expiry:
            self._expired = self._expire(end)
        return end

    def _note_others(self, end: Recorder, far: bool) -> None:
        self._open.clear()
        last = live.time_of(self._store, self.run, end.cursor.seq - 1)
        self._now = max(self._now, last)
        if far and self._spec.wait:  # the last write left nothing overdue
            overdue = last - self._spec.wait_microseconds
            self._unexpired = live.first_after(self._store, self.run, overdue, self._unexpired, end.cursor.seq)

    def _append(self, end: Recorder, numbers: Array, *notes: Iterable[str | None], deciding: bool = False) -> None:
        """`notes` are the keys, contexts and exclusions, where there are any."""
        self._appended, seq = True, end.cursor.seq
        rows = list(
            zip(range(seq, seq + len(numbers)), repeat(self._now), *(notes or [repeat(None)] * 3), strict=False)
        )
        end.append(Events(seq, numbers, rows), RunCursor.decide if deciding else RunCursor.fold)

    def _expire(self, end: Recorder) -> int:
        wait, length, count = self._spec.wait_microseconds, end.cursor.seq, 0
        stop = live.first_after(self._store, self.run, self._now - wait, self._unexpired, length)
        for at in range(self._unexpired, stop, 65_536):
            if overdue := live.still_open(self._store, self.run, at, min(at + 65_536, stop)):
                self._append(
                    end, np.array([_reward_event(DEFAULT, self._spec.default_reward, *row) for row in overdue], EVENT)
                )
                count += len(overdue)
                self._open.clear()
        self._unexpired = stop
        self._next_expiry = wait + (live.time_of(self._store, self.run, stop) if stop < length else self._now)
        return count

    def _decide(
        self,
        end: Recorder,
        keys: list[str] | None,
        contexts: list[str | None],
        exclude: list[str],
        force: str | None,
    ) -> list[Decision]:
        if keys is None:
            return self._make(end, requests.fresh_keys(end.cursor.step, len(contexts)), contexts, exclude, force)
        before = {row[0]: row for row in live.decided(self._store, self.run, keys)}
        made: dict[str, Decision] = {}
        new: dict[str, str | None] = {}
        for key, context in zip(keys, contexts, strict=True):
            if key in before:
                made[key] = _repeated(end.cursor.lineup, before[key], context, exclude, force)
            elif new.setdefault(key, context) != context:
                raise RefusedError(f"key {key!r} is in the batch twice, with another context")
        made.update(zip(new, self._make(end, list(new), list(new.values()), exclude, force), strict=True))
        return [made[key] for key in keys]

    def _make(
        self, end: Recorder, keys: list[str], contexts: list[str | None], exclude: list[str], force: str | None
    ) -> list[Decision]:
        if not keys:
            return []
        lineup, steps = end.cursor.lineup, range(end.cursor.step, end.cursor.step + len(keys))
        excluded, forced = _offer(lineup, exclude, force)
        kind = DECISION if forced is None else OVERRIDE
        numbers = np.array([(kind, forced or 0, steps[0], math.nan, math.nan)], EVENT)
        if len(keys) > 1:
            numbers = numbers.repeat(len(keys))
            numbers["step"] = np.arange(steps.start, steps.stop)
        self._append(end, numbers, keys, contexts, repeat(excluded), deciding=True)
        actions = numbers["action"].tolist()
        propensities = numbers["propensity"].tolist() if forced is None else [None] * len(keys)
        if len(self._open) > REMEMBERED:
            self._open.clear()
        rows = zip(keys, repeat(kind), actions, steps, propensities, repeat(None), repeat(None))
        self._open.update(zip(keys, rows, strict=True))
        return list(map(Decision, keys, map(lineup.arms.__getitem__, actions), propensities, steps))

    def _reward(self, end: Recorder, keys: list[str], values: list[float]) -> list[str]:
        known = {key: row for key in keys if (row := self._open.pop(key, None))}
        if len(known) < len(keys):  # of a decision's rows, that of a late reward comes last
            known |= {row[0]: row for row in live.settled(self._store, self.run, list(set(keys) - known.keys()))}
        reported: dict[str, float] = {}
        outcomes, new = [], []
        for key, value in zip(keys, values, strict=True):
            if key not in known:
                raise RefusedError(f"key {key!r} is unknown: run {self.name!r} made no decision with it")
            _, decided, action, step, propensity, kind, reward = known[key]
            late = kind == DEFAULT
            if (earlier := reported.get(key, None if late else reward)) is None:
                reported[key] = value
                new.append(_reward_event(LATE if late else REWARD, value, decided, action, step, propensity))
                outcomes.append("late" if late else "recorded")
            elif earlier == value:
                outcomes.append("repeated")
            else:
                raise RefusedError(f"key {key!r} has reward {earlier!r} already, so reward {value!r} is refused")
        if new:
            self._append(end, np.array(new, EVENT))
        return outcomes

    def _change(self, end: Recorder, change: str) -> Lineup:
        before = end.cursor.lineup
        if (after := before.changed(change)) != before:
            self._append(end, np.array([(CHANGE, NO_ACTION, 0, math.nan, math.nan)], EVENT), [None], [change], [None])
            runs.add_arms(self._store, self._spec_number, after.arms, len(before.arms))
            end.cursor.twin().next_action()  # a policy that cannot decide from here is refused now
        return after


def _reward_event(
    kind: int, reward: float | None, decided: int, action: int, step: int, propensity: float | None
) -> Row:
    return (
        (kind, NO_ACTION, step, reward, math.nan) if decided == OVERRIDE else (kind, action, step, reward, propensity)
    )


def _offer(lineup: Lineup, exclude: list[str], force: str | None) -> tuple[str | None, int | None]:
    """The excluded actions as they are stored, and the forced action."""
    if not exclude and force is None:
        return None, None
    actions = {arm: action for action, arm in enumerate(lineup.arms)}
    for arm in [*exclude, *([] if force is None else [force])]:
        if arm not in actions:
            raise RefusedError(unknown("arm", arm, actions))
    closed = lineup.retired.union(exclude)
    if force in closed or len(closed) == len(actions):
        raise RefusedError(
            "every arm is retired or excluded" if force is None else f"arm {force!r} is retired or excluded"
        )
    excluded = json.dumps(sorted({actions[arm] for arm in exclude}), separators=(",", ":")) if exclude else None
    return excluded, None if force is None else actions[force]


def _repeated(lineup: Lineup, row: Row, context: str | None, exclude: list[str], force: str | None) -> Decision:
    key, action, propensity, step, logged = row
    arm = lineup.arms[action]
    conflicts = {"context": context not in (None, logged), "exclude": arm in exclude, "force": force not in (None, arm)}
    for field in filter(conflicts.get, conflicts):
        raise RefusedError(f"key {key!r} was given arm {arm!r} already, and this retry conflicts with that in {field}")
    return Decision(key, arm, propensity, step)
