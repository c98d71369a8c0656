"""Files whose rows are not one decision each, or that have no header."""

import sqlite3
from contextlib import closing

import pytest

from banditlog import BanditlogError

ARMS = ["a", "b", "a", "b"]


@pytest.mark.parametrize("name", ["impressions", "Views", "trials", "unique visitors", "n", "numSends", "user_count"])
def test_a_table_of_totals_is_refused_by_its_count_column(table, name):
    with pytest.raises(BanditlogError, match=f"each row stands for many decisions, counted in '{name}'.*`count="):
        table({"arm": ARMS, name: [1000, 50, 1200, 60], "reward": [10, 4, 11, 5]})


@pytest.mark.parametrize(
    ("reward", "values"), [("ctr", [0.1, 0.2, 0, 0.1]), ("revenue", [5000, 80.5, 0, 1]), ("clicks", [0, 1, 1, 0])]
)
def test_totals_may_be_rates_revenue_or_rare_clicks(table, reward, values):
    with pytest.raises(BanditlogError, match="stands for many decisions"):
        table({"arm": ARMS, "views": ["1,000", "50", "1,200", "60"], reward: values}, reward=reward)


@pytest.mark.parametrize(
    ("counts", "rewards"),
    [
        ([7, 30, 2, 9], [0, 1, 0, 1]),
        ([1, 1, 1, 1], [3, 0, 2, 5]),
        ([1, 2, 3, 4], [3, 0, 2, 5]),
        ([1, 1, 2, 2], [3, 0, 2, 5]),
        ([0, 7, 3, 9], [3, 0, 2, 5]),
        ([0.5, 7, 3, 9], [3, 0, 2, 5]),
    ],
)
def test_a_column_that_is_only_named_like_a_count_is_context(table, counts, rewards):
    assert table({"arm": ARMS, "n": counts, "reward": rewards}).run.pulls == 4


def test_a_count_column_is_context_only_if_an_option_says_so(table, read):
    columns = {"arm": ARMS, "views": [9, 5, 7, 20], "city": ["x"] * 4, "reward": [3, 0, 2, 5]}
    with pytest.raises(BanditlogError, match="stands for many decisions"):
        table(columns, context=["city"])
    assert read(table(columns, context=["Views"]), "context")[0] == {"views": 9}
    assert read(table(columns, count=""), "context")[0] == {"views": 9, "city": "x"}


def test_context_keeps_only_its_columns_and_the_weights(table, read):
    columns = {"arm": ["a"], "reward": [1], "step": [7], "day": ["2024-01-31"], "city": ["x"], "_weight": [2]}
    assert read(table(columns, context=["city"]), "context") == [{"city": "x", "_weight": 2}]
    assert read(table(columns, context=[]), "context") == [{"_weight": 2}]
    with pytest.raises(BanditlogError, match="`context`: unknown column 'cty'; did you mean 'city'"):
        table(columns, context=["cty"])


def test_context_also_picks_among_features(load, read):
    assert read(load("1:0:0.5 |u a=b c=d\n", format="vw", context=["u_c"]), "context") == [{"u_c": "d"}]


@pytest.mark.parametrize("text", ["x,a,0.5\ny,b,2\n", "\nx;a;0,5\ny;b;2\n", "x\ta\t0.5\ny\tb\t2"])
def test_without_a_header_columns_are_named_by_position(load, read, text):
    imported = load(text, no_header=True, arm="2", reward="3")
    assert read(imported, "arm", "reward", "context") == [("a", 0.5, {"1": "x"}), ("b", 2, {"1": "y"})]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("6,5,1\n6,2,3\n7,1,0\n", {"arm": "2", "reward": "3"}),
        ("6,5,1\n6,2,3\n7,1,0\n", {"arm": "5", "reward": "1"}),
        ("red,1\nblue,0\nred,0\n", {"arm": "red", "reward": "1"}),
        ("red,1\nblue,0\n", {}),
    ],
)
def test_a_first_row_of_data_is_not_taken_for_a_header(refusal, text, options):
    assert "`no_header=True`" in refusal(text, **options)


def test_a_header_may_hold_numbers(load):
    assert load(",0,1\n0,0,1\n1,1,0\n", arm="0", reward="1").run.pulls == 2
    assert load("arm,2023,2024\na,1,0\nb,0,1\n", reward="2024").run.pulls == 2


def test_only_delimited_text_can_be_without_a_header(refusal):
    assert "only for CSV and TSV" in refusal('{"arm":1,"reward":1}', "x.jsonl", no_header=True)


def test_a_table_with_a_column_for_each_arm_is_called_that(table):
    with pytest.raises(BanditlogError, match="a column for each arm"):
        table({"day": [1, 2], "red": [0, 1], "green": [1, 1], "blue": [0, 0]})
    with pytest.raises(BanditlogError, match=r"give `arm` with one of 'day', 'item', 'click'$"):
        table({"day": [1, 2], "item": ["a", "b"], "click": [0, 1]})


def test_a_log_or_another_database_is_called_what_it_is(log, tmp_path):
    log.import_data({"arm": ["a"], "reward": [1]})
    with pytest.raises(BanditlogError, match="this is a banditlog log"):
        log.import_data(log.path)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("create table t (arm, reward)")
    with pytest.raises(BanditlogError, match="this is an SQLite database"):
        log.import_data(tmp_path / "other.db")


@pytest.mark.parametrize(
    "text",
    ['{"arm":1,"reward":1}\n[1]\n', "42\n", '{"decision":{"arm":1},"outcome":{"click":1}}', '{"data":[{"arm":1}]}'],
)
def test_pandas_is_not_blamed_for_what_it_does_not_write(refusal, text):
    assert "in pandas" not in refusal(text, "x.jsonl")


def test_the_command_takes_the_options(run_cli):
    flags = ["--no-header", "--arm", "1", "--reward", "2", "--exact-names", "--context", "3"]
    assert "2 pulls" in run_cli("import", "-", *flags, input="a,1,x,y\nA,0,x,y\n").stderr
    totals = "day,arm,views,reward\n1,a,90,3\n"
    assert "--count views" in run_cli("import", "-", input=totals, status=1).stderr
    assert "1 pulls" in run_cli("import", "-", "--context", "", input="arm,reward,x\na,1,2\n").stderr
