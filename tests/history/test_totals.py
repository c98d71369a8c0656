"""Imports whose rows stand for several decisions, or list the arms on offer and their probabilities."""

import json
import tracemalloc

import numpy as np
import pytest

from banditlog.errors import BanditlogError
from banditlog.history.evidence import Evidence
from banditlog.history.states import position_at
from banditlog.store.connection import Store
from tests.imported_runs import write_import


def cursor_of(log, run):
    with Store(log.path) as store:
        return position_at(store, run, run.pulls).cursor


def pieces_of(log, run, **options):
    with Store(log.path) as store:
        return [rows for rows, _ in Evidence(store, run, **options)]


def test_a_row_of_clicks_folds_as_its_decisions_would(log):
    totals = write_import(log, "ab", [0, 1, 0, 1], [3, 0, 1, None], 0.5, decisions=[10, 7, None, 4])
    action, reward = [0] * 11 + [1] * 11, [1] * 4 + [0] * 14 + [None] * 4
    singles = write_import(log, "ab", action, reward, 0.5, name="singles")
    found, right = cursor_of(log, totals), cursor_of(log, singles)
    assert found.snapshot().arms.tobytes() == right.snapshot().arms.tobytes()
    assert (found.step, found.counts().tolist(), found.pulls().tolist()) == (4, [11, 7], [11, 11])
    one, other = (log.explain(run, run.pulls - 1, policy="ucb1").other for run in (totals, singles))
    assert [arm.score for arm in one.arms] == [arm.score for arm in other.arms]
    assert log.audit().ok


