"""What a run knows about each arm."""

import math
from itertools import chain
from typing import NamedTuple

import attrs
import numpy as np

from banditlog.analysis import chances
from banditlog.analysis.chances import Ranking
from banditlog.analysis.fair_samples import FairSample, fair_sample, fair_sample_of
from banditlog.engine.cursor import RunCursor
from banditlog.engine.moments import variances
from banditlog.errors import BanditlogError, TamperedError
from banditlog.events import Array, Notes
from banditlog.history.reader import check_step, read_events
from banditlog.history.states import position_at, position_now
from banditlog.history.stretches import read_stretches
from banditlog.spec.run import RunSpec
from banditlog.stats.arm_means import arm_interval, normal_interval
from banditlog.stats.same_moment import own_sample
from banditlog.stats.samples import LEAST_EFFECTIVE, Sample
from banditlog.store import runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run
from banditlog.store.times import Timeline
from banditlog.text import natural_key

SAMPLED = 512  # events at each end of a run that are searched for a context or an exclusion
CONFOUNDED = (
    "The propensities show that the arms were played under different conditions: the logger read a context, or the "
    "rows are out of order. So the intervals and the chances of being best are withheld; see 'banditlog conclude'."
)


@attrs.frozen
class ArmState:
    """`n` counts the arm's rewards, and `pending` its decisions that still await one.

    In a run with a waiting time, `mean`, `sd` and `p_best` weigh the pending decisions by their age.
    `low` to `high` is a 95% interval for the arm's true mean that holds under any policy and however often one looks.
    It is withheld where the base rate may have moved. `p_best` is the posterior probability that no arm in use has a
    higher mean, from comparing arms within the same moment. `caution` says what may mislead.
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
    group: str | None = None


class Tally(NamedTuple):
    """By arm: the `rewards` that have come and their `totals`, and the `sample` that counts pending decisions too."""

    rewards: Array
    totals: Array
    pending: Array
    sample: Sample
    worth: Array | float = 1.0  # of each of those, as evidence


def state_at(store: Store, run: Run, step: int | None = None, by: str | None = None) -> list[ArmState]:
    """What the decision at `step` saw; without a step, the state now. With `by`, that of each group in turn."""
    if step is not None:
        check_step(run, step, run.pulls)
    cursor, sealed = position_now(store, run) if step is None else position_at(store, run, step)
    if not sealed:
        raise TamperedError(
            f"the events of run {run.run} near step {cursor.step} do not match their seal; see 'banditlog audit'"
        )
    spec, moments = cursor.spec, cursor.moments()
    sample = Sample(moments["n"], moments["total"], variances(moments))
    whole = Tally(cursor.counts(), cursor.totals(), cursor.pulls() - cursor.counts(), sample)
    if spec.environment:
        if by is not None:
            raise BanditlogError(
                f"run {run.run} is simulated, so it has no contexts to split by", code="unknown-column"
            )
        drift = "The true means drift, so these figures mix the past with the present; see 'banditlog conclude'."
        return _arm_states(cursor, whole, None, [] if spec.environment.stationary else [drift])
    now = None if step is None else Timeline(store, run.run).system_time(min(cursor.seq, run.events - 1))
    so_far = attrs.evolve(run, events=min(cursor.seq, run.events), pulls=cursor.step)
    cautions = _cautions(store, so_far, spec, by)
    if runs.is_thinned(store, run):  # the fold counts rows, and knows nothing of their weights
        cautions.append("Rows count by their _weight, so the intervals are approximate.")
    elif by is None:
        return _arm_states(cursor, whole, fair_sample(store, so_far, cursor, now), cautions)
    groups = read_stretches(store, so_far, cursor, by, now)
    found = []
    for label in sorted(groups, key=lambda label: natural_key(label or "")):
        group = groups[label]
        sample = own_sample(group.blocks.sums, group.blocks.origin)
        own = Tally(group.rewards, group.totals, group.pending, sample, group.worth)
        found += _arm_states(cursor, own, fair_sample_of(group), cautions, label)
    return found


def _arm_states(
    cursor: RunCursor, tally: Tally, fair: FairSample | None, cautions: list[str], group: str | None = None
) -> list[ArmState]:
    """A simulation has no `fair` sample: it is known whether its means move."""
    spec, lineup, sample = cursor.spec, cursor.lineup, tally.sample
    in_use = np.array([name not in lineup.retired for name in lineup.arms])
    p_best = np.full(len(in_use), np.nan)
    low, high = _intervals(spec, tally)
    cautions = cautions + _pending_cautions(spec, int(tally.pending.sum()))
    if fair is None:
        p_best[in_use] = chances.in_simulation(spec, sample[in_use])
    elif fair.confounded:
        low = high = np.full(len(in_use), np.nan)
        cautions = [CONFOUNDED, *cautions]
    else:
        ranking = Ranking(spec.reward_range, sample, fair.sample)
        p_best[in_use] = ranking.chances(in_use)
        if doubt := _doubt_of_means(fair, ranking, low, high):
            low = high = np.full(len(in_use), np.nan)
            cautions = [doubt, *cautions]
    return [
        ArmState(
            arm=name,
            n=round(tally.rewards[action]),
            mean=float(sample.mean[action]) if sample.n[action] else None,
            sd=math.sqrt(sample.variance[action]) if sample.n[action] else None,
            pending=round(tally.pending[action]),
            retired=not in_use[action],
            low=_known(low[action]),
            high=_known(high[action]),
            p_best=_known(p_best[action]),
            caution=" ".join(cautions) or None,
            group=group,
        )
        for action, name in enumerate(lineup.arms)
    ]


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _doubt_of_means(fair: FairSample, ranking: Ranking, low: Array, high: Array) -> str | None:
    """Why the arms' own intervals must be withheld, if they must."""
    if fair.drifting:
        cause = "The base rate moved during the run"
    elif not ranking.bears_out(low, high):
        cause = "The arms differ less within the same moment than their means suggest, as when the base rate moves"
    else:
        return None
    return (
        f"{cause}. An arm's mean then depends on when it was played, so the intervals are withheld. The chances of "
        "being best allow for that, and 'banditlog conclude' gives the differences."
    )


