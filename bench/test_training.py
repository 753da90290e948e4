"""How often a default fit finds the best optimum, and what files and a cluster cost."""

import pickle
import resource
import shutil
import subprocess
import sys
import time
import warnings

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import fasthmm as fh
import fasthmm.dask
from bench import cases
from bench.harness import Table, best_time
from tests.fitting.test_real_data import OPTIMA, shortfall
from tests.fitting.test_search import simulated

FOUND = Table("Seeds of 20 on which a default fh.fit finds the best optimum", "seeds", least=19)
SEARCH = Table("Time of such a fit", unit="ms")
FILES = Table("Throughput from files in the page cache, against memory", unit="%", least=70)
CAPPED = Table("A default fh.fit on 4 GB of files, with the process's data capped at 1 GB", unit="")
CLUSTER = Table("Time on a local Dask cluster, against the fit in memory", most=1.3)
OVERHEAD = Table("Dask's overhead for each batch and iteration", unit="ms")
TRAFFIC = Table("Size of a message", unit="kB")
CHECKPOINT = Table("Time to write a checkpoint", unit="ms")

MODELS = [("categorical", 8, 27), ("gaussian diag", 8, 13), ("gaussian full", 32, 39)]


def twenty_seeds(record, name, trial):
    trial(0)
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=fh.FitWarning):
        record(FOUND, name, "found", sum(map(trial, range(20))))
    record(SEARCH, name, "mean", (time.perf_counter() - began) / 20 * 1e3)


@pytest.mark.parametrize("name", OPTIMA)
def test_known_optima(record, name):
    load, k, family, best = OPTIMA[name]
    x, least = load(), best - shortfall(best)
    twenty_seeds(
        record,
        name,
        lambda seed: fh.fit(x, k, family, start="free", seed=seed).log_likelihood > least,
    )


@pytest.mark.parametrize("family", [fh.Gaussian, fh.Categorical, fh.Poisson])
def test_simulated_optima(record, family):
    def is_near_the_truth(seed):
        truth, x = simulated(family, seed)
        fit = fh.fit(x, truth.n_states, family, seed=seed)
        return fit.log_likelihood > truth.log_likelihood(x).sum() - 10

    twenty_seeds(record, f"simulated {family.__name__}, 3 to 5 states", is_near_the_truth)


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def stack(model, n):
    return np.array(model.sample([256] * n, seed=0)[0])


def updates(model, x, n):
    return best_time(lambda: model.fit(x, max_iter=n, tol=None, progress=False), rounds=2)


@pytest.mark.parametrize(
    ("family", "k", "d", "n"),
    [("categorical", 8, 27, 16384), ("gaussian diag", 4, 3, 4096), ("gaussian diag", 8, 13, 1024)],
)
def test_files(record, folder, family, k, d, n):
    """Eight files of about 30 MB."""
    model = cases.random_model(family, k, d)
    part, paths = stack(model, n), [folder / f"{n}.npy" for n in range(8)]
    for path in paths:
        np.save(path, part)
    in_memory, expected = updates(model, np.concatenate([part] * 8), 2)
    for column, source in {
        "mapped once": [np.load(path, "r") for path in paths],
        "mapped each pass": lambda: (np.load(path, "r") for path in paths),
        "read whole each pass": lambda: map(np.load, paths),
    }.items():
        taken, fit = updates(model, fh.Batches(source), 2)
        assert_allclose(fit.history, expected.history, rtol=1e-9)
        record(FILES, f"{family}, D={d}, K={k}", column, 100 * in_memory / taken)


CAPPED_FIT = """
import pathlib, sys, numpy as np, fasthmm as fh
paths = sorted(pathlib.Path(sys.argv[1]).glob("*.npy"))
fit = fh.fit(fh.Batches(lambda: map(np.load, paths)), 4, fh.Gaussian, seed=0)
fit.model.save(sys.argv[1] + "/model.npz")
peak = pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(len(fit.history) - 1, int(peak) / 1000)
"""


def test_four_gigabytes_under_a_cap_of_one(record, folder):
    truth = cases.random_model("gaussian diag", 4, 13)
    part = stack(truth, 2400)
    for n in range(63):
        np.save(folder / f"{n}.npy", part)
    assert 63 * part.nbytes > 4e9
    fh.fit(part, 4, fh.Gaussian, restarts=1)  # compiles

    began = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", CAPPED_FIT, folder],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9)),
    )
    figures = time.perf_counter() - began, *map(float, output.split())
    for column, figure in zip(["seconds", "updates", "peak resident MB"], figures):
        record(CAPPED, "gaussian diag, D=13, K=4, files of 64 MB", column, figure)
    fitted = fh.load(folder / "model.npz")
    assert fitted.log_likelihood(part).sum() > truth.log_likelihood(part).sum()


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("scheduler", ["worker processes", "local threads"])
def test_cluster(record, request, folder, scheduler):
    """Iterations of over a second, in eight batches for each core."""
    model = cases.random_model("categorical", 64, 27)
    part = stack(model, 1024).astype(np.uint8)
    one, _ = best_time(lambda: model.statistics(part), rounds=2)
    n_batches = 8 * dask.system.CPU_COUNT
    part = np.tile(part, (int(1.2 / one / n_batches) + 1, 1))
    np.save(folder / "part.npy", part)
    local, expected = updates(model, np.tile(part, (n_batches, 1)), 1)

    batches = fasthmm.dask.Batches(
        [dask.delayed(np.load, pure=False)(folder / "part.npy") for _ in range(n_batches)]
    )
    is_cluster = scheduler == "worker processes"
    with dask.config.set(scheduler=request.getfixturevalue("client") if is_cluster else "threads"):
        taken, fit = updates(model, batches, 1)
    assert_allclose(fit.history, expected.history, rtol=1e-9)
    record(CLUSTER, f"categorical, K=64, {n_batches} batches", scheduler, taken / local)


@pytest.mark.parametrize("n_batches", [16, 256])
def test_overhead(record, client, n_batches):
    model = cases.random_model("gaussian diag", 8, 13)
    batches = fasthmm.dask.Batches([dask.delayed(np.ones)((10, 13)) for _ in range(n_batches)])
    with dask.config.set(scheduler=client):
        taken, _ = best_time(lambda: model.statistics(batches), rounds=3)
    record(OVERHEAD, f"{n_batches} batches", "worker processes", 1e3 * taken / n_batches)


@pytest.mark.parametrize(("family", "k", "d"), MODELS)
def test_messages_and_checkpoints(record, folder, family, k, d):
    model, row = cases.random_model(family, k, d), f"{family}, D={d}, K={k}"
    record(TRAFFIC, row, "model", len(pickle.dumps(model)) / 1e3)
    record(TRAFFIC, row, "statistics", len(pickle.dumps(model.statistics(stack(model, 1)))) / 1e3)
    record(CHECKPOINT, row, "write", 1e3 * best_time(lambda: model.save(folder / "m.npz"))[0])
