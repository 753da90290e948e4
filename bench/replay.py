"""A simulation of many cores: time the parts of a real call on one, and replay them on many.

It leaves out memory bandwidth, shared caches and clock speeds, so it is a bound from above.
"""

import ctypes
import heapq
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock

import numba
import numpy as np

from fasthmm.engine import memory, threads
from fasthmm.kernels.driver import launch
from fasthmm.kernels.driver.job import N_SIGNALS, NEXT_SHARE, ROUND
from fasthmm.kernels.driver.sweep import work
from fasthmm.kernels.machine.cpu import read_atomically

WAKING = 20e-6  # seconds that each sweep on threads is assumed to add
WAKING_IN_PYTHON = 200e-6  # and that Python's own threads add to that


class Sweep(NamedTuple):
    """In seconds: what each worker does before its first share, and each share."""

    set_up: float
    shares: np.ndarray

    def time_on(self, workers):
        """Each worker takes the next share as soon as it is free."""
        free = [self.set_up] * workers
        for share in self.shares:
            heapq.heapreplace(free, free[0] + share)
        return max(free) + WAKING


class Recording(NamedTuple):
    serial: float
    """The seconds outside sweeps on threads."""
    sweeps: list[Sweep]

    def time_on(self, workers):
        return self.serial + sum(sweep.time_on(workers) for sweep in self.sweeps)


_read_clock = ctypes.CDLL(None).clock_gettime
_read_clock.argtypes = ctypes.c_int, ctypes.c_void_p
_CLOCK = time.CLOCK_MONOTONIC
_IS_READY, _IS_DONE = range(2)


def now():
    return time.clock_gettime(_CLOCK)


@numba.njit(nogil=True)
def _watch(signals, flags):
    """The time, the round and the ticket, whenever either changes. Each share takes a ticket."""
    log, clock, last = [], np.zeros(2, np.int64), (0, 0)
    flags[_IS_READY] = 1
    while not read_atomically(flags, _IS_DONE):
        state = read_atomically(signals, ROUND), read_atomically(signals, NEXT_SHARE)
        if state != last:
            _read_clock(_CLOCK, clock.ctypes.data)
            log.append((clock[0] + 1e-9 * clock[1], state[0], state[1]))
            last = state
    return log


def _watched(watcher, job):
    """Launch on this thread. Returns the status, and a log from the beginning to the end."""
    compiled, address = launch.serial.compiled, work.address()
    flags = np.zeros(2, np.intp)
    watching = watcher.submit(_watch, job[-1], flags)
    while not (flags[_IS_READY] or watching.done()):
        time.sleep(0)
    began, status, ended = now(), compiled(address, job), now()
    flags[_IS_DONE] = 1
    return status, np.array([(began, 0, 0), *watching.result(), (ended, -1, 0)])


def sweeps_in(log, is_cut):
    """A job is one sweep. If it is cut, each odd round is one, and the rest is serial."""
    times, rounds, tickets = log.T
    for number in np.unique(rounds[:-1]):
        if is_cut and number % 2 == 0:
            continue
        seen = np.flatnonzero(rounds == number)
        began, ended = times[seen[0]], times[seen[-1] + 1]
        drawn = np.interp(np.arange(1, max(tickets[seen[-1]], 1) + 1), tickets[seen], times[seen])
        yield Sweep(drawn[0] - began, np.diff([*drawn, ended]))


def record(call, workers):
    """Run the call on one core, laid out for so many workers, while a second core times it."""
    sweeps, not_serial, run = [], 0.0, threads.run

    def run_and_time(description, n_shares, estimate):
        nonlocal not_serial
        if n_shares == 1 or estimate <= threads.WORTH_THREADS:
            return run(description, 1, estimate)
        entered, arena = now(), memory.take_arena()
        while True:
            job = *description, arena, min(workers, n_shares), np.zeros(N_SIGNALS, np.intp)
            status, log = _watched(watcher, job)
            if status <= 0:
                break
            arena = memory.new_arena(status)
        memory.give_back(arena)
        found = list(sweeps_in(log, description[0].is_cut))
        sweeps.extend(found)
        between_sweeps = log[-1, 0] - log[0, 0] - sum(s.set_up + s.shares.sum() for s in found)
        not_serial += now() - entered - between_sweeps
        return not status

    def fit_and_time(worker, most, estimate):
        """The compiled driver's workers take whole models, which count as equal shares."""
        nonlocal not_serial
        entered, result = now(), worker()
        if most > 1 and estimate > threads.WORTH_OWN_THREADS:
            not_serial += (taken := now() - entered)
            sweeps.append(Sweep(WAKING_IN_PYTHON, np.full(most, taken / most)))
        return [result]

    timed = mock.patch.multiple(threads, run=run_and_time, run_at_once=fit_and_time)
    with ThreadPoolExecutor(1) as watcher, timed:
        began = now()
        call()
        return Recording(now() - began - not_serial, sweeps)
