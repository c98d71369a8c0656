"""Compiled formulas against a plain evaluator. Each example costs a compilation, so they are few and large."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditlog import choose, fold, initial_state, load_policy
from banditlog.engine import codegen
from banditlog.spec.formula import ARM_VARIABLES, RUN_VARIABLES
from tests import oracles, policy_oracles

PARAMS = {"c": 1.5, "d": -0.25}
LEAVES = [*ARM_VARIABLES * 2, *RUN_VARIABLES, *PARAMS, "0", "1", "2", "0.5", "3e-1", "7"]
# These give the same bits in any IEEE arithmetic, so no rounding can tip a comparison or a floor further up.
EXACT = [
    *[f"({{}} {op} {{}})" for op in [*"+-*/+-*/%<>", "//", "<=", ">=", "==", "!=", "and", "or"]],
    *["({} - {} * {})", "({} / {} / {})", "({} < {} <= {})", "({} or {} and {})", "({} if {} else {})"],
    *["(-{})", "(+{})", "(not {})", "abs({})", "floor({})", "sqrt(abs({}))", "min({}, {})", "max({}, {}, {})"],
    *["best({})", "sum({})", "({} - best({}))", "({} / sum({}))", "min(inf, {})"],
]
ROUNDED = ["log({})", "exp({})", "abs({}) ** ({} % 3)", "kl({} % 1, {} % 1)", "kl_upper({} % 1, 0.01 + {} % 3)"]


def formula(random, names, depth, shapes=EXACT):
    if depth == 0:
        return random.choice(names)
    shape = random.choice(shapes)
    return shape.format(*(formula(random, names, random.randrange(depth)) for _ in range(shape.count("{}"))))


def history(random, k):
    """Pulls whose sums and variances are exact in doubles: eighths, and a power of two of them for each arm."""
    actions = [action for action in range(k) for _ in range(random.choice([1, 2, 4, 8]))]
    return [(action, random.randrange(9) / 8, random.choice([1, 0.5, 0.25])) for action in actions]


def as_seen(pulls, k):
    arms = [policy_oracles.arm_after(pulls, action) for action in range(k)]
    shared = {"t": len(pulls), "step": len(pulls), "k": k, "horizon": 100} | PARAMS
    return [
        vars(arm) | shared | {"pulls": arm.n, "weighted": sum(np.divide(arm.rewards, arm.propensities))} for arm in arms
    ]


def choice_under(policy, pulls, k):
    return choose(fold(initial_state(policy | {"params": PARAMS}, k, horizon=100), *zip(*pulls, strict=True)))


@settings(max_examples=6)
@given(st.randoms(use_true_random=True))
def test_a_random_formula_agrees_with_a_plain_evaluator_with_its_terms_in_any_order(random):
    terms = {}
    for number in range(24):
        terms[f"exact{number}"] = formula(random, [*LEAVES, *terms], 4)
    names = [*LEAVES, *terms]
    terms |= {f"rounded{number}": formula(random, names, 2, [shape]) for number, shape in enumerate(ROUNDED)}
    terms = dict(random.sample(list(terms.items()), len(terms)))
    score = "exact23 if exact23 == exact23 else best(mean)"
    for k in (1, 5, 19):  # enough for the vector loop and its remainder
        pulls = history(random, k)
        choice, arms = choice_under({"score": score, "terms": terms}, pulls, k), as_seen(pulls, k)
        np.testing.assert_array_equal(choice.scores, oracles.evaluate(score, terms, arms))
        for name, values in choice.terms.items():
            expected, tolerance = oracles.evaluate(name, terms, arms), 1e-10 * name.startswith("rounded")
            np.testing.assert_allclose(values, expected, tolerance, tolerance, err_msg=terms[name])


def test_precedence_and_edge_cases_are_as_documented():
    nan, inf = np.nan, np.inf
    cases = {
        **{"-2 ** 2": -4, "2 ** 3 ** 2": 512, "2 ** -1": 0.5, "1 - 2 - 3": -4, "1 + 2 * 3": 7, "1_000 + 1e3": 2000},
        **{"7 / 2": 3.5, "-7 // 2": -4, "-7 % 3": 2, "1 < 2 < 2": 0, "(1 < 2) + (2 < 3)": 2, "0 or 5": 5, "not 5": 0},
        **{"1 / 0": inf, "0 / 0": nan, "log(0)": -inf, "sqrt(-1)": nan, "0 * inf": nan, "1 if k else 0 / 0": 1},
        **{"max(0 / 0, 1)": nan, "max(1, 0 / 0)": nan, "min(0 / 0, 1)": nan, "min(1, 0 / 0)": nan, "sum(1)": 5},
        **{"best(0 / 0 if mean == 0 else 1)": nan, "sum(best(sum(n)))": 25},
        **{"best(0 / 0 if mean == 1 else 1)": nan, "1 / best(-1 * 0)": -inf, "sum(mean > 0.3)": 3, "sum(0 / 0 < 1)": 0},
    }
    terms = {f"case{number}": text for number, text in enumerate(cases)}
    choice = choice_under({"score": "0", "terms": terms}, [(action, action / 4, 1) for action in range(5)], 5)
    np.testing.assert_equal({terms[name]: values[0] for name, values in choice.terms.items()}, cases)


@pytest.mark.parametrize("name", ["a", "size", "inputs", "outputs", "v1", "pick", "range", "__import__", "ε"])
def test_a_name_of_the_user_never_reaches_the_generated_source(name):
    def source(term):
        trees = load_policy({"score": f"{term} + mean", "terms": {term: "2 * n"}}).trees
        return codegen.source(list(trees.items()), ["", *ARM_VARIABLES], RUN_VARIABLES)

    assert source(name) == source("bonus")


def test_a_grid_of_params_compiles_once():
    rules = {initial_state(f"ucb:c={c}", 2)._cursor._compiled.policy.formulas for c in (0.5, 1, 2)}
    assert len(rules) == 1
