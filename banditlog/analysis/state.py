"""What a run knows about each arm."""

import math

import attrs

from banditlog.analysis.history import check_step, place_of
from banditlog.engine.pure import variances
from banditlog.errors import TamperedError
from banditlog.store.connection import Store
from banditlog.store.runs import Run


@attrs.frozen
class ArmState:
    """`n` counts the arm's rewards, and `pending` its decisions that still await one."""

    arm: str
    n: int
    mean: float | None
    sd: float | None
    pending: int
    retired: bool


def state_at(store: Store, run: Run, step: int | None = None) -> list[ArmState]:
    """What the decision at `step` saw; without a step, the state now."""
    step = run.pulls if step is None else step
    check_step(run, step, run.pulls)
    walker, sealed = place_of(store, run, step)
    if not sealed:
        raise TamperedError(
            f"the events of run {run.run} near step {step} do not match their seal; see 'banditlog audit'"
        )
    arms = walker.state.arms
    columns = (arms["lifetime"]["n"], arms["lifetime"]["total"], variances(walker.state), arms["pulls"])
    return [
        ArmState(
            name,
            int(n),
            total / n if n else None,
            math.sqrt(variance) if n else None,
            int(pulls - n),
            name in walker.lineup.retired,
        )
        for name, n, total, variance, pulls in zip(
            walker.lineup.arms, *(each.tolist() for each in columns), strict=True
        )
    ]
