"""Subclasses of the built-in families that override `log_density` or `sample`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fasthmm as fh

COUNTS = [1, 1, 1, 2, 1, 3] * 20


def one_state(emission):
    return fh.HMM([1], [[1]], emission)


class Truncated(fh.Poisson):
    def log_density(self, x):
        kept = np.log1p(-np.exp(-self.rates[:, 0]))
        return super().log_density(x) - np.where(np.isnan(x), 0, kept)


class TruncatedNormal(fh.Gaussian):
    def log_density(self, x):
        kept = stats.norm.logsf(1e9, self.means[:, 0], np.sqrt(self.covariances[:, 0]))
        return super().log_density(x) - kept


class Censored(fh.Poisson):
    """The count 9 stands for 9 or more."""

    def log_density(self, x):
        return np.where(x == 9, stats.poisson.logsf(8, self.rates[:, 0]), super().log_density(x))


class Filled(fh.Poisson):
    def log_density(self, x):
        return np.where(x == 999, 0.0, super().log_density(x))


class Shifted(fh.Poisson):
    def log_density(self, x):
        return super().log_density(x) + np.log1p(np.nan_to_num(x))


class Tempered(fh.Poisson):
    def log_density(self, x):
        return super().log_density(x) / 2


class Clipped(fh.Poisson):
    def log_density(self, x):
        return np.maximum(super().log_density(x), -50)


class Passing(fh.Independent):
    def log_density(self, x):
        return super().log_density(x)


class Mixed(fh.Tied):
    def log_density(self, x):
        return np.logaddexp(super().log_density(x), -3)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: one_state(Truncated([0.1])).fit(COUNTS),
        lambda: one_state(Truncated([0.1])).fit(fh.Batches([COUNTS]), max_iter=1, tol=None),
        lambda: one_state(Truncated([0.1])).fit_each([COUNTS, COUNTS[1:]]),
        lambda: one_state(fh.Tied(Truncated([0.1]), [0])).fit(COUNTS),
        lambda: one_state(Passing(Truncated([0.1]))).fit(COUNTS),
        lambda: one_state(Mixed(fh.Poisson([0.1]), [0])).fit(COUNTS),
        lambda: one_state(Censored([1])).fit(COUNTS + [9] * 30),
        lambda: one_state(Filled([1])).fit(COUNTS * 200 + [999]),
        lambda: fh.fit(COUNTS, 1, Truncated),
        lambda: one_state(Truncated([1])).fit([1] * 20),
        lambda: one_state(TruncatedNormal([1e9], [1])).fit(1e9 + np.array(COUNTS)),
    ],
)
def test_a_fit_refuses_the_m_step_of_another_density(fit):
    with pytest.raises(
        TypeError, match=r"(Truncated\w*|Mixed|Censored|Filled)\.log_density .* M-step"
    ):
        fit()


@pytest.mark.parametrize("family", [Shifted, Tempered, Clipped])
def test_a_density_with_the_same_maximum_keeps_the_inherited_m_step(family):
    x = np.r_[COUNTS, np.nan, np.add(COUNTS, 200)]
    fit = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family([1, 190])).fit(x)
    assert_allclose(fit.model.emission.rates[:, 0], [1.5, 201.5])


@pytest.mark.parametrize(
    "plain",
    [
        fh.Gaussian([[0, 1], [3, 4]], [[1, 0.5], [0.5, 2]], "tied"),
        fh.Gaussian([1e9, 1e9 + 4], [1, 2]),
        fh.GaussianMixture([[0.3, 0.7], [0.5, 0.5]], [[[0], [4]], [[10], [15]]], np.ones((2, 2))),
        fh.Regression([[0, 0.5], [3, 0.2]], [1, 1], lags=1),
        fh.GLM([[0], [2]], "poisson"),
        fh.StudentT([0, 5], [1, 1], [4, 6]),
        fh.Gamma([1, 6], [1, 2], [0.1, 0.2]),
        fh.VonMises([3, 0], [4, 6]),
        fh.NegativeBinomial([2, 19], [3, 4]),
        fh.Bernoulli([[0, 0.2], [0.8, 0.9]]),
        fh.Multinomial([[0.7, 0.3, 0], [0.1, 0.3, 0.6]]),
        fh.Categorical([[[0.9, 0.1], [0.5, 0.5]], [[0.2, 0.8], [0.3, 0.7]]]),
        fh.Tied(fh.Poisson([1, 9]), [1, 0]),
        fh.Independent(fh.Poisson([1, 9]), fh.Gaussian([0, 3], [1, 1])),
    ],
    ids=lambda plain: type(plain).__name__,
)
def test_a_constant_changes_no_estimate_of_any_family(plain):
    class Own(type(plain)):
        def log_density(self, x):
            return super().log_density(x) + 7

    chain = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
    x = fh.HMM(*chain, plain).sample(400, seed=0).observations
    found, expected = (
        fh.HMM(*chain, own).fit(x, max_iter=3, tol=None).model.emission._parameter_values()
        for own in (Own._from_arguments(plain._arguments()), plain)
    )
    for name in expected:
        assert_allclose(found[name], expected[name], 1e-5, 1e-8)


def test_a_subclass_that_logs_its_calls_keeps_its_pseudocount():
    calls = []

    class Logged(fh.Categorical):
        def log_density(self, x):
            calls.append(len(x))
            return super().log_density(x)

    fit = one_state(Logged([[0.5, 0.5]])).fit([0, 0, 0, 1], pseudocount=1)
    assert calls
    assert_allclose(fit.model.emission.probs, [[4 / 6, 2 / 6]])


def test_another_density_may_be_frozen():
    model = one_state(fh.Independent(Truncated([0.9]), fh.Poisson([1])))
    fit = model.fit(np.c_[COUNTS, COUNTS], frozen=["0.rates"])
    assert_allclose([part.rates.item() for part in fit.model.emission.emissions], [0.9, 1.5])


def raised(base):
    class Raised(base):
        def sample(self, states, rng, *predictors):
            return super().sample(states, rng, *predictors) + 1000

    return Raised


@pytest.mark.parametrize(
    "wrap", [lambda part: raised(fh.Tied)(part, [0]), raised(fh.Independent)], ids=["Tied", "Parts"]
)
def test_a_model_calls_the_sample_of_a_composite(wrap):
    model = one_state(wrap(fh.Poisson([0])))
    assert model.sample(2).observations.tolist() == [[1000], [1000]]
    assert model.sample(1, given=[0]).observations.tolist() == [[1000]]
    halving = one_state(wrap(fh.Regression([[0, 0.5]], [1e-20], lags=1)))
    assert_allclose(halving.sample(2, given=[8.0]).observations, [[1004], [1502]])
    with pytest.raises(ValueError, match="Raised.sample disagrees"):
        fh.check_family(wrap(fh.Poisson([2])), COUNTS)


class Forwarding(fh.Tied):
    def sample(self, *arguments):
        return super().sample(*arguments)


@pytest.mark.parametrize("symbols", [["a", "b"], [1, 0]])
def test_the_sample_of_a_subclass_may_return_the_names_of_symbols(symbols):
    alternating = fh.Categorical([[[0, 1], [1, 0]]], symbols)
    drawn = one_state(Forwarding(alternating, [0])).sample(4, given=symbols).observations
    assert drawn.tolist() == symbols * 2
    model = one_state(Forwarding(fh.Categorical([[1, 0]], symbols), [0]))
    x = symbols[:1] * 5
    assert model.fit(x).bootstrap(x, 2, seed=0)[0].emission.emission.probs[0, 0] == 1


def test_a_replicate_never_loses_its_numbers_of_trials():
    model = one_state(Forwarding(fh.Multinomial([[0.5, 0.5]]), [0]))
    x = np.array([[3, 4], [5, 1]])
    with pytest.raises(NotImplementedError, match="numbers of trials"):
        model.fit(x).bootstrap(x, 2, seed=0)


@pytest.mark.parametrize(
    "change",
    [
        lambda terms: terms.sum(2).astype(np.float32),
        lambda terms: terms.sum(2).round(6),
        lambda terms: np.log(np.exp(terms.sum(2)) + 1e-10),
        lambda terms: terms @ [1, 0.3],
    ],
)
def test_an_override_that_hardly_moves_the_maximum_is_accepted(change, rng):
    class Own(fh.Gaussian):
        def log_density(self, x):
            return change(stats.norm.logpdf(x[:, None], self.means, np.sqrt(self.covariances)))

    x = rng.normal(size=(1000, 2))
    fit = one_state(Own([[1, 1]], [[2, 2]])).fit(x)
    assert_allclose(fit.model.emission.means[0], x.mean(0))
