"""Where Python enters the kernels: `work` on the calling thread, or on Numba's threads."""

import numpy as np
from numba import prange

from .job import N_SIGNALS, TROUBLE, Chain, Emitter, Job, Pieces, Program, Results, Source
from .machine.jit import Entry, parallel_entry
from .machine.structs import Floats, address_of, array_at, call, rest


@Entry
def serial(work: int, job: Job) -> int:
    """Returns the TROUBLE signal, as `parallel` does."""
    call(work, address_of(job))
    return job.signals[TROUBLE]


@parallel_entry
def parallel(work: int, job: Job) -> int:
    workers, address = job.workers, address_of(job)
    for _ in prange(workers):
        call(work, address)
    return job.signals[TROUBLE]


@Entry
def single(
    work: int,
    chain: Chain,
    emitter: Emitter,
    program: Program,
    values: Source,
    table: Floats,
    entry: Floats,
    exit: Floats,
    final: Floats,
    arena: Floats,
) -> float:
    """The job of one whole sequence, put together here. Returns its score, or NaN for trouble."""
    base, no_floats = arena.ctypes.data, array_at(0, 0, np.float64)
    words = array_at(base, 16, np.intp)
    for i in range(len(words)):
        words[i] = 0
    words[1], words[2] = 1, len(values.table)
    zero, shares = array_at(base, 1, np.intp), array_at(base, 2, np.intp)
    lengths, scores = array_at(base + 16, 1, np.intp), array_at(base + 24, 1, np.float64)
    signals = array_at(base + 32, N_SIGNALS, np.intp)
    paths = array_at(table.ctypes.data, len(table), np.intp)
    pieces = Pieces(zero, lengths, zero, shares, no_floats, entry, exit, zero)
    results = Results(scores, final, no_floats, table, paths, no_floats, 0)
    room = rest(arena, len(words))
    job = Job(chain, emitter, program, values, values, no_floats, pieces, results, room, 1, signals)
    call(work, address_of(job))
    return np.nan if signals[TROUBLE] else scores[0]
