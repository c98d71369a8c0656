"""Re-scoring from the arms' own rewards."""

import json

import numpy as np
import pytest

from banditlog.rescore import queues
from tests.rescore.test_rescore import MEANS, columns, scored, simulated
from tests.samples import experiment

NAMED = "say so with `constant_means`"


def bare(table):
    return {name: column for name, column in table.items() if name != "propensity"}


def shop(count=8000):
    """The logger gives arm a mostly to the young, who buy more whatever they are shown. Always a earns 0.35."""
    draws = np.random.default_rng(0)
    age = draws.integers(18, 78, count)
    chance = np.where(age < 48, 0.8, 0.2)
    first = draws.random(count) < chance
    return {
        "arm": np.where(first, "a", "b"),
        "reward": 1.0 * (draws.random(count) < np.where(age < 48, 0.5, 0.2)),
        "propensity": np.where(first, chance, 1 - chance),
        "age": age,
        "group": np.where(age < 48, "young", "old"),
    }


@pytest.mark.parametrize(
    ("name", "figures"), [("moss", (0.053020, 0.041791, 0.071704)), ("ucb1", (0.060457, 0.053253, 0.069176))]
)
def test_uniform_has_its_known_values_on_the_reference_runs(log, public_logs, name, figures):
    run = log.import_data(public_logs / "reference-runs" / f"{name}.csv.gz").run
    [refused], [score] = log.rescore(run, "uniform"), log.rescore(run, "uniform", constant_means=True)
    assert refused.estimate is None and NAMED in refused.verdict
    assert (score.estimate, score.low, score.high) == pytest.approx(figures, abs=1e-6)
    assert "It assumes constant means" in score.verdict


@pytest.mark.parametrize(
    ("name", "bonus", "pulls", "reward"),
    [
        ("moss", "sqrt(2 * log(t) / n)", (635, 842, 3367), 0.08216),
        ("ucb1", "sqrt(max(0, log(t / (k * n))) / n)", (757, 2204, 186_795), 0.09817),
    ],
)
def test_queue_replay_has_its_known_values_on_the_reference_runs(log, public_logs, name, bonus, pulls, reward):
    run = log.import_data(public_logs / "reference-runs" / f"{name}.csv.gz").run
    ties_to_the_first = {"score": f"mean + {bonus} + rank", "params": {"rank": {"0": 2e-13, "1": 1e-13}}}
    [score] = log.rescore(run, ties_to_the_first, constant_means=True)
    assert (score.kept, score.queue_pulls, score.queue_reward) == (sum(pulls), pulls, pytest.approx(reward, abs=5e-6))


def test_the_reference_experiment_can_be_rescored(log):
    moss, ucb1 = log.run("moss-vs-ucb1", keep="digests", jobs=1)
    for run in (moss, ucb1):
        [score] = log.rescore(run, "uniform")
        assert score.low < 0.06 < score.high < score.low + 0.04
        assert score.verdict.startswith("Worse") and "constant means" in score.verdict
    [score], own = log.rescore(ucb1, "moss"), log.events(moss)
    assert score.queue_pulls == tuple(np.bincount(own.action[: score.kept]))
    assert score.queue_reward == pytest.approx(own.reward[: score.kept].mean())
    emptied = own.action[score.kept]
    assert score.queue_pulls[emptied] == np.count_nonzero(log.events(ucb1).action == emptied)
    assert score.likely_low < moss.reward < score.likely_high


@pytest.mark.parametrize("learner", ["thompson", "epsilon-greedy", "exp3", "top-two-thompson"])
def test_a_random_learner_makes_its_own_pulls_on_the_queues_too(log, learner):
    [score], own = log.rescore(simulated(log, "ucb1", 200), learner), log.events(simulated(log, learner, 200))
    assert score.kept > 50 and score.queue_pulls == tuple(np.bincount(own.action[: score.kept]))


