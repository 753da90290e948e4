"""Where Python enters the kernels: `work` on the calling thread, or on Numba's threads."""

from numba import prange

from .jit import Entry, parallel_entry
from .job import Job
from .structs import address_of, call


@Entry
def serial(work: int, job: Job) -> None:
    call(work, address_of(job))


@parallel_entry
def parallel(work: int, job: Job) -> None:
    workers, address = job.workers, address_of(job)
    for _ in prange(workers):
        call(work, address)
