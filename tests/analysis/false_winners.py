"""How often `conclude` and `state` name a winner that is none, and how soon `conclude` names a true one.

`make coverage` prints the tables of docs/accuracy.md.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import banditlog
from banditlog.analysis.comparison import Comparison
from banditlog.analysis.verdict import WINNER, Question, judge
from banditlog.history.arm_lists import ArmLists
from banditlog.history.evidence import LoggedRows

POLICIES = ["uniform", "epsilon-greedy", "thompson", "thompson:explore=0.1", "top-two-thompson"]
HORIZON, BATCH = 42_000, 50
DAY = HORIZON // 21


def level(at, rate, gradual=False):
    return {"at": at, "probabilities": [rate] * 3, "gradual": gradual}


BASE_RATES = {
    "flat": [],
    "jump to 6%": [level(HORIZON // 2, 0.06)],
    "jump to 3.6%": [level(HORIZON // 2, 0.036)],
    "weekly cycle": [level(day * DAY, 0.05 if day % 7 == 5 else 0.03) for day in (5, 7, 12, 14, 19)],
    "trend": [level(HORIZON, 0.06, gradual=True)],
}


def simulate(log, name, policy, runs, horizon, **environment):
    experiment = {"name": name, "horizon": horizon, "environment": {"kind": "bernoulli", "batch": BATCH} | environment}
    made = log.run(experiment, policies=[policy], repetitions=runs, keep="digests", jobs=1)
    return made, log.compare(name, conclude=True)[0]


def equal_arms(log, policy, base_rate, runs):
    """The shares of runs with a winner at some look, and at the end with a P(best) over 95% or disjoint intervals."""
    changes = BASE_RATES[base_rate]
    made, prospect = simulate(
        log, f"{policy} {base_rate}", policy, runs, HORIZON, probabilities=[0.03] * 3, changes=changes
    )
    sure = disjoint = 0
    for run in made:
        pulls = log.events(run)
        arms = log.state(log.import_data({"arm": pulls.action, "reward": pulls.reward}).run)
        sure += max(arm.p_best or 0 for arm in arms) > 0.95
        disjoint += arms[0].low is not None and max(arm.low for arm in arms) > min(arm.high for arm in arms)
    return prospect.wrong, sure / runs, disjoint / runs


def lognormal(luck, count, sigma):
    return luck.lognormal(-(sigma**2) / 2, sigma, count)


# Pairs of arms with equal means.
REVENUES = {
    "3.6% pay 10; 0.3% pay 120": lambda luck, n: [10.0 * (luck.random(n) < 0.036), 120.0 * (luck.random(n) < 0.003)],
    "5% pay about 20; 0.1% about 1,000": lambda luck, n: [
        20 * lognormal(luck, n, 0.3) * (luck.random(n) < 0.05),
        1000 * lognormal(luck, n, 0.3) * (luck.random(n) < 0.001),
    ],
    "3% pay lognormal amounts, sigma 0.5; sigma 2": lambda luck, n: [
        50 * lognormal(luck, n, sigma) * (luck.random(n) < 0.03) for sigma in (0.5, 2)
    ],
}


REVENUE_SPEC = banditlog.RunSpec("imported", "revenue", ("a", "b"), reward_range=None)
QUESTION = Question(control=0, in_use=np.ones(2, bool), margin=None, alpha=0.05)


def two_arms(action, reward, count, first=0):
    return LoggedRows(
        step=first + np.arange(len(action)),
        action=action,
        reward=reward,
        propensity=np.full(len(action), 0.5),
        size=count,
        count=count,
        offer=np.zeros(len(action), int),
        probabilities=np.full((len(action), 2), 0.5),
        offer_lists=ArmLists.of_table(np.ones((1, 2), bool)),
        excluding=False,
    )


def revenue_winner(rewards, luck, looks):
    """The first step at which an even split of two arms with these rewards has a winner, or None."""
    count = len(rewards[0])
    comparison = Comparison(REVENUE_SPEC, 2, paired=True, may_be_sorted=False)
    action = luck.integers(2, size=count)
    rows = two_arms(action, np.choose(action, rewards), np.ones(count))
    for part in np.array_split(np.arange(count), looks):
        comparison.add(rows[part])
        if judge(comparison, QUESTION).word == WINNER:
            return int(part[-1]) + 1
    return None


def false_revenue_winners(case, runs, decisions=200_000, looks=100):
    lucks = map(np.random.default_rng, range(runs))
    return np.mean([revenue_winner(REVENUES[case](luck, decisions), luck, looks) is not None for luck in lucks])


# The same, and two cases in which a day's total has few purchases.
DAILY_REVENUES = REVENUES | {
    "3% pay lognormal amounts, sigma 1": lambda luck, n: [
        50 * lognormal(luck, n, 1) * (luck.random(n) < 0.03) for _ in "ab"
    ],
    "3% pay 10; 0.01% pay 3,000": lambda luck, n: [10.0 * (luck.random(n) < 0.03), 3000.0 * (luck.random(n) < 0.0001)],
}


def daily_revenue(luck, case, lift=0.0, days=42, per_day=4000):
    """Counts and sums by day and arm. The second arm's share grows from 10% to 90%, and weekends pay twice as much."""
    counts, sums = np.zeros((days, 2), int), np.zeros((days, 2))
    for day, share in enumerate(np.linspace(0.1, 0.9, days)):
        counts[day] = round(per_day * (1 - share)), round(per_day * share)
        sums[day] = [
            rewards[:n].sum() for rewards, n in zip(DAILY_REVENUES[case](luck, per_day), counts[day], strict=True)
        ]
    return counts, sums * [1, 1 + lift] * (1 + (np.arange(days) % 7 > 4))[:, np.newaxis]


