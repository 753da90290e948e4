"""The families with a shape, lags and tied states, each beside its plain counterpart."""

import functools

import numpy as np
import pytest

import fasthmm as fh
from bench import cases
from bench.harness import Table, best_time
from tests.support import genome

SHAPES = Table("An EM iteration, over a diagonal Gaussian's", most=3)
LAGS = Table("Second-order symbols on E. coli, over plain ones", most=1.5)
SHARING = Table("Tied states: speed over a copy for each", least=1)

FAMILIES = {
    "StudentT": (fh.StudentT, (-2, 2), (0.7, 1.4), (3, 9)),
    "Gamma": (fh.Gamma, (2, 8), (1, 4), (0.01, 0.1)),
    "VonMises": (fh.VonMises, (-3, 3), (0.5, 5)),
    "NegativeBinomial": (fh.NegativeBinomial, (1, 4), (2, 9)),
}


def with_emission(model, emission):
    return fh.HMM(model.start, model.transitions, emission)


def seconds(model, x, n_updates=4):
    """Of plain EM, in which each update makes new tables."""
    fit = functools.partial(model.fit, x, max_iter=n_updates, tol=None)
    fit()
    return best_time(fit, rounds=3)[0]


@pytest.mark.parametrize(
    ("k", "d", "lengths"),
    [(2, 1, [500]), (3, 1, [128] * 2048), (5, 3, [128] * 2048), (8, 13, [128] * 512)],
    ids=["small", "D01-K03", "D03-K05", "D13-K08"],
)
def test_shapes(record, k, d, lengths):
    def time_of(model):
        x = np.array(model.sample(lengths, seed=0).observations, float)
        return seconds(model, x, 4 if lengths[1:] else 40)

    normal, rng = cases.random_model("gaussian diag", k, d), np.random.default_rng(0)
    plain, row = time_of(normal), f"D={d}, K={k}, {sum(lengths):,} steps"
    for name, (family, *ranges) in FAMILIES.items():
        emission = family(*(rng.uniform(*own, (k, d)) for own in ranges))
        record(SHAPES, row, name, time_of(with_emission(normal, emission)) / plain)


@pytest.mark.parametrize("k", [2, 4, 8])
def test_second_order_symbols(record, k):
    x, plain = genome("ecoli536_NC_008253.fasta.gz"), cases.random_model("categorical", k, 4)
    wobble = np.random.default_rng(0).dirichlet([9] * 4, (k, 4, 4))
    probs = 0.8 * plain.emission.probs[:, None, None] + 0.2 * wobble
    models = plain, with_emission(plain, fh.Categorical(probs))
    first, second = (seconds(model, x) for model in models)
    record(LAGS, f"K={k}", "em", second / first)
    for job in "log_likelihood", "viterbi":
        calls = (functools.partial(getattr(model, job), x) for model in models)
        first, second = (best_time(call, rounds=3)[0] for call in calls)
        record(LAGS, f"K={k}", job, second / first)


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_tied_states(record, covariance):
    shared, index = cases.random_model(f"gaussian {covariance}", 4, 13).emission, np.arange(24) % 4
    copies = fh.Gaussian(shared.means[index], shared.covariances[index], covariance)
    chain = cases.random_model("categorical", 24)
    tied, untied = with_emission(chain, fh.Tied(shared, index)), with_emission(chain, copies)
    x = np.array(tied.sample([128] * 512, seed=0).observations)
    np.testing.assert_allclose(tied.log_likelihood(x), untied.log_likelihood(x))
    record(
        SHARING, f"{covariance}, D=13, 24 states of 4", "em", seconds(untied, x) / seconds(tied, x)
    )
