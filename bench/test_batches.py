"""Wide categorical batches against every peer, and the time to a first result."""

import functools
import json
import time

import numpy as np
import pytest

from bench import cases, harness
from bench.cases import JOBS, contender, within
from bench.harness import AVX512, Table, best_time
from bench.peers import dynamax, hmmlearn, loops, numpy
from tests.support import run_python

OURS = Table("fasthmm, per observation", unit="ns")
HMMLEARN = Table("Speed over hmmlearn (scaling)", mean=50 if AVX512 else 20, least=10)
DYNAMAX = Table("Speed over dynamax")
NUMPY = Table("Speed over batched NumPy")
NUMBA = Table("Speed over a Numba prange loop")
FASTEST = Table("Speed over the fastest of those four", least=3)
LOG_MODE = Table("Speed over hmmlearn (default)")
PYTHON = Table("Speed over a Python loop")
ARITHMETIC = Table("Arithmetic rate against NumPy's large matrix product", unit="%", least=70)
KEPT = Table("A result that is kept, and so needs fresh memory: time over the best call's")
AVX2 = Table("Compiled for AVX2: speed over hmmlearn (scaling)")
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
    peers = {
        HMMLEARN: within(0.3, hmmlearn.scaling, case, job),
        DYNAMAX: contender(dynamax.peer, case, job, dynamax.affordable_steps(case)),
        NUMPY: contender(numpy.peer, case, job),
        NUMBA: contender(loops.compiled, case, job),
    }
    references = {
        LOG_MODE: within(0.1, hmmlearn.log_mode, case, job),
        PYTHON: within(0.1, loops.interpreted, case, job),
    }
    ours, theirs = race(row, job, cases.our_call(case, job), peers | references)
    record(FASTEST, row, job, min(theirs[table] for table in peers) / ours)
    record(OURS, row, job, 1e9 * ours / len(case.x))


@pytest.mark.parametrize("k", [16, 32, 64], ids="K{:02}".format)
def test_arithmetic(record, k):
    """A multiplication with its addition counts as one, as does Viterbi's addition with its max."""
    case, square = batch(k, "equal"), np.random.default_rng(0).random((1024, 1024))
    limit = 1024**3 / best_time(lambda: square @ square, rounds=4)[0]
    for job, passes in zip(JOBS, (1, 1, 2, 3)):
        seconds, _ = best_time(cases.our_call(case, job), rounds=3)
        record(ARITHMETIC, f"K={k}", job, 100 * passes * k * k * len(case.x) / seconds / limit)


@pytest.mark.parametrize("job", ["viterbi", "posteriors"])
@pytest.mark.parametrize("k", [2, 8, 32], ids="K{:02}".format)
def test_kept_result(record, k, job):
    call, kept = cases.our_call(batch(k, "equal"), job), []
    best, _ = best_time(call, rounds=3)
    times = [best_time(lambda: kept.append(call()), budget=0)[0] for _ in range(7)]
    record(KEPT, f"K={k}", job, np.median(times) / best)


OUR_TIMES = """
import json, sys
from bench import cases, harness

times = {}
for row in json.loads(sys.argv[1]):
    layout, k = row.split(", K=")
    lengths = [256] * 1024 if layout == "equal" else cases.log_normal_lengths(1024, 256)
    case = cases.simulate(cases.random_model("categorical", int(k)), lengths)
    calls = {job: cases.our_call(case, job) for job in cases.JOBS}
    times[row] = {job: harness.best_time(f, 3, 0.03)[0] / len(case.x) for job, f in calls.items()}
print(json.dumps(times))
"""


@pytest.mark.skipif(not AVX512, reason="the other figures are for AVX2 or less already")
def test_avx2(record):
    """Against hmmlearn's times in the cells that `test_batch` has saved."""
    saved = harness.load("batches")
    if HMMLEARN.title not in saved:
        pytest.skip("needs test_batch's figures")
    ratios, ours = saved[HMMLEARN.title]["rows"], saved[OURS.title]["rows"]
    cpu = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    times = json.loads(run_python("-c", OUR_TIMES, json.dumps(list(ratios)), **cpu))
    for row, cells in ratios.items():
        for job, (ratio, share) in cells.items():
            record(AVX2, row, job, ratio * ours[row][job][0] / (1e9 * times[row][job]), share)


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