def _intervals(spec: RunSpec, tally: Tally) -> tuple[Array, Array]:
    """The low and high ends for each arm."""
    environment, worth = spec.environment, tally.worth
    n, total, pending = tally.rewards * worth, tally.totals * worth, tally.pending * worth
    if environment and environment.kind == "gaussian":
        return normal_interval(n, total, np.array(environment.sd))
    if not spec.reward_range:
        sample = tally.sample
        return Sample(sample.n * worth, sample.total * worth, sample.variance).approximate_interval()
    if environment and not spec.waits:
        low, high = arm_interval(n * environment.trials, total)
        return low * environment.trials, high * environment.trials
    # A click is reported at once, but a non-click only when the wait ends. So the low end assumes that every pending
    # reward will be the least possible, and the high end that it will be the greatest.
    least, greatest = spec.reward_range
    totals = np.array([total + least * pending, total + greatest * pending])
    (low, _), (_, high) = arm_interval(n + pending, totals, spec.reward_range)
    return low, high


def _cautions(store: Store, run: Run, spec: RunSpec, by: str | None) -> list[str]:
    last = read_events(store, run, max(SAMPLED, run.events - SAMPLED))
    found = []
    if any(_may_confound(part.notes, spec) for part in chain(read_events(store, run, 0, SAMPLED), last)):
        found.append(
            "An arm's own rewards may be confounded by context, if that decided where the arm was offered or chosen; "
            f"'banditlog rescore {run.run}' with `policy='always:ARM'` corrects for it."
        )
    if spec.history and by is None:
        found.append(f"The figures include {spec.history.rewards:,} reward(s) from run {spec.history.run}.")
    if not spec.reward_range:
        found.append(
            "The rewards have no `reward_range`, so an interval is approximate, and needs at least "
            f"{LEAST_EFFECTIVE} rewards that are not 0."
        )
    return found


def _pending_cautions(spec: RunSpec, pending: int) -> list[str]:
    if not pending or (spec.environment and not spec.waits):
        return []
    if spec.waits:
        return [
            f"{pending:,} decision(s) await a reward. Means and chances of being best weigh them by their age; "
            "intervals allow for any outcome."
        ]
    return [f"Means and chances of being best leave out {pending:,} decision(s) without a reward; intervals do not."]


def _may_confound(notes: Notes, spec: RunSpec) -> bool:
    """Our own policies never read a context, but another system's may have."""
    return any(notes.excluded or ()) or (spec.policy is None and any(notes.context or ()))
