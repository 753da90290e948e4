"""A fit for each sequence must be the fit of that sequence alone."""

import pickle
import signal
import tracemalloc
import warnings

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from fasthmm.engine import side_by_side, threads
from fasthmm.fitting import passes
from fasthmm.fitting.compiled_driver import CompiledDriver
from fasthmm.fitting.each import refining
from fasthmm.model import core_of
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")

START, STICKY = np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05
MEANS = np.array([[0.0, 1], [3, -2], [6, 2]])
CENTRES = 4 * MEANS[:, :1, None] + [[0], [4]]
PROBS = np.array([[0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1], [0.05, 0.05, 0.2, 0.7]])
GAUSSIAN, POISSON = fh.Gaussian([0, 3, 6], [1, 1.5, 1]), fh.Poisson([1, 6, 14])
EMISSIONS = {
    "gaussian": GAUSSIAN,
    "spherical": fh.Gaussian(MEANS, [1, 2, 1], "spherical"),
    "full": fh.Gaussian(MEANS, [[[1, 0.3], [0.3, 1]]] * 3, "full"),
    "mixture": fh.GaussianMixture([[0.4, 0.6]] * 3, CENTRES, np.ones((3, 2, 1))),
    "categorical": fh.Categorical(PROBS),
    "many symbols": fh.Categorical(PROBS.repeat(10, 1) / 10),
    "poisson": POISSON,
    "bernoulli": fh.Bernoulli(PROBS),
    "multinomial": fh.Multinomial(PROBS),
    "student": fh.StudentT(MEANS, np.ones((3, 2)), np.full((3, 2), 5)),
    "gamma": fh.Gamma([1, 5, 20], [0.5, 2, 5]),
    "gamma with zeros": fh.Gamma([1, 5, 20], [0.5, 2, 5], [0.3, 0.1, 0.1]),
    "von mises": fh.VonMises([-2, 0, 3], [4, 6, 5]),
    "negative binomial": fh.NegativeBinomial([2, 12, 60], [3, 5, 8]),
    "autoregression": fh.Regression([[[0, 0.5]], [[4, -0.3]], [[-5, 0.1]]], [1, 1, 2], lags=1),
    "tied regression": fh.Regression([[[0, 0.5]], [[4, 0]], [[-5, 0]]], [[1]], "tied", lags=1),
    "symbols with a lag": fh.Categorical([(PROBS[i] + np.eye(4)) / 2 for i in range(3)]),
    "independent": fh.Independent(GAUSSIAN, fh.Categorical(PROBS), POISSON),
}
CHAINS = {
    "stationary": fh.HMM("stationary", STICKY, POISSON),
    "end": fh.HMM(START, 0.99 * STICKY, POISSON, end=[0.01] * 3),
    "cycle": fh.HMM([1, 0, 0], 0.9 * np.eye(3) + 0.1 * np.roll(np.eye(3), 1, 1), POISSON),
    "one state": fh.HMM([1], [[1]], fh.Poisson([2])),
    "two states": fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 7])),
}
MODEL = fh.HMM(START, STICKY, GAUSSIAN)


def ragged(model, lengths=(300, 97, 256, 129, 200), gaps=False):
    series = model.sample(list(lengths), seed=1).observations
    if gaps:
        series = [np.array(x, float) for x in series]
        for x in series[::2]:
            x[5::7] = np.nan
    return series


def values(fit):
    parts = core_of(fit.model).parts.values()
    return np.concatenate([v for part in parts for v in part._parameter_values().values()], None)


def assert_as_alone(model, series, weights=None, labels=None, **options):
    fits = model.fit_each(series, weights=weights, labels=labels, **options)
    assert len(fits) == len(series)
    for n, fit in enumerate(fits):
        own = {"weights": weights and [weights[n]], "labels": labels and [labels[n]]}
        alone = model.fit([series[n]], **own, **options)
        assert len(fit.history) == len(alone.history)
        assert_allclose(fit.history, alone.history, rtol=1e-7)
        assert_allclose(values(fit), values(alone), rtol=1e-4, atol=1e-5)
        assert_allclose([fit.log_likelihood, fit.bic], [alone.log_likelihood, alone.bic], 1e-7)
        assert (fit.converged, fit.n_parameters) == (alone.converged, alone.n_parameters)