def daily_winner(counts, sums):
    """Whether a look after some day finds a winner."""
    comparison = Comparison(REVENUE_SPEC, 2, paired=False, may_be_sorted=False)
    for day, (count, total) in enumerate(zip(counts * 1.0, sums, strict=True)):
        comparison.add(two_arms(np.arange(2), total / count, count, first=2 * day), np.full(2, day))
        if judge(comparison, QUESTION).word == WINNER:
            return True
    return False


def false_daily_winners(case, runs):
    return np.mean([daily_winner(*daily_revenue(luck, case)) for luck in map(np.random.default_rng, range(runs))])


def read_a_context(luck, rows=10_000, lift=0.0, explore=0.4):
    """Phones pay more and mostly get the third arm, and other devices the first. With propensities and devices."""
    phone = luck.random(rows) < 0.5
    action = np.where(luck.random(rows) < 1 - explore, 2 * phone, luck.integers(3, size=rows))
    reward = luck.random(rows) < np.where(phone, 0.3, 0.1) + lift * (action == 1)
    return action, reward, explore / 3 + (1 - explore) * (action == 2 * phone), np.where(phone, "phone", "desk")


def false_weighted_winners(log, explore, runs):
    """Of imports that lack the context that their logger read: the shares with a winner, and with no answer."""
    found = []
    for luck in map(np.random.default_rng, range(runs)):
        action, reward, propensity, _ = read_a_context(luck, explore=explore)
        found.append(log.conclude(log.import_data({"arm": action, "reward": reward, "propensity": propensity}).run))
    return np.mean([each.winner is not None for each in found]), np.mean([not each.decisions for each in found])


def four_against_five(log, policy, runs):
    return simulate(log, f"{policy} 4 and 5", policy, runs, 60_000, probabilities=[0.04, 0.05])[1]


def main(runs):
    with tempfile.TemporaryDirectory() as folder:
        for base_rate in BASE_RATES:
            for policy in POLICIES:
                with banditlog.Log(Path(folder, "study.db")) as log:
                    shares = equal_arms(log, policy, base_rate, runs)
                log.path.unlink()
                print(f"| {base_rate} | `{policy}` |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)
        for case in REVENUES:
            print(f"| {case} | {false_revenue_winners(case, 5 * runs):.1%} |", flush=True)
        for case in DAILY_REVENUES:
            print(f"| daily totals: {case} | {false_daily_winners(case, 5 * runs):.1%} |", flush=True)
        with banditlog.Log(Path(folder, "power.db")) as log:
            for explore in (0.4, 0.06):
                wrong, withheld = false_weighted_winners(log, explore, 5 * runs)
                print(f"| context, explore {explore} | {wrong:.1%} | {withheld:.1%} |", flush=True)
            for policy in ("uniform", "top-two-thompson", "thompson:explore=0.1"):
                found = four_against_five(log, policy, 3 * runs)
                print(f"| `{policy}` | {found.concluded:.0%} | {found.median_step:,} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
