"""The starting values of `GLM`, and its warning about separation."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..data.checks import Array, count
from ..data.factors import indicator_names
from ..data.schema import Headers
from .base import blended
from .contexts import symbol_rules
from .glm_distributions import DISTRIBUTIONS, distribution_named

if TYPE_CHECKING:
    from .glm import GLM

G = TypeVar("G", bound="GLM")

_MOST_CLASSES = 200
_POOLED_STEPS = 8  # the most Newton steps for the one-state GLM of all the data


def starting_glm(
    family: type[G],
    x: Array,
    width: int,
    posteriors: Array,
    distribution: Any = None,
    n_classes: Any = None,
) -> G:
    """Fit one GLM to all the data, and then take one Newton step for each state.

    `family` is `GLM` or a subclass. `x` has `width` columns of outcomes, and then the regressors.
    """
    if distribution is None:
        raise TypeError(f"fh.GLM needs distribution=, which must be one of {list(DISTRIBUTIONS)}")
    support = distribution_named(distribution).support
    if distribution == "categorical":
        intercepts = np.zeros(_n_classes(x[:, :width], n_classes))
        x = _without_invalid(x, width, symbol_rules(len(intercepts)))
    elif n_classes is not None:
        raise ValueError(f"the distribution {distribution!r} has no classes, so omit n_classes")
    else:
        x = _without_invalid(x, width, support)
        means = np.nansum(x[:, :width], 0) / np.maximum((~np.isnan(x[:, :width])).sum(0), 1)
        intercepts = np.log(np.where((means > 0) & (distribution != "bernoulli"), means, 1.0))
    coefficients = np.zeros((1, len(intercepts), 1 + x.shape[1] - width))
    coefficients[0, :, 0] = intercepts
    pooled = family._built_in_class(coefficients, distribution)
    pooled = _after_newton_steps(pooled, x, np.ones((len(x), 1)), _POOLED_STEPS)
    k = posteriors.shape[1]
    values = {name: own.repeat(k, 0) for name, own in pooled._parameter_values().items()}
    guess = family._from_arguments(values | {"distribution": distribution})
    return _after_newton_steps(guess, x, blended(posteriors), int(np.ptp(posteriors, 1).any()))


def _without_invalid(x: Array, width: int, support: dict[str, Any]) -> Array:
    """Return a copy of `x` with NaN for invalid outcomes, and for rows that cannot be scored.

    The first E-step reports invalid values, because it knows their positions in the user's data.
    """
    values = x[:, :width]
    is_valid = (values >= support["low"]) & (values <= support["high"])
    is_valid &= np.isfinite(x[:, width:]).all(1, keepdims=True)
    is_valid &= (values == np.floor(values)) | (not support.get("whole"))
    x = np.where(is_valid.any(1, keepdims=True), x, np.nan)
    x[:, :width][~is_valid] = np.nan
    return x


def _n_classes(values: Array, given: int | None) -> int:
    if values.shape[1] != 1:
        raise ValueError(
            f"a categorical GLM takes one column of classes, but x has {values.shape[1]}. For "
            "several columns, pass fh.fit a list of families with one fh.GLM for each column"
        )
    if given is not None:
        if (n_classes := count("n_classes", given, 2)) > _MOST_CLASSES:
            raise ValueError(
                f"n_classes is {n_classes}, but a GLM supports at most {_MOST_CLASSES} classes. "
                "Merge the rare classes"
            )
        return n_classes
    largest = np.fmax.reduce(values[:, 0], initial=1)
    if not largest + 1 <= _MOST_CLASSES:
        raise ValueError(
            f"x has classes up to {largest:.0f}, but a GLM supports at most {_MOST_CLASSES} "
            "classes. Number them consecutively from 0. For one array with no missing values, "
            "np.unique(x, return_inverse=True)[1] does this"
        )
    return int(largest + 1)


def _after_newton_steps(emission: G, x: Array, weights: Array, n_steps: int) -> G:
    """Take at most `n_steps` Newton steps, each shortened until it improves the objective."""
    best, value = emission, np.vdot(weights, emission.log_density(x)) if n_steps else 0.0
    for _ in range(n_steps):
        other = best.update(best.statistics(x, weights))
        for _ in range(10):
            if (reached := np.vdot(weights, other.log_density(x))) >= value:
                break
            shorter = best.coefficients + (other.coefficients - best.coefficients) / 4
            other = other._with_values({"coefficients": shorter})
        if not reached > value + 1e-3:
            break
        best, value = other, reached
    return best


def separation_warnings(diverges: Array, headers: Headers, has_classes: bool) -> Iterator[str]:
    """Yield a warning for each state that has coefficients with no finite estimate.

    `diverges` has the shape of the coefficients, and marks those entries.
    """
    _, n_outcomes, n_terms = diverges.shape
    names = indicator_names(headers.regressors, headers.regressor_levels, n_terms - 1, "regressor")
    outcomes = range(n_outcomes) if has_classes or not headers.columns else headers.columns
    for state in np.flatnonzero(diverges.any((1, 2))):
        listed = ", ".join(compress(names, diverges[state, :, 1:].sum(0)))
        place = f"coefficients of {listed}" if listed else "intercept"
        if n_outcomes > 1:
            which = ", ".join(map(repr, compress(outcomes, diverges[state].sum(1))))
            place += f" for {'class' if has_classes else 'column'} {which}"
        yield (
            f"there is separation in state {state}, in the {place}: the state predicts some "
            "outcomes perfectly, or has no data that determines these coefficients. They have no "
            "finite maximum-likelihood estimate, so their magnitudes are arbitrary. Pass "
            'prior_sds={"coefficients": 2.5} to keep them finite, or use fewer regressors or states'
            + (". If a class never occurs, renumber the classes from 0" if has_classes else "")
        )
