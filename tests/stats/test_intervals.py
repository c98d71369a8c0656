import math

import numpy as np
import pytest

from banditlog.engine.quadrature import chances_of_best
from banditlog.stats.arm_means import arm_interval, normal_interval
from banditlog.stats.betting import BettingInterval


@pytest.mark.parametrize(
    ("n", "total", "expected"),
    [
        (10, 5, (0.117563, 0.882437)),
        (100, 0, (0, 0.057029)),
        (100, 100, (1 - 0.057029, 1)),
        (100, 10, (0.029061, 0.227510)),
        (10000, 200, (0.014952, 0.026049)),
        (0, 0, (0, 1)),
    ],
)
def test_the_mixture_has_its_known_values(n, total, expected):
    assert arm_interval(n, total) == pytest.approx(expected, abs=1e-6)


def test_the_mixture_follows_the_declared_range():
    assert arm_interval(10, 30, (-2, 8)) == pytest.approx((-0.82437, 6.82437), abs=1e-5)


def test_an_arms_interval_holds_however_often_one_looks():
    n, draws = np.arange(1, 301), np.random.default_rng(0)
    low, high = arm_interval(n + np.zeros((200, 1)), (draws.random((200, 300)) < 0.2).cumsum(axis=1))
    assert ((low <= 0.2) & (high >= 0.2)).all(axis=1).mean() >= 0.95
    low, high = normal_interval(n, draws.normal(1, 3, (2000, 300)).cumsum(axis=1), 3)
    assert ((low <= 1) & (high >= 1)).all(axis=1).mean() >= 0.95


@pytest.mark.parametrize(
    ("posteriors", "expected"),
    [
        ([(3, 1), (2, 1), (1, 1)], [1 / 2, 1 / 3, 1 / 6]),
        ([(5, 7), (6, 6), (7, 5)], [0.122576922, 0.287234821, 0.590188258]),
        ([(500001, 500001), (6, 6), (41, 61)], [0.488486986, 0.498854722, 0.012658291]),
    ],
)
def test_the_chance_of_being_best_has_its_known_values(posteriors, expected):
    assert chances_of_best("beta", *np.transpose(posteriors)) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("weights", "expected"), [([1], (0.442747, 0.557203)), ([2, 2, 0, 0], (0.402794, 0.597167))])
def test_the_betting_bound_has_its_known_values(weights, expected):
    reward, weight, betting = np.resize([1.0, 0.0], 1000), np.resize(weights, 1000), BettingInterval()
    betting.add(weight * reward, weight * (1 - reward))
    assert betting.interval(1000, 0.05) == pytest.approx(expected, abs=1e-6)


def plain_bound(values, stake, alpha):
    total = centres = gain = 0
    for count, value in enumerate(values, 1):
        centre = min(1, (0.5 + total) / count)
        gain += math.log(1 + stake * (value - centre))
        total, centres = total + value, centres + centre
    return (centres + (gain - math.log(16 / alpha)) / stake) / len(values)


def test_both_ends_follow_the_formula_in_batches_of_any_size():
    draws = np.random.default_rng(1)
    weight, reward = 10.0 * (draws.random(3000) < 0.1), 1.0 * (draws.random(3000) < 0.05)
    betting, stakes = BettingInterval(capped=True), [0.9 / 2**each for each in range(16)]
    for rows in np.split(np.arange(3000), [1, 18, 1000]):
        betting.add((weight * reward)[rows], (weight * (1 - reward))[rows], (weight * reward)[rows], cap=10)
    low = max(plain_bound(weight * reward, stake, 0.025) for stake in stakes)
    high = min(plain_bound(weight * reward, -stake, 0.0125) for stake in stakes if stake * 10 < 1)
    assert betting.interval(3000, 0.05) == pytest.approx((low, high), rel=1e-9)


def test_a_stake_is_given_up_once_a_cap_makes_it_unsafe():
    betting, nothing = BettingInterval(capped=True), np.zeros(1000)
    betting.add(nothing, nothing, nothing, cap=2)
    assert betting.interval(1000, 0.05)[1] < 0.05
    betting.add(nothing[:1], nothing[:1], nothing[:1], cap=1e6)
    assert betting.interval(1001, 0.05)[1] == 1
