"""A policy in the form that compiled code takes."""

import ast
from typing import NamedTuple

from banditlog.engine import codegen
from banditlog.engine.posteriors import sampler_address
from banditlog.spec.formula import ARM_VARIABLES, P_BEST, RUN_VARIABLES
from banditlog.spec.policy import Policy

ARGMAX, SOFTMAX, WEIGHTS, SAMPLE = range(4)  # how a choice is made from the values of the formulas
SELECTS = {"argmax": ARGMAX, "softmax": SOFTMAX, "weights": WEIGHTS, "sample": SAMPLE}
NO_POSTERIOR, BETA, NORMAL = range(3)


class CompiledPolicy(NamedTuple):
    """The defaults are enough to fold the events of a run that has no policy."""

    formulas: int = 0  # the address of the compiled formulas, which holds in this process only
    sampler: int = 0  # likewise of the draws from its posteriors, if it samples
    select: int = ARGMAX
    family: int = NO_POSTERIOR
    warmup: float = 0.0
    initial: float = 0.0
    discount: float = 1.0
    unit: bool = False  # whether formulas see a reward r as (r - low) / span
    low: float = 0.0
    span: float = 1.0
    reads_variance: bool = False


def compile_policy(policy: Policy | None, reward_range: tuple[float, float] | None, lanes: int = 1) -> CompiledPolicy:
    if policy is None:
        return CompiledPolicy()
    # The formulas are listed in the order of the rows of `ChoiceBuffers.values`.
    formulas, family = [], NO_POSTERIOR
    for name, tree in policy.trees().items():
        if name == "posterior":
            assert isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)
            family = BETA if tree.func.id == "beta" else NORMAL
            formulas += [("", parameter) for parameter in tree.args]
        else:
            formulas.append((name, tree))
    rows, scalars = [*ARM_VARIABLES, P_BEST, *policy.arm_params], [*RUN_VARIABLES, *policy.run_params]
    source = codegen.source(formulas, rows=rows, scalars=scalars)
    low, high = reward_range or (0.0, 1.0)
    return CompiledPolicy(
        formulas=codegen.address_of(source, lanes),
        sampler=sampler_address(lanes) if policy.select == "sample" else 0,
        select=SELECTS[policy.select],
        family=family,
        warmup=float(policy.setting(policy.warmup)),
        initial=float(policy.setting(policy.initial)),
        discount=float(policy.setting(policy.fold.get("discount", 1))),
        unit=policy.rewards == "unit",
        low=float(low),
        span=float(high - low),
        reads_variance=policy.reads("variance"),
    )
