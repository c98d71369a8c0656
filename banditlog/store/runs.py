"""The tables that say what each run is and how far it has come: runs, specs, arms and results."""

import json
from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any, Protocol

import attrs

from banditlog.errors import BanditlogError, TamperedError, unknown
from banditlog.events import Kind
from banditlog.spec.run import RunSpec, run_spec_from
from banditlog.store.chain import origin, spec_digest
from banditlog.store.connection import Row, Store


@attrs.frozen
class Run:
    """One policy in one repetition, or one live or imported history.

    `stored` of its `events` are rows of the log. A finished simulation has an average `reward`, a `regret`, and the
    share of its pulls that went to a `best` arm. A live run's `policy` is the one that it follows now.
    """

    run: int
    name: str
    experiment: str
    policy: str | None
    repetition: int
    source: str
    spec: int
    keep: str
    status: str
    pulls: int
    events: int
    stored: int
    digest: str
    reward: float | None
    regret: float | None
    best: float | None


class Numbered(Protocol):
    @property
    def run(self) -> int: ...


RunLike = int | str | Numbered  # a Run, or a LiveRun
# Table runs has the policy that a live run began with, and its last change has the one that it follows now.
LATEST_POLICY = f"""SELECT iif(json_valid(context), json_extract(context, '$.policy.name'), NULL) AS changed
    FROM events INDEXED BY rewards_by_step
    WHERE run = runs.run AND kind > 2 AND step IS NULL AND kind = {Kind.CHANGE:d}
    AND typeof(changed) = 'text' ORDER BY seq DESC LIMIT 1"""
POLICY_NOW = f"iif(source = 'live', ifnull(({LATEST_POLICY}), policy), policy)"
FIELDS = [f"{POLICY_NOW} AS policy_now" if name == "policy" else name for name in attrs.fields_dict(Run)]
SELECT = f"SELECT {', '.join(FIELDS)} FROM runs LEFT JOIN results USING (run)"


def _where(store: Store, condition: str, *parameters: Any) -> list[Run]:
    return store.fetch(f"{SELECT} WHERE {condition} ORDER BY run", parameters, lambda rows: list(starmap(Run, rows)))


def listed(store: Store, experiment: str | None = None, policy: str | None = None) -> list[Run]:
    """All runs, or those of an experiment or policy. A bare policy name also matches it with any params."""
    matches = "ifnull(experiment = ?, 1) AND (? IS NULL OR policy_now = ? OR instr(policy_now, ? || ':') = 1)"
    return _where(store, matches, experiment, policy, policy, policy)


def of_spec(store: Store, spec: int, repetitions: int = 2**62) -> list[Run]:
    return _where(store, "spec = ? AND repetition < ?", spec, repetitions)


def unfinished(store: Store) -> list[Run]:
    return _where(store, "status = 'unfinished'")


def first_simulations(store: Store) -> list[Run]:
    """The first repetition of each simulated spec."""
    return _where(store, "repetition = 0 AND source = 'simulated'")


def named(store: Store, name: str) -> list[Run]:
    return _where(store, "name = ?", name)


def find(store: Store, run: RunLike) -> Run:
    """A run, as it is now, by its number or name. Its policy or experiment will do where only one run has it."""
    text = str(getattr(run, "run", run)).encode(errors="replace").decode()
    if text.isascii() and text.isdigit() and len(text) < 19 and (found := _where(store, "run = ?", int(text))):
        return found[0]
    found = named(store, text) or _where(store, "policy_now = ? OR experiment = ?", text, text)
    if len(found) == 1:
        return found[0]
    if found:
        numbers = ", ".join(str(each.run) for each in found[:10]) + ", ..." * (len(found) > 10)
        raise BanditlogError(f"{text!r} could be any of runs {numbers}; give the number")
    if text.lstrip("-").isdigit():
        last = store.value("SELECT max(run) FROM runs")
        raise BanditlogError(
            f"{store.path} has no run {text}; " + (f"its runs are 1 to {last}" if last else "it is empty")
        )
    if text.endswith((".db", ".sqlite")):
        raise BanditlogError(f"{store.path} has no run {text!r}; to read that file, give --log {text}")
    names = [name for (name,) in store.rows("SELECT name FROM runs WHERE repetition = 0")]
    raise BanditlogError(f"{store.path}: {unknown('run', text, names)}")


