"""Launching a job safely: from any thread, after a fork, and within reach of Ctrl-C."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from ..checks import Array, allocate
from ..kernels import launch
from ..kernels.job import ARENA_NEEDED, N_SIGNALS, REFUSED, STOPPED, Job
from ..kernels.sweep import work

_WORTH_THREADS = 40e3  # nanoseconds
_WORTH_WATCHING = 60e6
_LARGEST_KEPT_ARENA = 1 << 23  # doubles

_pool = threading.Lock()  # Numba's workqueue layer aborts when two threads launch at once
_arenas: list[Array] = []  # fresh memory would cost more, in page faults, than a small job


def _leave_pool() -> None:
    """GNU OpenMP kills or hangs a forked child, so a child finds the pool forever busy."""
    global _pool
    _pool = threading.Lock()
    _pool.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_pool)
if multiprocessing.parent_process() and multiprocessing.get_start_method(True) == "fork":
    _leave_pool()


def _new_arena(size: int) -> Array:
    memory = allocate("the working memory", (size + 16,))
    return memory[-memory.ctypes.data % 64 // 8 :]


def _launch(job: Job, is_watched: bool) -> None:
    entry, address = (
        (launch.parallel if job.workers > 1 else launch.serial).compiled,
        work.address(),
    )
    if not is_watched:
        entry(address, job)
        return

    def launch_aside() -> None:
        if job.workers > 1:
            numba.set_num_threads(job.workers)
        entry(address, job)

    # Python handles signals only on the main thread, between bytecodes: keep that one free.
    with ThreadPoolExecutor(1) as aside:
        try:
            aside.submit(launch_aside).result()
        finally:
            job.signals[STOPPED] = 1


def run(description: tuple, n_shares: int, time: float) -> bool:
    """Run the `Job` that begins with these fields. False means that the data was refused."""
    pool = _pool
    has_pool = n_shares > 1 and time > _WORTH_THREADS and pool.acquire(blocking=False)
    try:
        workers = min(numba.get_num_threads(), n_shares) if has_pool else 1
        is_watched = (
            time > _WORTH_WATCHING and threading.current_thread() is threading.main_thread()
        )
        try:
            arena = _arenas.pop()
        except IndexError:
            arena = _new_arena(0)
        while True:
            signals = np.zeros(N_SIGNALS, np.intp)
            _launch(Job(*description, arena, workers, signals), is_watched)
            if not signals[ARENA_NEEDED]:
                break
            arena = _new_arena(int(signals[ARENA_NEEDED]))
        if len(arena) <= _LARGEST_KEPT_ARENA:
            _arenas.append(arena)
        return not signals[REFUSED]
    finally:
        if has_pool:
            pool.release()
