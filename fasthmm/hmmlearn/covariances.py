"""Covariances in each type's compact shape, and defaults that do not depend on units."""

from typing import Any

import numpy as np

from ..data.checks import Array
from ..emissions.covariances import KINDS, CovarianceKind, cholesky_factors
from ..emissions.floor import are_definite

COVARIANCE_TYPES = frozenset(KINDS)
DIAG, SPHERICAL, FULL, TIED = (KINDS[name] for name in ("diag", "spherical", "full", "tied"))
"""The kinds by name, for the cases in which hmmlearn's shapes or priors differ by kind."""

MIN_COVAR, COVARS_PRIOR = 1e-3, 1e-2
"""hmmlearn's defaults.

They are scaled down for data of small variance, even if the user passes these values explicitly.
"""

Default = float  # older pickles name this as the type of the two defaults

_SMALL = 1e-2  # the defaults are scaled down for a feature whose variance is under this
_RIDGE = 1e-10  # keeps the matrix of collinear columns positive definite
_SINGULAR_RIDGE = 1e-7  # what hmmlearn adds to a singular matrix before it scores with it


def is_default(value: Any, default: float) -> bool:
    return isinstance(value, (float, np.floating)) and bool(value == type(value)(default))


def kind_of(name: object) -> CovarianceKind:
    if not isinstance(name, str) or name not in KINDS:
        raise ValueError(f"covariance_type must be one of {sorted(KINDS)}, not {name!r}")
    return KINDS[name]


def covariance_axes(kind: CovarianceKind, *mixture_axis: str) -> str:
    """Return the names of the axes of the compact shape, for an error message."""
    return ", ".join(kind.shape(("n_components", *mixture_axis, "n_features")))


def require_positive(kind: CovarianceKind, covars: Array, name: str = "covars_") -> None:
    """Raise unless the covariances are positive definite. The shape of the means is not needed."""
    if not kind.is_matrix:
        DIAG.checked(covars, covars.shape, name)
    elif covars.ndim < 2 or covars.shape[-1] != covars.shape[-2]:
        raise ValueError(f"{kind.name!r} {name} must be square, not of shape {covars.shape}")
    else:
        cholesky_factors(FULL.checked(covars, covars.shape[:-1], name), name)


def nonsingular(kind: CovarianceKind, covars: Any) -> Array:
    """Return a copy in which singular covariances are made just positive definite.

    hmmlearn's fits can produce singular covariances.
    """
    covars = np.array(covars, np.float64)
    if not kind.is_matrix:
        return np.where(covars == 0, np.finfo(float).tiny, covars)
    if not are_definite(covars):
        for matrix in covars.reshape(-1, *covars.shape[-2:]):
            if not are_definite(matrix):
                matrix += _SINGULAR_RIDGE * np.eye(len(matrix))
    return covars


def pooled(kind: CovarianceKind, values: Array) -> Array:
    """Sum `values`, which is shaped like the means, over the entries that share a covariance."""
    return kind.shared(values, values)[1]


def default_scales(means: Array, variances: Array) -> Array:
    """Return the factor for each default variance: 1, or the feature's variance if it is small."""
    varies = variances > (1e-14 * means) ** 2
    scales = np.where(variances < _SMALL, variances, 1.0)
    return np.where(varies, scales, scales[varies].max() if varies.any() else 1.0)


def starting_covars(
    X: Array, kind: CovarianceKind, means_shape: tuple[int, ...], min_covar: float
) -> Array:
    """Return the data's covariance for every state, with `min_covar` added to its diagonal."""
    features = np.array(X.T, np.float64, order="C")
    features -= (origin := features[:, :1].copy())  # so that a constant becomes exactly 0
    features -= features.mean(1, keepdims=True)
    matrix = features @ features.T / max(len(X) - 1, 1)
    variances = matrix.diagonal().copy()
    scales = default_scales(origin[:, 0], variances)
    matrix += min_covar * (
        np.diag(scales) if is_default(min_covar, MIN_COVAR) else np.eye(len(scales))
    )
    ridge = _RIDGE * np.maximum(variances, scales)
    if np.linalg.eigvalsh(matrix / np.outer(ridge**0.5, ridge**0.5))[0] < 1:
        matrix += np.diag(ridge)
    one = matrix if kind.is_matrix else matrix.mean() if kind is SPHERICAL else matrix.diagonal()
    return floored(kind, np.broadcast_to(one, kind.shape(means_shape)).copy(), min_covar)


def floored(kind: CovarianceKind, covars: Array, min_covar: float) -> Array:
    """Increase any variance below `min_covar` to that value, unless `min_covar` is the default."""
    if is_default(min_covar, MIN_COVAR):
        return covars
    if (kind.variances(covars) >= min_covar).all():
        return covars
    raised = np.maximum(covars, min_covar)
    return np.where(np.eye(covars.shape[-1]), raised, covars) if kind.is_matrix else raised
