"""A learner that meets logged decisions, and learns only from those in which it would have chosen the same arm."""

import numpy as np

from banditlog.engine import calls
from banditlog.engine.buffers import buffers_for
from banditlog.engine.choice import FAILED
from banditlog.engine.details import failure
from banditlog.engine.loops import Episodes, LoggedDecisions, replay_learner
from banditlog.engine.policy import compile_policy
from banditlog.engine.quadrature import quadrature_if_read
from banditlog.engine.state import blank_state
from banditlog.events import EVENT, Array
from banditlog.spec.policy import Policy


class RejectionReplay:
    """One learner on its way through a log. It starts afresh after each episode of `horizon` steps."""

    def __init__(
        self,
        policy: Policy,
        *,
        arms: tuple[str, ...],
        reward_range: tuple[float, float] | None,
        horizon: int,
        seed: int,
        repetition: int,
    ) -> None:
        self._policy, self._arms = policy, arms
        self._horizon, self._seed, self._repetition = horizon, np.uint64(seed), repetition
        self._compiled = compile_policy(policy, reward_range)
        self._buffers = buffers_for(policy, arms, horizon)
        self._state = blank_state(policy, len(arms))
        self._quadrature = quadrature_if_read(policy, len(arms))
        self._row_time = len(arms) * calls.choice_time(policy, with_propensities=False)

    @property
    def step(self) -> int:
        """How many steps the unfinished episode has."""
        return int(self._state.clock["step"][0])

    def advance(self, *, step: Array, action: Array, reward: Array, keep: Array, offer: Array, offers: Array) -> Array:
        """Go through some decisions, and return the mean reward of each episode that ends among them.

        `keep` is the chance that a row is shown to the learner. `offers[offer[i]]` marks the arms on offer in row i.
        """
        logged = LoggedDecisions(step=step, action=action, reward=reward, keep=keep, offer=offer, offers=offers)
        episodes = Episodes(
            seed=self._seed,
            repetition=self._repetition,
            horizon=self._horizon,
            blank=blank_state(self._policy, len(self._arms)),
            event=np.zeros(1, EVENT),
        )
        means, count = np.zeros(len(step)), 0
        for span in calls.spans(len(step), self._row_time):
            ended = replay_learner(
                self._compiled, self._buffers, self._state, self._quadrature, episodes, logged, means[count:], span
            )
            if ended == FAILED:
                raise failure(self._policy, self._compiled, self._buffers, self._arms)
            count += ended
        return means[:count]
