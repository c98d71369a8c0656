"""Nobody waits in silence, for ever, or for work that could be done outside the writer's lock."""

import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

import banditlog
from tests.samples import experiment

HOLDER = """
import sys, time
from pathlib import Path
from banditlog.store.connection import Store

def hold():
    print("holding", flush=True)
    sys.stdin.read()

Store(Path(sys.argv[1]), write=True).transact(hold)
"""
PLAIN_HOLDER = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.execute("BEGIN IMMEDIATE")
print("holding", flush=True)
sys.stdin.read()
"""


@contextmanager
def stopped(script, log):
    arguments = [sys.executable, "-c", script, log.path]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        try:
            yield process.pid
        finally:
            process.kill()


@pytest.fixture
def shop(log):
    return log.start("shop", policy="uniform", arms=2, wait=None)


@pytest.mark.parametrize("script", [HOLDER, PLAIN_HOLDER], ids=["banditlog", "plain client"])
def test_every_write_behind_a_stopped_writer_gives_up_and_names_it(log, shop, script):
    with banditlog.Log(log.path, timeout=0.2) as hasty:
        writes = [hasty.live("shop").decide] * 3 + [lambda: hasty.run(experiment())]
        with stopped(script, log) as pid, ThreadPoolExecutor(4) as threads:
            for write in [threads.submit(write) for write in writes]:
                with pytest.raises(banditlog.BusyError, match=f"process {pid}.* 0.2 s"):
                    write.result()
            assert hasty.audit().ok
        assert shop.decide().step == 0
        assert hasty.live("shop").decide().step == 1


def test_a_long_wait_is_remarked_on(log, shop, run_cli, caplog, monkeypatch):
    monkeypatch.setattr("banditlog.store.waiting.QUIET", 0.1)
    monkeypatch.setenv("BANDITLOG_TIMEOUT", "0.4")
    with stopped(HOLDER, log) as pid:
        assert f"held by process {pid}" in run_cli("decide", "shop", status=1).stderr
    assert caplog.text.count(f"Waiting for process {pid}") == 1


def test_a_simulation_waits_for_as_long_as_the_other_writer_makes_progress(log, shop):
    with (
        closing(sqlite3.connect(log.path, isolation_level=None)) as client,
        banditlog.Log(log.path, timeout=1) as hasty,
        ThreadPoolExecutor(1) as thread,
    ):
        log.run(experiment())
        client.executescript("PRAGMA cache_size = 10; BEGIN IMMEDIATE; CREATE TABLE filler (x)")
        simulation = thread.submit(hasty.run, experiment(name="second"))
        for _ in range(40):
            client.execute("INSERT INTO filler VALUES (zeroblob(100000))")
            time.sleep(0.05)
        client.execute("ROLLBACK")
        assert simulation.result()[0].status == "finished"


@pytest.mark.parametrize("timeout", ["soon", "-1", "nan"])
def test_a_bad_time_limit_is_named(run_cli, monkeypatch, timeout):
    monkeypatch.setenv("BANDITLOG_TIMEOUT", timeout)
    assert "BANDITLOG_TIMEOUT: must be a number" in run_cli("runs", status=1).stderr


COMPILES_UNDER_THE_LOCK = """
import fcntl, subprocess, sys, banditlog
from numba.core import event

class Watcher(event.Listener):
    def on_start(self, _):  # numba takes this lock to compile, and also to load from its cache
        try:
            with open("banditlog.db-lock") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit("compiled under the lock")
        except FileNotFoundError:
            pass

    def on_end(self, _):
        pass

event.register("numba:compiler_lock", Watcher())
log = banditlog.Log()
for call in sys.argv[1:]:
    eval(call)
"""
CHANGE_ELSEWHERE = "subprocess.check_output([sys.executable, '-m', 'banditlog', 'arms', 'shop', '--policy', 'moss'])"


@pytest.mark.parametrize(
    "calls",
    [
        ["log.live('shop').decide()", CHANGE_ELSEWHERE, "log.live('shop').decide()"],
        ["log.live('shop').reward('first', 1)", "log.live('shop').change(policy='thompson')"],
        ["log.import_data({'arm': [1, 2], 'reward': [0, 1]})"],
    ],
    ids=["decide", "reward", "import"],
)
def test_nothing_is_compiled_under_the_writers_lock(shop, tmp_path, calls):
    shop.decide("first")
    arguments = [sys.executable, "-c", COMPILES_UNDER_THE_LOCK, *calls]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
