"""No result depends on where the circle is cut."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import fasthmm as fh
from tests.support import shared_data

HALF, STICKY = [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]]


def wrapped(angles):
    return np.angle(np.exp(1j * angles))


def integral(function, low, high):
    return integrate.quad(function, low, high, epsabs=0, epsrel=1e-12, limit=500)[0]


class Headings(fh.Emission):
    parameters = {"means": fh.Parameter("K", "angle"), "kappas": fh.Parameter("K", "positive")}

    def log_density(self, x):
        return stats.vonmises.logpdf(x, self.kappas, self.means)

    def marginals(self, x):
        return fh.Marginals(stats.vonmises(self.kappas[:, None], loc=self.means[:, None]))


FORMS = {
    "alone": lambda means: fh.VonMises(means, [4, 1]),
    "tied": lambda means: fh.Tied(fh.VonMises(means[::-1], [1, 4]), [1, 0]),
    "beside counts": lambda means: fh.Independent(fh.VonMises(means, [4, 1]), fh.Poisson([1, 1])),
    "a user's": lambda means: Headings(means, [4, 1]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("turn", [0, 2, np.pi])
def test_a_prediction_is_the_mixture_on_the_circle_cut_opposite_its_mean(form, turn):
    means = wrapped(np.array([0.3, 2.5]) + turn)
    model = fh.HMM([0.4, 0.6], STICKY, FORMS[form](means))
    x = np.array([[wrapped(turn - 1.0), 1]])[:, : 1 + (form == "beside counts")]

    def density(angle):
        return stats.vonmises.pdf(angle, [4, 1], means) @ [0.4, 0.6]

    circle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    resultant = sum(np.exp(1j * angle) * density(angle) for angle in circle)
    mean, ahead = np.angle(resultant), model.predictive(x)
    low, high = mean - np.pi, mean + np.pi
    level = integral(density, low, mean + wrapped(x[0, 0] - mean))
    assert_allclose(ahead.mean[0, 0], mean)
    assert_allclose(
        ahead.variance[0, 0], integral(lambda a: (a - mean) ** 2 * density(a), low, high)
    )
    assert_allclose(ahead.cdf(x)[0, 0], level)
    assert_allclose(model.residuals(x, seed=0)[0, 0], stats.norm.ppf(level))
    for q in 1e-6, 0.3, 0.9999:
        assert_allclose(integral(density, low, ahead.quantile(q)[0, 0]), q)


@pytest.mark.parametrize(
    ("kappa", "distance"), [(0, 3), (18, 0.1), (18, 3), (300, 1), (1e10, 2e-4)]
)
def test_residuals_keep_their_digits_in_both_tails(kappa, distance):
    farthest = min(np.pi, 20 * distance) if kappa > 100 else np.pi
    # Older versions of SciPy refuse a concentration of 0.
    tail = integral(lambda a: stats.vonmises.pdf(a, max(kappa, 1e-300)), distance, farthest)
    model = fh.HMM([1], [[1]], fh.VonMises([3.1], [kappa]))
    found = model.residuals(wrapped(3.1 + np.array([-distance, distance])))[:, 0]
    assert_allclose(found, [stats.norm.ppf(tail), stats.norm.isf(tail)], rtol=1e-8)


def test_a_turn_of_pi_is_ordinary_unless_it_is_opposite_to_the_mean():
    x = [np.pi, -np.pi, np.float32(np.pi), 3.1416]
    assert_allclose(fh.HMM([1], [[1]], fh.VonMises([np.pi], [5])).residuals(x), 0, atol=1e-4)
    assert np.isnan(fh.HMM([1], [[1]], fh.VonMises([0], [0.5])).residuals(x)).all()


def test_states_that_cancel_are_centred_on_the_first():
    for turn in 0, 1, 3:
        model = fh.HMM(HALF, STICKY, fh.VonMises([turn, turn - np.pi], [3, 3]))
        assert_allclose(model.predictive([0.5]).mean, turn)


@pytest.mark.parametrize("kappas", [[6, 1.5], [4e4, 1e4]])
def test_a_search_follows_a_rotation(kappas):
    """With the narrow states, one value across the cut must not pass for an outlier."""
    means = np.array([0, 7 / np.sqrt(kappas[0])])
    x = fh.HMM(HALF, STICKY, fh.VonMises(means, kappas)).sample(600, seed=0).observations
    with warnings.catch_warnings(action="error"):
        plain = fh.fit(x, 2, fh.VonMises, seed=0)
        assert (np.diff(plain.model.emission.concentrations[:, 0]) > 0).all()
        for turn in 2, np.pi, np.pi - np.sort(x[:, 0])[-2:].mean():
            turned = fh.fit(wrapped(x + turn), 2, fh.VonMises, seed=0)
            assert_allclose(turned.log_likelihood, plain.log_likelihood, atol=1e-5)
            moved = turned.model.emission.means - plain.model.emission.means
            assert_allclose(wrapped(moved - turn), 0, atol=1e-4)


def test_the_first_guesses_follow_a_rotation():
    x = fh.HMM(HALF, STICKY, fh.VonMises([0, 3], [4, 1])).sample(300, seed=0).observations
    with warnings.catch_warnings(action="ignore"):
        fits = [
            fh.fit(wrapped(x + turn), 3, fh.VonMises, restarts=2, max_iter=0, seed=0)
            for turn in (0, 1, 3)
        ]
    assert np.ptp([fit.log_likelihood for fit in fits]) < 1e-6


@pytest.mark.parametrize("noise", [1e-11, 1e-7, 1e-4])
@pytest.mark.parametrize("heading", [0, np.pi])
def test_a_state_of_rounding_noise_is_told(rng, noise, heading):
    x = fh.HMM(HALF, STICKY, fh.VonMises([0, 3], [4, 1])).sample(600, seed=0).observations.copy()
    x[np.arange(600) % 60 < 8, 0] = noise * rng.normal(size=80)
    x, means = wrapped(x + heading), np.array([0, 3, 0]) + heading
    model = fh.HMM(np.ones(3) / 3, 0.7 * np.eye(3) + 0.1, fh.VonMises(means, [4, 1, 1e3]))
    with pytest.warns(fh.FitWarning, match="state 2"):
        model.fit(x)
    with pytest.warns(fh.FitWarning, match="state 2"):
        model.fit_each([x, x])


def test_the_elk_have_no_wild_residuals_however_north_is_chosen():
    table = pytest.importorskip("pandas").read_csv(shared_data("elk/elk.csv"))
    assert (abs(table["angle"]) > 3.14159).any()
    found = []
    for turn in 0, 2:
        turned = table.assign(angle=wrapped(table["angle"] + turn) if turn else table["angle"])
        data = fh.Sequences.from_table(turned, ["step_km", "angle"], by="ID")
        model = fh.fit(data, 2, [fh.Gamma, fh.VonMises], seed=0).model
        found.append(model.residuals(data, seed=0)[:, 1])
    assert (np.isnan(found[0]) == table["angle"].isna()).all()
    assert np.nanmax(abs(found[0])) < 4
    assert_allclose(*found, atol=1e-3)
