import json
import math

import numpy as np
import pytest
from scipy import optimize, special

import banditlog
from banditlog.stats import differences
from tests.analysis import false_winners
from tests.samples import experiment


def imported(log, action, reward, name="theirs", options=None, **columns):
    table = {"arm": np.array(list("abcd"))[action], "reward": reward * 1} | columns
    return log.import_data(table, name=name, **options or {}).run


def by_arm(conclusion):
    return {row.arm: row for row in conclusion.arms}


def plain_interval(rows, alpha, prior):
    """From (a was chosen, q, reward) of every row, by the manual's formulas. The first row only starts the guess."""
    h = y = np.zeros(0)
    for index, (is_a, q, reward) in enumerate(rows):
        if index and q is not None:
            guess = sum(row[2] for row in rows[:index]) / index
            h, y = np.append(h, q * (1 - q)), np.append(y, (is_a - q) * (reward - guess))
    stakes = 0.9 * 0.5 ** np.arange(12)

    def end(y):
        gains = np.log1p(np.outer(stakes, y)).sum(axis=1)
        won = lambda d: special.logsumexp(gains - stakes * h.sum() * d, b=prior / prior.sum()) + math.log(alpha)  # noqa: E731
        return optimize.brentq(won, -1e3, 1e3, xtol=1e-14)

    return y.sum() / h.sum(), end(y), -end(-y)


def test_every_arms_difference_is_that_of_the_formula(log):
    [run] = log.run(experiment("softmax:tau=0.3,warmup=0", horizon=900))
    pulls = log.events(run)
    chances = [[arm.probability for arm in log.explain(run, step).arms] for step in range(900)]
    found = by_arm(log.conclude(run, control="1"))
    for arm in (0, 2):
        rows = [
            (action == arm, p[arm] / (p[arm] + p[1]) if action in (arm, 1) else None, reward)
            for action, p, reward in zip(pulls.action, chances, pulls.reward, strict=True)
        ]
        row = found[str(arm)]
        expected = plain_interval(rows, 0.05 / 3, 1 / (1 + abs(np.arange(12) - 2)))
        assert (row.difference, row.low, row.high) == pytest.approx(expected, abs=1e-9)


def test_under_an_even_prior_the_bounds_are_the_known_ones(monkeypatch):
    step = np.arange(4000)
    is_a, reward = step % 2, (step % 10 == 1) | (step % 20 == 0)
    y = (is_a - 0.5) * (reward - (0.5 + np.cumsum(reward) - reward) / (step + 1))
    gains = np.log1p(np.multiply.outer(np.outer([1, -1], differences.STAKES), y)).sum(axis=-1)
    sums = differences.Differences(np.array([1000.0]), y.sum(keepdims=True), None, None, None, gains[np.newaxis])
    tuned = np.ravel(sums.guaranteed_bounds(1, 0.025))
    monkeypatch.setattr(differences, "PRIOR", np.ones(12))
    assert sums.estimate[0] == pytest.approx(0.100162, abs=1e-6)
    assert np.ravel(sums.guaranteed_bounds(1, 0.025)) == pytest.approx([0.060936, 0.140568], abs=1e-6)
    assert 0.060936 < tuned[0] < tuned[1] < 0.140568


def test_a_clear_winner_is_named_with_its_lead_and_lift(log, run_cli):
    step = np.arange(4000)
    imported(log, 1 - step % 2, (step % 10 == 1) | (step % 20 == 0), propensity=np.full(4000, 0.5))
    found = json.loads(run_cli("conclude", "theirs", "--control", "b", "--json").stdout)
    assert [found[key] for key in ("verdict", "winner", "control", "approximate")] == ["winner", "a", "b", False]
    row = found["arms"][0]
    assert 0.06 < row["low"] < row["difference"] == pytest.approx(0.1, abs=1e-3) and row["high"] < 0.141
    assert 0.5 < row["lift_low"] < row["lift"] == pytest.approx(1, abs=0.02) and row["lift_high"] < 1.8
    assert run_cli("conclude", "theirs").stdout.startswith("You can stop: the control, arm 'a', won, and pays 0.1 ")
    assert run_cli("conclude", "theirs", "--csv").stdout.splitlines()[1].startswith(",winner,a,a,False,a,2000,0.0")


