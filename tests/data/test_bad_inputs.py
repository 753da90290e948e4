"""Bad input is refused with an error that names the argument, the place and the cause."""

import re

import numpy as np
import pytest

import fasthmm as fh
from tests.support import METHODS, random_model

MODEL = random_model(3, 4)
CHAIN = fh.HMM(MODEL.start, MODEL.transitions)
START, TRANSITIONS, PROBS = [0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]


def refused(*patterns, errors=(ValueError, TypeError)):
    """Expect an error whose message holds every pattern as whole words, in any order."""
    wanted = "".join(rf"(?=.*(?<!\w)(?:{pattern})(?!\w))" for pattern in patterns)
    return pytest.raises(errors, match=re.compile(wanted, re.IGNORECASE | re.DOTALL))


@pytest.mark.parametrize("method", [*METHODS, "fit"])
@pytest.mark.parametrize("symbol", [4, -1, 1.5, np.inf, -np.inf, 2**32, 2**62, 1e300])
def test_a_bad_symbol_is_located_in_every_form(method, symbol):
    x = np.zeros((40, 9), type(symbol))
    x[35, 7] = x[38, 2] = symbol
    for data in [(x,), (list(x),), (x.tolist(),), (x.ravel(), [9] * 40)]:
        with refused("x", "sequence 35", "step 7"):
            getattr(MODEL, method)(*data)
    with refused("x", "step 7"):
        getattr(MODEL, method)(x[35])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_extreme_symbols_do_not_wrap_around(dtype):
    for symbol in {np.iinfo(dtype).min, np.iinfo(dtype).max} - {0}:
        with refused("x", "step 1"):
            MODEL.log_likelihood(np.array([0, symbol, 0], dtype))


def test_a_negative_byte_is_not_a_symbol_of_a_large_alphabet():
    with refused("x", "step 1", "-1"):
        random_model(2, 300).log_likelihood(np.array([0, -1], np.int8))


@pytest.mark.parametrize("step", [0, 123_457, 299_999])
def test_a_bad_symbol_is_found_anywhere_in_a_long_sequence(step):
    x = np.zeros(300_000, np.uint8)
    x[step] = 200
    with refused("x", f"step {step}|step {step:,}", "200"):
        MODEL.log_likelihood(x)


def test_a_bad_symbol_after_an_impossible_step_is_still_an_error():
    with refused("x", "step 2"):
        fh.HMM([1], [[1]], fh.Categorical([[1, 0]])).log_likelihood([0, 1, 7])


@pytest.mark.parametrize(
    "x",
    [
        None,
        3,
        "ACGT",
        ["A", "C"],
        ["0", "1"],
        {0: 1},
        [1j, 0],
        [[0, 1], 2],
        np.zeros((2, 3, 2), int),
        np.zeros((2, 3, 1, 1), int),
        [np.zeros((3, 2), int), np.zeros((4, 2), int)],
    ],
    ids=repr,
)
def test_things_that_are_not_symbols(x):
    with refused("x"):
        MODEL.log_likelihood(x)


@pytest.mark.parametrize(
    "lengths",
    [[4, 5], [4, 7], [12, -2], [], [4.5, 5.5], [np.nan, 10], [[4, 6]], "46", [2**62] * 4 + [10]],
    ids=repr,
)
def test_bad_lengths(lengths):
    with refused("lengths"):
        MODEL.posteriors(np.zeros(10, int), lengths)


def test_lengths_that_do_not_add_up_give_both_totals():
    with refused("lengths", "9", "10"):
        MODEL.log_likelihood(np.zeros(10, int), [4, 5])


@pytest.mark.parametrize("x", [np.zeros((2, 5), int), [np.zeros(4, int), np.zeros(6, int)]])
def test_lengths_beside_a_batch(x):
    with refused("lengths"):
        MODEL.log_likelihood(x, [4, 6])


@pytest.mark.parametrize("shape", [(5,), (5, 1), (5, 2), (5, 4), (3, 5), (2, 5, 4)])
def test_wrong_width(shape):
    with refused("x", "3"):
        CHAIN.log_likelihood(np.zeros(shape))


def test_wrong_width_in_one_sequence_of_a_list():
    with refused("x", "sequence 1"):
        CHAIN.log_likelihood([np.zeros((4, 3)), np.zeros((6, 2))])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_log_likelihood_that_has_no_meaning(method, value):
    x = np.zeros((40, 9, 3))
    x[35, 7, 1] = value
    with refused("x", "sequence 35", "step 7"):
        getattr(CHAIN, method)(x)


@pytest.mark.parametrize(
    "start",
    [[0.5, 0.4], [1.2, -0.2], [np.nan, 1], [np.inf, 0], [0, 0], [], [1], TRANSITIONS, None, "ab"],
)
def test_bad_start(start):
    with refused("start"):
        fh.HMM(start, TRANSITIONS, fh.Categorical(PROBS))


BAD_ROWS = [[0.5, 0.4], [1.2, -0.2], [np.nan, 1], [np.inf, 0], [0, 0], [70, 30], [1], [1j, 1]]


@pytest.mark.parametrize("row", BAD_ROWS, ids=repr)
def test_bad_rows(row):
    with refused("transitions"):
        fh.HMM(START, [[0.7, 0.3], row])
    with refused("probs"):
        fh.Categorical([[0.7, 0.3], row])


@pytest.mark.parametrize("transitions", [PROBS, START, np.eye(3), [TRANSITIONS]])
def test_transitions_of_the_wrong_shape(transitions):
    with refused("transitions"):
        fh.HMM(START, transitions)


def test_a_transposed_matrix_is_recognised():
    with refused("transitions", "columns", r"transpose\w*"):
        fh.HMM(START, np.transpose(TRANSITIONS))
    with refused("probs", "columns", r"transpose\w*"):
        fh.Categorical(np.transpose(PROBS))


@pytest.mark.parametrize("emission", [PROBS, fh.Categorical, MODEL.emission])
def test_an_emission_that_does_not_fit(emission):
    with refused("emission"):
        fh.HMM(START, TRANSITIONS, emission)


@pytest.mark.parametrize("other", [random_model(2, 4), random_model(3, 5), CHAIN])
def test_statistics_of_another_kind_of_model(other):
    foreign = other.statistics(np.zeros((2, 3)))
    with refused("statistics"):
        MODEL.update(foreign)
    with refused("statistics"):
        MODEL.statistics([0, 1]) + foreign


@pytest.mark.parametrize(
    ("name", "value"), [("max_iter", -1), ("max_iter", 2.5), ("tol", -1), ("tol", np.nan)]
)
def test_bad_fit_options(name, value):
    with refused(name):
        MODEL.fit([0, 1, 2], **{name: value})


@pytest.mark.parametrize("lengths", [-1, 2.5, [3, -1]])
def test_bad_sample_lengths(lengths):
    with refused("lengths"):
        MODEL.sample(lengths)


def test_a_result_too_large_for_memory_is_refused_with_its_size():
    with refused(r"[\d.,]+ [GT]i?B", errors=MemoryError):
        random_model(512, 2).pair_posteriors(np.zeros(10_000_000, np.uint8))
