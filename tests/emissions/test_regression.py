"""Regression, against Gaussians of its residuals and NumPy's least squares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from fasthmm.emissions import Regression
from tests.emissions import oracle
from tests.support import assert_logs, shared_data, shared_json

each_covariance = pytest.mark.parametrize("covariance", oracle.COVARIANCES)


def random_regression(covariance, k, d, lags, r, seed=0):
    noise = oracle.random_emission(f"gaussian {covariance}", k, d, seed)
    slopes = np.random.default_rng(seed).normal(0, 0.4 / max(lags * d, 1), (k, d, lags * d + r))
    slopes[..., lags * d :] *= 2 * max(lags * d, 1)
    return Regression(np.dstack([noise.means, slopes]), noise.covariances, covariance, lags)


def simulated(emission, lengths, seed=0):
    shape = sum(lengths), emission.n_regressors
    regressors = np.random.default_rng(seed).normal(size=shape) if shape[1] else None
    x = oracle.sticky_model(emission).sample(lengths, seed=seed, regressors=regressors).observations
    return np.concatenate(x), regressors


def rows(emission, steps, missing):
    rng, d = np.random.default_rng(0), emission.n_features
    x = rng.normal(1, 1, (steps, emission._n_inputs))
    x[:, :d][rng.random((steps, d)) < missing] = np.nan
    x[rng.random(steps) < missing / 4, -1] = np.nan
    return x


def split(emission, x):
    """The values, NaN where not scored; the design matrix; and each state's covariance matrix."""
    d = emission.n_features
    y = np.where(np.isnan(x[:, d:]).any(1, keepdims=True), np.nan, x[:, :d])
    noise = fh.Gaussian(
        0 * emission.coefficients[..., 0], emission.covariances, emission.covariance
    )
    return y, np.column_stack([np.ones(len(x)), np.nan_to_num(x[:, d:])]), noise


def log_density(emission, x):
    y, design, noise = split(emission, x)
    each = enumerate(emission.coefficients)
    return np.transpose([oracle.log_density(noise, y - design @ own.T)[:, i] for i, own in each])


def update(emission, x, gamma):
    y, design, noise = split(emission, x)
    gamma, coefficients, scatter = gamma * ~np.isnan(y).all(1, keepdims=True), [], []
    for old, matrix, w in zip(emission.coefficients, oracle.gaussians(noise)[2][:, 0], gamma.T):
        filled, doubts = oracle.completed(y - design @ old.T, 0 * old[:, 0], matrix)
        roots = np.sqrt(w)[:, None]
        change = np.linalg.lstsq(roots * design, roots * filled)[0]
        left = roots * (filled - design @ change)
        coefficients.append(old + change.T)
        scatter.append(left.T @ left + np.tensordot(w, doubts, 1))
    matrices = np.array(scatter) / gamma.sum(0)[:, None, None]
    covariances = {
        "full": matrices,
        "tied": np.sum(scatter, 0) / gamma.sum(),
        "diag": matrices.diagonal(0, 1, 2),
        "spherical": matrices.diagonal(0, 1, 2).mean(1),
    }
    return coefficients, covariances[emission.covariance]


@pytest.mark.parametrize("missing", [0, 0.25])
@pytest.mark.parametrize("shape", [(1, 1, 0, 0), (2, 1, 1, 2), (3, 3, 2, 0), (2, 7, 0, 1)])
@each_covariance
def test_density_and_update(covariance, shape, missing):
    emission = random_regression(covariance, *shape)
    x = rows(emission, 150, missing)
    assert_logs(emission.log_density(x), log_density(emission, x))
    gamma = np.random.default_rng(1).dirichlet(np.ones(shape[0]), len(x))
    a, b = emission.statistics(x[:50], 2 * gamma[:50]), emission.statistics(x[50:], gamma[50:])
    oracle.assert_parameters(emission.update(0.5 * a + b), update(emission, x, gamma))


