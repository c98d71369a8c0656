"""How much one compiled call may do. Python sees Ctrl-C only between such calls, so each must end soon."""

from collections.abc import Iterator

from banditlog.spec import formula
from banditlog.spec.policy import Policy

CALL_TIME = 100_000_000  # nanoseconds

# Generous estimates, in nanoseconds, of the work for one arm at one event.
UPDATE_TIME = 20  # of its state
OPERATION_TIME = 5  # of a formula
KL_OPERATION_TIME = 100  # the same in a formula with kl_upper, which iterates
DRAW_TIME = 50  # from a posterior, or for the random walk of a true mean
QUADRATURE_TIME = 2_000


def choice_time(policy: Policy | None, with_propensities: bool) -> int:
    """The time for each arm that it takes to make a decision and fold it."""
    if policy is None:
        return UPDATE_TIME
    operations = sum(map(formula.size, policy.trees().values()))
    time = UPDATE_TIME + operations * (KL_OPERATION_TIME if policy.calls("kl_upper") else OPERATION_TIME)
    if policy.posterior:
        time += QUADRATURE_TIME if with_propensities or policy.weighs_posterior else DRAW_TIME
    return time


def events_per_call(event_time: int) -> int:
    """How many events one call may take, if each needs that many nanoseconds."""
    return max(1, CALL_TIME // event_time)


def spans(events: int, event_time: int) -> Iterator[tuple[int, int]]:
    """Cut events into a start and a stop for each call."""
    size = events_per_call(event_time)
    for start in range(0, events, size):
        yield start, min(start + size, events)
