"""Rows that an earlier file, or the run itself, has already: known by their key, or else by their time and arm."""

from typing import Any

import numpy as np
import pyarrow as pa

from banditlog.events import Events, decisions
from banditlog.importing.joining import is_paid
from banditlog.importing.options import Settings
from banditlog.importing.stage import LINES, Stage, member
from banditlog.store import events
from banditlog.store.connection import Store
from banditlog.store.runs import Run

KNOWN = "already imported"  # in the account
ROWS_BY_KEY = 3  # on average, from which keys cannot be those of decisions
KEYS = 500_000  # that are looked for at a time, each time in the whole run
LATE = (
    "is the reward of a decision that the run has without it, and a logged pull never changes; "
    "import all the files together as a new run"
)
CHANGED = (
    "an earlier file has a row with this {}, but other values, and a logged pull never changes; "
    'import the right rows as a new run or, if every row is a new one, give `key=""`'
)


def keys_identify(stage: Stage) -> bool:
    """Whether few rows of a file share a key. A column called key may also say which one was pressed."""
    distinct = stage.value(
        f"SELECT count(*) FROM (SELECT DISTINCT id // {LINES}, run, key FROM pulls WHERE key NOT NULL)"
    )
    return bool(ROWS_BY_KEY * distinct > stage.count("key NOT NULL"))


def remove_equal_rows(stage: Stage) -> None:
    """Before rewards are joined: rows with a key that an earlier file has with the same values."""
    for file in range(1, len(stage.sources)):
        _match(stage, file, "run, key", f"FROM pulls WHERE id < {file * LINES}", "reward")
        stage.remove("pulls.id = other.id AND is_equal", KNOWN, using="matches")


def remove_overlaps(stage: Stage, settings: Settings, files: int, keys_repeat: bool) -> None:
    """Once every row is a decision. The rows that a run has may be in table logged."""
    has_logged = bool(stage.run("FROM duckdb_tables() WHERE table_name = 'logged'"))
    reward = f"ifnull(reward, {settings.default_reward!r}::DOUBLE * {stage.decisions})"
    reward = "reward" if settings.default_reward is None else reward
    if has_logged and "key" in stage.columns:
        late = f"SELECT min(dangling.id) FROM dangling JOIN logged USING (key) WHERE NOT {is_paid(settings)}"
        stage.refuse_row(late, LATE, "conflict")
    for file in range(files):
        tables = ["FROM logged"] if has_logged else []
        if file and "partition" not in stage.sources[file].origin and (keys_repeat or "key" not in stage.columns):
            tables.append(f"FROM pulls WHERE id < {file * LINES}")
        earlier = " UNION ALL BY NAME ".join(tables)
        if earlier and "key" in stage.columns:
            _match(stage, file, "run, key", earlier, reward)
            stage.refuse_row("SELECT min(id) FROM matches WHERE NOT is_equal", CHANGED.format("key"), "conflict")
        elif not earlier or "time" not in stage.columns or not _overlaps_in_time(stage, file, earlier, reward):
            continue
        stage.remove("pulls.id = other.id AND is_equal", KNOWN, using="matches")


def _match(stage: Stage, file: int, identity: str, earlier: str, reward: str) -> None:
    """Make table matches, of a file's rows that are like `earlier` ones in their identity.

    Each earlier row makes one of them with the same values `is_equal`.
    """
    values = [
        "arm",
        "propensity",
        f"{reward} + 0",
        stage.decisions,
        *(["round(time)"] if "time" in stage.columns else []),
    ]
    digest = f"md5_number(row({identity}, {', '.join(values)})::VARCHAR) AS digest"
    alike = " AND ".join(f"own.{name} IS NOT DISTINCT FROM old.{name}" for name in identity.split(", "))
    columns = "* REPLACE (round(time) AS time)" if "time" in stage.columns else "*"
    if "known_as" in identity:  # a context on the shelf is known by its length
        columns += ", if(starts_with(context, '@'), split_part(context, ' ', 2), context) AS known_as"
    given = "key NOT NULL" if "key" in identity else "time NOT NULL"
    stage.run(
        f"""CREATE OR REPLACE TABLE matches AS WITH
            own AS (SELECT {columns} FROM pulls WHERE id BETWEEN {file * LINES} AND {(file + 1) * LINES} AND {given}),
            old AS (SELECT {columns} FROM ({earlier})),
            shared AS (SELECT own.*, {digest} FROM own SEMI JOIN old ON {alike}),
            known AS (SELECT {digest}, count(*) AS copies FROM old SEMI JOIN own ON {alike} GROUP BY ALL)
        SELECT id, {"time" if "time" in stage.columns else "NULL AS time"},
            row_number() OVER (PARTITION BY digest ORDER BY id) <= ifnull(copies, 0) AS is_equal
        FROM shared LEFT JOIN known USING (digest)"""
    )


