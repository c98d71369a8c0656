import sys
from functools import partial

import numpy as np

import banditlog
from tests.benchmarks import peers
from tests.benchmarks.measure import fresh, in_turn, process, row, seconds
from tests.benchmarks.simulating import simulate
from tests.samples import command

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
        partial(simulate, folder, "moss", peers.W1, 750_000, 4),
        lambda: peers.bare_insert(fresh(folder), 3_000_000),
        lambda: peers.gittins_logged(fresh(folder), 50_000),
    )
    yield row("Simulate, every pull stored", one, "bare insert", bare, "/s", at_least=0.9)
    yield row("The same", one, "gittins with its log", gittins, "/s", at_least=25)
    yield row("The same, four runs at once", several, "bare insert", bare, "/s", at_least=0.9)


def start_up(folder):
    ours, bare = in_turn(
        lambda: process(command("run", "moss-vs-ucb1", "--log", fresh(folder)))[0],
        lambda: process([sys.executable, "-c", BARE_SCRIPT, fresh(folder)])[0],
    )
    yield row("`run moss-vs-ucb1`", ours, "import numba and insert", bare, "s", at_most=2)


def write_csv(path, count):
    luck = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("arm,reward,propensity\n")
        for _ in range(count // 100_000):
            arms = luck.choice(3, 100_000, p=[0.1, 0.2, 0.7]).tolist()
            rows = zip(arms, luck.random(100_000).tolist(), strict=True)
            file.writelines(f"{'abc'[arm]},{draw < peers.W1[arm]:d},{(0.1, 0.2, 0.7)[arm]}\n" for arm, draw in rows)
    return path


def import_csv(folder):
    def imported(path, count):
        with banditlog.Log(fresh(folder)) as log:
            return count / seconds(log.import_data, path)

    for count in (1_000_000, 10_000_000):
        path = write_csv(folder / "theirs.csv", count)
        ours, bare = in_turn(
            partial(imported, path, count), lambda count=count: peers.bare_insert(fresh(folder), count), rounds=3
        )
        yield row(f"Import {count // 10**6} million CSV rows", ours, "bare insert", bare, "/s", at_least=0.5)
