import math

import numpy as np
import pytest

from banditlog.engine.quadrature import chances_of_best
from banditlog.stats.arm_means import arm_interval, normal_interval
from banditlog.stats.betting import BettingInterval, Control
from banditlog.stats.likely import WeightedSums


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


@pytest.mark.parametrize(("weights", "union"), [([1], (0.442747, 0.557203)), ([2, 2, 0, 0], (0.402794, 0.597167))])
def test_the_mixture_of_bets_is_inside_the_known_values_of_their_union_bound(weights, union):
    reward, weight, betting = np.resize([1.0, 0.0], 1000), np.resize(weights, 1000), BettingInterval()
    betting.add(weight * reward, weight * (1 - reward))
    low, high = betting.interval(1000, 0.05)
    assert union[0] < low < 0.5 < high < union[1]


def plain_winnings(values, variates, reach, baselines, mean):
    """What the mixture has won against the claim that the values have this mean."""
    prior, winnings = [0.512, 0.64, 0.8, *[1] * 7, *(0.7**each for each in range(1, 7))], 0
    for power, share in enumerate(prior):
        for baseline in baselines:
            stake, total, gain = 0.9 / 2**power, 0, 0
            for count, (value, variate) in enumerate(zip(values, variates, strict=True), 1):
                centre = min(1, (0.5 + total) / count)
                hedge = min(stake * baseline, 0.9 * (1 - stake * centre) / reach)
                gain += math.log(1 + stake * (value - centre) + hedge * variate) - stake * (mean - centre)
                total += value
            winnings += share * math.exp(gain)
    return winnings / sum(prior) / len(baselines)


@pytest.mark.parametrize(("controlled", "baselines"), [(4, [0, 0.5, 1]), (2, [0]), (0, [0])])
def test_both_ends_follow_the_formula_in_batches_of_any_size(controlled, baselines):
    draws = np.random.default_rng(1)
    weight, reward = 10.0 * (draws.random(1500) < 0.1), 1.0 * (draws.random(1500) < 0.3)
    betting = BettingInterval()
    for batch, rows in enumerate(np.split(np.arange(1500), [1, 18, 1000])):
        control = Control(1 - weight[rows], np.full(len(rows), 9.0)) if batch < controlled else None
        betting.add((weight * reward)[rows], (weight * (1 - reward))[rows], control)
    low, high = betting.interval(1500, 0.05)
    assert plain_winnings(weight * reward, 1 - weight, 9, baselines, low) == pytest.approx(40)
    assert plain_winnings(weight * (1 - reward), 1 - weight, 9, baselines, 1 - high) == pytest.approx(40)


def test_the_betting_interval_holds_however_often_one_looks():
    draws, missed = np.random.default_rng(0), 0
    for _ in range(200):
        betting, ends = BettingInterval(), []
        for look in range(1, 21):
            propensity = draws.choice([0.02, 0.5], 50)
            weight, reward = (draws.random(50) < propensity) / propensity, draws.random(50) < 0.3
            betting.add(weight * reward, weight * (1 - reward), Control(1 - weight, 1 / propensity - 1))
            ends.append(betting.interval(50 * look, 0.05))
        missed += not all(low <= 0.3 <= high for low, high in ends)
    assert missed <= 10


def likely(weight, reward, bounded=True):
    sums = WeightedSums()
    for rows in np.array_split(np.arange(len(reward)), 3):
        sums.add(weight[rows], reward[rows])
    return sums.mean().likely_range(bounded)


@pytest.mark.parametrize(("wins", "trials"), [(0, 40), (1, 40), (17, 60), (60, 60), (300, 1000)])
def test_with_even_weights_the_likely_range_is_clopper_and_pearsons(wins, trials):
    def chance(counts, share):
        return sum(math.comb(trials, each) * share**each * (1 - share) ** (trials - each) for each in counts)

    low, high = likely(np.ones(trials), 1.0 * (np.arange(trials) < wins))
    assert low == 0 if wins == 0 else chance(range(wins, trials + 1), low) == pytest.approx(0.025, rel=1e-3)
    assert high == 1 if wins == trials else chance(range(wins + 1), high) == pytest.approx(0.025, rel=1e-3)


def test_too_few_effective_rewards_have_no_likely_range():
    assert likely(np.ones(29), np.zeros(29)) is None
    assert likely(np.append(np.ones(500), 200), np.zeros(501)) is None
    assert likely(np.ones(5000), 80.0 * (np.arange(5000) < 29), bounded=False) is None


@pytest.mark.parametrize("origin", [0, 1e9])
def test_the_likely_range_of_skewed_revenue_covers_nine_times_in_ten(origin):
    draws = np.random.default_rng(0)
    revenues = origin + draws.lognormal(0, 1, (400, 4000)) * (draws.random((400, 4000)) < 0.1)
    ranges = [likely(draws.choice([0.5, 2], 4000), revenue, bounded=False) for revenue in revenues]
    covered = [low < origin + 0.1 * math.exp(0.5) < high < low + 0.2 for low, high in filter(None, ranges)]
    assert len(covered) > 300 and np.mean(covered) >= 0.9
