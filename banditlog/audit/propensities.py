"""Testing an import's propensities, and its probabilities of all arms, against its choices."""

import numpy as np

from banditlog.history.evidence import Evidence, LoggedRows
from banditlog.stats.alarms import FALSE_ALARMS
from banditlog.stats.frequencies import Chances, Draws, FrequencyTest
from banditlog.stats.propensities import ROUNDING, PropensityCheck
from banditlog.store.connection import Store
from banditlog.store.runs import Run

EVEN = 0.25  # how far one over an even split's propensity may be from the number of arms on offer


def check_propensities(store: Store, run: Run) -> tuple[int, str] | None:
    """The step by which the propensities are seen not to fit the choices, and why; None if they fit or are missing."""
    evidence = Evidence(store, run, tables=False)
    chosen, every = PropensityCheck(evidence.arms), SharesCheck(evidence.arms)
    for rows, _ in evidence:
        chosen.add(rows.step, rows.action, rows.propensity, rows.choices, rows.size, rows.count)
        every.add(rows)
    return chosen.finding(evidence.convertible) or every.finding()


class SharesCheck:
    """Each arm's count against its own probabilities, where the log gives all of those or is an even split.

    If every chosen arm of K has a propensity of at most 1 / (K - d), the others leave each arm (1 - d) / K or more.
    """

    def __init__(self, arms: tuple[str, ...]) -> None:
        self._given, self._even = FrequencyTest(arms), FrequencyTest(arms)
        self._unevenness = 0.0  # the largest such d so far
        self._last_step = 0

    def add(self, rows: LoggedRows) -> None:
        self._last_step = int(rows.step[-1])
        given = rows.with_probabilities()
        if len(given) and (lists := given.probability_lists):
            line = np.arange(len(given))
            draws = Draws(given.action, lists.at(line, given.action), line, given.count, given.weight)
            self._given.add(draws, Chances(lists.line, lists.action, lists.value))
        if self._unevenness > EVEN:
            return
        is_known = (rows.propensity > 0).all()
        own = abs(1 / rows.propensity - rows.choices).max() if is_known else np.inf
        self._unevenness = max(self._unevenness, own)
        offers = rows.offer_lists
        draws = Draws(rows.action, 1 / rows.choices, rows.offer, rows.count, rows.weight)
        self._even.add(draws, Chances(offers.line, offers.action, 1 / offers.lengths[offers.line]))

    def finding(self) -> tuple[int, str] | None:
        what, misfit = "probabilities", self._given.misfit(ROUNDING)
        if not misfit and self._unevenness <= EVEN:
            what, misfit = "propensities", self._even.misfit(ROUNDING + self._unevenness)
        if not misfit:
            return None
        rate = f"chance alone does this in at most 1 of {1 / FALSE_ALARMS:,.0f} logs"
        return self._last_step, f"the {what} do not fit the choices: {misfit} ({rate})"
