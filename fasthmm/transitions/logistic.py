"""Transitions whose log-odds are linear in covariates."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count, numbers, read_only, require, whole_numbers
from ..data.factors import covariate_rows
from ..data.limits import require_room
from ..data.schema import Headers
from ..data.sources import Batch
from ..engine import Counts, Markov, StepTransitions, VaryingMarkov
from ..engine.markov import logarithm
from ..kernels.transitions import logistic
from ..parameters import Parameter
from ..parameters.checks import require_redundant
from ..parameters.preconditioner import Preconditioner
from ..parameters.whitening import design_factor, recentring
from .base import Transitions
from .separation import separation_warnings
from .softmax import SoftmaxStatistics
from .spread import Spread, spread_of

# A covariate has a long tail if its range is this many times that of its bulk.
_LONG_TAIL = 5.0
# The changes in log-odds, across a covariate's bulk, of the slopes that `_perturbations` tries.
_TRIAL_LOG_ODDS = (-32.0, 32.0, -4.0, 4.0, -0.5, 0.5)


class Logistic(Transitions):
    """Transitions that depend on covariates through a multinomial logistic regression.

    With z[t] the covariates of step t, the model is

        eta[i, j] = coefficients[i, j, 0] + coefficients[i, j, 1:] @ z[t]
        P(state[t] = j | state[t - 1] = i) = exp(eta[i, j]) / sum(exp(eta[i, :]))

    `fh.fit` uses this transition model by default when the data has covariates.

    Parameters
    ----------
    coefficients : (K, K, 1 + C), an intercept and a slope for each covariate. An intercept of -inf
        forbids the transition. A fit keeps the coefficients of each state's baseline transition at
        0, so the other coefficients are log-odds against the baseline
    centres, scales : (C,), the means and standard deviations of the covariates, which the first fit
        records. They do not affect any probability. They are used by `pseudocount`, whose
        pseudo-observations lie one standard deviation above and below the mean of each covariate
    n_redundant : the number of covariates that were constant, or linear combinations of the others,
        in the data of the latest fit. `n_parameters` does not count their slopes
    baselines : (K,), the destination of each state's baseline transition (the reference category).
        The default is the self-transition or, if that is forbidden, the first allowed transition

    Examples
    --------
    >>> rising = fh.Logistic([[[0, 0], [-2, 1]], [[-2, -1], [0, 0]]])
    >>> rising.matrices([2.0]).round(2)
    array([[[0.5 , 0.5 ],
            [0.02, 0.98]]])
    >>> model = fh.HMM([1, 0], rising, fh.Poisson([1, 9]))
    >>> model.viterbi(fh.Sequences([1, 4, 4], covariates=[0, -5, 5])).path
    array([0, 0, 1])
    """

    # The built-in kinds annotate their attributes, so a type checker should flag any other name.
    if TYPE_CHECKING:
        __getattr__: None  # type: ignore[assignment, misc]

    parameters = {"coefficients": Parameter("K, K, F")}
    settings = ("centres", "scales", "n_redundant", "baselines")
    _optional_settings = ("n_redundant", "baselines")
    _is_local, _intercepts_have_units = True, False

    def __init__(
        self,
        coefficients: ArrayLike,
        centres: ArrayLike | None = None,
        scales: ArrayLike | None = None,
        n_redundant: int = 0,
        baselines: ArrayLike | None = None,
    ) -> None:
        self.coefficients = array = _checked(coefficients)
        self.n_states, self.n_covariates = len(array), array.shape[2] - 1
        self.centres = None if centres is None else self._for_each_covariate("centres", centres)
        self.scales = None if scales is None else self._for_each_covariate("scales", scales)
        self._centres = np.zeros(self.n_covariates) if self.centres is None else self.centres
        self.n_redundant = count("n_redundant", n_redundant)
        require_redundant(self.n_redundant, self.n_covariates, "covariates")

        self._is_allowed = allowed = array[:, :, 0] > -np.inf
        states = np.arange(self.n_states)
        self.baselines = None if baselines is None else _checked_baselines(baselines, allowed)
        baselines = _default_baselines(allowed) if self.baselines is None else self.baselines
        self._baselines = baselines
        self._is_free = allowed & (states != baselines[:, None])
        self._contrasts = np.where(allowed[:, :, None], array - array[states, baselines, None], 0)

    def _for_each_covariate(self, name: str, value: ArrayLike) -> Array:
        array = numbers(name, value).astype(np.float64)
        if array.shape != (self.n_covariates,):
            raise ValueError(
                f"{name} must have the shape ({self.n_covariates},), not {array.shape}"
            )
        require(name, array, np.isfinite(array), "finite")
        return read_only(array)

    @classmethod
    def initial(cls, guess: Array, covariates: Array, rng: np.random.Generator) -> Self:
        coefficients = np.zeros((*guess.shape, 1 + covariates.shape[1]))
        coefficients[:, :, 0] = logarithm(guess)
        given = cls(coefficients)
        return given._with_contrasts(given._contrasts, Spread.of(covariates))

    def _with_forbidden(self, contrasts: Array) -> Array:
        """Return a copy of the contrasts with an intercept of -inf at each forbidden transition.

        The contrasts are the coefficients minus those of their state's baseline transition.
        """
        coefficients = contrasts.copy()
        coefficients[~self._is_allowed, 0] = -np.inf
        return coefficients

    def _with_contrasts(self, contrasts: Array, spread: Spread) -> Self:
        n_redundant = int((~spread.is_independent).sum()) if spread.n else self.n_redundant
        return type(self)(
            self._with_forbidden(contrasts),
            *self._centres_and_scales(spread),
            n_redundant,
            **self._other_baselines(),
        )._with_headers(self._headers)

    def _other_baselines(self) -> dict[str, Any]:
        """Return the argument `baselines` only if it is set, as a subclass may not accept it."""
        return {} if self.baselines is None else {"baselines": self.baselines}

    def _suited_to(
        self, groups: Mapping[str, Array], others: Sequence[Mapping[str, Array]]
    ) -> Self:
        """Replace each baseline that is in a group of `equal` by a transition that is in none."""
        states, is_grouped = np.arange(self.n_states), np.asarray(groups["coefficients"].any(2))
        is_spare = self._is_allowed & ~is_grouped
        must_move = is_grouped[states, self._baselines] & is_spare.any(1)
        if not must_move.any():
            return self
        baselines = np.where(must_move, is_spare.argmax(1), self._baselines)
        for rows in (array[must_move] for own in others for array in own.values()):
            if (rows != rows[:, :1]).any():
                raise ValueError(
                    "`equal` constrains the baseline transition (reference category) of a state, "
                    "so the fit needs another baseline. Changing the baseline would change the "
                    "meaning of frozen and prior_sds. Start from fh.Logistic(coefficients, "
                    f"baselines={baselines.tolist()}), and specify frozen and prior_sds in terms "
                    "of the log-odds against these baselines"
                )
        return self._from_arguments(self._arguments() | {"baselines": baselines})

    def _centres_and_scales(self, spread: Spread) -> tuple[Array | None, Array | None]:
        """Return the centres and scales, taking those that are not yet known from `spread`."""
        if not spread.n:
            return self.centres, self.scales
        if self.centres is None:
            return spread.means, spread.scales
        if self.scales is None or self.scales.all():
            return self.centres, self.scales
        # A rare indicator may have been constant in the first data, such as a search's sample.
        return self.centres, np.where(self.scales > 0, self.scales, spread.scales)

    def _parameter_values(self) -> dict[str, Array]:
        return {"coefficients": self._with_forbidden(self._contrasts)}

    @cached_property
    def _fixed_entries(self) -> dict[str, Array]:
        return {"coefficients": ~self._is_free[:, :, None].repeat(1 + self.n_covariates, 2)}

    def _whitening(self, statistics: SoftmaxStatistics) -> dict[str, Array]:
        spread = statistics.spread
        return {"coefficients": design_factor(spread.means, spread.covariance)}

    def _units(self, statistics: SoftmaxStatistics | None = None) -> dict[str, Array]:
        if self.scales is None:
            return {}
        slopes = 1 / np.where(self.scales > 0, self.scales, 1 + abs(self._centres))
        units = np.append(1 + abs(self._centres) @ slopes, slopes)
        return {"coefficients": np.broadcast_to(units, self.coefficients.shape)}

    def _reordered(self, order: Array) -> Self:
        cells, baselines = np.ix_(order, order), np.argsort(order)[self._baselines[order]]
        # Each state keeps its baseline, since constraints and priors refer to it.
        is_default = np.array_equal(baselines, _default_baselines(self._is_allowed[cells]))
        arguments = self.coefficients[cells], self.centres, self.scales, self.n_redundant
        if is_default and self.baselines is None:
            return type(self)(*arguments)
        return type(self)(*arguments, baselines=baselines)

    def _has_free_parameters(self) -> Array:
        return self._is_free.any(1)

    def matrices(self, covariates: ArrayLike) -> Array:
        rows = covariate_rows(covariates, self._headers, self.n_covariates)
        return np.exp(self._log_matrices(rows))

    def _log_matrices(self, covariates: Array) -> Array:
        values = self._with_forbidden(self._contrasts)
        logits = values[:, :, 0] + np.tensordot(covariates, values[:, :, 1:], (1, 2))
        return logits - np.logaddexp.reduce(logits, 2, keepdims=True)

    # In the kernels

    @property
    def _is_compiled(self) -> bool:
        return True

    def _markov(self, start: Array, ends: bool) -> Markov:
        k, width = self.n_states, self.n_covariates
        n_features, n_products = logistic.padded_sizes(width)
        steps = StepTransitions(
            logistic.fill,
            logistic.count,
            np.concatenate(
                [self._with_forbidden(self._contrasts), self._centres, self._baselines], None
            ),
            width,
            n_sums=k * k * (1 + n_features) + k * k * (k - 1) // 2 * n_products,
            cost=k * k * (0.4 + 0.05 * width),
            scratch_rows=logistic.scratch_rows(width),
        )
        return VaryingMarkov(start, steps)

    def _from_counts(self, counts: Counts, batch: Batch) -> SoftmaxStatistics:
        places = _places(self.n_states, self.n_covariates)
        sums = np.append(counts.transitions, 0.0)
        totals, gradient, couplings = (sums[where] for where in places)
        spread = (
            spread_of(batch.sequences, batch.weights)
            if self.n_covariates
            else Spread.of(np.empty((0, 0)))
        )
        return SoftmaxStatistics(
            totals, gradient, couplings, self._contrasts, self._centres, spread
        )

    def _can_use(self, statistics: object) -> bool:
        return isinstance(statistics, SoftmaxStatistics)

    def _arrivals(self, counts: Counts) -> Array:
        k = self.n_states
        return counts.transitions[: k * k].reshape(k, k).sum(0)

    # The M-step

    def update(
        self, statistics: SoftmaxStatistics, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        if "coefficients" in self._checked_frozen(frozen):
            return self
        step = self._with_prior(statistics, pseudocount).step(self._is_free)
        return self._with_contrasts(self._contrasts + step, statistics.spread)

    def _preconditioner(
        self, statistics: SoftmaxStatistics, pseudocount: float
    ) -> Preconditioner | None:
        if self._has_own_update or not self._is_free.any():
            return None
        return self._with_prior(statistics, pseudocount).preconditioner(self._is_free)

    def _after(self, preconditioner: Preconditioner) -> Self:
        values = self._parameter_values()["coefficients"]
        return self._with_values(
            {"coefficients": values + preconditioner.change().reshape(values.shape)}
        )

    def _with_prior(self, statistics: SoftmaxStatistics, pseudocount: float) -> SoftmaxStatistics:
        """Return the statistics at the current coefficients, plus those of the pseudocount."""
        total = statistics.about(self._contrasts, self._centres)
        if pseudocount:
            total += pseudocount * self._pseudo_transitions(
                *self._centres_and_scales(statistics.spread)
            )
        return total

    def _adapted_to(self, statistics: SoftmaxStatistics) -> Self:
        centres, scales = self._centres_and_scales(statistics.spread)
        if centres is self.centres and scales is self.scales:
            return self
        return self._with_contrasts(self._contrasts, statistics.spread)

    def _prior_covariates(self, centres: Array | None, scales: Array | None) -> Array:
        """Return the rows of covariates among which a pseudocount is divided.

        They lie one standard deviation to each side of the centres, along each covariate.
        """
        centres = self._centres if centres is None else centres
        if scales is None or not self.n_covariates:
            return centres[None]
        return centres + np.concatenate([np.diag(scales), -np.diag(scales)])

    def _pseudo_transitions(self, centres: Array | None, scales: Array | None) -> SoftmaxStatistics:
        """Return the statistics of one occurrence of each allowed transition."""
        covariates, counts = (
            self._prior_covariates(centres, scales),
            self._is_allowed.astype(np.float64),
        )
        features = np.insert(covariates - self._centres, 0, 1.0, 1)
        matrices = self.matrices(covariates)
        expected = matrices * counts.sum(1, keepdims=True)
        gradient = np.einsum("nij,nc->ijc", counts - expected, features) / len(features)
        pairs = expected[..., None] * matrices[:, :, None] * (1 - np.eye(self.n_states))
        couplings = np.einsum("nijl,nc,nd->ijlcd", pairs, features, features) / len(features)
        point = self._contrasts, self._centres
        return SoftmaxStatistics(counts, gradient, couplings, *point, Spread.of(covariates))

    def _log_prior(self) -> float:
        logs = self._log_matrices(self._prior_covariates(self.centres, self.scales))
        return float(logs.mean(0)[self._is_allowed].sum())

    def _prior_gradient(self) -> dict[str, Array]:
        return self._gradient(self._pseudo_transitions(self.centres, self.scales))

    def _gradient(self, statistics: SoftmaxStatistics) -> dict[str, Array]:
        centred = statistics.about(self._contrasts, self._centres).gradient
        return {"coefficients": centred @ recentring(self._centres).T}

    # Once a fit has converged

    def _perturbations(self, statistics: SoftmaxStatistics) -> Iterator[Self]:
        """Yield other slopes for covariates that have long tails.

        A few outlying values of a covariate can create a local maximum at a slope near 0.
        """
        if self._has_own_update:
            return
        spread = statistics.spread
        low, medians, high = spread.bulk
        has_tail = spread.is_independent & (spread.high - spread.low > _LONG_TAIL * (high - low))
        is_slight = abs(self._contrasts[:, :, 1:]) * (high - low) < 1
        for i, j, c in np.argwhere(self._is_free[:, :, None] & has_tail & is_slight):
            for log_odds in _TRIAL_LOG_ODDS:
                contrasts, slope = self._contrasts.copy(), log_odds / (high[c] - low[c])
                contrasts[i, j, [0, 1 + c]] += -slope * medians[c], slope
                yield self._with_contrasts(contrasts, spread)

    def _fit_warnings(
        self, statistics: SoftmaxStatistics, pseudocount: float, headers: Headers
    ) -> Iterator[str]:
        if not pseudocount:  # A prior keeps every estimate finite.
            may_diverge = np.asarray(~self._fixed_entries["coefficients"].all(2))
            yield from separation_warnings(statistics, self._is_allowed, may_diverge)


def _checked(coefficients: ArrayLike) -> Array:
    array = numbers("coefficients", coefficients).astype(np.float64, "C")
    if array.ndim != 3 or array.shape[0] != array.shape[1] or not array.size:
        raise ValueError(
            "coefficients must have the shape (K, K, 1 + C), an intercept and a slope for each "
            f"covariate, not {array.shape}"
        )
    is_valid = np.isfinite(array)
    if not is_valid.all():
        is_forbidden = array[:, :, 0] == -np.inf
        is_valid[:, :, 0] |= is_forbidden
        require("coefficients", array, is_valid, "finite. Only an intercept may be -inf")
        if (stuck := np.flatnonzero(is_forbidden.all(1))).size:
            raise ValueError(
                f"coefficients forbids every transition from state {stuck[0]}. Give at least one "
                "of them a finite intercept"
            )
    return read_only(array)


def _default_baselines(is_allowed: Array) -> Array:
    """Return each state's self-transition if it is allowed, or else its first allowed one."""
    return np.where(is_allowed.diagonal(), np.arange(len(is_allowed)), is_allowed.argmax(1))


