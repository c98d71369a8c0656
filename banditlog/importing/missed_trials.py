"""Rows in which no arm was chosen, as when a participant did not answer in time."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from banditlog.errors import brief
from banditlog.events import Array
from banditlog.importing import numerals
from banditlog.importing.formats import VOWPAL, Reader
from banditlog.importing.options import Settings
from banditlog.importing.rows import Rows
from banditlog.importing.source import Source

MISSED = "without a chosen arm"  # in the account
MARKS = frozenset(numerals.MISSING.to_pylist())  # such as NA, which may also be the name of an arm


class MissedTrials:
    """A missed trial has an empty arm or a mark, no propensity, and no reward other than 0."""

    def __init__(self, source: Source, reader: Reader, settings: Settings) -> None:
        self._source, self._reader, self._settings = source, reader, settings
        self._declared = {arm.strip() for arm in settings.arms}
        self._left_out: set[str] = set()  # the marks that were taken for missed trials
        self._doubtful: set[str] = set()  # and those that stay arms, though they never earned anything

    def left_out_of(self, rows: Rows) -> Rows:
        """The rows without the missed trials, which are counted in the account."""
        names = _names(rows)
        marks = {name for name in names if self._is_mark(name)}
        marks = marks & self._marks_of_missed_trials if marks else marks
        if self._source.format in VOWPAL or not (marks or "" in names):
            return rows
        self._left_out |= marks
        missed = _rows_of(rows, marks | {""}) & ~_shows_a_choice(rows)
        self._source.account[MISSED] += int(missed.sum())
        return rows.where(~missed)

    def _is_mark(self, name: str) -> bool:
        if name.lower() not in MARKS or name in self._declared:
            return False
        is_export = {"step", "propensity"} <= self._source.columns.keys() and not self._source.others
        return not is_export and self._source.format not in VOWPAL

    @cached_property
    def _marks_of_missed_trials(self) -> set[str]:
        """Those that never show a choice, and lack a reward somewhere. Only the whole file can tell."""
        seen, chosen, unrewarded = set(), set(), set()
        for rows in self._reader(self._source.again()):
            for mark in set(filter(self._is_mark, _names(rows))):
                own = rows.where(_rows_of(rows, {mark}))
                seen.add(mark)
                if _shows_a_choice(own).any():
                    chosen.add(mark)
                if self._settings.default_reward is None and _is_missing(own, "reward").any():
                    unrewarded.add(mark)
        self._doubtful = seen - chosen - unrewarded
        return unrewarded - chosen

    def remarks(self) -> Iterator[str]:
        if self._left_out:
            mark = brief(min(self._left_out))
            yield f"Rows with {mark} for an arm were left out as missed trials; if it is an arm, name it with `arms`."
        if self._doubtful:
            mark = brief(min(self._doubtful))
            yield f"{mark} was read as an arm, and never earned anything; if it marks missed trials, empty those cells."


def _names(rows: Rows) -> list[str]:
    return [name.strip() for name in rows.coded_arms.dictionary.to_pylist()]


def _rows_of(rows: Rows, names: set[str]) -> Array:
    wanted = np.array([name in names for name in _names(rows)])
    return wanted.take(np.asarray(rows.coded_arms.indices))


def _is_missing(rows: Rows, role: str) -> Array:
    if role not in rows.cells:
        return np.ones(len(rows.lines), bool)
    return np.asarray(np.isnan(numerals.readings(rows.cells[role], ["."])["."]))


def _shows_a_choice(rows: Rows) -> Array:
    readings = numerals.readings(rows.cells["reward"], numerals.MARKS)
    unpaid = np.isnan(readings["."]) | (readings["."] == 0) | (readings[","] == 0)
    return np.asarray(~unpaid | ~_is_missing(rows, "propensity"))
