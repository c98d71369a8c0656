"""The decisions of a run that can speak for another policy, with all that is known of how each was drawn."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import attrs
import numpy as np

from banditlog.engine.cursor import RunCursor
from banditlog.errors import BanditlogError, TamperedError
from banditlog.events import Array, Events, Kind, decisions, excluded_actions
from banditlog.history.contexts import Contexts
from banditlog.history.pulls import Arrivals
from banditlog.history.reader import stretches
from banditlog.store import events, runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run

CELLS = 1 << 21  # probabilities in memory at a time


@attrs.frozen(eq=False)
class Rows:
    """Some decisions. `offers[offer[i]]` marks the arms on offer in row i, and `excluding` says if a caller chose them.

    A row stands for `size` decisions, which is above 1 where the logger dropped some at random. `probabilities` has
    the logger's for every arm, and is None for an import, where a reward or a propensity may also be NaN.
    """

    step: Array
    action: Array
    reward: Array
    propensity: Array
    size: Array
    offer: Array
    probabilities: Array | None
    offers: Array
    excluding: bool

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, rows: Array) -> Self:
        """The rows at these ascending positions."""
        if len(rows) == len(self):
            return self
        names = ("step", "action", "reward", "propensity", "size", "offer", "probabilities")
        return attrs.evolve(self, **{name: each[rows] for name in names if (each := getattr(self, name)) is not None})

    @property
    def choices(self) -> Array:
        """How many arms each row had on offer."""
        return self.offers.sum(axis=1)[self.offer]  # type: ignore[no-any-return]


class Evidence:
    """One pass over a run. It counts what it leaves out: `warmup`, `overrides`, and all from the first `open` step."""

    def __init__(self, store: Store, run: Run, contexts: bool = False) -> None:
        self.store, self.run, self.brief = store, run, run.source == "imported" and not contexts
        self.spec, self.arms = runs.spec_of(store, run), runs.arm_names(store, run)
        self.warmup = self.overrides = 0
        self.open: int | None = None
        self.cursor = None if run.source == "imported" else RunCursor(self.spec, run.repetition)
        self.arrivals = Arrivals(store, run, 0) if self.spec.environment and run.events > run.pulls else None

    @property
    def unscored(self) -> int:
        return 0 if self.open is None else self.run.pulls - self.open

    def __iter__(self) -> Iterator[tuple[Rows, Contexts]]:
        opening = 0 if self.cursor else self._opening()
        for part in self._parts():
            derived = self.cursor.derive(part, len(self.arms)) if self.cursor else None
            at = np.flatnonzero(decisions(part.numbers))
            if not len(at):
                continue
            rows, contexts = self._rows(part, at)
            forced, warming = part.numbers["kind"][at] == Kind.OVERRIDE.value, rows.step < opening
            if derived:
                exact = np.where(np.isnan(rows.propensity), derived.verdicts["propensity"][at], rows.propensity)
                rows = attrs.evolve(rows, propensity=exact, probabilities=derived.probabilities[at])
                warming = derived.verdicts["warming"][at]
                for row in np.flatnonzero(np.isnan(rows.reward) & ~forced & ~warming)[:1]:
                    self.open = int(rows.step[row])
            elif contexts.mentions("_override"):
                forced |= contexts.numbers("_override", 0) != 0
            closed = rows.step < (self.run.pulls if self.open is None else self.open)
            self.overrides += int(np.count_nonzero(forced & closed))
            self.warmup += int(np.count_nonzero(warming & ~forced & closed))
            if len(kept := np.flatnonzero(closed & ~forced & ~warming)):
                yield rows[kept], contexts[kept]
            if self.open is not None:
                return

    def _opening(self) -> int:
        """An import has a warm-up if it begins with each arm once, for certain."""
        arms = len(self.arms)
        first = [part.numbers for part in stretches(self.store, self.run, 0, arms, brief=True)]
        certain = {action for part in first for action in part["action"][part["propensity"] == 1].tolist()}
        return arms if len(certain) == arms > 1 else 0

    def _parts(self) -> Iterator[Events]:
        """Stretches with one lineup each, and short enough for a table with a column for each arm."""
        late = self.arrivals and self.arrivals.until(self.run.events)
        for stretch in late or stretches(self.store, self.run, brief=self.brief):
            changes = stretch.start + np.flatnonzero(stretch.numbers["kind"] == Kind.CHANGE.value)
            size = max(1, CELLS // len(self.arms))
            if size >= len(stretch) or not (self.cursor or any(note[4] for note in stretch.notes)):
                size = len(stretch)
            cuts = sorted({*range(stretch.start, stretch.stop, size), *changes.tolist(), stretch.stop})
            yield from (stretch.between(start, stop) for start, stop in pairwise(cuts))

    def _rows(self, part: Events, at: Array) -> tuple[Rows, Contexts]:
        step, action = (part.numbers[name][at].astype(np.int64) for name in ("step", "action"))
        if action.max() >= len(self.arms):
            raise TamperedError(f"run {self.run.run} pulls an arm that it does not have; see 'banditlog audit'")
        contexts, excluded = Contexts(_noted(part, at, 3), step), _noted(part, at, 4)
        size = np.ones(len(at))
        if not self.cursor and contexts.mentions("_weight"):
            size = contexts.numbers("_weight", 1)
            for row in np.flatnonzero((size <= 0) | (size > 1e12))[:1]:
                raise BanditlogError(f"step {step[row]}: _weight must be above 0 and at most 1e12")
        kinds = {text: index for index, text in enumerate(dict.fromkeys(excluded or [None]))}
        offer = np.array([kinds[text] for text in excluded]) if excluded else np.zeros(len(at), np.int64)
        offers = self._offers(list(kinds))
        for row in np.flatnonzero(~offers[offer, action] & (part.numbers["kind"][at] != Kind.OVERRIDE.value))[:1]:
            raise BanditlogError(f"step {step[row]}: arm {self.arms[action[row]]!r} was chosen, but was not on offer")
        reward, propensity = self._rewards(part, at, int(step[0])), part.numbers["propensity"][at]
        return Rows(step, action, reward, propensity, size, offer, None, offers, bool(excluded)), contexts

    def _offers(self, exclusions: list[str | None]) -> Array:
        offers = np.ones((len(exclusions), len(self.arms)), bool)
        if self.cursor and self.run.source == "live":
            active = set(self.cursor.lineup.arms) - self.cursor.lineup.retired
            offers[:] = [arm in active for arm in self.arms]
        for offer, text in zip(offers, exclusions, strict=True):
            offer[excluded_actions(text, len(offer))] = False
        return offers

    def _rewards(self, part: Events, at: Array, first: int) -> Array:
        if self.arrivals:
            return self.arrivals.rewards(first, len(at))
        rewards: Array = part.numbers["reward"][at]
        if self.run.source == "live":
            step, kind, reward = events.rewards_of(self.store, self.run.run, first, first + len(at), self.run.events).T
            rewards[step[kind != Kind.LATE].astype(int) - first] = reward[kind != Kind.LATE]
        return rewards


def _noted(part: Events, at: Array, field: int) -> list[Any]:
    """One field of the notes of the events `at`, or nothing if none of them has it."""
    values = [note[field] for note in part.notes]
    if any(values) and not len(at) == len(values) == len(part):
        by_seq = {note[0]: note[field] for note in part.notes}
        values = [by_seq.get(seq) for seq in (at + part.start).tolist()]
    return values if any(values) else []
