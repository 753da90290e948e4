"""model.save and fh.load."""

import json
import os
import pickle
import shutil
from dataclasses import fields, is_dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fasthmm as fh
from tests.support import ROOT, random_model

START, TRANSITIONS = [0.25, 0.75], [[0.9, 0.1], [1e-300, 1.0]]
PROBS, MEANS = [[0.1, 0.9], [1.0, 0.0]], [[-1.5, 1e9], [0.1, 2.0]]
FULL = np.array([[[2.0, 0.3], [0.3, 1.0]], [[1.0, -0.1], [-0.1, 0.5]]])
COVARIANCES = {"diag": [[1.0, 2.0], [0.1, 3.0]], "spherical": [1.0, 0.1], "full": FULL}
WEIGHTS, CENTRES = [[0.3, 0.7], [0.5, 0.5]], [MEANS, np.negative(MEANS)]

# tests/format1 holds these, as format 1 first wrote them. Never write those files again.
EMISSIONS = {
    "none": None,
    "categorical": fh.Categorical(PROBS),
    "bernoulli": fh.Bernoulli(PROBS),
    "multinomial": fh.Multinomial(PROBS),
    "poisson": fh.Poisson([[0.1, 40.0], [3.0, 0.0]]),
    **{f"gaussian_{kind}": fh.Gaussian(MEANS, c, kind) for kind, c in COVARIANCES.items()},
    "gaussian_tied": fh.Gaussian(MEANS, FULL[0], "tied"),
    **{
        f"mixture_{kind}": fh.GaussianMixture(WEIGHTS, CENTRES, [c, c], kind)
        for kind, c in COVARIANCES.items()
    },
    "mixture_tied": fh.GaussianMixture(WEIGHTS, CENTRES, FULL, "tied"),
    "independent": fh.Independent(
        fh.Categorical(PROBS), fh.Independent(fh.Gaussian(MEANS, FULL, "full"), fh.Bernoulli(PROBS))
    ),
}
MODELS = {name: fh.HMM(START, TRANSITIONS, emission) for name, emission in EMISSIONS.items()}
MODELS["end"] = fh.HMM(START, [[0.7, 0.1], [0.3, 0.7]], fh.Categorical(PROBS), [0.2, 0.0])


def bits(value):
    if is_dataclass(value):
        return type(value), [bits(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, tuple):
        return [bits(part) for part in value]
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


@pytest.fixture
def path(tmp_path):
    MODELS["independent"].save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize("name", MODELS)
def test_files_of_format_1_open(name):
    assert bits(fh.load(ROOT / "tests" / "format1" / f"{name}.npz")) == bits(MODELS[name])


@pytest.mark.parametrize("name", MODELS)
def test_a_fitted_model_comes_back_to_the_bit(tmp_path, name, rng):
    x = rng.integers(0, 2, (30, 20, getattr(MODELS[name].emission, "n_features", 2)))
    model = MODELS[name].update(MODELS[name].statistics(x if name != "multinomial" else x + 1))
    model.save(tmp_path / "no suffix")
    assert bits(fh.load(str(tmp_path / "no suffix"))) == bits(model)


def test_rows_that_were_renormalised_are_not_renormalised_again(tmp_path, rng):
    probs = rng.dirichlet(np.ones(5000), 7) * 1.001
    model = fh.HMM(np.full(7, 0.143), random_model(7, 2).transitions, fh.Categorical(probs))
    model.save(tmp_path / "model.npz")
    assert bits(fh.load(tmp_path / "model.npz")) == bits(model)


def test_damage_is_never_read_as_another_model(path, rng):
    whole, refusals = path.read_bytes(), 0
    flipped = [whole[:n] + bytes([whole[n] ^ 4]) + whole[n + 1 :] for n in range(0, len(whole), 7)]
    for damaged in [*flipped, *(whole[:n] for n in range(0, len(whole), 97))]:
        path.write_bytes(damaged)
        try:
            assert bits(fh.load(path)) == bits(MODELS["independent"])  # a date was hit
        except ValueError as error:
            assert "model.npz is damaged" in str(error)
            refusals += 1
    assert refusals > len(flipped) / 2


def test_a_later_format_is_refused(path):
    np.savez(path, fasthmm=json.dumps({"format": 4}))
    with pytest.raises(ValueError, match="format 4, from a later version"):
        fh.load(path)


@pytest.mark.parametrize("arrays", [{"x": np.ones(3)}, {"fasthmm": np.array([{}], object)}])
def test_other_archives_and_pickles_are_refused(path, arrays):
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="not a fasthmm model"):
        fh.load(path)


