"""A policy: its record, and the checks that make it safe to compile."""

import ast
import keyword
import math
import unicodedata
from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import attrs

from banditlog.errors import SpecError, unknown
from banditlog.spec import formula, limits
from banditlog.spec.reading import CheckedValue

KEYS = ("name", "about", "select", "score", "posterior", "explore", "warmup", "initial", "rewards")
TABLES = ("params", "terms", "fold")


@attrs.frozen
class Param:
    """A named number, and the values that it may take."""

    default: float
    min: float | None = None
    max: float | None = None
    above: float | None = None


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
    def formula(self) -> str:
        """The score, or the posterior that it is drawn from."""
        return self.score or self.posterior or ""

    def trees(self) -> dict[str, ast.expr]:
        """Every formula by its key: the terms, each after those that it reads, then the score and explore."""
        terms = {name: formula.tree_of(text) for name, text in self.terms.items()}
        needs = {name: sorted(formula.names_in(tree) & terms.keys()) for name, tree in terms.items()}
        ordered = {name: terms[name] for name in TopologicalSorter(needs).static_order()}
        return ordered | {"score": formula.tree_of(self.formula), "explore": formula.tree_of(self.explore)}

    def reads(self, variable: str) -> bool:
        return any(variable in formula.names_in(tree) for tree in self.trees().values())

    def calls(self, function: str) -> bool:
        return any(f"{function}(" in text.replace(" ", "") for text in (self.formula, *self.terms.values()))


def policy_from(entry: CheckedValue) -> Policy:
    """Check a table of policy keys."""
    entry.table(KEYS + TABLES)
    select = entry["select"].otherwise("sample" if entry["posterior"] else "argmax")
    sampled = select.choice(("argmax", "softmax", "sample")) == "sample"
    if stray := entry["score" if sampled else "posterior"]:
        stray.refuse('select = "sample" goes with a posterior, and "argmax" and "softmax" with a score')
    params = {name: _param(each) for name, each in _named(entry["params"], ()).items()}
    terms = _named(entry["terms"], params)
    names = [*formula.ARM_VARIABLES, *formula.RUN_VARIABLES, *params, *terms]
    policy = Policy(
        name=entry["name"].name(),
        about=entry["about"].otherwise("").text(),
        select=select.text().strip().lower(),
        score=None if sampled else _formula(entry["score"], names),
        posterior=_formula(entry["posterior"], names, posterior=True) if sampled else None,
        explore=_formula(entry["explore"].otherwise(0), names),
        warmup=_setting(entry["warmup"].otherwise(0 if sampled else 1), params, 0, limits.STEPS, whole=True),
        initial=_setting(entry["initial"].otherwise(0), params, -math.inf, math.inf),
        rewards=entry["rewards"].otherwise("any").choice(("any", "unit")),
        params=params,
        terms={name: _formula(each, names) for name, each in terms.items()},
        fold=_fold(entry["fold"].otherwise({}), params),
    )
    _check_together(policy, entry)
    return policy


def _named(entry: CheckedValue, taken: Collection[str]) -> dict[str, CheckedValue]:
    entries = entry.entries()
    if len(entries) > limits.TERMS:
        entry.refuse(f"has {len(entries)} entries; the limit is {limits.TERMS}", "too-large")
    for name, each in entries.items():
        if not str(name).isidentifier() or keyword.iskeyword(name):
            each.refuse("cannot be used in a formula; choose a name of letters, digits and _ that is no keyword")
        if name != (read_as := unicodedata.normalize("NFKC", name)):
            each.refuse(f"a formula reads this name as {read_as!r}, which is another character; write that here")
        if name in KEYS:
            each.refuse(
                "this name is taken by a key of the policy itself; if that is meant, move it above this [table]"
            )
        if name in formula.RESERVED or name in taken:
            each.refuse("this name is taken; choose another")
    return entries


def _param(entry: CheckedValue) -> Param:
    if not isinstance(entry.value, Mapping):
        return Param(entry.number())
    entry.table(("default", "min", "max", "above"))
    low, high, above = (entry[key].number() if entry[key] else None for key in ("min", "max", "above"))
    value = attrs.evolve(entry, value=entry["default"].value)
    if above is not None and value.number() <= above:
        value.expected(f"above {above:g}")
    return Param(value.number(-math.inf if low is None else low, math.inf if high is None else high), low, high, above)


def _formula(entry: CheckedValue, names: Collection[str], posterior: bool = False) -> str:
    if not entry:
        entry.expected('a posterior such as "beta(1 + total, 1 + n - total)"' if posterior else "a formula")
    if isinstance(entry.value, list):
        entry.refuse("only params can be a grid; name a param here, and list its values under params")
    text = number_text(entry.number()) if entry.is_number() else entry.text()
    try:
        tree = formula.tree_of(text)
        match tree:
            case ast.Call(func=ast.Name(id=family), args=[_, _], keywords=[]) if family in formula.POSTERIORS:
                pass
            case _ if posterior:
                raise SpecError("must be beta(a, b) or normal(mean, sd)")
        for part in formula.operands(tree) if posterior else [tree]:
            formula.check(part, names)
    except SpecError as error:
        entry.refuse(str(error), error.code)
    return " ".join(text.split())


def _setting(
    entry: CheckedValue, params: Mapping[str, Param], low: float, high: float, whole: bool = False
) -> float | str:
    name = entry.value if isinstance(entry.value, str) else None
    if name is not None and name not in params:
        entry.refuse(unknown("param", name, params))
    value = entry if name is None else CheckedValue(params[name].default, entry.file, f"{entry.key} (params.{name})")
    number = value.whole(int(low), int(high)) if whole else value.number(low, high)
    return name or number


def _fold(entry: CheckedValue, params: Mapping[str, Param]) -> dict[str, float | str]:
    if len(entry.table(("discount", "window"))) > 1:
        entry.refuse("takes a discount or a window, not both")
    if entry["discount"]:
        return {"discount": _setting(entry["discount"], params, 0, 1)}
    return {"window": _setting(entry["window"], params, 1, limits.WINDOW, whole=True)} if entry["window"] else {}


def _check_together(policy: Policy, entry: CheckedValue) -> None:
    try:
        trees = policy.trees()
    except CycleError as error:
        entry["terms"].refuse("go round in a circle: " + " -> ".join(error.args[1]))
    if sum(map(formula.size, trees.values())) > limits.POLICY_NODES:
        problem = f"the formulas of a policy may have at most {limits.POLICY_NODES:,} numbers, names and operations"
        entry.refuse(problem, "too-large")
    per_arm = set(formula.ARM_VARIABLES)
    for name, tree in trees.items():
        if formula.names_in(tree, reduced=False) & per_arm:
            per_arm.add(name)
    if "explore" in per_arm:
        entry["explore"].refuse("is one share for all arms, so it can read an arm's values only in best() or sum()")
    if policy.select == "sample" and policy.reads("weighted"):
        entry["posterior"].refuse("a posterior draw cannot read weighted, which needs every propensity")
    match trees["explore"]:
        case ast.Constant(value=int() | float() as share):
            attrs.evolve(entry["explore"], value=share).number(0, 1)
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as share)):
            attrs.evolve(entry["explore"], value=-share).number(0, 1)
        case ast.Name(id=name) if name in policy.params:
            _setting(attrs.evolve(entry["explore"], value=name), policy.params, 0, 1)


def number_text(number: float) -> str:
    """The shortest text that reads back as `number`."""
    return repr(float(number)).removesuffix(".0")
