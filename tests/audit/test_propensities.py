from contextlib import closing

import numpy as np
import pytest

from banditlog.audit.propensities import check_propensities
from banditlog.store.connection import Store


@pytest.fixture
def check(log):
    def checked(source, **options):
        run = log.import_data(source, **options).run
        with closing(Store(log.path)) as store:
            return check_propensities(store, run)

    return checked


def drawn(probabilities, seed=0):
    """The columns of an honest logger that has these probabilities in each row."""
    arm = (np.random.default_rng(seed).random((len(probabilities), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    return {"arm": arm, "reward": 0 * arm, "propensity": probabilities[np.arange(len(arm)), arm]}


@pytest.mark.parametrize("arms", [2, 3, 20])
def test_honest_loggers_raise_no_alarm(check, arms):
    for seed in range(8):
        probabilities = np.random.default_rng(seed).dirichlet([0.05 * 2**seed] * arms, 2000)
        assert check(drawn(probabilities, 100 + seed), name=f"seed{seed}") is None


@pytest.mark.parametrize(
    "rows",
    [[[1, 0], [0, 1], [0, 1]], [[1, 0, 0], [0, 0, 1]], [[0.5, 0.5, 0, 0], [0, 0, 0.9, 0.1]], [[1, 0], [0.2, 0.8]]],
)
def test_a_logger_that_gives_some_arms_no_chance_is_honest(check, rows):
    assert check(drawn(np.tile(rows, (3000, 1)))) is None


def test_rounded_propensities_pass(check):
    columns = drawn(np.full((100_000, 7), 1 / 7))
    assert check(columns | {"propensity": columns["propensity"].round(2)}) is None


def test_a_file_sorted_by_arm_passes(check):
    columns = drawn(np.tile([0.2, 0.3, 0.5], (5000, 1)))
    assert check({name: column[columns["arm"].argsort()] for name, column in columns.items()}) is None


@pytest.mark.parametrize("between", [(0.1, 0.1), (0.4, 0.4), (0.8, 0.8), (0.95, 0.95), (0.1, 0.9), (0.5, 0.9)])
def test_the_probability_of_arm_one_read_as_that_of_the_chosen_arm_is_flagged(check, between):
    one = np.random.default_rng(1).uniform(*between, 3000)
    step, message = check(drawn(np.column_stack([1 - one, one])) | {"propensity": one})
    assert step < 3000
    assert "probability of one arm" in message
    assert "1 of 1,000" in message


def test_a_bandit_that_logs_one_over_k_is_flagged_soon_after_it_begins_to_favour_an_arm(check):
    columns = drawn(np.repeat([[0.25] * 4, [0.1, 0.1, 0.7, 0.1]], 2000, axis=0))
    step, message = check(columns | {"propensity": np.full(4000, 0.25)})
    assert 2000 < step < 2400
    assert f"arm '2' was chosen {(columns['arm'] == 2).sum() / 1000:.3g} times as often" in message


def test_propensities_that_are_all_too_small_are_flagged_even_where_each_arm_is_rare(check):
    columns = drawn(np.full((500, 200), 1 / 200))
    assert "times as often" in check(columns | {"propensity": columns["propensity"] / 1.5})[1]


def test_missing_propensities_are_not_a_finding(check):
    assert check({"arm": [0, 1, 1], "reward": [0, 1, 0]}) is None


@pytest.mark.parametrize("name", ["men-random.csv", "men-thompson.csv"])
def test_real_traffic_raises_no_alarm(check, public_logs, name):
    assert (
        check(public_logs / "open-bandit" / name, arm="item_id", reward="click", propensity="propensity_score") is None
    )


def test_rounding_is_named_only_where_it_could_explain_the_misfit(check):
    columns = drawn(np.full((20_000, 30), 1 / 30))
    assert (
        "Rounding is a likely cause: they have only 2 decimal(s)" in check(columns | {"propensity": [0.03] * 20_000})[1]
    )
    for wrong in (0.0301234, 0.005):
        assert "Rounding" not in check(columns | {"propensity": [wrong] * 20_000})[1]