def _checked_baselines(baselines: ArrayLike, is_allowed: Array) -> Array:
    array, k = whole_numbers("baselines", baselines), len(is_allowed)
    if array.shape != (k,):
        raise ValueError(f"baselines must have the shape ({k},), not {array.shape}")
    is_valid = (array < k) & is_allowed[range(k), array % k]
    require("baselines", array, is_valid, "a state to which a transition is allowed")
    return read_only(array.copy())


@cache
def _places(k: int, width: int) -> tuple[Array, Array, Array]:
    """Return the indices of the counts, gradient and couplings in the kernel's sums.

    An index of -1 marks an entry that is always zero.
    """
    require_room(f"fitting Logistic with {k:,} states", 64 * k**3 * (1 + width) ** 2)
    n_features, n_products = logistic.padded_sizes(width)
    cells = np.arange(k * k).reshape(k, k)
    gradient = k * k + cells[:, :, None] * n_features + np.arange(1 + width)
    pairs = np.arange(k)[:, None, None] * (k * (k - 1) // 2) + _numbered_pairs(k, 1)
    couplings = pairs[..., None, None] * n_products + _numbered_pairs(1 + width, 0)
    couplings += k * k * (1 + n_features)
    couplings[:, range(k), range(k)] = -1
    return cells, gradient, couplings


def _numbered_pairs(n: int, least_gap: int) -> Array:
    """Return a symmetric table that numbers the pairs with j - i >= least_gap, row by row."""
    table, (rows, columns) = np.zeros((n, n), np.intp), np.triu_indices(n, least_gap)
    table[rows, columns] = table[columns, rows] = np.arange(len(rows))
    return table
