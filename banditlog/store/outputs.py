"""Files made from a log: written whole or not at all, never over the log, and no more open to others than it."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from banditlog.errors import BanditlogError


def check_target(out: Path, log: Path, suffixes: Sequence[str] = ()) -> None:
    """Refuse before the work what would fail after it."""
    if out.exists() and log.exists() and out.samefile(log):
        raise BanditlogError(f"{out} is the log itself; write to another file")
    if str(out.resolve()) in (f"{log.resolve()}{end}" for end in ("-wal", "-shm", "-journal", "-lock")):
        raise BanditlogError(f"{out} belongs to the log itself; write to another file")
    if suffixes and out.suffix.lower() not in suffixes:
        raise BanditlogError(f"{out}: the name must end in {' or '.join(suffixes)}")
    if not out.parent.is_dir():
        raise BanditlogError(f"{out}: there is no folder {out.parent}")
    if out.exists() and not out.is_file():
        raise BanditlogError(f"{out} is not a regular file; write to another name")


@contextmanager
def drafted(out: Path, log: Path) -> Iterator[Path]:
    """An empty file to fill, which takes the place of `out` if all goes well."""
    check_target(out, log)
    target = out.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".banditlog-") as folder:
            draft = Path(folder, "draft")
            draft.touch((target if target.exists() else log).stat().st_mode & 0o666 | 0o600)
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise BanditlogError(f"{out}: {error.strerror or error}") from None
