"""A learner that meets logged decisions, and learns only from those in which it would have chosen the same arm."""

import numpy as np

from banditlog.engine import calls
from banditlog.engine.learner import Learner
from banditlog.engine.learner_loops import LoggedDecisions, replay_learner
from banditlog.events import Array


class RejectionReplay(Learner):
    """One learner on its way through a log."""

    def advance(self, *, step: Array, action: Array, reward: Array, keep: Array, offer: Array, offers: Array) -> Array:
        """Go through some decisions, and return the mean reward of each episode that ends among them.

        `keep` is the chance that a row is shown to the learner. `offers[offer[i]]` marks the arms on offer in row i.
        """
        logged = LoggedDecisions(step=step, action=action, reward=reward, keep=keep, offer=offer, offers=offers)
        means = [np.zeros(0)]
        for span in calls.spans(len(step), self.step_time):
            means.append(self._call(replay_learner, logged, span))
        return np.concatenate(means)
