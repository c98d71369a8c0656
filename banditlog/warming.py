"""Filling the compile cache ahead of time, by doing a little of every kind of job in a log that is thrown away."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path

from banditlog.compiling.cache import cache_folder
from banditlog.compiling.lanes import LANES
from banditlog.engine.buffers import FEW_ARMS
from banditlog.engine.pure import trial_environment
from banditlog.engine.simulation import Simulation, most_lanes
from banditlog.errors import BanditlogError, FormulaError
from banditlog.log import Log
from banditlog.simulating.tasks import compile_tasks
from banditlog.spec import catalogue
from banditlog.spec.catalogue import PolicyLike, load_policy
from banditlog.spec.experiment import load_experiment
from banditlog.spec.policy import Policy
from banditlog.spec.reading import built_in
from banditlog.store.stored_specs import stored_now

STEPS = 50
# Runs whose rewards are delayed have code of their own, and so have those with a waiting time,
DELAYS: tuple[dict[str, int], ...] = ({}, {"delay": 2}, {"delay": 2, "wait": 5})
KINDS = ("thompson", "top-two-thompson")  # and policies that read p_best
ENVIRONMENTS: tuple[dict[str, object], ...] = (  # that have code of their own
    {"kind": "binomial", "trials": 2, "probabilities": [0.2, 0.8]},
    {"kind": "poisson", "arms": 2, "means": {"beta": [1, 1]}},
    {"kind": "exponential", "arms": 2, "means": "arm"},
    {"kind": "table", "data": [[0, 1]] * STEPS, "shuffle": True},
)
FEATURES = {"x": (0, 1), "group": ["a", "b"]}
CONTEXTS = [{"x": step / STEPS, "group": "ab"[step % 2]} for step in range(STEPS)]
READERS = ("linear-thompson:explore=0.5", "thompson:by=group")  # of those contexts
WITH_FEATURES: tuple[dict[str, object], ...] = (
    {"kind": "linear", "arms": 2, "features": 2},
    {"kind": "logistic", "arms": 2, "features": 2},
    {
        "kind": "table",
        "data": {name: [context[name] for context in CONTEXTS] for name in FEATURES} | {"best": [0, 1] * (STEPS // 2)},
        "label": "best",
        "shuffle": True,
    },
)
SPLITS = ("always:0", "weights:0=0.5,1=0.5")


def warm(*policies: PolicyLike) -> Path:
    """Compile all that any command needs for the built-in specs and for these policies, and return the cache's folder.

    After it, only a formula that is new compiles, which takes a fraction of a second.
    """
    loaded = [*map(load_policy, (*policies, *SPLITS)), *catalogue.policies()]
    folder = cache_folder()
    if folder is None:
        raise BanditlogError("there is no folder to keep compiled code in; set BANDITLOG_CACHE to a writable one")
    for name in built_in("experiments"):
        loaded += load_experiment(name).policies
    with tempfile.TemporaryDirectory() as scratch, Log(Path(scratch, "warm.db")) as log:
        for number, policy in enumerate(loaded):
            with suppress(FormulaError):  # it has been compiled by then, and may well work on its own arms
                _simulate(log, f"policy-{number}", policy, {})
        for number, (kind, delay) in enumerate(product(KINDS, DELAYS)):
            _simulate(log, f"kind-{number}", load_policy(kind), delay)
            _read(log, f"kind-{number}")
        for environment in ENVIRONMENTS:
            [run] = log.run(
                {"name": environment["kind"], "horizon": STEPS, "environment": environment}, policies=["uniform"]
            )
            Simulation(log.spec(run), [0], LANES).advance(1)
        _simulate(
            log, "many-arms", load_policy("thompson"), {"arms": FEW_ARMS + 1, "probabilities": {"uniform": [0, 1]}}
        )
        for name in built_in("experiments"):  # whose means may be formulas
            log.run(name, repetitions=1, policies=["uniform"], keep="digests", jobs=1)
        for number, seconds in enumerate((None, 600)):
            _serve(log, f"live-{number}", seconds)
            _read(log, f"live-{number}")
        _use_contexts(log, Path(scratch, "contexts.csv"))
        exported = Path(scratch, "exported.csv")
        log.export("kind-0", exported)
        log.import_data(exported, name="imported")
        _read(log, "imported")
        contextual = {"kind": "logistic", "arms": 2, "features": 1}
        [run] = log.run({"name": "contexts", "horizon": STEPS, "environment": contextual}, policies=["uniform"])
        log.rescore(
            run, "rule:0 if x1 > 0 else 1", "fitted:linucb", "linucb", {"use": KINDS[1], "model": {"kind": "linear"}}
        )
        log.audit()
    return folder


def _simulate(log: Log, name: str, policy: Policy, changes: Mapping[str, object]) -> None:
    experiment = {"name": name, "horizon": STEPS, "environment": trial_environment(policy) | dict(changes)}
    [spec] = load_experiment(experiment, policies=[policy]).run_specs()
    compile_tasks(stored_now(spec), most_lanes(spec))  # only a large study would use the lanes
    log.run(experiment, policies=[policy], keep="digests", jobs=1)


def _serve(log: Log, name: str, wait: float | None) -> None:
    run = log.start(name, policy="thompson:explore=0.5", arms=3, wait=wait, seed=0)
    run.reward(run.decide().key, 1)
    run.reward_many({made.key: made.step % 2 for made in run.decide_many(STEPS)})
    run.change(policy="uniform")


def _use_contexts(log: Log, exported: Path) -> None:
    """A run that keeps segments or a model has loops of its own, with and without a wait."""
    made = []
    for number, (environment, delay) in enumerate(product(WITH_FEATURES, DELAYS)):
        experiment = {"name": f"features-{number}", "horizon": STEPS, "environment": environment | delay}
        policies = ["scale-free-thompson", *(READERS if environment["kind"] == "table" else READERS[:1])]
        made += [run.name for run in log.run(experiment, policies=policies, jobs=1)]
    for number, (policy, wait) in enumerate(product(READERS, (None, 600))):
        name = f"contexts-{number}"
        run = log.start(name, policy=policy, arms=2, wait=wait, features=FEATURES)
        run.reward(run.decide(context=CONTEXTS[0]).key, 1)
        run.reward_many({each.key: each.step % 2 for each in run.decide_many(STEPS, contexts=CONTEXTS)})
        run.change(add=["2"])
        log.start(f"heir-{number}", policy=policy, arms=2, wait=wait, history=name)
        made.append(name)
    for name in made:
        log.events(name)
        log.state(name)
        log.conclude(name)
        log.explain(name, STEPS - 1, policy=READERS[0])
        log.rescore(name, "always:0")
    log.export(made[-1], exported)
    log.import_data(exported, name="imported-contexts")
    log.explain("imported-contexts", STEPS - 1, policy=READERS[0], features=FEATURES)


def _read(log: Log, run: str) -> None:
    log.events(run)
    log.state(run)
    log.conclude(run)
    log.explain(run, STEPS - 1, policy="thompson")
    log.rescore(run, "uniform", reward="1 - reward", reward_range=(0, 1))
    for constant_means in (True, False):
        log.rescore(run, "uniform", *KINDS, constant_means=constant_means)
        log.rescore(run, *KINDS, constant_means=constant_means, horizon=2)
