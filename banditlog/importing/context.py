"""Turning the columns that have no role into one JSON object a row."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from banditlog.importing import numerals
from banditlog.importing.cells import NOTHING, Cells, as_text, each_distinct, joined, replaced
from banditlog.text import tidy

encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
decode = json.JSONDecoder(parse_constant=lambda word: None if word == "NaN" else word).decode

# What JSON calls a number and a double can hold, so that 007 and +44 stay text.
NUMBER = r"^-?(0|[1-9]\d{0,99})(\.\d+)?([eE](-\d{1,3}|\+?\d{1,2}|\+[01]\d\d))?$"
TRUTHS = pa.array(["true", "false"])


def _parsed(text: str) -> tuple[Any, str | None]:
    try:
        value = decode(text)
        return value, encode(value)
    except (ValueError, RecursionError):
        return None, None


def object_text(text: str) -> str | None:
    """The text in compact form, if it is a JSON object."""
    value, compact = _parsed(text)
    return compact if isinstance(value, dict) else None


def names_text(text: str) -> str | None:
    """The text in compact form, if it is a JSON list of names."""
    value, compact = _parsed(text)
    return compact if is_names(value) else None


def is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def quoted(cells: Cells, spell: Callable[[str], str] = encode) -> Cells:
    return replaced(cells, r"[^ !#-\[\]-~]", spell, joined('"', cells, '"'))


def typed_values(cells: Cells) -> Cells:
    """The JSON of each cell of a column that has a type."""
    kind, text = cells.type, as_text(cells)
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_finite(cells.cast(pa.float64())), text, quoted(text))
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        return text
    return each_distinct(text, lambda each: _parsed(each)[1]) if pa.types.is_nested(kind) else quoted(text)


class TextColumn:
    """A column of a CSV file. It holds numbers, or true and false, only if all of its cells do."""

    def __init__(self, decimal: str | None, delimiter: str | None) -> None:
        # The kinds that the column may still be of, best first: a decimal mark, JSON's own numbers, or true and false.
        if decimal:
            self.kinds = [decimal, "plain", "truth"]
        elif delimiter == ";":
            self.kinds = ["plain", ",", "truth"]
        else:
            self.kinds = ["plain", "truth"]

    def see(self, cells: Cells) -> None:
        if self.kinds:
            distinct = numerals.present(cells.unique()).drop_null()
            self.kinds = [kind for kind in self.kinds if _fits(distinct, kind)]

    def values(self, cells: Cells) -> Cells:
        """The JSON of each cell, once all have been seen."""
        if not self.kinds:
            return quoted(cells, lambda text: encode(tidy(text)))
        coded = cells.dictionary_encode()
        kind = "plain" if self.kinds[:2] == [".", "plain"] else self.kinds[0]  # the same result, for less work
        return _spelled(numerals.present(coded.dictionary), kind).take(coded.indices)


def _spelled(cells: Cells, kind: str) -> Cells:
    if kind in numerals.MARKS:
        return pc.replace_substring_regex(numerals.plain(cells, kind), r"^(-?)\.", r"\10.")
    return pc.utf8_lower(cells) if kind == "truth" else cells


def _fits(cells: Cells, kind: str) -> bool:
    if kind == "." and _fits(cells, "plain"):
        return True
    spelled = _spelled(cells, kind)
    fitting = pc.is_in(spelled, TRUTHS) if kind == "truth" else pc.match_substring_regex(spelled, NUMBER)
    return bool(fitting.true_count == len(cells))


def objects(given: Cells | None, values: Mapping[str, Cells]) -> Cells | None:
    """The members of the `given` objects, then each value that is not null. A row with neither is null."""
    members = [joined(f",{encode(name)}:", cells) for name, cells in values.items() if cells.null_count < len(cells)]
    if not members:
        return given
    if given is not None:
        inner = pc.utf8_slice_codeunits(given, 1, -1)
        members.insert(0, pc.if_else(pc.equal(inner, ""), NOTHING, joined(",", inner)))
    inner = pc.utf8_ltrim(pc.binary_join_element_wise(*members, "", null_handling="replace"), ",")
    return pc.if_else(pc.equal(inner, ""), NOTHING if given is None else given, joined("{", inner, "}"))
