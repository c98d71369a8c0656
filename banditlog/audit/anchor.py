"""Anchors: each run's length and digest, kept somewhere that the log's holder cannot reach."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from banditlog.audit.findings import Findings
from banditlog.errors import BanditlogError, FormulaError, SpecError, TamperedError
from banditlog.history.reader import digest_at
from banditlog.store import runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run


class Mark(NamedTuple):
    run: int
    events: int
    digest: str


def anchor_text(store: Store) -> str:
    marks = "".join(f"{run.run} {run.events} {run.digest}\n" for run in runs.listed(store))
    return f"# banditlog anchor: run, events, digest\n{marks}"


def read_anchor(anchor: Path | str) -> list[Mark]:
    """From a file, or from the text itself. The JSON form has the same three values for each run."""
    path = anchor if isinstance(anchor, Path) else "the anchor"
    try:
        text = anchor.expanduser().read_text(encoding="utf-8-sig") if isinstance(anchor, Path) else anchor
        if text.lstrip().startswith("["):
            text = "\n".join(" ".join(str(each[field]) for field in Mark._fields) for each in json.loads(text))
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise BanditlogError(f"{path}: {getattr(error, 'strerror', 'not an anchor in UTF-8 text')}") from None
    lines = text.lower().splitlines()
    marks = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if match := re.fullmatch(r"(\d{1,18})\s+(\d{1,18})\s+([0-9a-f]{64})", line):
            marks.append(Mark(int(match[1]), int(match[2]), match[3]))
        elif line and not line.startswith("#"):
            raise BanditlogError(
                f"{path}, line {number}: not a run, length and digest as 'banditlog anchor' prints them"
            )
    if not marks:
        raise BanditlogError(f"{path} anchors no run, so it would prove nothing")
    return marks


def check_anchor(store: Store, marks: Sequence[Mark], audited: Sequence[Run], findings: Findings) -> None:
    """The audit has shown that seals and digests follow from the events, so it is enough to compare those."""
    by_number = {run.run: run for run in audited}
    for mark in marks:
        if not (run := by_number.get(mark.run)):
            findings.add(mark.run, None, "anchor", "this run was anchored, but is not in the log")
        elif run.events < mark.events:
            message = f"{mark.events} events were anchored, but the log has only {run.events}"
            findings.add(mark.run, run.pulls, "anchor", f"{message}; it was cut, or copied without its -wal file")
        elif not _starts_with(store, run, mark):
            findings.add(
                mark.run, None, "anchor", f"its spec and first {mark.events} events are not those that were anchored"
            )
    if marks and (unanchored := len(by_number.keys() - {mark.run for mark in marks})):
        findings.notes.append(f"{unanchored} run(s) are not in the anchor")


def _starts_with(store: Store, run: Run, mark: Mark) -> bool:
    try:
        return digest_at(store, run, mark.events) == mark.digest
    except (TamperedError, SpecError, FormulaError):
        return False
