"""Vectors of LANES numbers for numba, so that code written for one number can work on many at once.

A cell of an array from `zeros(shape, lanes=LANES)` is such a vector. Arithmetic and comparisons act on each lane as
they do on a number, and give the same bits; a number beside a vector counts for every lane. The functions here take
plain numbers too, as the case of one lane, and then cost nothing.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, typeof_impl

from banditlog.events import Array

LANES = 16
Lanes = Any  # a number for each lane: a vector, or for one lane just the number


class Vector(types.Type):  # type: ignore[misc]
    """numba's type for some doubles, 64-bit integers or truths. Only `strips.py` has other lengths than LANES."""

    def __init__(self, element: Any, length: int = LANES) -> None:
        self.element, self.length = types.unliteral(element), length
        super().__init__(f"Vector({length} x {self.element})")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number | types.Boolean) else None


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.element].get_value_type(), vector.length))


class VectorArray(np.ndarray[Any, Any]):
    """To NumPy, each cell is a record with the one field "lanes"."""


def _type_of_array(array: VectorArray, _: Any) -> Any:
    element = getattr(types, array.dtype["lanes"].base.name)
    return types.Array(Vector(element), array.ndim, "C", aligned=False)  # a copy may begin anywhere


typeof_impl.register(VectorArray, _type_of_array)


@cache
def _cell(element: type) -> np.dtype[Any]:
    return np.dtype([("lanes", element, LANES)])


def zeros(shape: tuple[int, ...], lanes: int, element: type = np.float64) -> Array:
    """An array whose cells have one lane, or LANES."""
    if lanes == 1:
        return np.zeros(shape, element)
    cell = _cell(element)
    memory = np.zeros((math.prod(shape) + 1) * cell.itemsize, np.uint8)
    start = -memory.ctypes.data % cell.itemsize  # compiled formulas need each vector at a multiple of its size
    return VectorArray(shape, cell, memory.data, start)


def by_lane(array: Array) -> Array:
    """For Python: the same numbers, with a first axis for the lanes."""
    return np.moveaxis(np.asarray(array)["lanes"], -1, 0) if isinstance(array, VectorArray) else array[np.newaxis]


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, Vector) else types.unliteral(kind)


def _like(element: Any, *kinds: Any) -> Any:
    """A vector of such elements if any of these types is a vector."""
    return next((Vector(element, kind.length) for kind in kinds if isinstance(kind, Vector)), element)


def _to_every_lane(context: Any, builder: Any, kind: Any, vector: Vector, number: Any) -> Any:
    blank, first = context.get_value_type(vector)(None), ir.IntType(32)(0)
    one = builder.insert_element(blank, context.cast(builder, number, kind, vector.element), first)
    return builder.shuffle_vector(one, blank, ir.VectorType(first.type, vector.length)(None))


for _kind in (types.Number, types.Boolean, types.IntegerLiteral):
    lower_cast(_kind, Vector)(_to_every_lane)


def _define(operation: Any, instruction: Callable[..., Any], gives_truth: bool = False) -> None:
    """Let an operator take vectors. `instruction` gets a builder, whether they hold doubles, and the two operands."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, kinds: Any, _: Any) -> Any:
            vectors = {kind for kind in kinds if isinstance(kind, Vector)}
            if len(vectors) != 1:
                return None
            [vector] = vectors
            return (_like(types.boolean, vector) if gives_truth else vector)(vector, vector)

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return instruction(builder, signature.args[0].element == types.float64, *operands)

    infer_global(operation)(Template)
    lower_builtin(operation, Vector, Vector)(generate)


def _define_arithmetic(operation: Any, name: str) -> None:
    """LLVM's instruction for doubles has an f before the name of that for integers."""
    _define(operation, lambda builder, are_doubles, *pair: getattr(builder, f"f{name}" if are_doubles else name)(*pair))


def _define_comparison(operation: Any, sign: str) -> None:
    def compare(builder: Any, are_doubles: bool, left: Any, right: Any) -> Any:
        if not are_doubles:
            return builder.icmp_signed(sign, left, right)
        return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, left, right)  # NaN != NaN

    _define(operation, compare, gives_truth=True)


# Only doubles are divided, and only unsigned words are shifted.
for _name, _instruction in {"iadd": "add", "truediv": "div", "rshift": "lshr"}.items():
    _define_arithmetic(getattr(operator, _name), _instruction)
