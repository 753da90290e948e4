"""The compiled driver and the Python one answer the same optimiser, so their fits must agree."""

import pickle
import signal
import threading

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln

import fasthmm as fh
from fasthmm.engine.plan import planning
from tests.fitting.problems import CHAINS, LENGTHS, PROBLEMS, problem
from tests.planners import PLANNERS
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")

HALF, EVEN = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
IN_PYTHON = {"a user's family", "sparse", "Logistic", "StayOrJump", "SemiMarkov"}


@pytest.mark.parametrize("name", sorted(PROBLEMS.keys() - IN_PYTHON))
def test_the_drivers_take_the_same_steps(name, python_passes):
    model, x, options = problem(**PROBLEMS[name])
    compiled = model.fit(x, max_iter=12, **options)
    assert not python_passes
    batch = {"x": x} | {key: options.pop(key) for key in ("weights", "labels") if key in options}
    assert_allclose(
        model.fit(fh.Batches([batch]), max_iter=12, **options).history, compiled.history, 1e-8
    )


@pytest.mark.parametrize("route", ["lanes", "alone", "checkpoints", "cut", "transfers"])
@pytest.mark.parametrize("chain", ["end", "written zeros"])
def test_the_compiled_driver_on_every_route(route, chain, python_passes):
    model, _, _ = problem(chain=CHAINS[chain])
    x, states = model.sample([700], seed=0)
    options = {"labels": [np.where(np.arange(700) % 50, -1, states[0])], "weights": [2.5]}
    with planning(PLANNERS[route]):
        found = model.fit(x, max_iter=3, tol=None, **options).history
    assert not python_passes
    for expected in found:
        statistics = model.statistics(x, **options)
        assert statistics.log_likelihood == pytest.approx(expected, rel=1e-11)
        model = model.update(statistics)


@pytest.mark.parametrize("family", ["Gaussian, full", "VonMises", "Categorical"])
@pytest.mark.parametrize("chain", [None, "end", "stationary start"])
def test_pauses_and_checkpoints_change_no_step(family, chain, tmp_path):
    model, x, _ = problem(family, CHAINS.get(chain))
    whole, path = model.fit(x), tmp_path / "fit.npz"
    assert_array_equal(model.fit(x, callback=lambda fit: None).history, whole.history)
    model.fit(x, max_iter=7, checkpoint=path)
    assert_allclose(model.fit(x, checkpoint=path).history, whole.history, rtol=1e-9 if chain else 0)


def test_a_history_may_outgrow_its_first_array():
    model, x, _ = problem("Poisson")
    history = model.fit(x, tol=None, max_iter=300).history
    assert len(history) == 301
    assert_array_equal(history[:41], model.fit(x, tol=None, max_iter=40).history)
    assert (np.diff(history) > -1e-9).all()


def test_threads_change_no_bit_of_a_search():
    x = problem()[0].sample([400] * 30, seed=0).observations
    histories, threads = [], numba.get_num_threads()
    for n in 1, threads:
        numba.set_num_threads(n)
        histories.append(fh.fit(x, 3, fh.Gaussian, seed=0).history)
    assert_array_equal(*histories)


def test_ctrl_c_stops_the_compiled_driver():
    model = fh.HMM(HALF, EVEN, fh.Gaussian([0, 3], [1, 1]))
    x = model.sample(500, seed=0).observations
    model.fit(x, tol=None, max_iter=2)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt) as caught:
        timer.start()
        model.fit(x, tol=None, max_iter=10**9, progress=False)
    fit = caught.value.fit
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(x), rel=1e-12)


def test_a_bootstrap_of_several_sequences_runs_side_by_side(python_passes):
    model, x, _ = problem("Poisson")
    fit = model.fit(x)
    models = fit.bootstrap(x, 200, seed=0)
    spread = np.std([own.emission.rates for own in models], axis=0)
    assert len(python_passes) < 20 and len(LENGTHS) > 1
    assert_allclose(spread, fit.uncertainty(x).standard_errors["rates"], rtol=0.25)


def test_fits_that_version_0_2_pickled_still_open():
    found = pickle.loads((ROOT / "tests/format2/fits.pickle").read_bytes())
    x = [[0, 2, 1, 9, 8, 11, 1, 0, 0, 12, 9], [3, 1, 7, 8, 9, 0, 1, 2]]
    for fits in found["fits"], found["searched"], pickle.loads(pickle.dumps(found["fits"])):
        for fit, own in zip(fits, x, strict=True):
            assert fit.model.log_likelihood(own) == pytest.approx(fit.log_likelihood, rel=1e-12)
            assert fit.converged and fit.bic > 0
    assert found["fit"].n_parameters == 4


# A class's own `update` decides what is feasible, and a failed trial step is only a failed step.


class TwoOrThreeCopies(fh.Emission):
    parameters = {"rates": fh.Parameter("K", "positive")}

    def log_density(self, x):
        return x * np.log(self.rates) - self.rates - gammaln(x + 1)

    def statistics(self, x, posteriors):
        return {"counts": posteriors.sum(0), "totals": (posteriors * x).sum(0)}

    def update(self, sums):
        copies = np.array([2, 3])
        return TwoOrThreeCopies(copies * sums["totals"].sum() / (copies @ sums["counts"]))


@pytest.mark.parametrize(
    "wrap", [lambda own: own, fh.Independent, lambda own: fh.Tied(own, [0, 1])]
)
def test_every_iterate_keeps_a_constraint_that_update_keeps(wrap):
    x = fh.HMM(HALF, EVEN, fh.Poisson([3, 4])).sample(2000, seed=1).observations
    model, ratios = fh.HMM(HALF, EVEN, wrap(TwoOrThreeCopies([2, 3]))), []

    def note(fit):
        (rates,) = fit.model.emission._parameter_values().values()
        ratios.append(rates[1] / rates[0])

    fit, plain = model.fit(x, callback=note), model.fit(x, tol=None, max_iter=400)
    assert_allclose(ratios, 1.5, rtol=1e-12)
    assert fit.converged and len(fit.history) < 60 and (np.diff(fit.history) > -1e-9).all()
    assert fit.log_likelihood > plain.log_likelihood - 1e-4


class Normal(fh.Emission):
    """It does not declare that its variances are positive."""

    parameters = {"means": fh.Parameter("K"), "variances": fh.Parameter("K")}

    def log_density(self, x):
        return -0.5 * ((x - self.means) ** 2 / self.variances + np.log(2 * np.pi * self.variances))

    def statistics(self, x, posteriors):
        return {power: (posteriors * x**power).sum(0) for power in range(3)}

    def update(self, sums):
        return Normal(sums[1] / sums[0], sums[2] / sums[0] - (sums[1] / sums[0]) ** 2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(5))
def test_a_trial_step_that_gives_nan_is_only_a_failed_step(seed):
    x = fh.HMM(HALF, EVEN, fh.Gaussian([0, 0.01], [1e-4, 4e-4])).sample(400, seed=seed).observations
    chain = np.ones(3) / 3, 0.7 * np.eye(3) + 0.1
    fit = fh.HMM(*chain, Normal([-0.01, 0, 0.01], [2e-4] * 3)).fit(x, max_iter=60)
    same = fh.Gaussian(fit.model.emission.means, fit.model.emission.variances)
    expected = fh.HMM(fit.model.start, fit.model.transitions, same).log_likelihood(x)
    assert fit.log_likelihood == pytest.approx(expected, rel=1e-10)
    assert (np.diff(fit.history) > -1e-9).all()
