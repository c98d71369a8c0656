import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import banditlog
from banditlog.importing import delimited
from banditlog.importing.options import settings_from
from banditlog.importing.roles import DECISIONS
from banditlog.importing.source import Source

ROWS = [
    ["time", "arm", "reward", "propensity", "price", "city"],
    ["2024-03-01 10:00", "café", "1", "0.25", "1234.5", "Oslo, NO"],
    ["2024-03-02 11:30", "blue", "0", "0.125", "3.25", "Zürich"],
    ["2024-03-14 09:00", "café", "1", "0.5", "10", "Lima"],
]


def saved(change=lambda cell: cell, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([map(change, row) for row in ROWS])
    return text.getvalue()


CLEAN = saved()
AS_SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": saved(lineterminator="\r\n"),
    "old mac": saved(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": saved(delimiter="\t"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "decimal commas": saved(lambda cell: cell.replace(".", ",").replace("1234", "1.234"), delimiter=";"),
    "quoted decimal commas": saved(lambda cell: cell.replace(".", ",").replace("1234", "1\u00a0234")),
    "thousands": saved(lambda cell: cell.replace("1234", "1,234")),
    "per cent": saved(lambda cell: {"0.25": "25%", "0.125": "12.5 %", "0.5": "50%"}.get(cell, cell)),
    "true and false": saved(lambda cell: {"1": "TRUE", "0": "FALSE"}.get(cell, cell)),
    "title": "Clicks, by arm; March\n,,,,,\n\n" + CLEAN,
    "separator line": "sep=;\n" + saved(delimiter=";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n   \n"),
    "spaces": CLEAN.replace(",", ", ").replace("Oslo,  NO", "Oslo, NO"),
    "capitals": CLEAN.replace("time,arm,reward", "TIME ,Action, Reward"),
    "separator at each end": CLEAN.replace("\n", ",\n"),
    "separator at the ends of rows": CLEAN.replace("\n", ",\n").replace("city,", "city"),
    "separate accents": CLEAN.replace("é", "e\u0301", 1).replace("ü", "u\u0308"),
}
EVERYTHING = ("time", "arm", "reward", "propensity", "context")


@pytest.mark.parametrize("way", AS_SAVED)
def test_a_table_as_people_save_it_gives_the_clean_files_result(load, read, way):
    assert read(load(AS_SAVED[way]), *EVERYTHING) == [
        (1709287200_000000, "café", 1, 0.25, {"price": 1234.5, "city": "Oslo, NO"}),
        (1709379000_000000, "blue", 0, 0.125, {"price": 3.25, "city": "Zürich"}),
        (1710406800_000000, "café", 1, 0.5, {"price": 10, "city": "Lima"}),
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_not_guessed(load, read, refusal, encoding):
    assert "give `encoding`" in refusal(CLEAN.encode(encoding))
    assert read(load(CLEAN.encode(encoding), encoding=encoding), "arm") == ["café", "blue", "café"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('a,1,"two\nlines"\n\na,x,\n', "line 25: reward 'x'"),
        ('a,1,"open\nb,0,swallowed\n', "line 22: a quotation mark opens here and is never closed"),
        ('a,1,"open', "line 22: a quotation mark opens here"),
        ('a,1,"open\nb,0,"swallowed"\n', "line 22: a quotation mark is out of place"),
        ("a,1\n", "line 22: has 2 field(s), but the header has 3"),
        ("a,0,5,note\n", "line 22: has 4 field(s)"),
        ("note,reward,arm\n", "line 22: reward 'reward'"),
    ],
)
def test_a_broken_row_is_refused_by_its_line_in_the_file(refusal, small_blocks, rows, message):
    assert message in refusal("arm,reward,note\n" + "a,1,plenty of text\n" * 20 + rows)


@settings(max_examples=150)
@given(st.lists(st.text('ab,;" \n\té\0', max_size=12), max_size=25), st.sampled_from(",;\t"), st.booleans())
def test_rows_and_their_lines_are_those_that_were_written(small_blocks, tmp_path, notes, delimiter, quote_all):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=int(quote_all))
    writer.writerow(["arm", "reward", "note"])
    for note in notes:
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow(["a", 1, note])
    (path := tmp_path / "fuzz.csv").write_text(text.getvalue(), "utf-8")
    batches = list(delimited.read(Source("fuzz", path, "csv", settings_from({})), DECISIONS))
    assert [cell or "" for rows in batches for cell in rows.others.cells.to_pylist()] == list(map(str.strip, notes))
    assert [line for rows in batches for line in rows.lines] == lines


SAMPLES = {
    "csv": CLEAN.replace("city", "context").replace("price", "key"),
    "jsonl": '{"arm":"a","reward":1,"time":1.7e9,"key":"k","excluded":["b"],"context":{"x":1},"step":0}\n' * 2,
    "vw": "1:2:0.5 2 3 'tag|user age:3 a=b c\n2:-1:0.25 | x\n",
    "vw-adf": "shared |u a=b\n|a x\n0:1:0.5 |a y\n\n0:0:0.5 |a x\n|a y\n",
    "dsjson": '{"_label_cost":-1,"_labelIndex":1,"a":[2,1],"p":[0.5,0.5],"pdrop":0.5,'
    '"Timestamp":"2021-02-04T16:31:29Z","EventId":"e","c":{"u":[{"x":1}],"_multi":[{"_tag":"a"},{"_tag":"b"}]}}\n',
}
PIECES = [
    *"\",;\t\n\r\0 :|{}[]-.\\'09e%",
    "",
    "null",
    "1e999",
    "9" * 30,
    "\\ud800",
    "NaN",
    "true",
    "\udcff",
    "é",
    "[]",
    "{}",
]
EDITS = st.lists(st.tuples(st.integers(0, 250), st.integers(0, 6), st.sampled_from(PIECES)), min_size=1, max_size=3)


@pytest.mark.parametrize("form", SAMPLES)
@given(EDITS)
def test_a_mangled_file_is_refused_whole_or_imports_soundly(form, edits):
    text = SAMPLES[form]
    for at, length, piece in edits:
        text = text[: at % len(text)] + piece + text[at % len(text) + length :]
    with tempfile.TemporaryDirectory() as folder, banditlog.Log(Path(folder, "log.db")) as log:
        (path := Path(folder, "fuzz")).write_bytes(text.encode(errors="surrogateescape"))
        try:
            imported = log.import_data(path, format=form)
        except banditlog.BanditlogError as error:
            assert str(error).startswith(str(path)) and not log.path.exists()
            return
        assert sum(imported.account.values()) == imported.lines == len(path.read_bytes().splitlines())
        assert log.replay(imported.run).ok
        assert log.sql("select * from events where not json_valid(ifnull(context, 0))") == []
