"""Exact rejection replay: a learner meets logged events that are distributed as those of a run of its own.

With c no more than any arm's probability, an event is kept with probability c / propensity if the learner draws the
logged arm. Every arm then has the same chance, c, of being answered. On a uniform log this is the replay of Li, Chu,
Langford and Wang (2011). The learner starts afresh after each episode, so that episodes are independent.
"""

import attrs

from banditlog.engine.rejection import RejectionReplay
from banditlog.events import Array
from banditlog.history.evidence import LoggedRows
from banditlog.rescore.episodes import EpisodeMeans
from banditlog.rescore.overlap import is_uniform, least_chances
from banditlog.rescore.scores import Score, Settings
from banditlog.spec.policy import Policy


class ReplayEstimator:
    """One learner's way through the rows. They must all have a reward and a propensity."""

    def __init__(self, policy: Policy, settings: Settings, horizon: int) -> None:
        self.settings, self.horizon = settings, horizon
        self.replay = settings.learner(RejectionReplay, policy, horizon)
        self.episodes = EpisodeMeans(settings)
        self.floorless = False  # whether the least probability of any arm is unknown

    def add(self, rows: LoggedRows) -> None:
        floor = self._floor(rows)
        if self.floorless:
            return
        keep = floor / rows.propensity
        means = self.replay.advance(
            step=rows.step, action=rows.action, reward=rows.reward, keep=keep, offer=rows.offer, offers=rows.offers
        )
        self.episodes.add(means)

    def _floor(self, rows: LoggedRows) -> Array | float:
        """The least probability of any arm.

        It must not depend on the context, as a caller's exclusions and an import's probabilities may.
        """
        if self.settings.floor:
            return self.settings.floor
        least = least_chances(rows) if self.settings.logger_known and not rows.excluding else None
        if least is not None:
            return least
        self.floorless |= not is_uniform(rows)
        return rows.propensity * rows.choices / len(self.settings.arms)  # type: ignore[no-any-return]

    def fill(self, score: Score) -> Score:
        """The score with the figures of this replay."""
        return self.episodes.fill(attrs.evolve(score, kept=self.episodes.count * self.horizon + self.replay.step))
