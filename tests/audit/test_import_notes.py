"""Audits of imports with counts, lists of the arms on offer, and all arms' probabilities."""

import numpy as np
import pytest

from banditlog.errors import BanditlogError
from banditlog.stats.propensities import PropensityCheck
from tests.audit import alarm_study
from tests.audit.test_lag import late_log, ucb1
from tests.imported_runs import append_file, write_import


def daily_totals(log, true, logged, by_arm=False, **options):
    """80 million impressions, in a row for each arm on each of 200 days."""
    luck = np.random.default_rng(0)
    counts, action = luck.multinomial(400_000, true, 200).ravel(), np.tile(np.arange(len(true)), 200)
    if by_arm:
        counts, action = counts[action.argsort()], np.sort(action)
    clicks, propensity = luck.binomial(counts, 0.02), np.array(logged)[action]
    return write_import(log, "abcd"[: len(true)], action, clicks, propensity, decisions=counts, **options)


@pytest.mark.parametrize("by_arm", [False, True])
@pytest.mark.parametrize("shares", [[0.25] * 4, [0.7, 0.1, 0.15, 0.05], [0.9, 0.1]])
def test_honest_totals_pass_in_any_order(log, shares, by_arm):
    daily_totals(log, shares, shares, by_arm, probabilities=[shares] * 200 * len(shares))
    policy = "weights:" + ",".join(f"{arm}={share}" for arm, share in zip("abcd", shares, strict=False))
    for report in (log.audit(), log.audit(policy=policy)):
        assert (report.findings, report.notes, report.checked) == ([], [], 80_000_000)


def test_totals_that_do_not_fit_fail(log):
    daily_totals(log, [0.26, 0.24, 0.25, 0.25], [0.25] * 4)
    assert "arm 'a' was chosen 1.04 times as often" in log.audit().findings[0].message
    run = daily_totals(log, [0.501, 0.499], [0.5] * 2, name="slightly")
    assert "of an expected 40,000,000" in log.audit(run, policy="uniform").findings[0].message
    assert log.audit(run, policy="always:a").disallowed == log.state(run)[1].n


@pytest.mark.parametrize("policy", ["thompson", "ucb1", {"score": "0", "warmup": 1}])
def test_totals_are_refused_for_a_policy_that_goes_by_the_order(log, policy):
    write_import(log, "ab", [0, 1], [1, 3], decisions=[None, 10])
    with pytest.raises(BanditlogError, match="has rows of totals"):
        log.audit(policy=policy)


@pytest.mark.parametrize("arms", [2, 5])
def test_a_row_of_totals_is_bet_on_as_its_decisions_are(arms):
    luck = np.random.default_rng(arms)
    action, count = luck.integers(arms, size=60), luck.choice([1, 1, 2, 17, 300], 60)
    propensity, weight = luck.uniform(0.1, 0.9, 60), np.tile([4.0, 1.0], 30)
    totals, singles = (PropensityCheck(tuple("abcde"[:arms])) for _ in range(2))
    for rows in np.split(np.arange(60), [2, 30]):
        choices, size = np.full(len(rows), arms), weight[rows] * count[rows]
        totals.add(rows, action[rows], propensity[rows], choices, size, count[rows])
        each = np.repeat(rows, count[rows])
        singles.add(each, action[each], propensity[each], np.full(len(each), arms), weight[each])
    np.testing.assert_allclose(totals.excess(), singles.excess(), rtol=1e-9)
    assert totals.finding()[1] == singles.finding()[1]


@pytest.mark.parametrize(("share", "passes"), [(0.8, True), (0.7, False)])
def test_a_row_may_have_both_a_count_and_a_weight(log, share, passes):
    luck = np.random.default_rng(0)
    counts = luck.multinomial(10_000, [share, 1 - share], 20)
    counts[:, 0] = luck.binomial(counts[:, 0], 0.1)
    notes = {"decisions": counts.ravel(), "context": [{"_weight": 10}, None] * 20}
    write_import(log, "ab", [0, 1] * 20, 0, [0.8, 0.2] * 20, **notes)
    assert log.audit().ok == log.audit(policy="weights:a=0.8,b=0.2").ok == passes


def test_a_sum_is_held_to_its_count_times_the_range(log):
    write_import(log, "ab", [0] * 4, [0.1 + 0.1 + 0.1, 0.31, -0.3, -0.4], reward_range=(-0.1, 0.1), decisions=[3] * 4)
    assert [(each.step, each.kind) for each in log.audit().findings] == [(1, "reward"), (3, "reward")]


@pytest.mark.parametrize(
    ("notes", "said"),
    [
        ({"decisions": 0}, "no number of decisions"),
        ({"offered": [1, 2]}, "chosen arm was not on offer"),
        ({"offered": []}, "chosen arm was not on offer"),
        ({"excluded": [0]}, "chosen arm was not on offer"),
        ({"offered": [0, 1], "excluded": [2]}, "lists both"),
        ({"offered": [0, 0]}, "twice"),
        *(({"offered": text}, "does not have") for text in ("[0,3]", "[0,-1]", "[0,1.0]", "[0],[1]", "0", "[[0]]", "")),
        *(({"probabilities": text}, "from 0 to 1") for text in ("[0.5,NaN]", "[0.5,0,0,0.5]", '[0.5,"0.5"]', "{}")),
        ({"probabilities": [0.5, 0.25, 0.25], "offered": [0, 1]}, "from 0 to 1"),
        ({"probabilities": [0.4, 0.6]}, "not the chosen arm's"),
        ({"probabilities": [0.5, 0.4]}, "do not add up"),
        ({"probabilities": [0.5, 0.5], "excluded": [1]}, "not on offer has a probability"),
    ],
)
def test_a_row_that_contradicts_itself_is_found_at_its_step(log, notes, said):
    columns = {name: [None] * 5 + [value, None] for name, value in notes.items()}
    with pytest.MonkeyPatch.context() as patch:  # as a forger would, who has no fold to get past
        patch.setattr("banditlog.events.Events.counts", lambda events: np.ones(len(events)))
        write_import(log, "abc", [0] * 7, 1, 0.5, **columns)
    [finding] = log.audit().findings
    assert finding.step == 5 and said in finding.message