def test_a_winner_must_beat_every_arm_in_use(log):
    run = log.start("shop", policy="uniform", arms=["a", "b", "c"], wait=None, seed=1)
    luck = np.random.default_rng(0)
    run.reward_many({each.key: luck.random() < (0.1, 0.5, 0.5)[each.action] for each in run.decide_many(3000)})
    found = log.conclude(run)
    assert (found.verdict, found.winner) == ("continue", None) and "beats the control" in found.message
    run.change(retire=["b"])
    assert log.conclude(run).winner == "c"
    run.change(retire=["a"])
    assert (log.conclude(run).winner, log.conclude(run).control) == ("c", "a")
    with pytest.raises(banditlog.BanditlogError, match="no arm in use beside the control"):
        log.conclude(run, control="c")


def play(run, count, rates):
    luck = np.random.default_rng(count)
    run.reward_many({each.key: luck.random() < rates[each.action] for each in run.decide_many(count)})


def test_a_retired_control_that_is_not_beaten_ends_the_forecast_and_both_ways_out_work(log):
    run, rates = log.start("shop", policy="uniform", arms=["a", "b", "c"], wait=None, seed=1), (0.3, 0.2, 0.4)
    play(run, 90, rates)
    run.change(retire=["a"])
    for count in 0, 3000:
        play(run, count, rates)
        found = log.conclude(run)
        assert (found.verdict, found.more_decisions) == ("continue", None)
        assert (
            found.message.startswith("Cannot tell: the control, arm 'a', is retired") and "`control`" in found.message
        )
    assert log.conclude(run, control="b").winner == "c"
    run.change(add=["a"])
    play(run, 9000, rates)
    assert log.conclude(run).winner == "c"


def test_a_retired_control_with_pending_decisions_is_not_given_up_yet(log):
    run = log.start("shop", policy="uniform", arms=["a", "b"], wait=3600, seed=1)
    run.decide_many(400)
    run.change(retire=["a"])
    found = log.conclude(run)
    assert found.message.startswith("Continue") and found.more_decisions is None
    assert "control is retired" in found.notes[0] and "`control`" not in found.notes[0]


def test_a_retired_control_that_is_beaten_holds_nothing_up(log):
    run = log.start("shop", policy="uniform", arms=["a", "b", "c", "d"], wait=None, seed=1)
    play(run, 2000, (0.1, 0.5, 0.51, 0.9))
    run.change(retire=["a", "d"])
    found = log.conclude(run)
    assert found.message.startswith("Continue") and "beats the control" in found.message
    assert "A retired arm cannot win, and need not be beaten: 'd'." in found.notes


def test_a_margin_ends_a_test_of_equal_arms(log):
    [run] = log.run(experiment("uniform", horizon=40_000, probabilities=[0.1, 0.1]))
    assert [log.conclude(run, margin=margin).verdict for margin in (None, 0.002, 0.02)] == [
        *("continue", "continue", "no difference")
    ]


def test_the_decisions_still_needed_are_about_those_that_it_takes(log):
    world = experiment("uniform", horizon=60_000, probabilities=[0.04, 0.05])
    log.run(world, repetitions=30, keep="digests")
    [prospect] = log.compare(conclude=True)
    early = [log.conclude(run) for run in log.run(world, horizon=6000, repetitions=30)]
    needed = np.median([6000 + (each.more_decisions or 0) for each in early])
    assert (prospect.concluded, prospect.wrong) == (1, 0) and prospect.median_step <= 20_000
    assert 0.5 < needed / prospect.median_step < 2 and not any(each.starving for each in early)


def test_thompson_is_said_to_starve_the_comparison_and_a_deterministic_live_run_is_not_concluded(log):
    for policy in ("thompson", "ucb1"):
        run = log.start(policy, policy=policy, arms=["a", "b"], wait=None, seed=1)
        for _ in range(60):
            run.reward_many({each.key: each.action * (each.step % 3 == 0) for each in run.decide_many(10)})
        found = log.conclude(run)
        assert (found.verdict, found.starving) == ("continue", True) and "top-two-thompson" in found.notes[0]


def test_a_deterministic_simulation_is_concluded_by_its_constant_means_unless_they_move(log):
    [steady] = log.run(experiment("ucb1", horizon=20_000, probabilities=[0.2, 0.6]))
    [moving] = log.run(experiment("ucb1", horizon=20_000, probabilities=[0.2, 0.6], walk=1e-5))
    found = log.conclude(steady)
    assert found.winner == "1" and found.arms[1].low < 0.4 < found.arms[1].high and "constant" in found.notes[0]
    assert log.conclude(moving).verdict == "continue"


def shifting(luck, count=40_000, lift=0.0):
    """Arm b gets most of the traffic only in the second half, when every arm pays twice as often."""
    late = np.arange(count) >= count // 2
    chances = np.where(late[:, np.newaxis], [0.1, 0.8, 0.1], [0.8, 0.1, 0.1])
    action = (luck.random(count)[:, np.newaxis] > chances.cumsum(axis=1)).sum(axis=1)
    return action, luck.random(count) < np.where(late, 0.06, 0.03) + lift * (action == 2)


