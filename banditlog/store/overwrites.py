"""Noticing that something was copied over an open log, which leaves it the same file with other contents.

SQLite writes to a log in WAL mode only in a checkpoint, and records each checkpoint in the journal's index. So a change
of the file without one is someone else's. https://sqlite.org/walformat.html has the offsets.
"""

import os
import struct
from typing import Any

START_BYTES = 32_768  # with the header, and the first page of table runs
INDEX_HEADER_BYTES = 136

# Of the index's header: the journal's salt, and the frames that checkpoints have done and have attempted. While a
# checkpoint is under way, those two differ.
CHECKPOINTS = struct.Struct("32x 8s 56x I 28x I 4x")


class OverwriteWatch:
    def __init__(self, log: int, index: int) -> None:
        self._log, self._index = log, index
        self._remember()

    def _remember(self) -> None:
        self._checkpoints = self._checkpoints_now()
        status = os.fstat(self._log)
        self._modified = (status.st_mtime_ns, status.st_size)
        self._contents = self._contents_now()

    def after_commit(self, index_header: bytes) -> None:
        if CHECKPOINTS.unpack(index_header) != self._checkpoints:
            self._remember()

    def untouched(self) -> bool:
        status = os.fstat(self._log)
        return (status.st_mtime_ns, status.st_size) == self._modified

    def has_fired(self) -> bool:
        if self.untouched():
            return False
        changed = self._contents_now() != self._contents  # `touch` changes only the time
        checkpoints = self._checkpoints_now()
        _, done, attempted = checkpoints
        if changed and checkpoints == self._checkpoints and done == attempted:
            return True
        self._remember()
        return False

    def _checkpoints_now(self) -> tuple[Any, ...]:
        return CHECKPOINTS.unpack(os.pread(self._index, INDEX_HEADER_BYTES, 0))

    def _contents_now(self) -> tuple[int, bytes]:
        return os.fstat(self._log).st_size, os.pread(self._log, START_BYTES, 0)
