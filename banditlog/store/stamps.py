"""Telling whether a journal continues the file beside it. SQLite does not ask, and plays it into any file.

Table _journal_stamp has one row. A writer's first commit to each journal gives it a new random value, and keeps the
previous one. So the journal's own file has that previous value or, after a checkpoint, one that is in the journal.
An earlier copy of the file has neither, and nor has another log.

Half-way through a checkpoint, a file cannot be read with SQL. But a table's only row is the last bytes of its page, so
the row is found in the journal by its mark, and compared with the same place in the file.
"""

import os
import sqlite3
import struct
from collections.abc import Iterator
from itertools import chain

from banditlog.store import frames

MARK = b"\xffbanditlog stamp"  # not UTF-8, so no key or context has it
VALUE_BYTES = 16
ROW_BYTES = len(MARK) + 2 * VALUE_BYTES  # the mark, the previous value and the latest
AUTO_VACUUM = 52  # the offset of four bytes of the file, which are zero unless a user has turned that on

# Of the index's header (https://sqlite.org/walformat.html): the journal's frames, its salt, and the frames that
# checkpoints have done.
PROGRESS = struct.Struct("16x I 12x 8s 56x I")


class Stamper:
    """One writer's part. It is given the index's header, which a commit reads in any case."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._stamped_salt = b""
        self._due = False
        self._changes = 0

    def after_begin(self, index_header: bytes) -> None:
        written, salt, checkpointed = PROGRESS.unpack_from(index_header)
        may_start_again = written == checkpointed
        self._due = may_start_again or salt != self._stamped_salt
        self._changes = self._connection.total_changes

    def before_commit(self) -> None:
        """A transaction that wrote nothing stays that way."""
        self._due = self._due and self._connection.total_changes != self._changes
        if self._due and self._connection.execute("PRAGMA table_info(_journal_stamp)").fetchall():
            renew = "UPDATE _journal_stamp SET mark = ?, previous = latest, latest = ?"
            self._connection.execute(renew, (MARK, os.urandom(VALUE_BYTES)))

    def after_commit(self, index_header: bytes) -> None:
        if self._due:
            _, self._stamped_salt, _ = PROGRESS.unpack_from(index_header)


def is_foreign(journal: str, log: int) -> bool:
    """Whether the journal is sure to be another file's. Other processes may be writing both meanwhile."""
    try:
        descriptor = os.open(journal, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        header = frames.header_of(descriptor)
        return (
            _contradict(frames.commits(descriptor, ROW_BYTES, verify=False), log)
            and _contradict(frames.commits(descriptor, ROW_BYTES, verify=True), log)
            and frames.header_of(descriptor) == header
            and not any(os.pread(log, 4, AUTO_VACUUM))  # with which any commit may move the row to another page
        )
    finally:
        os.close(descriptor)


def _contradict(commits: Iterator[frames.Commit], log: int) -> bool:
    """Whether the commits have a stamp, and the file has no value that goes with it."""
    written: set[int] = set()
    for first in commits:
        if _rewrites_all(first):
            return False
        if page := _stamped_page(first):
            break
        written.update(first.endings)
    else:
        return False
    if page in written:  # the table was made in this journal
        return False
    in_file = os.pread(log, ROW_BYTES, page * first.page_size - ROW_BYTES)
    previous = first.endings[page][len(MARK) : -VALUE_BYTES]
    if in_file.endswith(previous):
        return False
    return not any(commit.endings.get(page) == in_file or _rewrites_all(commit) for commit in chain([first], commits))


def _stamped_page(commit: frames.Commit) -> int | None:
    return next((page for page, ending in commit.endings.items() if ending.startswith(MARK)), None)


def _rewrites_all(commit: frames.Commit) -> bool:
    """As VACUUM does, which moves the row. A file of over 1 GiB has one page that is never written."""
    return len(commit.endings) >= commit.page_count - 1
