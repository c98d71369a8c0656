"""A wrong clock harms only the decisions that are open at the time."""

import random

import pytest

import banditlog
from tests.live.fakes import DAY, WAIT, YEAR

RATES = {"a": 0.5, "b": 0.05}


def serve(run, clock, luck, calls):
    for _ in range(calls):
        made = run.decide_many(40)
        clock.advance(1)
        run.reward_many({each.key: 1 for each in made if luck.random() < RATES[each.arm]})


def clock_notes(log):
    audit = log.audit()
    assert audit.findings == []
    return [note for note in audit.notes if "clock" in note]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("ahead", "back", "noted"), [(YEAR, YEAR, "365 days"), (0, DAY, "1 day")])
def test_decisions_go_on_expiring_after_a_wrong_clock_and_the_audit_notes_it(log, clock, ahead, back, noted, restarts):
    run, luck = log.start("shop", policy="uniform", arms=list(RATES), wait=WAIT, seed=1), random.Random(0)
    serve(run, clock, luck, 5)
    clock.advance(ahead)
    run.decide()
    clock.advance(-back)
    for _ in range(3):
        if restarts:
            log.close()
        serve(log.live("shop"), clock, luck, 15)
    state = log.state("shop")
    assert [arm.mean for arm in state] == pytest.approx(list(RATES.values()), abs=0.05)
    assert 0 < sum(arm.pending for arm in state) <= 40 * WAIT
    [note] = clock_notes(log)
    assert f"went back by {noted} before step 201" in note


def test_a_decision_after_a_jump_waits_exactly_as_long_as_ever(log, shop, clock):
    shop.decide("before")
    clock.advance(-DAY)
    shop.decide_many(["in time", "late"])
    clock.advance(WAIT - 1e-6)
    assert shop.reward_many({"before": 1, "in time": 1}) == ["recorded", "recorded"]
    clock.advance(1e-6)
    assert shop.reward("late", 1) == "late"
    assert len(clock_notes(log)) == 1


def test_another_handle_follows_a_jump_that_it_did_not_see(log, shop, clock):
    shop.decide("first")
    with banditlog.Log(log.path) as other:
        clock.advance(YEAR)
        other.live("shop").decide("ahead")
        clock.advance(-YEAR)
        other.live("shop").decide_many(300)
    clock.advance(WAIT - 1)
    assert (shop.expire(), shop.reward("first", 1), shop.reward("ahead", 1)) == (0, "late", "recorded")
    clock.advance(1)
    assert shop.expire() == 300
    assert len(clock_notes(log)) == 1


def test_a_clock_that_slips_by_under_a_second_stands_still_and_is_not_noted(log, shop, clock):
    shop.decide()
    clock.advance(-0.9)
    shop.decide()
    first, second = log.events("shop").time
    assert first == second and log.find("shop").events == 2
    assert clock_notes(log) == []


def test_the_audit_notes_a_last_event_in_the_future(log, shop, clock):
    clock.advance(YEAR)
    shop.decide()
    clock.advance(-YEAR)
    [note] = clock_notes(log)
    assert "365 days ahead" in note


def test_reading_with_a_wrong_clock_does_no_lasting_harm(log, shop, clock):
    shop.decide("k")
    for jump, pending in ((YEAR, 0), (-2 * YEAR, 1), (YEAR, 1)):
        clock.advance(jump)
        assert sum(arm.pending for arm in log.state("shop")) == pending
    assert shop.reward("k", 1) == "recorded" and clock_notes(log) == []


def test_many_jumps_give_few_notes(log, shop, clock):
    for _ in range(11):
        shop.decide()
        clock.advance(-5)
    clock.advance(5)
    notes = clock_notes(log)
    assert len(notes) == 4 and "10 times in all" in notes[-1]
