"""Users' text on its way out: in a spreadsheet, on a screen, and in a sorted list."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

# A spreadsheet may evaluate a cell that starts with a tab or a carriage return, or with a sign after any spaces.
# A plain number such as -2 is harmless.
FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)\s*[=+\-@]|[\t\r]")
# Control characters, line separators, marks that reorder text, and halves of surrogate pairs.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# How a message names an option, such as `reward_range` or `default_reward=0`.
OPTION = r"`\w+(?:=[^`]+)?`"


def escape_formula(text: str) -> str:
    """A CSV cell, with a leading apostrophe if a spreadsheet would otherwise evaluate it."""
    return "'" + text if FORMULA.match(text) else text


def escape_name(name: str) -> str:
    """Like `escape_formula`, but `unescape_name` gives the exact name back.

    So the apostrophe also goes before a name that an import would tidy, and before one that looks escaped already.
    """
    return "'" + name if _needs_apostrophe(name) else name


def unescape_name(cell: str) -> str:
    """The name in a CSV cell: exactly as it was if `escape_name` escaped it, and otherwise tidied."""
    if cell.startswith("'") and _needs_apostrophe(cell[1:]):
        return cell[1:]
    return tidy(cell)


def _needs_apostrophe(name: str) -> bool:
    bare = name.lstrip("'")
    return bool(FORMULA.match(bare)) or bare != tidy(bare)


def tidy(text: str) -> str:
    """Without the spaces around it, and with its accents in one Unicode form."""
    return unicodedata.normalize("NFC", text.strip())


def printable(text: str, keep: str = "") -> str:
    """Spell out, as Python escapes, the characters that could hide or reorder text, except those in `keep`."""

    def spelled(match: re.Match[str]) -> str:
        return match[0] if match[0] in keep else ascii(match[0])[1:-1]

    return UNPRINTABLE.sub(spelled, text)


def natural_key(name: str) -> tuple[Any, ...]:
    """A sort key that puts numbers first, -1 before 0.25 before 0.5, and then arm2 before arm10.

    This order numbers the arms of an import, so any change to it changes the digests of imports.
    """
    if re.fullmatch(r"-?\d+(\.\d+)?", name, re.ASCII):
        return 0, float(name), name
    parts = re.split(r"([0-9]+)", name.casefold())  # text and digits by turns
    return 1, [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def naturally(names: Iterable[str]) -> list[str]:
    """The names in the order of `natural_key`."""
    return sorted(names, key=natural_key)


def split_at_options(message: str) -> list[str]:
    """A message in parts, of which every second one is an option that it names, without the backticks."""
    parts = re.split(f"({OPTION})", message)
    return [part.strip("`") if index % 2 else part for index, part in enumerate(parts)]


def either(words: Iterable[str]) -> str:
    """Alternatives in a sentence: "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last
