"""The four kinds of covariance, with their shapes, checks, variance floors and sampling.

A kind contains no data. The argument `shape` is always the shape of the means, which is (K, D), or
(K, C, D) in a mixture.
"""

from abc import ABC, abstractmethod
from functools import lru_cache
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from ..data.checks import Array, numbers, read_only, require
from ..kernels.families.correlated import ASYMMETRY
from ..kernels.families.estimation import NO_DATA
from ..kernels.families.moments import COLLINEAR
from ..parameters import Parameter
from . import floor
from .floor import FloorResult, SpreadEstimate

Shape = tuple[Any, ...]

TINY = np.finfo(float).tiny


class MomentsLike(Protocol):
    """The part of `moments.Moments` that the floor reads. That module imports this one."""

    @property
    def counts(self) -> Array: ...
    @property
    def means(self) -> Array: ...
    @property
    def scatter(self) -> Any: ...
    @property
    def guessed(self) -> Any: ...
    def pooled(self) -> "MomentsLike": ...


class CovarianceKind(ABC):
    """The interface of a kind of covariance."""

    name: str
    is_matrix: bool

    @abstractmethod
    def shape(self, shape: Shape) -> Shape:
        """Return the shape of the covariances."""

    @abstractmethod
    def shared(self, scatter: Array, counts: Array) -> tuple[Array, Array]:
        """Pool the scatter and counts for each covariance, in shapes that broadcast to it."""

    @abstractmethod
    def scatter_shape(self, shape: Shape) -> Shape:
        """Return the shape of `Moments.scatter`."""

    @abstractmethod
    def products(self, a: Array, b: Array) -> Array:
        """Return the products of `a` and `b` that form a scatter. Both have the means' shape."""

    @abstractmethod
    def variances(self, covariances: Array) -> Array:
        """Return each feature's variance, in a shape that broadcasts to that of the means."""

    @abstractmethod
    def matrices(self, covariances: Array, shape: Shape) -> Array:
        """Return a full covariance matrix for each mean."""

    @abstractmethod
    def scatter_of(self, matrices: Array) -> Array:
        """Reduce a full matrix for each mean to the shape of `Moments.scatter`."""

    @abstractmethod
    def from_variances(self, variances: Array, is_constant: Array, shape: Shape) -> Array:
        """Return identical covariances for all means, given a variance for each feature."""

    @abstractmethod
    def for_start(self, covariances: Array, typical: Array, is_constant: Array) -> Array:
        """Adjust starting values so that a constant column has one variance in all states."""

    @abstractmethod
    def _checked_values(self, name: str, array: Array) -> Array:
        """Check the range of the values, in an array whose shape has already been checked."""

    @abstractmethod
    def floored(
        self, new: Array, before: Array, counts: Array, moments: MomentsLike
    ) -> FloorResult:
        """Apply the floor to maximum-likelihood covariances. `counts` comes from `shared`."""

    @abstractmethod
    def noise(
        self, covariances: Array, shape: Shape, rows: Array, rng: np.random.Generator
    ) -> Array:
        """Draw zero-mean noise from each of the Gaussians whose flat indices are `rows`."""

    def n_collinear(self, moments: MomentsLike) -> int:
        """Count the collinear columns in the whole data. Only the matrix kinds detect them."""
        return 0

    def checked(self, value: object, shape: Shape, name: str = "covariances") -> Array:
        """Return a checked, read-only copy. `cholesky_factors` checks positive definiteness."""
        array, wanted = numbers(name, value), self.shape(shape)
        omits_features = shape[-1] == wanted[-1] == 1 and array.shape == wanted[:-1]
        if array.shape != wanted and not omits_features:
            fitting = [f'"{own.name}"' for own in KINDS.values() if own.shape(shape) == array.shape]
            raise ValueError(
                f'with means of shape {shape} and covariance="{self.name}", {name} must have '
                f"the shape {wanted}, not {array.shape}"
                + (f". Did you mean covariance={' or '.join(fitting)}?" if fitting else "")
            )
        return read_only(self._checked_values(name, array.astype(np.float64, "C").reshape(wanted)))