def test_an_arm_cannot_be_on_offer_before_its_file(log):
    write_import(log, "ab", [0], 1, offered=[[0, 2]])
    append_file(log, 1, [2], 1, new_arms=["c"], offered=[[0, 2]])
    assert [finding.step for finding in log.audit().findings] == [0]


@pytest.mark.parametrize(
    "edit",
    ["decisions = 11", "decisions = NULL", "decisions = -1", "offered = '[0,1]'", "probabilities = '[0.5,0.499]'"],
)
def test_an_edited_note_is_found(log, tamper, edit):
    write_import(log, "abc", [0, 1], 1, 0.5, decisions=[10, 10], offered=[[1, 0]] * 2, probabilities=[[0.5, 0.5]] * 2)
    assert log.audit().ok
    tamper(log.path, f"UPDATE details SET {edit} WHERE seq = 1")
    assert "digest" in {finding.kind for finding in log.audit().findings}


def test_an_arm_that_falls_short_of_its_own_probabilities_is_found(log):
    """The chosen arms' propensities alone cannot show this."""
    luck = np.random.default_rng(0)
    logged = np.array([0.6, 0.38, 0.02])
    for name, true in {"honest": logged, "short": [0.606, 0.384, 0.01]}.items():
        action = luck.choice(3, 20_000, p=true)
        known = [None, *[logged.tolist()] * 19_999]
        write_import(log, "abc", action, 0, logged[action], name=name, probabilities=known)
    [finding] = log.audit().findings
    assert finding.run == 2 and f"arm 'c' has {(action[1:] == 2).sum()} decisions of an expected 400" in finding.message


@pytest.mark.parametrize(("arms", "propensity"), [(50, 0.02), (60, 0.0167), (200, 0.005)])
def test_one_of_many_even_arms_that_falls_short_is_found(log, arms, propensity):
    action = np.random.default_rng(0).integers(arms, size=360 * arms)
    write_import(log, map(str, range(arms)), action, 0, propensity, name="honest")
    short = np.delete(action, np.flatnonzero(action == 7)[200:])
    write_import(log, map(str, range(arms)), short, 0, propensity)
    [finding] = log.audit().findings
    assert finding.run == 2 and "arm '7' has 200 decisions of an expected 35" in finding.message


def test_one_of_many_arms_may_have_had_no_chance_for_a_while(log):
    luck = np.random.default_rng(0)
    action = np.concatenate([luck.integers(arms, size=20_000) for arms in (99, 100)])
    write_import(log, map(str, range(100)), action, 0, np.repeat([1 / 99, 1 / 100], 20_000))
    assert log.audit().ok


@pytest.mark.parametrize("shape", alarm_study.HONEST_SHARES)
def test_honest_shares_of_each_shape_pass(shape):
    assert alarm_study.share_alarms(alarm_study.HONEST_SHARES[shape], 20) == 0


@pytest.mark.parametrize("shape", alarm_study.DISHONEST_SHARES)
def test_dishonest_shares_of_each_shape_mostly_fail(shape):
    assert alarm_study.share_alarms(alarm_study.DISHONEST_SHARES[shape], 20) > 10


def test_a_favoured_arm_of_a_rotating_catalogue_is_found(log):
    luck = np.random.default_rng(0)
    offered = (np.arange(8000)[:, None] // 400 * 4 + np.arange(8)).tolist()
    action = [offer[luck.integers(8)] for offer in offered]
    favoured = [40 if 40 in offer and luck.random() < 0.2 else arm for offer, arm in zip(offered, action, strict=True)]
    for name, chosen in {"honest": action, "favouring": favoured}.items():
        write_import(log, map(str, range(84)), chosen, 0, 0.125, name=name, offered=offered)
    for report in (log.audit(), log.audit(policy="uniform")):
        [finding] = report.findings
        assert finding.run == 2 and "arm '40'" in finding.message


def test_a_lagging_logger_is_followed_across_appended_files(log):
    rows = late_log(ucb1, batch=50)
    write_import(log, "012", rows["arm"][:1020], rows["reward"][:1020])
    append_file(log, 1, rows["arm"][1020:], rows["reward"][1020:], new_arms=["3"], offered=[[2, 1, 0]] * 1980)
    assert log.audit(policy="ucb1").notes[0].endswith("all its 3,000 decisions pass with `batch=50`")
    report = log.audit(policy="ucb1", batch=50)
    assert (report.ok, report.checked) == (True, 3000)


def test_the_horizon_of_a_grown_import_covers_all_its_files(log):
    rows = late_log(ucb1, 500)
    whole = write_import(log, "012", rows["arm"], rows["reward"], name="whole")
    grown = write_import(log, "012", rows["arm"][:50], rows["reward"][:50])
    append_file(log, grown, rows["arm"][50:], rows["reward"][50:])
    one, other = (log.audit(run, policy="moss-horizon").disallowed for run in (whole, grown))
    assert one == other
    one, other = (log.explain(run, 300, policy="moss-horizon").other.arms for run in (whole, grown))
    assert one == other