def test_queues_that_are_cut_short_still_begin_with_the_first_rewards(log, monkeypatch):
    monkeypatch.setattr(queues, "ROOM", 3000)
    [score] = log.rescore(simulated(log, "moss", 40_000), "moss")
    own = log.events(1)
    assert 3000 < score.kept < 20_000 and score.queue_reward == pytest.approx(own.reward[: score.kept].mean())


def test_a_fixed_policy_earns_its_shares_of_the_arms_means(log):
    table = bare(columns())
    [score] = scored(log, table, "weights:a=0.25,c=0.75", constant_means=True)
    a, c = (table["reward"][table["arm"] == arm].mean() for arm in "ac")
    assert (score.estimate, score.method, score.constant_means) == (pytest.approx(a / 4 + 0.75 * c), "arm means", True)
    assert score.low < score.likely_low < 0.65 < score.likely_high < score.high
    assert 0 < score.difference_low < 0.65 - 0.35 < score.difference_high


def test_the_weights_narrow_the_interval_where_they_can(log):
    [both] = scored(log, columns(shares=[1 / 3] * 3), "uniform", constant_means=True)
    [alone] = log.rescore(
        log.import_data(bare(columns(shares=[1 / 3] * 3)), name="b").run, "uniform", constant_means=True
    )
    assert alone.low < both.low < both.estimate == alone.estimate < both.high < alone.high


def test_wrong_propensities_are_set_aside(log):
    [score] = scored(log, columns() | {"propensity": np.full(3000, 1 / 3)}, "uniform", constant_means=True)
    assert score.low < 0.5 < score.high and "are not used" in score.verdict


def test_missing_rewards_widen_the_interval_and_an_unseen_arm_has_no_estimate(log):
    table = bare(columns())
    [whole] = scored(log, table, "uniform", constant_means=True)
    table["reward"][np.flatnonzero(table["reward"] == 0)[::20]] = np.nan
    run = log.import_data(table, name="holes").run
    [score] = log.rescore(run, "uniform", constant_means=True)
    assert score.low == whole.low and score.high > whole.high and "without a reward" in score.verdict
    [unseen] = log.rescore(log.import_data(table, name="more", arms=["d"]).run, "uniform", constant_means=True)
    assert unseen.estimate is None and "never chose arm 'd'" in unseen.verdict


def test_a_gaussian_simulation_needs_no_range(log):
    environment = {"kind": "gaussian", "means": [100, 101, 103], "sd": 2}
    [run] = log.run({"horizon": 3000, "environment": environment}, policies=["ucb:c=8"], jobs=1)
    fixed, learner = log.rescore(run, "always:1", "ucb:c=8")
    assert 100 < fixed.low < 101 < fixed.high < 102 and fixed.verdict.startswith("Worse")
    assert learner.likely_low < run.reward < learner.likely_high < 103.5


@pytest.mark.parametrize(
    "late", [{"delay": {"exponential": 20}}, {"delay": {"exponential": 20}, "report": "successes"}]
)
def test_a_simulation_with_a_wait_is_scored_on_the_rewards_that_came_in_time(log, late):
    run = simulated(log, "ucb1", 20_000, probabilities=MEANS.tolist(), wait=15, **late)
    fixed, learner = log.rescore(run, "always:2", "ucb1")
    in_time = np.mean(np.round(np.random.default_rng(0).exponential(20, 10**6)) < 15)
    assert fixed.low < fixed.truth == pytest.approx(0.8 * in_time, abs=0.002) and fixed.truth < fixed.high < 0.45
    assert "each reward at once" in learner.verdict


@pytest.mark.parametrize("asked", [None, True])
def test_a_drifting_simulation_is_never_taken_as_constant(log, asked):
    [score] = log.rescore(simulated(log, "ucb1", walk=0.001), "uniform", constant_means=asked)
    assert (score.estimate, score.constant_means) == (None, False) and NAMED not in score.verdict
    assert ("because the true means drift" in score.verdict) == bool(asked)


