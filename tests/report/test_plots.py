import subprocess
import sys
import tracemalloc
from collections import Counter
from io import BytesIO
from itertools import accumulate, combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from scipy import stats

from banditlog import BanditlogError, Log
from banditlog.cli import pictures
from banditlog.report import plots, series

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
MEANS = [0.2, 0.5, 0.8]


def experiment(name="trial", policies=("ucb1", "uniform"), horizon=1200, **environment):
    world = {"kind": "bernoulli", "probabilities": MEANS} | environment
    return {"name": name, "horizon": horizon, "environment": world, "policies": [{"use": each} for each in policies]}


def line(figure, label):
    [found] = [each for axes in figure.axes for each in axes.lines if each.get_label() == label]
    return np.asarray(found.get_xdata()), np.asarray(found.get_ydata())


def bars(figure, label):
    [found] = [each for axes in figure.axes for each in axes.collections if each.get_label() == label]
    return [path.vertices[:, 1].max() for path in found.get_paths()]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def remarks(figure):
    return " ".join(text.get_text() for text in figure.texts).replace("\n", " ")


def rows(log, run):
    return log.sql("select action, reward from pulls where run = ? order by step", [run])


@pytest.mark.parametrize("late", [{}, {"delay": 7, "batch": 3}])
def test_a_single_run_is_drawn_finely_from_its_own_rows(log, late):
    log.run(experiment(**late))
    pulls = rows(log, 1)
    steps, reward = line(figure := log.plot(), "ucb1")
    assert len(steps) > 400 and (steps[0], steps[-1]) == (1, 1200)
    assert reward == pytest.approx(np.array(list(accumulate(row["reward"] for row in pulls)))[steps - 1] / steps)
    assert line(figure, "best arm's mean")[1] == pytest.approx(0.8)
    steps, regret = line(log.plot(kind="regret"), "ucb1")
    assert regret == pytest.approx(np.array(list(accumulate(0.8 - MEANS[row["action"]] for row in pulls)))[steps - 1])
    steps, best = line(log.plot(kind="best"), "ucb1")
    assert best == pytest.approx(
        np.array(list(accumulate(int(row["action"] == 2) for row in pulls)))[steps - 1] / steps
    )


def test_a_band_is_students_interval_over_repetitions_however_they_are_batched(log, monkeypatch):
    monkeypatch.setattr(series, "BATCH", 700)
    made = log.run(experiment(policies=["ucb1"]), repetitions=9)
    regrets = np.array([list(accumulate(0.8 - MEANS[row["action"]] for row in rows(log, run.run))) for run in made])
    steps, mean = line(figure := log.plot(kind="regret"), "ucb1")
    assert mean == pytest.approx(regrets.mean(axis=0)[steps - 1])
    x, y = figure.axes[0].collections[0].get_paths()[0].vertices.T
    for step in steps[steps > 100]:
        expected = stats.ttest_1samp(regrets[:, step - 1], 0).confidence_interval()
        assert (y[x == step].min(), y[x == step].max()) == pytest.approx(tuple(expected), rel=1e-4)


def test_bars_are_the_mean_pulls_of_each_arm(log):
    made = log.run(experiment(), repetitions=3)
    counts = Counter(row["action"] for run in made[:3] for row in rows(log, run.run))
    assert bars(log.plot(kind="pulls"), "ucb1") == pytest.approx([counts[arm] / 3 for arm in range(3)])


def test_arms_drawn_anew_in_each_repetition_are_not_averaged(log):
    log.run(experiment(probabilities={"uniform": [0, 1]}, arms=3), repetitions=3)
    counts = Counter(row["action"] for row in rows(log, 1))
    assert bars(figure := log.plot(kind="pulls"), "ucb1") == [counts[arm] for arm in range(3)]
    assert "The first run of each policy." in remarks(figure)


def test_the_area_of_an_arms_share_is_its_pulls(log):
    made = log.run(experiment(policies=["ucb1"]), repetitions=2)
    counts = Counter(row["action"] for run in made for row in rows(log, run.run))
    for arm, layer in enumerate(log.plot(kind="share").axes[0].collections):
        x, y = layer.get_paths()[0].vertices.T
        assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(counts.pop(arm) / 2)
    assert not counts


def test_means_stand_in_the_intervals_of_the_state_beside_the_truth(log):
    log.run(experiment(policies=["ucb1"]))
    figure, state = log.plot(kind="means"), log.state(1)
    sql = "select avg(reward) as mean from pulls group by action order by action"
    assert line(figure, "ucb1")[1] == pytest.approx([row["mean"] for row in log.sql(sql)])
    intervals, truth = (each.get_segments() for each in figure.axes[0].collections[:2])
    assert [tuple(each[:, 1]) for each in intervals] == [(arm.low, arm.high) for arm in state]
    assert [each[0, 1] for each in truth] == MEANS


def test_the_reference_line_follows_a_drifting_best_arm(log):
    log.run(experiment(changes=[{"at": 600, "probabilities": [0.4, 0.1, 0.1]}]))
    steps, ceiling = line(log.plot(), "best arm's mean")
    assert ceiling == pytest.approx([(0.8 * min(step, 600) + 0.4 * max(step - 600, 0)) / step for step in steps])


