import pytest

from tests.rescore.coverage import LOGGERS, WORLDS, cell


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("logger", LOGGERS)
def test_default_intervals_cover_in_95_of_100_runs(log, logger, world):
    found = cell(log, logger, world, horizon=600, repetitions=40)
    ours = {key: share for key, (share, _) in found.items() if key[1] != "normal"}
    assert len(ours) >= 4
    assert min(ours.values()) >= 0.95, ours


def test_the_study_can_fail_because_the_normal_interval_does_on_a_deterministic_logger(log):
    assert cell(log, "ucb1", "high", horizon=600, repetitions=20)["always:0", "normal"][0] < 0.5
