"""A study as a researcher writes it by hand, in NumPy and in JAX: all repetitions in arrays, and a loop over the steps.

They work in doubles and keep the regret curve. They keep no events, break ties to the first arm and hash nothing.
Each returns the mean regret after each step.
"""

import os
from functools import cache

import numpy as np

EPSILON, TAU = 0.2, 0.1


def numpy_study(policy, means, horizon, repetitions):
    means, arms, luck = np.array(means), len(means), np.random.default_rng(0)
    gaps, rows, regret = means.max() - means, np.arange(repetitions) * arms, np.zeros(horizon)
    n, total, mean = np.zeros((3, repetitions, arms))
    flat_n, flat_total, flat_mean = n.ravel(), total.ravel(), mean.ravel()
    for t in range(horizon):
        if policy == "thompson":
            action = luck.beta(1 + total, 1 + n - total).argmax(1)
        elif t < arms:
            action = np.full(repetitions, t)
        elif policy == "epsilon-greedy":
            u = luck.random(repetitions)
            action = np.where(u < EPSILON, (u * (arms / EPSILON)).astype(int), mean.argmax(1))
        elif policy == "softmax":
            reach = np.exp(mean * (1 / TAU)).cumsum(1)
            action = (reach > (luck.random(repetitions) * reach[:, -1])[:, None]).argmax(1)
        elif policy == "ucb1":
            action = (mean + np.sqrt(2 * np.log(t) / n)).argmax(1)
        elif policy == "moss":
            action = (mean + np.sqrt(np.maximum(0, np.log(t / arms / n)) / n)).argmax(1)
        cells = rows + action
        flat_n[cells] = count = flat_n[cells] + 1
        flat_total[cells] = earned = flat_total[cells] + (luck.random(repetitions) < means[action])
        flat_mean[cells] = earned / count
        regret[t] = gaps[action].sum()
    return regret.cumsum() / repetitions


def jax_study(policy, means, horizon, repetitions):
    """Only the first call with these arguments compiles."""
    return np.asarray(_jax_compiled(policy, tuple(means), horizon, repetitions)())


@cache
def _jax_compiled(policy, means, horizon, repetitions):
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    means, arms = jnp.array(means), len(means)

    def choose(n, total, t, key, u):
        if policy == "thompson":
            return jax.random.beta(key, 1 + total, 1 + n - total).argmax(1)
        mean = total / n
        if policy == "epsilon-greedy":
            action = jnp.where(u < EPSILON, (u * (arms / EPSILON)).astype(int), mean.argmax(1))
        elif policy == "softmax":
            reach = jnp.exp(mean * (1 / TAU)).cumsum(1)
            action = (reach < u[:, None] * reach[:, -1:]).sum(1)
        elif policy == "ucb1":
            action = (mean + jnp.sqrt(2 * jnp.log(t) / n)).argmax(1)
        elif policy == "moss":
            action = (mean + jnp.sqrt(jnp.maximum(0, jnp.log(t / arms / n)) / n)).argmax(1)
        return jnp.where(t < arms, t, action)

    def step(state, inputs):
        (n, total), (t, keys) = state, inputs
        action = choose(n, total, t, keys[0], jax.random.uniform(keys[0], (repetitions,)))
        reward = jax.random.uniform(keys[1], (repetitions,)) < means[action]
        chosen = action[:, None] == jnp.arange(arms)
        return (n + chosen, total + (chosen & reward[:, None])), (means.max() - means[action]).mean()

    def study(key):
        blank = jnp.zeros((repetitions, arms))
        _, regret = jax.lax.scan(step, (blank, blank), (jnp.arange(horizon), jax.random.split(key, (horizon, 2))))
        return regret.cumsum()

    compiled = jax.jit(study)
    return lambda: compiled(jax.random.key(0))
