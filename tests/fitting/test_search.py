"""fh.fit: the best optimum, in any units, on any data."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.fitting import search_problems
from tests.support import memoised


def simulated(family, seed):
    """A model of 3 to 5 states, sticky for even seeds, and 4,000 steps from it."""
    rng, k = np.random.default_rng(seed), 3 + seed % 3
    stay = 0.0 if seed % 2 else 0.8
    transitions = stay * np.eye(k) + (1 - stay) * rng.dirichlet(np.ones(k), k)
    d = rng.integers(1, 4)
    emission = {
        fh.Gaussian: fh.Gaussian(rng.normal(0, 3, (k, d)), rng.uniform(0.3, 2, (k, d))),
        fh.Categorical: fh.Categorical(rng.dirichlet(np.full(12, 0.3), k)),
        fh.Poisson: fh.Poisson(rng.gamma(1, 8, (k, d))),
        fh.Bernoulli: fh.Bernoulli(rng.beta(0.5, 0.5, (k, 6))),
        fh.Multinomial: fh.Multinomial(rng.dirichlet(np.ones(4), k)),
    }[family]
    model = fh.HMM(np.full(k, 1 / k), transitions, emission)
    x, states = model.sample([200] * 20, seed=seed)
    if family is fh.Multinomial:
        x = rng.multinomial(8, emission.probs[np.array(states)])
    return model, x


@pytest.mark.filterwarnings("error", "ignore:the fit did not converge")
@pytest.mark.parametrize("seed", [0, 5])
@pytest.mark.parametrize(
    "family", [fh.Gaussian, fh.Categorical, fh.Poisson, fh.Bernoulli, fh.Multinomial]
)
def test_a_default_fit_is_as_good_as_the_truth(family, seed):
    truth, x = simulated(family, seed)
    fit = fh.fit(x, truth.n_states, family, seed=seed)
    assert fit.log_likelihood > truth.log_likelihood(x).sum() - 10
    assert np.diff(fit.history).min() > -1e-8


TRUTH = fh.HMM(
    [0.4, 0.3, 0.3],
    0.7 * np.eye(3) + 0.1,
    fh.Gaussian([[60, 100], [100, 140], [130, 90]], [[90, 200], [150, 100], [200, 120]]),
)
X = TRUTH.sample(600, seed=0)[0].round()
QUICK = {"seed": 0, "restarts": 6}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize(
    ("scale", "shift", "dtype"),
    [(1e-6, 0, float), (1e6, 0, float), (1, 1e9, float), ([1e-6, 1e6], [0, 1e9], float)]
    + [(1, 0, np.float32), (1, 0, np.uint8)],
)
def test_units_do_not_matter(covariance, scale, shift, dtype):
    moved = (X * scale + shift).astype(dtype)
    plain, other = (fh.fit(x, 3, fh.Gaussian, covariance=covariance, **QUICK) for x in (X, moved))
    assert_array_equal(other.model.viterbi(moved).path, plain.model.viterbi(X).path)
    assert_allclose((other.model.emission.means - shift) / scale, plain.model.emission.means, 1e-6)
    squares = np.square(scale) if covariance == "diag" else np.outer(scale, scale)
    assert_allclose(
        other.model.emission.covariances / squares, plain.model.emission.covariances, 1e-5
    )


def with_outlier(x):
    return np.where(np.arange(len(x))[:, None] == 77, 1e12, x)


AWKWARD = {
    "a constant column": (np.c_[X, np.full(600, 7.0)], "does not vary"),
    "an all-zero column": (np.c_[X, np.zeros(600)], "does not vary"),
    "one value only": (np.full((50, 1), 3.0), "does not vary"),
    "three values only": (np.arange(600.0)[:, None] % 3, "variance floor"),
    "one huge outlier": (with_outlier(X), "variance floor"),
    "sequences of length 1": (X[:, None, :], "length 1"),
    "as many states as observations": (X[:3], "variance floor"),
    "a column that is always missing": (np.c_[X, np.full(600, np.nan)], ""),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_gives_a_usable_model_and_a_warning(name, covariance):
    x, warning = AWKWARD[name]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fh.FitWarning)
        fit = fh.fit(x, 3, fh.Gaussian, covariance=covariance, **QUICK)
    assert warning in " ".join(str(each.message) for each in caught)
    assert np.isfinite(fit.model.posteriors(x)).all()
    assert_allclose(np.sum(fit.model.log_likelihood(x)), fit.log_likelihood, rtol=1e-9)
    assert np.diff(fit.history).min() > -1e-7


def test_collinear_columns_do_not_hide_the_states():
    x = np.c_[X, X @ [1, 2]]
    with pytest.warns(fh.FitWarning, match="collinear"):
        fit = fh.fit(x, 3, fh.Gaussian, covariance="full", **QUICK)
    assert_allclose(np.sort(fit.model.emission.means[:, 0]), [60, 100, 130], atol=3)


def test_an_outlier_costs_one_state_and_no_more():
    with pytest.warns(fh.FitWarning):
        fit = fh.fit(with_outlier(X), 4, fh.Gaussian, seed=0)
    assert_allclose(np.sort(fit.model.emission.means[:, 0])[:3], [60, 100, 130], atol=3)


@memoised
def means_of_three_states(x, options):
    return fh.fit(x, 3, fh.Gaussian, **options).model.emission.means


@pytest.mark.parametrize("outlier", [1e5, 1e12, [1e12, 100]])
@pytest.mark.parametrize("covariance", ["diag", "spherical", "full", "tied"])
def test_an_outlier_is_named_and_leaves_the_other_states_as_they_were(covariance, outlier):
    x, options = X.copy(), {"covariance": covariance, "seed": 0, "restarts": 4}
    x[77] = np.nan
    clean = means_of_three_states(x, options)
    x[77] = outlier
    with pytest.warns(fh.FitWarning) as caught:
        means = fh.fit(x, 4, fh.Gaussian, **options).model.emission.means
    assert f"outlier {x[77, 0]:g} in column 0" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert_allclose(np.sort(means[:, 0]), [*np.sort(clean[:, 0]), x[77, 0]], rtol=1e-3)


def test_a_state_collapsed_onto_repeated_values_does_not_win(rng):
    x = np.where(rng.random(600) < 0.1, 80.0, TRUTH.sample(600, seed=1)[0][:, 0])
    assert fh.fit(x, 3, fh.Gaussian, seed=0).model.emission.covariances.min() > 1


def test_frozen_means_with_free_variances():
    means = np.array([[50.0, 90], [100, 150], [140, 80]])
    model = fh.HMM(TRUTH.start, TRUTH.transitions, fh.Gaussian(means, np.full((3, 2), 500)))
    fitted = model.fit(X, frozen="means", tol=1e-13).model
    gamma = fitted.posteriors(X)[:, :, None]
    assert_array_equal(fitted.emission.means, means)
    spread = (gamma * (X[:, None] - means) ** 2).sum(0) / gamma.sum(0)
    assert_allclose(fitted.emission.covariances, spread, rtol=1e-5)


def test_the_seed_alone_decides():
    histories = []
    for global_seed in 1, 2:
        np.random.seed(global_seed)  # noqa: NPY002
        histories.append(fh.fit(X, 3, fh.Gaussian, **QUICK).history)
    assert_array_equal(*histories)


def test_the_cap_holds_for_a_fit_from_scratch():
    with pytest.warns(fh.FitWarning, match="did not converge") as caught:
        fit = fh.fit(X, 5, fh.Gaussian, max_iter=2, **QUICK)
    assert (fit.converged, len(fit.history), caught[0].filename) == (False, 3, __file__)


def test_a_few_labels_name_the_states():
    x, states = TRUTH.sample(600, seed=2)
    labels = np.where((np.arange(600) % 50 == 0) & (states != 1), states, -1)
    fit = fh.fit(x, 3, fh.Gaussian, labels=labels, seed=0)
    assert (fit.model.viterbi(x).path == states).mean() > 0.95


def test_labels_name_the_states_even_if_a_random_sample_would_miss_them():
    x, states = map(np.array, TRUTH.sample([60] * 10_000, seed=2))
    labels = np.where(np.arange(10_000)[:, None] == 4321, states, -1)
    for seed in range(3):
        fit = fh.fit(x, 3, fh.Gaussian, labels=labels, seed=seed, restarts=1)
        assert_allclose(fit.model.emission.means, TRUTH.emission.means, atol=1)


def test_two_states_on_one_cluster_are_rearranged():
    """On a grid of unequal clusters, few first guesses give each a state of its own."""
    means, shares = 6 * np.indices((4, 3)).reshape(2, -1).T, 1.4 ** np.arange(12)
    shares /= shares.sum()
    truth = fh.HMM(shares, [shares] * 12, fh.Gaussian(means, np.ones((12, 2))))
    x, _ = truth.sample([100] * 30, seed=0)
    found = [fh.fit(x, 12, fh.Gaussian, seed=seed).log_likelihood for seed in range(12)]
    assert np.count_nonzero(np.array(found) > truth.fit(x).log_likelihood - 1) >= 8


@pytest.mark.parametrize("lengths", [[40] * 30, [100_000]])
def test_a_left_right_model(lengths):
    transitions = np.eye(3) + np.array([[-1, 1, 0], [0, -1, 1], [0, 0, 0]]) * 4 / lengths[0]
    x, _ = fh.HMM([1, 0, 0], transitions, TRUTH.emission).sample(lengths, seed=3)
    model = fh.fit(x, 3, fh.Gaussian, left_right=True, **QUICK).model
    assert_array_equal(model.start, [1, 0, 0])
    assert_array_equal(model.transitions > 0, transitions > 0)
    assert_allclose(model.emission.means, TRUTH.emission.means, atol=3)


def test_options_go_to_the_family():
    x = np.c_[X, X[:, 0] // 50]
    parts = [(fh.GaussianMixture, 2, {"n_components": 2}), (fh.Categorical, 1, {"n_symbols": 6})]
    fit = fh.fit(x, 2, fh.Independent, parts=parts, tol=1e-5, **QUICK)
    mixture, symbols = fit.model.emission.emissions
    assert (mixture.means.shape, symbols.probs.shape) == ((2, 2, 2), (2, 6))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:2]}, "more states than observations"),
        ({"x": []}, "more states than observations"),
        ({"x": np.full(9, np.nan)}, "more states than observations"),
        ({"x": [X, np.r_[X[:5], [[0, np.inf]]]]}, "inf at sequence 1, step 5, column 1"),
        ({"n_states": 0}, "n_states"),
        ({"n_states": 10**6}, "limit"),
        ({"seed": -1}, "seed"),
        ({"restarts": 0}, "restarts"),
        ({"family": TRUTH.emission}, "family must be a class"),
        ({"family": "gaussian"}, "family must be a class"),
        ({"end": [0.1] * 3}, "end must be True or False"),
        ({"frozen": "rates"}, "frozen"),
        ({"n_iter": 5}, "n_iter"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fh.fit(**{"x": X, "n_states": 3, "family": fh.Gaussian, **arguments})


def test_a_short_burst_among_a_million_steps_gets_a_state(rng):
    x = rng.normal(size=1_000_000)
    x[600_000:600_200] += 3
    model = fh.fit(x, 2, fh.Gaussian, seed=0).model
    assert_allclose(model.emission.means[:, 0], [0, 3], atol=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_clipped_values_do_not_win_a_state(seed):
    truth = fh.HMM([0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]], fh.Gaussian([0, 3], [1, 1]))
    x = np.minimum(truth.sample(2000, seed=0).observations, 4.3)
    assert fh.fit(x, 3, fh.Gaussian, seed=seed).model.emission.covariances.min() > 0.01


def test_one_training_sequence_does_not_fix_the_first_state_of_new_data():
    smoothed, free = (fh.fit(X, 3, fh.Gaussian, start=s, **QUICK) for s in ("smoothed", "free"))
    first = smoothed.model.posteriors(X)[0]
    assert_allclose(smoothed.model.start, (first + 1 / 3) / 2, atol=1e-4)
    assert 0 < free.log_likelihood - smoothed.log_likelihood < 1


def test_states_rise_by_their_first_mean_or_for_symbols_fall_by_their_visits():
    for seed in range(3):
        model = fh.fit(-X, 3, fh.Gaussian, seed=seed, restarts=3).model
        assert_allclose(model.emission.means[:, 0], [-130, -100, -60], atol=3)
        x = simulated(fh.Categorical, 0)[1]
        visits = fh.fit(x, 3, fh.Categorical, seed=seed, restarts=3).model.statistics(x).visits
        assert visits[0] > visits[1] > visits[2]


def test_valid_left_right_labels_are_possible(rng):
    labels = [np.repeat([0, 1, 2], [n, 1, 4999 - n]) for n in rng.integers(10, 4990, 20)]
    x = [3 * states + rng.normal(size=5000) for states in labels]
    for known in labels, [np.where(np.arange(5000) < 5, -1, states) for states in labels]:
        model = fh.fit(x, 3, fh.Gaussian, left_right=True, labels=known, **QUICK).model
        assert_allclose(model.emission.means[:, 0], [0, 3, 6], atol=0.7)


@pytest.mark.parametrize("n", [40, 2000])
def test_only_the_last_state_may_stop(n):
    truth = fh.HMM([1, 0], [[0.9, 0.1], [0, 0.8]], fh.Poisson([1, 9]), end=[0, 0.2])
    x = truth.sample([None] * n, seed=0).observations
    fit = fh.fit(x, 2, fh.Poisson, left_right=True, end="last", **QUICK)
    assert fit.model.end[0] == 0 and fit.n_parameters == 4
    assert fit.log_likelihood > truth.log_likelihood(x).sum()


def test_the_searchs_memory_does_not_grow_with_the_largest_symbol(rng):
    x = np.append(rng.integers(0, 3, 100), 99_999)  # the model is 1.6 MB
    fh.fit(x % 5000, 2, fh.Categorical, seed=0)
    tracemalloc.start()
    model = fh.fit(x, 2, fh.Categorical, seed=0).model
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6 and model.emission.probs.shape == (2, 100_000)


@pytest.mark.parametrize("family", [fh.Categorical, fh.Gaussian])
def test_many_labelled_states_are_counted(rng, family):
    states, lengths, weights = rng.integers(40, size=9000), [4000, 0, 5000], [1, 5, 0.5]
    x = (states + rng.integers(3, size=9000)) % 41
    options = {"lengths": lengths, "labels": states, "weights": weights}
    fit = fh.fit(x, 40, family, start="free", end=True, **options)
    by_recursion = fit.model.statistics(x, **options)
    assert len(fit.history) == 2 and fit.converged
    assert_allclose(fit.log_likelihood, by_recursion.log_likelihood, rtol=1e-12)
    again = fit.model.update(by_recursion)
    assert_allclose(fit.model.transitions, again.transitions, atol=1e-12)
    assert_allclose(fit.model.end, again.end, atol=1e-12)
    assert_allclose(fit.model.emission.log_density(x), again.emission.log_density(x), rtol=1e-9)


@pytest.mark.parametrize(
    ("option", "cure"), [("random_state", "seed"), ("n_iter", "max_iter"), ("n_init", "restarts")]
)
def test_another_librarys_option_gets_our_name_for_it(option, cure):
    with pytest.raises(TypeError, match=f"Pass {cure}="):
        fh.fit(X, 2, fh.Gaussian, **{option: 99})
    assert fh.fit(X, 2, fh.Gaussian, **{cure: 99}).converged


def test_states_that_only_covariates_tell_apart(rng):
    covariates, coefficients = rng.normal(size=(600, 1)), np.zeros((3, 3, 2))
    coefficients[..., 1] = [[0, 4, -4], [-4, 0, 4], [4, -4, 0]]
    truth = fh.HMM(np.full(3, 1 / 3), fh.Logistic(coefficients), fh.Gaussian([0, 1, 2], [1, 1, 1]))
    x = truth.sample(600, seed=0, covariates=covariates).observations
    data = fh.Sequences(x, covariates=covariates)
    assert fh.fit(data, 3, fh.Gaussian, seed=0).log_likelihood > truth.log_likelihood(data)


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"covariates": X}, r"fh.Sequences\(x, covariates="),
        ({"durations": "free"}, "transitions=fh.SemiMarkov"),
        ({"left_right": True, "end": "last"}, "2 steps, too few .* end=True"),
    ],
)
def test_near_misses_are_told_the_cure(options, cure):
    with pytest.raises((TypeError, ValueError), match=cure):
        fh.fit([X[:2], X], 3, fh.Gaussian, **options)


@pytest.mark.parametrize("seed", [2003, 2026])
def test_the_first_step_of_a_window_does_not_hide_a_rare_state(seed):
    """Under the start of one long sequence, a window that begins in another state looks unusual."""
    truth, x, _ = search_problems.draw(search_problems.rare_state_beside_a_wide_one, seed)
    assert fh.fit(x, 3, fh.Gaussian, seed=seed).log_likelihood > truth.fit(x).log_likelihood - 2
