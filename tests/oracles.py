"""Plain, slow statements of what the engine computes, written from the formulas. Nothing here imports banditlog."""

import ast
import math
import operator
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from math import inf, log, sqrt
from types import SimpleNamespace

import numpy as np
from scipy import special, stats

# Random streams


def splitmix64(state):
    """The generator as Steele, Lea and Flood publish it: one word after another."""
    while True:
        state = z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def word(seed, *path):
    """Word path[0] of the generator seeded with `seed`, then word path[1] of the one seeded with that, and so on."""
    for index in path:
        seed = next(splitmix64(seed + index * 0x9E3779B97F4A7C15))
    return seed


def uniform(seed, *path):
    return (word(seed, *path) >> 11) / 2**53


# Moments and divergences


def moments(rewards):
    """The exact total, mean and mean squared deviation."""
    exact = list(map(Fraction, rewards))
    mean = sum(exact) / len(exact)
    return sum(exact), mean, sum((reward - mean) ** 2 for reward in exact) / len(exact)


def kl(p, q):
    return float(special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)) if 0 <= p <= 1 and 0 <= q <= 1 else math.nan


def kl_upper(p, level):
    low, high = p, 1.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if kl(p, middle) <= level else (low, middle)
    return low if 0 <= p <= 1 and level >= 0 else math.nan


def chance_of_best(family, first, second, copies=1):
    """The integral of each density times the other distribution functions, between quantiles of all of them.

    `family` is scipy's beta or norm. With `copies`, each posterior stands for that many arms.
    """
    first, second, copies = (column[:, None] for column in np.broadcast_arrays(first, second, copies))
    edges = np.unique(family.ppf(special.expit(np.arange(-30, 30.1, 0.5)), first, second))
    edges = edges[edges < 1 - 1e-15] if family is stats.beta else edges
    nodes, weights = special.roots_legendre(8)
    half = np.diff(edges)[:, None] / 2
    y, dy = (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()
    density, below = family.pdf(y, first, second), family.cdf(y, first, second)
    others = copies - np.eye(len(first))
    return np.array([density[a] * np.prod(below ** others[:, [a]], axis=0) @ dy for a in range(len(first))])


# Formulas


def _extreme(pick):
    """A NaN wins. Of equals the last does, which shows only in the sign of a zero."""
    return lambda *values: np.float64("nan") if np.isnan(values).any() else pick(reversed(values))


FUNCTIONS = {"log": np.log, "exp": np.exp, "sqrt": np.sqrt, "abs": abs, "floor": np.floor}
FUNCTIONS |= {"min": _extreme(min), "max": _extreme(max), "kl": kl, "kl_upper": kl_upper}
OPERATORS = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: lambda a, b: np.floor(a / b), ast.Mod: lambda a, b: a - b * np.floor(a / b), ast.Pow: pow},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.USub: operator.neg, ast.UAdd: operator.pos},
    **{ast.Not: operator.not_, ast.And: lambda a, b: a and b, ast.Or: lambda a, b: a or b},
}


def evaluate(formula, terms, arms):
    """A formula's value for each arm. An arm is a dict of the variables and params that it sees."""
    known = [{"inf": inf} | arm for arm in arms]

    def value(node, arm):
        return np.float64(walk(node, arm))

    def walk(node, arm):
        match node:
            case ast.Constant(number):
                return number
            case ast.Name(name):
                if name not in arm:
                    arm[name] = value(ast.parse(terms[name], mode="eval").body, arm)
                return arm[name]
            case ast.BinOp(left, op, right):
                return OPERATORS[type(op)](value(left, arm), value(right, arm))
            case ast.UnaryOp(op, operand):
                return OPERATORS[type(op)](value(operand, arm))
            case ast.BoolOp(op, operands):
                return reduce(OPERATORS[type(op)], [value(each, arm) for each in operands])
            case ast.Compare(left, ops, rights):
                pairs = pairwise(value(each, arm) for each in [left, *rights])
                return all(OPERATORS[type(op)](*pair) for op, pair in zip(ops, pairs, strict=True))
            case ast.IfExp(test, body, otherwise):
                return value(body if value(test, arm) else otherwise, arm)
            case ast.Call(ast.Name("best"), [operand]):
                return FUNCTIONS["max"](*(value(operand, each) for each in known))
            case ast.Call(ast.Name("sum"), [operand]):
                return sum(value(operand, each) for each in known)
            case ast.Call(ast.Name(name), operands):
                return FUNCTIONS[name](*(value(each, arm) for each in operands))

    with np.errstate(all="ignore"):
        return [value(ast.parse(formula, mode="eval").body, arm) for arm in known]


