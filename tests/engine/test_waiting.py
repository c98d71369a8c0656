"""Simulated random delays, waits and unreported failures. BANDITLOG_EVIDENCE=1 runs the regrets at full size."""

import json
import math
import os

import numpy as np
import pytest

import banditlog
from tests import oracles
from tests.live.ageing_oracle import DECISION, DEFAULT, REWARD, Ledger, before_each_decision, events_of, probe
from tests.samples import experiment

FULL = bool(os.environ.get("BANDITLOG_EVIDENCE"))
DELAYS = 4  # the stream of a repetition that they come from
CLICKS = {"delay": {"exponential": 12}, "wait": 40, "report": "successes"}
ENVIRONMENTS = {
    "random delays": {"delay": {"exponential": 7.5}},
    "a wait that cuts some off": {"delay": {"exponential": 30}, "wait": 40},
    "clicks": CLICKS,
    "clicks in batches": CLICKS | {"batch": 16},
    "clicks at once": {"wait": 1, "report": "successes"},
    "a delay just within the wait": {"delay": 4, "wait": 5},
    "a delay as long as the wait": {"delay": 5, "wait": 5},
    "a wait beyond the horizon": CLICKS | {"wait": 1000},
}


def digests(runs):
    return [run.digest for run in runs]


def expected_events(paid, seed, repetition, delay=0, wait=math.inf, report="all", batch=1):
    """Kind, step and reward of each event, where the decision at each step earns `paid[step]`."""
    horizon, arrivals = len(paid), []
    for step, reward in enumerate(paid):
        kind, after = REWARD, delay
        if isinstance(delay, dict):
            chance = oracles.uniform(seed, 0, repetition, DELAYS, step)
            after = math.floor(-math.log(1 - chance) * delay["exponential"] + 0.5)
        if after >= wait or (report == "successes" and not reward):
            kind, after, reward = DEFAULT, wait, 0
        arrivals.append((min(step + 1 + after, horizon), step, kind, reward))
    ordered = [(step, 1, (DECISION, step, None)) for step in range(horizon)]
    for due, step, kind, reward in sorted(arrivals):
        ordered.append((math.ceil(due / batch) * batch, 0, (kind, step, reward)))
    return [event for *_, event in sorted(ordered, key=lambda each: each[:2])]


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_rewards_and_defaults_arrive_in_the_order_that_the_delays_give(log, name):
    """A uniform policy pulls the same arms whenever rewards come, so a prompt run tells what each pull earns."""
    prompt = log.run(experiment("uniform", name="prompt"), seed=3, repetitions=2)
    late = log.run(experiment("uniform", **ENVIRONMENTS[name]), seed=3, repetitions=2)
    for repetition in range(2):
        expected = expected_events(log.events(prompt[repetition]).reward, 3, repetition, **ENVIRONMENTS[name])
        assert [(each["kind"], each["step"], each["reward"]) for each in events_of(log, late[repetition])] == expected
        counted = dict(event[1:] for event in expected if event[0] != DECISION)
        assert log.events(late[repetition]).reward.tolist() == [counted[step] for step in range(300)]
    assert digests(late)[0] != digests(late)[1] and log.audit().findings == []


