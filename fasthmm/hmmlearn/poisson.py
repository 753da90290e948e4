"""`PoissonHMM`, whose observation at each step is a vector of independent counts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, require
from ..emissions import Poisson
from ..emissions.counts import Totals
from ..fitting.mstep import MStep
from .em import Stats
from .inputs import RandomState, is_zero, largest_whole, prior
from .sums import SummingHMM, mean_of


class PoissonHMM(SummingHMM):
    """A hidden Markov model with Poisson emissions.

    The columns of `X` are counts that are independent given the state.

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array_like, default 0.0
        The prior on the rates. It is equivalent to `lambdas_weight` additional steps whose counts
        sum to `lambdas_prior`. These steps are divided among the states in proportion to their
        expected numbers of steps.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose,
    params, init_params, implementation
        See `BaseHMM`.

    Attributes
    ----------
    lambdas_ : ndarray of shape (n_components, n_features)
        Entry [i, d] is the rate (mean) of column d in state i. Its letter in `params` and
        `init_params` is "l".

    Examples
    --------
    >>> PoissonHMM(1).fit([[2, 0], [4, 1]]).lambdas_.tolist()
    [[3.0, 0.5]]
    """

    lambdas_: Array
    lambdas_prior: Any
    lambdas_weight: Any
    _fh_emission_attributes = "n_features", "lambdas_"
    _fh_parameter_names = {"l": "emission"}

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        lambdas_prior: ArrayLike = 0.0,
        lambdas_weight: ArrayLike = 0.0,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
    ) -> None:
        self._fh_keep(locals())

    def _fh_to_emission(self) -> Poisson:
        return Poisson(self.lambdas_)

    def _fh_from_emission(self, emission: Poisson, params: str) -> None:
        self.lambdas_, self.n_features = emission.rates.copy(), emission.n_features

    def _fh_n_emission_scalars(self) -> dict[str, int]:
        return {"l": self.n_components * self.n_features}

    def _init(self, X: Array, lengths: Any = None) -> None:
        super()._init(X, lengths)
        rng = self._fh_lasting_generator()
        # The rates are drawn from a gamma distribution with the data's mean and variance.
        if self._needs_init("l", "lambdas_"):
            shape = self.n_components, self.n_features
            if not largest_whole(X, "a count"):
                self.lambdas_ = np.zeros(shape)
                return
            seen = X[~np.isnan(X)] if X.dtype.kind == "f" else X
            mean = seen.mean(dtype=np.float64)
            variance = seen.var(dtype=np.float64) or mean
            draws = rng.gamma(mean**2 / variance, variance / mean, shape)
            # A rate of 0 would give every positive count the probability 0.
            self.lambdas_ = np.maximum(draws, np.finfo(float).tiny)

    def _check(self) -> None:
        super()._check()
        rates = self._fh_check_table("lambdas_")
        require("lambdas_", rates, (rates >= 0) & (rates < np.inf), "finite, and 0 or more")

    def _fh_sampler(self, random_state: np.random.RandomState) -> Callable[[int], Any]:
        rates, draw = self.lambdas_.tolist(), random_state.poisson
        return lambda state: list(map(draw, rates[state]))

    def _fh_empty_sums(self) -> Stats:
        k = self.n_components
        return {"post": np.zeros(k), "obs": np.zeros((k, self.n_features))}

    def _fh_sums_wanted(self) -> list[str]:
        return ["post", "obs"] if "l" in self.params else []

    def _fh_to_sums(self, statistics: Totals) -> Stats:
        visits = statistics.counts.max(1, keepdims=True)
        return {"post": visits[:, 0], "obs": visits * mean_of(statistics.totals, statistics.counts)}

    def _fh_from_sums(self, stats: Stats) -> Totals:
        return Totals(stats["post"][:, None].repeat(self.n_features, 1), stats["obs"])

    def _fh_native_m_step(self, X: Array, stats: Stats) -> MStep | None:
        has_no_prior = is_zero(self.lambdas_weight) and is_zero(self.lambdas_prior)
        return super()._fh_native_m_step(X, stats) if has_no_prior else None

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if "l" not in self.params:
            return
        found, shape = self._fh_statistics(stats), self.lambdas_.shape
        steps = prior("lambdas_weight", self.lambdas_weight, shape)
        totals = prior("lambdas_prior", self.lambdas_prior, shape)
        if not (is_zero(steps) and is_zero(totals)):
            shares = mean_of(found.counts, found.counts.sum(0))
            found += Totals(shares * steps, shares * totals)
        # In hmmlearn a rate of 0 is not fixed, so a prior can make it positive.
        emission = self._fh_emission()._with_fixed({"rates": np.zeros(found.counts.shape, bool)})
        self._fh_set_emission(emission.update(found))
