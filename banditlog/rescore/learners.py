"""Exact rejection replay: a learner meets logged events that are distributed as those of a run of its own.

With c no more than any arm's probability, an event is kept with probability c / propensity if the learner draws the
logged arm. Every arm then has the same chance, c, of being answered. On a uniform log this is the replay of Li, Chu,
Langford and Wang (2011). The learner starts afresh after each episode, so that episodes are independent.
"""

import attrs
import numpy as np

from banditlog.engine.rejection import RejectionReplay
from banditlog.engine.simulation import Simulation
from banditlog.events import Array
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import LoggedRows
from banditlog.rescore.scores import Score, Settings
from banditlog.spec.policy import Policy
from banditlog.spec.run import RunSpec
from banditlog.stats.betting import BettingInterval
from banditlog.stats.propensities import ROUNDING
from banditlog.store.events import PIECE_EVENTS


class ReplayEstimator:
    """The running sums for one policy that learns."""

    def __init__(self, policy: Policy, settings: Settings, repetition: int) -> None:
        self.policy, self.settings = policy, settings
        self.replay = RejectionReplay(
            policy,
            arms=settings.arms,
            reward_range=settings.reward_range,
            horizon=settings.horizon,
            seed=settings.spec.seed,
            repetition=repetition,
        )
        self.count = self.unrewarded = self.without_propensity = 0  # decisions
        self.without_overlap = 0  # decisions at which some arm had no chance
        self.logged = 0.0  # the sum of the logged rewards
        self.episodes = 0
        self.earned = 0.0  # the sum of the episodes' mean rewards, scaled to [0, 1]
        self.floorless = False  # whether the least probability of any arm is unknown
        self.thinned = False  # whether the logger dropped some decisions
        self.value = BettingInterval()

    def add(self, rows: LoggedRows, _: Contexts) -> None:
        self.count += len(rows)
        self.logged += np.nansum(rows.reward)
        self.unrewarded += int(np.isnan(rows.reward).sum())
        self.without_propensity += int(np.count_nonzero(~(rows.propensity > 0)))
        self.thinned |= bool((rows.size != 1).any())
        floor = self._floor(rows)
        if self.stopped:
            return
        keep = floor / rows.propensity
        self.without_overlap += int(np.count_nonzero(keep == 0))
        means = self.replay.advance(
            step=rows.step, action=rows.action, reward=rows.reward, keep=keep, offer=rows.offer, offers=rows.offers
        )
        unit = (means - self.settings.bottom) / self.settings.span
        self.episodes += len(unit)
        self.earned += unit.sum()
        if self.settings.reward_range:
            self.value.add(unit.clip(0, 1), 1 - unit.clip(0, 1))

    @property
    def stopped(self) -> bool:
        """Whether the log has shown that it cannot be replayed."""
        unscaled = self.policy.rewards == "unit" and not self.settings.reward_range
        return bool(self.without_propensity or self.unrewarded or self.thinned or self.floorless or unscaled)

    def _floor(self, rows: LoggedRows) -> Array | float:
        """The least probability of any arm. It must not depend on the context, which includes a caller's exclusions."""
        if self.settings.floor:
            return self.settings.floor
        if rows.probabilities is not None and not rows.excluding:
            return rows.probabilities.min(axis=1, where=rows.offers[0], initial=1)  # type: ignore[no-any-return]
        not_uniform = abs(rows.propensity * rows.choices - 1) > ROUNDING
        if not_uniform.any():
            self.floorless = True
        return rows.propensity * rows.choices / len(self.settings.arms)  # type: ignore[no-any-return]

    def score(self) -> Score:
        """The figures, as yet without an estimate or a verdict."""
        settings, rewarded = self.settings, self.count - self.unrewarded
        logged = float(self.logged / rewarded) if rewarded else None
        score = Score(policy=self.policy.name, scored=self.count, horizon=settings.horizon, logged=logged)
        if self.stopped:
            return score
        kept = self.episodes * settings.horizon + self.replay.step
        score = attrs.evolve(score, kept=kept, episodes=self.episodes)
        if not (self.episodes and settings.reward_range):
            return score
        low, high = map(settings.reward, self.value.interval(self.episodes, settings.alpha))
        return attrs.evolve(score, low=low, high=high)


def on_same_luck(spec: RunSpec, repetition: int, policy: Policy) -> float | None:
    """What `policy` earns a step over the whole horizon, in place of a simulated run's own."""
    if not spec.horizon or (policy.rewards == "unit" and not spec.reward_range):
        return None
    simulation = Simulation(attrs.evolve(spec, policy=policy), [repetition])
    for start in range(0, spec.events, PIECE_EVENTS):
        simulation.advance(min(PIECE_EVENTS, spec.events - start))
    return float(simulation.curves()["reward"][0, -1]) / spec.horizon