# Policies. Each is a function from what has been seen, and its params, to probabilities over `seen.arms`.


def greedy(indices):
    """Uniform over the best. Indices within rounding of each other are tied."""
    tied = np.isclose(indices, max(indices), rtol=1e-13, atol=0)
    return tied / tied.sum()


def mixed(shares, epsilon, seen):
    """`seen.arms` are those that have a reward, and share among them what the others leave."""
    return (1 - epsilon) * shares + epsilon / len(seen.arms)


def index(formula):
    return lambda seen, **params: greedy([formula(arm, seen, **params) if arm.n else inf for arm in seen.arms])


def exponential(formula):
    return lambda seen, **params: special.softmax([formula(arm, seen, **params) for arm in seen.arms])


def epsilon_greedy(seen, epsilon):
    return mixed(greedy([arm.mean for arm in seen.arms]), epsilon, seen)


def beta_thompson(seen, gamma=1):
    total, n = np.array([(arm.total, arm.n) for arm in seen.arms]).T
    return chance_of_best(stats.beta, 1 + total, 1 + n - total)


def top_two_thompson(seen, keep):
    best = np.maximum(beta_thompson(seen), 1e-12)
    rest = [np.delete(best, action).sum() for action in range(len(best))]
    redrawn = [np.delete(best / rest, action).sum() for action in range(len(best))]
    shares = best * (keep + (1 - keep) * np.array(redrawn))
    return shares / shares.sum()


def gaussian_thompson(seen, prior_mean, prior_sd, sigma):
    total, n = np.array([(arm.total, arm.n) for arm in seen.arms]).T
    variance = 1 / (1 / prior_sd**2 + n / sigma**2)
    return chance_of_best(stats.norm, variance * (prior_mean / prior_sd**2 + total / sigma**2), np.sqrt(variance))


def scale_free_thompson(seen):
    rewards = [reward for arm in seen.arms for reward in arm.rewards]
    if len(set(rewards)) < 2:
        return np.full(seen.k, 1 / seen.k)
    total, n = np.array([(arm.total, arm.n) for arm in seen.arms]).T
    return chance_of_best(stats.norm, (total + np.mean(rewards)) / (n + 1), np.std(rewards) / np.sqrt(n + 1))


def exp3(seen, gamma):
    gains = [sum(gamma * r / (seen.k * p) for r, p in zip(a.rewards, a.propensities, strict=True)) for a in seen.arms]
    return mixed(special.softmax(gains), gamma, seen)


def explore_then_commit(seen, h):
    """The one arm that was chosen after exploring is kept. While there is not just one, the best mean."""
    chosen = set(seen.actions[int(h) * seen.k :]) & {arm.action for arm in seen.arms}
    return greedy([arm.action in chosen if len(chosen) == 1 else arm.mean for arm in seen.arms])


def _ucb1_tuned(a, s):
    return a.mean + sqrt(log(s.t) / a.n * min(1 / 4, a.variance + sqrt(2 * log(s.t) / a.n)))


def _ucb_v(a, s, zeta):
    return a.mean + sqrt(2 * zeta * a.variance * log(s.t) / a.n) + 3 * zeta * log(s.t) / a.n


def _discounted_ucb(a, s, gamma, xi):
    return a.mean + 2 * sqrt(xi * log(sum(each.n for each in s.arms)) / a.n)


