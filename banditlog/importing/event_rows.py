"""Telling a log in which a click is a second row with its decision's key from one whose keys merely repeat."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from banditlog.events import Array
from banditlog.importing.formats import VOWPAL
from banditlog.importing.spool import Table, in_order
from banditlog.importing.validator import RowValidator

EVENT_COLUMN = re.compile(r"event[ _]?(type|name|kind)?", re.I)
NEARLY_ALL = 0.9  # a real log has some clicks whose decisions it lacks, and some rows twice


class Groups(NamedTuple):
    """For each pair of a key and an arm: how many rows have a reward, how many have none, and a line with one."""

    paid: Array
    unpaid: Array
    line: Array


def refuse_event_rows(validator: RowValidator) -> None:
    """Refuse if rewards come beside a row without one, and that is why keys repeat, or a column names the events."""
    if validator.source.format in VOWPAL:
        return
    paid = beside_unpaid = repeated = one_decision = 0
    lines = []
    for groups in _groups(validator):
        both = (groups.paid > 0) & (groups.unpaid > 0)
        paid += groups.paid.sum()
        beside_unpaid += groups.paid[both].sum()
        repeated += (groups.paid + groups.unpaid > 1).sum()
        one_decision += (both & (groups.unpaid == 1)).sum()
        if both.any():
            lines.append(int(groups.line[both].min()))
    if not lines or beside_unpaid < NEARLY_ALL * paid:
        return
    if one_decision >= NEARLY_ALL * repeated or any(map(EVENT_COLUMN.fullmatch, validator.source.others)):
        remedy = 'put each reward in its decision\'s row or, if every row is a decision, give `key=""`'
        validator.source.refuse(min(lines), f"looks like the reward of another row with its key; {remedy}", "ambiguous")


def _groups(validator: RowValidator) -> Iterator[Groups]:
    """Sorting keeps memory flat. The last group of a table waits, because it may go on in the next."""

    def hashed(table: Table) -> Table:
        table = table.filter(table["key"].is_valid())
        pairs = zip(table["key"].to_pylist(), table["arm"].to_pylist(), strict=True)
        rewards = np.asarray(table["reward"])
        paid = ~np.isnan(rewards) & (rewards != (validator.settings.default_reward or 0))
        hashes = np.fromiter(map(hash, pairs), np.int64, len(table))
        return pa.table({"hash": hashes, "line": table["line"], "paid": paid * 1, "unpaid": ~paid * 1})

    waiting: list[Table] = []
    for table in filter(len, in_order(map(hashed, validator.spool), "hash")):
        summed = _summed(pa.concat_tables([*waiting, table]))
        yield _as_groups(summed[:-1])
        waiting = [summed[-1:]]
    yield from map(_as_groups, waiting)


def _summed(table: Table) -> Table:
    hashes, lines, paid, unpaid = (np.asarray(column) for column in table.columns)
    starts = np.unique(hashes, return_index=True)[1]
    return pa.table(
        {
            "hash": hashes[starts],
            "line": np.maximum.reduceat(np.where(paid > 0, lines, 0), starts),
            "paid": np.add.reduceat(paid, starts),
            "unpaid": np.add.reduceat(unpaid, starts),
        }
    )


def _as_groups(table: Table) -> Groups:
    return Groups(*(np.asarray(table[name]) for name in Groups._fields))
