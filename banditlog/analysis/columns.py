"""Which context columns of an import go with the chosen arm, and whether the logger may have read them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from banditlog.analysis.disorder import arm_changes, uneven_columns
from banditlog.errors import brief
from banditlog.events import Array
from banditlog.history.column_checks import COLUMNS, OPENING, SAMPLED, WINDOWS, ColumnCheck, are_dates
from banditlog.history.contexts import Contexts
from banditlog.history.decisions import read_decisions
from banditlog.history.groups import Grouping
from banditlog.history.sizes import has_totals
from banditlog.stats.alarms import FALSE_ALARMS
from banditlog.stats.blocks import Blocks
from banditlog.stats.confounding import ConfoundingTest
from banditlog.stats.dependence import DependenceTest
from banditlog.stats.shares import shares_differ
from banditlog.store import stored_specs, times
from banditlog.store.connection import Store
from banditlog.store.runs import Run

THOROUGH = 4  # a thorough look reads at least one row in so many
MOST_TOTALS = 100_000  # rows of totals that are read
PROPENSITY_SLACK = 0.2  # by which the mean of one over a propensity may miss the number of arms, relatively
LEAST_FAILURES = 0.2  # of the decisions, if they alone are to show that a column follows from the arm


class Columns(NamedTuple):
    """A column that goes with the arm and is not explained by it or by the reward, and one that is.

    `dates` is the first column that holds dates.
    """

    confounder: str | None = None
    of_the_arm: str | None = None
    dates: str | None = None

    @property
    def doubt(self) -> str | None:
        """A clause."""
        if self.confounder is None:
            return None
        return (
            f"the chosen arm goes with context column {brief(self.confounder)}, so the logger may have read it (if "
            "it came after the choice, as a click does, leave it out of `context`, or import the split, such as "
            "`propensity=0.5`; if it is the propensity, give it as `propensity`; if it is a date, import it as `time`; "
            "if it was known before, split by it with `by`)"
        )

    @property
    def notes(self) -> list[str]:
        if self.of_the_arm is None:
            return []
        return [
            f"Context column {brief(self.of_the_arm)} is taken to follow from the choice, and not to have led to it."
        ]


class Excerpt(NamedTuple):
    """Some rows that have a reward, which for a row of totals is the mean."""

    action: Array
    reward: Array
    propensity: Array
    decisions: Array
    time: Array
    tables: Array  # the contexts, parsed

    def rows(self, positions: Array) -> "Excerpt":
        return Excerpt._make(column[positions] for column in self)


def columns_of(
    store: Store, run: Run, arms: int, by: str | None, thorough: bool = False, read: Sequence[str] = ()
) -> dict[str | None, Columns]:
    """By group, from a sample of the rows. A group that the sample lacks has no findings.

    The columns that a policy will `read` are passed over, and so are those that go with the arm only through them.
    """
    grouping, is_totals = Grouping(by, arms), has_totals(store, run)
    checks: dict[str | None, ColumnCheck] = defaultdict(lambda: ColumnCheck(arms))
    windows = max(WINDOWS, run.pulls // (THOROUGH * SAMPLED)) if thorough and not is_totals else WINDOWS
    is_timed, skipped = times.has_times(store, run.run), 1
    if not is_timed and not is_totals and _opens_sorted(store, run):  # windows would have other days of each arm
        windows = max(WINDOWS, -(-run.pulls // SAMPLED))
        skipped = windows // WINDOWS
    excerpts = defaultdict(list)
    for number, (excerpt, contexts) in enumerate(_excerpts(store, run, is_totals, windows)):
        for label, rows in grouping.split(contexts):
            own = excerpt.rows(rows)
            excerpts[label].append(own.rows(np.arange(0, len(rows), windows // WINDOWS)))  # so memory stays flat
            if is_totals or number % skipped:
                continue
            # The better arm goes with whatever follows from a success, so successes and failures are tested apart.
            for alike in (own.reward > 0, own.reward <= 0):
                if alike.any():
                    checks[label].add(own.action[alike], contexts[rows[alike]])
    found: dict[str | None, Columns] = defaultdict(Columns)
    for label, parts in excerpts.items():
        whole = Excerpt._make(map(np.concatenate, zip(*parts, strict=True)))
        suspects = checks[label].suspects()
        if is_totals:
            suspects = _uneven_in_totals(whole, is_cut_short=run.pulls > MOST_TOTALS)
        suspects = _beside(read, suspects, whole, is_totals)
        if not is_totals and not is_timed:
            values = {name: [table.get(name) for table in whole.tables] for name in _names(whole)}
            suspects += [name for name in uneven_columns(whole.action, whole.reward, values) if name not in read]
        if is_totals and not is_timed:
            suspects = _varying_in_rounds(
                suspects, whole, Blocks(arms, True, stored_specs.spec_of(store, run).reward_range)
            )
        found[label] = _sorted_out(suspects, whole)._replace(dates=_column_of_dates(whole))
    return found


def _opens_sorted(store: Store, run: Run) -> bool:
    opening = next(read_decisions(store, run, 0, OPENING, brief=True), None)
    return opening is not None and arm_changes(opening.column("action").astype(int)).opens_sorted


def _names(rows: Excerpt) -> list[str]:
    return [name for name in dict.fromkeys(chain.from_iterable(rows.tables)) if not name.startswith("_")][:COLUMNS]


def _column_of_dates(rows: Excerpt) -> str | None:
    return next((name for name in _names(rows) if are_dates([row.get(name) for row in rows.tables[:OPENING]])), None)


def _excerpts(store: Store, run: Run, is_totals: bool, windows: int) -> Iterator[tuple[Excerpt, Contexts]]:
    """None at all if the run begins without contexts."""
    length = MOST_TOTALS if is_totals else SAMPLED
    starts = [0] if is_totals else range(0, run.pulls, max(SAMPLED, -(-run.pulls // windows)))
    for start in starts:
        for found in read_decisions(store, run, start, start + length):
            texts, known = found.note("context"), np.flatnonzero(~np.isnan(found.reward))
            if not texts and not start:
                return
            if not texts or not len(known):
                continue
            step, action = (found.column(name).astype(int) for name in ("step", "action"))
            time = np.nan_to_num(times.times_of(store, run.run, step)) if is_totals else np.zeros(len(step))
            contexts = Contexts(texts, step)[known]
            columns = (action, found.reward / found.count, found.column("propensity"), found.count, time)
            yield Excerpt._make([*(column[known] for column in columns), np.array(contexts.tables)]), contexts


def _uneven_in_totals(rows: Excerpt, is_cut_short: bool) -> list[str]:
    """The columns between whose values the arms' shares differ. Without times, all rows are of one moment."""
    if is_cut_short and rows.time[0] != rows.time[-1]:
        rows = rows.rows(rows.time != rows.time[-1])
    names = _names(rows)
    moment = np.unique(rows.time, return_inverse=True)[1]
    return [
        name
        for name in names
        if shares_differ(moment, rows.action, _numbered(rows, name), rows.decisions, FALSE_ALARMS / len(names))
    ]


