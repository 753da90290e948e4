"""A shuffled long table gives the results of plain arrays, through every part of the library."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.data.test_bad_inputs import refused
from tests.data.test_tables import CLEAN, LENGTHS, MODEL, SHUFFLE, STATES, X

QUICK = {"seed": 0, "restarts": 2, "max_iter": 3, "tol": None}
DEPTH = np.random.default_rng(1).normal(size=(100, 2))
WORDS = np.array(["lo", "mid", "hi"])[np.digitize(X[:, 0], [0, 2])]
TABLE = CLEAN.assign(c=DEPTH[:, 0], d=DEPTH[:, 1], word=WORDS, state=np.take(["u", "v"], STATES))
TABLE = TABLE.iloc[SHUFFLE]


def sequences(columns=("a", "b"), table=TABLE, **options):
    return fh.Sequences.from_table(table, columns, by="id", time="t", **options)


def halves(columns=("a", "b"), **options):
    return [sequences(columns, part, **options) for _, part in TABLE.groupby(TABLE.id // 2)]


@pytest.fixture(params=["files", "dask"])
def batches(request):
    if request.param == "files":
        return fh.Batches
    dask = pytest.importorskip("dask")
    adapter = pytest.importorskip("fasthmm.dask")
    return lambda parts: adapter.Batches([dask.delayed(part, traverse=False) for part in parts])


@pytest.mark.parametrize("method", ["filter", "log_alpha", "log_beta", "residuals"])
def test_results_for_each_step_are_in_the_tables_order(method):
    ours, theirs = getattr(MODEL, method)(sequences()), getattr(MODEL, method)(X, lengths=LENGTHS)
    assert_allclose(ours, theirs[SHUFFLE])


def test_paths_are_in_the_tables_order():
    ours, theirs = (
        MODEL.sample_paths(sequences(), 3, 0),
        MODEL.sample_paths(X, 3, 0, lengths=LENGTHS),
    )
    assert_array_equal(ours, theirs[:, SHUFFLE])
    ours, theirs = MODEL.best_paths(sequences(), 2), MODEL.best_paths(X, 2, lengths=LENGTHS)
    assert_array_equal(ours[0], theirs[0][:, SHUFFLE])
    assert_array_equal(MODEL.segments(sequences()), MODEL.segments(X, LENGTHS))


def test_results_are_written_in_the_tables_order():
    path, posteriors = np.empty(100, np.uint8), np.empty((100, 2), np.float32)
    MODEL.viterbi(sequences(), out=path), MODEL.posteriors(sequences(), out=posteriors)
    assert_array_equal(path, MODEL.viterbi(X, LENGTHS).path[SHUFFLE])
    assert_allclose(posteriors, MODEL.posteriors(X, LENGTHS)[SHUFFLE], atol=1e-6)


def test_a_fitted_model_reads_tables_by_name(tmp_path):
    fit = fh.fit(sequences(), 2, fh.Gaussian, **QUICK)
    assert_allclose(fit.history, fh.fit(X, 2, fh.Gaussian, lengths=LENGTHS, **QUICK).history)
    fit.model.save(tmp_path / "model.npz")
    refit = MODEL.fit(sequences(), max_iter=1, tol=None).model
    for model in fit.model, fh.load(tmp_path / "model.npz"), refit:
        assert model.columns == ("a", "b")
        assert_array_equal(model.filter(CLEAN[["b", "t", "a"]]), model.filter(X))
        assert_array_equal(model.filter(sequences(["b", "a"])), model.filter(sequences()))
        stream = model.stream()
        assert_allclose(stream.update(CLEAN[["b", "a"]][:5]), model.filter(X[:5]))
        assert_allclose(stream.update(CLEAN[["b", "a"]].iloc[5]), model.filter(X[:6])[5])


def test_streams_take_a_long_table():
    assert_allclose(MODEL.stream(4).update(sequences()), MODEL.filter(X, LENGTHS)[SHUFFLE])


def test_text_symbols_and_labels(batches):
    families, columns = [fh.Categorical, fh.Gaussian], ["word", "b"]
    model = fh.fit(sequences(columns), 2, families, labels=TABLE.state, **QUICK).model
    assert model.names == ("u", "v")
    shares = pd.crosstab(TABLE.state, TABLE.word, normalize="index")
    assert_allclose(model.emission.emissions[0].probs, shares)
    parts = [part for _, part in TABLE.groupby(TABLE.id // 2)]
    data = batches([{"x": sequences(columns, part), "labels": part.state} for part in parts])
    again = fh.fit(data, 2, families, **QUICK).model
    assert_allclose(
        again.log_likelihood(sequences(columns)), model.log_likelihood(sequences(columns))
    )


def test_a_stream_takes_text():
    model = fh.fit(list(WORDS), 2, fh.Categorical, **QUICK).model
    stream = model.stream()
    assert_allclose([stream.update(word) for word in ["hi", None]], model.filter(["hi", None]))


def test_covariates_are_read_by_name(batches, tmp_path):
    fit = fh.fit(sequences(covariates=["c", "d"]), 2, fh.Gaussian, **QUICK)
    plain = fh.Sequences(X, LENGTHS, covariates=DEPTH)
    assert_allclose(fit.history, fh.fit(plain, 2, fh.Gaussian, **QUICK).history)
    again = fh.fit(batches(halves(covariates=["c", "d"])), 2, fh.Gaussian, **QUICK)
    assert_allclose(again.history, fit.history, rtol=1e-6)
    fit.model.save(tmp_path / "model.npz")
    swapped = fh.load(tmp_path / "model.npz").log_likelihood(sequences(covariates=["d", "c"]))
    assert_allclose(swapped, fit.model.log_likelihood(plain))


def test_the_covariates_of_a_first_step_play_no_part():
    gappy = np.where(CLEAN.t.to_numpy()[:, None] == 0, np.nan, DEPTH)
    ours, theirs = (
        fh.fit(fh.Sequences(X, LENGTHS, covariates), 2, fh.Gaussian, **QUICK)
        for covariates in (gappy, DEPTH)
    )
    assert_allclose(ours.history, theirs.history)
    stream = ours.model.stream()
    stream.update(fh.Sequences(X[:5], covariates=gappy[:5]))
    with refused("covariates"):
        stream.update(fh.Sequences(X[:5], covariates=gappy[:5]))


def test_regressors_are_read_by_name(batches):
    fit = fh.fit(batches(halves("a", regressors=["c", "d"])), 2, fh.Regression, **QUICK)
    plain = fh.Sequences(X[:, 0], LENGTHS, regressors=DEPTH)
    assert_allclose(fit.history, fh.fit(plain, 2, fh.Regression, **QUICK).history, rtol=1e-6)
    tables = TABLE[["c", "d"]], TABLE[["d", "c"]]
    assert_allclose(*(fit.model.sample(len(TABLE), 0, regressors=t).observations for t in tables))
    swapped = fit.model.log_likelihood(sequences("a", regressors=["d", "c"]))
    assert_allclose(swapped, fit.model.log_likelihood(plain))


def test_a_bag_of_tables_with_covariates():
    bags, adapter = pytest.importorskip("dask.bag"), pytest.importorskip("fasthmm.dask")
    model = fh.fit(sequences(covariates=["c", "d"]), 2, fh.Gaussian, **QUICK).model
    parts = [part.sort_values("t") for _, part in TABLE.groupby("id")]
    items = [{"x": part[["b", "a"]], "covariates": part[["d", "c"]]} for part in parts]
    scores = model.log_likelihood(adapter.Batches(bags.from_sequence(items, npartitions=2)))
    assert_allclose(scores.compute(), model.log_likelihood(fh.Sequences(X, LENGTHS, DEPTH)))


def test_a_model_that_is_built_from_fitted_parts_reads_columns_by_name():
    fitted = fh.fit(CLEAN[["a", "b"]], 2, fh.Gaussian, **QUICK).model
    rebuilt = fh.HMM(fitted.start, fitted.transitions, fitted.emission)
    assert rebuilt.log_likelihood(CLEAN[["b", "a"]]) == fitted.log_likelihood(CLEAN[["a", "b"]])
    assert rebuilt.fit(CLEAN[["b", "a"]], max_iter=1, tol=None).model.columns == ("a", "b")
