"""Whole commands beside release 0.1.0, in CPU seconds: from an empty compile cache, and on a long Thompson run."""

import compileall
import os
import resource
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from tests.benchmarks.measure import in_turn, row
from tests.samples import released_source

FIRST_COMMANDS = ["run moss-vs-ucb1", "explain 1 5000", "state 1", "audit", "rescore 1 --policy uniform"]
LIVE_RUNS = {
    "UCB1 that waits for ever": "--policy ucb1 --wait never",
    "Thompson with a wait": "--policy thompson --wait 600",
}
THOMPSON = f"""
name = "long"
horizon = 1_000_000
policies = ["thompson"]
environment = {{ kind = "bernoulli", probabilities = {[arm / 100 for arm in range(1, 11)]} }}
"""


def first_minute(folder):
    versions = _versions(folder)
    for name, settings in LIVE_RUNS.items():
        lines = [*FIRST_COMMANDS, f"start shop --arms a,b {settings}", "decide shop"]
        ours, theirs = in_turn(*(partial(_from_nothing, *version, lines) for version in versions), rounds=2)
        yield row(f"Seven commands from an empty cache, deciding by {name}", ours, "0.1.0", theirs, "s")


def thompson_propensities(folder):
    versions = _versions(folder)
    (folder / "long.toml").write_text(THOMPSON)
    for version in versions:
        _cpu_seconds(*version, ["run ../long.toml"])
    lines = ["rescore 1 --policy uniform"]
    ours, theirs = in_turn(*(partial(_cpu_seconds, *version, lines) for version in versions), rounds=2)
    yield row("`rescore` of a million Thompson pulls on ten arms", ours, "0.1.0", theirs, "s")


def _versions(folder):
    """The source of each, and a folder for its log and its cache."""
    for name in ("release", "ours", "theirs"):
        (folder / name).mkdir()
    release = released_source(folder / "release")
    compileall.compile_dir(release, quiet=1)
    return [(Path(__file__).parents[2], folder / "ours"), (release, folder / "theirs")]


def _from_nothing(source, folder, lines):
    shutil.rmtree(folder)
    folder.mkdir()
    return _cpu_seconds(source, folder, lines)


def _cpu_seconds(source, folder, lines):
    settings = {"PYTHONPATH": str(source), "BANDITLOG_CACHE": str(folder / "cache"), "BANDITLOG_LOG": "banditlog.db"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    for line in lines:
        arguments = [sys.executable, "-P", "-m", "banditlog", *line.split()]
        subprocess.run(arguments, cwd=folder, env=os.environ | settings, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime) - (before.ru_utime + before.ru_stime)
