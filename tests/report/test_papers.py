"""Curves at each step, parameter studies, the lower bound, and drawing on the caller's axes."""

import math
import sqlite3

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from banditlog import BanditlogError, TamperedError
from banditlog.report import per_step
from tests.report.test_plots import legend, line, remarks
from tests.samples import experiment

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
TESTBED = {"kind": "gaussian", "arms": 10, "means": {"normal": [0, 1]}}


@pytest.mark.parametrize("late", [{}, {"delay": 7, "batch": 3}])
def test_each_step_is_the_mean_of_the_pulls_at_that_step(log, late, monkeypatch):
    monkeypatch.setattr(per_step, "BATCH", 500)
    swap = [{"at": 40, "probabilities": [0.9, 0.5, 0.6]}]
    made = log.run(experiment(horizon=100, changes=swap, **late), repetitions=9)
    pulls = [log.events(run) for run in made]
    rewards, actions = np.array([each.reward for each in pulls]), np.array([each.action for each in pulls])
    means = np.array([[0.2, 0.5, 0.6]] * 40 + [[0.9, 0.5, 0.6]] * 60)
    gaps = means.max(axis=1) - means[np.arange(100), actions]
    for kind, values in {"best": gaps == 0, "regret": gaps, "reward": rewards}.items():
        figure = log.plot(kind=kind, per_step=True)
        steps, drawn = line(figure, "ucb1")
        assert steps.tolist() == list(range(1, 101)) and drawn == pytest.approx(values.mean(axis=0))
    assert line(figure, "best arm's mean")[1][1:] == pytest.approx(means.max(axis=1))
    band = figure.axes[0].collections[0].get_paths()[0].vertices
    expected = stats.ttest_1samp(rewards[:, 0], 0).confidence_interval()
    assert sorted(set(band[band[:, 0] == 1, 1])) == pytest.approx(expected)


def test_ucb_has_its_spike_at_step_11_when_only_digests_are_kept(log):
    log.run({"name": "testbed", "environment": TESTBED}, policies="ucb", horizon=1000, repetitions=1000, keep="digests")
    steps, reward = line(log.plot(per_step=True), "ucb")
    assert steps[reward[:30].argmax()] == 11 and reward[10] == pytest.approx(1.11, abs=0.12)
    assert abs(reward[:10]).max() < 0.2 and reward[12:16].mean() < reward[10] - 0.15


def test_a_long_run_has_averages_over_stretches_and_says_so(log):
    [run] = log.run(experiment(horizon=2500), keep="digests")
    figure, rewards = log.plot(per_step=True), log.events(run).reward
    steps, drawn = line(figure, "ucb1")
    assert steps[-49:].tolist() == [start + 25.5 for start in range(50, 2500, 50)]
    assert drawn[-49:] == pytest.approx(rewards[50:].reshape(49, 50).mean(axis=1))
    assert drawn[:3] == pytest.approx([rewards[0], rewards[1], rewards[2:5].mean()])
    assert "stretch of up to 50 steps" in remarks(figure)


def test_steps_are_not_drawn_from_a_spec_that_does_not_give_the_digest(log):
    log.run(experiment(), repetitions=3, keep="digests")
    with sqlite3.connect(log.path) as connection:
        for (name,) in connection.execute("select name from sqlite_master where type = 'trigger'").fetchall():
            connection.execute(f"drop trigger {name}")
        connection.execute("update runs set digest = (select digest from runs where run = 1) where run = 2")
    connection.close()
    with pytest.raises(TamperedError, match="run 2"):
        log.plot(per_step=True)


def test_a_parameter_study_has_a_line_for_each_policy_along_its_own_param(log):
    grids = [{"use": "epsilon-greedy", "params": {"epsilon": [1, 0.01, 0.1]}}, "ucb:c=4", "ucb:c=0.5", "ucb1"]
    log.run(experiment(*grids, "greedy:initial=2", "greedy:initial=1"), repetitions=4)
    table = {row.policy: row for row in log.compare()}
    for kind, field in {"regret": "regret", "reward": "reward", "best": "best_share"}.items():
        figure = log.plot(kind=kind, against=["epsilon", "initial", "c"] if kind == "regret" else "epsilon, initial,c")
        assert legend(figure) == ["epsilon-greedy (epsilon)", "ucb (c)", "ucb1", "greedy (initial)"]
        values, drawn = line(figure, "ucb (c)")
        assert values.tolist() == [0.5, 4]
        assert drawn == pytest.approx([getattr(table[name], field) for name in ("ucb:c=0.5", "ucb:c=4")])
        assert line(figure, "ucb1")[1] == pytest.approx([getattr(table["ucb1"], field)] * 2)
    assert line(figure, "epsilon-greedy (epsilon)")[0].tolist() == [0.01, 0.1, 1]
    [bars] = log.plot("ucb", kind="regret", against="c").axes[0].collections
    assert bars.get_segments()[1][:, 1] == pytest.approx([table["ucb:c=4"].low, table["ucb:c=4"].high])