def test_a_run_that_kept_only_its_digest_gives_the_same_picture(log, tmp_path):
    log.run(experiment())
    with Log(tmp_path / "light.db") as light:
        light.run(experiment(), keep="digests")
        for kind in ("reward", "share"):
            assert log.plot(kind=kind)._repr_png_() == light.plot(kind=kind)._repr_png_()


def test_a_live_curve_leaves_out_overrides_and_rewards_that_have_not_come(log):
    run = log.start("shop", policy="uniform", arms=["a", "b"], wait=None)
    run.decide_many(["0", "1", "2"])
    run.decide("forced", force="a")
    run.change(add=["c"])
    run.decide("4", exclude=["a", "b"])
    run.reward_many([("4", 0.5), ("forced", 1), ("2", 0), ("1", 1)])
    np.testing.assert_array_equal(line(log.plot(), "shop"), [[1, 2, 3, 4, 5], [np.nan, 1, 0.5, 0.5, 0.5]])
    *first, added = bars(log.plot(kind="pulls"), "shop")
    assert (sum(first), added) == (3, 1)


def test_runs_with_different_arms_are_matched_by_name(log):
    log.import_data({"arm": ["a", "b", "b"], "reward": [1, 0, 1]}, name="one")
    log.import_data({"arm": ["b", "c", "c", "c"], "reward": [1, 0, 1, 1]}, name="two")
    figure = log.plot("one", "two", kind="pulls")
    assert [text.get_text() for text in figure.axes[0].get_xticklabels()] == ["a", "b", "c"]
    assert (bars(figure, "one"), bars(figure, "two")) == ([1, 2, 0], [0, 1, 3])


def test_the_default_is_the_latest_experiment_or_else_the_latest_run(log):
    log.import_data({"arm": ["a"], "reward": [1]}, name="old")
    log.import_data({"arm": ["b"], "reward": [1]}, name="new")
    assert legend(log.plot()) == ["new"]
    log.run(experiment("first", ["greedy"]))
    log.run(experiment("second", ["ucb1"]), repetitions=2)
    log.import_data({"arm": ["c"], "reward": [1]}, name="newest")
    assert legend(log.plot(kind="regret")) == ["ucb1"]
    assert legend(log.plot("first", kind="regret")) == ["greedy"]
    assert "Means of 2 runs" in remarks(log.plot("ucb1"))
    assert set(legend(log.plot(4, 5, kind="regret"))) == {"ucb1 (run 4)", "ucb1 (run 5)"}
    assert set(legend(log.plot("first", "second", kind="regret"))) == {"first/greedy", "second/ucb1"}


def test_memory_does_not_grow_with_the_length_of_a_run(log, monkeypatch):
    monkeypatch.setattr("banditlog.history.reader.MOST_KEPT", 0)
    peaks = []
    for horizon in (1000, 200_000, 1_000_000):  # the first one only loads the fonts
        [run] = log.run(experiment(policies=["uniform"], horizon=horizon), keep="digests", jobs=1)
        tracemalloc.start()
        steps, _ = line(log.plot(run), "uniform")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert 400 <= len(steps) <= 600
    assert peaks[2] < 1.2 * peaks[1]


def assert_legible(figure):
    """No two names overlap, and none leaves the picture."""
    FigureCanvasAgg(figure).draw()
    texts = [*figure.texts, *(text for each in figure.legends for text in each.get_texts())]
    texts += [axes.title for axes in figure.axes]
    texts += [text for axes in figure.axes if axes.get_xlabel() == "arm" for text in axes.get_xticklabels()]
    boxes = [(text.get_text(), text.get_window_extent().padded(-1.5)) for text in texts if text.get_text()]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for _, box in boxes)
    assert not [(one, other) for (one, a), (other, b) in combinations(boxes, 2) if a.overlaps(b)]
    return [name for name, _ in boxes]


def test_eighty_arms_and_twenty_policies_stay_legible(log):
    arms = [f"banner-{arm}" for arm in range(80)]
    policies = [f"epsilon-greedy:epsilon={share / 100}" for share in range(11, 31)]
    spec = experiment(horizon=300, probabilities=np.linspace(0, 1, 80).tolist(), arms=arms)
    log.run(spec, policies=policies, repetitions=2, keep="digests")
    assert {*arms, *policies} <= set(assert_legible(log.plot(kind="pulls")))
    assert "71 other arms" in assert_legible(log.plot(kind="share"))
    assert set(policies) <= set(assert_legible(figure := log.plot(kind="regret", width=4)))
    assert len({(each.get_color(), each.get_marker()) for each in figure.axes[0].lines}) == 20
    assert_legible(figure := log.plot(1, kind="means", width=4))
    assert "Of 80 arms, these are the 36 most pulled." in remarks(figure)


