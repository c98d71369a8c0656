"""What a run knows about each arm."""

import math
from itertools import chain

import attrs
import numpy as np

from banditlog.engine.pure import variances
from banditlog.errors import TamperedError
from banditlog.events import Array
from banditlog.history.reader import check_step, place_of, stretches
from banditlog.spec.run import RunSpec
from banditlog.stats.arm_means import arm_interval, chances_of_best, normal_interval
from banditlog.store.connection import Store
from banditlog.store.runs import Run

GLANCE = 512  # events at each end of a run that are searched for a context or an exclusion


@attrs.frozen
class ArmState:
    """`n` counts the arm's rewards, and `pending` its decisions that still await one.

    `low` to `high` is a 95% interval for the arm's true mean that holds under any policy and however often one looks.
    `p_best` is the posterior probability that no arm in use has a higher mean. `caution` says what may mislead.
    """

    arm: str
    n: int
    mean: float | None
    sd: float | None
    pending: int
    retired: bool
    low: float | None
    high: float | None
    p_best: float | None
    caution: str | None


def state_at(store: Store, run: Run, step: int | None = None) -> list[ArmState]:
    """What the decision at `step` saw; without a step, the state now."""
    step = run.pulls if step is None else step
    check_step(run, step, run.pulls)
    cursor, sealed = place_of(store, run, step)
    if not sealed:
        raise TamperedError(
            f"the events of run {run.run} near step {step} do not match their seal; see 'banditlog audit'"
        )
    spec, lineup, arms = cursor.spec, cursor.lineup, cursor.state.arms
    n, total, variance = arms["lifetime"]["n"], arms["lifetime"]["total"], variances(cursor.state)
    pending, retired = arms["pulls"] - n, np.array([name in lineup.retired for name in lineup.arms])
    p_best = np.full(len(n), np.nan)
    p_best[~retired] = _chances(spec, n[~retired], total[~retired], variance[~retired])
    caution = " ".join(_cautions(store, run, spec, cursor.seq, int(pending.sum()))) or None
    doubts = np.column_stack([*_intervals(spec, n, total, pending), p_best]).tolist()
    return [
        ArmState(
            name,
            int(n[action]),
            float(total[action] / n[action]) if n[action] else None,
            math.sqrt(variance[action]) if n[action] else None,
            int(pending[action]),
            bool(retired[action]),
            *(None if math.isnan(value) else value for value in doubts[action]),
            caution=caution,
        )  # type: ignore[misc]
        for action, name in enumerate(lineup.arms)
    ]


def _intervals(spec: RunSpec, n: Array, total: Array, pending: Array) -> tuple[Array, Array]:
    world = spec.environment
    if world and world.kind == "gaussian":
        return normal_interval(n, total, np.array(world.sd))
    if world:
        low, high = arm_interval(n * world.trials, total)
        return low * world.trials, high * world.trials
    if not (ends := spec.reward_range):
        return n * np.nan, n * np.nan
    # Good news often comes sooner than bad, so each end assumes the worst of the rewards that have not come.
    low, high = arm_interval(n + pending, total + np.outer(ends, pending), ends)
    return low[0], high[1]


def _chances(spec: RunSpec, n: Array, total: Array, variance: Array) -> Array:
    """From flat priors: Beta posteriors for rewards that count successes, and normal ones for other rewards."""
    world, mean = spec.environment, total / np.maximum(n, 1)
    if world and world.kind == "gaussian" and n.all():
        return chances_of_best(False, mean, np.maximum(np.array(world.sd) / np.sqrt(n), 1e-100))
    if not spec.reward_range:
        return n * np.nan
    if world:
        return chances_of_best(True, 1 + total, 1 + n * world.trials - total)
    low, high = spec.reward_range
    share = np.clip((mean - low) / (high - low), 0, 1) * (n > 0)
    if np.allclose(variance / (high - low) ** 2, share * (1 - share), rtol=1e-6, atol=1e-15):  # all at the two ends
        return chances_of_best(True, 1 + n * share, 1 + n * (1 - share))
    spread = np.sqrt(n * variance / (high - low) ** 2 + 1 / 12) / (n + 1)  # with one made-up reward from anywhere
    return chances_of_best(False, np.where(n > 0, share, 0.5), spread)


def _cautions(store: Store, run: Run, spec: RunSpec, seq: int, pending: int) -> list[str]:
    if spec.environment:
        drift = "The true means drift, so these figures mix the past with the present; see 'banditlog rescore'."
        return [] if spec.environment.stationary else [drift]
    ends = chain(stretches(store, run, 0, min(seq, GLANCE)), stretches(store, run, max(GLANCE, seq - GLANCE), seq))
    notes = (note for part in ends for note in part.notes)
    found = []
    if any(excluded or (context and run.source == "imported") for _, _, _, context, excluded in notes):
        found.append(
            "An arm's own rewards may be confounded by context, if that decided where the arm was offered or chosen; "
            f"'banditlog rescore {run.run} --policy always:ARM' corrects for it."
        )
    if pending:
        found.append(
            f"Means and chances of being best leave out {pending:,} decision(s) without a reward; intervals do not."
        )
    if not spec.reward_range:
        found.append("The rewards have no declared range, so there is no interval; declare one with --reward-range.")
    return found
