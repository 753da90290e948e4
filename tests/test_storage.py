"""model.save and fh.load."""

import json
from dataclasses import fields, is_dataclass

import numpy as np
import pytest

import fasthmm as fh
from tests.support import ROOT, random_model

START, MOVES = [0.25, 0.75], [[0.9, 0.1], [1e-300, 1.0]]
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
MODELS = {name: fh.HMM(START, MOVES, emission) for name, emission in EMISSIONS.items()}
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
    np.savez(path, fasthmm=json.dumps({"format": 2}))
    with pytest.raises(ValueError, match="format 2, from a later version"):
        fh.load(path)


@pytest.mark.parametrize("arrays", [{"x": np.ones(3)}, {"fasthmm": np.array([{}], object)}])
def test_other_archives_and_pickles_are_refused(path, arrays):
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="no fasthmm model"):
        fh.load(path)


def test_a_missing_file_or_folder_is_named(tmp_path):
    for action in fh.load, MODELS["none"].save:
        with pytest.raises(FileNotFoundError, match="model.npz"):
            action(tmp_path / "absent" / "model.npz")


def test_a_family_of_ones_own_is_refused_and_the_old_file_stays(path):
    class Mine(fh.Categorical):
        pass

    for emission in Mine(PROBS), fh.Independent(fh.Bernoulli(PROBS), Mine(PROBS)):
        with pytest.raises(TypeError, match="Mine is a family of your own"):
            fh.HMM(START, MOVES, emission).save(path)
    assert bits(fh.load(path)) == bits(MODELS["independent"])


def test_saving_keeps_a_link_and_the_permissions(path):
    path.chmod(0o600)
    (link := path.with_name("latest.npz")).symlink_to(path)
    MODELS["end"].save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert bits(fh.load(path)) == bits(MODELS["end"])
