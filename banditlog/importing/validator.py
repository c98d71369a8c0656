"""The first pass of an import: check every row, keep it in the spool, and learn what only the whole file can tell."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa

from banditlog.errors import brief
from banditlog.events import Array
from banditlog.importing import context
from banditlog.importing.arm_names import ArmNames
from banditlog.importing.cells import Cells, as_text, flags, trimmed
from banditlog.importing.column_parser import TOTAL, ColumnParser, names_in, unfit
from banditlog.importing.formats import Reader
from banditlog.importing.kept_context import KeptContext
from banditlog.importing.live_columns import LiveColumns
from banditlog.importing.missed_trials import MissedTrials
from banditlog.importing.options import Settings
from banditlog.importing.rows import Rows
from banditlog.importing.source import Source
from banditlog.importing.spool import Spool, ahead
from banditlog.spec import limits

ROUNDING = 1e-6  # by which a propensity in single precision may exceed 1


class RowValidator:
    """The spool's columns are "line", those of the roles, and each other column's name after a dot."""

    def __init__(self, source: Source, reader: Reader, settings: Settings, spool: Spool) -> None:
        self.source, self.reader, self.settings, self.spool = source, reader, settings, spool
        self.parsers = {
            role: ColumnParser(source, reader, role, settings.decimal, settings.dates)
            for role in ("reward", "propensity", "time")
        }
        self.live_columns = LiveColumns(source, reader, settings)
        self.arm_names = ArmNames(source, settings.exact_names)
        self.missed_trials = MissedTrials(source, reader, settings)
        self.kept_context = KeptContext(settings.context)
        self.pulls = np.zeros(limits.ARMS, int)  # by code
        self.texts: dict[str, context.TextColumn] = {}
        self.count = 0  # of the rows
        self.rows_with_offers = 0  # the rows that list the arms on offer
        self.offers = 0  # the lengths of those lists, summed
        self.missing = dict.fromkeys(self.parsers, 0)  # empty cells, by role
        self.ones = self.zeros = 0  # how many rewards are 1, and how many 0
        self.total = 0.0  # of the rewards
        self.last_reward, self.last_code, self.last_line = 0.0, 0, 0
        self.earliest, self.latest = math.inf, -math.inf
        self.ordered = True  # by time
        self.first_untimed_line = 0
        self.steps_count_rows = True  # the column "step" numbers the rows from 0, and so says nothing more
        self.keys_are_valid = True
        for rows in ahead(reader(source)):
            chosen = self.missed_trials.left_out_of(rows)
            if len(chosen.lines):
                self._add(self.kept_context.of(chosen))
            settings.progress(self.count, 0)
        if "unit" in source.columns and self.steps_count_rows and "time" not in source.named:
            self.ordered = True  # a live run's steps are its order, even where its clock went back

    def _add(self, rows: Rows) -> None:
        values = {role: self._values(rows, role) for role in self.parsers}
        codes = self._codes(rows)
        columns: dict[str, Any] = {
            "line": rows.lines,
            "arm": codes,
            "reward": self._rewards(rows, values["reward"]),
            "propensity": self._propensities(rows, values["propensity"], codes),
        }
        texts = {role: trimmed(as_text(rows.cells[role])) for role in ("step", "time") if role in rows.cells}
        if "time" in rows.cells:
            columns["time"] = self._times(rows, values["time"])
            if self.dated:
                texts["time"] = pa.nulls(len(codes), pa.string())
        self.steps_count_rows = self.steps_count_rows and "step" in texts and self._counts(texts["step"])
        if "key" in rows.cells:
            columns["key"] = names_in(self.source, rows.cells["key"])
            self.keys_are_valid &= not unfit(columns["key"]).any()
        if "unit" in rows.cells:
            columns |= self.live_columns.notes(rows)
        for role in {"excluded", "offered"} & set(rows.cells):
            self._check_lists(rows, role, codes)
        columns |= {role: rows.cells[role] for role in ("excluded", "offered", "context") if role in rows.cells}
        columns |= {f"{role} text": self._track_text(f"{role} text", cells) for role, cells in texts.items()}
        for name, cells in rows.others.items():
            if self.source.delimiter:
                columns[f".{name}"] = self._track_text(f".{name}", cells)
            else:
                columns[f".{name}"] = context.typed_values(cells)
        self.spool.add(pa.table(columns))
        self.count += len(codes)
        self.last_code, self.last_line = codes[-1], rows.lines[-1]

    @property
    def dated(self) -> bool:
        """Whether the times are dates, as against plain numbers."""
        return self.parsers["time"].ways[0].isalpha()

    @property
    def unrewarded(self) -> int:
        """How many rows have no reward, and get no default."""
        return self.missing["reward"] if self.settings.default_reward is None else 0

    def _values(self, rows: Rows, role: str) -> Array:
        values = self.parsers[role].read(rows) if role in rows.cells else np.full(len(rows.lines), np.nan)
        self.missing[role] += int(np.isnan(values).sum())
        return values

    def _refuse_first(self, rows: Rows, wrong: Array, values: Array, problem: str) -> None:
        if wrong.any():
            self.source.refuse(rows.lines[wrong.argmax()], problem.format(f"{values[wrong.argmax()]:.15g}"))

    def _codes(self, rows: Rows) -> Array:
        coded = rows.coded_arms
        indices, names = np.asarray(coded.indices), coded.dictionary.to_pylist()
        lines = np.zeros(len(names), int)
        lines[indices[::-1]] = rows.lines[::-1]  # backwards, so that each name is left with its first line
        codes: Array = np.array(list(map(self.arm_names.code_of_cell, names, lines.tolist())), np.uint16)[indices]
        self.pulls += np.bincount(codes, minlength=limits.ARMS)
        return codes

    def _rewards(self, rows: Rows, rewards: Array) -> Array:
        if self.settings.default_reward is not None:
            rewards = np.where(np.isnan(rewards), self.settings.default_reward, rewards)
        low, high = self.settings.reward_range or (-limits.MAGNITUDE, limits.MAGNITUDE)
        self._refuse_first(
            rows, (rewards < low) | (rewards > high), rewards, f"reward {{}} is outside {low:g} to {high:g}"
        )
        self.ones += int((rewards == 1).sum())
        self.zeros += int((rewards == 0).sum())
        self.total += float(np.nansum(rewards))
        self.last_reward = rewards[-1]
        return rewards

    def _propensities(self, rows: Rows, given: Array, codes: Array) -> Array:
        outside = (given < 0) | (given > 1 + ROUNDING)
        self._refuse_first(rows, outside, given, "propensity {} is not a probability from 0 to 1")
        chosen = np.minimum(given, 1)
        problem = "propensity {} gives the chosen arm no chance"
        if (arm := self.settings.propensity_of) is None:
            problem += "; if the column is the probability of one arm of two, name it with `propensity_of`"
        else:
            chosen = np.where(codes == self.arm_names.find(arm), chosen, 1 - chosen)
        self._refuse_first(rows, chosen == 0, given, problem)
        return chosen

    def _times(self, rows: Rows, times: Array) -> Array:
        absent = np.isnan(times)
        if not self.first_untimed_line and absent.any():
            self.first_untimed_line = rows.lines[absent.argmax()]
        if len(known := times[~absent]):
            self.ordered &= bool(known[0] >= self.latest and (known[1:] >= known[:-1]).all())
            self.earliest, self.latest = min(self.earliest, known.min()), max(self.latest, known.max())
        return times

    def _counts(self, steps: Cells) -> bool:
        expected = pa.array(np.arange(self.count, self.count + len(steps))).cast(pa.string())
        return bool(steps.equals(expected))

    def _check_lists(self, rows: Rows, role: str, codes: Array) -> None:
        """Learn the arms that were listed but perhaps never chosen."""
        coded = rows.cells[role].dictionary_encode()
        listed = flags(coded.is_valid())
        indices, lines = np.asarray(coded.indices.drop_null()), rows.lines[listed].tolist()
        lists = [json.loads(text) for text in coded.dictionary.to_pylist()]
        firsts = np.unique(indices, return_index=True)[1]
        sets = [
            {self.arm_names.code(name, lines[row]) for name in names} for names, row in zip(lists, firsts, strict=True)
        ]
        if role == "offered":
            self.rows_with_offers += len(indices)
            self.offers += sum(len(sets[index]) for index in indices)
            return
        for index, code, line in zip(indices.tolist(), codes[listed].tolist(), lines, strict=True):
            if code in sets[index]:
                self.source.refuse(line, "the chosen arm is among the excluded ones")

    def _track_text(self, name: str, cells: Cells) -> Cells:
        if name not in self.texts:
            self.texts[name] = context.TextColumn(self.settings.decimal or self.source.decimal, self.source.delimiter)
        self.texts[name].see(cells)
        return cells

    def check_last_row(self) -> None:
        """Refuse a table that ends in its totals: an arm that is new there, and named like a total or paid the sum."""
        name = self.arm_names.names[self.last_code]
        declared = self.last_code in map(self.arm_names.find, self.settings.arms)
        if self.pulls[self.last_code] > 1 or self.steps_count_rows or declared or self.count == 1:
            return
        rest = self.total - self.last_reward
        paid = self.count - self.zeros - self.unrewarded
        summed = bool(self.source.delimiter) and paid > 3 and math.isclose(self.last_reward, rest, rel_tol=1e-6)
        # "All" is what pandas calls its margins, but may be an arm too: then it is paid like one.
        ordinary = name.casefold() == "all" and self.last_reward in (0, 1) and self.last_reward != rest
        if summed or (TOTAL.fullmatch(name) and not ordinary):
            problem = f"{brief(name)} looks like a totals row; delete it or, if it is an arm, name it with `arms`"
            self.source.refuse(self.last_line, problem, "ambiguous")
