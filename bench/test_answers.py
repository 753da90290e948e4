"""The time to a fitted model, from raw data, and how good that model is."""

import functools
import time

import numpy as np
import pytest

import fasthmm as fh
from bench.harness import Contender, Table, best_time
from bench.peers.hmmlearn import estimator
from bench.problems import LARGE, REAL, SIMULATED

pytestmark = pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")

PASSES = Table(
    "Passes of plain EM over ours, to within 0.01 nats of its end", mean=3, least=1 / 1.2
)
GAINED = Table("Our log-likelihood over plain EM's, from the same start", "nats")
REFINED = Table("model.fit: speed over hmmlearn from the same start to the same log-likelihood")
MILLION = Table("The same, on a batch of a million steps", mean=200)
DEFAULT = Table("Time of a default fh.fit", "ms")
SHORT = Table("Its shortfall from the best log-likelihood known", "nats")
FOUND = Table("Seeds of 5 on which it finds the burst, or comes within 300 nats", "seeds", least=4)
E_COLI = Table("Time of a converged default fit to all of E. coli", "passes", most=150)
COUNTING = Table("A labelled fit with 500 states: time over NumPy's own counting", most=20)

PROBLEMS = REAL | SIMULATED
BEST_KNOWN = {
    "earthquakes, K=3": -328.53,
    "geyser, K=3": -1050.33,
    "response times, K=2": -88.73,
    "S&P 500, K=3": -6900.74,
    "S&P 500, K=5": -6821.8,
    "lambda phage, K=2": -66678.07,
    "English, K=2": -164782.74,
    "English, K=8": -142375.5,
    "vowels, K=6, full": 40691.2,
    "digits, K=16": -2985549.1,
    "chromatin, K=10": -57398.2,
    "E. coli, 200,000 bases, K=4": -273758.0,
    "chromatin, both cell types, K=15": -713287.0,
}


def first_guess(x, problem):
    """A start that has had no update. A free one, as hmmlearn has no other."""
    options = {"start": "free", "restarts": 1, "max_iter": 0, "tol": None, "seed": 0}
    return fh.fit(x, problem.n_states, problem.family, **options, **problem.options).model


def counted_fit(model, x):
    """The fit, and how many passes it had made at each point of its history."""
    passes, made = [], [1]
    data = fh.Batches(lambda: passes.append(1) or [x])
    return model.fit(data, callback=lambda _: made.append(len(passes))), made


def hmmlearn_to(goal, model, x, plain):
    """It makes plain EM's updates. It is timed on as many as a second allows."""
    parts = list(x) if isinstance(x, list) or x.ndim == 3 else [x]
    lengths, steps = [len(part) for part in parts], np.concatenate(parts)
    steps, needed = steps.reshape(len(steps), -1), int(np.argmax(plain >= goal)) + 1
    if not isinstance(model.emission, fh.Gaussian):
        steps = steps.astype(int)

    def run(n):
        peer, _ = estimator(model, "scaling")
        peer.set_params(n_iter=n, tol=-np.inf)
        peer.monitor_.n_iter, peer.monitor_.tol = n, -np.inf
        if isinstance(model.emission, fh.Gaussian):
            peer.covars_prior = 0.0
        return peer.fit(steps, lengths)

    n = int(np.clip(0.5 / best_time(lambda: run(1), budget=0)[0], 2, needed))

    def check(peer):
        assert np.isclose(peer.monitor_.history[-1], plain[n - 1], rtol=1e-8)

    return Contender(functools.partial(run, n), check, n / needed)


@pytest.mark.parametrize("name", PROBLEMS)
def test_from_one_start(race, record, name):
    x = PROBLEMS[name].load()
    guess = first_guess(x, PROBLEMS[name])
    plain, (fit, passes) = guess.fit(x, tol=None, max_iter=1000).history, counted_fit(guess, x)
    record(GAINED, name, "gain", fit.log_likelihood - plain[-1])
    goal = min(plain[-1], fit.log_likelihood) - 0.01
    record(
        PASSES,
        name,
        "ratio",
        (np.argmax(plain >= goal) + 1) / passes[np.argmax(fit.history >= goal)],
    )
    if PROBLEMS[name].family is not fh.Bernoulli:  # which hmmlearn lacks
        race(name, "speed", lambda: guess.fit(x), {REFINED: hmmlearn_to(goal, guess, x, plain)})


