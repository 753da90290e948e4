"""A subclass's hooks are obeyed: the same class gives the same fit on either library."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import expon

from tests.hmmlearn_adapter.cases import (
    FAMILIES,
    KINDS,
    LENGTHS,
    adapter,
    assert_close,
    assert_same_parameters,
    base,
    data,
    hmm,
    make,
    real,
    two_states,
)

CASES = [(family, {}) for family in FAMILIES[:3]]
CASES += [("GaussianHMM", {"covariance_type": kind}) for kind in KINDS]
CASES += [("GMMHMM", {"covariance_type": kind, "params": "stcw"}) for kind in KINDS]
CASES += [("GMMHMM", {"params": "stmw", "means_weight": 2.0, "means_prior": 1.0})]


def exponential(parent):
    class Exponential(parent):
        def _get_n_fit_scalars_per_param(self):
            return {"s": 2, "t": 6, "r": 3}

        def _init(self, X, lengths=None):
            super()._init(X, lengths)
            self.scales_, self.seen = np.array([0.5, 2.0, 6.0]), []

        def _check(self):
            super()._check()
            if (self.scales_ <= 0).any():
                raise ValueError("scales_ must be positive")

        def _compute_log_likelihood(self, X):
            return expon.logpdf(X, scale=self.scales_)

        def _generate_sample_from_state(self, state, random_state):
            return [random_state.exponential(self.scales_[state])]

        def _initialize_sufficient_statistics(self):
            return {**super()._initialize_sufficient_statistics(), "post": 0, "obs": 0}

        def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, fwd, bwd):
            super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, fwd, bwd)
            stats["post"] += posteriors.sum(0)
            stats["obs"] += X[:, 0] @ posteriors
            self.seen.append([lattice, posteriors, fwd, bwd, stats["trans"].copy(), stats["nobs"]])

        def _do_mstep(self, stats):
            super()._do_mstep(stats)
            self.scales_ = stats["obs"] / stats["post"]

    return Exponential


@pytest.mark.parametrize("implementation", ["log", "scaling"])
def test_a_family_of_ones_own(implementation):
    x, options = abs(data("GaussianHMM", 1)), {"random_state": 0, "implementation": implementation}
    ours, theirs = (
        exponential(module.BaseHMM)(3, params="str", **options).fit(x, LENGTHS)
        for module in (base, real("base"))
    )
    assert_same_parameters(ours, theirs)
    assert_close(ours.scales_, theirs.scales_)
    assert len(ours.seen) == len(theirs.seen)
    for mine, expected in zip(sum(ours.seen, []), sum(theirs.seen, [])):
        assert_close(mine, expected)
    for method in ("score", "predict", "predict_proba", "bic"):
        assert_close(getattr(ours, method)(x, LENGTHS), getattr(theirs, method)(x, LENGTHS))
    assert_close(ours.sample(20)[0], theirs.sample(20)[0])
    assert adapter.to_native(ours).emission is adapter.to_native(theirs).emission is None
    ours.scales_[0] = -1
    with pytest.raises(ValueError, match="scales_"):
        ours.score(x)


def test_scaling_stays_exact_for_a_subclass():
    x, kind = np.vstack([abs(data("GaussianHMM", 1)), [1e5]]), exponential(base.BaseHMM)
    fits = [kind(3, random_state=0, implementation=mode).fit(x) for mode in ("log", "scaling")]
    assert_same_parameters(*fits)


def tempered(parent):
    class Tempered(parent):
        def _compute_log_likelihood(self, X):  # it depends on where its sequence begins
            return super()._compute_log_likelihood(X) * np.linspace(0.5, 1, len(X))[:, None]

    return Tempered


def weighted(parent):
    class Weighted(parent):
        def _accumulate_sufficient_statistics(self, stats, X, lattice, gamma, *rest):
            super()._accumulate_sufficient_statistics(stats, X, lattice, gamma / len(X), *rest)

    return Weighted


def tampering(parent):
    class Tampering(parent):
        def _do_mstep(self, stats):
            stats["trans"] += np.eye(3)
            for name in stats.keys() & {"obs", "m_n", "c_n"}:
                stats[name] *= 0.97
            super()._do_mstep(stats)
            self.startprob_[:] = 1 / 3

    return Tampering


def seeded(parent):
    class Seeded(parent):
        def _initialize_sufficient_statistics(self):
            stats = super()._initialize_sufficient_statistics()
            for name in stats.keys() & {"obs", "m_n"}:
                stats[name] += 0.1
            return stats

    return Seeded


def with_own_keys(parent):
    class WithOwnKeys(parent):
        def _initialize_sufficient_statistics(self):
            return {**super()._initialize_sufficient_statistics(), "missing": []}

    return WithOwnKeys


def with_setters(parent):
    def rounded(name):
        def store(self, value):
            vars(self)[name] = np.round(value, 1)

        return property(lambda self: getattr(SimpleNamespace(**vars(self)), name), store)

    class WithSetters(parent):
        lambdas_ = rounded("lambdas_")
        if parent.__name__ == "GMMHMM":
            covars_ = rounded("covars_")
        elif parent.__name__ == "GaussianHMM":

            @parent.covars_.setter
            def covars_(self, covars):
                parent.covars_.fset(self, 2 * covars)

    return WithSetters


@pytest.mark.parametrize(
    "subclass", [tempered, weighted, tampering, seeded, with_own_keys, with_setters]
)
@pytest.mark.parametrize(("family", "options"), CASES)
def test_a_subclass_of_a_ready_made_estimator(family, options, subclass):
    x, options = data(family), make(family, n_iter=3, tol=-np.inf, **options).get_params()
    ours, theirs = (
        subclass(getattr(module, family))(**options).fit(x, LENGTHS) for module in (hmm, real())
    )
    assert_same_parameters(ours, theirs)
    assert_close(ours.score(x, LENGTHS), theirs.score(x, LENGTHS))


@pytest.mark.parametrize("params", ["", "tx", "sm", "el"])
@pytest.mark.parametrize("family", FAMILIES)
def test_only_the_sums_that_params_calls_for_are_added_to(family, params):
    found = []
    for module in (hmm, real()):
        model = make(family, module, n_iter=0).fit(data(family)).set_params(params=params)
        found.append(model._do_estep(data(family), LENGTHS)[0])
    for name, value in found[1].items():
        assert_close(found[0][name], value, name=name)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist])
def test_a_density_gets_booleans(form):
    class Coin(base.BaseHMM):
        def _compute_log_likelihood(self, X):
            return X * np.log([0.9, 0.2]) + ~X * np.log([0.1, 0.8])

    model = Coin(2)
    model.startprob_, model.transmat_ = [0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]]
    assert model.predict(form(np.repeat([True, False], 4)[:, None])).tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize("dtype", [bool, np.float16, np.float32, np.int8])
@pytest.mark.parametrize("family", FAMILIES[:4])
def test_hooks_get_the_users_dtype(family, dtype):
    class Watching(getattr(hmm, family)):
        def _init(self, X, lengths):
            seen.add(X.dtype)
            super()._init(X, lengths)

        def _accumulate_sufficient_statistics(self, stats, X, *rest):
            seen.add(X.dtype)
            super()._accumulate_sufficient_statistics(stats, X, *rest)

    seen, x = set(), data(family).astype(int).astype(dtype)
    model = Watching(2, random_state=0, n_iter=2).fit(x)
    assert seen == {np.dtype(dtype)}
    assert_same_parameters(model, make(family, n_components=2, n_iter=2).fit(x))


def test_hooks_are_found_wherever_they_come_from(monkeypatch):
    model, other, x = two_states(), two_states(), data("GaussianHMM")
    plain = model.score(x)
    monkeypatch.setattr(adapter.hooks, "__package__", None)
    nameless = {"np": np}
    exec("def flat(self, X): return np.zeros((len(X), 2))", nameless)
    disguised = functools.wraps(hmm.GaussianHMM._compute_log_likelihood)(nameless["flat"])
    with monkeypatch.context() as patch:
        patch.setattr(hmm.GaussianHMM, "_compute_log_likelihood", disguised)
        assert_close(model.score(x), 0)
    assert model.score(x) == plain
    assert adapter.to_native(model).emission is not None
    other.means_ = [[1.0, 1.0], [2.0, 2.0]]
    model._compute_log_likelihood = other._compute_log_likelihood
    assert_close(model.score(x), other.score(x))


def test_a_subclass_keeps_its_precision_far_from_zero():
    x, kind = data("GaussianHMM"), weighted(hmm.GaussianHMM)
    near, far = (kind(3, random_state=0).fit(x + offset, [200, 200]) for offset in (0, 1e8))
    assert_close(far.covars_, near.covars_, 1e-5)


def test_plain_likelihoods_and_assigned_hooks():
    class Halved(hmm.CategoricalHMM):
        def _compute_likelihood(self, X):
            return super()._compute_likelihood(X) / 2

    x = data("CategoricalHMM")
    plain, halved = make("CategoricalHMM").fit(x), Halved(3, random_state=0).fit(x)
    assert_close(halved.score(x), plain.score(x) - len(x) * np.log(2))
    plain._compute_log_likelihood = lambda X: np.full((len(X), 3), -1.0)
    assert_close(plain.score(x), -len(x))


@pytest.mark.parametrize(("logs", "message"), [([[0, 0]], "shape"), ([[0, np.nan, 0]], "row 0")])
def test_a_bad_density_is_named(logs, message):
    model = make("CategoricalHMM").fit(data("CategoricalHMM"))
    model._compute_log_likelihood = lambda X: logs
    with pytest.raises(ValueError, match=f"_compute_log_likelihood.*{message}"):
        model.score([[0]])


def test_a_method_that_would_be_ignored_is_pointed_out():
    with pytest.warns(UserWarning, match="_fit_log"):
        type("Deep", (hmm.GaussianHMM,), {"_fit_log": lambda self, X: None})


def test_a_monitor_of_ones_own():
    class Threshold(base.ConvergenceMonitor):
        @property
        def converged(self):
            return self.history[-1] >= self.tol

    x = data("GaussianHMM")
    history = make("GaussianHMM").fit(x).monitor_.history
    model = make("GaussianHMM")
    model.monitor_ = monitor = Threshold(history[2], 10, False)
    assert model.fit(x).monitor_ is monitor
    assert (monitor.iter, monitor.tol) == (3, history[2])


@pytest.mark.parametrize(
    "family", [*FAMILIES, "VariationalCategoricalHMM", "VariationalGaussianHMM"]
)
def test_the_names_that_hmmlearn_leaves_free_stay_free(family):
    module, x = (
        "vhmm" if "Variational" in family else "hmm",
        data(family.replace("Variational", "")),
    )
    ours = make(family, getattr(adapter, module), n_iter=5).fit(x)
    theirs = make(family, real(module), n_iter=5).fit(x)
    ours.score(x), getattr(ours, "covars_", None)
    added = {name for name in set(dir(ours)) - set(dir(theirs)) if name.startswith("_")}
    hooks = {"_compute_subnorm_likelihood", "_compute_subnorm_log_likelihood"}
    stored = {"_read_trials"}
    assert {name for name in added if not name.startswith(("_fh_", "__"))} <= hooks | stored


def test_an_m_step_must_leave_rows_that_sum_to_1():
    class Masked(hmm.GaussianHMM):
        def _do_mstep(self, stats):
            super()._do_mstep(stats)
            self.transmat_ = np.triu(self.transmat_)

    with pytest.raises(ValueError, match="row 1 of transitions sums to 0"):
        Masked(2, random_state=0).fit(data("GaussianHMM"))
