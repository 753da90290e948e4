"""Compiled code on disk, in files named by a hash of all that went into it.

There is no index, and a name never changes its meaning. So any number of processes, checkouts,
versions and kinds of CPU can share a folder, with no lock.
"""

import hashlib
import os
import tempfile
import uuid
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import llvmlite
import numba
import numpy as np
from numba.core import config, registry
from numba.misc.appdirs import AppDirs

from . import sources

_FLAGS = "BOUNDSCHECK OPT LOOP_VECTORIZE SLP_VECTORIZE USING_SVML DEBUGINFO_DEFAULT DEBUG_JIT"
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    """The cache's folder. It is not in the package, as pip would not remove its files there."""
    if chosen := vars(config)["CACHE_DIR"]:
        return Path(chosen, "fasthmm")
    # Numba's path is relative if XDG_CACHE_HOME is empty, or if the user has no home. It must not
    # be taken from the working directory, since the cache holds code that will run.
    of_numba = AppDirs("numba", appauthor=False).user_cache_dir
    of_user = Path(os.path.expanduser("~/.cache"), of_numba, "fasthmm")
    return of_user if of_user.is_absolute() else Path(os.devnull)


def key(module: str, name: str, details: object) -> str | None:
    """The name of a kernel's file, or None if its source is unknown and it cannot be cached."""
    source = sources.fingerprint(module)
    if source is None:
        return None
    cpu = registry.cpu_target.target_context.codegen().magic_tuple()
    # Unlike Python's version, this suffix tells a free-threaded build from an ordinary one.
    python = EXTENSION_SUFFIXES[0]
    tools = python, numba.__version__, llvmlite.__version__, np.__version__
    flags = [vars(config).get(flag) for flag in _FLAGS.split()]
    everything = repr((module, name, details, source, cpu, tools, flags))
    return f"{name}_{hashlib.sha256(everything.encode()).hexdigest()[:32]}"


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def load(key: str) -> bytes | None:
    """What was saved under the key, unless it is absent or damaged."""
    with suppress(OSError):
        stored = (folder() / key).read_bytes()
        checksum, content = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        if checksum == _checksum(key, content):
            return content
    return None


def is_writable() -> bool:
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder()).close()
        return True
    return False


def save(key: str, content: bytes) -> None:
    """Write the file atomically. A failure is ignored, since it only means compiling again."""
    draft = folder() / f"{uuid.uuid4().hex}.tmp"
    try:
        folder().mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(key, content) + content)
        os.replace(draft, folder() / key)
    except OSError:
        with suppress(OSError):
            draft.unlink()
