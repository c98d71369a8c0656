"""A policy: its record, and the checks that make it safe to compile."""

import ast
import keyword
import math
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import Any

import attrs

from banditlog.errors import SpecError, brief, unknown
from banditlog.spec import formula, limits
from banditlog.spec.reading import CheckedValue

KEYS = ("name", "about", "select", "score", "posterior", "explore", "warmup", "initial", "rewards")
TABLES = ("params", "terms", "fold")
PARAM_KEYS = ("default", "min", "max", "above")


@attrs.frozen
class Param:
    """A named number, and the values that it may take. With `arms`, each arm that is named there has its own."""

    default: float
    min: float | None = None
    max: float | None = None
    above: float | None = None
    arms: Mapping[str, float] | None = None

    def of_each(self, arms: Sequence[str]) -> list[float]:
        own = self.arms or {}
        return [own.get(arm, self.default) for arm in arms]


@attrs.frozen
class Policy:
    """A rule from the folded state to a choice. `warmup`, `initial` and `fold` hold numbers or names of params."""

    name: str
    about: str
    select: str
    score: str | None
    posterior: str | None
    explore: str
    warmup: float | str
    initial: float | str
    rewards: str
    params: Mapping[str, Param]
    terms: Mapping[str, str]
    fold: Mapping[str, float | str]

    def to_table(self) -> dict[str, Any]:
        """The policy as `policy_from` reads it."""
        return attrs.asdict(self, filter=lambda _, value: value is not None)

    def setting(self, value: float | str) -> float:
        return self.params[value].default if isinstance(value, str) else value

    @property
    def run_params(self) -> dict[str, float]:
        """The params that are one number for all arms."""
        return {name: param.default for name, param in self.params.items() if not param.arms}

    @property
    def arm_params(self) -> dict[str, Param]:
        return {name: param for name, param in self.params.items() if param.arms}

    def check_arms(self, arms: Collection[str]) -> None:
        """Refuse a param that names an arm which is not among these."""
        known = dict.fromkeys(arms)
        for param in self.params.values():
            for arm in param.arms or ():
                if arm not in known:
                    raise SpecError(f"policy {brief(self.name)}: {unknown('arm', arm, known)}", code="unknown-arm")

    @property
    def formula(self) -> str:
        """The score, or the posterior that it is drawn from."""
        return self.score or self.posterior or ""

    def trees(self) -> dict[str, ast.expr]:
        """Every formula by its key: the terms, each after those that it reads, then those of the choice."""
        terms = {name: formula.tree_of(text) for name, text in self.terms.items()}
        needs = {name: sorted(formula.names_in(tree) & terms.keys()) for name, tree in terms.items()}
        ordered = {name: terms[name] for name in TopologicalSorter(needs).static_order()}
        own = {"posterior": self.posterior, "explore": self.explore, "score": self.score}
        return ordered | {key: formula.tree_of(text) for key, text in own.items() if text}

    @property
    def weighs_posterior(self) -> bool:
        """Whether it has a posterior from which nothing is drawn, for its score to read as `p_best`."""
        return self.posterior is not None and self.select != "sample"

    @property
    def is_random(self) -> bool:
        """A policy that reads nothing of the arms ties them all, and so is random too."""
        return self.select != "argmax" or self.explore != "0" or not any(map(self.reads, formula.ARM_VARIABLES))

    def reads(self, variable: str) -> bool:
        return any(variable in formula.names_in(tree) for tree in self.trees().values())

    def calls(self, function: str) -> bool:
        texts = (self.score or "", self.posterior or "", *self.terms.values())
        return any(f"{function}(" in text.replace(" ", "") for text in texts)


def policy_from(given: CheckedValue) -> Policy:
    """Check a table of policy keys."""
    given.table(KEYS + TABLES)
    usual = "sample" if given["posterior"] else "argmax"
    select = given["select"].otherwise(usual).choice(("argmax", "softmax", "weights", "sample"))
    sampled = select == "sample"
    if select != "weights" and (stray := given["score" if sampled else "posterior"]):
        stray.refuse('select = "sample" goes with a posterior, and any other with a score; "weights" may have both')
    has_posterior = sampled or bool(given["posterior"])
    params = {name: _param(each) for name, each in _named(given["params"], ()).items()}
    terms = _named(given["terms"], params)
    names = [*formula.ARM_VARIABLES, *formula.RUN_VARIABLES, *params, *terms]
    if has_posterior and not sampled:
        names.append(formula.P_BEST)
    policy = Policy(
        name=given["name"].name(),
        about=given["about"].otherwise("").text(),
        select=select,
        score=None if sampled else _formula(given["score"], names),
        posterior=_formula(given["posterior"], names, posterior=True) if has_posterior else None,
        explore=_formula(given["explore"].otherwise(0), names),
        warmup=_setting(given["warmup"].otherwise(0 if has_posterior else 1), params, 0, limits.STEPS, whole=True),
        initial=_setting(given["initial"].otherwise(0), params, -math.inf, math.inf),
        rewards=given["rewards"].otherwise("any").choice(("any", "unit")),
        params=params,
        terms={name: _formula(each, names) for name, each in terms.items()},
        fold=_fold(given["fold"].otherwise({}), params),
    )
    _check_together(policy, given)
    return policy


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


