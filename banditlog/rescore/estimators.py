"""Importance-weighted estimates for a policy that does not learn."""

import math
from typing import NamedTuple

import numpy as np

from banditlog.errors import BanditlogError
from banditlog.events import Array
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import LoggedRows
from banditlog.rescore.scores import HeavyRow, Score, Settings
from banditlog.rescore.targets import FixedPolicy
from banditlog.stats.betting import BettingInterval
from banditlog.stats.doubly_robust import DoublyRobust

HEAVIEST = 3  # rows that a score names


class WeightedRow(NamedTuple):
    weight: float
    step: int
    action: int
    propensity: float


class ImportanceEstimator:
    """The running sums for one fixed target. Rewards are scaled to [0, 1], and each row counts by its size."""

    def __init__(self, target: FixedPolicy, settings: Settings) -> None:
        self.target, self.settings = target, settings
        # Counts of rows. Those in which none of the target's arms was on offer are in no other count or sum.
        self.count = self.unoffered = self.unrewarded = self.without_propensity = 0
        # Sums over all rows: of sizes, weights and squared weights, and of the choices that the logger could not make.
        self.size = self.weight = self.squares = self.unsupported = 0.0
        # Sums over the rows with a reward: of sizes and weights, and of rewards by size and by weight.
        self.rewarded_size = self.rewarded_weight = self.logged = self.earned = 0.0
        self.deterministic = True  # whether every propensity was 1
        self.doubly_robust = DoublyRobust(len(settings.arms))
        self.heaviest: list[WeightedRow] = []
        capped = settings.logger_known or settings.floor is not None
        self.value = BettingInterval(capped)
        self.difference = BettingInterval(capped, shift=1)

    def add(self, rows: LoggedRows, contexts: Contexts) -> None:
        # `chance` is the target's probability of each logged arm, and `shares` has its probabilities of all arms.
        if self.target.column is None:
            shares = self.target.shares(rows.offers)
            playable = np.flatnonzero(shares.sum(axis=1)[rows.offer])
            self.unoffered += len(rows) - len(playable)
            rows = rows[playable]
            chance = shares[rows.offer, rows.action]
        else:
            shares, chance = None, contexts.numbers(self.target.column)
            invalid = (chance < 0) | (chance > 1)
            if invalid.any():
                step = rows.step[invalid.argmax()]
                raise BanditlogError(f"step {step}: {self.target.name} is not from 0 to 1", code="invalid-probability")
        if not len(rows):
            return
        unit = (rows.reward - self.settings.bottom) / self.settings.span
        rewarded = ~np.isnan(rows.reward)
        self.count += len(rows)
        self.unrewarded += int(np.count_nonzero(~rewarded))
        self.without_propensity += int(np.count_nonzero(~(rows.propensity > 0)))
        self.size += rows.size.sum()
        self.rewarded_size += rows.size.sum(where=rewarded)
        self.logged += (rows.size * unit).sum(where=rewarded)
        if self.without_propensity:
            return
        weight = rows.size * chance / np.maximum(rows.propensity, 1e-100)
        self.weight += weight.sum()
        self.squares += np.square(weight).sum()
        self.rewarded_weight += weight.sum(where=rewarded)
        self.earned += (weight * unit).sum(where=rewarded)
        self.deterministic &= bool((rows.propensity == 1).all())
        self._note_heaviest(rows, weight)
        if shares is not None:
            self.doubly_robust.add(
                shares=shares, offer=rows.offer, action=rows.action, reward=unit, weight=weight, size=rows.size
            )
        cap = self._overlap(rows, shares, chance)
        if self.settings.reward_range:
            self._bet(size=rows.size, weight=weight, unit=unit, cap=cap)

    def _note_heaviest(self, rows: LoggedRows, weight: Array) -> None:
        left = weight.copy()
        for _ in range(HEAVIEST):
            row = left.argmax()
            if left[row] > 0:
                self.heaviest.append(
                    WeightedRow(
                        weight=float(left[row]),
                        step=int(rows.step[row]),
                        action=int(rows.action[row]),
                        propensity=float(rows.propensity[row]),
                    )
                )
            left[row] = 0
        self.heaviest = sorted(self.heaviest, key=lambda row: -row.weight)[:HEAVIEST]

    def _overlap(self, rows: LoggedRows, shares: Array | None, chance: Array) -> float:
        """Count the choices that the logger could not have made, and return the most that a weight could have been."""
        if rows.probabilities is not None and shares is not None:
            wanted = shares[rows.offer] if len(shares) > 1 else shares
            self.unsupported += ((rows.probabilities == 0) * wanted).sum()
            with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                return float(np.nanmax(wanted / rows.probabilities))
        self.unsupported += (rows.size * (1 - chance)).sum(where=rows.propensity == 1)
        most = 1.0 if shares is None else shares.max()
        if self.unsupported or not self.settings.floor:
            return math.inf
        return float(rows.size.max() * most / self.settings.floor)

    def _bet(self, size: Array, weight: Array, unit: Array, cap: float) -> None:
        """A missing reward counts as whichever of 0 and 1 is worse for each bound."""
        gain, loss = np.fmax(unit, 0), np.fmax(1 - unit, 0)
        self.value.add(under=weight * gain, mirrored=weight * loss, over=weight * (1 - loss), cap=cap)
        lead = weight * gain + size * loss  # its mean is 1 plus the target's lead over the logger
        lag = weight * loss + size * gain  # its mean is 1 minus that lead
        least_lead = most_lead = lead
        if self.unrewarded:
            missing = np.isnan(unit)
            least = np.where(missing, np.minimum(weight, size), 0)
            most = np.where(missing, np.maximum(weight, size), 0)
            least_lead, most_lead, lag = lead + least, lead + most, lag + least
        self.difference.add(under=least_lead, mirrored=lag, over=most_lead, cap=max(cap, size.max()))

    def unseen(self) -> Array:
        """The target's weight on each arm that never had a reward."""
        if self.target.weights is None:
            return np.zeros(0)
        return np.where(self.doubly_robust.arm_counts == 0, self.target.weights, 0)

    def figures(self) -> dict[str, float]:
        """The fields of a score that can be computed."""
        settings = self.settings
        if not self.rewarded_size:
            return {}
        found = {"logged": settings.reward(self.logged / self.rewarded_size)}
        if self.without_propensity:
            return found
        found |= {
            "ips": (settings.bottom * self.rewarded_weight + settings.span * self.earned) / self.rewarded_size,
            "ess": self.weight**2 / self.squares if self.squares else 0,
            "mean_weight": self.weight / self.size,
            "unsupported": self.unsupported / self.size,
        }
        if self.rewarded_weight:
            found["snips"] = settings.reward(self.earned / self.rewarded_weight)
        if self.target.column is None:
            found["dr"] = settings.reward(self.doubly_robust.total / self.rewarded_size)
        if settings.reward_range:
            found["low"], found["high"] = map(settings.reward, self.value.interval(self.size, settings.alpha))
            low, high = self.difference.interval(self.size, settings.alpha)
            found |= {"difference_low": low * settings.span, "difference_high": high * settings.span}
        return {name: float(value) for name, value in found.items()}

    def score(self) -> Score:
        """The figures, as yet without an estimate or a verdict."""
        heaviest = []
        if not self.without_propensity:
            for row in self.heaviest:
                arm, share = self.settings.arms[row.action], float(row.weight / self.weight)
                heaviest.append(HeavyRow(step=row.step, arm=arm, propensity=row.propensity, share=share))
        figures = self.figures()
        return Score(policy=self.target.name, scored=self.count, heaviest=tuple(heaviest), **figures)  # type: ignore[arg-type]
