"""What a user asks of the file directly: a read-only query, or a whole copy."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from banditlog.errors import BanditlogError
from banditlog.store import outputs
from banditlog.store.connection import Row, Store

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


def _authorize(action: int, name: str | None, argument: str | None, *_: object) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        allowed = str(name).lower() in DESCRIBING or (str(name).lower() in REPORTING and argument is None)
    else:  # SQLite asks about its schema table when it sets up json_each; query_only stops any real write
        allowed = action in READS or (action == sqlite3.SQLITE_UPDATE and name == "sqlite_master")
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def query(path: Path, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> Iterator[Row]:
    """The column names of one read-only statement, and then its rows."""
    with Store(path) as store:
        connection = store.connect()
        connection.set_authorizer(_authorize)
        connection.set_progress_handler(lambda: 0, 1_000_000)  # lets Ctrl-C through
        try:
            cursor = connection.execute(sql, parameters)
            yield tuple(column[0] for column in cursor.description or ())
            yield from cursor
        except (sqlite3.Error, ValueError, OverflowError) as error:
            refused = "authoriz" in str(error) or "may not be modified" in str(error) or "cannot modify" in str(error)
            raise BanditlogError("sql only reads: it cannot write or attach" if refused else f"sql: {error}") from None


def backup(path: Path, target: Path) -> None:
    """Copy the log as it is at one moment into a single new file."""
    if target.exists():
        raise BanditlogError(f"{target} exists; a backup never overwrites")
    with Store(path) as store:
        store.rows("PRAGMA query_only = OFF")
        with outputs.drafted(target, path) as draft:
            store.rows("VACUUM INTO ?", (str(draft),))
