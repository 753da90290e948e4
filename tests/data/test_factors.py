"""Categorical columns: factors among covariates and regressors, symbols, and ids."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.data.test_bad_inputs import refused

from_table = fh.Sequences.from_table

N = 600
RNG = np.random.default_rng(0)
SITES, DEPTH = RNG.integers(3, size=N), RNG.normal(size=N)
INDICATORS = np.c_[SITES == 1, SITES == 2, DEPTH]
TRUTH = fh.HMM(
    [0.5, 0.5],
    fh.Logistic([[[0, 0, 0, 0], [-2, 1, -1, 0.5]], [[-1, -1, 0.5, 0], [0, 0, 0, 0]]]),
    fh.Gaussian([0, 4], [1, 1]),
)
Y = TRUTH.sample(N, seed=0, covariates=INDICATORS).observations[:, 0]
BY_HAND = fh.Sequences(Y, covariates=INDICATORS)
NAMES = np.array(["east", "north", "west"])
TABLE = pd.DataFrame({"y": Y, "site": NAMES[SITES], "depth": DEPTH})
FACTORS = {
    "text": NAMES[SITES],
    "numbers": pd.Categorical(np.array([7, 115, 363])[SITES]),
    "ordered": pd.Categorical.from_codes(SITES, ["low", "mid", "high"], ordered=True),
    "unused levels": pd.Categorical.from_codes(2 * SITES + 1, [0, 9, 1, 8, 2, 7]),
}


def with_factor(table, argument="covariates"):
    return from_table(table, "y", **{argument: ["site", "depth"]})


def quick_fit(data):
    return fh.fit(data, 2, fh.Gaussian, seed=0, restarts=2)


@pytest.fixture(scope="module")
def model():
    return quick_fit(with_factor(TABLE)).model


@pytest.mark.parametrize("kind", FACTORS)
def test_a_factor_among_regressors_gives_least_squares_on_its_indicators(convert, kind):
    table = convert(TABLE.assign(site=FACTORS[kind]))
    if "polars" in str(type(table)) and kind != "text":
        polars = pytest.importorskip("polars")
        levels = FACTORS[kind].categories.astype(str)
        site = polars.Series(list(map(str, FACTORS[kind])), dtype=polars.Enum(list(levels)))
        table = table.with_columns(site=site)
    fit = fh.fit(with_factor(table, "regressors"), 1, fh.Regression)
    right = np.linalg.lstsq(np.c_[np.ones(N), INDICATORS], Y, rcond=None)[0]
    assert_allclose(fit.model.emission.coefficients.ravel(), right)
    assert fit.n_parameters == 5 and fit.model.log_likelihood(table) == pytest.approx(
        fit.log_likelihood
    )


def test_a_factor_among_covariates_is_its_indicators(model):
    assert_allclose(
        model.transitions.coefficients, quick_fit(BY_HAND).model.transitions.coefficients
    )
    for data in with_factor(TABLE), fh.Sequences(Y, covariates=TABLE[["site", "depth"]]):
        assert TRUTH.log_likelihood(data) == TRUTH.log_likelihood(BY_HAND)
    some = TABLE[SITES > 0]
    with refused("lacks some levels", "categorical"):
        TRUTH.log_likelihood(with_factor(some))
    declared = with_factor(some.assign(site=pd.Categorical(some.site, NAMES)))
    by_hand = fh.Sequences(some.y, covariates=INDICATORS[SITES > 0])
    assert TRUTH.log_likelihood(declared) == TRUTH.log_likelihood(by_hand)


def test_later_tables_are_read_by_the_levels_of_the_fit(model, convert, tmp_path):
    model.save(tmp_path / "model.npz")
    is_kept = SITES > 0
    right = model.log_likelihood(fh.Sequences(Y[is_kept], covariates=INDICATORS[is_kept]))
    some = TABLE[is_kept]
    recoded = some.assign(site=pd.Categorical(some.site, ["west", "south", "north"]))
    rebuilt = fh.HMM(model.start, model.transitions, model.emission)
    for known in fh.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)), rebuilt:
        for table in map(convert, (some, recoded)):
            data = from_table(table, "y", covariates=["depth", "site"])
            assert known.log_likelihood(data) == right
    assert model.log_likelihood(convert(recoded)) == right


def test_matrices_read_names_and_levels(model, convert):
    matrices, is_west = model.transitions.matrices, SITES == 2
    table = convert(TABLE[is_west][["depth", "y", "site"]])
    assert_array_equal(matrices(table), matrices(INDICATORS[is_west]))
    assert_array_equal(matrices({"depth": 2, "site": "north"}), matrices([[1, 0, 2]]))
    with refused("no column 'site'"):
        matrices(convert(TABLE[["depth", "y"]]))
    with refused("shape", "indicator"):
        matrices([[1, 2]])


def test_an_unseen_level_is_named(model):
    table = TABLE.assign(site=TABLE.site.where(TABLE.index != 9, "south"))
    with refused("'site'", "'south'", "step 9", "'east', 'north', 'west'"):
        model.log_likelihood(table)
    with refused("'depth'", "fitted on numbers"):
        model.log_likelihood(TABLE.assign(depth=TABLE.site))


def test_levels_that_are_numbers_or_intervals(tmp_path):
    for site, plain in [
        (FACTORS["numbers"], np.asarray(FACTORS["numbers"], float)),
        (pd.cut(SITES, [-1, 0, 1, 2]),) * 2,
    ]:
        fit = fh.fit(with_factor(TABLE.assign(site=site), "regressors"), 1, fh.Regression)
        fit.model.save(tmp_path / "model.npz")
        score = fh.load(tmp_path / "model.npz").log_likelihood(TABLE.assign(site=plain))
        assert score == pytest.approx(fit.log_likelihood)


def test_a_missing_level_of_a_regressor_leaves_its_step_unscored():
    table = TABLE.assign(site=TABLE.site.where(TABLE.index >= 50))
    fits = (fh.fit(with_factor(t, "regressors"), 1, fh.Regression) for t in (table, TABLE[50:]))
    assert_allclose(*(fit.bic for fit in fits))


def test_batches_and_lists_whose_parts_lack_levels():
    parts = [part for _, part in TABLE.groupby("site")][::-1]
    right = fh.fit(with_factor(TABLE, "regressors"), 1, fh.Regression).model.emission
    for data in (
        fh.Batches([with_factor(part, "regressors") for part in parts]),
        fh.Sequences([p.y for p in parts], regressors=[p[["site", "depth"]] for p in parts]),
    ):
        assert_allclose(
            fh.fit(data, 1, fh.Regression).model.emission.coefficients, right.coefficients
        )


def test_samples_and_streams_read_factors(model):
    drawn = model.sample(N, seed=1, covariates=TABLE[["depth", "y", "site"]])
    assert_array_equal(drawn.states, model.sample(N, seed=1, covariates=INDICATORS).states)
    stream = model.stream()
    found = [stream.update(row) for row in TABLE[:5].to_dict("records")]
    found += [stream.update(TABLE.iloc[5]), stream.update(TABLE[6:7]), stream.update(TABLE[7:])]
    assert_allclose(np.vstack(found), model.filter(BY_HAND), atol=1e-12)


@pytest.mark.parametrize("named", [True, False])
def test_a_model_that_was_fitted_on_gaps_asks_for_them(tmp_path, named):
    table = TABLE.assign(gap=np.random.default_rng(1).exponential(300, N))
    data = from_table(table, "y", covariates="gap")
    data = data if named else fh.Sequences(Y, covariates=table.gap.to_numpy())
    guess = fh.HMM([0.5, 0.5], fh.StayOrJump(0.001, [0.5, 0.5]), TRUTH.emission)
    guess.fit(data).model.save(tmp_path / "model.npz")
    model = fh.load(tmp_path / "model.npz")
    for call in model.log_likelihood, model.stream().update, lambda x: model.sample(len(x)):
        with refused("fitted with covariates", "covariates="):
            call(Y)
    if named:
        assert model.log_likelihood(table) == model.log_likelihood(data)
        matrices = model.transitions.matrices
        assert_array_equal(matrices(table), matrices(table.gap.to_numpy()))
    with refused("covariates", "shape"):
        guess.transitions.matrices(table[["gap", "depth"]])
    with refused("gap", "categorical"):
        guess.log_likelihood(fh.Sequences(Y, covariates=pd.Series(SITES % 2, dtype="category")))


# Symbols

LOADED = fh.HMM(
    [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], fh.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
)
X = LOADED.sample(500, seed=0).observations


@pytest.mark.parametrize("lags", [0, 1])
@pytest.mark.parametrize("k", [1, 2])
def test_codes_that_never_occur_add_no_parameters(k, lags):
    spare = pd.Series(pd.Categorical.from_codes(X, ["c", "a", "b", "never"]))
    forms = X, X + 1, np.array([0, 1, 19])[X], spare
    fits = [fh.fit(x, k, fh.Categorical, lags=lags, seed=0) for x in forms]
    assert {fit.n_parameters for fit in fits} == {k * k - 1 + 2 * k * 3**lags}
    assert {fit.model.n_parameters for fit in fits} == {fits[0].n_parameters}
    if not lags:
        assert_allclose([fit.bic for fit in fits], fits[0].bic, atol=1e-2)


def test_the_levels_of_a_categorical_column_are_the_symbols(tmp_path):
    column = pd.Series(pd.Categorical.from_codes(X, [500, 200, 404]), name="status")
    table = column.to_frame()
    halves = [column[:250], column[250:]]
    for x in column, table, from_table(table, "status"), halves, fh.Batches(halves):
        model = fh.fit(x, 1, fh.Categorical).model
        assert model.emission.symbols == (500, 200, 404)
        assert_allclose(model.emission.probs[0], np.bincount(X) / len(X))
    model.save(tmp_path / "model.npz")
    model = fh.load(tmp_path / "model.npz")
    assert model.log_likelihood([404]) == pytest.approx(np.log((X == 2).mean()))
    assert set(model.sample(99, seed=0).observations) == {200, 404, 500}


def test_a_categorical_column_of_numbers_is_numbers_to_other_families():
    column = pd.Series(pd.Categorical(X * 10, [20, 0, "never", 10]))
    assert fh.fit(column, 1, fh.Poisson).model.emission.rates == pytest.approx(10 * X.mean())
    codes = pd.Series(pd.Categorical(X, [2, 0, 1]))
    assert LOADED.log_likelihood(codes) == LOADED.log_likelihood(X)


# Ids and text of Arrow


def arrow_columns(values):
    pa = pytest.importorskip("pyarrow")
    text = pa.array(values, pa.string())
    yield text
    yield text.dictionary_encode()
    yield pa.chunked_array([text[:2].dictionary_encode(), text[2:].dictionary_encode()])
    if int(pa.__version__.partition(".")[0]) >= 18:  # which can cast views
        encoded = text.dictionary_encode()
        yield pa.array(values, pa.string_view())
        yield pa.DictionaryArray.from_arrays(
            encoded.indices, encoded.dictionary.cast("string_view")
        )


def arrow_tables(values, y):
    pa = pytest.importorskip("pyarrow")
    for column in arrow_columns(values):
        yield pa.table({"s": column, "y": y})
        yield pd.DataFrame({"s": pd.arrays.ArrowExtensionArray(column), "y": y})
    yield pd.DataFrame({"s": pd.array(values, "string[pyarrow]"), "y": y})


def test_ids_of_every_type_of_arrow():
    for table in arrow_tables(["z", "b", "z", "a"], [0, 1, 2, 1]):
        data = from_table(table, "y", by="s")
        assert data.ids.tolist() == ["a", "b", "z"]
        assert_allclose(LOADED.log_likelihood(data), LOADED.log_likelihood([[1], [1], [0, 2]]))
    for table in arrow_tables(["z", "b", None, "a"], [0, 1, 2, 1]):
        with refused("id", "missing", "row 2"):
            from_table(table, "y", by="s")


def test_text_of_every_type_of_arrow_may_have_a_gap():
    model = fh.HMM(LOADED.start, LOADED.transitions, fh.Categorical(LOADED.emission.probs, "abz"))
    for table in arrow_tables(["z", "b", None, "a"], [0, 1, 2, 1]):
        for x in from_table(table, "s"), table["s"]:
            assert model.log_likelihood(x) == LOADED.log_likelihood([2, 1, np.nan, 0])


def test_plots_read_names_levels_and_the_index(model):
    pytest.importorskip("matplotlib").use("agg")
    from fasthmm import plot

    def drawn(covariates):
        ax = plot.transitions(model, covariates=covariates)
        plot.style.plt.close(ax.figure)
        return np.asarray(ax.images[0].get_array())

    row = {"depth": 0.3, "y": 9, "site": "west"}
    for covariates in row, pd.Series(row), pd.DataFrame([row]):
        assert_allclose(drawn(covariates), model.transitions.matrices([[0, 1, 0.3]])[0])

    path = pd.Series(model.viterbi(TABLE).path)
    axes = [plot.states(TABLE.y, own) for own in (path[::-1], path.to_numpy())]
    assert_array_equal(*(ax.collections[0].get_array() for ax in axes))
    plot.style.plt.close("all")


def test_a_factor_of_one_level_has_no_indicator():
    east = TABLE[SITES == 0]
    fit = fh.fit(from_table(east, "y", covariates="site", regressors="site"), 1, fh.Regression)
    assert fit.n_parameters == 2
    assert fit.model.emission.coefficients.item() == pytest.approx(east.y.mean())
    with refused("has only the levels 'east'"):
        fit.model.log_likelihood(TABLE)


@pytest.mark.parametrize("missing", [np.nan, None, pd.Categorical([None] * 40, ["u", "v"])])
def test_a_regressor_that_is_always_missing_is_named(rng, missing):
    y = rng.normal(size=40)
    data = fh.Sequences(y, regressors=pd.DataFrame({"a": rng.normal(size=40), "b": missing}))
    for x in data, fh.Batches([data, data]):
        with refused("column 'b' of regressors", "missing", "at every step"):
            fh.fit(x, 1, fh.Regression)


def test_a_regressor_may_be_missing_throughout_the_first_batch(rng):
    dose = rng.normal(size=400)
    first = {"x": rng.normal(size=5), "regressors": np.full(5, np.nan)}
    second = {"x": 3 * dose + rng.normal(0, 0.1, 400), "regressors": dose}
    fit = fh.fit(fh.Batches([first, second]), 1, fh.Regression)
    assert fit.model.emission.coefficients[0, 0, 1] == pytest.approx(3, abs=0.05)
