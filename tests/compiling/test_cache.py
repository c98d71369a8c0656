"""The compile cache, on tiny functions: compiling the engine takes too long."""

import ast
import errno
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from numba.core.compiler_lock import global_compiler_lock

from banditlog.compiling import cache, inlining
from banditlog.compiling.decorators import compiled, inlined
from banditlog.engine import codegen

ROOT = Path(__file__).parents[2]
NOBODY = 65534
MARKS = ("compiled", "inlined", "routine")  # of functions that are compiled
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def double(number):
    return 2 * number


def is_cached(number=21):
    """Compile `double` as a new process would, and say whether it came from the cache."""
    function = compiled(double)
    assert function(number) == 2 * number
    return bool(function.stats.cache_hits)


@pytest.fixture
def shared(monkeypatch):
    """An empty BANDITLOG_CACHE, in a folder that every user can reach and that also holds the fallbacks."""
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o1777)
        monkeypatch.setenv("BANDITLOG_CACHE", str(top / "shared"))
        monkeypatch.setenv("TMPDIR", name)
        monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: str(top / "home"))
        yield top / "shared"


def only_entry():
    [entry] = cache.cache_folder().iterdir()
    return entry


def python(script, **settings):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_signature_is_compiled_once(shared):
    assert [is_cached(number) for number in (1, 1, 1.5, 1.5, 1)] == [False, True, False, True, True]
    assert cache.cache_folder().parent == shared


def scaled(number, factor=2, offset=0):
    return factor * number + offset


def test_an_inlined_function_is_translated_once_for_all_callers_and_processes(shared, monkeypatch):
    translated, translate = [], inlining._translate
    monkeypatch.setattr(inlining, "_translate", lambda *given: translated.append(given[1]) or translate(*given))
    first, second = inlined(scaled), inlined(scaled)  # as two processes would have it

    def caller(number):
        return first(number, 3, 1) + first(number, 5, 0)

    def other_caller(number):
        return second(number) + second(number, offset=7)

    assert (compiled(caller)(10), compiled(other_caller)(10)) == (81, 47)
    assert len(translated) == 1
    assert compiled(caller)(0.5) == 5
    assert len(translated) == 2


DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "garbled": lambda data: data[:500] + b"garbled" + data[507:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_and_written_again(shared, damage):
    is_cached()
    only_entry().write_bytes(DAMAGE[damage](only_entry().read_bytes()))
    assert [is_cached(), is_cached()] == [False, True]


def test_an_entry_under_the_name_of_another_is_not_loaded(shared):
    is_cached(1)
    for_integers = only_entry()
    data = for_integers.read_bytes()
    for_integers.unlink()
    is_cached(1.5)
    only_entry().write_bytes(data)
    assert not is_cached(1.5)


def test_a_deleted_folder_is_made_again(shared):
    is_cached()
    shutil.rmtree(shared)
    assert [is_cached(), is_cached()] == [False, True]


def test_a_full_disk_fails_no_call_and_leaves_no_draft(shared, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", refuse)
    assert [is_cached(), is_cached()] == [False, False]
    assert not list(cache.cache_folder().iterdir())


def test_with_nowhere_to_cache_a_function_still_runs(shared, monkeypatch):
    monkeypatch.setenv("BANDITLOG_CACHE", os.devnull)
    monkeypatch.setenv("TMPDIR", os.devnull)
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: os.devnull)
    assert [is_cached(), is_cached()] == [False, False]


def test_a_folder_that_has_become_read_only_is_still_read(shared, monkeypatch):
    is_cached()
    filled, access = cache.cache_folder(), os.access
    monkeypatch.setattr(os, "access", lambda path, *how, **more: path != filled and access(path, *how, **more))
    assert [is_cached(), is_cached(1.5), is_cached(1.5)] == [True, False, True]
    assert len(list(filled.iterdir())) == 1


@as_root
@pytest.mark.parametrize("mode", [0o1777, 0o755, 0o700], ids=oct)
def test_a_second_user_of_a_shared_folder_gets_a_lasting_cache(shared, mode):
    is_cached()
    shared.chmod(mode)
    os.seteuid(NOBODY)
    try:
        assert [is_cached(), is_cached()] == [False, True]
    finally:
        os.seteuid(0)
    assert is_cached()


@pytest.mark.parametrize("part", [only_entry, cache.cache_folder])
@pytest.mark.parametrize("opening", ["writable", pytest.param("given away", marks=as_root)])
def test_what_another_user_could_have_written_is_not_loaded(shared, part, opening):
    is_cached()
    if opening == "writable":
        part().chmod(0o777)
    else:
        os.chown(part(), NOBODY, NOBODY)
    assert [is_cached(), is_cached()] == [False, True]


def test_a_formula_is_cached_for_the_next_process_and_heals(shared):
    script = """
import ast, numpy
from banditlog.engine import codegen
text = codegen.source([("", ast.parse("log(1) + 7", mode="eval").body)], [], [])
codegen.address_of(text)
formula, cell = codegen._COMPILED[text, 1], numpy.zeros(1)
pointer = cell.ctypes.data_as(formula.ctypes.argtypes[0])
formula.ctypes(pointer, pointer, pointer, 1)
print(cell[0], formula.cache_hits)
"""
    assert [python(script), python(script)] == ["7.0 0\n", "7.0 1\n"]
    for entry in cache.cache_folder().iterdir():
        entry.write_bytes(b"")
    assert python(script) == "7.0 0\n"


def test_the_version_covers_all_that_is_compiled_in_but_not_the_command_line():
    covered = {path for pattern in cache.COMPILED_SOURCES for path in (ROOT / "banditlog").glob(pattern)}
    needed = set()
    for path in (ROOT / "banditlog").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("banditlog")]
        homes = {alias.asname or alias.name: node.module for node in imports for alias in node.names}
        for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
            if any(word in ast.unparse(each) for each in function.decorator_list for word in MARKS):
                names = {node.id for line in function.body for node in ast.walk(line) if isinstance(node, ast.Name)}
                needed |= {path, *(ROOT / f"{homes[name].replace('.', '/')}.py" for name in names & homes.keys())}
    assert ROOT / "banditlog/stats/betting.py" in needed
    assert needed <= covered
    assert not any({"cli", "analysis", "rescore"} & set(path.relative_to(ROOT).parts) for path in covered)


def test_a_formula_that_the_process_has_does_not_wait_for_a_compilation():
    text = codegen.source([("", ast.Constant(1))], [], [])
    codegen.address_of(text)
    asking = threading.Thread(target=codegen.address_of, args=[text])
    with global_compiler_lock:
        asking.start()
        asking.join(30)
        assert not asking.is_alive()


def test_a_child_can_compile_though_it_was_forked_while_a_thread_compiled(shared):
    python("""
import ast, os, signal, threading
from numba.core import event
from banditlog.engine import codegen

def compile_formula(number):
    codegen.address_of(codegen.source([("", ast.Constant(number))], [], []))

class Watcher(event.Listener):
    def on_start(self, _):
        compiling.set()
    def on_end(self, _):
        pass

compiling = threading.Event()
event.register("numba:run_pass", Watcher())
threading.Thread(target=compile_formula, args=[1]).start()
compiling.wait()
if os.fork() == 0:
    signal.alarm(60)
    compile_formula(2)
    os._exit(0)
assert os.wait()[1] == 0
compile_formula(3)
""")
