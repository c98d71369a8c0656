"""What in another system's log would make a comparison of its arms false."""

import numpy as np

from banditlog.analysis.comparison import Comparison
from banditlog.history.column_checks import ColumnCheck
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import LoggedRows
from banditlog.stats.confounding import ShareRange

UNEVEN_DEVIATIONS, UNEVEN_SHARE = 4, 0.002  # by both of which an arm's missing rewards must differ from the others'


class Doubts:
    """Takes the rows of one group, with or without their rewards."""

    def __init__(self, arms: tuple[str, ...]) -> None:
        self._arms = arms
        self._columns = ColumnCheck(len(arms))
        self._rows, self._missing = np.zeros((2, len(arms)))
        self._shares = ShareRange(len(arms))

    def add(self, rows: LoggedRows, contexts: Contexts, is_paired: bool) -> None:
        """Rows that are paired by their probabilities may be from a logger that read a context."""
        self._rows += np.bincount(rows.action, minlength=len(self._arms))
        self._missing += np.bincount(rows.action[np.isnan(rows.reward)], minlength=len(self._arms))
        self._shares.add(rows.action, rows.propensity)
        if not is_paired:
            self._columns.add(rows.action, contexts)

    def finding(self, comparison: Comparison, is_sorted: bool) -> str | None:
        """`is_sorted` says that the rows are known to be out of order, and have no times to put that right."""
        if uneven := self._uneven_rewards():
            return uneven
        if is_sorted and (self._shares.moved or not comparison.blocks.is_sorted):
            return (
                "the rows are sorted and have no times, so it is not known which of them are of the same moment "
                "(import them with their times, or in the order of their decisions)"
            )
        return self._columns.finding()

    def _uneven_rewards(self) -> str | None:
        rows, missing = self._rows, self._missing
        other_rows, other_missing = np.maximum(rows.sum() - rows, 1), missing.sum() - missing
        excess = missing / np.maximum(rows, 1) - other_missing / other_rows
        share = missing.sum() / max(rows.sum(), 1)
        noise = np.sqrt(share * (1 - share) * (1 / np.maximum(rows, 1) + 1 / other_rows))
        uneven = (excess > np.maximum(UNEVEN_DEVIATIONS * noise, UNEVEN_SHARE)) & (missing >= 10)
        if not uneven.any():
            return None
        arm = int(uneven.argmax())
        return (
            f"arm {self._arms[arm]!r} lacks {missing[arm] / rows[arm]:.1%} of its rewards, and the others "
            f"{other_missing[arm] / other_rows[arm]:.1%} (if a blank means 0, import the log with `default_reward=0`)"
        )
