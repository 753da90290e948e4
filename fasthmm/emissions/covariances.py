"""The four kinds of covariance: their shapes, and the checks on what users pass."""

import numpy as np

from ..checks import Array, numbers, read_only, require

MATRICES = ("full", "tied")

_TINY = np.finfo(float).tiny


def covariance_shape(covariance: str, means: tuple[int, ...]) -> tuple[int, ...]:
    match covariance:
        case "diag":
            return means
        case "spherical":
            return means[:-1]
        case "full":
            return (*means, means[-1])
        case "tied":
            return (*means[:-2], means[-1], means[-1])
    raise ValueError(
        f'covariance must be "diag", "spherical", "full" or "tied", not {covariance!r}'
    )


def _shaped(value: object, covariance: str, means: tuple[int, ...]) -> Array:
    array, shape = numbers("covariances", value), covariance_shape(covariance, means)
    if array.shape != shape and not (means[-1] == 1 and array.shape == shape[:-1]):
        kinds = ("diag", "spherical", *MATRICES)
        fitting = [f'"{kind}"' for kind in kinds if covariance_shape(kind, means) == array.shape]
        raise ValueError(
            f'with means of shape {means} and covariance="{covariance}", covariances must have '
            f"the shape {shape}, not {array.shape}"
            + (f". Did you mean covariance={' or '.join(fitting)}?" if fitting else "")
        )
    return array.astype(np.float64, "C").reshape(shape)


def _symmetric(matrices: Array) -> Array:
    require("covariances", matrices, np.isfinite(matrices), "finite")
    mirrored = matrices.swapaxes(-1, -2)
    if not np.count_nonzero(matrices != mirrored):
        return matrices
    scales = np.sqrt(abs(matrices.diagonal(0, -1, -2)))
    is_near = abs(matrices - mirrored) <= 1e-5 * scales[..., None] * scales[..., None, :]
    require("covariances", matrices, is_near, "as its mirror image: the matrix must be symmetric")
    return 0.5 * matrices + 0.5 * mirrored


def roots(matrices: Array) -> Array:
    try:
        return np.linalg.cholesky(matrices).reshape(-1, *matrices.shape[-2:])
    except np.linalg.LinAlgError:
        pass
    for place in np.ndindex(matrices.shape[:-2]):
        try:
            np.linalg.cholesky(matrices[place])
        except np.linalg.LinAlgError:
            break
    raise ValueError(
        f"covariances{list(place) or ''} must be positive definite, but its least eigenvalue is "
        f"{np.linalg.eigvalsh(matrices[place])[0]:.3g}. Add a little to its diagonal"
    )


def checked(value: object, covariance: str, means: tuple[int, ...]) -> Array:
    """A read-only copy. Whether matrices are definite is for `roots` to find."""
    array = _shaped(value, covariance, means)
    if covariance in MATRICES:
        return read_only(_symmetric(array))
    is_valid = (array >= _TINY) & (array < np.inf)
    require("covariances", array, is_valid, "a variance: finite, and over 0")
    return read_only(array)
