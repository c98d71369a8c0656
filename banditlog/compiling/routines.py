"""Compiled functions that other compiled code calls by address.

Such a routine is compiled once, and only when its address is asked for. An `inlined` function is compiled again with
each loop that names it, whether that loop ever reaches it or not.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic


def routine_address(function: Any, *examples: Any) -> int:
    """Where a `compiled` function that returns nothing is in this process, for arguments of the examples' types."""
    signature = tuple(map(numba.typeof, examples))
    function.compile(signature)
    result = function.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _call_routine(_: Any, address: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> None:
        function_type = context.call_conv.get_function_type(types.none, [argument])
        function = builder.inttoptr(args[0], function_type.as_pointer())
        context.call_conv.call_function(builder, function, types.none, [argument], args[1:])

    return types.void(types.uintp, argument), generate


# Nothing checks that the argument has the type of the example that gave the address.
call_routine: Callable[[int, Any], None] = intrinsic(_call_routine)
