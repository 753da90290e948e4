"""A collapse is told by how a family behaves, not by what its parameters are called."""

import warnings

import numpy as np
import pytest
from scipy import stats

import fasthmm as fh

HALF, STICKY = [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]]
NOISE = np.random.default_rng(0).normal(size=230)
HEALTHY = NOISE + np.repeat([0, 5], [200, 30])
STUCK = np.r_[NOISE[:200], np.full(30, 5.0)]


def collapses(emission, x, **options):
    """The texts of a fit's warnings about a collapse."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fh.HMM(HALF, STICKY, emission).fit(x, **options)
    assert all(own.category is fh.FitWarning for own in caught)
    return [str(own.message) for own in caught if "collapsed" in str(own.message)]


class Bell(fh.Emission):
    parameters = {"centres": fh.Parameter("K"), "widths": fh.Parameter("K", "positive")}

    def log_density(self, x):
        return -0.5 * ((x - self.centres) / self.widths) ** 2 - np.log(self.widths)


class Bounded(Bell):
    parameters = Bell.parameters | {"widths": fh.Parameter("K", "positive", low=0.01)}


class Logarithmic(fh.Emission):
    parameters = {"a": fh.Parameter("K"), "b": fh.Parameter("K")}

    def log_density(self, x):
        return stats.norm.logpdf(x, self.a, np.exp(self.b - 1))


class HeavyTailed(Bell):
    def log_density(self, x):
        return stats.t.logpdf(x, 3, self.centres, self.widths)


class Summed(Bell):
    least = 0.0

    def statistics(self, x, posteriors):
        return np.array([(posteriors * x**power).sum(0) for power in range(3)])

    def update(self, sums):
        centres = sums[1] / sums[0]
        variances = np.maximum(sums[2] / sums[0] - centres**2, self.least)
        return type(self)(centres, np.sqrt(variances))


class Floored(Summed):
    least = 1e-6


class Undeclared(Floored):
    parameters = {}

    def __init__(self, centres, widths):
        self.centres, self.widths = np.array(centres), np.array(widths)
        self.n_states, self.n_parameters = 2, 4


FAMILIES = [Bell, Bounded, Logarithmic, HeavyTailed, Summed, Floored, Undeclared]


@pytest.mark.parametrize("frozen", [(), "start"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_collapse_is_told(family, frozen):
    (message,) = collapses(family([0, 4], [1, 1]), STUCK, frozen=frozen)
    assert "state 1:" in message


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sound_fit_is_no_collapse(family):
    assert not collapses(family([0, 4], [1, 1]), HEALTHY)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    emission = Bell([0, 4 * unit], [unit, unit])
    assert collapses(emission, unit * STUCK) and not collapses(emission, unit * HEALTHY)


def test_a_narrow_state_whose_values_vary_is_no_collapse():
    x = np.r_[NOISE[:200], 5 + 1e-10 * NOISE[200:]]
    assert not collapses(Bell([0, 4], [1, 1]), x)


def test_only_a_free_spread_collapses():
    class Shared(Bell):
        parameters = Bell.parameters | {"widths": fh.Parameter("", "positive")}

    assert collapses(Bell([0, 5], [1, 1]), STUCK, frozen="centres")
    assert not collapses(Bell([0, 5], [1, 0.01]), STUCK, frozen="widths")
    assert not collapses(Shared([0, 0.5], 0.1), STUCK / 10)


@pytest.mark.parametrize(
    ("emission", "spread", "other"),
    [
        (fh.Gaussian([0, 5], [1, 1]), "covariances", "means"),
        (fh.StudentT([0, 5], [1, 1], [9, 9]), "scales", "dofs"),
        (fh.Gamma([1, 5], [1, 1]), "sds", "means"),
        (fh.VonMises([1, 5], [2, 2]), "concentrations", "means"),
        (fh.Tied(fh.Gamma([1, 5], [1, 1]), [0, 1]), "sds", "means"),
    ],
)
def test_a_built_in_family_knows_its_spread(emission, spread, other):
    x = np.r_[abs(NOISE[:200]) / 2, np.full(30, 5.0)]
    assert collapses(emission, x, frozen=other) and not collapses(emission, x, frozen=spread)


def test_one_count_or_the_edge_of_a_support_is_no_collapse():
    class Counts(fh.Emission):
        parameters = {"rates": fh.Parameter("K", "positive", low=0.1)}

        def log_density(self, x):
            return stats.poisson.logpmf(x, self.rates)

    class Uniform(fh.Emission):
        parameters = {"ends": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return stats.uniform.logpdf(x, 0, self.ends)

    assert not collapses(Counts([1, 9]), np.r_[np.zeros(50), (10 + 3 * NOISE).round().clip(0)])
    shares = stats.norm.cdf(NOISE) * np.repeat([0.1, 0.9], 115)
    assert not collapses(Uniform([0.2, 1]), shares)


def test_one_column_of_a_part_may_collapse():
    both = fh.Independent(fh.Gaussian([0, 0], [1, 1]), Floored([0, 4], [1, 1]))
    x = np.c_[NOISE[::-1], STUCK]
    assert collapses(both, x, frozen="0.covariances")
    assert not collapses(both, x, frozen=["1.centres", "1.widths"])


def test_a_regression_collapses_onto_a_line():
    class Line(fh.Emission):
        parameters = {"slopes": fh.Parameter("K"), "noise": fh.Parameter("K", "positive")}
        n_regressors = 1

        def log_density(self, x):
            return stats.norm.logpdf(x[:, :1], self.slopes * x[:, 1:], self.noise)

    doses = np.linspace(1, 2, 230)
    data = fh.Sequences(np.r_[NOISE[:200], 3.1 * doses[200:]], regressors=doses)
    assert collapses(Line([0, 3], [1, 1]), data)


def test_a_collapse_is_told_in_batches():
    batches = fh.Batches(lambda: [NOISE, np.tile(STUCK, 3), NOISE])
    assert collapses(Floored([0, 4], [1, 1]), batches)


@pytest.mark.parametrize("family", [Bell, Summed, Floored])
def test_a_search_prefers_a_fit_with_no_collapse(family):
    x = np.r_[NOISE + np.repeat([0, 3], 115), 7.0, 7.0]
    assert fh.fit(x, 2, family, seed=0, restarts=6).model.emission.widths.min() > 0.5
