"""Whatever happens to the file, a decision is in the log or is refused with the cause."""

import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import banditlog
from banditlog import BanditlogError
from tests.samples import banditlog_in

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1.db"
KILLS = int(os.environ.get("BANDITLOG_KILLS", 3))
FOREIGN = "-wal holds events of the log that had this name before"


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
    with pytest.raises(BanditlogError, match=FOREIGN):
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


def die_after_deciding(folder):
    dying = "import banditlog, os; (log := banditlog.Log()).live('shop').decide(); os._exit(0)"
    subprocess.run([sys.executable, "-c", dying], cwd=folder, check=True)


def snapshot(path, target):
    """The log and its journal as a kill would leave them now, under another name."""
    for suffix in ("", "-wal"):
        shutil.copyfile(f"{path}{suffix}", f"{target}{suffix}")
    return target


def put_format_1(path):
    """In WAL mode, as a plain copy is."""
    backup = FORMAT_1.read_bytes()
    path.write_bytes(backup[:18] + b"\x02\x02" + backup[20:])


def assert_refused_untouched(path):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with banditlog.Log(path) as log:
        for call in (log.runs, lambda: log.start("new", policy="uniform", arms=2, wait=None)):
            with pytest.raises(BanditlogError, match=FOREIGN):
                call()
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


@pytest.mark.parametrize("put", ["cp", "cp -p", "mv", "rm banditlog.db; cp"])
def test_a_plain_copy_is_not_paired_with_the_journal_of_a_crash(log, shop, tmp_path, put):
    log.close()
    shutil.copy(log.path, tmp_path / "copy.db")
    shop.decide_many(500)
    log.close()
    die_after_deciding(tmp_path)
    subprocess.run(["sh", "-c", f"{put} copy.db banditlog.db"], cwd=tmp_path, check=True)
    assert_refused_untouched(log.path)
    for suffix in ("-wal", "-shm"):
        (tmp_path / f"banditlog.db{suffix}").unlink()
    assert steps_in(log.path) == [0, 1, 2]


def test_a_journal_goes_only_with_the_copy_that_it_starts_from(log, shop, tmp_path):
    copies, journals = [], []
    with closing(sqlite3.connect(log.path, isolation_level=None)) as client:
        for mode in ("PASSIVE", "FULL", "RESTART", "TRUNCATE"):
            client.execute(f"PRAGMA wal_checkpoint({mode})")
            copies.append(log.path.read_bytes())
            shop.decide()
            journals.append((tmp_path / "banditlog.db-wal").read_bytes())
    for age, copy in enumerate(copies):
        for number, journal in enumerate(journals):
            path = tmp_path / f"{age}-{number}.db"
            path.write_bytes(copy)
            (tmp_path / f"{path.name}-wal").write_bytes(journal)
            if age in (number, number + 1):  # before and after its checkpoint
                assert steps_in(path) == list(range(4 + number))
            else:
                assert_refused_untouched(path)


@pytest.mark.parametrize("kind", ["another log", "a twin that went its own way", "format 1"])
def test_another_log_is_not_paired_with_the_journal_of_a_crash(log, shop, tmp_path, kind):
    log.close()
    if kind == "a twin that went its own way":
        shutil.copy(log.path, tmp_path / "other.db")
    if kind == "format 1":
        put_format_1(tmp_path / "other.db")
    else:
        with banditlog.Log(tmp_path / "other.db") as other:
            other.start("shop", policy="uniform", arms=2, wait=None).decide()
    shop.decide()
    log.close()
    shop.decide()
    shutil.copyfile(tmp_path / "other.db", snapshot(log.path, tmp_path / "crashed.db"))
    assert_refused_untouched(tmp_path / "crashed.db")


def test_the_first_journal_after_a_migration_is_told_from_another_logs(log, tmp_path):
    put_format_1(log.path)
    log.live("shop").decide()
    with banditlog.Log(snapshot(log.path, tmp_path / "own.db")) as own:
        assert own.runs() == log.runs()
    put_format_1(snapshot(log.path, tmp_path / "crashed.db"))
    assert_refused_untouched(tmp_path / "crashed.db")


def test_a_journal_that_another_client_began_is_told_from_another_logs(log, shop, tmp_path):
    log.close()
    earlier = log.path.read_bytes()
    shop.decide()
    with closing(sqlite3.connect(log.path, isolation_level=None)) as client:
        client.executescript("PRAGMA wal_checkpoint(TRUNCATE); CREATE TABLE notes (note)")
        shop.decide()
    assert steps_in(snapshot(log.path, tmp_path / "own.db")) == [0, 1, 2, 3, 4]
    snapshot(log.path, tmp_path / "crashed.db").write_bytes(earlier)
    assert_refused_untouched(tmp_path / "crashed.db")


def test_a_reader_that_outlived_the_writer_does_not_play_its_journal_into_a_copy(log, shop, tmp_path):
    log.close()
    earlier = log.path.read_bytes()
    shop.decide()
    log.close()
    die_after_deciding(tmp_path)
    log.runs()
    log.path.write_bytes(earlier)
    with pytest.raises(BanditlogError, match=FOREIGN):
        shop.decide()
    log.close()
    assert log.path.read_bytes() == earlier


