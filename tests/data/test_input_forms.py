"""Every form of input means what it should, and results mirror it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests import oracle
from tests.support import (
    METHODS,
    PER_STEP,
    assert_logs,
    assert_matches_oracle,
    frames_of,
    random_model,
)

MODEL = random_model(3, 4)
CHAIN = fh.HMM(MODEL.start, MODEL.transitions)
SYMBOLS = np.random.default_rng(0).integers(4, size=(5, 6))
TABLES = np.array([frames_of(MODEL, row) for row in SYMBOLS])
LENGTHS = [4, 0, 1, 17, 8]

both_kinds = pytest.mark.parametrize(
    ("model", "batch"), [(MODEL, SYMBOLS), (CHAIN, TABLES)], ids=["symbols", "log_likelihoods"]
)


def results(model, *data):
    """The answer of every method, as a list of arrays."""
    statistics = model.statistics(*data)
    return [
        model.log_likelihood(*data),
        *model.viterbi(*data),
        *(getattr(model, method)(*data) for method in PER_STEP),
        statistics.transitions,
    ]


def assert_same_meaning(model, x, plain):
    for actual, expected in zip(results(model, x), results(model, plain)):
        assert type(actual) is type(expected)
        assert_logs(actual, expected)


@both_kinds
def test_one_sequence_gives_floats_and_arrays(model, batch):
    x = batch[0]
    expected = oracle.solve(model.start, model.transitions, TABLES[0])
    path, log_prob = decoded = model.viterbi(x)
    assert decoded._fields == ("path", "log_prob")
    assert isinstance(model.log_likelihood(x), float) and isinstance(log_prob, float)
    assert path.shape == (6,) and path.dtype.kind in "iu"
    assert_logs(model.log_likelihood(x), expected.log_likelihood)
    assert_logs(model.posteriors(x), expected.gamma)
    assert_logs(model.pair_posteriors(x), expected.xi)


@both_kinds
def test_an_array_of_sequences_gives_arrays(model, batch):
    shapes = [result.shape for result in results(model, batch)]
    assert shapes == [(5,), (5, 6), (5,), (5, 6, 3), (5, 5, 3, 3), *[(5, 6, 3)] * 3, (3, 3)]
    assert_matches_oracle(model, batch)
    assert model.log_likelihood(batch[:1]).shape == (1,)


@both_kinds
def test_a_list_gives_lists_and_lengths_give_one_array(model, batch):
    joined = np.concatenate(batch)
    pieces = np.split(joined, np.cumsum(LENGTHS)[:-1])
    assert_matches_oracle(model, pieces)
    for listed, flat in zip(results(model, pieces), results(model, joined, LENGTHS)):
        assert isinstance(flat, np.ndarray)
        assert_logs(flat, np.concatenate(listed) if isinstance(listed, list) else listed)
    for method in PER_STEP:
        assert isinstance(getattr(model, method)(pieces), list)


@both_kinds
def test_a_list_of_equal_arrays_is_still_a_list(model, batch):
    gammas = model.posteriors(list(batch))
    assert isinstance(gammas, list)
    assert_logs(gammas, model.posteriors(batch))


@both_kinds
def test_ragged_nested_lists(model, batch):
    pieces = [batch[0], batch[1][:0], batch[2][:1]]
    assert_logs(model.log_likelihood([p.tolist() for p in pieces]), model.log_likelihood(pieces))


@both_kinds
def test_empty_sequences(model, batch):
    empty = batch[0][:0]
    assert model.log_likelihood([empty, empty]).tolist() == [0, 0]
    assert_matches_oracle(model, [empty, empty])
    assert model.posteriors(batch[:, :0]).shape == (5, 0, 3)


def strided(x):
    return np.repeat(x, 2, axis=-1)[..., ::2]


def reversed_in_memory(x):
    return np.flip(np.flip(x).copy())


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def byte_swapped(x):
    return x.astype(x.dtype.newbyteorder())


def as_pandas(x):
    return {1: pd.Series, 2: pd.DataFrame}.get(x.ndim, np.array)(x)


LAYOUTS = [strided, reversed_in_memory, read_only, unaligned, byte_swapped, as_pandas]


@both_kinds
@pytest.mark.parametrize("form", [*LAYOUTS, np.asfortranarray, np.ndarray.tolist, np.ma.array])
def test_layouts(model, batch, form):
    if not (form is as_pandas and batch.ndim == 2):  # a table's rows are steps
        assert_same_meaning(model, form(batch), batch)
    assert_same_meaning(model, form(batch[0]), batch[0])


@both_kinds
def test_memory_maps(model, batch, tmp_path):
    np.save(tmp_path / "x.npy", batch)
    assert_same_meaning(model, np.load(tmp_path / "x.npy", mmap_mode="r"), batch)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "g"]
)
def test_symbols_of_any_dtype(dtype):
    x = SYMBOLS.astype(dtype)
    assert_same_meaning(MODEL, x, x.astype(int))


@pytest.mark.parametrize("dtype", ["i1", "i8", "f2", "f4", "g"])
def test_log_likelihoods_of_any_dtype_are_computed_in_float64(dtype):
    x = TABLES.astype(dtype)
    assert_same_meaning(CHAIN, x, x.astype(float))


def test_a_list_may_mix_dtypes():
    pieces = [SYMBOLS[0].astype("u1"), SYMBOLS[1].astype("f4"), SYMBOLS[2].astype("u8"), [1, 2]]
    assert_logs(MODEL.log_likelihood(pieces), [MODEL.log_likelihood(p) for p in pieces])


@pytest.mark.parametrize("form", [tuple, np.uint8, np.uint64, np.float64, pd.Series])
def test_lengths_of_any_type(form):
    x = SYMBOLS.ravel()
    assert_array_equal(MODEL.log_likelihood(x, form(LENGTHS)), MODEL.log_likelihood(x, LENGTHS))


def test_a_column_of_symbols_is_one_sequence():
    assert_same_meaning(MODEL, SYMBOLS[0][:, None], SYMBOLS[0])
    assert_same_meaning(MODEL, SYMBOLS[..., None], SYMBOLS)
    assert_logs(MODEL.log_likelihood(list(SYMBOLS[..., None])), MODEL.log_likelihood(SYMBOLS))


def test_one_state_needs_no_last_axis():
    assert fh.HMM([1], [[1]]).log_likelihood([-1.5, -2.0]) == pytest.approx(-3.5)


@pytest.mark.parametrize(
    "x",
    [
        [0, np.nan, 3],
        np.ma.array([0, 99, 3], mask=[0, 1, 0]),
        np.ma.array([0, -1.5, 3], mask=[0, 1, 0]),
        pd.Series([0, None, 3]),
        pd.Series([0, None, 3], dtype="Int64"),
    ],
)
def test_a_missing_symbol_is_summed_over(x):
    completions = MODEL.log_likelihood([[0, symbol, 3] for symbol in range(4)])
    assert_logs(MODEL.log_likelihood(x), np.logaddexp.reduce(completions))
    assert_logs(MODEL.log_likelihood([x, [1]])[0], np.logaddexp.reduce(completions))


def test_a_missing_step_of_log_likelihoods_says_nothing():
    gappy, silent = TABLES.copy(), TABLES.copy()
    gappy[1, 2], silent[1, 2] = np.nan, 0
    assert_same_meaning(CHAIN, gappy, silent)
    assert_same_meaning(CHAIN, np.ma.masked_invalid(gappy), silent)


@pytest.mark.parametrize("method", [*METHODS, "fit"])
@pytest.mark.parametrize("model", [MODEL, CHAIN], ids=["symbols", "log_likelihoods"])
def test_inputs_are_never_modified(model, method):
    x = np.concatenate(TABLES if model is CHAIN else SYMBOLS).astype(float)
    x[3], lengths = np.nan, np.array(LENGTHS)
    before = x.tobytes()
    getattr(model, method)(x, lengths, **({"max_iter": 2, "tol": None} if method == "fit" else {}))
    assert x.tobytes() == before and lengths.tolist() == LENGTHS


def test_results_are_not_overwritten_by_later_calls():
    first = results(MODEL, SYMBOLS)
    copies = [result.copy() for result in first]
    results(MODEL, 3 - SYMBOLS)
    for result, copy in zip(first, copies):
        assert_array_equal(result, copy)


def test_rows_as_people_type_them_are_renormalised():
    thirds = [0.333] * 3
    model = fh.HMM(thirds, [thirds] * 3, fh.Categorical([thirds, [0.33, 0.33, 0.34], [0, 1, 0]]))
    assert_allclose(model.transitions, 1 / 3, rtol=1e-15)
    assert_allclose([model.start.sum(), *model.emission.probs.sum(axis=1)], 1, rtol=1e-15)


@pytest.mark.parametrize("pickled", [False, True])
def test_a_model_is_immutable(pickled):
    given = [np.array(p) for p in (MODEL.start, MODEL.transitions, MODEL.emission.probs)]
    model = fh.HMM(given[0], given[1], fh.Categorical(given[2]))
    model = pickle.loads(pickle.dumps(model)) if pickled else model
    for array in given:
        array[...] = 0
    for owner, name in [(model, "start"), (model, "transitions"), (model.emission, "probs")]:
        with pytest.raises(ValueError, match="read-only"):
            getattr(owner, name)[0] = 1
        with pytest.raises(AttributeError):
            setattr(owner, name, None)
    assert_logs(model.log_likelihood(SYMBOLS), MODEL.log_likelihood(SYMBOLS))


def test_samples_follow_the_model():
    x, states = MODEL.sample(200_000, seed=0)
    for rows, columns, expected in [
        (states[:-1], states[1:], MODEL.transitions),
        (states, x, MODEL.emission.probs),
    ]:
        counts = np.zeros(expected.shape)
        np.add.at(counts, (rows, columns), 1)
        assert_allclose(counts / counts.sum(axis=1, keepdims=True), expected, atol=0.015)
    firsts = np.hstack(MODEL.sample([1] * 40_000, seed=0)[1])
    assert_allclose(np.bincount(firsts) / len(firsts), MODEL.start, atol=0.015)
    assert_array_equal(MODEL.sample(200_000, seed=0)[0], x)
    assert not np.array_equal(MODEL.sample(200_000, seed=1)[0], x)


def test_masks_survive_inside_lists():
    chain = fh.HMM([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]])
    steps = np.ma.masked_equal([[-1.0, -2], [-999, -999], [-1, -3]], -999)
    whole, first = (chain.log_likelihood(steps.filled(np.nan)[:n]) for n in (3, 2))
    assert chain.log_likelihood(list(steps)) == whole
    assert chain.log_likelihood([list(steps)] * 2).tolist() == [whole] * 2
    assert chain.log_likelihood([list(steps), list(steps[:2])]).tolist() == [whole, first]
    symbols = np.ma.masked_equal([0, 9, 1], 9)
    assert MODEL.log_likelihood(list(symbols)) == MODEL.log_likelihood([0, np.nan, 1])


@pytest.mark.parametrize("ids", ["aabb", "abbb", "aaaa"])
def test_lists_grouped_by_pandas(ids):
    grouped = pd.Series([0, 1, 1, 0]).groupby(list(ids)).agg(list)
    assert np.array_equal(MODEL.log_likelihood(grouped), MODEL.log_likelihood(grouped.tolist()))
    assert MODEL.statistics(grouped, labels=grouped).transitions[0, 1] == pytest.approx(
        0 if ids == "abbb" else 1
    )


def test_pandas_missing_value_outside_pandas():
    series, expected = pd.Series([0, None, 1], dtype="Int64"), MODEL.filter([0, np.nan, 1])
    assert np.array_equal(MODEL.filter(series.tolist()), expected)
    stream = MODEL.stream()
    assert np.allclose([stream.update(value) for value in series], expected)


def test_labels_may_have_the_shape_of_x():
    x = np.array([[0, 1, 1], [1, 0, 0]])
    expected = MODEL.statistics(x, labels=x).transitions
    for form in (x[..., None], list(x[..., None])):
        assert np.array_equal(MODEL.statistics(form, labels=form).transitions, expected)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (iter([0, 1]), r"pass list\(x\)"),
        (pd.DataFrame({"symbol": ["A", "B"]}), "not 'A'"),
        ([0, 10**400], "not 1000"),
    ],
)
def test_what_is_no_number_is_named(x, cause):
    with pytest.raises(TypeError, match=cause):
        MODEL.log_likelihood(x)
