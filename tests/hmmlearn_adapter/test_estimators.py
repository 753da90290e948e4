"""Attributes, copies and conversions."""

import copy
import io
import json
import pickle
import re

import numpy as np
import pytest
from scipy import sparse

import fasthmm as fh
from tests.hmmlearn_adapter.cases import (
    FAMILIES,
    KINDS,
    STATES,
    adapter,
    assert_close,
    assert_same_parameters,
    data,
    fitted,
    hmm,
    make,
    parameters,
    real,
    two_states,
)
from tests.support import run_python


def rebuilt(model):
    fresh = type(model)(**model.get_params())
    for name, value in parameters(model).items():
        setattr(fresh, name, value.copy())
    return fresh


@pytest.mark.parametrize("family", FAMILIES)
def test_every_change_in_place_is_seen(family):
    model, x = fitted(family, n_iter=2), data(family)
    for value in parameters(model).values():
        before = model.score(x)
        value[:] = np.roll(value, 1, axis=0)
        assert before != model.score(x) == rebuilt(model).score(x)
    model.transmat_[0] *= 2
    with pytest.raises(ValueError, match="row 0 of transmat_ sums to 2"):
        model.score(x)


@pytest.mark.parametrize("kind", KINDS)
def test_writing_to_covars_has_effect(kind):
    model, x = two_states(covariance_type=kind), data("GaussianHMM")
    expected = two_states(covariance_type=kind)
    model.score(x)
    model.covars_[:] *= 2
    assert_close(pickle.loads(pickle.dumps(model)).covars_, 2 * expected.covars_)
    model._covars_ *= 3
    model.covars_ *= 5
    expected.covars_ = 30 * expected.covars_
    assert model.score(x) == expected.score(x)
    before = model.covars_
    model.fit(x)
    assert_close(before, expected.covars_)


@pytest.mark.parametrize("kind", KINDS)
def test_covars_can_be_edited_entry_by_entry(kind):
    model, x = two_states(covariance_type=kind), data("GaussianHMM")
    for state, feature in np.ndindex(2, 2):
        model.covars_[state, feature, feature] += 2
    expected = two_states(covariance_type=kind)
    expected.covars_ = [3 * np.eye(2)] * 2
    assert model.score(x) == expected.score(x)


@pytest.mark.parametrize("kind", ["diag", "spherical", "tied"])
def test_an_invalid_edit_of_covars_can_be_saved_and_repaired(kind):
    model, x = two_states(covariance_type=kind), data("GaussianHMM")
    score = model.score(x)
    model.covars_[0] = [[1, 0.5], [0.5, 1]]
    for each in (pickle.loads(pickle.dumps(model)), copy.copy(model), model):
        with pytest.raises(ValueError, match=f"'{kind}' covars_ must"):
            each.score(x)
        assert each.covars_[0, 0, 1] == 0.5
        each.covars_[0] = np.eye(2)
        assert each.score(x) == score


def test_a_new_fit_replaces_an_edit_of_covars():
    model, x = fitted("GaussianHMM"), data("GaussianHMM")
    model.covars_[0] *= 2
    model.covariance_type = "tied"
    assert_same_parameters(model.fit(x), make("GaussianHMM", real(), covariance_type="tied").fit(x))


@pytest.mark.parametrize("kind", ["diag", "spherical", "tied"])
def test_covars_that_their_type_cannot_hold_are_refused(kind):
    with pytest.raises(ValueError, match=kind):
        two_states(covariance_type=kind).covars_ = [np.eye(2), [[2, 1], [1, 2]]]


@pytest.mark.parametrize("family", FAMILIES)
def test_attributes_can_be_set_in_any_order(family):
    model, x = fitted(family), data(family)
    items = [(name.lstrip("_"), value.tolist()) for name, value in parameters(model).items()]
    for order in (items, items[::-1]):
        fresh = make(family)
        for name, value in order:
            with pytest.raises(ValueError, match="not fitted"):
                fresh.score(x)
            setattr(fresh, name, value)
        assert_close(fresh.aic(x), model.aic(x))


