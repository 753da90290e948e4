"""A small fit for every family, kind of transitions and option.

`python -m tests.fitting.problems > tests/fitting/histories.json` records their histories.
"""

import json
import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse

import fasthmm as fh

START = [0.5, 0.3, 0.2]
STICKY = np.array([[0.9, 0.06, 0.04], [0.1, 0.85, 0.05], [0.05, 0.15, 0.8]])
LOOSE = 0.7 * np.eye(3) + 0.1
MEANS = np.array([[0.0, 1], [2, -1], [4, 2]])
ONES = np.ones((3, 2))
CORRELATED = np.array([[1, 0.4], [0.4, 1.5]])
PROBS = np.array([[0.7, 0.1, 0.1, 0.1], [0.1, 0.6, 0.2, 0.1], [0.05, 0.15, 0.2, 0.6]])
LENGTHS = [150, 90, 160]

COVARIANCES = {
    "diag": ONES,
    "spherical": np.ones(3),
    "full": np.array([CORRELATED] * 3),
    "tied": CORRELATED,
}


def mixture(kind, blur):
    shapes = {"diag": (3, 2, 2), "spherical": (3, 2), "full": (3, 2, 2, 2), "tied": (3, 2, 2)}
    own = CORRELATED if kind in ("full", "tied") else 1.0
    means = 2 * MEANS[:, None] + np.array([[-1.5], [1.5]]) + blur
    return fh.GaussianMixture(
        ONES / 2, means, np.broadcast_to(own, shapes[kind]) * (1 + blur), kind
    )


def regression(kind, blur):
    slopes = np.broadcast_to([[0.3, 0, 1], [0, -0.2, 0.5]], (3, 2, 3)) * (1 - blur)
    coefficients = np.concatenate([MEANS[..., None] + blur, slopes], axis=2)
    return fh.Regression(coefficients, COVARIANCES[kind] * (1 + blur), kind, lags=1)


def blurred(probs, blur):
    return (1 - blur) * probs + blur / probs.shape[-1]


class Exponential(fh.Emission):
    parameters = {"means": fh.Parameter("K", "positive")}

    def log_density(self, x):
        return -x / self.means - np.log(self.means)

    def sample(self, states, rng):
        return rng.exponential(self.means[states])


FAMILIES = {
    "Categorical": lambda blur: fh.Categorical(blurred(PROBS, blur)),
    "Categorical with a lag": lambda blur: fh.Categorical(
        blurred(np.stack([np.roll(PROBS, n, 1) for n in range(4)], axis=1), blur)
    ),
    "Multinomial": lambda blur: fh.Multinomial(blurred(PROBS, blur)),
    "Bernoulli": lambda blur: fh.Bernoulli(blurred(PROBS, blur)),
    "Poisson": lambda blur: fh.Poisson(MEANS**2 + 1 + blur),
    "NegativeBinomial": lambda blur: fh.NegativeBinomial(3 * MEANS**2 + 1 + blur, 4 * ONES + blur),
    "Gamma": lambda blur: fh.Gamma(MEANS**2 + 1 + blur, ONES + blur),
    "Gamma with zeros": lambda blur: fh.Gamma(MEANS**2 + 1 + blur, ONES, 0.1 * (ONES + blur)),
    "VonMises": lambda blur: fh.VonMises(MEANS - 1 + blur, 3 * ONES - blur),
    "StudentT": lambda blur: fh.StudentT(2 * MEANS + blur, ONES + blur, 4 * ONES + blur),
    "Independent": lambda blur: fh.Independent(
        fh.Gaussian(MEANS + blur, ONES), fh.Categorical(blurred(PROBS, blur))
    ),
    "Tied": lambda blur: fh.Tied(fh.Gaussian(MEANS[:2] + blur, ONES[:2]), [0, 1, 0]),
    "a user's family": lambda blur: Exponential(np.array([1, 8, 50]) + blur),
}
for name, covariances in COVARIANCES.items():
    FAMILIES[f"Gaussian, {name}"] = lambda blur, name=name, own=covariances: fh.Gaussian(
        MEANS + blur, own * (1 + blur), name
    )
    FAMILIES[f"GaussianMixture, {name}"] = lambda blur, name=name: mixture(name, blur)
    FAMILIES[f"Regression, {name}"] = lambda blur, name=name: regression(name, blur)

RING = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1]])
JUMPS = (1 - np.eye(3)) / 2
DURATIONS = np.array([[0.1, 0.2, 0.3, 0.2, 0.1]] * 3)


def restricted(matrix, allowed):
    return matrix * allowed / (matrix * allowed).sum(1, keepdims=True)


