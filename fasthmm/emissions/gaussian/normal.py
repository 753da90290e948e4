"""The base class of `Gaussian` and `GaussianMixture`, which are both sets of Gaussians.

Their kernels are diagonal.py, correlated.py, gaps.py and mixture.py in kernels/families.
"""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...data.checks import Array
from ...engine.densities import Density, ScalarKernels
from ...kernels.driver.job import NO_FLOATS
from ...kernels.families import correlated, diagonal, mixture
from ...kernels.families.layout import Sized
from ...kernels.machine.cpu import WIDTH
from .. import estimation, exact
from ..covariances import CovarianceKind, Shape
from ..moments import Moments
from .noise import GaussianNoise

_ESTIMATION_KERNELS = {  # The key is (the covariances are matrices, the family is a mixture).
    (False, False): (diagonal.pack, diagonal.read, diagonal.update, diagonal.gradient),
    (True, False): (correlated.pack, correlated.read, correlated.update, correlated.gradient),
    (False, True): (
        mixture.pack_diagonal,
        mixture.read_diagonal,
        mixture.update_diagonal,
        mixture.gradient_diagonal,
    ),
    (True, True): (
        mixture.pack_correlated,
        mixture.read_correlated,
        mixture.update_correlated,
        mixture.gradient_correlated,
    ),
}


@lru_cache
def _matrix_layouts(n: int, d: int, n_groups: int) -> tuple[Sized, Sized]:
    """Return the layouts of the table and of the sums, for n Gaussians with full matrices."""
    n_chunks = -(-n // WIDTH)
    lengths = {"K": n, "D": d, "G": n_groups, "C": n_chunks, "S": n_chunks if n_groups > 1 else 1}
    return correlated.WHOLE_TABLE.sized(**lengths), correlated.WHOLE_SUMS.sized(**lengths)


@lru_cache
def _estimator(kind: CovarianceKind, shape: Shape, shares_centres: bool = True) -> ScalarKernels:
    """Return the scalar kernels for means of this shape.

    With `shares_centres`, Gaussians that share a matrix are also whitened about one centre.
    """
    n, d, is_mixture = math.prod(shape[:-1]), shape[-1], len(shape) == 3
    n_spreads = math.prod(kind.shape(shape))
    statistics = {"visits": shape[:-1]} if is_mixture else {}
    statistics |= {"counts": shape, "means": shape, "scatter": kind.scatter_shape(shape)}
    if kind.is_matrix:
        n_matrices = n_spreads // d**2
        n_groups = n_matrices if shares_centres else n
        table, n_scratch = _matrix_layouts(n, d, n_groups)[0], correlated.SCRATCH.sized(D=d).size
        statistics["imputed"] = n_matrices, d, d
    else:
        n_matrices = n_groups = 0
        table, n_scratch = diagonal.TABLE.sized(K=n, D=d), n * d
    pack, read, update, gradient = _ESTIMATION_KERNELS[kind.is_matrix, is_mixture]
    return ScalarKernels(
        pack,
        read,
        update,
        lengths=np.array([n, d, n_matrices, n_groups, shape[1] if is_mixture else 1]),
        table_size=table.size + (n if is_mixture else 0),
        statistics=Sized(statistics),
        n_spreads=n_spreads,
        n_scratch=n_scratch,
        gradient=gradient,
    )


def _in_decimals(kind: CovarianceKind, means: Array, covariances: Array, x: Array) -> Array:
    """See `Density.exact`."""
    d = means.shape[-1]
    if kind.is_matrix:
        return exact.correlated(
            means.reshape(-1, d), covariances.reshape(-1, d, d), x, ~np.isnan(x)
        )

    def terms(x: Array, means: Array, variances: Array, log_variances: Array) -> Array:
        return ((x - means) ** 2 / variances + log_variances) / -2

    variances = np.broadcast_to(kind.variances(covariances), means.shape).reshape(-1, d)
    return exact.by_column(x, terms, means.reshape(-1, d), variances, np.log(variances))


class Normals(GaussianNoise):
    """A set of Gaussians, with one for each state or for each component of each state.

    The shape of `means` is (K, D), or (K, C, D) in a mixture.
    """

    means: Array
    _with_units = ("means",)

    @property
    def _estimator(self) -> ScalarKernels:
        return _estimator(self._kind, self._mean_shape)

    def _packed(self, centres: Array) -> tuple[ScalarKernels, Array]:
        """Return the estimator whose layout the table has, and the table."""
        estimator = self._estimator
        if self.covariance == "tied":
            # Whitening about one centre for all means is much faster, but it loses digits if the
            # means are far apart. `pack` then reports that the table is invalid, and each mean is
            # given its own centre.
            if not len(centres):
                packed = estimation.pack(estimator, self._flat_parameters)
                if packed.is_valid:
                    return estimator, packed.table
            estimator = _estimator(self._kind, self._mean_shape, shares_centres=False)
        return estimator, estimation.pack(estimator, self._flat_parameters, centres).table

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        return self._gaussians(*self._packed(centres))

    def _gaussians(self, estimator: ScalarKernels, table: Array) -> Density:
        """Return a `Density` that treats each Gaussian as a separate state."""
        n, d, _, n_groups, _ = estimator.lengths.tolist()
        in_decimals = partial(_in_decimals, self._kind, self.means, self.covariances)
        if self._kind.is_matrix:
            return Density(
                correlated.fill,
                correlated.count,
                table,
                width=d,
                n_sums=_matrix_layouts(n, d, n_groups)[1].size,
                cost=0.008 * n_groups * (d + 2) * (d + 6) + 0.02 * n * d,
                scratch_rows=d + 2,
                workspace_rows=3 * d + 3 + (d + 1) ** 2 // 4,
                estimator=estimator,
                exact=in_decimals,
            )
        return Density(
            diagonal.fill,
            diagonal.count,
            table,
            width=d,
            n_sums=diagonal.SUMS.sized(K=n, D=d).size,
            cost=0.035 * n * (d + 1),
            scratch_rows=1,
            estimator=estimator,
            exact=in_decimals,
        )

    def _moments(self, statistics: Any) -> Moments:
        """Return the part of the statistics that describes the Gaussians."""
        raise NotImplementedError

    def _noise_moments(self, statistics: Any, spreads: Array) -> Moments:
        return self._moments(statistics)

    def _arrays_of(self, statistics: Any) -> list[Array]:
        moments, shape = self._moments(statistics), self._mean_shape
        if moments.covariance != self.covariance or moments.means.shape != shape:
            raise ValueError(
                f"the statistics come from another model: they have {moments.covariance} "
                f"covariances and means of shape {moments.means.shape}, not {self.covariance} and "
                f"{shape}. Compute them with the emission that you are updating"
            )
        # The scatter and its imputed part may be the scalar 0 if nothing was added to them.
        arrays = [
            moments.counts,
            moments.means,
            _or_filled(moments.scatter, self._kind.scatter_shape(shape)),
        ]
        if self._kind.is_matrix:
            arrays.append(_or_filled(moments.guessed, self._estimator.statistics.shapes[-1]))
        return arrays

    def _recount_centres(self, statistics: Any) -> Array:
        return self._moments(statistics).means

    def _draw(self, rows: Array, rng: np.random.Generator) -> Array:
        """Draw an observation from each of the Gaussians with these flat indices."""
        x = self._noise(rows, rng)
        x += self.means.reshape(-1, self.n_features).take(rows, 0)
        return x


def _or_filled(value: Array | float, shape: Shape) -> Array:
    return value if isinstance(value, np.ndarray) else np.full(shape, value)
