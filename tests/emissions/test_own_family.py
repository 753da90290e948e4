"""A user's family in plain NumPy: inside `Independent`, and as a subclass of a built-in one."""

import runpy
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fasthmm as fh
from tests.emissions import oracle
from tests.support import ROOT, assert_logs


class Arrivals(fh.Emission):
    """`fh.Poisson` with one feature, written again."""

    n_features = 1

    def __init__(self, rates):
        self.rates = np.asarray(rates, float)
        self.n_states = self.n_parameters = len(self.rates)

    def log_density(self, x):
        return np.where(np.isnan(x), 0.0, stats.poisson.logpmf(x, self.rates))

    def statistics(self, x, posteriors):
        return {"seen": ~np.isnan(x[:, 0]) @ posteriors, "sum": np.nan_to_num(x[:, 0]) @ posteriors}

    def update(self, statistics):
        return Arrivals(statistics["sum"] / statistics["seen"])

    @classmethod
    def initial(cls, x, posteriors, rng):
        return cls((np.nan_to_num(x[:, 0]) @ posteriors + 1) / (posteriors.sum(0) + 1))

    def sample(self, states, rng):
        return rng.poisson(self.rates[states])


def model_with(counts):
    normal, symbols = (oracle.random_emission(f, 2, 2) for f in ("gaussian full", "categorical"))
    return oracle.sticky_model(fh.Independent(normal, fh.Independent(counts([2, 9]), symbols)))


def test_an_own_part_does_what_a_built_in_one_does():
    own, built_in = model_with(Arrivals), model_with(fh.Poisson)
    x, lengths = oracle.observations(own.emission, 300, missing=0.1), [100, 200]
    assert_logs(own.log_likelihood(x, lengths), built_in.log_likelihood(x, lengths))
    assert_allclose(own.aic(x), built_in.aic(x))

    options = {"max_iter": 4, "tol": None, "pseudocount": 0.5, "frozen": ["means"]}
    fits = (model.fit(x, lengths, weights=[1, 3], **options) for model in (own, built_in))
    assert_logs(*(fit.history for fit in fits))
    merged = own.update(own.statistics(x[:100]) + own.statistics(x[100:]))
    whole = built_in.update(built_in.statistics(x, lengths))
    assert_logs(merged.log_likelihood(x), whole.log_likelihood(x))


@pytest.mark.parametrize("counts", [Arrivals, fh.Poisson])
def test_nested_parts_from_scratch(counts):
    truth = model_with(counts)
    x, _ = truth.sample(1000, seed=0)
    inner = {"parts": [(counts, 1), (fh.Categorical, 1, {"n_symbols": 8})]}
    parts = [(fh.Gaussian, 2, {"covariance": "full"}), (fh.Independent, 2, inner)]
    fit = fh.fit(x, 2, fh.Independent, parts=parts, seed=0, restarts=4)
    assert 0 < fit.log_likelihood - truth.log_likelihood(x) < 30


def test_a_part_of_the_wrong_shape_is_named():
    class Flat(Arrivals):
        def log_density(self, x):
            return np.zeros((len(x), 1))

    with pytest.raises(ValueError, match=r"Flat.log_density\(x\) must have the shape \(5, 2\)"):
        model_with(Flat).log_likelihood(np.zeros((5, 4)))


def test_a_subclass_of_a_built_in_family_is_obeyed():
    class Tempered(fh.Poisson):
        def log_density(self, x):
            return super().log_density(x) / 2

    x = [1, 4, 2]
    halved = oracle.sticky_model(Tempered([3])).log_likelihood(x)
    assert_allclose(halved, stats.poisson.logpmf(x, 3).sum() / 2)


def test_the_example_recovers_a_beta_binomial():
    example = runpy.run_path(str(ROOT / "examples" / "own_family.py"))
    found, truth, order = example["found"], example["truth"].emission, example["order"]
    for name in truth.parameters:
        errors, expected = example["errors"][name][order], getattr(truth, name)
        assert (errors < 0.3 * expected).all()
        assert (abs(getattr(found, name)[order] - expected) < 3 * errors).all()


