"""Policies that name an arm in a column, and fixed policies that are given as formulas."""

import numpy as np
import pytest

from banditlog import BanditlogError
from tests.rescore.test_rescore import columns, plain_estimates, scored

SPLIT = {"name": "split", "select": "weights", "score": "share", "params": {"share": {"a": 1, "c": 4}}}


def test_a_column_names_the_arm_to_play(log):
    table = columns() | {"proposed": np.resize(list("abcc"), 3000)}
    [score] = scored(log, table, "arm-in:proposed")
    expected = plain_estimates(table, [{arm: 1} for arm in table["proposed"]])
    assert (score.ips, score.estimate, score.dr, score.ess) == pytest.approx(expected)
    assert score.low < (0.2 + 0.5 + 0.8 + 0.8) / 4 < score.high


@pytest.mark.parametrize("proposed", [1, 1.0, "1"])
def test_a_number_in_the_column_names_an_arm_too(log, proposed):
    table = {"arm": [0, 1] * 50, "reward": [0, 1] * 50, "propensity": [0.5] * 100, "proposed": [proposed] * 100}
    assert scored(log, table, "arm-in:proposed")[0].estimate == 1


@pytest.mark.parametrize("blank", [None, ""])
def test_a_blank_cell_is_blamed_and_not_the_name_of_its_column(log, blank):
    table = columns(50) | {"proposed": ["a"] * 7 + [blank] + ["b"] * 42, "device": ["phone"] * 50}
    with pytest.raises(BanditlogError, match=r"step 7 has no 'proposed'.*needs the name of an arm there"):
        scored(log, table, "arm-in:proposed")


def test_a_decision_at_which_the_named_arm_was_not_on_offer_is_left_out(log):
    live = log.start("x", policy="uniform", arms=["a", "b", "c"], wait=None, seed=0)
    for excluded in ([], ["a"]):
        made = live.decide_many(200, exclude=excluded, contexts=[{"best": "a"}, {"best": "b"}] * 100)
        live.reward_many({each.key: each.arm == "ab"[each.step % 2] for each in made})
    [score] = log.rescore("x", "arm-in:best")
    assert (score.estimate, score.scored) == (1, 300) and "100 decision(s) at which" in score.verdict


def test_a_split_in_a_file_is_scored_as_the_fixed_policy_that_it_is(log, tmp_path):
    path = tmp_path / "split.toml"
    path.write_text('select = "weights"\nscore = "share"\nparams = { share = { a = 1, c = 4 } }\n')
    written, *others = scored(log, columns(), "weights:a=0.2,c=0.8", SPLIT, path)
    for other in others:
        assert (other.estimate, other.low, other.dr) == pytest.approx((written.estimate, written.low, written.dr))


def test_a_fixed_formula_is_asked_again_when_arms_are_excluded(log):
    live, table, targets = log.start("x", policy="uniform", arms=list("abc"), wait=None, seed=0), [], []
    for excluded, target in (([], {"a": 0.24, "b": 0.1, "c": 0.66}), (["c"], {"a": 0.85, "b": 0.15})):
        made = live.decide_many(300, exclude=excluded)
        live.reward_many({each.key: each.arm == "a" for each in made})
        table += [(each.arm, each.arm == "a", each.propensity) for each in made]
        targets += [target] * 300
    live.reward_many({each.key: 0 for each in live.decide_many(10, exclude=["a", "c"])})
    [score] = log.rescore("x", SPLIT | {"explore": 0.3})
    table = dict(zip(("arm", "reward", "propensity"), zip(*table, strict=True), strict=True))
    assert (score.ips, score.estimate, score.dr, score.ess) == pytest.approx(plain_estimates(table, targets))
    assert score.scored == 600


@pytest.mark.parametrize("change", [{"score": "share + mean"}, {"explore": "1 / (1 + t)"}, {"warmup": 50}])
def test_a_split_that_depends_on_the_past_is_a_learner(log, change):
    assert scored(log, columns(300), SPLIT | change)[0].method == "resampling"
