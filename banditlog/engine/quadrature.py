"""The exact probability that each arm has the best posterior draw.

P(a) is the integral of a's density times the others' distribution functions, taken by Gauss-Legendre panels that are
as narrow as the narrowest posterior in them. Beta posteriors are integrated over the angle whose squared sine is the
mean, where a posterior's width depends on its count alone. The absolute error is about 1e-9 up to a million rewards
an arm, and under 1e-6 up to a hundred million. It gives the same bits on every processor.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from banditlog.compiling.decorators import compiled, inlined
from banditlog.engine.arithmetic import exp, log
from banditlog.engine.special import angle_of, gauss_legendre, log_gamma, sin_and_cos
from banditlog.events import Array
from banditlog.spec.policy import Policy

NODES = 24
REACH = 5
LEAST = 1e-12  # no arm that could be drawn gets less

POINTS, WEIGHTS, TAILS = gauss_legendre(NODES)
POSTERIOR = np.dtype(
    [
        ("first", "f8"),
        ("second", "f8"),  # 0 for an arm that is not scored
        ("centre", "f8"),
        ("scale", "f8"),  # next to none of the mass is further than REACH scales from the centre
        ("constant", "f8"),  # the logarithm of the density's normalising factor
        ("above", "f8"),  # the mass beyond the panel that is being integrated
        ("best", "f8"),  # the answer
    ]
)


class Quadrature(NamedTuple):
    """Scratch space. `posteriors` keeps the last question and its answer, so that asking it again costs nothing."""

    posteriors: Array
    edges: Array  # of the panels
    density: Array  # of each arm at each node of a panel
    below: Array  # each arm's distribution function at those nodes
    nodes: Array


def quadrature_for(arms: int) -> Quadrature:
    return Quadrature(
        posteriors=np.zeros(arms, POSTERIOR),
        edges=np.zeros(1024),
        density=np.zeros((arms, NODES)),
        below=np.zeros((arms, NODES)),
        nodes=np.zeros((3, NODES)),
    )


def quadrature_if_read(policy: Policy, arms: int) -> Quadrature | None:
    """For a loop that needs no propensities. Given None, numba compiles no quadrature into it."""
    return quadrature_for(arms) if policy.weighs_posterior else None


def chances_of_best(family: Literal["beta", "normal"], first: Array, second: Array) -> Array:
    """Each arm's probability of the highest mean, under Beta(first, second) or Normal(first, second) posteriors."""
    work, scored = quadrature_for(len(first)), np.ones(len(first))
    _find_chances(work, family == "beta", scored, np.array(first, float), np.array(second, float))
    return np.array(work.posteriors["best"])


@compiled
def _find_chances(work: Quadrature, beta: bool, scored: Array, first: Array, second: Array) -> None:
    best_probabilities(work, beta, scored, first, second)


@inlined
def best_probabilities(work: Quadrature, beta: bool, scored: Array, first: Array, second: Array) -> None:
    """Fill `work.posteriors.best` for Beta(first, second) or Normal(first, second) posteriors."""
    unchanged = True
    for action in range(len(work.posteriors)):
        arm = work.posteriors[action]
        asked = (first[action], second[action]) if scored[action] else (0.0, 0.0)
        if (arm.first, arm.second) != asked:
            unchanged = False
        arm.first, arm.second = asked
    if unchanged:
        return
    low, high = _locate(work.posteriors, beta)
    panels = _lay_panels(work, beta, low, high)
    for panel in range(panels, 0, -1):
        _integrate(work, beta, work.edges[panel - 1], work.edges[panel] - work.edges[panel - 1])
    total = 0.0
    for arm in work.posteriors:
        total += arm.best
    for arm in work.posteriors:
        arm.best = max(arm.best / total, LEAST) if arm.second else 0.0


