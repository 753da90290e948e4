"""Forecasts of a switching autoregression for the missing steps at the end of a sequence.

Write z for (1, the last observation, the one before, ...). In state j, the next z is F[j] z plus
noise. So the moments E[z z'; state j] follow a linear recursion, which gives the exact mean and
variance at any horizon. Given the states, the forecast is Gaussian. Its distribution is therefore
a mixture over paths of states, and is estimated from a sample of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..data.limits import require_room
from ..data.packed import PackedSequences
from ..data.sources import Batch
from ..emissions.inputs import checked_regressors
from ..transitions import Transitions
from .answers import last_filtered
from .inputs import model_inputs
from .model import Model
from .quantiles import bracket_about, least_roots

_PATHS = 4096


class Outlook(NamedTuple):
    """The forecast of one autoregression for the missing steps at the end of one sequence.

    `rows` selects those steps in the data, and `columns` selects the regression's observed columns.
    """

    rows: slice
    columns: slice
    transitions: Transitions
    filtered: Array
    """The distribution of the hidden state at the last observation."""
    covariates: Array | None
    coefficients: Array
    """(K, D, 1 + lags D + R)"""
    covariances: Array
    """(K, D, D)"""
    recent: Array
    """(lags, D): the last observations, latest first."""
    regressors: Array

    def _steps(self) -> Iterator[tuple[Array | None, Array, Array]]:
        """Yield each step's covariates, and each state's matrix F and noise covariance.

        The last observation is used as the origin, to avoid cancellation when the data is far from
        0.
        """
        (k, d, _), q, origin = self.coefficients.shape, 1 + self.recent.size, self.recent[0]
        matrices, noise = np.zeros((2, k, q, q))
        matrices[:, 0, 0], matrices[:, 1 + d :, 1 : q - d] = 1.0, np.eye(q - 1 - d)
        matrices[:, 1 : 1 + d, 1:] = slopes = self.coefficients[..., 1:q]
        noise[:, 1 : 1 + d, 1 : 1 + d] = self.covariances
        drifts = self.coefficients[..., 0] + slopes @ np.tile(origin, len(self.recent)) - origin
        for step, regressors in enumerate(self.regressors):
            matrices[:, 1 : 1 + d, 0] = drifts + self.coefficients[..., q:] @ regressors
            yield None if self.covariates is None else self.covariates[step], matrices, noise

    def _propagated(self, rows: Array, covariates: Array | None) -> Array:
        repeated = None if covariates is None else np.tile(covariates, (len(rows), 1))
        return self.transitions._propagated(rows, repeated)

    @property
    def _first(self) -> Array:
        return np.append(1.0, self.recent - self.recent[0])

    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance, each (steps, D)."""
        q, observed = len(self._first), slice(1, 1 + self.recent.shape[1])
        states = np.arange(len(self.filtered)) % len(self.coefficients)
        products, found = self.filtered[:, None, None] * np.outer(self._first, self._first), []
        for covariates, matrices, noise in self._steps():
            products = self._propagated(products.reshape(-1, q * q).T, covariates).T.reshape(
                -1, q, q
            )
            products = (
                matrices[states] @ products @ matrices[states].swapaxes(1, 2)
                + products[:, :1, :1] * noise[states]
            )
            # With `end`, this conditions on the sequence reaching the step.
            products /= products[:, 0, 0].sum()
            total = products.sum(0)
            found.append((total[0, observed], total.diagonal()[observed] - total[0, observed] ** 2))
        means, variances = np.swapaxes(found, 0, 1)
        return means + self.recent[0], variances

    def _mixtures(self) -> tuple[Array, Array, Array]:
        """Sample paths of states, and return their weights, means and standard deviations.

        The weights have the shape (steps, paths, 1), and the other two have (steps, paths, D).
        """
        q, d = len(self._first), self.recent.shape[1]
        require_room(
            "the forecast's paths", 8 * _PATHS * (4 * len(self.regressors) * d + 3 * q * q)
        )
        rng, found = np.random.default_rng(0), []
        origins, hidden, weights = self.filtered[None], np.zeros(_PATHS, np.intp), np.ones(_PATHS)
        means, covariances = np.tile(self._first, (_PATHS, 1))[..., None], np.zeros((_PATHS, q, q))
        for covariates, matrices, noise in self._steps():
            bounds = self._propagated(origins, covariates).cumsum(1)[hidden]
            # Similar paths get evenly spread (quasi-random) numbers, which reduces the Monte Carlo
            # error.
            ranks = np.lexsort((means[:, 1, 0], hidden)).argsort()
            uniforms = (rng.random() + ranks * (5**0.5 - 1) / 2) % 1
            weights = weights * bounds[:, -1]
            drawn = (bounds[:, :-1] <= uniforms[:, None] * bounds[:, -1:]).sum(1)
            visited, hidden = np.unique(drawn, return_inverse=True)
            origins, states = (
                1.0 * (visited[:, None] == np.arange(len(self.filtered))),
                drawn % len(matrices),
            )
            means = matrices[states] @ means
            covariances = (
                matrices[states] @ covariances @ matrices[states].swapaxes(1, 2) + noise[states]
            )
            weights /= weights.sum()
            found.append(
                (
                    weights[:, None],
                    means[:, 1 : 1 + d, 0] + self.recent[0],
                    np.sqrt(covariances.diagonal(0, 1, 2)[:, 1 : 1 + d]),
                )
            )
        shares, centres, sds = map(np.array, zip(*found))
        return shares, centres, sds

    def cdf(self, values: Array) -> Array:
        return _cdf(*self._mixtures(), values)

    def quantiles(self, levels: Array) -> Array:
        from scipy.special import ndtri

        (means, variances), mixtures, goals = self.moments(), self._mixtures(), ndtri(levels)

        def excess(values: Array, rows: Array) -> Array:
            weights, centres, sds = (own[rows] for own in mixtures)
            return np.asarray(ndtri(_cdf(weights, centres, sds, values)) - goals[rows])

        reaches, is_whole = np.sqrt(variances) * (1 + abs(goals)), np.zeros(means.shape, bool)
        return least_roots(excess, bracket_about(excess, means, reaches, is_whole), is_whole)


