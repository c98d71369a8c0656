"""A table of totals is scored as the same log is with a row for each decision."""

import time
from collections import defaultdict

import numpy as np
import pytest

from banditlog import BanditlogError
from tests.imported_runs import append_file, write_import

MEANS = np.array([0.05, 0.1, 0.2])
EXACT = ("estimate", "ips", "snips", "ess", "logged", "mean_weight", "scored", "method", "constant_means")
LIKELY = ("likely_low", "likely_high")


def visits(count=20_000, seed=0, by_device=False, daily_rise=0.0, money=False, thinned=False):
    """Rows of (day, device, arm, propensity, _weight, reward). With `by_device`, phones get other arms and pay half."""
    draws = np.random.default_rng(seed)
    day, phone = np.arange(count) * 10 // count, draws.random(count) < 0.5
    chances = np.where((phone & by_device)[:, None], [0.1, 0.2, 0.7], [0.6, 0.3, 0.1])
    arm = (draws.random(count)[:, None] > chances.cumsum(axis=1)[:, :2]).sum(axis=1)
    reward = 1.0 * (draws.random(count) < MEANS[arm] / (1 + (phone & by_device)) + daily_rise * day)
    if money:
        reward *= draws.uniform(5, 10, count)
    weight = np.where((arm == 0) & thinned, 4, 1)
    columns = (day, np.where(phone, "phone", "desk"), arm, chances[np.arange(count), arm], weight, reward)
    kept = draws.random(count) < 1 / weight
    return list(zip(*(column[kept].tolist() for column in columns), strict=True))


def written(log, rows, counts=None, propensities=True, **options):
    _, device, arm, propensity, weight, reward = zip(*rows, strict=True)
    context = [
        {"device": each, "cost": 0.01 * len(each), "model": "c" if each == "phone" else "a", "_weight": size}
        for each, size in zip(device, weight, strict=True)
    ]
    notes = {"decisions": counts} if counts else {}
    name, propensity = f"run {len(log.runs()) if log.path.exists() else 0}", propensity if propensities else None
    return write_import(log, "abc", arm, reward, propensity, name=name, context=context, **notes, **options)


def summed(log, rows, **options):
    cells = defaultdict(list)
    for *key, reward in rows:
        cells[tuple(key)].append(reward)
    keys = sorted(cells)
    return written(log, [(*key, sum(cells[key])) for key in keys], [len(cells[key]) for key in keys], **options)


def both(log, rows, *policies, written_as=None, **options):
    """Pairs of scores, from the totals and from the rows."""
    runs = (write(log, rows, **written_as or {}) for write in (summed, written))
    return list(zip(*(log.rescore(run, *policies, **options) for run in runs), strict=True))


def fields(score, names):
    return [getattr(score, name) for name in names]


def assert_alike(totals, rows, exact=EXACT + LIKELY):
    assert rows.estimate is not None and fields(totals, exact) == pytest.approx(fields(rows, exact))
    for ends in (("low", "high"), ("difference_low", "difference_high")):
        low, high = fields(rows, ends)
        assert fields(totals, ends) == pytest.approx([low, high], abs=0.02 * (high - low))
    assert totals.verdict == rows.verdict


@pytest.mark.parametrize("thinned", [False, True])
@pytest.mark.parametrize("options", [{}, {"floor": 0.1}, {"by": "device"}])
def test_totals_of_clicks_give_the_figures_of_their_decisions(log, thinned, options):
    rows = visits(by_device=True, thinned=thinned)
    for totals, single in both(log, rows, "uniform", "always:c", "arm-in:model", **options):
        assert_alike(totals, single)
        # Row by row, the doubly robust model makes its first guesses from few rewards.
        assert totals.dr == pytest.approx(single.dr, abs=0.1 * (single.high - single.low))
        assert totals.heaviest[0].share == pytest.approx(single.heaviest[0].share)
        assert len({row.step for row in totals.heaviest}) == 3


def test_the_doubly_robust_model_of_totals_has_all_their_rewards(log):
    run = write_import(log, "ab", [0, 1, 0, 1], [8, 6, 1, 30], [0.8, 0.2, 0.4, 0.6], decisions=[70, 30, 50, 50])
    model = (9 + 45 / 200) / (120 + 1)
    expected = model + ((8 - 70 * model) / 0.8 + (1 - 50 * model) / 0.4) / 200
    assert log.rescore(run, "always:a")[0].dr == pytest.approx(expected)