def test_one_update_is_the_oracles():
    model = fh.HMM(START, STICKY, fh.Categorical(PROBS))
    series = ragged(model, [40, 33, 2, 64])
    for x, fit in zip(series, model.fit_each(series, max_iter=1, tol=None)):
        answer = oracle.solve(START, STICKY, oracle.categorical_frames(PROBS, x))
        transition_counts, symbols = answer.xi.sum(0), answer.gamma.T @ np.eye(4)[x]
        assert_allclose(fit.history[0], answer.log_likelihood, rtol=1e-12)
        assert_allclose(fit.model.start, answer.gamma[0], atol=1e-12)
        assert_allclose(
            fit.model.transitions, transition_counts / transition_counts.sum(1)[:, None], atol=1e-12
        )
        assert_allclose(fit.model.emission.probs, symbols / symbols.sum(1)[:, None], atol=1e-12)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", EMISSIONS)
def test_families(name, gaps, python_passes):
    model = fh.HMM(START, STICKY, EMISSIONS[name])
    series = ragged(model, gaps=gaps)
    model.fit_each(series, max_iter=3, tol=None)
    assert not python_passes
    assert_as_alone(model, series, max_iter=6, tol=None)
    assert_as_alone(model, series[:2], max_iter=12, pseudocount=0.5)


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("pseudocount", [0, 0.3])
def test_chains(name, pseudocount):
    assert_as_alone(CHAINS[name], ragged(CHAINS[name]), pseudocount=pseudocount)


@pytest.mark.parametrize("frozen", ["start", "transitions", "end", "emission", "means"])
def test_what_is_frozen_stays(frozen):
    model = fh.HMM(START, 0.99 * STICKY, GAUSSIAN, end=[0.01] * 3)
    assert_as_alone(model, ragged(model)[:3], frozen=frozen)
    (fit,) = model.fit_each(ragged(model)[:1], frozen=frozen)
    owners = (model.emission, fit.model.emission) if frozen == "means" else (model, fit.model)
    assert_array_equal(*(getattr(owner, frozen) for owner in owners))


@pytest.mark.parametrize("max_iter", [0, 1, 1000])
def test_labels_and_weights(max_iter):
    series, labels = map(list, MODEL.sample([150, 90, 200], seed=2))
    labels[0][::2], labels[2][:] = -1, -1
    options = {"pseudocount": 1, "max_iter": max_iter}
    assert_as_alone(MODEL, series, weights=[0.1, 3, 1e6], labels=labels, **options)


def test_what_lanes_cannot_do_gets_the_same_answer():
    plain, far, clipped, filled, long = ragged(MODEL, [200] * 4 + [9000])
    filled[50] = 1e20
    assert_as_alone(MODEL, [plain, far + 1e6, clipped.clip(0.5), filled, long, plain[:1]])
    tied = fh.HMM(START, STICKY, fh.Gaussian(MEANS, np.eye(2), "tied"))
    assert_as_alone(tied, ragged(tied)[:2])


def test_states_that_share_an_emission():
    tied = fh.Tied(fh.Poisson([1, 9]), [0, 0, 1])
    for emission in (tied, fh.Independent(GAUSSIAN, tied)):
        model = fh.HMM(START, STICKY, emission)
        assert_as_alone(model, ragged(model)[:2], max_iter=3, tol=None)


def test_alpha_may_be_computed_again_on_the_way_back(monkeypatch):
    monkeypatch.setattr(side_by_side, "_SEGMENT", 1)
    monkeypatch.setattr(passes, "_jobs", {})
    for model in (MODEL, CHAINS["cycle"]):
        assert_as_alone(model, ragged(model, [1100, 300, 700]), max_iter=2, tol=None)


def test_a_sure_bit_in_one_series_changes_no_other():
    model = fh.HMM(START, STICKY, EMISSIONS["bernoulli"])
    x = ragged(model)[0]
    assert_array_equal(
        model.fit_each([x, np.ones_like(x)])[0].history, model.fit_each([x])[0].history
    )