@pytest.mark.parametrize("family", FAMILIES)
def test_pickles_and_copies(family):
    model, x = fitted(family), data(family)
    score = model.score(x)
    for duplicate in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert duplicate.score(x) == score
        assert duplicate.monitor_.history == model.monitor_.history
        duplicate.transmat_[:] = 1 / 3
        assert duplicate.score(x) != score == model.score(x)


def test_pickles_and_copies_keep_the_users_attributes():
    model, own = fitted("GaussianHMM"), {"label_cache": {0: "calm"}, "_cache": 1, "_sums_cache": 2}
    vars(model).update(own)
    for duplicate in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), copy.copy(model)):
        assert own.items() <= vars(duplicate).items()


def test_the_settings_of_a_shallow_copy_are_its_own():
    model, x = make("GaussianHMM", n_iter=100), data("GaussianHMM")
    duplicate = copy.copy(model)
    duplicate.n_iter = 2
    expected = make("GaussianHMM", real(), n_iter=100).fit(x).monitor_.iter
    assert (model.fit(x).monitor_.iter, duplicate.fit(x).monitor_.iter) == (expected, 2)


@pytest.mark.parametrize("n_trials", [None, 6])
def test_trials_that_were_read_from_data_do_not_bind_a_copy(n_trials):
    import joblib
    from sklearn.base import clone

    model, x = fitted("MultinomialHMM", n_trials=n_trials), 2 * data("MultinomialHMM")[:100]
    joblib.dump(model, file := io.BytesIO())
    for duplicate in (joblib.load(io.BytesIO(file.getvalue())), clone(model)):
        if n_trials is None:
            assert duplicate.fit(x).n_trials.tolist() == [12] * 100
        else:
            with pytest.raises(ValueError, match="not n_trials"):
                duplicate.fit(x)


def test_what_pickles_name_stays_where_it_is():
    stored = {
        "categorical": "CategoricalHMM",
        "multinomial": "MultinomialHMM",
        "poisson": "PoissonHMM",
        "gaussian": "GaussianHMM",
        "mixture": "GMMHMM",
        "base": "BaseHMM",
        "monitor": "ConvergenceMonitor",
    }
    for module, name in stored.items():
        assert pickle.loads(f"cfasthmm.hmmlearn.{module}\n{name}\n.".encode()).__name__ == name
    for family in FAMILIES:
        assert b"fasthmm.e" not in pickle.dumps(fitted(family))