class _Variances(CovarianceKind):
    """Diagonal covariances, which are stored as variances."""

    is_matrix = False

    def scatter_shape(self, shape: Shape) -> Shape:
        return shape

    def products(self, a: Array, b: Array) -> Array:
        return a * b

    def matrices(self, covariances: Array, shape: Shape) -> Array:
        return self.variances(covariances)[..., None] * np.eye(shape[-1])

    def scatter_of(self, matrices: Array) -> Array:
        return matrices.diagonal(0, -1, -2)

    def _checked_values(self, name: str, array: Array) -> Array:
        require(
            name, array, (array >= TINY) & (array < np.inf), "a variance, finite and greater than 0"
        )
        return array

    def floored(
        self, new: Array, before: Array, counts: Array, moments: MomentsLike
    ) -> FloorResult:
        imputed = None
        if isinstance(moments.guessed, np.ndarray) and moments.guessed.any():
            imputed = self.shared(moments.guessed, moments.counts)[0] / np.maximum(counts, NO_DATA)
        floor.require_finite(new)
        n = moments.means[..., 0].size
        flat = new.reshape(n, -1), before.reshape(n, -1), counts.reshape(n, -1)
        imputed = None if imputed is None else imputed.reshape(n, -1)
        held = floor.bound_variances(SpreadEstimate(*flat, *_members_of(moments, n)), imputed)
        return held._replace(values=held.values.reshape(before.shape))

    def noise(
        self, covariances: Array, shape: Shape, rows: Array, rng: np.random.Generator
    ) -> Array:
        scales = np.sqrt(self.variances(covariances))
        x = rng.standard_normal((len(rows), shape[-1]))
        x *= scales.reshape(-1, scales.shape[-1]).take(rows, 0)
        return x


class Diag(_Variances):
    """A variance for each feature."""

    name = "diag"

    def shape(self, shape: Shape) -> Shape:
        return shape

    def shared(self, scatter: Array, counts: Array) -> tuple[Array, Array]:
        return scatter, counts

    def variances(self, covariances: Array) -> Array:
        return covariances

    def from_variances(self, variances: Array, is_constant: Array, shape: Shape) -> Array:
        return np.broadcast_to(variances, shape)

    def for_start(self, covariances: Array, typical: Array, is_constant: Array) -> Array:
        return np.where(is_constant & (covariances <= typical * 1.001), typical, covariances)


class Spherical(_Variances):
    """One variance for all features."""

    name = "spherical"

    def shape(self, shape: Shape) -> Shape:
        return shape[:-1]

    def shared(self, scatter: Array, counts: Array) -> tuple[Array, Array]:
        return scatter.sum(-1), counts.sum(-1)

    def variances(self, covariances: Array) -> Array:
        return covariances[..., None]

    def from_variances(self, variances: Array, is_constant: Array, shape: Shape) -> Array:
        return np.full(shape[:-1], np.mean(variances, where=~is_constant | is_constant.all()))

    def for_start(self, covariances: Array, typical: Array, is_constant: Array) -> Array:
        return covariances


class _Matrices(CovarianceKind):
    """Covariances that are stored as full matrices."""

    is_matrix = True

    def scatter_shape(self, shape: Shape) -> Shape:
        return self.shape(shape)

    def from_variances(self, variances: Array, is_constant: Array, shape: Shape) -> Array:
        return np.broadcast_to(np.diag(variances), self.shape(shape))

    def for_start(self, covariances: Array, typical: Array, is_constant: Array) -> Array:
        # One outlier can make a matrix singular by rounding, so the variances are raised a little.
        ridged = covariances * (1 + 1e-9 * np.eye(len(is_constant)))
        return np.where(np.diag(is_constant) & (ridged <= typical * 1.001), typical, ridged)

    def _checked_values(self, name: str, array: Array) -> Array:
        return _symmetric(name, array)

    def floored(
        self, new: Array, before: Array, counts: Array, moments: MomentsLike
    ) -> FloorResult:
        floor.require_finite(new)
        new = new.reshape(-1, *new.shape[-2:])
        counts = counts.reshape(len(new), -1)[:, :1]
        estimate = SpreadEstimate(
            new, before.reshape(new.shape), counts, *_members_of(moments, len(new))
        )
        imputed = moments.guessed / np.maximum(counts[..., None], NO_DATA)
        held = floor.bound_matrices(estimate, imputed)
        return held._replace(values=held.values.reshape(before.shape))

    def noise(
        self, covariances: Array, shape: Shape, rows: Array, rng: np.random.Generator
    ) -> Array:
        factors, x = cholesky_factors(covariances), rng.standard_normal((len(rows), shape[-1]))
        if len(factors) == 1:
            return x @ factors[0].T
        groups = rows // (np.prod(shape[:-1]) // len(factors))
        order = groups.astype(np.min_scalar_type(len(factors))).argsort(kind="stable")
        for root, (a, b) in zip(factors, pairwise([0, *np.bincount(groups).cumsum()])):
            x[a:b] = x[a:b] @ root.T
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return x.take(places, 0)

    def n_collinear(self, moments: MomentsLike) -> int:
        d = moments.means.shape[-1]
        total = moments.pooled().scatter.reshape(d, d)
        is_flat = total.diagonal() <= 0
        null = floor.null_space(total, total.diagonal(), is_flat, 10 * COLLINEAR)
        return null.shape[1] - int(is_flat.sum())


