"""Compiling and caching: the wrong code is never served, and no cache is ever needed."""

import ast
import gc
import io
import os
import shutil
import sys
from importlib.util import resolve_name
from typing import ClassVar

import numpy as np
import pytest

from fasthmm.kernels.machine.arrays import Ints
from fasthmm.kernels.machine.compiler import cache, kernel, sources, terminal
from fasthmm.kernels.machine.jit import Callback, Entry, inline
from fasthmm.kernels.machine.structs import allocator, call
from fasthmm.kernels.recursions.variants import LOG, MAX, SCALED, Variant
from tests.support import ROOT, run_python

PROBE = """
from . import answer
from .machine.jit import Entry

VALUE = answer.VALUE


@Entry
def probe() -> int:
    return max(VALUE, 0)
"""
IMPORT = "from fasthmm.kernels.probe import probe\n"


class Install:
    """A copy of the kernels, with one more that returns a constant from another module."""

    def __init__(self, folder, cache):
        self.folder, self.cache = folder, cache
        kernels = folder / "fasthmm" / "kernels"
        shutil.copytree(ROOT / "kernels", kernels, ignore=lambda *_: ["__pycache__"])
        (kernels / "probe.py").write_text(PROBE)
        self.answer = kernels / "answer.py"
        self.answer.write_text("VALUE = 1")
        (folder / "fasthmm" / "__init__.py").touch()

    def probe(self, script=IMPORT, **environment):
        environment = {"NUMBA_CACHE_DIR": str(self.cache), **environment}
        return int(
            run_python("-B", "-c", script + "print(probe())", cwd=self.folder, **environment)
        )


def entries(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*") if path.is_file()}


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path / "install", tmp_path / "cache")


def test_a_copy_elsewhere_uses_the_same_entries(install, tmp_path):
    assert install.probe() == 1
    before = entries(install.cache)
    assert Install(tmp_path / "elsewhere", install.cache).probe() == 1
    assert len(before) == 1 and entries(install.cache) == before


@pytest.mark.parametrize("probe_is_imported", [True, False])
def test_an_upgrade_under_a_running_process(install, probe_is_imported):
    first = IMPORT if probe_is_imported else "import fasthmm.kernels.machine.jit\n"
    upgrade = f"import pathlib; pathlib.Path({str(install.answer)!r}).write_text('VALUE = 2')\n"
    assert install.probe(first + upgrade + IMPORT) == (1 if probe_is_imported else 2)
    assert install.probe() == 2
    # A change in an imported module between two processes must be noticed too.
    install.answer.write_text("VALUE = 1")
    assert install.probe() == 1


def test_each_cpu_and_each_flag_has_its_own_entry(install):
    install.probe(NUMBA_BOUNDSCHECK="0")
    install.probe(NUMBA_BOUNDSCHECK="1")
    install.probe(NUMBA_BOUNDSCHECK="0", NUMBA_CPU_NAME="generic")
    assert len(entries(install.cache)) == 3


def test_imports_are_found_as_python_finds_them():
    for module, path in sources.FILES.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        names = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            if isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                names |= {origin, *(f"{origin}.{alias.name}" for alias in node.names)}
        assert names & sources.FILES.keys() <= sources.imported_by(module)


def test_a_damaged_cache_is_rebuilt(install):
    install.probe()
    [path] = entries(install.cache)
    for damage in (lambda b: b[: len(b) // 2], lambda b: b[:512] + bytes(1024) + b[1536:]):
        path.write_bytes(damaged := damage(path.read_bytes()))
        assert install.probe() == 1
        assert path.read_bytes() != damaged


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_only_loses_the_cache(install):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
    assert install.probe(limit + IMPORT) == 1
    assert not entries(install.cache)


def test_kernels_are_compiled_even_where_the_jit_is_disabled(install):
    own_code_stays_python = "import numba; assert numba.njit(probe.function) is probe.function\n"
    assert install.probe(IMPORT + "probe()\n" + own_code_stays_python, NUMBA_DISABLE_JIT="1") == 1


def test_a_free_threaded_python_has_entries_of_its_own(monkeypatch):
    keys = set()
    for suffix in ".cpython-313-x86_64-linux-gnu.so", ".cpython-313t-x86_64-linux-gnu.so":
        monkeypatch.setattr(cache, "EXTENSION_SUFFIXES", [suffix, ".so"])
        keys.add(cache.key(f"{sources.PACKAGE}.driver.sweep", "work", None))
    assert len(keys) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="the user's folder differs elsewhere")
@pytest.mark.parametrize("has_xdg", [True, False])
def test_the_cache_lies_in_the_users_folder_and_not_in_the_package(install, tmp_path, has_xdg):
    """Pip would leave it in the package, whose folder would then import as an empty package."""
    before, home, xdg = set(install.folder.rglob("*")), tmp_path / "home", tmp_path / "xdg"
    install.probe(NUMBA_CACHE_DIR="", HOME=str(home), XDG_CACHE_HOME=str(xdg) if has_xdg else "")
    assert len(entries((xdg if has_xdg else home / ".cache") / "numba" / "fasthmm")) == 1
    assert set(install.folder.rglob("*")) == before


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_is_told_once_that_kernels_compile(monkeypatch):
    def one() -> int:
        return 1

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(kernel, "KERNELS", {})
    kernel._say_compiling.cache_clear()
    assert Entry(one)() + Entry(one)() == 2
    [line] = sys.stderr.getvalue().splitlines()
    assert "compiling" in line and "will be cached" in line
    assert gc.isenabled()


def test_no_other_stream_is_watched(monkeypatch):
    closed = io.StringIO()
    closed.close()
    for stream in (None, object(), closed, io.StringIO()):
        monkeypatch.setattr(sys, "stderr", stream)
        assert not terminal.is_watched()


class Marks:
    variant: ClassVar[Variant]
    marks: Ints


new_marks = allocator(Marks)


@inline
def mark_by_variant(variant, marks):
    if variant.states > 100:
        marks.no_such_method()  # Numba would refuse this, had it to type it
    if variant.semiring == LOG or (variant.held and marks[0]):
        marks[1] = 1
    elif not variant.held:
        marks[1] = 2
    marks[2] = 3 if variant.semiring != SCALED else 4


@Callback
def mark(struct: Marks) -> None:
    variant = struct.variant
    if variant.lanes == 0:
        struct.no_such_method()
    mark_by_variant(variant, struct.marks)


@Entry
def call_mark(address: int, marks: Ints) -> None:
    struct = new_marks()
    struct.marks = marks
    call(address, struct)


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("semiring", [SCALED, LOG, MAX])
def test_only_the_branches_that_a_variant_rules_out_are_dropped(semiring, held):
    variant = Variant(semiring, 2, 1, held=held)
    for first in (0, 1):
        marks, expected = np.array([[first, 0, 0]] * 2, np.intp)
        call_mark(mark.address(variant), marks)
        mark_by_variant.py_func(variant, expected)
        assert marks.tolist() == expected.tolist()
