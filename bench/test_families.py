"""Every family against hmmlearn and dynamax, the cost of options, and a whole fit.

Each family is timed on four (D, K) pairs that take in every D and every K, and the pairing rotates
from one family to the next. The two weakest cells are added. `--every-cell` times all sixteen.
"""

import functools

import numpy as np
import pytest
from hmmlearn import hmm

import fasthmm as fh
from bench import cases
from bench.cases import JOBS, contender, within
from bench.harness import AVX512, Contender, Table, best_time
from bench.peers import dynamax, hmmlearn

OURS = Table("fasthmm, per observation", unit="ns")
HMMLEARN = Table("Speed over hmmlearn (scaling)", mean=40 if AVX512 else 25, least=10)
DYNAMAX = Table("Speed over dynamax", least=3)
OPTIONS = Table("Cost of missing values, labels and weights", most=2)
WHOLE_FIT = Table("A default fh.fit: speed over hmmlearn's default 10 iterations", least=1)

COVARIANCES = ["diag", "spherical", "full", "tied"]
FAMILIES = [
    *(f"{name} {covariance}" for name in ("gaussian", "mixture") for covariance in COVARIANCES),
    *["poisson", "bernoulli", "multinomial", "independent"],
]
WEAKEST = [("bernoulli", 39, 2), ("gaussian tied", 39, 2)]


def pytest_generate_tests(metafunc):
    if "cell" in metafunc.fixturenames:
        cells = [
            pytest.param((family, d, k), id=f"{family.replace(' ', '_')}-D{d:02}-K{k:02}")
            for turn, family in enumerate(FAMILIES)
            for i, d in enumerate([1, 3, 13, 39])
            for j, k in enumerate([2, 5, 8, 32])
            if metafunc.config.getoption("every_cell")
            or (i + turn + turn // 4) % 4 == j
            or (family, d, k) in WEAKEST
        ]
        metafunc.parametrize("cell", cells, scope="module")


@functools.lru_cache(1)
def batch(family, d, k, count=2048):
    model = cases.random_model(family, k, d)
    if family != "multinomial":
        return cases.simulate(model, [128] * count)
    # The number of trials belongs to the data and not to the model.
    states = np.concatenate(cases.random_model("categorical", k).sample([128] * count, seed=0)[1])
    x = np.random.default_rng(0).multinomial(20, model.emission.probs[states])
    return cases.Case(model, x, np.full(count, 128))


@pytest.mark.parametrize("job", JOBS)
def test_family(race, record, cell, job):
    case, row = batch(*cell), "{}, D={}, K={}".format(*cell)
    peers = {
        HMMLEARN: within(0.12, hmmlearn.scaling, case, job),
        DYNAMAX: contender(dynamax.peer, case, job, dynamax.affordable_steps(case) // 3),
    }
    ours, _ = race(row, job, cases.our_call(case, job), peers)
    record(OURS, row, job, 1e9 * ours / len(case.x))


@pytest.mark.parametrize(
    ("family", "d", "k"),
    [
        ("categorical", 27, 8),
        ("gaussian diag", 13, 8),
        ("gaussian full", 3, 5),
        ("gaussian full", 13, 8),
        ("gaussian tied", 13, 8),
        ("mixture diag", 13, 5),
        ("poisson", 3, 5),
        ("bernoulli", 13, 8),
    ],
)
def test_options(record, family, d, k):
    """Five updates, with a twentieth of the steps, or of the single values, missing or labelled."""
    rng, (model, x, lengths) = np.random.default_rng(0), batch(family, d, k)
    chosen = rng.random(len(x)) < 0.05
    no_steps = x.astype(float)
    no_steps[chosen] = np.nan

    def seconds(x, **options):
        fit = functools.partial(model.fit, x, lengths, max_iter=5, tol=None, **options)
        return best_time(fit, rounds=3)[0]

    plain = seconds(x)
    for option, taken in {
        "missing steps": seconds(no_steps),
        "missing values": seconds(np.where(rng.random(x.shape) < 0.05, np.nan, x)),
        "labels": seconds(x, labels=np.where(chosen, model.viterbi(x, lengths).path, -1)),
        "weights": seconds(x, weights=rng.uniform(0.5, 2, len(lengths))),
    }.items():
        record(OPTIONS, f"{family}, D={d}, K={k}", option, taken / plain)


@pytest.mark.parametrize(
    ("family", "d", "k", "ours", "theirs"),
    [
        ("categorical", 27, 4, "Categorical", hmm.CategoricalHMM),
        ("gaussian diag", 3, 4, "Gaussian", hmm.GaussianHMM),
        ("poisson", 1, 3, "Poisson", hmm.PoissonHMM),
    ],
    ids=["categorical", "gaussian", "poisson"],
)
def test_whole_fit(race, family, d, k, ours, theirs):
    """A million observations, of which hmmlearn gets a tenth."""
    case = batch(family, d, k, count=7813)
    part = case.head(len(case.x) // 10)
    data = (
        part.x.reshape(len(part.x), -1).astype(float if ours == "Gaussian" else int),
        part.lengths,
    )
    fit = functools.partial(
        fh.fit, case.x.reshape(-1, 128, *case.x.shape[1:]), k, getattr(fh, ours), seed=0
    )

    def no_better_than_ours(peer):
        assert peer.score(*data) <= fit().model.log_likelihood(part.x, part.lengths).sum() + 200

    peer = Contender(
        lambda: theirs(k, random_state=0).fit(*data), no_better_than_ours, len(part.x) / len(case.x)
    )
    race(f"{family}, D={d}, K={k}", "fit", fit, {WHOLE_FIT: peer})
