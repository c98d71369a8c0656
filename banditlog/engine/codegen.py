"""Turning checked formulas into one native function over the columns of a table.

The source is written from the syntax tree alone: no character of the user's text, not even a name, reaches it.
"""

import ast
import hashlib
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from types import ModuleType
from typing import Any, NamedTuple

from numba.core.compiler_lock import global_compiler_lock

from banditlog.compiling.decorators import compiled_callback
from banditlog.engine.variables import ARM, FOR_ALL_ARMS, IN_USE, OWN, REWARDED_ARM
from banditlog.spec.formula import CHOSEN, REDUCTIONS

HEADER = """from math import inf, nan, sqrt
from numpy import floor
from operator import neg
from banditlog.compiling.lanes import as_double, each_lane, where
from banditlog.engine.arithmetic import exp, kl, kl_upper, log, maximum, minimum, pick, power, rank
from banditlog.engine.quantiles import beta_quantile, normal_quantile
from banditlog.engine.special import cos, sin


def formulas(inputs, scalars, outputs, size):
"""

# A cell of the table may be a vector, with a lane for each of several runs.
OPERATIONS: dict[type | str, str] = {
    ast.Add: "{0} + {1}",
    ast.Sub: "{0} - {1}",
    ast.Mult: "{0} * {1}",
    ast.Div: "{0} / {1}",
    ast.FloorDiv: "each_lane(floor, {0} / {1})",
    ast.Mod: "{0} - each_lane(floor, {0} / {1}) * {1}",
    ast.Pow: "each_lane(power, {0}, {1})",
    ast.USub: "each_lane(neg, {0})",
    ast.UAdd: "{0}",
    # Every value is a float, so a truth is 1.0 or 0.0.
    ast.Lt: "where({0} < {1}, 1.0, 0.0)",
    ast.LtE: "where({0} <= {1}, 1.0, 0.0)",
    ast.Gt: "where({0} > {1}, 1.0, 0.0)",
    ast.GtE: "where({0} >= {1}, 1.0, 0.0)",
    ast.Eq: "where({0} == {1}, 1.0, 0.0)",
    ast.NotEq: "where({0} != {1}, 1.0, 0.0)",
    ast.Not: "where({0} == 0, 1.0, 0.0)",
    ast.And: "pick({0}, {1}, {0})",
    ast.Or: "pick({0}, {0}, {1})",
    ast.IfExp: "pick({0}, {1}, {2})",
    # The functions that spec/formula.py allows. Those that are not Python's own are imported by HEADER.
    "log": "each_lane(log, {0})",
    "exp": "each_lane(exp, {0})",
    "sqrt": "each_lane(sqrt, {0})",
    "abs": "each_lane(abs, {0})",
    "sin": "each_lane(sin, {0})",
    "cos": "each_lane(cos, {0})",
    "floor": "each_lane(floor, {0})",
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "kl": "each_lane(kl, {0}, {1})",
    "kl_upper": "each_lane(kl_upper, {0}, {1})",
    "beta_quantile": "each_lane(beta_quantile, {0}, {1}, {2})",
    "normal_quantile": "each_lane(normal_quantile, {0})",
}


Formulas = Sequence[tuple[str, ast.expr]]  # each with its name


class Value(NamedTuple):
    """Source text for a number, and whether the number differs from column to column."""

    code: str
    varies: bool


