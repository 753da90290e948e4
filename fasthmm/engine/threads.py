"""Launching a job safely: from any thread, after a fork, and within reach of Ctrl-C."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba
import numpy as np

from ..checks import Array, allocate
from ..kernels import launch
from ..kernels.job import N_SIGNALS, STOPPED
from ..kernels.sweep import work
from .routes import WORTH_THREADS

_WORTH_WATCHING = 100e6  # nanoseconds
_LEAST_ARENA, _LARGEST_KEPT_ARENA = 1 << 16, 10 << 20  # doubles

_pool = threading.Lock()  # Numba's workqueue layer aborts when two threads launch at once
spare_arenas: list[Array] = []
"""Fresh memory would cost more, in page faults, than a small job."""


def _leave_pool() -> None:
    """GNU OpenMP kills or hangs a forked child, so a child finds the pool forever busy."""
    global _pool
    _pool = threading.Lock()
    _pool.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_pool)
if multiprocessing.parent_process() and multiprocessing.get_start_method(True) == "fork":
    _leave_pool()


@cache
def _start_pool() -> None:
    """Aside, as it resets its caller's count of OpenMP threads, which PyTorch shares."""
    with ThreadPoolExecutor(1) as aside:
        aside.submit(numba.get_num_threads).result()


def _new_arena(size: int) -> Array:
    memory = allocate("the working memory", (max(size, _LEAST_ARENA) + 32,))
    return memory[-memory.ctypes.data % 64 // 8 :]


def _watched(entry: launch.Entry, job: tuple) -> int:
    """Python handles signals only on the main thread, between bytecodes: keep that one free."""
    *_, workers, signals = job
    compiled, address = entry.compiled, work.address()

    def launch_aside() -> int:
        if workers > 1:
            numba.set_num_threads(workers)
        return compiled(address, job)

    with ThreadPoolExecutor(1) as aside:
        try:
            return aside.submit(launch_aside).result()
        finally:
            signals[STOPPED] = 1


def _run_on(workers: int, description: tuple, time: float) -> bool:
    entry = launch.parallel if workers > 1 else launch.serial
    try:
        arena = spare_arenas.pop()
    except IndexError:
        arena = _new_arena(0)
    while True:
        job = *description, arena, workers, np.zeros(N_SIGNALS, np.intp)
        if time > _WORTH_WATCHING and threading.current_thread() is threading.main_thread():
            trouble = _watched(entry, job)
        else:
            trouble = entry.compiled(work.address(), job)
        if trouble <= 0:
            break
        arena = _new_arena(trouble)
    if len(arena) <= _LARGEST_KEPT_ARENA:
        spare_arenas.append(arena)
    return not trouble


def run(description: tuple, n_shares: int, time: float) -> bool:
    """Run the `Job` that begins with these fields. False means that the data was refused."""
    if n_shares > 1 and time > WORTH_THREADS and (pool := _pool).acquire(blocking=False):
        try:
            _start_pool()
            return _run_on(min(numba.get_num_threads(), n_shares), description, time)
        finally:
            pool.release()
    return _run_on(1, description, time)
