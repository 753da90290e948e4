"""The places where people run a library: threads, forks, pools and locked-down machines.

Scenarios that could hang or crash run as `python -m tests.engine.test_threads_and_forks <name>`.
"""

import _thread
import contextlib
import faulthandler
import hashlib
import importlib.util
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numba
import numpy as np
import pytest

from fasthmm.engine.threads import Crowding
from tests.support import ROOT, random_model, run_python

MODEL = random_model(5, 7)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def digest(seed=0):
    """Every bit of the main results, on work that is large enough to be shared among threads."""
    rng, bits = np.random.default_rng(seed), hashlib.sha256()
    lengths = rng.integers(0, 800, 500)
    x = rng.integers(7, size=lengths.sum())
    for data in [(x, lengths), (x,)]:
        updated = MODEL.update(MODEL.statistics(*data))
        for result in [
            MODEL.log_likelihood(*data),
            *MODEL.viterbi(*data),
            MODEL.posteriors(*data),
            updated.start,
            updated.transitions,
            updated.emission.probs,
        ]:
            bits.update(np.asarray(result).tobytes())
    return bits.hexdigest()


@pytest.fixture(scope="module")
def expected():
    """Also fills the cache, from which the other processes then load."""
    return [digest(seed) for seed in range(4)]


def run(scenario, **environment):
    return run_python(
        "-m", "tests.engine.test_threads_and_forks", scenario.__name__, **environment
    ).split()


def threads_then_forks():
    with ThreadPoolExecutor(4) as threads:
        print(*threads.map(digest, range(4)))
    print(digest(), flush=True)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(*pool.map_async(digest, range(4)).get(timeout=300))
    print(digest())


@posix_only
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_threads_and_a_pool_forked_after_use(expected, layer):
    assert run(threads_then_forks, NUMBA_THREADING_LAYER=layer) == [*expected, expected[0]] * 2


def fork_after_other_numba_use():
    numba.get_num_threads()  # starts the thread pool behind our back
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(digest).get(timeout=300))


@posix_only
def test_a_pool_forked_after_other_code_started_numbas_threads(expected):
    assert run(fork_after_other_numba_use) == expected[:1]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib(rng, backend):
    batches = rng.integers(7, size=(4, 300, 300))
    scores = joblib.Parallel(2, backend=backend)(map(joblib.delayed(MODEL.log_likelihood), batches))
    assert np.array_equal(scores, [MODEL.log_likelihood(batch) for batch in batches])


def thread_counts():
    for count in (5, 1, 2, 3):
        numba.set_num_threads(count)
        print(digest())


def test_results_are_the_same_on_any_number_of_threads(expected):
    assert run(thread_counts, NUMBA_NUM_THREADS="5") == expected[:1] * 4


def cpu_ticks():
    ticks = {}
    for stat in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # the thread has ended
            ticks[stat] = int(stat.read_text().rpartition(")")[2].split()[11])
    return ticks


def count_busy_threads():
    model, x = random_model(48, 2), np.zeros((8192, 2048), np.uint8)
    model.log_likelihood(x[:256])

    def score(count):
        if count:
            numba.set_num_threads(count)
        model.log_likelihood(x)

    for count in (None, 1):
        before = cpu_ticks()
        with ThreadPoolExecutor(1) as aside:
            aside.submit(score, count).result()
            used = np.array([ticks - before.get(stat, 0) for stat, ticks in cpu_ticks().items()])
        print((used > used.sum() / 8).sum())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_thread_count_is_honoured(expected):
    assert run(count_busy_threads, NUMBA_NUM_THREADS="3") == ["3", "1"]


def interrupt_long_calls():
    """Left alone, each call would stay in the kernels for many minutes."""
    model, x = random_model(1024, 2), np.zeros(50_000_000, int)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for data in (x.reshape(-1, 100), x):
        for method in (model.log_likelihood, model.statistics):
            method(data[:70])
            faulthandler.dump_traceback_later(60, exit=True)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            with pytest.raises(KeyboardInterrupt):
                method(data)
            faulthandler.cancel_dump_traceback_later()
    print(digest())


@posix_only
def test_ctrl_c_stops_a_call_and_leaves_the_library_usable(expected):
    assert run(interrupt_long_calls) == expected[:1]


