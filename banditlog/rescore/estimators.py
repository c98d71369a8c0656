"""Importance-weighted estimates for a policy that does not learn."""

import math
from typing import NamedTuple

import numpy as np

from banditlog.errors import BanditlogError
from banditlog.events import Array
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import CELLS, LoggedRows
from banditlog.rescore.overlap import Shares, control_of, unsupported_in
from banditlog.rescore.scores import HeavyRow, Score, Settings
from banditlog.rescore.targets import FixedPolicy
from banditlog.stats.betting import BettingInterval, Control
from banditlog.stats.doubly_robust import DoublyRobust
from banditlog.stats.likely import LeadSums, WeightedSums
from banditlog.stats.propensities import ROUNDING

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
        # How often the target would have played each arm in these rows, and how often the logger did.
        self.played, self.logger_played = np.zeros((2, len(settings.arms)))
        self.largest_weight = 0.0  # that any row could have had; infinite if that is not known
        self.sums, self._lead_sums = WeightedSums(), LeadSums()
        self.value = BettingInterval()
        self.difference = BettingInterval(shift=1)

    def add(self, rows: LoggedRows, contexts: Contexts) -> None:
        if self.target.column is not None:
            self._add(rows, self._chances_in(contexts, self.target.column))
            return
        # A column of arms may need a line of the table of shares for each row.
        size = len(rows) if self.target.arm_column is None else max(1, CELLS // len(self.settings.arms))
        for start in range(0, len(rows), size):
            positions = np.arange(start, min(start + size, len(rows)))
            part = rows[positions]
            shares, line = self.target.shares(part, contexts[positions], self.settings.arms)
            playable = np.flatnonzero(shares.sum(axis=1)[line])
            self.unoffered += len(part) - len(playable)
            if len(playable):
                part, line = part[playable], line[playable]
                self._add(part, shares[line, part.action], Shares(shares, line))

    def _chances_in(self, contexts: Contexts, column: str) -> Array:
        chance = contexts.numbers(column)
        invalid = (chance < 0) | (chance > 1)
        if invalid.any():
            step = contexts.steps[invalid.argmax()]
            raise BanditlogError(f"step {step}: {self.target.name} is not from 0 to 1", code="invalid-probability")
        return chance

    def _add(self, rows: LoggedRows, chance: Array, shares: Shares | None = None) -> None:
        """`chance` is the target's probability of each logged arm, and `shares` has its probabilities of all arms."""
        unit = self.settings.unit(rows.reward)
        missing = np.isnan(unit)
        rewarded = np.flatnonzero(~missing) if missing.any() else slice(None)
        self.count += len(rows)
        self.unrewarded += int(np.count_nonzero(missing))
        self.without_propensity += int(np.count_nonzero(~(rows.propensity > 0)))
        self.size += rows.size.sum()
        self.rewarded_size += rows.size[rewarded].sum()
        self.logged += (rows.size * unit)[rewarded].sum()
        if shares:
            self.played += np.bincount(shares.line, minlength=len(shares.table)) @ shares.table
            self.logger_played += np.bincount(rows.action, minlength=len(self.played))
        if self.without_propensity:
            return
        weight = rows.size * chance / np.maximum(rows.propensity, 1e-100)
        self.weight += weight.sum()
        self.squares += np.square(weight).sum()
        self.rewarded_weight += weight[rewarded].sum()
        self.earned += (weight * unit)[rewarded].sum()
        self.sums.add(weight[rewarded], unit[rewarded])
        self.deterministic &= bool((rows.propensity == 1).all())
        self._note_heaviest(rows, weight)
        if shares:
            self.doubly_robust.add(
                shares=shares.table, offer=shares.line, action=rows.action, reward=unit, weight=weight, size=rows.size
            )
        self.unsupported += unsupported_in(rows, chance, shares)
        control = control_of(rows, chance, weight, shares, self.settings.floor)
        self.largest_weight = max(self.largest_weight, 1 + control.reach.max() if control else math.inf)
        if self.settings.reward_range:
            self._bet(size=rows.size, weight=weight, unit=unit, control=control)
        else:
            self._lead_sums.add(weight[rewarded], rows.size[rewarded], unit[rewarded])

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

    def _bet(self, size: Array, weight: Array, unit: Array, control: Control | None) -> None:
        """A missing reward counts as whichever of 0 and 1 is worse for each bound."""
        gain, loss = np.fmax(unit, 0), np.fmax(1 - unit, 0)
        self.value.add(weight * gain, weight * loss, control)
        lead = weight * gain + size * loss  # its mean is 1 plus the target's lead over the logger
        lag = weight * loss + size * gain  # its mean is 1 minus that lead
        if self.unrewarded:
            least = np.where(np.isnan(unit), np.minimum(weight, size), 0)
            lead, lag = lead + least, lag + least
        self.difference.add(lead, lag, control)

    def unseen(self) -> Array:
        """The target's share of each arm that never had a reward."""
        return np.where(self.doubly_robust.arm_counts == 0, self.played / self.count, 0)

    @property
    def weight_noise(self) -> float:
        """The standard error of the mean weight."""
        return math.sqrt(max(0, self.squares - self.weight**2 / self.count)) / self.size

    def likely_range(self) -> tuple[float, float] | None:
        """None unless the weights are even enough, and average 1 as they do if the log has seen all of the target."""
        mean = self.sums.mean()
        if mean is None or abs(self.weight / self.size - 1) > ROUNDING + 3 * self.weight_noise:
            return None
        return mean.likely_range(bounded=self.settings.reward_range is not None)

    def likely_lead(self) -> tuple[float, float] | None:
        """Over the logger, for rewards without a range."""
        mean = self.sums.mean()
        return mean.likely_lead(*self._lead_sums.lead()) if mean and self.likely_range() else None

    def figures(self, alpha: float) -> dict[str, float]:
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
            found["low"], found["high"] = map(settings.reward, self.value.interval(self.size, alpha))
            low, high = self.difference.interval(self.size, alpha)
            found |= {"difference_low": low * settings.span, "difference_high": high * settings.span}
        return {name: float(value) for name, value in found.items()}

    def score(self, alpha: float) -> Score:
        """The figures, as yet without an estimate, a likely range or a verdict."""
        heaviest = []
        if not self.without_propensity:
            for row in self.heaviest:
                arm, share = self.settings.arms[row.action], float(row.weight / self.weight)
                heaviest.append(HeavyRow(step=row.step, arm=arm, propensity=row.propensity, share=share))
        figures = self.figures(alpha)
        return Score(policy=self.target.name, scored=self.count, heaviest=tuple(heaviest), **figures)  # type: ignore[arg-type]
