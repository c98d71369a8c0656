import sys
from functools import partial

import numpy as np

import banditlog
from tests.benchmarks.measure import fresh, in_turn, peak, process, row
from tests.benchmarks.simulating import simulate
from tests.benchmarks.writing import write_csv, write_shuffled_csv
from tests.samples import command


def run_line(path, pulls, *more):
    return command("run", "--bernoulli", "0.02,0.06,0.1", "--policy", "moss", "--horizon", pulls, "--log", path, *more)


def fifty_million(folder):
    sizes = {"small": 1000, "middle": 5_000_000, "large": 50_000_000}
    paths = {name: folder / f"{name}.db" for name in sizes}
    peaks = {
        name: (peak(run_line(paths[name], pulls)), peak(command("audit", "--log", paths[name])))
        for name, pulls in sizes.items()
    }
    for index, job in enumerate(("run", "audit")):
        yield row(
            f"Peak memory of `{job}`, 50 million pulls",
            [peaks["large"][index]],
            "5 million",
            [peaks["middle"][index]],
            "MB",
        )

    def timed(words, name):
        return process(command(*words.format(sizes[name] * 9 // 10).split(), "--log", paths[name]))

    for words in ("runs", "events 1 --from {} --limit 20", "state 1 --at {}", "explain 1 {}"):
        large, small = in_turn(partial(timed, words, "large"), partial(timed, words, "small"))
        yield row(f"`{words.split()[0]}` on 50 million events", large, "1,000 events", small, "s")
    for words, query in (
        ("runs --json", "SELECT * FROM runs"),
        ("events 1 --from {} --limit 20 --json", "SELECT * FROM events WHERE run = 1 AND seq >= 45000000 LIMIT 20"),
    ):
        theirs = [sys.executable, "-m", "sqlite_utils", "query", paths["large"], query]
        ours, other = in_turn(partial(timed, words, "large"), lambda theirs=theirs: process(theirs), rounds=11)
        yield row(f"`{words.split()[0]}` on 50 million events", ours, "sqlite-utils query", other, "s")


def memory(folder):
    few, billion = (peak(run_line(fresh(folder), pulls, "--keep", "digests")) for pulls in (10**7, 10**9))
    yield row("Peak memory of a billion pulls, digests kept", [billion], "10 million", [few], "MB")
    peaks = []
    for count in (100_000, 1_000_000, 10_000_000):  # the first fills the compile cache
        lines = (["import", write_csv(folder / "theirs.csv", count)], ["rescore", 1, "--policy", "uniform"])
        path = fresh(folder)
        peaks.append([peak(command(*line, "--log", path)) for line in lines])
    for job, _, small, large in zip(("import", "rescore"), *peaks, strict=True):
        yield row(f"Peak memory of `{job}`, 10 million rows", [large], "1 million", [small], "MB")
    small, large = (
        peak(command("import", write_shuffled_csv(folder / "theirs.csv", count), "--log", fresh(folder)))
        for count in (1_000_000, 10_000_000)
    )
    yield row("Peak memory of `import`, 10 million shuffled rows with keys", [large], "1 million", [small], "MB")


def shapes(folder):
    def on(arms, pulls):
        return partial(simulate, folder, "ucb1", np.linspace(0, 0.5, arms).tolist(), pulls, keep="digests")

    two, hundred, many = in_turn(on(2, 3_000_000), on(100, 1_000_000), on(10_000, 50_000), rounds=3)
    yield row("Simulate UCB1, 100 arms", hundred, "2 arms", two, "/s")
    yield row("Simulate UCB1, 10,000 arms", many, "100 arms", hundred, "/s")
    with banditlog.Log(folder / "thompson.db") as log:
        log.run(
            {"name": "t", "horizon": 100_000, "environment": {"kind": "bernoulli", "probabilities": [0.02, 0.06, 0.1]}},
            policies=["thompson:explore=0.1", "epsilon-greedy"],
        )
    sampled, plain = in_turn(
        *(lambda run=run: process(command("rescore", run, "--policy", "uniform", "--log", log.path)) for run in (1, 2)),
        rounds=3,
    )
    yield row("`rescore` of 100,000 Thompson pulls", sampled, "epsilon-greedy", plain, "s")