def _cdf(weights: Array, means: Array, sds: Array, values: Array) -> Array:
    from scipy.special import ndtr

    return np.minimum((weights * ndtr((values[:, None] - means) / sds)).sum(1), 1.0)


def outlooks(model: Model, sequences: PackedSequences) -> Iterator[Outlook]:
    """Yield an outlook for each regression on lags, in each sequence that ends in missing steps."""
    values, begins, stops = sequences.values, sequences.begins, sequences.begins + sequences.lengths
    if not model.emission.n_lags:
        return
    seen = np.append(-1, np.flatnonzero(~np.isnan(values).all(1)))
    firsts = seen[seen.searchsorted(stops) - 1] + 1
    if not len(which := np.flatnonzero((firsts > begins) & (stops - firsts > 1))):
        return
    rows = np.concatenate([np.arange(begins[n], firsts[n]) for n in which])
    observed = Batch(sequences, None, None).gathered(rows, (firsts - begins)[which], None)
    covariates = (
        model_inputs(model, sequences).covariates if model.transitions.n_covariates else None
    )
    for n, filtered in zip(which, last_filtered(model, observed.sequences)):
        ahead, stop = slice(firsts[n], stops[n]), 0
        step_covariates = None if covariates is None else covariates[ahead]
        for factor, _ in model.emission._factors():
            columns, stop = slice(stop, stop + factor.n_features), stop + factor.n_features
            recent = values[begins[n] : firsts[n], columns][::-1][: factor.n_lags].astype(float)
            is_known = len(recent) == factor.n_lags > 0 and not np.isnan(recent).any()
            if is_known and (linear := factor._linear_form()):
                regressors = checked_regressors(sequences, factor.n_regressors)[ahead]
                yield Outlook(
                    ahead,
                    columns,
                    model.transitions,
                    filtered,
                    step_covariates,
                    *linear,
                    recent,
                    regressors,
                )
