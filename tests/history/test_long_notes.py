"""However long a run's contexts and exclusions are, a reader holds only a few megabytes of them."""

import json
import shutil
import tracemalloc
from contextlib import redirect_stdout

import pytest

import banditlog
from banditlog.cli import cli

ROWS = 60
TEXT = 990_000  # characters in each context
MOST = 40_000_000  # bytes, against some 60 million in each run

COMMANDS = [
    *(f"export {{run}} {{folder}}/out.{suffix}" for suffix in ("csv", "jsonl", "parquet")),
    *("events {run} --json", "events {run} --tail 50", "replay {run}", "state {run}", "explain {run} 50"),
    *("audit {run} --policy uniform", "rescore {run} --policy uniform --by group", "plot {run} --out {folder}/p.svg"),
]


def context(step, length):
    return {"group": step % 2, "text": f"{step}:".ljust(length, "x")}


def fill(path, length):
    with banditlog.Log(path) as log:
        contexts = [context(step, length) for step in range(ROWS)]
        live = log.start("shop", policy="uniform", arms=2, wait=None, seed=1)
        live.reward_many({made.key: made.step % 2 for made in live.decide_many(ROWS, contexts=contexts)})
    return path


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    yield fill(folder / "short.db", 10), fill(folder / "long.db", TEXT)
    shutil.rmtree(folder)


def peak_of(command, log, folder):
    """The most memory that Python held while the command ran."""
    with (folder / "printed").open("w") as printed, redirect_stdout(printed):
        tracemalloc.start()
        try:
            assert not cli([*command.split(), "--log", str(log)], standalone_mode=False)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_reader_holds_few_long_contexts_at_once(logs, tmp_path, command):
    short, long = logs
    command = command.format(run="shop", folder=tmp_path)
    cli([*command.split(), "--log", str(short)], standalone_mode=False)  # imports and compiles
    assert peak_of(command, long, tmp_path) < MOST
    shutil.rmtree(tmp_path)


def test_the_pieces_add_up_to_the_run(logs):
    with banditlog.Log(logs[0]) as short, banditlog.Log(logs[1]) as long:
        pulls = long.events("shop")
        assert list(map(json.loads, pulls.context)) == [context(step, TEXT) for step in range(ROWS)]
        assert pulls.reward.tolist() == [step % 2 for step in range(ROWS)]
        assert long.state("shop") == short.state("shop")


@pytest.mark.parametrize("edit", ["UPDATE events SET context = '{}'", "DELETE FROM events"])
def test_an_edit_is_found_in_a_later_piece(logs, tmp_path, tamper, edit):
    path = shutil.copy(logs[1], tmp_path / "edited.db")
    tamper(path, f"{edit} WHERE seq = 33")
    with banditlog.Log(path) as log:
        assert len(log.replay("shop").findings) == 1
    path.unlink()


def test_a_column_of_very_long_values_is_not_split_by(logs):
    with banditlog.Log(logs[1]) as log, pytest.raises(banditlog.BanditlogError, match="'text' has values too long"):
        log.rescore("shop", "uniform", by="text")


@pytest.mark.parametrize("command", ["events 1 --json", "export 1 -"])
@pytest.mark.parametrize("absent", ["excluded", "retired"])
def test_few_long_lists_of_arms_are_spelled_out_at_once(log, tmp_path, command, absent):
    arms = [f"{action}:".ljust(500, "x") for action in range(300)]
    live = log.start("shop", policy="uniform", arms=arms, wait=None, seed=1)
    live.change(retire=arms[2:] if absent == "retired" else [])
    live.decide_many(400, exclude=arms[2:] if absent == "excluded" else [])
    log.export(1, tmp_path / "first.parquet")  # imports
    assert peak_of(command, log.path, tmp_path) < MOST
    (tmp_path / "printed").unlink()


@pytest.mark.parametrize("distinct", [1, 300])
def test_parquet_is_imported_a_few_long_rows_at_a_time(log, distinct):
    texts = [f"{step % distinct}:".ljust(50_000, "x") for step in range(300)]
    done = []
    log.import_data({"arm": ["a"] * 300, "reward": [0] * 300, "text": texts}, progress=lambda *at: done.append(at[0]))
    assert done[0] < 100 and done[-1] == 300