def test_a_default_in_an_older_pickle_loads_as_a_float():
    stored = b"\x80\x02cfasthmm.hmmlearn.covariances\nDefault\nG?PbM\xd2\xf1\xa9\xfc\x85\x81."
    assert (type(value := pickle.loads(stored)), value) == (float, 1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_clone_fits_alike(family):
    from sklearn.base import clone

    model, x = make(family, n_iter=3), data(family)
    x = x * 1e-3 if x.dtype == float else x  # so that the defaults must stay defaults
    settings = json.loads(json.dumps(model.get_params()))
    duplicates = clone(model), pickle.loads(pickle.dumps(model)), type(model)(**settings)
    model.fit(x)
    for duplicate in duplicates:
        assert_same_parameters(duplicate.fit(x), model, 0)
    assert not parameters(clone(model))
    assert repr(hmm.GaussianHMM(3)) == "GaussianHMM(n_components=3)"


def test_a_grid_search():
    from sklearn.model_selection import GridSearchCV

    search = GridSearchCV(hmm.GaussianHMM(random_state=0), {"n_components": [1, 3]}, cv=2)
    assert search.fit(data("GaussianHMM")).best_params_ == {"n_components": 3}


def test_other_forms_of_data():
    model = two_states("CategoricalHMM")
    expected = model.score(np.array([[0], [2], [1]]))
    for x in ([0, 2, 1], [[0, 2, 1]], [[0.0], [2.0], [1.0]]):
        assert model.score(x) == expected
    frame = pytest.importorskip("pandas").DataFrame(data("GaussianHMM"))
    assert_same_parameters(make("GaussianHMM").fit(frame), make("GaussianHMM").fit(frame.values))


def test_lengths_may_be_a_column():
    model, x = two_states(), data("GaussianHMM")
    for lengths in ([100, 300], [400]):
        assert model.score(x, np.c_[lengths]) == model.score(x, lengths)
    with pytest.raises(ValueError, match="lengths must be a list"):
        model.score(x, np.full((2, 2), 100))


@pytest.mark.parametrize("form", ["lists", "arrays", "objects", "series", "equal"])
@pytest.mark.parametrize("family", ["CategoricalHMM", "GaussianHMM"])
def test_the_cure_for_a_list_of_sequences_works(family, form):
    x, lengths = data(family), [200, 200] if form == "equal" else [150, 250]
    X = np.split(x, lengths[:1])
    if form == "lists":
        X = [part.squeeze().tolist() for part in X]
    elif form == "objects":
        X = np.array(X, object)
    elif form == "series":
        X = pytest.importorskip("pandas").Series(X, index=["a", "b"])
    with pytest.raises(ValueError) as refusal:
        make(family).fit(X)
    cure = re.search("pass (.*) as X, with lengths=(.*)", str(refusal.value))
    cured = [eval(code, {"np": np, "X": X}) for code in cure.groups()]
    assert_same_parameters(make(family).fit(*cured), make(family).fit(x, lengths), 0)


def test_the_cure_for_rows_of_symbols_works():
    model, X = two_states("CategoricalHMM"), [[0, 1, 2], [2, 2, 0]]
    with pytest.raises(ValueError, match=r"np.ravel\(X\) as X, with lengths=\[3\] \* 2\."):
        model.score(X)
    assert_close(model.score(np.ravel(X), [3] * 2), sum(map(model.score, X)))


@pytest.mark.parametrize("family", FAMILIES)
def test_conversion_and_back(family):
    model, x = fitted(family), data(family)
    native = adapter.to_native(model)
    back = adapter.from_native(native, n_iter=7)
    assert_same_parameters(back, model, 1e-15)
    assert (type(back), back.n_iter) == (type(model), 7)
    score = native.log_likelihood(x)
    model.transmat_[:] = back.transmat_[:] = 1 / 3
    assert native.log_likelihood(x) == score != model.score(x)


def test_a_conversion_depends_only_on_the_attributes():
    x = 5 * data("PoissonHMM") * (STATES[:, None] > 0)
    model = hmm.PoissonHMM(2, random_state=0, n_iter=50, tol=-1).fit(x)
    assert not model.lambdas_.all()
    expected = fh.HMM(model.startprob_, model.transmat_, fh.Poisson(model.lambdas_))
    assert adapter.to_native(model).n_parameters == expected.n_parameters


@pytest.mark.parametrize(
    ("family", "name", "same", "other"),
    [
        ("GaussianHMM", "covariance_type", "diag", "full"),
        ("GMMHMM", "n_mix", 2, 3),
        ("CategoricalHMM", "n_features", 4, 5),
        ("CategoricalHMM", "n_features", None, 3),
    ],
)
def test_an_option_must_agree_with_the_model(family, name, same, other):
    native = adapter.to_native(model := fitted(family))
    assert getattr(adapter.from_native(native, **{name: same}), name) == getattr(model, name)
    with pytest.raises(ValueError, match=f"{name}={other!r} conflicts with the model"):
        adapter.from_native(native, **{name: other})


def test_what_cannot_be_converted():
    with pytest.raises(TypeError, match="hmmlearn.*LogisticStart"):
        adapter.from_native(fh.HMM(fh.LogisticStart(np.zeros((2, 2))), STICKY, COUNTS))
    with pytest.raises(TypeError, match="NoneType"):
        adapter.from_native(fh.HMM([1], [[1]]))
    with pytest.raises(ValueError, match="end"):
        adapter.from_native(fh.HMM([1], [[0.5]], fh.Categorical([[1]]), end=[0.5]))
    with pytest.raises(TypeError, match="not dict"):
        adapter.to_native({})


HALF, STICKY, COUNTS = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9])