def test_a_series_that_underflows():
    model = fh.HMM([1, 0], [[0.9, 0.1], [0, 1]], fh.Gaussian([0, 30], [1, 1]))
    noise = np.random.default_rng(0).normal(size=60)
    series = [noise + np.repeat(levels, 20) for levels in ([0, 0, 30], [30, 0, 0], [0, 30, 30])]
    assert_as_alone(model, series, max_iter=4, tol=None)


def test_a_family_of_the_users_own():
    class Exponential(fh.Emission):
        parameters = {"means": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return np.where(np.isnan(x), 0.0, -x / self.means - np.log(self.means))

    model = fh.HMM(START, STICKY, Exponential([0.5, 3, 9]))
    assert_as_alone(model, [abs(x) for x in ragged(MODEL)[:2]], max_iter=3)


def test_false_maxima_are_left():
    series = ragged(CHAINS["two states"])
    identical = fh.HMM([0.5, 0.5], np.full((2, 2), 0.5), fh.Poisson([3, 3]))
    stuck = fh.HMM([0.5, 0.5], [[1 - 1e-30, 1e-30], [0.2, 0.8]], fh.Poisson([1, 7]))
    best = [fit.log_likelihood for fit in CHAINS["two states"].fit_each(series)]
    for model in (identical, stuck):
        assert_allclose([fit.log_likelihood for fit in model.fit_each(series)], best, atol=1e-3)


@pytest.mark.parametrize(
    "name", ["full", "bernoulli", "independent", "student", "gamma", "autoregression"]
)
def test_neighbours_and_threads_change_no_bit(name, monkeypatch):
    model = fh.HMM(START, STICKY, EMISSIONS[name])
    series = ragged(model, np.random.default_rng(0).integers(20, 600, 70), gaps=name != "full")
    together = model.fit_each(series)
    monkeypatch.setattr(refining, "_MOST_MODELS", 33)
    n_threads = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        backward = model.fit_each(series[::-1])[::-1]
    finally:
        numba.set_num_threads(n_threads)
    for fit, other in [*zip(together, backward), (together[3], model.fit_each([series[3]])[0])]:
        assert_array_equal(fit.history, other.history)
        assert_array_equal(values(fit), values(other))


def test_bad_series_are_named_and_lose_no_work():
    model = fh.HMM([1, 0], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([0, 7]))
    good = ragged(model)[0][:, 0]
    series = [good, [0, -1], good, [], [5, 0], [0, np.inf], good]
    with pytest.raises(fh.FitEachError, match="sequences 1, 3, 4, 5. .*x has -1") as caught:
        model.fit_each(series)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error.errors[4], fh.ImpossibleSequenceError)
    assert "sequence 5, step 1" in str(error.errors[5])
    assert [n for n, fit in enumerate(error.fits) if fit] == [0, 2, 6]
    assert_allclose(error.fits[6].log_likelihood, model.fit(good).log_likelihood)


def test_each_warning_comes_once_and_names_its_series():
    series = ragged(MODEL, [200] * 14)
    series[2] = np.full((200, 1), 3.0)
    ids = np.repeat([f"s{n:02}" for n in range(14)], 200)
    table = pd.DataFrame({"id": ids, "x": np.concatenate(series)[:, 0]})
    with warnings.catch_warnings(record=True, action="always") as caught:
        fits = MODEL.fit_each(fh.Sequences.from_table(table, ["x"], by="id"), max_iter=2)
    assert {fit.model.columns for fit in fits} == {("x",)}
    capped, flat = (
        [str(w.message) for w in caught if text in str(w.message)]
        for text in ("did not converge", "does not vary")
    )
    assert len(capped) == len(flat) == 1
    assert capped[0].startswith("sequences 0 (id 's00'), 1") and "4 more" in capped[0]
    assert flat[0].startswith("sequence 2 (id 's02'): ")
    assert {w.filename for w in caught} == {__file__}


