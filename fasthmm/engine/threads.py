"""Launching a job safely: from any thread, after a fork, and within reach of Ctrl-C."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from time import perf_counter_ns

import numba
import numpy as np

from ..kernels import launch
from ..kernels.job import CAME_LATE, N_SIGNALS, STOPPED
from ..kernels.sweep import work
from . import memory
from .routes import WORTH_THREADS

_WORTH_WATCHING = 100e6  # nanoseconds
_LONG_WAIT, _TIME_SLICES = 1e6, 20e6

_pool = threading.Lock()  # Numba's workqueue layer aborts when two threads launch at once
_crowded_until = 0


def _leave_pool() -> None:
    """GNU OpenMP kills or hangs a forked child, so a child finds the pool forever busy."""
    global _pool
    _pool = threading.Lock()
    _pool.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_pool)
if multiprocessing.parent_process() and multiprocessing.get_start_method(True) == "fork":
    _leave_pool()


def _aside(call: Callable[[], int], afterwards: Callable[[], None] = lambda: None) -> int:
    """Call on another thread, and wait where Ctrl-C can reach."""
    with ThreadPoolExecutor(1) as executor:
        try:
            future = executor.submit(call)
        except RuntimeError:  # the main script has ended, and Python starts no more threads
            return call()
        try:
            return future.result()
        finally:
            afterwards()


@cache
def _start_pool() -> None:
    """Starting it resets the caller's count of OpenMP threads, which PyTorch shares."""
    _aside(numba.get_num_threads)


def _watched(job: tuple) -> int:
    """Python handles signals only on the main thread, between bytecodes: keep that one free."""
    *_, workers, signals = job
    compiled, address = (launch.parallel if workers > 1 else launch.serial).compiled, work.address()

    def launch_aside() -> int:
        if workers > 1:
            numba.set_num_threads(workers)
        return compiled(address, job)

    return _aside(launch_aside, afterwards=lambda: signals.put(STOPPED, 1))


def _launch_on_threads(job: tuple) -> int:
    """A thread with no core to run on holds the rest up. If that recurs, short jobs go serial."""
    global _crowded_until
    compiled, address, began = launch.parallel.compiled, work.address(), perf_counter_ns()
    trouble: int = compiled(address, job)
    if job[-1][CAME_LATE] and (taken := perf_counter_ns() - began) > _LONG_WAIT:
        recurs = began < _crowded_until + 5 * _TIME_SLICES
        _crowded_until = began + int(25 * min(taken, _TIME_SLICES)) * recurs
    return trouble


def _run_on(workers: int, description: tuple, time: float) -> bool:
    arena = memory.take_arena()
    while True:
        job = *description, arena, workers, np.zeros(N_SIGNALS, np.intp)
        if time > _WORTH_WATCHING and threading.current_thread() is threading.main_thread():
            trouble = _watched(job)
        elif workers > 1:
            trouble = _launch_on_threads(job)
        else:
            trouble = launch.serial.compiled(work.address(), job)
        if trouble <= 0:
            break
        arena = memory.new_arena(trouble)
    memory.give_back(arena)
    return not trouble


def run(description: tuple, n_shares: int, time: float) -> bool:
    """Run the `Job` that begins with these fields. False means that the data was refused."""
    least = _TIME_SLICES if perf_counter_ns() < _crowded_until else WORTH_THREADS
    if n_shares > 1 and time > least and (pool := _pool).acquire(blocking=False):
        try:
            _start_pool()
            return _run_on(min(numba.get_num_threads(), n_shares), description, time)
        finally:
            pool.release()
    return _run_on(1, description, time)
