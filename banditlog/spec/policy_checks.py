"""Making a policy from a table of its keys, with the checks that make it safe to compile."""

import ast
import keyword
import unicodedata
from collections.abc import Collection, Mapping
from graphlib import CycleError

import attrs

from banditlog.errors import SpecError, brief, suggestion
from banditlog.spec import formula, limits
from banditlog.spec.params import Param, param_from
from banditlog.spec.policy import Model, Policy, Setting, StateVariable, number_text
from banditlog.spec.reading import TOP_KEYS, CheckedValue

KEYS = ("name", "about", "select", "score", "posterior", "explore", "warmup", "initial", "rewards")
TABLES = ("params", "terms", "fold", "state", "model")
WHOLE = {"warmup": (0, limits.STEPS), "window": (1, limits.WINDOW)}  # settings, with their least and greatest values
FRACTIONAL = {"discount": (0, 1), "ridge": (1e-6, 1e12)}


def policy_from(given: CheckedValue) -> Policy:
    """Check a table of policy keys."""
    _check_keys(given)
    usual = "sample" if given["posterior"] else "argmax"
    select = given["select"].otherwise(usual).choice(("argmax", "softmax", "weights", "sample"))
    sampled = select == "sample"
    if select != "weights" and (stray := given["score" if sampled else "posterior"]):
        stray.refuse('select = "sample" goes with a posterior, and any other with a score; "weights" may have both')
    has_posterior = sampled or bool(given["posterior"])
    params = {name: param_from(each) for name, each in _named(given["params"], ()).items()}
    terms = _named(given["terms"], params)
    state = _named(given["state"], [*params, *terms])
    names = [*formula.ARM_VARIABLES, *formula.RUN_VARIABLES, formula.ARM, *params, *terms, *state]
    if state:
        names += formula.UPDATE_VARIABLES
    if given["model"]:
        names += formula.MODEL_VARIABLES
    if has_posterior and not sampled:
        names.append(formula.P_BEST)
    fold = given["fold"].otherwise({})
    policy = Policy(
        name=given["name"].name(),
        about=given["about"].otherwise("").text(),
        select=select,
        score=None if sampled else _formula(given["score"], names),
        posterior=_formula(given["posterior"], names, posterior=True) if has_posterior else None,
        explore=_formula(given["explore"].otherwise(0), names),
        warmup=_setting(given["warmup"].otherwise(0 if has_posterior else 1), params, "warmup"),
        initial=_setting(given["initial"].otherwise(0), params, "initial"),
        rewards=given["rewards"].otherwise("any").choice(("any", "unit")),
        params=params,
        terms={name: _formula(each, names) for name, each in terms.items()},
        fold=_fold(fold, params),
        state={name: _state_variable(each, names, params) for name, each in state.items()},
        by=fold["by"].name() if fold["by"] else None,
        model=_model(given["model"], params) if given["model"] else None,
    )
    _check_together(policy, given)
    return policy


def _check_keys(given: CheckedValue) -> None:
    """A number under a name that is like no key is a param which lacks its heading."""
    for key in given.table():
        each = given[key]
        if key == "epsilon" and each.is_number():
            each.refuse(f"is no key of a policy; for a share of random choices, write explore = {brief(each.value)}")
        if key not in KEYS + TABLES and each.is_number() and not _is_like_a_key(key):
            each.refuse("is no key of a policy; put a number of your own under a line [params]")
    given.table(KEYS + TABLES)


def _is_like_a_key(name: str) -> bool:
    return name in TOP_KEYS or suggestion(name, KEYS + TABLES).startswith("did you mean")


def _named(given: CheckedValue, taken: Collection[str]) -> dict[str, CheckedValue]:
    entries = given.entries()
    if len(entries) > limits.TERMS:
        given.refuse(f"has {len(entries)} entries; the limit is {limits.TERMS}", "too-large")
    for name, each in entries.items():
        if not str(name).isidentifier() or keyword.iskeyword(name):
            each.refuse("cannot be used in a formula; choose a name of letters, digits and _ that is no keyword")
        read_as = unicodedata.normalize("NFKC", name)
        if name != read_as:
            each.refuse(f"a formula reads this name as {read_as!r}, which is another character; write that here")
        if name in KEYS:
            each.refuse(
                "this name is taken by a key of the policy itself; if that is meant, move it above this [table]"
            )
        if name in formula.RESERVED or name in taken:
            each.refuse("this name is taken; choose another")
    return entries


def _formula(given: CheckedValue, names: Collection[str], posterior: bool = False, across_arms: bool = True) -> str:
    if not given:
        given.expected('a posterior such as "beta(1 + total, 1 + n - total)"' if posterior else "a formula")
    if isinstance(given.value, list):
        given.refuse("only params can be a grid; name a param here, and list its values under params")
    text = number_text(given.number()) if given.is_number() else given.text()
    try:
        tree = formula.tree_of(text)
        match tree:
            case ast.Call(func=ast.Name(id=family), args=[_, _], keywords=[]) if family in formula.POSTERIORS:
                pass
            case _ if posterior:
                raise SpecError("must be beta(a, b), normal(mean, sd) or gamma(shape, rate)")
        parts = formula.operands(tree) if posterior else [tree]
        for part in parts:
            formula.check(part, names, formula.FUNCTIONS | formula.ACROSS_ARMS if across_arms else formula.FUNCTIONS)
    except SpecError as error:
        given.refuse(str(error), error.code)
    return " ".join(text.split())


