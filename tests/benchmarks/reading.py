from functools import partial

import banditlog
from tests.benchmarks import peers
from tests.benchmarks.measure import in_turn, row, seconds
from tests.benchmarks.writing import write_csv
from tests.samples import experiment


def audit(folder):
    pulls = 3_000_000
    with banditlog.Log(folder / "audit.db") as log:
        log.run(experiment("moss", horizon=pulls, probabilities=peers.W1))
        audited, replayed, bare, sourced = in_turn(
            lambda: pulls / seconds(log.audit),
            lambda: pulls / seconds(log.replay, 1),
            partial(peers.bare_scan, log.path),
            peers.eventsourcing_replay(folder / "sourced.db", 30_000),
        )
    yield row("Replay", replayed, "bare scan", bare, "/s")
    yield row("Audit", audited, "bare scan", bare, "/s")
    yield row("The same", audited, "eventsourcing's replay", sourced, "/s")


def rescore(folder):
    for count in (1_000_000, 10_000_000):
        with banditlog.Log(folder / f"{count}.db") as log:
            log.import_data(write_csv(folder / "theirs.csv", count))
            some = log.events(1, limit=200_000)
            ours, concluded, theirs = in_turn(
                lambda count=count: count / seconds(log.rescore, 1, "uniform"),
                lambda count=count: count / seconds(log.conclude, 1),
                partial(peers.vw_interval, some.propensity.tolist(), some.reward.tolist()),
                rounds=3,
            )
        yield row(f"Re-score {count // 10**6} million rows", ours, "vw-estimators", theirs, "/s")
        yield row(f"Conclude from {count // 10**6} million rows", concluded, "vw-estimators", theirs, "/s")
