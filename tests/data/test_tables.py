"""Tables, text, covariates and what a fit learns about its data, whatever the library."""

import datetime
import enum
import pickle
import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from fasthmm.data.discovery import discover, first_headers
from fasthmm.data.reading import as_packed
from fasthmm.data.schema import Headers, Schema
from fasthmm.data.sequences import Sequences
from fasthmm.data.sources import read_item
from tests.data.test_bad_inputs import refused

MODEL = fh.HMM(
    [0.7, 0.3], [[0.9, 0.1], [0.2, 0.8]], fh.Gaussian([[0, 5], [2, 3]], [[1, 2], [1, 1]])
)
LENGTHS = [30, 1, 50, 19]
X, STATES = map(np.concatenate, MODEL.sample(LENGTHS, seed=0))
OWNERS = np.repeat(range(4), LENGTHS)
CLEAN = pd.DataFrame(
    {"id": OWNERS, "t": np.concatenate([np.arange(n) for n in LENGTHS]), "a": X[:, 0], "b": X[:, 1]}
)
SHUFFLE = np.random.default_rng(0).permutation(100)
BY_NAME = Schema(2, n_states=2, columns=("a", "b"))
LETTERS = Schema(1, True, 2, names=("low", "high"), alphabets=(("a", "c", "g"),))
NAN = np.nan


def assert_is_the_clean_table(data, rows):
    assert_allclose(MODEL.log_likelihood(data), MODEL.log_likelihood(X, LENGTHS), rtol=1e-12)
    assert_allclose(MODEL.posteriors(data), MODEL.posteriors(X, LENGTHS)[rows], atol=1e-12)
    assert_array_equal(MODEL.viterbi(data).path, MODEL.viterbi(X, LENGTHS).path[rows])


