"""Compiled functions that other compiled code calls by address.

Such a routine is compiled once, and only when its address is asked for. An `inlined` function is compiled again with
each loop that names it, whether that loop ever reaches it or not.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def routine_address(function: Any, *signature: Any) -> int:
    """Where a `routine` or a `compiled` function is in this process, for arguments of these numba types."""
    function.compile(signature)
    result = function.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _caller(result: Any) -> Any:
    def type_call(_: Any, address: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, sig: Any, values: Any) -> Any:
            function_type = context.call_conv.get_function_type(result, arguments)
            function = builder.inttoptr(values[0], function_type.as_pointer())
            given = cgutils.unpack_tuple(builder, values[1])
            return context.call_conv.call_function(builder, function, result, arguments, given)[1]

        return result(types.uintp, types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(type_call)


# Each takes an address and the arguments. Nothing checks that those have the types that the address was asked for.
call_routine: Callable[..., None] = _caller(types.none)
number_from_routine: Callable[..., float] = _caller(types.float64)
