"""A policy in the form that compiled code takes."""

from typing import NamedTuple

from banditlog.engine import codegen
from banditlog.engine.posteriors import may_need_logs, sampler_address
from banditlog.engine.settings import settings_of
from banditlog.engine.variables import rows_of
from banditlog.spec.formula import RUN_VARIABLES, operands
from banditlog.spec.policy import Policy

ARGMAX, SOFTMAX, WEIGHTS, SAMPLE = range(4)  # how a choice is made from the values of the formulas
SELECTS = {"argmax": ARGMAX, "softmax": SOFTMAX, "weights": WEIGHTS, "sample": SAMPLE}
NO_POSTERIOR, BETA, NORMAL, GAMMA = range(4)
FAMILIES = {None: NO_POSTERIOR, "beta": BETA, "normal": NORMAL, "gamma": GAMMA}


class CompiledPolicy(NamedTuple):
    """The defaults are enough to fold the events of a run that has no policy."""

    formulas: int = 0  # the address of the compiled formulas, which holds in this process only
    sampler: int = 0  # likewise of the draws from its posteriors, if it samples
    updates: int = 0  # and of the updates in its [state], if it has one
    select: int = ARGMAX
    family: int = NO_POSTERIOR
    warmup: float = 0.0
    initial: float = 0.0
    discount: float = 1.0
    unit: bool = False  # whether formulas see a reward r as (r - low) / span
    low: float = 0.0
    span: float = 1.0
    reads_variance: bool = False
    queues: bool = False  # whether its [state] takes the rewards of a run with a waiting time, which await their turn


def compile_policy(
    policy: Policy | None,
    reward_range: tuple[float, float] | None,
    horizon: int | None,
    lanes: int = 1,
    waits: bool = False,
    arms_in_lanes: bool = False,
) -> CompiledPolicy:
    """`arms_in_lanes` is for a single run whose buffers are padded to a multiple of LANES."""
    if policy is None:
        return CompiledPolicy()
    # The formulas are listed in the order of the rows of `ChoiceBuffers.values`.
    formulas = []
    for name, tree in policy.trees.items():
        if name == "posterior":
            formulas += [("", parameter) for parameter in operands(tree)]
        else:
            formulas.append((name, tree))
    rows, settings = rows_of(policy), settings_of(policy, horizon)
    source = codegen.source(formulas, rows, scalars=[*RUN_VARIABLES, *policy.run_params])
    updates = 0
    if policy.state:
        text = codegen.update_source(list(policy.update_trees.items()), rows, policy.run_params, len(policy.state))
        updates = codegen.address_of(text, lanes)
    low, high = reward_range or (0.0, 1.0)
    return CompiledPolicy(
        formulas=codegen.address_of(source, lanes),
        sampler=sampler_address(lanes, may_need_logs(policy), arms_in_lanes) if policy.select == "sample" else 0,
        updates=updates,
        select=SELECTS[policy.select],
        family=FAMILIES[policy.family],
        warmup=settings.warmup,
        initial=settings.initial,
        discount=settings.discount,
        unit=policy.rewards == "unit",
        low=float(low),
        span=float(high - low),
        reads_variance=policy.reads("variance"),
        queues=waits and bool(policy.state),
    )
