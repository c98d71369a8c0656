"""Telling what an import has already: a whole file, the unchanged start of one that has grown, or a whole run."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice, pairwise
from typing import Any

import attrs
import numpy as np
import pyarrow.compute as pc

from banditlog.errors import brief
from banditlog.events import EVENT, Events
from banditlog.importing import context
from banditlog.importing.cells import Cells, as_text, end_to_end
from banditlog.importing.rows import Spool
from banditlog.importing.source import Source
from banditlog.store import events
from banditlog.store.connection import Store
from banditlog.store.runs import Run

OPENING = 100  # rows at most, by which a file is known again even if later ones were changed
Origin = Mapping[str, Any]


def files_in(origins: Iterable[Origin]) -> list[Origin]:
    """The origin of an import of one file is that file's."""
    return [file for origin in origins for file in origin.get("files", [origin])]


def content_of(file: Origin) -> tuple[Any, ...]:
    return file.get("unpacked_sha256", file.get("sha256")), file.get("partition") or None


def last_known_line(source: Source, batches: Spool, known: list[Origin]) -> int:
    """The line up to which a file is one of the `known`, or 0. Its own digests are recorded for later files."""
    known = [file for file in known if (file.get("partition") or None) == (source.origin.get("partition") or None)]
    rows = batches.rows
    marks = {rows, _opening(rows)} | {count for file in known for count in file.get("digests", {})}
    digests = _digests(source, batches, sorted(set(map(int, marks))))
    source.origin["digests"] = {str(count): digests[count][0] for count in (_opening(rows), rows) if count}
    last = 0
    for file in known:
        if "digests" not in file:
            last = max(last, _unchanged_lines(source, file))
            continue
        counts = sorted(map(int, file["digests"]))
        same = [count for count in counts if count in digests and digests[count][0] == file["digests"][str(count)]]
        if counts and counts[-1] in same:
            last = max(last, digests[counts[-1]][1])
        elif same and "file" in file and file["file"] == source.origin.get("file") and "key" not in source.columns:
            problem = f"it begins like the {brief(file['file'])} that the run has, but some of those rows have changed"
            source.refuse(None, f"{problem}; import it as a new run or, if all its rows are new, rename it", "conflict")
    return last


def _opening(rows: int) -> int:
    return min(OPENING, rows // 2)


def _digests(source: Source, batches: Spool, counts: list[int]) -> dict[int, tuple[str, int]]:
    """For each count, a digest of so many first rows as they are written, and the line of the last of them."""
    hashes: dict[str, _ColumnHash] = defaultdict(_ColumnHash)
    done, found = 0, {}
    for rows in batches:
        columns = {role: as_text(rows[role]) for role in {*source.columns, "context"}}
        if rows.others:
            columns["others"] = rows.others.by_row("\t")
        marks = [count - done for count in counts if done < count <= done + len(rows)]
        for start, stop in pairwise([0, *marks, len(rows)]):
            for role, cells in columns.items():
                hashes[role].add(cells[start:stop])
            if stop in marks:
                whole = b"".join(hashes[role].digest() for role in sorted(hashes))
                found[done + stop] = hashlib.sha256(whole).hexdigest()[:32], int(rows.lines[stop - 1])
        done += len(rows)
    return found


class _ColumnHash:
    def __init__(self) -> None:
        self._texts, self._lengths, self._is_empty = hashlib.sha256(), hashlib.sha256(), True

    def add(self, cells: Cells) -> None:
        texts = cells.fill_null("")
        self._texts.update(whole := end_to_end(texts))
        self._lengths.update(np.asarray(pc.binary_length(texts)).tobytes())
        self._is_empty &= not whole

    def digest(self) -> bytes:
        """Nothing while it is empty, because in JSON a column may appear only in later rows."""
        return b"" if self._is_empty else self._texts.digest() + self._lengths.digest()


def _unchanged_lines(source: Source, file: Origin) -> int:
    """Release 0.1.0 recorded only a file's hash and the account of its lines."""
    count, digest, line = sum(file.get("account", {}).values()), hashlib.sha256(), b""
    with source.path.open("rb") as opened:
        for next_line in islice(opened, count):
            digest.update(line)
            line = next_line
    unended = digest.copy()
    digest.update(line)
    unended.update(line.rstrip(b"\r\n"))
    return count if content_of(file)[0] in (digest.hexdigest(), unended.hexdigest()) else 0


def has_events(store: Store, run: Run, batch: Events, arms: int) -> bool:
    """Whether a run has just these events."""
    for stored in events.pieces(store, run.run, batch.start, batch.stop):
        own = batch.between(stored.start, stored.stop)
        if own.notes.offered and not stored.notes.offered:
            own = _as_format_1(own, arms)
        if _comparable(own) != _comparable(stored):
            return False
    return True


def _as_format_1(batch: Events, arms: int) -> Events:
    """That format lists the excluded arms, even where the offered ones are fewer."""
    excluded = list(batch.notes.excluded or [None] * len(batch))
    for row, offered in enumerate(batch.notes.offered or ()):
        if offered:
            excluded[row] = context.encode(sorted(set(range(arms)).difference(json.loads(offered))))
    return attrs.evolve(batch, notes=batch.notes._replace(offered=None, excluded=excluded))


def _comparable(batch: Events) -> list[Any]:
    numbers = [np.nan_to_num(batch.numbers[name], nan=-np.inf).tobytes() for name in EVENT.names or ()]
    notes = [[None] * len(batch) if values is None else list(values) for values in batch.notes]
    return [numbers, notes]
