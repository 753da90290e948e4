"""An initial distribution that depends on each sequence's first row of covariates.

The distribution is a categorical GLM for the first state. The engine runs with a uniform initial
distribution, and the ratio of the two becomes one more factor of the first step's likelihood.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count, numbers, read_only, require
from ..data.factors import covariate_rows, indicator_names
from ..data.schema import Headers
from ..emissions import GLM
from ..parameters import Parameter
from ..parameters.checks import require_redundant
from ..parameters.quadratic import Quadratic
from .start import Start


class LogisticStart(Start):
    """An initial distribution that depends on covariates, by multinomial logistic regression.

    With z the sequence's first row of covariates, the probability of starting in state k is
    proportional to `exp(coefficients[k, 0] + coefficients[k, 1:] @ z)`. To estimate the
    coefficients, pass `start="logistic"` to `fh.fit`.

    Parameters
    ----------
    coefficients : an intercept and C slopes for each state, of shape (K, 1 + C). Row 0 is
        subtracted from every row, so the stored coefficients are log-odds relative to state 0.
    n_redundant : the number of covariates that were constant, or were linear combinations of the
        others, in the data of the most recent fit. Their coefficients are not counted in
        `n_parameters`.

    Examples
    --------
    >>> start = fh.LogisticStart([[0, 0], [-5, 0.5]])
    >>> model = fh.HMM(start, np.eye(2), fh.Poisson([1, 1]))
    >>> model.posteriors(fh.Sequences([0, 0], lengths=[1, 1], covariates=[10, 14])).round(2)
    array([[0.5 , 0.5 ],
           [0.12, 0.88]])
    """

    parameters = {"coefficients": Parameter("K, F")}
    settings = ("n_redundant",)
    _optional_settings = settings
    _is_local = _is_compiled = True

    def __init__(self, coefficients: ArrayLike, n_redundant: int = 0) -> None:
        self.coefficients = numbers("coefficients", coefficients)
        self.n_covariates = self._check()["F"] - 1
        self.n_redundant = count("n_redundant", n_redundant)
        if min(self.coefficients.shape) < 2:
            raise ValueError(
                "coefficients must have the shape (K, 1 + C), for two or more states and one or "
                f"more covariates, not {self.coefficients.shape}. If there are no covariates, pass "
                "start as an array of probabilities"
            )
        require_redundant(self.n_redundant, self.n_covariates, "covariates")
        self.coefficients = read_only(self.coefficients - self.coefficients[0])
        self.probs = np.full(self.n_states, 1 / self.n_states)

    def probabilities(self, covariates: ArrayLike) -> Array:
        """Compute the initial distribution at given values of the covariates.

        Parameters
        ----------
        covariates : an array of shape (n, C). A table is read by its column names.

        Returns
        -------
        An array of shape (n, K), with one distribution for each row of `covariates`.

        Examples
        --------
        >>> fh.LogisticStart([[0, 0], [-5, 0.5]]).probabilities([10, 14]).round(2)
        array([[0.5 , 0.5 ],
               [0.12, 0.88]])
        """
        rows = covariate_rows(covariates, self._headers, self.n_covariates)
        require("covariates", rows, np.isfinite(rows), "finite")
        return np.exp(self.log_probabilities(rows))

    @cached_property
    def _glm(self) -> GLM:
        return GLM(self.coefficients[None], "categorical")

    def _with_each_state(self, covariates: Array) -> Array:
        """Return the GLM's rows, (state, covariates), for every row of covariates and state."""
        states = np.tile(np.arange(self.n_states), len(covariates))
        return np.column_stack([states, covariates.repeat(self.n_states, 0)])

    def log_probabilities(self, covariates: Array) -> Array:
        return self._glm.log_density(self._with_each_state(covariates)).reshape(-1, self.n_states)

    def statistics(self, covariates: Array, posteriors: Array) -> Quadratic:
        found = self._glm.statistics(self._with_each_state(covariates), posteriors.reshape(-1, 1))
        quadratic: Quadratic = found.quadratic
        return quadratic

    def _on_bounds(self) -> dict[str, Array]:
        return {"coefficients": self._glm._fixed_entries["coefficients"][0]}

    def _reordered(self, order: Array) -> Self:
        return self._with_values({"coefficients": self.coefficients[order]})

    def _reordered_entries(self, name: str, array: Array, order: Array) -> Array:
        if order[0]:
            raise ValueError(
                "the initial distribution has constraints or a prior on its log-odds relative to "
                "the first state, so that state must stay first. To reorder only the model, call "
                "fit.model.reordered instead of fit.reordered"
            )
        return array[order]

    def _entry_name(self, name: str, index: tuple, headers: Headers) -> str:
        levels = headers.covariate_levels
        names = indicator_names(headers.covariates, levels, self.n_covariates, "covariate")
        return str(["intercept", *names][index[1]])

    # The M-step

    def update(self, statistics: Quadratic, frozen: Collection[str] = ()) -> Self:  # type: ignore[override]
        if "coefficients" in self._checked_frozen(frozen):
            return self
        found = statistics.maximum(self.coefficients, self._fixed_entries["coefficients"])
        n_redundant = statistics.n_redundant if statistics.design.any() else self.n_redundant
        other = type(self)(found, n_redundant)._with_headers(self._headers)
        return other._with_fixed(self._fixed_entries)

    def gradient(self, statistics: Quadratic, pseudocount: float = 0.0) -> dict[str, Array]:  # type: ignore[override]
        return {"coefficients": statistics.gradient_at(self.coefficients)}

    def _log_prior(self) -> float:
        return 0.0

    def _whitening(self, statistics: Quadratic) -> dict[str, Array]:
        return {"coefficients": statistics.design_factor}

    def _units(self, statistics: Quadratic | None = None) -> dict[str, Array]:
        if statistics is None:
            return {}
        return {"coefficients": np.broadcast_to(2 / statistics.sizes, self.coefficients.shape)}

    def _fit_warnings(
        self, statistics: Quadratic, pseudocount: float, headers: Headers
    ) -> Iterator[str]:
        diverges = statistics.diverging(
            self._fixed_entries["coefficients"], statistics.design[0, :1]
        )
        if diverges.any():
            columns = np.flatnonzero(diverges.reshape(self.coefficients.shape).any(0))
            listed = ", ".join(self._entry_name("coefficients", (0, n), headers) for n in columns)
            yield (
                "there is separation in the initial distribution, in the coefficients of "
                f"{listed}: for some or all values of the covariates, there is a state in which no "
                "sequence begins. These coefficients have no finite maximum-likelihood estimate, "
                'so their magnitudes are arbitrary. Pass prior_sds={"start": 2.5} to keep them '
                "finite, or use fewer covariates or states"
            )
