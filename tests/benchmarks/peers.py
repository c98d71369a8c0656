"""The same work done by others: each function returns a rate a second."""

import sqlite3
import time
from contextlib import closing

import numpy as np

from tests.benchmarks.measure import seconds

W1 = [0.02, 0.06, 0.10]
W2 = [arm / 100 for arm in range(1, 11)]


def bare_connection(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return connection


def bare_insert(path, count, **more):
    """Multi-row VALUES of ready-made lists, keyed like the log and as durable, in commits of 100,000 rows."""
    width = 5 + len(more)
    rows = [cell for seq in range(100_000) for cell in (1, seq, seq % 3, float(seq % 10 == 0), 1.0, *more.values())]
    columns = ", ".join(["run INTEGER, seq INTEGER, action INTEGER, reward REAL, propensity REAL", *more])
    sql = "INSERT INTO events VALUES " + ",".join([f"({','.join('?' * width)})"] * 200)
    spent = 0
    with closing(bare_connection(path)) as connection:
        connection.execute(f"CREATE TABLE events ({columns}, PRIMARY KEY (run, seq)) WITHOUT ROWID")
        for first in range(0, count, 100_000):
            rows[1::width] = range(first, first + 100_000)
            start = time.perf_counter()
            connection.execute("BEGIN")
            for at in range(0, len(rows), 200 * width):
                connection.execute(sql, rows[at : at + 200 * width])
            connection.execute("COMMIT")
            spent += time.perf_counter() - start
    return count / spent


def bare_scan(path):
    with closing(sqlite3.connect(path)) as connection:
        [(count,)] = connection.execute("SELECT sum(stored) FROM runs")
        start = time.perf_counter()
        for _ in connection.execute("SELECT run, seq, action, reward, propensity FROM events"):
            pass
        return count / (time.perf_counter() - start)


def bare_commits(path, count):
    with closing(bare_connection(path)) as connection:
        connection.execute("CREATE TABLE events (seq INTEGER PRIMARY KEY, action, reward)")
        return count / seconds(
            lambda: [connection.execute("INSERT INTO events VALUES (?, 1, 0.5)", [seq]) for seq in range(count)]
        )


def pymab_loop(policy, means, horizon, repetitions):
    import pymab
    from pymab import _backend, policies

    kind, settings = {
        "epsilon-greedy:epsilon=0.2": (policies.EpsilonGreedyPolicy, {"epsilon": 0.2}),
        "softmax": (policies.SoftmaxPolicy, {"temperature": 0.1}),
        "ucb1": (policies.UCBPolicy, {}),
        "moss": (policies.MOSSPolicy, {"horizon": horizon}),
        "thompson": (policies.BernoulliThompsonSamplingPolicy, {}),
        "kl-ucb": (policies.KLUCBPolicy, {"c": 1e-9}),  # it refuses 0
    }[policy]
    spent = seconds(
        _backend.run_native_experiment,
        environment=pymab.BanditEnvironment(np.array(means), reward_model=pymab.BernoulliReward()),
        policies={policy: kind(n_arms=len(means), **settings)},
        horizon=horizon,
        n_replicates=repetitions,
        seed=0,
        reward_coupling="common",
        record_contexts=False,
        clock=time.process_time,
    )
    return horizon * repetitions / spent


def gittins_logged(path, count):
    """Epsilon-greedy decisions and rewards, appended to its buffered JSON Lines log."""
    import gittins

    state, arms = gittins.create(bits=8, horizon=3600.0, epsilon=0.2), [(str(arm), {}) for arm in range(3)]
    luck = np.random.default_rng(0).random(count).tolist()
    start = time.perf_counter()
    with path.open("w") as log:
        for draw in luck:
            decision = gittins.decide(state, {}, arms, time.time(), "bench")
            learnt = gittins.learn(state, decision.decision_id, float(draw < W1[decision.chosen]), time.time())
            log.write(f"{gittins.log_line(decision)}\n{gittins.log_line(learnt)}\n")
    return count / (time.perf_counter() - start)


def eventsourcing_replay(path, count):
    """Store pulls as the events of one aggregate, and return a function that measures their replay."""
    from eventsourcing.application import Application

    from tests.benchmarks.aggregate import Bandit

    application = Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)})
    bandit = Bandit()
    for step in range(count):
        bandit.pull(step % 3, float(step % 10 == 0))
    application.save(bandit)
    return lambda: count / seconds(application.repository.get, bandit.id)


def vw_interval(propensities, rewards):
    from estimators.bandits import cs

    start, interval = time.perf_counter(), cs.Interval()
    for propensity, reward in zip(propensities, rewards, strict=True):
        interval.add_example(propensity, reward, 1 / 3)
    interval.get()
    return len(rewards) / (time.perf_counter() - start)
