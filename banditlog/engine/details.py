"""What a choice left in its buffers, put in terms that the rest of banditlog can use."""

import math

import attrs
import numpy as np

from banditlog.engine.buffers import EXPLORE, FIRST, NO_WARMUP, SCORE, SECOND, STEP, ChoiceBuffers
from banditlog.engine.contexts.follower import ContextDetails
from banditlog.engine.policy import NORMAL, CompiledPolicy
from banditlog.engine.posteriors import LEAST_PARAMETER, plain_draws
from banditlog.engine.state import StateArrays
from banditlog.engine.variables import MEAN, OWN, SCORED, N, rows_of
from banditlog.errors import FormulaError
from banditlog.events import Array
from banditlog.spec.formula import ARM_VARIABLES, MODEL_VARIABLES, P_BEST
from banditlog.spec.policy import Policy


@attrs.frozen(eq=False, kw_only=True)
class ChoiceDetails:
    """One choice and all that went into it. Every array has a value for each arm.

    In warm-up no formula is evaluated, so no arm is `scored`, and scores, terms, parameters and draws are NaN.
    At other times, the scores and terms of an arm that is not `scored` were worked out but not used.
    """

    action: int
    probabilities: Array  # under a posterior, as they were before its draws
    warmup: bool
    offered: Array
    scored: Array  # on offer, and not awaiting a first reward
    scores: Array  # NaN if the policy samples
    terms: dict[str, Array]
    arm_variables: dict[str, Array]  # after any scaling or forgetting; right only for those that the policy reads
    run_variables: dict[str, float]
    posterior: tuple[Array, Array] | None  # its two parameters
    posterior_draws: Array | None  # NaN for an arm that is not scored
    explore: float | None  # None if no arm is scored
    uniform: float | None  # the number in [0, 1) that picked the arm; None in warm-up
    context: ContextDetails | None = None


def details_of(
    action: int, policy: Policy, buffers: ChoiceBuffers, state: StateArrays, horizon: int | None
) -> ChoiceDetails:
    """Describe the choice that was just made in these buffers. The result keeps them, so do not use them again."""
    status, clock = buffers.status[0], state.clock[0]
    warmup = bool(status["warmup_arm"] != NO_WARMUP)
    if warmup:
        buffers.variables[SCORED] = 0
        buffers.values[:] = np.nan
    scored = buffers.variables[SCORED] != 0
    scores, posterior, draws = buffers.values[SCORE], None, None
    if policy.posterior:
        posterior = (buffers.values[FIRST], buffers.values[SECOND])
    if policy.select == "sample":
        scores, draws = np.full((2, len(scored)), np.nan)
        draws[scored] = plain_draws(policy, *buffers.values[[FIRST, SECOND, SCORE]][:, scored])
    rows = dict(zip(rows_of(policy), buffers.variables, strict=False))
    shown = [*ARM_VARIABLES, *policy.state, *policy.arm_params]
    if policy.weighs_posterior and P_BEST not in policy.own_names:
        shown.insert(len(ARM_VARIABLES), P_BEST)
    if policy.model:
        shown += [name for name in MODEL_VARIABLES if name not in policy.own_names]
    arm_variables = {name: rows[name] for name in shown}
    rewards = clock["t"] + status["presumed"]
    run_variables = {"t": rewards, "step": clock["step"], "k": status["offered"], "horizon": horizon or 0}
    return ChoiceDetails(
        action=action,
        probabilities=buffers.probabilities,
        warmup=warmup,
        offered=buffers.offered,
        scored=scored,
        scores=scores,
        terms=_terms(policy, buffers),
        arm_variables=arm_variables,
        run_variables={name: float(value) for name, value in run_variables.items()},
        posterior=posterior,
        posterior_draws=draws,
        explore=float(buffers.values[EXPLORE, 0]) if scored.any() else None,
        uniform=None if warmup else float(buffers.uniform[0]),
    )


def failure(policy: Policy, compiled: CompiledPolicy, buffers: ChoiceBuffers, arms: tuple[str, ...]) -> FormulaError:
    """Say why the choice that was just tried in these buffers gave no decision."""
    if not buffers.offered.any():
        return FormulaError("no arm is available: all are retired or excluded", code="no-arm-available")
    place = f"policy {policy.name!r}, step {buffers.scalars[STEP]:.0f}"
    explore, status = buffers.values[EXPLORE, 0], buffers.status[0]
    if not status["bad_posterior"]:
        if not 0 <= explore <= 1:
            return FormulaError(f"{place}: explore = {policy.explore!r} gives {explore:g}, not a share from 0 to 1")
        if policy.select == "weights" and not buffers.values[SCORE][buffers.variables[SCORED] != 0].any():
            return FormulaError(f"{place}: every arm that is on offer has a weight of 0", code="no-arm-available")
    arm = int(status["failed_arm"])
    seen = f"for arm {arms[arm]!r} (n = {buffers.variables[N, arm]:g}, mean = {buffers.variables[MEAN, arm]:g})"
    if not (status["bad_posterior"] and policy.weighs_posterior):  # then terms may be NaN for want of p_best
        for row, (name, variable) in enumerate(policy.state.items(), OWN):
            if math.isnan(buffers.variables[row, arm]):
                return FormulaError(f"{place}: state.{name}.update = {variable.update!r} has given NaN {seen}")
        for name, values in _terms(policy, buffers).items():
            if math.isnan(values[arm]):
                return FormulaError(f"{place}: term {name} = {policy.terms[name]!r} is NaN {seen}")
    if status["bad_posterior"] or policy.select == "sample":
        is_normal = compiled.family == NORMAL
        needs = "a finite mean and a finite sd above 0" if is_normal else f"finite parameters above {LEAST_PARAMETER:g}"
        got = f"({buffers.values[FIRST, arm]:g}, {buffers.values[SECOND, arm]:g})"
        return FormulaError(f"{place}: posterior = {policy.posterior!r} gives {got} {seen}; it needs {needs}")
    if policy.select == "weights":
        got = f"{buffers.values[SCORE, arm]:g} {seen}"
        return FormulaError(f"{place}: score = {policy.score!r} gives {got}; a weight is finite and at least 0")
    return FormulaError(f"{place}: score = {policy.score!r} is NaN {seen}")


def _terms(policy: Policy, buffers: ChoiceBuffers) -> dict[str, Array]:
    """Each term's value for every arm, in the order of evaluation."""
    return {name: buffers.values[row] for row, name in enumerate(policy.trees) if name in policy.terms}
