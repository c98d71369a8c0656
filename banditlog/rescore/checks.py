"""What contradicts a declared range or floor is refused."""

import numpy as np

from banditlog.errors import BanditlogError
from banditlog.history.evidence import LoggedRows
from banditlog.rescore.overlap import least_chances
from banditlog.spec import limits
from banditlog.stats.propensities import ROUNDING


def check_rewards(rows: LoggedRows, reward_range: tuple[float, float] | None) -> None:
    low, high = reward_range or (-limits.MAGNITUDE, limits.MAGNITUDE)
    slack = 1e-12 * (high - low)  # a formula rounds
    outside = (rows.reward < low - slack) | (rows.reward > high + slack)
    if outside.any():
        row = outside.argmax()
        raise BanditlogError(
            f"step {rows.step[row]}: the reward {rows.reward[row]:g} is outside the range {low:g} to {high:g}",
            code="reward-out-of-range",
        )


def check_floor(rows: LoggedRows, floor: float) -> None:
    """No arm had less than the floor: not the chosen one, and not the others, who share what it leaves."""
    others = rows.choices - 1
    left = np.where(others, (1 - rows.propensity) / np.maximum(others, 1), 1)
    known = least_chances(rows)
    least = rows.propensity if known is None else known
    below = (least < floor * (1 - 1e-9)) | (left < floor * (1 - 4 * ROUNDING))
    if below.any():
        row = below.argmax()
        raise BanditlogError(
            f"step {rows.step[row]}: an arm had a probability of at most {min(least[row], left[row]):.10g}, "
            f"so {floor:.10g} is not a floor",
            code="not-a-floor",
        )
