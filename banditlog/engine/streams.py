"""Counter-based random numbers: any draw of any run can be had alone, without those before it.

A stream is a 64-bit word. Its i-th draw is SplitMix64's (Steele, Lea and Flood 2014), and is a stream in its turn.
"""

import math
from decimal import Context, Decimal, localcontext
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np

from banditlog.compiling.decorators import inlined
from banditlog.compiling.lanes import Lanes, as_double, each_lane, lane_count, lane_numbers, lanes_where, where
from banditlog.engine.arithmetic import exp, log
from banditlog.events import Array

Stream = Any  # numpy.uint64, or one for each lane

# The streams of a repetition.
CHOICES, REWARDS, MEANS, WALK, DELAYS, ROWS, FEATURES = range(7)
REPLAY = 100  # for replaying a learner on a log; no run uses it

HASHED_STEPS = 256  # whose streams are made from a secret at a time

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
FIRST_MIX = np.uint64(0xBF58476D1CE4E5B9)
SECOND_MIX = np.uint64(0x94D049BB133111EB)


@inlined
def draw(stream: Stream, index: int) -> Stream:
    """The 64 random bits at an index of a stream."""
    z = skipping(stream, index + 1)
    z = (z ^ (z >> np.uint64(30))) * FIRST_MIX
    z = (z ^ (z >> np.uint64(27))) * SECOND_MIX
    return z ^ (z >> np.uint64(31))


@inlined
def skipping(stream: Stream, draws: int) -> Stream:
    """The rest of a stream, after so many draws."""
    return stream + np.uint64(draws) * GOLDEN


@inlined
def draws_from(stream: Stream, index: int) -> Stream:
    """That draw and those after it, one in each lane."""
    return draw(stream + lane_numbers() * GOLDEN, index)


@inlined
def stream_of(seed: Stream, repetition: int, purpose: int) -> Stream:
    return draw(draw(draw(seed, 0), repetition), purpose)


def secret_streams(secret: str, step: int, count: int) -> Array:
    """The streams of the decisions from `step` on, from a keyed hash of the steps. None tells anything of another."""
    place = step % HASHED_STEPS
    if place + count <= HASHED_STEPS:  # as in most live calls
        return _hashed_steps(secret, step - place)[place : place + count]
    starts = range(step - place, step + count, HASHED_STEPS)
    return np.concatenate([_hashed_steps(secret, start) for start in starts])[place : place + count]


