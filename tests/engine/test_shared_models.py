"""Threads may share a model, even for the calls that fill its caches."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fasthmm as fh

N_THREADS = 4

CALLS = {
    "log_likelihood": lambda model, x: model.log_likelihood(x),
    "viterbi": lambda model, x: model.viterbi(x)[0],
    "posteriors": lambda model, x: model.posteriors(x),
    "em": lambda model, x: model.update(model.statistics(x)).emission.means,
    "stream": lambda model, x: model.stream().update(x.item(0)),
}


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def new_model():
    return fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Gaussian([0.0, 2.0], [1.0, 1.0]))


@pytest.mark.parametrize("shape", [(40,), (5, 40, 1), (300, 40, 1)], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_first_calls_at_the_same_time(frequent_switches, name, shape):
    x, call = np.random.default_rng(0).normal(size=shape), CALLS[name]
    expected, barrier = call(new_model(), x), threading.Barrier(N_THREADS, timeout=60)

    def together(model):
        barrier.wait()
        return call(model, x)

    with ThreadPoolExecutor(N_THREADS) as pool:
        for _ in range(100):
            for found in pool.map(together, [new_model()] * N_THREADS):
                assert_array_equal(found, expected)
