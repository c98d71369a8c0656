"""How often the test of propensities raises an alarm, on honest and dishonest logs of several shapes.

`python -m tests.audit.alarm_study` prints the table of docs/estimators.md. The tests run it with fewer logs.
"""

import numpy as np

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


if __name__ == "__main__":
    for kind, shapes, logs in (("honest", HONEST, 5000), ("dishonest", DISHONEST, 1000)):
        for name, shape in shapes.items():
            print(f"| {name} | {kind} | {alarms(shape, logs):,} of {logs:,} |", flush=True)
