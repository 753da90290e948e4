"""`help()` and an editor are enough: public names have docstrings and real types."""

import ast
import doctest
import inspect
import re
import tomllib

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
    annotations = {name: str(own) for name, own in function.__annotations__.items()}
    assert not {"Any", "typing.Any"} & set(annotations.values())
    assert "Returns" in function.__doc__ or annotations["return"] == "None"
    for name in inspect.signature(function).parameters.keys() - {"self"}:
        assert name in function.__doc__.partition("Parameters")[2].partition("Examples")[0]


def public_callables(owner):
    """A function; or a class, and its public methods."""
    members = inspect.getmembers(owner, inspect.isroutine) if inspect.isclass(owner) else []
    # In newer versions of Python, a cached property counts as a routine.
    methods = [own for name, own in members if not name.startswith("_") and callable(own)]
    is_function = inspect.isfunction(owner.__init__ if inspect.isclass(owner) else owner)
    everything = [owner] * is_function + methods
    return [own for own in everything if getattr(own, "__module__", "").startswith("fasthmm")]


@pytest.mark.parametrize(
    "module", ["", ".scores", ".textbook", ".plot", ".torch", ".jax", ".dask", ".hmmlearn.hmm"]
)
def test_signatures_show_the_names_of_type_aliases(module):
    names = vars(pytest.importorskip("fasthmm" + module))
    exported = names.get("__all__") or [
        name
        for name, own in names.items()
        if not name.startswith("_") and getattr(own, "__module__", "") == names["__name__"]
    ]
    owners = [names[name] for name in exported if callable(names[name])] + RESULTS
    for function in [own for owner in owners for own in public_callables(owner)]:
        signature = str(inspect.signature(function))
        assert "numpy." not in signature and len(signature) < 800, function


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


ANNOTATED_CLASSES = """
from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import fasthmm as fh

Floats = NDArray[np.float64]


class Exponential(fh.Emission):
    parameters = {"means": fh.Parameter("K", "positive")}

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), 0.0, -x / self.means - np.log(self.means))

    def sample(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.exponential(self.means[states])

    def statistics(self, x: Floats, posteriors: Floats) -> dict[str, Floats]:
        return {"counts": posteriors.sum(0), "totals": x[:, 0] @ posteriors}

    def update(self, statistics: dict[str, Floats]) -> "Exponential":
        return Exponential(statistics["totals"] / statistics["counts"])

    @classmethod
    def initial(
        cls, x: Floats, posteriors: Floats, rng: np.random.Generator, scale: float = 1.0
    ) -> Self:
        return cls(scale * rng.random(posteriors.shape[1]))

    def gradient(self, statistics: dict[str, Floats]) -> dict[str, Floats]:
        return {"means": statistics["totals"] / self.means**2 - statistics["counts"] / self.means}


class Capped(Exponential):
    parameters = {"means": fh.Parameter("K", "positive", high=20)}


class Choices(fh.Emission):
    parameters = {"slopes": fh.Parameter("K, R")}
    settings = ("link",)
    link: str
    n_regressors = 1

    def sample(self, states: np.ndarray, rng: np.random.Generator, predictors: Floats) -> Floats:
        return (predictors * self.slopes[states]).sum(axis=1)

    def update(self, statistics: Any, frozen: Collection[str] = ()) -> Self:
        return self

    @classmethod
    def initial(cls, x: Floats, posteriors: Floats, rng: np.random.Generator, link: str) -> Self:
        return cls(np.zeros((2, 1)), link)


class Fading(fh.Transitions):
    parameters = {"rate": fh.Parameter("", "positive")}
    n_states, n_covariates = 2, 1

    def matrices(self, covariates: np.ndarray) -> np.ndarray:
        memory = np.exp(-self.rate * covariates[:, :, None])
        return memory * np.eye(2) + (1 - memory) / 2

    def update(self, statistics: Any) -> "Fading":
        return Fading(self.rate)

    @classmethod
    def initial(cls, guess: Floats, covariates: Floats, rng: np.random.Generator) -> "Fading":
        return cls(1.0)


waits, _ = fh.HMM([0.5, 0.5], Fading(1.0), Capped([1, 10])).sample(20, seed=0)
found = fh.fit(waits, 2, Exponential, transitions=Fading, seed=0).model.emission
print(found.means[0] + Fading(1.0).rate, fh.Tied(found, [0, 1]).index)
fh.check_family(found, waits)
fh.Poisson([1]).means  # type: ignore[attr-defined]
fh.StayOrJump(1, [1]).means  # type: ignore[attr-defined]
"""


def classes_of_the_manual():
    """The source of each class that the pages on the parts, or their docstrings, define."""
    for page in "families.md", "transitions.md":
        text = (ROOT / "docs" / page).read_text("utf-8")
        yield class_definitions(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S))
    for owner in fh.Emission, fh.Transitions, fh.Transitions.statistics, fh.Parameter:
        examples = doctest.DocTestParser().get_examples(owner.__doc__)
        yield class_definitions(example.source for example in examples)


def class_definitions(blocks):
    nodes = [node for node in ast.parse("".join(blocks)).body if isinstance(node, ast.ClassDef)]
    assert nodes
    return "\n".join(["import numpy as np", "import fasthmm as fh", *map(ast.unparse, nodes)])


def test_users_scripts_and_classes_pass_mypy_and_their_mistakes_do_not(tmp_path):
    for n, source in enumerate([SCRIPT, ANNOTATED_CLASSES, *classes_of_the_manual()]):
        (tmp_path / f"script_{n}.py").write_text(source)
    options = "--warn-unused-ignores", "--allow-untyped-defs", "--check-untyped-defs"
    run_python("-m", "mypy", *options, "--follow-imports=silent", *tmp_path.glob("*.py"))


def test_the_version_is_the_distributions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert fh.__version__ == project["version"]