class _Writer:
    """Writes one operation a line. What is the same for all columns is hoisted out of the loop over them.

    Row `mask` of the inputs marks the columns that best(), sum() and rank() cover. Rows from `spare` on are unused.
    """

    def __init__(self, names: dict[str, Value], mask: int, spare: int) -> None:
        self.names = names | {"inf": Value("inf", False)}
        self.mask, self.spare = mask, spare
        self.lines: list[str] = []
        self.loop: list[str] = []
        self.after_loop: dict[str, Value] = {}  # where later loops find the formulas that this one works out
        self.count = 0

    def assign(self, code: str, varies: bool) -> Value:
        self.count += 1
        name = f"v{self.count}"
        lines = self.loop if varies else self.lines
        lines.append(f"{name} = {code}")
        return Value(name, varies)

    def apply(self, operation: type | str, *values: Value) -> Value:
        code = OPERATIONS[operation].format(*(value.code for value in values))
        return self.assign(code, varies=any(value.varies for value in values))

    def close_loop(self) -> None:
        if self.loop:
            self.lines += ["for a in range(size):", *(f"    {line}" for line in self.loop)]
        self.names |= self.after_loop
        self.loop, self.after_loop = [], {}

    def reduce_first(self, node: ast.AST, done: dict[ast.AST, Value]) -> None:
        """Give every best(), sum() and rank() in a formula its own pass, innermost first, before the formula's loop."""
        for child in ast.iter_child_nodes(node):
            self.reduce_first(child, done)
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            return
        if node.func.id == "rank":
            operand = self.value(node.args[0], done)
            self.loop.append(f"{_cell(self.spare)} = {operand.code}")
            self.close_loop()
            done[node] = Value(f"rank(inputs, {self.mask} * size, {self.spare} * size, size, a)", True)
            self.spare += 1
        elif node.func.id in REDUCTIONS:
            done[node] = self.reduction(node.func.id, node.args[0], self.value(node.args[0], done).code)

    def reduction(self, name: str, tree: ast.expr, operand: str) -> Value:
        """Each arm waits for the one before it, so what it takes in must take as little time as can be."""
        mask = _cell(self.mask)
        if name == "best":
            covered = self.assign(f"pick({mask}, {operand}, -inf)", varies=True).code
            best = self.accumulate("-inf", f"where({{0}} > {covered}, {{0}}, {covered})")
            nans = self.accumulate("0", f"{{0}} + where({covered} != {covered}, 1, 0)")
            result = f"where({nans} == 0, {best}, nan)"
        elif isinstance(tree, ast.Compare):  # whole numbers may be added in any order, and so many at once
            count = self.accumulate("0", f"{{0}} + where(pick({mask}, {operand}, 0.0) != 0, 1, 0)")
            result = f"as_double({count})"
        else:
            result = self.accumulate("0.0", f"{{0}} + pick({mask}, {operand}, 0.0)")
        self.close_loop()
        return self.assign(result, varies=False)

    def accumulate(self, start: str, update: str) -> str:
        """A variable that the loop updates at each column. In `update`, {0} is its value so far."""
        name = self.assign(start, varies=False).code
        self.loop.append(f"{name} = {update.format(name)}")
        return name

    def value(self, node: ast.expr, done: Mapping[ast.AST, Value]) -> Value:
        def all_of(nodes: Sequence[ast.expr]) -> list[Value]:
            return [self.value(each, done) for each in nodes]

        def chained(operation: type | str, values: Sequence[Value]) -> Value:
            return reduce(lambda left, right: self.apply(operation, left, right), values)

        match node:
            case _ if node in done:
                return done[node]
            case ast.Constant(value=int() | float() as number):
                return Value(repr(float(number)), False)
            case ast.Name(id=name):
                return self.names[name]
            case ast.BinOp(left, op, right):
                return self.apply(type(op), *all_of([left, right]))
            case ast.UnaryOp(op, operand):
                return self.apply(type(op), *all_of([operand]))
            case ast.BoolOp(op, values):
                return chained(type(op), all_of(values))
            case ast.IfExp(test, body, orelse):
                return self.apply(ast.IfExp, *all_of([test, body, orelse]))
            case ast.Compare(left, ops, rights):
                sides = all_of([left, *rights])
                return chained(ast.And, [self.apply(type(op), *sides[i : i + 2]) for i, op in enumerate(ops)])
            case ast.Call(func=ast.Name(id=name), args=arguments):
                if name in ("min", "max"):  # which take any number
                    return chained(name, all_of(arguments))
                return self.apply(name, *all_of(arguments))
        raise AssertionError("formula.check lets no other syntax through")

    def write(self, formulas: Formulas, table: str, first_row: int) -> None:
        """Each formula fills a row of the table, and may read those before it by name."""
        for row, (name, tree) in enumerate(formulas, first_row):
            done: dict[ast.AST, Value] = {}
            self.reduce_first(tree, done)
            value = self.value(tree, done)
            self.loop.append(f"{_cell(row, table)} = {value.code}")
            self.names[name] = value
            if value.varies:
                self.after_loop[name] = Value(_cell(row, table), True)
        self.close_loop()

    def text(self) -> str:
        self.close_loop()
        return HEADER + "".join(f"    {line}\n" for line in self.lines)


def _cell(row: int, table: str = "inputs") -> str:
    return f"{table}[{row} * size + a]"


def source(formulas: Formulas, rows: Sequence[str], scalars: Sequence[str]) -> str:
    """A function that writes one row of `outputs` for each formula. `rows` names those of `inputs`, the mask first."""
    writer = _Writer({name: Value(_cell(row), True) for row, name in enumerate(rows)}, mask=0, spare=len(rows))
    writer.names |= {name: writer.assign(f"scalars[{index}]", False) for index, name in enumerate(scalars)}
    writer.write(formulas, "outputs", first_row=0)
    return writer.text()


def update_source(formulas: Formulas, rows: Sequence[str], params: Collection[str], updates: int) -> str:
    """A function that puts the values of the last formulas in place of the state variables. It uses only `inputs`."""
    is_chosen = Value(f"where({_cell(ARM)} == inputs[{REWARDED_ARM} * size], 1.0, 0.0)", True)
    end = len(rows) + len(formulas)
    writer = _Writer({CHOSEN: is_chosen}, mask=IN_USE, spare=end)
    for row, name in enumerate(rows):
        is_one_number = name in (*params, "horizon") if row >= OWN else name in FOR_ALL_ARMS
        writer.names[name] = writer.assign(f"inputs[{row} * size]", False) if is_one_number else Value(_cell(row), True)
    writer.write(formulas, "inputs", first_row=len(rows))
    writer.loop += [f"{_cell(OWN + each)} = {_cell(end - updates + each)}" for each in range(updates)]
    return writer.text()


_COMPILED: dict[tuple[str, int], Any] = {}  # never dropped: an address is good only while its function lives


def address_of(text: str, lanes: int = 1) -> int:
    """Compile what `source` wrote, once for each process and cached on disk. Call it with `decorators.call`."""
    if (text, lanes) not in _COMPILED:
        with global_compiler_lock:
            if (text, lanes) not in _COMPILED:  # another thread may have compiled it meanwhile
                _COMPILED[text, lanes] = _compile(text, lanes)
    return int(_COMPILED[text, lanes].address)


def _compile(text: str, lanes: int) -> Any:
    name = f"banditlog_formulas_{lanes}_" + hashlib.sha256(text.encode()).hexdigest()[:32]
    module = sys.modules[name] = ModuleType(name)  # numba imports a cached function's module by its name
    exec(compile(text, f"<{name}>", "exec"), vars(module))
    return compiled_callback(module.formulas, identity=name, lanes=lanes)
