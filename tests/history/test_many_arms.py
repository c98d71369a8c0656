"""With many Thompson arms a propensity is dear: none is worked out in vain, and Ctrl-C is heard between them."""

import signal
import time

import numpy as np
import pytest

import banditlog
from tests.samples import experiment

GUARD = 5  # seconds; working out every propensity of the wide run takes several times as long


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    with banditlog.Log(tmp_path_factory.mktemp("wide") / "wide.db") as log:
        world = {"kind": "bernoulli", "probabilities": [0.5] * 10_000}
        log.run({"name": "wide", "horizon": 6000, "environment": world}, policies=["thompson"])
        log.start("shop", policy="thompson", arms=65_000, wait=None).decide()
        log.events(1, limit=1)  # compiles
        yield log


@pytest.mark.parametrize(
    "wanted", [{"arm": "7", "limit": 3}, {"arm": "7", "tail": 3}, {"min_reward": 1, "first": 9, "limit": 3}]
)
def test_a_few_rows_do_not_wait_for_the_propensities_of_the_rest(wide, wanted):
    started = time.monotonic()
    assert (wide.events(1, **wanted).propensity > 0).all()
    assert time.monotonic() - started < GUARD


def test_a_listing_starts_with_a_short_part(wide):
    assert len(next(filter(len, wide.stream(1)))) < 100


@pytest.mark.parametrize(
    "work",
    [
        lambda log: log.events(1),
        lambda log: log.audit(1, policy="thompson"),
        lambda log: log.live("shop").decide_many(5000),
    ],
    ids=["events", "audit", "decide_many"],
)
def test_ctrl_c_is_heard(wide, work):
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    started = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)
            work(wide)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert time.monotonic() - started < GUARD
    assert wide.find("shop").pulls == 1


@pytest.mark.parametrize("keep", ["pulls", "digests"])
@pytest.mark.parametrize("late", [{}, {"delay": 30, "batch": 7}])
def test_a_propensity_is_the_same_whichever_rows_are_shown(log, keep, late):
    log.run(experiment("thompson:explore=0.1,warmup=2", horizon=20_000, **late), keep=keep)
    whole = log.events(1)
    for wanted in ({"arm": "0"}, {"arm": "1", "tail": 40}, {"max_reward": 0, "first": 5000, "limit": 3000}):
        some = log.events(1, **wanted)
        assert len(some) and np.array_equal(some.propensity, whole.propensity[some.step])
    for step in (0, 6, 40, 8192, 19_999):
        assert whole.propensity[step] == log.explain(1, step).arms[whole.action[step]].probability
