"""GaussianHMM's `covars_`, which is read as full matrices but stored in a compact shape."""

from typing import Any

import numpy as np

from ..data.checks import Array, numbers
from ..emissions.covariances import CovarianceKind
from .covariances import FULL, SPHERICAL, TIED, require_positive
from .utils import fill_covars


def whole_matrices(model: Any) -> Array:
    """Return the value of `covars_`. The array is cached, so that in-place edits take effect.

    An edit is not checked until the model is used, since a later edit may complete it.
    """
    if (edited := edited_matrices(model)) is not None:
        return edited
    covars, kind = model._covars_, model._fh_kind
    if kind is FULL or np.ndim(covars) == 3:
        return covars
    d = np.shape(model.means_)[-1] if hasattr(model, "means_") else 0
    if kind is SPHERICAL and not d:
        d = getattr(model, "n_features", None) or np.size(covars[0])
    fresh = fill_covars(covars, kind.name, model.n_components, d)
    shown, _ = vars(model).get("_fh_shown_cache", (fresh, None))
    shown = shown if shown.shape == fresh.shape else fresh
    shown[:] = fresh
    model._fh_shown_cache = shown, shown.tobytes()
    return shown


def edited_matrices(model: Any) -> Array | None:
    """Return the array of `covars_` if it has an in-place edit that has not been applied."""
    last = vars(model).get("_fh_shown_cache")
    return last[0] if last and last[1] != last[0].tobytes() else None


class Compact:
    """The descriptor of `_covars_`. Reading it first applies any in-place edits of `covars_`."""

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        own = vars(model)
        if "_covars_" not in own:
            raise AttributeError("covars_ is not set yet. Call fit, or assign a value to it")
        if (edited := edited_matrices(model)) is not None:
            own["_covars_"] = compacted(model._fh_kind, edited)
            own["_fh_shown_cache"] = edited, edited.tobytes()
        return own["_covars_"]

    def __set__(self, model: Any, value: Any) -> None:
        vars(model).pop("_fh_shown_cache", None)
        vars(model)["_covars_"] = value


def compacted(kind: CovarianceKind, value: Any) -> Array:
    """Check covariances, given in compact shape or as full matrices, and return a compact copy."""
    covars = np.array(numbers("covars_", value), np.float64)
    if kind is TIED and covars.ndim == 3 and len(covars):
        if (covars != covars[0]).any():
            raise ValueError("'tied' covars_ must be the same matrix for every state")
        covars = covars[0]
    elif not kind.is_matrix and covars.ndim > 2:
        variances = covars.diagonal(0, -2, -1)
        if covars.shape[-1] != covars.shape[-2] or np.count_nonzero(covars) > variances.size:
            raise ValueError(f"{kind.name!r} covars_ must be variances, or diagonal matrices")
        covars = variances.reshape(len(covars), -1).copy()
    axes = kind.shape(("n_components", "n_features"))
    if covars.ndim != len(axes) and not (kind is SPHERICAL and covars.ndim == 2):
        expected = f"{kind.name!r} covars_ must have shape ({', '.join(axes)})"
        raise ValueError(f"{expected}, not {covars.shape}")
    require_positive(kind, covars)
    if kind is SPHERICAL and covars.ndim == 2 and (covars != covars[:, :1]).any():
        raise ValueError("'spherical' covars_ must have one variance for each state")
    return covars
