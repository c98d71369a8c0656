"""Policies that do not learn."""

import json

import numpy as np
import pytest

from banditlog import BanditlogError
from tests.importing import test_public_logs

MEANS = np.array([0.2, 0.5, 0.8])


def columns(count=3000, shares=(0.6, 0.3, 0.1), seed=0):
    draws = np.random.default_rng(seed)
    action = draws.choice(3, count, p=shares)
    reward = 1.0 * (draws.random(count) < MEANS[action])
    return {"arm": np.array(list("abc"))[action], "reward": reward, "propensity": np.take(shares, action)}


def scored(log, table, *policies, arms=None, **options):
    return log.rescore(log.import_data(table, arms=arms).run, *policies, **options)


def simulated(log, policy, horizon=5000, **environment):
    environment = {"kind": "bernoulli", "probabilities": [0.02, 0.06, 0.10]} | environment
    return log.run({"horizon": horizon, "environment": environment}, policies=[policy], jobs=1)[0]


def plain_estimates(table, targets):
    """`targets` has the policy's probabilities by arm for each row."""
    seen, weights, gains, robust = {arm: [] for arm in "abc"}, [], [], []
    for arm, reward, propensity, target in zip(
        table["arm"], table["reward"], table["propensity"], targets, strict=True
    ):
        pooled = sum(map(sum, seen.values())) / max(len(weights), 1)
        guess = {each: (sum(rewards) + pooled) / (len(rewards) + 1) for each, rewards in seen.items()}
        weights.append(weight := target.get(arm, 0) / propensity)
        gains.append(weight * reward)
        robust.append(sum(share * guess[each] for each, share in target.items()) + weight * (reward - guess[arm]))
        seen[arm].append(reward)
    return np.mean(gains), sum(gains) / sum(weights), np.mean(robust), sum(weights) ** 2 / sum(np.square(weights))


@pytest.mark.parametrize(
    ("policy", "target"),
    [("uniform", dict.fromkeys("abc", 1 / 3)), ("always:c", {"c": 1}), ("weights:a=0.2, c=0.8", {"a": 0.2, "c": 0.8})],
)
def test_estimates_follow_their_formulas(log, policy, target):
    [score] = scored(log, table := columns(), policy)
    assert (score.ips, score.snips, score.dr, score.ess) == pytest.approx(plain_estimates(table, [target] * 3000))
    assert score.estimate == score.snips
    assert score.difference == pytest.approx(score.snips - table["reward"].mean())
    assert score.low < sum(share * MEANS["abc".index(arm)] for arm, share in target.items()) < score.high
    assert score.verdict.startswith("Better than the logged policy.")
    assert "Overlap is assumed for" in score.verdict


def test_a_worse_policy_and_the_logged_one_are_called_so(log):
    worse, same = scored(log, columns(), "always:a", "weights:a=0.6,b=0.3,c=0.1")
    assert worse.verdict.startswith("Worse") and worse.difference_low < 0.2 - 0.35 < worse.difference_high < 0
    assert same.verdict.startswith("Not shown to differ") and same.difference == pytest.approx(0)


def test_policies_of_one_call_share_the_five_percent(log):
    run = log.import_data(columns()).run
    [alone], [among, _] = log.rescore(run, "uniform"), log.rescore(run, ["uniform", "always:a"])
    assert among.low < alone.low < alone.high < among.high


def test_a_column_gives_the_target_probability_of_the_logged_arm(log):
    table = columns()
    column, always = scored(log, table | {"new": 1.0 * (table["arm"] == "b")}, "column:new", "always:b")
    assert (column.estimate, column.low, column.high, column.dr) == (always.estimate, always.low, always.high, None)


def test_estimates_follow_the_declared_range(log):
    table = columns()
    [unit] = scored(log, table, "uniform")
    run = log.import_data(table | {"reward": 10 * table["reward"] - 3}, reward_range=(-3, 7), name="wide").run
    [score] = log.rescore(run, "uniform")
    for name in ("estimate", "low", "high", "dr", "logged"):
        assert getattr(score, name) == pytest.approx(10 * getattr(unit, name) - 3)
    assert score.ips == pytest.approx(np.mean((10 * table["reward"] - 3) / table["propensity"] / 3))