def logistic(matrix, slope):
    return fh.Logistic(np.dstack([np.log(matrix), slope * (1 - np.eye(3))]))


CHAINS = {
    "stationary start": lambda matrix: {"start": "stationary", "transitions": matrix},
    "written zeros": lambda matrix: {"start": [1, 0, 0], "transitions": restricted(matrix, RING)},
    "end": lambda matrix: {"transitions": 0.99 * matrix, "end": [0.01] * 3},
    "sparse": lambda matrix: {"transitions": sparse.csr_array(restricted(matrix, RING))},
    "Logistic": lambda matrix: {"transitions": logistic(matrix, matrix[0, 0] - 0.5)},
    "StayOrJump": lambda matrix: {"transitions": fh.StayOrJump(1 - matrix.diagonal(), START)},
    "SemiMarkov": lambda matrix: {"transitions": fh.SemiMarkov(JUMPS, DURATIONS * matrix[0, 0])},
}


class Problem(NamedTuple):
    model: fh.HMM
    x: fh.Sequences
    options: dict


def problem(family="Gaussian, diag", chain=None, missing=0.0, labelled=0.0, **options):
    def model(matrix, blur):
        arguments = {"start": START, "transitions": matrix} | (chain(matrix) if chain else {})
        return fh.HMM(emission=FAMILIES[family](blur), **arguments)

    rng, truth, inputs = np.random.default_rng(0), model(STICKY, 0.0), {}
    if truth.emission.n_regressors:
        inputs["regressors"] = rng.normal(size=sum(LENGTHS))
    if getattr(truth.transitions, "n_covariates", 0):
        inputs["covariates"] = rng.uniform(0.2, 2, sum(LENGTHS))
    by_sequence = {name: np.split(own, np.cumsum(LENGTHS)[:-1]) for name, own in inputs.items()}
    x, states = map(np.concatenate, truth.sample(LENGTHS, seed=1, **by_sequence))
    if missing:
        x = np.where(rng.random(x.shape) < missing, np.nan, x)
    if labelled:
        options["labels"] = np.where(rng.random(len(states)) < labelled, states, -1)
    return Problem(model(LOOSE, 0.3), fh.Sequences(x, LENGTHS, **inputs), options)


WITH_MISSING = "Gaussian, diag", "Gaussian, full", "Gaussian, tied", "Regression, full", "Poisson"
WITH_PSEUDOCOUNT = "Categorical", "Bernoulli", "Independent"
FROZEN = [
    ("Gaussian, diag", "means"),
    ("Gaussian, full", "covariances"),
    ("Gaussian, tied", "means"),
    ("GaussianMixture, diag", "weights"),
    ("Regression, diag", "coefficients"),
    ("Gamma", "sds"),
    ("Gamma", "means"),
    ("VonMises", "means"),
    ("StudentT", "dofs"),
    ("StudentT", "scales"),
    ("NegativeBinomial", "sizes"),
    ("NegativeBinomial", "means"),
    ("Poisson", "start"),
    ("Poisson", "transitions"),
    ("Poisson", "emission"),
]
PROBLEMS = {
    **{name: {"family": name} for name in FAMILIES},
    **{name: {"chain": chain} for name, chain in CHAINS.items()},
    **{f"{name}, missing values": {"family": name, "missing": 0.1} for name in WITH_MISSING},
    **{f"{name}, pseudocount": {"family": name, "pseudocount": 0.5} for name in WITH_PSEUDOCOUNT},
    **{f"{name}, frozen {own}": {"family": name, "frozen": own} for name, own in FROZEN},
    "end, pseudocount": {"chain": CHAINS["end"], "pseudocount": 0.5},
    "end, frozen": {"chain": CHAINS["end"], "frozen": "end"},
    "stationary start, pseudocount": {"chain": CHAINS["stationary start"], "pseudocount": 0.5},
    "weights": {"weights": [0.5, 3, 0]},
    "some labels": {"labelled": 0.1},
    "all labels": {"labelled": 1.0},
    "all labels, of a mixture": {"family": "GaussianMixture, diag", "labelled": 1.0},
}


def histories(name):
    """Of ten iterations of plain EM, and of an accelerated fit until it converges."""
    model, x, options = problem(**PROBLEMS[name])
    with warnings.catch_warnings(action="ignore", category=fh.FitWarning):
        plain, accelerated = model.fit(x, tol=None, max_iter=10, **options), model.fit(x, **options)
    return {"plain": plain.history.tolist(), "accelerated": accelerated.history.tolist()}


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(histories(name))}" for name in PROBLEMS)
    print("{\n" + ",\n".join(lines) + "\n}")
