"""A run as its decisions, each with its reward, as columns."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np

from banditlog.errors import BanditlogError, TamperedError, unknown
from banditlog.events import EVENT, Array, Events, Kind, decisions
from banditlog.history.reader import STRETCH, place_of, seq_of, stretches
from banditlog.spec.reading import CheckedValue
from banditlog.store import events, runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run

if TYPE_CHECKING:
    from banditlog.engine.cursor import RunCursor


@attrs.frozen(eq=False)
class Pulls:
    """Decisions in order. A reward that has not come, or a propensity that is not known, is NaN.

    The columns from `time` on are None for a simulation, and those from `override` on for an import too. `time` is in
    microseconds since 1970, `context` is JSON, and `excluded` is a JSON list of actions; any of them may hold None.
    """

    arms: tuple[str, ...]
    step: Array
    action: Array
    reward: Array
    propensity: Array
    time: Array | None = None
    key: Array | None = None
    context: Array | None = None
    excluded: Array | None = None
    override: Array | None = None
    defaulted: Array | None = None  # the reward is the default, given when the waiting time ran out
    late_reward: Array | None = None  # what came after that

    @property
    def arm(self) -> Array:
        return np.array(self.arms, object)[self.action]

    @property
    def columns(self) -> dict[str, Array]:
        """The columns that this run has, by name: `pandas.DataFrame(pulls.columns)` makes a frame."""
        return {"step": self.step, "arm": self.arm} | self._arrays()

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, rows: Any) -> Self:
        return attrs.evolve(self, **{name: column[rows] for name, column in self._arrays().items()})

    def spellable(self, absent: int = 0) -> Iterator[Self]:
        """In parts so short that each row's excluded arms, and `absent` more, can be spelled out by name."""
        lists = [] if self.excluded is None else self.excluded.tolist()
        most = absent + max(map(len, filter(None, lists)), default=0) // 2  # an action takes a digit and a comma
        if not most:
            yield self
            return
        size = max(1, events.PIECE_BYTES // (most * (max(map(len, self.arms)) + len('"",'))))
        for start in range(0, len(self), size):
            yield self[start : start + size]

    def _arrays(self) -> dict[str, Any]:
        return {
            name: value for name, value in attrs.asdict(self, recurse=False).items() if isinstance(value, np.ndarray)
        }


def joined(parts: Iterable[Pulls]) -> Pulls:
    """One record from the parts that `select` gives, of which there is always at least one."""
    tables = list(parts)
    columns: dict[str, Any] = {name: np.concatenate([getattr(t, name) for t in tables]) for name in tables[0]._arrays()}
    return attrs.evolve(tables[-1], **columns)


def _between(store: Store, run: Run, start: int, stop: int) -> Iterator[tuple[Events, Pulls]]:
    """The decisions with start <= step < stop as the log has them, each part with the events that it is made from."""
    stop = min(stop, run.pulls)
    if start >= stop:
        return
    arms = runs.arm_names(store, run)
    first, last = seq_of(store, run, start), seq_of(store, run, stop)
    arrivals = Arrivals(store, run, first) if run.source == "simulated" and run.events > run.pulls else None
    for part in arrivals.until(last) if arrivals else stretches(store, run, first, last):
        pulls = _decisions(run, arms, part)
        if len(pulls) and arrivals:
            pulls = attrs.evolve(pulls, reward=arrivals.rewards(int(pulls.step[0]), len(pulls)))
        if len(pulls) and run.source == "live":
            pulls = _with_rewards(store, run, pulls)
        yield part, pulls


class PosteriorPropensities:
    """A simulation does not store the propensities of a posterior. They are dear, so only those asked for are found."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store, self.run = store, run
        self.cursor: RunCursor | None = None
        self.size = 0  # of the next part; it starts small and doubles, so that the first rows come soon

    def filled(self, part: Events, shown: Pulls) -> Iterator[Pulls]:
        """`shown`, which are some of the decisions of `part`, with their propensities. Parts must come in order."""
        while len(shown):
            if not self.cursor:
                self.cursor = place_of(self.store, self.run, int(shown.step[0])).cursor
                self.size = self.cursor.choices_per_call
            pulls, shown = shown[: self.size], shown[self.size :]
            wanted = decisions(part.numbers) & np.isin(part.numbers["step"], pulls.step)
            start, stop = self.cursor.seq - part.start, int(np.flatnonzero(wanted)[-1]) + 1
            found = self.cursor.propensities(part.between(self.cursor.seq, part.start + stop), wanted[start:stop])
            yield attrs.evolve(pulls, propensity=found)
            self.size = min(2 * self.size, STRETCH)
        if self.cursor and self.cursor.seq < part.stop:
            self.cursor.fold(part.between(self.cursor.seq, part.stop))


def _decisions(run: Run, arms: tuple[str, ...], part: Events) -> Pulls:
    rows = decisions(part.numbers)
    made = part.numbers if rows.all() else part.numbers[rows]
    if (made["action"] >= len(arms)).any():
        raise TamperedError(f"run {run.run} pulls an arm that it does not have; see 'banditlog audit'")
    columns = {}
    if run.source != "simulated":
        table = np.full((len(part), 1 + len(events.NOTES)), None)
        if part.notes:
            table[[note[0] - part.start for note in part.notes]] = part.notes
        columns = dict(zip(events.NOTES, table[rows, 1:].T, strict=True))
    if run.source == "live":
        blank = np.full(len(made), np.nan)
        columns |= {"override": made["kind"] == Kind.OVERRIDE, "defaulted": blank > 0, "late_reward": blank}
    step, action = made["step"].astype(int), made["action"].astype(int)
    return Pulls(arms, step, action, made["reward"].copy(), made["propensity"].copy(), **columns)


def _with_rewards(store: Store, run: Run, pulls: Pulls) -> Pulls:
    assert pulls.defaulted is not None and pulls.late_reward is not None
    first = int(pulls.step[0])
    step, kind, reward = events.rewards_of(store, run.run, first, first + len(pulls), run.events).T
    row, late = step.astype(int) - first, kind == Kind.LATE
    pulls.reward[row[~late]], pulls.late_reward[row[late]] = reward[~late], reward[late]
    pulls.defaulted[row[kind == Kind.DEFAULT]] = True
    return pulls


class Arrivals:
    """Reads ahead for the rewards of a simulation, which come late but in the order of their decisions."""

    def __init__(self, store: Store, run: Run, seq: int) -> None:
        self.reading, self.arrived = stretches(store, run, seq), np.zeros(0, EVENT)
        self.ahead: deque[Events] = deque()

    def until(self, stop: int) -> Iterator[Events]:
        """The events before seq `stop`. Each is read once, whether for itself or for an earlier decision."""
        while (self.ahead or self._read()) and self.ahead[0].start < stop:
            yield self.ahead.popleft().between(0, stop)

    def _read(self) -> bool:
        if part := next(self.reading, None):
            self.ahead.append(part)
            self.arrived = np.concatenate([self.arrived, part.numbers[~decisions(part.numbers)]])
        return bool(part)

    def rewards(self, start: int, count: int) -> Array:
        while not (len(self.arrived) and self.arrived["step"][-1] >= start + count - 1) and self._read():
            pass
        self.arrived = self.arrived[np.searchsorted(self.arrived["step"], start) :]
        found = self.arrived["reward"][:count]
        return np.concatenate([found, np.full(count - len(found), np.nan)])


@attrs.frozen
class Filter:
    """Which pulls to select. `last` is a step that is included. `limit` takes the first matches, `tail` the last."""

    arms: Sequence[str] = ()
    first: int = 0
    last: int | None = None
    min_reward: float | None = None
    max_reward: float | None = None
    limit: int | None = None
    tail: int | None = None

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            if name != "arms" and value is not None:
                CheckedValue(value, "", name).number() if "reward" in name else CheckedValue(value, "", name).whole(
                    0, 2**62
                )
        if self.last is not None and self.last < self.first:
            raise BanditlogError(f"the first step, {self.first}, is after the last, {self.last}")

    def apply(self, pulls: Pulls) -> Pulls:
        rows = np.isin(pulls.arms, self.arms)[pulls.action] if self.arms else np.ones(len(pulls), bool)
        rows &= True if self.min_reward is None else pulls.reward >= self.min_reward
        rows &= True if self.max_reward is None else pulls.reward <= self.max_reward
        return pulls if rows.all() else pulls[rows]


def select(store: Store, run: Run, wanted: Filter, follow: bool = False) -> Iterator[Pulls]:
    """The matching pulls, after one empty part that shows the columns. To `follow` is to wait for more."""
    arms = runs.arm_names(store, run)
    for arm in set(wanted.arms) - set(arms):
        raise BanditlogError(f"run {run.run}: {unknown('arm', arm, arms)}")
    yield _decisions(run, arms, Events(0, np.zeros(0, EVENT)))
    stop = 2**62 if wanted.last is None else wanted.last + 1
    start = wanted.first if wanted.tail is None else _tail_start(store, run, wanted, min(stop, run.pulls))
    left = 2**62 if wanted.limit is None else wanted.limit
    if not wanted.arms and wanted.min_reward is None and wanted.max_reward is None:
        stop = min(stop, start + left)
    policy = runs.spec_of(store, run).policy
    sampled = run.source == "simulated" and policy and policy.select == "sample"
    while left:
        posterior = PosteriorPropensities(store, run) if sampled else None
        for part, pulls in _between(store, run, start, stop):
            found = wanted.apply(pulls)[:left]
            if posterior:
                yield from posterior.filled(part, found)
            elif len(found):
                yield found
            if not (left := left - len(found)):
                return
        start = max(start, run.pulls)
        if not follow or run.status == "finished" or start >= stop:
            return
        time.sleep(0.2)
        run = runs.find(store, run)


def _tail_start(store: Store, run: Run, wanted: Filter, stop: int) -> int:
    """The step of the first of the last matches, looking back ever further."""
    needed = reach = wanted.tail or 0
    while needed and stop > wanted.first:
        start = max(wanted.first, stop - reach)
        steps = np.zeros(0, int)
        for _, pulls in _between(store, run, start, stop):
            steps = np.concatenate([steps, wanted.apply(pulls).step])[-needed:]
        if len(steps) == needed:
            return int(steps[0])
        stop, needed, reach = start, needed - len(steps), reach * 8
    return max(stop, wanted.first)