@pytest.mark.parametrize("fold", [{}, {"window": 15}, {"discount": 0.9}], ids=["plain", "window", "discount"])
@pytest.mark.parametrize("name", ["clicks", "clicks in batches", "a wait that cuts some off"])
def test_a_simulated_policy_sees_what_the_rule_of_live_runs_says(log, name, fold):
    environment = ENVIRONMENTS[name]
    [run] = log.run(experiment(probe(fold=fold), horizon=200, **environment))
    ledger, batch = Ledger(environment["wait"]), environment.get("batch", 1)
    for event in before_each_decision(ledger, events_of(log, run), lambda _: ledger.steps // batch * batch):
        seen = ledger.seen(3, **fold)
        weights = [1 + arm["mean"] for arm in seen]
        assert event["propensity"] == pytest.approx(weights[event["action"]] / sum(weights))
        if event["step"] in (77, 199):
            assert [arm.seen for arm in log.explain(run, event["step"]).arms] == [pytest.approx(arm) for arm in seen]
            means = [arm.mean for arm in log.state(run, event["step"])]
            assert means == pytest.approx([arm["mean"] for arm in ledger.seen(3)])


@pytest.mark.parametrize("late", [{}, {"delay": 9}, {"batch": 25}], ids=["at once", "delayed", "in waves"])
def test_a_wait_changes_no_decision_where_every_outcome_is_reported_in_order(log, late):
    policies = ["thompson", "ucb1", "exp3", "sliding-window-ucb:window=30", "discounted-thompson"]
    plain = log.run(experiment(*policies, name="plain", **late))
    waiting = log.run(experiment(*policies, wait=100, **late))
    differing = [
        first.policy
        for first, second in zip(plain, waiting, strict=True)
        if log.events(first).action.tolist() != log.events(second).action.tolist()
    ]
    assert differing == []


def test_every_built_in_policy_runs_on_clicks_alone(log):
    names = [policy.name for policy in banditlog.policies()]
    rare = CLICKS | {"probabilities": [0.0, 0.03, 0.2]}
    runs = log.run(experiment(*names, horizon=400, **rare), repetitions=5, keep="digests")
    assert len(runs) == 5 * len(names)
    assert all(run.status == "finished" and math.isfinite(run.regret + run.reward) for run in runs)
    assert log.audit().findings == []


def test_digests_do_not_depend_on_grouping_threads_or_what_is_kept(log, tmp_path):
    spec = experiment("exp3", "sliding-window-ucb:window=30", "discounted-ucb", horizon=2300, **CLICKS, batch=3)
    together = log.run(spec, repetitions=4, keep="digests", jobs=2)
    with banditlog.Log(tmp_path / "singly.db") as singly:
        for repetitions in range(1, 5):
            stored = singly.run(spec, repetitions=repetitions, keep="pulls", jobs=1)
        assert digests(stored) == digests(together) and len(set(digests(stored))) == 12
        for light, whole in zip(together[3::4], stored[3::4], strict=True):
            np.testing.assert_equal(log.events(light).columns, singly.events(whole).columns)
            assert log.state(light) == singly.state(whole) and log.state(light, 2200) == singly.state(whole, 2200)
            assert log.explain(light, 2250).arms == singly.explain(whole, 2250).arms
            assert singly.explain(whole, 2250).ok
        assert log.audit().findings == singly.audit().findings == []


@pytest.mark.parametrize("keep", ["pulls", "digests"])
def test_a_run_that_is_interrupted_with_rewards_on_their_way_resumes_to_the_same_digest(log, tmp_path, keep):
    def interrupt(done, total):
        raise KeyboardInterrupt

    environment = {"delay": {"exponential": 900}, "wait": 5000, "report": "successes"}
    spec = experiment("sliding-window-ucb", horizon=45_000, **environment)
    with pytest.raises(KeyboardInterrupt):
        log.run(spec, progress=interrupt)
    begun = log.find(1)
    assert 0 < begun.pulls < 45_000 and log.audit().findings == []
    assert np.isnan(log.events(1, tail=3000).reward).sum() > 1000 and sum(arm.pending for arm in log.state(1)) > 1000
    with banditlog.Log(tmp_path / "whole.db") as whole:
        assert digests(log.resume(keep=keep)) == digests(whole.run(spec, keep="digests"))
    assert log.explain(1, begun.pulls).ok and log.audit().findings == []


def test_the_commands_read_a_run_from_a_file_with_a_wait(run_cli, tmp_path):
    (tmp_path / "clicks.toml").write_text(
        'horizon = 500\npolicies = ["thompson"]\n[environment]\nkind = "bernoulli"\nprobabilities = [0.1, 0.4]\n'
        'delay = { exponential = 12 }\nwait = 40\nreport = "successes"\n'
    )
    run_cli("run", "clicks.toml")
    pulls = json.loads(run_cli("events", 1, "--json").stdout)
    state = json.loads(run_cli("state", 1, "--json").stdout)
    assert [arm["pending"] for arm in state] == [0, 0] and len(pulls) == 500
    assert sum(arm["n"] * arm["mean"] for arm in state) == pytest.approx(sum(pull["reward"] for pull in pulls))
    assert json.loads(run_cli("runs", "--json").stdout)[0]["reward"] == sum(pull["reward"] for pull in pulls) / 500
    for command in (("explain", 1, 250), ("replay", 1), ("audit", 1, "--policy", "thompson"), ("compare",)):
        run_cli(*command)


def test_an_edited_arrival_fails_the_audit(log, tamper):
    log.run(experiment("uniform", **CLICKS))
    tamper(log.path, "UPDATE events SET kind = 3 WHERE seq = (SELECT min(seq) FROM events WHERE kind = 4)")
    assert not log.audit().ok


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"report": "successes"}, "needs a wait"),
        ({"report": "clicks", "wait": 5}, "report"),
        ({"wait": 0}, "wait"),
        ({"wait": 2.5}, "wait"),
        ({"delay": {"exponential": -1}}, "exponential"),
        ({"delay": {"exponential": math.inf}}, "exponential"),
        ({"delay": {"poisson": 5}}, "poisson"),
        ({"delay": {}}, "exponential"),
    ],
)
def test_a_bad_delay_or_wait_is_refused_by_name(log, keys, message):
    with pytest.raises(banditlog.SpecError, match=message):
        log.run(experiment(**keys))


@pytest.mark.parametrize(
    ("wait", "mean_delay", "batch", "least"),
    [(9600, 50, 1, 38), (9600, 2500, 1, 55), (960, 50, 1, 38), (9600, 50, 2400, 50)],
)
def test_thompsons_regret_on_clicks_alone_is_near_that_of_the_best_way_to_count(log, wait, mean_delay, batch, least):
    """`least` is the lowest mean regret of four ways: as rewards arrive, after the wait, pending as 0, and by age."""
    environment = {"delay": {"exponential": mean_delay}, "wait": wait, "report": "successes", "batch": batch}
    spec = experiment("thompson", horizon=30_000, probabilities=[0.03, 0.04, 0.05], **environment)
    log.run(spec, repetitions=1000 if FULL else 120, keep="digests")
    [standing] = log.compare()
    print(f"regret {standing.regret:.1f} ({standing.low:.1f} to {standing.high:.1f}), {standing.regret / least:.2f}")
    assert standing.regret <= 1.3 * least
