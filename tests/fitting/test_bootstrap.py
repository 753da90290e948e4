"""Refits to simulated data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fasthmm as fh
from fasthmm.data.sources import Batch
from fasthmm.fitting.each.matching import label_switches
from fasthmm.fitting.each.replicates import simulated
from fasthmm.fitting.mstep import MStep
from fasthmm.model import core_of

pytestmark = pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")

CHAIN = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
TRUTH = fh.HMM(*CHAIN, fh.Gaussian([0, 20], [1, 4]))


def means(models):
    return np.array([model.emission.means[:, 0] for model in models])


@pytest.mark.parametrize("lengths", [[600], [250, 0, 350]])
def test_the_spread_is_that_of_theory(lengths):
    """States so far apart are as good as known, so a mean's variance is the state's over n."""
    x = TRUTH.sample(600, seed=0).observations
    x[::2] = np.nan
    fit = TRUTH.fit(x, lengths)
    models, model = fit.bootstrap(x, 600, seed=0, lengths=lengths), fit.model
    visits, stays = 600 * model.stationary(), model.transitions.diagonal()
    errors = np.sqrt(model.emission.covariances[:, 0] / (visits / 2))
    assert len(models) == 600
    assert_allclose(means(models).std(0), errors, rtol=0.12)
    assert_allclose(means(models).mean(0), model.emission.means[:, 0], atol=0.03)
    spread = np.std([each.transitions.diagonal() for each in models], axis=0)
    assert (spread > 0.9 * np.sqrt(stays * (1 - stays) / visits)).all() and (spread < 0.06).all()


def test_the_seed_decides_and_what_was_frozen_stays():
    x = TRUTH.sample(100, seed=0).observations
    fit = TRUTH.reordered([0, 1], ["low", "high"]).fit(x, frozen="transitions")
    first, again, other = (fit.bootstrap(x, 5, seed=seed) for seed in (1, 1, 2))
    assert_array_equal(means(first), means(again))
    assert (means(first) != means(other)).all()
    for model in first:
        assert_array_equal(model.transitions, TRUTH.transitions)
        assert model.names == ("low", "high")


def test_simulated_data_keeps_gaps_trials_and_places_of_labels(rng):
    model = core_of(fh.HMM(*CHAIN, fh.Multinomial([[1, 0, 0], [0, 0.5, 0.5]])))
    x, labels = rng.integers(1, 9, (30, 3)).astype(float), np.tile([0, -1, -1], 10)
    x[4] = np.nan
    batch = simulated(model, Batch.read(model.schema, x, [10, 20], None, labels), 2, rng)
    values = batch.sequences.values
    assert_array_equal(batch.sequences.lengths, [10, 20, 10, 20])
    assert_array_equal(values.sum(1), np.tile(x.sum(1), 2))
    assert_array_equal(batch.labels, np.where(np.tile(labels, 2) < 0, -1, values[:, 0] == 0))


def test_text_and_covariates(rng):
    coins = fh.Categorical([[0.95, 0.05], [0.05, 0.95]], symbols=["heads", "tails"])
    transitions = fh.Logistic([[[0, 0], [-2, 1.5]], [[-2, 0], [0, 0]]])
    truth, covariates = fh.HMM([0.5, 0.5], transitions, coins), rng.normal(size=(3000, 1))
    x = truth.sample(3000, seed=0, covariates=covariates).observations
    data = fh.Sequences(x, covariates=covariates)
    for model in truth.fit(data).bootstrap(data, 2, seed=0):
        assert model.emission.symbols == ("heads", "tails")
        assert_allclose(model.transitions.coefficients[0, 1, 1], 1.5, atol=0.6)


def test_batches():
    x = TRUTH.sample([400] * 4, seed=0).observations
    data = fh.Batches([x[:1], x[1:]])
    found = means(TRUTH.fit(data).bootstrap(data, 3, seed=0))
    assert_allclose(found, [[0, 20]] * 3, atol=0.4)
    assert len(np.unique(found)) == 6


def test_switched_states_are_matched_unless_zeros_tell_them_apart():
    emission, order = fh.Poisson([1, 5, 20]), [2, 0, 1]
    free = fh.HMM(np.full(3, 1 / 3), np.full((3, 3), 1 / 3), emission)
    ((at, found),) = label_switches(
        list(map(core_of, [free, free.reordered(order)])), core_of(free), MStep()
    )
    assert at == 1 and found.tolist() == [1, 2, 0]
    pinned, other = (
        fh.HMM([1, 0, 0], free.transitions, e) for e in (emission, fh.Poisson([5, 1, 20]))
    )
    assert not list(label_switches([core_of(other)], core_of(pinned), MStep()))


def test_bad_arguments():
    x = TRUTH.sample(50, seed=0).observations
    with pytest.raises(ValueError, match="n must"):
        TRUTH.fit(x).bootstrap(x, 0)
    with pytest.raises(ValueError, match="no observations"):
        TRUTH.fit(x).bootstrap(x[:0], 3)
    with pytest.raises(ValueError, match="no emission"):
        fh.HMM(*CHAIN).fit(np.zeros((9, 2))).bootstrap(np.zeros((9, 2)), 3)


def test_a_weight_counts_a_sequence_so_many_times():
    x, weights = [[3, 4, 5], [9], [2, 6, 4]], [100, 0, 100]
    fit = fh.HMM([1], [[1]], fh.Poisson([1])).fit(x, weights=weights)
    rates = [model.emission.rates for model in fit.bootstrap(x, 400, seed=0, weights=weights)]
    assert_allclose(np.std(rates), np.sqrt(4 / 600), rtol=0.12)
    with pytest.raises(ValueError, match="w copies of each sequence"):
        fit.bootstrap(x, 2, weights=[1e15] * 3)


def test_fractional_weights_are_refused():
    x, weights = [[3, 4, 5], [9, 1]], [0.5, 2]
    model = fh.HMM([1], [[1]], fh.Poisson([1]))
    with pytest.raises(ValueError, match="whole numbers, not 0.5. Use fit.uncertainty"):
        model.fit(x, weights=weights).bootstrap(x, 2, weights=weights)
    data = fh.Batches([{"x": x, "weights": weights}])
    with pytest.raises(ValueError, match="^batch 0: the bootstrap.*whole numbers"):
        model.fit(data).bootstrap(data, 2)


@pytest.mark.parametrize(
    "mistake", [{"lengths": [40, 20]}, {"weights": None}, {"labels": None}, {"x": np.ones(60)}]
)
def test_only_the_data_of_the_fit_is_taken(mistake):
    x = TRUTH.sample(60, seed=0).observations
    labels = np.where(np.arange(60) % 5, -1, 0)
    given = {"x": x, "lengths": [20, 40], "weights": [2, 1], "labels": labels}
    fit = TRUTH.fit(**given)
    assert len(fit.bootstrap(n=2, seed=0, **given)) == 2
    wrong = given | mistake
    with pytest.raises(ValueError, match="not the data of this fit"):
        fit.bootstrap(n=2, **wrong)
    with pytest.raises(ValueError, match="not the data of this fit"):
        fit.uncertainty(**wrong)


@pytest.mark.parametrize("form", ["plain", "sparse", "batches"])
def test_sequences_end_by_themselves(form):
    """The lengths are geometric, so the estimate of p has the variance p^2 (1 - p) / n."""
    matrix = sparse.csr_array([[0.9]]) if form == "sparse" else [[0.9]]
    truth = fh.HMM([1], matrix, fh.Poisson([3]), end=[0.1])
    x = [*truth.sample([None] * 200, seed=0).observations, np.empty((0, 1))]
    x = fh.Batches([x[:80], x[80:]]) if form == "batches" else x
    fit = truth.fit(x)
    p, ends = fit.model.end[0], [model.end[0] for model in fit.bootstrap(x, 200, seed=0)]
    assert_allclose(np.std(ends), p * np.sqrt((1 - p) / 200), rtol=0.15)
    assert_allclose(np.mean(ends), p, rtol=0.02)


def test_sequences_of_new_lengths_keep_the_share_of_gaps_and_whole_paths(rng):
    """Each sequence lacks its first value, which is a larger share of a short one."""
    truth = fh.HMM([1, 0], [[0.8, 0.2], [0, 0.8]], fh.Gaussian([0, 50], [1, 1]), end=[0, 0.2])
    x = [own.copy() for own in truth.sample([None] * 300, seed=0).observations]
    for own in x:
        own[0] = np.nan
    model, labels = core_of(truth), [np.zeros(len(own), int) for own in x]
    real = Batch.read(model.schema, x, labels=labels)
    batch = simulated(model, real, 10, rng)
    drawn, states = batch.sequences, batch.labels
    assert_allclose(np.isnan(drawn.values).mean(), np.isnan(real.sequences.values).mean(), rtol=0.1)
    assert (states[drawn.begins] == 0).all() and (
        states[drawn.begins + drawn.lengths - 1] == 1
    ).all()
    assert np.count_nonzero(np.diff(states) == 1) == len(drawn) == 3000
    assert np.nanmax(abs(drawn.values[:, 0] - 50 * states)) < 6


@pytest.mark.parametrize("is_alone", [True, False])
def test_angles_do_not_wrap(is_alone):
    turns = fh.VonMises([0, 3.14], [8, 8])
    truth = fh.HMM(*CHAIN, turns if is_alone else fh.Independent(fh.Poisson([1, 4]), turns))
    x = truth.sample([100] * 10, seed=1).observations
    fit, name = truth.fit(x), "means" if is_alone else "1.means"
    found = [model.emission._parameter_values()[name] for model in fit.bootstrap(x, 200, seed=0)]
    assert_allclose(np.std(found, 0), fit.uncertainty(x).standard_errors[name], rtol=0.2)