def test_statistics_of_different_models_merge():
    first, second = (random_regression("full", 2, 2, 1, 1, seed) for seed in (0, 1))
    x, gamma = rows(first, 100, 0), np.random.default_rng(1).dirichlet([1, 1], 100)
    both = first.statistics(x[:40], gamma[:40]) + second.statistics(x[40:], gamma[40:])
    oracle.assert_parameters(first.update(both), update(first, x, gamma))

    kept = first.update(both, frozen=["coefficients"])
    y, design, _ = split(first, x)
    left = y - design @ first.coefficients[0].T
    assert_array_equal(kept.coefficients, first.coefficients)
    assert_allclose(kept.covariances[0], left.T * gamma[:, 0] @ left / gamma[:, 0].sum())


def test_lags_stay_within_a_sequence_and_carry_over_in_a_stream():
    emission, lengths = random_regression("full", 2, 2, 2, 1), [30, 1, 0, 2, 9]
    model, (x, z) = oracle.sticky_model(emission), simulated(emission, lengths)
    x[10, 0] = z[20] = np.nan
    inputs = np.hstack([x, np.roll(x, 1, 0), np.roll(x, 2, 0), z])
    inputs[np.concatenate([np.arange(n) for n in lengths]) < 2] = np.nan
    equivalent = fh.HMM(model.start, model.transitions)
    expected = equivalent.log_likelihood(log_density(emission, inputs), lengths)
    assert_logs(model.log_likelihood(fh.Sequences(x, lengths, regressors=z)), expected)

    stream = model.stream()
    for piece in np.split(np.arange(30), [1, 2, 11]):
        stream.update(fh.Sequences(x[piece], regressors=z[piece]))
    assert_logs(stream.log_likelihood, expected[0])


@each_covariance
def test_simulated_parameters_are_recovered(covariance, tmp_path):
    truth, lengths = random_regression(covariance, 2, 2, 1, 1), [3000] * 4
    x, z = simulated(truth, lengths)
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    data = fh.Sequences(x, lengths, regressors=z)
    fit = fh.fit(data, 2, Regression, lags=1, covariance=covariance, seed=0)
    assert 0 < fit.log_likelihood - oracle.sticky_model(truth).log_likelihood(data).sum() < 30
    fit.model.save(tmp_path / "model.npz")
    assert_array_equal(fh.load(tmp_path / "model.npz").viterbi(data)[0], fit.model.viterbi(data)[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda z: z * [1e-40, 1e40],
        lambda z: z + [1e6, 0],
        lambda z: np.column_stack([z, np.full(len(z), 0.1), np.zeros(len(z))]),
        lambda z: np.column_stack([z, z @ [0.3, 7], z[:, 0]]),
    ],
    ids=["scaled", "offset", "constant", "collinear"],
)
def test_awkward_regressors_change_nothing(change):
    x, z = simulated(random_regression("diag", 2, 1, 0, 2, seed=3), [800])
    plain, other = (
        fh.fit(fh.Sequences(x, regressors=own), 2, Regression, seed=0) for own in (z, change(z))
    )
    assert_allclose(other.log_likelihood, plain.log_likelihood, atol=0.01)


def test_a_close_fit_keeps_its_digits():
    rng = np.random.default_rng(0)
    times = 1e9 + np.cumsum(1e4 + 0.01 * rng.standard_normal(5000))
    found = fh.fit(times, 1, Regression, lags=1).model.emission
    assert_allclose(found.covariances.item(), np.diff(times).var(), rtol=2e-3)


@each_covariance
def test_an_exact_fit_is_held_by_the_floor(covariance):
    z, rng = np.linspace(1, 2, 200), np.random.default_rng(0)
    x = np.where(z < 1.5, 3 * z + 0.1, rng.normal(size=200) * (covariance != "tied") - z)
    with pytest.warns(fh.FitWarning, match="floor"):
        fit = fh.fit(
            fh.Sequences(x, regressors=z), 2, Regression, covariance=covariance, labels=z >= 1.5
        )
    assert fit.model.emission.covariances.min() > 1e-12
    assert_allclose(fit.model.emission.coefficients[0, 0], [0.1, 3])


