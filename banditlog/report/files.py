"""Writing a picture or a page: whole or not at all, and never over the log."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from banditlog.errors import BanditlogError


def check_target(out: Path, log: Path, suffixes: Sequence[str]) -> None:
    """Refuse before the work what would fail after it."""
    if out.exists() and log.exists() and out.samefile(log):
        raise BanditlogError(f"{out} is the log itself; write to another file")
    if out.suffix.lower() not in suffixes:
        raise BanditlogError(f"{out}: the name must end in {' or '.join(suffixes)}")
    if not out.parent.is_dir():
        raise BanditlogError(f"{out}: there is no folder {out.parent}")
    if out.exists() and not out.is_file():
        raise BanditlogError(f"{out} is not a regular file; write to another name")


def write(out: Path, content: bytes) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".banditlog-") as folder:
            with (draft := Path(folder, "draft")).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if out.exists():
                draft.chmod(out.stat().st_mode & 0o777)
            draft.replace(out)
    except OSError as error:
        raise BanditlogError(f"{out}: {error.strerror}") from None
