"""On ordinary data, the same numbers as hmmlearn."""

import inspect

import numpy as np
import pytest

from tests.hmmlearn_adapter.cases import (
    FAMILIES,
    KINDS,
    LENGTHS,
    adapter,
    assert_close,
    assert_same_parameters,
    base,
    data,
    fitted,
    hmm,
    make,
    parameters,
    real,
)
from tests.support import shared_data

RNG = np.random.default_rng(2)
CHAIN = {"startprob_prior": np.array([2, 1.5, 3]), "transmat_prior": RNG.uniform(1, 4, (3, 3))}
SCALE = np.array([[2.0, 0.5], [0.5, 1.0]])


def gaussian_priors(kind):
    return {
        "means_prior": RNG.normal(size=(3, 2)),
        "means_weight": 2.5 if kind in ("full", "tied") else RNG.uniform(1, 3, (3, 2)),
        "covars_prior": SCALE if kind in ("full", "tied") else RNG.uniform(1, 3, (3, 2)),
        "covars_weight": 4.5,
    }


def mixture_priors(kind):
    shape = {"diag": (3, 2, 2), "tied": (3,)}.get(kind, (3, 2))
    return {
        "weights_prior": RNG.uniform(1, 3, (3, 2)),
        "means_prior": RNG.normal(size=(3, 2, 2)),
        "means_weight": RNG.uniform(1, 3, (3, 2)),
        "covars_prior": SCALE if kind in ("full", "tied") else RNG.uniform(1, 3, shape),
        "covars_weight": RNG.uniform(1, 3, shape),
    }


FITS = [
    ("CategoricalHMM", {}),
    ("CategoricalHMM", {"params": "e", "n_features": 6, "implementation": "scaling"}),
    ("CategoricalHMM", {**CHAIN, "emissionprob_prior": RNG.uniform(0.8, 3, (3, 4))}),
    ("MultinomialHMM", {}),
    ("MultinomialHMM", {**CHAIN, "n_trials": 6}),
    ("PoissonHMM", {}),
    (
        "PoissonHMM",
        {"lambdas_prior": RNG.uniform(10, 90, (3, 2)), "lambdas_weight": np.array([5, 9])},
    ),
]
for kind in KINDS:
    FITS += [
        ("GaussianHMM", {"covariance_type": kind, **more})
        for more in ({}, {"params": "tm"}, {**CHAIN, **gaussian_priors(kind)})
    ]
    # hmmlearn's covariances are wrong when the means move as well
    FITS += [
        ("GMMHMM", {"covariance_type": kind, "params": params, **more})
        for params in ("stmw", "stcw")
        for more in ({}, mixture_priors(kind))
    ]


@pytest.mark.parametrize(("family", "options"), FITS)
def test_every_iteration(family, options):
    x = data(family)
    ours, theirs = (fitted(family, module, n_iter=0, **options) for module in (hmm, real()))
    theirs._init = lambda X, lengths: None
    for _ in range(6):
        assert_same_parameters(ours, theirs)
        for model in (ours, theirs):
            model.n_iter, model.init_params = 1, ""
            model.fit(x, LENGTHS)
        assert_close(ours.monitor_.history, theirs.monitor_.history)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:hmmlearn")
