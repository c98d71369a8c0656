import csv
import io
import json
import math
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import banditlog


@pytest.fixture
def load(log, tmp_path):
    """Import this content, and insist that the log passes its audit and that every line is accounted for."""

    def imported(content, file="theirs.csv", **options):
        path = tmp_path / file
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        result = log.import_data(path, **options)
        assert sum(result.account.values()) == result.lines
        assert log.audit(result.run).ok
        return result

    return imported


@pytest.fixture(params=["csv", "jsonl", "parquet", "frame"])
def table(request, load, log):
    """Import a dict of columns, in each form that a table can have."""

    def imported(columns, **options):
        if request.param == "frame":
            return log.import_data(columns, **options)
        rows, file = list(zip(*columns.values(), strict=True)), io.StringIO()
        if request.param == "csv":
            csv.writer(file).writerows([columns, *rows])
        elif request.param == "jsonl":
            file.writelines(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
        else:
            pq.write_table(pa.table(columns), file := io.BytesIO())
        return load(file.getvalue(), f"theirs.{request.param}", **options)

    return imported


@pytest.fixture
def refusal(load, log):
    """The message with which a file is refused. No log may be left behind."""

    def message(content, *arguments, **options):
        with pytest.raises(banditlog.BanditlogError) as caught:
            load(content, *arguments, **options)
        assert not log.path.exists()
        return str(caught.value)

    return message


@pytest.fixture
def read(log):
    """Columns of a run as plain lists, with None for what is missing. One name gives one list, several give rows."""

    def columns(run, *names):
        pulls = log.events(getattr(run, "run", run))

        def cell(name, value):
            if value is None or (isinstance(value, float) and math.isnan(value)):
                return None
            if name == "excluded":
                return sorted(pulls.arms[action] for action in json.loads(value))
            return json.loads(value) if name == "context" else value

        lists = [[cell(name, value) for value in getattr(pulls, name).tolist()] for name in names]
        return lists[0] if len(names) == 1 else list(zip(*lists, strict=True))

    return columns


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of some lines cross every boundary that one of millions does."""
    from banditlog.importing import rows, source, stage

    monkeypatch.setattr(source, "BLOCK", 120)
    monkeypatch.setattr(rows, "BLOCK", 120)
    monkeypatch.setattr(source, "COLUMN_BLOCK", 1)
    monkeypatch.setattr(stage, "BATCH", 16)
    monkeypatch.setattr(stage, "LONG", 20)


@pytest.fixture
def sales(log, monkeypatch):
    """A live run with a decision of every kind, and a clock that goes back."""

    def set_clock(seconds):
        nanoseconds = (1_800_000_000 + seconds) * 10**9 + 1000
        monkeypatch.setattr("banditlog.live.clock.time", SimpleNamespace(time_ns=lambda: nanoseconds))

    set_clock(0)
    run = log.start("sales", policy="uniform", arms=["z", "y", "x"], wait=60, reward_range=(0, 500), seed=1)
    run.decide("plain", unit="1,5", context={"b": 1, "a": "é"}, exclude=["z", "y"])
    run.decide_many(["orders", "fixed", "silent", "slow"])
    run.decide("staff", force="x", context={"a": 1})
    set_clock(1)
    run.reward_many({"plain": 1.234, "fixed": 5, "staff": 1})
    run.reward("fixed", 4, correct=True)
    run.reward_many([("orders", 80), ("orders", 40), ("orders", 0)], parts=["=é"] * 3, correct=[False, True, True])
    set_clock(101)
    run.reward_many({"slow": 7, "orders": 25}, parts=[None, "second"])
    set_clock(-500)
    run.decide("open")
    return run