@pytest.mark.parametrize(
    ("before", "meanwhile"),
    [
        ("", ""),
        ("", "CREATE TABLE notes (note)"),
        ("", "VACUUM"),
        ("PRAGMA auto_vacuum = FULL; VACUUM", "DROP TABLE _sqlite_migrations"),
    ],
)
@pytest.mark.parametrize("client_first", [False, True])
def test_a_checkpoint_that_was_cut_short_is_recovered(log, shop, tmp_path, before, meanwhile, client_first):
    with closing(sqlite3.connect(log.path, isolation_level=None)) as client:
        client.executescript(f"{before}; PRAGMA wal_checkpoint(RESTART)")
        shop.decide()
        client.execute("PRAGMA wal_checkpoint(RESTART)")
        client.executescript(meanwhile if client_first else "")
        shop.decide_many(100)
        client.executescript("" if client_first else meanwhile)
        shop.decide()
        old, journal = log.path.read_bytes(), (tmp_path / "banditlog.db-wal").read_bytes()
        client.execute("PRAGMA wal_checkpoint(FULL)")
        new = log.path.read_bytes()
    stream = random.Random(0)
    for number, share in enumerate([0, 0.2, 0.5, 0.5, 0.8, 1]):  # after a power cut, any sectors may be on the disk
        torn = bytearray(old.ljust(len(new), b"\0"))
        for start in range(0, len(new), 512):
            if stream.random() < share:
                torn[start : start + 512] = new[start : start + 512]
        (tmp_path / f"{number}.db").write_bytes(torn)
        (tmp_path / f"{number}.db-wal").write_bytes(journal)
        assert steps_in(tmp_path / f"{number}.db") == list(range(105))


def test_a_journal_that_was_cut_short_as_it_started_again_is_recovered(log, shop, tmp_path):
    journals = []
    with closing(sqlite3.connect(log.path, isolation_level=None)) as client:
        for _ in range(3):
            client.execute("PRAGMA wal_checkpoint(RESTART)")
            shop.decide()
            journals.append((tmp_path / "banditlog.db-wal").read_bytes())
    old, new = journals[0], journals[-1]
    for number, start in enumerate(range(32, 32 + 6 * (24 + 4096), 24 + 4096)):
        torn = new[: start + 24] + old[start + 24 : start + 24 + 4096] + new[start + 24 + 4096 :]
        (tmp_path / f"{number}.db").write_bytes(log.path.read_bytes())
        (tmp_path / f"{number}.db-wal").write_bytes(torn)
        assert steps_in(tmp_path / f"{number}.db") in (list(range(5)), list(range(6)))


def test_only_a_journals_first_commit_writes_the_stamp(log, shop):
    stamp = log.sql("SELECT * FROM _journal_stamp")
    shop.decide()
    assert log.sql("SELECT * FROM _journal_stamp") == stamp
    log.close()
    shop.expire()
    assert log.sql("SELECT * FROM _journal_stamp") == stamp
    shop.decide()
    assert log.sql("SELECT * FROM _journal_stamp")[0]["previous"] == stamp[0]["latest"]


BUSY_WRITER = """
import banditlog, random, sqlite3, sys
stream, log = random.Random(sys.argv[1]), banditlog.Log()
shop, client = log.live("shop"), sqlite3.connect(log.path, isolation_level=None)
checkpoints = [f"PRAGMA wal_checkpoint({mode})" for mode in ("PASSIVE", "FULL", "RESTART", "TRUNCATE")]
while True:
    print(shop.decide_many(stream.choice([1, 1, 30]))[-1].step, flush=True)
    if stream.random() < 0.05:
        client.close()
        log.close()
        client = sqlite3.connect(log.path, isolation_level=None)
    client.executescript(stream.choice([*checkpoints * 3, *[""] * 8, "VACUUM", "INSERT INTO notes VALUES (1)"]))
"""


def test_a_log_is_never_refused_while_it_is_written_nor_after_a_kill(log, shop, tmp_path):
    log.close()
    with closing(sqlite3.connect(log.path)) as client:
        client.execute("CREATE TABLE notes (note)")
    stream = random.Random()
    for number in range(KILLS):
        arguments = [sys.executable, "-c", BUSY_WRITER, str(stream.random())]
        with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE) as writer:
            try:
                first = writer.stdout.readline()
                end = time.monotonic() + stream.uniform(0, 0.2)
                while time.monotonic() < end:
                    log.sql("SELECT 1")
            finally:
                log.close()
                writer.kill()
            acknowledged = int((first + writer.stdout.read()).split()[-1])
        paths = [log.path]
        if (tmp_path / "banditlog.db-wal").exists():
            paths.append(snapshot(log.path, tmp_path / f"moved-{number}.db"))
        for path in paths:
            assert steps_in(path)[-1] >= acknowledged
