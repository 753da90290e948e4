"""Checks that every kind of transitions must pass."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from fasthmm.model import as_hmm, core_of
from fasthmm.parameters import Coordinates
from tests.kernels.test_hard_cases import POSSIBLE, problem
from tests.support import PER_STEP, assert_logs, assert_probabilities, frames_of

LENGTHS = [1, 70, 0, 2, 33, 9]


def assert_same_answers(model, x, equivalent, equivalent_x=None, **options):
    """On a list of sequences. `options` go to the methods of `equivalent`."""
    equivalent_x = x if equivalent_x is None else equivalent_x
    assert_logs(model.log_likelihood(x), equivalent.log_likelihood(equivalent_x, **options))
    assert_logs(model.viterbi(x).log_prob, equivalent.viterbi(equivalent_x, **options).log_prob)
    for name in PER_STEP:
        check = assert_logs if name.startswith("log") else assert_probabilities
        ours, theirs = getattr(model, name)(x), getattr(equivalent, name)(equivalent_x, **options)
        check(np.concatenate(ours), np.concatenate(theirs))
    assert_logs(
        model.best_paths(x, 3).log_probs,
        equivalent.best_paths(equivalent_x, 3, **options).log_probs,
    )


def assert_same_paths(model, x, equivalent, equivalent_x=None, **options):
    """For data that leaves no ties."""
    equivalent_x = x if equivalent_x is None else equivalent_x
    for ours, theirs in [
        (model.viterbi(x).path, equivalent.viterbi(equivalent_x, **options).path),
        (model.best_paths(x, 3).paths, equivalent.best_paths(equivalent_x, 3, **options).paths),
        (
            model.sample_paths(x, 2, seed=0),
            equivalent.sample_paths(equivalent_x, 2, seed=0, **options),
        ),
    ]:
        assert_array_equal(np.concatenate(ours, -1), np.concatenate(theirs, -1))


def _score(core, transitions, x):
    return np.sum(
        as_hmm(core.with_parts([core.start, transitions, core.emission])).log_likelihood(x)
    )


def assert_gradient(model, x):
    """Against differences of the log-likelihood, along a random line."""
    core = core_of(model)
    coordinates = Coordinates(core.transitions)
    origin = coordinates.encode(core.transitions)
    shift = 1e-6 * np.random.default_rng(0).normal(size=len(origin))
    above, below = (coordinates.decode(origin + s, core.transitions) for s in (shift, -shift))
    scores = [_score(core, own, x) for own in (above, below)]
    gradient = core.start.transitions_gradient(core.transitions, model.statistics(x))
    rise = 0.0
    for name, fixed in core.transitions._fixed_entries.items():
        high, low = above._parameter_values()[name][~fixed], below._parameter_values()[name][~fixed]
        rise += gradient[name][~fixed] @ (high - low)
    assert_allclose(rise, scores[0] - scores[1], rtol=1e-4)


def assert_objective_rises(model, x, n_updates=15, **options):
    fit = model.fit(x, max_iter=n_updates, tol=None, **options)
    assert np.diff(fit.history).min() > -1e-9 * abs(fit.history[0])
    assert fit.history[-1] > fit.history[0]
    return fit


def assert_survives(model, x, folder):
    """Saving, pickling and reordering."""
    model.save(folder / "model.npz")
    order = np.roll(np.arange(model.n_states), 1)
    for copy in fh.load(folder / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert type(copy.transitions) is type(model.transitions)
        assert_array_equal(copy.log_likelihood(x), model.log_likelihood(x))
        assert copy.n_parameters == model.n_parameters
    turned = model.reordered(order)
    assert turned.n_parameters == model.n_parameters
    expected = np.vstack(model.posteriors(x))[:, order]
    assert_probabilities(np.vstack(turned.posteriors(x)), expected)


def assert_same_fit(model, equivalent, x, matrix_of, **options):
    """Of a few plain updates. `matrix_of` makes a model's transitions dense."""
    ours, theirs = (own.fit(x, max_iter=3, tol=None, **options) for own in (model, equivalent))
    assert_logs(ours.history, theirs.history)
    assert_probabilities(matrix_of(ours.model.transitions), theirs.model.transitions)
    assert ours.n_parameters == theirs.n_parameters


def assert_is_a_maximum(model, x, **options):
    """A fit ends where the gradient is 0, in coordinates that have no bounds."""
    fit = model.fit(x, frozen=["start", "emission"], tol=1e-12, **options)
    assert np.diff(fit.history).min() > -1e-9 * abs(fit.history[0])
    core = core_of(fit.model)
    coordinates = Coordinates(core.transitions)
    origin = coordinates.encode(core.transitions)
    for shift in 1e-3 * np.random.default_rng(0).normal(size=(3, len(origin))):
        for vector in origin + shift, origin - shift:
            near = coordinates.decode(vector, core.transitions)
            assert _score(core, near, x) < fit.log_likelihood + 1e-5
    return fit


def assert_streams(model, x, covariates=None):
    stream, cuts = model.stream(), [1, 2, 17]
    if covariates is None:
        whole, filtered = x, [stream.update(x[0]), *map(stream.update, np.split(x[1:], cuts))]
    else:
        whole = fh.Sequences(x, covariates=covariates)
        parts = zip(np.split(x, cuts), np.split(covariates, cuts))
        filtered = [stream.update(fh.Sequences(a, covariates=b)) for a, b in parts]
    assert_probabilities(np.vstack(filtered), model.filter(whole))
    assert_logs(pickle.loads(pickle.dumps(stream)).log_likelihood, model.log_likelihood(whole))


def hard_cases():
    """For each that is possible: its start, its matrix and its table of log-likelihoods."""
    cases = {name: problem(name) for name in POSSIBLE}
    return [
        pytest.param(model.start, model.transitions, frames_of(model, x), id=name)
        for name, (model, x) in cases.items()
    ]