@inlined
def _locate(posteriors: Array, beta: bool) -> tuple[float, float]:
    """Give each posterior a centre and scale, and return the stretch in which the best draw lies."""
    origin = -math.inf  # normal posteriors are measured from the highest mean, to keep their digits
    for arm in posteriors:
        if arm.second:
            origin = max(origin, arm.first)
    low = high = -math.inf
    for arm in posteriors:
        arm.centre = -math.inf
        arm.scale = arm.above = arm.best = 0.0
        if arm.second and beta:
            count = arm.first + arm.second
            arm.centre, arm.scale = angle_of(arm.first / count), 1 / math.sqrt(count)
            arm.constant = log(2.0) + log_gamma(count) - log_gamma(arm.first) - log_gamma(arm.second)
        elif arm.second:
            arm.centre, arm.scale = arm.first - origin, 2 * arm.second
            arm.constant = -log(arm.second * math.sqrt(2 * math.pi))
        low = max(low, arm.centre - REACH * arm.scale)
        high = max(high, arm.centre + REACH * arm.scale)
    if beta:
        return max(low, 0.0), min(high, math.pi / 2)
    return low, high


@inlined
def _lay_panels(work: Quadrature, beta: bool, low: float, high: float) -> int:
    """Fill `work.edges`, and return the number of panels."""
    rough = False  # a small fractional Beta parameter puts a kink at an end, so panels shrink towards the ends
    if beta:
        for arm in work.posteriors:
            if (arm.first < 2 and 2 * arm.first % 1 > 0) or (arm.second < 2 and 2 * arm.second % 1 > 0):
                rough = True
    panels, edge = 0, low
    work.edges[0] = low
    while edge < high and panels < len(work.edges) - 1:
        width = 0.4 if beta else math.inf
        for arm in work.posteriors:
            if arm.centre + REACH * arm.scale > edge:
                width = min(width, 2 * arm.scale)
        if rough:
            width = min(width, max(1e-6, min(15 * edge, 15 / 16 * (math.pi / 2 - edge))))
        width = max(width, abs(edge) * 1e-14)  # a narrower panel would be lost in rounding
        edge = min(edge + width, high)
        panels += 1
        work.edges[panels] = edge
    return panels


@inlined
def _integrate(work: Quadrature, beta: bool, start: float, width: float) -> None:
    """Add one panel. Panels come from the right, so that `above` is each posterior's mass beyond this one."""
    log_sin, log_cos, others = work.nodes[0], work.nodes[1], work.nodes[2]
    if beta:
        for i in range(NODES):
            angle = start + width * POINTS[i]
            log_sin[i], log_cos[i] = sin_and_cos(angle)
        for i in range(NODES):  # a loop of its own, so that it is vectorised
            log_sin[i], log_cos[i] = log(log_sin[i]), log(log_cos[i])
    others[:] = 1.0
    for action in range(len(work.posteriors)):
        arm, density, below = work.posteriors[action], work.density[action], work.below[action]
        if arm.centre + REACH * arm.scale <= start:
            continue
        for i in range(NODES):
            if beta:
                shape = (2 * arm.first - 1) * log_sin[i] + (2 * arm.second - 1) * log_cos[i]
            else:
                z = (start + width * POINTS[i] - arm.centre) / arm.second
                shape = -0.5 * z * z
            density[i] = arm.constant + shape
        for i in range(NODES):
            density[i] = exp(density[i]) * width
        below[:] = 1 - arm.above
        for j in range(NODES):
            mass = density[j]
            arm.above += WEIGHTS[j] * mass
            for i in range(NODES):
                below[i] -= TAILS[j, i] * mass
        for i in range(NODES):  # the product over the arms before this one goes into its density
            density[i] *= others[i]
            others[i] *= max(below[i], 0.0)
    others[:] = 1.0
    for action in range(len(work.posteriors) - 1, -1, -1):
        arm = work.posteriors[action]
        if arm.centre + REACH * arm.scale > start:
            for i in range(NODES):  # now `others` is the product over the arms after this one
                arm.best += WEIGHTS[i] * work.density[action, i] * others[i]
                others[i] *= max(work.below[action, i], 0.0)