def test_a_state_that_collapses_onto_an_outlier_is_warned_of():
    class Spike(fh.Emission):
        parameters = {"centres": fh.Parameter("K"), "scales": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return -abs(x - self.centres) / self.scales - np.log(2 * self.scales)

    x = np.random.default_rng(0).laplace(size=60)
    x[30] = -9999
    model = fh.HMM([0.5, 0.5], np.full((2, 2), 0.5), Spike([0, -9999], [1, 1]))
    with pytest.warns(fh.FitWarning, match="has collapsed in state 1:"):
        model.fit(x)


@dataclass
class Kept:
    """Statistics whose size depends on the data."""

    values: np.ndarray
    weights: np.ndarray

    def __add__(self, other):
        return Kept(np.r_[self.values, other.values], np.r_[self.weights, other.weights])


class Keeping(fh.Emission):
    parameters = {"means": fh.Parameter("K")}

    def log_density(self, x):
        return -((x - self.means) ** 2) / 2

    def statistics(self, x, posteriors):
        return Kept(x[:, 0], posteriors)

    def update(self, statistics):
        return Keeping(statistics.values @ statistics.weights / statistics.weights.sum(0))


def test_batches_of_unequal_sizes_whose_statistics_hold_rows():
    model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fh.Gaussian([0, 3], [1, 1]))
    x = model.sample([40, 700, 300], seed=0).observations
    own = fh.HMM(model.start, model.transitions, Keeping([0, 3]))
    found = own.fit(fh.Batches([x[:1], x[1:2], x[2:]])).model.emission.means
    expected = model.fit(x, frozen="covariances").model.emission.means[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.filterwarnings("error")
def test_a_family_for_extreme_values_has_no_outliers_beside_a_built_in_one(rng):
    class Cauchy(fh.Emission):
        parameters = {"centres": fh.Parameter("K"), "scales": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return -np.log(np.pi * self.scales) - np.log1p(((x - self.centres) / self.scales) ** 2)

    x = np.column_stack([rng.standard_cauchy(200), rng.normal(np.repeat([0, 5], 100))])
    x[50, 0] = 1e6
    fit = fh.fit(x, 2, [Cauchy, fh.Gaussian], seed=0, restarts=2)
    assert np.count_nonzero(np.diff(fit.model.viterbi(x).path)) == 1


def test_a_family_beside_a_built_in_one_is_called_on_one_thread(rng):
    callers = set()

    class Watched(Arrivals):
        def marginals(self, x):
            callers.add(threading.get_ident())
            return fh.Marginals(stats.poisson(np.full((len(x), 1, 1), 2.0)))

    model = fh.HMM([1], [[1]], fh.Independent(Watched([2.0]), fh.Poisson([2.0])))
    model.residuals(rng.poisson(2, (100_000, 2)), seed=0)
    assert callers == {threading.get_ident()}


def location_and_scale(formula):
    class Own(fh.Emission):
        parameters = {"centres": fh.Parameter("K"), "scales": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return np.where(np.isnan(x), 0.0, formula(x, self.centres, self.scales))

    return Own


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        (lambda x, m, s: -0.5 * ((np.log(x) - m) / s) ** 2 - np.log(s * x), "NaN"),
        (lambda x, m, s: stats.lognorm.logpdf(x, s, scale=np.exp(m)), "-inf"),
    ],
)
def test_an_observation_outside_the_support_is_named(formula, value):
    x = np.random.default_rng(0).lognormal(size=100)
    x[5] = 0
    message = rf"log-density of {value} for the row \[0.0\].* outside the support.* starting values"
    with pytest.raises(ValueError, match=message):
        fh.fit(x, 2, location_and_scale(formula), seed=0)


@pytest.mark.parametrize("centre", [-30, -100, -300, -500, -680, -1000, -1e6, 1000])
def test_starting_values_follow_data_at_which_neutral_values_overflow(centre):
    gumbel = location_and_scale(lambda x, m, s: (m - x) / s - np.exp((m - x) / s) - np.log(s))
    x = np.random.default_rng(0).gumbel(centre, 5, 200)
    found = fh.fit(np.append(x, np.nan), 1, gumbel, seed=0).model.emission
    assert_allclose(np.r_[found.centres, found.scales], stats.gumbel_r.fit(x), atol=0.01)