def test_fits_behave_as_a_list():
    fits = MODEL.fit_each(ragged(MODEL))
    last = fits[-1]
    assert fits.index(last) == 4 and fits[3:][1] is last and len(list(fits)) == 5
    assert_array_equal(values(pickle.loads(pickle.dumps(fits))[4]), values(last))
    with pytest.raises(IndexError):
        fits[5]
    assert len(MODEL.fit_each(np.empty((0, 9, 1)))) == 0


def test_batches_and_dask():
    import dask.bag

    import fasthmm.dask

    series = ragged(MODEL)
    expected = [fit.log_likelihood for fit in MODEL.fit_each(series)]
    fits = MODEL.fit_each(fh.Batches([series[:2], series[2:]]))
    assert [fit.log_likelihood for fit in fits] == expected
    with pytest.raises(fh.FitEachError, match="no fit for sequence 3") as caught:
        MODEL.fit_each(fh.Batches([series[:2], [series[2], series[3] * np.inf]]))
    assert caught.value.fits[2].log_likelihood == expected[2]
    with pytest.raises(TypeError, match="batch 1") as unread:
        MODEL.fit_each(fh.Batches([series[:2], "path"]))
    assert [fit.log_likelihood for fit in unread.value.fits] == expected[:2]

    bag = dask.bag.from_sequence([*series, series[0] * np.inf], npartitions=2)
    with dask.config.set(scheduler="synchronous"):
        *fits, error = MODEL.fit_each(fasthmm.dask.Batches(bag)).compute()
    assert [fit.log_likelihood for fit in fits] == expected
    assert isinstance(error, ValueError)