DAYS = pd.to_datetime(CLEAN.t, unit="D")
SPELLINGS = {
    "plain": {},
    "text ids": {"id": np.array(["ann", "bo", "cy", "di"])[OWNERS]},
    "huge ids": {"id": pd.array(OWNERS + 2**62, "Int64")},
    "float ids": {"id": OWNERS / 4},
    "categorical ids": {"id": pd.Categorical(np.array(["a", "b", "c", "d"])[OWNERS])},
    "categorical numbers": {"id": pd.Categorical(np.array([2, 10, 11, 100])[OWNERS])},
    "dates as ids": {"id": [datetime.date(2020, 1, 1 + n) for n in OWNERS]},
    "nullable": {"t": CLEAN.t.astype("Int32"), "a": CLEAN.a.astype("Float64")},
    "dates": {"t": DAYS},
    "ISO text": {"t": DAYS.dt.strftime("%Y-%m-%d")},
    "durations": {"t": pd.to_timedelta(CLEAN.t, unit="s")},
    # The clocks go back in these hours, so local times repeat.
    "time zone": {"t": pd.date_range("2021-10-30 22:00", periods=50, freq="h", tz="CET")[CLEAN.t]},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_shuffled_rows_give_the_results_of_the_clean_table(convert, spelling):
    table = CLEAN.assign(**SPELLINGS[spelling])
    data = Sequences.from_table(convert(table.iloc[SHUFFLE]), ["a", "b"], by="id", time="t")
    assert_is_the_clean_table(data, SHUFFLE)
    assert_array_equal(data.ids, np.asarray(table.id.iloc[np.cumsum(LENGTHS) - 1], data.ids.dtype))


def test_ids_that_the_library_cannot_sort():
    polars = pytest.importorskip("polars")
    ids = [uuid.UUID(int=n) for n in OWNERS.tolist()]
    table = polars.DataFrame({"id": ids, "t": CLEAN.t.to_numpy(), "a": X[:, 0], "b": X[:, 1]})
    data = Sequences.from_table(table[SHUFFLE], ["a", "b"], by="id", time="t")
    assert_is_the_clean_table(data, SHUFFLE)
    assert data.ids.tolist() == sorted(set(ids))


def test_periods_and_an_index_that_repeats():
    table = CLEAN.assign(t=pd.period_range("2020", periods=50, freq="Q")[CLEAN.t])
    table = table.iloc[SHUFFLE].set_axis(np.arange(100) % 3)
    assert_is_the_clean_table(Sequences.from_table(table, ["a", "b"], "id", "t"), SHUFFLE)


def test_without_a_time_the_rows_of_an_id_keep_their_order(convert):
    rows = np.lexsort([-OWNERS, CLEAN.t])
    data = Sequences.from_table(convert(CLEAN.iloc[rows]), ["a", "b"], by="id")
    assert_is_the_clean_table(data, rows)


def test_an_id_of_two_columns(convert):
    table = CLEAN.assign(site=np.where(OWNERS < 2, "north", "south"), id=OWNERS % 2).iloc[SHUFFLE]
    data = Sequences.from_table(convert(table), ["a", "b"], by=["site", "id"], time="t")
    assert_is_the_clean_table(data, SHUFFLE)
    assert data.ids.tolist() == [("north", 0), ("north", 1), ("south", 0), ("south", 1)]


def test_without_ids_a_table_is_one_sequence(convert):
    data = Sequences.from_table(convert(CLEAN[:30][::-1]), ["a", "b"], time="t")
    assert data.ids is None and MODEL.log_likelihood(data) == MODEL.log_likelihood(X[:30])
    assert_allclose(MODEL.filter(data), MODEL.filter(X[:30])[::-1])


def test_an_empty_table(convert):
    data = Sequences.from_table(convert(CLEAN[:0]), ["a", "b"], by="id", time="t")
    assert MODEL.log_likelihood(data).shape == data.ids.shape == (0,)


def test_labels_follow_the_rows_and_transitions_follow_the_sequences():
    data = Sequences.from_table(CLEAN.iloc[SHUFFLE], ["a", "b"], by="id", time="t")
    data = pickle.loads(pickle.dumps(data))
    ours = MODEL.statistics(data, labels=STATES[SHUFFLE], weights=[1, 2, 3, 4])
    theirs = MODEL.statistics(X, LENGTHS, labels=STATES, weights=[1, 2, 3, 4])
    assert_allclose(ours.transitions, theirs.transitions)
    assert_allclose(MODEL.pair_posteriors(data), MODEL.pair_posteriors(X, LENGTHS))


def with_row(column, value, row=37):
    return CLEAN.assign(**{column: CLEAN[column].where(CLEAN.index != row, value)})


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (with_row("t", 5), {}, ["time 5", "'t'", "repeated", "id 2", "rows 36 and 37"]),
        (with_row("t", NAN), {}, ["time", "'t'", "missing", "row 37"]),
        (CLEAN.assign(t=DAYS.where(CLEAN.index != 37)), {}, ["time", "missing", "row 37"]),
        (with_row("id", NAN), {}, ["id", "missing", "row 37"]),
        (CLEAN.assign(t=DAYS.dt.strftime("%d/%m/%Y")), {}, ["'t'", "text", "'01/01/1970'"]),
        (CLEAN, {"by": "ID"}, ["by", "'ID'", "'id'"]),
        (CLEAN, {"covariates": ["depth"]}, ["covariates", "'depth'"]),
        (CLEAN, {"by": None}, ["repeated", "by="]),
        (with_row("b", NAN), {"covariates": "b"}, ["'b'", "sequence 2, step 6", "id 2"]),
        (with_row("b", np.inf), {"regressors": "b"}, ["regressors", "inf", "step 6"]),
        (
            CLEAN.assign(b=np.where(CLEAN.index == 37, None, "wet")),
            {"covariates": "b"},
            ["'b'", "nan", "sequence 2, step 6"],
        ),
        (CLEAN.assign(a=DAYS), {}, ["'a'", "dates"]),
    ],
)
def test_a_fault_in_a_table_is_named(convert, table, options, words):
    with refused(*words):
        Sequences.from_table(convert(table), "a", **{"by": "id", "time": "t", **options})


def test_an_error_names_the_id_and_the_row():
    table = CLEAN.assign(id=np.array(list("wxyz"))[OWNERS], s=np.where(CLEAN.index == 37, 9, 0))
    data = Sequences.from_table(table[::-1], "s", by="id", time="t")
    with refused("sequence 2, step 6", "id 'y'", "row 62"):
        fh.HMM([1], [[1]], fh.Categorical([[1.0]])).log_likelihood(data)


def test_columns_are_read_by_name(convert):
    table = convert(CLEAN.assign(t=DAYS, id="x")[["t", "b", "id", "a"]])
    for x in table, Sequences.from_table(table, ["b", "a"]), Sequences(table), [table]:
        assert_array_equal(as_packed(x, None, BY_NAME).values, X)


def test_other_names_are_read_in_order_unless_some_match(convert):
    assert_array_equal(
        as_packed(convert(pd.DataFrame(X, columns=["u", "v"])), None, BY_NAME).values, X
    )
    for names in ["b", "v"], ["u", "v", "w"]:
        table = convert(pd.DataFrame(np.ones((3, len(names))), columns=names))
        for x in table, Sequences.from_table(table, names):
            with refused("no column 'a'"):
                as_packed(x, None, BY_NAME)


def test_a_table_whose_names_repeat_is_read_in_order():
    assert MODEL.log_likelihood(pd.DataFrame(X, columns=["y", "y"])) == MODEL.log_likelihood(X)


