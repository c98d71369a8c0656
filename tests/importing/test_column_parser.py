from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from banditlog.importing import numerals, times

MOMENT = 1706711400_000000  # 31 January 2024, 14:30 UTC


def column(name, cells, delimiter=","):
    other = "x" if name == "reward" else "reward"
    return "".join(delimiter.join(row) + "\n" for row in [("arm", other, name), *(("a", "1", f'"{c}"') for c in cells)])


@pytest.mark.parametrize(
    "cell",
    [
        *["2024-01-31T14:30:00Z", "2024-01-31 20:00+05:30", "2024-01-31T09:30:00.0000000-0500", "2024/1/31 14:30"],
        *["2024-01-31 14:30:00 UTC", "2024-01-31 15:30:00,000 +01", "31.01.2024 14:30", "31/01/24 14:30"],
        *["1/31/2024 2:30 PM", "31-Jan-2024 14:30", "January 31, 2024, 2:30 pm", "Wed, 31 Jan 2024 14:30:00 GMT"],
        *["1706711400", "1706711400000", "1706711400000000", "1706711400000000000", "1706711400.0"],
    ],
)
def test_a_time_may_be_spelled_in_many_ways(load, read, cell):
    assert read(load(column("time", [cell])), "time", "context") == [(MOMENT, None)]


def test_a_late_date_settles_the_order_of_day_and_month(load, read, small_blocks):
    found = read(load(column("time", ["01/02/2024"] * 50 + ["13/02/2024"])), "time")
    assert found[0] == datetime(2024, 2, 1, tzinfo=UTC).timestamp() * 1e6


def test_dates_that_stay_in_doubt_need_the_option(load, read, refusal):
    text = column("time", ["01/01/2024", "01/02/2024"])
    assert "line 3: time '01/02/2024' may have the day or the month first; give `dates=" in refusal(text)
    days = [np.diff(read(load(text, dates=order), "time"))[0] / 86400e6 for order in ("dmy", "mdy")]
    assert days == [31, 1]


@pytest.mark.parametrize("cell", ["2024-02-30", "2024-01-31 25:00", "morning", "01/31/2024", "5", "9999-01-01"])
def test_a_time_that_does_not_fit_its_column_is_refused(refusal, cell):
    assert f"line 3: time {cell!r} is not" in refusal(column("time", ["31/01/2024", cell]))


def test_small_numbers_order_the_rows_but_are_not_taken_for_dates(load, read):
    assert read(load(column("time", ["10", "9"])), "time", "context") == [(None, {"time": 9}), (None, {"time": 10})]


@pytest.mark.parametrize(
    ("cells", "delimiter", "values"),
    [
        (["1.234", "2"], ",", [1.234, 2]),
        (["1,234", "2"], ";", [1.234, 2]),
        (["1,234", *["2"] * 50, "0.5"], ",", [1234, *[2] * 50, 0.5]),
        (["1.234", *["2"] * 50, "0,5"], ";", [1234, *[2] * 50, 0.5]),
        (["yes", "No", "\u22121", "1'000", "+.5"], ",", [1, 0, -1, 1000, 0.5]),
    ],
)
def test_the_whole_column_settles_its_decimal_mark(load, read, small_blocks, cells, delimiter, values):
    assert read(load(column("reward", cells, delimiter)), "reward") == values


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", ","), ("1.234", ";")])
def test_a_number_that_stays_in_doubt_needs_the_option(load, read, refusal, cell, delimiter):
    text = column("reward", [cell], delimiter)
    assert f"line 2: reward {cell!r} may have decimals or thousands" in refusal(text)
    assert {read(load(text, decimal=mark), "reward")[0] for mark in ".,"} == {1.234, 1234}


def test_two_decimal_marks_in_one_column_are_refused(refusal):
    assert "line 3: reward '0,5' is not written like those above it" in refusal(column("reward", ["0.5", "0,5"]))


@given(st.floats(-1e15, 1e15), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_grouped_numbers_read_as_python_wrote_them(value, marks):
    text = f"{value:,.4f}".translate(str.maketrans(".,", marks))
    assert numerals.readings(pa.array([text]), marks[0])[marks[0]][0] == float(f"{value:.4f}")


PATTERNS = {"%d/%m/%Y %H:%M:%S.%f": "dmy", "%m-%d-%Y %I:%M:%S.%f %p": "mdy", "%a %d %B %Y %H:%M:%S.%f": "mdy"}


@given(st.datetimes(datetime(1701, 1, 1), datetime(2249, 1, 1)), st.sampled_from(list(PATTERNS)))
def test_times_read_as_python_wrote_them(moment, pattern):
    [values] = times.readings(pa.array([moment.strftime(pattern)]), [PATTERNS[pattern]]).values()
    assert values[0] == (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1)


@given(
    st.lists(st.none() | st.from_regex(times.SHAPE.replace("x{202f}", "u202f")) | st.text("0139.,-+e% :"), min_size=1)
)
def test_any_text_reads_as_a_value_or_as_none(cells):
    for values in times.readings(pa.array(cells, pa.string()), [".", ",", *times.ORDERS]).values():
        assert len(values) == len(cells)
        assert all(np.isnan(value) == (not (cell or "").strip()) for cell, value in zip(cells, values, strict=True))
