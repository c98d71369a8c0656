"""The remarks on repeated keys and on dates that were not named as the time."""

import json

import pandas as pd
import pytest


def test_repeated_keys_are_counted_and_identical_rows_told_apart(load, small_blocks):
    rows = [f"k{n},a,{n % 2},\n" for n in range(200)] + ["k7,b,1,\n", "k9,a,1,\n", "k3,a,1,\n", ",a,1,\n", ",a,1,\n"]
    said = " ".join(load("key,arm,reward,propensity\n" + "".join(rows)).remarks)
    assert "3 row(s) repeat an earlier key, first at line 202" in said
    assert "2 of them are identical to an earlier row, first at line 203" in said
    assert "identical" not in " ".join(load("key,arm,reward\nk,a,1\nk,a,2\n").remarks)


@pytest.mark.parametrize("form", ["csv", "jsonl", "frame"])
@pytest.mark.parametrize("last", ["2024-03-01", "2024-01-01"])
def test_a_column_of_dates_is_pointed_out_with_its_order(log, load, small_blocks, form, last):
    days = [f"2024-02-{day:02}" for day in range(1, 29)] + [None, last]
    rows = [{"arm": "a", "reward": 1, "app": "1.2.30", "note": "x", "the date": day} for day in days]
    if form == "frame":
        imported = log.import_data(pd.DataFrame(rows).astype({"the date": "datetime64[us]"}))
    else:
        imported = load(pd.DataFrame(rows).to_csv() if form == "csv" else "\n".join(map(json.dumps, rows)), f"x.{form}")
    [remark] = [each for each in imported.remarks if "`time`" in each]
    assert "'the date' holds dates" in remark
    assert ("not in order" in remark) == (last == "2024-01-01")


def test_dates_are_not_pointed_out_once_the_time_is_settled(load):
    text = "arm,reward,date,born\na,1,13/01/2024,1990-01-01\na,0,02/02/2024,1980-01-01\n"
    assert "'date' holds dates;" in " ".join(load(text).remarks)
    for time in ("", "date"):
        assert "holds dates" not in " ".join(
            load(text + "\n" * len(time), time=time, name=f"by{time}", arms=["b"]).remarks
        )