def test_a_missing_file_or_folder_is_named(tmp_path):
    for action in fh.load, MODELS["none"].save:
        with pytest.raises(FileNotFoundError, match="model.npz"):
            action(tmp_path / "absent" / "model.npz")


def test_an_undeclared_family_is_refused_and_the_old_file_stays(path):
    class Mine(fh.Emission):
        n_states = 2

        def log_density(self, x):
            return x * [1, 2]

    for emission in Mine(), fh.Independent(fh.Bernoulli(PROBS), Mine()):
        with pytest.raises(TypeError, match="Mine must declare"):
            fh.HMM(START, TRANSITIONS, emission).save(path)
    assert bits(fh.load(path)) == bits(MODELS["independent"])


def test_saving_keeps_a_link_and_the_permissions(path):
    path.chmod(0o600)
    (link := path.with_name("latest.npz")).symlink_to(path)
    MODELS["end"].save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert bits(fh.load(path)) == bits(MODELS["end"])


def test_a_busy_target_and_a_file_system_with_no_modes_do_not_end_a_save(path, monkeypatch):
    """As on Windows, while another program reads the file."""
    replace, refusals = os.replace, [PermissionError()] * 2

    def refuse(*_):
        raise PermissionError

    def replace_in_the_end(*paths):
        return refuse() if refusals and refusals.pop() else replace(*paths)

    monkeypatch.setattr(shutil, "copymode", refuse)
    monkeypatch.setattr(os, "replace", replace_in_the_end)
    MODELS["end"].save(path)
    assert bits(fh.load(path)) == bits(MODELS["end"]) and not refusals


def test_a_class_that_is_not_defined_is_asked_for(path):
    with np.load(path) as file:
        header = json.loads(file["fasthmm"].item())
        header["emission"] |= {"family": "Elsewhere", "module": "lab"}
        arrays = dict(file, fasthmm=json.dumps(header))
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="needs the class lab.Elsewhere.*Define or import"):
        fh.load(path)


# What version 0.1 left of fits to this data.
T = np.arange(200)
X = np.c_[3 * (T // 20 % 2) + 1.5 * np.sin(T * T), (T * 7 % 5) * (T // 20 % 2) + T % 2].round(3)
BOTH = fh.Independent(fh.Gaussian([0, 3], [1, 2]), fh.Poisson([1, 4]))
GUESS = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], BOTH)


@pytest.mark.parametrize(
    ("name", "fit", "reached"),
    [
        ("model_fit", lambda **options: GUESS.fit(X, **options), -592.01314),
        ("fit", lambda **options: fh.fit(X[:, 0], 2, fh.Gaussian, seed=0, **options), -326.85733),
    ],
)
def test_checkpoints_of_format_1_resume(tmp_path, name, fit, reached):
    path = shutil.copy(ROOT / "tests" / "format1" / f"checkpoint_of_{name}.npz", tmp_path)
    with np.load(path) as file:
        history = file["fit.history"]
    for _ in range(2):  # the second time, from the file in today's format
        resumed = fit(checkpoint=path)
        assert resumed.converged and np.allclose(resumed.history[:3], history, rtol=1e-12)
        assert abs(resumed.log_likelihood - reached) < 1e-4


def test_a_checkpoint_resumes_although_a_class_in_its_settings_has_moved(tmp_path):
    path = shutil.copy(ROOT / "tests" / "format1" / "checkpoint_of_parts.npz", tmp_path)
    fit = partial(fh.fit, X, 2, fh.Independent, seed=0, checkpoint=path)
    with pytest.raises(ValueError, match=r"its parts is \[\(Gaussian, 1\), \(Poisson, 1\)\], not"):
        fit(parts=[(fh.Gaussian, 1), (fh.NegativeBinomial, 1)])
    assert abs(fit(parts=[(fh.Gaussian, 1), (fh.Poisson, 1)]).log_likelihood - -592.01314) < 1e-4


