"""The right value wherever hmmlearn 0.3.3 gives a wrong one."""

import logging

import numpy as np
import pytest
from scipy.stats import norm

import fasthmm as fh
from tests import oracle
from tests.hmmlearn_adapter.cases import (
    FAMILIES,
    KINDS,
    LENGTHS,
    STATES,
    adapter,
    assert_close,
    assert_same_parameters,
    data,
    fitted,
    hmm,
    make,
    parameters,
    two_states,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NORMAL = [(family, kind) for family in ("GaussianHMM", "GMMHMM") for kind in KINDS]


def assert_usable(model, x):
    assert all(np.isfinite(value).all() for value in parameters(model).values())
    assert_close(model.transmat_.sum(1), np.ones(model.n_components))
    assert np.isfinite(model.score(x))


def in_type(kind, matrix):
    return {"diag": np.diag(matrix), "spherical": np.diag(matrix).mean()}.get(kind, matrix)


def only_covariance(model):
    covars = model._covars_ if type(model) is hmm.GaussianHMM else model.covars_
    return covars.flat[0] if model.covariance_type == "spherical" else covars.squeeze()


def one_state(family, kind, **options):
    more = {"n_mix": 1} if family == "GMMHMM" else {"covars_prior": 0}
    return make(family, n_components=1, covariance_type=kind, **more, **options)


@pytest.mark.parametrize(("family", "kind"), [*((f, None) for f in FAMILIES[:3]), *NORMAL])
def test_an_unused_state_keeps_its_parameters(family, kind):
    model, x = fitted(family, **({"covariance_type": kind} if kind else {})), data(family)
    model.startprob_ = np.array([0.5, 0.5, 0])
    model.transmat_ = np.array([[0.5, 0.5, 0], [0.5, 0.5, 0], [0.2, 0.3, 0.5]])
    before = {name: value[2].copy() for name, value in parameters(model).items() if len(value) > 2}
    model.set_params(init_params="").fit(x)
    assert_usable(model, x)
    for name, value in before.items():
        assert_close(getattr(model, name)[2], value, 1e-14, name)


def test_a_state_seen_only_at_the_end_keeps_its_row():
    model = two_states("CategoricalHMM")
    model.emissionprob_ = [[1, 0], [0, 1]]
    assert_close(model.fit([[0], [0], [1]]).transmat_, [[0.5, 0.5], [0.2, 0.8]])


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("case", ["repeated", "collinear", "huge collinear", "constant", "two"])
@pytest.mark.parametrize(("family", "kind"), NORMAL)
def test_degenerate_data(family, kind, case):
    x = data(family)
    x = {
        "repeated": np.where(STATES[:, None] == 0, 0.1, x),
        "collinear": x[:, [0, 0]],
        "huge collinear": 1e8 * x[:, [0, 0]],
        "constant": x * [1, 0] + 0.1,
        "two": (x[:, [0, 0]] > 2) * 1.0,
    }[case]
    assert_usable(make(family, covariance_type=kind, n_iter=25).fit(x), x)


@pytest.mark.parametrize("value", [0, 4])
def test_constant_counts(value):
    x = np.full((20, 1), value)
    model = make("PoissonHMM").fit(x)
    assert_usable(model, x)
    assert_close(model.predict_proba(x) @ model.lambdas_, x)


def test_an_impossible_sequence():
    model, x = two_states("CategoricalHMM"), [[0], [3], [1]]
    assert model.score(x) == -np.inf
    for method in ("fit", "decode", "predict", "predict_proba", "score_samples"):
        with pytest.raises(fh.ImpossibleSequenceError, match="step 1"):
            getattr(model, method)(x)
    assert_close(model.transmat_, [[0.9, 0.1], [0.2, 0.8]])


@pytest.mark.parametrize("form", ["float32", "uint8", "offset"])
@pytest.mark.parametrize(("family", "kind"), NORMAL)
def test_variances_of_narrow_types_and_far_data(family, kind, form):
    x = data(family, 3)
    x = {"float32": (x + 1e4).astype("f4"), "uint8": (9 * x + 99).astype("u1"), "offset": x + 1e9}
    expected = in_type(kind, np.cov(x[form].T - x[form][:1].T.astype(float), bias=True))
    assert_close(only_covariance(one_state(family, kind).fit(x[form])), expected, 1e-7)


@pytest.mark.parametrize("params", ["c", "mc"])
@pytest.mark.parametrize(("family", "kind"), NORMAL)
def test_variances_are_about_the_final_means(family, kind, params):
    x = data(family, 3)
    model = one_state(family, kind, n_iter=0).fit(x)
    model.means_ += 5
    gaps = x - (x.mean(0) + (0 if "m" in params else 5))
    model.set_params(params=params, init_params="", n_iter=1).fit(x)
    assert_close(only_covariance(model), in_type(kind, gaps.T @ gaps / len(x)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_mixture_never_gets_worse(kind):
    model = make("GMMHMM", covariance_type=kind, n_mix=3, n_iter=40, tol=-np.inf)
    assert np.diff(model.fit(data("GMMHMM")).monitor_.history).min() > -1e-9


@pytest.mark.parametrize(("family", "kind"), NORMAL)
def test_defaults_do_not_depend_on_units(family, kind):
    x = data(family)
    unit, small, tiny = (
        make(family, covariance_type=kind, n_iter=15, tol=-np.inf).fit(x * scale)
        for scale in (1, 1e-2, 1e-7)
    )
    assert (small.predict(x * 1e-2) == unit.predict(x)).mean() > 0.99
    assert_close(tiny.covars_ * 1e14, small.covars_ * 1e4, 1e-6)
    if family == "GaussianHMM":
        assert_close(small.covars_ * 1e4, unit.covars_, 1e-2)


@pytest.mark.parametrize(("family", "kind"), NORMAL)
def test_a_given_min_covar_is_a_floor(family, kind):
    model = make(family, covariance_type=kind, min_covar=2e-3).fit(data(family) * 1e-3)
    is_matrix = family == "GaussianHMM" or kind in ("full", "tied")
    assert ((model.covars_.diagonal(0, -2, -1) if is_matrix else model.covars_) == 2e-3).all()


@pytest.mark.parametrize("number", [float, np.float64, np.float32])
def test_passing_hmmlearns_defaults_changes_nothing(number):
    is_wild = np.arange(5000) // 250 % 2
    returns = np.random.default_rng(0).normal(0, np.where(is_wild, 0.02, 0.007))[:, None]
    options = {"n_components": 2, "n_iter": 200, "random_state": 0}
    model = hmm.GaussianHMM(min_covar=number(1e-3), covars_prior=number(1e-2), **options)
    assert_same_parameters(model.fit(returns), hmm.GaussianHMM(**options).fit(returns))
    assert_close(np.sort(model.covars_.ravel()) ** 0.5 / [0.007, 0.02], [1, 1], 0.02)
    assert abs((model.predict(returns) == is_wild).mean() - 0.5) > 0.48


def test_a_given_covars_prior_is_not_capped():
    x = data("GaussianHMM") * 1e-3
    model = hmm.GaussianHMM(covars_prior=2e-2).fit(x)
    assert_close(model._covars_[0], x.var(0) + 2e-2 / len(x), 1e-14)


def test_a_prior_may_have_one_number_for_each_state():
    flat = {"means_prior": [1, 2, 3], "means_weight": [4, 5, 6], "covars_prior": [7, 8, 9]}
    columns = {name: np.c_[value] for name, value in flat.items()}
    assert_same_parameters(fitted("GaussianHMM", **flat), fitted("GaussianHMM", **columns))
    with pytest.raises(ValueError, match="means_prior must be a number or broadcast"):
        fitted("GaussianHMM", means_prior=np.ones(5))


@pytest.mark.parametrize("method", ["fit", "score", "predict", "predict_proba"])
@pytest.mark.parametrize(
    ("family", "x", "lengths", "message"),
    [
        ("CategoricalHMM", [[0], [-1]], None, "-1"),
        ("CategoricalHMM", [[0], [4]], None, r"0\.\.3"),
        ("CategoricalHMM", [[0], [1.5]], None, "whole"),
        ("CategoricalHMM", [[0, 1], [1, 0]], None, "one column"),
        ("CategoricalHMM", [[0], [1], [2]], [4, -1], r"lengths\[1\] is -1"),
        ("CategoricalHMM", [[0], [1], [2]], [3, 0], r"lengths\[1\] is 0"),
        ("CategoricalHMM", [[0], [1], [2]], [1, 1], "add up to 2"),
        ("CategoricalHMM", np.empty((0, 1)), None, "both sizes at least 1"),
        ("MultinomialHMM", [[0], [1], [2]], None, "CategoricalHMM"),
        ("PoissonHMM", [[1], [2]], None, "features|width"),
        ("PoissonHMM", [[1, -2], [2, 1]], None, "-2"),
        ("GaussianHMM", [[1.0], [2.0]], None, "features|width"),
        ("GaussianHMM", [[1, np.inf], [2, 1]], None, "inf"),
        ("GaussianHMM", np.ones((2, 5, 2)), None, "concatenate"),
    ],
)
def test_nonsense_is_refused(family, x, lengths, message, method):
    with pytest.raises(ValueError, match=message):
        getattr(two_states(family), method)(x, lengths)


def test_covariances_of_the_wrong_width_are_refused():
    model = two_states()
    model.covars_ = [[1.0], [2.0]]
    with pytest.raises(ValueError, match=r"covars_ must have shape .*\(2, 2\)"):
        model.score([[0, 0]])


def test_a_refused_fit_leaves_the_model_as_it_was():
    model, x = fitted("GaussianHMM"), data("GaussianHMM")
    score, history = model.score(x), list(model.monitor_.history)
    with pytest.raises(ValueError, match="inf"):
        model.fit(np.vstack([x, [np.inf, 0]]))
    assert (model.score(x), list(model.monitor_.history)) == (score, history)


def test_map_decoding_gives_its_paths_log_probability():
    model, x = two_states(algorithm="map"), data("GaussianHMM")
    log_prob, path = model.decode(x, [100, 300])
    frames = norm.logpdf(x[:, None], [[0], [3]]).sum(2)
    chain, parts = (model.startprob_, model.transmat_), (slice(100), slice(100, None))
    assert_close(log_prob, sum(oracle.path_score(*chain, frames[s], path[s]) for s in parts))


def test_both_implementations_are_exact():
    x = np.vstack([data("GaussianHMM"), [1e4, 1e4]])
    assert_same_parameters(two_states(implementation="scaling").fit(x), two_states().fit(x))


def test_new_stopping_settings_are_obeyed():
    model, x = make("CategoricalHMM"), data("CategoricalHMM")
    assert model.set_params(n_iter=25, tol=-1).fit(x).monitor_.iter == 25
    model.tol = 1e9
    assert model.fit(x).monitor_.iter == 2


def test_a_fit_that_is_cut_short_says_so(caplog):
    with caplog.at_level(logging.WARNING):
        assert fitted("CategoricalHMM", n_iter=2000).monitor_.converged
        assert not caplog.records
        assert fitted("CategoricalHMM", n_iter=3).monitor_.converged
    assert "n_iter=3 and has not converged" in caplog.text


@pytest.mark.parametrize("kind", KINDS)
def test_covars_can_be_read_before_a_fit_and_assigned_back(kind):
    model = hmm.GaussianHMM(3, kind)
    assert not hasattr(model, "covars_")
    compact = {"diag": np.full((3, 2), 2), "spherical": [2] * 3, "tied": 2 * np.eye(2)}
    model.covars_ = compact.get(kind, whole := np.tile(2 * np.eye(2), (3, 1, 1)))
    model.means_ = np.zeros((3, 2))
    assert_close(model.covars_, whole)

    model, x = fitted("GaussianHMM", covariance_type=kind), data("GaussianHMM")
    score, model.covars_ = model.score(x), model.covars_
    assert model.covars_.shape == (3, 2, 2)
    assert_close(model.score(x), score, 1e-14)


def test_a_mixture_leaves_the_global_generator_alone():
    x = np.vstack([data("GMMHMM"), [99, 99]])  # a cluster that is too small to split
    before = np.random.get_state()[1:3]  # noqa: NPY002
    assert_same_parameters(make("GMMHMM", n_iter=0).fit(x), make("GMMHMM", n_iter=0).fit(x), 0)
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_every_states_mixture_weights_are_counted():
    model, x = fitted("GMMHMM"), data("GMMHMM")
    assert_close(model.aic(x) / 2 + model.score(x), 2 + 6 + 3 + 12 + 12)


def test_one_of_several_stationary_distributions(caplog):
    model = hmm.BaseHMM(3)
    model.transmat_ = [[1, 0, 0], [0.3, 0.3, 0.4], [0, 0, 1]]
    assert model.get_stationary_distribution().tolist() in ([1, 0, 0], [0, 0, 1])
    assert "several stationary distributions" in caplog.text


def test_trials_are_read_again_for_new_data():
    model = fitted("MultinomialHMM").fit(2 * data("MultinomialHMM")[:50])
    assert (model.sample(5)[0].sum(1) == 12).all()


@pytest.mark.parametrize(("family", "kind"), [*((f, None) for f in FAMILIES[:3]), *NORMAL])
def test_nan_is_missing(family, kind):
    x, options = data(family).astype(float), {"covariance_type": kind} if kind else {}
    x[::7] = np.nan
    if family != "MultinomialHMM":
        x[::5, 0] = np.nan
    options |= {"covars_prior": 0} if family == "GaussianHMM" else {}
    model = make(family, n_iter=0, **options).fit(x, LENGTHS)
    expected = adapter.to_native(model).fit(x, LENGTHS, max_iter=3, tol=None)
    model.set_params(init_params="", n_iter=3).fit(x, LENGTHS)
    assert_close(model.score(x, LENGTHS), expected.log_likelihood)
    assert_close(model.score(np.vstack([x, np.nan * x[:3]])), model.score(x))
