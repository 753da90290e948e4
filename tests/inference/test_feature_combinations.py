"""The features work together: each family and each kind of transitions, with each of the others."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import fasthmm as fh
from tests import oracle
from tests.support import assert_logs, assert_probabilities

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::fasthmm.FitWarning")


class Bell(fh.Emission):
    """The logistic distribution."""

    parameters = {"centres": fh.Parameter("K"), "scales": fh.Parameter("K", "positive")}

    @np.errstate(over="ignore")
    def log_density(self, x):
        z = abs(x - self.centres) / self.scales
        return np.where(np.isnan(x), 0, -z - 2 * np.log1p(np.exp(-z)) - np.log(self.scales))

    def sample(self, states, rng):
        return rng.logistic(self.centres[states], self.scales[states])


class Waning(fh.Transitions):
    parameters = {"rate": fh.Parameter("", "positive")}
    n_states, n_covariates = 2, 1

    def matrices(self, covariates):
        memory = np.exp(-self.rate * covariates[:, :, None])
        return memory * np.eye(2) + (1 - memory) / 2


START, MATRIX = [0.6, 0.4], np.array([[0.85, 0.15], [0.2, 0.8]])
COUNTS, OWN = fh.Poisson([1, 9]), Bell([0, 6], [1, 1])
LINES = fh.Regression([[0, 0.5, 2], [4, 0.2, -1]], [1, 1], lags=1)
TEXT = fh.Categorical([[[0.9, 0.1], [0.7, 0.3]], [[0.2, 0.8], [0.1, 0.9]]], symbols=["a", "b"])
SLOPES = fh.Logistic([[[0, 0], [-2, 0.5]], [[-1, -0.5], [0, 0]]])
STAYS = fh.SemiMarkov([[0, 1], [1, 0]], [[0.1, 0.2, 0.3, 0.2], [0.2, 0.3, 0.2, 0.1]])
SPARSE, JUMPS = sparse.csr_array(0.97 * MATRIX), fh.StayOrJump([0.3, 0.4], [0.5, 0.5])
TRACK = fh.Independent(fh.Gamma([1, 9], [0.7, 3], [0.2, 0.05]), fh.VonMises([0, 2], [4, 2]))
MODELS = {
    "track, Logistic": fh.HMM(START, SLOPES, TRACK),
    "regression, Logistic": fh.HMM(START, SLOPES, LINES),
    "regression, stationary": fh.HMM("stationary", MATRIX, LINES),
    "text with lags, end": fh.HMM(START, 0.97 * MATRIX, TEXT, end=[0.03, 0.03]),
    "text beside counts, own": fh.HMM(START, Waning(0.4), fh.Independent(COUNTS, TEXT)),
    "Student, stationary": fh.HMM("stationary", MATRIX, fh.StudentT([0, 6], [1, 2], [4, 5])),
    "dispersed, end": fh.HMM(START, 0.9 * MATRIX, fh.NegativeBinomial([2, 20], [2, 5]), [0.1] * 2),
    "tied, sparse with end": fh.HMM(START, SPARSE, fh.Tied(COUNTS, [1, 0]), end=[0.03, 0.03]),
    "own, StayOrJump": fh.HMM(START, JUMPS, OWN),
    "own, SemiMarkov": fh.HMM(START, STAYS, OWN),
    "counts, stationary SemiMarkov": fh.HMM("stationary", STAYS, COUNTS),
}
LENGTHS = [90, 1, 120, 60]
ALL = range(len(LENGTHS))


class Case(NamedTuple):
    """A model, and sequences from it with gaps."""

    model: fh.HMM
    columns: dict
    states: list

    def data(self, which=ALL, steps=slice(None)):
        chosen = {name: [own[n][steps] for n in which] for name, own in self.columns.items()}
        return fh.Sequences(**chosen)

    def updates(self, x, model=None, **options):
        return (model or self.model).fit(x, max_iter=3, tol=None, **options)


@pytest.fixture(params=MODELS, scope="module")
def case(request):
    model, rng, columns = MODELS[request.param], np.random.default_rng(0), {}
    if getattr(model.transitions, "n_covariates", 0):
        columns["covariates"] = [rng.exponential(size=(n, 1)) for n in LENGTHS]
    if model.emission.n_regressors:
        columns["regressors"] = [rng.normal(size=(n, 1)) for n in LENGTHS]
    x, states = model.sample(LENGTHS, seed=1, **columns)
    x = [own.astype(object if own.dtype.kind in "UO" else float) for own in x]
    x = [own.reshape(len(own), -1) for own in x]
    for own in x:
        own[15:17] = own[7:8, 0] = None
    return Case(model, columns | {"x": x}, states)


def test_the_methods_agree(case):
    model, data = case.model, case.data()
    scores, posteriors = model.log_likelihood(data), model.posteriors(data)
    tables = model.log_alpha(data), model.log_beta(data), model.pair_posteriors(data)
    for score, gamma, alpha, beta, xi in zip(scores, posteriors, *tables):
        assert_probabilities(np.exp(alpha + beta - score), gamma)
        assert_probabilities(xi.sum(2), gamma[:-1])
    paths, log_probs = model.viterbi(data)
    assert_logs(model.statistics(data, labels=paths).log_likelihood, log_probs.sum())
    assert_logs(model.best_paths(data, 2).log_probs[:, 0], log_probs)
    runs = model.segments(data)
    assert_array_equal(runs["state"].repeat(runs["end"] - runs["begin"]), np.concatenate(paths))


def test_streams_survive_cuts_and_pickling(case):
    stream, parts = case.model.stream(len(LENGTHS)), []
    for steps in slice(1), slice(1, 1), slice(1, 8), slice(8, None):
        parts.append(stream.update(case.data(steps=steps)))
        stream = pickle.loads(pickle.dumps(stream))
    for pieces, whole in zip(zip(*parts), case.model.filter(case.data())):
        assert_probabilities(np.vstack(pieces), whole)


def test_weights_are_repeats_also_in_batches(case):
    weighted = case.updates(case.data(), weights=[2, 1, 1, 0], pseudocount=0.5)
    repeated = case.updates(fh.Batches([case.data([0, 1]), case.data([2, 0])]), pseudocount=0.5)
    assert_allclose(weighted.history, repeated.history, rtol=1e-6)


def test_each_is_fitted_as_if_alone(case):
    for n, fit in zip([0, 2], case.model.fit_each(case.data([0, 2]), max_iter=3, tol=None)):
        assert_allclose(fit.history, case.updates(case.data([n])).history, rtol=1e-7)


def test_a_shuffled_table_with_named_labels(case):
    columns = {name: np.vstack(own) for name, own in case.columns.items()}
    table = pd.DataFrame(columns.pop("x")).add_prefix("x").infer_objects()
    names, steps = list(table), np.concatenate([np.arange(n) for n in LENGTHS])
    labels = np.where(steps % 4, -1, np.concatenate(case.states))
    table = table.assign(id=np.repeat(list("abcd"), LENGTHS), time=steps, **columns)
    table = table.assign(label=np.array(["low", "high", None])[labels]).sample(
        frac=1, random_state=0
    )
    data = fh.Sequences.from_table(table, names, by="id", time="time", **{n: n for n in columns})

    named = case.model.reordered([1, 0], ["high", "low"])
    expected = np.vstack(case.model.posteriors(case.data()))
    assert_probabilities(named.posteriors(data), expected[table.index, ::-1])
    plain = case.updates(case.data(), labels=np.split(labels, np.cumsum(LENGTHS)[:-1]))
    assert_allclose(case.updates(data, named, labels=table.label).history, plain.history, 1e-6)


def test_a_fit_converges_resumes_and_is_saved(case, tmp_path):
    data, path = case.data(), tmp_path / "fit.npz"
    fit = case.model.fit(data)
    assert fit.converged and np.diff(fit.history).min() > -1e-9
    assert case.updates(data, fit.model).log_likelihood < fit.log_likelihood + 1e-3

    case.model.fit(data, checkpoint=path, callback=lambda so_far: len(so_far.history) > 4)
    assert_array_equal(case.model.fit(data, checkpoint=path).history, fit.history)
    assert_allclose(fh.load(path).bic(data), fit.bic)


@pytest.mark.parametrize("kind", [SLOPES, JUMPS, Waning(0.4)], ids=lambda k: type(k).__name__)
@pytest.mark.parametrize("fill", [np.nan, -9999])
def test_a_regression_under_changing_transitions_matches_the_oracle(kind, fill, rng):
    model, gaps, doses = fh.HMM(START, kind, LINES), rng.exponential(size=(40, 1)), rng.random(40)
    x = model.sample(40, seed=0, covariates=gaps, regressors=doses).observations.ravel()
    x[20] = fill
    means = np.c_[np.ones(40), np.append(np.nan, x[:-1]), doses] @ LINES.coefficients[:, 0].T
    frames = np.nan_to_num(stats.norm.logpdf(x[:, None], means))
    expected = oracle.solve(START, kind.matrices(gaps[1:]), frames)

    data = fh.Sequences(x, covariates=gaps, regressors=doses)
    assert_logs(model.log_likelihood(data), expected.log_likelihood)
    assert_logs(model.viterbi(data).log_prob, expected.viterbi_score)
    assert_probabilities(model.pair_posteriors(data), expected.xi)


def test_a_numerical_update_reaches_the_maximum_despite_an_outlier(rng):
    x, own = np.append(rng.logistic(size=50), -9999), Bell([0], [1])
    found = own.update(own.statistics(x, np.ones((51, 1))))
    assert_allclose([*found.centres, *found.scales], stats.logistic.fit(x), rtol=1e-2)


def test_a_family_of_your_own_may_collapse_onto_an_outlier():
    model = fh.HMM(START, MATRIX, OWN)
    x = model.sample(90, seed=3).observations
    x[30] = -9999
    fit = model.fit(x, max_iter=20)
    assert np.isfinite(fit.history).all() and np.diff(fit.history).min() > -1e-9
    assert_allclose(fit.model.emission.centres.min(), -9999)


def test_a_fit_that_scored_nothing_has_no_bic():
    fit = fh.HMM(START, MATRIX, TEXT).fit([["a"], ["b"], ["a", None]])
    with pytest.raises(ValueError, match="no time step contributes"):
        _ = fit.bic


@pytest.mark.parametrize("name", [b"sampling\nSample", b"paths\nRanking"])
def test_results_that_the_first_version_pickled_still_open(name):
    assert pickle.loads(b"cfasthmm." + name + b"\n(I1\nI2\ntR.") == (1, 2)
