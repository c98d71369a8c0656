"""Tables specs and arms, and adding the runs of a spec."""

from collections.abc import Sequence

from banditlog.errors import TamperedError
from banditlog.spec.run import RunSpec
from banditlog.store import formats
from banditlog.store.connection import Row, Store
from banditlog.store.formats import StoredSpec
from banditlog.store.runs import Run


def spec_of(store: Store, run: Run) -> RunSpec:
    return stored_spec(store, run.spec).spec


def stored_spec(store: Store, number: int) -> StoredSpec:
    rows = store.rows("SELECT json, digest FROM specs WHERE spec = ?", (number,))
    if not rows:
        raise TamperedError(f"stored spec {number} is missing")
    [(text, digest)] = rows
    if not isinstance(text, str) or formats.text_digest(text).hex() != digest:
        raise TamperedError(f"stored spec {number} does not match its digest")
    return formats.read_spec(text)


def spec_number(store: Store, spec: RunSpec) -> int | None:
    """Where the log has this spec, in any format. An older format's text may leave out what tells two specs apart."""
    for format in formats.FORMATS.values():
        text = format.spec_text(spec)
        number: int | None = store.value("SELECT spec FROM specs WHERE digest = ?", (formats.text_digest(text).hex(),))
        if number is not None and (format is formats.LATEST or formats.read_spec(text).spec == spec):
            return number
    return None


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
    number = spec_number(store, spec)
    if number is None:
        text = formats.LATEST.spec_text(spec)
        store.rows("INSERT INTO specs (digest, json) VALUES (?, ?)", (formats.text_digest(text).hex(), text))
        number = store.value("SELECT last_insert_rowid()")
        add_arms(store, number, spec.arms)
    stored = stored_spec(store, number)
    there = store.value("SELECT count(*) FROM runs WHERE spec = ?", (number,))
    status = {"simulated": "unfinished", "live": "live", "imported": "finished"}[spec.source]
    shared = (spec.name, spec.policy.name if spec.policy else None, spec.source, number, keep, status)
    store.many(
        "INSERT INTO runs (name, repetition, digest, experiment, policy, source, spec, keep, status, "
        "pulls, events, stored) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, 0)",
        ((spec.run_name(each), each, stored.origin(each).digest.hex(), *shared) for each in range(there, repetitions)),
    )
    return number