@pytest.mark.parametrize("k", [2, 4, 8])
@pytest.mark.parametrize("family", [fh.Categorical, fh.Gaussian])
def test_a_million_steps(race, family, k):
    rng = np.random.default_rng(k)
    emission = {
        fh.Categorical: fh.Categorical(rng.dirichlet(np.ones(27), k)),
        fh.Gaussian: fh.Gaussian(1.5 * np.arange(k), rng.uniform(0.5, 1.5, k)),
    }[family]
    truth = fh.HMM(
        np.full(k, 1 / k), 0.8 * np.eye(k) + 0.2 * rng.dirichlet(np.ones(k), k), emission
    )
    x = np.array(truth.sample([250] * 4000, seed=0).observations).reshape(4000, 250, 1)
    guess = first_guess(x, PROBLEMS["geyser, K=3"]._replace(n_states=k, family=family))
    fit = guess.fit(x)
    assert fit.converged
    plain = guess.fit(x, tol=None, max_iter=800 if k > 2 else 150).history
    goal = min(plain[-1], fit.log_likelihood) - 0.01
    race(
        family.__name__,
        f"K={k}",
        lambda: guess.fit(x),
        {MILLION: hmmlearn_to(goal, guess, x, plain)},
    )


def default_fit(x, problem, seed):
    began = time.perf_counter()
    fit = fh.fit(x, problem.n_states, problem.family, seed=seed, **problem.options)
    assert fit.converged
    return time.perf_counter() - began, fit


@pytest.mark.parametrize("name", PROBLEMS)
def test_from_nothing(record, name):
    x = PROBLEMS[name].load()
    default_fit(x, PROBLEMS[name], 99)
    times, fits = zip(*(default_fit(x, PROBLEMS[name], seed) for seed in range(3)))
    record(DEFAULT, name, "median", 1e3 * np.median(times))
    if name in BEST_KNOWN:  # a smoothed start costs up to 1 nat
        record(
            SHORT, name, "median", BEST_KNOWN[name] - np.median([f.log_likelihood for f in fits])
        )


def test_a_burst(record):
    x = np.random.default_rng(0).normal(size=1_000_000)
    x[600_000:600_200] += 3
    means = [fh.fit(x, 2, fh.Gaussian, seed=seed).model.emission.means[1, 0] for seed in range(5)]
    record(FOUND, "200 raised steps among a million", "found", np.isclose(means, 3, atol=0.3).sum())


def test_fifteen_chromatin_states(record):
    name = "chromatin, both cell types, K=15"
    times, fits = zip(*(default_fit(LARGE[name].load(), LARGE[name], seed) for seed in range(5)))
    record(FOUND, name, "found", sum(fit.log_likelihood > BEST_KNOWN[name] - 300 for fit in fits))
    record(DEFAULT, name, "median", 1e3 * np.median(times))


@pytest.mark.parametrize("name", ["E. coli, K=4", "E. coli, K=6"])
def test_a_whole_genome(record, name):
    x = LARGE[name].load()
    default_fit(x[:1_000_000], LARGE[name], 99)
    taken, fit = default_fit(x, LARGE[name], 0)
    record(DEFAULT, name, "median", 1e3 * taken)
    record(E_COLI, name, "time", taken / best_time(lambda: fit.model.statistics(x), rounds=3)[0])


@pytest.mark.parametrize("family", [fh.Categorical, fh.Gaussian])
def test_counting(record, family):
    rng, k = np.random.default_rng(0), 500
    states = rng.integers(k, size=50_000)
    x = rng.integers(1000, size=50_000) if family is fh.Categorical else rng.normal(states)

    def count():
        transition_counts = np.bincount(states[:-1] * k + states[1:], minlength=k * k).reshape(k, k)
        visits = np.bincount(states)
        if family is fh.Categorical:
            emitted = (
                np.bincount(states * 1000 + x, minlength=k * 1000).reshape(k, -1) / visits[:, None]
            )
        else:
            means = np.bincount(states, x) / visits
            emitted = means, np.bincount(states, (x - means[states]) ** 2) / visits
        return transition_counts / transition_counts.sum(1, keepdims=True), emitted

    (theirs, expected), (ours, fit) = (
        best_time(call, rounds=3) for call in (count, lambda: fh.fit(x, k, family, labels=states))
    )
    assert np.allclose(fit.model.transitions, expected[0])
    record(COUNTING, family.__name__, "time", ours / theirs)
