"""What an audit asks of the file as a whole, and of rows that no run accounts for."""

from collections.abc import Iterator

from banditlog.store import schema
from banditlog.store.connection import Row, Store


def file_faults(store: Store) -> Iterator[str]:
    """Parts of the schema that are not as they were made, and pages that SQLite finds unsound.

    A guard may be dropped, and tables, indexes and views added, since that changes no event. An added trigger could.
    """
    found, expected = store.fetch(schema.OBJECTS, (), dict), schema.expected_objects()
    for name in expected | found:
        harmless = name not in (found if name.startswith("trigger") else expected)
        if found.get(name) != expected.get(name) and not harmless:
            yield f"{name[:100]} was " + (
                "added" if name not in expected else "changed" if name in found else "dropped"
            )
    for (message,) in store.rows("PRAGMA integrity_check(5)"):
        if message != "ok":
            yield "SQLite's integrity check: " + " ".join(message.split())[:200]


def missing_runs(store: Store) -> list[int]:
    """Numbers that are skipped, or that other rows refer to, but that no run has."""
    sql = """
        WITH RECURSIVE used(run) AS (
            SELECT min(run) FROM events
            UNION ALL SELECT (SELECT min(run) FROM events WHERE run > used.run) FROM used WHERE run IS NOT NULL
        )
        SELECT run FROM used WHERE run IS NOT NULL
        UNION SELECT run FROM seals UNION SELECT run FROM results UNION SELECT run - 1 FROM runs WHERE run > 1
        EXCEPT SELECT run FROM runs ORDER BY 1 LIMIT 100"""
    return [run for (run,) in store.rows(sql)]


def unused_specs(store: Store) -> list[int]:
    sql = "SELECT spec FROM specs UNION SELECT spec FROM arms EXCEPT SELECT spec FROM runs LIMIT 100"
    return [spec for (spec,) in store.rows(sql)]


def strays(store: Store, first: int, last: int) -> list[Row]:
    """For runs `first` to `last`: run, table and position of the first row that lies outside the run."""
    outside = {
        "events": "SELECT coalesce((SELECT min(seq) FROM events WHERE run = runs.run AND seq < 0), "
        "(SELECT min(seq) FROM events WHERE run = runs.run AND seq >= runs.stored))",
        "seals": "SELECT coalesce((SELECT min(events) FROM seals WHERE run = runs.run AND events <= 0), "
        "(SELECT min(events) FROM seals WHERE run = runs.run AND events > runs.stored))",
        "results": "SELECT runs.events FROM results WHERE run = runs.run "
        "AND (source != 'simulated' OR status != 'finished')",
    }
    return [
        row
        for table, position in outside.items()
        for row in store.rows(
            f"SELECT run, '{table}', ({position}) AS at FROM runs WHERE run BETWEEN ? AND ? AND at IS NOT NULL",
            (first, last),
        )
    ]
