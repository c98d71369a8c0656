"""Whether a row of a run may stand for several decisions."""

from banditlog.store import events, runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run


def has_totals(store: Store, run: Run) -> bool:
    return run.source == "imported" and events.has_detail(store, run.run, run.events, "decisions")


def has_sizes(store: Store, run: Run) -> bool:
    """By a count or by a _weight. Finding that out may read the run."""
    return has_totals(store, run) or runs.is_thinned(store, run)
