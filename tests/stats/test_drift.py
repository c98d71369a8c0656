import numpy as np
import pytest

from banditlog.stats.drift import DriftTest

STEPS = np.arange(70_000)


def after(action, reward, arms=3):
    test = DriftTest(arms)
    test.add(action, reward)
    return test


def thompson_runs(draws, means, runs=200, steps=3000):
    wins, losses = np.ones((2, runs, len(means)))
    actions, rewards = np.zeros((runs, steps), int), np.zeros((runs, steps))
    for step in range(steps):
        actions[:, step] = action = draws.beta(wins, losses).argmax(axis=1)
        rewards[:, step] = reward = draws.random(runs) < np.take(means, action)
        wins[range(runs), action] += reward
        losses[range(runs), action] += 1 - reward
    return zip(actions, rewards, strict=True)


@pytest.mark.parametrize("means", [(0.02, 0.06, 0.1), (0.5, 0.5, 0.5)])
def test_constant_means_under_an_adaptive_policy_seldom_look_like_drift(means):
    chances = np.array([after(*run).chance() for run in thompson_runs(np.random.default_rng(0), means)])
    assert (chances < 0.05).mean() <= 0.05 and (chances < 0.001).sum() <= 1


def test_rare_large_rewards_do_not_look_like_drift():
    draws = np.random.default_rng(0)
    revenues = draws.lognormal(0, 2, (200, 5000)) * (draws.random((200, 5000)) < 0.02)
    assert not any(after(draws.integers(0, 3, 5000), revenue).drifts for revenue in revenues)


@pytest.mark.parametrize(
    "rate",
    [
        lambda action: 0.03 + 0.015 * (STEPS > 35_000),
        lambda action: 0.03 + 0.02 * STEPS / 70_000,
        lambda action: 0.03 + 0.03 * (abs(STEPS - 40_000) < 2000),
        lambda action: 0.03 + 0.012 * np.sin(STEPS / 1100),
        lambda action: 0.03 + 0.02 * (action == (STEPS > 35_000)),
    ],
    ids=["jump", "trend", "sale", "cycle", "swap"],
)
@pytest.mark.parametrize(("origin", "scale"), [(0, 1), (1e9, 0.001)])
def test_moving_means_are_found_on_any_scale(rate, origin, scale):
    draws = np.random.default_rng(0)
    action = draws.integers(0, 3, len(STEPS))
    assert after(action, origin + scale * (draws.random(len(STEPS)) < rate(action))).drifts


def test_a_shift_of_traffic_between_unequal_arms_is_no_drift():
    action = STEPS * 3 // len(STEPS)
    assert not after(action, 1.0 * (np.random.default_rng(0).random(len(STEPS)) < 0.1 + 0.4 * action)).drifts


def test_pieces_of_any_size_give_the_same_chance():
    draws = np.random.default_rng(0)
    action, reward = draws.integers(0, 3, 9000), draws.random(9000) + np.arange(9000) / 200_000
    reward[::7] = np.nan
    test = DriftTest(3)
    for rows in np.split(np.arange(9000), [0, 1, 700, 1025, 8000]):
        test.add(action[rows], reward[rows])
    assert test.chance() == pytest.approx(after(action, reward).chance()) and test.chance() < 1


def test_too_little_to_compare_is_no_drift():
    assert DriftTest(2).chance() == after(np.zeros(500, int), np.ones(500)).chance() == 1
