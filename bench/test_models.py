"""GLM emissions, chains in continuous time, and a start that follows covariates."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_expit

import fasthmm as fh
from bench.harness import Table, best_time
from tests.emissions.test_glm import bolkan
from tests.transitions.test_continuous import FOUR_STATES, RECORDS, WORSENING, cav, cav_model

OWN_CLASS = Table("A GLM-HMM of 49,177 choices: speed over a family written in NumPy")
GLM_TIMES = Table("The same: time", "ms")
DYNAMAX = Table("An E-step of a Bernoulli GLM: speed over dynamax", least=5)
CAV = Table("A fit to cav with its standard errors: time", "ms")
ROWS = Table("An E-step in continuous time with a covariate: time for each row", "ns")
MEMORY = Table("The same: peak memory for each row", " bytes", most=100)
START = Table("An E-step with a LogisticStart: time over that with a plain start")


class Choices(fh.Emission):
    parameters = {"biases": fh.Parameter("K"), "slopes": fh.Parameter("K, R")}
    n_regressors = 9

    def log_density(self, x):
        choices, logits = x[:, :1], self.biases + x[:, 1:] @ self.slopes.T
        return np.where(np.isnan(choices), 0.0, log_expit((2 * choices - 1) * logits))


def chain(k, emission):
    return fh.HMM(np.full(k, 1 / k), 0.97 * np.eye(k) + 0.03 / k, emission)


def test_the_glm_hmm_of_bolkan_and_others(record):
    data, coefficients = bolkan(), np.zeros((3, 10))
    coefficients[:, 1:3] = [[1, 0], [0.5, 2], [0.3, 0]]
    built_in = chain(3, fh.GLM(coefficients, "bernoulli"))
    own = chain(3, Choices(coefficients[:, 0], coefficients[:, 1:]))
    time, fit = best_time(lambda: built_in.fit(data, frozen="start"), 4)
    own_time, expected = best_time(lambda: own.fit(data, frozen="start"), 2)
    search_time = best_time(lambda: fh.fit(data, 3, fh.GLM, distribution="bernoulli", seed=0), 2)[0]
    assert_allclose(fit.log_likelihood, expected.log_likelihood, atol=0.02)
    record(OWN_CLASS, "from a good start", "K=3", own_time / time)
    record(GLM_TIMES, "from a good start", "K=3", 1e3 * time)
    record(GLM_TIMES, "the default search", "K=3", 1e3 * search_time)


@pytest.mark.parametrize(("k", "width"), [(2, 2), (3, 9), (6, 4)])
def test_an_e_step_beside_dynamax(record, k, width):
    import jax
    from dynamax.hidden_markov_model import LogisticRegressionHMM

    import bench.peers.dynamax  # noqa: F401 (it sets float64 and the compilation cache)

    rng = np.random.default_rng(0)
    z, coefficients = rng.normal(size=(256, 200, width)), rng.normal(size=(k, 1 + width))
    model = chain(k, fh.GLM(coefficients, "bernoulli"))
    x = np.array(model.sample([200] * 256, regressors=z, seed=0).observations)
    data, peer = fh.Sequences(x, regressors=z), LogisticRegressionHMM(k, width)
    arrays = model.start, model.transitions, coefficients[:, 1:], coefficients[:, 0]
    names = "initial_probs", "transition_matrix", "emission_weights", "emission_biases"
    values = peer.initialize(**dict(zip(names, map(jax.numpy.asarray, arrays))))[0]
    e_step, inputs = jax.jit(jax.vmap(peer.e_step, (None, 0, 0))), jax.device_put((x[..., 0], z))
    their_time, theirs = best_time(lambda: jax.block_until_ready(e_step(values, *inputs)), 4)
    time, statistics = best_time(lambda: model.statistics(data), 4)
    assert_allclose(statistics.log_likelihood, theirs[1].sum(), rtol=1e-9)
    record(DYNAMAX, "51,200 steps", f"K={k}, R={width}", their_time / time)


@pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")
@pytest.mark.parametrize("case", ["observed", "misclassified", "sex", "age"])
def test_cav(record, case):
    covariate = case if case in ("sex", "age") else None
    arrays = (WORSENING, RECORDS) if case == "misclassified" else (FOUR_STATES, np.eye(4))
    model, data = cav_model(*arrays, covariate), cav(covariate)
    record(
        CAV, "2,846 visits", case, 1e3 * best_time(lambda: model.fit(data).uncertainty(data), 4)[0]
    )


@pytest.mark.parametrize("n", [10_000, 100_000, 1_000_000])
def test_continuous_time_is_linear_in_the_rows(record, n):
    rng, model = np.random.default_rng(0), cav_model(WORSENING, RECORDS, "age")
    inputs = {"times": rng.exponential(size=n).cumsum(), "covariates": rng.normal(size=n)}
    x = np.concatenate(model.sample([10] * (n // 10), seed=0, **inputs).observations)
    data = fh.Sequences(x, [10] * (n // 10), **inputs)
    record(ROWS, "K=4", f"{n:,} rows", 1e9 * best_time(lambda: model.statistics(data), 3)[0] / n)
    tracemalloc.start()
    model.statistics(data)
    record(MEMORY, "K=4", f"{n:,} rows", tracemalloc.get_traced_memory()[1] / n)
    tracemalloc.stop()


@pytest.mark.parametrize("length", [5, 500])
def test_a_logistic_start(record, length):
    plain, lengths = chain(3, fh.Gaussian([0, 2, 4], [1, 1, 1])), [length] * (500_000 // length)
    driven = fh.HMM(fh.LogisticStart(np.zeros((3, 2))), plain.transitions, plain.emission)
    x = np.concatenate(plain.sample(lengths, seed=0).observations)
    data = fh.Sequences(x, lengths, covariates=np.random.default_rng(0).normal(size=len(x)))
    times = [best_time(lambda own=own: own.statistics(data), 3)[0] for own in (driven, plain)]
    record(START, "500,000 steps", f"sequences of {length}", times[0] / times[1])
