"""The tables of a log, and the marks by which a file is known as one."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

APPLICATION_ID = int.from_bytes(b"BNDT")
FORMAT = 1

TABLES = """
CREATE TABLE specs (
    spec INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    json TEXT NOT NULL
) STRICT;

CREATE TABLE arms (
    spec INTEGER NOT NULL REFERENCES specs (spec),
    action INTEGER NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (spec, action)
) STRICT, WITHOUT ROWID;

CREATE TABLE runs (
    run INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    experiment TEXT NOT NULL,
    policy TEXT,
    repetition INTEGER NOT NULL,
    source TEXT NOT NULL,
    spec INTEGER NOT NULL REFERENCES specs (spec),
    keep TEXT NOT NULL,
    status TEXT NOT NULL,
    pulls INTEGER NOT NULL,
    events INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    digest TEXT NOT NULL,
    UNIQUE (spec, repetition)
) STRICT;

CREATE TABLE events (
    run INTEGER NOT NULL REFERENCES runs (run),
    seq INTEGER NOT NULL,
    action INTEGER,
    reward REAL,
    propensity REAL,
    kind INTEGER NOT NULL DEFAULT 0,
    step INTEGER,
    time INTEGER,
    key TEXT,
    context TEXT,
    excluded TEXT,
    PRIMARY KEY (run, seq)
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX events_by_key ON events (run, key) WHERE key IS NOT NULL;
CREATE UNIQUE INDEX rewards_by_step ON events (run, step, kind) WHERE kind > 2;

CREATE TABLE seals (
    run INTEGER NOT NULL REFERENCES runs (run),
    events INTEGER NOT NULL,
    pulls INTEGER NOT NULL,
    digest BLOB NOT NULL,
    seal BLOB,
    snapshot BLOB,
    PRIMARY KEY (run, events)
) STRICT;
CREATE INDEX seals_by_pulls ON seals (run, pulls, events);

CREATE TABLE results (
    run INTEGER PRIMARY KEY REFERENCES runs (run),
    reward REAL NOT NULL,
    regret REAL NOT NULL,
    best REAL NOT NULL,
    curve BLOB NOT NULL,
    tallies BLOB NOT NULL
) STRICT;

CREATE VIEW pulls (run, step, action, arm, reward, propensity, time, key, context) AS
SELECT e.run, coalesce(e.step, e.seq), e.action, arms.name,
    coalesce(e.reward, (
        SELECT r.reward FROM events AS r INDEXED BY rewards_by_step
        WHERE r.run = e.run AND r.step = e.step AND r.kind > 2 AND r.kind < 5
    )),
    e.propensity, e.time, e.key, e.context
FROM events AS e
JOIN runs ON runs.run = e.run
LEFT JOIN arms ON arms.spec = runs.spec AND arms.action = e.action
WHERE e.kind <= 2;
"""

# These stop accidents. Deliberate edits are the audit's to find.
GUARDS = [
    (table, change) for table in ("specs", "arms", "events", "seals", "results") for change in ("UPDATE", "DELETE")
]
GUARDS += [("runs", "DELETE"), ("runs", "UPDATE OF run, name, experiment, policy, repetition, source, spec")]
TRIGGERS = "".join(
    f"CREATE TRIGGER {table}_no_{change[:6].lower()} BEFORE {change} ON {table} "
    f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END;\n"
    for table, change in GUARDS
)

OBJECTS = "SELECT type || ' ' || name, sql FROM sqlite_schema WHERE sql IS NOT NULL"


def create(path: Path) -> None:
    """Put an empty log at `path` in one step, so that a crash leaves a whole log or none.

    It will hold keys, contexts and seeds, so it is its owner's alone, unless an empty file was there to say otherwise.
    """
    from sqlite_utils import Database  # slow to import, and needed once in a log's life

    draft = path.with_name(path.name + "-new")
    # SQLite would play the leftover journal of a deleted log into the new one.
    for stale in (f"{file}{suffix}" for file in (path, draft) for suffix in ("-wal", "-shm", "-journal")):
        Path(stale).unlink(missing_ok=True)
    draft.unlink(missing_ok=True)
    draft.touch(0o600, exist_ok=False)
    with closing(Database(draft, execute_plugins=False)) as database:
        marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
        database.executescript(f"BEGIN; {marks} {TABLES} {TRIGGERS} COMMIT;")
        database.enable_wal()
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def expected_objects() -> dict[str, str]:
    """The SQL of each table, index, view and trigger of an untouched log."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(TABLES + TRIGGERS)
        return dict(connection.execute(OBJECTS))
