"""Which connection a store has: none at first, and a new one after the log was moved or the process was forked."""

import ctypes
import sqlite3
from collections.abc import Callable
from pathlib import Path

from banditlog.errors import BanditlogError
from banditlog.store import migrations, pins
from banditlog.store.logfile import LogFile

# Logs that this process may not open, because it was forked inside a transaction and SQLite believes it still is.
_inherited: set[pins.Identity | None] = set()


class Opener:
    """It takes no locks and never waits: both are the store's job.

    `name` is the path as the user gave it. Before each opening, `make_way` is called with the file and that name.
    """

    def __init__(self, file: Path, name: Path, make_way: Callable[[Path, Path], None]) -> None:
        self.file, self.name, self._make_way = file, name, make_way
        self.as_stored = False
        self.log: LogFile | None = None
        self.cursor: sqlite3.Cursor | None = None  # a statement that stays open between reads
        self.refusal: str | None = None  # of every call, since the log was taken from under this writer
        self.openings = 0

    def exists(self) -> bool:
        return self.file.exists() and not (self.file.is_file() and self.file.stat().st_size == 0)

    def opened(self) -> LogFile:
        if self.log:
            return self.log
        self.check_not_refused()
        try:
            if self.file.exists() and not self.file.is_file():
                raise BanditlogError(f"{self.name} is not a file; a log is one file, such as banditlog.db")
            if not self.exists():
                raise BanditlogError(
                    f"{self.name}: no log here; name another with `log`, or make one with run, import or start",
                    code="no-log",
                )
            if pins.identity(self.file) in _inherited:
                raise BanditlogError(
                    f"{self.name} cannot be used here, because this process was forked in the middle of a write to "
                    "it; fork before or after that call, or spawn"
                )
            self._make_way(self.file, self.name)
            self.log = LogFile(self.file, self.name, as_stored=self.as_stored)
        except OSError as error:
            raise BanditlogError(f"{error.filename or self.name}: cannot open the log: {error.strerror}") from None
        self.openings += 1
        return self.log

    def writable(self) -> LogFile:
        """Under the writer's lock: the connection, once the file has a journal and the latest format."""
        while not (log := self.opened()).writer:
            try:
                log.become_writer()
            except BanditlogError:
                self.drop()  # or closing would play a journal that was just refused
                raise
            if not log.journaled:
                self.drop()
            elif log.format < migrations.FORMAT:
                try:
                    log.migrate()
                finally:
                    self.drop()  # which rolls back a migration that failed
        return log

    def handle_moved_file(self) -> None:
        """If the log was taken from under this writer, put what it committed into the file, and write no more."""
        log = self.log
        if not log or not log.outdated():
            return
        if not log.writer:
            self.drop()
            return
        fate = log.fate()
        try:
            if fate in (None, "renamed or moved"):  # without a fate, it is the journal or its index that was deleted
                log.save_journal()
            log.remove_journal(keep_events=fate is None)
        except OSError as error:
            message = f"{self.name} was parted from its journal, whose events cannot be saved: {error.strerror}"
            raise BanditlogError(message, code="log-moved") from None
        self.drop()
        if fate:
            where = "are in the file under its new name" if fate == "renamed or moved" else "went with it"
            self.refusal = f"{self.name} was {fate} while open. Its events {where}; close the log and open it again"
            self.check_not_refused()

    def check_not_refused(self) -> None:
        if self.refusal:
            raise BanditlogError(self.refusal, code="log-moved")

    def drop(self, *, tidy: bool = False) -> None:
        log, cursor, self.log, self.cursor = self.log, self.cursor, None, None
        if cursor:
            cursor.close()
        if log:
            log.close(tidy=tidy)

    def leave_to_parent(self, *, in_use: bool) -> None:
        """In a forked child, forget the parent's connection."""
        log, cursor, self.log, self.cursor = self.log, self.cursor, None, None
        if not log:
            return
        if in_use:  # closing it would roll back the parent's transaction
            _never_free((log, cursor))
            _inherited.add(log.identity)
        else:
            if cursor:
                cursor.close()
            log.connection.close()
        log.leave_to_parent()


def _never_free(kept: object) -> None:
    """Not even as Python exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
