"""The `context` option, which keeps only some columns as context."""

from collections.abc import Sequence

from banditlog.errors import unknown
from banditlog.importing import context
from banditlog.importing.cells import each_distinct
from banditlog.importing.rows import Rows
from banditlog.importing.source import Source

ALWAYS = ("_weight", "_override")  # without these, estimates would change


class KeptContext:
    """`names` are columns, or members of the JSON objects that rows bring as their context. None keeps all."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self._names = names
        self._folded = set(map(_fold, names or ()))
        self._seen: set[str] = set()

    def names(self, name: str) -> bool:
        return _fold(name) in self._folded

    def keeps(self, name: str) -> bool:
        return self._names is None or name in ALWAYS or self.names(name)

    def of(self, rows: Rows) -> Rows:
        if self._names is None:
            return rows
        self._seen.update(rows.others)
        cells = dict(rows.cells)
        keeps_whole_column = self.names("context") and any(_fold(name) == "context" for name in rows.others)
        if "context" in cells and not keeps_whole_column:
            cells["context"] = each_distinct(cells["context"], self._members)
        return Rows(rows.lines, cells, {name: each for name, each in rows.others.items() if self.keeps(name)})

    def _members(self, text: str) -> str | None:
        members = context.decode(text)
        self._seen.update(members)
        kept = {name: value for name, value in members.items() if self.keeps(name)}
        if len(kept) == len(members):
            return text
        return context.encode(kept) if kept else None

    def check_names(self, source: Source) -> None:
        """Refuse a name that no row had."""
        known = sorted({*self._seen, *source.others, *source.columns.values()})
        folded = set(map(_fold, known))
        for name in self._names or ():
            if _fold(name) not in folded:
                source.refuse(None, f"`context`: {unknown('column', name, known)}", "unknown-column")


def _fold(name: str) -> str:
    return name.strip().casefold()