def test_without_probabilities_arms_are_compared_within_blocks(log):
    luck = np.random.default_rng(0)
    equal, better = (log.conclude(imported(log, *shifting(luck, lift=lift), f"lift {lift}")) for lift in (0, 0.03))
    assert equal.verdict == "continue" and equal.approximate and equal.arms[1].low < 0 < equal.arms[1].high
    assert better.winner == "c" and better.arms[2].low < 0.03 < better.arms[2].high
    assert "approximate" in better.notes[0]


@pytest.mark.parametrize("order", ["arm", "reward", "arm within day"])
def test_a_sorted_file_gives_what_the_shuffled_one_does(log, order):
    luck = np.random.default_rng(0)
    action, day = luck.integers(2, size=20_000), np.arange(20_000) // 2000
    reward = luck.random(20_000) < 0.1 + 0.04 * action
    rows = np.lexsort({"arm": [action], "reward": [reward], "arm within day": [action, day]}[order])
    dates = {"time": np.datetime64("2030-01-01") + day[rows]} if "day" in order else {}
    dates["options"] = {} if dates else {"propensity": "0.5"}
    shuffled, sorted_ = imported(log, action, reward), imported(log, action[rows], reward[rows], "sorted", **dates)
    expected, found = log.conclude(shuffled), log.conclude(sorted_)
    assert found.winner == expected.winner == "b"
    assert found.arms[1].low == pytest.approx(expected.arms[1].low, abs=0.002)
    assert log.state(sorted_)[1].p_best > 0.999 and log.state(sorted_)[1].low is not None


