"""A start that follows covariates, against one plain model for each sequence and depmixS4."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import fasthmm as fh
from tests.support import shared_data, shared_json
from tests.test_invariance import FAMILIES

START, STICKY = fh.LogisticStart([[0, 0, 0], [0.5, 1.5, -1]]), [[0.9, 0.1], [0.2, 0.8]]
COUNTS, LENGTHS = fh.Poisson([1, 6]), [5, 1, 9, 3]
KINDS = {
    "matrix": STICKY,
    "Logistic": fh.Logistic([[[0, 0, 0], [-2, 0.5, 0]], [[-1, 0, 0.3], [0, 0, 0]]]),
    "SemiMarkov": fh.SemiMarkov([[0, 1], [1, 0]], [[0.2, 0.5, 0.3], [0.5, 0.3, 0.2]]),
    "ContinuousTime": fh.ContinuousTime([[0, 0.2], [0.3, 0]]),
}


class Own(fh.Emission):
    parameters = {"means": fh.Parameter("K")}

    def log_density(self, x):
        return -((x - self.means) ** 2) / 2

    def sample(self, states, rng):
        return rng.normal(self.means[states])


def draw(model, lengths, seed=0, origin=0):
    rng, n = np.random.default_rng(seed), sum(lengths)
    inputs = {"covariates": rng.normal(size=(n, 2)), "times": np.arange(n)}
    if model.emission.n_regressors:
        inputs["regressors"] = rng.normal(size=(n, model.emission.n_regressors))
    x = np.concatenate(model.sample(lengths, seed=seed, **inputs).observations)
    inputs["covariates"] += origin
    return fh.Sequences(x, lengths, **inputs), x, inputs


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "method", ["log_likelihood", "posteriors", "filter", "step_log_likelihoods"]
)
def test_inference_is_that_of_each_sequences_own_start(kind, method):
    model = fh.HMM(START, KINDS[kind], COUNTS)
    (data, x, inputs), expected, paths, means = draw(model, LENGTHS), [], [], []
    for rows in np.split(np.arange(len(x)), np.cumsum(LENGTHS)[:-1]):
        z = inputs["covariates"][rows]
        own = fh.HMM(special.softmax(START.coefficients @ [1, *z[0]]), KINDS[kind], COUNTS)
        one = fh.Sequences(x[rows], covariates=z if kind == "Logistic" else None, times=rows)
        expected.append(np.atleast_1d(getattr(own, method)(one)))
        paths.append(own.viterbi(one).path)
        means.append(own.predictive(one).mean)
    assert_allclose(getattr(model, method)(data), np.concatenate(expected), rtol=1e-11)
    assert_allclose(model.viterbi(data).path, np.concatenate(paths))
    assert_allclose(model.predictive(data).mean, np.concatenate(means))


def test_a_stream_reads_only_its_first_covariates():
    model = fh.HMM(START, STICKY, COUNTS)
    data, x, inputs = draw(model, [9])
    stream = model.stream()
    for at in np.s_[:4, 4:]:
        stream.update(fh.Sequences(x[at], covariates=inputs["covariates"][at]))
    assert stream.log_likelihood == pytest.approx(model.log_likelihood(data)[0])
    assert_allclose(stream.step_log_likelihoods, model.step_log_likelihoods(data)[4:])
    ahead = model.predictive(data, steps=1).mean[-1]
    assert_allclose(ahead, model.forecast(data, 1)[0, 0] @ COUNTS.rates)


@pytest.mark.parametrize(
    "emission",
    [own.truth for kind, own in FAMILIES.items() if kind is not fh.Multinomial] + [Own([0, 3])],
    ids=lambda own: type(own).__name__,
)
def test_with_no_slopes_every_family_has_the_fit_of_a_plain_start(emission):
    model = fh.HMM(fh.LogisticStart(np.zeros((2, 3))), STICKY, emission)
    data, x, inputs = draw(model, [8] * 150)
    fit = model.fit(data, frozen={"start": [False, True, True]})
    plain = fh.Sequences(x, [8] * 150, regressors=inputs.get("regressors"))
    expected = fh.HMM([0.5, 0.5], STICKY, emission).fit(plain)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=2e-3)
    assert fit.n_parameters == expected.n_parameters


@pytest.mark.parametrize("origin", [0, 2020])
def test_known_states_give_the_multinomial_logit_of_statsmodels(origin):
    sm = pytest.importorskip("statsmodels.api")
    start = fh.LogisticStart([[0, 0, 0], [0.5, 1.5, -1], [-1, 0, 1]])
    model = fh.HMM(start, np.eye(3), fh.Categorical(np.eye(3)))
    data, x, inputs = draw(model, [1] * 600, origin=origin)
    weights = np.arange(600) % 3
    fit = fh.HMM(fh.LogisticStart(np.zeros((3, 3))), np.eye(3), model.emission).fit(
        data, weights=weights
    )
    design = sm.add_constant(inputs["covariates"] - origin).repeat(weights, 0)
    theirs = sm.MNLogit(x.repeat(weights), design).fit(disp=False)
    errors = fit.uncertainty(data, weights=weights).standard_errors["start"]
    assert fit.log_likelihood == pytest.approx(theirs.llf, abs=1e-5)
    assert_allclose(fit.model.start.coefficients[1:, 1:], theirs.params.T[:, 1:], atol=1e-4)
    assert_allclose(errors[1:, 1:], theirs.bse.T[:, 1:], rtol=1e-3)


@pytest.mark.filterwarnings("error")
def test_every_way_to_fit_finds_the_maximum(tmp_path):
    def make(v):
        return fh.HMM(fh.LogisticStart([[0, 0, 0], v]), STICKY, COUNTS)

    truth = make(START.coefficients[1])
    data = draw(truth, [4] * 500)[0]
    best = optimize.minimize(lambda v: 2 * v @ v - make(v).log_likelihood(data).sum(), np.zeros(3))
    ridge = truth.fit(data, frozen=["transitions", "emission"], prior_sds={"start": 0.5})
    assert ridge.history[-1] == pytest.approx(-best.fun, abs=1e-4)

    fit = truth.fit(data)
    for other in (
        truth.fit(fh.Batches([data[:100], data[100:]])),
        make([9, -9, 9]).fit(data, restarts=3, seed=0),
        found := fh.fit(data, 2, fh.Poisson, start="logistic", transitions="matrix", seed=0),
    ):
        assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=2e-3)
    assert_allclose(found.model.start.coefficients, fit.model.start.coefficients, atol=5e-3)
    spread = np.std([own.start.coefficients for own in fit.bootstrap(data, 50, seed=0)], axis=0)
    assert_allclose(spread, fit.uncertainty(data).standard_errors["start"], rtol=0.35)

    fit.model.reordered([1, 0]).save(tmp_path / "model.npz")
    loaded = fh.load(tmp_path / "model.npz")
    assert_allclose(loaded.log_likelihood(data), fit.model.log_likelihood(data))
    assert loaded.n_parameters == fit.n_parameters == 7


def test_separation_is_named():
    table = pd.DataFrame(
        {"id": range(40), "y": [0, 1] * 15 + [0] * 10, "drug": np.arange(40) >= 30}
    )
    data = fh.Sequences.from_table(table, "y", "id", covariates="drug")
    model = fh.HMM(fh.LogisticStart(np.zeros((2, 2))), np.eye(2), fh.Categorical(np.eye(2)))
    with pytest.warns(
        fh.FitWarning, match="separation in the initial distribution, in the coefficients of drug:"
    ):
        assert model.fit(data, frozen="transitions").converged


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda model: model.log_likelihood([1, 2]), "the initial distribution takes 2 covariates"),
        (lambda model: model.sample(3), "the initial distribution takes 2 covariates"),
        (
            lambda model: model.filter(fh.Sequences([1, 2], covariates=[[np.nan, 0], [0, 0]])),
            "step 0, but the initial distribution depends",
        ),
        (lambda model: fh.HMM(START, fh.Logistic(np.zeros((2, 2, 2)))), "both must use the same"),
        (lambda model: fh.LogisticStart([[0], [1]]), "start as an array of probabilities"),
        (lambda model: fh.fit([1, 2, 9], 2, fh.Poisson, start="logistic"), "needs fh.Sequences"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make(fh.HMM(START, STICKY, COUNTS))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("transitions", [None, "matrix"])
def test_a_logistic_start_with_one_state_does_not_warn_of_its_covariates(transitions, rng):
    data = fh.Sequences(rng.poisson(3, 40), [4] * 10, covariates=rng.normal(size=(40, 1)))
    fit = fh.fit(data, 1, fh.Poisson, start="logistic", transitions=transitions)
    assert fit.n_parameters == 1


def test_the_balance_scale_classes_of_depmixs4():
    """Visser and Speekenbrink (2010)."""
    table = pd.read_csv(shared_data("balance/balance.csv")).reset_index()
    expected = shared_json("balance/reference.json")["computed"]
    data = fh.Sequences.from_table(table, ["d1", "d2", "d3", "d4"], "index", covariates="age")
    options = {"start": "logistic", "transitions": "matrix", "frozen": "transitions"}
    fit = fh.fit(data, 3, fh.Bernoulli, seed=0, **options).reordered([2, 0, 1])
    theirs = fh.LogisticStart(np.c_[expected["intercepts"], expected["slopes"]])
    score = fh.HMM(theirs, np.eye(3), fh.Bernoulli(expected["probs"])).log_likelihood(data).sum()
    assert score == pytest.approx(expected["log_likelihood"], abs=1e-8)
    # depmixS4 stops a little short of the maximum.
    assert 0 < fit.log_likelihood - score < 0.04 and fit.n_parameters == 16
    assert fit.bic == pytest.approx(1941.6, abs=0.1)
    assert_allclose(fit.model.start.coefficients, theirs.coefficients, rtol=0.03)
    assert "start, state 1: age" in str(fit.uncertainty(data))


def test_a_search_with_end():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(300, 1, 1)).repeat(8, 1)
    x = rng.poisson(np.where(z + rng.logistic(size=(300, 1, 1)) > 0, 9, 1))
    options = {"start": fh.LogisticStart, "transitions": "matrix", "end": True, "seed": 0}
    model = fh.fit(fh.Sequences(x, covariates=z), 2, fh.Poisson, **options).model
    assert_allclose(model.end, 1 / 8, rtol=0.01)
    assert_allclose(model.start.coefficients[1], [0, 1], atol=0.4)


def test_no_more_covariates_are_redundant_than_there_are():
    with pytest.raises(ValueError, match="n_redundant must be at most 1"):
        fh.LogisticStart(np.zeros((2, 2)), n_redundant=2)
