"""Rows in transit: read ahead, kept in a temporary file, and sorted even if memory cannot hold them."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

Item = TypeVar("Item")
Table: TypeAlias = Any  # a pyarrow.Table
RUN_BYTES = 16_000_000  # sorted at a time
PIECES = 128  # into which a sorted run is cut; merging holds about one piece of each run


class Spool:
    """Tables in a temporary file. It never relies on the file's position, which a forked child shares."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._ends = [0]

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def add(self, table: Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        rest, end = memoryview(sink.getvalue()), self._ends[-1]
        while rest:
            written = os.pwrite(self._file.fileno(), rest, end)
            rest, end = rest[written:], end + written
        self._ends.append(end)

    def __getitem__(self, index: int) -> Table:
        start, stop = self._ends[index : index + 2]
        data = os.pread(self._file.fileno(), stop - start, start)
        return pa.ipc.open_stream(data).read_all()

    def __iter__(self) -> Iterator[Table]:
        return (self[index] for index in range(len(self)))


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Make each item on another thread while the one before it is used. Arrow and SQLite both let go of the GIL."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = thread.submit(lambda: next(items, None))
            yield item


def in_order(tables: Iterable[Table], column: str) -> Iterator[Table]:
    """The rows by a column of numbers. They come with a rising column "line", which settles ties."""
    with closing(Spool()) as pieces:
        starts, runs = [], 0
        for run in _runs(tables):
            run = _sorted(run, column)
            runs += 1
            size = len(run) // PIECES + 1
            for start in range(0, len(run), size):
                starts.append((run[column][start].as_py(), run["line"][start].as_py(), len(pieces)))
                pieces.add(run.slice(start, size))
        # With the pieces taken by their first rows, all that precedes the next piece's first row is final.
        starts.sort()
        waiting: list[Table] = []
        step = max(PIECES // 2, runs)
        for at in range(0, len(starts), step):
            pool = _sorted([*waiting, *(pieces[index] for _, _, index in starts[at : at + step])], column)
            value, line, _ = starts[at + step] if at + step < len(starts) else (np.inf, 0, 0)
            values, lines = np.asarray(pool[column]), np.asarray(pool["line"])
            final = np.count_nonzero((values < value) | ((values == value) & (lines < line)))
            yield pool.slice(0, final)
            waiting = [pool.slice(final)]


def _runs(tables: Iterable[Table]) -> Iterator[list[Table]]:
    run, size = [], 0
    for table in tables:
        run.append(table)
        size += table.nbytes
        if size >= RUN_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


def _sorted(tables: list[Table], column: str) -> Table:
    table = pa.concat_tables(tables)
    return table.take(np.lexsort((np.asarray(table["line"]), np.asarray(table[column]))))
