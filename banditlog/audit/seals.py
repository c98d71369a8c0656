"""Holding a run's stored seals to those that its events give."""

from collections.abc import Sequence

from banditlog.audit.findings import Findings
from banditlog.store.formats.interface import Seal
from banditlog.store.runs import Run


def compare_seals(run: Run, stored: Sequence[Seal], derived: Sequence[Seal], findings: Findings) -> None:
    """A seal is blamed at the step that follows it, which is the first to rely on it."""
    unmatched = {seal.events: seal for seal in stored}
    for right in derived:
        seal, place = unmatched.pop(right.events, None), f"after {right.events} events"
        if not seal:
            findings.add(run.run, right.pulls, "seal", f"the seal {place} is missing")
        elif (seal.pulls, seal.digest, seal.tree) != (right.pulls, right.digest, right.tree):
            findings.add(run.run, right.pulls, "seal", f"the seal {place} is wrong")
        elif seal != right:
            findings.add(run.run, right.pulls, "snapshot", f"the snapshot {place} is not their state")
    for position in unmatched:
        findings.add(run.run, None, "extra", f"table seals has a row at {position!r}, where no block ends")
