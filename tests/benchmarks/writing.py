import sys
from functools import partial

import numpy as np

import banditlog
from banditlog.engine.simulation import Simulation
from banditlog.store import formats
from banditlog.store.formats.interface import DigestState
from tests.benchmarks import peers
from tests.benchmarks.measure import fresh, in_turn, process, row, seconds
from tests.benchmarks.simulating import simulate
from tests.samples import command, experiment

BARE_SCRIPT = """
import numba, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.executescript('PRAGMA journal_mode = WAL; CREATE TABLE events (run, seq, action, reward, propensity)')
sql = 'INSERT INTO events VALUES ' + ','.join(['(?, ?, ?, ?, ?)'] * 200)
for at in range(0, 400_000, 200):
    connection.execute(sql, [cell for seq in range(at, at + 200) for cell in (1, seq, 2, 0.0, 1.0)])
connection.commit()
connection.close()
"""


def store_every_pull(folder):
    one, several, bare, gittins = in_turn(
        partial(simulate, folder, "epsilon-greedy:epsilon=0.2", peers.W1, 3_000_000),
        partial(simulate, folder, "epsilon-greedy:epsilon=0.2", peers.W1, 750_000, 4),
        lambda: peers.bare_insert(fresh(folder), 3_000_000),
        lambda: peers.gittins_logged(fresh(folder), 50_000),
    )
    yield row("Simulate, every pull stored", one, "bare insert", bare, "/s")
    yield row("The same", one, "gittins with its log", gittins, "/s")
    yield row("The same, four runs at once", several, "bare insert", bare, "/s")


def start_up(folder):
    ours, bare = in_turn(
        lambda: process(command("run", "moss-vs-ucb1", "--log", fresh(folder))),
        lambda: process([sys.executable, "-c", BARE_SCRIPT, fresh(folder)]),
    )
    yield row("`run moss-vs-ucb1`", ours, "import numba and insert", bare, "s")


def write_csv(path, count, noted=False):
    """Arm, reward and propensity; if `noted`, also a time and two columns of context."""
    luck = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("arm,reward,propensity" + ",time,country,age" * noted + "\n")
        for first in range(0, count, 100_000):
            arms = luck.choice(3, 100_000, p=[0.1, 0.2, 0.7]).tolist()
            times = (np.datetime64("2026-01-01T00:00:00") + np.arange(first, first + 100_000)).astype(str).tolist()
            for arm, draw, time in zip(arms, luck.random(100_000).tolist(), times, strict=True):
                notes = f",{time},{'NO' if time[-1] < '5' else 'SE'},{18 + int(time[-2:])}" if noted else ""
                file.write(f"{'abc'[arm]},{draw < peers.W1[arm]:d},{(0.1, 0.2, 0.7)[arm]}{notes}\n")
    return path


def write_shuffled_csv(path, count):
    """The same with time and context, in no order, and with a random key of 32 characters in each row."""
    luck = np.random.default_rng(0)
    moments = np.datetime64("2026-01-01T00:00:00") + luck.permutation(count)
    with path.open("w") as file:
        file.write("key,arm,reward,propensity,time,country,age\n")
        for some in np.split(moments, count // 100_000):
            keys = luck.bytes(16 * len(some)).hex(" ", 16).split()
            arms, draws = luck.choice(3, len(some), p=[0.1, 0.2, 0.7]).tolist(), luck.random(len(some)).tolist()
            for key, arm, draw, time in zip(keys, arms, draws, some.astype(str).tolist(), strict=True):
                notes = f"{time},{'NO' if time[-1] < '5' else 'SE'},{18 + int(time[-2:])}"
                file.write(f"{key},{'abc'[arm]},{draw < peers.W1[arm]:d},{(0.1, 0.2, 0.7)[arm]},{notes}\n")
    return path


def import_csv(folder):
    def imported(path, count):
        with banditlog.Log(fresh(folder)) as log:
            return count / seconds(log.import_data, path)

    def inserted(count, noted):
        return peers.bare_insert(fresh(folder), count, noted)

    for count, noted in ((1_000_000, False), (10_000_000, False), (1_000_000, True)):
        path = write_csv(folder / "theirs.csv", count, noted)
        ours, bare = in_turn(partial(imported, path, count), partial(inserted, count, noted), rounds=3)
        job = f"Import {count // 10**6} million CSV rows" + " with time and context" * noted
        yield row(job, ours, "bare insert", bare, "/s")


def hashing(folder):
    """Pulls a second that are hashed, a block at a time."""
    for policy in ("ucb1", "thompson", "epsilon-greedy", "softmax"):
        [spec] = banditlog.load_experiment(experiment(policy, horizon=32_768, probabilities=peers.W1)).run_specs()
        events = Simulation(spec, [0]).advance(spec.events)

        def rate(format, events=events):
            took = seconds(lambda: [format.extended([DigestState(bytes(32))], 0, events) for _ in range(300)])
            return 300 * events.size / took

        new, old = in_turn(partial(rate, formats.FORMATS[2]), partial(rate, formats.FORMATS[1]))
        yield row(f"Hash pulls of {policy}", new, "format 1", old, "/s")
