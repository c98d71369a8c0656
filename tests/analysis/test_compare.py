import numpy as np
import pytest
from scipy import stats

from tests.samples import experiment


def test_the_figures_are_those_of_the_pulls(log):
    made = log.run(experiment("uniform", "ucb1"), repetitions=12)
    actions = np.array([log.events(run).action for run in made]).reshape(2, 12, -1)
    uniform, ucb1 = (0.6 - np.array([0.2, 0.5, 0.6]))[actions].sum(axis=2)
    leader, other = log.compare()
    assert (leader.policy, leader.repetitions, leader.regret) == ("ucb1", 12, pytest.approx(ucb1.mean()))
    assert (other.low, other.high) == pytest.approx(stats.ttest_1samp(uniform, 0).confidence_interval())
    assert (other.difference_low, other.difference_high) == pytest.approx(
        stats.ttest_rel(uniform, ucb1).confidence_interval()
    )
    assert (other.sd, other.median, other.worst) == pytest.approx(
        (uniform.std(ddof=1), np.median(uniform), uniform.max())
    )
    assert (other.worst_run, other.best_share) == (1 + uniform.argmax(), pytest.approx((actions[0] == 2).mean()))


def test_one_repetition_gets_no_interval(log):
    log.run(experiment("uniform", "ucb1"))
    assert {(row.low, row.high, row.sd, row.difference_low) for row in log.compare()} == {(None,) * 4}


@pytest.mark.parametrize("other", [{"horizon": 301}, {"probabilities": [0.1, 0.2, 0.3]}, {"delay": 1}, {"name": "b"}])
def test_runs_with_other_settings_are_never_pooled(log, other):
    log.run(experiment(), repetitions=3)
    log.run(experiment(**other), repetitions=2)
    assert [row.repetitions for row in log.compare()] == [2]
    assert [row.repetitions for row in log.compare(1)] == [3]


def test_more_repetitions_or_policies_extend_a_study_and_no_run_counts_twice(log):
    log.run(experiment("ucb1", "ucb1"), repetitions=3)
    log.run(experiment("ucb1"), repetitions=5)
    log.run(experiment("uniform"), repetitions=2)
    assert len(log.runs()) == 7
    assert [(row.policy, row.repetitions) for row in log.compare("trial")] == [("ucb1", 5), ("uniform", 2)]


def test_two_formulas_under_one_name_stay_apart(log):
    for score in ("mean", "-mean"):
        log.run(experiment({"name": "mine", "score": score}))
    assert sorted(row.policy for row in log.compare()) == ["mine (run 1)", "mine (run 2)"]
