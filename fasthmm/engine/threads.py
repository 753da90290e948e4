"""Launching a job safely: from any thread, after a fork, and so that Ctrl-C can interrupt it."""

import importlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from time import perf_counter_ns
from typing import TypeVar

import numba
import numpy as np

from ..kernels.driver import launch
from ..kernels.driver.job import CAME_LATE, N_SIGNALS, STATUS, STOPPED
from ..kernels.driver.sweep import work
from . import memory
from .tuning import WORTH_OWN_THREADS, WORTH_THREADS

T = TypeVar("T")

_WORTH_WATCHING = 100e6  # nanoseconds, as are all times here
_LONG_WAIT, _TIME_SLICES = 1e6, 20e6
_MOST_THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]

_Launch = Callable[[int, tuple], int]


class Crowding:
    """Detects a busy machine, and raises the least time of a job that uses threads.

    A thread that has no core to run on delays the whole launch. While that keeps happening, short
    jobs run on one thread. Among many workers some always start late, so a launch counts only if it
    took longer than one core would have.
    """

    def __init__(self) -> None:
        self._until = self._wait = -np.inf

    def least_for_threads(self, now: float) -> float:
        return 2 * self._wait if now < self._until else WORTH_THREADS

    def note_latecomer(self, began: float, taken: float, on_one_core: float) -> None:
        """Record a launch in which a worker started too late to find any work."""
        if taken > max(on_one_core, _LONG_WAIT):
            recurs = began < self._until + 5 * _TIME_SLICES
            self._wait = min(taken, _TIME_SLICES)
            self._until = began + 25 * self._wait if recurs else began


_crowding = Crowding()
# Only the job that holds this lock may use the thread pool.
_pool = threading.Lock()


def _leave_pool() -> None:
    """Lock the thread pool for good in a forked child, which GNU OpenMP would kill or hang."""
    global _pool
    _pool = threading.Lock()
    _pool.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_pool)
if multiprocessing.parent_process() and multiprocessing.get_start_method(True) == "fork":
    _leave_pool()


def _on_another_thread(
    call: Callable[[], int], afterwards: Callable[[], None] = lambda: None
) -> int:
    """Run `call` on another thread, and wait for its result in a way that Ctrl-C can interrupt.

    `afterwards` runs when the wait ends for any reason, before the other thread is joined.
    """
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
    """Run `worker` on this thread and on up to n - 1 others, and return the results.

    Calls that have not started when this thread finishes are cancelled, so one call alone must be
    able to do the whole job.
    """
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
    """Do what `launch.parallel` does, on Python's threads instead of Numba's."""
    *_, workers, signals = job
    _at_once(partial(launch.serial.compiled, address, job), workers)
    return int(signals[STATUS])


def _has_tbb() -> bool:
    with suppress(ImportError):
        return bool(importlib.import_module("numba.np.ufunc.tbbpool"))
    return False


@cache
def _start_threads() -> None:
    """Start Numba's threads. Each of its threading layers has a flaw to avoid."""
    if vars(numba.config)["THREADING_LAYER"] != "omp" and _has_tbb():
        # On one core, TBB hangs at exit unless this thread started it.
        numba.get_num_threads()
    else:
        # Starting OpenMP resets the calling thread's thread count, which PyTorch also uses.
        _on_another_thread(numba.get_num_threads)


@cache
def _start_pool() -> _Launch:
    """Choose how to launch a job on threads."""
    _start_threads()
    # Numba's workqueue layer aborts the process if other code launches at the same time.
    if numba.threading_layer() == "workqueue":
        return _on_own_threads
    return launch.parallel.compiled


def _watched(job: tuple) -> int:
    """Run a long job on another thread, and stop the job on Ctrl-C.

    Python handles signals only on the main thread, between bytecodes, so that thread must not be
    inside a kernel.
    """
    *_, workers, signals = job
    start, address = _start_pool() if workers > 1 else launch.serial.compiled, work.address()

    def launch_job() -> int:
        if workers > 1:
            numba.set_num_threads(workers)
        return start(address, job)

    return _on_another_thread(launch_job, afterwards=lambda: signals.put(STOPPED, 1))


def _launch_on_threads(job: tuple, time: float) -> int:
    start, address, began = _start_pool(), work.address(), perf_counter_ns()
    status = start(address, job)
    if job[-1][CAME_LATE]:
        _crowding.note_latecomer(began, perf_counter_ns() - began, time)
    return status


def _run_on(workers: int, description: tuple, time: float) -> bool:
    """Run the job on this many workers. Retry with a larger arena if the kernel needs one."""
    arena = memory.take_arena()
    while True:
        job = *description, arena, workers, np.zeros(N_SIGNALS, np.intp)
        if time > _WORTH_WATCHING and threading.current_thread() is threading.main_thread():
            status = _watched(job)
        elif workers > 1:
            status = _launch_on_threads(job, time)
        else:
            status = launch.serial.compiled(work.address(), job)
        if status <= 0:
            break
        arena = memory.new_arena(status)
    memory.give_back(arena)
    return not status


def run(description: tuple, n_shares: int, time: float) -> bool:
    """Run a job, on threads if its estimated `time` justifies them.

    `description` holds the leading fields of the `Launch`. Returns False if the kernels found
    invalid data.
    """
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


def results_of(calls: Sequence[Callable[[], T]], time: float) -> list[T]:
    """Make independent calls that mostly release the GIL, on threads if `time` justifies them."""
    waiting, results = enumerate(calls), {}

    def worker() -> None:
        for n, call in waiting:
            results[n] = call()

    run_at_once(worker, len(calls), time)
    return [results[n] for n in range(len(calls))]