def test_a_sample_starts_at_its_level():
    model = oracle.sticky_model(Regression([[1e5, 0.5, 0.4]], [1], lags=2))
    assert_allclose(model.sample([3] * 50, seed=0).observations, 1e6, atol=9)


def test_an_own_family_with_predictors_is_sampled():
    class Counter(fh.Emission):
        parameters = {"steps": fh.Parameter("K")}
        n_lags, n_regressors = 2, 1

        def log_density(self, x):
            return np.zeros((len(x), self.n_states))

        def sample(self, states, rng, predictors):
            return predictors @ [1, 10, 100] + self.steps[states]

    z = [0, 0, 1, 0, 0, 0, 0]
    x = oracle.sticky_model(Counter([1])).sample([3, 0, 4], regressors=z).observations
    assert [own.ravel().tolist() for own in x] == [[1, 2, 113], [], [1, 2, 13, 34]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Regression([[0, 1]], [1], lags=2), "at least 3"),
        (lambda: Regression([[0, 1]], [0]), r"covariances\[0, 0\] is 0"),
        (lambda: oracle.sticky_model(Regression([[0, 1]], [1])).viterbi([1.0]), "1 regressors"),
        (lambda: oracle.sticky_model(Regression([[0, 1]], [1])).sample(5), "1 regressors"),
        (lambda: fh.fit(np.arange(9.0), 1, Regression, lags=10**9), "Use fewer lags"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("name", "k", "lags"),
    [("intercept", 2, 0), ("lag", 2, 1), ("taylor_rule", 2, 1), ("taylor_rule_3_states", 3, 1)],
)
def test_the_federal_funds_rate(name, k, lags):
    table = np.genfromtxt(shared_data("fed_funds/fed_funds.csv"), delimiter=",", names=True)
    regressors = np.column_stack([table["ogap"], table["inf"]]) if "taylor" in name else None
    data = fh.Sequences(table["fedfunds"], regressors=regressors)
    fit = fh.fit(data, k, Regression, lags=lags, covariance="tied", start="stationary", seed=0)
    published = shared_json("fed_funds/reference.json")["published"][name]
    if k == 3:  # the published one is a local maximum
        assert fit.log_likelihood > -182.28
        return
    assert_allclose(fit.log_likelihood, published["log_likelihood"], atol=2e-3)
    found = np.sort(fit.model.emission.coefficients[:, 0], 0)
    assert_allclose(found, np.sort(published["coefficients"], 0), atol=0.01)


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_the_floor_holds_an_exact_fit_with_missing_values(covariance):
    z, rng = np.linspace(1, 2, 200), np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    x[:100, 0] = 3 * z[:100]
    x[rng.random(x.shape) < 0.2] = np.nan
    with pytest.warns(fh.FitWarning, match="collapsed in state 0: .* variance floor"):
        fit = fh.fit(
            fh.Sequences(x, regressors=z), 2, Regression, covariance=covariance, labels=z >= 1.5
        )
    assert fit.converged and 1e-12 < fit.model.emission.covariances.flat[0] < 1e-5


@pytest.mark.parametrize(
    ("lags", "text"),
    [(0, "with a value of every regressor. Omit"), (1, r"\(lags=1\) and .* fewer lags. Omit")],
)
def test_regressors_whose_gaps_cover_every_step(lags, text):
    regressors = np.tile([[1.0, np.nan], [np.nan, 2.0]], (10, 1))
    with pytest.raises(ValueError, match=text):
        fh.fit(fh.Sequences(np.arange(20.0), regressors=regressors), 1, Regression, lags=lags)