def test_batches_of_the_first_release_open():
    old = pickle.loads((ROOT / "tests" / "format1" / "batches.pickle").read_bytes())
    assert np.isclose(GUESS.log_likelihood(X[:5]), GUESS.statistics(old).log_likelihood)


def test_pickles_of_the_first_release_open():
    old = pickle.loads((ROOT / "tests" / "format1" / "objects.pickle").read_bytes())
    assert bits(old["model"]) == bits(GUESS)
    assert np.isclose(old["fit"].model.log_likelihood(X), old["fit"].log_likelihood)
    assert np.allclose(old["stream"].update(X[50:]), GUESS.filter(X)[50:])
    assert np.isclose((old["statistics"] + GUESS.statistics(X)).n_observations, 400)
    assert old["decoding"].path.tolist() == GUESS.viterbi(X[:5]).path.tolist()


# tests/format2 holds these, as format 2 first wrote them. Never write those files again.
class Laplace(fh.Emission):
    parameters = {"centres": fh.Parameter("K"), "scales": fh.Parameter("K", "positive")}

    def log_density(self, x):
        return -abs(x - self.centres) / self.scales - np.log(2 * self.scales)


def format_2_models():
    counts, sticky = fh.Poisson([1, 5]), [[0.9, 0.1], [0.2, 0.8]]
    emissions = {
        "numbers": fh.Independent(
            fh.StudentT([0, 1], [1, 2], [3, 9]),
            fh.Gamma([1, 2], [1, 3], [0.1, 0]),
            fh.VonMises([0, 3], [1, 2]),
            fh.NegativeBinomial([1, 5], [2, 3]),
        ),
        "regression": fh.Regression([[[0, 0.5, 1]], [[1, -0.5, 2]]], [[2]], "tied", lags=1),
        "text_and_lags": fh.Categorical([sticky, sticky[::-1]], symbols=["no", "sí"]),
        "tied": fh.Tied(fh.Poisson([3]), [0, 0]),
        "own": Laplace([0, 2], [1, 3]),
    }
    kinds = {
        "sparse": sparse.csr_array([[0.9, 0.1], [0, 1]]),
        "logistic": fh.Logistic([[[0, 0], [-2, 1]], [[-np.inf, 0], [0, 0]]]),
        "stay_or_jump": fh.StayOrJump([0.1, 0.5], [0.3, 0.7]),
        "semi_markov": fh.SemiMarkov([[0, 1], [1, 0]], [[0.2, 0.5], [0.6, 0.3]]),
    }
    plain = fh.HMM(START, sticky, counts)
    return {
        **{name: fh.HMM(START, sticky, own) for name, own in emissions.items()},
        **{name: fh.HMM(START, own, counts) for name, own in kinds.items()},
        "stationary_and_names": fh.HMM("stationary", sticky, counts).reordered([1, 0], ["b", "a"]),
        "learned_zeros": plain.update(plain.statistics([0, 0, 4, 6], labels=[0, 0, 1, 1])),
    }


@pytest.mark.filterwarnings("ignore:this model takes no")
@pytest.mark.parametrize("name", format_2_models())
def test_files_of_format_2_open(name):
    loaded, model = fh.load(ROOT / "tests" / "format2" / f"{name}.npz"), format_2_models()[name]
    assert (loaded.names, loaded.n_parameters) == (model.names, model.n_parameters)
    inputs = {"covariates": np.arange(30) % 3, "regressors": np.cos(np.arange(30))}
    x = np.arange(30) % 4.0 if name == "own" else model.sample(30, seed=0, **inputs).observations
    data = fh.Sequences(x, **inputs)
    assert loaded.log_likelihood(data) == model.log_likelihood(data) > -np.inf