def test_many_best_paths_are_found_where_ctrl_c_can_reach(monkeypatch):
    """One path of this sequence takes under a millisecond: the time is in their number."""

    def interrupt(job):
        raise KeyboardInterrupt

    model, x = random_model(8, 2), np.zeros(10_000, np.uint8)
    monkeypatch.setattr("fasthmm.engine.threads._watched", interrupt)
    model.best_paths(x, 1)
    with pytest.raises(KeyboardInterrupt):
        model.best_paths(x, 1000)


def interrupt_as_on_windows():
    """There a signal only sets a flag, and wakes no thread that waits."""
    model, x = random_model(1024, 2), np.zeros((500_000, 100), np.uint8)
    model.log_likelihood(x[:70])
    faulthandler.dump_traceback_later(60, exit=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.log_likelihood(x)
    print("stopped")


def test_ctrl_c_needs_no_signal_to_end_a_wait():
    assert run(interrupt_as_on_windows) == ["stopped"]


def beside_other_parallel_code():
    @numba.njit(parallel=True, nogil=True)
    def churn(numbers):
        for i in numba.prange(len(numbers)):
            numbers[i] = np.cos(numbers[i])

    def keep_churning():
        while not done.is_set():
            churn(numbers)

    numbers, done = np.zeros(100_000), threading.Event()
    churn(numbers)
    threading.Thread(target=keep_churning).start()
    try:
        print(digest())
    finally:
        done.set()


def test_the_workqueue_layer_beside_other_parallel_code(expected):
    environment = {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "3"}
    assert run(beside_other_parallel_code, **environment) == expected[:1]


def on_one_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(digest(), numba.threading_layer())
    faulthandler.dump_traceback_later(60, exit=True)


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity")
def test_the_process_ends_with_tbb_on_one_core(expected):
    libraries = Path(sys.prefix, "lib")
    if not (importlib.util.find_spec("numba.np.ufunc.tbbpool") and any(libraries.glob("libtbb*"))):
        pytest.skip("needs the package tbb")
    environment = {"LD_LIBRARY_PATH": str(libraries), "NUMBA_NUM_THREADS": "2"}
    assert run(on_one_core, **environment) == [expected[0], "tbb"]


AT_EXIT = """
import atexit

@atexit.register  # first, so that it runs last
def late():
    MODEL.posteriors(x + 1)
    print(np.array_equal(result, copy))

from tests.engine.test_threads_and_forks import MODEL, np
x = np.zeros((1000, 500), np.uint8)
result = MODEL.posteriors(x)
copy = result.copy()
"""


def test_an_exit_handler_leaves_a_live_result_alone():
    assert run_python("-c", AT_EXIT).split() == ["True"]


MILLISECOND = 1e6


def least_for_threads_after(launches, taken, on_one_core):
    crowding, now = Crowding(), 0.0
    for _ in range(launches):
        crowding.note_latecomer(now, taken * MILLISECOND, on_one_core * MILLISECOND)
        now += taken * MILLISECOND
    return crowding.least_for_threads(now) / MILLISECOND


def test_a_busy_machine_makes_only_jobs_about_as_short_as_the_wait_serial():
    assert least_for_threads_after(1, taken=4, on_one_core=0.2) < 0.2
    assert 4 <= least_for_threads_after(2, taken=4, on_one_core=0.2) < 10


def test_latecomers_among_many_workers_do_not_make_the_machine_busy():
    assert least_for_threads_after(100, taken=2, on_one_core=15) < 0.2


def outlive_the_main_thread():
    def late():
        threading.main_thread().join()
        print(digest())

    threading.Thread(target=late).start()


def test_a_thread_that_outlives_the_main_one(expected):
    assert run(outlive_the_main_thread) == expected[:1]


@posix_only
def test_a_read_only_install_with_no_home(tmp_path):
    shutil.copytree(ROOT / "fasthmm", tmp_path / "fasthmm", ignore=lambda *_: ["__pycache__"])
    # Permissions do not bind root, but nobody can make a folder where a file is.
    for package in list(tmp_path.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    script = """
import fasthmm as fh
print(fh.__file__, fh.HMM([1], [[1]], fh.Categorical([[0.25, 0.75]])).log_likelihood([0, 1]))"""
    source, score = run_python("-W", "error", "-c", script, cwd=tmp_path, **nowhere).rsplit(None, 1)
    assert Path(source).is_relative_to(tmp_path)
    assert float(score) == pytest.approx(np.log(0.25 * 0.75))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
