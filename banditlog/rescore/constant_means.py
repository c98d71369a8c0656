"""Does the log contradict constant means: that no arm's mean moves, and that the logger read no context?

Under that assumption each arm's logged rewards are a fair sample of what it pays, and no propensity is needed.
"""

from functools import cached_property

import numpy as np

from banditlog.history.column_checks import ColumnCheck
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import LoggedRows
from banditlog.history.group_checks import CHANNELS
from banditlog.rescore.scores import Settings
from banditlog.rescore.tally import Tally
from banditlog.stats.drift import BLOCKS, FALSE_ALARMS, BlockMeans, DriftTest


class MeansCheck:
    """A simulation is known to drift or not. Any other run is tested, and an import for its use of contexts too."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._arms = min(len(settings.arms), CHANNELS) if settings.grouped else len(settings.arms)  # that are tested
        self._over_time, self._by_propensity = DriftTest(self._arms), BlockMeans(self._arms)
        self._columns = ColumnCheck(len(settings.arms))

    def add(self, rows: LoggedRows, contexts: Contexts) -> None:
        if self.settings.known_constant:
            return
        tested = rows[np.flatnonzero(rows.action < self._arms)]
        self._over_time.add(tested.action, tested.reward)
        if self.settings.constant_means and not self.settings.logger_known:
            self._add_by_propensity(tested[np.flatnonzero(tested.propensity > 0)])
            self._columns.add(rows.action, contexts)

    def _add_by_propensity(self, rows: LoggedRows) -> None:
        """A logger that reads a context gives it away by its propensities, even if the log lacks that context."""
        propensity = rows.propensity.clip(1e-9, 1 - 1e-9)
        log_odds = np.log(propensity / (1 - propensity))
        block = np.floor(BLOCKS / 2 + 5 * log_odds).clip(0, BLOCKS - 1).astype(np.int64)
        self._by_propensity.add(block, rows.action, rows.reward)

    @cached_property
    def drift(self) -> str | None:
        """Why the arms' means cannot be taken to stay as they are. Ask only after the last row."""
        environment = self.settings.spec.environment
        if environment and not environment.stationary:
            return "the true means drift"
        if self._over_time.drifts:
            return "the arms' mean rewards drift, or the rows were sorted by their outcome"
        return None

    def contradiction(self, tally: Tally) -> str | None:
        """Why constant means cannot be assumed."""
        if cause := unfair_sample(tally) or self.drift or self._columns.finding():
            return cause
        if self._by_propensity.chance() < FALSE_ALARMS:
            return "the arms' rewards go with their propensities, so the logger read a context"
        return None


def unfair_sample(tally: Tally) -> str | None:
    """Why the way in which the rows were logged keeps an arm's own rewards from speaking for it."""
    if tally.thinned:
        return "the logger dropped some decisions"
    if tally.excluding and tally.only_offer is None:
        return "the arms on offer depended on the context"
    return None
