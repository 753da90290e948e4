"""What a fit returns."""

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
    """A fitted model, and how it was reached. `print(fit)` gives a summary.

    Attributes
    ----------
    model : the fitted `HMM`
    log_likelihood : of that model: summed over the sequences, weighted, and jointly with any labels
    history : the objective before each iteration and after the last, which never falls. It is the
        log-likelihood, plus the log-prior of any pseudocounts, `prior_sds` and smoothed start
    converged : whether the fit stopped at a maximum, and not for another reason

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
        """The objective that each start of the search reached, best first.

        A start that was dropped early has its objective at that time, and one whose variance
        collapsed has -inf. On large data, the starts are compared on a sample, and their objectives
        are estimates. A fit without a search has one start.
        """
        return self.history[-1:] - (self._starts.shortfalls if self._starts else 0)

    @property
    def n_parameters(self) -> int:
        """The model's free parameters, less those that were frozen. Equal entries count once."""
        return self._m_step.count_free(self._core) - self._n_redundant

    @property
    def n_observations(self) -> float:
        """The n of BIC: the number of steps at which something was scored, times their weights."""
        return int(self._n_scored) if self._n_scored % 1 == 0 else self._n_scored

    @property
    def aic(self) -> float:
        """Akaike's information criterion on the fit's data. Lower is better."""
        return Criteria(self.log_likelihood, self.n_parameters, self._n_scored).aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion on the fit's data. Lower is better."""
        return Criteria(self.log_likelihood, self.n_parameters, self._n_scored).bic

    def reordered(self, order: ArrayLike, names: Sequence[str] | None = None) -> Fit[E]:
        """The same fit with its model's states in another order, and named.

        Parameters
        ----------
        order, names : as for `HMM.reordered`

        Returns
        -------
        A `Fit`, whose tables use that order and those names. Labels must then use them too.

        Examples
        --------
        >>> fit = fh.fit([0, 2, 1, 30, 28, 31, 1, 0], 2, fh.Poisson, seed=0)
        >>> fit.reordered([1, 0], ["busy", "quiet"]).model.names
        ('busy', 'quiet')
        """
        m_step = self._m_step.reordered(self._core, numbers := checked_order(self._core, order))
        return replace(self, model=self.model.reordered(numbers, names), _m_step=m_step)

    def _require_own_data(self, source: Source) -> None:
        """Refuse data on which the model does not have the fit's log-likelihood."""
        statistics = e_step(self._core, source)
        found = statistics.log_likelihood
        if abs(found - self.log_likelihood) > 1e-9 * (statistics.n_observations + abs(found)):
            raise ValueError(
                f"x is not the data of this fit: its log-likelihood is {found:.10g}, and the fit's "
                f"is {self.log_likelihood:.10g}. Pass the same x, lengths, weights and labels"
            )

    def uncertainty(
        self,
        x: Data,
        lengths: Lengths = None,
        *,
        weights: ArrayLike | None = None,
        labels: Labels = None,
    ) -> Uncertainty:
        """Standard errors and intervals, from the observed information.

        Parameters
        ----------
        x, lengths, weights, labels : as they were given to the fit

        Returns
        -------
        An `Uncertainty`, which prints as a table.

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
        """Refit the model to data simulated from it: a parametric bootstrap.

        The spread of the refitted parameters estimates the sampling error of the fit's.

        Parameters
        ----------
        x : the fit's data. The simulated data has the same missing values, covariates, regressors
            and numbers of trials. It has the same lengths too, unless the model has `end`, in
            which case they are drawn
        n : the number of replicates
        seed : the same seed gives the same models
        lengths, weights, labels : as they were given to the fit. Weights must be whole numbers.
            Where there is a label, the simulated state is known
        progress : as for `HMM.fit`

        Returns
        -------
        n models, with their states in the order that best matches the fit's. Each parameter that
        is an angle lies within pi of the fit's.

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
