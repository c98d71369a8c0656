"""What every reader gives: some thousands of rows, with each column in its role."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditlog.errors import brief, unknown
from banditlog.events import Array
from banditlog.importing import context, shapes
from banditlog.importing.cells import Cells, as_text, each_distinct
from banditlog.importing.roles import DECISIONS, LIVE
from banditlog.importing.source import BLOCK, Source

Record = Mapping[str, Any]  # one row, by role


@attrs.frozen(eq=False, slots=False)
class Rows:
    """`cells` are by role, and `others` by column name.

    The cells of "context" are JSON objects, and those of "excluded" and "offered" JSON lists of arm names.
    """

    lines: Array
    cells: dict[str, Cells]
    others: dict[str, Cells] = attrs.Factory(dict)

    @cached_property
    def coded_arms(self) -> Cells:
        """The arms as a dictionary of texts, in which a missing one is empty."""
        return as_text(self.cells["arm"]).fill_null("").dictionary_encode()

    def where(self, kept: Array) -> "Rows":
        cells = {role: each.filter(kept) for role, each in self.cells.items()}
        return Rows(self.lines[kept], cells, {name: each.filter(kept) for name, each in self.others.items()})


def matches(names: Sequence[str], role: str, source: Source) -> list[int]:
    """The columns that could have this role. An exact name wins over one in another letter case."""
    named = source.named
    if named.get(role) and named[role] in names:
        return [index for index, name in enumerate(names) if name == named[role]]
    if role in named:
        candidates = [_fold(named[role])]
    else:
        taken = {_fold(name) for name in named.values()}
        candidates = [name for name in source.roles.names.get(role, (role,)) if name not in taken]
    for wanted in candidates:
        if wanted and (found := [index for index, name in enumerate(names) if _fold(name) == wanted]):
            return found
    return []


def _fold(name: str) -> str:
    return name.strip().casefold()


def roles_of(source: Source, names: Sequence[str], line: int | None) -> dict[str, int]:
    """The column of each role that has one."""
    roles = {}
    for role in [*source.roles.names, *_live_roles(source, names)]:
        found = matches(names, role, source)
        if len(found) > 1:
            problem = f"{len(found)} columns are called {brief(names[found[0]])}; rename all but the {role}"
            source.refuse(line, problem, "ambiguous")
        if found:
            roles[role], source.columns[role] = found[0], names[found[0]]
    return roles


def _live_roles(source: Source, names: Sequence[str]) -> Sequence[str]:
    """In JSON Lines, the first line decides for all."""
    exported = "unit" in source.columns if source.columns else all(matches(names, role, source) for role in LIVE)
    return LIVE if exported else ()


def require_columns(source: Source, names: Sequence[str], sample: shapes.Sample = ()) -> None:
    """The `sample` of first rows is read only to explain a refusal."""
    for role, usual in source.roles.names.items():
        if matches(names, role, source):
            continue
        if source.named.get(role):
            source.refuse(None, f"`{role}`: {unknown('column', source.named[role], names)}", "unknown-column")
        if role in source.roles.needed:
            listed = ", ".join(map(brief, names[:12])) + (", ..." if len(names) > 12 else "")
            problem = f"no column is called {' or '.join(usual)}; give `{role}` with one of {listed}"
            has_no_role = source.roles is DECISIONS and not any(
                matches(names, each, source) for each in DECISIONS.needed
            )
            if has_no_role and shapes.has_column_per_arm(sample):
                problem += f". {shapes.COLUMN_PER_ARM}"
            source.refuse(None, problem, "unknown-column")


class Header:
    """The columns of a table, which are the same in every row."""

    def __init__(
        self, source: Source, names: Sequence[str], line: int | None = None, sample: shapes.Sample = ()
    ) -> None:
        require_columns(source, names, sample)
        self.roles = roles_of(source, names, line)
        self.names: list[str] = []
        seen: set[str] = set()
        for number, name in enumerate(map(str.strip, names), 1):
            while not name or name in seen:
                name = f"{name or 'column'}_{number}"
            self.names.append(name)
            seen.add(name)
        self.others = sorted(set(range(len(names))) - set(self.roles.values()))
        source.others = [self.names[index] for index in self.others]

    def rows(self, lines: Array, columns: Sequence[Cells]) -> Rows:
        cells = {role: columns[index] for role, index in self.roles.items()}
        others = {self.names[index]: columns[index] for index in self.others}
        # A column that merely has one of these names is context like any other.
        for role, read in (("context", context.object_text), ("excluded", context.names_text)):
            if (given := cells.get(role)) is not None:
                cells[role] = each_distinct(as_text(given), read)
                used = pc.is_valid(cells[role]).to_numpy(zero_copy_only=False)
                rest = pa.array(np.arange(len(lines)), mask=used)
                others[self.names[self.roles[role]]] = given.take(rest)
        return Rows(lines, cells, others)


def gathered(source: Source, records: Iterable[tuple[int, Record]], roles: Sequence[str]) -> Iterator[Rows]:
    """Rows from a reader that goes line by line."""
    lines: list[int] = []
    rows: list[list[bytes | None]] = []
    size = 0
    for line, record in records:
        try:
            row = [None if (value := record.get(role)) is None else _text(value) for role in roles]
        except (ValueError, RecursionError):
            source.refuse(line, "holds a number that is too large, a broken \\u escape or lists nested too deeply")
        lines.append(line)
        rows.append(row)
        size += sum(map(len, filter(None, row))) + 50
        if size > 2 * BLOCK:
            yield _rows(lines, rows, roles)
            lines, rows, size = [], [], 0
    if lines:
        yield _rows(lines, rows, roles)


def _text(value: Any) -> bytes:
    if type(value) in (int, float):
        return repr(value).removesuffix(".0").encode()
    return (value if isinstance(value, str) else context.encode(value)).encode()


def _rows(lines: list[int], rows: list[list[bytes | None]], roles: Sequence[str]) -> Rows:
    columns = (pa.array(column, pa.string()) for column in zip(*rows, strict=True))
    return Rows(np.array(lines), dict(zip(roles, columns, strict=True)))
