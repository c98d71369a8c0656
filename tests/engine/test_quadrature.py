import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from banditlog import choose, fold, initial_state, load_experiment, load_policy, probabilities
from banditlog.compiling.decorators import compiled
from banditlog.engine.cursor import RunCursor
from banditlog.engine.quadrature import best_probabilities, quadrature_for
from banditlog.engine.running_quadrature import running_quadrature_for
from banditlog.engine.simulation import Simulation
from banditlog.events import EVENT, Events, Kind
from banditlog.spec.run import RunSpec
from tests import oracles

KNOWN = [
    ([3, 2, 1], [1, 1, 1], [1 / 2, 1 / 3, 1 / 6]),
    ([5, 6, 7], [7, 6, 5], [0.122576922, 0.287234821, 0.590188258]),
    ([500001, 6, 41], [500001, 6, 61], [0.488486986, 0.498854722, 0.012658291]),
]


@compiled
def _integrate(work, beta, scored, first, second):
    best_probabilities(work, beta, scored, first, second)


def answer(work, family, first, second):
    _integrate(work, family is stats.beta, np.ones(len(first)), np.array(first, float), np.array(second, float))
    return work.posteriors["best"].copy()


@pytest.fixture(scope="module", params=[quadrature_for, running_quadrature_for], ids=["fresh", "running"])
def ours(request):
    return lambda family, first, second: answer(request.param(len(first)), family, first, second)


def thompson_after(wins, losses):
    arms = range(len(wins))
    return fold(fold(initial_state("thompson", len(wins)), np.repeat(arms, wins), 1), np.repeat(arms, losses), 0)


@pytest.mark.parametrize(("first", "second", "known"), KNOWN)
def test_thompson_and_the_oracle_give_the_known_values(first, second, known):
    assert probabilities(thompson_after(np.subtract(first, 1), np.subtract(second, 1))) == pytest.approx(
        known, abs=2e-9
    )
    assert oracles.chance_of_best(stats.beta, first, second) == pytest.approx(known, abs=2e-9)


def test_quadrature_agrees_with_adaptive_integration(ours):
    first, second = np.array([0.5, 1.25, 7.5]), np.array([0.5, 0.75, 3.2])

    def others_below(u, arm):
        return np.delete(stats.beta.cdf(stats.beta.ppf(u, first[arm], second[arm]), first, second), arm).prod()

    expected = [integrate.quad(others_below, 0, 1, (arm,))[0] for arm in range(3)]
    assert ours(stats.beta, first, second) == pytest.approx(expected, abs=1e-8)


counts = st.floats(0, 6).map(lambda power: 10**power)


@settings(max_examples=60)
@given(st.lists(st.tuples(counts, st.floats(-3, 3)), min_size=1, max_size=5), st.floats(0, 1))
def test_close_beta_posteriors_of_any_counts_are_within_1e_8(ours, arms, centre):
    n, z = np.array(arms).T
    total = n * np.clip(centre + z / np.sqrt(n) / 2, 0, 1)
    expected = oracles.chance_of_best(stats.beta, 1 + total, 1 + n - total)
    assert ours(stats.beta, 1 + total, 1 + n - total) == pytest.approx(expected, abs=1e-8)


@pytest.mark.filterwarnings("ignore:.*Root finding")  # scipy's far quantiles only place the oracle's panels
@settings(max_examples=60)
@given(st.lists(st.tuples(*[st.just(0.5) | st.floats(0.5, 4)] * 2), min_size=2, max_size=4))
def test_fractional_beta_parameters_down_to_one_half_are_within_1e_6(ours, arms):
    first, second = zip(*arms, strict=True)
    assert ours(stats.beta, first, second) == pytest.approx(oracles.chance_of_best(stats.beta, first, second), abs=1e-6)


@pytest.mark.parametrize(("n", "error"), [(1e7, 1e-6), (1e8, 1e-6), (2e9, 1e-5)])
def test_very_large_counts_are_within_the_documented_error(ours, n, error):
    first, second = [0.3 * n, 0.3 * n + n**0.5 / 2, 3], [0.7 * n, 0.7 * n - n**0.5 / 2, 8]
    expected = oracles.chance_of_best(stats.beta, first, second)
    assert ours(stats.beta, first, second) == pytest.approx(expected, abs=error)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(-4, 3)), min_size=1, max_size=5))
def test_normal_posteriors_of_very_different_widths_are_within_1e_8(ours, arms):
    means, sds = np.array(arms)[:, 0], 10 ** np.array(arms)[:, 1]
    assert ours(stats.norm, means, sds) == pytest.approx(oracles.chance_of_best(stats.norm, means, sds), abs=1e-8)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (2.0**40, 1), (0, 1e90), (0, 1e-90)])
def test_two_normal_posteriors_give_the_closed_form_at_any_place_and_scale(ours, offset, unit):
    found = ours(stats.norm, offset + unit * np.array([0, 2]), unit * np.array([3, 4]))
    assert found == pytest.approx(stats.norm.cdf([-2 / 5, 2 / 5]), abs=1e-9)


