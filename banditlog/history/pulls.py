"""A run as its decisions, each with its reward, as columns."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import attrs
import numpy as np

from banditlog.events import Array, Kind
from banditlog.history.decisions import Decisions
from banditlog.store import events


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

    def split_for_arm_names(self, absent: int = 0) -> Iterator[Self]:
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


def pulls_of(found: Decisions, arms: tuple[str, ...], source: str) -> Pulls:
    """With the columns that runs of this source have."""
    columns = {}
    if source != "simulated":
        for name in ("time", "key", "context", "excluded"):
            columns[name] = np.full(len(found), None)
            columns[name][:] = found.note(name)
    if source == "live":
        overridden = found.column("kind") == Kind.OVERRIDE
        columns |= {"override": overridden, "defaulted": found.defaulted, "late_reward": found.late_reward}
    step, action = found.column("step").astype(int), found.column("action").astype(int)
    return Pulls(arms, step, action, found.reward, found.column("propensity"), **columns)
