import math

import numpy as np
import pytest

from tests.samples import experiment


def their_log(choose, seed, pulls=3000, means=(0.3, 0.5, 0.6)):
    """Another program's run: its own order of warm-up, and means updated the usual inexact way."""
    luck, n, mean, arms, rewards = np.random.default_rng(seed), np.zeros(3), np.zeros(3), [], []
    for step in range(pulls):
        arm = [2, 0, 1][step] if step < 3 else choose(luck, n, mean)
        reward = int(luck.random() < means[arm])
        n[arm] += 1
        mean[arm] += (reward - mean[arm]) / n[arm]
        arms.append(arm)
        rewards.append(reward)
    return {"arm": arms, "reward": rewards}


def greedy(epsilon):
    def choose(luck, n, mean):
        return int(
            luck.integers(3) if luck.random() < epsilon else luck.choice(np.flatnonzero(mean > mean.max() - 1e-12))
        )

    return choose


def test_the_count_and_the_first_disallowed_decision_are_those_of_a_plain_loop(log):
    log.run(experiment("moss", horizon=5000))
    pulls, n, total, wrong = log.events(1), [0] * 3, [0] * 3, []
    for step, (action, reward) in enumerate(zip(pulls.action, pulls.reward, strict=True)):
        scores = (
            [s / c + math.sqrt(2 * math.log(step) / c) for s, c in zip(total, n, strict=True)] if step >= 3 else None
        )
        if scores and scores[action] < max(scores):
            wrong.append((step, scores[action], max(scores)))
        n[action] += 1
        total[action] += reward
    report = log.audit(1, policy="ucb1")
    step, logged, best = wrong[0]
    assert (report.ok, report.disallowed, report.findings[0].step) == (False, len(wrong), step)
    assert f"{logged:.9g}" in report.findings[0].message and f"{best:.9g}" in report.findings[0].message
    assert log.audit(1, policy="moss").ok


def test_another_programs_warm_up_and_rounding_are_allowed(log):
    def ucb1(luck, n, mean):
        return int(np.argmax(mean + np.sqrt(2 * np.log(n.sum()) / n)))

    log.import_data(their_log(ucb1, 0), name="theirs")
    assert log.audit("theirs", policy="ucb1").ok
    report = log.audit("theirs", policy="moss")
    assert not report.ok and "in batches" in report.notes[0]


def test_choices_are_tested_against_a_random_policy(log):
    for seed in range(15):
        log.import_data(their_log(greedy(0.2), seed), name=f"seed-{seed}")
    assert log.audit(policy="epsilon-greedy:epsilon=0.2").ok
    for policy in ("epsilon-greedy:epsilon=0.05", "epsilon-greedy:epsilon=0.4", "uniform", "softmax:tau=0.5"):
        assert [finding.kind for finding in log.audit(policy=policy).findings] == ["fit"] * 15


@pytest.mark.parametrize(
    ("made", "other", "count", "first"), [("moss", "ucb1", 199_318, 26), ("ucb1", "moss", 13_198, 4)]
)
def test_the_published_runs_agree_with_their_own_policy_only(log, public_logs, made, other, count, first):
    log.import_data(public_logs / "reference-runs" / f"{made}.csv.gz")
    assert log.audit(1, policy=made).ok
    report = log.audit(1, policy=other)
    assert (report.disallowed, report.findings[0].step) == (count, first)
