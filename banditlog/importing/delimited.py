"""Reading CSV and TSV. Arrow takes each block that has one row a line; the csv module takes any other."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from io import StringIO
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from banditlog.events import Array
from banditlog.importing import numerals
from banditlog.importing.cells import Cells, flags, trimmed
from banditlog.importing.rows import NEEDED, Header, Rows, matches, require_columns
from banditlog.importing.source import Source

DELIMITERS = ",;\t|"
TOP = 100  # lines among which the header is looked for
COLUMNS = 20_000
Block = tuple[Array, list[Cells]]  # line numbers and columns


def read(source: Source) -> Iterator[Rows]:
    blocks = source.blocks()
    _, text = next(blocks, (1, ""))
    names, start = _header(source, text)
    header, unfinished = Header(source, names, start), ""
    body = text.split("\n", start)[-1]
    source.decimal = numerals.decimal_mark(_sample(body, source.delimiter or "", header))
    roles = {header.roles.get(role) for role in ("arm", "key", "reward", "propensity")}  # trimmed as they are read
    for first, block in chain([(start + 1, body)], blocks):
        first, block = first - unfinished.count("\n"), unfinished + block
        parsed = _regular(source, first, block, len(names)) or _irregular(source, first, block, len(names))
        (lines, columns), unfinished = parsed
        lines, columns = _filled(source, lines, columns, header.roles["arm"])
        if len(lines):
            yield header.rows(lines, [cells if at in roles else trimmed(cells) for at, cells in enumerate(columns)])
    if unfinished:
        source.refuse(source.lines + 1 - unfinished.count("\n"), "a quotation mark opens here and is never closed")


def _records(text: str, delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """A first look: each row with the counts of lines before and up to its end, as far as they can be read."""
    reader, before = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True), 0
    with suppress(csv.Error):
        for cells in reader:
            yield before, reader.line_num, cells
            before = reader.line_num


def _sample(text: str, delimiter: str, header: Header) -> Iterator[str]:
    """Some cells that may show how the file writes its numbers."""
    names = (header.roles["arm"], header.roles.get("key"))
    cells = (cell for _, _, row in _records(text, delimiter) for at, cell in enumerate(row) if at not in names)
    return islice(cells, 2000)


def _header(source: Source, text: str) -> tuple[list[str], int]:
    """The first row that names an arm and a reward under some delimiter, and the line on which it ends."""
    if not text.strip():
        source.refuse(None, "the file is empty")
    rows = [
        (sum(bool(matches(names, role, source.named)) for role in NEEDED), before, end, names, delimiter)
        for delimiter in DELIMITERS
        for before, end, names in islice(_records(text, delimiter), TOP)
    ]
    if not rows:
        require_columns(source, text.split("\n", 1)[:1])
        source.refuse(1, "the header is too long", "too-large")
    # Without such a row, the error should list the names in the widest.
    _, before, end, names, source.delimiter = min(
        rows, key=lambda row: (-row[0], 0 if row[0] == 2 else -len(row[3]), row[1])
    )
    if len(names) > COLUMNS:
        source.refuse(end, f"a table may have at most {COLUMNS:,} columns", "too-large")
    source.account.update({"above the header": before, "header": end - before})
    return names, end


def _regular(source: Source, first: int, text: str, width: int) -> tuple[Block, str] | None:
    if '"' in text and (f'{source.delimiter} "' in text or '\n "' in text or text.startswith(' "')):
        return None
    # The extra empty line comes out as a row of its own, unless a quotation is still open.
    data, names, count = (text + "\n").encode(), list(map(str, range(width))), source.lines + 1 - first
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=source.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != count + 1:
        return None
    return (np.arange(first, first + count), [column.combine_chunks()[:count] for column in table.columns]), ""


def _irregular(source: Source, first: int, text: str, width: int) -> tuple[Block, str]:
    """The rows of a block, and the start of one that goes on in the next block."""
    reader = csv.reader(StringIO(text), delimiter=source.delimiter or "", skipinitialspace=True, strict=True)
    lines, rows, done = [], [], 0
    try:
        for cells in reader:
            if len(cells) != width and any(map(str.strip, cells[width * (len(cells) > width) :])):
                hint = "; put quotation marks around a value that holds the separator" * (len(cells) > width)
                source.refuse(first + done, f"has {len(cells)} field(s), but the header has {width}{hint}")
            lines.append(first + done)
            rows.append(cells[:width] if len(cells) >= width else [""] * width)
            source.account["continuing a row"] += reader.line_num - done - 1
            done = reader.line_num
    except csv.Error as error:
        if "end of data" not in str(error):
            source.refuse(first + done, f"a quotation mark is out of place or never closed ({error})")
    columns = [pa.array([row[index] for row in rows], pa.string()) for index in range(width)]
    return (np.array(lines, int), columns), text.split("\n", done)[-1]


def _filled(source: Source, lines: Array, columns: list[Cells], arm: int) -> Block:
    """Without the rows in which every cell is empty."""
    if not trimmed(columns[arm].unique()).null_count:
        return lines, columns
    filled = reduce(pc.or_, (trimmed(cells).is_valid() for cells in columns))
    source.account["empty"] += filled.false_count
    return lines[flags(filled)], [cells.filter(filled) for cells in columns]