@pytest.mark.parametrize(
    ("transitions", "emission", "cause"),
    [
        (fh.Logistic(np.zeros((2, 2, 2))), COUNTS, "Logistic"),
        (fh.StayOrJump([0.1, 0.1], HALF), COUNTS, "StayOrJump"),
        (fh.SemiMarkov([[0, 1], [1, 0]], np.full((2, 4), 0.2)), COUNTS, "SemiMarkov"),
        (sparse.csr_array(STICKY), COUNTS, "toarray"),
        (STICKY, fh.Categorical(np.full((2, 2, 2), 0.5)), "lags"),
        (STICKY, fh.Categorical(STICKY, symbols=[-1, 1]), "its position in"),
        (STICKY, fh.Tied(COUNTS, [0, 1]), "Tied"),
        (STICKY, fh.VonMises([0, 1], [1, 1]), "VonMises"),
    ],
)
def test_what_hmmlearn_lacks_is_named(transitions, emission, cause):
    with pytest.raises((TypeError, ValueError), match=f"hmmlearn.*{cause}"):
        adapter.from_native(fh.HMM(HALF, transitions, emission))


def test_a_fit_is_not_a_model():
    with pytest.raises(TypeError, match=r"\.model of a fit"):
        adapter.from_native(fh.HMM([1], [[1]], fh.Poisson([1])).fit([1, 2]))


def test_symbols_that_are_numbers_keep_their_meaning():
    model = fh.HMM(HALF, STICKY, fh.Categorical(STICKY, symbols=[3, 1]))
    x = np.array([[3], [3], [1]])
    assert_close(adapter.from_native(model).score(x), model.log_likelihood(x))


def test_parameters_of_any_type_and_layout():
    model, x = two_states("CategoricalHMM"), data("CategoricalHMM") % 3
    for name, value in parameters(model).items():
        setattr(model, name, np.asfortranarray(value, np.float32))
    assert_same_parameters(model.fit(x), two_states("CategoricalHMM").fit(x), 1e-5)


def test_a_new_covariance_type_on_a_fitted_model():
    model = fitted("GaussianHMM", covariance_type="full").set_params(covariance_type="spherical")
    expected = make("GaussianHMM", covariance_type="spherical").fit(data("GaussianHMM"))
    assert_same_parameters(model.fit(data("GaussianHMM")), expected)


def test_hmmlearns_pickles_load_under_the_alias(tmp_path):
    pairs = [(fitted(family, real(), n_iter=2), data(family)) for family in FAMILIES]
    (tmp_path / "models").write_bytes(pickle.dumps(pairs))
    program = (
        "import pickle, sys, fasthmm.hmmlearn as ours; ours.alias()\n"
        "for model, x in pickle.load(open(sys.argv[1], 'rb')):\n"
        "    assert isinstance(model, ours.base.BaseHMM)\n"
        "    print(model.score(x)); model.fit(x)"
    )
    scores = run_python("-c", program, tmp_path / "models").split()
    assert_close(np.array(scores, float), [model.score(x) for model, x in pairs])


@pytest.mark.parametrize("module", ["hmm", "vhmm", "base"])
def test_each_module_has_the_public_names_of_hmmlearns(module):
    for name, value in vars(real(module)).items():
        is_own = getattr(value, "__module__", "").startswith("hmmlearn") or name.isupper()
        if is_own and not name.startswith(("_", "BaseCategorical", "BaseGaussian")):
            assert hasattr(getattr(adapter, module), name), name
    assert isinstance(adapter.vhmm.VariationalGaussianHMM(), adapter.base._AbstractHMM)


def test_alias():
    program = (
        "import fasthmm.hmmlearn as ours; ours.alias(); import hmmlearn.hmm;"
        "from hmmlearn.base import BaseHMM;"
        "print(hmmlearn.hmm is ours.hmm, BaseHMM is ours.base.BaseHMM)"
    )
    assert run_python("-c", program).split() == ["True", "True"]
