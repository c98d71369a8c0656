"""A released format is a promise: its fixture is never made again, and must open and pass for ever."""

import shutil
from pathlib import Path

import pytest

from banditlog.store.schema import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_log_of_each_format_opens_whole_passes_its_audit_and_goes_on(log, version):
    shutil.copy(FIXTURES / f"format-{version}.db", log.path)
    anchor = FIXTURES / f"format-{version}.anchor"
    assert log.anchor() == anchor.read_text()
    assert {run.source for run in log.runs()} == {"simulated", "live", "imported"}
    for run in log.runs():
        assert len(log.events(run)) == run.pulls
        assert log.explain(run, run.pulls - 1).ok
    assert log.audit(anchor=anchor).findings == []
    log.live("shop").decide()
    assert log.audit(anchor=anchor).findings == []
