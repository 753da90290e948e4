"""`Emission` and `Transitions` show a user only what a user may define or call."""

import inspect
import re

import numpy as np
import pytest

import fasthmm as fh
from fasthmm.emissions.requested import Requested
from fasthmm.transitions import NegativeBinomialDurations, PoissonDurations

JUMPS = [[0, 1], [1, 0]]
PARTS = [
    fh.Bernoulli([0.2, 0.7]),
    fh.Categorical(np.eye(2), symbols="ab"),
    fh.Gamma([1, 2], [1, 1]),
    fh.Gaussian([0, 1], [1, 1]),
    fh.GaussianMixture([[0.5, 0.5]], [[[0], [1]]], [[[1], [1]]]),
    fh.GLM([[0, 1]], "gamma"),
    fh.Independent(fh.Poisson([1, 2]), fh.Poisson([1, 2])),
    fh.Multinomial(np.eye(2)),
    fh.NegativeBinomial([1, 2], [1, 1]),
    fh.Poisson([1, 2]),
    fh.Regression.initial(np.arange(20.0).reshape(10, 2) % 7, np.ones((10, 1)), None),
    fh.StudentT([0, 1], [1, 1], [3, 3]),
    fh.Tied(fh.Poisson([1]), [0, 0]),
    fh.VonMises([0, 1], [1, 1]),
    fh.ContinuousTime(JUMPS),
    fh.Logistic(np.zeros((2, 2, 2))),
    NegativeBinomialDurations(JUMPS, [2, 3], [1, 1]),
    PoissonDurations(JUMPS, [2, 3]),
    fh.SemiMarkov(JUMPS, [[0.5, 0.5]] * 2),
    fh.StayOrJump([1, 1], [0.5, 0.5]),
]


def public_names(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def words(text):
    return set(re.findall(r"\w+", text))


@pytest.mark.parametrize("base", [fh.Emission, fh.Transitions])
def test_a_protocol_is_small_and_wholly_documented(base):
    names = public_names(base)
    assert len(names) <= 20
    attributes = base.__doc__.partition("Attributes")[2].partition("Examples")[0]
    described = words(" ".join(re.findall(r"^ *([\w, ]+) : ", attributes, re.MULTILINE)))
    for name in names - described:
        method = getattr(base, name)
        assert inspect.isfunction(method) or inspect.ismethod(method), name
        assert "Returns" in method.__doc__ and ">>>" in method.__doc__, name
        parameters = method.__doc__.partition("Parameters")[2].partition("Returns")[0]
        assert inspect.signature(method).parameters.keys() - {"self"} <= words(parameters), name


@pytest.mark.parametrize("part", PARTS, ids=lambda part: type(part).__name__)
def test_a_built_in_part_adds_only_documented_names(part):
    base = fh.Emission if isinstance(part, fh.Emission) else fh.Transitions
    extras = public_names(part) - public_names(base) - {"n_states"}
    assert extras <= words(type(part).__doc__)


def test_every_built_in_part_is_tested():
    exported = [getattr(fh, name) for name in fh.__all__]
    kinds = {own for own in exported if inspect.isclass(own)} - {fh.Emission, fh.Transitions}
    kinds = {own for own in kinds if issubclass(own, fh.Emission | fh.Transitions)}
    assert kinds <= set(map(type, PARTS))


def test_what_a_family_says_of_its_columns_holds_inside_any_composite():
    shared = {"emission": fh.VonMises, "index": [0, 0]}
    parts = [(fh.Tied, 2, shared), (fh.Categorical, 1, {"symbols": "ab", "lags": 3})]
    requested = Requested(fh.Independent, {"parts": parts}, 3)
    assert requested.families() == [fh.VonMises, fh.VonMises, fh.Categorical]
    assert requested.alphabets() == (None, None, ("a", "b"))
    assert requested.most_lags() == 3


class Doubtful(fh.Poisson):
    def _fit_warnings(self, statistics, pseudocount, headers):
        yield "a doubt"


def test_a_composite_passes_on_the_warnings_of_its_children():
    emission = fh.Independent(fh.Poisson([2]), fh.Tied(Doubtful([2]), [0]))
    with pytest.warns(fh.FitWarning, match="a doubt"):
        fh.HMM([1], [[1]], emission).fit([[1, 2], [3, 1], [0, 4]])
