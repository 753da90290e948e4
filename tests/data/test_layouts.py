"""Data in the layouts that people use gives the results of clean data, or an error with a cure."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.stats import norm

import fasthmm as fh
from tests.data.test_ambiguous_inputs import follow
from tests.data.test_bad_inputs import refused

S = fh.Sequences
A = np.array([[0.9, 0.1], [0.2, 0.8]])
MODEL = fh.HMM([0.5, 0.5], A, fh.Gaussian([0, 3], [1, 1]))
LINE = fh.HMM([1], [[1]], fh.Regression([[0, 2]], [1]))

DAYS = pd.date_range("2024-01-01", periods=3)
Y, Z = np.array([[0.1, 2.3, 9], [-1, 1.5, 11]]), np.array([0.0, 1, 5])
ON_LINE = norm.logpdf(Y, 2 * Z).sum(1)
BY_ID = pd.DataFrame({"id": list("aaabbb"), "t": [*DAYS] * 2, "y": Y.ravel(), "z": [*Z] * 2})
BY_DATE = BY_ID.sort_values(["t", "id"], ignore_index=True)
NEWEST_FIRST = BY_ID.iloc[[2, 1, 0, 5, 4, 3]]
B_FIRST = BY_ID.iloc[[3, 4, 5, 0, 1, 2]]


def long(table, **options):
    return S.from_table(table, "y", by="id", time="t", **options)


def forward(y, matrices):
    """The log-likelihood of MODEL's start and emissions, with a matrix for each gap."""
    alpha = 0.5 * norm.pdf(y[0], [0, 3])
    for value, matrix in zip(y[1:], matrices, strict=True):
        alpha = alpha @ matrix * norm.pdf(value, [0, 3])
    return np.log(alpha.sum())


# Arguments that are laid out by sequence


@pytest.mark.parametrize("table", [BY_ID, BY_DATE])
def test_a_panel_takes_arguments_by_sequence(convert, table):
    data, labels = long(convert(table)), np.array([[0, 0, 0], [1, 1, 0]])
    for given in labels, labels.tolist(), list(labels):
        assert_allclose(MODEL.statistics(data, labels=given).transitions, [[2, 0], [1, 1]])
    own = np.array([Z, Z + 1])
    for given in own, own[:, :, None], list(own):
        found = LINE.log_likelihood(S(data, regressors=given))
        assert_allclose(found, norm.logpdf(Y, 2 * own).sum(1))
    ahead = fh.HMM([1], [[1]], fh.Gaussian([0], [1])).predictive(data)
    assert_allclose(ahead.cdf(Y), norm.cdf(table[["y"]]))


@pytest.mark.parametrize("table", [BY_ID, BY_DATE, B_FIRST])
def test_a_panel_shares_an_array(table):
    for given in Z, Z[:, None], pd.Series(Z), pd.DataFrame({"z": Z}), table.z[table.id == "b"]:
        assert_allclose(LINE.log_likelihood(S(long(table), regressors=given)), ON_LINE)


def test_labels_by_sequence_skip_the_absent_steps():
    data = long(BY_DATE.assign(t=[0, 0, 1, 1, 3, 3]), every=1)
    found = MODEL.posteriors(data, labels=[[0, 0, 1], [1, 1, 0]])
    assert_allclose(found[:, 1], [0, 1, 0, 1, 1, 0])


def test_times_by_sequence():
    rates = np.array([[-1, 1], [2, -2.0]])
    model = fh.HMM([0.5, 0.5], fh.ContinuousTime([[0, 1], [2, 0]]), MODEL.emission)
    data = S(S.from_table(BY_DATE, "y", by="id"), times=np.array([[0, 1, 3], [5, 8, 9]]))
    right = [forward(y, [expm(rates * g) for g in gaps]) for y, gaps in zip(Y, [(1, 2), (3, 1)])]
    assert_allclose(model.log_likelihood(data), right)


