"""How much one compiled call may do. Python sees Ctrl-C only between such calls, so each must end soon."""

import ast
from collections.abc import Iterable, Iterator

from banditlog.spec import formula
from banditlog.spec.policy import Policy

CALL_TIME = 100_000_000  # nanoseconds

# Generous estimates, in nanoseconds, of the work for one arm at one event.
UPDATE_TIME = 20  # of its state
OPERATION_TIME = 5  # of a formula
FUNCTION_TIMES = {"kl_upper": 800, "normal_quantile": 2_000, "beta_quantile": 50_000}  # these iterate
DRAW_TIME = 50  # from a posterior, or for the random walk of a true mean
QUADRATURE_TIME = 2_000


def choice_time(policy: Policy | None, arms: int, with_propensities: bool) -> int:
    """The time that it takes to make a decision and fold it."""
    time = arms * UPDATE_TIME + own_time(policy, arms)
    if policy:
        time += _formula_time(policy.trees.values(), arms)
    if policy and policy.posterior:
        time += arms * (QUADRATURE_TIME if with_propensities or policy.weighs_posterior else DRAW_TIME)
    return time


def model_time(width: int, arms: int, discounts: bool) -> int:
    """That of a model with so many coefficients for each arm. A discount has it factor its sums again and again."""
    return (arms + 4) * width * width * (4 if discounts else 1)


def own_time(policy: Policy | None, arms: int) -> int:
    """That of the updates in a policy's [state]."""
    if policy is None or not policy.state:
        return 0
    return arms * UPDATE_TIME + _formula_time(policy.update_trees.values(), arms)


def _formula_time(trees: Iterable[ast.expr], arms: int) -> int:
    slow, time = FUNCTION_TIMES | {"rank": arms}, 0
    for tree in trees:
        time += formula.size(tree) * OPERATION_TIME
        time += sum(formula.count_calls(tree, name) * each for name, each in slow.items())
    return arms * time


def events_per_call(event_time: int) -> int:
    """How many events one call may take, if each needs that many nanoseconds."""
    return max(1, CALL_TIME // event_time)


def spans(events: int, event_time: int) -> Iterator[tuple[int, int]]:
    """Cut events into a start and a stop for each call."""
    size = events_per_call(event_time)
    for start in range(0, events, size):
        yield start, min(start + size, events)
