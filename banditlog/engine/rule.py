"""A policy in the form that compiled code takes: its settings, and the sheet on which it works out a choice."""

import ast
import math
from typing import NamedTuple

import numpy as np

from banditlog.engine import codegen
from banditlog.errors import FormulaError
from banditlog.events import Array
from banditlog.spec.formula import ARM_VARIABLES, RUN_VARIABLES
from banditlog.spec.policy import Policy

# How a choice is made from the values of the formulas.
ARGMAX, SOFTMAX, BETA, NORMAL = range(4)

# The rows of Sheet.seen: which arms are scored, then ARM_VARIABLES.
SCORED, N, TOTAL, MEAN, VARIANCE, WEIGHTED, PULLS = range(7)
# The first cells of Sheet.scalars: RUN_VARIABLES. The params follow.
T, STEP, K, HORIZON = range(4)
# The last rows of Sheet.values; the terms come before them. A posterior's parameters take SCORE and SECOND.
SECOND, SCORE, EXPLORE = -3, -2, -1

SURVEY = np.dtype([("warming", "i8"), ("offered", "i8"), ("awaiting", "i8"), ("even", "f8"), ("scored_share", "f8")])


class Rule(NamedTuple):
    """If `unit`, a formula sees a reward r as (r - low) / span."""

    formulas: int  # the address of the compiled formulas
    select: int
    warmup: float
    initial: float
    discount: float
    unit: bool
    low: float
    span: float
    reads_variance: bool


class Sheet(NamedTuple):
    """Scratch space with a column for each arm. All of it follows from the state."""

    offered: Array
    seen: Array
    scalars: Array
    values: Array
    weights: Array
    probabilities: Array
    survey: Array


NO_RULE = Rule(0, ARGMAX, 0.0, 0.0, 1.0, False, 0.0, 1.0, False)  # enough to fold, for a run that has no policy


def rule_of(policy: Policy, reward_range: tuple[float, float] | None) -> Rule:
    trees = policy.trees()
    score, explore = trees.pop("score"), trees.pop("explore")
    select, parts = (SOFTMAX if policy.select == "softmax" else ARGMAX), [("score", score)]
    if policy.select == "sample":
        assert isinstance(score, ast.Call) and isinstance(score.func, ast.Name)
        select, parts = (BETA if score.func.id == "beta" else NORMAL), [("", score.args[1]), ("", score.args[0])]
    formulas = [*trees.items(), *parts, ("explore", explore)]
    low, high = reward_range or (0.0, 1.0)
    return Rule(
        formulas=codegen.address_of(codegen.source(formulas, ARM_VARIABLES, [*RUN_VARIABLES, *policy.params])),
        select=select,
        warmup=float(policy.setting(policy.warmup)),
        initial=float(policy.setting(policy.initial)),
        discount=float(policy.setting(policy.fold.get("discount", 1))),
        unit=policy.rewards == "unit",
        low=float(low),
        span=float(high - low),
        reads_variance=policy.reads("variance"),
    )


def sheet_for(policy: Policy | None, arms: int, horizon: int | None, padded: bool = False) -> Sheet:
    """If `padded`, `seen` and `values` get spare columns, so that vector instructions can take them all."""
    lanes = 16 if arms > 8 else 8 if policy and policy.calls("kl_upper") else 1  # few arms, but much to do for each
    width = -(-arms // lanes) * lanes if padded else arms
    params = [param.default for param in policy.params.values()] if policy else []
    rows = len(policy.terms) + (3 if policy.select == "sample" else 2) if policy else 0
    return Sheet(
        offered=np.ones(arms, bool),
        seen=np.zeros((1 + len(ARM_VARIABLES), width)),
        scalars=np.array([0, 0, 0, horizon or math.nan, *params], float),
        values=np.zeros((rows, width)),
        weights=np.zeros(width),
        probabilities=np.zeros(arms),
        survey=np.zeros(1, SURVEY),
    )


def terms_on(sheet: Sheet, policy: Policy) -> dict[str, Array]:
    """Each term's value for every arm, in the order of evaluation."""
    return dict(zip(list(policy.trees())[:-2], sheet.values, strict=False))


def failure(policy: Policy, rule: Rule, sheet: Sheet, arms: tuple[str, ...]) -> FormulaError:
    """Say why the sheet, as a failed choice left it, gave no decision."""
    if not sheet.offered.any():
        return FormulaError("no arm is available: all are retired or excluded")
    place = f"policy {policy.name!r}, step {sheet.scalars[STEP]:.0f}"
    if not 0 <= (explore := sheet.values[EXPLORE, 0]) <= 1:
        return FormulaError(f"{place}: explore = {policy.explore!r} gives {explore:g}, not a share from 0 to 1")
    arm = int(sheet.probabilities.argmax())  # a failed choice points at the culprit
    seen = f"for arm {arms[arm]!r} (n = {sheet.seen[N, arm]:g}, mean = {sheet.seen[MEAN, arm]:g})"
    for name, values in terms_on(sheet, policy).items():
        if math.isnan(values[arm]):
            return FormulaError(f"{place}: term {name} = {policy.terms[name]!r} is NaN {seen}")
    if rule.select in (ARGMAX, SOFTMAX):
        return FormulaError(f"{place}: score = {policy.score!r} is NaN {seen}")
    needs = "finite parameters of at least 0.5" if rule.select == BETA else "a finite mean and a finite sd above 0"
    got = f"({sheet.values[SCORE, arm]:g}, {sheet.values[SECOND, arm]:g})"
    return FormulaError(f"{place}: posterior = {policy.posterior!r} gives {got} {seen}; it needs {needs}")
