"""Another reward, as a formula over the logged one and the context."""

import ast

import numpy as np

from banditlog.engine.column_formula import compile_formula
from banditlog.errors import BanditlogError, SpecError
from banditlog.events import Array
from banditlog.history.contexts import Contexts
from banditlog.spec import formula


class RewardFormula:
    """Another reward, from `reward`, `action`, `step` and columns of the context."""

    def __init__(self, text: str) -> None:
        try:
            tree = formula.tree_of(text)
            self.names = sorted(formula.names_in(tree) - {"inf"})
            formula.check(tree, self.names, formula.FUNCTIONS)
        except SpecError as error:
            raise SpecError(f"reward formula: {error}") from None
        except RecursionError:
            raise SpecError("reward formula: it is nested too deeply") from None
        self.evaluate = compile_formula(tree, self.names)
        self.is_linear = _is_linear(tree)  # so that it gives a mean from a mean

    def __call__(self, reward: Array, action: Array, contexts: Contexts) -> Array:
        """The new rewards. One that was missing stays so."""
        own = {"reward": reward, "action": action, "step": contexts.steps}
        columns = [own[name] if name in own else contexts.numbers(name) for name in self.names]
        found = self.evaluate(columns, len(reward))
        missing = np.isnan(reward)
        failed = ~missing & ~np.isfinite(found)
        if failed.any():
            row = failed.argmax()
            raise BanditlogError(
                f"step {contexts.steps[row]}: the reward formula gives {found[row]}", code="formula-failed"
            )
        return np.where(missing, np.nan, found)


def _is_linear(node: ast.expr) -> bool:
    """Whether it only multiplies `reward` and adds to it."""

    def is_free(part: ast.expr) -> bool:
        return "reward" not in formula.names_in(part)

    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub()) | ast.UnaryOp(op=ast.UAdd() | ast.USub()) | ast.Name():
            allowed = True
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            allowed = is_free(left) or is_free(right)
        case ast.BinOp(op=ast.Div(), right=other) | ast.IfExp(test=other):
            allowed = is_free(other)
        case _:
            return is_free(node)
    return allowed and all(map(_is_linear, formula.operands(node)))
