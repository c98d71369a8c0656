"""One writer at a time, across processes.

SQLite's own lock makes waiters poll, so a busy writer can starve the rest. And before 3.51.3, two connections that
write and checkpoint at the same instant can corrupt a WAL file. A lock over commit, checkpoint and close cures both.
"""

import fcntl
import os
from io import FileIO
from pathlib import Path


class WriterLock:
    """An flock on a file beside the log. The system releases it when its holder dies."""

    def __init__(self, log: Path) -> None:
        self.path = log.with_name(log.name + "-lock")
        self.file: FileIO | None = None

    def __enter__(self) -> None:
        while True:
            self.file = self.file or FileIO(os.open(self.path, os.O_RDONLY | os.O_CREAT, 0o666))
            fcntl.flock(self.file, fcntl.LOCK_EX)
            if os.fstat(self.file.fileno()).st_nlink:  # else another writer removed it while this one waited
                return
            self.file.close()
            self.file = None

    def __exit__(self, *_: object) -> None:
        if self.file:
            fcntl.flock(self.file, fcntl.LOCK_UN)

    def remove(self) -> None:
        """Release a held lock and leave no file behind."""
        if self.file:
            self.path.unlink(missing_ok=True)
            self.file.close()
            self.file = None
