"""The arms of a live or imported run as they compare within the same moment."""

import math
from typing import NamedTuple

import attrs
import numpy as np

from banditlog.engine.cursor import RunCursor
from banditlog.history.stretches import Stretches, between_snapshots, read_stretches
from banditlog.spec.run import RunSpec
from banditlog.stats.blocks import BlockSums
from banditlog.stats.same_moment import adjusted, drifts
from banditlog.stats.samples import Sample
from banditlog.store.connection import Store
from banditlog.store.runs import Run

MOST_READ = 100_000  # decisions; a longer run is compared between its snapshots,
LEAST_KEPT = 0.2  # if such long blocks keep this share of its rewards' worth
OPENING = 10_000  # decisions of such an import that are read, to see if it is confounded
FARTHEST = 100  # standard deviations that rewards are taken to lie apart, where they are not read


class FairSample(NamedTuple):
    sample: Sample
    drifting: bool  # whether the base rate was seen to move
    confounded: bool  # whether even this sample was seen to be unfair


def fair_sample(store: Store, run: Run, cursor: RunCursor, now: int | None) -> FairSample:
    """Of a whole run, at whose end the cursor is."""
    has_fair_snapshots = cursor.spec.rules != 1 or not cursor.spec.waits  # under rules 1, clicks got in first
    if run.pulls > MOST_READ and has_fair_snapshots:
        sums = between_snapshots(store, run, cursor)
        sample = adjusted(sums, origin=0.0)
        if sample.n.sum() > LEAST_KEPT * sums.n.sum():
            low, high = cursor.spec.reward_range or (-math.inf, math.inf)
            span = min(high - low, FARTHEST * math.sqrt(sample.variance.max()))
            return FairSample(sample, drifts(sums, span), _begins_confounded(store, run, cursor))
    [stretches] = read_stretches(store, run, cursor, None, now).values()
    return fair_sample_of(stretches, cursor.spec)


def _begins_confounded(store: Store, run: Run, cursor: RunCursor) -> bool:
    if run.source != "imported":
        return False
    length = min(OPENING, run.pulls)
    [opening] = read_stretches(store, attrs.evolve(run, events=length, pulls=length), cursor, None, None).values()
    return opening.confounding.found


def fair_sample_of(stretches: Stretches, spec: RunSpec | None = None) -> FairSample:
    """With a `spec`, its history is one more block."""
    blocks = stretches.blocks
    sums = BlockSums(*(table * stretches.worth for table in blocks.sums))
    settled = BlockSums(*(table[: stretches.settled] for table in sums))
    drifting = bool(blocks.rows) and drifts(settled, span=blocks.greatest.max() - blocks.least.min())
    if spec and spec.history:
        sums = _with_history(sums, blocks.origin, spec)
    return FairSample(adjusted(sums, blocks.origin), drifting, stretches.is_confounded)


def _with_history(sums: BlockSums, origin: float, spec: RunSpec) -> BlockSums:
    assert spec.history
    block = np.zeros((3, 1, sums.n.shape[1]))
    for action, arm in enumerate(spec.arms):
        if own := spec.history.arms.get(arm):
            block[:, 0, action] = own.n, own.total, own.squares
    earlier = BlockSums(*block)
    shifted = (earlier.n, earlier.total - origin * earlier.n, earlier.spread_about(np.array(origin)))
    return BlockSums(*map(np.vstack, zip(shifted, sums, strict=True)))