def test_a_reward_formula_reads_the_context_and_needs_its_own_range(log):
    table = columns()
    table["cost"] = 0.7 * (table["arm"] == "c")
    run = log.import_data(table).run
    [score] = log.rescore(run, "always:c", reward="reward - cost", reward_range=(-1, 1))
    assert score.estimate == pytest.approx(table["reward"][table["arm"] == "c"].mean() - 0.7)
    assert score.low < 0.1 < score.high
    [unbounded] = log.rescore(run, "always:c", reward="reward - cost")
    assert (unbounded.estimate, unbounded.low) == (pytest.approx(score.estimate), None)
    assert "`reward_range`" in unbounded.verdict


def test_each_group_is_scored_as_if_it_were_the_whole_log(log):
    table = columns(20_000) | {"slot": np.resize([10, 2, 2], 20_000)}
    scores = scored(log, table, "uniform", by="slot")
    assert [score.group for score in scores] == ["2", "10"]
    part = {name: column[table["slot"] == 10] for name, column in table.items()}
    [alone] = log.rescore(log.import_data(part, name="part").run, "uniform")
    for name in ("estimate", "low", "high", "dr", "ess", "scored"):
        assert getattr(scores[1], name) == pytest.approx(getattr(alone, name))


def test_weighting_undoes_the_confounding_that_misleads_an_arms_own_mean(log):
    draws = np.random.default_rng(0)
    keen = draws.random(20_000) < 0.5
    chance = np.where(keen, 0.9, 0.1)
    first = draws.random(20_000) < chance
    table = {"arm": np.where(first, "a", "b"), "propensity": np.where(first, chance, 1 - chance), "keen": keen}
    run = log.import_data(table | {"reward": 1.0 * (draws.random(20_000) < 0.2 + 0.5 * keen - 0.15 * first)}).run
    assert log.state(run)[0].mean > log.state(run)[1].mean
    a, b = log.rescore(run, "always:a", "always:b")
    assert a.low < 0.3 < a.high < b.low < 0.45 < b.high


def test_a_declared_floor_pulls_the_upper_end_down(log):
    table = columns(10_000)
    run = log.import_data(table | {"reward": table["reward"] * (np.arange(10_000) % 50 == 0)}).run
    [loose], [tight] = log.rescore(run, "uniform"), log.rescore(run, "uniform", floor=0.1)
    assert "`floor`" in loose.verdict
    assert max(loose.low, tight.low) < 0.01 < tight.high < loose.high / 2


def test_a_simulation_knows_its_floor_its_warm_up_and_the_truth(log):
    [score] = log.rescore(simulated(log, "epsilon-greedy", 10_000), "uniform", constant_means=False)
    assert (score.truth, score.warmup, score.scored) == (pytest.approx(0.06), 3, 9997)
    assert score.low < 0.06 < score.high < 0.1
    assert "wide because the logger seldom" in score.verdict


def test_the_truth_under_drift_is_the_average_over_the_scored_steps(log):
    run = simulated(log, "softmax", 1003, changes=[{"at": 253, "probabilities": [0.42, 0.1, 0.1]}])
    assert log.rescore(run, "always:0")[0].truth == pytest.approx(0.25 * 0.02 + 0.75 * 0.42)


@pytest.mark.parametrize("environment", [{}, {"delay": 7, "batch": 3}])
@pytest.mark.parametrize("policy", ["thompson:explore=0.2", "epsilon-greedy"])
def test_a_simulation_and_its_import_give_the_same_estimates(log, policy, environment):
    pulls = log.events(run := simulated(log, policy, 9000, **environment))
    [own] = log.rescore(run, "uniform", constant_means=False)
    [other] = scored(log, {"arm": pulls.arm, "reward": pulls.reward, "propensity": pulls.propensity}, "uniform")
    for name in ("estimate", "likely_low", "ips", "dr", "ess", "scored"):
        assert getattr(own, name) == pytest.approx(getattr(other, name))


def test_a_deterministic_logger_gives_bounds_but_no_estimate(log):
    [score] = log.rescore(simulated(log, "ucb1"), "uniform", constant_means=False)
    assert score.estimate is None and "no overlap" in score.verdict and "explore" in score.verdict
    assert score.unsupported == pytest.approx(2 / 3, abs=0.02)
    assert score.low < 0.06 < score.high


def test_an_imported_deterministic_logger_can_speak_only_for_itself(log):
    table = {"arm": ["a"] * 500, "reward": [0, 1] * 250, "propensity": [1] * 500}
    itself, other = scored(log, table, "always:a", "uniform", arms=["b"])
    assert (itself.estimate, other.estimate, other.unsupported) == (0.5, None, 0.5)
    assert "deterministic" in other.verdict