@pytest.mark.parametrize(
    ("family", "name", "options"),
    [
        ("CategoricalHMM", "transmat_", {"transmat_prior": 2}),
        ("CategoricalHMM", "startprob_", {"startprob_prior": 2}),
        ("CategoricalHMM", "emissionprob_", {"emissionprob_prior": 2}),
        ("PoissonHMM", "lambdas_", {"lambdas_prior": 5, "lambdas_weight": 1}),
        ("GMMHMM", "weights_", {"weights_prior": 2, "params": "stw"}),
    ],
)
def test_a_prior_lifts_a_zero_only_where_hmmlearns_does(family, name, options):
    ours, theirs = (fitted(family, module, n_iter=1, **options) for module in (hmm, real()))
    for model in (ours, theirs):
        row = np.atleast_2d(getattr(model, name))[0]
        row[:2] = 0, row[0] + row[1]
        model.init_params, model.n_iter, model.monitor_.n_iter = "", 3, 3
        model.fit(data(family), LENGTHS)
    assert_same_parameters(ours, theirs)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mixture_differs_only_in_its_centring(kind):
    class Recentred(real().GMMHMM):
        def _do_mstep(self, stats):
            visits = stats["post_mix_sum"]
            shifts = stats["m_n"] / visits[..., None] - self.means_
            kept = {"diag": "i->kci", "spherical": "i->kc", "full": "j->kcij", "tied": "j->kij"}
            stats["c_n"] -= np.einsum(f"kc,kci,kc{kept[kind]}", visits, shifts, shifts)
            super()._do_mstep(stats)

    theirs = Recentred(3, 2, covariance_type=kind, random_state=0).fit(data("GMMHMM"), LENGTHS)
    assert_same_parameters(fitted("GMMHMM", covariance_type=kind), theirs)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_seeded_script_keeps_its_results(family):
    x, options = data(family), {"params": "stmw"} if family == "GMMHMM" else {}
    ours, theirs = (fitted(family, module, n_iter=60, **options) for module in (hmm, real()))
    assert_close(ours.monitor_.history, theirs.monitor_.history)
    assert ours.monitor_.converged == theirs.monitor_.converged
    assert ours.n_features == theirs.n_features
    for method in ["score", "predict", "predict_proba", *([] if options else ["aic", "bic"])]:
        for arguments in [(x,), (x, LENGTHS), (x[:5].tolist(),)]:
            assert_close(getattr(ours, method)(*arguments), getattr(theirs, method)(*arguments))
    for method in ("decode", "score_samples"):
        for pair in zip(getattr(ours, method)(x, LENGTHS), getattr(theirs, method)(x, LENGTHS)):
            assert_close(*pair)
    assert_close(ours.decode(x, algorithm="map")[1], theirs.decode(x, algorithm="map")[1])
    for arguments in [(40,), (40,), (1, 5), (40, 3, 2)]:
        for pair in zip(ours.sample(*arguments), theirs.sample(*arguments)):
            assert_close(*pair, 1e-7)
            assert pair[0].dtype == pair[1].dtype


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "columns", "family"),
    [
        ("earthquakes", [1], "PoissonHMM"),
        ("geyser", [0, 1], "GaussianHMM"),
        ("sp500", [4], "GaussianHMM"),
    ],
)
def test_real_data(name, columns, family, seed):
    path = shared_data(f"{name}/{name}.csv")
    x = np.loadtxt(path, delimiter=",", skiprows=1, usecols=columns, ndmin=2)
    x = 100 * np.diff(np.log(x), axis=0) if name == "sp500" else x
    ours, theirs = (make(family, m, n_iter=30, random_state=seed).fit(x) for m in (hmm, real()))
    assert_same_parameters(ours, theirs)
    assert_close(ours.predict(x), theirs.predict(x))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ["GaussianHMM", "GMMHMM"])
def test_draws_of_every_covariance_type(family, kind):
    ours = fitted(family, covariance_type=kind)
    theirs = adapter.from_native(adapter.to_native(ours), real())
    assert_close(ours.sample(50, 1)[0], theirs.sample(50, 1)[0])


@pytest.mark.parametrize("seed", range(24))
def test_starting_means_are_scikit_learns(seed):
    from sklearn.cluster import KMeans

    rng = np.random.default_rng(seed)
    n, d, k = rng.choice([12, 300, 5000]), rng.choice([1, 3, 9]), int(rng.integers(1, 7))
    x = rng.normal(size=(n, d)) + 3 * rng.normal(size=(4, d))[rng.integers(4, size=n)]
    x = [x, x + 1e4, np.round(9 * x).astype(int), x.astype(np.float32)][seed % 4]
    ours, theirs = np.random.RandomState(seed), np.random.RandomState(seed)
    model = hmm.GaussianHMM(k, n_iter=0, random_state=ours, init_params="")
    model.startprob_, model.transmat_ = np.full(k, 1 / k), np.eye(k)
    expected = KMeans(k, n_init=10, random_state=theirs).fit(x).cluster_centers_
    assert_close(model.fit(x).means_, expected, 1e-5 if x.dtype == np.float32 else 1e-11)
    assert ours.random_sample() == theirs.random_sample()


@pytest.mark.parametrize(("n", "d", "k"), [(301, 1, 2), (300, 3, 4), (999, 9, 6), (5000, 3, 5)])
def test_the_kernel_finds_those_means_itself(monkeypatch, n, d, k):
    from sklearn.cluster import KMeans

    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, d)) + 3 * rng.normal(size=(4, d))[rng.integers(4, size=n)]
    expected = KMeans(k, n_init=10, random_state=1).fit(x).cluster_centers_
    monkeypatch.setattr(KMeans, "fit", lambda *_: pytest.fail("the kernel gave up"))
    assert_close(hmm.GaussianHMM(k, n_iter=0, random_state=1).fit(x).means_, expected, 1e-11)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:hmmlearn")
@pytest.mark.parametrize("kind", KINDS)
def test_a_mixture_with_a_variance_of_zero(kind):
    theirs, x = fitted("GMMHMM", real(), covariance_type=kind, n_iter=2), data("GMMHMM")
    place = {"diag": (0, 0, 0), "spherical": (0, 0), "full": (0, 0), "tied": (0,)}[kind]
    theirs.covars_[place] = np.diag([0, 1]) if kind in ("full", "tied") else 0
    x[::9] = theirs.means_[0, 0] = 0.5
    assert_close(adapter.to_native(theirs).log_likelihood(x), theirs.score(x))
    ours = make("GMMHMM", covariance_type=kind, init_params="")
    for name, value in parameters(theirs).items():
        setattr(ours, name, value)
    assert_close(ours.predict_proba(x), theirs.predict_proba(x))
    assert np.isfinite(ours.sample(50)[0]).all()
    assert ours.fit(x).score(x) > theirs.score(x)


