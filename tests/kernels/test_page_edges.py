"""Kernels load whole registers, which no bounds check sees. Here one byte too far is a crash."""

import ctypes
import mmap
import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from fasthmm.data.packed import Form, PackedSequences
from fasthmm.engine import Markov, Outputs, Task, Trellis
from fasthmm.model import core_of
from tests.support import assert_logs, assert_matches_oracle, random_model

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs mprotect"),
    pytest.mark.usefixtures("route"),
    pytest.mark.parametrize("edge", ["start", "end"]),
]

SHAPES = [(1, 2), (1, 67), (3, 5), (33, 9)]


def fenced(values, edge):
    """A copy of an array whose start or end touches a page that cannot be read."""
    page = mmap.PAGESIZE
    inside = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for fence in (0, page + inside):
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    first = page if edge == "start" else page + inside - values.nbytes
    copy = memory[first : first + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "float64"])
def test_symbols(rng, edge, dtype):
    for shape in SHAPES:
        x = rng.integers(4, size=shape).astype(dtype)
        assert_matches_oracle(random_model(3, 4), fenced(x, edge))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("k", [1, 3, 9])
def test_log_likelihoods(rng, edge, k, dtype):
    chain = random_model(k, 2)
    for shape in SHAPES:
        x = rng.normal(size=(*shape, k)).astype(dtype)
        assert_matches_oracle(fh.HMM(chain.start, chain.transitions), fenced(x, edge))


@pytest.mark.parametrize("precomputed", [False, True])
@pytest.mark.parametrize("lengths", [[0, 1, 30, 0], [40, 1], [1, 40], [3, 2, 1] * 12])
def test_concatenated_batches(rng, edge, lengths, precomputed):
    model, x = random_model(3, 4), rng.integers(4, size=sum(lengths))
    if precomputed:
        model, x = fh.HMM(model.start, model.transitions), rng.normal(size=(sum(lengths), 3))
    near, far = (fenced(x, edge), fenced(np.array(lengths), edge)), (x, lengths)
    assert_logs(model.log_likelihood(*near), model.log_likelihood(*far))
    assert_logs(model.viterbi(*near).log_prob, model.viterbi(*far).log_prob)
    assert_logs(model.posteriors(*near), model.posteriors(*far))
    assert_logs(model.statistics(*near).transitions, model.statistics(*far).transitions)


@pytest.mark.parametrize("k", [1, 2, 3, 9])
def test_parameters(rng, edge, k):
    """A model would copy them, so they go straight to the engine."""
    model, x = random_model(k, 3), rng.integers(3, size=(45, 1))
    sequences, end = PackedSequences(x, np.full(5, 9), Form.LIST), rng.random(k)

    def run(task, place):
        def describe(plain):
            (density,) = model.emission._densities(plain)
            return (replace(density, table=place(np.ascontiguousarray(density.table))),)

        markov = Markov(place(model.start), place(model.transitions), place(end))
        return Trellis(markov, describe).run(task, sequences)

    for task in (Task.VITERBI, Task.POSTERIORS_AND_COUNTS):
        near, far = run(task, partial(fenced, edge=edge)), run(task, np.copy)
        assert np.array_equal(near.scores, far.scores) and np.array_equal(near.table, far.table)


@pytest.mark.parametrize("k", [1, 3, 39])
@pytest.mark.parametrize("lengths", [[2], [1, 40, 1], [3] * 33])
def test_a_matrix_for_each_transition(rng, edge, lengths, k):
    model, x = random_model(k, 3), rng.integers(3, size=sum(lengths))
    matrices = rng.dirichlet(np.ones(k), (len(x) - len(lengths), k))
    near = model.posteriors(x, lengths, transitions=fenced(matrices, edge))
    assert np.array_equal(near, model.posteriors(x, lengths, transitions=matrices))


@pytest.mark.parametrize(
    ("task", "dtype"), [(Task.VITERBI, "u1"), (Task.POSTERIORS, "f4")], ids=str
)
def test_results(rng, edge, task, dtype):
    trellis = core_of(random_model(3, 4)).trellis()
    for n, length in SHAPES:
        x = rng.integers(4, size=(n * length, 1))
        sequences = PackedSequences(x, np.full(n, length), Form.LIST)
        expected = trellis.run(task, sequences).table.astype(dtype)
        out = fenced(np.zeros_like(expected), edge)
        assert_allclose(
            trellis.run(task, sequences, outputs=Outputs(out)).table, expected, atol=1e-7
        )