def test_a_reward_formula_that_reads_the_step_is_not_known_to_be_constant(log):
    run, options = simulated(log, "ucb1"), {"reward_range": (0, 2)}
    assert log.rescore(run, "uniform", reward="2 * reward", **options)[0].constant_means
    assert not log.rescore(run, "uniform", reward="reward + (step > 2500)", **options)[0].constant_means


def test_drift_in_an_import_contradicts_the_option_and_the_weights_answer_instead(log):
    table = columns(6000)
    table["reward"][3000:] *= np.arange(3000) % 2
    fixed, learner = scored(log, table, "uniform", "ucb1", constant_means=True)
    assert (fixed.estimate, fixed.method) == (fixed.snips, "weights")
    assert "not assumed, because the arms' mean rewards drift" in fixed.verdict
    assert learner.estimate is None and "drift" in learner.verdict


@pytest.mark.parametrize(
    ("kept", "reason"),
    [(["age"], "column 'age'"), (["group"], "column 'group'"), (["propensity"], "go with their propensities")],
)
def test_a_logger_that_read_a_context_contradicts_the_option(log, kept, reason):
    table = {name: shop()[name] for name in ("arm", "reward", *kept)}
    for score in scored(log, table, "always:a", "greedy", constant_means=True):
        assert not score.constant_means and reason in score.verdict
        assert score.estimate == (pytest.approx(0.35, abs=0.03) if "propensity" in kept else None)


def test_within_the_groups_of_the_context_that_was_read_the_means_are_constant(log):
    old, young = scored(log, bare(shop()), "always:a", constant_means=True, by="group")
    assert old.low < 0.2 < old.high < young.low < 0.5 < young.high


def test_columns_that_the_logger_did_not_read_are_no_contradiction(log):
    pulls, draws = log.events(simulated(log, "explore-then-commit:h=1000", 6000)), np.random.default_rng(0)
    context = {"row": np.arange(6000), "day": np.arange(6000) // 500, "country": draws.choice(["NO", "SE"], 6000)}
    assert scored(log, {"arm": pulls.arm, "reward": pulls.reward} | context, "uniform", constant_means=True)[0].estimate


def test_a_live_run_needs_the_option_and_loses_it_if_the_caller_excludes_arms(log):
    live, draws = log.start("x", policy="ucb1", arms=["a", "b", "c"], wait=None, seed=0), np.random.default_rng(0)

    def wave(count, **request):
        made = live.decide_many(count, **request)
        live.reward_many({each.key: draws.random() < MEANS[each.action] for each in made})

    for _ in range(60):
        wave(5)
    assert NAMED in log.rescore("x", "uniform")[0].verdict
    [score] = log.rescore("x", "uniform", constant_means=True)
    assert score.low < 0.5 < score.high and score.estimate
    wave(5, exclude=["c"])
    assert NAMED not in log.rescore("x", "uniform")[0].verdict
    assert "on offer depended on the context" in log.rescore("x", "uniform", constant_means=True)[0].verdict


def test_a_policy_that_reads_the_context_is_scored_by_its_weights(log):
    [score] = scored(log, columns() | {"proposed": ["c"] * 3000}, "arm-in:proposed", constant_means=True)
    assert score.estimate == score.snips and "because this policy reads the context" in score.verdict


def test_the_command_names_the_flag_and_takes_it(log, run_cli):
    log.import_data(bare(columns()))
    assert "say so with --constant-means." in run_cli("rescore", 1, "--policy", "uniform").stdout
    [score] = json.loads(run_cli("rescore", 1, "--policy", "uniform", "--constant-means", "--json").stdout)
    assert score["likely_low"] < score["estimate"] < score["likely_high"]


def test_the_luck_of_a_loggers_draws_is_no_difference_from_it(log):
    for run in log.run(experiment("uniform", horizon=20_000) | {"repetitions": 8}, keep="digests", jobs=1):
        [score] = log.rescore(run, "uniform")
        assert score.difference_low < 0 < score.difference_high and score.verdict.startswith("Not shown to differ")
