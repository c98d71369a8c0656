"""The files that an import was made from. Each after the first begins with a change event."""

import json
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from banditlog.errors import TamperedError
from banditlog.events import NO_ACTION, Events, Kind, Notes, numbers_of
from banditlog.spec.run import RunSpec
from banditlog.store import changes, stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run


def origins(store: Store, run: Run) -> list[dict[str, Any]]:
    """The spec's origin, and then that of each appended file, in order. A run that is no import has none."""
    spec = stored_specs.spec_of(store, run)
    if not spec.is_imported:
        return []
    return [dict(spec.origin or {}), *(origin_in(change, seq) for seq, change in changes.listed(store, run))]


def as_grown(spec: RunSpec, run: Run) -> RunSpec:
    """The spec under which a policy is shown a run. An import's horizon then covers all of its files."""
    return attrs.evolve(spec, horizon=run.pulls) if spec.is_imported else spec


def origin_in(change: str, seq: int) -> dict[str, Any]:
    """The origin in the JSON of an import's change, which can do nothing but add arms."""
    try:
        table = json.loads(change)
        if table.keys() <= {"add", "origin"} and isinstance(origin := table["origin"], dict):
            return origin
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    raise TamperedError(f"the change at event {seq} does not append a file; see 'banditlog audit'", seq)


def appended_file(seq: int, new_arms: Sequence[str], origin: dict[str, Any]) -> Events:
    """The event that opens an append, at the run's end. The new arms take the next numbers.

    The writer also adds those to table arms, with `stored_specs.add_arms`. The file's pulls follow this event, with
    consecutive steps from the run's `pulls` on.
    """
    table = {"add": list(new_arms), "origin": origin} if new_arms else {"origin": origin}
    numbers = numbers_of([(Kind.CHANGE, NO_ACTION, 0, np.nan, np.nan)])
    return Events(seq, numbers, Notes(change=[json.dumps(table, sort_keys=True, allow_nan=False)]))
