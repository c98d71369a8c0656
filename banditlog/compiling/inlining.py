"""Functions that only compiled code calls, kept as LLVM code that each caller takes in.

Numba would optimise each one, make machine code of it that nothing runs, and do it all again in every caller and in
every process. Here a function is translated once for its arguments' types, and the compile cache keeps that.
"""

import inspect
import pickle
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import intrinsic

from banditlog.compiling.cache import entry_name, read_entry, write_entry


class _Unfinished(JITCodeLibrary):  # type: ignore[misc]
    """A function's code with that of its callees. Only a `compiled` caller optimises it and makes machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _Flags(compiler.Flags):  # type: ignore[misc]
    """Numba looks up each operator by its flags, and would spend a tenth of its time on filling in their defaults."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Flags) and self._values == other._values

    def __hash__(self) -> int:
        return len(self._values)


class LeanCompiler(compiler.Compiler):  # type: ignore[misc]
    """Without the two slow passes that look for closures and for expressions on whole arrays. We have neither."""

    def __init__(self, typing: Any, target: Any, library: Any, arguments: Any, result: Any, flags: Any, locals: Any):
        quick_flags = _Flags()
        quick_flags._values = dict(flags._values)
        super().__init__(typing, target, library, arguments, result, quick_flags, locals)

    def define_pipelines(self) -> Any:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0] not in (InlineClosureLikes, NopythonRewrites)]
        pipeline.finalize()
        return [pipeline]


class _Translation(NamedTuple):
    descriptor: Any  # numba's, with the function's symbol and types
    library: _Unfinished


def inlinable(function: Callable[..., Any], identity: str, options: dict[str, Any]) -> Any:
    """What stands for `function` in compiled code. `identity` must change when its code does."""
    assert not function.__closure__, "the cache could not tell two closures apart"
    parameters = inspect.signature(function)

    @cache
    def translation(arguments: tuple[Any, ...]) -> _Translation:
        name = entry_name(identity, arguments, cpu_target.target_context.codegen())
        if data := read_entry(name):
            return _unpickled(data)
        made = _translate(function, arguments, options)
        if not made.library.has_dynamic_globals:  # addresses that hold in this process only
            write_entry(name, pickle.dumps((made.descriptor, made.library._get_module_for_linking().as_bitcode())))
        return made

    def type_call(typing: Any, *given: Any, **named: Any) -> Any:
        known = parameters.bind(*given, **named).arguments
        arguments = tuple(
            known[name] if name in known else typing.resolve_value_type(parameter.default)
            for name, parameter in parameters.parameters.items()
        )
        descriptor, library = translation(arguments)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([library])
            return context.call_internal(builder, descriptor, signature, values)

        return descriptor.restype(*arguments), generate

    first = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_ONLY)
    type_call.__signature__ = parameters.replace(parameters=[first, *parameters.parameters.values()])  # type: ignore[attr-defined]
    type_call.__name__, type_call.__doc__ = function.__name__, function.__doc__
    return intrinsic(type_call)


def _translate(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> _Translation:
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {"nopython": True, "forceinline": True, **options})
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Unfinished(target.codegen(), function.__qualname__)
    descriptor = LeanCompiler(typing, target, library, arguments, None, flags, {}).compile_extra(function).fndesc
    descriptor.typemap = descriptor.calltypes = None  # which no caller needs, and which cannot be pickled
    library.finalize()
    return _Translation(descriptor, library)


def _unpickled(data: bytes) -> _Translation:
    descriptor, bitcode = pickle.loads(data)
    library = _Unfinished(cpu_target.target_context.codegen(), descriptor.qualname)
    library._shared_module, library._finalized = binding.parse_bitcode(bitcode), True
    return _Translation(descriptor, library)
