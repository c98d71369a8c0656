"""Settling how a column is spelled: one way must fit all of its cells, and two that both fit must agree."""

import re

import numpy as np
import pyarrow.compute as pc

from banditlog.errors import brief
from banditlog.events import Array
from banditlog.importing import numerals, times
from banditlog.importing.cells import NOTHING, Cells, as_text, flags, replaced
from banditlog.importing.formats import Reader
from banditlog.importing.numerals import Readings
from banditlog.importing.rows import Rows
from banditlog.importing.source import Source
from banditlog.spec import limits
from banditlog.text import unescape_name

TOTAL = re.compile(r"(grand |sub)?(total[es]?|all|totaal|sum|summe|gesamt\w*|average|mean|итого|合计|合計):?", re.I)
UNFIT_NAME = r"[\x00-\x1f\x7f-\x9f]|^\s*$"


class ColumnParser:
    """The ways in which the column of a role may still be read: decimal marks, and for a time also date orders."""

    def __init__(self, source: Source, reader: Reader, role: str, decimal: str | None, dates: str | None) -> None:
        self.source, self.reader, self.role = source, reader, role
        self.readings = times.readings if role in ("time", "reward_time") else numerals.readings
        marks, orders = [decimal] if decimal else list(numerals.MARKS), [dates] if dates else ["dmy", "mdy"]
        self.ways = {"time": marks + orders, "reward_time": orders}.get(role, marks)
        self.allowed = self.ways

    def read(self, rows: Rows) -> Array:
        """The values, NaN where they are missing. Only when these rows leave a doubt are the later ones looked at."""
        readings = self._narrow(rows)
        if self._first_disagreement(readings) is not None:
            for others in self.reader(self.source.again()):
                if len(self._narrow(others)) == 1:
                    break
        if (row := self._first_disagreement(readings)) is not None:
            self.ways = [self._usual(rows, row)]
        return readings[self.ways[0]]

    def _narrow(self, rows: Rows) -> Readings:
        readings = self.readings(rows.cells[self.role], self.ways)
        fitting = {way: values for way, values in readings.items() if not np.isinf(values).any()}
        if not fitting:
            first_failures = [int(np.isinf(values).argmax()) for values in readings.values()]
            self._refuse(rows, max(first_failures, default=0))  # where the way that lasts longest fails
        self.ways = list(fitting)
        return fitting

    def _first_disagreement(self, readings: Readings) -> int | None:
        """The first row on which the ways that are left disagree."""
        first, *rest = (readings[way] for way in self.ways)
        differences = ((first != other) & ~np.isnan(first) for other in rest)
        return min((int(differ.argmax()) for differ in differences if differ.any()), default=None)

    def _usual(self, rows: Rows, row: int) -> str:
        """The way that the file's other habits point to, where the column's own cells cannot tell."""
        cell, line = self._cell(rows, row), rows.lines[row]
        if "dmy" in self.ways:
            if "." in cell[:3]:
                return "dmy"
            problem = f"time {brief(cell)} may have the day or the month first"
            self.source.refuse(line, f'{problem}; give `dates="dmy"` or `dates="mdy"`', "ambiguous")
        usual_mark = "," if self.source.delimiter == ";" else "."
        if not self.source.decimal and usual_mark not in cell:
            problem = f"{self.role} {brief(cell)} may have decimals or thousands"
            self.source.refuse(line, f'{problem}; give `decimal="."` or `decimal=","`', "ambiguous")
        return self.source.decimal or usual_mark

    def _refuse(self, rows: Rows, row: int) -> None:
        alone = self.readings(rows.cells[self.role][row : row + 1], self.allowed)
        if any(np.isfinite(values[0]) for values in alone.values()):
            problem = "is not written like those above it; use one way throughout the column"
        elif TOTAL.fullmatch(self._cell(rows, row)):
            problem = "looks like the label of a totals row; delete that row"
        elif self.role == "time":
            problem = 'is not a date or a number; write it like 2024-01-31 09:30:00, or give `time=""` to use no times'
        elif self.role == "reward_time":
            problem = "is not a date; write it like 2024-01-31 09:30:00"
        else:
            problem = "is not a finite number; correct it, or leave it empty if it is not known"
        self.source.refuse(rows.lines[row], f"{self.role} {brief(self._cell(rows, row))} {problem}")

    def _cell(self, rows: Rows, row: int) -> str:
        return str(as_text(rows.cells[self.role][row : row + 1])[0].as_py()).strip()


def truths(source: Source, rows: Rows, role: str) -> Array:
    """A column of true and false, in which an empty cell is false."""
    values = numerals.readings(rows.cells[role], ["."])["."]
    wrong = ~np.isnan(values) & (values != 0) & (values != 1)
    if wrong.any():
        cell = as_text(rows.cells[role])[wrong.argmax()].as_py()
        problem = f"column {brief(source.columns[role])} must be true, false or empty, not {brief(cell)}"
        source.refuse(rows.lines[wrong.argmax()], problem)
    return np.asarray(values == 1)


def names_in(source: Source, cells: Cells) -> Cells:
    """Keys, units or parts as they were before an export escaped them, and null where a cell is empty."""
    names = as_text(cells)
    if source.delimiter:
        names = replaced(names, r"^'|^ | $|[^ -~]", unescape_name)
    return pc.if_else(pc.equal(names, ""), NOTHING, names)


def unfit(names: Cells) -> Array:
    """Which of them the log does not take."""
    too_long = pc.greater(pc.utf8_length(names), limits.NAME_LENGTH)
    return flags(pc.or_(pc.match_substring_regex(names, UNFIT_NAME), too_long))


def checked_names(source: Source, rows: Rows, role: str) -> Cells:
    names = names_in(source, rows.cells[role])
    if (wrong := unfit(names)).any():
        name = f"{source.columns[role]} {brief(names[wrong.argmax()].as_py())}"
        source.refuse(rows.lines[wrong.argmax()], f"{name} must be 1 to {limits.NAME_LENGTH} printable characters")
    return names
