"""Making a log, and what the schema of an untouched one is."""

import shutil
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

from banditlog.store import migrations, orphans

OBJECTS = (
    "SELECT type || ' ' || name, sql FROM sqlite_schema WHERE sql IS NOT NULL AND tbl_name != '_sqlite_migrations'"
)


def create(path: Path) -> None:
    """Put an empty log at `path` in one step, so that a crash leaves a whole log or none.

    It will hold keys, contexts and seeds, so it is its owner's alone, unless an empty file was there to say otherwise.
    """
    draft = path.with_name(path.name + "-new")
    orphans.set_aside(path)
    # SQLite would play the leftover journal of an earlier log into the new one.
    for stale in (f"{file}{suffix}" for file in (path, draft) for suffix in ("-wal", "-shm", "-journal")):
        Path(stale).unlink(missing_ok=True)
    draft.unlink(missing_ok=True)
    draft.touch(0o600, exist_ok=False)
    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = MEMORY; BEGIN")  # a draft that breaks is simply made again
        migrations.migrate(connection)
        connection.execute("DROP TRIGGER runs_no_older_writer")  # no older release can have a new log open
        connection.execute("COMMIT")
        connection.execute("PRAGMA journal_mode = WAL")
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def objects_of(connection: sqlite3.Connection) -> dict[str, str]:
    """The SQL of each table, index, view and trigger, without the spaces that versions of SQLite may differ in."""
    return {name: "".join(sql.split()) for name, sql in connection.execute(OBJECTS)}


@cache
def expected_objects(format: int) -> dict[str, str]:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("".join(migrations.STEPS[:format]))
        return objects_of(connection)
