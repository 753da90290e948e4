"""The kinds of transitions: against a fixed matrix, statsmodels, dense equivalents and loops."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import fasthmm as fh
from bench.harness import Contender, Table, best_time
from bench.peers import chains
from fasthmm.transitions import Logistic, SemiMarkov, StayOrJump

COVARIATES = Table("Logistic, K=3 and two covariates: cost over the plain chain", most=4)
STATSMODELS = Table("Logistic, a whole fit: speed over statsmodels", least=30)
DENSE = Table("Sparse, 5 transitions from 1,000 states each: speed over a dense matrix", least=30)
MILLION = Table("Sparse, a million states: a step, for each move", unit="ns")
COPYING_BATCH = Table("StayOrJump, batches: speed over a plain O(K) prange loop", least=2)
COPYING_ONE = Table("StayOrJump, one sequence: speed over a plain O(K) loop", least=1)
DURATIONS = Table("SemiMarkov, an EM iteration: speed over a plain loop", least=5)
DEFAULT_FITS = Table("A default fh.fit: time over that with a plain matrix", most=8)


def em(model, x):
    return model.update(model.statistics(x))


def symbols(k, m=4):
    return fh.Categorical(np.random.default_rng(0).dirichlet(np.full(m, 2.0), k))


def covariate_problem(k, width, shape):
    rng = np.random.default_rng(0)
    coefficients = rng.normal(0, 0.7, (k, k, 1 + width))
    coefficients[:, :, 0] = 2.5 * np.eye(k)
    emission = fh.Gaussian(2.5 * np.arange(k), np.ones(k))
    model = fh.HMM(np.full(k, 1 / k), Logistic(coefficients), emission)
    covariates, lengths = rng.normal(size=(np.prod(shape), width)), np.full(*shape)
    x = np.concatenate(model.sample(lengths, seed=0, covariates=covariates).observations)
    return model, x, lengths, covariates


@pytest.mark.parametrize("shape", [(2048, 128), (1, 100_000), (1, 500)], ids=str)
def test_covariates(race, record, shape):
    model, x, lengths, covariates = covariate_problem(3, 2, shape)
    plain = fh.HMM(model.start, model.transitions.matrices([[0, 0]])[0], model.emission)
    data, bare = fh.Sequences(x, lengths, covariates), fh.Sequences(x, lengths)
    row = "{:,} x {:,} steps".format(*shape)
    ours, _ = race(row, "em", lambda: em(model, data), {})
    em(plain, bare)
    record(COVARIATES, row, "em", ours / best_time(lambda: em(plain, bare))[0])


@pytest.mark.filterwarnings("ignore:::statsmodels")
@pytest.mark.parametrize("steps", [500, 100_000])
def test_whole_fits(race, steps):
    _, x, _, covariates = covariate_problem(2, 1, (1, steps))
    n = min(steps, 5000)  # statsmodels would take minutes for the rest

    def ours(n=steps):
        return fh.fit(fh.Sequences(x[:n], covariates=covariates[:n]), 2, fh.Gaussian, seed=0)

    def theirs():
        drivers = np.insert(covariates[:n], 0, 1, 1)
        return MarkovRegression(x[:n], 2, exog_tvtp=drivers, switching_variance=True).fit()

    def check(result):
        assert ours(n).log_likelihood > result.llf - 1  # the starts differ

    race(f"{steps:,} steps", "fit", ours, {STATSMODELS: Contender(theirs, check, n / steps)})


@pytest.mark.parametrize(
    ("k", "shape"), [(2, (1, 1000)), (3, (1, 5000)), (3, (50, 500)), (2, (1, 100_000))], ids=str
)
def test_default_fits(record, k, shape):
    def seconds(data, **options):
        return best_time(lambda: fh.fit(data, k, fh.Gaussian, seed=0, **options), rounds=2)[0]

    row = "K={}, {:,} x {:,} steps".format(k, *shape)
    model, x, lengths, covariates = covariate_problem(k, 2, shape)
    ratio = seconds(fh.Sequences(x, lengths, covariates)) / seconds(fh.Sequences(x, lengths))
    record(DEFAULT_FITS, row, "Logistic", ratio)

    durations = stats.poisson.pmf(np.arange(30), 5 + 3 * np.arange(k)[:, None])
    chain = SemiMarkov((1 - np.eye(k)) / (k - 1), durations / durations.sum(1, keepdims=True))
    data = fh.Sequences(fh.HMM(model.start, chain, model.emission).sample(lengths, seed=0)[0])
    record(DEFAULT_FITS, row, "SemiMarkov", seconds(data, transitions=SemiMarkov) / seconds(data))


def five_transitions(k, is_banded):
    rng, origins = np.random.default_rng(0), np.arange(k).repeat(5)
    offsets = np.tile(np.arange(5), k) if is_banded else rng.integers(k, size=5 * k)
    probs = rng.dirichlet(np.full(5, 3.0), k).ravel()
    return sparse.csr_array((probs, (origins, (origins + offsets) % k)), (k, k))


JOBS = {
    "score": lambda model, x: model.log_likelihood(x),
    "viterbi": lambda model, x: model.viterbi(x).log_prob,
    "em": lambda model, x: (em(model, x), 0)[1],
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("pattern", ["banded", "scattered"])
def test_sparse(race, pattern, job):
    """The dense model has 1e-50 for each zero, or it would be found to be sparse."""
    k, matrix = 1000, five_transitions(1000, pattern == "banded")
    model, dense = (
        fh.HMM(np.full(k, 1 / k), m, symbols(k)) for m in (matrix, matrix.toarray() + 1e-50)
    )
    x = np.array(model.sample([100] * 64, seed=0).observations)
    ours, theirs = (functools.partial(JOBS[job], own, x) for own in (model, dense))
    race(
        pattern, job, ours, {DENSE: Contender(theirs, lambda found: assert_allclose(found, ours()))}
    )


@pytest.mark.parametrize("job", JOBS)
def test_a_million_states(record, job):
    k, steps = 1_000_000, 32
    model = fh.HMM(np.full(k, 1 / k), five_transitions(k, True), symbols(k, 2))
    x = model.sample(steps, seed=0).observations
    seconds, _ = best_time(lambda: JOBS[job](model, x), rounds=2)
    record(MILLION, "banded", job, seconds / (5 * k * steps) * 1e9)


@pytest.mark.parametrize("job", ["score", "posteriors", "viterbi"])
@pytest.mark.parametrize("count", [1, 16])
@pytest.mark.parametrize("k", [1000, 10_000])
def test_copying(race, k, count, job):
    steps, rng = 20_000_000 // (k * count), np.random.default_rng(0)
    targets, gaps = np.full(k, 1 / k), rng.exponential(size=steps)
    model = fh.HMM(targets, StayOrJump(0.02, targets), symbols(k))
    x = np.array(model.sample([steps] * count, seed=0, covariates=np.tile(gaps, count))[0])
    data = fh.Sequences(list(x), covariates=[gaps] * count)
    ours, loop = {
        "score": (lambda: model.log_likelihood(data), chains.copying_scores),
        "posteriors": (lambda: model.posteriors(data), chains.copying_posteriors),
        "viterbi": (lambda: model.viterbi(data).path, chains.copying_paths),
    }[job]
    by_symbol = np.ascontiguousarray(model.emission.probs.T)
    peer = Contender(
        lambda: loop(0.02, targets, by_symbol, x.reshape(count, steps), gaps),
        lambda found: assert_allclose(found[-1], ours()[-1], atol=1e-9),
    )
    race(f"K={k:,}", job, ours, {COPYING_ONE if count == 1 else COPYING_BATCH: peer})


@pytest.mark.parametrize("shape", [(256, 400), (1, 100_000)], ids=str)
@pytest.mark.parametrize(("k", "longest"), [(3, 20), (3, 100), (8, 50)])
def test_durations(race, k, longest, shape):
    rng = np.random.default_rng(0)
    jumps, durations = (1 - np.eye(k)) / (k - 1), rng.dirichlet(np.full(longest, 3.0), k)
    model = fh.HMM(np.full(k, 1 / k), SemiMarkov(jumps, durations), symbols(k, 8))
    x = np.array(model.sample(np.full(*shape), seed=0).observations).reshape(shape)
    data, by_symbol = fh.Sequences(list(x)), np.ascontiguousarray(model.emission.probs.T)

    def check(found):
        statistics = model.statistics(data)
        assert_allclose(found[0], statistics.log_likelihood)
        assert_allclose(found[1], statistics.transitions["jumps"])

    peer = Contender(
        lambda: chains.semi_markov_counts(model.start, jumps, durations, by_symbol, x), check
    )
    column = "{:,} x {:,}".format(*shape)
    race(f"K={k}, D={longest}", column, lambda: em(model, data), {DURATIONS: peer})