@pytest.mark.parametrize("policy", ["always:d", "uniform"])
def test_an_arm_that_was_never_chosen_has_no_overlap(log, policy):
    [score] = scored(log, columns(), policy, arms=["d"])
    assert score.estimate is None and "no overlap" in score.verdict


def test_arms_that_only_some_contexts_could_get_have_too_little_overlap(log):
    table = {"arm": np.resize(list("abcd"), 1000), "reward": np.resize([0, 1, 1], 1000), "propensity": [0.5] * 1000}
    [score] = scored(log, table, "uniform")
    assert score.estimate is None and "the weights average 0.5" in score.verdict


def test_missing_propensities_are_never_taken_as_one(log):
    table = columns()
    for score in scored(log, {"arm": table["arm"], "reward": table["reward"]}, "uniform", "thompson"):
        assert (score.estimate, score.low, score.ips, score.snips, score.dr, score.ess) == (None,) * 6
        assert "no propensity" in score.verdict


@pytest.mark.parametrize("propensity", [1e-6, 1e-300])
def test_the_row_that_carries_the_estimate_is_named_and_not_clipped(log, propensity):
    table = columns()
    table["propensity"][1234], table["reward"][1234] = propensity, 1
    [score] = scored(log, table, "uniform")
    assert score.estimate is None and "step 1234" in score.verdict
    assert score.heaviest[0].step == 1234 and score.ips > 100


def test_propensities_that_fail_the_check_give_no_estimate_and_no_interval(log):
    [score] = scored(log, columns() | {"propensity": np.full(3000, 1 / 3)}, "uniform")
    assert (score.estimate, score.low, score.high) == (None, None, None)
    assert "do not fit the choices" in score.verdict


def test_rewards_without_a_range_keep_their_point_estimates(log):
    table = columns()
    run = log.import_data(table | {"reward": 2.5 * table["reward"]}).run
    [score], [declared] = log.rescore(run, "uniform"), log.rescore(run, "uniform", reward_range=(0, 2.5))
    assert (score.estimate, score.high) == (pytest.approx(declared.estimate), None)
    assert "`reward_range`" in score.verdict


@pytest.mark.parametrize("missing", [100, 1000])
def test_the_interval_allows_for_whatever_missing_rewards_were(log, missing):
    table = columns()
    [whole] = scored(log, table, "uniform", floor=0.1)
    table["reward"][np.flatnonzero(table["reward"] == 0)[:missing]] = np.nan
    [score] = log.rescore(log.import_data(table, name="holes").run, "uniform", floor=0.1)
    assert score.low == whole.low and score.high > whole.high
    assert score.difference_low < 0.5 - 0.35 < score.difference_high
    assert (score.estimate is None) == (missing == 1000)
    assert f"{missing:,}" in score.verdict


def test_a_weighted_row_counts_as_that_many_and_an_override_as_none(log):
    table = {"arm": list("ababab"), "reward": [1, 0, 0, 1, 1, 1], "propensity": [0.5] * 5 + [1]}
    [score] = scored(log, table | {"_weight": [4, 1, 1, 1, 1, 1], "_override": [False] * 5 + [True]}, "uniform")
    assert (score.ips, score.snips, score.scored, score.overrides) == (0.75, 0.75, 5, 1)


def test_decisions_still_open_do_not_bias_the_estimate(log):
    live = log.start("x", policy="uniform", arms=["a", "b"], wait=3600)
    live.reward_many({made.key: step % 10 == 0 for step, made in enumerate(live.decide_many(1000))})
    live.reward_many({made.key: 1 for made in live.decide_many(2000)[5::10]})  # only the clicks have come yet
    [score] = log.rescore("x", "uniform")
    assert (score.estimate, score.scored, score.unscored) == (pytest.approx(0.1), 1000, 2000)
    assert "Step 1000 still awaits" in score.verdict


