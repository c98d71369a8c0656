"""What an export makes of an import's counts, offers and probabilities."""

import csv
import json

import pyarrow.parquet as pq
import pytest

from tests.imported_runs import append_file, write_import

LISTS = ("excluded", "_offered", "_probabilities")


@pytest.fixture(params=["csv", "jsonl", "parquet"])
def exported(log, tmp_path, request):
    """A run's rows, each without its empty cells."""

    def rows_of(run):
        path = tmp_path / f"out.{request.param}"
        log.export(run, path)
        if request.param == "jsonl":
            return list(map(json.loads, path.read_text().splitlines()))
        is_csv = request.param == "csv"
        rows = csv.DictReader(path.read_text().splitlines()) if is_csv else pq.read_table(path).to_pylist()
        parsed = (*LISTS, "_count", "reward") if is_csv else LISTS
        return [{name: json.loads(x) if name in parsed else x for name, x in row.items() if x} for row in rows]

    return rows_of


def cells(rows, *names):
    return [{name: row[name] for name in names if name in row} for row in rows]


def test_counts_and_probabilities_have_columns_of_their_own(log, exported):
    notes = {"decisions": [10**10, None], "probabilities": [[0.75, 0.25], None], "offered": [[2, 0], None]}
    run = write_import(log, ["a", "b", 'c,"'], [0, 1], [123_456_789, 1], 0.25, **notes)
    assert cells(exported(run), "reward", "_count", *LISTS) == [
        {"reward": 123_456_789, "_count": 10**10, "excluded": ["b"], "_probabilities": {"a": 0.25, 'c,"': 0.75}},
        {"reward": 1, "_count": 1},
    ]


def test_a_long_list_of_excluded_arms_gives_way_to_the_arms_on_offer(log, exported):
    run = write_import(log, "ab", [0, 1], 1, excluded=[None, [0]])
    notes = {"offered": [[12, 2], None, None], "excluded": [None, [5], None]}
    append_file(log, run, [2, 2, 2], 1, new_arms=[f"n{number}" for number in range(2, 100)], **notes)
    assert cells(exported(run), *LISTS) == [
        {"_offered": ["a", "b"]},
        {"_offered": ["b"]},
        {"_offered": ["n2", "n12"]},
        {"excluded": ["n5"]},
        {},
    ]


def test_other_runs_have_none_of_these_columns(log, tmp_path):
    log.export(write_import(log, "ab", [0, 1], 1, excluded=[None, [0]]), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("step,arm,reward,propensity,time,key,excluded,context\n")
