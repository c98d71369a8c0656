import datetime
import math
import multiprocessing
import os
import random
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import banditlog
from banditlog import BanditlogError
from banditlog.store import events
from tests.live.fakes import WAIT
from tests.samples import experiment


def test_a_retry_is_counted_once_and_a_conflict_names_its_field(log, shop):
    first = shop.decide("k", context={"city": "Oslo", "n": np.int64(2)})
    assert shop.decide("k") == shop.decide("k", context={"n": 2, "city": "Oslo"}) == first
    other = "a" if first.arm != "a" else "b"
    for field, value in (("context", {"city": "Rome"}), ("exclude", [first.arm]), ("force", other)):
        with pytest.raises(banditlog.RefusedError, match=f"'k'.* {field}"):
            shop.decide("k", **{field: value})
    assert [shop.reward("k", 1), shop.reward("k", True)] == ["recorded", "repeated"]
    with pytest.raises(banditlog.RefusedError, match=r"'k' has reward 1\.0 already"):
        shop.reward("k", 0)
    assert log.find("shop").events == 2


@pytest.mark.parametrize("reward", [math.nan, math.inf, -0.1, 1.5, None, "1", np.float64(2), 10**400])
def test_a_bad_reward_is_refused_by_name_with_its_whole_batch(log, shop, reward):
    shop.decide_many(["good", "bad"])
    with pytest.raises(BanditlogError, match="key 'bad': reward"):
        shop.reward_many({"good": 1, "bad": reward})
    assert log.find("shop").events == 2


@pytest.mark.parametrize(
    "request_",
    [
        {"key": ""},
        {"key": "a\0b"},
        {"key": 1.5},
        {"key": "x" * 501},
        {"context": [1]},
        {"context": {"x": math.nan}},
        {"context": {"x": object()}},
        {"context": {"x": "y" * 10**6}},
        {"exclude": ["z"]},
        {"exclude": ["a", "b", "c"]},
        {"force": "z"},
    ],
)
def test_a_bad_request_writes_nothing(log, shop, request_):
    with pytest.raises(BanditlogError):
        shop.decide(**request_)
    assert log.find("shop").events == 0
    assert shop.decide().step == 0


def test_unreported_decisions_get_the_default_so_that_clicks_alone_give_the_true_rate(log, shop, clock):
    made = shop.decide_many(40, exclude=["b", "c"])
    shop.reward_many({each.key: 1 for each in made[:10]})
    assert (log.state("shop")[0].mean, log.state("shop")[0].pending) == (0.25, 30)
    clock.advance(WAIT)
    assert shop.reward(made[-1].key, 1) == "late"
    assert (log.state("shop")[0].mean, log.state("shop")[0].pending) == (0.25, 0)
    last = log.events("shop", tail=1)
    assert (last.reward[0], last.defaulted[0], last.late_reward[0]) == (0, True, 1)


def test_uuids_and_dates_are_taken_as_text(log, shop):
    key = uuid.UUID(int=7)
    assert shop.decide(key, context={"at": datetime.date(2030, 1, 2)}).key == str(key)
    assert shop.reward(key, 1) == "recorded"
    assert log.events(shop).context[0] == '{"at":"2030-01-02"}'


def test_an_override_is_logged_and_counts_for_no_arm(log, shop):
    shop.reward(shop.decide("staff", force="b").key, 1)
    assert [(arm.n, arm.pending) for arm in log.state("shop")] == [(0, 0)] * 3
    pulls = log.events("shop")
    assert (pulls.arm[0], pulls.reward[0], pulls.override[0], np.isnan(pulls.propensity[0])) == ("b", 1, True, True)


def test_thompson_logs_its_exact_propensity_on_the_declared_scale(log):
    run = log.start("pay", policy="thompson", arms=["a", "b", "c"], wait=None, reward_range=(10, 20))
    for exclude in (["b", "c"], ["b", "c"], ["a", "c"]):
        run.reward(run.decide(exclude=exclude).key, 20)
    for made in run.decide_many(30):
        assert made.propensity == pytest.approx({"a": 1 / 2, "b": 1 / 3, "c": 1 / 6}[made.arm], abs=1e-9)


def test_a_restart_or_batching_changes_no_decision(tmp_path):
    def history(name, reopen):
        made = []
        with banditlog.Log(tmp_path / name) as log:
            log.start("shop", policy="softmax", arms=3, wait=None, seed=5)
        for wave in range(45):
            wanted = [f"{wave}-{each}" for each in range(50)]
            log = banditlog.Log(log.path) if reopen else log
            run = log.live("shop")
            made += [*map(run.decide, wanted[:3]), *run.decide_many(wanted[3:])] if reopen else run.decide_many(wanted)
            run.reward_many({each.key: each.arm == "1" for each in made[-50:]})
            log.close()
        return made

    assert history("steady.db", False) == history("restarted.db", True)


