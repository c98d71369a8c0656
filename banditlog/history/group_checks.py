"""Whether a run's propensities hold within the groups of a context column."""

import math
from collections.abc import Mapping

from banditlog.errors import brief
from banditlog.stats.alarms import FALSE_ALARMS
from banditlog.stats.propensities import PropensityCheck

CHANNELS = 256  # for the arms, in the checks of one group


def misfit_of(finding: tuple[int, str] | None, groups: Mapping[str, PropensityCheck], by: str | None) -> str | None:
    """True propensities also hold within each group of a column that was known before the choice.

    `finding` is that of the whole run. One group in which they fail condemns the column, and so the
    groups that are too small to show it too.
    """
    if finding:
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
