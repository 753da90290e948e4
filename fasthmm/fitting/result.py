"""The result of a fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from numpy.typing import ArrayLike

from ..data.checks import Array
from ..data.sources import Source, as_source
from ..data.types import Data, Labels, Lengths, Seed
from ..emissions import Emission
from ..inference import Model
from ..inference.expectation import e_step
from ..inference.naming import checked_order
from .criteria import Criteria
from .mstep import MStep
from .outcome import Starts
from .printing import aligned, log_likelihood_text, prior_notes
from .uncertainty import Uncertainty, assess

if TYPE_CHECKING:
    from ..model import HMM

E = TypeVar("E", bound=Emission | None, covariant=True)


@dataclass(frozen=True, eq=False)
class Fit(Generic[E]):
    """The result of fitting a model: the fitted `HMM`, its log-likelihood and the fit's history.

    `fh.fit` and `HMM.fit` return a `Fit`. `print(fit)` shows a summary with the log-likelihood,
    AIC, BIC and the number of iterations.

    Attributes
    ----------
    model : the fitted `HMM`
    log_likelihood : the log-likelihood of the data under `model`. It is the weighted sum over the
        sequences. If labels were given, it is the joint log-likelihood of the data and the labels
    history : the objective before each iteration and after the last one. The objective never
        decreases. It is the log-likelihood plus the log-density of any priors, which come from
        `pseudocount`, `prior_sds` and `start="smoothed"`
    converged : True if the fit stopped at a maximum, which may be a local one. False if it
        stopped for another reason, such as `max_iter` or a callback

    Examples
    --------
    >>> fit = fh.fit([0, 2, 1, 1, 0, 2], 1, fh.Poisson)
    >>> fit.model.emission.rates, fit.converged, fit.n_parameters
    (array([[1.]]), True, 1)
    """

    model: HMM[E]
    log_likelihood: float
    history: Array
    converged: bool
    _m_step: MStep = field(default=MStep())
    _n_scored: float = math.nan
    _starts: Starts | None = None
    _n_redundant: int = 0

    @property
    def _core(self) -> Model:
        return self.model._core

    @property
    def starts(self) -> Array:
        """The objective that was reached from each starting point of the search, best first.

        A starting point is one set of starting values, and the objective is defined under
        `history`. If the search dropped a starting point early, the entry is its objective at that
        time. If a variance collapsed, the entry is -inf. On large data, the starting points are
        compared on a sample, so their objectives are estimates. A fit without a search has one
        entry.
        """
        return self.history[-1:] - (self._starts.shortfalls if self._starts else 0)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters, as used by AIC and BIC.

        Frozen parameters are not counted, and entries that are constrained to be equal count once.
        """
        return self._m_step.count_free(self._core) - self._n_redundant

    @property
    def n_observations(self) -> float:
        """The sample size n of BIC: the weighted number of time steps with a scored observation.

        An observation is not scored if it is missing, or if a lag or a regressor is unknown.
        """
        return int(self._n_scored) if self._n_scored % 1 == 0 else self._n_scored

    @property
    def aic(self) -> float:
        """Akaike's information criterion, 2 * n_parameters - 2 * log_likelihood.

        A lower value is better.
        """
        return Criteria(self.log_likelihood, self.n_parameters, self._n_scored).aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, n_parameters * log(n) - 2 * log_likelihood.

        Here n is `n_observations`. A lower value is better.
        """
        return Criteria(self.log_likelihood, self.n_parameters, self._n_scored).bic

    def reordered(self, order: ArrayLike, names: Sequence[str] | None = None) -> Fit[E]:
        """Return a copy of the fit with its states reordered, and optionally named.

        Parameters
        ----------
        order, names : as for `HMM.reordered`

        Returns
        -------
        A new `Fit`, whose model and tables use the new order and names. Any labels that you pass
        to its methods must use them too.

        Examples
        --------
        >>> fit = fh.fit([0, 2, 1, 30, 28, 31, 1, 0], 2, fh.Poisson, seed=0)
        >>> fit.reordered([1, 0], ["busy", "quiet"]).model.names
        ('busy', 'quiet')
        """
        m_step = self._m_step.reordered(self._core, numbers := checked_order(self._core, order))
        return replace(self, model=self.model.reordered(numbers, names), _m_step=m_step)

    def _require_own_data(self, source: Source) -> None:
        """Raise an error unless the model has the fit's log-likelihood on this data."""
        statistics = e_step(self._core, source)
        found = statistics.log_likelihood
        if abs(found - self.log_likelihood) > 1e-9 * (statistics.n_observations + abs(found)):
            raise ValueError(
                f"x is not the data of this fit: its log-likelihood is {found:.10g}, but the fit "
                f"has {self.log_likelihood:.10g}. Pass the same x, lengths, weights and labels as "
                "to the fit"
            )

    def uncertainty(
        self,
        x: Data,
        lengths: Lengths = None,
        *,
        weights: ArrayLike | None = None,
        labels: Labels = None,
    ) -> Uncertainty:
        """Compute standard errors and confidence intervals from the observed information.

        Parameters
        ----------
        x, lengths, weights, labels : the data, exactly as it was given to the fit

        Returns
        -------
        An `Uncertainty`, which prints as a table of estimates, standard errors and 95% confidence
        intervals.

        Examples
        --------
        >>> x = [3, 5, 4, 6, 2, 4, 4, 5, 3, 4, 6, 2, 4, 4, 5, 3]
        >>> fh.fit(x, 1, fh.Poisson).uncertainty(x).standard_errors["rates"].round(3)
        array([[0.5]])
        """
        source = as_source(self._core.schema, x, lengths, weights, labels)
        self._require_own_data(source)
        return assess(self._core, source, self._m_step, type(self.model)._holding)

    def bootstrap(
        self,
        x: Data,
        n: int,
        seed: Seed = None,
        *,
        lengths: Lengths = None,
        weights: ArrayLike | None = None,
        labels: Labels = None,
        progress: bool | None = None,
    ) -> list[HMM[E]]:
        """Run a parametric bootstrap: simulate data from the model, and refit the model to it.

        The variation of a parameter across the refitted models estimates its sampling distribution.
        Use it for standard errors and percentile confidence intervals.

        Parameters
        ----------
        x : the data of the fit. Each simulated data set has the same missing values, covariates,
            regressors and numbers of trials. It also has the same sequence lengths, unless the
            model has `end`, in which case the lengths are simulated too
        n : the number of bootstrap replicates
        seed : the random seed. The same seed gives the same models
        lengths, weights, labels : as they were given to the fit. The weights must be whole numbers.
            A step that has a label in the data is labelled with its simulated state
        progress : as for `HMM.fit`

        Returns
        -------
        A list of n models. To undo label switching, the states of each model are put in the order
        that best matches the fitted model. Each parameter that is an angle lies within pi of its
        value in the fitted model.

        Examples
        --------
        >>> x = np.random.default_rng(0).poisson(4, 100)
        >>> models = fh.fit(x, 1, fh.Poisson).bootstrap(x, 200, seed=0)
        >>> print(np.std([model.emission.rates for model in models]).round(1))
        0.2
        """
        source = as_source(self._core.schema, x, lengths, weights, labels)
        return self.model._bootstrap(self, source, n, seed, progress)

    def _convergence(self) -> str:
        n = len(self.history) - 1
        iterations = f"{n:,} iteration{'s' * (n != 1)}"
        return (
            f"converged in {iterations}" if self.converged else f"did not converge in {iterations}"
        )

    def _kind(self) -> str:
        k, emission = self.model.n_states, self.model.emission
        family = "no" if emission is None else type(emission).__name__
        return f"{k} state{'s' * (k != 1)} with {family} emissions"

    def __repr__(self) -> str:
        log_likelihood = log_likelihood_text(self.log_likelihood, self._n_scored)
        facts = [self._kind(), f"log-likelihood {log_likelihood}", self._convergence()]
        if self._starts and (n := len(self._starts.shortfalls)) > 1:
            facts.append(f"reached from {self._starts.n_best} of {n} starting points")
        return f"<Fit: {', '.join(facts)}>"

    def __str__(self) -> str:
        text = partial(log_likelihood_text, n_observations=self._n_scored)
        rows = [
            ["Log-likelihood", text(self.log_likelihood)],
            ["Observations", f"{self.n_observations:,.10g}"],
        ]
        with suppress(NotImplementedError, ValueError):  # A user's class may not count parameters.
            rows += [["Parameters", f"{self.n_parameters:,}"], ["AIC", text(self.aic)]]
            rows += [["BIC", text(self.bic)]]
        notes = [
            f"The fit {self._convergence()}.",
            *_search_notes(self._starts),
            *prior_notes(self._core, self._m_step),
        ]
        return "\n".join([f"Hidden Markov model: {self._kind()}", aligned(rows), *notes])


def _search_notes(starts: Starts | None) -> list[str]:
    """The lines that say how many starting points led to the best maximum."""
    if starts is None or (n := len(starts.shortfalls)) == 1:
        return []
    if starts.n_best > 1:
        return [f"This maximum was reached from {starts.n_best} of {n} starting points."]
    return [
        f"This maximum was reached from only 1 of {n} starting points.",
        "Increase restarts to look for a higher maximum.",
    ]
