import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import banditlog
from tests.samples import busy_live_run, experiment

READERS = ["runs", "events 1", "state 1", "replay 1", "explain 1 5", "audit", "anchor", "compare", "sql select+1"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def words(line):
    return [word.replace("+", " ") for word in line.split()]


@pytest.mark.parametrize("line", [*READERS, "decide 1", "reward 1 key 1", "expire 1", "run --resume", "backup x.db"])
def test_a_missing_log_is_named_and_not_created(run_cli, tmp_path, line):
    assert "banditlog.db: no log here" in run_cli(*words(line), status=1).stderr
    assert not contents(tmp_path)


def test_reading_changes_nothing_and_leaves_nothing_behind(log, run_cli, tmp_path):
    log.run(experiment())
    log.close()
    before = contents(tmp_path)
    for line in READERS:
        run_cli(*words(line))
    assert contents(tmp_path) == before
    assert list(before) == ["banditlog.db"]


@pytest.mark.parametrize("line", ["runs", "audit", "run ten-arms", "start x --policy ucb1 --arms a,b --wait 1"])
@pytest.mark.parametrize("kind", ["text", "sqlite", "newer"])
def test_a_foreign_or_newer_file_is_refused_untouched(log, run_cli, tmp_path, kind, line):
    if kind == "text":
        log.path.write_text("arm,reward\n" * 50)
    else:
        if kind == "newer":
            log.run(experiment())
            log.close()
        with closing(sqlite3.connect(log.path)) as connection:
            connection.executescript("CREATE TABLE mine (x); PRAGMA user_version = 3")
    before = contents(tmp_path)
    assert ("has format 3" if kind == "newer" else "not a banditlog log") in run_cli(*words(line), status=1).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("damage", ["cut", "cut early", "garbled", "garbled schema"])
def test_a_damaged_file_gets_a_message(log, run_cli, damage):
    log.run(experiment(horizon=20_000))
    log.close()
    data = log.path.read_bytes()
    half = len(data) // 2
    damaged = {
        "cut": data[:half],
        "cut early": data[:3000],
        "garbled": data[:half] + b"\xa5" * 9000 + data[half + 9000 :],
        "garbled schema": data.replace(b"CREATE TABLE events", b"CREATE T\xffBLE events"),
    }
    log.path.write_bytes(damaged[damage])
    assert "file" in run_cli("audit", status=3).stdout
    assert "damaged" in run_cli("events", 1, status=1).stderr


@pytest.mark.parametrize("table", ["events", "specs", "arms", "seals", "results", "runs"])
def test_triggers_stop_accidental_changes(log, table):
    log.run(experiment(horizon=5000))
    column = "spec" if table in ("specs", "arms") else "run"
    with closing(sqlite3.connect(log.path)) as connection:
        for sql in (f"DELETE FROM {table}", f"UPDATE {table} SET {column} = 9"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                connection.execute(sql)


def test_the_pulls_view_has_each_decision_with_its_reward(log):
    log.run(experiment("softmax", arms=["x", "y", "z"]))
    log.run(experiment("softmax", name="late", delay=7))
    busy_live_run(log, waves=6, size=5)
    with closing(sqlite3.connect(log.path)) as connection:
        for run in log.runs():
            rows = connection.execute("SELECT step, arm, reward, propensity FROM pulls WHERE run = ?", [run.run])
            pulls = log.events(run)
            columns = (
                [None if x != x else x for x in pulls.columns[name]] for name in ("step", "arm", "reward", "propensity")
            )
            assert sorted(rows) == list(zip(*columns, strict=True))
            assert len(pulls) == run.pulls


@pytest.mark.parametrize("policy", ["moss", "softmax"])
def test_a_bernoulli_pull_takes_at_most_32_bytes(log, policy):
    log.run(experiment(policy, horizon=200_000), repetitions=2)
    log.close()
    assert log.path.stat().st_size / 400_000 <= 32


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM events",
        "INSERT INTO events (run, seq) VALUES (9, 9)",
        "UPDATE runs SET status = 'x'",
        "DROP TRIGGER events_no_update",
        "CREATE TEMP TABLE t (x)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 5",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = DELETE",
        "UPDATE sqlite_master SET sql = ''",
        "SELECT 1; DELETE FROM events",
        "SELECT load_extension('x')",
    ],
)
def test_sql_cannot_write_or_attach(log, run_cli, tmp_path, query):
    log.run(experiment())
    log.close()
    before = contents(tmp_path)
    assert "sql" in run_cli("sql", query, status=1).stderr
    assert contents(tmp_path) == before


def test_sql_reads(log):
    log.run(experiment())
    assert log.sql("SELECT count(*) AS n FROM pulls WHERE run = ?", [1]) == [{"n": 300}]
    assert log.sql("SELECT value FROM specs, json_each(specs.json) WHERE key = 'horizon'") == [{"value": 300}]
    assert [row["name"] for row in log.sql("PRAGMA table_info(arms)")] == ["spec", "action", "name"]


def test_a_backup_is_whole_while_the_journal_holds_commits(log, tmp_path):
    busy_live_run(log, waves=3).decide()
    assert (tmp_path / "banditlog.db-wal").stat().st_size
    (tmp_path / "away").mkdir()
    log.backup(tmp_path / "away" / "copy.db")
    assert list(contents(tmp_path / "away")) == ["copy.db"]
    with banditlog.Log(tmp_path / "away" / "copy.db") as copy:
        assert copy.anchor() == log.anchor()
        assert copy.audit().ok
        copy.live("shop").decide()
    with pytest.raises(banditlog.BanditlogError, match="never overwrites"):
        log.backup(log.path)


def test_a_deleted_logs_journal_does_not_leak_into_a_new_one(log, tmp_path):
    busy_live_run(log, waves=2)
    shutil.copy(tmp_path / "banditlog.db-wal", tmp_path / "new.db-wal")
    with banditlog.Log(tmp_path / "new.db") as new:
        assert [run.run for run in new.run(experiment())] == [1]
        assert new.audit().ok


AUDIT_WITHOUT_RIGHTS = """
import os, sys, banditlog
with banditlog.Log(sys.argv[1]) as log:
    assert log.audit().ok  # loads all the code while it can still be read
if os.geteuid() == 0:
    os.setuid(65534)
with banditlog.Log(sys.argv[2]) as log:
    print(log.audit().ok, log.runs()[0].pulls)
"""


@pytest.mark.parametrize("with_journal", [False, True])
def test_an_audit_works_on_a_read_only_copy_in_a_read_only_folder(log, with_journal):
    busy_live_run(log, waves=2)
    if not with_journal:
        log.close()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for suffix in ["", "-wal"][: 1 + with_journal]:
            Path(shutil.copy(f"{log.path}{suffix}", folder)).chmod(0o444)
        folder.chmod(0o555)
        before = contents(folder)
        arguments = [sys.executable, "-c", AUDIT_WITHOUT_RIGHTS, log.path, folder / "banditlog.db"]
        done = subprocess.run(arguments, capture_output=True, text=True)
        assert done.stdout.split() == ["True", "160"], done.stderr
        assert contents(folder) == before


def test_a_missing_table_is_named_whatever_it_is_called(log):
    log.run(experiment())
    with pytest.raises(banditlog.BanditlogError, match="no such table: authorizations"):
        log.sql("SELECT * FROM authorizations")
