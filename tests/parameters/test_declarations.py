"""All that follows from declaring parameters, for a user's family and a user's transitions."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fasthmm as fh
from fasthmm.parameters import Coordinates
from tests import oracle
from tests.support import assert_logs, assert_probabilities

HALF, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]


class Normal(fh.Emission):
    parameters = {"centres": fh.Parameter("K"), "spreads": fh.Parameter("K", "positive")}

    def log_density(self, x):
        z = (x - self.centres) / self.spreads
        return np.where(np.isnan(x), 0.0, -0.5 * z**2 - np.log(self.spreads * np.sqrt(2 * np.pi)))


class Fading(fh.Transitions):
    parameters = {"rate": fh.Parameter("", "positive"), "shares": fh.Parameter("K", "distribution")}
    n_covariates = 1

    def matrices(self, covariates):
        memory = np.exp(-self.rate * covariates[:, :, None])
        return memory * np.eye(self.n_states) + (1 - memory) * self.shares


OWN = fh.HMM(HALF, STICKY, Normal([0, 3], [1, 2]))
BUILT_IN = fh.HMM(HALF, STICKY, fh.Gaussian([0, 3], [1, 4]))
X = BUILT_IN.sample([60, 1, 200, 90], seed=0).observations


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e5, 1e7)])
def test_the_numerical_m_step_is_the_maximum_in_any_units(scale, shift):
    x = [scale * part + shift for part in X]
    model = fh.HMM(HALF, STICKY, Normal(np.array([0, 3]) * scale + shift, [scale, 2 * scale]))
    ours, exact = (
        model.update(model.statistics(x)),
        BUILT_IN.update(BUILT_IN.statistics(X)).emission,
    )
    assert_allclose((ours.emission.centres - shift) / scale, exact.means[:, 0], atol=1e-3)
    assert_allclose((ours.emission.spreads / scale) ** 2, exact.covariances[:, 0], rtol=1e-3)


def test_a_density_and_a_declaration_are_enough_for_a_fit_from_scratch():
    x = [part * 50 + 1000 for part in X]
    ours, built_in = (fh.fit(x, 2, family, seed=0, restarts=2) for family in (Normal, fh.Gaussian))
    assert_allclose(ours.log_likelihood, built_in.log_likelihood, atol=1e-3)
    assert_allclose(ours.model.emission.centres, built_in.model.emission.means[:, 0], rtol=1e-4)
    assert ours.n_parameters == built_in.n_parameters == 7


def test_a_parameter_is_frozen_by_name():
    ours, built_in = OWN.fit(X, frozen="centres"), BUILT_IN.fit(X, frozen="means")
    assert_array_equal(ours.model.emission.centres, [0, 3])
    assert_allclose(ours.log_likelihood, built_in.log_likelihood, atol=1e-4)
    assert (ours.n_parameters, ours.model.n_parameters) == (5, 7)
    assert_allclose(ours.aic, 10 - 2 * ours.log_likelihood)
    assert_allclose(ours.bic, 5 * np.log(351) - 2 * ours.log_likelihood)


def test_parts_are_frozen_one_by_one():
    both = fh.Independent(fh.Poisson([1, 5]), fh.Poisson([2, 3]))
    model = fh.HMM(HALF, STICKY, both)
    first, second = model.fit(
        model.sample(99, seed=0)[0], frozen="1.rates"
    ).model.emission.emissions
    assert second.rates.tolist() == [[2], [3]] and first.rates.tolist() != [[1], [5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [1, -1]), r"spreads\[1\] is -1.0, but it must be greater than 0"),
        (([0, 1], [1, 1, 1]), r"spreads has the shape \(3,\), .* K is 2"),
        (([0, 1],), "takes the arguments"),
    ],
)
def test_declared_parameters_are_checked(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Normal(*arguments)


def test_a_covariance_must_be_symmetric_in_any_units():
    declared = fh.Parameter("D, D", "covariance")
    for unit in 1e-12, 1, 1e12:
        declared.checked("noise", unit * np.array([[2, 1e-17], [0, 2]]))
        with pytest.raises(ValueError, match="transposed entry"):
            declared.checked("noise", unit * np.array([[2, 1], [0, 2]]))


def test_own_classes_print_pickle_save_and_reorder(tmp_path):
    model = fh.HMM(HALF, Fading(0.3, [0.4, 0.6]), OWN.emission).reordered([1, 0], ["wild", "calm"])
    data = fh.Sequences(X[0], covariates=np.arange(60) % 3)
    model.save(tmp_path / "own.npz")
    assert "spreads=array([2., 1.])" in repr(model) and "'wild'" in repr(model)
    for copy in fh.load(tmp_path / "own.npz"), pickle.loads(pickle.dumps(model)):
        assert (type(copy.emission), copy.names) == (Normal, ("wild", "calm"))
        assert copy.transitions.shares.tolist() == [0.6, 0.4]
        assert copy.log_likelihood(data) == model.log_likelihood(data)


class UpAndDown(fh.Transitions):
    parameters = {"up": fh.Parameter("", "probability"), "down": fh.Parameter("", "probability")}
    n_states = 2

    def matrices(self, covariates):
        matrix = [[1 - self.up, self.up], [self.down, 1 - self.down]]
        return np.tile(matrix, (len(covariates), 1, 1))


class FirstIsWide(fh.Emission):
    parameters = {"centres": fh.Parameter("K")}

    def log_density(self, x):
        return stats.norm.logpdf(x, self.centres, [2, 1])


@pytest.mark.parametrize(
    "parts",
    [
        (UpAndDown(0.1, 0.4), BUILT_IN.emission),
        (STICKY, fh.Independent(fh.Bernoulli([0.1, 0.9]), FirstIsWide([0, 3]))),
    ],
)
def test_states_that_a_class_tells_apart_are_not_reordered(parts):
    model = fh.HMM(HALF, *parts)
    assert model.reordered([0, 1], ["a", "b"]).names == ("a", "b")
    with pytest.raises(TypeError, match="not enough to reorder .* class of your own"):
        model.reordered([1, 0])


def test_a_fit_keeps_the_order_of_states_that_its_class_tells_apart():
    fit = fh.fit(X[2], 2, FirstIsWide, seed=0, restarts=4)
    assert_allclose(fit.model.log_likelihood(X[2]), fit.log_likelihood)
    assert_allclose(fit.model.emission.centres, [3, 0], atol=0.6)


def test_an_argument_that_is_not_declared_is_never_lost(tmp_path):
    class Shifted(Normal):
        def __init__(self, centres, spreads, shift=0.0):
            super().__init__(centres, spreads)
            self.shift = shift

    with pytest.raises(TypeError, match="`parameters` or `settings`"):
        fh.HMM(HALF, STICKY, Shifted([0, 3], [1, 2], 5.0)).save(tmp_path / "lost.npz")

    class Declared(Normal):
        settings = ("shift",)

    fh.HMM(HALF, STICKY, Declared([0, 3], [1, 2], 5.0)).save(tmp_path / "kept.npz")
    assert fh.load(tmp_path / "kept.npz").emission.shift == 5


@pytest.mark.parametrize(
    ("default", "given"),
    [(np.exp, np.log), (lambda x: x, lambda x: -x), ({}, {"a": 1}), (np.int64(1), np.int64(2))],
)
def test_an_undeclared_argument_is_told_from_a_default_of_its_type(default, given):
    class Extra(Normal):
        def __init__(self, centres, spreads, extra=default):
            super().__init__(centres, spreads)
            self.extra, self.closure = extra, lambda: centres

    assert Extra([0], [1])._is_declared and not Extra([0], [1], given)._is_declared


def test_a_setting_of_any_name_or_of_none_is_kept_or_refused(tmp_path):
    class Capped(Normal):
        settings, cap = ("parts", "cap"), 10

    class Linked(Normal):
        settings = ("family",)

    fh.HMM([1], [[1]], Capped([0], [1], [2, 3], None)).save(tmp_path / "own.npz")
    loaded = fh.load(tmp_path / "own.npz").emission
    assert (loaded.parts, loaded.cap) == ([2, 3], None)
    with pytest.raises(TypeError, match="called 'family'.*Rename the argument"):
        fh.HMM([1], [[1]], Linked([0], [1], "gamma")).save(tmp_path / "own.npz")


def test_a_checkpoint_is_not_resumed_under_other_settings(tmp_path):
    class Shifted(Normal):
        settings = ("shift",)

    def fit(shift):
        model = fh.HMM(HALF, STICKY, Shifted([0, 3], [1, 2], shift))
        return model.fit(X, max_iter=1, tol=None, checkpoint=tmp_path / "fit.npz")

    assert fit(1.0).log_likelihood == fit(1.0).log_likelihood
    with pytest.raises(ValueError, match="does not belong to this fit: its starting model's form"):
        fit(2.0)


def test_a_subclass_may_replace_update():
    class Fixed(fh.Poisson):
        def update(self, statistics):
            return self

    for tol in None, 1e-8:
        fit = fh.HMM(HALF, STICKY, Fixed([1, 5])).fit([0, 1, 6, 7, 1, 0, 0], tol=tol, max_iter=99)
        assert fit.model.emission.rates.tolist() == [[1], [5]]


def test_a_users_family_runs_on_a_bounded_portion_at_a_time(rng):
    x, weights = rng.normal(1, 2, (3000, 1000, 1)), rng.random(3000)
    OWN.log_likelihood(x[:300])
    tracemalloc.start()
    scores = OWN.log_likelihood(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * x.nbytes * 0.7  # a table of it all, with no temporaries, is twice x
    assert_logs(scores, BUILT_IN.log_likelihood(x))
    assert_array_equal(OWN.viterbi(x[:600]).path, BUILT_IN.viterbi(x[:600]).path)
    ours, built_in = (model.statistics(x[:600], weights=weights[:600]) for model in (OWN, BUILT_IN))
    assert_probabilities(ours.transitions, built_in.transitions)


class Walk(fh.Emission):
    n_states = 2

    def log_density(self, x):
        return np.where(np.isnan(x), 0.0, -0.5 * np.diff(x, axis=0, prepend=x[:1]) ** 2 / [1, 4])


class LaggedWalk(fh.Emission):
    n_states, n_lags = 2, 1

    def log_density(self, x):
        return -0.5 * (x[:, :1] - x[:, 1:]) ** 2 / [1, 4]


def test_a_density_that_looks_back_does_not_cross_sequences():
    model, lagged = (fh.HMM(HALF, STICKY, family()) for family in (Walk, LaggedWalk))
    alone = [model.log_likelihood(part) for part in X]
    assert_logs(model.log_likelihood(X), alone)
    assert_logs(lagged.log_likelihood(X), alone)

    stream = model.stream()
    stream.update(X[0][:5])
    with pytest.raises(ValueError, match="Set n_lags"):
        stream.update(X[0][5:])
    stream = lagged.stream()
    filtered = [stream.update(part) for part in np.split(X[0], [1, 1, 2, 30])]
    assert_probabilities(np.concatenate(filtered), model.filter(X[0]))


def test_own_transitions_reach_the_maximum_of_an_independent_likelihood(rng):
    gaps, emission = rng.exponential(size=300), fh.Gaussian([0, 3], [1, 1])
    truth = fh.HMM(HALF, Fading(0.5, [0.3, 0.7]), emission)
    x = truth.sample(300, seed=0, covariates=gaps).observations
    densities = stats.norm.pdf(x, [0, 3])

    def loss(free):
        alpha, total = np.array(HALF) * densities[0], 0.0
        for gap, density in zip(gaps[1:], densities[1:]):
            total, alpha = total + np.log(alpha.sum()), alpha / alpha.sum()
            kept = np.exp(-free[0] * gap)
            alpha = (kept * alpha + (1 - kept) * np.array([free[1], 1 - free[1]])) * density
        return -total - np.log(alpha.sum())

    best = optimize.minimize(loss, [0.5, 0.3], bounds=[(0.01, 9), (0.01, 0.99)])
    fit = truth.fit(fh.Sequences(x, covariates=gaps), frozen=["start", "emission"])
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-4)
    assert_allclose([fit.model.transitions.rate, fit.model.transitions.shares[0]], best.x, 1e-2)
    assert fit.n_parameters == 2
    with pytest.raises(ValueError, match="take 1 covariates, but x has 0"):
        truth.log_likelihood(x)


@pytest.mark.parametrize("lengths", [[300], [3] * 200])
def test_a_stationary_start_is_fitted_to_its_exact_maximum(lengths):
    model = fh.HMM("stationary", STICKY, BUILT_IN.emission)
    assert_allclose(model.start, [2 / 3, 1 / 3])
    x = BUILT_IN.sample(lengths, seed=1).observations
    frames = [stats.norm.logpdf(part, [0, 3], [1, 2]) for part in x]

    def loss(leaving):
        a, b = leaving
        chain = np.array([b, a]) / (a + b), np.array([[1 - a, a], [b, 1 - b]])
        return -fh.HMM(*chain).log_likelihood(frames).sum()

    best = optimize.minimize(loss, [0.1, 0.2], bounds=[(1e-3, 0.99)] * 2, tol=1e-12)
    fit = model.fit(x, frozen="emission")
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-4)
    chain = fit.model.start, fit.model.transitions
    assert_logs(fit.log_likelihood, sum(oracle.solve(*chain, f).log_likelihood for f in frames))
    assert fit.n_parameters == 2


@pytest.mark.parametrize(
    "emission",
    [
        fh.Bernoulli([[0.2, 1], [0, 0.7]]),
        fh.Categorical([[0.2, 0, 0.8], [0.3, 0.3, 0.4]]),
        fh.Gaussian(np.eye(2), [[[2, 1], [1, 3]], [[1, -0.5], [-0.5, 9]]], "full"),
        fh.Independent(fh.Poisson([0, 4]), Normal([0, 1], [2, 3])),
    ],
)
def test_coordinates_give_the_parameters_back_and_keep_what_is_fixed(emission, rng):
    coordinates = Coordinates(emission)
    vector = coordinates.encode(emission)
    same = coordinates.decode(vector, emission)._parameter_values()
    moved = coordinates.decode(vector + rng.normal(size=len(vector)), emission)._parameter_values()
    for name, values in emission._parameter_values().items():
        assert_allclose(same[name], values, atol=1e-14)
        assert_array_equal(moved[name] == values, emission._fixed_entries[name])


def test_scaled_statistics_are_those_of_weighted_data():
    mixture = fh.GaussianMixture([HALF] * 2, [[[0], [1]], [[3], [4]]], np.ones((2, 2, 1)))
    model = fh.HMM(
        HALF, STICKY, fh.Independent(mixture, fh.Poisson([1, 4]), fh.Categorical(STICKY))
    )
    old, new = model.sample([80, 50], seed=0).observations
    ours = model.update(np.float64(0.25) * model.statistics(old) + model.statistics(new))
    weighted = model.update(model.statistics([old, new], weights=[0.25, 1]))
    assert_logs(ours.log_likelihood(old), weighted.log_likelihood(old))


def test_segments_are_the_runs_of_the_path():
    model = fh.HMM(HALF, STICKY, fh.Categorical(np.eye(2)))
    runs = model.segments([[0, 0, 1], [], [1, 1], [0]])
    assert runs.dtype.names == ("sequence", "state", "begin", "end")
    assert runs.tolist() == [(0, 0, 0, 2), (0, 1, 2, 3), (2, 1, 0, 2), (3, 0, 0, 1)]