@pytest.mark.parametrize("arms", [100, 10_000])
@pytest.mark.parametrize(
    ("family", "first", "second"), [(stats.beta, [1, 3, 20], [100, 50, 200]), (stats.norm, [0, 3, 1], [1, 0.5, 1])]
)
def test_many_arms_are_within_1e_9(ours, arms, family, first, second):
    copies = [arms, 1, 5]
    expected = np.repeat(oracles.chance_of_best(family, first, second, copies), copies)
    assert ours(family, np.repeat(first, copies), np.repeat(second, copies)) == pytest.approx(expected, abs=1e-9)


def test_a_hopeless_arm_keeps_a_propensity_of_1e_12():
    assert probabilities(thompson_after([0, 1000], [1000, 0])) == pytest.approx([1e-12, 1], rel=1e-9, abs=0)


def test_an_excluded_arm_takes_no_part_in_the_contest():
    state = thompson_after([2, 50, 1, 0], [0, 0, 0, 0])
    assert choose(state, exclude=[1]).probabilities == pytest.approx([1 / 2, 0, 1 / 3, 1 / 6], abs=1e-9)


@pytest.mark.parametrize(
    "policy",
    ["thompson", "thompson:explore=0.3", "gaussian-thompson", {"posterior": "beta(0.5 + total, 0.5 + n - total)"}],
    ids=str,
)
def test_the_engine_draws_each_arm_as_often_as_quadrature_says(policy):
    pulls = [(0, 1), (0, 0.5), (0, 0), (1, 0), (2, 1), (2, 0.75)]
    events = np.zeros(100_000, EVENT)
    events["kind"], events["step"], events["reward"] = Kind.DECISION, range(len(events)), np.nan
    events[: len(pulls)] = [(Kind.PULL, action, step, reward, 1) for step, (action, reward) in enumerate(pulls)]
    cursor = RunCursor(RunSpec("live", "draws", tuple("abcd"), (0, 1), load_policy(policy)))
    drawn = cursor.derive(Events(0, events)).verdicts["action"][len(pulls) :]
    expected = probabilities(fold(initial_state(policy, 4), *zip(*pulls, strict=True)))
    assert stats.chisquare(np.bincount(drawn), expected * len(drawn)).pvalue > 1e-4


def test_along_a_simulation_each_arm_is_pulled_as_often_as_its_probabilities_add_up_to():
    world = {"kind": "bernoulli", "probabilities": [0.45, 0.5, 0.55]}
    [spec] = load_experiment({"horizon": 20_000, "environment": world}, policies=["discounted-thompson"]).run_specs()
    events = Simulation(spec, [0]).advance(spec.events)[0]
    chances = RunCursor(spec).derive(Events(0, events), 3).probabilities
    surplus = np.bincount(events["action"]) - chances.sum(axis=0)
    assert (abs(surplus) < 4 * np.sqrt((chances * (1 - chances)).sum(axis=0))).all()


def wandering(family, arms, steps):
    """Posteriors as a run moves them: mostly one at a time, now and then all, and some arms are left out."""
    random = np.random.default_rng(0)
    n, total, means = np.zeros(arms), np.zeros(arms), random.random(arms)
    for _ in range(steps):
        arm, count = random.integers(arms), random.choice([1, 1, 1, 1, 1, 1, 300])
        n[arm] += count
        total[arm] += random.binomial(count, means[arm])
        if random.random() < 0.01:
            n, total = n * 0.01, total * 0.01
        scored = (random.random(arms) > 0.02) | (np.arange(arms) == arm)
        if family is stats.beta:
            yield 0.5 + total, (0.5 + n - total) * scored
        else:
            yield 1e6 + total / (n + 1), scored / np.sqrt(n + 1)


@pytest.mark.parametrize(("arms", "steps"), [(1, 50), (2, 2000), (10, 2000), (20_000, 4)])
@pytest.mark.parametrize("family", [stats.beta, stats.norm], ids=["beta", "normal"])
def test_a_running_answer_has_the_same_bits_whatever_was_asked_before(family, arms, steps):
    running = running_quadrature_for(arms)
    for first, second in wandering(family, arms, steps):
        found = answer(running, family, first, second)
        assert np.array_equal(found, answer(running_quadrature_for(arms), family, first, second))
        error = 1e-6 if family is stats.beta else 1e-8
        assert abs(found - answer(quadrature_for(arms), family, first, second)).max() < error


@pytest.mark.parametrize("policy", ["thompson", "gaussian-thompson", "discounted-thompson", "scale-free-thompson"])
def test_a_simulations_propensities_are_the_same_however_it_is_read(log, policy):
    log.run(
        {"horizon": 6000, "environment": {"kind": "bernoulli", "probabilities": [0.1, 0.3, 0.32]}}, policies=[policy]
    )
    whole = log.events(1).propensity
    assert np.array_equal(log.events(1, tail=1234).propensity, whole[-1234:])
    assert whole[5000] in [arm.probability for arm in log.explain(1, 5000).arms]
