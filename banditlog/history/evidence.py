"""The decisions of a run that can speak for another policy, with all that is known of how each was drawn."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import attrs
import numpy as np

from banditlog.engine.cursor import RunCursor
from banditlog.errors import BanditlogError
from banditlog.events import Array, Kind, excluded_actions
from banditlog.history.contexts import Contexts
from banditlog.history.decisions import Decisions, read_decisions
from banditlog.history.reader import read_events
from banditlog.store import stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run

CELLS = 1 << 21  # probabilities in memory at a time
VOWPAL = ("vw", "dsjson")  # formats that say for themselves what a probability is of


@attrs.frozen(eq=False)
class LoggedRows:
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

    @property
    def offered(self) -> Array:
        """In how many rows each arm was on offer."""
        return np.bincount(self.offer, minlength=len(self.offers)) @ self.offers


class Evidence:
    """One pass over a run. It counts what it leaves out: `warmup`, `overrides`, and all from the first `open` step."""

    def __init__(self, store: Store, run: Run, contexts: bool = False) -> None:
        self.store, self.run = store, run
        self.spec, self.arms = stored_specs.spec_of(store, run), stored_specs.arm_names(store, run)
        self.warmup = self.overrides = 0
        self.open: int | None = None
        self._brief = not contexts
        self._cursor = RunCursor(self.spec, run.repetition) if self.spec.policy else None

    @property
    def unscored(self) -> int:
        return 0 if self.open is None else self.run.pulls - self.open

    @property
    def convertible(self) -> bool:
        """Whether importing the file again with `propensity_of` could mend its propensities."""
        origin = self.spec.origin or {}
        return "propensity_of" not in origin and origin.get("format") not in VOWPAL

    def __iter__(self) -> Iterator[tuple[LoggedRows, Contexts]]:
        for rows, contexts, is_warmup in self.with_warmup():
            if not is_warmup:
                yield rows, contexts

    def with_warmup(self) -> Iterator[tuple[LoggedRows, Contexts, bool]]:
        """The same rows, and marked True, the warm-up steps that have a reward. They too show what their arms pay."""
        parts = self._with_known_policy(self._cursor) if self._cursor else self._with_unknown_policy()
        for part in parts:
            closed = part.rows.step < (self.run.pulls if self.open is None else self.open)
            self.overrides += int(np.count_nonzero(part.forced & closed))
            warming = np.flatnonzero(part.warming & ~part.forced & closed)
            self.warmup += len(warming)
            rewarded = warming[~np.isnan(part.rows.reward[warming])]
            if len(rewarded):
                yield part.rows[rewarded], part.contexts[rewarded], True
            kept = np.flatnonzero(closed & ~part.forced & ~part.warming)
            if len(kept):
                yield part.rows[kept], part.contexts[kept], False
            if self.open is not None:
                return

    def _with_known_policy(self, cursor: RunCursor) -> Iterator["_Part"]:
        """The run's own policy gives every arm's probability. Its rewards may still be on their way."""
        for found in self._pieces():
            derived = cursor.derive(found.events, len(self.arms))
            if not len(found):
                continue
            rows, contexts = self._rows(found)
            verdicts = derived.verdicts[found.rows]
            propensity = np.where(np.isnan(rows.propensity), verdicts["propensity"], rows.propensity)
            rows = attrs.evolve(rows, propensity=propensity, probabilities=derived.probabilities[found.rows])
            forced, warming = found.column("kind") == Kind.OVERRIDE.value, verdicts["warming"]
            waiting = np.isnan(rows.reward) & ~forced & ~warming
            if waiting.any():
                self.open = int(rows.step[waiting.argmax()])
            yield _Part(rows, contexts, forced, warming)

    def _with_unknown_policy(self) -> Iterator["_Part"]:
        """Another system's log says in its contexts which rows were forced, and which stand for several."""
        warmup = self._opening_round()
        for found in self._pieces():
            if not len(found):
                continue
            rows, contexts = self._rows(found)
            if contexts.mentions("_weight"):
                rows = attrs.evolve(rows, size=contexts.sizes())
            forced = found.column("kind") == Kind.OVERRIDE.value
            if contexts.mentions("_override"):
                forced |= contexts.numbers("_override", 0) != 0
            yield _Part(rows, contexts, forced, warming=rows.step < warmup)

    def _opening_round(self) -> int:
        """An import has a warm-up of this many steps if it begins with each arm once, for certain."""
        arms, certain = len(self.arms), set()
        for part in read_events(self.store, self.run, 0, arms, brief=True):
            certain.update(part.numbers["action"][part.numbers["propensity"] == 1].tolist())
        return arms if arms > 1 and len(certain) == arms else 0

    def _pieces(self) -> Iterator[Decisions]:
        """Pieces with one lineup each, and short enough for a table with a column for each arm."""
        for found in read_decisions(self.store, self.run, brief=self._brief):
            events = found.events
            tabled = self._cursor or events.notes.excluded
            size = max(1, CELLS // len(self.arms)) if tabled else len(events)
            changes = events.start + np.flatnonzero(events.numbers["kind"] == Kind.CHANGE.value)
            cuts = sorted({*range(events.start, events.stop, size), *changes.tolist(), events.stop})
            for start, stop in pairwise(cuts):
                yield found if stop - start == len(events) else found.between(start, stop)

    def _rows(self, found: Decisions) -> tuple[LoggedRows, Contexts]:
        step, action = found.column("step").astype(np.int64), found.column("action").astype(np.int64)
        excluded = found.note("excluded")
        positions = {text: index for index, text in enumerate(dict.fromkeys(excluded or [None]))}
        offer = np.array([positions[text] for text in excluded]) if excluded else np.zeros(len(found), np.int64)
        offers = self._offers(list(positions))
        unoffered = ~offers[offer, action] & (found.column("kind") != Kind.OVERRIDE.value)
        if unoffered.any():
            row = unoffered.argmax()
            raise BanditlogError(f"step {step[row]}: arm {self.arms[action[row]]!r} was chosen, but was not on offer")
        rows = LoggedRows(
            step=step,
            action=action,
            reward=found.reward,
            propensity=found.column("propensity"),
            size=np.ones(len(found)),
            offer=offer,
            probabilities=None,
            offers=offers,
            excluding=bool(excluded),
        )
        return rows, Contexts(found.note("context") or (), step)

    def _offers(self, exclusions: list[str | None]) -> Array:
        offers = np.ones((len(exclusions), len(self.arms)), bool)
        if self._cursor:
            lineup = self._cursor.lineup
            offers[:, len(lineup.arms) :] = False
            if lineup.retired:
                offers &= np.array([arm not in lineup.retired for arm in self.arms])
        for offer, text in zip(offers, exclusions, strict=True):
            offer[excluded_actions(text, len(offer))] = False
        return offers


class _Part(NamedTuple):
    """Some decisions, and which of them were overrides or warm-up."""

    rows: LoggedRows
    contexts: Contexts
    forced: Array
    warming: Array
