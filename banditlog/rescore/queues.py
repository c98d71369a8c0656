"""Queue replay (Mandel, Liu, Brunskill and Popović 2016), which is exact under constant means.

Each arm's logged rewards form a queue. The learner takes the next one of the arm that it pulls, until a queue is empty.
"""

import attrs
import numpy as np

from banditlog.engine.feeding import FedLearner
from banditlog.engine.learner_loops import Supply
from banditlog.events import Array
from banditlog.history.evidence import LoggedRows
from banditlog.rescore.episodes import EpisodeMeans
from banditlog.rescore.scores import Score, Settings
from banditlog.spec.policy import Policy

ROOM = 1 << 20  # rewards that are kept whatever their arms. Later ones only fill a queue up to an even share of this.
ROOM_IN_A_GROUP = 1 << 15


class RewardQueues:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._room = ROOM_IN_A_GROUP if settings.grouped else ROOM
        self._lengths = np.zeros(len(settings.arms), np.int64)
        self._parts: list[tuple[Array, Array]] = []  # actions and their rewards

    def add(self, rows: LoggedRows) -> None:
        if self._lengths.sum() >= self._room:
            is_short = self._lengths < self._room / len(self._lengths)
            rows = rows[np.flatnonzero(is_short[rows.action])]
        if len(rows):
            self._lengths += np.bincount(rows.action, minlength=len(self._lengths))
            self._parts.append((rows.action.astype(np.uint16), rows.reward))

    def with_one_run(self, score: Score, policy: Policy, offered: Array) -> Score:
        """The score with what the learner does in one run, for as long as the queues last."""
        assert score.horizon
        supply = self._supply()
        learner = self.settings.learner(FedLearner, policy, score.horizon)
        for _ in learner.advance(supply, offered, score.horizon):
            pass
        queues = zip(supply.starts, supply.taken, strict=False)
        earned = sum(supply.rewards[start : start + taken].sum() for start, taken in queues)
        reward = float(earned / learner.steps) if learner.steps else None
        return attrs.evolve(score, kept=learner.steps, queue_pulls=tuple(supply.taken.tolist()), queue_reward=reward)

    def with_episodes(self, score: Score, policy: Policy, offered: Array) -> Score:
        """The score with the figures of as many episodes as the queues allow."""
        assert score.horizon
        supply, episodes = self._supply(), EpisodeMeans(self.settings)
        learner = self.settings.learner(FedLearner, policy, score.horizon)
        for means in learner.advance(supply, offered, len(supply.rewards)):
            episodes.add(means)
        return episodes.fill(attrs.evolve(score, kept=learner.steps))

    def _supply(self) -> Supply:
        actions, rewards = map(np.concatenate, zip(*self._parts, strict=True))
        return Supply(
            rewards=rewards[np.argsort(actions, kind="stable")],
            taken=np.zeros_like(self._lengths),
            starts=np.append(0, self._lengths.cumsum()),
        )
