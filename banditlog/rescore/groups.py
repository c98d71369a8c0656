"""Splitting a run by a context column, and whether the propensities hold within the groups."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from banditlog.errors import BanditlogError, brief, unknown
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import LoggedRows
from banditlog.stats.propensities import FALSE_ALARMS, PropensityCheck

GROUPS = 1_000
LABELS_LENGTH = 4_000_000  # characters in the names of all groups
CHANNELS = 256  # for the arms, in the checks of one group


def in_groups(
    parts: Iterator[tuple[LoggedRows, Contexts]], by: str | None
) -> Iterator[tuple[str | None, LoggedRows, Contexts]]:
    """Split each part by the values of a context column. Without one, all rows are in the group None."""
    if by is None:
        for rows, contexts in parts:
            yield None, rows, contexts
        return
    groups: set[str] = set()
    columns: dict[str, Any] = {}
    for rows, contexts in parts:
        members = defaultdict(list)
        for row, label in enumerate(contexts.labels(by)):
            members[label].append(row)
        groups.update(members)
        columns = columns or contexts.tables[0]
        if len(groups) > GROUPS:
            raise BanditlogError(
                f"column {brief(by)} has over {GROUPS:,} values; split by one that has fewer", code="too-large"
            )
        if sum(map(len, groups)) > LABELS_LENGTH:
            raise BanditlogError(
                f"column {brief(by)} has values too long to name groups; split by another", code="too-large"
            )
        for label, listed in members.items():
            positions = np.array(listed)
            yield label, rows[positions], contexts[positions]
    if groups == {""}:
        raise BanditlogError(unknown("context column", by, columns), code="unknown-column")


def misfit_of(whole: PropensityCheck, groups: Mapping[str, PropensityCheck], by: str | None) -> str | None:
    """True propensities also hold within each group of a column that was known before the choice.

    One group in which they fail condemns the column, and so the groups that are too small to show it too.
    """
    if finding := whole.finding():
        _, message = finding
        return f"{message}. Each must be the probability that the chosen arm had."
    if len(groups) < 2:
        return None
    # A third of the false alarms each for the groups' bets, for their guesses, and for those guesses together.
    alarm = -math.log(FALSE_ALARMS)
    guesses = {group: check.foresight() for group, check in groups.items()}
    excesses = {group: max(check.excess().max(), guesses[group] - alarm) for group, check in groups.items()}
    group = max(excesses, key=lambda each: (excesses[each], each))
    worst_alone = excesses[group] - math.log(len(groups))
    together = sum(guesses.values()) - alarm
    if max(worst_alone, together) < math.log(3):
        return None
    return (
        f"column {brief(by)} depends on the chosen arm, or the propensities do not allow for it: in group "
        f"{brief(group)} the arms do not come up as they say. Split by a column that was known before the choice."
    )
