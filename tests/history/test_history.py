import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import banditlog
from tests.samples import busy_live_run, experiment

HORIZON = 9000


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """The same simulations with their pulls kept and without, and a live run beside the first."""
    folder = tmp_path_factory.mktemp("history")
    with banditlog.Log(folder / "pulls.db") as kept, banditlog.Log(folder / "digests.db") as light:
        for log, keep in ((kept, "pulls"), (light, "digests")):
            log.run(experiment("softmax", horizon=HORIZON), keep=keep)
            log.run(experiment("exp3", name="late", horizon=HORIZON, delay=30, batch=7), keep=keep)
        busy_live_run(kept, waves=60)
        yield kept, light


@pytest.fixture(scope="module")
def viewed(logs):
    query = "SELECT step, arm, reward, propensity FROM pulls WHERE run = ? ORDER BY step"
    return {run: [tuple(row.values()) for row in logs[0].sql(query, [run])] for run in (1, 2, 3)}


def as_rows(pulls):
    columns = (pulls.step, pulls.arm, pulls.reward, pulls.propensity)
    return [tuple(None if cell != cell else cell for cell in row) for row in zip(*columns, strict=True)]


steps = st.integers(0, HORIZON + 5) | st.sampled_from([2047, 2048, 4095, 4096, 4097, HORIZON])
counts = st.none() | st.integers(0, 5000)


@given(st.integers(1, 3), st.booleans(), steps, st.none() | steps, st.sampled_from([None, 0, 1]), counts, counts)
def test_filters_select_what_plain_slicing_does(logs, viewed, run, one_arm, first, last, reward, limit, tail):
    last = None if last is None else max(first, last)
    arm = ["c" if run == 3 else "0"] * one_arm
    expected = viewed[run][first : None if last is None else last + 1]
    expected = [row for row in expected if (not arm or row[1] in arm) and reward in (None, row[2])]
    expected = (expected if tail is None else expected[max(0, len(expected) - tail) :])[:limit]
    for log in logs[: 1 if run == 3 else 2]:
        found = log.events(
            run, arm=arm, first=first, last=last, min_reward=reward, max_reward=reward, limit=limit, tail=tail
        )
        assert as_rows(found) == expected


@given(st.integers(1, 3), steps)
def test_the_state_at_a_step_is_the_rewards_before_its_decision(logs, run, step):
    kept = logs[0]
    step = min(step, kept.find(run).pulls)
    query = """SELECT action, count(*) AS n, avg(reward) AS mean FROM events
        WHERE run = :run AND reward NOT NULL AND action NOT NULL AND seq < ifnull(
            (SELECT seq FROM events WHERE run = :run AND kind <= 2 AND ifnull(step, seq) = :step), 1e9)
        GROUP BY action"""
    expected = {
        row["action"]: (row["n"], pytest.approx(row["mean"])) for row in kept.sql(query, {"run": run, "step": step})
    }
    for log in logs[: 1 if run == 3 else 2]:
        assert {action: (arm.n, arm.mean) for action, arm in enumerate(log.state(run, step)) if arm.n} == expected


@given(st.integers(1, 3), st.integers(0, 4800))
def test_an_explanation_gives_the_logged_arm_and_propensity(logs, viewed, run, step):
    _, arm, _, propensity = viewed[run][step]
    for log in logs[: 1 if run == 3 else 2]:
        found = log.explain(run, step)
        assert found.ok and found.chosen == arm
        assert sum(view.probability for view in found.arms) == pytest.approx(1)
        if propensity is not None:
            assert next(view for view in found.arms if view.arm == arm).probability == propensity


def test_a_simulated_posterior_gets_its_exact_propensities_when_read(log):
    log.run(experiment("thompson:explore=0.1", horizon=4200))
    assert log.sql("SELECT count(propensity) AS n FROM pulls") == [{"n": 0}]
    pulls = log.events(1)
    assert pulls.propensity[0] == pytest.approx(1 / 3)
    state = banditlog.fold(banditlog.initial_state("thompson:explore=0.1", 3), pulls.action[:4150], pulls.reward[:4150])
    assert log.events(1, first=4150).propensity[0] == banditlog.probabilities(state)[pulls.action[4150]]
    assert np.array_equal(log.events(1, first=4150).propensity, pulls.propensity[4150:])


def test_following_sees_each_decision_once_as_the_run_grows(log):
    run = log.start("shop", policy="uniform", arms=2, wait=None)
    run.decide_many(3)
    writer = threading.Timer(0.1, lambda: [run.decide() for _ in range(20)])
    writer.start()
    seen = [step for part in log.stream("shop", follow=True, limit=23) for step in part.step]
    writer.join()
    assert seen == list(range(23))


def test_runs_are_found_by_number_name_policy_or_filter(log):
    log.run(experiment("moss", "epsilon-greedy:epsilon=0.3"))
    log.run(experiment("moss", name="other"))
    assert [log.find(each).run for each in (2, "3", "trial/moss", "other", "epsilon-greedy:epsilon=0.3")] == [
        2,
        3,
        1,
        3,
        2,
    ]
    assert [run.run for run in log.runs(policy="epsilon-greedy")] == [2]
    assert [run.run for run in log.runs(experiment="trial", policy="moss")] == [1]
    for name, message in (
        ("moss", "any of runs 1, 3"),
        (9, "its runs are 1 to 3"),
        ("trial/mos", "did you mean 'trial/moss'"),
    ):
        with pytest.raises(banditlog.BanditlogError, match=message):
            log.find(name)