def test_past_the_room_for_policies_the_best_are_drawn_and_the_picture_says_so(log):
    log.run(experiment(horizon=100), policies=[f"epsilon-greedy:epsilon={share / 30}" for share in range(30)])
    figure, regrets = log.plot(kind="regret"), {row.policy: row.regret for row in log.compare()}
    assert sorted(regrets[name] for name in legend(figure)) == sorted(regrets.values())[:28]
    assert "Of 30 policies, these are the 28 with the least regret." in remarks(figure)


@pytest.mark.parametrize("kind", ["pulls", "share", "means"])
def test_names_stay_text(log, tmp_path, hostile, kind):
    log.import_data({"arm": hostile, "reward": [1] * len(hostile)}, name="_$\\oops$")
    figure = log.plot(kind=kind, out=tmp_path / "plot.svg")
    shown = {text.get_text(): text for text in figure.findobj(Text)}
    with_the_run = [words for words in shown if "_$\\oops$" in words]
    assert with_the_run and not any(shown[name].get_parse_math() for name in [*hostile, *with_the_run])
    tags = {element.tag.split("}")[1] for element in ElementTree.parse(tmp_path / "plot.svg").iter()}
    assert "path" in tags and not tags & {"script", "img"}


def test_names_that_are_long_or_that_no_font_has_can_still_be_told_apart(log):
    arms = ["x" * 99 + "1" + "x" * 99, "x" * 99 + "2" + "x" * 99, "\U0010fffd", "\u202eab", "\N{SCRIPT SMALL G}"]
    log.start("shop", policy="uniform", arms=arms, wait=None).decide()
    names = assert_legible(figure := log.plot(kind="pulls"))
    assert {"\\U0010fffd", "\\u202eab", "\N{SCRIPT SMALL G}"} <= set(names)
    assert len({text.get_text() for text in figure.axes[0].get_xticklabels()}) == 5


@pytest.mark.parametrize("kind", [kind for kind in plots.KINDS if kind != "contexts"])  # which needs features
def test_every_kind_draws_one_pull_and_logarithmic_axes(log, kind):
    policies = ["ucb1"] if kind == "difference" else ["ucb1", "uniform"]
    log.run(experiment(policies=policies, horizon=1, probabilities=[1.0] * (2 if kind == "difference" else 1)))
    log.plot(kind=kind).savefig(BytesIO(), dpi=20)
    log.run(experiment(policies=policies, horizon=50), repetitions=2)
    log_x, log_y = kind not in ("pulls", "means"), kind not in ("share", "difference")
    (figure := log.plot(kind=kind, log_x=log_x, log_y=log_y)).savefig(BytesIO(), dpi=20)
    assert {(axes.get_xscale() == "log", axes.get_yscale() == "log") for axes in figure.axes} == {(log_x, log_y)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shop", "--kind", "regret"], "run 1 is live, so its best arm is not known"),
        (["idle"], "run 2 has made no decision yet"),
        (["shoq"], "did you mean 'shop'"),
        (["shop", "--log-y"], "no value is above 0"),
        (["shop", "--kind", "pulls", "--log-x"], "only its y axis"),
        (["shop", "--width", "nan"], "width"),
        (["shop", "--out", "plot.gif"], "must end in .png or .svg or .pdf"),
        (["shop", "--out", "nowhere/plot.png"], "there is no folder nowhere"),
        (["shop", "--out", "banditlog.db"], "is the log itself"),
        (["shop", "--out", "link.png"], "is the log itself"),
    ],
)
def test_what_cannot_be_drawn_is_refused_and_the_old_file_stays(log, run_cli, tmp_path, arguments, message):
    log.start("shop", policy="uniform", arms=2, wait=None).decide()
    log.start("idle", policy="uniform", arms=2, wait=None)
    (tmp_path / "link.png").symlink_to(log.path)
    (tmp_path / "plot.png").write_text("old")
    out = [] if "--out" in arguments else ["--out", "plot.png"]
    assert message in run_cli("plot", *out, *arguments, status=1).stderr
    assert (tmp_path / "plot.png").read_text() == "old" and log.audit().ok


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(log, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    log.run(experiment(horizon=10))
    (tmp_path / "out").mkdir()
    (out := tmp_path / "out" / "plot.png").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(BanditlogError, match=r"plot\.png: No space left"):
        log.plot(out=out)
    assert [(path, path.read_text()) for path in out.parent.iterdir()] == [(out, "old")]


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")])
def test_the_suffix_chooses_the_format(log, run_cli, tmp_path, name, start):
    log.run(experiment(horizon=10))
    assert run_cli("plot", "--out", name).stdout == ""
    assert (tmp_path / name).read_bytes().startswith(start)


def test_the_command_offers_every_kind():
    assert list(pictures.KINDS) == list(plots.KINDS)


def test_plotting_touches_neither_pyplot_nor_matplotlibs_settings(log, tmp_path):
    log.run(experiment(horizon=10))
    script = (
        "import sys, banditlog, matplotlib; before = matplotlib.rcParams.copy()\n"
        "banditlog.Log(sys.argv[1]).plot(out=sys.argv[2])\n"
        "assert dict.__eq__(before, matplotlib.rcParams) and 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, log.path, tmp_path / "plot.svg"], check=True)