def _overlaps_in_time(stage: Stage, file: int, earlier: str, reward: str) -> bool:
    """Whether a file repeats the earlier rows of its period. If it repeats most of them, but not all, it is refused.

    Single decisions may share a time and an arm by chance, as where one file ends and the next begins.
    """
    [(start, end)] = stage.run(f"SELECT round(min(time)), round(max(time)) FROM pulls WHERE id // {LINES} = {file}")
    earlier = f"FROM ({earlier}) WHERE round(time) BETWEEN {start!r}::DOUBLE AND {end!r}::DOUBLE"
    if start is None or not stage.run(f"{earlier} LIMIT 1"):
        return False
    _match(stage, file, "run, time, arm, known_as" if "context" in stage.columns else "run, time, arm", earlier, reward)
    problem = CHANGED.format("time and arm")
    if "count" in stage.columns:
        stage.refuse_row("SELECT min(id) FROM matches WHERE NOT is_equal", problem, "conflict")
        return True
    inside = f"round(time) > {start!r}::DOUBLE AND round(time) < {end!r}::DOUBLE"
    [(before, before_inside)] = stage.run(f"SELECT count(*), count(*) FILTER ({inside}) FROM ({earlier})")
    [(equal, equal_inside, moments)] = stage.run(
        f"SELECT count(*), count(*) FILTER ({inside}), count(DISTINCT time) FROM matches WHERE is_equal"
    )
    if moments < 2 or 2 * equal < before:
        return False
    if equal_inside < before_inside or (not before_inside and equal < before):
        stage.refuse_row("SELECT ifnull(min(id) FILTER (NOT is_equal), min(id)) FROM matches", problem, "conflict")
    return True


def stage_logged_rows(stage: Stage, store: Store, run: Run, is_dated: bool) -> None:
    """Make table logged, of the stretch of a run that may overlap the stage. Its arms have their actions for codes."""
    key_name = stage.sources[0].columns.get("key", "key")
    if "key" in stage.columns:
        batches = stage.batches("SELECT key FROM pulls WHERE key NOT NULL UNION ALL SELECT key FROM dangling", KEYS)
        spans = [events.span_of_keys(store, run.run, batch["key"].to_pylist(), key_name) for batch in batches]
    elif is_dated:
        spans = [
            events.span_of_times(store, run.run, *stage.run("SELECT round(min(time)), round(max(time)) FROM pulls")[0])
        ]
    else:
        return
    if not (spans := list(filter(None, spans))):
        return
    stage.run("CREATE TABLE logged AS FROM pulls LIMIT 0")
    stop = min(max(span.stop for span in spans), run.events)
    for piece in events.pieces(store, run.run, min(span.start for span in spans), stop):
        table = _as_table(piece)
        columns = {name: name for name in stage.columns.intersection(table.column_names)} | {"run": "0"}
        if "key" in columns:  # keys that repeated were kept as context
            columns["key"] = f"ifnull(key, {member(key_name)})"
        if "context" in columns:
            columns["context"] = f"if(strlen(context) > {stage.longest}, '@ ' || strlen(context), context)"
        stage.insert("logged", table, ", ".join(f"{value} AS {name}" for name, value in columns.items()))


def _as_table(piece: Events) -> Any:
    numbers, notes = piece.numbers, piece.notes
    columns = {"arm": pa.array(numbers["action"].astype(np.int32))}
    columns |= {name: pa.array(numbers[name].copy(), from_pandas=True) for name in ("reward", "propensity")}
    for name, values in (
        ("time", notes.time),
        ("count", notes.decisions),
        ("key", notes.key),
        ("context", notes.context),
    ):
        columns[name] = pa.array(
            values or [None] * len(piece), pa.int64() if name in ("time", "count") else pa.string()
        )
    return pa.table(columns).filter(decisions(numbers))