def test_missing_values_of_every_kind_of_column(convert):
    for dtype in "Int64", "Float32", "category":
        table = pd.DataFrame({"a": pd.Series([1, None, 2], dtype="Int8").astype(dtype)})
        table = convert(table.assign(b=pd.array([True, False, None])))
        for x in table, Sequences.from_table(table, ["a", "b"]):
            assert_array_equal(as_packed(x, None, Schema(2)).values, [[1, 1], [NAN, 0], [2, NAN]])


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_columns_get_the_models_codes(convert, dtype):
    table = convert(pd.DataFrame({"s": pd.Series(["g", None, "c", "g"], dtype=dtype)}))
    for x in table, table["s"], Sequences.from_table(table, "s"):
        assert_array_equal(as_packed(x, None, LETTERS).values[:, 0], [2, NAN, 1, 2])


@pytest.mark.parametrize(
    ("x", "codes", "lengths"),
    [
        (list("gca"), [2, 1, 0], [3]),
        (np.array(list("gg")), [2, 2], [2]),
        (["c", NAN, None, pd.NA], [1, NAN, NAN, NAN], [4]),
        (np.ma.array(list("cx"), mask=[0, 1]), [1, NAN], [2]),
        ([list("ga"), list("cc")], [2, 0, 1, 1], [2, 2]),
        ([["g", NAN], [], ["a"]], [2, NAN, 0], [2, 0, 1]),
        ([[NAN, "g"], ["a"]], [NAN, 2, 0], [2, 1]),
        ([np.array(["g"]), np.array([NAN, NAN])], [2, NAN, NAN], [1, 2]),
        (pd.Series([["g"], ["c"]]), [2, 1], [1, 1]),
        ([2, 0], [2, 0], [2]),
    ],
)
def test_text_in_every_form(x, codes, lengths):
    sequences = as_packed(x, None, LETTERS)
    assert_array_equal(sequences.values[:, 0], codes)
    assert sequences.lengths.tolist() == lengths


def test_symbols_need_not_be_text():
    coin = enum.Enum("Coin", "tails heads")
    for first, second in (coin.heads, coin.tails), (b"a", b"b"), pd.interval_range(0, 2):
        schema = discover([second, first], None, None, Schema(1, True), symbols_first)
        assert schema.alphabets == ((first, second),)
        assert as_packed([second], None, schema).values.tolist() == [[1]]


def test_an_unknown_symbol_is_named():
    with refused("'n'", "sequence 1, step 2", "'a', 'c', 'g'"):
        as_packed([list("ac"), list("ggn")], None, LETTERS)


def test_symbols_that_are_numbers_are_looked_up():
    schema = Schema(1, True, alphabets=((10, 20, 5),))
    assert_array_equal(as_packed(np.array([5, NAN, 10]), None, schema).values[:, 0], [2, NAN, 0])
    with refused("symbol 1", "step 0"):
        as_packed(np.array([1]), None, schema)


def test_numbers_are_ambiguous_for_symbols_that_spell_numbers():
    symbols, x = ("1", "10", "2"), np.array([1, 2])
    schema = Schema(1, True, alphabets=(symbols,))
    with refused(r"astype\(str\)", r"np.take\(symbols, x\)"):
        as_packed(x, None, schema)
    assert as_packed(np.asarray(x).astype(str), None, schema).values[:, 0].tolist() == [0, 2]
    assert as_packed(np.take(symbols, x), None, schema).values[:, 0].tolist() == [1, 2]


def test_labels_may_be_names():
    sequences = as_packed([[0, 1, 2], [1]], None, LETTERS)
    for labels in (
        ["high", None, "low", -1],
        [["high", NAN, 0], None],
        pd.Series(["high", None, "low", None], dtype="category"),
    ):
        assert sequences.labels(labels, LETTERS).tolist() == [1, -1, 0, -1]
    with refused("'mid'", "sequence 1, step 0", "'low', 'high'"):
        sequences.labels(["low"] * 3 + ["mid"], LETTERS)


def symbols_first(width):
    return [True] + [False] * (width - 1)


def test_a_fit_learns_the_columns_the_alphabets_and_the_names():
    first = pd.DataFrame({"s": [None, None], "y": [1.0, 2.0]})
    second = pd.DataFrame({"y": [1.0, 2.0, 3.0], "s": ["z", "b", "z"]})
    labels = [None, ["wet", None, "dry"]]
    batches = fh.Batches([{"x": x, "labels": z} for x, z in zip([first, second], labels)])
    expected = Schema(2, False, 3, ("dry", "wet", "2"), ("s", "y"), (("b", "z"), None))
    assert (
        discover([first, second], None, labels, Schema(None, False, 3), symbols_first) == expected
    )
    assert discover(batches, None, None, Schema(None, False, 3), symbols_first) == expected
    with refused("2 names", "n_states is 1"):
        discover(batches, None, None, Schema(None, False, 1), symbols_first)
    with refused("'s'", "'b'", "step 1", "by='s'"):
        discover(second, None, None, Schema(None, False, 1), symbols_first)


