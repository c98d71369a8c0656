from contextlib import closing
from functools import partial

import numpy as np

import banditlog
from tests.benchmarks import peers
from tests.benchmarks.measure import fresh, in_turn, row, seconds

EPSILON = "epsilon-greedy:epsilon=0.2"
RATES = dict(zip("abc", peers.W1, strict=True))
_luck = np.random.default_rng(0)


def one_by_one(run, count=1000):
    """Seconds for a decision and its reward."""

    def work():
        for draw in _luck.random(count).tolist():
            made = run.decide()
            run.reward(made.key, draw < RATES[made.arm])

    return seconds(work) / count


def in_batches(run, count=50_000):
    def work():
        for draws in _luck.random((count // 1000, 1000)).tolist():
            run.reward_many(
                [(made.key, draw < RATES[made.arm]) for made, draw in zip(run.decide_many(1000), draws, strict=True)]
            )

    return count / seconds(work)


def one_at_a_time(folder):
    plain, indexed = (peers.bare_connection(folder / name) for name in ("plain.db", "indexed.db"))
    with banditlog.Log(folder / "live.db") as log, closing(plain), closing(indexed):
        runs = [log.start(policy, policy=policy, arms=list(RATES), wait=600) for policy in (EPSILON, "thompson")]
        floors = partial(peers.bare_commits, plain), partial(peers.bare_commits, indexed, indexed=True)
        *ours, bare, keyed = in_turn(*(partial(one_by_one, run) for run in runs), *floors)
    for name, figures in zip(("epsilon-greedy", "Thompson"), ours, strict=True):
        yield row(f"Live decision and reward, {name}", figures, "two bare commits", bare, "s")
    yield row("The same, epsilon-greedy", ours[0], "two with a key and a head", keyed, "s")


def batches(folder):
    with banditlog.Log(folder / "live.db") as log:
        run = log.start("shop", policy=EPSILON, arms=list(RATES), wait=600)
        ours, theirs = in_turn(partial(in_batches, run), lambda: peers.gittins_logged(fresh(folder), 50_000))
    yield row("Live, batches of 1,000", ours, "gittins with its log", theirs, "/s")


def after_ten_million(folder):
    with banditlog.Log(folder / "long.db") as long, banditlog.Log(folder / "new.db") as new:
        runs = [log.start("shop", policy=EPSILON, arms=list(RATES), wait=600) for log in (long, new)]
        in_batches(runs[0], 5_000_000)
        late, early = in_turn(*(partial(one_by_one, run) for run in runs))
    yield row("Live, after 10 million events", late, "a new run", early, "s")


def audit(folder):
    with banditlog.Log(folder / "live.db") as log:
        in_batches(log.start("shop", policy=EPSILON, arms=list(RATES), wait=600), 300_000)
        ours, bare = in_turn(lambda: 600_000 / seconds(log.audit), partial(peers.bare_scan, log.path))
    yield row("Audit of a live run", ours, "bare scan", bare, "/s")
