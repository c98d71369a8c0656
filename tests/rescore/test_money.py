"""Rewards without a range."""

import re

import numpy as np
import pytest

from tests.rescore.test_rescore import scored


def sales(rates=(0.1, 0.16), count=6000, seed=0):
    draws = np.random.default_rng(seed)
    arm = draws.integers(0, 2, count)
    reward = (draws.random(count) < np.take(rates, arm)) * draws.lognormal(3, 0.5, count)
    return {"arm": np.array(["a", "b"])[arm], "reward": reward, "propensity": np.full(count, 0.5)}


@pytest.mark.parametrize("constant_means", [False, True])
def test_the_verdict_says_what_the_likely_range_shows(log, constant_means):
    table = sales()
    worse, better, same = scored(log, table, "always:a", "always:b", "uniform", constant_means=constant_means)
    a, b = (table["reward"][table["arm"] == arm] for arm in "ab")
    # Always b leads an even split by half of the gap between the arms.
    lead, margin = (b.mean() - a.mean()) / 2, 1.96 * np.sqrt(a.var() / len(a) + b.var() / len(b)) / 2
    for score, word in ((worse, "worse"), (better, "better")):
        ends = re.match(rf"Likely {word} than the logged policy, by (\S+) to (\S+)\. That is no guar", score.verdict)
        assert list(map(float, ends.groups())) == pytest.approx([lead - margin, lead + margin], rel=0.04)
        assert score.low is None and score.likely_low < score.estimate < score.likely_high
        assert "`reward_range`" in score.verdict
    assert better.estimate == pytest.approx(b.mean()) and same.verdict.startswith("Not shown to differ")


def test_equal_arms_are_seldom_called_likely_better_or_worse(log):
    verdicts = [scored(log, sales((0.1, 0.1), 2000, seed), "always:a")[0].verdict for seed in range(60)]
    assert sum(verdict.startswith("Not shown to differ") for verdict in verdicts) >= 54


def test_too_few_sales_tell_nothing_and_have_no_likely_range(log):
    [score] = scored(log, sales(count=200), "always:a")
    assert score.verdict.startswith("Cannot tell") and (score.estimate, score.likely_low) == (None, None)


def test_the_command_prints_no_interval_that_is_not_there(log, run_cli):
    text = run_cli("rescore", log.import_data(sales()).run.run, "--policy", "always:b").stdout
    assert "Likely better" in text and "Cannot tell" not in text and "Difference from" not in text
