"""Importance-weighted estimates for a policy that does not learn."""

import math

import numpy as np

from banditlog.compiling.decorators import compiled
from banditlog.errors import BanditlogError
from banditlog.events import Array
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import Rows
from banditlog.rescore.scores import HeavyRow, Score, Terms
from banditlog.rescore.targets import Fixed
from banditlog.stats.betting import Bracket

HEAVIEST = 3


class Weighing:
    """The running sums for one fixed target. Rewards are scaled to [0, 1], and each row counts by its size."""

    def __init__(self, target: Fixed, terms: Terms) -> None:
        self.target, self.terms = target, terms
        self.count = self.unoffered = self.unrewarded = self.blind = 0  # blind rows have no propensity
        self.size = self.weight = self.squares = self.unsupported = 0.0
        self.rewarded_size = self.rewarded_weight = self.logged = self.earned = self.robust = 0.0
        self.certain = True  # every propensity was 1
        self.model = np.zeros((2, len(terms.arms)))  # each arm's count and total
        self.heaviest: list[tuple[float, int, int, float]] = []
        capped = terms.spec.source != "imported" or terms.floor is not None
        self.value, self.difference = Bracket(capped), Bracket(capped, shift=1)

    def add(self, rows: Rows, contexts: Contexts) -> None:
        if self.target.column is None:
            shares = self.target.shares(rows.offers)
            playable = np.flatnonzero(shares.sum(axis=1)[rows.offer])
            self.unoffered += len(rows) - len(playable)
            rows = rows[playable]
            chance = shares[rows.offer, rows.action]
        else:
            shares, chance = None, contexts.numbers(self.target.column)
            for row in np.flatnonzero((chance < 0) | (chance > 1))[:1]:
                raise BanditlogError(f"step {rows.step[row]}: {self.target.name} is not from 0 to 1")
        if not len(rows):
            return
        unit, known = (rows.reward - self.terms.bottom) / self.terms.span, ~np.isnan(rows.reward)
        self.count, self.unrewarded = self.count + len(rows), self.unrewarded + int(np.count_nonzero(~known))
        self.blind += int(np.count_nonzero(~(rows.propensity > 0)))
        self.size += rows.size.sum()
        self.rewarded_size += rows.size.sum(where=known)
        self.logged += (rows.size * unit).sum(where=known)
        if self.blind:
            return
        weight = rows.size * chance / np.maximum(rows.propensity, 1e-100)
        self.weight, self.squares = self.weight + weight.sum(), self.squares + np.square(weight).sum()
        self.rewarded_weight += weight.sum(where=known)
        self.earned += (weight * unit).sum(where=known)
        self.certain &= bool((rows.propensity == 1).all())
        self._note_heaviest(rows, weight)
        if shares is not None:
            self.robust += _doubly_robust(self.model, shares, rows.offer, rows.action, unit, weight, rows.size)
        cap = self._overlap(rows, shares, chance)
        if self.terms.reward_range:
            self._bet(rows.size, weight, unit, cap)

    def _note_heaviest(self, rows: Rows, weight: Array) -> None:
        left = weight.copy()
        for _ in range(HEAVIEST):
            if left[row := left.argmax()] > 0:
                found = (float(left[row]), int(rows.step[row]), int(rows.action[row]), float(rows.propensity[row]))
                self.heaviest.append(found)
            left[row] = 0
        self.heaviest = sorted(self.heaviest, key=lambda each: -each[0])[:HEAVIEST]

    def _overlap(self, rows: Rows, shares: Array | None, chance: Array) -> float:
        """Count the choices that the logger could not have made, and return the most that a weight could have been."""
        if rows.probabilities is not None and shares is not None:
            wanted = shares[rows.offer] if len(shares) > 1 else shares
            self.unsupported += ((rows.probabilities == 0) * wanted).sum()
            with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                return float(np.nanmax(wanted / rows.probabilities))
        self.unsupported += (rows.size * (1 - chance)).sum(where=rows.propensity == 1)
        most = 1.0 if shares is None else shares.max()
        if self.unsupported or not self.terms.floor:
            return math.inf
        return float(rows.size.max() * most / self.terms.floor)

    def _bet(self, size: Array, weight: Array, unit: Array, cap: float) -> None:
        """A missing reward counts as whichever of 0 and 1 is worse for each bound."""
        gain, loss = np.fmax(unit, 0), np.fmax(1 - unit, 0)
        missing = np.isnan(unit)
        lesser, greater = (missing * pick(weight, size) if self.unrewarded else 0 for pick in (np.minimum, np.maximum))
        self.value.add(weight * gain, weight * loss, weight * (1 - loss), cap)
        lead = weight * gain + size * loss  # its mean is 1 plus the target's lead over the logger
        self.difference.add(lead + lesser, weight * loss + size * gain + lesser, lead + greater, max(cap, size.max()))

    def unseen(self) -> Array:
        """The target's weight on each arm that never had a reward."""
        return np.zeros(0) if self.target.weights is None else self.target.weights * (self.model[0] == 0)

    def figures(self) -> dict[str, float]:
        """The fields of a score that can be computed."""
        terms = self.terms
        if not self.rewarded_size:
            return {}
        found = {"logged": terms.reward(self.logged / self.rewarded_size)}
        if self.blind:
            return found
        found |= {
            "ips": (terms.bottom * self.rewarded_weight + terms.span * self.earned) / self.rewarded_size,
            "ess": self.weight**2 / self.squares if self.squares else 0,
            "mean_weight": self.weight / self.size,
            "unsupported": self.unsupported / self.size,
        }
        if self.rewarded_weight:
            found["snips"] = terms.reward(self.earned / self.rewarded_weight)
        if self.target.column is None:
            found["dr"] = terms.reward(self.robust / self.rewarded_size)
        if terms.reward_range:
            found["low"], found["high"] = map(terms.reward, self.value.interval(self.size, terms.alpha))
            low, high = self.difference.interval(self.size, terms.alpha)
            found |= {"difference_low": low * terms.span, "difference_high": high * terms.span}
        return {name: float(value) for name, value in found.items()}

    def score(self) -> Score:
        """The figures, as yet without an estimate or a verdict."""
        heaviest = tuple(
            HeavyRow(step, self.terms.arms[action], propensity, float(weight / self.weight))
            for weight, step, action, propensity in self.heaviest * (not self.blind)
        )
        return Score(policy=self.target.name, scored=self.count, heaviest=heaviest, **self.figures())  # type: ignore[arg-type]


@compiled
def _doubly_robust(
    model: Array, shares: Array, offer: Array, action: Array, reward: Array, weight: Array, size: Array
) -> float:
    """The sum of Dudik, Langford and Li's (2011) scores. The model scores each row before it learns from it."""
    counts, totals = model[0], model[1]
    found, direct, offered = 0.0, 0.0, -1
    for row in range(len(action)):
        if math.isnan(reward[row]):
            continue
        if offer[row] != offered:
            direct, offered = 0.0, offer[row]
            for each in range(len(counts)):
                direct += shares[offered, each] * (totals[each] + 0.5) / (counts[each] + 1)
        arm = action[row]
        guess = (totals[arm] + 0.5) / (counts[arm] + 1)
        found += size[row] * direct + weight[row] * (reward[row] - guess)
        counts[arm] += 1
        totals[arm] += reward[row]
        direct += shares[offered, arm] * ((totals[arm] + 0.5) / (counts[arm] + 1) - guess)
    return found
