"""Arguments are read by name and by index, and `data[index]` chooses sequences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.data.test_ambiguous_inputs import follow
from tests.data.test_bad_inputs import refused
from tests.data.test_tables import CLEAN, LENGTHS, MODEL, SHUFFLE, STATES, X

TABLE = CLEAN.assign(id=np.array(list("wxyz"))[CLEAN.id], z=STATES, c=np.cos(np.arange(100)))
SHUFFLED, AB = TABLE.iloc[SHUFFLE], ["a", "b"]
GROUPS = [part for _, part in TABLE.groupby("id")]


def long(table, **options):
    return fh.Sequences.from_table(table, AB, by="id", time="t", **options)


def counts(x, lengths=None, **options):
    return MODEL.statistics(x, lengths, **options).transitions


@pytest.mark.parametrize(
    ("x", "lengths", "labels"),
    [
        (long(SHUFFLED), None, TABLE.z),
        (long(TABLE), None, SHUFFLED[["z"]]),
        (TABLE[AB], LENGTHS, SHUFFLED.z),
        ([part[AB] for part in GROUPS], None, SHUFFLED.z),
        ([part[AB] for part in GROUPS], None, [part.z[::-1] for part in GROUPS]),
        (long(SHUFFLED.set_index(["id", "t"], drop=False)), None, TABLE.set_index(["id", "t"]).z),
        (TABLE[AB].set_axis(pd.date_range("2020", periods=100)), LENGTHS, TABLE.z),
        (TABLE[AB].set_axis(TABLE.t), LENGTHS, TABLE.z),
    ],
)
def test_labels_follow_their_index(x, lengths, labels):
    assert_allclose(counts(x, lengths, labels=labels), counts(X, LENGTHS, labels=STATES))


def test_labels_may_have_more_rows_or_fewer():
    assert_allclose(counts(GROUPS[2][AB], labels=TABLE.z), counts(X[31:81], labels=STATES[31:81]))
    some = np.where(TABLE.c > 0, STATES, -1)
    found = counts(long(SHUFFLED), labels=TABLE.z[TABLE.c > 0])
    assert_allclose(found, counts(X, LENGTHS, labels=some))


def test_an_index_that_cannot_be_paired_is_refused():
    for labels in TABLE.z.set_axis(TABLE.index + 1), TABLE.z.set_axis(TABLE.t):
        plain = follow(lambda: counts(TABLE[AB], labels=labels), "labels.to_numpy()", labels=labels)  # noqa: B023
        assert_array_equal(plain, STATES)
    with refused("is split into sequences", "not sorted by sequence and time"):
        counts(long(SHUFFLED), labels=[part.z.to_numpy() for part in GROUPS])


def test_covariates_and_regressors_follow_their_index():
    model = fh.HMM(
        [0.5, 0.5],
        fh.Logistic([[[0, 0], [-2, 1]], [[-1, -1], [0, 0]]]),
        fh.Regression([[0, 1], [3, -1]], [1, 1]),
    )
    right = model.log_likelihood(fh.Sequences(X[:, 0], None, TABLE.c.to_numpy(), X[:, 1]))
    assert model.log_likelihood(fh.Sequences(TABLE.a, None, SHUFFLED.c, SHUFFLED[["b"]])) == right


def test_weights_follow_the_ids():
    weights = pd.Series({"z": 4, "v": 9, "w": 1, "y": 3, "x": 2})
    right = counts(X, LENGTHS, weights=[1, 2, 3, 4])
    for given in weights, weights.to_dict():
        assert_allclose(counts(long(SHUFFLED), weights=given), right)
    with refused("weights", "id 'x'"):
        counts(long(SHUFFLED), weights=weights[:4])
    lists = pd.Series([part[AB].to_numpy() for part in GROUPS], list("wxyz"))
    labels = TABLE.groupby("id").z.agg(list)[::-1]
    assert_allclose(
        counts(lists, weights=weights, labels=labels),
        counts(X, LENGTHS, weights=[1, 2, 3, 4], labels=STATES),
    )


def test_a_cdf_reads_names_and_the_index(convert):
    ahead = MODEL.predictive(TABLE[AB])
    assert_allclose(ahead.cdf(convert(TABLE[["b", "c", "a"]])), ahead.cdf(X))
    assert_allclose(ahead.cdf(SHUFFLED), ahead.cdf(X))
    assert_allclose(ahead.cdf(pd.Series({"b": 4, "a": 1})), ahead.cdf([1, 4]))
    assert_allclose(ahead.quantile({"b": 0.9, "a": 0.2}), ahead.quantile(np.array([0.2, 0.9])))
    with refused("no column 'b'"):
        ahead.cdf(TABLE[["a", "c"]])


def test_the_emission_of_a_fitted_model_reads_names():
    emission = MODEL.fit(TABLE[AB]).model.emission
    assert_array_equal(emission.log_density(TABLE[["b", "c", "a"]]), emission.log_density(X))
    lines = fh.fit(fh.Sequences(TABLE[["a"]], regressors=TABLE[["b"]]), 1, fh.Regression)
    emission = lines.model.emission
    assert_array_equal(emission.log_density(TABLE[["b", "a"]]), emission.log_density(X))


def test_a_pair_of_x_and_lengths_is_not_two_sequences():
    model, x = fh.HMM([1], [[1]], fh.Poisson([2])), (np.arange(12), [5, 7])
    data = follow(lambda: model.log_likelihood(x), "fh.Sequences(*x)", x=x)
    assert_array_equal(model.log_likelihood(data), model.log_likelihood(*x))
    two = follow(lambda: fh.fit(x, 1, fh.Poisson), "[*x]", x=x)
    assert list(map(len, model.filter(two))) == [12, 2]


# Some of the sequences

INDEXES = [slice(1, 3), slice(None, None, -1), [3, 0, 0], [-1], np.arange(4) != 1, []]


@pytest.mark.parametrize("index", INDEXES)
def test_some_sequences_score_as_they_do_among_all(index):
    transitions = fh.Logistic([[[0, 0], [-2, 1]], [[-1, -1], [0, 0]]])
    model, c = fh.HMM(MODEL.start, transitions, MODEL.emission), TABLE.c.to_numpy()
    for data in (
        long(SHUFFLED, covariates="c"),
        fh.Sequences(X, LENGTHS, c),
        fh.Sequences([part[AB] for part in GROUPS], covariates=c),
        fh.Sequences(X.reshape(4, 25, 2), covariates=c[:25]),
    ):
        right = model.log_likelihood(data)[index]
        assert (len(data), len(data[index])) == (4, len(right))
        assert_allclose(model.log_likelihood(data[index]), right)
        assert model.log_likelihood(data[2]) == pytest.approx(model.log_likelihood(data)[2])


def test_some_sequences_of_a_table_keep_its_rows_ids_and_index():
    data, is_chosen = long(SHUFFLED), SHUFFLED.id.isin(["w", "z"])
    some = data[[3, 0]]
    assert some.ids.tolist() == ["z", "w"]
    assert_allclose(MODEL.posteriors(some), MODEL.posteriors(data)[is_chosen])
    assert_allclose(
        counts(some, labels=TABLE.z), counts(data, labels=TABLE.z, weights=[1, 0, 0, 1])
    )
    mask = pd.Series({"z": True, "y": False, "x": False, "w": False})
    assert data[mask].ids.tolist() == ["z"] and len(list(data)) == 4


@pytest.mark.parametrize("index", [4, [0, -5], [True, False], "w", 1.0, (0, 1), [[0]]])
def test_a_bad_index_is_refused(index):
    with pytest.raises((IndexError, TypeError), match="sequences"):
        long(TABLE)[index]


def test_rows_of_symbols_cannot_be_counted_without_a_model():
    x = np.zeros((5, 3), int)
    assert len(fh.Sequences(follow(lambda: len(fh.Sequences(x)), "np.expand_dims(x, 2)", x=x))) == 5
    assert len(fh.Sequences(X)) == 1
