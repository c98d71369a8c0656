"""One pass over a run, in which a policy judges each decision."""

from collections.abc import Iterator

import numpy as np

from banditlog.audit.lag import Lag, LaggingLogger
from banditlog.engine.cursor import RunCursor
from banditlog.errors import BanditlogError
from banditlog.events import Array, Events, Kind
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import CELLS
from banditlog.history.reader import read_events
from banditlog.spec import formula
from banditlog.spec.policy import Policy
from banditlog.stats.frequencies import FALSE_ALARMS, Alarm, FrequencyTest
from banditlog.store import events, stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run

NEAR_TIE = 1e-9  # relative; another program rounds its scores in its own way
TESTED_EVERY = 1024  # events


def learns(policy: Policy) -> bool:
    """Whether its choices depend on the run's earlier events."""
    return any(map(policy.reads, (*formula.ARM_VARIABLES, "t")))


class PolicyCheck:
    """`first` is the first decision that the policy does not allow, and `misfit` the alarm of the test of fit."""

    def __init__(
        self, store: Store, run: Run, policy: Policy, lag: Lag | None = None, false_alarms: float = FALSE_ALARMS
    ) -> None:
        self._store, self._run, self._policy, self._lag = store, run, policy, lag
        spec, arms = stored_specs.spec_of(store, run), stored_specs.arm_names(store, run)
        policy.check_arms(arms)
        self.foreign = spec.is_imported  # made by another program, with its own rounding and its own random numbers
        if lag and not self.foreign:
            raise BanditlogError(
                f"run {run.run} is {spec.source}, so its log says when each reward came; "
                "`batch` and `delay` are for imported runs"
            )
        self._cursor = RunCursor(spec, run.repetition, policy)
        self._logger = LaggingLogger(self._cursor, policy, lag) if lag else None
        tests_fit = policy.is_random and (self.foreign or policy.select == "weights")
        self._fit = FrequencyTest(arms, false_alarms) if tests_fit else None
        self._tabled_arms = len(arms) if tests_fit else 0
        self.disallowed = 0
        self.cold = 0  # decisions that chose an arm in warm-up, as far as a lagging logger knew
        self.first: Alarm | None = None

    @property
    def misfit(self) -> Alarm | None:
        return self._fit.alarm if self._fit else None

    @property
    def failed_at(self) -> int | None:
        return min((alarm.step for alarm in (self.first, self.misfit) if alarm), default=None)

    def walk(self, stop: int) -> Iterator[int]:
        """Judge the events before seq `stop`, and pause after each part with the number of the policy's decisions."""
        if self._lag and self._lag.delay:
            pieces = events.pieces(self._store, self._run.run, 0, stop, brief=True, timed=True)
        else:
            pieces = read_events(self._store, self._run, 0, stop, brief=True)
        for piece in pieces:
            # A part must be short enough for a table of probabilities, and for a trial of a lag to give up early.
            size = max(1, min(TESTED_EVERY, CELLS // max(1, self._tabled_arms)))
            for part in piece.split(size) if self._fit or self._logger else [piece]:
                yield self._judge(part)

    def _judge(self, part: Events) -> int:
        sizes = self._sizes(part)
        verdicts, probabilities = (self._logger or self._cursor).derive(part, self._tabled_arms)
        numbers, by_policy = part.numbers, part.numbers["kind"] <= Kind.DECISION
        allowed = (verdicts["propensity"] > 0) | (verdicts["warming"] & verdicts["unwarmed"])
        warming = verdicts["warming"]
        if self.foreign:
            allowed |= np.isclose(verdicts["logged_score"], verdicts["drawn_score"], rtol=NEAR_TIE, atol=0)
        if self._logger:  # programs differ in what they do until their warm-up's rewards come
            cold = self._logger.is_cold(numbers)
            self.cold += int(cold.sum())
            allowed |= cold
            warming = warming | self._logger.awaits_warmup(numbers)
        wrong = np.flatnonzero(by_policy & ~allowed)
        if len(wrong) and not self.first:
            event = numbers[wrong[0]]
            self.first = Alarm(int(event["step"]), self._instead(int(event["action"]), verdicts[wrong[0]]))
        self.disallowed += len(wrong)
        if self._fit:
            tested = by_policy & allowed & ~warming
            size = None if sizes is None else sizes[tested]
            self._fit.add(numbers["action"][tested], probabilities[tested], self._cursor.step - 1, size)
        return int(by_policy.sum())

    def _sizes(self, part: Events) -> Array | None:
        """How many decisions each row of an import stands for, unless that is 1 for all."""
        contexts = Contexts(part.notes.context or (), part.numbers["step"])
        if not self.foreign or not contexts.mentions("_weight"):
            return None
        sizes = contexts.sizes()
        if (sizes == 1).all():
            return None
        if learns(self._policy) or self._policy.reads("step"):
            raise BanditlogError(
                f"run {self._run.run} is thinned (its rows have a _weight), so it lacks decisions that "
                f"{self._policy.name} would have gone by; audit it without `policy`, which tests its propensities"
            )
        return sizes

    def _instead(self, action: int, verdict: Array) -> str:
        logged, drawn = (f"arm {self._cursor.lineup.arms[each]}" for each in (action, int(verdict["action"])))
        if verdict["warming"]:
            return f"the log has {logged}, but {drawn} still had warm-up left"
        scores = verdict["logged_score"], verdict["drawn_score"]
        return f"the log has {logged} with score {scores[0]:.9g}, but {drawn} has {scores[1]:.9g}"
