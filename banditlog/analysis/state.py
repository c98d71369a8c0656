"""What a run knows about each arm."""

import math
from itertools import chain

import attrs
import numpy as np

from banditlog.engine.moments import variances
from banditlog.engine.quadrature import chances_of_best
from banditlog.errors import TamperedError
from banditlog.events import Array, Notes
from banditlog.history.reader import check_step, read_events
from banditlog.history.states import position_at, position_now
from banditlog.spec.run import RunSpec
from banditlog.stats.arm_means import arm_interval, normal_interval
from banditlog.stats.samples import LEAST_EFFECTIVE, Sample
from banditlog.store.connection import Store
from banditlog.store.runs import Run

SAMPLED = 512  # events at each end of a run that are searched for a context or an exclusion


@attrs.frozen
class ArmState:
    """`n` counts the arm's rewards, and `pending` its decisions that still await one.

    In a run with a waiting time, `mean`, `sd` and `p_best` weigh the pending decisions by their age.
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
    if step is not None:
        check_step(run, step, run.pulls)
    cursor, sealed = position_now(store, run) if step is None else position_at(store, run, step)
    if not sealed:
        raise TamperedError(
            f"the events of run {run.run} near step {cursor.step} do not match their seal; see 'banditlog audit'"
        )
    spec, lineup, moments = cursor.spec, cursor.lineup, cursor.moments()
    sample = Sample(moments["n"], moments["total"], variances(moments))
    rewards = cursor.counts()
    pending = cursor.pulls() - rewards
    in_use = np.array([name not in lineup.retired for name in lineup.arms])
    p_best = np.full(len(rewards), np.nan)
    p_best[in_use] = _chances(spec, sample[in_use])
    low, high = _intervals(spec, sample, rewards, cursor.totals(), pending)
    caution = " ".join(_cautions(store, run, spec, min(cursor.seq, run.events), int(pending.sum()))) or None
    return [
        ArmState(
            arm=name,
            n=int(rewards[action]),
            mean=float(sample.mean[action]) if sample.n[action] else None,
            sd=math.sqrt(sample.variance[action]) if sample.n[action] else None,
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


def _intervals(spec: RunSpec, sample: Sample, n: Array, total: Array, pending: Array) -> tuple[Array, Array]:
    """The low and high ends for each arm. `n` and `total` are of the rewards that have come."""
    environment = spec.environment
    if environment and environment.kind == "gaussian":
        return normal_interval(n, total, np.array(environment.sd))
    if not spec.reward_range:
        return sample.approximate_interval()
    # A click is reported at once, but a non-click only when the wait ends. So the low end assumes that every pending
    # reward will be the least possible, and the high end that it will be the greatest.
    if environment and not spec.waits:
        pending = np.zeros_like(pending)
    least, greatest = spec.reward_range
    trials = environment.trials if environment and not spec.waits else 1
    totals = np.array([total + least * pending, total + greatest * pending])
    (low, _), (_, high) = arm_interval((n + pending) * trials, totals, (least / trials, greatest / trials))
    return low * trials, high * trials


def _chances(spec: RunSpec, sample: Sample) -> Array:
    """From flat priors: Beta posteriors for rewards that count successes, and normal ones for other rewards."""
    environment, n, total = spec.environment, sample.n, sample.total
    if environment and environment.kind == "gaussian" and n.all():
        return chances_of_best("normal", sample.mean, np.maximum(np.array(environment.sd) / np.sqrt(n), 1e-100))
    if environment and spec.reward_range:
        return chances_of_best("beta", 1 + total, 1 + n * environment.trials - total)
    if spec.reward_range and sample.is_all_at_the_ends(spec.reward_range):
        share = sample.share_of(spec.reward_range)
        return chances_of_best("beta", 1 + n * share, 1 + n * (1 - share))
    return chances_of_best("normal", *sample.scale_free_posteriors())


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
    if spec.history:
        found.append(f"The figures include {spec.history.rewards:,} reward(s) from run {spec.history.run}.")
    if pending and spec.waits:
        found.append(
            f"{pending:,} decision(s) await a reward. Means and chances of being best weigh them by their age; "
            "intervals allow for any outcome."
        )
    elif pending:
        found.append(
            f"Means and chances of being best leave out {pending:,} decision(s) without a reward; intervals do not."
        )
    if not spec.reward_range:
        found.append(
            "The rewards have no `reward_range`, so an interval is approximate, and needs about "
            f"{LEAST_EFFECTIVE} rewards that are not 0."
        )
    return found


def _may_confound(notes: Notes, spec: RunSpec) -> bool:
    """Our own policies never read a context, but another system's may have."""
    return any(notes.excluded or ()) or (spec.policy is None and any(notes.context or ()))
