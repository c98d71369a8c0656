"""Locks on bytes of a file that last until their own descriptor lets go.

SQLite's locks belong to the process, and all of them are dropped when any of its code closes the file, as
`shutil.copy` does. The next process to close the log would then take itself for the last, and delete the journal.
Open file description locks conflict with SQLite's in the same way, but are not dropped, so we hold those as well.
"""

import ctypes
import fcntl
import os
import sys
import threading
from pathlib import Path
from typing import NamedTuple

Identity = tuple[int, int]  # device and inode

_KIND = [("type", ctypes.c_short), ("whence", ctypes.c_short)]
_PLACE = [("start", ctypes.c_int64), ("length", ctypes.c_int64), ("pid", ctypes.c_int)]
if sys.platform == "darwin":
    _SET, _GET, _FIELDS = 90, 92, [*_PLACE, *_KIND]
else:
    _SET, _GET, _FIELDS = fcntl.F_OFD_SETLK, fcntl.F_OFD_GETLK, [*_KIND, *_PLACE]


class _Request(ctypes.Structure):
    _fields_ = _FIELDS


class HeldLock(NamedTuple):
    """`pid` is not positive where the system does not tell it."""

    start: int
    pid: int


class LockedError(Exception):
    """Another connection has these bytes to itself for now."""


def _request(kind: int, start: int, length: int) -> bytes:
    return bytes(_Request(type=kind, start=start, length=length))


def share(descriptor: int, start: int, length: int = 1) -> None:
    try:
        fcntl.fcntl(descriptor, _SET, _request(fcntl.F_RDLCK, start, length))
    except BlockingIOError:
        raise LockedError from None


def unlock(descriptor: int, start: int = 0, length: int = 0) -> None:
    fcntl.fcntl(descriptor, _SET, _request(fcntl.F_UNLCK, start, length))


def held_by_others(descriptor: int, start: int = 0, length: int = 0) -> HeldLock | None:
    """Some lock in this range that was not taken through this descriptor. A length of 0 has no end."""
    found = _Request.from_buffer_copy(fcntl.fcntl(descriptor, _GET, _request(fcntl.F_WRLCK, start, length)))
    return None if found.type == fcntl.F_UNLCK else HeldLock(found.start, found.pid)


def identity(file: int | str | Path) -> Identity | None:
    """Which file a descriptor or a name stands for now, if any."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


# Closing a descriptor of ours would drop the locks of this process's other connections to the file, the user's own
# among them. So it waits here, to be used again or to be closed once the file has no locks.
_spare: list[int] = []
opening = threading.RLock()  # held while a connection takes its first locks


def open_descriptor(path: str | Path) -> int:
    with opening:
        wanted = identity(path)
        for descriptor in _spare:
            if identity(descriptor) == wanted:
                _spare.remove(descriptor)
                return descriptor
        return os.open(path, os.O_RDONLY)


def close_descriptors(descriptors: list[int]) -> None:
    with opening:
        waiting = [*_spare, *descriptors]
        _spare.clear()
        for descriptor in waiting:
            unlock(descriptor)
        for descriptor in waiting:
            if held_by_others(descriptor):
                _spare.append(descriptor)
            else:
                os.close(descriptor)


def _forget_the_parents() -> None:
    global opening
    opening = threading.RLock()
    while _spare:
        os.close(_spare.pop())


os.register_at_fork(after_in_child=_forget_the_parents)
