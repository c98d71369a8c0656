"""Which names in a file stand for the same arm."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from banditlog.errors import brief
from banditlog.importing.source import Source
from banditlog.spec import limits
from banditlog.spec.reading import CONTROL
from banditlog.text import naturally, tidy, unescape_name

ZERO_WIDTH_SPACE = re.compile("[\u200b\u2060\ufeff]")
REMEDY = "if they are different arms, give `exact_names=True`"


def plain(name: str) -> str:
    """What the spellings of one arm have in common: single spaces between the words, and one Unicode form."""
    return tidy(" ".join(ZERO_WIDTH_SPACE.sub("", name).split()))


def _folded(name: str) -> str:
    """What names have in common that may be one arm or two, such as Red and red, or x² and x2."""
    return unicodedata.normalize("NFKC", name).casefold()


def need_exact_names(arms: Sequence[str]) -> bool:
    """Whether an import would change, merge or refuse any of these names."""
    return any(arm != tidy(arm) for arm in arms) or len({_folded(plain(arm)) for arm in arms}) < len(arms)


class ArmNames:
    """Gives each arm a code, which counts the arms in the order in which they appear."""

    def __init__(self, source: Source, exact: bool) -> None:
        self._source, self._exact = source, exact
        self.names: list[str] = []  # by code
        self._by_spelling: dict[str, int] = {}
        self._by_folded: dict[str, int] = {}
        self._merged: tuple[str, str] | None = None  # the first two spellings that were read as one arm

    def code(self, spelling: str, line: int | None) -> int:
        if spelling not in self._by_spelling:
            self._by_spelling[spelling] = self._add(spelling, line) if self._exact else self._match(spelling, line)
        return self._by_spelling[spelling]

    def code_of_cell(self, cell: str, line: int) -> int:
        """In CSV, an export escapes a name whose spaces or Unicode form matter, and such a name stays as it is."""
        name = unescape_name(cell) if self._source.delimiter else cell
        if not self._source.delimiter or name == tidy(name):
            return self.code(name, line)
        if name not in self._by_spelling:
            self._by_spelling[name] = self._add(name, line)
        if self.names[self._by_spelling[name]] != name:  # a list of arms had it first, and there it was tidied
            problem = f"arm {brief(name)} was exported with its own spaces or accents; give `exact_names=True`"
            self._source.refuse(line, problem, "ambiguous")
        return self._by_spelling[name]

    def find(self, spelling: str) -> int | None:
        """The code of an arm that has appeared."""
        if self._exact or spelling in self._by_spelling:
            return self._by_spelling.get(spelling)
        code = self._by_folded.get(_folded(plain(spelling)))
        return code if code is not None and plain(self.names[code]) == plain(spelling) else None

    def _match(self, spelling: str, line: int | None) -> int:
        name = tidy(spelling)
        self._check(name, line)
        folded = _folded(plain(name))
        if (code := self._by_folded.get(folded)) is None:
            self._by_folded[folded] = self._add(name, line)
            return self._by_folded[folded]
        known = self.names[code]
        if plain(known) != plain(name):
            how = "letter case" if plain(known).casefold() == plain(name).casefold() else "the style of a character"
            problem = f"arms {brief(known)} and {brief(name)} differ only in {how}"
            self._source.refuse(line, f"{problem}; spell them alike or, {REMEDY}", "ambiguous")
        if known != name:
            self.names[code] = plain(name)
        if not self._merged:
            self._merged = next(each for each, its in self._by_spelling.items() if its == code), spelling
        return code

    def _add(self, name: str, line: int | None) -> int:
        self._check(name, line)
        if len(self.names) == limits.ARMS:
            problem = f"a run may have at most {limits.ARMS:,} arms; is this the right column?"
            self._source.refuse(line, problem, "too-large")
        self.names.append(name)
        return len(self.names) - 1

    def _check(self, name: str, line: int | None) -> None:
        if not plain(name):
            self._source.refuse(line, "the arm is empty; if this is a total or a note, delete it")
        if len(name) > limits.NAME_LENGTH or CONTROL.search(name):
            self._source.refuse(line, f"arm {brief(name)} must be 1 to {limits.NAME_LENGTH} printable characters")

    def remarks(self) -> Iterator[str]:
        if self._merged:
            yield f"{' and '.join(map(brief, self._merged))} were read as one arm; {REMEDY}."
        alike: dict[str, str] = {}
        for arm in naturally(self.names):
            twin = alike.setdefault(_folded(plain(arm)).strip(" ."), arm)
            if twin != arm:
                yield f"Arms {brief(twin)} and {brief(arm)} look alike, but are counted apart."
                break