def test_two_possible_orders_are_refused():
    for table, given in [(NEWEST_FIRST, Z), (NEWEST_FIRST, [Z, Z]), (B_FIRST, np.array([Z, Z]))]:
        with refused("regressors", "not sorted by", "order of the table's rows"):
            LINE.log_likelihood(S(long(table), regressors=given))
        assert_allclose(LINE.log_likelihood(S(long(table), regressors=table.z.to_numpy())), ON_LINE)


def test_a_column_for_sequences_of_one_step_is_in_the_order_of_the_rows():
    table = BY_ID.iloc[[4, 0]]
    found = LINE.log_likelihood(S(long(table), regressors=table[["z"]].to_numpy()))
    assert_allclose(found, norm.logpdf([0.1, 1.5], [0, 2]))


# Pandas arguments that the sequences share, or that are split into sequences


@pytest.mark.parametrize(
    "data",
    [
        S([pd.Series(y, DAYS) for y in Y]),
        S([pd.Series(y, DAYS)[::-1] for y in Y]),
        S(BY_ID.set_index("t").y, [3, 3]),
        S(BY_ID.set_index(["id", "t"])[["y"]], [3, 3]),
        S(BY_ID.set_index("id").set_index(DAYS.append(DAYS), append=True).swaplevel().y, [3, 3]),
        long(NEWEST_FIRST.set_index("t", drop=False)),
        long(BY_DATE),
    ],
)
def test_shared_rows_follow_their_index(data):
    for z in pd.Series(Z, DAYS), pd.Series(Z, DAYS)[::-1], pd.DataFrame({"z": Z}, DAYS)[::-1]:
        assert_allclose(LINE.log_likelihood(S(data, regressors=z)), ON_LINE)


def test_shared_rows_are_not_looked_up_by_id():
    data = S(pd.Series(Y.ravel(), [0, 0, 0, 1, 1, 1]), [3, 3], regressors=pd.Series(Z))
    assert_allclose(LINE.log_likelihood(data), ON_LINE)


def test_shared_rows_must_cover_every_sequence():
    later = DAYS + pd.Timedelta("1D")
    x = [pd.Series(Y[0], DAYS), pd.Series(Y[1], later)]
    z = pd.Series([0, 1, 5, 7, 8], pd.date_range("2024-01-01", periods=5))
    right = norm.logpdf(Y, [[0, 2, 10], [2, 10, 14]]).sum(1)
    assert_allclose(LINE.log_likelihood(S(x, regressors=z)), right)
    plain = follow(
        lambda: LINE.log_likelihood(S(x, regressors=z[:3])),
        "regressors.to_numpy()",
        regressors=z[:3],
    )
    for given in plain, pd.Series(Z), pd.Series(Z, ["mon", "tue", "wed"]):
        assert_allclose(LINE.log_likelihood(S(x, regressors=given)), ON_LINE)


def test_parts_are_not_matched_against_their_index():
    table = BY_ID.assign(z=[*Z, *Z + 1])
    right = norm.logpdf(Y, [2 * Z, 2 * Z + 2]).sum(1)
    parts = [table.z[:3][::-1], table.z[3:][::-1]]
    whole = follow(
        lambda: LINE.log_likelihood(S(long(table), regressors=parts)),
        "pandas.concat(regressors)",
        pandas=pd,
        regressors=parts,
    )
    lists = table.groupby("id").z.agg(list)[::-1]
    for given in whole, lists, [table.z[:3], table.z[3:]], [pd.Series(Z), pd.Series(Z + 1)]:
        assert_allclose(LINE.log_likelihood(S(long(table), regressors=given)), right)


# The times and the inputs that a table holds

GAPPY = BY_ID.assign(t=[*pd.to_datetime([0, 1, 9], unit="D")] * 2)
WITH_GAPS = [forward(y, [A, np.linalg.matrix_power(A, 8)]) for y in Y]


@pytest.fixture(scope="module")
def daily():
    return MODEL.fit(long(GAPPY, every=1), max_iter=0, tol=None).model


