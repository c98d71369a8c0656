"""Who may read a log and the files made from it, and what readers do to it."""

import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import banditlog
from tests.samples import busy_live_run, command, experiment

READER = """
import os, sys, banditlog
with banditlog.Log(sys.argv[1]) as log:  # loads all the code while it can still be read
    log.audit(), log.sql("SELECT 1"), log.live("shop").decide()
os.setuid(65534)
log = banditlog.Log(sys.argv[2])
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except banditlog.BanditlogError as error:
        print(error, flush=True)
"""


@contextmanager
def stranger(rehearsal, path):
    """A process of another user, which evaluates what it is asked."""
    if os.geteuid():
        pytest.skip("only root can act as two users")
    arguments = [sys.executable, "-c", READER, rehearsal, path]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield ask


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("folder_mode", [0o755, 0o777], ids=["closed folder", "open folder"])
def test_a_reader_without_write_permission_follows_the_owners_writes(log, folder_mode):
    busy_live_run(log, waves=2)
    with tempfile.TemporaryDirectory() as name, banditlog.Log(Path(name, "shared.db")) as owner:
        Path(name).chmod(folder_mode)
        shop = busy_live_run(owner, waves=2)
        owner.close()
        with stranger(log.path, owner.path) as ask:
            assert "Permission denied" in ask("log.runs()")
            owner.path.chmod(0o644)
            assert ask("log.find('shop').pulls, log.audit().ok") == "(160, True)"
            assert "Permission denied" in ask("log.live('shop').decide()")
            assert ask("next(rows := log.sql_stream('SELECT step FROM pulls'))") == "('step',)"
            for pulls in (5160, 10160):
                shop.decide_many(5000)
                assert ask("log.find('shop').pulls, log.audit().ok") == f"({pulls}, True)"
                owner.close()
                assert ask("log.find('shop').pulls, log.audit().ok") == f"({pulls}, True)"
            assert "run it again" in ask("list(rows)")
        assert {file.stat().st_uid for file in Path(name).iterdir()} == {0}


def test_an_audit_without_write_permission_passes_though_a_writer_comes_in_the_middle(log):
    busy_live_run(log, waves=11)  # the rehearsal, with every policy that the stranger will meet
    with tempfile.TemporaryDirectory() as name, banditlog.Log(Path(name, "shared.db")) as owner:
        Path(name).chmod(0o755)
        shop = busy_live_run(owner, waves=60)
        owner.close()
        owner.path.chmod(0o644)
        with stranger(log.path, owner.path) as ask:
            assert ask("log.audit(progress=lambda *_: print('paused', flush=True) or input()).ok") == "paused"
            answer = "paused"
            while answer == "paused":
                shop.decide_many(5000)
                owner.close()
                answer = ask("")
            assert answer == "True"


def test_a_reader_that_closes_last_does_not_checkpoint(log, tmp_path):
    busy_live_run(log, waves=2)
    log.close()
    crash = "import banditlog, os; (log := banditlog.Log()).live('shop').decide(); os._exit(0)"
    assert log.find("shop").pulls == 160
    subprocess.run([sys.executable, "-c", crash], cwd=tmp_path, check=True)
    before = log.path.read_bytes()
    assert log.find("shop").pulls == 161
    log.close()
    assert log.path.read_bytes() == before
    assert log.find("shop").pulls == 161


def test_the_last_writer_leaves_the_file_whole_though_a_reader_has_it_open(log, tmp_path):
    with banditlog.Log(log.path) as reader:
        busy_live_run(log, waves=2)
        reader.runs()
        log.close()
        (tmp_path / "copy.db").write_bytes(log.path.read_bytes())
    with banditlog.Log(tmp_path / "copy.db") as copy:
        assert copy.find("shop").pulls == 160
    assert sorted(file.name for file in tmp_path.iterdir()) == ["banditlog.db", "copy.db"]


def test_the_journal_shrinks_again_after_a_long_reader(log):
    shop, journal = log.start("shop", policy="uniform", arms=2, wait=None), Path(f"{log.path}-wal")
    with closing(sqlite3.connect(log.path, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM runs")
        for _ in range(30):
            shop.decide(context={"padding": "x" * 900_000})
        assert journal.stat().st_size > 25_000_000
    for _ in range(3):
        shop.decide()
    assert journal.stat().st_size <= 8_000_000


def modes(folder):
    return {file.name: file.stat().st_mode & 0o777 for file in folder.iterdir()}


def test_a_new_log_and_its_copies_are_their_owners_but_pictures_are_for_others(log, tmp_path, usual_umask):
    busy_live_run(log, waves=2)
    (tmp_path / "again.csv").touch(0o644)
    log.backup(tmp_path / "copy.db")
    for name in ("new.csv", "again.csv"):
        log.export("shop", tmp_path / name)
    log.plot("shop", out=tmp_path / "plot.svg")
    found = modes(tmp_path)
    assert found.pop("plot.svg") == 0o644
    assert len(found) == 7 and set(found.values()) == {0o600}


def test_a_shared_log_passes_its_permissions_on(log, tmp_path, usual_umask):
    log.path.touch(0o640)
    busy_live_run(log, waves=2)
    log.backup(tmp_path / "copy.db")
    assert len(modes(tmp_path)) == 5 and set(modes(tmp_path).values()) == {0o640}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    with banditlog.Log(folder / "large.db") as log:
        log.run(experiment(horizon=1_500_000))
        log.export(1, folder / "large.csv")
    return folder


def has_filled_a_file_in(folder, pid):
    try:
        return any(
            str(folder) in str(each.readlink()) and each.stat().st_size > 1000
            for each in Path(f"/proc/{pid}/fd").iterdir()
        )
    except FileNotFoundError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
@pytest.mark.parametrize("line", ["backup out.db", "export 1 out.csv", "import {}/large.csv"])
def test_a_killed_command_leaves_no_draft(large, tmp_path, line):
    arguments = command(*line.format(large).split(), "--log", large / "large.db")
    with subprocess.Popen(arguments, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        while not has_filled_a_file_in(tmp_path, process.pid):
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert {file.name for file in tmp_path.iterdir()} <= {"out.db"}  # which is whole, if the kill came late
    if (tmp_path / "out.db").exists():
        with banditlog.Log(tmp_path / "out.db") as copy:
            assert copy.audit().ok


def test_without_nameless_files_a_draft_is_visible_and_is_removed(log, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    log.run(experiment())
    seen = []
    log.export(1, tmp_path / "out.csv", progress=lambda *_: seen.extend(tmp_path.glob("out.csv.*.partial")))
    assert seen and [file.name for file in tmp_path.glob("out*")] == ["out.csv"]


def test_a_copy_of_a_shared_log_is_open_to_the_logs_group_and_no_other(log, tmp_path, usual_umask):
    if os.geteuid():
        pytest.skip("only root can give a file any group")
    busy_live_run(log, waves=2)
    os.chown(log.path, -1, 5000)
    log.path.chmod(0o640)
    log.backup(tmp_path / "copy.db")
    log.export("shop", tmp_path / "copy.csv")
    assert {(path.stat().st_gid, path.stat().st_mode & 0o777) for path in tmp_path.glob("copy.*")} == {(5000, 0o640)}
