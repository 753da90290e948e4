"""The transitions of copying models in genetics: stay, or jump to a randomly drawn state."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers, require
from ..data.factors import covariate_rows
from ..data.limits import require_room
from ..data.packed import PackedSequences
from ..data.sources import Batch
from ..engine import Counts, Markov
from ..engine.jumping import JumpingMarkov
from ..engine.markov import logarithm
from ..kernels.recursions.guard import MIXING
from ..kernels.transitions.jumping import ARRIVALS, EVENTS, STAYS, TIME
from ..parameters import Parameter
from ..parameters.checks import parameter
from ..parameters.counts import count_ratios, log_sum, normalised
from .base import Structured
from .line_search import Line, between, log_dot, maximised
from .ragged import growth_transform

_TARGETS = {"targets": Parameter("K", "distribution")}
_ONE_RATE = {"rates": Parameter("", "non-negative")} | _TARGETS
_OWN_RATES = {"rates": Parameter("K", "non-negative")} | _TARGETS

_N_TYPICAL_GAPS = 16
# With more expected events than this in a mean gap, the likelihood is nearly flat in the rate.
_MANY_EVENTS = 1.0
# `_with_rate` perturbs states one at a time only if there are at most this many.
_MOST_SINGLE_TRIALS = 8

Tallies = dict[str, Array]
"""The statistics, as expected values for each state, (K,).

