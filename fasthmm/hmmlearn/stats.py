"""The Gaussian density that subclasses of hmmlearn's estimators import."""

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers
from ..emissions import Gaussian
from .covariances import kind_of, nonsingular


def log_multivariate_normal_density(
    X: ArrayLike, means: ArrayLike, covars: ArrayLike, covariance_type: str = "diag"
) -> Array:
    """The log density of each row of X under each Gaussian.

    Parameters
    ----------
    X : (n_samples, D)
    means : (K, D)
    covars, covariance_type : as for `fill_covars`

    Returns
    -------
    (n_samples, K).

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
