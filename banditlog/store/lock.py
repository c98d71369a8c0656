"""One writer at a time, across processes.

SQLite's own lock makes waiters poll, so a busy writer can starve the rest. And before 3.51.3, two connections that
write and checkpoint at the same instant can corrupt a WAL file. A lock over commit, checkpoint and close cures both.
"""

import fcntl
import os
import re
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from banditlog.store import pins
from banditlog.store.waiting import POLL_SECONDS, Wait


class WriterLock:
    """An flock on a file beside the log. The system releases it when its holder dies."""

    def __init__(self, log: Path, suffix: str = "-lock") -> None:
        self.log, self.path = log, log.with_name(log.name + suffix)
        self._descriptor: int | None = None

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def acquire(self, wait: Wait, queueing: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        """Any waiting happens inside `queueing`."""
        while True:
            if self._descriptor is None:
                self._descriptor = self._open()
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                with queueing():
                    self._queue(self._descriptor, wait)
            if os.fstat(self._descriptor).st_nlink:  # else another writer removed it while this one waited
                return
            self.close()

    def release(self) -> None:
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def remove(self) -> None:
        """Release a held lock and leave no file behind."""
        with suppress(OSError):
            if self._descriptor is not None and pins.identity(self.path) == pins.identity(self._descriptor):
                self.path.unlink()
        self.release()
        self.close()

    def close(self) -> None:
        """In a forked child, this leaves the parent's lock as it is."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def holder(self) -> int | None:
        """The id of the process that holds it, where the system lists its locks as Linux does."""
        with suppress(OSError):
            line = rf"^\d+: FLOCK +ADVISORY +WRITE (\d+) \w+:\w+:{self.path.stat().st_ino} "
            if found := re.search(line, Path("/proc/locks").read_text(), re.MULTILINE):
                return int(found[1])
        return None

    def _open(self) -> int:
        """A new lock file is open to those who may open the log, as SQLite's journal is."""
        descriptor = os.open(self.path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with suppress(OSError):  # there is no log yet, or the lock file is another user's
            log = self.log.stat()
            os.fchmod(descriptor, log.st_mode & 0o666)
            os.fchown(descriptor, log.st_uid if os.geteuid() == 0 else -1, log.st_gid)
        return descriptor

    def _queue(self, descriptor: int, wait: Wait) -> None:
        """flock has no time limit, so a thread stands in the queue. If we give up, it hands the lock straight on."""
        granted: futures.Future[None] = futures.Future()

        def stand_in_line() -> None:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                granted.set_result(None)
            except OSError as error:
                granted.set_exception(error)

        def hand_on(_: object) -> None:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

        try:
            threading.Thread(target=stand_in_line, daemon=True).start()
            while not futures.wait([granted], POLL_SECONDS).done:
                wait.check()
            granted.result()
        except BaseException:
            self._descriptor = None
            granted.add_done_callback(hand_on)
            raise