for _name in ("add", "sub", "mul", "and_", "or_", "xor"):
    _define_arithmetic(getattr(operator, _name), _name)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_comparison(getattr(operator, _name), _sign)


@infer_global(operator.getitem)
class _LookUp(AbstractTemplate):  # type: ignore[misc]
    """Of a contiguous row of plain numbers, `row[indexes]` has for each lane the number at that lane's index."""

    def generic(self, kinds: Any, _: Any) -> Any:
        row, indexes = kinds
        return Vector(row.dtype)(row, indexes) if isinstance(indexes, Vector) else None


@lower_builtin(operator.getitem, types.Array, Vector)  # type: ignore[untyped-decorator]
def _look_up(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    found = context.get_value_type(signature.return_type)(None)
    for lane in map(ir.IntType(32), range(LANES)):
        number = builder.load(builder.gep(data, [builder.extract_element(values[1], lane)]))
        found = builder.insert_element(found, number, lane)
    return found


def _as_double(_: Any, whole: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        doubles = context.get_value_type(signature.return_type)
        if not isinstance(whole, Vector):
            return builder.sitofp(values[0], doubles)
        # Few processors convert a vector. So each half goes into the lowest bits of a power of two, which is taken off.
        words = values[0].type
        high = builder.or_(builder.lshr(values[0], words([32] * LANES)), words([(1023 + 84) << 52] * LANES))
        low = builder.or_(builder.and_(values[0], words([2**32 - 1] * LANES)), words([(1023 + 52) << 52] * LANES))
        rest = builder.fsub(builder.bitcast(high, doubles), doubles([2.0**84 + 2.0**52] * LANES))
        return builder.fadd(rest, builder.bitcast(low, doubles))

    return _like(types.float64, whole)(whole), generate


def _where(typing: Any, condition: Any, if_so: Any, otherwise: Any) -> Any:
    result = _like(typing.unify_types(_element(if_so), _element(otherwise)), condition, if_so, otherwise)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*values)

    return result(_like(types.boolean, condition), result, result), generate


def _loose_max(_: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        promises = ("nnan", "nsz")
        return builder.select(builder.fcmp_ordered(">", *values, flags=promises), *values, flags=promises)

    result = _like(types.float64, first, second)
    return result(result, result), generate


def _expecting(_: Any, value: Any, guess: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found, guessed = values
        if isinstance(value, Vector):
            return found
        copy = ir.FunctionType(guessed.type, [guessed.type])  # as empty assembly, which LLVM cannot see through
        hidden, before = builder.asm(copy, "", "=r,0", [guessed], side_effect=False), builder.block
        with builder.if_then(builder.icmp_signed("==", found, guessed)):
            taken, as_guessed = builder.asm(copy, "", "=r,0", [hidden], side_effect=True), builder.block
        result = builder.phi(found.type)
        result.add_incoming(found, before)
        result.add_incoming(taken, as_guessed)
        return result

    return value(value, value), generate


def _as_bits(builder: Any, truths: Any) -> Any:
    """An integer with a bit for each lane."""
    return builder.bitcast(truths, ir.IntType(LANES)) if isinstance(truths.type, ir.VectorType) else truths


def _lanes_where(_: Any, condition: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(_as_bits(builder, values[0]), ir.IntType(64))

    return types.int64(_like(types.boolean, condition)), generate


def _all_lanes(_: Any, condition: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = _as_bits(builder, values[0])
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(_like(types.boolean, condition)), generate


def _lane_count(_: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.IntType(64)(LANES if isinstance(getattr(kind, "dtype", kind), Vector) else 1)

    return types.int64(kind), generate


def _lane_numbers(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_value_type(signature.return_type)(list(range(LANES)))

    return Vector(types.uint64)(), generate


def _one_lane(_: Any, array: Any, lane: Any) -> Any:
    view = types.Array(array.dtype.element, array.ndim, "A") if isinstance(array.dtype, Vector) else array

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if view == array:
            return values[0]
        whole, part = context.make_array(array)(context, builder, values[0]), context.make_array(view)(context, builder)
        sizes, strides = cgutils.unpack_tuple(builder, whole.shape), [ir.IntType(64)(8 * LANES)]
        for size in sizes[:0:-1]:  # worked out anew, so that the compiler knows the last
            strides.insert(0, builder.mul(strides[0], size))
        data = builder.gep(builder.bitcast(whole.data, part.data.type), [values[1]])
        context.populate_array(part, data=data, shape=sizes, strides=strides, itemsize=8, meminfo=None)
        return part._getvalue()

    return view(array, types.int64), generate


def _each_lane(typing: Any, function: Any, *kinds: Any) -> Any:
    scalar = typing.resolve_function_type(function, tuple(map(_element, kinds)), {})
    result = _like(scalar.return_type, *kinds)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def call(numbers: list[Any]) -> Any:
            pairs = zip(numbers, map(_element, kinds), scalar.args, strict=True)
            return context.get_function(function, scalar)(builder, [context.cast(builder, *pair) for pair in pairs])

        arguments = cgutils.unpack_tuple(builder, values[1])
        if not isinstance(result, Vector):
            return call(arguments)
        return _loop_over_lanes(builder, call, arguments, context.get_value_type(result))

    return result(function, types.StarArgTuple.from_types(kinds)), generate


def _loop_over_lanes(builder: Any, call: Callable[[list[Any]], Any], arguments: list[Any], result: Any) -> Any:
    """LLVM turns this loop into vector instructions if the function has no jumps, and if it is not unrolled first."""
    with builder.goto_entry_block():
        results = builder.alloca(result)
        slots = [builder.alloca(each.type) if isinstance(each.type, ir.VectorType) else None for each in arguments]
    for slot, argument in zip(slots, arguments, strict=True):
        if slot:
            builder.store(argument, slot)
    before, body, after = builder.block, builder.append_basic_block("lane"), builder.append_basic_block("lanes.done")
    builder.branch(body)
    builder.position_at_end(body)
    lane = builder.phi(ir.IntType(64))

    def cell(slot: Any) -> Any:
        return builder.gep(builder.bitcast(slot, slot.allocated_type.element.as_pointer()), [lane], inbounds=True)

    numbers = [builder.load(cell(slot)) if slot else each for slot, each in zip(slots, arguments, strict=True)]
    builder.store(call(numbers), cell(results))
    following = builder.add(lane, lane.type(1))
    lane.add_incoming(lane.type(0), before)
    lane.add_incoming(following, builder.block)
    jump = builder.cbranch(builder.icmp_signed("<", following, lane.type(LANES)), body, after)
    jump.set_metadata("llvm.loop", _loop_hints(builder.module))
    builder.position_at_end(after)
    return builder.load(results)


def _loop_hints(module: Any) -> Any:
    hints = [["llvm.loop.unroll.disable"], ["llvm.loop.interleave.count", ir.IntType(32)(LANES // 4)]]
    nodes = list(map(module.add_metadata, hints))
    loop = ir.values.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, *nodes)  # LLVM wants a loop's node to begin with itself
    return loop


where: Callable[[Lanes, Lanes, Lanes], Lanes] = intrinsic(_where)  # `a if condition else b`, without a jump
# A loop that keeps the larger number is vectorised. Neither may be NaN, and a zero may come out with either sign.
loose_max: Callable[[Lanes, Lanes], Lanes] = intrinsic(_loose_max)
# expecting(x, guess) is x. With one lane, the processor can go on with the guess while x is still being worked out.
expecting: Callable[[Lanes, Lanes], Lanes] = intrinsic(_expecting)
as_double: Callable[[Lanes], Lanes] = intrinsic(_as_double)  # of an unsigned word below 2^53
lanes_where: Callable[[Lanes], int] = intrinsic(_lanes_where)  # a bit for each lane in which a condition holds
all_lanes: Callable[[Lanes], bool] = intrinsic(_all_lanes)
each_lane: Callable[..., Lanes] = intrinsic(_each_lane)  # each_lane(f, x, y) is f(x, y), lane by lane
lane_count: Callable[[Lanes], int] = intrinsic(_lane_count)  # of a number or an array's cells; the compiler knows it
lane_numbers: Callable[[], Lanes] = intrinsic(_lane_numbers)  # 0, 1, 2 and so on, as unsigned words
one_lane: Callable[[Array, int], Array] = intrinsic(_one_lane)  # a view of an array's numbers in that lane
