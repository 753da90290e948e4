"""hmmlearn's small array helpers."""

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array
from .covariances import SPHERICAL, TIED, kind_of

__all__ = ["fill_covars", "log_normalize", "normalize"]


def normalize(a: Array, axis: int | None = None) -> None:
    """Scale an array in place so that it sums to 1.

    Parameters
    ----------
    a : ndarray of float
        The array to modify. A slice that sums to 0 is left unchanged.
    axis : int, optional
        The axis along which the entries must sum to 1. By default, the whole array sums to 1.

    Examples
    --------
    >>> a = np.array([1.0, 3.0])
    >>> normalize(a)
    >>> a.tolist()
    [0.25, 0.75]
    """
    totals = a.sum(axis, keepdims=True)
    a /= np.where(totals == 0, 1, totals)


def log_normalize(a: Array, axis: int | None = None) -> None:
    """Shift an array of logarithms in place so that exp(a) sums to 1.

    Parameters
    ----------
    a : ndarray of float
        The array to modify. A slice whose entries are all -inf is left unchanged, unless `axis` is
        given and has length 1, in which case every entry becomes 0.
    axis : int, optional
        The axis along which exp(a) must sum to 1. By default, the whole of exp(a) sums to 1.

    Examples
    --------
    >>> a = np.log([1.0, 3.0])
    >>> log_normalize(a)
    >>> np.exp(a).round(3).tolist()
    [0.25, 0.75]
    """
    peaks = a.max(axis, keepdims=True)
    a -= np.where(peaks > -np.inf, peaks, 0)
    with np.errstate(under="ignore"):
        totals = np.exp(a).sum(axis, keepdims=True)
    # The largest entry adds exactly 1, so `maximum` changes only a total of 0.
    a -= np.log(np.maximum(totals, 1))
    if axis is not None and peaks.shape == a.shape:
        a[...] = 0  # a single entry has probability 1, whatever its weight


def fill_covars(
    covars: ArrayLike, covariance_type: str = "full", n_components: int = 1, n_features: int = 1
) -> Array:
    """Expand covariances from their compact form to a full matrix for each component.

    Parameters
    ----------
    covars : array_like
        The covariances, with the shape (K, D, D) for "full", (K, D) for "diag", (K,) for
        "spherical" and (D, D) for "tied".
    covariance_type : {"full", "diag", "spherical", "tied"}, default "full"
        The form of `covars`.
    n_components : int, default 1
        The number K of components. It is used only for "tied".
    n_features : int, default 1
        The number D of features. It is used only for "spherical".

    Returns
    -------
    ndarray of shape (K, D, D)
        The covariance matrices.

    Examples
    --------
    >>> fill_covars([[1, 2]], "diag").tolist()
    [[[1, 0], [0, 2]]]
    """
    kind, covars = kind_of(covariance_type), np.asarray(covars)
    if kind is TIED:
        return np.repeat(covars[None], n_components, axis=0)
    if kind is SPHERICAL:  # one variance for each component, or a row of them
        return covars.reshape(len(covars), -1, 1) * np.eye(n_features)
    return kind.matrices(covars, covars.shape[:2]).astype(covars.dtype, copy=False)
