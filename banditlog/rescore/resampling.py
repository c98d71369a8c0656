"""What a learner earns over the log's own length (after Mary, Preux and Nicol 2014).

It is run many times on rewards that are resampled from each arm's logged ones, with the arms' distributions drawn anew
each time. So the spread of the runs has both the learner's own luck and the doubt about the arms.
"""

import attrs
import numpy as np

from banditlog.engine import calls
from banditlog.engine.feeding import FedLearner
from banditlog.engine.learner_loops import Supply
from banditlog.progress import Progress
from banditlog.rescore.scores import Score, Settings
from banditlog.rescore.tally import Stretch
from banditlog.spec.policy import Policy
from banditlog.stats.reward_pool import RewardPool

FEWEST_RUNS, MOST_RUNS = 39, 199  # one more run falls outside 39 others with a chance of 5%
# In the generous nanoseconds of `calls`: the time that runs beyond the fewest may take, and that the fewest may.
USUAL_TIME, LONGEST_TIME = 1e10, 1e12


def runs_for(policy: Policy, settings: Settings) -> int:
    """How many runs there is time for, or 0 if not even the fewest."""
    run_time = max(settings.decisions, 1) * len(settings.arms) * calls.choice_time(policy, with_propensities=False)
    if FEWEST_RUNS * run_time > LONGEST_TIME:
        return 0
    return int(min(max(USUAL_TIME / run_time, FEWEST_RUNS), MOST_RUNS))


def resampled(
    score: Score,
    policy: Policy,
    pool: RewardPool,
    stretches: list[Stretch],
    settings: Settings,
    progress: Progress | None,
) -> Score:
    """The score with the mean of the runs as its estimate, and their middle 95% as its likely range."""
    assert score.horizon == sum(stretch.steps for stretch in stretches)
    runs, rewards = runs_for(policy, settings), settings.bottom + settings.span * pool.values
    learner = FedLearner(
        policy, arms=settings.arms, reward_range=settings.reward_range, horizon=score.horizon, seed=0, repetition=0
    )
    means: list[float] = []
    for table in pool.plausible(runs):
        supply = Supply(rewards=rewards, taken=np.zeros(len(table), np.int64), chances=table.cumsum(axis=1))
        for stretch in stretches:
            for ended in learner.advance(supply, stretch.offered, stretch.steps):
                means += ended.tolist()
        if progress:
            progress(len(means), runs)
    means.sort()
    outer = (runs + 1) // 40
    estimate = float(np.mean(means))
    return attrs.evolve(score, estimate=estimate, likely_low=means[outer - 1], likely_high=means[-outer], episodes=runs)
