"""How engine code is compiled and cached, and the few machine operations that numba does not expose."""

import atexit
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from llvmlite import ir
from numba import types
from numba.core import event
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# Division follows IEEE instead of raising. Compiled code never allocates, so it needs no reference counts, which
# would cost more than a pull does. There is no fastmath: it would give other bits on other processors.
OPTIONS = {"error_model": "numpy", "_nrt": False}


@cache
def cache_folder() -> Path:
    """A folder for this exact engine source, since numba does not notice a changed callee in another file."""
    engine = Path(__file__).parent
    sources = [*sorted(engine.glob("*.py")), engine.parent / "spec" / "events.py"]
    version = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
    folder = Path(os.environ.get("BANDITLOG_CACHE") or platformdirs.user_cache_dir("banditlog")) / version
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="banditlog-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def cached(decorator: Callable[[Any], Any], function: Callable[..., Any]) -> Any:
    """Apply a caching numba decorator, leaving the cache folder of the caller's own numba code as it was."""
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
    try:
        return decorator(function)
    finally:
        numba.config.CACHE_DIR = before


class _Announcer(event.Listener):  # type: ignore[misc]
    """Logs the start of each slow compilation, so that the command line can say why it waits."""

    def on_start(self, started: Any) -> None:
        options = started.data["dispatcher"].targetoptions
        if options.get("nogil") and options.get("_nrt") is False:
            logging.getLogger("banditlog").info("Compiling; this takes some seconds, and only the first time.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def compiled(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL, and cannot allocate arrays."""
    return cast(Function, cached(numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **OPTIONS), function))


def inlined(function: Function) -> Function:
    """Compile a function that only compiled code may call."""
    bare = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, **bare, **OPTIONS)(function))


def _bits_of(_: Any, number: Any) -> Any:
    return types.int64(types.float64), lambda context, builder, sig, args: builder.bitcast(args[0], ir.IntType(64))


def _from_bits(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda context, builder, sig, args: builder.bitcast(args[0], ir.DoubleType())


def _call(_: Any, address: Any, first: Any, second: Any, third: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> None:
        function = ir.FunctionType(ir.VoidType(), [value.type for value in args[1:]])
        builder.call(builder.inttoptr(args[0], function.as_pointer()), args[1:])

    return types.void(types.uintp, types.uintp, types.uintp, types.uintp, types.intp), generate


bits_of: Callable[[float], int] = intrinsic(_bits_of)
from_bits: Callable[[int], float] = intrinsic(_from_bits)
call: Callable[[int, int, int, int, int], None] = intrinsic(_call)  # a C function of three addresses and a size
