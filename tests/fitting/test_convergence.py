"""`converged` means a maximum, and the accelerated way there is safe."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.fitting import search_problems

HALF, STICKY = [0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]]
LEVELS = fh.HMM(HALF, STICKY, fh.Gaussian([0, 3], [1, 1]))
BATCH = LEVELS.sample([20] * 100, seed=1).observations
CLOSE = {
    "symbols": fh.Categorical([[0.4, 0.3, 0.2, 0.1], [0.2, 0.3, 0.2, 0.3]]),
    "counts": fh.Poisson([[2, 5], [3, 4]]),
    "bits": fh.Bernoulli([[0.3, 0.6], [0.6, 0.5]]),
    "full": fh.Gaussian([[0, 0], [0.7, 0]], [[[1, 0.5], [0.5, 1]], np.eye(2)], "full"),
    "both": fh.Independent(fh.Gaussian([0, 0.6], [1, 1]), fh.Poisson([2, 2.5])),
}


def shortfall(fit, x):
    return fit.model.fit(x, tol=None, max_iter=300).log_likelihood - fit.log_likelihood


@pytest.mark.parametrize("name", CLOSE)
def test_acceleration_reaches_the_maximum_of_plain_em_in_far_fewer_passes(name):
    x = fh.HMM(HALF, STICKY, CLOSE[name]).sample([500] * 10, seed=0).observations
    guess, passes = fh.HMM(HALF, [[0.7, 0.3], [0.3, 0.7]], CLOSE[name]), []
    plain = guess.fit(x, tol=None, max_iter=1500).history
    fit = guess.fit(fh.Batches(lambda: passes.append(1) or [x]))
    assert fit.converged and fit.log_likelihood > plain[-1] - 0.01
    assert np.diff(fit.history).min() > -1e-9
    assert 2 * len(passes) < np.argmax(plain > plain[-1] - 0.01)


@pytest.mark.parametrize("stop", [1, 2, 5, 11])
def test_a_resumed_fit_takes_the_very_same_steps(tmp_path, stop):
    guess = fh.HMM(HALF, [[0.7, 0.3], [0.3, 0.7]], CLOSE["both"])
    x, path = fh.HMM(HALF, STICKY, CLOSE["both"]).sample(3000, seed=0)[0], tmp_path / "fit.npz"
    guess.fit(x, checkpoint=path, callback=lambda fit: len(fit.history) > stop)
    for _ in range(2):
        assert_array_equal(guess.fit(x, checkpoint=path).history, guess.fit(x).history)


@pytest.mark.parametrize(
    ("start", "transitions"),
    [([1, 1e-44], STICKY), ([1, 1e-300], STICKY), (HALF, [[1, 1e-200], [0.05, 0.95]])],
)
def test_a_tiny_probability_that_is_growing_is_not_convergence(start, transitions):
    fit = fh.HMM(start, transitions, LEVELS.emission).fit(BATCH)
    assert fit.converged
    assert_allclose(fit.log_likelihood, LEVELS.fit(BATCH).log_likelihood, atol=1e-3)


@pytest.mark.parametrize(
    ("truth", "guess"),
    [
        (fh.Poisson([[1, 0.3], [9, 0.3]]), fh.Poisson([[1, 1e-90], [9, 0.3]])),
        (fh.Bernoulli([[0.1, 0.7], [0.9, 0.7]]), fh.Bernoulli([[0.1, 1 - 1e-15], [0.9, 0.7]])),
        (CLOSE["symbols"], fh.Categorical([[0.5, 0.3, 0.2, 1e-99], [0.2, 0.3, 0.2, 0.3]])),
    ],
)
def test_nor_is_a_tiny_emission_parameter(truth, guess):
    model = fh.HMM(HALF, STICKY, truth)
    x = model.sample(3000, seed=0).observations
    fit = fh.HMM(HALF, STICKY, guess).fit(x)
    assert fit.converged and shortfall(fit, x) < 0.01


def test_a_learned_zero_is_free_also_after_saving_and_a_written_one_is_not(tmp_path):
    x = np.r_[0.0, LEVELS.sample(300, seed=0)[0][:, 0]]
    old = LEVELS.fit(x, tol=None, max_iter=400).model
    assert old.start.tolist() == [1, 0]
    old.save(tmp_path / "old.npz")
    best = LEVELS.fit(BATCH).log_likelihood
    for model in old, fh.load(tmp_path / "old.npz"), pickle.loads(pickle.dumps(old)):
        assert model.n_parameters == model.reordered([1, 0]).n_parameters == 7
        assert_allclose(model.fit(BATCH).log_likelihood, best, atol=1e-3)
    written = fh.HMM([1, 0], STICKY, LEVELS.emission)
    assert written.n_parameters == 6 and written.fit(BATCH).model.start.tolist() == [1, 0]


def test_a_refit_and_a_pseudocount_reach_a_symbol_that_was_never_seen():
    x = [0, 1, 0, 1]
    model = fh.fit(x, 2, fh.Categorical, labels=x, n_symbols=3).model
    assert model.log_likelihood([0, 2]) == -np.inf
    assert model.fit(x, labels=x, pseudocount=1).model.log_likelihood([0, 2]) > -5
    assert model.fit([0, 2, 0, 2, 0], tol=None, max_iter=3).log_likelihood > -1


class Waits(fh.Emission):
    """It declares nothing."""

    def __init__(self, means):
        self.means, self.n_states = np.array(means, float), len(means)

    def log_density(self, x):
        return -x / self.means - np.log(self.means)

    def statistics(self, x, posteriors):
        return np.array([posteriors.sum(0), x[:, 0] @ posteriors])

    def update(self, statistics):
        return Waits(statistics[1] / statistics[0])

    def sample(self, states, rng):
        return rng.exponential(self.means[states])


def mixture(first, second):
    return fh.GaussianMixture([HALF] * 2, np.array([first, second])[..., None], np.ones((2, 2, 1)))


@pytest.mark.parametrize(
    ("truth", "equal"),
    [
        (LEVELS.emission, fh.Gaussian([1, 1], [2, 2])),
        (fh.Poisson([1, 6]), fh.Poisson([3, 3])),
        (
            fh.Categorical([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]),
            fh.Categorical(np.full((2, 3), 1 / 3)),
        ),
        (mixture([0, 6], [20, 26]), mixture([3, 3], [23, 23])),
        (Waits([1, 20]), Waits([5, 5])),
    ],
)
@pytest.mark.parametrize("transitions", [STICKY, [HALF, HALF]])
def test_equal_states_are_a_saddle(truth, equal, transitions):
    model = fh.HMM(HALF, STICKY, truth)
    x = model.sample(1000, seed=0).observations
    fit = fh.HMM(HALF, transitions, equal).fit(x)
    assert fit.converged and fit.log_likelihood > model.log_likelihood(x)
    assert np.diff(fit.history).min() > -1e-9


def test_underflow_does_not_make_training_data_impossible():
    model = fh.HMM(HALF, STICKY, fh.Bernoulli([0.6, 0.9]))
    assert model.fit([np.ones(20), np.array([0, 1, 1])], weights=[1, 1e-17]).converged


def test_identical_states_on_the_variance_floor_are_left_alone():
    with pytest.warns(fh.FitWarning, match="does not vary"):
        fit = fh.fit(np.full(30, 0.5), 2, fh.Gaussian, seed=0)
    assert fit.converged and len(fit.history) < 10


def test_a_resumed_fit_takes_the_same_steps_when_an_angle_crosses_pi(tmp_path):
    chain = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
    x = fh.HMM(*chain, fh.VonMises([-2.8, 0], [1, 1])).sample(800, seed=0).observations
    model, path = fh.HMM(*chain, fh.VonMises([2.6, 0.5], [1, 1])), tmp_path / "fit.npz"
    model.fit(x, checkpoint=path, callback=lambda fit: len(fit.history) > 6)
    whole, resumed = model.fit(x), model.fit(x, checkpoint=path)
    assert len(whole.history) > 8 and whole.model.emission.means[0, 0] < 0
    assert resumed.history.tolist() == whole.history.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize(("origin", "unit"), [(1e6, 0.01), (1e9, 1)])
def test_a_fit_converges_where_rounding_disturbs_each_m_step(origin, unit, covariance):
    x = np.random.default_rng(0).normal(size=(2000, 2))
    for t in range(1, len(x)):
        x[t] += [[0.6, 0.1], [0.1, 0.6]] @ x[t - 1]
    fit = fh.fit(origin + unit * x, 1, fh.Regression, lags=1, covariance=covariance)
    slopes = np.linalg.lstsq(np.c_[np.ones(1999), x[:-1]], x[1:], rcond=None)[0][1:].T
    assert fit.converged and len(fit.history) < 20
    assert np.allclose(fit.model.emission.coefficients[0, :, 1:], slopes, atol=1e-5)


@pytest.mark.parametrize("seed", [1, 9])
def test_a_spare_state_does_not_stop_on_a_plateau(seed):
    """With the same `tol` in every iteration, these fits end 2.7 and 1.7 nats short."""
    truth = fh.HMM(HALF, [[0.97, 0.03], [0.03, 0.97]], fh.Poisson([2, 7]))
    x = truth.sample(300_000, seed=seed).observations
    matrix = [[0.97, 0.015, 0.015], [0.03, 0.5, 0.47], [0.03, 0.47, 0.5]]
    fit = fh.HMM(np.full(3, 1 / 3), matrix, fh.Poisson([2, 6.7, 7.3])).fit(x)
    assert fit.converged and fit.model.fit(x, tol=1e-13).log_likelihood < fit.log_likelihood + 0.1


def test_a_very_rare_state_does_not_stop_on_a_plateau():
    """With the `tol` of the common states, this fit ends about 2 nats short of its maximum."""
    _, x, _ = search_problems.draw(search_problems.rare_state_in_large_data, 1027)
    counts = (
        [[9710, 279, 10], [299, 9700, 1], [2, 6920, 3078]],
        [
            [577, 1574, 2458, 836, 1329, 1035, 420, 1771],
            [855, 1665, 1186, 1519, 487, 1068, 1522, 1697],
            [0.1, 5, 643, 4765, 4, 4568, 4, 10],
        ],
    )
    matrix, probs = (own / np.sum(own, 1, keepdims=True) for own in counts)
    fit = fh.HMM([0, 0, 1], matrix, fh.Categorical(probs)).fit(x)
    further = fit.model.fit(x, tol=1e-12)
    assert fit.converged and further.log_likelihood < fit.log_likelihood + 0.1