def test_opening_a_long_run_reads_only_its_last_block(log, shop):
    shop.decide_many(3 * 4096 + 5)
    with banditlog.Log(log.path) as again, mock.patch.object(events, "pieces", wraps=events.pieces) as read:
        again.live("shop").decide()
    assert [call.args[2:] for call in read.call_args_list if call.args[2] < call.args[3]] == [(3 * 4096, 3 * 4096 + 5)]


def test_a_handle_that_is_far_behind_reads_only_the_last_block(log, shop, clock):
    shop.decide("first")
    with banditlog.Log(log.path) as other:
        other.live("shop").decide_many(3 * 4096 + 4)
    with mock.patch.object(events, "pieces", wraps=events.pieces) as read:
        assert shop.decide().step == 3 * 4096 + 5
    assert [call.args[2:] for call in read.call_args_list if call.args[2] < call.args[3]] == [(3 * 4096, 3 * 4096 + 5)]
    clock.advance(WAIT)
    assert shop.reward("first", 1) == "late"
    assert log.audit().ok


def test_a_refused_call_keeps_the_defaults_that_were_due(log, shop, clock):
    shop.decide_many(50)
    clock.advance(WAIT)
    with pytest.raises(banditlog.RefusedError):
        shop.reward("nobody", 1)
    assert log.find("shop").events == 100
    assert log.audit().ok


def test_start_opens_a_changed_run_by_its_old_or_new_settings_and_shows_the_new(log, shop, run_cli):
    shop.change(policy="ucb1", add=["d"], retire=["a"])
    shop.change(add=["e"])
    for policy, names in (("thompson", "a,b,c"), ("ucb1", "a,b,c"), ("ucb1", "b,c,d,e"), ("ucb1", "a,b,c,d")):
        shown = run_cli("start", "shop", "--policy", policy, "--arms", names, "--wait", WAIT).stdout
        assert "ucb1" in shown and "thompson" not in shown
    for policy, names, field in (("moss", "a,b,c", "policy"), ("ucb1", "a,z", "arms")):
        refusal = run_cli("start", "shop", "--policy", policy, "--arms", names, "--wait", WAIT, status=1).stderr
        assert f"differs in {field}" in refusal
    assert [run.policy for run in log.runs(policy="ucb1")] == ["ucb1"]
    assert log.find("shop").events == 2 and log.audit().ok


def test_starting_again_opens_the_run_unless_something_differs(log, shop):
    assert log.start("shop", policy="thompson", arms=["a", "b", "c"], wait=WAIT) is shop
    with pytest.raises(BanditlogError, match="differs in wait"):
        log.start("shop", policy="thompson", arms=["a", "b", "c"], wait=None)


@pytest.mark.parametrize(
    ("settings_", "message"),
    [
        ({"reward_range": None}, "no declared range"),
        ({"reward_range": (1, 5)}, "default_reward"),
        ({"wait": math.nan}, "wait"),
        ({"wait": 0}, "wait"),
        ({"arms": []}, "arms"),
        ({"arms": ["a", "a"]}, "twice"),
        ({"policy": "moss-horizon"}, "reads horizon"),
    ],
)
def test_a_bad_start_makes_no_log(log, settings_, message):
    with pytest.raises(BanditlogError, match=message):
        log.start("shop", **{"policy": "thompson", "arms": 2, "wait": 1} | settings_)
    assert not log.path.exists()


def test_a_policy_that_cannot_decide_is_not_adopted(log, shop):
    with pytest.raises(banditlog.FormulaError):
        shop.change(policy={"name": "bad", "score": "0 / n", "warmup": 0})
    assert shop.decide().step == 0
    assert log.audit().ok


def test_threads_share_a_run_while_a_simulation_and_an_audit_go_on(log, shop):
    def serve(_):
        return shop.reward(shop.decide().key, 1)

    with ThreadPoolExecutor(8) as pool, banditlog.Log(log.path) as other:
        simulation = pool.submit(other.run, experiment(horizon=300_000))
        audits = [pool.submit(log.audit) for _ in range(2)]
        assert set(pool.map(serve, range(300))) == {"recorded"}
        assert simulation.result() and all(audit.result().ok for audit in audits)
    assert log.audit().ok and log.find("shop").pulls == 300


