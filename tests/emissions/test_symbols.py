"""Categorical: named symbols, and lags."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.emissions import oracle
from tests.support import assert_logs


def lagged(k, m, lags, seed=0):
    return fh.Categorical(np.random.default_rng(seed).dirichlet([1] * m, (k, *[m] * lags)))


def windows(x, lags):
    """Each step that can be scored, and its symbols, oldest first."""
    own = ((t, x[t - lags : t + 1]) for t in range(lags, len(x)))
    return [(t, tuple(map(int, window))) for t, window in own if not np.isnan(window).any()]


def table_of(emission, x):
    table = np.zeros((len(x), emission.n_states))
    for t, window in windows(x, emission.n_lags):
        table[t] = np.log(emission.probs[:, *window])
    return table


@pytest.mark.parametrize("is_complete", [True, False])
@pytest.mark.parametrize(("m", "lags"), [(2, 1), (4, 2), (3, 5), (20, 1)])
def test_lags_are_scored_and_counted_within_each_sequence(m, lags, is_complete):
    rng, model = np.random.default_rng(0), oracle.sticky_model(lagged(3, m, lags))
    batch = [rng.integers(m, size=n, dtype=np.uint8) for n in (200, 1, 0, lags, 40)]
    if not is_complete:
        batch = [np.where(rng.random(len(x)) < 0.05, np.nan, x) for x in batch]
    equivalent = fh.HMM(model.start, model.transitions)
    tables = [table_of(model.emission, x) for x in batch]
    assert_logs(model.log_likelihood(batch), equivalent.log_likelihood(tables))

    counts = np.zeros(model.emission.probs.shape)
    for x, posteriors in zip(batch, equivalent.posteriors(tables)):
        for t, window in windows(x, lags):
            counts[:, *window] += posteriors[t]
    assert_allclose(model.statistics(batch).emission, counts, atol=1e-9)


def test_rows_of_a_symbol_and_its_lags():
    emission = lagged(2, 3, 2)
    found = emission.log_density([[0, 1, 2], [1, np.nan, 0]])
    assert_logs(found, [np.log(emission.probs[:, 2, 1, 0]), [0, 0]])
    with pytest.raises(ValueError, match="a symbol and then the previous symbols"):
        emission.log_density([[0], [1]])
    drawn = emission.sample([1] * 9000, np.random.default_rng(0), [[1, 2]] * 9000)
    assert_allclose(np.bincount(drawn) / 9000, emission.probs[1, 2, 1], atol=0.02)


def test_lags_carry_over_in_a_stream():
    model = oracle.sticky_model(lagged(2, 3, 2))
    x, stream = model.sample(30, seed=0).observations, model.stream()
    for piece in np.split(x, [1, 2, 9]):
        stream.update(piece)
    assert_allclose(stream.log_likelihood, model.log_likelihood(x))


def test_lagged_text_is_recovered(tmp_path):
    truth = oracle.sticky_model(fh.Categorical(lagged(2, 3, 1).probs, "abc"))
    text = truth.sample([4000, 3000], seed=0).observations
    fit = fh.fit(text, 2, fh.Categorical, lags=1, seed=0)
    assert 0 < fit.log_likelihood - truth.log_likelihood(text).sum() < 25
    fit.model.save(tmp_path / "model.npz")
    for model in fh.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fit.model)):
        assert model.emission.symbols == ("a", "b", "c")
        assert_array_equal(model.log_likelihood(text), fit.model.log_likelihood(text))


def test_text_beside_numbers():
    words = fh.Categorical([[0.9, 0.1], [0.1, 0.9]], ["rest", "walk"])
    truth = oracle.sticky_model(fh.Independent(fh.Poisson([1, 9]), words))
    x = truth.sample(2000, seed=0).observations
    assert set(x[:, 1]) == {"rest", "walk"} and isinstance(x[0, 0], int)
    _, found = fh.fit(x, 2, [fh.Poisson, fh.Categorical], seed=0).model.emission.emissions
    assert found.symbols == words.symbols
    assert_allclose(found.probs, words.probs, atol=0.03)


def test_lags_as_a_part():
    counts, symbols = fh.Poisson([1, 9]), lagged(2, 3, 1)
    model = oracle.sticky_model(fh.Independent(counts, symbols))
    x = model.sample(300, seed=0).observations.astype(float)
    table = counts.log_density(x[:, 0]) + table_of(symbols, x[:, 1])
    expected = fh.HMM(model.start, model.transitions).log_likelihood(table)
    assert_logs(model.log_likelihood(x), expected)
    assert fh.fit(x, 2, [fh.Poisson, fh.Categorical], lags=1, seed=0).log_likelihood > expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fh.Categorical([[0.5, 0.5]], "abc"), "2 symbols, but symbols names 3"),
        (lambda: fh.Categorical([[0.5, 0.5]], "aa"), "'a' 2 times"),
        (lambda: fh.Categorical([[0.5, 0.5]], ["a", None]), "text or a number, not None"),
        (lambda: fh.Categorical(np.full((1, 3, 2), 0.5)), "where M is 3"),
        (lambda: fh.fit(np.arange(100), 2, fh.Categorical, lags=9), "Use fewer lags"),
        (lambda: fh.fit(list("abab"), 1, fh.Categorical, n_symbols=3), "2 named symbols"),
        (
            lambda: oracle.sticky_model(lagged(2, 3, 1)).viterbi([0, 1, 3]),
            "3 at sequence 0, step 2",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_an_emissions_own_methods_ask_for_the_positions_of_named_symbols():
    emission = fh.Categorical([[0.25, 0.75]], symbols="ab")
    with pytest.raises(TypeError, match=r"position in `symbols`.*symbols.index\(name\)"):
        emission.log_density(["b"])
    assert_allclose(emission.log_density([emission.symbols.index("b")]), [[np.log(0.75)]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 2),
        ({"frozen": {"probs": np.arange(10) == 0}}, 1),
        ({"equal": {"probs": [1, 1] + [0] * 8}}, 1),
    ],
)
@pytest.mark.parametrize("wrap", [lambda own: own, lambda own: fh.Tied(own, [0])])
def test_unused_symbols_add_no_parameters_under_constraints(options, expected, wrap):
    model = fh.HMM([1], [[1]], wrap(fh.Categorical(np.full((1, 10), 0.1))))
    assert model.fit([0, 1, 2] * 10, **options).n_parameters == expected


def test_a_continued_sample_has_integer_symbols():
    model = fh.HMM([1], [[1]], fh.Categorical([[[0, 1], [1, 0]]]))
    assert_array_equal(model.sample(3, given=[0]).observations, [1, 0, 1], strict=True)


def test_a_continued_sample_uses_the_sampler_of_a_subclass():
    class Second(fh.Categorical):
        def sample(self, states, rng):
            return fh.Categorical([[0, 1]], self.symbols).sample(states, rng)

    model = fh.HMM([1], [[1]], Second([[1, 0]], ["a", "b"]))
    assert model.sample(2, given=["a"]).observations.tolist() == ["b", "b"]
