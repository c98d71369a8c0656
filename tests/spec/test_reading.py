import re

import pytest

from banditlog import SpecError, load_experiment, load_policy, policy_text
from banditlog.spec import limits
from banditlog.store.formats import LATEST

TEXT = '''name = "café"
horizon = 10

[environment]
kind = "bernoulli"
probabilities = [0.0, 1.0]

[[policies]]
use = "moss"
select = "argmax"
rewards = "unit"
score = """
mean
+ bonus"""
'''


def stored(path, content):
    path.write_bytes(content)
    return [LATEST.spec_text(spec) for spec in load_experiment(path).run_specs()]


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT.encode("utf-8-sig"), id="byte order mark"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-8-sig"), id="CRLF"),
        pytest.param(TEXT.rstrip().replace(" = ", "\t=\t").encode(), id="tabs and no last newline"),
        pytest.param(re.sub("bernoulli|moss|argmax|unit", lambda word: word[0].title(), TEXT).encode(), id="capitals"),
        pytest.param(TEXT.replace("0.0, 1.0", "-0.0, 1").replace("10", "1e1").encode(), id="other number forms"),
    ],
)
def test_a_spec_is_the_same_however_it_was_saved(tmp_path, content):
    assert stored(tmp_path / "My Spec.TOML", content) == stored(tmp_path / "plain.toml", TEXT.encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("utf-16"), "not UTF-8 text; save it as UTF-8"),
        (TEXT.encode("cp1252"), "not UTF-8 text; save it as UTF-8"),
        (b"SQLite format 3\x00", "not valid TOML"),
        (b"horizon = 1\nhorizon = 2\n", "not valid TOML: .* line 2"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"#" * (limits.SPEC_BYTES + 1), "a spec may have at most 16,000,000 characters"),
    ],
    ids=["utf-16", "cp1252", "a database", "a key twice", "deep", "huge"],
)
def test_a_file_that_is_no_spec_is_refused_by_name(tmp_path, content, message):
    with pytest.raises(SpecError, match=rf"odd\.toml: {message}"):
        stored(tmp_path / "odd.toml", content)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing.toml", "missing.toml: No such file"),
        ("~nobody-at-all/a.toml", "a.toml: No such file"),
        ("a" * 5000, "unknown experiment"),
        ("ten_arms", "did you mean 'ten-arms'"),
    ],
    ids=lambda text: text[:20],
)
def test_a_spec_that_is_not_there_is_refused(name, message):
    with pytest.raises(SpecError, match=message):
        load_experiment(name)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(SpecError, match="Is a directory"):
        load_policy(tmp_path)


def test_a_built_in_name_wins_over_a_file_and_a_path_wins_over_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "moss").write_text('score = "0"')
    assert load_policy("MOSS").score == "mean + bonus"
    assert load_policy("./moss").score == "0"
    assert policy_text("./moss") == 'score = "0"'