def _setting(given: CheckedValue, params: Mapping[str, Param], kind: str) -> Setting:
    """The value of a formula is checked once the horizon is known."""
    if not isinstance(given.value, str):
        return setting_number(given, kind)
    text = _formula(given, ["horizon", *params], across_arms=False)
    for name in formula.names_in(formula.tree_of(text)) & params.keys():
        if params[name].arms:
            given.refuse(f"is one number for all arms, but param {name} has one for each")
    if text in params:
        setting_number(CheckedValue(params[text].default, given.file, f"{given.key} (params.{text})"), kind)
    return text


def setting_number(given: CheckedValue, kind: str) -> float:
    """Check the value of `warmup`, `initial`, `discount`, `window` or `ridge`."""
    if kind in WHOLE:
        return given.whole(*WHOLE[kind])
    return given.number(*FRACTIONAL.get(kind, ()))


def _fold(given: CheckedValue, params: Mapping[str, Param]) -> dict[str, Setting]:
    kinds = [kind for kind in given.table(("discount", "window", "by")) if kind != "by"]
    if len(kinds) > 1:
        given.refuse("takes a discount or a window, not both")
    return {kind: _setting(given[kind], params, kind) for kind in kinds if given[kind]}


def _model(given: CheckedValue, params: Mapping[str, Param]) -> Model:
    given.table(("kind", "ridge"))
    return Model(given["kind"].choice(("linear",)), _setting(given["ridge"].otherwise(1), params, "ridge"))


def _state_variable(given: CheckedValue, names: Collection[str], params: Mapping[str, Param]) -> StateVariable:
    if not isinstance(given.value, Mapping):
        given.expected('a table such as { initial = 0, update = "..." }')
    given.table(("update", "initial"))
    update, initial = _formula(given["update"], names), given["initial"].otherwise(0)
    if initial.is_number():
        return StateVariable(update, initial.number())
    return StateVariable(update, _formula(initial, [formula.ARM, "k", "horizon", *params], across_arms=False))


def _check_together(policy: Policy, given: CheckedValue) -> None:
    try:
        trees, updates = policy.trees, policy.update_trees
    except CycleError as error:
        given["terms"].refuse("go round in a circle: " + " -> ".join(error.args[1]))
    if sum(map(formula.size, (trees | updates).values())) > limits.POLICY_NODES:
        problem = f"the formulas of a policy may have at most {limits.POLICY_NODES:,} numbers, names and operations"
        given.refuse(problem, "too-large")
    from_p_best = _made_from({formula.P_BEST} - policy.own_names, trees | updates)
    if "posterior" in from_p_best:
        given["posterior"].refuse(f"cannot depend on {formula.P_BEST}, which is worked out from it")
    if keys := from_p_best & updates.keys():
        problem = f"an update cannot depend on {formula.P_BEST}, which only the choice works out"
        _place(given, min(keys)).refuse(problem)
    if policy.model:
        _check_model(policy, given, _made_from(set(formula.MODEL_VARIABLES) - policy.own_names, updates))
    for key, tree in trees.items():
        if names := (formula.names_in(tree) & set(formula.UPDATE_VARIABLES)) - policy.own_names:
            problem = f"reads {min(names)}, which only an update in [state] and the terms that it reads see"
            _place(given, key).refuse(problem)
    if "explore" in policy.names_by_arm():
        given["explore"].refuse("is one share for all arms, so it can read an arm's values only in best() or sum()")
    if policy.select == "sample" and policy.needs_propensities:
        given["posterior"].refuse("a posterior draw cannot read weighted or propensity, which need every propensity")
    _check_share(trees["explore"], policy, given["explore"])


def _check_model(policy: Policy, given: CheckedValue, from_model: set[str]) -> None:
    """`from_model` has the keys of those formulas of the updates that depend on the model."""
    if "window" in policy.fold:
        given["fold"].refuse("a [model] forgets by a discount, and not by a window")
    if keys := from_model - set(formula.MODEL_VARIABLES):
        _place(given, min(keys)).refuse(
            "an update cannot depend on predicted or uncertainty, which only the choice works out"
        )


def _made_from(names: set[str], trees: Mapping[str, ast.expr]) -> set[str]:
    """These names, and the keys of all formulas that depend on them."""
    found = set(names)
    for key, tree in trees.items():
        if formula.names_in(tree) & found:
            found.add(key)
    return found


def _place(given: CheckedValue, key: str) -> CheckedValue:
    """Where the formula with this key was written."""
    if key.startswith("state."):
        return given["state"][key.removeprefix("state.")]["update"]
    return given[key] if key in KEYS else given["terms"][key]


def _check_share(tree: ast.expr, policy: Policy, given: CheckedValue) -> None:
    match tree:
        case ast.Constant(value=int() | float() as share):
            attrs.evolve(given, value=share).number(0, 1)
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as share)):
            attrs.evolve(given, value=-share).number(0, 1)
        case ast.Name(id=name) if name in policy.params:
            CheckedValue(policy.params[name].default, given.file, f"{given.key} (params.{name})").number(0, 1)
