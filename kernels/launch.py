"""Where Python enters the kernels: `work` on the calling thread, or on Numba's threads.

Both return the job's TROUBLE signal.
"""

from numba import prange

from .jit import Entry, parallel_entry
from .job import TROUBLE, Job
from .structs import address_of, call


@Entry
def serial(work: int, job: Job) -> int:
    call(work, address_of(job))
    return job.signals[TROUBLE]


@parallel_entry
def parallel(work: int, job: Job) -> int:
    workers, address = job.workers, address_of(job)
    for _ in prange(workers):
        call(work, address)
    return job.signals[TROUBLE]
