import json
import math
import tracemalloc

import numpy as np
import pytest

from banditlog.errors import BanditlogError
from tests.samples import experiment

MEANS = (0.3, 0.5, 0.6)


def late_log(choose, pulls=3000, batch=1, delay=0, seed=0, lost=0.0):
    """A plain logger that sees only the rewards it has learnt. Several decisions may share a second."""
    luck = np.random.default_rng(seed)
    times = (1_700_000_000 + luck.integers(0, 5, pulls).cumsum()).tolist()
    n, total, weighted, learnt = [0] * 3, [0] * 3, [0.0] * 3, 0
    arms, rewards, chances = [], [], []
    for step in range(pulls):
        while step % batch == 0 and learnt < step and times[learnt] + delay <= times[step]:
            if rewards[learnt] is not None:
                n[arms[learnt]] += 1
                total[arms[learnt]] += rewards[learnt]
                weighted[arms[learnt]] += rewards[learnt] / chances[learnt]
            learnt += 1
        arm, chance = choose(luck, n, total, weighted)
        arms.append(int(arm))
        chances.append(chance)
        rewards.append(None if luck.random() < lost else int(luck.random() < MEANS[arm]))
    return {"arm": arms, "reward": rewards, "time": times}


def thompson(luck, n, total, weighted):
    return np.argmax([luck.beta(1 + s, 1 + c - s) for s, c in zip(total, n, strict=True)]), 1


def ucb1(luck, n, total, weighted):
    scores = [s / c + math.sqrt(2 * math.log(sum(n)) / c) if c else math.inf for s, c in zip(total, n, strict=True)]
    return np.argmax(scores), 1


def epsilon_greedy(luck, n, total, weighted):
    if 0 in n:
        return n.index(0), 1
    means = np.divide(total, n)
    return luck.integers(3) if luck.random() < 0.2 else luck.choice(np.flatnonzero(means == means.max())), 1


def exp3(luck, n, total, weighted):
    weights = np.exp(0.1 * (np.array(weighted) - max(weighted)) / 3)
    chances = 0.9 * weights / weights.sum() + 0.1 / 3
    arm = luck.choice(3, p=chances)
    return arm, chances[arm]


@pytest.mark.parametrize("lag", [{"batch": 7}, {"batch": 1500}, {"delay": 45}, {"batch": 30, "delay": 100}])
def test_a_deterministic_logger_passes_with_just_its_own_lag(log, lag):
    log.import_data(late_log(ucb1, 20_000, lost=0.1, **lag))
    report = log.audit(policy="ucb1", **lag)
    assert (report.ok, report.checked, report.notes) == (True, 20_000, [])
    for name, value in lag.items():
        for wrong in (value - 1, value + 1):
            assert not log.audit(policy="ucb1", **lag | {name: wrong}).ok


def test_no_lag_at_all_gives_the_plain_audit(log):
    log.import_data(late_log(ucb1))
    plain = log.audit(policy="moss")
    assert plain.disallowed and log.audit(policy="moss", batch=1, delay=0) == plain


@pytest.mark.parametrize(
    ("choose", "policy"),
    [(thompson, "thompson"), (epsilon_greedy, "epsilon-greedy:epsilon=0.2"), (exp3, "exp3:gamma=0.1")],
)
@pytest.mark.parametrize("lag", [{"batch": 1000}, {"delay": 1800}])
def test_a_random_logger_passes_with_its_lag_and_as_its_own_policy_only(log, choose, policy, lag):
    log.import_data(late_log(choose, 6000, **lag))
    assert log.audit(policy=policy, **lag).ok
    assert not log.audit(policy=policy).ok
    assert not log.audit(policy="epsilon-greedy:epsilon=0.6", **lag).ok


@pytest.mark.parametrize("lag", [{"batch": 3}, {"delay": 20}])
def test_missing_propensities_are_the_policys_own_under_a_short_lag(log, lag):
    log.import_data(late_log(exp3, **lag))
    assert log.audit(policy="exp3:gamma=0.1", **lag).ok


def test_exclusions_stay_with_their_decisions(log, tmp_path):
    n, total, rows, luck = [0] * 3, [0] * 3, [], np.random.default_rng(0)
    for step in range(2000):
        for row in rows[-10:] if step % 10 == 0 else []:
            n[int(row["arm"])] += 1
            total[int(row["arm"])] += row["reward"]
        out = int(luck.integers(3))
        arm = max({0, 1, 2} - {out}, key=lambda arm: total[arm] / n[arm] if n[arm] else math.inf)
        rows.append({"arm": str(arm), "reward": luck.random(), "excluded": [str(out)]})
    (tmp_path / "offers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    log.import_data(tmp_path / "offers.jsonl")
    assert log.audit(policy="greedy", batch=10).ok


@pytest.mark.parametrize(
    ("choose", "policy", "lag", "option"),
    [
        (thompson, "thompson", {"batch": 1000}, "--batch 1000"),
        (ucb1, "ucb1", {"delay": 600}, "--delay 600"),
        (ucb1, "ucb1", {"batch": 10, "delay": 60}, "--batch 10 and --delay 60"),
    ],
)
def test_a_failure_names_a_lag_that_passes(log, run_cli, choose, policy, lag, option):
    log.import_data(late_log(choose, 5000, **lag))
    assert f"all its 5,000 decisions pass with {option}." in run_cli("audit", "--policy", policy, status=3).stderr
    run_cli("audit", "--policy", policy, *option.replace("and", "").split())


@pytest.mark.parametrize("policy", ["thompson", "ucb1", "epsilon-greedy:epsilon=0.05", "uniform"])
def test_a_failure_that_no_lag_explains_says_nothing_of_one(log, policy):
    log.import_data(late_log(epsilon_greedy, 5000))
    report = log.audit(policy=policy)
    assert (report.ok, report.notes) == (False, [])


def test_a_lag_under_which_warm_up_never_ends_is_remarked_on(log):
    log.import_data(late_log(thompson, 500))
    [note] = log.audit(policy="ucb1", batch=500).notes
    assert "500 of 500 decisions" in note


def test_a_delay_is_typed_like_a_waiting_time(log, run_cli):
    log.import_data(late_log(ucb1, delay=120))
    run_cli("audit", "--policy", "ucb1", "--delay", "2m")
    assert "such as 10m" in run_cli("audit", "--policy", "ucb1", "--delay", "never", status=2).stderr


def test_a_lag_that_cannot_apply_is_refused(log):
    log.run(experiment("ucb1", horizon=10))
    log.import_data({"arm": [0, 1], "reward": [0, 1]})
    for run, options, message in [
        (1, {"policy": "ucb1", "batch": 5}, "are for imported runs"),
        (2, {"batch": 5}, "name it with `policy`"),
        (2, {"policy": "ucb1", "delay": 5}, "step 0 has none"),
        (2, {"policy": "ucb1", "batch": 0}, "whole number"),
        (2, {"policy": "ucb1", "batch": 2.5}, "whole number"),
        (2, {"policy": "ucb1", "delay": -1}, "must be a number"),
        (2, {"policy": "ucb1", "delay": math.nan}, "must be a number"),
    ]:
        with pytest.raises(BanditlogError, match=message):
            log.audit(run, **options)


def test_memory_follows_the_lag_and_not_the_run(log):
    peaks = []
    for pulls in (40_000, 40_000, 200_000):  # the first also loads the compiled code
        run = log.import_data({"arm": np.arange(pulls) % 3, "reward": np.arange(pulls) % 2}).run
        tracemalloc.start()
        log.audit(run, policy="ucb1", batch=1000)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1_000_000  # holding every reward would take 5 MB more
