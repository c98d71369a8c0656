"""Looking over the checked rows for what only all of them show: repeats, and dates that nobody named."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditlog.errors import brief
from banditlog.importing import context, numerals, times
from banditlog.importing.cells import Cells, as_text
from banditlog.importing.spool import Spool, Table, in_order
from banditlog.importing.validator import RowValidator
from banditlog.spec import limits

LOOKED_AT = 100  # columns, in the search for dates


def key_remark(validator: RowValidator) -> str | None:
    """Why the keys cannot be the events' own, if they cannot."""
    if not validator.keys_are_valid:
        return f"Not all keys are 1 to {limits.NAME_LENGTH} printable characters, so they are kept as context."
    count, line = _repeats(validator.spool, ["key"])
    if not count:
        return None
    unit = validator.source.unit
    remark = f"{count:,} row(s) repeat an earlier key, first at {unit} {line}, so the keys are kept as context."
    count, line = _repeats(validator.spool, [name for name in validator.spool[0].column_names if name != "line"])
    if count:
        remark += f" {count:,} of them are identical to an earlier row, first at {unit} {line}; each counts as a pull."
    return remark


def _repeats(spool: Spool, columns: Sequence[str]) -> tuple[int, int]:
    """How many rows with a key equal an earlier one in these columns, and the first. Sorting keeps memory flat."""

    def hashed(table: Table) -> Table:
        table = table.filter(table["key"].is_valid())
        cells = (as_text(table[name].combine_chunks()) for name in columns)
        texts = pc.binary_join_element_wise(*cells, "\0", null_handling="replace").to_pylist()
        return pa.table({"hash": np.fromiter(map(hash, texts), np.int64, len(texts)), "line": table["line"]})

    count = 0
    first_line = None
    last_hash = np.zeros(0, np.int64)  # of the table before, if there was one
    for table in in_order(map(hashed, spool), "hash"):
        hashes = np.concatenate([last_hash, np.asarray(table["hash"])])
        lines = np.asarray(table["line"])[1 - len(last_hash) :]  # of all hashes but the first
        repeating = lines[hashes[1:] == hashes[:-1]]
        if len(repeating):
            count += len(repeating)
            earliest = int(repeating.min())
            first_line = min(first_line or earliest, earliest)
        last_hash = hashes[-1:]
    return count, first_line or 0


def date_remark(validator: RowValidator) -> str | None:
    """Point to a column of dates, where none was found or named as the time."""
    source, top = validator.source, validator.spool[0][:100]
    if "time" in source.columns or "time" in source.named:
        return None
    for name in filter(validator.kept_context.keeps, source.others[:LOOKED_AT]):
        sample = _column(top, name).drop_null()
        if not len(sample) or re.fullmatch(r"\d+(\.\d\d?)*", sample[0].as_py()):  # 1.2.30 is more likely a version
            continue
        readings = times.readings(sample, ["dmy", "mdy"])
        if ways := [way for way, values in readings.items() if np.isfinite(values).all()]:
            if any(_ascending(validator.spool, name, way) for way in ways):
                return f"Column {brief(name)} holds dates; if they are the times of the decisions, give it as `time`."
            return (
                f"Column {brief(name)} holds dates that are not in order, and the rows keep the order they came in; "
                "to order them by it, give it as `time`."
            )
    return None


def _column(table: Table, name: str) -> Cells:
    """A context column as text. JSON Lines have no columns of their own, only the objects."""
    if f".{name}" in table.column_names:
        return numerals.present(pc.utf8_trim(table[f".{name}"].combine_chunks(), '"'))
    member = rf'[{{,]{re.escape(context.encode(name))}:"(?P<text>[^"]+)"'
    return pc.extract_regex(table["context"].combine_chunks(), member).flatten()[0]


def _ascending(spool: Spool, name: str, way: str) -> bool:
    known: Any = np.zeros(0)
    for table in spool:
        if len(cells := _column(table, name).drop_null()):
            moments = times.readings(cells, [way])[way]
            known = np.concatenate([known[-1:], moments[np.isfinite(moments)]])
            if (known[1:] < known[:-1]).any():
                return False
    return True