POLICIES = {
    "decaying-epsilon-greedy": lambda s, c, d: epsilon_greedy(s, min(1, c * s.k / (d * d * (len(s.actions) + 1)))),
    "discounted-thompson": beta_thompson,
    "discounted-ucb": index(_discounted_ucb),
    "epsilon-greedy": epsilon_greedy,
    "exp3": exp3,
    "explore-then-commit": explore_then_commit,
    "gaussian-thompson": gaussian_thompson,
    "greedy": index(lambda a, s: a.mean),
    "imed": index(lambda a, s: -(a.n * kl(a.mean, s.best) + log(a.n))),
    "kl-maillard": exponential(lambda a, s: -a.n * kl(a.mean, s.best)),
    "kl-ucb": index(lambda a, s: kl_upper(a.mean, log(s.t) / a.n)),
    "maillard": exponential(lambda a, s, sigma: -a.n * (s.best - a.mean) ** 2 / (2 * sigma**2)),
    "moss": index(lambda a, s: a.mean + sqrt(max(0, log(s.t / (s.k * a.n))) / a.n)),
    "moss-horizon": index(lambda a, s: a.mean + sqrt(max(0, log(s.horizon / (s.k * a.n))) / a.n)),
    "optimistic": lambda s, value, weight: greedy([(weight * value + a.total) / (weight + a.n) for a in s.arms]),
    "scale-free-thompson": scale_free_thompson,
    "sliding-window-ucb": index(lambda a, s, window, xi: a.mean + sqrt(xi * log(min(s.t, window)) / a.n)),
    "softmax": exponential(lambda a, s, tau: (a.mean - s.best) / tau),
    "thompson": beta_thompson,
    "top-two-thompson": top_two_thompson,
    "ucb": index(lambda a, s, c: a.mean + c * sqrt(log(len(s.actions) + 1) / a.n)),
    "ucb-v": index(_ucb_v),
    "ucb1": index(lambda a, s: a.mean + sqrt(2 * log(s.t) / a.n)),
    "ucb1-tuned": index(_ucb1_tuned),
    "uniform": lambda s: np.full(s.k, 1 / s.k),
}
NO_WARMUP = {"uniform", "exp3", "optimistic", "thompson", "gaussian-thompson", "discounted-thompson"}
NO_WARMUP |= {"scale-free-thompson", "top-two-thompson"}
ANY_REWARDS = {
    *("decaying-epsilon-greedy", "epsilon-greedy", "explore-then-commit", "gaussian-thompson", "greedy"),
    *("maillard", "optimistic", "scale-free-thompson", "softmax", "ucb", "uniform"),
}


def arm_after(arrived, action, discount=1, window=inf):
    """One arm's statistics from (action, reward, propensity) in order of arrival, each weighed by its age."""
    aged = [(len(arrived) - 1 - at, reward, p) for at, (each, reward, p) in enumerate(arrived) if each == action]
    weighed = [(discount**age, reward) for age, reward, _ in aged if age < window]
    n, total = math.fsum(w for w, _ in weighed), math.fsum(w * r for w, r in weighed)
    mean = total / n if n else 0
    variance = math.fsum(w * (r - mean) ** 2 for w, r in weighed) / n if n else 0
    rewards, propensities = [reward for _, reward, _ in aged], [p for _, _, p in aged]
    return SimpleNamespace(
        action=action, n=n, total=total, mean=mean, variance=variance, rewards=rewards, propensities=propensities
    )


def probabilities(name, params, k, actions, arrived, top=1, horizon=None):
    """What a built-in policy does after these decisions and those rewards, which lie from 0 to `top`."""
    warmup = 0 if name in NO_WARMUP else params.get("h", 1)
    pulls = [actions.count(action) for action in range(k)]
    if min(pulls) < warmup:
        return np.eye(k)[pulls.index(min(pulls))]
    scaled = arrived if name in ANY_REWARDS else [(action, reward / top, p) for action, reward, p in arrived]
    discount = params["gamma"] if name.startswith("discounted") else 1
    arms = [arm_after(scaled, action, discount, params.get("window", inf)) for action in range(k)]
    found = np.full(k, 1 / k)
    if arms := [arm for arm in arms if arm.rewards or not warmup]:
        best = max(arm.mean for arm in arms)
        seen = SimpleNamespace(arms=arms, k=k, t=len(arrived), actions=actions, horizon=horizon, best=best)
        found[[arm.action for arm in arms]] = POLICIES[name](seen, **params) * len(arms) / k
    return found


# Environments


def planned_means(start, changes, step):
    """The means at a step, for changes given as (at, means, gradual)."""
    since, means = 0, np.array(start, float)
    for at, target, gradual in changes:
        if step < at:
            return means + (np.array(target) - means) * (step - since) / (at - since) if gradual else means
        since, means = at, np.array(target, float)
    return means


def arrived_before(step, delay=0, batch=1):
    """The decisions whose rewards the one at `step` sees: those that were `delay` steps old at the last delivery."""
    delivery = max(range(0, step + 1, batch))
    return [earlier for earlier in range(step) if earlier + delay < delivery]