def test_a_models_own_names_come_before_those_of_its_data():
    data = fh.Batches([Sequences.from_table(CLEAN, ["b", "a"], covariates="t")])
    assert first_headers(data, Schema(2)) == Headers(("b", "a"), ("t",), None, (None,))
    assert first_headers(data, BY_NAME) == Headers(("a", "b"), ("t",), None, (None,))


def test_without_text_only_the_first_batch_is_read():
    def source():
        yield X[:0]
        yield X
        pytest.fail("a further batch was read")

    assert discover(fh.Batches(source), None, None, Schema(None), symbols_first) == Schema(2)


STACK, C = np.zeros((2, 3, 1)), np.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize(
    ("x", "covariates", "expected"),
    [
        (STACK, C, C),
        (STACK, C.reshape(2, 3, 2), C),
        (STACK, C.reshape(2, 3, 2).tolist(), C),
        (STACK, C[:, 0].reshape(2, 3), C[:, :1]),
        (STACK, C[:3], np.tile(C[:3], (2, 1))),
        (STACK, pd.DataFrame(C[:3]), np.tile(C[:3], (2, 1))),
        (STACK, [True, False, True], [[1], [0], [1]] * 2),
        (np.zeros(6), list(C), C),
        (np.zeros(6), pd.Series(C[:, 0]), C[:, :1]),
        ([np.zeros(4), [], np.zeros(2)], [C[:4], [], C[4:]], C),
        ([np.zeros(4), np.zeros(2)], [C[:4, 0], C[4:, 0].tolist()], C[:, :1]),
        ([np.zeros(4), np.zeros(2)], C, C),
    ],
)
def test_covariates_and_regressors_get_a_row_for_each_step(x, covariates, expected):
    item = {"x": x, "covariates": covariates, "regressors": covariates}
    sequences = read_item(Schema(1), item).sequences
    for table in sequences.covariates, sequences.regressors:
        assert table.dtype == np.float64 and table.flags.c_contiguous
        assert_array_equal(table, expected)


@pytest.mark.parametrize(
    "covariates", [C[:5], C.T, [C[:2], C[2:]], [C[:3], C[3:, 0]], [C[:, 0], C[:, 1]], 1.0]
)
def test_covariates_that_do_not_match(covariates):
    with refused("covariates"):
        Sequences(STACK, covariates=covariates).packed(Schema(1))


def test_square_covariates_are_ambiguous():
    x, covariates = np.zeros((2, 2, 1)), C[:2]
    with refused(
        "ambiguous", r"np.expand_dims\(covariates, 2\)", r"np.tile\(covariates, \(2, 1, 1"
    ):
        Sequences(x, covariates=covariates).packed(Schema(1))
    own = Sequences(x, covariates=np.expand_dims(covariates, 2)).packed(Schema(1))
    shared = Sequences(x, covariates=np.tile(covariates, (2, 1, 1))).packed(Schema(1))
    assert (own.covariates.shape, shared.covariates.shape) == ((4, 1), (4, 2))


def test_only_a_first_step_may_lack_its_covariates():
    Sequences(STACK, covariates=[NAN, 1, 2], regressors=[1, NAN, 2]).packed(Schema(1))
    with refused("covariates", "nan", "sequence 1, step 1"):
        Sequences(STACK, covariates=[NAN, 1, 2, NAN, NAN, 3]).packed(Schema(1))


def test_covariates_are_put_in_order_and_read_by_name():
    data = Sequences.from_table(CLEAN.iloc[SHUFFLE], "t", "id", "t", covariates=["b", "a"])
    assert_array_equal(data.packed(Schema(1)).covariates, X[:, ::-1])
    assert_array_equal(data.packed(Schema(1, covariates=("a", "b"))).covariates, X)


def test_sequences_are_packed_once():
    data = Sequences([X[:5], X[5:]])
    assert data.packed(Schema(2, n_states=2)) is data.packed(Schema(2, n_states=3))
    with refused("lengths"):
        MODEL.log_likelihood(data, [5, 95])


@pytest.mark.parametrize("by", ["id", ["id", "site"]])
def test_weights_that_are_indexed_by_id_are_read_by_id(by):
    table = pd.DataFrame({"id": list("bbaa"), "site": 7, "y": [1, 1, 9, 9], "w": [3, 3, 1, 1]})
    data, model = Sequences.from_table(table, "y", by=by), fh.HMM([1], [[1]], fh.Poisson([1]))
    for weights in table.groupby(by, sort=False).w.first(), pd.Series([1, 3]):
        assert model.fit(data, weights=weights).model.emission.rates.item() == pytest.approx(3)
