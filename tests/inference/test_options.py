"""`labels=` and `strict=False` in inference, and the log-likelihoods of a stream's steps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fasthmm as fh
from tests import oracle

START, MATRIX = np.array([0.6, 0.4, 0]), np.array([[0.7, 0.3, 0], [0, 0.6, 0.4], [0.2, 0.1, 0.7]])
MEANS = np.array([0.0, 2, 5])


class Own(fh.Emission):
    parameters = {"means": fh.Parameter("K")}

    def log_density(self, x):
        return np.where(np.isnan(x), 0.0, stats.norm.logpdf(x, self.means))


NORMAL = fh.Gaussian(MEANS, np.ones(3))
EMISSIONS = pytest.mark.parametrize("emission", [NORMAL, Own(MEANS)])


def partly_labelled(model, lengths, rng):
    x, states = fh.HMM(model.start, model.transitions, NORMAL).sample(lengths, seed=0)
    return x, [np.where(rng.random(len(own)) < 0.2, own, -1) for own in states]


def masked(x, labels):
    """The log-densities, with -inf for the states that the labels rule out."""
    is_allowed = (labels[:, None] < 0) | (labels[:, None] == np.arange(3))
    return np.where(is_allowed, stats.norm.logpdf(x, MEANS), -np.inf)


@EMISSIONS
@pytest.mark.parametrize("lengths", [[1, 7, 40], [30] * 40, [3000]])
def test_labels_rule_out_the_other_states(rng, emission, lengths):
    model = fh.HMM(START, MATRIX, emission)
    x, labels = partly_labelled(model, lengths, rng)
    found = [method(x, labels=labels) for method in (model.log_likelihood, model.posteriors)]
    for own, known, total, gamma, path, best in zip(
        x, labels, *found, *model.viterbi(x, labels=labels)
    ):
        frames = masked(own, known)
        expected = oracle.solve(START, MATRIX, frames)
        assert_allclose(total, expected.log_likelihood)
        assert_allclose(gamma, expected.gamma, atol=1e-10)
        assert_allclose([best, oracle.path_score(START, MATRIX, frames, path)], expected[-1])


def test_labels_under_a_semi_markov_chain_and_after_a_fill_value(rng):
    chain = fh.SemiMarkov([[0, 1, 0], [0.5, 0, 0.5], [1, 0, 0]], [[0.2, 0.3, 0.4]] * 3)
    model = fh.HMM(START, chain, NORMAL)
    (x,), (labels,) = partly_labelled(model, [200], rng)
    alone, frames = fh.HMM(START, chain), masked(x, labels)
    assert_allclose(model.log_likelihood(x, labels=labels), alone.log_likelihood(frames))
    assert_array_equal(model.viterbi(x, labels=labels).path, alone.viterbi(frames).path)

    step = np.flatnonzero(labels == 0)[0]
    expected = model.posteriors(x, labels=labels)
    x[step] = 1e20
    assert_allclose(model.posteriors(x, labels=labels), expected, atol=1e-10)


def test_labels_may_be_names_in_the_rows_of_a_table():
    model = fh.HMM(START, MATRIX, NORMAL).reordered([0, 1, 2], ["low", "middle", "high"])
    table = pd.DataFrame({"day": [2, 0, 1], "y": [0.0, 0, 0], "known": ["high", None, None]})
    data = fh.Sequences.from_table(table, "y", time="day")
    assert model.viterbi(data, labels=table.known).path.tolist() == [2, 0, 1]


def test_labels_that_allow_no_path():
    model, options = fh.HMM(START, MATRIX, NORMAL), {"labels": [0, 2]}
    assert model.log_likelihood([0.0, 5.0], **options) == -np.inf
    with pytest.raises(fh.ImpossibleSequenceError):
        model.viterbi([0.0, 5.0], **options)
    assert model.viterbi([0.0, 5.0], strict=False, **options).path.tolist() == [-1, -1]


def test_inference_on_batches_takes_no_labels():
    model, x = fh.HMM(START, MATRIX, NORMAL), np.array([0.0, 2.0])
    data = fh.Batches([{"x": x, "labels": [0, 0]}])
    assert_allclose(model.log_likelihood(data), model.log_likelihood(x))
    with pytest.raises(ValueError, match="one batch at a time"):
        model.log_likelihood(data, labels=[0, 0])


class Symbols(fh.Emission):
    n_states = 2

    def log_density(self, x):
        return np.where(x == [0, 1], 0.0, -np.inf)


@pytest.mark.parametrize("emission", [fh.Categorical(np.eye(2)), Symbols()])
@pytest.mark.parametrize("repeats", [1, 30])
def test_without_strict_an_impossible_sequence_costs_the_others_nothing(emission, repeats):
    model = fh.HMM([1, 0], [[0.5, 0.5], [0, 1]], emission)
    x = [np.array(own) for own in ([0, 1, 1], [0, 1, 0, 1], [0], [1])] * repeats
    (paths, best), gammas = model.viterbi(x, strict=False), model.posteriors(x, strict=False)
    assert [own.tolist() for own in paths] == [[0, 1, 1], [-1] * 4, [0], [-1]] * repeats
    assert_allclose(np.exp(best), [0.5, 0, 1, 0] * repeats)
    for path, gamma in zip(paths, gammas):
        assert_allclose(gamma, np.eye(2)[path] if path[0] >= 0 else np.full(gamma.shape, np.nan))
    with pytest.raises(fh.ImpossibleSequenceError):
        model.posteriors(x)


def test_without_strict_a_path_needs_a_sign():
    model, x = fh.HMM([1, 0], np.eye(2), fh.Categorical(np.eye(2))), [[0, 0], [0, 1]]
    out = np.empty((2, 2), np.int8)
    model.viterbi(np.array(x), strict=False, out=out)
    assert out.tolist() == [[0, 0], [-1, -1]]
    with pytest.raises(TypeError, match="may be -1"):
        model.viterbi(np.array(x), strict=False, out=out.astype(np.uint8))


def test_absent_steps_add_up_with_an_end():
    model = fh.HMM(START, 0.9 * MATRIX, NORMAL, [0.1] * 3)
    table = pd.DataFrame({"id": [1, 0, 0, 1, 0], "t": [4, 0, 7, 1, 3], "y": [2.0, 0, 5, 1, 2]})
    data = fh.Sequences.from_table(table, "y", by="id", time="t", every=1)
    totals = np.bincount(table.id, model.step_log_likelihoods(data))
    assert_allclose(totals, model.log_likelihood(data))


@EMISSIONS
@pytest.mark.parametrize("matrix", [MATRIX, 0.7 * MATRIX + 0.1])
def test_a_stream_has_the_log_likelihoods_of_its_last_update(emission, matrix):
    model = fh.HMM(START, matrix, emission)
    x = fh.HMM(START, matrix, NORMAL).sample(30, seed=0).observations.ravel()
    x[[4, 17]], x[9] = np.nan, 1e20
    expected, stream = model.step_log_likelihoods(x), model.stream()
    with pytest.raises(ValueError, match="no update"):
        _ = stream.step_log_likelihoods
    for at in [0, slice(1, 6), 6, 7, slice(8, 12), *range(12, 20), slice(20, 30)]:
        stream.update(buffer := x[at].copy())
        buffer *= 0
        with pytest.raises(ValueError):
            stream.update(np.inf)
        assert np.shape(stream.step_log_likelihoods) == np.shape(expected[at])
        assert_allclose(stream.step_log_likelihoods, expected[at], atol=1e-12)


def test_several_streams_have_the_log_likelihoods_of_their_last_update():
    model = fh.HMM(START, MATRIX, fh.Regression([[0, 0.5], [2, 0.1], [5, -0.3]], [1, 1, 1], lags=1))
    x = model.sample([6, 6], seed=0).observations
    expected, streams = model.step_log_likelihoods(x), model.stream(2)
    streams.update([x[0][:4], x[1][:0]])
    streams.update([x[0][4:], x[1]])
    assert_allclose(np.concatenate(streams.step_log_likelihoods), [*expected[0][4:], *expected[1]])
