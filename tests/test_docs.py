"""The examples of each page run from top to bottom in an empty folder."""

import json
import re
import runpy
import shlex
import subprocess
import sys
import threading
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener
from wsgiref.simple_server import make_server

import pytest
from click.testing import CliRunner

from banditlog.cli import cli
from tests import reference
from tests.samples import titled_block

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.M | re.S)
EXAMPLE = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)


def output_of(line):
    """What a terminal would show for a line. banditlog runs in this process, to spare each its start-up."""
    program, *words = shlex.split(line.replace("\\\n", " "), comments=True)
    if program != "banditlog" or "|" in words:
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        return subprocess.run(f'PATH="{path}"; {line}', shell=True, capture_output=True, text=True, check=True).stdout
    target = words[-1] if words[-2:-1] == [">"] else None
    result = CliRunner().invoke(cli, words[:-2] if target else words, catch_exceptions=False, prog_name="banditlog")
    if target:
        Path(target).write_text(result.stdout)
    return result.stderr if target else result.output


def matches(shown, output):
    parts = (re.escape(" ".join(part.split())) for part in re.split(r"(?m)^\.\.\.$", shown))
    return re.fullmatch(".*".join(parts), " ".join(output.split())) and ("Error:" in shown) == ("Error:" in output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_do_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BANDITLOG_LOG", raising=False)
    names = {}
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "console":
            for line, shown in EXAMPLE.findall(text):
                output = output_of(line)
                assert matches(shown, output), f"$ {line}\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, fragment in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists()
        if fragment:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
            assert fragment in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == reference.PAGES[name](), "run 'make docs'"


def test_the_web_handler_serves_decisions_and_takes_clicks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop = runpy.run_path(titled_block("live.md", "shop.py", tmp_path))

    def post(path):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{server.server_port}{path}", b"") as answer:
            return json.load(answer)

    with shop["log"] as log, make_server("127.0.0.1", 0, shop["application"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        first = post("/decide")
        assert post(f"/decide?key={first['key']}") == first
        assert [post(f"/click?key={first['key']}")["outcome"] for _ in range(2)] == ["recorded", "repeated"]
        with pytest.raises(HTTPError, match="400"):
            post("/click?key=nobody")
        server.shutdown()
        assert {arm.arm: arm.n for arm in log.state("banner")}[first["arm"]] == 1
        assert log.audit().ok


def test_the_manual_lists_every_error_code():
    source = "".join(path.read_text() for path in (ROOT / "banditlog").rglob("*.py"))
    raised = set(re.findall(r'\bcode ?= ?"([a-z-]+)"', source))
    assert len(raised) > 20 and raised <= set(re.findall(r"`([a-z-]+)`", (ROOT / "docs" / "errors.md").read_text()))
