"""The variational estimators: against hmmlearn, and against the mathematics where that fails."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
from scipy.special import digamma, gammaln, logsumexp, multigammaln

from tests.hmmlearn_adapter.cases import (
    KINDS,
    LENGTHS,
    STATES,
    adapter,
    assert_close,
    data,
    hmm,
    real,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:fasthmm")
vhmm = adapter.vhmm
Symbols, Normals = vhmm.VariationalCategoricalHMM, vhmm.VariationalGaussianHMM

CHAIN = {"startprob_prior": np.array([2, 0.5, 3]), "transmat_prior": 1.5}
PLAIN = [("Categorical", {}), *(("Gaussian", {"covariance_type": kind}) for kind in KINDS)]


def gaussian_priors(kind):
    matrix = np.array([[2.0, 0.5], [0.5, 1.0]])
    scales = {"full": [matrix] * 3, "tied": matrix, "diag": [[1, 2]] * 3, "spherical": [1, 2, 3]}
    return {
        "covariance_type": kind,
        "means_prior": np.arange(6.0).reshape(3, 2),
        "beta_prior": np.array([0.5, 2, 3]),
        "dof_prior": 2.5 if kind == "tied" else np.array([1.5, 3, 4]),
        "scale_prior": np.array(scales[kind], float),
    }


FITS = [
    *PLAIN,
    ("Categorical", {**CHAIN, "emissionprob_prior": 2.0, "n_features": 6}),
    ("Categorical", {"implementation": "scaling"}),
    ("Gaussian", {"params": "stm"}),
    *(("Gaussian", {**CHAIN, **gaussian_priors(kind)}) for kind in KINDS),
]


def make(family, module=vhmm, subclass=lambda parent: parent, **options):
    kind = subclass(getattr(module, f"Variational{family}HMM"))
    return kind(**{"n_components": 3, "random_state": 0, "n_iter": 8, "tol": -np.inf, **options})


def from_an_even_chain(model):
    """A drawn one is sparse, and often leads to a poor optimum."""
    k = model.n_components
    model.startprob_prior_ = model.startprob_posterior_ = np.ones(k) / k
    model.transmat_prior_, model.transmat_posterior_ = np.ones((k, k)) / k, np.ones((k, k))
    return model.set_params(init_params=model.init_params[2:])


def assert_same_fit(ours, theirs, tolerance=1e-8):
    assert_close(ours.monitor_.history, theirs.monitor_.history, tolerance)
    for name, value in vars(theirs).items():
        if name.endswith("_") and name != "monitor_":
            assert_close(getattr(ours, name), value, tolerance, name)


def assert_objective_rises(model):
    history = np.array(model.monitor_.history)
    assert np.isfinite(history).all()
    assert (np.diff(history) >= -1e-9 * abs(history[1:])).all()


@pytest.mark.parametrize(("family", "options"), FITS)
def test_every_iteration(family, options):
    x = data(f"{family}HMM")
    ours, theirs = (make(family, m, **options).fit(x, LENGTHS) for m in (vhmm, real("vhmm")))
    assert_same_fit(ours, theirs)
    for method in ("score", "predict_proba"):
        assert_close(getattr(ours, method)(x, LENGTHS), getattr(theirs, method)(x, LENGTHS))
    assert_close(ours.decode(x, LENGTHS)[0], theirs.decode(x, LENGTHS)[0])
    assert_close(ours.sample(20, 1)[0], theirs.sample(20, 1)[0], 1e-7)
    assert_close(adapter.to_native(theirs).log_likelihood(x), theirs.score(x))


@pytest.mark.parametrize("name", vhmm.__all__)
def test_constructors(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (vhmm, real("vhmm")))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in theirs.values()
    ]


def annealed(parent):
    class Annealed(parent):
        def _estep_begin(self):
            super()._estep_begin()
            self.transmat_subnorm_ **= 0.5

    return Annealed


def tempered(parent):
    class Tempered(parent):
        def _compute_subnorm_log_likelihood(self, X):
            heat = np.linspace(0.5, 1, len(X))[:, None]
            return super()._compute_subnorm_log_likelihood(X) * heat

    return Tempered


def weighted(parent):
    class Weighted(parent):
        def _accumulate_sufficient_statistics(self, stats, X, lattice, gamma, *rest):
            super()._accumulate_sufficient_statistics(stats, X, lattice, gamma / 2, *rest)

    return Weighted


@pytest.mark.parametrize("subclass", [annealed, tempered, weighted])
@pytest.mark.parametrize(("family", "options"), PLAIN)
def test_subclasses(family, options, subclass):
    x, modules = data(f"{family}HMM"), (vhmm, real("vhmm"))
    assert_same_fit(*(make(family, m, subclass, **options).fit(x, LENGTHS) for m in modules))


def test_with_one_state_the_bound_is_the_evidence():
    x = data("CategoricalHMM")
    counts = np.bincount(x[:, 0])
    evidence = (gammaln(counts + 0.25) - gammaln(0.25)).sum() - gammaln(len(x) + 1)
    assert_close(Symbols().fit(x).monitor_.history[-1], evidence)

    x = data("GaussianHMM")
    n, scale = len(x), np.eye(2) + np.cov(x.T) * (len(x) - 1)
    evidence = multigammaln((n + 2) / 2, 2) - multigammaln(1, 2) - n * np.log(np.pi)
    evidence -= (n + 2) / 2 * np.linalg.slogdet(scale)[1] + np.log(n + 1)
    bound = Normals(scale_prior=np.eye(2)).fit(x).monitor_.history[-1]
    assert_close(bound - x.size * np.log(2 * np.pi) / 2, evidence)


def test_it_finds_the_number_of_states():
    truth = hmm.GaussianHMM(4, init_params="")
    truth.startprob_, truth.transmat_ = np.full(4, 0.25), 0.2 + 0.2 * np.eye(4)
    truth.means_, truth.covars_ = 1.5 * np.arange(4)[:, None], np.full((4, 1), 0.25**2)
    x = truth.sample(500, random_state=0)[0]
    fits = {
        k: from_an_even_chain(Normals(k, n_iter=1000, random_state=0)).fit(x) for k in range(1, 7)
    }
    assert max(fits, key=lambda k: fits[k].monitor_.history[-1]) == 4
    assert (fits[6].beta_posterior_ > 10).sum() == 4


@pytest.mark.parametrize(("seed", "implementation"), [(0, "log"), (1, "scaling")])
def test_a_large_alphabet(seed, implementation):
    rng, states = np.random.default_rng(0), np.arange(30_000) // 50 % 2
    zipf = 1 / np.arange(1, 1501)
    words = rng.choice(1500, len(states), p=zipf / zipf.sum()) + 1500 * states
    model = Symbols(2, n_features=5000, random_state=seed, implementation=implementation)
    assert_objective_rises(model.fit(words, [100] * 300))
    assert abs((model.predict(words, [100] * 300) == states).mean() - 0.5) > 0.49


@pytest.mark.parametrize("stay", [1e-4, 1])
def test_weights_too_small_for_a_float_still_count(stay):
    model, x = Symbols(2, n_iter=1, init_params=""), np.array([0, 1, 0, 0, 1])
    posteriors = [1, 1], [[9, stay], [stay, 9]], [[5, 1e-3], [1.5e-3, 5]]
    logs = []
    for name, value in zip(["startprob", "transmat", "emissionprob"], map(np.array, posteriors)):
        setattr(model, f"{name}_prior_", value)
        setattr(model, f"{name}_posterior_", value)
        logs.append(digamma(value) - digamma(value.sum(-1, keepdims=True)))
    paths = np.array(list(itertools.product(range(2), repeat=len(x))))
    log_transitions = logs[1][paths[:, :-1], paths[:, 1:]]
    totals = logs[0][paths[:, 0]] + log_transitions.sum(1) + logs[2][paths, x].sum(1)
    assert_close(model.fit(x).monitor_.history[0], logsumexp(totals))


@pytest.mark.parametrize("family", ["Categorical", "Gaussian"])
def test_many_states(family):
    x = np.random.default_rng(0).integers(30, size=(2000, 1))
    x = x if family == "Categorical" else data("GaussianHMM", 3)  # some clusters have one point
    model = make(family, n_components=150).fit(x)
    assert_objective_rises(model)
    assert_close((model.transmat_posterior_ - model.transmat_prior_).sum(), len(x) - 1)


@pytest.mark.parametrize("kind", KINDS)
def test_neither_units_nor_the_origin_matter(kind):
    x = data("GaussianHMM")
    small, tiny, near, far = (
        make("Gaussian", covariance_type=kind).fit(y) for y in (x * 1e-2, x * 1e-7, x, x + 1e8)
    )
    assert_close(tiny.covars_ * 1e14, small.covars_ * 1e4, 1e-6)
    assert_close(far.covars_, near.covars_, 1e-5)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_data(kind):
    x = data("GaussianHMM")
    for y in (1e8 * x[:, [0, 0]], x * [1, 0] + 0.1, (x[:, [0, 0]] > 2) * 1.0):
        model = make("Gaussian", covariance_type=kind).fit(y)
        assert np.isfinite([*model.monitor_.history, model.score(y)]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_bound_rises_with_frozen_parameters(kind):
    model = make("Gaussian", covariance_type=kind, params="c").fit(data("GaussianHMM"))
    assert_objective_rises(model)
    assert np.isfinite(model.score(data("GaussianHMM")))


@pytest.mark.parametrize(("family", "options"), PLAIN)
def test_nan_is_missing(family, options):
    def unchanged(parent):
        hook = parent._accumulate_sufficient_statistics
        return type("Same", (parent,), {hook.__name__: lambda *arguments: hook(*arguments)})

    x = data(f"{family}HMM").astype(float)
    x[::7], x[::5, 0] = np.nan, np.nan
    model = from_an_even_chain(make(family, n_iter=25, **options)).fit(x, LENGTHS)
    assert_objective_rises(model)
    by_sequence = from_an_even_chain(make(family, vhmm, unchanged, n_iter=25, **options))
    by_sequence.fit(x, LENGTHS)
    assert_close(model.monitor_.history, by_sequence.monitor_.history)
    if family == "Gaussian":
        means = [np.nanmean(x[state == STATES], 0) for state in range(3)]
        assert_close(np.sort(model.means_, 0), means, 0.2)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("Categorical", {"emissionprob_prior": 0}, "emissionprob_prior.*greater than 0"),
        ("Categorical", {"transmat_prior": -1}, "transmat_prior_.*greater than 0"),
        ("Categorical", {"startprob_prior": [1, 1]}, "startprob_prior must be a number or"),
        ("Gaussian", {"dof_prior": 1}, "dof_prior_.*greater than 1"),
        ("Gaussian", {"beta_prior": 0}, "beta_prior_.*greater than 0"),
        ("Gaussian", {"scale_prior": np.ones((2, 2))}, "scale_prior_.* must be positive definite"),
        ("Gaussian", {"covariance_type": "round"}, "covariance_type"),
    ],
)
def test_bad_priors_are_named(family, options, message):
    with pytest.raises(ValueError, match=message):
        make(family, **options).fit(data(f"{family}HMM"))


@pytest.mark.parametrize(("family", "options"), PLAIN)
def test_copies_and_continued_fits(family, options):
    from sklearn.base import clone

    x, model = data(f"{family}HMM"), make(family, n_iter=4, **options)
    with pytest.raises(ValueError, match="not fitted"):
        model.score(x)
    restored = pickle.loads(pickle.dumps(model.fit(x)))
    assert restored.score(x) == model.score(x)
    longer = clone(model).set_params(n_iter=8).fit(x)
    assert_close(restored.set_params(init_params="").fit(x).score(x), longer.score(x))


MEANS = [
    ("Categorical", "s", "startprob_", np.array([1.0, 0.0])),
    ("Categorical", "e", "emissionprob_", np.full((2, 4), 0.25)),
    ("Gaussian", "t", "transmat_", np.array([[0.9, 0.1], [0.1, 0.9]])),
    ("Gaussian", "c", "covars_", np.array([np.eye(2), 2 * np.eye(2)])),
]


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize(("family", "letter", "name", "value"), MEANS)
def test_a_fixed_value_is_kept_with_a_warning(family, letter, name, value, is_fitted, caplog):
    model = getattr(vhmm, f"Variational{family}HMM")(2, random_state=1, n_iter=3)
    x = data(f"{family}HMM")
    if is_fitted:
        model.fit(x)
    model.params = model.init_params = model.params.replace(letter, "")
    setattr(model, name, value.copy())
    for _ in range(2):
        caplog.clear()
        assert_close(getattr(model.fit(x), name), value, 0)
        assert f"{name} is set, but fit does not read it" in caplog.text


def test_a_starting_value_that_is_not_read_gives_a_warning(caplog):
    model = Normals(2, random_state=1, n_iter=3, init_params="mc")
    model.transmat_, model.startprob_posterior_ = np.eye(2), np.ones(2)
    model.fit(data("GaussianHMM"))
    assert "transmat_ is set, but fit does not read it" in caplog.text
    assert "overwritten because startprob_prior_ is not set" in caplog.text


@pytest.mark.parametrize("kind", KINDS)
def test_the_means_follow_posteriors_that_the_user_changes(kind, caplog):
    x = data("GaussianHMM")
    model = Normals(2, kind, random_state=1, n_iter=3).fit(x)
    covars, model = model.covars_.copy(), pickle.loads(pickle.dumps(model))
    model.transmat_posterior_ = np.full((2, 2), 5.0)
    model.startprob_posterior_[:] = 1, 3
    model.scale_posterior_ *= 4
    model.set_params(params="m", init_params="").fit(x)
    assert_close(model.transmat_, np.full((2, 2), 0.5))
    assert_close(model.startprob_, [0.25, 0.75])
    assert_close(model.covars_, 4 * covars)
    assert "is set" not in caplog.text