def _beside(read: Sequence[str], suspects: list[str], rows: Excerpt, is_totals: bool) -> list[str]:
    """The other suspects that still go with the arm among rows that are alike in the confounders that are `read`."""
    others = [name for name in suspects if name not in read]
    given = [_ranked(rows, name) for name in suspects if name in read and _sorted_out([name], rows).confounder]
    if not given or not others:
        return others
    level = FALSE_ALARMS / len(others)
    if is_totals:
        kind = np.unique(np.column_stack([rows.time, *given]), axis=0, return_inverse=True)[1].ravel()
        return [
            name for name in others if shares_differ(kind, rows.action, _numbered(rows, name), rows.decisions, level)
        ]
    # The test compares neighbours. The column with the most values is sorted last, so they are close in that too.
    rows = rows.rows(np.lexsort([*sorted(given, key=np.max, reverse=True), rows.reward > 0]))
    tests = {name: DependenceTest(rows.action.max() + 1) for name in others}
    for name, test in tests.items():
        test.add(rows.action, [table.get(name) for table in rows.tables])
    return [name for name, test in tests.items() if test.chance() < level]


def _ranked(rows: Excerpt, name: str) -> Array:
    """A number from 0 for each of a column's values, in their order if they are numbers."""
    numbers = _numbers(rows, name)
    return _numbered(rows, name) if np.isnan(numbers).any() else np.unique(numbers, return_inverse=True)[1]


def _varying_in_rounds(suspects: list[str], rows: Excerpt, blocks: Blocks) -> list[str]:
    """Totals without times are compared round by round. A column that is fixed in each, as a date is, does no harm."""
    step = np.arange(len(rows.action))
    blocks.add(step, rows.action, rows.reward, rows.decisions, count=rows.decisions)
    if blocks.is_one_block:
        return suspects
    goes_on = ~np.isin(step[1:], blocks.ends)
    return [name for name in suspects if np.diff(_numbered(rows, name))[goes_on].any()]


def _sorted_out(suspects: list[str], rows: Excerpt) -> Columns:
    """A logger that left nothing to chance may have chosen by a column that then has one value for each arm."""
    of_the_arm, is_certain = None, (rows.propensity == 1).all()
    failures = rows.rows(rows.reward <= 0)
    telling = failures if failures.decisions.sum() >= LEAST_FAILURES * rows.decisions.sum() else rows
    for name in suspects:
        if (_is_fixed_by_arm(telling, name) and not is_certain) or _is_harmless_propensity(rows, name):
            of_the_arm = name if of_the_arm is None else of_the_arm
        elif not _restates_reward(rows, name):
            return Columns(confounder=name)
    return Columns(of_the_arm=of_the_arm)


def _is_fixed_by_arm(rows: Excerpt, name: str) -> bool:
    pairs = set(zip(rows.action.tolist(), _numbered(rows, name).tolist(), strict=True))
    return len(pairs) == len(set(rows.action.tolist()))


def _restates_reward(rows: Excerpt, name: str) -> bool:
    """Whether it is a number that moves with the reward, and always one way, as the same amount in cents does."""
    order = np.argsort(rows.reward)
    steps, rises = np.diff(_numbers(rows, name)[order]), np.diff(rows.reward[order]) > 0
    is_one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(is_one_way and not steps[~rises].any() and np.count_nonzero(steps) > rises.sum() / 2)


def _is_harmless_propensity(rows: Excerpt, name: str) -> bool:
    """Whether it reads as a propensity that the import was not told of, and the rewards do not go with it."""
    values, arms = _numbers(rows, name), len(set(rows.action.tolist()))
    if not ((values > 0) & (values <= 1)).all() or rows.decisions.max() > 1:
        return False
    test = ConfoundingTest(rows.action.max() + 1)
    test.add(rows.action, rows.reward, values, rows.decisions)
    return bool(abs(np.mean(1 / values) / arms - 1) < PROPENSITY_SLACK and not test.found)


def _numbers(rows: Excerpt, name: str) -> Array:
    """All NaN, unless every value is a finite number."""
    with suppress(TypeError, ValueError, OverflowError):
        values = np.array([float(table.get(name)) for table in rows.tables])
        if np.isfinite(values).all():
            return values
    return np.full(len(rows.tables), np.nan)


def _numbered(rows: Excerpt, name: str) -> Array:
    """A number from 0 for each of a column's values."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(ascii(table.get(name)), len(numbers)) for table in rows.tables])
