"""Opening a log: to read without changing it, or to write in turn with other threads and processes."""

import atexit
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar
from weakref import WeakSet

from banditlog.errors import BanditlogError, DamagedError
from banditlog.store import schema
from banditlog.store.lock import WriterLock

Result = TypeVar("Result")
Row = tuple[Any, ...]


class Store:
    """One connection, opened when first needed. Any thread may use it, and it survives a fork."""

    def __init__(self, path: Path, *, write: bool = False) -> None:
        self.path, self.write = path, write
        self.mutex = threading.RLock()
        self._file = path.resolve()
        self._lock = WriterLock(self._file)
        self._connection: sqlite3.Connection | None = None
        with _FORKING:
            _STORES.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fetch(self, sql: str, parameters: Sequence[Any], into: Callable[[sqlite3.Cursor], Result]) -> Result:
        """Run one statement to its end. No read stays open, so that checkpoints are never held up."""
        with self.mutex:
            try:
                return into((self._connection or self.connect()).execute(sql, parameters))
            except (sqlite3.Error, UnicodeError) as error:
                raise self.explain(error) from None

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self.fetch(sql, parameters, sqlite3.Cursor.fetchall)

    def value(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Inside a transaction, run one statement for each row."""
        (self._connection or self.connect()).executemany(sql, rows)

    def transact(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Call `work` as the only writer. All that it wrote is durable on return, or gone if it raises."""
        with self.mutex:
            connection = self._connection or self.connect()
            with self._lock:
                try:
                    connection.execute("BEGIN IMMEDIATE")
                    result = work(*arguments)
                    connection.execute("COMMIT")
                except sqlite3.Error as error:
                    raise self.explain(error) from None
                finally:
                    if connection.in_transaction:
                        connection.rollback()
            return result

    def exists(self) -> bool:
        return self._file.exists() and not (self._file.is_file() and self._file.stat().st_size == 0)

    def create(self) -> None:
        """Make the log, unless there is a file already."""
        if self.exists():
            return
        try:
            with self.mutex, self._lock:
                try:
                    if not self.exists():
                        schema.create(self._file)
                finally:
                    self._lock.remove()
        except (OSError, sqlite3.Error) as error:
            raise BanditlogError(f"{self.path}: cannot make the log: {getattr(error, 'strerror', error)}") from None

    def connect(self) -> sqlite3.Connection:
        with self.mutex:
            try:
                self._connection = self._connection or (self._open_writer() if self.write else self._open_reader())
            except (sqlite3.Error, UnicodeError) as error:
                raise self.explain(error) from None
            except OSError as error:
                raise BanditlogError(f"{self.path}: cannot open the log: {error.strerror}") from None
            return self._connection

    def interrupt(self) -> None:
        """Stop the statement that another thread is running."""
        if connection := self._connection:
            connection.interrupt()

    def close(self) -> None:
        with self.mutex:
            connection, self._connection = self._connection, None
            if connection and self.write:
                with suppress(OSError), self._lock:  # its folder may be gone
                    connection.close()
                    self._lock.remove()
            if connection:
                connection.close()

    def explain(self, error: Exception) -> BanditlogError:
        """SQLite's error in the user's terms."""
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return BanditlogError(f"{self.path} is not a banditlog log, or its first bytes are damaged")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
            return DamagedError(f"{self.path} is damaged or cut short: {str(error)[:200]}")
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) and self.write:
            return BanditlogError(f"{self.path}: {error}. What was committed is safe; free some space and try again")
        return BanditlogError(f"{self.path}: {error}")

    def _open_reader(self) -> sqlite3.Connection:
        file = self._file
        if file.exists() and not file.is_file():
            raise BanditlogError(f"{self.path} is not a file; a log is one file, such as banditlog.db")
        if not self.exists():
            raise BanditlogError(
                f"{self.path}: no log here; name another with --log, or make one with run, import or start"
            )
        has = {suffix: Path(f"{file}{suffix}").exists() for suffix in ("-wal", "-shm")}
        if has["-wal"]:  # without its index, and with no way to make one, the journal is indexed in memory
            options = "mode=ro" if has["-shm"] or os.access(file.parent, os.W_OK) else "mode=ro&vfs=unix-none"
        else:  # mode=ro would leave an empty journal behind; query_only forbids the writes
            options = "mode=rw" if os.access(file, os.W_OK) and os.access(file.parent, os.W_OK) else "immutable=1"
        return self._open(options, "query_only = ON", *["locking_mode = EXCLUSIVE"] * ("vfs" in options))

    def _open_writer(self) -> sqlite3.Connection:
        with closing(self._open_reader()):  # refuses a foreign file before anything is put beside it
            pass
        with self._lock:
            return self._open("mode=rw", "journal_mode = WAL", "synchronous = FULL", "fullfsync = ON")

    def _open(self, options: str, *pragmas: str) -> sqlite3.Connection:
        uri = f"{self._file.as_uri()}?{options}"
        connection = sqlite3.connect(uri, uri=True, timeout=60, isolation_level=None, check_same_thread=False)
        # Text that is not UTF-8 then fails its digest like any other edit, instead of failing the whole read.
        connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        try:
            for pragma in ("trusted_schema = OFF", *pragmas):
                connection.execute(f"PRAGMA {pragma}")
            [(application,)], [(version,)] = (
                connection.execute(f"PRAGMA {mark}") for mark in ("application_id", "user_version")
            )
            if application != schema.APPLICATION_ID:
                raise BanditlogError(f"{self.path} is not a banditlog log")
            if version != schema.FORMAT:
                raise BanditlogError(
                    f"{self.path} has format {version}, but this banditlog reads up to {schema.FORMAT}; upgrade it"
                )
        except BaseException:
            connection.close()
            raise
        return connection


# A connection that crosses a fork believes that it holds its parent's locks, and can lose commits. So every one is
# closed just before a fork, and each side opens its own when it next needs it.
_STORES: WeakSet[Store] = WeakSet()
_FORKING = threading.RLock()
_HELD: list[Store] = []


def _close_all() -> None:
    _FORKING.acquire()
    for store in sorted(_STORES, key=lambda store: not store.write):
        store.mutex.acquire()
        _HELD.append(store)
    for store in reversed(_HELD):  # writers last, so that one of them tidies the journal away
        store.close()


def _release_all() -> None:
    while _HELD:
        _HELD.pop().mutex.release()
    _FORKING.release()


os.register_at_fork(before=_close_all, after_in_parent=_release_all, after_in_child=_release_all)
atexit.register(_release_all)
atexit.register(_close_all)
