"""Noticing that something was copied over an open log, which leaves it the same file with other contents.

SQLite writes to a log in WAL mode only in a checkpoint, and records each checkpoint in the journal's index. So a change
of the file without one is someone else's. https://sqlite.org/walformat.html has the offsets.
"""

import os
from typing import NamedTuple

START_BYTES = 32_768  # with the header, and the first page of table runs
INDEX_HEADER_BYTES = 136


class Checkpoints(NamedTuple):
    """What the index says of checkpoints. While one is under way, `done` is not yet `attempted`."""

    journal_salt: bytes
    done: bytes
    attempted: bytes


def checkpoints_in(index_header: bytes) -> Checkpoints:
    return Checkpoints(index_header[32:40], index_header[96:100], index_header[128:132])


class OverwriteWatch:
    def __init__(self, log: int, index: int) -> None:
        self._log, self._index = log, index
        self._remember()

    def _remember(self) -> None:
        self._checkpoints = self._checkpoints_now()
        self._modified = os.fstat(self._log).st_mtime_ns
        self._contents = self._contents_now()

    def after_commit(self, index_header: bytes) -> None:
        if checkpoints_in(index_header) != self._checkpoints:
            self._remember()

    def has_fired(self) -> bool:
        if os.fstat(self._log).st_mtime_ns == self._modified:
            return False
        changed = self._contents_now() != self._contents  # `touch` changes only the time
        checkpoints = self._checkpoints_now()
        if changed and checkpoints == self._checkpoints and checkpoints.done == checkpoints.attempted:
            return True
        self._remember()
        return False

    def _checkpoints_now(self) -> Checkpoints:
        return checkpoints_in(os.pread(self._index, INDEX_HEADER_BYTES, 0))

    def _contents_now(self) -> tuple[int, bytes]:
        return os.fstat(self._log).st_size, os.pread(self._log, START_BYTES, 0)
