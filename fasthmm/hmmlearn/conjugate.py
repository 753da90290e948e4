"""The conjugate distributions of variational Bayes: their expectations and their divergences."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln

from ..data.checks import Array
from ..emissions.covariances import CovarianceKind


def dirichlet_means(concentrations: Array) -> Array:
    """Return E[p] under a Dirichlet distribution along the last axis."""
    return concentrations / concentrations.sum(-1, keepdims=True)


def dirichlet_logs(concentrations: Array) -> Array:
    """Return E[log p] under a Dirichlet distribution along the last axis."""
    return digamma(concentrations) - digamma(concentrations.sum(-1, keepdims=True))


def dirichlet_divergence(posterior: Array, prior: Array) -> float:
    """KL(posterior || prior), summed over the rows."""
    gain = (posterior - prior) * dirichlet_logs(posterior)
    return float(gain.sum() + _log_beta(prior) - _log_beta(posterior))


def _log_beta(concentrations: Array) -> float:
    return gammaln(concentrations).sum() - gammaln(concentrations.sum(-1)).sum()


@dataclass(frozen=True)
class NormalWishart:
    """A Normal-Wishart distribution over the means and precisions of all the states.

    Each state's precision P is Wishart(dof, inverse(scale)), and its mean is
    Normal(means, inverse(beta P)). Tied states share one P.

    `scale` has the shape of the covariances of this `kind`: variances stand for a diagonal matrix.
    """

    kind: CovarianceKind
    means: Array
    beta: Array
    dof: Array
    scale: Array

    def covariances(self) -> Array:
        """The inverse of E[P]."""
        return self.scale / along_states(self.dof, self.scale)

    def log_density_offsets(self) -> Array:
        """E[log Normal(x | mean, inverse(P))] - log Normal(x | means, covariances), (K,).

        It does not depend on x, so the E-step is that of ordinary Gaussians.
        """
        d = self.means.shape[1]
        return 0.5 * (digamma(self._halves()).sum(-1) - d * np.log(self.dof / 2) - d / self.beta)

    def divergence(self, prior: "NormalWishart") -> float:
        """KL(self || prior), summed over the states."""
        d, shares = self.means.shape[1], prior.beta / self.beta
        log_ratios, traces, distances = self._against(prior)
        normal = d * (shares - 1 - np.log(shares)) + prior.beta * self.dof * distances
        wishart = (
            (self.dof - prior.dof) * digamma(self._halves()).sum(-1)
            + prior.dof * log_ratios
            + self.dof * (traces - d)
            + 2 * (gammaln(prior._halves()) - gammaln(self._halves())).sum(-1)
        )
        return float(0.5 * (normal.sum() + wishart.sum()))

    def _halves(self) -> Array:
        """The arguments (dof - i) / 2 of the factors of the multivariate gamma function."""
        return np.subtract.outer(self.dof, np.arange(self.means.shape[1])) / 2

    def _against(self, prior: "NormalWishart") -> tuple[Array, Array, Array]:
        """log(|S| / |S0|), trace(S^-1 S0) and (m - m0)' S^-1 (m - m0), for scales S and means m."""
        gaps = self.means - prior.means
        if self.kind.is_matrix:
            inverse = np.linalg.inv(self.scale)
            log_ratios = np.linalg.slogdet(self.scale)[1] - np.linalg.slogdet(prior.scale)[1]
            distances = (gaps[:, None, :] @ inverse @ gaps[:, :, None])[:, 0, 0]
            return log_ratios, (inverse * prior.scale).sum((-1, -2)), distances
        own = np.broadcast_to(self.kind.variances(self.scale), gaps.shape)
        ratios = self.kind.variances(prior.scale) / own
        return -np.log(ratios).sum(1), ratios.sum(1), (gaps**2 / own).sum(1)


def along_states(values: Array, covariances: Array) -> Array:
    """Reshape `values`, which has a number for each covariance, to broadcast to `covariances`."""
    return np.reshape(values, np.shape(values) + (1,) * (covariances.ndim - np.ndim(values)))
