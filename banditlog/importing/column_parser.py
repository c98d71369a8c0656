"""Settling how a column is spelled: one way must fit all of its cells, and two that both fit must agree."""

import re

import numpy as np

from banditlog.errors import brief
from banditlog.events import Array
from banditlog.importing import numerals, times
from banditlog.importing.cells import as_text
from banditlog.importing.formats import Reader
from banditlog.importing.numerals import Readings
from banditlog.importing.rows import Rows
from banditlog.importing.source import Source

TOTAL = re.compile(r"(grand |sub)?(total[es]?|all|totaal|sum|summe|gesamt\w*|average|mean|итого|合计|合計):?", re.I)


class ColumnParser:
    """The ways in which the column of a role may still be read: decimal marks, and for a time also date orders."""

    def __init__(self, source: Source, reader: Reader, role: str, decimal: str | None, dates: str | None) -> None:
        self.source, self.reader, self.role = source, reader, role
        self.readings = times.readings if role == "time" else numerals.readings
        self.ways = [decimal] if decimal else list(numerals.MARKS)
        if role == "time":
            self.ways += [dates] if dates else ["dmy", "mdy"]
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
        else:
            problem = "is not a finite number; correct it, or leave it empty if it is not known"
        self.source.refuse(rows.lines[row], f"{self.role} {brief(self._cell(rows, row))} {problem}")

    def _cell(self, rows: Rows, row: int) -> str:
        return str(as_text(rows.cells[self.role][row : row + 1])[0].as_py()).strip()
