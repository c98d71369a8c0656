"""Whether a run's propensities fit its choices, as a whole and within the groups of a context column."""

from collections import defaultdict

from banditlog.history.evidence import LoggedRows
from banditlog.history.group_checks import CHANNELS, misfit_of
from banditlog.stats.propensities import PropensityCheck


class FitChecks:
    """Takes each piece of a run once whole, and once more by group."""

    def __init__(self, arms: tuple[str, ...], by: str | None) -> None:
        self._by = by
        self._whole = PropensityCheck(arms)
        self._groups: dict[str, PropensityCheck] = defaultdict(lambda: PropensityCheck(arms, CHANNELS))

    def add(self, rows: LoggedRows) -> None:
        _add(self._whole, rows)

    def add_to_group(self, label: str | None, rows: LoggedRows) -> None:
        if label is not None:
            _add(self._groups[label], rows)

    @property
    def fits_whole(self) -> bool:
        return self._whole.finding() is None

    def misfit(self, convertible: bool = True) -> str | None:
        """Why the propensities cannot be used, if they cannot. `convertible` is that of the `Evidence`."""
        return misfit_of(self._whole.finding(convertible), self._groups, self._by)


def _add(check: PropensityCheck, rows: LoggedRows) -> None:
    check.add(rows.step, rows.action, rows.propensity, rows.choices, rows.size, rows.count)
