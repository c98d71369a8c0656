"""How often the test of propensities raises an alarm, on honest and dishonest logs of several shapes.

`python -m tests.audit.alarm_study` prints the tables of docs/estimators.md and docs/auditing.md. Tests use fewer logs.
"""

import numpy as np

from banditlog.audit.propensities import SharesCheck
from banditlog.history.arm_lists import ArmLists
from banditlog.history.evidence import LoggedRows
from banditlog.stats.propensities import PropensityCheck


def fixed(luck, rows, true, logged=None):
    """Each log is its arms, its propensities and its weights."""
    arm = luck.choice(len(true), rows, p=true)
    return arm, np.array(true if logged is None else logged)[arm], np.ones(rows)


def uniform(luck, rows, arms, logged=None):
    return luck.integers(arms, size=rows), np.full(rows, logged or 1 / arms), np.ones(rows)


def varying(luck, rows, arms):
    table = luck.dirichlet([0.5] * arms, rows)
    arm = (luck.random((rows, 1)) > table.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return arm, table[np.arange(rows), arm], np.ones(rows)


def long_tail(luck, rows, arms):
    shares = 1 / np.arange(1, arms + 1)
    return fixed(luck, rows, shares / shares.sum())


def thinned_by_arm(luck, log):
    """One in ten of the first arm's rows is kept."""
    return thinned(luck, log, np.where(log[0] == 0, 10.0, 1.0))


def thinned_by_reward(luck, log):
    """All clicks are kept, which are commoner on later arms, and one in twenty of the rest."""
    clicked = luck.random(len(log[0])) < 0.01 + 0.04 * log[0]
    return thinned(luck, log, np.where(clicked, 1.0, 20.0))


def thinned(luck, log, weight):
    kept = luck.random(len(weight)) < 1 / weight
    return log[0][kept], log[1][kept], weight[kept]


HONEST = {
    "2 even arms, 1,000 rows": lambda luck: uniform(luck, 1000, 2),
    "5 even arms, 1,800 rows": lambda luck: uniform(luck, 1800, 5),
    "1,000 even arms, 2,000 rows": lambda luck: uniform(luck, 2000, 1000),
    "a billion even arms, 100 rows": lambda luck: uniform(luck, 100, 10**9),
    "5,000 arms with a long tail, 2,000 rows": lambda luck: long_tail(luck, 2000, 5000),
    "2 arms, new probabilities in each of 2,000 rows": lambda luck: varying(luck, 2000, 2),
    "5 arms, new probabilities in each of 2,000 rows": lambda luck: varying(luck, 2000, 5),
    "5 even arms, propensities 2.4% too small, 5,000 rows": lambda luck: uniform(luck, 5000, 5, 0.2 / 1.024),
    "80/20, 10,000 decisions thinned by arm": lambda luck: thinned_by_arm(luck, fixed(luck, 10_000, [0.8, 0.2])),
    "3 even arms, 20,000 decisions thinned by reward": lambda luck: thinned_by_reward(luck, uniform(luck, 20_000, 3)),
}
DISHONEST = {
    "60/40 logged as even, 1,000 rows": lambda luck: fixed(luck, 1000, [0.6, 0.4], [0.5] * 2),
    "one arm of 5 with 200 of 360, 1,800 rows": lambda luck: fixed(luck, 1800, [2 / 9] * 4 + [1 / 9], [0.2] * 5),
    "one arm of 5 with 540 of 360, 1,800 rows": lambda luck: fixed(luck, 1800, [0.175] * 4 + [0.3], [0.2] * 5),
    "1,000 even arms logged as 1,500, 2,000 rows": lambda luck: uniform(luck, 2000, 1000, 1 / 1500),
    "70/30 logged as 80/20, 10,000 decisions thinned by arm": lambda luck: thinned_by_arm(
        luck, fixed(luck, 10_000, [0.7, 0.3], [0.8, 0.2])
    ),
    "50/25/25 logged as even, 20,000 decisions thinned by reward": lambda luck: thinned_by_reward(
        luck, fixed(luck, 20_000, [0.5, 0.25, 0.25], [1 / 3] * 3)
    ),
}


def alarms(shape, logs):
    """As in an import, a run has only the arms that were chosen."""
    luck, count = np.random.default_rng(0), 0
    for _ in range(logs):
        arm, propensity, weight = shape(luck)
        names, action = np.unique(arm, return_inverse=True)
        check = PropensityCheck(tuple(map(str, names)))
        check.add(np.arange(len(arm)), action, propensity, np.full(len(arm), len(names)), weight)
        count += check.finding() is not None
    return count


def shares(luck, decisions, true, logged=None, given=True, days=None):
    """A log with all arms' probabilities if those are `given`, and in daily totals if there are `days`."""
    true = np.array(true) / np.sum(true)
    logged = true if logged is None else np.array(logged)
    action, count = luck.choice(len(true), 0 if days else decisions, p=true), None
    if days:
        action, count = np.tile(np.arange(len(true)), days), luck.multinomial(decisions // days, true, days).ravel()
    count = np.ones(len(action)) if count is None else count.astype(float)
    line = np.zeros(len(action), int)
    return LoggedRows(
        step=np.arange(len(action)),
        action=action,
        reward=np.zeros(len(action)),
        propensity=logged[action],
        size=count,
        count=count,
        offer=line,
        offer_lists=ArmLists.of_table(np.ones((1, len(true)), bool)),
        excluding=False,
        probabilities=ArmLists.of_table(logged[np.newaxis])[line] if given else None,
    )


HONEST_SHARES = {
    "100 even arms, 36,000 rows": lambda luck: shares(luck, 36_000, [1] * 100, given=False),
    "60/38/2 with all probabilities, 20,000 rows": lambda luck: shares(luck, 20_000, [60, 38, 2]),
    "4 even arms, 80 million decisions in 800 rows": lambda luck: shares(luck, 80_000_000, [1] * 4, days=200),
}
DISHONEST_SHARES = {
    "one arm of 100 with 200 of 360": lambda luck: shares(luck, 36_000, [200] + [360] * 99, [0.01] * 100, given=False),
    "an arm with 1% logged as 2%, 20,000 rows": lambda luck: shares(luck, 20_000, [60.6, 38.4, 1], [0.6, 0.38, 0.02]),
    "one arm of 4 with 24%, 80 million decisions in 800 rows": lambda luck: shares(
        luck, 80_000_000, [24, 25.33, 25.33, 25.33], [0.25] * 4, days=200
    ),
}


def share_alarms(shape, logs):
    luck, count = np.random.default_rng(0), 0
    for _ in range(logs):
        rows = shape(luck)
        check = SharesCheck(tuple(map(str, range(rows.offer_lists.arms))))
        check.add(rows)
        count += check.finding() is not None
    return count


if __name__ == "__main__":
    for kind, shapes, logs in (("honest", HONEST, 5000), ("dishonest", DISHONEST, 1000)):
        for name, shape in shapes.items():
            print(f"| {name} | {kind} | {alarms(shape, logs):,} of {logs:,} |", flush=True)
    print()
    for kind, shapes, logs in (("honest", HONEST_SHARES, 5000), ("dishonest", DISHONEST_SHARES, 1000)):
        for name, shape in shapes.items():
            print(f"| {name} | {kind} | {share_alarms(shape, logs):,} of {logs:,} |", flush=True)
