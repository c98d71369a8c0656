"""Whatever is made for others holds no key, unit, part, context or live seed, even if the log was tampered with."""

import base64
import re
import shutil
import zlib
from contextlib import suppress

import pytest
from click.testing import CliRunner

import banditlog
from banditlog.cli import cli

MARK = "zqxj"
NUMBER = 73519  # a context value that is not text
SEED = 9182736450918273645
SIMULATED, LIVE, IMPORTED, WEIGHTED, EXPORTED = 1, 2, 3, 4, 5
CONTEXT = {"mail": f"{MARK}@example.org", f"{MARK}-name": 1, "salary": NUMBER}

EDITS = {
    "none": "SELECT 1",
    "reward": "UPDATE events SET reward = 0.5 WHERE reward NOT NULL AND seq > 5",
    "key": "UPDATE events SET key = key || '!'",
    "unit": "UPDATE details SET unit = 'zqxj' WHERE unit NOT NULL",
    "part": "UPDATE details SET part = part || seq, outcome = outcome || 'zqxj'",
    "gap": "DELETE FROM events WHERE seq = 3",
    "decision as change": "UPDATE events SET kind = 6, step = NULL, action = NULL WHERE run > 1 AND seq = 3",
    "key as policy": "UPDATE events SET context = json_object('policy', 'zqxj') WHERE kind = 6",
    "key as context": "UPDATE events SET context = key WHERE run > 1",
    "key as exclusion": "UPDATE events SET excluded = json_array(key) WHERE key NOT NULL",
    "salary as weight": f"UPDATE events SET context = json_object('_weight', -{NUMBER}) WHERE run = {IMPORTED}",
    "keys in a simulation": "UPDATE events SET key = 'zqxj' || seq WHERE run = 1",
    "contexts in a simulation": "UPDATE events SET context = (SELECT max(context) FROM events) WHERE run = 1",
    "live as simulated": f"UPDATE runs SET source = 'simulated', status = 'finished' WHERE run = {LIVE}",
    "live with a simulation's spec": f"UPDATE runs SET spec = 1, repetition = 1 WHERE run = {LIVE}",
    "simulation with the live spec": f"UPDATE runs SET spec = {LIVE}, repetition = 1 WHERE run = 1",
    "spec": "UPDATE specs SET json = json || ' '",
}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    path = tmp_path_factory.mktemp("marked") / "marked.db"
    with banditlog.Log(path) as log:
        world = {"kind": "bernoulli", "probabilities": [0.2, 0.6]}
        log.run({"name": "trial", "horizon": 20, "environment": world}, policies=["ucb1"])
        live = log.start("shop", policy="thompson", arms=["a", "b"], wait=None, seed=SEED)
        keys = [f"{MARK}-{step}" for step in range(20)]
        live.decide_many(keys, units=[f"{MARK}-unit-{step}" for step in range(20)], contexts=[CONTEXT] * 20)
        live.reward_many({key: step % 2 for step, key in enumerate(keys) if step != 15})
        live.reward(keys[0], 1, part=f"{MARK}-order")
        live.reward(keys[0], 0, part=f"{MARK}-order", correct=True)
        live.change(add=["c"])
        live.decide(f"{MARK}-forced", force="a", exclude=["b"], context=CONTEXT)
        table = {"arm": ["a", "b"] * 10, "reward": [0, 1, 1, 1] * 5, "propensity": [0.5] * 20, "key": keys}
        table |= {name: [value] * 20 for name, value in CONTEXT.items()}
        log.import_data(table, name="theirs")
        log.import_data(table | {"_weight": keys}, name="weighted")
        log.export(live, path.with_name("shop.csv"))
        log.import_data(path.with_name("shop.csv"), name="exported")
    return path


@pytest.fixture(params=EDITS)
def edited(request, marked, tmp_path, tamper):
    path = shutil.copy(marked, tmp_path / "edited.db")
    tamper(path, EDITS[request.param])
    return path


def printed(log, *arguments):
    """What a command says, whether or not it succeeds."""
    return CliRunner().invoke(cli, [*map(str, arguments), "--log", str(log)], catch_exceptions=False).output


def unpacked(path):
    """A file's text, with that of the pictures in a page and of the streams in a PDF."""
    content = path.read_bytes() if path.exists() else b""
    inner = [base64.b64decode(picture) for picture in re.findall(rb"base64,([\w+/=]+)", content)]
    for stream in re.findall(rb"stream\n(.*?)endstream", content, re.DOTALL):
        with suppress(zlib.error):
            inner.append(zlib.decompress(stream).replace(b"\0", b""))
    return b"\n".join([re.sub(rb"base64,[\w+/=]+", b"", content), *inner]).decode("latin-1")


def leaks(text):
    return re.findall(rf".{{0,80}}(?:{MARK}|{SEED}|(?<![\w.]){NUMBER}\b)", text)


def test_no_table_or_finding_leaks(edited):
    commands = [["anchor"], ["runs"], ["audit"], ["audit", "--policy", "ucb1"], ["compare"], ["compare", LIVE]]
    for run in (SIMULATED, LIVE, IMPORTED, WEIGHTED, EXPORTED):
        commands += [["replay", run], ["state", run], ["explain", run, 15, "--policy", "ucb1"], ["explain", run, 3]]
        commands += [["rescore", run, "--policy", policy] for policy in ("uniform", "column:mail", "column:salary")]
    for command in commands:
        for form in ([], ["--json"], ["--csv"]):
            assert not leaks(printed(edited, *command, *form)), command


@pytest.mark.parametrize("run", [LIVE, IMPORTED, EXPORTED])
def test_no_report_leaks(edited, tmp_path, monkeypatch, run):
    monkeypatch.setattr("banditlog.report.page._kinds", lambda *_, **__: [])  # drawing is slow, and is tested below
    page = tmp_path / "page.html"
    for policy in ("uniform", "column:mail", "column:salary", "column:absent"):
        said = printed(edited, "report", run, "--out", page, "--json", "--rescore", policy)
        assert not leaks(said + unpacked(page)), policy
    assert page.exists()


@pytest.mark.parametrize("run", [LIVE, IMPORTED])
def test_no_picture_leaks(marked, tmp_path, run):
    for name, command in {"page.html": "report", "plot.svg": "plot", "plot.pdf": "plot"}.items():
        said = printed(marked, command, run, "--out", tmp_path / name)
        assert (tmp_path / name).exists()
        assert not leaks(said + unpacked(tmp_path / name)), name


def test_no_picture_of_an_edited_log_leaks(edited, tmp_path):
    said = printed(edited, "plot", SIMULATED, LIVE, "--out", tmp_path / "plot.svg")
    assert not leaks(said + unpacked(tmp_path / "plot.svg"))


def test_a_verdict_names_the_command_that_shows_the_awaited_key(marked):
    [command] = re.findall(r"'banditlog (events .*?)'", printed(marked, "rescore", LIVE, "--policy", "uniform"))
    assert re.findall(rf"{MARK}-\w+", printed(marked, *command.split())) == [f"{MARK}-15", f"{MARK}-unit"]