def test_a_live_run_is_scored_across_overrides_exclusions_and_changes(log):
    live = log.start("x", policy="epsilon-greedy:epsilon=0.5", arms=["a", "b"], wait=None, seed=1)
    table, targets = {"arm": [], "reward": [], "propensity": []}, []

    def wave(count, offered, **request):
        for index, made in enumerate(decided := live.decide_many(count, **request)):
            for column, value in zip(table.values(), (made.arm, index % 3 == 0, made.propensity), strict=True):
                column.append(value)
            targets.append(dict.fromkeys(offered, 1 / len(offered)))
        live.reward_many({made.key: index % 3 == 0 for index, made in enumerate(decided)})

    live.reward_many({made.key: 0 for made in live.decide_many(2)})
    wave(200, "ab")
    live.decide(force="a")  # never rewarded, and no reason to stop
    live.change(add=["c"], policy="softmax:tau=1")
    live.reward(live.decide().key, 0)
    wave(200, "abc")
    wave(200, "bc", exclude=["a"])
    live.change(retire=["b"])
    wave(200, "ac")
    uniform, always = log.rescore("x", "uniform", "always:c")
    assert (uniform.ips, uniform.estimate, uniform.dr, uniform.ess) == pytest.approx(plain_estimates(table, targets))
    assert (uniform.warmup, uniform.overrides, uniform.unscored, always.scored) == (3, 1, 0, 600)
    assert "200 decision(s) at which its arms were not on offer" in always.verdict


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_exported_live_run_keeps_its_overrides_and_exclusions(log, tmp_path, suffix):
    live = log.start("x", policy="uniform", arms=["a", "b", "c"], wait=None, seed=0)
    for request in ({}, {"force": "a"}, {"exclude": ["b"]}):
        live.reward_many({made.key: made.arm == "a" for made in live.decide_many(100, **request)})
    log.export("x", path := tmp_path / f"again.{suffix}")
    [own], [again] = log.rescore("x", "uniform"), log.rescore(log.import_data(path).run, "uniform")
    assert (again.estimate, again.low, again.scored, again.overrides) == (own.estimate, own.low, 200, 100)


def test_a_run_without_decisions_cannot_tell(log):
    log.start("x", policy="thompson", arms=2, wait=None)
    assert ["no decision to score" in each.verdict for each in log.rescore("x", "uniform", "ucb1")] == [True, True]


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("always:z", {}, "unknown arm 'z'"),
        ("weights:a=0.5", {}, "add up to 0.5"),
        ("weights:a=nan,b=1", {}, "arm=probability"),
        ("weights:a=0.5,a=0.5", {}, "twice"),
        ("column:cots", {}, "did you mean 'cost'"),
        ("column:cost", {}, "step 2: column:cost is not from 0 to 1"),
        ("arm-in:devise", {}, "did you mean 'device'"),
        ("arm-in:device", {}, "step 0: context column 'device' names no arm"),
        ("arm-in:", {}, "name the column"),
        ("uniform", {"constant_means": "yes"}, "constant_means: must be"),
        ("thomson", {}, "did you mean 'thompson'"),
        ("uniform", {"by": "cots"}, "did you mean 'cost'"),
        ("uniform", {"by": "cost"}, "over 1,000 values"),
        ("uniform", {"reward": "reward - device"}, "step 0: context column 'device' is not a number"),
        ("uniform", {"reward": "__import__('os')"}, "unknown function"),
        ("uniform", {"reward": "best(reward)"}, "unknown function"),
        ("uniform", {"reward": "1 / cost"}, "step 0: the reward formula gives inf"),
        ("uniform", {"reward": "cost", "reward_range": (0, 5)}, "step 6: the reward 6 is outside"),
        ("uniform", {"reward_range": (1, 0)}, "a low and a higher number"),
        ("uniform", {"floor": 0.15}, "0.15 is not a floor"),
        ("uniform", {"floor": float("nan")}, "floor: must be a number"),
        ("uniform", {"flor": 0.1}, "did you mean 'floor'"),
        ("thompson", {"horizon": 0}, "horizon: must be a whole number"),
    ],
)
def test_bad_requests_are_refused_with_the_cause(log, policy, options, message):
    with pytest.raises(BanditlogError, match=message):
        scored(log, columns(1100) | {"cost": np.arange(1100), "device": ["phone"] * 1100}, policy, **options)


def test_the_command_prints_every_form_and_succeeds_where_the_log_cannot_tell(log, run_cli):
    simulated(log, "epsilon-greedy")
    simulated(log, "ucb1")
    asked = ("--policy", "uniform", "--policy", "moss", "--no-constant-means")
    fixed, learner = json.loads(run_cli("rescore", 2, *asked, "--json").stdout)
    assert fixed.keys() >= {"policy", "estimate", "low", "high", "ips", "snips", "dr", "ess", "verdict"}
    assert fixed["estimate"] is learner["estimate"] is None
    assert set(fixed["heaviest"][0]) == {"step", "arm", "propensity", "share"}
    assert len(run_cli("rescore", 1, *asked, "--csv").stdout.splitlines()) == 3
    text = run_cli("rescore", 1, *asked).stdout
    assert all(each in text for each in ("truth", "Difference", "Heaviest", "one sample", "3 warm-up"))


