"""No argument is accepted and then misread or ignored."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from tests.data.test_ambiguous_inputs import HALF, LEVELS, STICKY, TABLE, Y, follow
from tests.data.test_bad_inputs import refused

MATRIX = pd.DataFrame(STICKY, index=["dry", "wet"], columns=["dry", "wet"])
C = np.cos(np.arange(60))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: LEVELS.fit(Y, frozen={"means": [[0.5], [3]]}), ["frozen", "mask"]),
        (lambda: fh.fit(Y, 2, fh.Gaussian, frozen={"means": 0}), ["frozen", "mask"]),
        (lambda: LEVELS.fit(Y, pseudocount=[1, 1]), ["pseudocount", "a number"]),
        (lambda: LEVELS.fit(Y, progress="no"), ["progress", "True or False"]),
        (lambda: fh.Batches([Y], read_ahead="no"), ["read_ahead", "True or False"]),
        (lambda: LEVELS.reordered({0: 1, 1: 0}), ["order", "dict"]),
        (lambda: LEVELS.reordered([0, 1], {"dry", "wet"}), ["names", "set"]),
        (lambda: fh.Sequences.from_table(TABLE, {"y": "rain"}), ["columns", "dict"]),
        (lambda: LEVELS.residuals(Y, [20, 40]), ["seed", "lengths="]),
        (lambda: LEVELS.sample_paths(Y, 2, np.array([20, 40])), ["seed", "lengths="]),
        (lambda: LEVELS.stream(2).update((Y, [20, 40])), ["pair", "lengths"]),
        (lambda: fh.HMM(HALF, MATRIX[["wet", "dry"]]), ["rows of transitions", "'wet', 'dry'"]),
        (lambda: fh.HMM(pd.Series({"wet": 1, "dry": 0}), MATRIX), ["start", "the same order"]),
        (lambda: fh.Categorical(MATRIX, ["wet", "dry"]), ["symbols", "columns of probs"]),
        (
            lambda: fh.Sequences.from_table(TABLE.assign(c=C.astype(str)), "y", covariates="c"),
            ["'c'", "numbers stored as text", "to_numeric"],
        ),
    ],
)
def test_what_would_be_misread_is_refused(call, words):
    with refused(*words):
        call()


def test_the_codes_in_a_dict_of_symbols_are_not_ignored():
    symbols = {"heads": 1, "tails": 0}
    cure = "sorted(symbols, key=symbols.get)"
    assert follow(lambda: fh.Categorical([HALF], symbols), cure, symbols=symbols)[0] == "tails"
    assert fh.Categorical([HALF], {"tails": 0, "heads": 1}).symbols == ("tails", "heads")


def test_a_pair_of_x_and_lengths_is_not_two_batches():
    source = Y, [20, 40]
    batches = fh.Batches(follow(lambda: fh.Batches(source), "[source]", source=source))
    assert_allclose(LEVELS.log_likelihood(batches), LEVELS.log_likelihood(*source))


@pytest.mark.parametrize("name", ["covariates", "regressors"])
def test_inputs_that_a_model_does_not_take_are_told(name):
    data = fh.Sequences.from_table(TABLE.assign(c=C), "y", by="id", **{name: "c"})
    for fit in LEVELS.fit_each, LEVELS.fit:
        with pytest.warns(fh.FitWarning) as caught:
            found = fit(data)
        assert sum(f"x has {name}" in str(warning.message) for warning in caught) == 1
    assert np.isfinite(found.model.log_likelihood(TABLE))
    with pytest.warns(UserWarning, match=f"takes no {name}"):
        LEVELS.sample(60, **{name: C})