@pytest.mark.parametrize(("reward_range", "total"), [((0, 1), 2.5), ((0, 5), 3), (None, 3)])
def test_any_other_total_leaves_the_spread_of_its_arm_unknown(log, reward_range, total):
    rows = 5000  # past a snapshot
    action, reward, counts = [0] + [0, 1] * rows, [total] + [0, 0, 1, 1] * (rows // 2), [10] + [None] * 2 * rows
    run = write_import(log, "ab", action, reward, reward_range=reward_range, decisions=counts)
    cursor = cursor_of(log, run)
    assert cursor.totals().tolist() == [total + rows / 2, rows / 2]
    np.testing.assert_equal(cursor.variances(), [np.nan, 0.25])
    assert log.audit().ok


def test_a_policy_that_forgets_is_not_shown_totals(log):
    run = write_import(log, "ab", [0, 1], [3, 4], decisions=[10, 10])
    with pytest.raises(BanditlogError, match="in what order their rewards came"):
        log.explain(run, 1, policy="discounted-ucb")


def test_evidence_keeps_the_count_apart_from_the_weight(log):
    run = write_import(
        log, "ab", [0, 1, 1], [1, 1, 27], decisions=[49, None, 47], context=[{"_weight": 4}] * 2 + [None]
    )
    [rows] = pieces_of(log, run)
    assert (rows.count.tolist(), rows.weight.tolist(), rows.size.tolist()) == ([49, 1, 47], [4, 4, 1], [196, 4, 47])
    assert (rows.reward.tolist(), rows.total.tolist()) == ([1 / 49, 1, 27 / 47], [1, 1, 27])
    assert rows[np.array([2])].count.tolist() == [47]


def test_offers_and_probabilities_come_as_tables_and_as_lists(log, run_cli):
    notes = {
        "offered": [[3, 1], None, None, [0, 2]],
        "excluded": [None, [0], None, None],
        "probabilities": [[0.75, 0.25], [0, 0.5, 0.5], [0.25] * 4, None],
    }
    run = write_import(log, "abcd", [3, 1, 0, 2], 1, [0.75, 0.5, 0.25, 0.5], **notes)
    [rows] = pieces_of(log, run)
    assert rows.offers[rows.offer].tolist() == [[0, 1, 0, 1], [0, 1, 1, 1], [1, 1, 1, 1], [1, 0, 1, 0]]
    assert (rows.choices.tolist(), rows.offered.tolist(), rows.excluding) == ([2, 3, 4, 2], [2, 3, 3, 3], True)
    assert rows.probabilities is rows.probability_lists is None
    known = rows[np.arange(3)]
    assert known.probabilities.tolist() == [[0, 0.25, 0, 0.75], [0, 0.5, 0.5, 0], [0.25] * 4]
    assert known.probability_lists.at(np.arange(3), known.action).tolist() == known.propensity.tolist()
    assert known.probability_lists.by_line(np.arange(4)).tolist() == [2.5, 1.5, 1.5]
    assert [arm.offered for arm in log.explain(run, 0, policy="uniform").other.arms] == [False, True, False, True]
    first = json.loads(run_cli("events", run.run, "--json").stdout)[0]
    assert (first["offered"], first["probabilities"]) == (["d", "b"], {"b": 0.25, "d": 0.75})


def test_a_few_arms_of_a_large_catalogue_cost_only_their_number(log):
    count, arms = 5000, 20_000
    offered = np.arange(count)[:, None] * 3 + np.arange(8)
    notes = {"offered": offered, "probabilities": [[0.125] * 8] * count}
    run = write_import(log, map(str, range(arms)), offered[:, 2], 0, 0.125, **notes)
    tracemalloc.start()
    [rows] = pieces_of(log, run, tables=False)
    assert (rows.choices == 8).all() and rows.offered.sum() == len(rows.probability_lists.value) == 8 * count
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < count * arms / 5


def test_events_has_a_count_only_where_the_run_has_counts(log, run_cli):
    write_import(log, "ab", [0, 1], [1, 30], decisions=[None, 1000])
    write_import(log, "ab", [0, 1], [1, 0], name="singles")
    assert log.events(1).count.tolist() == [1, 1000] and log.events(1, last=0).count.tolist() == [1]
    assert "count" in run_cli("events", 1).stdout and "count" not in run_cli("events", 2, "--json").stdout


def test_a_live_run_inherits_the_decisions_of_totals(log):
    write_import(log, "ab", [0, 1, 1], [300, 500, None], decisions=[10_000, 10_000, 900])
    run = log.start("next", policy="thompson", arms=["a", "b"], wait=60, history="import")
    assert [(arm.n, arm.mean) for arm in log.state(run)] == [(10_000, 0.03), (10_000, 0.05)]
    assert log.state(run)[0].sd == pytest.approx((0.03 * 0.97) ** 0.5)
    assert log.audit().ok


def test_an_unknown_spread_is_inherited_as_the_greatest_or_not_at_all(log):
    options = {"policy": "scale-free-thompson", "arms": ["a", "b"], "wait": 60, "reward_range": None}
    write_import(log, "ab", [0, 1], [200, 300], decisions=[100, 100], reward_range=(1, 5))
    run = log.start("next", history="import", **options)
    assert [arm.sd**2 for arm in log.state(run)] == pytest.approx([(2 - 1) * (5 - 2), (3 - 1) * (5 - 3)])
    with pytest.raises(BanditlogError, match="may be outside 2 to 3"):
        log.start("narrow", history="import", **options | {"reward_range": (2, 3), "default_reward": 2})
    write_import(log, "ab", [0, 1], [200, 300], decisions=[100, 100], reward_range=None, name="unbounded")
    with pytest.raises(BanditlogError, match="do not tell how its rewards spread"):
        log.start("other", history="unbounded", **options)


def test_state_warns_alike_of_offers_and_exclusions(log):
    listed = write_import(log, "abc", [0, 1], 1, offered=[[0, 1]] * 2)
    excluding = write_import(log, "abc", [0, 1], 1, excluded=[[2]] * 2, name="excluding")
    assert all("where the arm was offered" in log.state(run)[0].caution for run in (listed, excluding))
