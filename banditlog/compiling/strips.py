"""A strip is 24 neighbouring doubles of a plain array, which compiled code takes as one vector of `lanes.py`.

A quad is the same with 4.

Numba leaves a loop as short as that to scalar instructions. Each operation rounds as the plain loop would, so the
bits are the same on every processor.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from banditlog.compiling.lanes import Lanes, Vector

Strip = Any
LENGTH = 24
QUAD = 4
_STRIP, _QUAD = Vector(types.float64, LENGTH), Vector(types.float64, QUAD)
_INDEX = ir.IntType(32)


def _pointer(context: Any, builder: Any, sig: Any, args: Any, vector: Vector) -> Any:
    """To the vector of the array args[0] that has the number args[1]."""
    data = context.make_array(sig.args[0])(context, builder, args[0]).data
    first = builder.gep(data, [builder.mul(args[1], args[1].type(vector.length))])
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


def _holds_strips(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float64 and array.layout == "C"


def _loader(vector: Vector) -> Any:
    def load(_: Any, array: Any, number: Any) -> Any:
        def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            return builder.load(_pointer(context, builder, sig, args, vector), align=8)

        return (vector(array, types.intp), generate) if _holds_strips(array) else None

    return intrinsic(load)


def _store(_: Any, array: Any, number: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, sig, args, vector), align=8)

    return (types.void(array, types.intp, vector), generate) if _holds_strips(array) else None


def _filler(vector: Vector) -> Any:
    def filled(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            return context.cast(builder, args[0], types.float64, vector)

        return vector(types.float64), generate

    return intrinsic(filled)


def _larger(_: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return _STRIP(_STRIP, _STRIP), generate


def _added_to(_: Any, total: Any, strip: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        total = args[0]
        for index in range(LENGTH):
            total = builder.fadd(total, builder.extract_element(args[1], _INDEX(index)))
        return total

    return types.float64(types.float64, _STRIP), generate


# An array of any shape is a row of strips, of quads or of vectors of LANES numbers, numbered from 0.
load: Callable[[Any, int], Strip] = _loader(_STRIP)
load_quad: Callable[[Any, int], Strip] = _loader(_QUAD)
load_lanes: Callable[[Any, int], Lanes] = _loader(Vector(types.float64))
store: Callable[[Any, int, Strip], None] = intrinsic(_store)
filled: Callable[[float], Strip] = _filler(_STRIP)
filled_quad: Callable[[float], Strip] = _filler(_QUAD)
larger: Callable[[Strip, Strip], Strip] = intrinsic(_larger)
added_to: Callable[[float, Strip], float] = intrinsic(_added_to)  # a number plus each element in turn