def format_3_table():
    days = np.delete(np.arange(120), [7, 30, 31, 90])
    kinds = np.array(["a", "b", "c"])[days % 3]
    counts = (days * 7) % 3 + 6 * (days // 10 % 2)
    return pd.DataFrame({"day": days, "count": counts, "kind": kinds, "gap": 1.0 + days % 4})


FORMAT_3_COLUMNS = {
    "every_and_durations": {"time": "day"},
    "factor": {"regressors": "kind"},
    "glm": {"regressors": "gap"},
    "continuous_time": {"time": "day", "covariates": "gap"},
    "typical_gaps": {"covariates": "gap"},
}


# tests/format3 holds fits to that table, as format 3 first wrote them. Never write them again.
@pytest.mark.parametrize(
    ("name", "log_likelihood", "n_parameters"),
    [
        ("every_and_durations", -205.23696191, 5),
        ("factor", -291.98323986, 4),
        ("glm", -219.71193347, 9),
        ("continuous_time", -156.87498617, 14),
        ("typical_gaps", -219.97724017, 5),
    ],
)
def test_files_of_format_3_open(name, log_likelihood, n_parameters):
    loaded = fh.load(ROOT / "tests" / "format3" / f"{name}.npz")
    data = fh.Sequences.from_table(format_3_table(), "count", **FORMAT_3_COLUMNS[name])
    assert loaded.log_likelihood(data) == pytest.approx(log_likelihood, abs=1e-7)
    assert loaded.n_parameters == n_parameters


def format_3_fits():
    """The fits whose checkpoints tests/format3 holds. Never write those files again."""

    def fit(family, options, **columns):
        data = fh.Sequences.from_table(format_3_table(), "count", **columns)
        return partial(fh.fit, data, 2, family, seed=0, restarts=2, **options)

    entries = {
        "frozen": {"start": [True, True]},
        "equal": {"covariances": 1},
        "prior_sds": {"coefficients": [np.inf, 1.0]},
    }
    return {
        "end": fit(fh.Poisson, {"end": True}, by="kind", time="day", every="row"),
        "entries": fit(fh.Regression, entries, regressors="gap"),
        **{
            name: fit(fh.Poisson, {"transitions": fh.SemiMarkov, "durations": name})
            for name in ("poisson", "free", "negative_binomial")
        },
    }


# tests/format3 holds these, as format 3 first wrote them. Never write those files again.
def format_3_models():
    counts, sticky = fh.Poisson([1, 5]), [[0.9, 0.1], [0.2, 0.8]]
    slopes = np.arange(6).reshape(2, 1, 3) / 10
    logits = [[[0, 0, 0], [-2, 1, 0]], [[-1, 0, 0.5], [0, 0, 0]]]
    rates = [[0, 0.1], [0.3, 0]]
    glms = (fh.GLM(slopes, name, n_redundant=1) for name in ("bernoulli", "poisson", "gamma"))
    classes = fh.GLM(np.arange(18).reshape(2, 3, 3) / 10, "categorical")
    return {
        "redundant_regressors": fh.HMM(
            START,
            sticky,
            fh.Independent(fh.Regression(slopes, [1, 2], n_redundant=1), *glms, classes),
        ),
        "baselines": fh.HMM(
            fh.LogisticStart(logits[0], n_redundant=1),
            fh.Logistic(logits, n_redundant=1, baselines=[1, 1]),
            counts,
        ),
        "redundant_rates": fh.HMM(
            START, fh.ContinuousTime(rates, np.array(logits)[..., 1:], n_redundant=1), counts
        ),
        "no_typical_gaps": fh.HMM(START, fh.StayOrJump([0.1, 0.5], [0.3, 0.7]), counts),
    }


@pytest.mark.parametrize("name", format_3_models())
def test_arguments_of_format_3_are_read(name):
    loaded, model = fh.load(ROOT / "tests" / "format3" / f"{name}.npz"), format_3_models()[name]
    inputs = np.c_[np.cos(T), np.sin(T)] if name != "no_typical_gaps" else T % 3
    given = {"regressors" if "regressors" in name else "covariates": inputs}
    given |= {"times": T} if name == "redundant_rates" else {}
    data = fh.Sequences(np.ones((len(T), model.emission.n_features)), **given)
    assert loaded.log_likelihood(data) == model.log_likelihood(data) > -np.inf
    assert (repr(loaded), loaded.n_parameters) == (repr(model), model.n_parameters)


def dated_table():
    table = format_3_table()
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(table["day"], "D")
    return table.assign(date=dates, site=np.where(table["day"] < 60, "north", "south"))


def test_a_file_of_format_3_keeps_dates_and_the_levels_of_a_covariate():
    loaded = fh.load(ROOT / "tests" / "format3" / "dates_and_levels.npz")
    data = fh.Sequences.from_table(
        dated_table(), "count", by="site", time="date", covariates="site"
    )
    assert loaded.log_likelihood(data) == pytest.approx([-106.48798751, -109.7748328], abs=1e-7)


@pytest.mark.parametrize(
    ("name", "reached"),
    [
        ("end", -262.43136),
        ("entries", -178.46209),
        ("poisson", -206.80018),
        ("free", -192.0927),
        ("negative_binomial", -206.80018),
    ],
)
def test_checkpoints_of_format_3_resume(tmp_path, name, reached):
    path = shutil.copy(ROOT / "tests" / "format3" / f"checkpoint_{name}.npz", tmp_path)
    with np.load(path) as file:
        history = file["fit.history"]
    resumed = format_3_fits()[name](checkpoint=path)
    assert resumed.converged and np.allclose(resumed.history[: len(history)], history, rtol=1e-10)
    assert resumed.starts is not None and abs(resumed.log_likelihood - reached) < 1e-3


def test_a_fit_whose_model_loses_a_parameter_writes_checkpoints(tmp_path):
    """A fit of Poisson durations begins with negative binomial ones."""
    fit = format_3_fits()["poisson"]
    assert np.array_equal(fit(checkpoint=tmp_path / "fit.npz").history, fit().history)


# Version 0.2 pickled all the attributes of such a class, as it does not declare its `unit`.
class Measured:
    def __init__(self, unit, *arguments):
        super().__init__(*arguments)
        self.unit = unit


class MeasuredGaussian(Measured, fh.Gaussian):
    pass


class MeasuredMixture(Measured, fh.GaussianMixture):
    pass


class MeasuredRegression(Measured, fh.Regression):
    pass


def undeclared_subclasses():
    means, matrices = [[0, 1], [3, 2]], [[[1, 0.5], [0.5, 2]], [[2, 0], [0, 1]]]
    return [
        MeasuredGaussian("m", means, [[1, 2], [2, 1]], "diag"),
        MeasuredGaussian("m", means, matrices, "full"),
        MeasuredMixture("m", [[0.3, 0.7]] * 2, [means, means[::-1]], matrices, "tied"),
        MeasuredRegression("m", np.full((2, 2, 3), 0.1), [1, 2], "spherical", 1),
    ]


def test_old_pickles_of_undeclared_subclasses_open():
    old = pickle.loads((ROOT / "tests" / "format2" / "subclasses.pickle").read_bytes())
    x, transitions = np.random.default_rng(0).normal(size=(30, 2)), [[0.9, 0.1], [0.2, 0.8]]
    for loaded, emission in zip(old, undeclared_subclasses(), strict=True):
        found, expected = (fh.HMM(START, transitions, own) for own in (loaded, emission))
        assert loaded.unit == "m" and found.log_likelihood(x) == expected.log_likelihood(x)


def test_a_checkpoint_of_format_2_resumes(tmp_path):
    path = shutil.copy(ROOT / "tests" / "format2" / "checkpoint.npz", tmp_path)
    with np.load(path) as file:
        history = file["fit.history"]
    resumed = GUESS.fit(X, checkpoint=path)
    assert resumed.converged and np.allclose(resumed.history[: len(history)], history, rtol=1e-12)
    assert abs(resumed.log_likelihood - -592.01314) < 1e-4


@pytest.mark.parametrize("name", ["own", "stay_or_jump"])
def test_statistics_that_version_0_2_pickled_can_be_added_and_used(name):
    old = pickle.loads((ROOT / "tests" / "format2" / "statistics.pickle").read_bytes())[name]
    model, x = format_2_models()[name], X[:30, 1]
    new = model.statistics(x)
    found, expected = (model.update(new + 0.5 * own).log_likelihood(x) for own in (old, new))
    assert found == pytest.approx(expected, abs=1e-3)
    if name == "stay_or_jump":
        assert np.allclose(old.transitions["stays"], new.transitions["stays"])


@pytest.mark.parametrize("name", ["numbers", "regression"])
def test_predictions_that_version_0_2_pickled_open(name):
    pytest.importorskip("numpy", "2.0", "the file holds a random generator that NumPy 2 pickled")
    old = pickle.loads((ROOT / "tests" / "format2" / "predictive.pickle").read_bytes())
    x, old = old[name]
    new = format_2_models()[name].predictive(x)
    for own in old, pickle.loads(pickle.dumps(old)):
        found, expected = ([p.mean, p.variance, p.cdf(1), p.quantile(0.3)] for p in (own, new))
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)