"arrivals" counts the jumps into the state, and "stays" counts the steps in it without a jump. The
M-step's rate is "events" / "time": the number of Poisson events divided by the time at risk.
"""


class StayOrJump(Structured):
    """Transitions in which the chain either stays or jumps to a randomly drawn state.

    Let d be the gap (the time or distance) between two consecutive steps. The chain jumps from
    state i with probability 1 - exp(-rates[i] * d). It then draws its next state, which may be i
    again, from `targets`:

        stay[i] = exp(-rates[i] * d)
        P(state[t] = j | state[t - 1] = i) = stay[i] * (i == j) + (1 - stay[i]) * targets[j]

    Pass the gaps as the only column of covariates, in which row t is the gap between steps t - 1
    and t. If the data has no covariates, every gap is 1. Copying models in genetics, such as the Li
    and Stephens model, have this form. A step costs O(K) operations instead of O(K^2).

    Parameters
    ----------
    rates : the rate of jumps per unit of the gap, as one number for all states or an array (K,)
    targets : (K,), the distribution of the state after a jump
    typical_gaps : one or more gaps that are typical of the data. The stationary distribution is
        computed for a chain whose gaps are drawn at random from these values. By default, all gaps
        are 1. `fh.fit` takes the values from the data. They matter only if the states have
        different rates

    Examples
    --------
    >>> model = fh.HMM([1, 0], fh.StayOrJump(1.0, [0.2, 0.8]), fh.Poisson([1, 1]))
    >>> model.filter(fh.Sequences([0, 0, 0], covariates=[0, 0, 100])).round(2)
    array([[1. , 0. ],
           [1. , 0. ],
           [0.2, 0.8]])
    """

    n_covariates, default_covariate, least_covariate = 1, 1.0, 0.0
    parameters = _OWN_RATES
    settings = ("typical_gaps",)
    rates: Array
    targets: Array
    typical_gaps: Array | None

    def __init__(
        self, rates: ArrayLike, targets: ArrayLike, typical_gaps: ArrayLike | None = None
    ) -> None:
        self.parameters = _OWN_RATES if numbers("rates", rates).ndim else _ONE_RATE
        if typical_gaps is not None:
            typical_gaps = parameter("typical_gaps", np.ravel(typical_gaps), "N")
            require("typical_gaps", typical_gaps, typical_gaps > 0, "greater than 0")
        super().__init__(rates, targets, typical_gaps)
        self._rates = np.broadcast_to(self.rates, self.n_states)

    @classmethod
    def _from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Rebuild saved transitions. Format 2 had no `typical_gaps`, and assumed gaps of 1."""
        return cls(**{"typical_gaps": 1.0, **arguments})

    @classmethod
    def initial(cls, guess: Array, covariates: Array, rng: np.random.Generator) -> Self:
        """Create starting values with a rate for each state. See `fh.Transitions.initial`."""
        if len(guess) > 1 and not guess.all():
            raise ValueError(
                "StayOrJump can jump to any state, so it cannot be used with left_right. Omit "
                "that option"
            )
        typical_gaps = _typical(covariates[:, :1])
        rates = -np.log(guess.diagonal().clip(0.1, 0.9)) / typical_gaps.mean()
        return cls(rates, np.full(len(guess), 1 / len(guess)), typical_gaps)

    def matrices(self, covariates: ArrayLike) -> Array:
        gaps, k = covariate_rows(covariates, self._headers, 1)[:, :, None], self.n_states
        require_room(f"{len(gaps):,} matrices of {k:,} states", 24 * len(gaps) * k * k)
        events = self._rates[:, None] * gaps
        return np.exp(-events) * np.eye(k) - np.expm1(-events) * self.targets

    def _propagated(self, distributions: Array, covariates: Array | None = None) -> Array:
        events = self.rates * (1.0 if covariates is None else covariates)
        pool = (distributions * -np.expm1(-events)).sum(1, keepdims=True)
        return distributions * np.exp(-events) + pool * self.targets

    def _constant_matrix(self, purpose: str) -> Array:
        return self.matrices([1.0])[0]

    def _typical_jumping(self) -> tuple[Array, Array]:
        """Return each state's probability of a jump across a typical gap, and its derivative."""
        gaps = np.ones(1) if self.typical_gaps is None else self.typical_gaps
        events = self._rates[:, None] * gaps
        return -np.expm1(-events).mean(1), (gaps * np.exp(-events)).mean(1)

    def _require_stationary_start(self, sequences: PackedSequences) -> None:
        if self.typical_gaps is not None or sequences.covariates is None or not self.rates.ndim:
            return
        gaps = np.delete(sequences.covariates, sequences.first_rows, 0)
        if (gaps != 1).any():
            raise ValueError(
                "with a rate for each state, the stationary distribution depends on the gaps, and "
                "the gaps in this data are not all 1. Pass "
                f"typical_gaps={_typical(gaps).mean():.3g} (the mean gap) to fh.StayOrJump, or "
                "pass a sample of the gaps as typical_gaps"
            )

    def stationary(self) -> Array:
        """Compute the stationary distribution of a chain whose gaps are drawn from `typical_gaps`.

        If all states have the same positive rate, the result is `targets` for any gaps.

        Returns
        -------
        An array (K,), proportional to `targets` divided by each state's probability of a jump.

        Examples
        --------
        >>> fh.StayOrJump(0.1, [0.2, 0.8]).stationary()
        array([0.2, 0.8])
        """
        jumping = self._typical_jumping()[0]
        (still,) = np.nonzero(jumping == 0)
        if not len(still):
            shares = self.targets * (jumping.min() / jumping)
            return shares / shares.sum()
        if len(still) > 1 or not self.targets[still[0]]:
            raise ValueError(
                f"this chain has no unique stationary distribution, because state {still[0]} has "
                "a rate of 0 and cannot be reached from every other state. Give it a positive "
                "rate, or pass initial probabilities as start"
            )
        return (jumping == 0).astype(np.float64)

    # In the kernels

    def _markov(self, start: Array, ends: bool) -> Markov:
        return JumpingMarkov(start, self._rates, self.targets)

    def _mixes(self, sequences: PackedSequences) -> bool:
        assert sequences.covariates is not None
        gaps = np.delete(sequences.covariates, sequences.first_rows)
        least = self._rates.min() * (gaps.min() if len(gaps) else 0.0)
        return bool(-np.expm1(-least) * self.targets.min() >= MIXING)

    def _from_counts(self, counts: Counts, batch: Batch) -> Tallies:
        sums = counts.transitions
        rows = {"arrivals": ARRIVALS, "stays": STAYS, "events": EVENTS, "time": TIME}
        return {name: sums[row] for name, row in rows.items()}

    def _can_use(self, statistics: object) -> bool:
        return isinstance(statistics, dict) and "events" in statistics

    def _arrivals(self, counts: Counts) -> Array:
        return counts.transitions[STAYS] + counts.transitions[ARRIVALS]

    # The M-step

    def _by_rate(self, values: Array) -> Array:
        """Sum values over the states if all the states share one rate."""
        return values if self.rates.ndim else np.asarray(values.sum())

    def update(
        self, statistics: Tallies, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        events, time = self._by_rate(statistics["events"]), self._by_rate(statistics["time"])
        fixed, frozen = self._fixed_entries["targets"], self._checked_frozen(frozen)
        values = {
            "rates": np.divide(events, time, out=self.rates.copy(), where=time > 0),
            "targets": normalised(statistics["arrivals"], self.targets, pseudocount, fixed),
        }
        return self._with_values({name: values[name] for name in values if name not in frozen})

    def _updated_as_stationary(
        self, statistics: Tallies, firsts: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        # With one rate, the stationary distribution equals the targets.
        if not self.rates.ndim:
            arrivals = statistics["arrivals"] + firsts
            return self.update(statistics | {"arrivals": arrivals}, pseudocount, frozen)
        events, time = statistics["events"], statistics["time"]
        arrivals = statistics["arrivals"] + pseudocount * ~self._fixed_entries["targets"]

        def score(kind: StayOrJump) -> float:
            total = log_dot(events, logarithm(kind.rates)) - time @ kind.rates
            total += log_dot(arrivals, logarithm(kind.targets))
            return total + log_dot(firsts, logarithm(kind.stationary()))

        def search_line(kind: StayOrJump) -> Line:
            slopes, before = kind._start_gradient(firsts), kind._parameter_values()
            gains, losses = np.maximum(slopes["rates"], 0), np.maximum(-slopes["rates"], 0)
            growth = count_ratios(count_ratios(events, kind.rates) + gains, time + losses)
            after = {
                "rates": kind.rates * np.where(growth > 0, growth, 1.0),
                "targets": growth_transform(
                    arrivals, slopes["targets"], np.zeros(len(time), int), kind.targets
                ),
            }
            names = after.keys() - frozen
            return lambda length: {n: between(before[n], after[n], length) for n in names}

        return maximised(self, score, search_line)

    def _perturbations(self, statistics: Tallies) -> Iterator[Self]:
        """Yield moderate rates in place of extreme ones, where the likelihood is too flat for EM.

        At a high rate every gap has a jump, so a change of rate has almost no effect. At a low rate
        the expected number of events is nearly 0, and EM can only multiply it.
        """
        time = statistics["time"].sum()
        if not time:
            return
        mean_gap = time / (statistics["stays"] + statistics["arrivals"]).sum()
        events = self.rates * mean_gap
        if (is_high := events > _MANY_EVENTS).any():
            for level in np.geomspace(0.1, min(events.max(), 1e4), 8, endpoint=False):
                yield from self._with_rate(is_high & (events > level), level / mean_gap)
        if (is_low := (self.rates * time < 1) & ~self._fixed_entries["rates"]).any():
            for rate in np.geomspace(0.3 / mean_gap, 0.1 / time, 6):
                yield from self._with_rate(is_low, rate)

    def _with_rate(self, is_chosen: Array, rate: float) -> Iterator[Self]:
        """Yield a copy with this rate in all chosen states, then in each alone if they are few."""
        masks = [is_chosen]
        if 1 < is_chosen.sum() <= _MOST_SINGLE_TRIALS:
            masks += [np.arange(self.n_states) == state for state in np.flatnonzero(is_chosen)]
        for mask in masks:
            yield self._with_values({"rates": np.where(mask, rate, self.rates)})

    def _log_prior(self) -> float:
        return log_sum(self.targets)

    def _gradient(self, statistics: Tallies) -> dict[str, Array]:
        by_rates = count_ratios(statistics["events"], self._rates) - statistics["time"]
        by_targets = count_ratios(statistics["arrivals"], self.targets)
        return {"rates": self._by_rate(by_rates), "targets": by_targets}

    def _start_gradient(self, firsts: Array) -> dict[str, Array]:
        """Return the gradient of firsts @ log(stationary distribution) for each parameter.

        A state's stationary probability is proportional to its entry of `targets` divided by its
        probability of a jump.
        """
        surplus = firsts - firsts.sum() * self.stationary()
        jumping, derivatives = self._typical_jumping()
        by_rates = -count_ratios(surplus * derivatives, jumping)
        return {"rates": self._by_rate(by_rates), "targets": count_ratios(surplus, self.targets)}

    def _gradient_as_stationary(self, statistics: Tallies, firsts: Array) -> dict[str, Array]:
        start = self._start_gradient(firsts)
        return {name: own + start[name] for name, own in self._gradient(statistics).items()}


def _typical(gaps: Array) -> Array:
    """Return a few representative gaps: the means of equal-sized groups of the sorted gaps.

    Gaps of 0 are omitted, because the state cannot change across them, so they do not affect the
    stationary distribution.
    """
    ordered = np.sort(gaps[gaps > 0])
    if not len(ordered):
        return np.ones(1)
    n = _N_TYPICAL_GAPS
    totals = np.append(0, ordered.cumsum())
    edges = np.interp(np.linspace(0, len(ordered), n + 1), np.arange(len(totals)), totals)
    return np.diff(edges) * (n / len(ordered))