def test_a_selection_keeps_the_times_and_inputs_of_its_tables(convert, daily):
    line = LINE.fit(long(GAPPY, regressors="z", every="row"), max_iter=0, tol=None).model
    for data in S(convert(GAPPY), [3, 3]), S([convert(GAPPY[:3]), convert(GAPPY[3:])]):
        assert len(data) == 2
        for model, right in (daily, WITH_GAPS), (line, ON_LINE):
            assert_allclose(model.log_likelihood(data[:]), right)
            assert_allclose(model.log_likelihood(data[[1, 1, 0]][1:]), right[::-1])
            assert_allclose(model.log_likelihood(pickle.loads(pickle.dumps(data[1]))), right[1])
            assert model.log_likelihood(data[[]]).shape == (0,)


def test_the_times_may_be_the_index(daily):
    indexed = GAPPY.set_index("t")
    for data in (
        S(indexed, [3, 3]),
        S(indexed.y.rename_axis(None), [3, 3]),
        S([indexed.y[:3], indexed.y[3:]]),
        S(GAPPY.set_index(["t", "id"]), [3, 3]),
        S.from_table(indexed.sort_index(), "y", by="id"),
    ):
        assert_allclose(daily.log_likelihood(data), WITH_GAPS)
        assert_allclose(daily.log_likelihood(data[::-1]), WITH_GAPS[::-1])


def test_times_are_not_ignored_silently(daily):
    for data in S.from_table(GAPPY, "y", by="id"), S.from_table(GAPPY, "y", by="id")[:]:
        with refused("time='t'", 'every="row"'):
            daily.log_likelihood(data)
    by_row = [forward(y, [A, A]) for y in Y]
    with pytest.warns(UserWarning, match="no column 't'"):
        assert_allclose(daily.log_likelihood(GAPPY.rename(columns={"t": "day"}), [3, 3]), by_row)
    with warnings.catch_warnings(action="error"):
        assert_allclose(daily.log_likelihood(S.from_table(GAPPY, "y", "id", every="row")), by_row)
        assert_allclose(daily.log_likelihood(S.from_table(GAPPY[["id", "y"]], "y", "id")), by_row)
        assert_allclose(daily.log_likelihood(GAPPY[["y"]], [3, 3]), by_row)


@pytest.mark.parametrize("index", [DAYS.tz_localize("CET"), DAYS.to_period("D")])
def test_times_as_a_list_of_indexes(index):
    model = fh.HMM([0.5, 0.5], fh.ContinuousTime([[0, 1], [2, 0]]), MODEL.emission)
    right = [forward(y, [expm(np.array([[-1, 1], [2, -2.0]]))] * 2) for y in Y]
    assert_allclose(model.log_likelihood(S(list(Y), times=[index, index])), right)


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-01T00:00:00Z", "2024-01-01T01:00:00.000Z", "2024-01-01T09:00Z"],
        ["2024-10-27 02:30:00+02:00", "2024-10-27 02:30:00+01:00", "2024-10-27 09:30:00 UTC"],
        [b"2024-01-01T05:30+0530", b"2023-12-31T21:30-03:30", b"2024-01-01T10:00+01"],
    ],
)
def test_text_times_with_a_time_zone(convert, times):
    data = long(convert(BY_ID.assign(t=times * 2)[::-1]), every=pd.Timedelta("1h"))
    assert_allclose(MODEL.log_likelihood(data), WITH_GAPS)


def test_text_times_with_and_without_a_time_zone_are_refused():
    with refused("time zone"):
        long(BY_ID.assign(t=["2024-01-01T00:00Z", "2024-01-01T01:00", "2024-01-01T02:00"] * 2))


# Columns


