"""Launching a job safely: from any thread, after a fork, and within reach of Ctrl-C."""

import importlib
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from time import perf_counter_ns
from typing import TypeVar

import numba
import numpy as np

from ..kernels.driver import launch
from ..kernels.driver.job import CAME_LATE, N_SIGNALS, STOPPED, TROUBLE
from ..kernels.driver.sweep import work
from . import memory
from .tuning import WORTH_OWN_THREADS, WORTH_THREADS

T = TypeVar("T")

_WORTH_WATCHING = 100e6  # nanoseconds, as are all times here
_LONG_WAIT, _TIME_SLICES = 1e6, 20e6
_MOST_THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]

_Launch = Callable[[int, tuple], int]


class Crowding:
    """A thread with no core to run on holds the rest up. While that recurs, short jobs go serial.

    Among many workers some always come late, so only a launch that lost to one core counts.
    """

    def __init__(self) -> None:
        self._until = self._wait = -np.inf

    def least_for_threads(self, now: float) -> float:
        return 2 * self._wait if now < self._until else WORTH_THREADS

    def note_latecomer(self, began: float, taken: float, on_one_core: float) -> None:
        if taken > max(on_one_core, _LONG_WAIT):
            recurs = began < self._until + 5 * _TIME_SLICES
            self._wait = min(taken, _TIME_SLICES)
            self._until = began + 25 * self._wait if recurs else began


_crowding = Crowding()
_pool = threading.Lock()  # one job at a time has the pool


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
            while not future.done():
                wait([future], timeout=0.1)  # on Windows, Ctrl-C does not end a wait
            return future.result()
        finally:
            afterwards()


@cache
def _own_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS - 1, "fasthmm")


def _at_once(worker: Callable[[], T], n: int) -> list[T]:
    """Call it on this thread and on up to n - 1 others. Any one call must do the job if alone."""
    others = []
    with suppress(RuntimeError):  # the main script has ended
        for _ in range(n - 1):
            others.append(_own_threads().submit(worker))
    try:
        first = worker()
    finally:
        begun = [other for other in others if not other.cancel()]
        wait(begun)
    return [first, *(other.result() for other in begun)]


def _on_own_threads(address: int, job: tuple) -> int:
    """`launch.parallel` with no pool of Numba's."""
    *_, workers, signals = job
    _at_once(partial(launch.serial.compiled, address, job), workers)
    return int(signals[TROUBLE])


def _has_tbb() -> bool:
    with suppress(ImportError):
        return bool(importlib.import_module("numba.np.ufunc.tbbpool"))
    return False


@cache
def _start_threads() -> None:
    """Start Numba's threads. Each of its threading layers has a flaw to avoid."""
    if vars(numba.config)["THREADING_LAYER"] != "omp" and _has_tbb():
        numba.get_num_threads()  # on one core, TBB hangs at exit unless this thread started it
    else:
        _aside(numba.get_num_threads)  # OpenMP resets its starter's count, which PyTorch shares


@cache
def _start_pool() -> _Launch:
    """Choose how to launch a job on threads."""
    _start_threads()
    if numba.threading_layer() == "workqueue":  # it aborts if other code launches meanwhile
        return _on_own_threads
    return launch.parallel.compiled


def _watched(job: tuple) -> int:
    """Python handles signals only on the main thread, between bytecodes: keep that one free."""
    *_, workers, signals = job
    start, address = _start_pool() if workers > 1 else launch.serial.compiled, work.address()

    def launch_aside() -> int:
        if workers > 1:
            numba.set_num_threads(workers)
        return start(address, job)

    return _aside(launch_aside, afterwards=lambda: signals.put(STOPPED, 1))


def _launch_on_threads(job: tuple, time: float) -> int:
    start, address, began = _start_pool(), work.address(), perf_counter_ns()
    trouble = start(address, job)
    if job[-1][CAME_LATE]:
        _crowding.note_latecomer(began, perf_counter_ns() - began, time)
    return trouble


def _run_on(workers: int, description: tuple, time: float) -> bool:
    arena = memory.take_arena()
    while True:
        job = *description, arena, workers, np.zeros(N_SIGNALS, np.intp)
        if time > _WORTH_WATCHING and threading.current_thread() is threading.main_thread():
            trouble = _watched(job)
        elif workers > 1:
            trouble = _launch_on_threads(job, time)
        else:
            trouble = launch.serial.compiled(work.address(), job)
        if trouble <= 0:
            break
        arena = memory.new_arena(trouble)
    memory.give_back(arena)
    return not trouble


def run(description: tuple, n_shares: int, time: float) -> bool:
    """Run the `Launch` that begins with these fields. False means that the data was refused."""
    is_divisible = n_shares > 1 and _MOST_THREADS > 1
    is_long = is_divisible and time > _crowding.least_for_threads(perf_counter_ns())
    if is_long and (pool := _pool).acquire(blocking=False):
        try:
            _start_pool()
            return _run_on(min(numba.get_num_threads(), n_shares), description, time)
        finally:
            pool.release()
    return _run_on(1, description, time)


def run_at_once(worker: Callable[[], T], most: int, time: float) -> list[T]:
    """Call a `worker` that releases the GIL on up to `most` threads, which share a job."""
    is_long = most > 1 and _MOST_THREADS > 1 and time > WORTH_OWN_THREADS
    if is_long and (pool := _pool).acquire(blocking=False):
        try:
            _start_threads()
            return _at_once(worker, min(numba.get_num_threads(), most))
        finally:
            pool.release()
    return [worker()]
