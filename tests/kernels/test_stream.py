"""A stream equals the filter, however its input is cut, on every route."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fasthmm as fh
from tests import oracle
from tests.kernels.test_hard_cases import POSSIBLE, mixed_batch, problem
from tests.support import assert_logs, assert_probabilities, solve_once

pytestmark = pytest.mark.usefixtures("route")


def cuts(rng, length, pieces):
    return [0, *np.sort(rng.integers(0, length + 1, pieces - 1)), length]


def assert_streams(rng, model, batch, answers, pieces=6):
    """Each stream is cut in its own places, and all are pickled on the way."""
    stream, edges = model.stream(len(batch)), [cuts(rng, len(x), pieces) for x in batch]
    for piece in range(pieces):
        spans = [slice(*own[piece : piece + 2]) for own in edges]
        filtered = stream.update([x[span] for x, span in zip(batch, spans)])
        expected = [answer.filter[span] for answer, span in zip(answers, spans)]
        assert_probabilities(np.concatenate(filtered), np.concatenate(expected))
        so_far = [a.log_alpha[s.stop - 1] if s.stop else [0.0] for a, s in zip(answers, spans)]
        assert_logs(stream.log_likelihood, [oracle.log_sum(row) for row in so_far])
        if piece == pieces // 2:
            stream = pickle.loads(pickle.dumps(stream))


@pytest.mark.parametrize("name", POSSIBLE)
def test_a_hard_case_alone(rng, name):
    (model, x), answer = problem(name), mixed_batch(name)[1][0]
    for edges in [cuts(rng, len(x), 4), [*range(0, len(x), len(x) // 60 + 1), len(x)]]:
        stream = model.stream()
        filtered = [stream.update(x[a:b]) for a, b in zip(edges, edges[1:])]
        assert_probabilities(np.concatenate(filtered), answer.filter)
        assert_logs(stream.log_likelihood, answer.log_likelihood)
    assert_probabilities(model.forecast(x, 1)[0], answer.filter[-1] @ model.transitions)


@pytest.mark.parametrize("name", POSSIBLE)
def test_a_hard_case_among_ordinary_streams(rng, name):
    assert_streams(rng, problem(name)[0], *mixed_batch(name))


@pytest.mark.parametrize("floor", [0.0, 1e-300, 1e-70, 1e-59, 1e-3])
@pytest.mark.parametrize("spread", [1, 100, 1000])
def test_hostile_streams(rng, floor, spread):
    """Transitions at the edge of counting as mixing, under evidence that swings by up to e^1000."""
    for k in (2, 5):
        transitions = np.triu(rng.uniform(0.1, 1, (k, k))) + floor
        model = fh.HMM(np.eye(k)[0], transitions / transitions.sum(axis=1, keepdims=True))
        batch = [rng.normal(0, spread, (length, k)) for length in [300, 0, 1, 90, 2, 35]]
        answers = [solve_once(model.start, model.transitions, x) for x in batch]
        assert_streams(rng, model, batch, answers)
        assert_streams(rng, model, batch[:1], answers[:1], pieces=40)


@pytest.mark.parametrize("by", ["id", ["site", "id"]])
def test_an_id_cannot_continue_the_stream_of_another(by):
    def table(ids, y):
        return fh.Sequences.from_table(pd.DataFrame({"site": 1, "id": ids, "y": y}), "y", by=by)

    model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Gaussian([0, 3], [1, 1]))
    stream = model.stream(2)
    stream.update([0.5, 2.0])
    stream.update(table(["a", "b"], [0.0, 3.0]))
    stream.update([[1.0], []])
    stream = pickle.loads(pickle.dumps(stream))
    for other in table(["b", "c"], [1.5, 1.5]), table(["a", "b"], [1.5, 1.5])[[1, 0]]:
        with pytest.raises(ValueError, match="stream 0 belongs to the id .*'a'.* has .*'b'"):
            stream.update(other)
    expected = [model.filter(y)[-1] for y in ([2, 3, 1.4], [0.5, 0, 1, 1.6])]
    assert_probabilities(stream.update(table(["b", "a"], [1.4, 1.6])), np.array(expected))