def as_stored(store: Store, run: Run) -> Run:
    """The run as table runs has it: with the policy that it began with."""
    if run.source != "live":
        return run
    return attrs.evolve(run, policy=store.value("SELECT policy FROM runs WHERE run = ?", (run.run,)))


def spec_of(store: Store, run: Run) -> RunSpec:
    return run_spec_from(spec_text(store, run.spec))


def spec_text(store: Store, spec: int) -> str:
    rows = store.rows("SELECT json, digest FROM specs WHERE spec = ?", (spec,))
    if not rows or not isinstance(rows[0][0], str) or spec_digest(rows[0][0]).hex() != rows[0][1]:
        raise TamperedError(f"stored spec {spec} " + ("does not match its digest" if rows else "is missing"))
    return rows[0][0]


def spec_number(store: Store, spec: RunSpec) -> int | None:
    return store.value("SELECT spec FROM specs WHERE digest = ?", (spec_digest(spec.text).hex(),))  # type: ignore[no-any-return]


def arm_rows(store: Store, spec: int) -> list[Row]:
    """Action and name of each arm that a run of this spec has ever had."""
    return store.rows("SELECT action, name FROM arms WHERE spec = ? ORDER BY action", (spec,))


def arm_names(store: Store, run: Run) -> tuple[str, ...]:
    if not (rows := arm_rows(store, run.spec)):
        raise TamperedError(f"run {run.run} has no arms; see 'banditlog audit'")
    return tuple(name for _, name in rows)


def add_arms(store: Store, spec: int, arms: Sequence[str], start: int = 0) -> None:
    store.many(
        "INSERT INTO arms VALUES (?, ?, ?)", ((spec, action, arms[action]) for action in range(start, len(arms)))
    )


def register(store: Store, spec: RunSpec, repetitions: int = 1, keep: str = "pulls") -> int:
    """Inside a transaction, add the spec and those of its runs that are not there yet. Return the spec's number."""
    digest, number = spec_digest(spec.text), spec_number(store, spec)
    if number is None:
        store.rows("INSERT INTO specs (digest, json) VALUES (?, ?)", (digest.hex(), spec.text))
        number = store.value("SELECT last_insert_rowid()")
        add_arms(store, number, spec.arms)
    there = store.value("SELECT count(*) FROM runs WHERE spec = ?", (number,))
    status = {"simulated": "unfinished", "live": "live", "imported": "finished"}[spec.source]
    shared = (spec.name, spec.policy.name if spec.policy else None, spec.source, number, keep, status)
    store.many(
        "INSERT INTO runs (name, repetition, digest, experiment, policy, source, spec, keep, status, "
        "pulls, events, stored) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, 0)",
        ((spec.run_name(each), each, origin(digest, each).hex(), *shared) for each in range(there, repetitions)),
    )
    return number


def head(store: Store, run: int) -> Row:
    """How many events the run has now, and their digest."""
    return store.rows("SELECT events, digest FROM runs WHERE run = ?", (run,))[0]


def move_head(store: Store, run: int, pulls: int, events: int, digest: bytes) -> None:
    """Seal a live or imported run at its new end."""
    row = (pulls, events, events, digest.hex(), run)
    store.many("UPDATE OR FAIL runs SET pulls = ?, events = ?, stored = ?, digest = ? WHERE run = ?", [row])


def move_heads(
    store: Store, digests: Iterable[tuple[str, int]], pulls: int, events: int, stored: int, finished: bool
) -> None:
    """Seal simulated runs, given as digest and number. Another process may have taken them further already."""
    store.many(
        f"""UPDATE runs SET digest = iif({events:d} > events, ?, digest), pulls = max(pulls, {pulls:d}),
            events = max(events, {events:d}), stored = max(stored, {stored:d}),
            keep = iif(max(stored, {stored:d}) = max(events, {events:d}), 'pulls', 'digests'),
            status = iif({finished:d}, 'finished', status)
        WHERE run = ?""",
        digests,
    )


def add_results(store: Store, rows: Iterable[Row]) -> None:
    store.many("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?, ?)", rows)


def result_rows(store: Store, runs: Sequence[int]) -> list[Row]:
    """Run, reward, regret, best, curve and tallies of those runs that have a result."""
    return store.rows(
        "SELECT * FROM results WHERE run IN (SELECT value FROM json_each(?)) ORDER BY run", (json.dumps(runs),)
    )
