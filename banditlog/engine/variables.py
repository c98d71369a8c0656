"""The table that a policy's formulas read. It has a row for each variable, and a column for each arm."""

from collections.abc import Sequence

import numpy as np

from banditlog.compiling.lanes import by_lane, zeros
from banditlog.events import Array
from banditlog.spec import formula
from banditlog.spec.policy import Policy

# Whether each arm is scored, ARM_VARIABLES, its chance of the best posterior draw, and its number.
SCORED, N, TOTAL, MEAN, VARIANCE, WEIGHTED, PULLS, P_BEST, ARM = range(9)
# Only a policy with a [state] has these: whether each arm is in use, what the first column tells of the reward that is
# being folded, and from OWN on, the state variables.
IN_USE, REWARDED_ARM, REWARD, PROPENSITY, REWARDS_BEFORE, STEPS_BEFORE, ARMS_IN_USE, OWN = range(9, 17)
FOR_ALL_ARMS = ("rewarded arm", "reward", "propensity", "t", "step", "k")


def rows_of(policy: Policy | None) -> list[str]:
    """The name of each row. Of two rows with one name, formulas read the later."""
    rows = ["scored arm", *formula.ARM_VARIABLES, formula.P_BEST, formula.ARM]
    if policy is None:
        return rows
    if policy.state:  # its updates read nothing but this table
        rows += ["arm in use", *FOR_ALL_ARMS, *policy.state, "horizon", *policy.run_params]
    rows += policy.arm_params
    if policy.model:  # they come last
        rows += [f"hidden {name}" if name in policy.own_names else name for name in formula.MODEL_VARIABLES]
    return rows


def variables_for(policy: Policy | None, arms: Sequence[str], horizon: float, width: int, lanes: int) -> Array:
    """After the named rows come those in which compiled formulas keep what they have worked out."""
    rows, spare, fixed = rows_of(policy), 0, {}
    if policy:
        updates = policy.update_trees
        spare = len(updates) + sum(formula.count_calls(tree, "rank") for tree in (policy.trees | updates).values())
        fixed = {"horizon": horizon} | policy.param_values(arms)
    variables = zeros((len(rows) + spare, width), lanes)
    by_lane(variables)[:, ARM] = np.arange(width)
    for name, row in {name: row for row, name in enumerate(rows)}.items():
        if name in fixed and row > ARM:
            by_lane(variables)[:, row, : len(arms)] = fixed[name]
    mark_in_use(variables, policy, [True] * len(arms))
    return variables


def mark_in_use(variables: Array, policy: Policy | None, in_use: Sequence[bool]) -> None:
    """An update's `k`, best(), sum() and rank() cover these arms, whichever were on offer for the decision."""
    if policy and policy.state:
        by_lane(variables)[:, IN_USE, : len(in_use)] = in_use
        by_lane(variables)[:, ARMS_IN_USE] = sum(in_use)
