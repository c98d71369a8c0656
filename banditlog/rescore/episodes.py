"""The mean reward of a learner over its first steps, from independent episodes of that length."""

import attrs

from banditlog.events import Array
from banditlog.rescore.scores import Score, Settings
from banditlog.stats.betting import BettingInterval


class EpisodeMeans:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.count, self._total = 0, 0.0
        self._value = BettingInterval()

    def add(self, means: Array) -> None:
        unit = self.settings.unit(means)
        self.count += len(unit)
        self._total += unit.sum()
        if self.settings.reward_range:
            self._value.add(unit, 1 - unit)

    def fill(self, score: Score) -> Score:
        """The score with the figures of these episodes."""
        settings = self.settings
        score = attrs.evolve(score, episodes=self.count)
        if not (self.count and settings.reward_range):
            return score
        low, high = map(settings.reward, self._value.interval(self.count, settings.alpha))
        return attrs.evolve(score, estimate=settings.reward(self._total / self.count), low=low, high=high)
