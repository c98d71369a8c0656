"""A private copy of what is being imported, and the account of what became of its lines."""

import gzip
import hashlib
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, NoReturn

import attrs

from banditlog.errors import BanditlogError
from banditlog.importing.formats import SUFFIXES
from banditlog.importing.roles import DECISIONS, Roles
from banditlog.store.migrations import APPLICATION_ID

BLOCK = 1_000_000  # characters read at a time
LINE_LENGTH = 16_000_000
PACKED = {"bzip2": rb"BZh\d1AY&SY", "xz": rb"\xfd7zXZ", "zstd": rb"\x28\xb5\x2f\xfd", "7-Zip": rb"7z\xbc\xaf"}
RECORDS = 'write one object a line (in pandas, to_json with orient="records", lines=True)'


@attrs.define
class Source:
    """`named` holds the columns that options name, by role. A reader fills in the fields after `no_header`."""

    name: str
    path: Path
    format: str
    encoding: str
    named: Mapping[str, str]
    roles: Roles = DECISIONS
    no_header: bool = False
    columns: dict[str, str] = attrs.Factory(dict)  # that were found, by role
    others: list[str] = attrs.Factory(list)  # the names of the other columns
    account: Counter[str] = attrs.Factory(Counter)
    lines: int = 0
    decimal: str | None = "."  # the decimal mark, if the file shows which it uses
    delimiter: str | None = None

    @property
    def unit(self) -> str:
        return "row" if self.format in ("parquet", "frame") else "line"

    def refuse(self, line: int | None, problem: str, code: str | None = None) -> NoReturn:
        where = f"{self.name}, {self.unit} {line}" if line else self.name
        raise BanditlogError(f"{where}: {problem}", code=code) from None

    def again(self) -> "Source":
        """The same source, for a second reading that keeps its own account."""
        return Source(self.name, self.path, self.format, self.encoding, self.named, self.roles, self.no_header)

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Stretches of whole lines, each with the number of its first."""
        try:
            with self.path.open(encoding=self.encoding, errors="surrogateescape") as file:
                while text := file.read(BLOCK):
                    rest = file.readline(LINE_LENGTH)
                    text += rest
                    if not text.endswith("\n"):
                        text += "\n"
                    first = self.lines + 1
                    self.lines += text.count("\n")
                    if len(rest) == LINE_LENGTH:
                        hint = f"; {RECORDS}" if self.format == "jsonl" and self.lines == 1 else ""
                        self.refuse(
                            self.lines, f"a line may have at most {LINE_LENGTH:,} characters{hint}", "too-large"
                        )
                    text.encode()  # raises at the first byte that could not be decoded
                    yield first, text
        except UnicodeError as error:
            line = first + text.count("\n", 0, error.start) if isinstance(error, UnicodeEncodeError) else None
            expected = self.encoding.removesuffix("-sig").upper()
            remedy = "save it as UTF-8, or give `encoding`, such as cp1252 or utf-16"
            self.refuse(line, f"not {expected} text; {remedy}", "unreadable-file")
        except LookupError:
            self.refuse(None, f"unknown encoding {self.encoding!r}")

    def numbered(self) -> Iterator[tuple[int, str]]:
        for first, text in self.blocks():
            yield from enumerate(text[:-1].split("\n"), first)


@contextmanager
def scratch_file() -> Iterator[Path]:
    """An empty temporary file. Where it can be opened without a name, a killed process leaves nothing."""
    if Path("/proc/self/fd").is_dir():
        with tempfile.TemporaryFile() as nameless:
            yield Path(f"/proc/self/fd/{nameless.fileno()}")
    else:
        with tempfile.NamedTemporaryFile(prefix="banditlog-") as named:
            yield Path(named.name)


def copy_in(file: str, copy: Path) -> dict[str, str]:
    """Copy a file or standard input, unpacked, and return its hashes. A file that still grows is thus read once."""
    with _opened(file) as original, copy.open("wb") as target:
        shutil.copyfileobj(original, target)
    hashes = {"sha256": sha256_of(copy)}
    if not _head(copy).startswith(b"\x1f\x8b"):
        return hashes
    try:
        with scratch_file() as packed:
            shutil.copyfile(copy, packed)
            with gzip.open(packed) as unpacked, copy.open("wb") as target:
                shutil.copyfileobj(unpacked, target)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BanditlogError(
            f"{file}: the gzip file is damaged or cut short ({error})", code="unreadable-file"
        ) from None
    return hashes | {"unpacked_sha256": sha256_of(copy)}


def _opened(file: str) -> AbstractContextManager[BinaryIO]:
    if file == "-":
        return nullcontext(sys.stdin.buffer)
    try:
        return Path(file).expanduser().open("rb")
    except OSError as error:
        raise BanditlogError(f"{error.filename}: {error.strerror}", code="unreadable-file") from None


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def suffix_of(file: str | os.PathLike[str]) -> str:
    return Path(os.fspath(file).lower().removesuffix(".gz")).suffix


def refuse_packed(file: str, copy: Path) -> None:
    """Say what a file is that holds its table in a form that is not read."""
    if problem := _packing_problem(_head(copy), suffix_of(file)):
        raise BanditlogError(f"{file}: {problem}", code="unsupported-format")


def _packing_problem(head: bytes, suffix: str) -> str | None:
    if head.startswith(b"SQLite format 3\0"):
        if int.from_bytes(head[68:72]) == APPLICATION_ID:
            return "this is a banditlog log; to import one of its runs, write that to a file with 'banditlog export'"
        return "this is an SQLite database; save its table of decisions as CSV"
    zipped = head.startswith(b"PK\x03\x04")
    old_workbook = head.startswith(b"\xd0\xcf\x11\xe0")
    if old_workbook or (zipped and suffix in (".xlsx", ".xlsm", ".xlsb", ".ods")):
        return "a workbook cannot be imported; save the sheet as CSV"
    if zipped:
        return "a zip archive cannot be imported; unzip it, or if it is a workbook, save the table as CSV"
    for kind, start in PACKED.items():
        if re.match(start, head):
            return f"this is compressed with {kind}, and only gzip is read; unpack it first"
    return None


def format_of(file: str, copy: Path) -> str:
    """Vowpal Wabbit's formats look too much like one another to be told apart, so they are never the answer."""
    head, suffix = _head(copy), suffix_of(file)
    if suffix == ".vw":
        remedy = 'give `format="vw"` (a decision a line) or `format="vw-adf"` (a block of lines each)'
        raise BanditlogError(f"{file}: {remedy}", code="ambiguous")
    if head.startswith(b"PAR1"):
        return "parquet"
    if suffix in SUFFIXES:
        return SUFFIXES[suffix]
    return "jsonl" if suffix == ".json" or head.lstrip().startswith(b"{") else "csv"


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(100)
