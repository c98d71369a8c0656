"""A reward or a count that is a formula over columns, such as "gain + loss" or "event == 'click'"."""

import ast
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from banditlog.errors import SpecError
from banditlog.events import Array
from banditlog.spec import formula


class Input(NamedTuple):
    """A column's numbers or, with `text`, whether each cell is that text."""

    column: str
    text: str | None = None


class _Inputs(ast.NodeTransformer):
    """Replaces each input by a plain name. A column is written as gain, as outcome.click or as [Link clicks]."""

    def __init__(self) -> None:
        self.names: dict[Input, str] = {}

    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant(value=str() as text)]):
                if column := _column(left):
                    node.left, node.comparators = self._name(Input(column, text), left), [ast.Constant(1)]
                    return node
            case ast.Call():
                node.args = [self.visit(each) for each in node.args]  # type: ignore[misc]
                return node
        column = _column(node)
        return self._name(Input(column), node) if column else self.generic_visit(node)

    def _name(self, found: Input, node: ast.AST) -> ast.Name:
        return ast.copy_location(ast.Name(self.names.setdefault(found, f"input{len(self.names)}")), node)


def _column(node: ast.AST) -> str | None:
    match node:
        case ast.List(elts=[ast.Constant(value=str() as name)]):
            return name
        case ast.Name() | ast.Attribute():
            return ast.unparse(node)
    return None


@lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[ast.expr, dict[Input, str]]:
    quoted, inputs = re.sub(r"\[([^\[\]]+)\]", lambda name: f"[{name[1]!r}]", text), _Inputs()
    tree = ast.Expression(formula.tree_of.__wrapped__(quoted))  # a cached tree must not be changed
    inputs.visit(tree)
    return tree.body, inputs.names


def inputs_of(text: str) -> list[Input] | None:
    """What a formula reads, or None if the text can only be a column's name."""
    try:
        tree, inputs = _parsed(text)
    except (SpecError, RecursionError):
        return None
    return None if isinstance(tree, ast.Name) else list(inputs)


def terms_of(text: str) -> list[str] | None:
    """The same, as names of columns."""
    inputs = inputs_of(text)
    return None if inputs is None else [each.column for each in inputs]


def as_term(column: str) -> str:
    """A column as a formula spells it."""
    return column if column.isidentifier() else f"[{column}]"


def compiled(text: str, option: str) -> Callable[[Sequence[Array], int], Array]:
    """A function of a column for each input, and the number of rows."""
    from banditlog.engine.column_formula import compile_formula  # brings numba

    tree, inputs = _parsed(text)
    try:
        formula.check(tree, list(inputs.values()), formula.FUNCTIONS)
    except SpecError as error:
        raise SpecError(f"`{option}`: {error}") from None
    return compile_formula(tree, list(inputs.values()))