def serve_until(run, total, acknowledged):
    """A forked worker that uses its parent's handle, and notes each call once it has returned."""
    with acknowledged.open("a", buffering=1) as notes:
        while (made := run.decide()).step < total:
            notes.write(f"{made.key} {made.arm} None\n")
            run.reward(made.key, made.step % 2)
            notes.write(f"{made.key} {made.arm} {made.step % 2}\n")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_lose_nothing_acknowledged_though_some_are_killed(log, tmp_path):
    total, luck = int(os.environ.get("BANDITLOG_DECISIONS", 3000)), random.Random(0)
    run = log.start("shop", policy="thompson:explore=0.1", arms=4, wait=600)
    run.decide()
    started = []

    def fork():
        arguments = (run, total, tmp_path / f"{len(started)}.txt")
        started.append(multiprocessing.get_context("fork").Process(target=serve_until, args=arguments))
        started[-1].start()
        return started[-1]

    workers = [fork() for _ in range(8)]
    log.close()  # a parent that lets go must not take the journal from under its children
    for share in range(1, 16):
        while log.find("shop").pulls < total * share / 20:
            time.sleep(0.002)
        workers[victim := luck.randrange(8)].kill()
        workers[victim] = fork()
    for worker in started:
        worker.join()
    assert {worker.exitcode for worker in started} == {0, -signal.SIGKILL}
    pulls = log.events("shop")
    logged = dict(zip(pulls.key, zip(pulls.arm, pulls.reward, strict=True), strict=True))
    assert len(logged) == len(pulls) >= total
    lines = [line.split() for path in tmp_path.glob("*.txt") for line in path.read_text().splitlines()]
    assert len(lines) > 1.9 * total
    assert all(
        logged[key][0] == arm and (reward == "None" or logged[key][1] == int(reward)) for key, arm, reward in lines
    )
    assert log.audit().ok


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda shop: shop.decide(exclude=["a", "b", "c"]), "no-arm-available"),
        (lambda shop: shop.decide(force="z"), "unknown-arm"),
        (lambda shop: shop.reward("nobody", 1), "unknown-key"),
        (lambda shop: [shop.decide("k", context={"n": n}) for n in (1, 2)], "conflict"),
    ],
)
def test_a_refusal_has_the_code_of_its_cause(shop, call, code):
    with pytest.raises(banditlog.RefusedError) as refusal:
        call(shop)
    assert refusal.value.code == code


def test_a_key_that_looks_like_one_that_the_run_made_is_told_from_it(log):
    run = log.start("keys", policy="uniform", arms=2, wait=None)
    made = run.decide()
    lookalikes = ["0", "0000000000", made.key[:-1], f"{made.key}0", "5", "-1", "1e3", "9" * 30]
    given = run.decide_many(lookalikes)
    assert [each.step for each in given] == list(range(1, 9))
    with banditlog.Log(log.path) as other:
        assert other.live("keys").decide_many([made.key, *lookalikes]) == [made, *given]
        assert other.live("keys").reward(made.key, 1) == "recorded"
        with pytest.raises(banditlog.RefusedError, match="unknown"):
            other.live("keys").reward("0-" + "f" * 13, 1)
    assert log.events("keys").reward[0] == 1 and log.audit().ok


@pytest.mark.parametrize("policy", ["thompson:explore=0.1", "discounted-ucb"])
def test_single_calls_and_batches_write_the_same_events(tmp_path, clock, monkeypatch, policy):
    """Single calls take a short way of their own. These events cross a seal."""
    monkeypatch.setattr("banditlog.live.appending.REPORTS_AT_ONCE", 7)

    def events_of(name, decide, reward):
        with banditlog.Log(tmp_path / name) as log:
            run = log.start("shop", policy=policy, arms=3, wait=WAIT, seed=1)
            run.reward_many([(made.key, 0) for made in run.decide_many(list(map(str, range(2_000))))])
            for wave in "abcde":
                run.decide(f"{wave}-excluding", exclude=["0"])
                keys = [f"{wave}-{number}-é" for number in range(20)]
                arms = [decide(run, key, {"wave": wave}).arm for key in keys]
                reward(run, [(key, arm == "1") for key, arm in zip(keys, arms, strict=True)])
            assert log.audit().ok
            return log.sql("select * from events")

    single = events_of(
        "single.db",
        lambda run, key, context: run.decide(key, context=context),
        lambda run, pairs: [run.reward(*pair) for pair in pairs],
    )
    batched = events_of(
        "batched.db",
        lambda run, key, context: run.decide_many([key], contexts=[context])[0],
        lambda run, pairs: run.reward_many(pairs),
    )
    assert single == batched and len(single) == 4_205


def test_a_refusal_late_in_a_long_batch_leaves_none_of_it(log, monkeypatch):
    monkeypatch.setattr("banditlog.live.appending.REPORTS_AT_ONCE", 2)
    run = log.start("long", policy="thompson", arms=2, wait=None)
    pairs = [(made.key, 1) for made in run.decide_many(5)]
    with pytest.raises(banditlog.RefusedError, match="already"):
        run.reward_many([*pairs, (pairs[0][0], 0)])
    assert log.find(run).events == 5
    assert run.reward_many([*pairs, pairs[0]]) == ["recorded"] * 5 + ["repeated"] and log.audit().ok
