"""Testing an import's propensities against its choices."""

from banditlog.history.evidence import Evidence
from banditlog.stats.propensities import PropensityCheck
from banditlog.store.connection import Store
from banditlog.store.runs import Run


def check_propensities(store: Store, run: Run) -> tuple[int, str] | None:
    """The step by which the propensities are seen not to fit the choices, and why; None if they fit or are missing."""
    evidence = Evidence(store, run)
    check = PropensityCheck(evidence.arms)
    for rows, _ in evidence:
        check.add(rows.step, rows.action, rows.propensity, rows.choices, rows.size)
    return check.finding(evidence.convertible)