@pytest.mark.parametrize(
    ("name", "ips", "snips", "ess", "low", "high"),
    [
        ("men-random.csv", 0.0046, 0.0046, 10_000, 0.00254, 0.00754),
        ("men-thompson.csv", 0.00300863, 0.00318942, 655.7, 0.00123, 0.16581),
    ],
)
def test_the_open_bandit_logs_have_their_known_values(log, public_logs, name, ips, snips, ess, low, high):
    named = {"arm": "item_id", "reward": "click", "propensity": "propensity_score", "time": "timestamp"}
    [score] = log.rescore(log.import_data(public_logs / "open-bandit" / name, **named).run, "uniform")
    assert (score.ips, score.estimate) == pytest.approx((ips, snips), abs=5e-9)
    assert score.ess == pytest.approx(ess, abs=0.05)
    assert score.low < 0.0051 < score.high < score.low + (high - low)  # the rate on all the data, and 0.1.0's ends


[VOWPAL_LOGS] = test_public_logs.test_vowpal_wabbits_logs_give_its_own_estimates.pytestmark


@pytest.mark.parametrize(*VOWPAL_LOGS.args)
def test_vowpal_wabbits_logs_have_the_values_that_it_gives(log, public_logs, file, form, count, ips):
    [score] = log.rescore(log.import_data(public_logs / "vw" / file, format=form).run, "uniform")
    assert (score.scored, score.ips) == (count, pytest.approx(ips, abs=5e-7))


@pytest.mark.parametrize("policy", ["uniform", "always:c", "thompson"])
def test_no_group_of_a_column_that_follows_from_the_arm_gets_an_estimate(log, policy):
    table = columns()
    table["cost"] = np.where(table["arm"] == "c", 0, 1 + (np.arange(3000) < 4))
    scores = scored(log, table, policy, by="cost", floor=0.1)
    assert [(score.estimate, score.low) for score in scores] == [(None, None)] * 3
    assert all("column 'cost' depends on the chosen arm" in score.verdict for score in scores)


def test_a_column_that_follows_from_one_of_very_many_arms_is_caught(log):
    arm = np.random.default_rng(0).integers(0, 600, 20_000)
    table = {"arm": arm, "reward": arm % 2, "propensity": np.full(20_000, 1 / 600), "shelf": arm % 8}
    assert all("depends on the chosen arm" in score.verdict for score in scored(log, table, "uniform", by="shelf"))


def test_a_live_context_that_gives_the_arm_away_is_caught(log):
    twin, live = (log.start(name, policy="uniform", arms=2, wait=None, seed=1) for name in ("twin", "x"))
    contexts = [{"foreseen": made.arm, "slot": step % 2} for step, made in enumerate(twin.decide_many(300))]
    live.reward_many({made.key: 1 for made in live.decide_many(300, contexts=contexts)})
    assert all("depends on the chosen arm" in score.verdict for score in log.rescore("x", "uniform", by="foreseen"))
    assert [score.estimate for score in log.rescore("x", "uniform", by="slot")] == [1, 1]