class Full(_Matrices):
    """A matrix for each mean."""

    name = "full"

    def shape(self, shape: Shape) -> Shape:
        return (*shape, shape[-1])

    def shared(self, scatter: Array, counts: Array) -> tuple[Array, Array]:
        return scatter, counts[..., :1, None]

    def products(self, a: Array, b: Array) -> Array:
        return a[..., None] * b[..., None, :]

    def variances(self, covariances: Array) -> Array:
        return covariances.diagonal(0, -1, -2)

    def matrices(self, covariances: Array, shape: Shape) -> Array:
        return covariances

    def scatter_of(self, matrices: Array) -> Array:
        return matrices


class TiedCovariance(_Matrices):
    """One matrix for all states, or for all of a state's components."""

    name = "tied"

    def shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1], shape[-1])

    def shared(self, scatter: Array, counts: Array) -> tuple[Array, Array]:
        return scatter, counts[..., :1, None].sum(-3)

    def products(self, a: Array, b: Array) -> Array:
        return a.swapaxes(-1, -2) @ b

    def variances(self, covariances: Array) -> Array:
        return covariances.diagonal(0, -1, -2)[..., None, :]

    def matrices(self, covariances: Array, shape: Shape) -> Array:
        return covariances[..., None, :, :].repeat(shape[-2], -3)

    def scatter_of(self, matrices: Array) -> Array:
        return matrices.sum(-3)


def _symmetric(name: str, matrices: Array) -> Array:
    require(name, matrices, np.isfinite(matrices), "finite")
    mirrored = matrices.swapaxes(-1, -2)
    if not np.count_nonzero(matrices != mirrored):
        return matrices
    scales = np.sqrt(abs(matrices.diagonal(0, -1, -2)))
    is_near = abs(matrices - mirrored) <= ASYMMETRY * scales[..., None] * scales[..., None, :]
    require(name, matrices, is_near, "equal to its transposed entry: the matrix must be symmetric")
    return 0.5 * matrices + 0.5 * mirrored


def cholesky_factors(matrices: Array, name: str = "covariances") -> Array:
    """Return the Cholesky factors (N, D, D), or raise an error unless all are positive definite."""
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
        f"{name}{list(place) or ''} must be positive definite, but its smallest eigenvalue is "
        f"{np.linalg.eigvalsh(matrices[place])[0]:.3g}. Add a small constant to its diagonal"
    )


KINDS: dict[str, CovarianceKind] = {
    own.name: own for own in (Diag(), Spherical(), Full(), TiedCovariance())
}


def covariance_kind(name: object) -> CovarianceKind:
    if isinstance(name, str) and name in KINDS:
        return KINDS[name]
    raise ValueError(f'covariance must be "diag", "spherical", "full" or "tied", not {name!r}')


@lru_cache
def declaration(kind: CovarianceKind, axes: tuple[str, ...]) -> Parameter:
    """Return the `Parameter` that declares the covariances, for means with these axes."""
    return Parameter(", ".join(kind.shape(axes)), "covariance" if kind.is_matrix else "positive")


def _members_of(moments: MomentsLike, n: int) -> tuple[Array, Array]:
    """Return the means and counts of the Gaussians that share each of n covariances."""
    d = moments.means.shape[-1]
    return moments.means.reshape(n, -1, d), moments.counts.reshape(n, -1, d)
