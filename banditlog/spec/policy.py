"""A policy: its record, and what its formulas read. `policy_checks.py` makes one from a table."""

import ast
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import attrs

from banditlog.display.results import frame_row
from banditlog.errors import SpecError, brief, unknown
from banditlog.spec import formula
from banditlog.spec.params import Param

Setting = float | str  # a number, or a formula of params and the horizon


@attrs.frozen
class StateVariable:
    """A number that a policy keeps for each arm. Whenever a reward arrives, `update` gives its next value."""

    update: str
    initial: Setting = 0.0


@attrs.frozen
class Model:
    """A ridge regression of each arm's rewards on the run's features."""

    kind: str = "linear"
    ridge: Setting = 1.0


@frame_row(without=("warmup", "initial", "params", "terms", "fold", "state", "model", "trees", "update_trees"))
@attrs.frozen
class Policy:
    """A rule from the folded state to a choice. `warmup`, `initial` and `fold` hold numbers or formulas."""

    name: str
    about: str
    select: str
    score: str | None
    posterior: str | None
    explore: str
    warmup: Setting
    initial: Setting
    rewards: str
    params: Mapping[str, Param]
    terms: Mapping[str, str]
    fold: Mapping[str, Setting]
    state: Mapping[str, StateVariable] = {}
    by: str | None = None  # a column of the context, for each of whose values there is a state
    model: Model | None = None

    def to_table(self) -> dict[str, Any]:
        """The policy as `policy_from` reads it."""
        table = attrs.asdict(self, filter=lambda _, value: value is not None)
        if self.by:
            table["fold"]["by"] = table.pop("by")
        return table

    def setting(self, value: Setting) -> Setting:
        """A setting that just names a param, as that number. The engine works out any other formula."""
        return self.run_params.get(value, value) if isinstance(value, str) else value

    @property
    def fixed_explore(self) -> float:
        """The share that explores in every context. A formula may depend on the context, and so promises none."""
        try:
            return float(self.setting(self.explore))
        except ValueError:
            return 0.0

    @property
    def run_params(self) -> dict[str, float]:
        """The params that are one number for all arms."""
        return {name: param.default for name, param in self.params.items() if not param.arms}

    @property
    def defaults(self) -> str:
        """The params, as in "c=2 gamma=0.5"."""
        return " ".join(f"{name}={number_text(param.default)}" for name, param in self.params.items())

    @property
    def arm_params(self) -> dict[str, Param]:
        return {name: param for name, param in self.params.items() if param.arms}

    def param_values(self, arms: Sequence[str]) -> dict[str, float | list[float]]:
        """Each param's one number, or its number for each of these arms."""
        return {name: param.of_each(arms) if param.arms else param.default for name, param in self.params.items()}

    @property
    def idle_names(self) -> list[str]:
        """The params and terms that play no part in a choice, since no formula of it reads them."""
        roots = [self.score, self.posterior, self.explore, *(variable.update for variable in self.state.values())]
        needed = self._needed_by(formula.tree_of(text) for text in roots if text)
        in_use = attrs.evolve(self, terms={name: self.terms[name] for name in needed})
        return [name for name in (*self.params, *self.terms) if not in_use.reads(name)]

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

    @property
    def own_names(self) -> set[str]:
        """They hide any built-in name that is not reserved."""
        return {*self.params, *self.terms, *self.state}

    @cached_property
    def trees(self) -> dict[str, ast.expr]:
        """The formulas of the choice by their keys: the terms, each after those that it reads, and then its own."""
        texts = {"posterior": self.posterior, "explore": self.explore, "score": self.score}
        own = {key: formula.tree_of(text) for key, text in texts.items() if text}
        terms = self._ordered_terms()
        if self.state:  # the terms that only updates read are left out
            for_updates = self._needed_by(self._updates().values()) - self._needed_by(own.values())
            terms = {name: tree for name, tree in terms.items() if not self._needed_by([ast.Name(name)]) & for_updates}
        return terms | own

    @cached_property
    def update_trees(self) -> dict[str, ast.expr]:
        """The terms that updates read, in order, and then each update, by a key such as "state.preference"."""
        if not self.state:
            return {}
        updates = self._updates()
        needed = self._needed_by(updates.values())
        return {name: tree for name, tree in self._ordered_terms().items() if name in needed} | updates

    def _updates(self) -> dict[str, ast.expr]:
        return {f"state.{name}": formula.tree_of(variable.update) for name, variable in self.state.items()}

    def _ordered_terms(self) -> dict[str, ast.expr]:
        terms = {name: formula.tree_of(text) for name, text in self.terms.items()}
        needs = {name: sorted(formula.names_in(tree) & terms.keys()) for name, tree in terms.items()}
        return {name: terms[name] for name in TopologicalSorter(needs).static_order()}

    def _needed_by(self, trees: Iterable[ast.expr]) -> set[str]:
        """The terms that these formulas read, also by way of other terms."""
        needed: set[str] = set()
        unread = list(trees)
        while unread:
            for name in (formula.names_in(unread.pop()) & self.terms.keys()) - needed:
                needed.add(name)
                unread.append(formula.tree_of(self.terms[name]))
        return needed

    def names_by_arm(self) -> set[str]:
        """The variables, params, terms and keys of formulas whose values may differ from arm to arm."""
        built_in = {*formula.ARM_VARIABLES, *formula.MODEL_VARIABLES, formula.P_BEST, formula.ARM, formula.CHOSEN}
        by_arm = (built_in - self.own_names) | self.arm_params.keys()
        definitions = list(self.trees.items()) + list(self.update_trees.items())
        definitions += [(name, formula.tree_of(str(variable.initial))) for name, variable in self.state.items()]
        while True:
            found = {key.removeprefix("state.") for key, tree in definitions if formula.varies(tree, by_arm)}
            if found <= by_arm:
                return by_arm
            by_arm |= found

    @property
    def family(self) -> str | None:
        """That of its posterior: beta, normal or gamma."""
        match self.posterior and formula.tree_of(self.posterior):
            case ast.Call(func=ast.Name(id=family)):
                return family
        return None

    @property
    def weighs_posterior(self) -> bool:
        """Whether it has a posterior from which nothing is drawn, for its score to read as `p_best`."""
        return self.posterior is not None and self.select != "sample"

    @property
    def reads_context(self) -> bool:
        return bool(self.by or self.model)

    @property
    def learns(self) -> bool:
        """Whether its choices depend on earlier decisions or rewards."""
        return bool(self.state or self.model) or any(map(self.reads, (*formula.ARM_VARIABLES, "t")))

    @property
    def is_random(self) -> bool:
        """A policy that reads nothing of the arms ties them all, and so is random too."""
        tells_arms_apart = bool(self.state or self.model) or any(map(self.reads, (*formula.ARM_VARIABLES, formula.ARM)))
        return self.select != "argmax" or self.explore != "0" or not tells_arms_apart

    @property
    def needs_propensities(self) -> bool:
        """Whether its fold reads them."""
        return self.reads("weighted") or (self.reads("propensity") and "propensity" not in self.own_names)

    def reads(self, variable: str) -> bool:
        return any(variable in formula.names_in(formula.tree_of(text)) for text in self._texts() if variable in text)

    def calls(self, function: str) -> bool:
        return any(f"{function}(" in text.replace(" ", "") for text in self._texts())

    def _texts(self) -> list[str]:
        """Of all its formulas."""
        of_state = [each for variable in self.state.values() for each in (variable.update, variable.initial)]
        settings = [self.warmup, self.initial, *self.fold.values(), *of_state, self.model.ridge if self.model else 0]
        every = [self.score, self.posterior, self.explore, *self.terms.values(), *settings]
        return [text for text in every if isinstance(text, str)]


def number_text(number: float) -> str:
    """The shortest text that reads back as `number`."""
    return repr(float(number)).removesuffix(".0")
