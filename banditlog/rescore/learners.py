"""Exact rejection replay: a learner meets logged events that are distributed as those of a run of its own.

With c no more than any arm's probability, an event is kept with probability c / propensity if the learner draws the
logged arm. Every arm then has the same chance, c, of being answered. On a uniform log this is the replay of Li, Chu,
Langford and Wang (2011). The learner starts afresh after each episode, so that episodes are independent.
"""

from typing import NamedTuple

import attrs
import numpy as np

from banditlog.compiling.decorators import compiled, inlined
from banditlog.engine.choice import FAILED, choose, prepare
from banditlog.engine.fold import State, blank_state, fold
from banditlog.engine.rule import Rule, Sheet, failure, rule_of, sheet_for
from banditlog.engine.simulation import Simulation
from banditlog.engine.streams import Stream, draw, stream_of, uniform
from banditlog.engine.world import short_spans
from banditlog.events import EVENT, Array
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import Rows
from banditlog.history.reader import STRETCH
from banditlog.rescore.scores import Score, Terms
from banditlog.spec.policy import Policy
from banditlog.spec.run import RunSpec
from banditlog.stats.betting import Bracket
from banditlog.stats.propensities import ROUNDING

REPLAY = 100  # the purpose of the replay's random stream, which no run uses


class Trial(NamedTuple):
    """Logged decisions as the replay takes them."""

    step: Array
    action: Array
    reward: Array
    keep: Array  # the chance that a matching event is kept
    offer: Array
    offers: Array


class Replay:
    """One learner on its way through a log."""

    def __init__(self, policy: Policy, terms: Terms, repetition: int) -> None:
        self.policy, self.terms, self.luck = policy, terms, (np.uint64(terms.spec.seed), repetition)
        self.rule = rule_of(policy, terms.reward_range)
        self.sheet = sheet_for(policy, len(terms.arms), terms.horizon)
        self.state = blank_state(policy, len(terms.arms))
        self.count = self.episodes = self.unrewarded = self.blind = 0
        self.barren = 0  # decisions at which some arm had no chance
        self.logged = self.earned = 0.0
        self.floorless = self.thinned = False
        self.value = Bracket()

    def add(self, rows: Rows, _: Contexts) -> None:
        self.count += len(rows)
        self.logged += np.nansum(rows.reward)
        self.unrewarded += int(np.isnan(rows.reward).sum())
        self.blind += int(np.count_nonzero(~(rows.propensity > 0)))
        self.thinned |= bool((rows.size != 1).any())
        floor = self._floor(rows)
        if self.stopped:
            return
        trial = Trial(rows.step, rows.action, rows.reward, floor / rows.propensity, rows.offer, rows.offers)
        self.barren += int(np.count_nonzero(trial.keep == 0))
        unit = (self._episode_means(trial) - self.terms.bottom) / self.terms.span
        self.episodes, self.earned = self.episodes + len(unit), self.earned + unit.sum()
        if self.terms.reward_range:
            self.value.add(unit.clip(0, 1), 1 - unit.clip(0, 1))

    def _episode_means(self, trial: Trial) -> Array:
        """Go through the rows, and return the mean reward of each episode that ends among them."""
        arms, horizon = self.terms.arms, self.terms.horizon
        blank, scratch = blank_state(self.policy, len(arms)), np.zeros(1, EVENT)
        means, done = np.zeros(len(trial.step)), 0
        for span in short_spans(len(trial.step), len(arms)):
            ended = _replay(
                self.rule, self.sheet, self.state, blank, self.luck, trial, span, horizon, scratch, means[done:]
            )
            if ended == FAILED:
                raise failure(self.policy, self.rule, self.sheet, arms)
            done += ended
        return means[:done]

    @property
    def stopped(self) -> bool:
        """Whether the log has shown that it cannot be replayed."""
        unscaled = self.policy.rewards == "unit" and not self.terms.reward_range
        return bool(self.blind or self.unrewarded or self.thinned or self.floorless or unscaled)

    def _floor(self, rows: Rows) -> Array | float:
        """It must not depend on the context, and a caller's exclusions are context."""
        if self.terms.floor:
            return self.terms.floor
        if rows.probabilities is not None and not rows.excluding:
            return rows.probabilities.min(axis=1, where=rows.offers[0], initial=1)  # type: ignore[no-any-return]
        self.floorless |= bool((abs(rows.propensity * rows.choices - 1) > ROUNDING).any())  # it is not uniform
        return rows.propensity * rows.choices / len(self.terms.arms)  # type: ignore[no-any-return]

    def score(self) -> Score:
        """The figures, as yet without an estimate or a verdict."""
        terms, rewarded = self.terms, self.count - self.unrewarded
        logged = float(self.logged / rewarded) if rewarded else None
        score = Score(policy=self.policy.name, scored=self.count, horizon=terms.horizon, logged=logged)
        if self.stopped:
            return score
        kept = self.episodes * terms.horizon + int(self.state.clock["step"][0])
        score = attrs.evolve(score, kept=kept, episodes=self.episodes)
        if not (self.episodes and terms.reward_range):
            return score
        low, high = map(terms.reward, self.value.interval(self.episodes, terms.alpha))
        return attrs.evolve(score, low=low, high=high)


@compiled
def _replay(
    rule: Rule,
    sheet: Sheet,
    state: State,
    blank: State,
    luck: tuple[Stream, int],
    trial: Trial,
    span: tuple[int, int],
    horizon: int,
    scratch: Array,
    means: Array,
) -> int:
    """Write down the mean reward of each episode that ends in a span of rows, and return how many did."""
    stream, event = stream_of(luck[0], luck[1], REPLAY), scratch[0]
    done, offered = 0, -1
    for row in range(span[0], span[1]):
        fresh = draw(stream, trial.step[row])
        if not uniform(draw(fresh, 0)) < trial.keep[row]:
            continue
        if trial.offer[row] != offered:
            offered = trial.offer[row]
            for each in range(len(state.arms)):
                sheet.offered[each] = trial.offers[offered, each]
            prepare(rule, sheet, state)
        action = choose(rule, sheet, state, draw(fresh, 1))
        if action == FAILED:
            return FAILED
        if action == trial.action[row]:
            event.action, event.reward, event.propensity = action, trial.reward[row], sheet.probabilities[action]
            fold(rule, sheet, state, event)
            if state.clock[0].step == horizon:
                means[done] = _restart(state, blank) / horizon
                done, offered = done + 1, -1
    return done


@inlined
def _restart(state: State, blank: State) -> float:
    """Forget everything, and return what was earned."""
    earned = 0.0
    for action in range(len(state.arms)):
        earned += state.arms[action].lifetime.total
        state.arms[action] = blank.arms[action]
    for slot in range(min(len(state.window), state.clock[0].t)):
        state.window[slot] = blank.window[slot]
    state.clock[0] = blank.clock[0]
    return earned


def on_same_luck(spec: RunSpec, repetition: int, policy: Policy) -> float | None:
    """What `policy` earns a step over the whole horizon, in place of a simulated run's own."""
    if not spec.horizon or (policy.rewards == "unit" and not spec.reward_range):
        return None
    simulation = Simulation(attrs.evolve(spec, policy=policy), [repetition])
    for start in range(0, spec.events, STRETCH):
        simulation.advance(min(STRETCH, spec.events - start))
    return float(simulation.outside.accounts["reward"][0]) / spec.horizon
