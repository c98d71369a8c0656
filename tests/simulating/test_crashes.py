"""Set BANDITLOG_KILLS for more than a few kills, as `make kills` does."""

import os
import random
import resource
import signal
import subprocess
import time
from contextlib import suppress

import pytest

import banditlog
from tests.samples import banditlog_in, command

KILLS = int(os.environ.get("BANDITLOG_KILLS", 3))
RUN = ["run", "moss-vs-ucb1", "--horizon", 400_000]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with banditlog.Log(tmp_path_factory.mktemp("whole") / "whole.db") as log:
        return [run.digest for run in log.run("moss-vs-ucb1", horizon=400_000, keep="digests")]


def committed(log):
    """How many events a reader sees now; None before the runs are registered."""
    with suppress(banditlog.BanditlogError), banditlog.Log(log.path) as reader:
        return sum(run.events for run in runs) if (runs := reader.runs()) else None


def stopped_at_random(log, luck, how, *more):
    """Stop a run at some moment after it began to write. Return what was seen committed, and its last words."""
    process = subprocess.Popen(
        command(*RUN, *more, "--log", log.path),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits that it is ignored
    )
    target = luck.randrange(-100_000, 600_000)
    while (seen := committed(log)) is None or seen < target:
        assert process.poll() in (None, 0)
        time.sleep(0.003)
    time.sleep(luck.random() * 0.05)
    process.send_signal(how)
    return seen, process.communicate()[1]


def check_and_resume(log, whole):
    assert log.audit().ok
    assert all((run.status == "finished") == (run.pulls == 400_000) for run in log.runs())
    log.resume()
    assert [run.digest for run in log.runs()] == whole
    assert log.audit().ok


@pytest.mark.parametrize("trial", range(KILLS))
def test_a_kill_loses_no_committed_event_and_the_run_resumes(log, whole, trial):
    seen, _ = stopped_at_random(log, random.Random(trial), signal.SIGKILL)
    assert committed(log) >= seen
    check_and_resume(log, whole)
    log.close()
    log.path.unlink()


def test_ctrl_c_says_how_to_go_on(log, whole):
    _, said = stopped_at_random(log, random.Random(1), signal.SIGINT, "--repetitions", 20)
    assert "run --resume" in said and "Traceback" not in said
    assert log.audit().ok and "unfinished" in {run.status for run in log.runs()}
    log.resume(keep="digests")
    assert [run.digest for run in log.runs() if not run.repetition] == whole


def test_a_full_disk_gets_a_message_and_the_run_resumes(log, whole, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6_000_000, 6_000_000))

    done = banditlog_in(tmp_path, *RUN, preexec_fn=cap)
    assert (done.returncode, "free some space" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert 0 < committed(log) < 800_000
    check_and_resume(log, whole)


@pytest.mark.parametrize("seeds", [(0, 0), (0, 1)])
def test_two_runs_at_once_both_succeed_while_a_reader_audits(log, whole, seeds):
    both = [
        subprocess.Popen(command(*RUN, "--seed", seed, "--log", log.path), stdout=subprocess.DEVNULL) for seed in seeds
    ]
    while any(process.poll() is None for process in both):
        assert committed(log) is None or log.audit().ok
        time.sleep(0.05)
    assert [process.returncode for process in both] == [0, 0]
    assert len(log.runs()) == 2 * len(set(seeds))
    assert set(whole) <= {run.digest for run in log.runs()}
    assert log.audit().ok
