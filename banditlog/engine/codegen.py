"""Turning checked formulas into one native function over the columns of a table.

The source is written from the syntax tree alone: no character of the user's text, not even a name, reaches it.
"""

import ast
import hashlib
import sys
from collections.abc import Mapping, Sequence
from functools import reduce
from types import ModuleType
from typing import Any, NamedTuple

from numba.core.compiler_lock import global_compiler_lock

from banditlog.compiling.decorators import compiled_callback
from banditlog.spec.formula import REDUCTIONS

HEADER = """from math import inf, sqrt
from numpy import floor
from operator import neg
from banditlog.compiling.lanes import each_lane, where
from banditlog.engine.arithmetic import exp, kl, kl_upper, log, maximum, minimum, pick, power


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
    "floor": "each_lane(floor, {0})",
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "kl": "each_lane(kl, {0}, {1})",
    "kl_upper": "each_lane(kl_upper, {0}, {1})",
}
# For each reduction over the arms: its first value, and how it takes in one more arm.
ACCUMULATORS = {
    "best": ("-inf", "maximum({0}, pick(inputs[a], {1}, -inf))"),
    "sum": ("0.0", "{0} + pick(inputs[a], {1}, 0.0)"),
}


class Value(NamedTuple):
    """Source text for a number, and whether the number differs from column to column."""

    code: str
    varies: bool


class _Writer:
    """Writes one operation a line. What is the same for all columns is hoisted out of the loop over them."""

    def __init__(self, names: dict[str, Value]) -> None:
        self.names = names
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
        """Give every best() and sum() in a formula its own pass, innermost first, before the formula's loop."""
        for child in ast.iter_child_nodes(node):
            self.reduce_first(child, done)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in REDUCTIONS:
            start, update = ACCUMULATORS[node.func.id]
            operand = self.value(node.args[0], done)
            done[node] = total = self.assign(start, varies=False)
            self.loop.append(f"{total.code} = {update.format(total.code, operand.code)}")
            self.close_loop()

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
                if len(arguments) > 1:  # min and max take any number
                    return chained(name, all_of(arguments))
                return self.apply(name, *all_of(arguments))
        raise AssertionError("formula.check lets no other syntax through")


def source(formulas: Sequence[tuple[str, ast.expr]], rows: Sequence[str], scalars: Sequence[str]) -> str:
    """A function that writes one row of `outputs` for each formula. A formula may read those before it by name.

    Row 0 of `inputs` marks the columns that best() and sum() cover, and `rows` names the rows after it.
    """
    names = {name: Value(f"inputs[{row} * size + a]", True) for row, name in enumerate(rows, 1)}
    writer = _Writer(names | {"inf": Value("inf", False)})
    writer.names |= {name: writer.assign(f"scalars[{index}]", False) for index, name in enumerate(scalars)}
    for row, (name, tree) in enumerate(formulas):
        done: dict[ast.AST, Value] = {}
        writer.reduce_first(tree, done)
        value = writer.value(tree, done)
        cell = f"outputs[{row} * size + a]"
        writer.loop.append(f"{cell} = {value.code}")
        writer.names[name] = value
        if value.varies:
            writer.after_loop[name] = Value(cell, True)
    writer.close_loop()
    return HEADER + "".join(f"    {line}\n" for line in writer.lines)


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
