import math
from decimal import Decimal
from math import inf, nan

import numpy as np
import pytest

from banditlog.compiling.decorators import compiled
from banditlog.engine import arithmetic
from tests import oracles

NAMES = ("log", "exp", "power", "kl", "kl_upper")


@compiled
def _apply(which, xs, ys, found):
    for i in range(len(xs)):
        x, y = xs[i], ys[i]
        values = arithmetic.log(x), arithmetic.exp(x), arithmetic.power(x, y), arithmetic.kl(x, y)
        found[i] = values[which] if which < 4 else arithmetic.kl_upper(x, y)


def ours(name, xs, ys=0.0):
    xs, ys = (np.array(each, float).ravel() for each in np.broadcast_arrays(xs, ys))
    found = np.empty(len(xs))
    _apply(NAMES.index(name), xs, ys, found)
    return found


def worst_relative_error(found, exact):
    return max(abs(Decimal(ours) / theirs - 1) for ours, theirs in zip(found, exact, strict=True))


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_log_is_within_5e_16_from_subnormals_to_the_largest_double(random):
    near_one = 1 + random.choice([-1, 1], 1000) * 10 ** random.uniform(-15, -0.3, 1000)
    xs = [*2 ** random.uniform(-1074, 1024, 1000), *near_one, *range(2, 1000), 5e-324, 1.7976931348623157e308]
    assert worst_relative_error(ours("log", xs), [Decimal(x).ln() for x in xs]) < 5e-16


def test_exp_is_within_5e_16_wherever_the_result_is_a_normal_double(random):
    xs = [*random.uniform(-708, 709.78, 2000), *random.uniform(-1, 1, 1000), *10 ** random.uniform(-300, 0, 100)]
    assert worst_relative_error(ours("exp", xs), [Decimal(x).exp() for x in xs]) < 5e-16


def test_exp_fades_through_the_subnormals():
    xs = np.linspace(-746, -709, 500)
    np.testing.assert_allclose(ours("exp", xs), np.exp(xs), rtol=5e-16, atol=5e-324)


def test_log_of_a_count_never_falls_as_the_count_grows():
    for start in (1, 4_000_000_000 - 100_000):
        assert (np.diff(ours("log", np.arange(start, start + 100_000))) > 0).all()


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("log", [(1, 0, 0), (0, 0, -inf), (-0.0, 0, -inf), (inf, 0, inf), (-1, 0, nan), (-inf, 0, nan), (nan, 0, nan)]),
        ("exp", [(0, 0, 1), (-inf, 0, 0), (-1e300, 0, 0), (709.79, 0, inf), (inf, 0, inf), (nan, 0, nan)]),
        ("power", [(0, 0, 1), (0, 0.5, 0), (0, -1, inf), (0, -0.5, inf), (inf, 0.5, inf), (1, inf, 1), (0.5, inf, 0)]),
        ("power", [(-2, 3, -8), (-2, -2, 0.25), (-1, 2001, -1), (-1, 2002, 1), (-8, 1 / 3, nan), (nan, 2, nan)]),
        ("kl", [(0, 0, 0), (1, 1, 0), (0.3, 0.3, 0), (0.5, 0, inf), (0.5, 1, inf), (0, 1, inf), (1, 0, inf)]),
        ("kl", [(-0.1, 0.5, nan), (0.5, 1.1, nan), (nan, 0.5, nan)]),
        ("kl_upper", [(0.3, 0, 0.3), (0, 0, 0), (1, 0.5, 1), (0.3, inf, 1), (0, inf, 1)]),
        ("kl_upper", [(1.1, 1, nan), (0.5, -1, nan), (0.5, nan, nan)]),
    ],
)
def test_edge_cases_are_exact(name, cases):
    xs, ys, expected = zip(*cases, strict=True)
    np.testing.assert_array_equal(ours(name, xs, ys), expected)


def test_small_whole_powers_are_products():
    xs = np.linspace(-7, 7, 1001)
    assert (ours("power", xs, 2) == xs * xs).all()
    assert ours("power", 3, range(30)).tolist() == [3**exponent for exponent in range(30)]


def test_power_is_within_1e_12(random):
    xs, ys = 10 ** random.uniform(-10, 10, 5000), random.uniform(-25, 25, 5000)
    for exponents in (ys, ys.round()):
        np.testing.assert_allclose(ours("power", xs, exponents), xs**exponents, rtol=1e-12)
    np.testing.assert_allclose(ours("power", 0.999, range(5000)), 0.999 ** np.arange(5000), rtol=1e-12)


MEANS = [0, 1e-12, 1e-9, 1e-6, 1e-3, *np.linspace(0.01, 0.99, 15), 1 - 1e-3, 1 - 1e-6, 1 - 1e-9, 1]


def test_kl_is_the_bernoulli_divergence():
    ps, qs = (grid.ravel() for grid in np.meshgrid(MEANS, MEANS))
    np.testing.assert_allclose(ours("kl", ps, qs), list(map(oracles.kl, ps, qs)), rtol=1e-14, atol=1e-15)


def test_kl_of_nearly_equal_means_is_never_negative(random):
    ps = random.random(10_000)
    assert (ours("kl", ps, np.nextafter(ps, 0)) >= 0).all()


def test_kl_upper_agrees_with_bisection():
    ps, levels = (grid.ravel() for grid in np.meshgrid(MEANS, [*np.logspace(-10, 2, 37), math.log(2), 999, 1001]))
    found = ours("kl_upper", ps, levels)
    np.testing.assert_allclose(found, list(map(oracles.kl_upper, ps, levels)), rtol=0, atol=1e-10)
    assert ((ps <= found) & (found <= 1)).all()
