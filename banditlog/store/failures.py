"""SQLite's errors in the user's terms."""

import sqlite3
from pathlib import Path

from banditlog.errors import BanditlogError, DamagedError


def explained(error: Exception, log: Path, *, writing: bool) -> BanditlogError:
    code = _code_of(error)
    if code == sqlite3.SQLITE_NOTADB:
        return BanditlogError(f"{log} is not a banditlog log, or its first bytes are damaged", code="not-a-log")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
        return DamagedError(f"{log} is damaged or cut short: {str(error)[:200]}")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) and writing:
        return BanditlogError(
            f"{log}: {error}. What was committed is safe; free some space and try again", code="disk-full"
        )
    if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
        return BanditlogError(f"{log}: {error}; check the permissions of it, its folder, -wal and -shm")
    return BanditlogError(f"{log}: {error}")


def _code_of(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF


def is_busy(error: Exception) -> bool:
    return _code_of(error) == sqlite3.SQLITE_BUSY