def test_arms_that_never_ran_together_are_not_compared(log):
    action = np.repeat([0, 1], 5000)
    reward = np.random.default_rng(0).random(10_000) < 0.1 + 0.1 * action
    run = imported(log, action, reward, time=np.datetime64("2030-01-01") + np.arange(10_000) // 1000)
    found, arms = log.conclude(run), log.state(run)
    assert (found.verdict, found.arms[1].difference, found.starving) == ("continue", None, False)
    assert "'a' is no longer played" in found.notes[0]
    assert [(arm.low, round(arm.p_best, 2)) for arm in arms] == [(None, 0.5)] * 2


def test_propensities_that_do_not_fit_are_not_used(log):
    luck = np.random.default_rng(0)
    action = (luck.random(20_000) < 0.8) * 1
    found = log.conclude(imported(log, action, luck.random(20_000) < 0.3, propensity=np.full(20_000, 0.5)))
    assert found.verdict == "continue" and "do not fit" in found.notes[-1]


def test_revenue_gives_the_same_answer_in_any_unit_and_under_any_loose_cap(log):
    luck = np.random.default_rng(0)
    action = luck.integers(2, size=60_000)
    revenue = luck.lognormal(3, 1, 60_000) * (luck.random(60_000) < 0.05 + 0.025 * action)
    halves, found = {"propensity": np.full(60_000, 0.5)}, []
    for factor, cap in ((1, None), (1000, None), (1, 5000), (1, 1e6)):
        options = {"reward_range": (0, cap)} if cap else {}
        conclusion = log.conclude(imported(log, action, revenue * factor, f"x{factor}-{cap}", options, **halves))
        assert conclusion.winner == "b" and conclusion.approximate and "approximate" in conclusion.notes[0]
        found.append((conclusion.arms[1].low / factor, conclusion.arms[1].lift_high))
    assert found == [pytest.approx(found[0])] * 4
    few = log.conclude(imported(log, action[:300], revenue[:300], "few"))
    assert few.arms[1].low is None and any("30 rewards" in note for note in few.notes)


def test_each_group_gets_its_own_answer(log, run_cli):
    luck = np.random.default_rng(0)
    action, abroad = luck.integers(2, size=(2, 6000))
    reward = luck.random(6000) < np.where(action == abroad, 0.4, 0.2)
    imported(log, action, reward, country=np.where(abroad, "SE", "NO"), propensity=np.full(6000, 0.5))
    found = json.loads(run_cli("conclude", "theirs", "--by", "country", "--json").stdout)
    assert [(each["group"], each["winner"]) for each in found] == [("NO", "a"), ("SE", "b")]
    states = json.loads(run_cli("state", "theirs", "--by", "country", "--json").stdout)
    assert [(arm["group"], arm["arm"], round(arm["p_best"])) for arm in states] == [
        *(("NO", "a", 1), ("NO", "b", 0), ("SE", "a", 0), ("SE", "b", 1))
    ]
    assert states[3]["mean"] == pytest.approx(reward[(action == 1) & (abroad == 1)].mean())
    for command in ("state", "conclude"):
        assert "country = SE" in run_cli(command, "theirs", "--by", "country").stdout
        assert "did you mean 'country'" in run_cli(command, "theirs", "--by", "county", status=1).stderr


def test_decisions_from_the_first_pending_one_on_are_left_out(log):
    run = log.start("shop", policy="uniform", arms=2, wait=3600, seed=1)
    assert (log.conclude(run).verdict, log.conclude(run).decisions) == ("continue", 0)
    made = run.decide_many(2000)
    run.reward_many({each.key: 1 for each in made if each.action or each.step < 10})
    found = log.conclude(run)
    assert found.verdict == "continue" and found.decisions < 30 and "left out" in found.notes[-1]


def test_the_intervals_of_difference_and_lift_cover_the_truth_under_a_moving_allocation(log):
    world = experiment("softmax:tau=0.05", horizon=4000, probabilities=[0.1, 0.2, 0.15])
    rows = [log.conclude(run).arms[1] for run in log.run(world, repetitions=60, keep="digests")]
    assert np.mean([row.low < 0.1 < row.high for row in rows]) >= 0.95
    assert np.mean([row.lift_low < 1 < (row.lift_high or math.inf) for row in rows]) >= 0.95


def test_compare_counts_a_winner_among_equal_arms_and_a_false_no_difference_as_wrong(log, run_cli, monkeypatch):
    log.run(experiment("uniform", horizon=2000, probabilities=[0.5, 0.5]), repetitions=10)
    monkeypatch.setattr("banditlog.analysis.conclude.ALPHA", 1.999)
    [row] = json.loads(run_cli("compare", "--conclude", "--json").stdout)
    assert row["concluded"] == row["wrong"] > 0 and row["median_step"] <= 2000 and "regret" in row
    monkeypatch.setattr("banditlog.analysis.conclude.ALPHA", 0.05)
    [found] = log.compare(conclude=True, margin=0.2)
    assert (found.concluded, found.wrong) == (1, 0)
    assert "--conclude" in run_cli("compare", "--margin", 0.1, status=2).stderr


@pytest.mark.parametrize("base_rate", ["jump to 6%", "weekly cycle"])
def test_equal_arms_under_thompson_get_no_winner_when_the_base_rate_moves(log, base_rate):
    wrong, sure, disjoint = false_winners.equal_arms(log, "thompson:explore=0.1", base_rate, runs=12)
    assert wrong <= 1 / 12 and sure <= 2 / 12 and disjoint == 0


@pytest.mark.parametrize("case", false_winners.REVENUES)
def test_revenue_of_equal_means_and_unequal_shapes_gets_no_winner(case):
    assert false_winners.false_revenue_winners(case, runs=40, decisions=100_000, looks=20) <= 0.05


def test_the_report_of_an_import_leads_with_the_conclusion_and_its_plot(log, tmp_path):
    run = imported(log, *shifting(np.random.default_rng(0), lift=0.03))
    page = log.report(tmp_path / "page.html", run, control="b").path.read_text()
    places = [page.index(text) for text in ("You can stop: arm &#39;c&#39; won", "Difference from the", "<h2>Arms")]
    assert places == sorted(places)
    figure, last = log.plot(run, kind="difference", control="b"), by_arm(log.conclude(run, control="b"))
    ends = {line.get_label(): line.get_ydata()[-1] for line in figure.axes[0].lines}
    assert (ends["a"], ends["c"]) == pytest.approx((last["a"].difference, last["c"].difference))


@pytest.mark.parametrize(("rates", "control_is_tied"), [([0.1, 0.3, 0.3], False), ([0.3, 0.1, 0.3], True)])
def test_a_margin_ends_a_test_whose_leaders_are_tied(log, rates, control_is_tied):
    [run, *_] = log.run(experiment("uniform", horizon=30_000, probabilities=rates), repetitions=5, keep="digests")
    assert [log.conclude(run, margin=margin).verdict for margin in (None, 0.005)] == ["continue"] * 2
    found = log.conclude(run, margin=0.05)
    assert (found.verdict, found.winner, rates[int(found.leader)]) == ("no difference", None, 0.3)
    assert "no arm beats" in found.message and ("more per decision" in found.message) != control_is_tied
    [prospect] = log.compare(conclude=True, margin=0.05)
    assert (prospect.concluded, prospect.wrong) == (1, 0)


@pytest.mark.parametrize("control", ["a", "b"])
def test_a_winner_inside_the_margin_is_remarked_on(log, control):
    step = np.arange(4000)
    run = imported(log, step % 2, (step % 10 == 1) | (step % 20 == 0), propensity=np.full(4000, 0.5))
    notes = [log.conclude(run, control=control, margin=margin).notes for margin in (0.09, 0.11, 0.2)]
    assert notes == [
        [],
        ["The winner's lead over arm 'a' is probably less than the margin of 0.11."],
        ["The winner's lead over arm 'a' is less than the margin of 0.2."],
    ]


def test_the_difference_plot_has_the_leader_however_wide_its_interval(log):
    luck = np.random.default_rng(0)
    action = np.r_[np.tile(np.arange(6), 2000), [6] * 8]
    reward = np.r_[luck.random(12_000) < 0.3, [1, 1, 1, 1, 1, 0, 0, 0]]
    order = luck.permutation(len(action))
    run = log.import_data({"arm": action[order], "reward": reward[order]}).run
    found = log.conclude(run)
    assert found.leader == "6" == min(found.arms, key=lambda arm: arm.low).arm
    assert "arm 6" in [line.get_label() for line in log.plot(run, kind="difference").axes[0].lines]


def test_the_difference_plot_has_the_arm_that_the_leader_has_yet_to_beat(log):
    luck = np.random.default_rng(0)
    action = luck.permutation(np.r_[np.tile(np.arange(7), 2000), [7] * 8])
    reward = luck.random(len(action)) < np.array([0.3, 0.6, 0.3, 0.3, 0.3, 0.3, 0.3, 0])[action]
    run = log.import_data({"arm": action, "reward": reward * 1}).run
    found = log.conclude(run)
    assert "not yet shown to beat arm '7'" in found.message
    assert {"arm 1", "arm 7"} <= {line.get_label() for line in log.plot(run, kind="difference").axes[0].lines}


def test_a_lift_that_could_be_anything_has_no_interval_and_equal_sums_differ_by_zero(log, run_cli):
    imported(log, np.arange(20) % 2, np.arange(20) < 4, "few", propensity=np.full(20, 0.5))
    assert "or more" not in run_cli("conclude", "few").stdout
    equal = imported(log, np.arange(6) % 2, np.array([0.1, 0.3, 0.7, 0.2, 0.3, 0.6]))
    assert (log.conclude(equal).arms[1].difference, log.conclude(equal).arms[1].lift) == (0, 0)


def test_the_command_line_names_its_flags_in_a_conclusion_and_in_a_report(log, run_cli, tmp_path):
    imported(log, np.arange(400) % 2, np.where(np.arange(400) % 7, np.nan, 1))
    run_cli("report", "theirs", "--out", tmp_path / "page.html")
    run_cli("plot", "theirs", "--kind", "means", "--out", tmp_path / "means.svg")
    for text in (run_cli("conclude", "theirs").stdout, (tmp_path / "page.html").read_text()):
        assert "--default-reward 0" in text and "default_reward" not in text
    assert "default_reward" not in (tmp_path / "means.svg").read_text()


def test_an_imported_arm_that_is_called_control_is_the_control(log):
    run = log.import_data({"arm": ["blue", "Control"] * 50, "reward": [1, 0] * 50}).run
    assert (log.conclude(run).control, log.conclude(run, control="blue").control) == ("Control", "blue")
    with pytest.raises(banditlog.BanditlogError, match="one percentage point"):
        log.conclude(run, margin=1)


def test_a_handful_of_decisions_give_no_interval_of_the_lift_and_no_advice_on_the_policy(log):
    run = log.start("young", policy="uniform", arms=["a", "b"], wait=86_400, seed=1)
    run.reward(run.decide().key, 1)
    run.decide_many(50)
    assert not log.conclude(run).starving
    run = log.start("lucky", policy="thompson", arms=["a", "b"], wait=None, seed=1)
    for _ in range(2):
        run.reward(run.decide().key, 1)
    assert (log.conclude(run).arms[1].lift_low, log.conclude(run).arms[1].lift_high) == (None, None)


def test_only_arms_in_use_are_said_to_need_more_rewards(log):
    run = log.start("shop", policy="uniform", arms=["a", "b", "c"], wait=None, reward_range=(0, 1000), seed=1)
    run.reward_many({each.key: 0 if each.arm == "c" else 1 + at % 3 for at, each in enumerate(run.decide_many(300))})
    assert "arm 'c' has 0" in " ".join(log.conclude(run).notes)
    run.change(retire=["c"])
    assert "An interval needs" not in " ".join(log.conclude(run).notes)
