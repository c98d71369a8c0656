"""Whatever happens to the file, a decision is in the log or is refused with the cause."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import banditlog
from banditlog import BanditlogError
from tests.samples import banditlog_in


@pytest.fixture
def shop(log):
    run = log.start("shop", policy="uniform", arms=2, wait=None)
    for _ in range(3):
        run.decide()
    return run


def steps_in(path):
    with banditlog.Log(path) as log:
        assert log.audit().ok
        return log.events("shop").step.tolist()


def refused_import(log, tmp_path):
    with pytest.raises(BanditlogError):
        log.import_data(log.path)


def copied_folder(log, tmp_path):
    for file in list(tmp_path.iterdir()):
        file.read_bytes()


@pytest.mark.parametrize(
    "touch", [lambda log, folder: shutil.copy(log.path, folder / "x"), refused_import, copied_folder]
)
def test_opening_the_log_as_a_plain_file_loses_nothing(log, shop, tmp_path, touch):
    touch(log, tmp_path)
    assert json.loads(banditlog_in(tmp_path, "decide", "shop", "--json").stdout)["step"] == 3
    assert shop.decide().step == 4
    touch(log, tmp_path)
    plain_client = "import sqlite3; c = sqlite3.connect('banditlog.db'); c.execute('select * from runs'); c.close()"
    subprocess.run([sys.executable, "-c", plain_client], cwd=tmp_path, check=True)
    assert shop.decide().step == 5
    assert json.loads(banditlog_in(tmp_path, "runs", "--json").stdout)[0]["pulls"] == 6
    log.close()
    assert steps_in(log.path) == list(range(6))


def test_closing_a_log_leaves_the_users_own_connection_its_locks(log, shop, tmp_path):
    with closing(sqlite3.connect(log.path)) as own:
        assert own.execute("SELECT count(*) FROM pulls").fetchall() == [(3,)]
        log.close()
        for count in (4, 5):
            banditlog_in(tmp_path, "decide", "shop")
            assert own.execute("SELECT count(*) FROM pulls").fetchall() == [(count,)]


def test_opening_and_closing_beside_a_writer_uses_no_more_descriptors(log, shop):
    def after(rounds):
        for _ in range(rounds):
            log.sql("SELECT 1")
        return len(os.listdir("/dev/fd"))  # noqa: PTH208

    assert after(2) == after(30)


@pytest.mark.parametrize("calls", [0, 2])
def test_a_renamed_log_gets_all_that_was_acknowledged_and_takes_no_more(log, shop, tmp_path, calls):
    moved = log.path.rename(tmp_path / "moved.db")
    for _ in range(calls):
        with pytest.raises(BanditlogError, match="renamed or moved while open"):
            shop.decide()
    log.close()
    assert steps_in(moved) == [0, 1, 2]
    assert [file.name for file in tmp_path.iterdir()] == ["moved.db"]


def test_a_renamed_log_is_written_under_its_new_name_though_this_process_read_it_under_the_old(log, shop, tmp_path):
    log.close()
    log.runs()
    with banditlog.Log(log.path.rename(tmp_path / "moved.db")) as moved:
        moved.live("shop").decide()
        assert json.loads(banditlog_in(tmp_path, "decide", "shop", "--json", "--log", "moved.db").stdout)["step"] == 4
        assert moved.live("shop").decide().step == 5


def test_a_moved_folder_keeps_all_that_was_acknowledged(tmp_path):
    (tmp_path / "before").mkdir()
    with banditlog.Log(tmp_path / "before" / "log.db") as log:
        shop = log.start("shop", policy="uniform", arms=2, wait=None)
        shop.decide()
        (tmp_path / "before").rename(tmp_path / "after")
        with pytest.raises(BanditlogError, match="renamed or moved"):
            shop.decide()
    assert steps_in(tmp_path / "after" / "log.db") == [0]


def test_a_renamed_log_is_not_opened_without_the_journal_that_its_writer_holds(log, shop, tmp_path):
    log.path.rename(tmp_path / "moved.db")
    for command in (["decide", "shop"], ["audit"]):
        done = banditlog_in(tmp_path, *command, "--log", "moved.db")
        assert (done.returncode, "another name" in done.stderr) == (1, True)
    log.close()
    assert steps_in(tmp_path / "moved.db") == [0, 1, 2]


def test_a_new_log_may_take_the_name_of_a_renamed_one(log, shop, tmp_path):
    log.path.rename(tmp_path / "moved.db")
    with banditlog.Log(log.path) as new:
        again = new.start("shop", policy="uniform", arms=2, wait=None)
        again.decide()
        with pytest.raises(BanditlogError, match="renamed"):
            shop.decide()
        log.close()
        with pytest.raises(BanditlogError, match="now another log"):
            shop.decide()
        again.decide()
    log.close()
    assert (steps_in(tmp_path / "moved.db"), steps_in(log.path)) == ([0, 1, 2], [0, 1])


def test_a_deleted_log_says_so_until_it_is_closed(log, shop):
    log.path.unlink()
    for call in (shop.decide, shop.decide, lambda: log.start("other", policy="uniform", arms=2, wait=None)):
        with pytest.raises(BanditlogError, match="was deleted while open"):
            call()
    log.close()
    assert log.start("shop", policy="uniform", arms=2, wait=None).decide().step == 0


def test_closing_a_deleted_log_says_so(log, shop, caplog):
    log.path.unlink()
    log.close()
    assert "was deleted while open" in caplog.text


@pytest.mark.parametrize("put", [shutil.move, shutil.copyfile])
@pytest.mark.parametrize("kind", ["backup", "plain copy"])
def test_a_copy_that_is_put_over_an_open_log_stays_whole(log, shop, tmp_path, put, kind):
    log.close()
    log.backup(tmp_path / "copy.db") if kind == "backup" else shutil.copy(log.path, tmp_path / "copy.db")
    shop.decide_many(5000)
    log.close()
    shop.decide()
    put(tmp_path / "copy.db", log.path)
    if (kind, put) != ("plain copy", shutil.copyfile):  # which only the open writer can tell from its own file
        done = banditlog_in(tmp_path, "decide", "shop")
        assert (done.returncode, "damage" in done.stderr) == (1, True)
    with pytest.raises(BanditlogError, match=r"(replaced by another file|overwritten) while open"):
        shop.decide()
    log.close()
    assert steps_in(log.path) == [0, 1, 2]


def test_a_backup_is_not_paired_with_the_journal_of_a_crash(log, shop, tmp_path):
    log.backup(tmp_path / "restored.db")
    shop.decide()
    shutil.copy(f"{log.path}-wal", tmp_path / "restored.db-wal")
    with pytest.raises(BanditlogError, match="-wal holds events of the log that had this name before"):
        steps_in(tmp_path / "restored.db")
    (tmp_path / "restored.db-wal").unlink()
    assert steps_in(tmp_path / "restored.db") == [0, 1, 2]


def test_a_hard_link_is_refused_and_a_symbolic_link_works(log, shop, tmp_path):
    (tmp_path / "soft.db").symlink_to(log.path)
    with banditlog.Log(tmp_path / "soft.db") as soft:
        soft.live("shop").decide()
    (tmp_path / "hard.db").hardlink_to(log.path)
    with banditlog.Log(tmp_path / "hard.db") as hard:
        with pytest.raises(BanditlogError, match="another name"):
            hard.live("shop").decide()
        log.close()
        with pytest.raises(BanditlogError, match="a hard link"):
            hard.live("shop").decide()
    assert steps_in(log.path) == [0, 1, 2, 3]


@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], ["-lock"], ["-wal", "-shm", "-lock"]])
def test_deleting_the_files_beside_an_open_log_loses_nothing(log, shop, tmp_path, suffixes):
    for suffix in suffixes:
        (tmp_path / f"banditlog.db{suffix}").unlink()
    other = banditlog_in(tmp_path, "decide", "shop")
    assert other.returncode == 0 or "journal that was deleted" in other.stderr
    last = shop.decide().step
    assert last == 3 + (other.returncode == 0)
    assert json.loads(banditlog_in(tmp_path, "runs", "--json").stdout)[0]["pulls"] == last + 1
    log.close()
    assert steps_in(log.path) == list(range(last + 1))


def test_a_vacuum_by_another_client_is_no_harm(log, shop):
    shop.decide_many([f"{number * 7919 % 5000}" for number in range(5000)])
    with closing(sqlite3.connect(log.path, isolation_level=None)) as client:
        client.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shop.decide()
        size = log.path.stat().st_size
        client.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    assert log.path.stat().st_size < size
    assert shop.decide().step == 5004


def test_a_reader_turns_to_the_file_that_has_the_name_now(log, shop, tmp_path):
    log.backup(tmp_path / "shown.db")
    with banditlog.Log(tmp_path / "shown.db") as shown:
        assert shown.find("shop").pulls == 3
        shop.decide()
        log.backup(tmp_path / "next.db")
        (tmp_path / "next.db").replace(shown.path)
        assert shown.find("shop").pulls == 4


@pytest.mark.parametrize("mishap", ["renamed", "-wal", "-shm"])
def test_a_long_reader_does_not_keep_events_from_a_log_that_is_parted_from_its_journal(log, shop, tmp_path, mishap):
    reading = "import sqlite3; c = sqlite3.connect('banditlog.db'); c.executescript('BEGIN; SELECT * FROM runs')"
    arguments = [sys.executable, "-u", "-c", f"{reading}; print(); input()"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        shop.decide_many(500)
        path = log.path.rename(tmp_path / "moved.db") if mishap == "renamed" else log.path
        if mishap != "renamed":
            (tmp_path / f"banditlog.db{mishap}").unlink()
        log.close()
        reader.kill()
    assert steps_in(path) == list(range(503))


def test_a_query_on_a_log_that_was_moved_meanwhile_says_so(log, shop, tmp_path):
    shop.decide_many(500)
    rows = log.sql_stream("SELECT step FROM pulls")
    next(rows)
    log.path.rename(tmp_path / "moved.db")
    with pytest.raises(BanditlogError, match="the log was moved"):
        list(rows)


@pytest.mark.skipif(sys.platform != "linux", reason="it takes extended attributes")
@pytest.mark.parametrize("restarted", [False, True])
def test_a_log_that_was_renamed_before_its_writer_was_killed_says_where_its_events_are(log, shop, tmp_path, restarted):
    log.close()
    try:
        os.setxattr(log.path, "user.trial", b"")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    dying = "import banditlog, os; (log := banditlog.Log()).live('shop').decide(); os.rename(log.path, 'moved.db')"
    subprocess.run([sys.executable, "-c", f"{dying}; os._exit(0)"], cwd=tmp_path, check=True)
    if restarted:
        assert "-orphan-" in banditlog_in(tmp_path, "start", "shop", "--policy=ucb1", "--arms=a,b", "--wait=9").stderr
        assert log.live("shop").decide().step == 0
    with pytest.raises(BanditlogError, match="renamed before it was closed") as refusal:
        steps_in(tmp_path / "moved.db")
    shutil.move(*re.search(r"still in (.*); move that file to (.*)", str(refusal.value)).groups())
    assert steps_in(tmp_path / "moved.db") == [0, 1, 2, 3]


@pytest.mark.parametrize("count", [1, 5000])
def test_another_log_that_is_copied_over_an_open_one_stays_whole_whatever_its_size(log, shop, tmp_path, count):
    with banditlog.Log(tmp_path / "other.db") as other:
        other.start("shop", policy="ucb1", arms=2, wait=None).decide_many(count)
    shutil.copyfile(other.path, log.path)
    with pytest.raises(BanditlogError, match="overwritten while open"):
        shop.decide()
    log.close()
    assert steps_in(log.path) == list(range(count))


def test_touching_the_log_and_checkpoints_by_others_are_no_overwrite(log, shop):
    with closing(sqlite3.connect(log.path, isolation_level=None)) as client:
        for mode in ("PASSIVE", "FULL", "RESTART", "TRUNCATE") * 2:
            shop.decide_many(300)
            client.execute(f"PRAGMA wal_checkpoint({mode})")
            shop.decide()
            log.path.touch()
    assert shop.decide().step == 3 + 8 * 301
