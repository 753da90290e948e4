"""Wide categorical batches against every peer, and the time to a first result."""

import functools
import time

import pytest

from bench import cases
from bench.cases import JOBS, contender, within
from bench.harness import AVX512, Table
from bench.peers import dynamax, hmmlearn, loops, numpy
from tests.support import run_python

OURS = Table("fasthmm, per observation", unit="ns")
HMMLEARN = Table("Speed over hmmlearn (scaling)", mean=30 if AVX512 else 20, least=10)
DYNAMAX = Table("Speed over dynamax")
NUMPY = Table("Speed over batched NumPy")
NUMBA = Table("Speed over a Numba prange loop")
FASTEST = Table("Speed over the fastest of those four", least=3)
LOG_MODE = Table("Speed over hmmlearn (default)")
PYTHON = Table("Speed over a Python loop")
FIRST_EVER = Table("First call ever, with compilation", unit="s", most=10)
LATER = Table("A later process, from its start to a first result", unit="s", most=1.25)


@functools.lru_cache(1)
def batch(k, layout):
    lengths = [256] * 1024 if layout == "equal" else cases.log_normal_lengths(1024, 256)
    return cases.simulate(cases.random_model("categorical", k), lengths)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("k", [2, 3, 4, 8, 16, 17, 32, 64], ids="K{:02}".format)
@pytest.mark.parametrize("layout", ["equal", "ragged"])
def test_batch(race, record, layout, k, job):
    case, row = batch(k, layout), f"{layout}, K={k}"
    rivals = {
        HMMLEARN: within(0.3, hmmlearn.scaling, case, job),
        DYNAMAX: contender(dynamax.peer, case, job, dynamax.affordable_steps(case)),
        NUMPY: contender(numpy.peer, case, job),
        NUMBA: contender(loops.compiled, case, job),
    }
    references = {
        LOG_MODE: within(0.1, hmmlearn.log_mode, case, job),
        PYTHON: within(0.1, loops.interpreted, case, job),
    }
    ours, theirs = race(row, job, cases.our_call(case, job), rivals | references)
    record(FASTEST, row, job, min(theirs[table] for table in rivals) / ours)
    record(OURS, row, job, 1e9 * ours / len(case.x))


FIRST_CALL = """
import time
import numpy as np
import fasthmm as fh

model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Categorical([[0.7, 0.3], [0.1, 0.9]]))
x = np.zeros((1024, 256), int)
began = time.perf_counter()
{}
print(time.perf_counter() - began)
"""


@pytest.mark.parametrize("job", JOBS)
def test_start_up(record, tmp_path, job):
    call = "model.update(model.statistics(x))" if job == "em" else f"model.{job}(x)"
    run = functools.partial(
        run_python, "-c", FIRST_CALL.format(call), NUMBA_CACHE_DIR=str(tmp_path)
    )
    record(FIRST_EVER, "a batch", job, float(run()))
    began = time.perf_counter()
    run()
    record(LATER, "a batch", job, time.perf_counter() - began)
