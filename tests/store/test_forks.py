"""A fork never disturbs the parent, and never waits for another process."""

import gzip
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import banditlog
from tests.samples import experiment

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
COUNT = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2e6) SELECT count(*) AS n FROM n, runs"
)


@pytest.fixture
def shop(log):
    run = log.start("shop", policy="uniform", arms=2, wait=None)
    run.decide()
    return run


def forked(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    return child


def succeeds(child):
    child.join(60)
    return child.exitcode == 0


def test_forks_beside_threads_that_query_and_decide(log, shop):
    with ThreadPoolExecutor(2) as threads:
        counts = threads.submit(lambda: [log.sql(COUNT) for _ in range(2)])
        decided = threads.submit(lambda: [shop.decide() for _ in range(200)])
        time.sleep(0.05)
        children = [forked(shop.decide) for _ in range(4)]
        assert counts.result() == [[{"n": 2_000_000}]] * 2
        assert len(decided.result()) == 200
    assert all(map(succeeds, children))
    assert log.find("shop").pulls == 205 and log.audit().ok


def test_a_stream_goes_on_across_a_fork_in_the_parent_only(log, shop):
    shop.decide_many(999)
    rows = log.sql_stream("SELECT step FROM pulls")
    assert [next(rows), next(rows)] == [("step",), (0,)]

    def in_child():
        with pytest.raises(banditlog.BanditlogError, match="forked"):
            list(rows)
        shop.decide()

    assert succeeds(forked(in_child))
    assert [step for (step,) in rows] == list(range(1, 1000))


def test_a_fork_in_an_imports_callback_leaves_the_import_whole(log):
    log.run(experiment())
    children = []
    table = {"arm": np.arange(300_000) % 3, "reward": np.arange(300_000) % 2}
    imported = log.import_data(table, progress=lambda *_: children.append(succeeds(forked(lambda: None))))
    assert len(children) > 2 and all(children)
    assert imported.run.pulls == 300_000 and log.audit().ok


LEAVING_BY_AN_EXCEPTION = """
import os, sys, banditlog, numpy as np

def progress(done, total):
    if not (0 < done < 70_000 and total):
        return
    if not os.fork():
        try:
            log.runs()
        except banditlog.BanditlogError as error:
            print(error, flush=True)
        sys.exit()
    os.wait()

with banditlog.Log("banditlog.db") as log:
    log.import_data({"arm": np.arange(300_000) % 3, "reward": np.arange(300_000) % 2}, progress=progress)
    log._writer.transact(lambda: progress(1, 1))
    log.export(1, "out.csv.gz", progress=progress)
"""


def test_a_child_that_unwinds_through_its_parents_writing_does_not_end_it(log, tmp_path):
    done = subprocess.run([sys.executable, "-c", LEAVING_BY_AN_EXCEPTION], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "forked in the middle of a write" in done.stdout, done.stderr
    assert log.find(1).pulls == 300_000 and log.audit().ok
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).count(b"\n") == 300_001


def test_a_signal_handler_cannot_end_the_transaction_that_it_interrupts(log, shop):
    def interrupted():
        log._writer.rows("CREATE TABLE mine (x)")
        log.close()
        with pytest.raises(banditlog.BanditlogError, match="middle of another write"):
            shop.decide()

    log._writer.transact(interrupted)
    assert log.sql("select * from mine") == []


@pytest.mark.parametrize("meddling", ["close", "write"])
def test_an_import_survives_a_callback_that_uses_the_log(log, shop, meddling):
    def progress(done, total):
        if meddling == "close":
            log.close()
        else:
            shop.decide()

    table = {"arm": np.arange(100_000) % 3, "reward": np.arange(100_000) % 2}
    assert log.import_data(table, progress=progress).run.pulls == 100_000
    assert log.audit().ok


def test_a_fork_does_not_wait_with_a_thread_for_another_writer(log, shop):
    with closing(sqlite3.connect(log.path, isolation_level=None)) as client, ThreadPoolExecutor(1) as thread:
        client.execute("BEGIN IMMEDIATE")
        waiting = thread.submit(shop.decide)
        time.sleep(0.2)
        assert succeeds(forked(lambda: os._exit(0)))
        assert not waiting.done()
        client.execute("ROLLBACK")
        assert waiting.result().step == 1