def test_a_shared_or_the_global_generator_is_used_alike():
    results = []
    for module in (hmm, real()):
        np.random.seed(3)  # noqa: NPY002
        for state in (None, np.random.RandomState(4)):
            results += [fitted(f, module, random_state=state, n_iter=0) for f in FAMILIES]
    for ours, theirs in zip(results, results[len(results) // 2 :]):
        assert_same_parameters(ours, theirs)


@pytest.mark.parametrize("name", [*FAMILIES, "BaseHMM"])
def test_constructors(name):
    assert str(inspect.signature(getattr(real(), name))) == str(
        inspect.Signature(
            [
                p.replace(annotation=p.empty)
                for p in inspect.signature(getattr(hmm, name)).parameters.values()
            ]
        )
    )


def test_stationary_distribution():
    ours, theirs = base.BaseHMM(3), real("base").BaseHMM(3)
    ours.transmat_ = theirs.transmat_ = RNG.dirichlet(np.ones(3), 3)
    assert_close(ours.get_stationary_distribution(), theirs.get_stationary_distribution())


@pytest.mark.parametrize("total", [1, 0.5, 7])
@pytest.mark.parametrize("length", [1, 30])
def test_private_recursions(total, length):
    rng = np.random.default_rng(3)
    start, *transitions = total * rng.dirichlet(np.ones(3), 4)
    chain, logs = (start, np.array(transitions)), rng.normal(size=(length, 3))
    chain[1][0, 2], plain, results = 0, np.exp(logs), []
    for module in (adapter._hmmc, real("_hmmc")):
        score, alpha = module.forward_log(*chain, logs)
        beta = module.backward_log(*chain, logs)
        again, scaled_alpha, factors = module.forward_scaling(*chain, plain)
        scaled_beta = module.backward_scaling(*chain, plain, factors)
        log_xi = module.compute_log_xi_sum(alpha, chain[1], beta, logs)
        xi = module.compute_scaling_xi_sum(scaled_alpha, chain[1], scaled_beta, plain)
        scaled = again, scaled_alpha, factors, scaled_beta, xi
        results.append([score, alpha, beta, log_xi, *scaled, *module.viterbi(*chain, logs)])
    for pair in zip(*results):
        assert_close(*pair)


@pytest.mark.parametrize("kind", KINDS)
def test_gaussian_density(kind):
    model, x = fitted("GaussianHMM", covariance_type=kind), data("GaussianHMM")
    arguments = x, model.means_, model._covars_, kind
    expected = real("stats").log_multivariate_normal_density(*arguments)
    assert_close(adapter.stats.log_multivariate_normal_density(*arguments), expected)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", ["normalize", "log_normalize"])
def test_utils(name, axis):
    ours, theirs = (np.arange(1.0, 7).reshape(2, 3) for _ in range(2))
    getattr(adapter.utils, name)(ours, axis)
    getattr(real("utils"), name)(theirs, axis)
    assert_close(ours, theirs)


def test_log_normalize_at_the_extremes():
    a = np.array([[1e9, 1e9], [-np.inf, -np.inf], [-np.inf, -5000]])
    adapter.utils.log_normalize(a, 1)
    assert_close(np.exp(a), [[0.5, 0.5], [0, 0], [0, 1]], 1e-15)
    adapter.utils.log_normalize(a[:, :1], 1)
    assert not a[:, 0].any()


CONVERSIONS = [(f, {}) for f in FAMILIES[:3]]
CONVERSIONS += [(f, {"covariance_type": kind}) for f in FAMILIES[3:] for kind in KINDS]


@pytest.mark.parametrize(("family", "options"), CONVERSIONS)
def test_conversion_from_and_to_hmmlearn(family, options):
    theirs, x = make(family, real(), n_iter=2, **options), data(family)
    expected = theirs.fit(x).score(x)
    before = {name: value.copy() for name, value in parameters(theirs).items()}
    native = adapter.to_native(theirs)
    assert_close(native.log_likelihood(x), expected)
    trials = {"n_trials": 6} if family == "MultinomialHMM" else {}
    for module in (None, real()):
        back = adapter.from_native(native, module, **trials)
        assert type(back) is getattr(module or hmm, family)
        assert_close(back.score(x), expected)
        assert_close(back.fit(x).monitor_.history[0], expected)
    for name, value in before.items():
        assert (getattr(theirs, name) == value).all()
