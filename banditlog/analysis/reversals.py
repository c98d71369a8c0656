"""Whether an arm's lead holds throughout a run, or was won in one part of it and is contradicted by the other."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banditlog.events import Array
from banditlog.stats.alarms import FALSE_ALARMS
from banditlog.stats.differences import Differences

CUTS = 32  # places at which the run is cut in two
CLEAR = 2  # standard errors by which a part of the run shows an arm ahead or behind


class Reversal(NamedTuple):
    """The `leader` less the `rival`, per decision, in the first so many `blocks` and in the rest."""

    leader: int
    rival: int
    blocks: int
    before: float
    after: float

    def clause(self, arms: Sequence[str]) -> str:
        return (
            f"the difference has moved: arm {arms[self.leader]!r} less arm {arms[self.rival]!r} was "
            f"{self.before:+.3g} per decision at first, and {self.after:+.3g} later"
        )


def reversal_of(by_block: Differences, leader: int, others: Array, knows_spread: bool = True) -> Reversal | None:
    """`by_block` has each arm less the leader, and the mask marks the arms that it is said to beat.

    A lead that has moved still stands if the later part shows it, and the earlier part does not show the opposite.
    """
    for rival in np.flatnonzero(others).tolist():
        met = np.flatnonzero(by_block.weight[:, rival] > 0)
        if rival == leader or len(met) < 2:
            continue
        weight, lead = by_block.weight[met, rival], -by_block.total[met, rival]
        variance = by_block.variance[met, rival] if knows_spread else _variance_by_neighbours(weight, lead)
        cut, chance = _likeliest_cut(weight, lead, variance)
        if chance * np.count_nonzero(others) >= FALSE_ALARMS:
            continue
        earlier, later = lead[:cut].sum(), lead[cut:].sum()
        if later <= CLEAR * math.sqrt(variance[cut:].sum()) or earlier < -CLEAR * math.sqrt(variance[:cut].sum()):
            return Reversal(leader, rival, int(met[cut]), earlier / weight[:cut].sum(), later / weight[cut:].sum())
    return None


def _likeliest_cut(weight: Array, lead: Array, variance: Array) -> tuple[int, float]:
    """The block before which and from which on the differences are furthest apart, and a p-value for that.

    Neither part is taken as less noisy than the whole, since a short one may by chance have no rewards.
    """
    cuts = np.unique(np.linspace(1, len(weight) - 1, CUTS).astype(int))
    share, earlier, noise = (each.cumsum()[cuts - 1] for each in (weight / weight.sum(), lead, variance))
    whole = variance.sum()
    spread = (1 - share) ** 2 * np.maximum(noise, share * whole)
    spread += share**2 * np.maximum(whole - noise, (1 - share) * whole)
    deviations = np.divide(abs(earlier - share * lead.sum()), np.sqrt(spread), np.zeros(len(cuts)), where=spread > 0)
    return int(cuts[deviations.argmax()]), len(cuts) * math.erfc(deviations.max() / math.sqrt(2))


def _variance_by_neighbours(weight: Array, lead: Array) -> Array:
    """For totals of unknown spread. A move adds little to how far neighbouring blocks differ."""
    return weight * float(np.mean(np.diff(lead / weight) ** 2 / (1 / weight[1:] + 1 / weight[:-1])))
