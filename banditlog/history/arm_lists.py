"""The arms on offer and their probabilities, at a cost that follows their number and not the catalogue's."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self

import attrs
import numpy as np

from banditlog.errors import TamperedError
from banditlog.events import Array
from banditlog.spec.lineup import Lineup

Texts = Sequence[str | None]


@attrs.frozen(eq=False)
class ArmLists:
    """A table with a column for each of `arms` arms, which keeps only the cells that are not 0 or False.

    Cell k has `value[k]`, and is in line `line[k]` and column `action[k]`. Cells are in order of line, then of action,
    and those of line i are `starts[i]` up to `starts[i + 1]`.
    """

    starts: Array
    action: Array
    value: Array
    arms: int

    @classmethod
    def of_cells(cls, line: Array, action: Array, value: Array, lines: int, arms: int) -> Self:
        """From cells in any order."""
        kept = np.flatnonzero(value)
        order = kept[np.argsort((line * arms + action)[kept], kind="stable")]
        return cls(np.searchsorted(line[order], np.arange(lines + 1)), action[order], value[order], arms)

    @classmethod
    def of_table(cls, table: Array) -> Self:
        lines, arms = table.shape
        if table.all():
            return cls(arms * np.arange(lines + 1), np.tile(np.arange(arms), lines), table.ravel(), arms)
        line, action = np.nonzero(table)
        return cls(np.searchsorted(line, np.arange(lines + 1)), action, table[line, action], arms)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, lines: Array) -> Self:
        """These lines, in any order and as often as they are named."""
        lengths = self.lengths[lines]
        cells = np.repeat(self.starts[lines], lengths) + _places(lengths)
        return type(self)(np.append(0, np.cumsum(lengths)), self.action[cells], self.value[cells], self.arms)

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def line(self) -> Array:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def table(self) -> Array:
        table = np.zeros((len(self), self.arms), self.value.dtype)
        table[self.line, self.action] = self.value
        return table

    def at(self, line: Array, action: Array) -> Array:
        """`table[line, action]`, without making the table unless it is small."""
        if not len(self.action):
            return np.zeros(len(line), self.value.dtype)
        if len(self) * self.arms <= len(line):
            return self.table[line, action]
        cells, wanted = self.line * self.arms + self.action, line * self.arms + action
        nearest = np.minimum(np.searchsorted(cells, wanted), len(cells) - 1)
        return self.value[nearest] * (cells[nearest] == wanted)  # type: ignore[no-any-return]

    def by_line(self, weights: Array) -> Array:
        """`table @ weights`, for a weight of each arm."""
        return np.bincount(self.line, self.value * weights[self.action], len(self))

    def by_arm(self, weights: Array) -> Array:
        """`weights @ table`, for a weight of each line."""
        return np.bincount(self.action, self.value * weights[self.line], self.arms)


def offers_of(
    excluded: Texts | None, offered: Texts | None, rows: int, lineup: Lineup, arms: int
) -> tuple[ArmLists, Array]:
    """The distinct offers in the notes of some rows, and each row's line. Only the lineup's arms can be on offer."""
    pairs: list[tuple[str | None, str | None]] = [(None, None)]
    offer = np.zeros(rows, np.int64)
    if excluded or offered:
        by_row = list(zip(excluded or repeat(None), offered or repeat(None), strict=False))
        lines = {pair: line for line, pair in enumerate(dict.fromkeys(by_row))}
        pairs, offer = list(lines), np.fromiter(map(lines.__getitem__, by_row), np.int64, rows)
    present = len(lineup.arms)
    if present > arms:
        raise TamperedError("the run has more arms than its table of arms lists; see 'banditlog audit'")
    line, action = _actions([listed for _, listed in pairs], present)
    unlisted = np.flatnonzero([listed is None for _, listed in pairs])
    if len(unlisted):
        table = np.ones((len(unlisted), present), bool)
        if lineup.retired:
            table &= np.array([arm not in lineup.retired for arm in lineup.arms])
        table[_actions([pairs[each][0] for each in unlisted.tolist()], present)] = False
        place, left = np.nonzero(table)
        line, action = np.append(line, unlisted[place]), np.append(action, left)
    return _marked(line, action, len(pairs), arms), offer


def actions_of(texts: Texts, arms: int) -> ArmLists:
    """A line for each row's note `excluded` or `offered`, which is empty if it has none."""
    return _marked(*_actions(texts, arms), len(texts), arms)


def _marked(line: Array, action: Array, lines: int, arms: int) -> ArmLists:
    lists = ArmLists.of_cells(line, action, np.ones(len(line), bool), lines, arms)
    if ((np.diff(lists.action) == 0) & (np.diff(lists.line) == 0)).any():
        raise TamperedError("an event lists an arm twice; see 'banditlog audit'")
    return lists


def probabilities_of(texts: Texts, offered: Texts | None, arms: int) -> ArmLists:
    """A line for each row's note `probabilities`, which is empty if it has none."""
    malformed = TamperedError("an event's probabilities are not one from 0 to 1 for each arm; see 'banditlog audit'")
    lengths, value = _numbers(texts, {int, float}, malformed)
    line, action = np.repeat(np.arange(len(texts)), lengths), _places(lengths)
    if offered:
        paired = [None if text is None else listed for text, listed in zip(texts, offered, strict=True)]
        is_aligned = np.array([listed is not None for listed in paired])[line]
        listed_line, listed_action = _actions(paired, arms)
        if not np.array_equal(listed_line, line[is_aligned]):
            raise malformed
        action[is_aligned] = listed_action
    if not ((value >= 0) & (value <= 1) & (action < arms)).all():
        raise malformed
    return ArmLists.of_cells(line, action, value, len(texts), arms)


def _actions(texts: Texts, arms: int) -> tuple[Array, Array]:
    """The position of its text, and the action, for each item of some notes `excluded` or `offered`."""
    malformed = TamperedError("an event offers or excludes arms that its run does not have; see 'banditlog audit'")
    lengths, action = _numbers(texts, {int}, malformed)
    if not ((action >= 0) & (action < arms)).all():
        raise malformed
    return np.repeat(np.arange(len(texts)), lengths), action.astype(np.int64)


def _numbers(texts: Texts, types: set[type], malformed: TamperedError) -> tuple[Array, Array]:
    """The length of each JSON list, and their items end to end."""
    with suppress(ValueError, TypeError, OverflowError, RecursionError):
        given = ["[]" if text is None else text for text in texts]
        lists: list[Any] = json.loads(f"[{','.join(given)}]")
        items = list(chain.from_iterable(lists))
        is_one_each = len(lists) == len(given) and all(text[:1] == "[" and text[-1:] == "]" for text in given)
        if is_one_each and set(map(type, lists)) <= {list} and set(map(type, items)) <= types:
            return np.fromiter(map(len, lists), np.int64, len(lists)), np.array(items, float)
    raise malformed


def _places(lengths: Array) -> Array:
    """For lists of these lengths end to end, each item's place in its own."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)  # type: ignore[no-any-return]
