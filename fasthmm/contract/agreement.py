"""Checks that a family's `gradient`, `marginals` and `sample` agree with its `log_density`."""

from __future__ import annotations

import numpy as np

from ..data.checks import Array, read_only
from ..data.reading import as_packed
from ..data.schema import Schema
from ..emissions import Emission
from ..emissions.base import exact_gradient
from ..parameters import Coordinates
from .subject import MOST_PROBES, Subject, expected_log_density, log_density_without

_DRAWS = 2000  # for each state, up to ten states


def check_gradient(subject: Subject, weights: Array) -> None:
    emission = subject.emission
    if not (subject.defines("gradient") and emission._is_declared):
        return
    gradients = subject.attempt(
        "gradient", exact_gradient, emission, subject.statistics(subject.x, weights)
    )
    shapes = {name: values.shape for name, values in emission._parameter_values().items()}
    if not isinstance(gradients, dict) or any(
        np.shape(own) != shapes.get(name) for name, own in gradients.items()
    ):
        subject.fail(f".gradient must return a dict of arrays with the shapes {shapes}")
    coordinates = Coordinates(emission)
    for name in [name for name in gradients if name in coordinates.spans]:
        places = np.arange(coordinates.size)[coordinates.spans[name].place]
        for place in subject.rng.permutation(places)[:MOST_PROBES]:
            moved, changes = _differences(subject, coordinates, place, name, weights)
            found, claimed = changes.sum(), np.sum(gradients[name] * moved)
            if not abs(found - claimed) <= 1e-3 * abs(changes).sum() + 1e-12 * weights.sum():
                subject.fail(
                    f".gradient[{name!r}] is {claimed / found:.4g} times the finite-difference "
                    "gradient of log_density. Return the derivative of (posteriors * "
                    "log_density(x)).sum() with respect to the untransformed parameter, or omit "
                    "this entry"
                )


def _differences(
    subject: Subject, coordinates: Coordinates[Emission], place: int, name: str, weights: Array
) -> tuple[Array, Array]:
    """Central differences over a short step in the free coordinate `place`.

    Returns the change in the parameter `name`, and in each weighted log-density.
    """
    vector, is_used = coordinates.encode(subject.emission), weights > 0
    shift = np.where(np.arange(len(vector)) == place, 1e-5 * (abs(vector[place]) or 1.0), 0.0)
    for _ in range(8):
        above, below = (coordinates.decode(vector + s, subject.emission) for s in (shift, -shift))
        changes = (
            subject.table(above, subject.x)[is_used] - subject.table(below, subject.x)[is_used]
        )
        if abs(changes).max() < 1e-3:
            break
        shift /= 30
    moved = above._parameter_values()[name] - below._parameter_values()[name]
    return moved, changes * weights[is_used]


def check_marginals(subject: Subject, weights: Array) -> None:
    """Check `marginals` against the density of each column.

    A density may omit a term with no parameter in it, so the ratio of the two need only be
    equal for all states and parameter values.
    """
    if not subject.defines("marginals") or subject.emission.takes_symbols:
        return
    emissions = [subject.emission]
    if subject.can_be_fitted:
        emissions.append(subject.refitted(subject.emission, subject.x, weights))
    d = subject.emission.n_features
    masses = np.concatenate([_log_masses(subject, own) for own in emissions], 1)
    for column in range(d):
        tables = [log_density_without(own, subject.x, np.arange(d) != column) for own in emissions]
        if not (known := [table for table in tables if table is not None]):
            continue
        ratios = masses[..., column] - np.hstack(known)
        if (np.fmax.reduce(ratios, 1) - np.fmin.reduce(ratios, 1) > 0.01).any():
            subject.fail(
                f".marginals disagrees with log_density in column {column}. Check the arguments of "
                "the distribution, for example whether it expects a scale instead of a rate or a "
                "variance. Also check that log_density includes every term that depends on a "
                "parameter"
            )


def _log_masses(subject: Subject, emission: Emission) -> Array:
    """Return the log-probability of each value, or of a short interval around it, (T, K, D).

    The result is NaN where the difference of the cdf has too few significant digits. It is also NaN
    where the density jumps within the interval, as it does at an edge of the support.
    """
    observed = subject.x[:, None, : emission.n_features]
    shape = len(subject.x), emission.n_states, emission.n_features
    marginals = subject.attempt("marginals", emission.marginals, subject.x)

    def between(low: Array, high: Array) -> Array:
        return np.broadcast_to(marginals.cdf(high) - marginals.cdf_below(low), shape)

    what = f"marginals must give an fh.Marginals whose parameters broadcast to {shape}, but it"
    atoms = subject.attempt(what, between, observed, observed)
    widths = 1e-6 * np.fmin(abs(observed), np.nanstd(observed, 0))
    below, above = between(observed - widths, observed), between(observed, observed + widths)
    intervals = np.where(np.isclose(below, above, 0.005, 0), below + above, np.nan)
    masses = np.where((atoms > 1e-12).any(1, keepdims=True), atoms, intervals)
    return np.where(masses > 1e-10, np.log(masses), np.nan)


def check_sample(subject: Subject) -> None:
    """Check `sample` against the density, by a likelihood-ratio test.

    Parameters fitted to the draws must not have a much higher likelihood than the true parameters.
    """
    from scipy.stats import chi2

    emission, k = subject.emission, subject.emission.n_states
    states = read_only(np.arange(_DRAWS * min(k, 10)) % k)
    x = subject.x[subject.rng.integers(len(subject.x), size=len(states))]
    x[:, : emission.n_features] = _draws(subject, states, x)
    if not np.array_equal(_draws(subject, states, x), x[:, : emission.n_features]):
        subject.fail(
            ".sample gives different draws for the same seed. Use only its argument `rng` to draw "
            "random numbers"
        )
    weights = np.eye(k)[states]
    value = expected_log_density(subject.table(emission, x), weights)
    if not np.isfinite(value):
        subject.fail(
            ".sample draws values that are impossible according to log_density. Correct one of "
            "the two methods"
        )
    if not subject.can_be_fitted:
        return
    for _ in range(3):
        emission = subject.refitted(emission, x, weights)
    gain = expected_log_density(subject.table(emission, x), weights) - value
    if gain > chi2.isf(1e-6, max(emission.n_parameters, 1)):  # Twice the gain is chi-squared.
        subject.fail(
            ".sample disagrees with log_density: refitting the parameters to its draws increases "
            f"the log-likelihood by {gain:.0f}. Check the arguments of the random generator, for "
            "example whether it expects a scale instead of a rate or a variance. Also check that "
            "log_density includes every term that depends on a parameter"
        )


def _draws(subject: Subject, states: Array, x: Array) -> Array:
    emission, d = subject.emission, subject.emission.n_features
    predictors = [x[:, d:]] if emission.n_lags or emission.n_regressors else []
    drawn = subject.attempt(
        "sample", emission.sample, states, np.random.default_rng(1), *predictors
    )
    if np.shape(drawn) != (len(states), d) and (d > 1 or np.shape(drawn) != states.shape):
        subject.fail(
            f".sample must return a row for each of the states, in the shape {len(states), d}, "
            f"not {np.shape(drawn)}. Index the parameters by `states`"
        )
    return as_packed(drawn, None, Schema(d, alphabets=emission.alphabets)).as_floats()
