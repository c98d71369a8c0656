"""Imports that grow by further files."""

import csv
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from banditlog.events import Events, Notes
from banditlog.history.evidence import Evidence
from banditlog.history.origins import appended_file, origins
from banditlog.recording import Recorder
from banditlog.store.connection import Store
from banditlog.store.times import times_of
from tests.imported_runs import append_file, write_import
from tests.samples import titled_block

FILES = (4095, 1, 5000, 30)  # rows, so that a change ends a block


@pytest.fixture(params=["timed", "bare"])
def grown(log, request):
    """The third file brings arm c. Each file's times start again. The second lacks its reward."""
    luck, anchors = np.random.default_rng(1), []
    action = np.concatenate([luck.integers(2 + (file >= 2), size=rows) for file, rows in enumerate(FILES)])
    reward = luck.integers(2, size=len(action)).astype(float)
    reward[FILES[0]] = np.nan
    time = np.concatenate([10**15 + np.arange(rows) for rows in FILES])
    for file, rows in enumerate(np.split(np.arange(len(action)), np.cumsum(FILES)[:-1])):
        columns = action[rows], reward[rows], 1 / (2 + (file >= 2))
        notes = {"time": time[rows]} if request.param == "timed" else {}
        if file:
            append_file(log, 1, *columns, new_arms=["c"] if file == 2 else [], origin={"day": file}, **notes)
        else:
            write_import(log, "ab", *columns, **notes)
        anchors.append(log.anchor())
    return action, reward, time if notes else np.full(len(time), np.nan), anchors


def test_a_grown_import_reads_as_one_run(log, grown, tmp_path):
    action, reward, time, _ = grown
    run, steps = log.find(1), np.arange(len(action))
    assert (run.pulls, run.events) == (len(action), len(action) + 3)
    pulls = log.events(run)
    np.testing.assert_equal((pulls.step, pulls.action, pulls.reward), (steps, action, reward))
    viewed = [(row["step"], row["arm"]) for row in log.sql("select step, arm from pulls")]
    assert viewed == [(step, "abc"[each]) for step, each in enumerate(action)]
    for step in (4094, 4095, 4096, 9095, 9096, 9125):
        assert log.events(run, first=step, last=step).step.tolist() == [step]
        assert log.explain(run, step).chosen == "abc"[action[step]] and log.explain(run, step).sealed
        rewarded = action[:step][~np.isnan(reward[:step])]
        assert [arm.n for arm in log.state(run, step)] == np.bincount(rewarded, minlength=2 + (step > 4095)).tolist()
    with Store(log.path) as store:
        assert origins(store, run) == [{"file": "import.csv"}, {"day": 1}, {"day": 2}, {"day": 3}]
        np.testing.assert_equal(times_of(store, 1, steps[4000::7]), time[4000::7])
        choices = np.concatenate([rows.choices for rows, _ in Evidence(store, run)])
    assert choices.tolist() == [2] * 4096 + [3] * 5030
    log.export(run, tmp_path / "out.csv")
    exported = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["excluded"] for row in exported] == ['["c"]'] * 4096 + [""] * 5030
    live = log.start("next", policy="thompson", arms=["c"], wait=60, history=run)
    assert log.state(live)[0].n == np.count_nonzero(action == 2)


def test_its_anchors_hold_and_its_digest_follows_the_recipe(log, grown, tmp_path):
    *_, anchors = grown
    for anchor in anchors:
        (tmp_path / "anchor").write_text(anchor)
        assert log.audit(anchor=tmp_path / "anchor").findings == []
    assert log.replay(1).checked == sum(FILES)
    script = runpy.run_path(titled_block("digest.md", "digest.py", tmp_path))
    assert script["digest_of"](log.path, 1) == log.find(1).digest


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE changes SET json = replace(json, '3', '4') WHERE seq > 9000",
        "UPDATE events SET step = NULL WHERE seq = 5000",
        "UPDATE events SET step = step + 1 WHERE seq > 9100",
        "UPDATE events SET step = seq WHERE seq = 7",
        "DELETE FROM arms WHERE name = 'c'",
    ],
)
def test_an_edit_to_it_is_found(log, grown, tamper, edit):
    assert tamper(log.path, edit)
    assert not log.audit().ok


def test_an_import_of_format_1_grows_and_keeps_its_anchor(log):
    fixtures = Path(__file__).parents[1] / "fixtures"
    shutil.copy(fixtures / "format-1.db", log.path)
    run = append_file(log, "theirs", [len(log.spec("theirs").arms)] * 5000, 1, new_arms=["new"], decisions=[3] * 5000)
    assert log.audit(run, anchor=fixtures / "format-1.anchor").findings == []
    assert log.events(run).step.tolist() == list(range(5004))
    assert (log.state(run)[-1].arm, log.state(run)[-1].n) == ("new", 15_000)


@pytest.mark.parametrize(("arms", "rows"), [(1000, 300), (50, 100), (3, 2)])
def test_an_even_split_whose_arms_turn_up_file_by_file_passes(log, arms, rows):
    luck, known = np.random.default_rng(0), {}
    for file in range(12):
        before = len(known)
        action = [known.setdefault(str(arm), len(known)) for arm in luck.integers(arms, size=rows)]
        if file:
            append_file(log, 1, action, 0, 1 / arms, new_arms=list(known)[before:])
        else:
            write_import(log, known, action, 0, 1 / arms)
    assert log.audit().findings == []


def test_a_change_that_appends_no_file_is_found(log):
    write_import(log, "ab", [0, 1], 1)
    change = Events(2, appended_file(2, [], {}).numbers, Notes(change=['{"retire": ["a"]}']))
    with Store(log.path, write=True) as store:
        store.transact(lambda: Recorder(store, log.find(1)).append(change))
    [finding] = log.audit().findings
    assert "does not append a file" in finding.message