@pytest.mark.parametrize("formula", ["reward - cost", "max(reward - cost, 0) ** 2", "cost"])
def test_any_formula_can_be_applied_to_clicks(log, formula):
    assert_alike(*both(log, visits(), "uniform", reward=formula, reward_range=(-1, 1))[0])


def test_clicks_keep_their_likely_range_under_a_formula_without_a_range(log):
    [(totals, single)] = both(log, visits(), "always:c", reward="30 * reward")
    assert fields(totals, EXACT + LIKELY) == pytest.approx(fields(single, EXACT + LIKELY))
    assert totals.verdict == single.verdict and totals.verdict.startswith("Likely better")


@pytest.mark.parametrize("propensities", [False, True])
def test_totals_give_the_arms_own_means(log, propensities):
    [(totals, single)] = both(log, visits(), "uniform", written_as={"propensities": propensities}, constant_means=True)
    assert_alike(totals, single)
    assert totals.method == "arm means" and totals.low < MEANS.mean() < totals.high


@pytest.mark.parametrize("world", [{"by_device": True}, {"daily_rise": 0.01}])
def test_totals_can_contradict_constant_means(log, world):
    [score] = log.rescore(summed(log, visits(**world), propensities=False), "uniform", constant_means=True)
    assert score.estimate is None and "rows of totals differ by more than chance" in score.verdict


def test_a_context_shows_even_where_every_stretch_of_time_has_all_its_values(log):
    draws, days = np.random.default_rng(0), 500
    counts, rates = np.tile([900, 100, 100, 900], days), np.tile([0.1, 0.1, 0.2, 0.2], days)
    run = write_import(log, "ab", [0, 1] * 2 * days, draws.binomial(counts, rates), decisions=counts)
    assert not log.rescore(run, "always:a", constant_means=True)[0].constant_means


@pytest.mark.parametrize(("rows", "count", "rate"), [(6, 50, 0.3), (3000, 2, 0.01), (800, 100_000, 0.02)])
def test_constant_means_are_not_contradicted_by_chance(log, rows, count, rate):
    draws = np.random.default_rng(0)
    for name in map(str, range(15)):
        counts = draws.integers(1, 2 * count, rows)
        run = write_import(log, "ab", np.arange(rows) % 2, draws.binomial(counts, rate), name=name, decisions=counts)
        assert log.rescore(run, "uniform", constant_means=True)[0].constant_means


def test_sums_of_money_are_taken_to_vary_as_much_as_their_range_allows(log):
    rows, declared = visits(money=True), {"reward_range": (0, 10)}
    for options in ({}, {"reward": "reward / 2 - cost if cost < 1 else 0", "reward_range": (-1, 5)}):
        [(totals, single)] = both(log, rows, "always:c", written_as=declared, **options)
        assert fields(totals, EXACT) == pytest.approx(fields(single, EXACT))
        assert totals.low < single.low < single.high < totals.high
        assert totals.high - totals.low < 2 * (single.high - single.low)
        assert totals.likely_low <= single.likely_low + 1e-9 and single.likely_high <= totals.likely_high + 1e-9


@pytest.mark.parametrize("formula", ["reward > 7", "reward * reward", "min(reward, 8)", "1 / (1 + reward)"])
def test_a_formula_that_needs_each_reward_is_refused_on_sums_of_money(log, formula):
    run = summed(log, visits(2000, money=True), reward_range=(0, 10))
    with pytest.raises(BanditlogError, match=r"step 0 has only the sum of \d+ rewards"):
        log.rescore(run, "uniform", reward=formula, reward_range=(0, 100))


@pytest.mark.parametrize("constant_means", [False, True])
def test_sums_of_money_without_a_range_have_no_likely_range(log, constant_means):
    run = summed(log, visits(money=True), reward_range=None)
    [score] = log.rescore(run, "always:c", constant_means=constant_means)
    assert (score.estimate, score.likely_low, score.constant_means) == (None, None, constant_means)
    assert "does not tell how its rewards varied" in score.verdict and "`reward_range`" in score.verdict
    assert log.rescore(run, "always:c", reward_range=(0, 10))[0].estimate == pytest.approx(score.snips)


