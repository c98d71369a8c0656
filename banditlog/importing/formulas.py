"""A reward or a count that is a formula over columns, such as "gain + loss"."""

import ast
from collections.abc import Callable, Sequence
from functools import lru_cache

from banditlog.errors import SpecError
from banditlog.events import Array
from banditlog.spec import formula


class _PathsAsNames(ast.NodeTransformer):
    """In a formula over nested data, outcome.click is one name."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.copy_location(ast.Name(ast.unparse(node)), node)


def _tree(text: str) -> ast.expr:
    tree: ast.expr = _PathsAsNames().visit(formula.tree_of.__wrapped__(text))  # a cached tree must not be changed
    return tree


@lru_cache(maxsize=16)
def terms_of(text: str) -> list[str] | None:
    """The columns that a formula reads, or None if the text can only be a column's name."""
    try:
        tree = _tree(text)
        return None if isinstance(tree, ast.Name) else sorted(formula.names_in(tree))
    except (SpecError, RecursionError):
        return None


@lru_cache(maxsize=16)
def compiled(text: str, option: str) -> Callable[[Sequence[Array], int], Array]:
    """A function of a column for each term, and the number of rows."""
    from banditlog.engine.column_formula import compile_formula  # brings numba

    tree, terms = _tree(text), terms_of(text) or []
    try:
        formula.check(tree, terms, formula.FUNCTIONS)
    except SpecError as error:
        raise SpecError(f"`{option}`: {error}") from None
    return compile_formula(tree, terms)
