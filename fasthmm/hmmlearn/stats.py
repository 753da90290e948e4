"""The Gaussian density that subclasses of hmmlearn's estimators import."""

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers
from ..emissions import Gaussian
from .covariances import kind_of, nonsingular


def log_multivariate_normal_density(
    X: ArrayLike, means: ArrayLike, covars: ArrayLike, covariance_type: str = "diag"
) -> Array:
    """Compute the log-density of each row of X under each of K multivariate normals.

    Parameters
    ----------
    X : array_like of shape (n_samples, D)
        The observations.
    means : array_like of shape (K, D)
        The mean of each distribution.
    covars : array_like
        The covariances, with the shape (K, D) for "diag", (K,) for "spherical", (K, D, D) for
        "full" and (D, D) for "tied".
    covariance_type : {"diag", "spherical", "full", "tied"}, default "diag"
        The form of `covars`.

    Returns
    -------
    ndarray of shape (n_samples, K)
        The log-densities.

    Examples
    --------
    >>> log_multivariate_normal_density([[0.0]], [[0], [1]], [[1], [1]]).round(3).tolist()
    [[-0.919, -1.419]]
    """
    X, means = numbers("X", X), numbers("means", means)
    if covariance_type == "spherical":  # one variance for each Gaussian, or a row of them
        covars = np.broadcast_to(np.reshape(covars, (len(means), -1)), np.shape(means))
        covariance_type = "diag"
    covars = nonsingular(kind_of(covariance_type), covars)
    return Gaussian(means, covars, covariance_type).log_density(X)
