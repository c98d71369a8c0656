"""A live run: real decisions and late rewards, shared by any number of threads and processes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from banditlog.engine.cursor import precompile
from banditlog.errors import BanditlogError
from banditlog.live import requests
from banditlog.live.appending import Decision
from banditlog.live.commits import Committer
from banditlog.live.rules import Constraints
from banditlog.recording import compile_choice
from banditlog.spec import limits
from banditlog.spec.catalogue import PolicyLike, load_policy
from banditlog.spec.lineup import Lineup
from banditlog.spec.reading import CheckedValue
from banditlog.spec.run import RunSpec
from banditlog.store import formats
from banditlog.store.connection import Store
from banditlog.store.runs import Run

Context = Mapping[str, Any]


class LiveRun:
    """Each call sees every event committed before it, and returns once its own are durable."""

    def __init__(self, store: Store, run: Run, spec: RunSpec) -> None:
        if spec.source != "live":
            raise BanditlogError(
                f"run {run.run} is {spec.source}, not live; begin a live run with 'start'", code="not-live"
            )
        self.run, self.name = run.run, run.name
        self._spec = spec
        self._committer = Committer(store, run.run, spec)

    def decide(
        self,
        key: str | None = None,
        *,
        exclude: Iterable[str] = (),
        context: Context | None = None,
        force: str | None = None,
    ) -> Decision:
        """Choose an arm. A repeated key gives the same decision; without a key, one is made."""
        keys = None if key is None else requests.checked_keys([key])
        return self._decide(keys, [requests.context_text(context)], exclude, force)[0]

    def decide_many(
        self,
        keys: int | Iterable[str],
        *,
        exclude: Iterable[str] = (),
        contexts: Sequence[Context | None] | None = None,
        force: str | None = None,
    ) -> list[Decision]:
        """Make a number of decisions, or one for each key, in one commit."""
        if hasattr(keys, "__index__") and not hasattr(keys, "__len__"):
            given, count = None, CheckedValue(keys, "", "count").whole(0, limits.BATCH)
        else:
            given = requests.checked_keys(keys)  # type: ignore[arg-type]
            count = len(given)
        texts: list[str | None] = [None] * count if contexts is None else list(map(requests.context_text, contexts))
        if len(texts) != count:
            raise BanditlogError(f"there are {count} decisions, but {len(texts)} contexts")
        return self._decide(given, texts, exclude, force)

    def _decide(
        self, keys: list[str] | None, contexts: list[str | None], exclude: Iterable[str], force: str | None
    ) -> list[Decision]:
        asked = Constraints(requests.names(exclude), None if force is None else str(force))
        compile_choice()
        return self._committer.commit(lambda end: end.decide(keys, contexts, asked))

    def reward(self, key: str, reward: float) -> str:
        """Report a reward. Returns "recorded", "repeated" (and ignored), or "late" (kept, but not learnt from)."""
        return self.reward_many([(key, reward)])[0]

    def reward_many(self, rewards: Mapping[str, float] | Iterable[tuple[str, float]]) -> list[str]:
        """Report rewards by key in one commit. If one is refused, none is recorded."""
        pairs = list(rewards.items() if hasattr(rewards, "items") else rewards)
        keys = requests.checked_keys([key for key, _ in pairs])
        values = requests.checked_rewards(keys, [value for _, value in pairs], self._spec.reward_range)
        return self._committer.commit(lambda end: end.reward(keys, values))

    def expire(self) -> int:
        """Give the default reward to each decision whose waiting time is over, as any write does. Returns how many."""
        return self._committer.commit(lambda end: end.expired)

    def change(
        self, *, add: Iterable[str] = (), retire: Iterable[str] = (), policy: PolicyLike | None = None
    ) -> Lineup:
        """Add or bring back arms, retire arms, or change the policy, as one event. What the run has learnt is kept."""
        loaded = None if policy is None else load_policy(policy)
        if loaded:
            self._spec.check_fits(loaded)
            precompile(loaded)
        compile_choice()
        change = formats.LATEST.change_text(requests.names(add), requests.names(retire), loaded)
        return self._committer.commit(lambda end: end.change(change))