@pytest.mark.parametrize("spell", [lambda n: n + 0.5, int, str])
def test_a_stray_word_does_not_make_a_factor(spell):
    z = pd.Series([*map(spell, range(30)), "n/a"], dtype=object)
    table = pd.DataFrame({"y": 2.0 * np.arange(31), "z": z})

    def read(column):
        return S.from_table(table.assign(z=column), "y", regressors="z")

    cure = 'pandas.to_numeric(column, errors="coerce")'
    parsed = follow(lambda: read(z), cure, pandas=pd, column=z)
    assert_allclose(LINE.log_likelihood(read(parsed)), 30 * norm.logpdf(2 * float(z[0])))
    with refused("'z'", "'n/a'"):
        read(z)
    read(follow(lambda: read(z), '"level " + column.astype(str)', column=z))


def test_the_ids_cannot_be_changed():
    data = long(BY_ID)
    for own in data, data[::-1], pickle.loads(pickle.dumps(data, 4)):
        with pytest.raises(ValueError, match="read-only"):
            own.ids[0] = "c"


def test_symbols_that_are_intervals_can_be_saved(tmp_path):
    x = pd.cut(pd.Series([1, 2, 2, 3]), [0, 1, 2, 3])
    path, checkpoint = tmp_path / "model.npz", tmp_path / "fit.npz"
    for _ in range(2):
        fh.fit(x, 1, fh.Categorical, checkpoint=checkpoint).model.save(path)
        model = fh.load(path)
        assert model.emission.symbols == ("(0, 1]", "(1, 2]", "(2, 3]")
        for given in x, list(x):
            assert_allclose(model.log_likelihood(given), np.log(1 / 64))


AB = pd.DataFrame({"a": [0.0, 1, 5], "b": [10.0, 14, 12]})
CD = AB.set_axis(["c", "d"], axis=1) + 1


@pytest.fixture(scope="module")
def named():
    return fh.fit(AB, 1, fh.Gaussian).model


def test_a_fit_takes_the_names_of_a_table_that_is_read_by_position(convert, named):
    table, swapped = convert(CD), convert(CD[["d", "c"]])
    for x in table, S.from_table(table, ["c", "d"]), [table, swapped], fh.Batches([table, swapped]):
        for model in named.fit(x).model, named.fit_each(x)[-1].model:
            assert model.columns == ("c", "d")
            assert_allclose(model.emission.means, [[3, 13]])
    assert named.fit(CD.to_numpy()).model.columns == ("a", "b")


def test_the_models_names_still_select_columns_beside_other_names(named):
    for x in [CD, AB[["b", "a"]]], fh.Batches([CD, AB[["b", "a"]]]):
        model = named.fit(x).model
        assert model.columns == ("a", "b")
        assert_allclose(model.emission.means, [[2.5, 12.5]])
        last = named.fit_each(x)[-1].model
        assert_allclose(last.emission.means, [AB[list(last.columns)].mean()])
    ahead, right = named.predictive(CD), norm.cdf(CD, AB.mean(), AB.std(ddof=0))
    for values in CD[["d", "c"]], AB[["b", "a"]] + 1:
        assert_allclose(ahead.cdf(values), right, rtol=1e-5)


def test_a_fit_takes_the_names_of_regressors_that_are_read_by_position():
    first = LINE.fit(long(BY_ID, regressors="z")).model
    table = BY_ID.rename(columns={"z": "w"})
    model = first.fit(long(table, regressors="w")).model
    assert_allclose(model.log_likelihood(table.assign(z=0)), first.log_likelihood(BY_ID))


def test_batches_are_read_in_the_first_order_of_their_names(rng):
    model = fh.HMM([1], [[1]], fh.Gaussian([[0, 9]], [[1, 1]]))
    table = pd.DataFrame(rng.normal([0, 9], size=(6, 2)), columns=["p", "q"])
    found = model.log_likelihood(fh.Batches([table, table[["q", "p"]]]))
    assert_allclose(found, [norm.logpdf(table, [0, 9]).sum()] * 2)


def test_shared_regressors_for_other_dates_are_refused():
    z = pd.Series(Z, DAYS)
    assert_allclose(LINE.log_likelihood(S(long(BY_ID), regressors=z)), ON_LINE)
    with refused("index of regressors does not match"):
        LINE.log_likelihood(S(long(BY_ID), regressors=z.shift(1, freq="D")))
