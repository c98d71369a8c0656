"""What a run knows about each arm."""

import math
from itertools import chain

import attrs
import numpy as np

from banditlog.engine.quadrature import chances_of_best
from banditlog.errors import TamperedError
from banditlog.events import Array, Notes
from banditlog.history.reader import check_step, read_events
from banditlog.history.states import position_at
from banditlog.spec.run import RunSpec
from banditlog.stats.arm_means import arm_interval, normal_interval
from banditlog.store.connection import Store
from banditlog.store.runs import Run

SAMPLED = 512  # events at each end of a run that are searched for a context or an exclusion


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
    cursor, sealed = position_at(store, run, step)
    if not sealed:
        raise TamperedError(
            f"the events of run {run.run} near step {step} do not match their seal; see 'banditlog audit'"
        )
    spec, lineup = cursor.spec, cursor.lineup
    n, total, variance = cursor.counts().astype(float), cursor.totals(), cursor.variances()
    pending = cursor.pulls() - n
    in_use = np.array([name not in lineup.retired for name in lineup.arms])
    p_best = np.full(len(n), np.nan)
    p_best[in_use] = _chances(spec, n[in_use], total[in_use], variance[in_use])
    low, high = _intervals(spec, n, total, pending)
    caution = " ".join(_cautions(store, run, spec, cursor.seq, int(pending.sum()))) or None
    return [
        ArmState(
            arm=name,
            n=int(n[action]),
            mean=float(total[action] / n[action]) if n[action] else None,
            sd=math.sqrt(variance[action]) if n[action] else None,
            pending=int(pending[action]),
            retired=not in_use[action],
            low=_known(low[action]),
            high=_known(high[action]),
            p_best=_known(p_best[action]),
            caution=caution,
        )
        for action, name in enumerate(lineup.arms)
    ]


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _intervals(spec: RunSpec, n: Array, total: Array, pending: Array) -> tuple[Array, Array]:
    """The low and high ends for each arm, which are NaN if the rewards have no range."""
    environment = spec.environment
    if environment and environment.kind == "gaussian":
        return normal_interval(n, total, np.array(environment.sd))
    if environment:
        low, high = arm_interval(n * environment.trials, total)
        return low * environment.trials, high * environment.trials
    if not spec.reward_range:
        return np.full(len(n), np.nan), np.full(len(n), np.nan)
    # A click is reported at once, but a non-click only when the wait ends. So the low end assumes that every pending
    # reward will be the least possible, and the high end that it will be the greatest.
    least, greatest = spec.reward_range
    totals = np.array([total + least * pending, total + greatest * pending])
    (low, _), (_, high) = arm_interval(n + pending, totals, spec.reward_range)
    return low, high


def _chances(spec: RunSpec, n: Array, total: Array, variance: Array) -> Array:
    """From flat priors: Beta posteriors for rewards that count successes, and normal ones for other rewards."""
    environment, mean = spec.environment, total / np.maximum(n, 1)
    if environment and environment.kind == "gaussian" and n.all():
        return chances_of_best("normal", mean, np.maximum(np.array(environment.sd) / np.sqrt(n), 1e-100))
    if not spec.reward_range:
        return np.full(len(n), np.nan)
    if environment:
        return chances_of_best("beta", 1 + total, 1 + n * environment.trials - total)
    low, high = spec.reward_range
    share = np.where(n > 0, np.clip((mean - low) / (high - low), 0, 1), 0)
    all_at_the_ends = np.allclose(variance / (high - low) ** 2, share * (1 - share), rtol=1e-6, atol=1e-15)
    if all_at_the_ends:
        return chances_of_best("beta", 1 + n * share, 1 + n * (1 - share))
    # One made-up reward, uniform over the range, keeps the spread above 0. Its variance is 1/12.
    spread = np.sqrt(n * variance / (high - low) ** 2 + 1 / 12) / (n + 1)
    return chances_of_best("normal", np.where(n > 0, share, 0.5), spread)


def _cautions(store: Store, run: Run, spec: RunSpec, seq: int, pending: int) -> list[str]:
    if spec.environment:
        drift = "The true means drift, so these figures mix the past with the present; see 'banditlog rescore'."
        return [] if spec.environment.stationary else [drift]
    ends = chain(
        read_events(store, run, 0, min(seq, SAMPLED)), read_events(store, run, max(SAMPLED, seq - SAMPLED), seq)
    )
    found = []
    if any(_may_confound(part.notes, spec) for part in ends):
        found.append(
            "An arm's own rewards may be confounded by context, if that decided where the arm was offered or chosen; "
            f"'banditlog rescore {run.run}' with `policy='always:ARM'` corrects for it."
        )
    if pending:
        found.append(
            f"Means and chances of being best leave out {pending:,} decision(s) without a reward; intervals do not."
        )
    if not spec.reward_range:
        found.append("The rewards have no declared range, so there is no interval; declare one with `reward_range`.")
    return found


def _may_confound(notes: Notes, spec: RunSpec) -> bool:
    """Our own policies never read a context, but another system's may have."""
    return any(notes.excluded or ()) or (spec.policy is None and any(notes.context or ()))
