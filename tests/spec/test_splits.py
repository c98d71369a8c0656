"""Fixed splits, `select = "weights"` and params by arm."""

import json

import pytest

import banditlog
from tests import oracles
from tests.samples import experiment

ARMS = ["a", "b", "c"]


def weighted(score="weight", **params):
    return {"name": "mine", "select": "weights", "score": score, "warmup": 0, "params": params}


def probabilities(log, run, step=0):
    return [arm.probability for arm in log.explain(run, step).arms]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("always:b", [0, 1, 0]),
        ("weights:a=0.9,b=0.1", [0.9, 0.1, 0]),
        ("weights: c = 0.25 , a = 0.75", [0.75, 0, 0.25]),
        ("weights:a=0.33,b=0.33,c=0.33", [1 / 3] * 3),
        (weighted(weight={"a": 9, "c": 1}), [0.9, 0, 0.1]),
        (weighted(weight={"default": 2, "arms": {"b": 4}}), [0.25, 0.5, 0.25]),
        (weighted(weight={"a": 1}) | {"explore": "0.3"}, [0.8, 0.1, 0.1]),
        (weighted("weight / sum(weight) + share", weight={"a": 3, "b": 1}, share=1), [1.75 / 4, 1.25 / 4, 1 / 4]),
    ],
)
def test_a_split_gives_its_probabilities_and_its_draws_in_simulated_and_live_runs(log, policy, expected):
    [simulated] = log.run(experiment(policy, arms=ARMS), seed=5)
    live = log.start("shop", policy=policy, arms=ARMS, wait=600, seed=5)
    live.reward_many({each.key: each.arm == "b" for each in live.decide_many(150)})
    live.decide_many(150)
    draws = [oracles.uniform(5, 0, 0, 0, step, 0) for step in range(300)]
    actions = [(draw >= expected[0]) + (draw >= expected[0] + expected[1]) for draw in draws]
    for run in (simulated, live):
        pulls = log.events(run)
        assert pulls.action.tolist() == actions
        assert pulls.propensity == pytest.approx([expected[action] for action in actions])
        assert probabilities(log, run, 299) == pytest.approx(expected)
    assert log.audit().findings == []


def test_the_commands_take_a_split(log, run_cli):
    run_cli("run", "--bernoulli", "0.1,0.5", "--policy", "weights:0=0.9,1=0.1", "--policy", "always:1", "--horizon", 99)
    assert [run.regret for run in log.runs()][1] == 0
    run_cli("start", "shop", "--policy", "weights:a=0.9,b=0.1", "--arms", "a,b", "--wait", "1d", "--seed", 1)
    made = json.loads(run_cli("decide", "shop", "--count", 100, "--json").stdout)
    assert {(each["arm"], each["propensity"]) for each in made} == {("a", 0.9), ("b", 0.1)}
    assert "in proportion" in run_cli("explain", "shop", 0).stdout
    beside = json.loads(run_cli("explain", "shop", 0, "--policy", "always:b", "--json").stdout)["other"]
    assert beside["chosen"] == "b"
    run_cli("audit", "shop", "--policy", "weights:a=0.9,b=0.1")
    verdict = json.loads(run_cli("audit", "shop", "--policy", "always:a", "--json", status=3).stdout)
    assert verdict["disallowed"] == sum(each["arm"] == "b" for each in made)
    assert "always:c" in run_cli("arms", "shop", "--add", "c", "--policy", "always:c").stdout
    assert json.loads(run_cli("decide", "shop", "--json").stdout)["arm"] == "c"
    run_cli("audit")


def test_an_import_that_was_split_otherwise_fails_the_audit_against_a_split(log):
    log.import_data({"arm": (["a"] * 9 + ["b"]) * 300, "reward": [0] * 3000}, name="theirs")
    assert log.audit(policy="weights:a=0.9,b=0.1").ok
    assert [finding.kind for finding in log.audit(policy="weights:a=0.5,b=0.5").findings] == ["fit"]


def test_the_arms_on_offer_share_the_weight_of_the_others_and_a_new_arm_gets_none(log):
    run = log.start("shop", policy="weights:a=0.5,b=0.4,c=0.1", arms=ARMS, wait=None)
    assert probabilities(log, run, run.decide(exclude=["a"]).step) == pytest.approx([0, 0.8, 0.2])
    run.change(add=["d"], retire=["b"])
    log.close()
    assert probabilities(log, "shop", log.live("shop").decide().step) == pytest.approx([5 / 6, 0, 1 / 6, 0])
    assert log.audit().findings == []


