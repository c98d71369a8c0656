"""Propensities that were written with few digits."""

import numpy as np
import pytest

from tests.imported_runs import write_import

SPLITS = [([1 / 3] * 3, 2), ([1 / 3] * 3, 3), ([1 / 3] * 3, 6), ([1 / 6] * 6, 2), ([1 / 6] * 6, 3), ([2 / 3, 1 / 3], 3)]


@pytest.mark.parametrize("decisions", [10**5, 10**6, 10**8])
@pytest.mark.parametrize(("split", "digits"), SPLITS)
def test_the_interval_of_a_long_log_covers_and_is_under_three_times_as_wide(log, split, digits, decisions):
    draws, action = np.random.default_rng(0), np.arange(len(split))
    counts, rates = draws.multinomial(decisions, split), 0.02 + 0.001 * action
    clicks = draws.binomial(counts, rates)

    def scores(name, propensity):
        run = write_import(log, map(str, action), action, clicks, propensity, name=name, decisions=counts)
        return log.rescore(run, "always:1", "uniform")

    exact, rounded = scores("exact", split), scores("rounded", np.round(split, digits))
    for score, wanted, truth in zip(rounded, exact, (rates[1], rates.mean()), strict=True):
        assert score.low < truth < score.high and score.high - score.low < 3 * (wanted.high - wanted.low)
        assert score.difference_low < truth - rates @ split < score.difference_high


@pytest.mark.parametrize(("arms", "propensity"), [(3, 0.33), (3, 0.333), (6, 0.167)])
def test_an_even_split_is_not_called_better_or_worse_than_itself(log, arms, propensity):
    draws = np.random.default_rng(0)
    action, reward = draws.integers(0, arms, 100_000), draws.random(100_000) < 0.02
    [score] = log.rescore(write_import(log, map(str, range(arms)), action, reward, propensity), "uniform")
    assert score.verdict.startswith("Not shown to differ") and score.low < 0.02 < score.high
