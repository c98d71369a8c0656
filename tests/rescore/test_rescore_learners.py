"""The exact replay of policies that learn."""

import numpy as np
import pytest

from banditlog import FormulaError

WORLD = {"kind": "bernoulli", "probabilities": [0.2, 0.5, 0.8]}


def simulated(log, policy, horizon, repetitions=1, **environment):
    experiment = {"horizon": horizon, "repetitions": repetitions, "environment": WORLD | environment}
    return log.run(experiment, policies=[policy], keep="digests", jobs=1)


def imported(log, shares, count=6000, **extra):
    draws = np.random.default_rng(0)
    arm = draws.choice(3, count, p=shares)
    reward = 1.0 * (draws.random(count) < np.take(WORLD["probabilities"], arm))
    return log.import_data({"arm": arm, "reward": reward, "propensity": np.take(shares, arm)} | extra).run


@pytest.mark.parametrize(
    "learner", ["thompson", "ucb1", "exp3:gamma=0.5", "moss-horizon", "sliding-window-ucb", "epsilon-greedy"]
)
def test_a_replay_of_a_lopsided_log_earns_what_real_runs_earn(log, learner):
    [run] = simulated(log, "epsilon-greedy:epsilon=0.3", 300_000)
    [score] = log.rescore(run, learner, horizon=30, constant_means=False)
    rewards = [each.reward for each in simulated(log, learner, 30, repetitions=1000)]
    assert score.kept == pytest.approx(30_000, rel=0.03)
    assert score.episodes == score.kept // 30
    assert score.estimate == pytest.approx(np.mean(rewards), abs=4 * np.std(rewards) * np.sqrt(2 / 1000))
    assert score.low < np.mean(rewards) < score.high < score.low + 0.06
    assert f"kept {score.kept:,} of" in score.verdict


def test_on_a_uniform_log_every_matching_event_is_kept(log):
    pulls = log.events(run := imported(log, [1 / 3] * 3))
    kept = []
    for action, reward in zip(pulls.action, pulls.reward, strict=True):
        if action == len(kept) % 50 % 3:
            kept.append(reward)
    [score] = log.rescore(run, {"name": "in-turn", "score": "0", "warmup": 1000}, horizon=50)
    assert (score.kept, score.estimate) == (len(kept), pytest.approx(np.mean(kept[: len(kept) // 50 * 50])))


def test_the_same_luck_is_the_run_that_the_learner_makes_itself(log):
    [score] = log.rescore(simulated(log, "ucb1", 2000, repetitions=2, delay=3)[1], "thompson", constant_means=False)
    assert score.same_luck == simulated(log, "thompson", 2000, repetitions=2, delay=3)[1].reward
    assert score.estimate is None and "no overlap" in score.verdict


def test_an_uneven_import_is_replayed_only_under_a_declared_floor(log):
    run = imported(log, [0.6, 0.3, 0.1])
    [refused], [score] = (log.rescore(run, "thompson", horizon=100, floor=floor) for floor in (None, 0.1))
    assert (refused.estimate, refused.kept) == (None, None) and "`floor`" in refused.verdict
    assert score.kept == pytest.approx(600, rel=0.15) and score.estimate > 0.6


def test_a_learner_gets_only_the_arms_on_offer(log):
    live = log.start("x", policy="epsilon-greedy:epsilon=0.6", arms=["a", "b", "c"], wait=None, seed=0)
    for count in (2, 2000):
        live.reward_many({made.key: made.arm == "b" for made in live.decide_many(count, exclude=["c"])})
    assert "`floor`" in log.rescore("x", "ucb1", horizon=10)[0].verdict
    [score] = log.rescore("x", "greedy", floor=0.3, horizon=10)
    assert score.estimate == pytest.approx(0.9)


def test_too_few_events_for_an_episode_give_no_estimate(log):
    [score] = log.rescore(imported(log, [1 / 3] * 3), "thompson", horizon=5000)
    assert (score.estimate, score.low, score.episodes) == (None, None, 0)
    assert "shorter `horizon`" in score.verdict


def test_a_drifting_simulation_is_not_replayed(log):
    [score] = log.rescore(simulated(log, "uniform", 3000, walk=0.01)[0], "thompson")
    assert (score.estimate, score.low) == (None, None) and "drift" in score.verdict


def test_a_learner_learns_from_the_reward_formula(log):
    run = imported(log, [1 / 3] * 3)
    [score] = log.rescore(run, "thompson", reward="10 * (action == 0)", reward_range=(0, 10))
    assert score.estimate > 9
    assert "`reward_range`" in log.rescore(run, "thompson", reward="10 * (action == 0)")[0].verdict


def test_a_nan_score_is_named(log):
    with pytest.raises(FormulaError, match="is NaN"):
        log.rescore(imported(log, [1 / 3] * 3), {"name": "odd", "score": "log(-1 - mean)"})


@pytest.mark.parametrize("days", [1, 60])
def test_a_file_sorted_by_arm_is_not_replayed_as_it_stands(log, days):
    pulls = log.events(imported(log, [1 / 3] * 3))
    order = np.lexsort([pulls.action, pulls.step * days // 6000])
    table = {"arm": pulls.action[order], "reward": pulls.reward[order], "propensity": pulls.propensity}
    run = log.import_data(table, name="sorted").run
    [refused] = log.rescore(run, "thompson", horizon=20)
    assert (refused.estimate, refused.low) == (None, None)
    assert "sorted by arm" in refused.verdict and "`constant_means`" in refused.verdict
    [queued] = log.rescore(run, "thompson", horizon=20, constant_means=True)
    truth = np.mean([each.reward for each in simulated(log, "thompson", 20, repetitions=1000)])
    assert queued.low < truth < queued.high and queued.estimate == pytest.approx(truth, abs=0.03)
    assert log.rescore(run, "ucb1")[0].estimate == log.rescore(1, "ucb1")[0].estimate
    [fixed], [unsorted] = log.rescore(run, "always:2"), log.rescore(1, "always:2")
    assert (fixed.low, fixed.high) == pytest.approx((unsorted.low, unsorted.high), abs=0.01) and fixed.dr is None


@pytest.mark.parametrize("learner", ["thompson", "exp3:gamma=0.5", "moss-horizon", "sliding-window-ucb"])
def test_episodes_from_the_queues_of_a_deterministic_log_earn_what_real_runs_earn(log, learner):
    [run] = simulated(log, "explore-then-commit:h=8000", 30_000)
    [score] = log.rescore(run, learner, horizon=30)
    rewards = [each.reward for each in simulated(log, learner, 30, repetitions=1000)]
    assert (score.method, score.episodes) == ("queue replay", score.kept // 30)
    assert score.estimate == pytest.approx(np.mean(rewards), abs=4 * np.std(rewards) * np.sqrt(2 / 600))
    assert score.low < np.mean(rewards) < score.high < score.low + 0.08


def test_the_first_steps_of_a_learner_never_share_a_table_with_whole_runs(log, run_cli):
    imported(log, [1 / 3] * 3)
    text = run_cli("rescore", 1, "--policy", "ucb1", "--policy", "uniform", "--horizon", 20).stdout
    whole, first = (table.splitlines() for table in text.split("\n\n")[:2])
    assert [line.split()[0] for line in whole + first] == ["policy", "uniform", "policy", "ucb1"]
    assert "first 20 steps" in first[0] and "logged" not in first[0]
