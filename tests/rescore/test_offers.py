"""Imports that list the arms on offer, or the probabilities of all arms."""

import time

import numpy as np
import pytest

from banditlog import BanditlogError
from tests.imported_runs import write_import
from tests.rescore.test_rescore import simulated


def rotating(log, catalogue, count=4000, name="import", as_excluded=False):
    """Four arms are on offer, with chances of 0.4, 0.3, 0.2 and 0.1. Odd arms pay 0.6, and even ones 0.2."""
    draws, chances = np.random.default_rng(0), np.array([0.4, 0.3, 0.2, 0.1])
    offered = (draws.integers(0, catalogue, (count, 1)) + np.arange(4)) % catalogue
    place = draws.choice(4, count, p=chances)
    action = offered[np.arange(count), place]
    reward = 1.0 * (draws.random(count) < 0.2 + 0.4 * (action % 2))
    notes = {"offered": offered, "probabilities": [chances] * count}
    if as_excluded:
        notes = {"excluded": [sorted(set(range(catalogue)) - set(row)) for row in offered.tolist()]}
    context = [{"last": str(arm), "half": row % 2} for row, arm in enumerate(offered[:, -1])]
    run = write_import(
        log, map(str, range(catalogue)), action, reward, chances[place], name=name, context=context, **notes
    )
    return run, reward, chances[place]


def test_arms_on_offer_mean_the_same_as_the_others_excluded(log):
    split = {
        "name": "split",
        "select": "weights",
        "score": "share",
        "params": {"share": {"0": 1, "1": 4}},
        "explore": 0.4,
    }
    runs = rotating(log, 6)[0], rotating(log, 6, name="excluding", as_excluded=True)[0]
    scores = (log.rescore(run, "uniform", "always:1", "arm-in:last", split, by="half") for run in runs)
    for listed, excluding in zip(*scores, strict=True):
        assert listed.estimate and listed.scored == excluding.scored
        assert (listed.estimate, listed.dr, listed.ess) == pytest.approx(
            (excluding.estimate, excluding.dr, excluding.ess)
        )


def test_the_cost_follows_the_offer_and_not_the_catalogue(log):
    seconds = []
    for catalogue in (10, 2000, 60_000):  # the first compiles
        run, reward, propensity = rotating(log, catalogue, 20_000, name=str(catalogue))
        start = time.process_time()
        uniform, named = log.rescore(run, "uniform", "arm-in:last")
        seconds.append(time.process_time() - start)
        assert uniform.ips == pytest.approx((reward / 4 / propensity).mean())
        assert uniform.low < 0.4 < uniform.high and named.estimate == pytest.approx(reward[propensity == 0.1].mean())
        assert uniform.estimate and "Overlap is assumed" not in uniform.verdict
    assert seconds[2] < 1 + 3 * seconds[1]


def test_an_import_with_all_probabilities_is_scored_as_the_run_that_made_it(log):
    own = simulated(log, "epsilon-greedy:warmup=0", horizon=300)
    pulls = list(log.events(own))
    chances = [[arm.probability for arm in log.explain(own, step).arms] for step in range(300)]
    columns = ([getattr(pull, name) for pull in pulls] for name in ("action", "reward", "propensity"))
    run = write_import(log, "012", *columns, probabilities=chances)
    [ours], [theirs] = log.rescore(own, "uniform", constant_means=False), log.rescore(run, "uniform")
    assert (theirs.snips, theirs.low, theirs.high) == pytest.approx((ours.snips, ours.low, ours.high))
    assert theirs.verdict.split(" (declare")[0] == ours.verdict


def test_probabilities_show_a_lack_of_overlap_that_propensities_hide(log):
    draws = np.random.default_rng(0)
    blocked = np.arange(3000) % 50 == 0
    chances = np.where(blocked[:, None], [0.5, 0.5, 0], [0.4, 0.4, 0.2])
    action = np.array([draws.choice(3, p=row) for row in chances])
    columns = action, 1.0 * (draws.random(3000) < 0.3), chances[np.arange(3000), action]
    run = write_import(log, "abc", *columns, probabilities=chances)
    lacking, fine, learner = log.rescore(run, "always:c", "always:a", "ucb1")
    assert lacking.unsupported == pytest.approx(0.02) and "no overlap: 2% of" in lacking.verdict
    assert fine.estimate and "no overlap" in learner.verdict
    with pytest.raises(BanditlogError, match="step 0: an arm had a probability of at most 0, so"):
        log.rescore(run, "uniform", floor=0.1)


def test_probabilities_do_not_excuse_an_import_from_the_test_of_its_choices(log):
    run = write_import(log, "ab", [0, 0, 0, 1] * 500, 0, 0.5, probabilities=[[0.5, 0.5]] * 2000)
    assert "Each must be the probability that the chosen arm had" in log.rescore(run, "uniform")[0].verdict


def test_a_replay_takes_no_floor_from_probabilities_that_may_follow_a_context(log):
    run, *_ = rotating(log, 4)
    assert "Declare it with `floor`" in log.rescore(run, "ucb1", horizon=5)[0].verdict
    assert log.rescore(run, "ucb1", horizon=5, floor=0.1)[0].estimate