def test_a_split_that_has_no_arm_on_offer_is_refused_and_the_run_goes_on(log):
    run = log.start("shop", policy="always:a", arms=ARMS, wait=None)
    for call in (lambda: run.decide(exclude=["a"]), lambda: run.change(retire=["a"])):
        with pytest.raises(banditlog.BanditlogError):
            call()
    assert (run.decide().step, log.find(run).events) == (0, 1)


@pytest.mark.parametrize("policy", ["always:z", "weights:a=0.5,z=0.5", weighted(weight={"a": 1, "z": 1})])
def test_a_split_that_names_an_unknown_arm_is_refused_everywhere(log, policy):
    run = log.start("shop", policy="uniform", arms=ARMS, wait=None)
    run.decide()
    for call in (
        lambda: log.run(experiment(policy, arms=ARMS)),
        lambda: log.start("next", policy=policy, arms=ARMS, wait=None),
        lambda: run.change(policy=policy),
        lambda: log.audit(run, policy=policy),
        lambda: log.explain(run, 0, policy=policy),
    ):
        with pytest.raises(banditlog.BanditlogError, match="'z'") as refusal:
            call()
        assert refusal.value.code == "unknown-arm"
    assert [each.events for each in log.runs()] == [1]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("always:", "name the arm"),
        ("weights:", "arm=probability"),
        ("weights:a=90,b=10", "arm=probability"),
        ("weights:a=nan,b=1", "arm=probability"),
        ("weights:a=-0.1,b=1.1", "arm=probability"),
        ("weights:a=0.5,b=0.4", "add up to 0.9"),
        ("weights:a=0.5,a=0.5", "twice"),
        ("weights: a=0.5,a=0.5", "twice"),
        (weighted(weight={"a": -1, "b": 2}), "'a'"),
        (weighted(weight={"a": 0}), "mine"),
        (weighted(weight={"a": "x"}), "number"),
        (weighted(weight={"min": 0, "arms": {"a": -1}}), "weight"),
        (weighted(weight={"a": 1}) | {"warmup": "weight"}, "one for each"),
        (weighted(weight={"a": 1}) | {"explore": "weight"}, "explore"),
    ],
)
def test_a_bad_split_is_refused_and_makes_no_log(log, policy, message):
    with pytest.raises(banditlog.BanditlogError, match=message):
        log.start("shop", policy=policy, arms=ARMS, wait=None)
    assert not log.path.exists()


def test_a_built_in_policy_takes_a_param_by_arm(log):
    policy = {"use": "gaussian-thompson", "params": {"prior_mean": {"b": 3}}}
    run = log.start("shop", policy=policy, arms=ARMS, wait=None)
    assert [arm.posterior[0] for arm in log.explain(run, run.decide().step).arms] == pytest.approx([0, 3, 0])
    assert "b=3" in log.find(run).policy and log.audit().findings == []


def test_params_by_arm_follow_the_names_from_a_file_through_a_snapshot(log, tmp_path):
    (path := tmp_path / "margin.toml").write_text(
        'score = "price * mean"\n[params]\nprice = { c = 1, a = 10, b = 2 }\n'
    )
    run = log.start("shop", policy="uniform", arms=ARMS, wait=None, seed=1)
    run.change(policy=path)
    run.reward_many({each.key: 0.5 for each in run.decide_many(2100)})
    log.close()
    made = log.live("shop").decide()
    assert [arm.score for arm in log.explain("shop", made.step).arms] == [5, 1, 0.5]
    assert log.audit().findings == []


def test_splits_that_differ_are_different_runs(log):
    runs = log.run(experiment("weights:0=0.9,1=0.1", "weights:0=0.1,1=0.9"))
    assert runs[0].digest != runs[1].digest
    log.start("shop", policy="weights:a=0.9,b=0.1", arms=ARMS, wait=None)
    log.start("shop", policy="weights:b=0.1,a=0.9", arms=ARMS, wait=None)
    with pytest.raises(banditlog.BanditlogError, match="differs in policy"):
        log.start("shop", policy="weights:a=0.1,b=0.9", arms=ARMS, wait=None)
