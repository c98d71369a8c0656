import math

import numba
import numpy as np
import pytest
from numpy.polynomial import legendre

import banditlog
from banditlog.engine.special import angle_of, gauss_legendre, log_gamma, sin_and_cos
from tests.samples import experiment


@numba.njit
def special_values(angle, share, x):
    return *sin_and_cos(angle), angle_of(share), log_gamma(x)


def test_the_special_functions_agree_with_the_c_library():
    luck = np.random.default_rng(0)
    angles = [0, 1e-9, math.pi / 4, math.pi / 2, *luck.uniform(0, math.pi / 2, 2000)]
    shares = [0, 1e-12, 0.5, 1, *luck.random(2000)]
    for angle, share, x in zip(angles, shares, np.geomspace(0.5, 1e10, len(angles)), strict=True):
        sin, cos, arc, gamma = special_values(float(angle), float(share), x)
        assert (sin, cos) == pytest.approx((math.sin(angle), math.cos(angle)), rel=5e-16, abs=0)
        assert arc == pytest.approx(math.atan2(math.sqrt(share), math.sqrt(1 - share)), rel=2e-15, abs=0)
        assert gamma == pytest.approx(math.lgamma(x), rel=1e-15, abs=2e-14)


def test_the_rule_is_gauss_and_legendres_and_integrates_from_each_node():
    points, weights, tails = gauss_legendre(24)
    nodes, right_weights = legendre.leggauss(24)
    np.testing.assert_allclose([points, weights], [(nodes + 1) / 2, right_weights / 2], rtol=0, atol=2e-15)
    for power in (0, 1, 7, 23):
        np.testing.assert_allclose(points**power @ tails, (1 - points ** (power + 1)) / (power + 1), rtol=0, atol=1e-14)


def test_top_two_splits_two_arms_evenly_and_gives_a_clear_leader_half(log):
    [two] = log.run(experiment("top-two-thompson", horizon=3000, probabilities=[0.1, 0.9]))
    np.testing.assert_allclose(log.events(two).propensity, 0.5, rtol=0, atol=1e-9)
    state = banditlog.fold(banditlog.initial_state("top-two-thompson", 3), [0, 1, 2] * 500, [1, 0, 0] * 500)
    np.testing.assert_allclose(banditlog.probabilities(state), [0.5, 0.25, 0.25])
    assert banditlog.probabilities(state, exclude=[0, 1]).tolist() == [0, 0, 1]


def test_explain_shows_the_chances_that_a_score_reads(log):
    [run] = log.run(experiment("top-two-thompson"))
    found = log.explain(run, 200)
    assert found.ok and found.terms["posterior"].startswith("beta(") and log.audit().ok
    assert sum(arm.seen["p_best"] for arm in found.arms) == pytest.approx(1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"posterior": "beta(1 + p_best, 1)"}, "cannot depend on p_best"),
        ({"posterior": "beta(1, x)", "terms": {"x": "1 + sum(p_best)"}}, "cannot depend on p_best"),
        ({"posterior": "beta(n, 1)"}, r"gives \(0, 1\) for arm '0'"),
        ({}, "unknown name 'p_best'"),
    ],
)
def test_p_best_needs_a_valid_posterior_that_does_not_read_it(keys, message):
    with pytest.raises(banditlog.BanditlogError, match=message):
        banditlog.check_policy({"select": "weights", "score": "p_best"} | keys)


def test_a_users_own_p_best_hides_the_built_in_one():
    policy = {"select": "weights", "posterior": "beta(p_best, 1)", "score": "p_best + n", "params": {"p_best": 1}}
    state = banditlog.fold(banditlog.initial_state(policy, 2), [0, 0], [1, 1])
    assert banditlog.probabilities(state).tolist() == [0.75, 0.25]
