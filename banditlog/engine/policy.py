"""A policy in the form that compiled code takes."""

import ast
from typing import NamedTuple

from banditlog.engine import codegen
from banditlog.spec.formula import ARM_VARIABLES, RUN_VARIABLES
from banditlog.spec.policy import Policy

# How a choice is made from the values of the formulas. Those from BETA on draw from a posterior.
ARGMAX, SOFTMAX, WEIGHTS, BETA, NORMAL = range(5)


class CompiledPolicy(NamedTuple):
    """The defaults are enough to fold the events of a run that has no policy."""

    formulas: int = 0  # the address of the compiled formulas, which holds in this process only
    select: int = ARGMAX
    warmup: float = 0.0
    initial: float = 0.0
    discount: float = 1.0
    unit: bool = False  # whether formulas see a reward r as (r - low) / span
    low: float = 0.0
    span: float = 1.0
    reads_variance: bool = False


def compile_policy(policy: Policy | None, reward_range: tuple[float, float] | None) -> CompiledPolicy:
    if policy is None:
        return CompiledPolicy()
    trees = policy.trees()
    score, explore = trees.pop("score"), trees.pop("explore")
    # The formulas are listed in the order of the rows of `ChoiceBuffers.values`.
    formulas = list(trees.items())
    if policy.select == "sample":
        assert isinstance(score, ast.Call) and isinstance(score.func, ast.Name)
        select = BETA if score.func.id == "beta" else NORMAL
        first, second = score.args
        formulas += [("", second), ("", first)]
    else:
        select = {"argmax": ARGMAX, "softmax": SOFTMAX, "weights": WEIGHTS}[policy.select]
        formulas.append(("score", score))
    formulas.append(("explore", explore))
    rows, scalars = [*ARM_VARIABLES, *policy.arm_params], [*RUN_VARIABLES, *policy.run_params]
    source = codegen.source(formulas, rows=rows, scalars=scalars)
    low, high = reward_range or (0.0, 1.0)
    return CompiledPolicy(
        formulas=codegen.address_of(source),
        select=select,
        warmup=float(policy.setting(policy.warmup)),
        initial=float(policy.setting(policy.initial)),
        discount=float(policy.setting(policy.fold.get("discount", 1))),
        unit=policy.rewards == "unit",
        low=float(low),
        span=float(high - low),
        reads_variance=policy.reads("variance"),
    )