def test_ctrl_c_hands_over_what_is_done(monkeypatch, capsys):
    series, run, groups = ragged(MODEL, [100] * 80), CompiledDriver.run, set()

    def interrupted(self, *arguments):
        groups.add(self)
        if len(groups) == 2:
            signal.raise_signal(signal.SIGINT)
        run(self, *arguments)

    monkeypatch.setattr(refining, "_MOST_MODELS", 40)
    monkeypatch.setattr(CompiledDriver, "run", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        MODEL.fit_each(series, progress=True)
    assert [fit is not None for fit in caught.value.fits] == [True] * 40 + [False] * 40
    assert "/80" in capsys.readouterr().err


def test_memory_does_not_grow_with_the_work_in_hand(monkeypatch):
    model = CHAINS["two states"]
    x = model.sample(4000 * 64, seed=0).observations.reshape(4000, 64, 1)
    monkeypatch.setattr(refining, "MOST_VALUES", 250 * 64)
    model.fit_each(x[:250], max_iter=3, tol=None)
    peaks = []
    for _ in range(2):  # Now and then, Python allocates 2 MB for one of its own tables.
        tracemalloc.start()
        fits = model.fit_each(x, max_iter=3, tol=None)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(fits) == 4000 and min(peaks) < 3e6


@pytest.mark.parametrize(
    ("name", "family", "options"),
    [
        ("gaussian", fh.Gaussian, {}),
        ("gaussian", fh.Gaussian, {"left_right": True, "end": "last"}),
        ("poisson", fh.Poisson, {"start": "stationary"}),
        ("categorical", fh.Categorical, {"pseudocount": 0.1}),
        ("mixture", fh.GaussianMixture, {"n_components": 2, "tol": 1e-6}),
        ("gaussian", fh.Gaussian, {"frozen": "emission"}),
        ("von mises", fh.VonMises, {}),
        ("tied regression", fh.Regression, {"lags": 1, "covariance": "tied"}),
        ("autoregression", fh.Regression, {"lags": 1}),
        ("independent", [fh.Gaussian, fh.Categorical, fh.Poisson], {}),
    ],
)
def test_a_search_for_each_is_the_search_of_each_alone(name, family, options):
    series = ragged(fh.HMM(START, STICKY, EMISSIONS[name]), [250, 120, 180], gaps=True)
    options = {"seed": 3, "restarts": 6, **options}
    for x, fit in zip(series, fh.fit_each(series, 3, family, **options), strict=True):
        alone = fh.fit([x], 3, family, **options)
        assert_allclose([fit.log_likelihood, fit.bic], [alone.log_likelihood, alone.bic], 1e-6)
        assert_allclose(fit.model.posteriors([x])[0], alone.model.posteriors([x])[0], atol=1e-2)


def test_a_search_for_each_does_as_well_as_the_truth():
    series = ragged(MODEL, [400] * 60)
    found = [
        fit.log_likelihood for fit in fh.fit_each(series, 3, fh.Gaussian, seed=0, start="free")
    ]
    assert (np.array(found) > [fit.log_likelihood - 0.01 for fit in MODEL.fit_each(series)]).all()


def test_a_search_for_each_among_unusual_series():
    plain, wild, long = ragged(MODEL, [200, 200, 3000])
    wild[7] = 1e9
    series = [plain, wild, plain[:2], long, np.ones((50, 1)), plain * np.inf]
    refusal = pytest.raises(fh.FitEachError, match="sequences 2, 5. .*more states")
    with warnings.catch_warnings(record=True, action="always") as caught, refusal as failure:
        fh.fit_each(series, 3, fh.Gaussian, seed=0, restarts=4)
    assert any(str(w.message).startswith("sequence 1: x has the outlier 1e+09") for w in caught)
    for n in (0, 1, 3, 4):
        alone = fh.fit(series[n], 3, fh.Gaussian, seed=0, restarts=4)
        assert_allclose(values(failure.value.fits[n]), values(alone), rtol=1e-6, atol=1e-9)


def test_each_series_has_its_own_numbers_but_text_is_shared():
    numbers = [[0, 1, 1, 0] * 9, [0, 3, 3, 2] * 9]
    fits = fh.fit_each(numbers, 2, fh.Categorical, seed=0)
    assert [fit.model.emission.probs.shape for fit in fits] == [(2, 2), (2, 4)]
    fits = fh.fit_each([list("abba" * 9), list("cbbc" * 9)], 2, fh.Categorical, seed=0)
    assert [fit.model.emission.symbols for fit in fits] == [("a", "b", "c")] * 2


def test_a_search_for_each_with_labels_weights_and_batches():
    series, labels = map(list, MODEL.sample([150, 120], seed=2))
    labels[0][::2], labels[1][:] = -1, -1
    batches = [{"x": [x], "labels": [own], "weights": [2]} for x, own in zip(series, labels)]
    for given, fit in zip(batches, fh.fit_each(fh.Batches(batches), 3, fh.Gaussian, seed=0)):
        alone = fh.fit(n_states=3, family=fh.Gaussian, seed=0, **given)
        assert_allclose(values(fit), values(alone), rtol=1e-5, atol=1e-7)


def test_slow_m_steps_return_to_python_often_enough_for_ctrl_c(rng, monkeypatch):
    """The M-step of a stationary start takes milliseconds here, and the E-step microseconds."""
    launches, run = [], threads.run_at_once
    monkeypatch.setattr(threads, "run_at_once", lambda *job: launches.append(1) or run(*job))
    probs = rng.dirichlet(np.ones(5), 30)
    model = fh.HMM("stationary", rng.dirichlet(np.ones(30), 30), fh.Categorical(probs))
    model.fit_each(rng.integers(5, size=(20, 20, 1)), max_iter=20, tol=None)
    assert len(launches) >= 8


@pytest.mark.parametrize("seed", [[1, 2], np.random.SeedSequence(5)])
def test_every_kind_of_seed_gives_the_search_of_fit(seed):
    x = np.random.default_rng(0).normal(size=80)
    (each,), alone = (
        fh.fit_each([x], 3, fh.Gaussian, seed=seed),
        fh.fit(x, 3, fh.Gaussian, seed=seed),
    )
    assert each.history[0] == pytest.approx(alone.history[0], abs=1e-8)


def test_two_warnings_of_one_kind_for_one_sequence_are_both_kept():
    z, labels = np.tile(np.linspace(-1, 1, 20), 2), np.repeat([0, 1], 20)
    model = fh.HMM([0.5, 0.5], np.full((2, 2), 0.5), fh.GLM(np.zeros((2, 2)), "bernoulli"))
    data = fh.Sequences([(z > 0).astype(int)], regressors=[z[:, None]])
    with pytest.warns(fh.FitWarning, match="separation in state 0.*separation in state 1"):
        model.fit_each(data, labels=[labels])
