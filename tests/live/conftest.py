import pytest

from tests.live.fakes import WAIT, Clock


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("banditlog.live.clock.time", fake := Clock())
    return fake


@pytest.fixture
def shop(log):
    return log.start("shop", policy="thompson", arms=["a", "b", "c"], wait=WAIT, seed=1)
