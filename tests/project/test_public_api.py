"""`help()` and an editor are enough: public names have docstrings and real types."""

import inspect
import tomllib
import typing

import pytest

import fasthmm as fh
from tests.support import ROOT, run_python

MODEL = fh.HMM([1], [[1]], fh.Poisson([1]))
RESULTS = [
    fh.HMM,
    fh.Fit,
    type(MODEL.stream()),
    type(MODEL.predictive([1])),
    type(MODEL.fit([1, 2]).uncertainty([1, 2])),
]
FUNCTIONS = [getattr(fh, name) for name in fh.__all__ if inspect.isfunction(getattr(fh, name))] + [
    member
    for kind in RESULTS
    for name, member in vars(kind).items()
    if inspect.isfunction(member) and not name.startswith("_")
]


@pytest.mark.parametrize("name", fh.__all__)
def test_every_public_name_has_an_example(name):
    assert ">>>" in vars(getattr(fh, name)).get("__doc__", getattr(fh, name).__doc__)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_a_function_describes_and_types_its_parameters_and_result(function):
    assert ">>>" in function.__doc__
    assert typing.Any not in function.__annotations__.values()
    assert "Returns" in function.__doc__ or function.__annotations__["return"] is None
    for name in inspect.signature(function).parameters.keys() - {"self"}:
        assert name in function.__doc__.partition("Parameters")[2].partition("Examples")[0]


SCRIPT = """
from typing import assert_type

import numpy as np

import fasthmm as fh

truth = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Gaussian([0, 3], [1, 2]))
x, states = truth.sample([50] * 4, seed=0)
fit = fh.fit(x, 2, fh.Gaussian, seed=0, covariance="full")
assert_type(fit.model, fh.HMM[fh.Gaussian])
assert_type(fit.model.fit(x, max_iter=5).model.emission, fh.Gaussian)
assert_type(fit.bic, float)
print(fit.model.emission.means[:, 0] + fit.model.transitions[0, 1] + fit.model.start.sum())
print(fit.model.viterbi(np.zeros(5)).path.shape, fit.model.posteriors([0.0, 1.0])[0].argmax())
print(fit.uncertainty(x).intervals()["means"][0].shape, fit.model.predictive(x).quantile(0.1))
fit.model.no_such_method()  # type: ignore[attr-defined]
fit.model.emission.rates  # type: ignore[attr-defined]
fit.model.fit(x, max_iter="many")  # type: ignore[arg-type]
"""


def test_a_users_script_passes_mypy_and_its_mistakes_do_not(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    run_python("-m", "mypy", "--warn-unused-ignores", "--follow-imports=silent", script)


def test_the_version_is_the_distributions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert fh.__version__ == project["version"]
