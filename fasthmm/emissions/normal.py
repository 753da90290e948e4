"""What `Gaussian` and `GaussianMixture` share: an array of Gaussians, checked, fitted and drawn."""

from collections.abc import Collection
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ..checks import Array, numbers, read_only, require
from ..engine import Density
from . import floor
from .base import NO_DATA, BuiltIn, Recount
from .layouts import Correlated, Diagonal
from .moments import MATRICES, Moments

Prior = tuple[Any, Any]
"""A scatter and a count to add to each covariance's own, both broadcast to `covariances`."""

_TINY = np.finfo(float).tiny
_MOST_RECOUNTS = 20  # each gains about 15 digits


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


def _shaped(value: Any, covariance: str, means: tuple[int, ...]) -> Array:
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


def _roots(matrices: Array) -> Array:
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


class Normals(BuiltIn):
    """`means` has an axis of states, perhaps one of components, and one of features."""

    means: Array
    covariances: Array
    covariance: str
    _roots: Array

    def _set(self, means: Array) -> None:
        covariances = _shaped(self.covariances, self.covariance, means.shape)
        if self.covariance in MATRICES:
            covariances = _symmetric(covariances)
            self.__dict__["_roots"] = _roots(covariances)
        else:
            is_valid = (covariances >= _TINY) & (covariances < np.inf)
            require("covariances", covariances, is_valid, "a variance: finite, and over 0")
        self.__dict__.update(means=means, covariances=read_only(covariances))
        self.__dict__.update(n_states=len(means), n_features=means.shape[-1])

    @property
    def n_parameters(self) -> int:
        size, d = self.covariances.size, self.n_features
        return self.means.size + (size // d * (d + 1) // 2 if self.covariance in MATRICES else size)

    @cached_property
    def _rows(self) -> Diagonal | Correlated:
        d = self.n_features
        means = self.means.reshape(-1, d)
        if self.covariance == "diag":
            return Diagonal(means, self.covariances.reshape(-1, d), means)
        if self.covariance == "spherical":
            return Diagonal(means, self.covariances.repeat(d).reshape(-1, d), means)
        scales = np.sqrt(self.covariances.reshape(-1, d, d).diagonal(0, 1, 2))
        whiteners = np.linalg.inv(self._roots / scales[..., None]) / scales[:, None]
        return Correlated(means, np.tril(whiteners))

    def _describe(self, rows: Diagonal | Correlated) -> Density:
        raise NotImplementedError

    @cached_property
    def _densities(self) -> tuple[Density, ...]:
        return (self._describe(self._rows),)

    def densities(self, plain: bool) -> tuple[Density, ...]:
        return self._densities

    def _moments(self, sums: Array, recount: Recount | None) -> tuple[Array, Moments]:
        """Each Gaussian's visits, and the moments. Means far from the data cost another count."""
        rows = self._rows
        with np.errstate(over="ignore", invalid="ignore"):
            found = rows.read(sums)
            for _ in range(_MOST_RECOUNTS):
                if found.is_precise or not recount or np.array_equal(found.means, rows.pivots):
                    break
                rows = rows.about(found.means)
                found = rows.read(recount((self._describe(rows),)))
        shape = self.means.shape
        counts, means = found.counts.reshape(shape), found.means.reshape(shape)
        scatter = found.scatter.reshape(self.covariances.shape if self._is_matrix else shape)
        return found.visits, Moments(self.covariance, counts, means, scatter, found.guessed)

    @property
    def _is_matrix(self) -> bool:
        return self.covariance in MATRICES

    def _pool(self, moments: Moments, scatter: Array) -> tuple[Array, Array]:
        """The scatter and the counts behind each covariance, in shapes that broadcast to it."""
        if self.covariance == "diag":
            return scatter, moments.counts
        if self.covariance == "spherical":
            return scatter.sum(-1), moments.counts.sum(-1)
        counts = moments.counts[..., :1, None]
        return scatter, counts.sum(-3) if self.covariance == "tied" else counts

    def _estimate(
        self, moments: Moments, scatter: Array, prior: Prior | None = None
    ) -> tuple[Array, Array, int]:
        """The new covariances, and what `floor` says of them."""
        before, d = self.covariances, self.n_features
        scatter, counts = self._pool(moments, scatter)
        if prior is not None:
            scatter, counts = scatter + prior[0], counts + prior[1]
        new = np.divide(scatter, counts, out=before.copy(), where=counts > NO_DATA)
        if np.count_nonzero(np.isfinite(new)) < new.size:
            raise ValueError("x has values so large that their variance overflows: rescale them")
        item = (d, d) if self._is_matrix else (d,) if self.covariance == "diag" else (1,)
        new = new.reshape(-1, *item)
        n = len(new)
        counts = counts.reshape(n, -1)
        members = (part.reshape(n, -1, d) for part in (moments.means, moments.counts))
        if not self._is_matrix:
            return floor.hold_variances(
                floor.Estimate(new, before.reshape(n, -1), counts, *members)
            )
        estimate = floor.Estimate(new, before.reshape(n, d, d), counts[:, :1], *members)
        return floor.hold_matrices(
            estimate, moments.guessed / np.maximum(counts[:, :1, None], NO_DATA)
        )

    def _updated(
        self, moments: Moments, frozen: Collection[str], prior: Prior | None
    ) -> tuple[Array, Array]:
        if (moments.covariance, moments.means.shape) != (self.covariance, self.means.shape):
            raise ValueError(
                f"statistics are of another model: they have {moments.covariance} covariances "
                f"and {moments.means.shape} means, not {self.covariance} and {self.means.shape}"
            )
        if "means" in frozen:
            means, scatter = self.means, moments.scatter_about(self.means)
        else:
            means = np.where(moments.counts > NO_DATA, moments.means, self.means)
            scatter = moments.scatter
        if "covariances" in frozen:
            return means, self.covariances
        covariances = self._estimate(moments, scatter, prior)[0]
        return means, covariances.reshape(self.covariances.shape)

    def _degeneracy(self, moments: Moments) -> tuple[Array, int]:
        """Which states collapse, and in how many directions all the data is flat."""
        _, n_held, n_flat = self._estimate(moments, moments.scatter)
        if self._is_matrix and n_held.any():
            is_used = self._pool(moments, moments.scatter)[1].ravel() > NO_DATA
            total = moments.pooled().scatter.reshape(self.n_features, -1)
            is_flat = total.diagonal() <= 0
            n_null = floor.null_space(total, total.diagonal(), is_flat, 10 * floor.COLLINEAR).shape[
                1
            ]
            n_collinear = min(n_null - is_flat.sum(), n_held[is_used].min())
            n_held, n_flat = n_held - n_collinear, n_flat + int(n_collinear)
        is_held = (n_held > 0).reshape(min(len(n_held), self.n_states), -1).any(1)
        return is_held | np.zeros(self.n_states, bool), n_flat

    def _draw(self, rows: Array, rng: np.random.Generator) -> Array:
        """An observation from each of the Gaussians with these flat indices."""
        means = self.means.reshape(-1, self.n_features)
        x = rng.standard_normal((len(rows), self.n_features))
        if not self._is_matrix:
            x *= np.sqrt(self.covariances).reshape(len(means), -1).take(rows, 0)
        elif len(self._roots) == 1:
            x = x @ self._roots[0].T
        else:
            groups = rows // (len(means) // len(self._roots))
            order = groups.astype(np.min_scalar_type(len(self._roots))).argsort(kind="stable")
            for root, (a, b) in zip(self._roots, pairwise([0, *np.bincount(groups).cumsum()])):
                x[a:b] = x[a:b] @ root.T
            places = np.empty_like(order)
            places[order] = np.arange(len(order))
            x = x.take(places, 0)
        x += means.take(rows, 0)
        return x