def test_columns_known_before_the_choice_split_a_log_however_small_the_groups(log):
    phone, desk = columns(shares=(0.7, 0.2, 0.1)), columns(shares=(0.1, 0.3, 0.6), seed=1)
    table = {name: np.concatenate([phone[name], desk[name]]) for name in phone}
    run = log.import_data(table | {"device": np.repeat(["phone", "desk"], 3000), "shop": np.arange(6000) // 10}).run
    assert [score.estimate for score in log.rescore(run, "uniform", by="device")] == pytest.approx([0.5] * 2, abs=0.04)
    assert not any("depends on" in score.verdict for score in log.rescore(run, "uniform", by="shop"))


@pytest.mark.parametrize(("policy", "reward"), [("uniform", "reward * age"), ("column:age", None)])
def test_a_step_that_lacks_a_column_is_named(log, policy, reward):
    with pytest.raises(BanditlogError, match="step 2 has no 'age' in its context; every decision"):
        scored(log, columns(4) | {"age": [1, 1, None, 1]}, policy, reward=reward)


def test_a_lost_reward_is_named_by_its_step_with_the_remedy(log):
    live = log.start("x", policy="uniform", arms=2, wait=None)
    live.reward_many({made.key: 1 for made in live.decide_many(list("abcde")) if made.key != "c"})
    [score] = log.rescore("x", "uniform")
    where = "'banditlog events 1' with `first=2` and `limit=1` shows its key"
    assert f"Step 2 still awaits its reward ({where})" in score.verdict
    assert "'banditlog reward'" in score.verdict and "`wait`" in score.verdict
    live.reward("c", 0)
    assert log.rescore("x", "uniform")[0].scored == 5


@pytest.mark.parametrize(("arms", "count", "values"), [(3, 30, 3), (30, 400, 2), (3, 3000, 600)])
def test_a_column_that_follows_from_the_arm_is_caught_in_small_logs_and_small_groups(log, arms, count, values):
    draws = np.random.default_rng(0)
    arm, other = draws.integers(0, arms, count), draws.integers(0, values, count)
    table = {"arm": arm, "reward": arm % 2, "propensity": np.full(count, 1 / arms), "before": other}
    run = log.import_data(table | {"after": (other // arms * arms + arm) % values}).run
    assert all("depends on the chosen arm" in score.verdict for score in log.rescore(run, "uniform", by="after"))
    assert not any("depends on" in score.verdict for score in log.rescore(run, "uniform", by="before"))


def test_a_uniform_import_needs_no_declared_floor(log):
    draws = np.random.default_rng(0)
    table = {"arm": draws.integers(0, 30, 10_000), "reward": draws.random(10_000) < 0.005}
    run = log.import_data(table | {"propensity": np.full(10_000, 1 / 30)}).run
    [found], [declared] = log.rescore(run, "always:0"), log.rescore(run, "always:0", floor=1 / 30)
    assert 0.005 < found.high == pytest.approx(declared.high, rel=0.05) and found.high < 0.06


def test_the_open_bandit_logs_have_a_range_to_act_on(log, run_cli, public_logs):
    named = {"arm": "item_id", "reward": "click", "propensity": "propensity_score"}
    for name in ("men-random.csv", "men-thompson.csv"):
        log.import_data(public_logs / "open-bandit" / name, **named)
    [one_arm], [score] = log.rescore(1, "always:0"), log.rescore(2, "uniform")
    assert one_arm.high < 0.07 and one_arm.dr > 0
    assert (score.likely_low, score.likely_high) == pytest.approx((0.000414, 0.011193), abs=1e-6)
    assert "likely range" not in run_cli("rescore", 1, "--policy", "uniform").stdout
    assert "0.000414 to 0.0112" in run_cli("rescore", 2, "--policy", "uniform").stdout


def test_the_small_cases_have_their_known_values(log, public_logs):
    [rare] = log.rescore(log.import_data(public_logs / "cases/dr_rare_clicks.csv").run, "uniform")
    [named] = log.rescore(log.import_data(public_logs / "cases/target_action.csv").run, "arm-in:proposed")
    assert (rare.ips, rare.dr, named.ips) == pytest.approx((0.007092, 0.006508, 0.5), abs=5e-7)


def test_the_table_gives_the_likely_range_where_no_interval_holds(log, run_cli):
    table = columns()
    [score] = scored(log, table | {"reward": 2.5 * table["reward"]}, "uniform")
    assert score.low is None and score.likely_low < 1.25 < score.likely_high
    assert "likely range" in run_cli("rescore", 1, "--policy", "uniform").stdout


def test_a_log_that_cannot_tell_has_no_likely_range(log):
    for score in scored(log, columns() | {"propensity": np.full(3000, 0.9)}, "uniform", "always:a"):
        assert score.estimate is score.likely_low is score.likely_high is None


@pytest.mark.parametrize("odd_row", [slice(None), 0, 200])
@pytest.mark.parametrize(
    ("column", "value"),
    [("reward", 0.5), ("reward", -1), ("propensity", 1e-4), ("propensity", np.nan), ("propensity", 1)],
)
def test_clicks_are_read_back_to_the_last_bit_whatever_else_the_run_holds(log, odd_row, column, value):
    table = columns(300) | {"propensity": np.random.default_rng(0).uniform(0.001, 1, 300)}
    table[column][odd_row] = value
    pulls = log.events(log.import_data(table).run)
    for name in ("reward", "propensity"):
        np.testing.assert_array_equal(getattr(pulls, name), table[name])
