"""Fits on Dask's local scheduler, and on worker processes on the loopback interface."""

import os
import signal

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.data.test_batches import CUTS, FIVE, GUESS, TRUTH, X, assert_same_fit, with_inputs
from tests.support import random_model, run_python

distributed = pytest.importorskip("distributed", reason="needs the dask extra")

import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.bag as db  # noqa: E402

from fasthmm.dask import Batches  # noqa: E402

STACK = np.array(TRUTH.sample([100] * 1000, seed=1)[0])
SOURCES = {
    "bag": lambda: (db.from_sequence(X, npartitions=11), X),
    "array": lambda: (da.from_array(STACK, chunks=(90, 60, 1)), STACK),
    "delayed": lambda: ([dask.delayed(X[cut], traverse=False) for cut in CUTS], X),
}


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("on_cluster", [False, True])
def test_results_are_the_local_ones(request, source, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    collection, x = SOURCES[source]()
    batches = Batches(collection)
    assert_same_fit(GUESS.fit(batches, **FIVE), GUESS.fit(x, **FIVE))

    scores, (paths, log_probs) = GUESS.log_likelihood(batches), GUESS.viterbi(batches)
    assert all(isinstance(r, da.Array if source == "array" else db.Bag) for r in (scores, paths))
    assert_allclose(scores.compute(scheduler="threads"), GUESS.log_likelihood(x), rtol=1e-12)
    scores, paths, log_probs = dask.compute(scores, paths, log_probs)
    assert_allclose(scores, GUESS.log_likelihood(x), rtol=1e-12)
    assert_allclose(log_probs, GUESS.viterbi(x).log_prob, rtol=1e-12)
    for ours, theirs in zip(paths, GUESS.viterbi(x).path, strict=True):
        assert_array_equal(ours, theirs)


def test_a_fit_from_scratch_with_weights_and_empty_partitions(client):
    items = [{"x": x, "weights": n % 3} for n, x in enumerate(X)]
    nothing = db.from_delayed([dask.delayed(list)([])])
    batches = Batches(db.concat([nothing, db.from_sequence(items, npartitions=3)]))
    ours = fh.fit(batches, 2, fh.Gaussian, seed=0, restarts=3)
    assert_same_fit(ours, fh.fit(X, 2, fh.Gaussian, seed=0, restarts=3, weights=np.arange(240) % 3))


def test_rows_of_a_flat_array_are_sequences_whatever_the_family():
    model = fh.HMM(GUESS.start, GUESS.transitions, fh.Gaussian([[0], [2]], [[1], [1]]))
    scores = model.log_likelihood(Batches(da.from_array(STACK[:, :, 0], chunks=300)))
    assert_allclose(scores.compute(), model.log_likelihood(STACK[:, :, :1]), rtol=1e-12)


def test_data_is_read_once_and_stays_where_it_is(client, tmp_path):
    def load(n):
        (tmp_path / str(n)).touch(exist_ok=False)
        return np.random.default_rng(n).normal(size=(5000, 100, 2))

    def received():
        return sum(
            client.run(
                lambda dask_worker: sum(t["total"] for t in dask_worker.transfer_incoming_log)
            ).values()
        )

    batches = Batches([dask.delayed(load)(n) for n in range(4)])
    GUESS.statistics(batches)
    before = received()
    GUESS.fit(batches, **FIVE)
    assert 0 < received() - before < 100_000  # a batch is 8 MB
    assert len(GUESS.log_likelihood(batches).compute()) == 20_000
    assert GUESS.log_likelihood(batches).count().compute() == 20_000


def test_the_chunks_of_an_array_are_read_once_too(client, tmp_path):
    def load(block, block_id=None):
        (tmp_path / str(block_id[0])).touch(exist_ok=False)
        return block

    batches = Batches(da.from_array(STACK, chunks=(500, -1, -1)).map_blocks(load, meta=STACK[:0]))
    total = GUESS.statistics(batches).log_likelihood
    assert GUESS.log_likelihood(batches).sum().compute() == pytest.approx(total)


def test_futures_are_batches(client):
    futures = [client.submit(np.array, part) for part in np.split(STACK, 4)]
    assert_same_fit(GUESS.fit(Batches(futures), **FIVE), GUESS.fit(STACK, **FIVE))
    assert_allclose(GUESS.log_likelihood(Batches(futures)).compute(), GUESS.log_likelihood(STACK))


def test_batches_outlive_a_restart(client):
    batches = Batches(SOURCES["array"]()[0])
    before = GUESS.statistics(batches)
    client.restart()
    assert GUESS.statistics(batches).log_likelihood == before.log_likelihood
    assert GUESS.log_likelihood(batches).sum().compute() == pytest.approx(before.log_likelihood)


UNGUARDED = """
import dask, fasthmm as fh, fasthmm.dask
scores = fh.HMM([1], [[1]]).log_likelihood(fasthmm.dask.Batches([dask.delayed([-1.0, -2.0])] * 2))
print(scores.compute(), scores.map(abs).sum().compute())
"""


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    assert run_python(tmp_path / "script.py").endswith(" 6.0\n")


def test_a_task_takes_one_core_and_gives_the_setting_back():
    class Spy(fh.Emission):
        n_states, n_features = 2, 2

        def log_density(self, x):
            assert numba.get_num_threads() == 1
            return np.zeros((len(x), 2))

    before, model = numba.get_num_threads(), fh.HMM(GUESS.start, GUESS.transitions, Spy())
    model.log_likelihood(Batches(da.from_array(STACK))).compute(scheduler="synchronous")
    assert numba.get_num_threads() == before


def test_errors_name_the_batch_and_the_sequence(client):
    x = np.zeros((30, 5), int)
    x[24, 3] = 7
    with pytest.raises(ValueError, match="batch 2: .*sequence 4, step 3"):
        random_model(2, 3).fit(Batches(da.from_array(x, chunks=10)))


@pytest.mark.parametrize("collection", [[], X, STACK, da.zeros(10)])
def test_what_is_no_collection_of_sequences_is_refused(collection):
    with pytest.raises((TypeError, ValueError), match="must be"):
        Batches(collection)


def test_a_bag_of_steps_is_not_taken_for_sequences():
    with pytest.raises(ValueError, match="whole sequence"):
        GUESS.fit(Batches(db.from_sequence(list(STACK[0]), npartitions=2)))


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_worker_killed_in_mid_fit_changes_nothing(client):
    holdings, pids = client.has_what, client.run(os.getpid)

    def kill_the_busiest(fit):
        if len(fit.history) == 3:
            os.kill(pids[max(holdings().items(), key=lambda item: len(item[1]))[0]], signal.SIGKILL)

    collection, x = SOURCES["array"]()
    fit = GUESS.fit(Batches(collection), callback=kill_the_busiest, **FIVE)
    assert_same_fit(fit, GUESS.fit(x, **FIVE))
    assert set(client.run(os.getpid).values()) != set(pids.values())


@pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")
@pytest.mark.parametrize("dropped", [0, 1, 2])
def test_a_filter_may_empty_any_partition(dropped):
    items = with_inputs()
    first = items[dropped]["x"][0]
    data = Batches(db.from_sequence(items, npartitions=3).filter(lambda own: own["x"][0] != first))
    del items[dropped]
    x = fh.Sequences(**{key: [item[key] for item in items] for key in items[0]})
    options = {"seed": 0, "restarts": 1, "max_iter": 2, "tol": None}
    ours, right = (fh.fit(own, 2, fh.Regression, **options) for own in (data, x))
    assert_allclose(ours.history, right.history, 1e-6)
    model = right.model
    assert_allclose(model.log_likelihood(data).compute(), model.log_likelihood(x))
    assert_array_equal(model.viterbi(data).path.compute(), model.viterbi(x).path)
    assert len(model.fit_each(data, max_iter=1, tol=None).compute()) == 2
    assert len(fh.fit_each(data, 2, fh.Regression, **options).compute()) == 2


def test_paths_have_no_absent_steps():
    table = pd.DataFrame({"t": [9, 0, 1, 0, 4], "y": [9.0, 0, 0, 9, 0], "id": list("aaabb")})
    x = fh.Sequences.from_table(table, "y", by="id", time="t", every=1)
    model = fh.HMM(TRUTH.start, TRUTH.transitions, fh.Gaussian([0, 9], [1, 1]))
    paths = model.viterbi(Batches([dask.delayed(lambda: x)()])).path.compute()
    assert [path.tolist() for path in paths] == [[0, 0, 1], [1, 0]]


@pytest.mark.parametrize("on_cluster", [False, True])
def test_inference_ignores_labels_that_a_fit_would_refuse(request, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    data = Batches(db.from_sequence([{"x": X[1], "labels": ["on"] * 7}]))
    for _ in range(2):
        assert_allclose(GUESS.log_likelihood(data).compute(), GUESS.log_likelihood(X[1]))
        assert_array_equal(GUESS.viterbi(data).path.compute()[0], GUESS.viterbi(X[1]).path)
        with pytest.raises(ValueError, match="^batch 0: labels has 'on'"):
            GUESS.fit(data)