def is_by_arm(value: object) -> bool:
    """Whether a param is written as a bare table by arm name, which is short for `{ arms = { ... } }`."""
    if not isinstance(value, Mapping) or isinstance(value.get("arms"), Mapping):
        return False
    is_misspelt = len(value) == 1 and get_close_matches(str(next(iter(value))), ["default"], cutoff=0.8)
    return bool(value) and not is_misspelt and not any(key in value for key in PARAM_KEYS)


def _param(given: CheckedValue) -> Param:
    if not isinstance(given.value, Mapping):
        return Param(given.number())
    if is_by_arm(given.value):
        return Param(0.0, arms=_by_arm(given, Param(0.0)))
    given.table((*PARAM_KEYS, "arms"))
    low, high, above = (given[key].number() if given[key] else None for key in ("min", "max", "above"))
    bounds = Param(0.0, min=low, max=high, above=above)
    default = given["default"].otherwise(0) if given["arms"] else given["default"]
    return attrs.evolve(
        bounds,
        default=_within(attrs.evolve(given, value=default.value), bounds),
        arms=_by_arm(given["arms"], bounds) if given["arms"] else None,
    )


def _by_arm(given: CheckedValue, bounds: Param) -> dict[str, float]:
    if not 0 < len(given.table()) <= limits.ARMS:
        given.expected(f"a table of 1 to {limits.ARMS:,} arms")
    return {str(arm): _within(each, bounds) for arm, each in given.entries().items()}


def _within(given: CheckedValue, bounds: Param) -> float:
    if bounds.above is not None and given.number() <= bounds.above:
        given.expected(f"above {bounds.above:g}")
    return given.number(-math.inf if bounds.min is None else bounds.min, math.inf if bounds.max is None else bounds.max)


def _formula(given: CheckedValue, names: Collection[str], posterior: bool = False) -> str:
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
                raise SpecError("must be beta(a, b) or normal(mean, sd)")
        parts = formula.operands(tree) if posterior else [tree]
        for part in parts:
            formula.check(part, names)
    except SpecError as error:
        given.refuse(str(error), error.code)
    return " ".join(text.split())


def _setting(
    given: CheckedValue, params: Mapping[str, Param], low: float, high: float, whole: bool = False
) -> float | str:
    name = given.value if isinstance(given.value, str) else None
    if name is not None and name not in params:
        given.refuse(unknown("param", name, params))
    if name is not None and params[name].arms:
        given.refuse(f"is one number for all arms, but param {name} has one for each")
    value = given if name is None else CheckedValue(params[name].default, given.file, f"{given.key} (params.{name})")
    number = value.whole(int(low), int(high)) if whole else value.number(low, high)
    return name or number


def _fold(given: CheckedValue, params: Mapping[str, Param]) -> dict[str, float | str]:
    if len(given.table(("discount", "window"))) > 1:
        given.refuse("takes a discount or a window, not both")
    if given["discount"]:
        return {"discount": _setting(given["discount"], params, 0, 1)}
    if given["window"]:
        return {"window": _setting(given["window"], params, 1, limits.WINDOW, whole=True)}
    return {}


def _check_together(policy: Policy, given: CheckedValue) -> None:
    try:
        trees = policy.trees()
    except CycleError as error:
        given["terms"].refuse("go round in a circle: " + " -> ".join(error.args[1]))
    if sum(map(formula.size, trees.values())) > limits.POLICY_NODES:
        problem = f"the formulas of a policy may have at most {limits.POLICY_NODES:,} numbers, names and operations"
        given.refuse(problem, "too-large")
    from_p_best = {formula.P_BEST} - {*policy.params, *policy.terms}  # a param or term of that name hides it
    per_arm = {*formula.ARM_VARIABLES, *policy.arm_params, *from_p_best}
    for name, tree in trees.items():
        if formula.names_in(tree) & from_p_best:
            from_p_best.add(name)
        if formula.names_in(tree, reduced=False) & per_arm:
            per_arm.add(name)
    if "posterior" in from_p_best:
        given["posterior"].refuse(f"cannot depend on {formula.P_BEST}, which is worked out from it")
    if "explore" in per_arm:
        given["explore"].refuse("is one share for all arms, so it can read an arm's values only in best() or sum()")
    if policy.select == "sample" and policy.reads("weighted"):
        given["posterior"].refuse("a posterior draw cannot read weighted, which needs every propensity")
    match trees["explore"]:
        case ast.Constant(value=int() | float() as share):
            attrs.evolve(given["explore"], value=share).number(0, 1)
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as share)):
            attrs.evolve(given["explore"], value=-share).number(0, 1)
        case ast.Name(id=name) if name in policy.params:
            _setting(attrs.evolve(given["explore"], value=name), policy.params, 0, 1)


def number_text(number: float) -> str:
    """The shortest text that reads back as `number`."""
    return repr(float(number)).removesuffix(".0")
