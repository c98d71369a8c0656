"""The quadrature for reading many decisions in turn, between which mostly one posterior changes.

Each posterior's extent is rounded outwards, so the panels seldom move. While they stay, only the posteriors that
changed are worked out again at the nodes. What is kept is just what would be worked out afresh, so an answer has the
same bits whatever was asked before. Its last digits differ from those of `quadrature.py`, which decisions and digests
depend on, and its error is as small.
"""

import math

import numpy as np

from banditlog.compiling.decorators import Record, bits_of, from_bits, inlined, routine
from banditlog.compiling.strips import added_to, filled, larger, load, store
from banditlog.engine.quadrature import (
    NODES,
    PRODUCT,
    WEIGHTS,
    Quadrature,
    distribution,
    fill_density,
    lay_panels,
    locate,
    normalise,
    place_nodes,
    quadrature_with,
)
from banditlog.events import Array

MOST_KEPT = 48  # panels
MOST_CELLS = 1 << 20  # arms times nodes
LEAST_BELOW = 1e-30  # a distribution function is divided by


def running_quadrature_for(arms: int) -> Quadrature:
    room = MOST_CELLS // (max(arms, 1) * NODES)
    return quadrature_with(_integrate, arms, panels=min(max(room, 1), MOST_KEPT))


@routine
def _integrate(work: Quadrature) -> None:
    """More panels than there is room for are taken some at a time, from the right, and then nothing is kept."""
    setup, room = work.setup[0], work.nodes.shape[1] // NODES
    origin = 0.0 if setup.beta else _origin(work.posteriors)
    same_origin = setup.panels > 0 and origin == setup.origin
    setup.origin = origin
    for arm in work.posteriors:
        if arm.changed or not same_origin:
            locate(setup, arm)
            _round_outwards(arm)
        arm.above = arm.best = 0.0
    kept = lay_panels(setup, work.posteriors, work.edges) and same_origin and setup.panels <= room
    for stop in range(setup.panels, 0, -room):
        _add_panels(work, work.edges[max(stop - room, 0) : stop + 1], kept)
    normalise(work.posteriors)


@inlined
def _origin(posteriors: Array) -> float:
    """The highest of the means, each rounded to a power of two that is about its standard deviation."""
    origin = -math.inf
    for arm in posteriors:
        if arm.second:
            origin = max(origin, _down_to_multiple(arm.first, _leading_bits(arm.second, 1)))
    return origin


@inlined
def _round_outwards(arm: Record) -> None:
    if arm.second:
        arm.scale = _leading_bits(arm.scale, 3)
        arm.low = _down_to_multiple(arm.low, arm.scale)
        arm.high = -_down_to_multiple(-arm.high, arm.scale)


@inlined
def _leading_bits(number: float, count: int) -> float:
    return from_bits(bits_of(number) & (-1 << (53 - count)))


@inlined
def _down_to_multiple(number: float, unit: float) -> float:
    units = number / unit
    return np.floor(units) * unit if abs(units) < 2.0**48 else number


@inlined
def _add_panels(work: Quadrature, edges: Array, kept: bool) -> None:
    """An arm's density times the others' distribution functions is the product of all those, times density / below.

    So here `work.density` holds that ratio, times the node's weight.
    """
    beta, arms, products = work.setup[0].beta, work.posteriors, work.nodes[PRODUCT]
    if not kept:
        place_nodes(beta, edges, work.nodes)
    for panel in range(len(edges) - 1):
        store(products, panel, filled(1.0))
    for action in range(len(arms)):
        arm, below = arms[action], work.below[action]
        if arm.changed or not kept:
            _tabulate(beta, arm, edges, work.nodes, work.density[action], below)
        for panel in range(arm.panels):
            store(products, panel, load(products, panel) * load(below, panel))
    for action in range(len(arms)):
        arm, ratios, sums = arms[action], work.density[action], filled(0.0)
        for panel in range(arm.panels):
            sums = sums + load(ratios, panel) * load(products, panel)
        arm.best = added_to(arm.best, sums)


@inlined
def _tabulate(beta: bool, arm: Record, edges: Array, nodes: Array, ratios: Array, below: Array) -> None:
    """Fill an arm's rows, for those of the panels that it reaches."""
    arm.panels = 0
    while arm.panels < len(edges) - 1 and arm.high > edges[arm.panels]:
        arm.panels += 1
    fill_density(beta, arm, nodes, ratios[: arm.panels * NODES])
    for panel in range(arm.panels - 1, -1, -1):
        mass_below = larger(distribution(arm, ratios[panel * NODES :]), filled(LEAST_BELOW))
        store(below, panel, mass_below)
        store(ratios, panel, load(WEIGHTS, 0) * load(ratios, panel) / mass_below)
