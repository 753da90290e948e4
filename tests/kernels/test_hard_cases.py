"""Inputs on which scaled recursions go silently wrong, against answers computed to 50 digits."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import fasthmm as fh
from tests import oracle
from tests.support import (
    assert_logs,
    assert_matches_oracle,
    assert_probabilities,
    frames_of,
)

pytestmark = pytest.mark.usefixtures("route")

CASES = {c["name"]: c for c in json.loads(Path(__file__).with_name("hard_cases.json").read_text())}
POSSIBLE = [name for name in CASES if CASES[name]["expected"]["log_likelihood"] is not None]
PLACES = [0, 17, 40]


def problem(name):
    """The model and its sequence. Gaussian cases come as precomputed log-likelihoods."""
    case = CASES[name]
    chain, x = (case["startprob"], case["transmat"]), np.array(case["obs"])
    if "emissionprob" in case:
        return fh.HMM(*chain, fh.Categorical(case["emissionprob"])), x
    variances = np.array(case["variances"])
    squares = (x[:, None] - case["means"]) ** 2
    return fh.HMM(*chain), -0.5 * (np.log(2 * np.pi * variances) + squares / variances)


def ordinary_sequences(model, count):
    """Short sequences that the model itself would produce."""
    rng, k = np.random.default_rng(1), len(model.start)
    if model.emission is None:
        return [rng.normal(size=(length, k)) for length in rng.integers(1, 12, count)]
    probs, sequences = model.emission.probs, []
    for length in rng.integers(1, 12, count):
        states = [rng.choice(k, p=model.start)]
        while len(states) < length:
            states.append(rng.choice(k, p=model.transitions[states[-1]]))
        sequences.append(np.array([rng.choice(probs.shape[1], p=probs[s]) for s in states]))
    return sequences


@functools.cache
def mixed_batch(name):
    """The hard sequence at each of PLACES among ordinary ones, and the oracle's answers."""
    model, x = problem(name)
    batch = ordinary_sequences(model, 38)
    hard, *answers = (
        oracle.solve(model.start, model.transitions, frames_of(model, s)) for s in [x, *batch]
    )
    for place in PLACES:
        batch.insert(place, x)
        answers.insert(place, hard)
    return batch, answers


def assert_expected(name, log_likelihood, path, log_prob, gamma):
    expected = CASES[name]["expected"]
    assert_logs(log_likelihood, expected["log_likelihood"])
    assert_logs(log_prob, expected["viterbi_log_prob"])
    if expected["viterbi_path"] is not None:
        assert path.tolist() == expected["viterbi_path"]
    for step, posterior in expected["posterior_at"].items():
        assert_probabilities(gamma[int(step)], posterior)


@pytest.mark.parametrize("name", POSSIBLE)
def test_alone(name):
    model, x = problem(name)
    assert_expected(name, model.log_likelihood(x), *model.viterbi(x), model.posteriors(x))
    counts = CASES[name]["expected"]["transition_counts"]
    assert_probabilities(model.statistics(x).transitions, counts)
    assert_probabilities(model.pair_posteriors(x).sum(axis=0), counts)
    assert_matches_oracle(model, [x], answers=mixed_batch(name)[1][:1])


@pytest.mark.parametrize("name", POSSIBLE)
def test_among_ordinary_sequences(name):
    (model, _), (batch, answers) = problem(name), mixed_batch(name)
    results = model.log_likelihood(batch), *model.viterbi(batch), model.posteriors(batch)
    for place in PLACES:
        assert_expected(name, *(result[place] for result in results))
    assert_matches_oracle(model, batch, answers=answers)


@pytest.mark.parametrize("name", POSSIBLE)
def test_an_update_stays_a_model_and_does_not_lose_likelihood(name):
    model, x = problem(name)
    updated = model.update(model.statistics(x))
    assert_probabilities(updated.transitions.sum(axis=1), np.ones(len(model.start)))
    assert not updated.transitions[model.transitions == 0].any()
    before = CASES[name]["expected"]["log_likelihood"]
    assert updated.log_likelihood(x) >= before - 1e-10 * abs(before)


@pytest.mark.parametrize(
    "method", ["viterbi", "posteriors", "pair_posteriors", "filter", "statistics", "fit"]
)
def test_an_impossible_sequence_is_named(method):
    model, x = problem("impossible_symbol")
    assert model.log_likelihood(x) == -np.inf
    with pytest.raises(fh.ImpossibleSequenceError, match=r"step 2\b"):
        getattr(model, method)(x)

    batch = ordinary_sequences(model, 40)
    batch[5] = batch[37] = x
    assert np.flatnonzero(~np.isfinite(model.log_likelihood(batch))).tolist() == [5, 37]
    with pytest.raises(ValueError, match=r"(?i)(?=.*sequence 5\b).*step 2\b") as caught:
        getattr(model, method)(batch)
    assert list(caught.value.sequences) == [5, 37]
