"""`python -m fasthmm.precompile` fills the cache, so that no later call has to compile."""

import argparse
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any, ClassVar, get_origin, get_type_hints

import numba
from tqdm import tqdm

from .data.checks import READABLE
from .engine import own_chains, programs, side_by_side
from .kernels.io.reading import reader
from .kernels.machine.compiler import cache, sources
from .kernels.machine.compiler.kernel import KERNELS, Compilable
from .kernels.machine.jit import Callback

_MOST_PROCESSES = 16  # each takes some hundreds of megabytes


def _has_variants(kernel: Compilable) -> bool:
    """Whether the kernel is compiled once for each variant: its struct then has a `ClassVar`."""
    if not isinstance(kernel, Callback):
        return False
    struct = next(iter(get_type_hints(kernel.function).values()))
    return any(get_origin(hint) is ClassVar for hint in get_type_hints(struct).values())


def every_kernel() -> Iterator[tuple[Compilable, Any]]:
    """Yield each kernel that a call can need, with its variant. A pair may be repeated."""
    for module in sources.FILES:
        importlib.import_module(module)
    yield from ((kernel, None) for kernel in KERNELS.values() if not _has_variants(kernel))
    yield from ((reader, dtype) for dtype in READABLE)
    yield from programs.every_stage()
    yield from own_chains.every_stage()
    yield from side_by_side.every_stage()


def _start_worker() -> None:
    """Make a worker ignore Ctrl-C, and exit when its parent exits, even if the parent is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def end_with_parent() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _compile(name: tuple[str, str], variant: Any, key: str | None) -> None:
    """Compile one kernel in a worker. Here, unlike in a call, failing to cache is an error."""
    importlib.import_module(name[0])
    kernel = KERNELS[name]
    if key is None or kernel.key(variant) != key:
        sys.exit(
            "The source files of fasthmm's kernels are missing, or changed during compilation. "
            "Reinstall fasthmm."
        )
    kernel.build(variant)
    if not cache.load(key):
        sys.exit(f"Could not write to {cache.folder()}. Is the disk full?")


def fill_cache(kernels: Iterable[tuple[Compilable, Any]]) -> None:
    """Compile, on every core, the kernels that are not in the cache."""
    keys = {(kernel, variant): kernel.key(variant) for kernel, variant in dict.fromkeys(kernels)}
    missing = {pair: key for pair, key in keys.items() if not (key and cache.load(key))}
    if missing and not cache.is_writable():
        sys.exit(f"Cannot write to {cache.folder()}. Set NUMBA_CACHE_DIR to another folder.")

    n_processes = min(vars(numba.config)["NUMBA_NUM_THREADS"], _MOST_PROCESSES)
    context = multiprocessing.get_context("spawn")
    others = set(context.active_children())
    with ProcessPoolExecutor(n_processes, context, _start_worker) as pool:
        try:
            jobs = [
                pool.submit(_compile, kernel.name, variant, key)
                for (kernel, variant), key in missing.items()
            ]
            finished, n_cached = as_completed(jobs), len(keys) - len(jobs)
            for job in tqdm(finished, "Compiling", len(keys), initial=n_cached, unit="kernel"):
                job.result()
        except BaseException:
            for worker in set(context.active_children()) - others:
                worker.terminate()
            raise


def main() -> None:
    argparse.ArgumentParser(
        prog="python -m fasthmm.precompile",
        description=(
            "Compile all of fasthmm's kernels in advance, so that no later call has to compile "
            "them. This takes several minutes. An interrupted run resumes where it stopped."
        ),
        epilog=(
            f"The compiled code is cached in {cache.folder()}. Set NUMBA_CACHE_DIR to use another "
            "folder, and NUMBA_NUM_THREADS to limit the number of processes."
        ),
    ).parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    fill_cache(every_kernel())


if __name__ == "__main__":
    main()
