"""Other projects' logs, against values that were worked out without banditlog."""

import numpy as np
import pytest

from banditlog import BanditlogError


def uniform_weights(pulls):
    assert not any(pulls.excluded)
    return 1 / len(pulls.arms) / pulls.propensity


@pytest.mark.parametrize(
    ("file", "form", "count", "ips"),
    [
        ("rcv1_raw_cb_small.vw", "vw", 1000, -0.477),
        ("cb_load.dat", "vw-adf", 113, 0.124290),
        ("dsjson_cb.json", "dsjson", 23, 0.153453),
    ],
)
def test_vowpal_wabbits_logs_give_its_own_estimates(log, public_logs, file, form, count, ips):
    pulls = log.events(log.import_data(public_logs / "vw" / file, format=form).run)
    assert len(pulls) == count
    assert np.mean(uniform_weights(pulls) * pulls.reward) == pytest.approx(ips, abs=1e-6)
    assert log.audit().ok


def test_vowpal_wabbits_several_labels_and_dropped_rows(log, public_logs, read):
    several = log.import_data(public_logs / "vw/cb_multi_cost.dat", format="vw")
    assert read(several, "arm", "reward")[:4] == [("1", -1), ("2", -2), ("3", -3), ("4", -4)]
    dropped = log.import_data(public_logs / "vw/cb_simple_pdrop.json", format="dsjson")
    assert read(dropped, "context")[0]["_weight"] == pytest.approx(10)


@pytest.mark.parametrize(("file", "clicks", "ips"), [("men-random", 46, 0.0046), ("men-thompson", 69, 0.00300863)])
def test_the_open_bandit_dataset_imports(log, public_logs, file, clicks, ips):
    columns = {"arm": "item_id", "reward": "click", "propensity": "propensity_score"}
    pulls = log.events(log.import_data(public_logs / f"open-bandit/{file}.csv", **columns).run)
    assert (len(pulls), pulls.arms, pulls.reward.sum()) == (10_000, tuple(map(str, range(34))), clicks)
    assert np.mean(uniform_weights(pulls) * pulls.reward) == pytest.approx(ips, abs=1e-8)


@pytest.mark.parametrize(("policy", "counts"), [("moss", [635, 1311, 198_054]), ("ucb1", [3070, 10_135, 186_795])])
def test_the_reference_runs_import(log, public_logs, policy, counts):
    run = log.import_data(public_logs / f"reference-runs/{policy}.csv.gz").run
    assert (run.name, np.bincount(log.events(run).action).tolist()) == (policy, counts)


@pytest.mark.parametrize(
    ("file", "options", "pulls"),
    [
        (
            "no_header.csv",
            {"no_header": True, "arm": "2", "reward": "4"},
            [("5", 1), ("2", 0), ("1", 3), ("2", 1), ("1", 2)],
        ),
        ("missed_trials.csv", {"arm": "choice"}, [("left", 1), ("right", 0), ("left", 1)]),
        ("missed_trials_empty.csv", {"arm": "choice"}, [("left", 1), ("right", 0), ("left", 1)]),
        ("policy_prefix.vw", {"format": "vw"}, [("1", -1), ("2", 0), ("1", 0), ("2", -1)]),
        ("plain_json.json", {"format": "dsjson"}, [("2", -1)]),
        ("zero_based.dsjson", {"format": "dsjson"}, [("1", 1)]),
    ],
)
def test_small_logs_shaped_like_real_ones_import(log, public_logs, read, file, options, pulls):
    imported = log.import_data(public_logs / "cases" / file, **options)
    assert read(imported, "arm", "reward", "excluded") == [(*pull, None) for pull in pulls]


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("aggregated_daily.csv", {"reward": "clicks"}, "many decisions, counted in 'impressions'"),
        ("no_header.csv", {"arm": "2", "reward": "4"}, "no_header=True"),
        ("column_per_arm.csv", {}, "a column for each arm"),
    ],
)
def test_small_tables_of_other_shapes_are_called_what_they_are(log, public_logs, file, options, message):
    with pytest.raises(BanditlogError, match=message):
        log.import_data(public_logs / "cases" / file, **options)


@pytest.mark.parametrize(
    ("files", "options", "means"),
    [
        ("aggregated_daily.csv", {"reward": "clicks", "count": "impressions"}, {"narrow": 0.08, "wide": 0.01}),
        ("part1.csv part2.csv", {}, {"up": 0.5, "down": 0}),
        ("decisions.csv", {"rewards": "rewards.csv", "key": "id", "default_reward": 0}, {"up": 1, "down": 0.5}),
        ("event_rows.csv", {"default_reward": 0}, {"up": 0.5, "down": 0}),
        ("array.json", {}, {"up": 0.5, "down": 0}),
        ("workbook.xlsx", {}, {"up": 0.5, "down": 0}),
        ("nested.jsonl", {"arm": "decision.arm", "reward": "outcome.click"}, {"up": 0.5, "down": 0}),
        ("gain_loss.csv", {"arm": "choice", "reward": "gain + loss"}, {"A": -110, "B": 30}),
    ],
)
def test_small_tables_of_other_shapes_have_their_means(log, public_logs, monkeypatch, files, options, means):
    monkeypatch.chdir(public_logs / "cases")
    run = log.import_data(files.split(), **options).run
    assert {arm.arm: arm.mean for arm in log.state(run)} == pytest.approx(means)


@pytest.mark.parametrize(
    ("file", "options", "ips"),
    [
        ("changing_pool.csv", {"offered": ["offer1", "offer2"]}, 0.2),
        ("per_arm_probabilities.csv", {"probabilities": "p_"}, 0.583333),
    ],
)
def test_offers_and_probabilities_give_their_estimates(log, public_logs, file, options, ips):
    run = log.import_data(public_logs / "cases" / file, **options).run
    assert log.rescore(run, "uniform")[0].ips == pytest.approx(ips, abs=1e-6)
