"""What a row says of other arms than the chosen one: which were on offer or excluded, and their probabilities."""

import json
import math
import re
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from banditlog.errors import brief
from banditlog.events import Array
from banditlog.importing import context
from banditlog.importing.arm_names import ArmNames
from banditlog.importing.cells import Cells, as_text, trimmed
from banditlog.importing.columns import Column
from banditlog.importing.missed_trials import MARKS
from banditlog.importing.roles import CHANCE, OFFER
from banditlog.importing.rows import Rows, Spool
from banditlog.importing.source import Source

ROUNDING = 0.0051  # of a probability that is written with two decimals
SUM_ROUNDING = 0.025  # of all arms' probabilities together


class Offers:
    """Gives the stage's columns "offered" and "excluded", as JSON lists of codes, and "probabilities", as JSON
    lists of pairs of a code and its probability."""

    def __init__(self, source: Source, batches: Spool, arm_names: ArmNames) -> None:
        self._source, self._arm_names = source, arm_names
        self._offer_roles = [role for role in source.columns if role.startswith(OFFER)] or ["_offered"]
        chance_roles = [role for role in source.columns if role.startswith(CHANCE)]
        self._chances = {role.removeprefix(CHANCE): Column(source, batches, role) for role in chance_roles}
        self._line = 0  # that is being read
        self._codes_in = lru_cache(maxsize=256)(self._listed)

    def columns(self, rows: Rows, codes: Array, propensities: Array) -> dict[str, Any]:
        """Also "propensity", where the probabilities tell it."""
        columns: dict[str, Any] = {}
        if "excluded" in rows.cells:
            columns["excluded"] = self._lists(rows, ["excluded"], codes)
        if any(role in rows.cells for role in self._offer_roles):
            columns["offered"] = self._lists(rows, self._offer_roles, codes)
        if self._chances or "_probabilities" in rows.cells:
            columns |= self._probabilities(rows, codes, propensities)
        return columns

    def _lists(self, rows: Rows, roles: list[str], codes: Array) -> Cells:
        lists: list[str | None] = []
        cells = zip(*(trimmed(as_text(rows[role])).to_pylist() for role in roles), strict=True)
        for self._line, code, texts in zip(rows.lines.tolist(), codes.tolist(), cells, strict=True):
            listed, text = self._codes_in(texts)
            if roles == ["excluded"] and code in listed:
                self._source.refuse(self._line, "the chosen arm is among the excluded ones")
            if roles != ["excluded"] and listed and code >= 0 and code not in listed:
                chosen = brief(self._arm_names.names[code])
                self._source.refuse(self._line, f"the chosen arm, {chosen}, is not among those on offer")
            lists.append(text)
        return pa.array(lists, pa.string())

    def _listed(self, cells: tuple[str | None, ...]) -> tuple[set[int], str | None]:
        """The arms in some cells of a row. A lone cell is a list, and each of several is one name."""
        names = [cell for cell in cells if cell and (cell.lower() not in MARKS or self._is_arm(cell))]
        if len(cells) == 1 and names and not self._is_arm(names[0]):
            names = _names_in(names[0])
        codes = {self._arm_names.code(self._source, name, self._line) for name in names}
        return codes, context.encode(sorted(codes)) if codes else None

    def _is_arm(self, name: str) -> bool:
        return self._arm_names.find(name) is not None

    def _probabilities(self, rows: Rows, codes: Array, given: Array) -> dict[str, Any]:
        if self._chances:
            values = np.array([column.values(rows) for column in self._chances.values()]).T.tolist()
            tables = [dict(zip(self._chances, row, strict=True)) for row in values]
        else:
            texts = trimmed(as_text(rows["_probabilities"])).to_pylist()
            tables = [context.parsed(text or "{}")[0] for text in texts]
        pairs = list(map(self._pairs, rows.lines.tolist(), tables))
        chosen = np.array([each.get(code, 0.0) if each else np.nan for each, code in zip(pairs, codes, strict=True)])
        refuse = self._source.refuse_first
        refuse(rows.lines, (chosen == 0) & (codes >= 0), "the probabilities give the chosen arm no chance")
        refuse(rows.lines, abs(chosen - given) > ROUNDING, "propensity {} is not the chosen arm's probability", given)
        texts = [context.encode(list(each.items())) if each else None for each in pairs]
        return {"probabilities": pa.array(texts, pa.string()), "propensity": np.where(np.isnan(chosen), given, chosen)}

    def _pairs(self, line: int, table: Any) -> dict[int, float]:
        """Each arm's probability by its code. An empty cell beside others is 0."""
        if not isinstance(table, dict) or not all(type(value) in (int, float) for value in table.values()):
            self._source.refuse(line, "_probabilities must be a JSON object with a number for each arm")
        pairs = {self._arm_names.code(self._source, name, line): value for name, value in table.items()}
        pairs = {code: value for code, value in pairs.items() if value == value}
        if not all(0 <= value <= 1 for value in pairs.values()):
            self._source.refuse(line, "the probability of each arm must be from 0 to 1")
        if pairs and abs((total := math.fsum(pairs.values())) - 1) > SUM_ROUNDING + _roughness(pairs):
            self._source.refuse(line, f"the probabilities of the arms add up to {total:.6g}, not to 1")
        return pairs


def _roughness(pairs: dict[int, float]) -> float:
    """What rounding to two decimals can do to the sum."""
    return 0.005 * sum(value > 0 and round(value, 2) == value for value in pairs.values())


def _names_in(cell: str) -> list[str]:
    """A list in JSON, as Python prints it, or with commas, semicolons or bars between the names."""
    value = context.parsed(cell)[0]
    if isinstance(value, list):
        return [each if isinstance(each, str) else json.dumps(each).removesuffix(".0") for each in value]
    names = (name.strip().strip("'\"") for name in re.split("[,;|]", cell.strip("[]{}()")))
    return list(filter(None, names))
