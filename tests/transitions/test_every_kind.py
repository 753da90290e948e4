"""What does not depend on the kind of transitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fasthmm as fh
from fasthmm.data.reading import as_packed
from fasthmm.inference.forecasting import predicted_states
from fasthmm.model import core_of
from tests.support import assert_logs, assert_probabilities

STICKY, EMISSION = np.array([[0.9, 0.1], [0.2, 0.8]]), fh.Gaussian([0, 3], [1, 1])


class Own(fh.Transitions):
    n_states = 2

    def matrices(self, covariates):
        return np.tile(STICKY, (len(covariates), 1, 1))


KINDS = {
    "matrix": STICKY,
    "sparse": sparse.csr_array(STICKY),
    "logistic": fh.Logistic([[[0, 0], [-2, 1]], [[-2, -1], [0, 0]]]),
    "stay_or_jump": fh.StayOrJump([0.2, 0.5], [0.4, 0.6]),
    "semi_markov": fh.SemiMarkov([[0, 1], [1, 0]], [[0.1, 0.5, 0.2], [0.3, 0.3, 0.3]]),
    "own": Own(),
}
X, GAPS = np.random.default_rng(0).uniform(0, 3, (2, 3, 20, 1))


@pytest.fixture(params=KINDS)
def model(request):
    return fh.HMM([0.3, 0.7], KINDS[request.param], EMISSION)


def test_results_are_written_into_a_given_array(model, tmp_path):
    data = fh.Sequences(X, covariates=GAPS)
    path = np.lib.format.open_memmap(tmp_path / "path.npy", "w+", np.uint8, (3, 20))
    assert model.viterbi(data, out=path).path is path
    assert_array_equal(path, model.viterbi(data).path)
    rows = np.empty((60, 2), np.float32)
    parts = model.posteriors(fh.Sequences(list(X), covariates=list(GAPS)), out=rows)
    assert_allclose(parts, model.posteriors(data), atol=1e-6)
    assert np.shares_memory(parts[1], rows)


def test_a_given_array_is_in_the_tables_order(rng):
    table = pd.DataFrame({"id": np.arange(60) // 20, "t": np.arange(60), "y": X.ravel()})
    data = fh.Sequences.from_table(table.iloc[rng.permutation(60)], "y", by="id", time="t")
    model = fh.HMM([0.3, 0.7], STICKY, EMISSION)
    assert_array_equal(model.posteriors(data, out=np.empty((60, 2))), model.posteriors(data))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ([0] * 20, "must be an array"),
        (np.empty(20), "integer dtype that can hold state 1"),
        (np.empty(19, int), r"shape \(20,\)"),
        (np.empty(40, int)[::2], "C-ordered"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(out, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fh.HMM([0.3, 0.7], STICKY, EMISSION).viterbi(X[0], out=out)


def test_predicted_states_are_the_filter_of_a_missing_step(model):
    core = core_of(model)
    data = as_packed(fh.Sequences(X, covariates=GAPS), None, core.schema)
    predicted = predicted_states(core, data).reshape(3, 20, 2)
    for step in 0, 1, 13:
        hidden = np.where(np.arange(20)[:, None] == step, np.nan, X)
        filtered = model.filter(fh.Sequences(hidden, covariates=GAPS))
        assert_probabilities(predicted[:, step], filtered[:, step])


@pytest.mark.parametrize("name", [name for name in KINDS if name != "own"])
@pytest.mark.filterwarnings("ignore:x has covariates")
def test_batches_give_the_fit_of_all_the_data(name):
    model = fh.HMM([0.3, 0.7], KINDS[name], EMISSION)
    batches = fh.Batches([fh.Sequences(x, covariates=gaps) for x, gaps in zip(X, GAPS)])
    apart, together = (
        model.fit(data, max_iter=4, tol=None, pseudocount=0.5).history
        for data in (batches, fh.Sequences(X, covariates=GAPS))
    )
    assert_logs(apart, together)


def test_a_fill_value_in_one_part_swallows_no_part_of_the_users():
    class Shifted(fh.Emission):
        n_states = 2

        def log_density(self, x):
            return -0.5 * (x - [0, 3]) ** 2

    even = fh.Gaussian([0, 0], [1, 1])
    model = fh.HMM([0.3, 0.7], STICKY, fh.Independent(even, Shifted()))
    x = np.column_stack([np.where(np.arange(20) == 7, 1e20, 0), X[0]])
    assert_probabilities(model.posteriors(x), fh.HMM([0.3, 0.7], STICKY, EMISSION).posteriors(X[0]))


def test_a_stream_reads_a_row_by_its_names():
    table = pd.DataFrame({"a": X[0, :, 0], "b": 5 * X[1, :, 0]})
    model = fh.fit(table, 2, fh.Gaussian, seed=0, restarts=1).model
    for row in table[["b", "a"]].iloc[0], {"note": "x", **table.iloc[0]}:
        assert_probabilities(model.stream().update(row), model.filter(table)[0])


def test_matrices_that_would_be_ignored_are_refused():
    class Changed(fh.StayOrJump):
        matrices = Own.matrices

    with pytest.raises(TypeError, match="would never be called"):
        fh.HMM([0.3, 0.7], Changed(1.0, [0.5, 0.5]))
