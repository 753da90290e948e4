"""A fingerprint of the source from which a kernel was imported.

Kernels compile long after they are imported, and the files may have been upgraded in between.
So each file's size and timestamps are recorded when this module is imported, and the file is
trusted only while they are unchanged.
"""

import hashlib
import re
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = __name__.rsplit(".", 3)[0]

_FROM_IMPORT = re.compile(r"^ *from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_IMPORT = re.compile(r"^ *import ([\w.]+)", re.MULTILINE)


def _module_name(path: Path) -> str:
    parts = PACKAGE, *path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


FILES = {_module_name(path): path for path in ROOT.rglob("*.py") if path.is_file()}
_STAMPS = {module: _stamp(path) for module, path in FILES.items()}


@cache
def _source(module: str) -> str:
    return FILES[module].read_text(encoding="utf-8")


@cache
def imported_by(module: str) -> set[str]:
    """The kernel modules that a module imports directly."""
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    names = _IMPORT.findall(_source(module))
    for origin, members in _FROM_IMPORT.findall(_source(module)):
        origin = resolve_name(origin, package)
        names += [origin, *(f"{origin}.{member}" for member in re.findall(r"\w+", members))]
    return FILES.keys() & names


def _needed_by(module: str) -> list[str]:
    """The module and all the kernel modules that it imports, directly or not."""
    needed = [module]
    for name in needed:  # the list grows as it is read
        needed.extend(imported_by(name).difference(needed))
    return sorted(needed)


def fingerprint(module: str) -> str | None:
    """A hash of a module and all that it imports, or None if a file has changed since import."""
    if module not in FILES:
        return None
    try:
        needed = _needed_by(module)
        if any(_stamp(FILES[name]) != _STAMPS[name] for name in needed):
            return None
    except OSError:  # a file has gone
        return None
    return hashlib.sha256("\0".join(map(_source, needed)).encode()).hexdigest()
