"""What a user asks of the file directly: a read-only query, or a whole copy."""

import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from banditlog.errors import BanditlogError
from banditlog.store import outputs
from banditlog.store.connection import Row, Store
from banditlog.store.failures import is_busy

READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
DESCRIBING = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}
REPORTING = {
    "application_id",
    "user_version",
    "integrity_check",
    "quick_check",
    "page_count",
    "page_size",
    "journal_mode",
}
STREAMED = 64  # rows at a time
MOVED = 1 << 23  # bytes of a backup at a time


def _authorize(action: int, name: str | None, argument: str | None, *_: object) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        allowed = str(name).lower() in DESCRIBING or (str(name).lower() in REPORTING and argument is None)
    else:  # SQLite asks about its schema table when it sets up json_each; query_only stops any real write
        allowed = action in READS or (action == sqlite3.SQLITE_UPDATE and name == "sqlite_master")
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def query(store: Store, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> Iterator[Row]:
    """The column names of one read-only statement, and then its rows. It closes the store, which is its own."""
    cursor: sqlite3.Cursor | None = None

    def next_rows(connection: sqlite3.Connection) -> list[Row]:
        nonlocal cursor
        try:
            if not started:
                connection.set_authorizer(_authorize)
                connection.set_progress_handler(lambda: 0, 1_000_000)  # lets Ctrl-C through
                cursor = store.keep(connection.execute(sql, parameters))
            if not cursor or cursor.connection is not connection or (started and store.is_outdated()):
                raise BanditlogError(
                    "sql: in the middle of the query, this process was forked, or the log was moved, or it was written "
                    "to by a user whose journal this one cannot share; run it again"
                )
            return cursor.fetchmany(STREAMED)
        except (sqlite3.Error, ValueError, OverflowError) as error:
            if is_busy(error):
                raise
            refused = re.search("not authorized|authorization denied|may not be modified|cannot modify", str(error))
            raise BanditlogError("sql only reads: it cannot write or attach" if refused else f"sql: {error}") from None

    with store:
        started = False
        rows = store.read(next_rows)
        started = True
        assert cursor
        yield tuple(column[0] for column in cursor.description or ())
        yield from rows
        while len(rows) == STREAMED:
            rows = store.read(next_rows)
            yield from rows


def backup(store: Store, target: Path) -> None:
    """Copy the log as it is at one moment into a single new file."""
    if target.exists():
        raise BanditlogError(f"{target} exists; a backup never overwrites")
    with store:
        store.connect()
        with outputs.drafted(target, store.path, private=True, replace=False) as draft:
            store.read(lambda connection: _copy(connection, target, draft))


def _copy(source: sqlite3.Connection, target: Path, draft: IO[bytes]) -> None:
    """SQLite opens only files that have a name, and a killed process would leave that one behind.

    So the name is removed at once, and the copy is moved into the draft from its end, which takes no further room.
    """
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f"{target.name}.", suffix=".partial")
    with os.fdopen(descriptor, "rb+") as staged, closing(sqlite3.connect(name)) as copy:
        Path(name).unlink()
        # In exclusive mode, SQLite makes no index file on finding that the pages it copied are in WAL mode.
        copy.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        source.execute("BEGIN")
        try:
            source.execute("PRAGMA user_version").fetchall()  # fixes the moment
            source.backup(copy, pages=4096, progress=lambda *_: None)  # the callback lets Ctrl-C through
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise BanditlogError(f"{target}: {error}; no backup was made") from None
            raise
        finally:
            source.rollback()
        draft.truncate(0)
        for start in reversed(range(0, os.fstat(descriptor).st_size, MOVED)):
            staged.seek(start)
            draft.seek(start)
            draft.write(staged.read())
            staged.truncate(start)
    draft.seek(18)
    draft.write(b"\x01\x01")  # not in WAL mode, so that it is read without any file beside it
