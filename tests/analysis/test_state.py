import numpy as np
import pytest
from scipy import stats

from banditlog.store import events


def simulated(log, horizon=3000, policy="uniform", **environment):
    return log.run({"horizon": horizon, "environment": environment}, policies=[policy], jobs=1)[0]


def test_each_arm_has_the_mixture_interval_and_its_chance_of_being_best(log):
    rewards = [1] * 4 + [0] * 6 + [1] * 5 + [0] * 5 + [1] * 6 + [0] * 4
    arms = log.state(log.import_data({"arm": np.repeat(["a", "b", "c"], 10), "reward": rewards}).run)
    assert (arms[1].low, arms[1].high) == pytest.approx((0.117563, 0.882437), abs=1e-6)
    assert [arm.p_best for arm in arms] == pytest.approx([0.122576922, 0.287234821, 0.590188258], abs=1e-8)
    assert {arm.caution for arm in arms} == {None}


def test_before_any_reward_the_interval_is_the_range_and_the_arms_are_level(log):
    arms = log.state(log.start("x", policy="thompson", arms=4, wait=None, reward_range=(-1, 5)).run)
    assert [(arm.low, arm.high, arm.p_best) for arm in arms] == [(-1, 5, pytest.approx(0.25))] * 4


def test_gaussian_arms_use_their_known_noise(log):
    first, second = log.state(simulated(log, kind="gaussian", means=[5, 5.05], sd=2))
    assert first.low < 5 < first.high < first.low + 0.5
    gap = (first.mean - second.mean) / (2 * np.sqrt(1 / first.n + 1 / second.n))
    assert first.p_best == pytest.approx(stats.norm.cdf(gap), abs=1e-6)


def test_binomial_arms_count_every_trial(log):
    first, second = log.state(simulated(log, kind="binomial", probabilities=[0.3, 0.31], trials=100))
    assert first.low < 30 < first.high < second.low < 31 < second.high
    assert second.p_best > 0.999


def test_steady_rewards_in_a_wide_range_tell_the_best_arm(log):
    rewards = np.random.default_rng(0).normal(np.resize([50, 52], 400), 1)
    run = log.import_data({"arm": np.resize(["a", "b"], 400), "reward": rewards}, reward_range=(0, 100)).run
    assert log.state(run)[1].p_best > 0.999


def test_rewards_without_a_range_get_no_interval_while_they_are_few_and_a_reason(log):
    arm, _ = log.state(log.import_data({"arm": ["a", "b"], "reward": [2.5, 7.0]}).run)
    assert (arm.mean, arm.low, arm.high) == (2.5, None, None)
    assert "`reward_range`" in arm.caution


def test_a_context_or_an_exclusion_points_to_rescore(log):
    imported = log.import_data({"arm": ["a", "b"], "reward": [0, 1], "device": ["phone", "desk"]}).run
    live = log.start("x", policy="thompson", arms=["a", "b"], wait=None)
    live.reward(live.decide(context={"device": "phone"}).key, 1)
    assert log.state("x")[0].caution is None  # its policy cannot read a context
    live.reward(live.decide(exclude=["a"]).key, 1)
    for run in (imported, "x"):
        assert "confounded by context" in log.state(run)[0].caution
        assert "rescore" in log.state(run)[0].caution


def test_drift_is_named(log):
    assert "drift" in log.state(simulated(log, kind="bernoulli", probabilities=[0.3, 0.5], walk=0.01))[0].caution


def test_the_interval_holds_when_only_the_clicks_have_come(log):
    live = log.start("x", policy="uniform", arms=["a"], wait=None)
    live.reward_many({decision.key: 1 for decision in live.decide_many(1000)[::10]})
    [arm] = log.state("x")
    assert arm.low < 0.1 < arm.high == arm.mean == 1
    assert "900" in arm.caution


def test_a_retired_arm_cannot_be_the_best(log):
    log.start("x", policy="thompson", arms=["a", "b", "c"], wait=None).change(retire=["a"])
    assert [arm.p_best for arm in log.state("x")] == [None, pytest.approx(0.5), pytest.approx(0.5)]


def test_state_does_not_read_the_whole_of_a_long_run(log, monkeypatch):
    monkeypatch.setattr("banditlog.analysis.fair_samples.MOST_READ", 50_000)
    run = log.import_data({"arm": np.resize(["a", "b"], 100_000), "reward": np.zeros(100_000)}).run
    pieces, counts = events.pieces, []
    monkeypatch.setattr(events, "pieces", lambda *given: counts.append(given[3] - given[2]) or pieces(*given))
    assert log.state(run)[0].n == 50_000
    assert 0 < sum(counts) < 20_000