@lru_cache(maxsize=64)
def _hashed_steps(secret: str, start: int) -> Array:
    """One hash gives eight words."""
    key, groups = bytes.fromhex(secret), range(start // 8, (start + HASHED_STEPS) // 8)
    hashes = [blake2b(group.to_bytes(8, "little"), key=key).digest() for group in groups]
    return np.frombuffer(bytearray().join(hashes), "<u8")


@inlined
def uniform(word: Stream) -> Lanes:
    """In [0, 1), from the top 53 bits."""
    return as_double(word >> np.uint64(11)) * 2.0**-53


def _ziggurat() -> tuple[Array, Array]:
    """Widths and heights of 128 layers of equal area under exp(-x^2/2). Decimal's exp and ln are portable."""
    with localcontext(Context(prec=18)):
        edge, area = Decimal("3.442619855896652"), Decimal("0.00991256303533646")
        heights = [Decimal(0), (-edge * edge / 2).exp()]
        widths = [area / heights[1], edge]
        while len(widths) < 128:
            heights.append(heights[-1] + area / widths[-1])
            widths.append((-2 * heights[-1].ln()).sqrt())
    return np.array([*widths, 0], float), np.array([*heights, 1], float)


WIDTHS, HEIGHTS = _ziggurat()


@inlined
def normal(stream: Stream) -> float:
    """A standard normal, by the ziggurat method (Marsaglia and Tsang 2000)."""
    while True:
        layer = stream & np.uint64(127)
        x: float = (2 * uniform(stream) - 1) * WIDTHS[layer]
        if abs(x) < WIDTHS[layer + np.uint64(1)]:
            return x
        if layer == 0:
            return math.copysign(_normal_tail(stream), x)
        bottom, top = HEIGHTS[layer], HEIGHTS[layer + np.uint64(1)]
        if bottom + uniform(draw(stream, 0)) * (top - bottom) < exp(-0.5 * x * x):
            return x
        stream = draw(stream, 1)


@inlined
def _normal_tail(stream: Stream) -> float:
    edge: float = WIDTHS[1]
    while True:
        beyond = -log(1 - uniform(draw(stream, 0))) / edge
        if -2 * log(1 - uniform(draw(stream, 1))) > beyond * beyond:
            return edge + beyond
        stream = draw(stream, 2)


@inlined
def gamma(stream: Stream, shape: Lanes) -> Lanes:
    """Marsaglia and Tsang's method (2000)."""
    quick = _gamma_at_first_try(stream, shape) if lane_count(stream) > 1 else math.nan
    return each_lane(_gamma, stream, shape, quick) if lanes_where(quick != quick) else quick


@inlined
def _gamma_at_first_try(stream: Stream, shape: Lanes) -> Lanes:
    """What `_gamma` gives if nothing is rejected, as is usual, and else NaN. It has no jumps, so it can take lanes."""
    word, d = draw(stream, 0), shape - 1 / 3
    layer = word & np.uint64(127)
    x = (2 * uniform(word) - 1) * WIDTHS[layer]
    cx = 1 / each_lane(math.sqrt, 9 * d) * x
    v = (1 + cx) * (1 + cx) * (1 + cx)
    is_normal = each_lane(abs, x) < WIDTHS[layer + np.uint64(1)]
    accepted = is_normal & (shape >= 1) & (v > 0) & (uniform(draw(stream, 1)) < 1 - _squeeze(x, cx))
    return where(accepted, d * v, math.nan)


@inlined
def _gamma(stream: Stream, shape: float, quick: float) -> float:
    """A shape below 1 is drawn as shape + 1 and scaled down."""
    if not math.isnan(quick):
        return quick
    scale = exp(_log_of_scale(stream, shape)) if shape < 1 else 1.0
    d = (shape + 1 if shape < 1 else shape) - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x = normal(draw(stream, 0))
        root = 1 + c * x
        v = root * root * root
        u = uniform(draw(stream, 1))
        if v > 0 and (u < 1 - _squeeze(x, c * x) or log(u) < 0.5 * x * x + d * (1 - v + log(v))):
            return d * v * scale
        stream = draw(stream, 2)


@inlined
def _squeeze(x: Lanes, cx: Lanes) -> Lanes:
    """A bound on the chance of rejection that spares the logarithms.

    The paper's is 0.0331 x^4. The chance is at most x^2 (c x)^2 / (12 (1 - |c x|)), far less once d is large.
    """
    factor = where(each_lane(abs, cx) < 0.5, cx * cx * (1 / 6), 0.0331 * x * x)
    return x * x * factor


@inlined
def log_of_gamma(stream: Stream, shape: Lanes) -> Lanes:
    """The logarithm of a gamma draw, which under a small shape may lie far below the least double."""
    scaled_down = each_lane(_log_of_scale, stream, shape)
    return each_lane(log, gamma(stream, where(shape < 1, shape + 1, shape))) + where(shape < 1, scaled_down, 0.0)


@inlined
def _log_of_scale(stream: Stream, shape: float) -> float:
    return log(1 - uniform(draw(stream, 3))) / shape


@inlined
def beta(stream: Stream, a: Lanes, b: Lanes) -> Lanes:
    heads = gamma(draw(stream, 0), a)
    return heads / (heads + gamma(draw(stream, 1), b))


@inlined
def binomial(stream: Stream, trials: int, probability: float) -> float:
    """Halve many trials by drawing their median (Devroye 1986, X.4), then count the last few one by one."""
    successes = 0
    while trials > 32:
        rank = trials // 2 + 1
        median = beta(draw(stream, 0), float(rank), float(trials + 1 - rank))
        if median < probability:
            successes += rank
            trials -= rank
            probability = (probability - median) / (1 - median)
        else:
            trials = rank - 1
            probability = probability / median
        stream = draw(stream, 1)
    limit = math.ceil(probability * 2.0**53)  # the same test as `uniform(...) < probability`, on whole numbers
    for trial in range(trials):
        successes += int(np.int64(draw(stream, trial) >> np.uint64(11)) < limit)
    return float(successes)


@inlined
def poisson(stream: Stream, mean: float) -> float:
    """Pass over many events at once by drawing the time of the last (Knuth, volume 2, 3.4.1), and invert the rest."""
    count = 0
    while mean > 16:
        events = int(0.875 * mean)
        time = gamma(draw(stream, 0), float(events))
        if time >= mean:
            return count + binomial(draw(stream, 1), events - 1, mean / time)
        count, mean, stream = count + events, mean - time, draw(stream, 1)
    rest, chance, more = uniform(stream), exp(-mean), 0
    while 0 < chance <= rest:
        more += 1
        rest, chance = rest - chance, chance * mean / more
    return float(count + more)