def test_two_rows_of_totals_can_show_that_the_propensities_are_wrong(log):
    run = write_import(log, "ab", [0, 1], [800, 200], 0.5, decisions=[8000, 2000])
    assert "arm 'a' was chosen 3,000 more times" in log.rescore(run, "uniform")[0].verdict


def test_a_total_without_a_reward_counts_as_all_its_decisions(log):
    run = write_import(log, "ab", [0, 1, 0], [50, 50, np.nan], 0.5, decisions=[500, 1000, 500])
    assert "500 of 2,000 decisions have no reward" in log.rescore(run, "uniform")[0].verdict


@pytest.mark.parametrize("constant_means", [False, True])
def test_a_learner_runs_for_as_many_steps_as_there_were_decisions(log, constant_means):
    [(totals, single)] = both(log, visits(5000), "epsilon-greedy", constant_means=constant_means)
    names = ("estimate", "horizon", *LIKELY)
    assert totals.horizon == 5000 and fields(totals, names) == pytest.approx(fields(single, names), abs=0.005)


@pytest.mark.parametrize(
    ("world", "options", "reason"),
    [
        ({}, {"horizon": 10, "floor": 0.1}, "lost the order"),
        ({}, {"horizon": 10, "constant_means": True}, "lost the order"),
        ({"money": True}, {}, "does not tell how its rewards varied"),
        ({"thinned": True}, {}, "dropped some decisions"),
        ({"daily_rise": 0.02}, {}, "differ by more than chance"),
    ],
)
def test_a_learner_is_told_what_totals_cannot_answer(log, world, options, reason):
    run = summed(log, visits(5000, **world), reward_range=(0, 10 if "money" in world else 1))
    [score] = log.rescore(run, "ucb1", **options)
    assert score.estimate is None and reason in score.verdict


def test_the_time_follows_the_rows_and_not_the_decisions(log):
    draws = np.random.default_rng(0)
    counts, action = draws.multinomial(400_000, [0.25] * 4, 200).ravel(), np.arange(800) % 4
    run = write_import(log, "abcd", action, draws.binomial(counts, 0.02 + 0.001 * action), 0.25, decisions=counts)
    log.rescore(run, "uniform")  # compiles
    start = time.process_time()
    fixed, learner = log.rescore(run, "always:d", "thompson")
    assert time.process_time() - start < 2
    assert fixed.scored == 80_000_000 and 0.0228 < fixed.low < 0.023 < fixed.high < 0.0232
    assert (
        fixed.verdict.startswith("Better") and "80,000,000 decisions and 4 arms would take too long" in learner.verdict
    )


def test_totals_after_a_few_single_rows_are_no_wider_for_it(log):
    counts, clicks = [1_000_000, 1_000_000], [300_000, 100_000]
    [alone] = log.rescore(write_import(log, "ab", [0, 1], clicks, 0.5, decisions=counts), "always:a")
    run = write_import(log, "ab", [0, 1], [1, 0], 0.5, name="grown")
    [after] = log.rescore(append_file(log, run, [0, 1], clicks, 0.5, decisions=counts), "always:a")
    assert (after.low, after.high) == pytest.approx((alone.low, alone.high), abs=2e-5)


def test_the_intervals_cover_daily_totals_of_a_logger_that_adapts_while_the_rates_move(log):
    draws, covered = np.random.default_rng(0), np.zeros(2)
    rates = MEANS + 0.05 * (np.arange(8)[:, None] % 3)
    for name in map(str, range(100)):
        chances, days = np.full(3, 1 / 3), []
        for rate in rates:
            counts = draws.multinomial(600, chances)
            days.append((draws.binomial(counts, rate), chances, counts))
            chances = 0.1 + 0.7 * (np.arange(3) == (days[-1][0] / counts).argmax())
        clicks, propensity, counts = map(np.concatenate, zip(*days, strict=True))
        run = write_import(log, "abc", [0, 1, 2] * 8, clicks, propensity, name=name, decisions=counts)
        [score], truth = log.rescore(run, "always:a"), rates[:, 0].mean()
        covered += score.low < truth < score.high, score.likely_low < truth < score.likely_high
    assert covered[0] >= 95 and covered[1] >= 90
