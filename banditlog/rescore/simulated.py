"""What a simulation knows beyond its log."""

import math
from typing import Any

import attrs

from banditlog.engine.environment import true_means
from banditlog.engine.simulation import Simulation
from banditlog.history.evidence import Evidence
from banditlog.rescore.targets import FixedPolicy
from banditlog.spec.environment import Environment
from banditlog.spec.policy import Policy
from banditlog.spec.run import RunSpec
from banditlog.store.events import PIECE_EVENTS


def known_of(evidence: Evidence, target: FixedPolicy | Policy) -> dict[str, Any]:
    """Fields of a score."""
    spec, run = evidence.spec, evidence.run
    if not spec.environment:
        return {}
    if isinstance(target, Policy):
        return {"same_luck": _on_same_luck(spec, run.repetition, target)}
    start, stop = evidence.warmup, run.pulls - evidence.unscored
    if target.weights is None or start >= stop:
        return {}
    means = true_means(spec.environment, spec.seed, run.repetition, start, stop)
    return {"truth": float(target.weights @ means) * _share_in_time(spec.environment)}


def _share_in_time(environment: Environment) -> float:
    """The log has 0 for a reward that takes the whole wait or longer. A drawn delay is rounded to whole steps."""
    if not environment.wait:
        return 1.0
    if environment.mean_delay:
        return -math.expm1(-(environment.wait - 0.5) / environment.mean_delay)
    return 1.0 if environment.delay < environment.wait else 0.0


def _on_same_luck(spec: RunSpec, repetition: int, policy: Policy) -> float | None:
    """What `policy` earns a step over the whole horizon, in place of a simulated run's own."""
    if not spec.horizon or (policy.rewards == "unit" and not spec.reward_range):
        return None
    simulation = Simulation(attrs.evolve(spec, policy=policy), [repetition])
    for start in range(0, spec.events, PIECE_EVENTS):
        simulation.advance(min(PIECE_EVENTS, spec.events - start))
    return float(simulation.curves()["reward"][0, -1]) / spec.horizon
