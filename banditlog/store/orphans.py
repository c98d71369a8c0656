"""Journals that were parted from their log, with events in them that the log lacks.

A writer notes its journal's name in an extended attribute of the log, which stays with the file when that is renamed.
So if the writer is then killed, the log can still tell where its latest events are.
Python has such attributes only on Linux.
"""

import fcntl
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

from banditlog.store import pins

ATTRIBUTE = "user.banditlog.journal"
COPIED = 1 << 20  # bytes at a time


def note_journal(log: int, journal: str) -> None:
    """The log's own inode is noted too, because a copy of the file may take the attribute along."""
    if sys.platform == "linux":
        with suppress(OSError):
            inodes = f"{os.fstat(log).st_ino} {Path(journal).stat().st_ino} "
            os.setxattr(log, ATTRIBUTE, os.fsencode(inodes + journal))


def forget_journal(log: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            os.removexattr(log, ATTRIBUTE)


def left_behind(log: int, journal: str) -> Path | None:
    """The journal that has this log's latest events, if it is not the one that SQLite would find."""
    if sys.platform != "linux":
        return None
    with suppress(OSError, ValueError):
        log_inode, journal_inode, noted = os.fsdecode(os.getxattr(log, ATTRIBUTE)).split(" ", 2)
        if int(log_inode) != os.fstat(log).st_ino or pins.identity(noted) == pins.identity(journal) is not None:
            return None
        candidates = [_aside(Path(noted), int(journal_inode))]
        if pins.identity(noted.removesuffix("-wal")) in (None, pins.identity(log)):  # else it is another log's now
            candidates.append(Path(noted))
        for path in filter(Path.exists, candidates):
            if path.stat().st_ino == int(journal_inode) and path.stat().st_size:
                return path
    return None


def set_aside(log: Path) -> None:
    """Before a new log takes this name, keep the last one's journal, unless a live process will save its events."""
    journal = Path(f"{log}-wal")
    if journal.exists() and journal.stat().st_size and not _is_in_use(Path(f"{log}-shm")):
        kept = journal.rename(_aside(journal, journal.stat().st_ino))
        logging.getLogger("banditlog").warning(
            "The log that was called %s was not closed, and its latest events are now in %s. If that log was renamed, "
            "give this file its name, followed by -wal. If it was deleted, delete this file too.",
            log.name,
            kept,
        )


def _aside(journal: Path, inode: int) -> Path:
    return journal.with_name(f"{journal.name}-orphan-{inode}")


def _is_in_use(index: Path) -> bool:
    if not index.exists():
        return False
    descriptor = pins.open_descriptor(index)
    try:
        return pins.held_by_others(descriptor) is not None
    finally:
        pins.close_descriptors([descriptor])


def copy_beside(log: int, journal: int) -> None:
    """Put a copy of an open journal where SQLite will look for it, whatever the log is called now."""
    if sys.platform == "darwin":
        name = os.fsdecode(fcntl.fcntl(log, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    else:
        name = str(Path(f"/proc/self/fd/{log}").readlink())
    target, size = Path(f"{name}-wal"), os.fstat(journal).st_size
    if target.exists() and target.stat().st_size >= size:  # it was moved too, or another writer has done this
        return
    target.touch(os.fstat(log).st_mode & 0o666)
    with target.open("wb") as copy:
        for start in range(0, size, COPIED):
            copy.write(os.pread(journal, COPIED, start))
        copy.flush()
        os.fsync(copy.fileno())