def test_a_grid_of_two_params_has_a_line_for_each_value_of_the_other(log):
    log.run(experiment({"use": "sliding-window-ucb", "params": {"window": [20, 40], "xi": [0.3, 2]}}))
    assert legend(log.plot(against="window")) == ["sliding-window-ucb:xi=0.3", "sliding-window-ucb:xi=2"]


@pytest.mark.parametrize(
    ("values", "log_x", "scale"),
    [
        ([0.01, 0.1, 1], None, "log"),
        ([0.01, 0.1, 1], False, "linear"),
        ([0, 0.01, 0.1, 1], None, "linear"),
        ([0.05, 0.3, 0.6, 0.9], None, "linear"),
        ([0.2, 0.4], True, "log"),
    ],
)
def test_the_axis_is_logarithmic_where_the_values_call_for_it(log, values, log_x, scale):
    log.run(experiment({"use": "epsilon-greedy", "params": {"epsilon": values}}))
    assert log.plot(against="epsilon", log_x=log_x).axes[0].get_xscale() == scale


def test_regret_against_the_horizon_joins_only_runs_that_are_otherwise_alike(log):
    log.run(experiment(horizon=200))
    log.run(experiment(horizon=50), seed=1)
    log.run(experiment(horizon=70, delay=1))
    log.run(experiment(horizon=100))
    figure = log.plot(kind="regret", against="horizon", lai_robbins=True)
    horizons, regrets = line(figure, "ucb1")
    assert (horizons.tolist(), regrets.tolist()) == ([100, 200], [log.find(4).regret, log.find(1).regret])
    low, high = line(figure, "Lai-Robbins bound")[1]
    assert high / low == pytest.approx(math.log(200) / math.log(100))


@pytest.mark.parametrize(
    ("environment", "constant"),
    [
        ({"kind": "bernoulli", "probabilities": [0.9, 0.8]}, 2.25210),
        ({"kind": "bernoulli", "probabilities": [0.4, 0.5, 0.6]}, 7.36562),
        ({"kind": "bernoulli", "probabilities": [0.1] + [0.05, 0.02, 0.01] * 3}, 17.44517),
        ({"kind": "bernoulli", "probabilities": [0, 0.5, 0.5]}, 0.5 / math.log(2)),
        ({"kind": "bernoulli", "probabilities": [1, 0.5]}, 0),
        ({"kind": "bernoulli", "probabilities": [0.5, 0.5 + 2**-40]}, 2**39),
        ({"kind": "binomial", "trials": 5, "probabilities": [0.9, 0.8]}, 2.25210),
        ({"kind": "gaussian", "means": [1, 0.5, 0, 0], "sd": [9, 1, 2, 0]}, 2 / 0.5 + 8 / 1),
    ],
)
def test_the_lai_robbins_line_is_its_constant_times_the_logarithm(log, environment, constant):
    log.run({"name": "trial", "horizon": 50, "environment": environment}, policies="uniform")
    steps, bound = line(log.plot(kind="regret", lai_robbins=True), "Lai-Robbins bound")
    assert steps[-1] == 50 and bound == pytest.approx(constant * np.log(steps), rel=1e-5)


@pytest.mark.parametrize(
    ("which", "options", "message"),
    [
        (["shop"], {"per_step": True}, "run 4 is live"),
        (["shop"], {"against": "c"}, "run 4 is live"),
        (["trial"], {"against": "epsilom"}, "epsilon"),
        (["trial"], {"against": "warmup"}, "more than one value of warmup"),
        (["trial"], {"against": ["horizon", "epsilon"]}, "no other name"),
        (["trial"], {"against": 3}, "list of one or more names"),
        (["trial"], {"against": "epsilon", "log_x": True}, "one value is 0"),
        (["trial"], {"against": "epsilon", "per_step": True}, "does not go with"),
        (["trial"], {"kind": "pulls", "per_step": True}, "reward, regret and best"),
        (["trial"], {"lai_robbins": True}, "regret"),
        (["drawn"], {"kind": "regret", "lai_robbins": True}, "neither drawn nor changing"),
        (["trial"], {"ax": "left"}, "Axes"),
        (["trial"], {"kind": "share", "ax": Figure().add_subplot()}, "one policy at a time"),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_its_cause(log, which, options, message):
    log.run(experiment({"use": "epsilon-greedy", "params": {"epsilon": [0, 0.5]}}))
    log.run(experiment(name="drawn", arms=3, probabilities={"uniform": [0, 1]}))
    log.start("shop", policy="uniform", arms=2, wait=None).decide()
    with pytest.raises(BanditlogError, match=message):
        log.plot(*which, **options)


@pytest.mark.parametrize("kind", ["reward", "regret", "best", "pulls", "share", "means", "difference"])
def test_a_plot_on_given_axes_leaves_the_rest_of_their_figure_alone(log, kind):
    log.run(experiment("uniform"))
    figure = Figure(figsize=(9, 3))
    left, right = figure.subplots(1, 2)
    assert log.plot(kind=kind, ax=right, title="Mine") is figure
    assert right.has_data() and right.get_title() == "Mine" and not left.has_data()
    assert (figure.axes, figure.legends, figure.texts, figure.get_figheight()) == ([left, right], [], [], 3)
    assert remarks(log.plot(kind=kind, title="Mine")).startswith("Mine")
