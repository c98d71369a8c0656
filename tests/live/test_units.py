"""A returning visitor keeps one decision, and counts once."""

import json

import pytest

import banditlog
from tests.live.fakes import WAIT


def test_a_unit_keeps_its_decision_whatever_its_context_or_key_and_counts_once(log, shop, clock):
    first = shop.decide("visit-1", unit="ann", context={"device": "phone"})
    assert shop.decide("visit-2", unit="ann", context={"device": "laptop"}) == first
    assert shop.decide("visit-1", unit="ann", context={"device": "laptop"}) == first
    clock.advance(2 * WAIT)
    log.close()
    assert log.live("shop").decide(unit="ann") == first
    assert sum(arm.n + arm.pending for arm in log.state("shop")) == 1
    with pytest.raises(banditlog.RefusedError, match="'visit-2' is unknown"):
        log.live("shop").reward("visit-2", 1)


@pytest.mark.parametrize("how", ["retired", "excluded"])
def test_a_unit_moves_when_its_arm_is_not_on_offer_and_stays_moved(log, shop, how):
    first = shop.decide(unit="ann")
    if how == "retired":
        shop.change(retire=[first.arm])
    second = shop.decide(unit="ann", exclude=[first.arm] if how == "excluded" else [])
    shop.change(add=[first.arm])
    assert second.arm != first.arm and shop.decide(unit="ann") == second
    assert shop.reward_many({first.key: 0, second.key: 1}) == ["recorded", "recorded"]
    assert log.audit().findings == []


def test_a_batch_gives_each_unit_one_decision(log, shop):
    known = shop.decide(unit="ann")
    made = shop.decide_many(units=["bob", "ann", None, "bob", None, 7, "7"])
    assert [each.step for each in made] == [1, 0, 2, 1, 3, 4, 4] and made[1] == known
    assert log.audit().findings == []


def test_units_of_one_run_are_unknown_to_another(log, shop):
    shop.decide_many(units=["bob", "ann"])
    assert log.start("other", policy="uniform", arms=2, wait=None).decide(unit="ann").step == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda shop: shop.decide("k", unit="bob"),
        lambda shop: shop.decide_many(["new", "new"], units=["bob", "eve"]),
        lambda shop: shop.decide_many(["x", "y"], units=["bob"]),
        lambda shop: shop.decide_many(units="bob"),
        lambda shop: shop.decide(unit=""),
        lambda shop: shop.decide(unit="x" * 501),
        lambda shop: shop.decide(unit="ann", exclude=["nowhere"]),
        lambda shop: shop.decide("k", unit="ann", exclude=[shop.decide("k").arm]),
    ],
)
def test_a_bad_request_with_a_unit_writes_nothing(log, shop, call):
    shop.decide("k", unit="ann")
    with pytest.raises(banditlog.BanditlogError):
        call(shop)
    assert log.find("shop").events == 1


def test_the_command_line_takes_units(shop, run_cli):
    made = json.loads(run_cli("decide", "shop", "--unit", "ann", "--unit", "bob", "--json").stdout)
    assert json.loads(run_cli("decide", "shop", "--unit", "bob", "--json").stdout) == made[1]
    run_cli("decide", "shop", "--unit", "ann", "--count", 2, status=2)
