"""A bandit's counts and sums as an eventsourcing aggregate, which must be importable by name."""

from eventsourcing.domain import Aggregate, event


class Bandit(Aggregate):
    def __init__(self):
        self.n, self.total = [0] * 3, [0.0] * 3

    @event("Pulled")
    def pull(self, action, reward):
        self.n[action] += 1
        self.total[action] += reward
