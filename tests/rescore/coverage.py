"""How often do the 95% intervals hold the truth? Prints the tables of docs/accuracy.md, and fails below 95%.

Run it as `python -m tests.rescore.coverage`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import banditlog
from banditlog.engine.cursor import RunCursor
from banditlog.engine.simulation import Simulation
from banditlog.events import Events

LOGGERS = ("uniform", "epsilon-greedy", "softmax", "thompson", "ucb1")
WORLDS = {  # each arm's mean in the first half of a run, and in the second
    "high": ([0.4, 0.5, 0.6], [0.4, 0.5, 0.6]),
    "low": ([0.02, 0.06, 0.10], [0.02, 0.06, 0.10]),
    "drift": ([0.2, 0.5, 0.6], [0.7, 0.5, 0.3]),
}
TARGETS = {"always:0": [1, 0, 0], "uniform": [1 / 3] * 3}


def cell(log, logger, world, horizon, repetitions):
    """For each question and method, the share of runs whose interval holds the truth, and its mean width."""
    before, after = WORLDS[world]
    changes = [{"at": horizon // 2, "probabilities": after}] * (before != after)
    environment = {"kind": "bernoulli", "probabilities": before, "changes": changes}
    experiment = {"name": world, "horizon": horizon, "repetitions": repetitions, "environment": environment}
    means = np.where(np.arange(horizon)[:, None] < horizon // 2, before, after)
    found = {}
    for run in log.run(experiment, policies=[logger], keep="digests", jobs=1):
        for key, (low, high, truth) in _intervals(log, run, means, drifts=bool(changes)):
            found.setdefault(key, []).append((low <= truth <= high, high - low))
    return {key: np.mean(values, axis=0) for key, values in found.items()}


def _intervals(log, run, means, drifts):
    pulls = Simulation(log.spec(run), [run.repetition]).advance(run.pulls)[0]
    probabilities = RunCursor(log.spec(run), run.repetition).derive(Events(0, pulls), 3).probabilities
    action, reward = pulls["action"], pulls["reward"]
    for target, shares in TARGETS.items():
        [score] = log.rescore(run, target)
        weighted = np.take(shares, action) / probabilities[np.arange(run.pulls), action] * reward
        truth = (means @ shares)[score.warmup :].mean()
        logged = (means * probabilities).sum(axis=1)[score.warmup :].mean()
        yield (target, "ours"), (score.low, score.high, truth)
        yield (target, "normal"), (*_normal(weighted[score.warmup :]), truth)
        yield (target, "difference"), (score.difference_low, score.difference_high, truth - logged)
    if not drifts:
        arm = log.state(run)[0]
        yield ("state", "ours"), (arm.low, arm.high, means[0, 0])
        yield ("state", "normal"), (*_normal(reward[action == 0]), means[0, 0])


def _normal(values):
    radius = 1.96 * values.std() / np.sqrt(len(values))
    return values.mean() - radius, values.mean() + radius


def main(horizon=4000, repetitions=300):
    with tempfile.TemporaryDirectory() as folder, banditlog.Log(Path(folder) / "coverage.db") as log:
        cells = {
            (logger, world): cell(log, logger, world, horizon, repetitions) for world in WORLDS for logger in LOGGERS
        }
    for question in (*TARGETS, "state"):
        print(f"\n{question}, {repetitions} runs of {horizon:,} pulls in each row\n")
        print("| Rewards | Logger | Coverage | Width | Normal: coverage | Normal: width |\n|---|---|---|---|---|---|")
        for (logger, world), found in cells.items():
            if (question, "ours") in found:
                figures = (
                    f"{share:.1%} | {width:.3f}"
                    for share, width in (found[question, each] for each in ("ours", "normal"))
                )
                print(f"| {world} | {logger} | {' | '.join(figures)} |")
    least = min(share for found in cells.values() for (_, method), (share, _) in found.items() if method != "normal")
    print(f"\nThe least coverage of any default interval, differences included, is {least:.1%}.")
    return least >= 0.95


if __name__ == "__main__":
    sys.exit(not main())
