"""Counts that vary more than a Poisson's.

The best mean is the data's, whatever the size. The size has no sufficient statistics, so its
M-step raises a lower bound that touches the objective. With s = 1 / size, that objective is a
Poisson's plus B(s) - A(s), where B sums the Poisson deviances of x + size from mean + size, and
both are positive mixtures of s / (1 + t s) over t >= 0. So A lies under its tangent and, by
Jensen's inequality, B lies over the one such curve that has its value and its slope.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..checks import Array, require
from ..engine import Density
from ..engine.markov import logarithm
from ..kernels.families import negative_binomial
from ..kernels.families.special import LARGE
from ..kernels.families.termwise import SCRATCH_ROWS
from ..kernels.families.variances import NO_DATA
from ..parameters import Parameter
from ..statistics import over
from . import exact
from .base import Recount
from .builtin import BuiltIn, averages, by_state, laid_out, read_about_means
from .counts import COUNT_RULES, LARGEST_COUNT, guessed_means
from .gaussian.rows import CANCELLATION, is_precise
from .marginals import Marginals, from_scipy
from .special import digamma_gap, divergence, log_ratio, stirling_error

LEAST_EXCESS = 1e-6
"""A fit takes a size no higher than where the variance exceeds the mean by this share."""

_LISTED = np.arange(float(LARGE))
_STEPS = _LISTED[:-1]


@dataclass(frozen=True, eq=False)
class Dispersions:
    """For each state and feature, (K, D): the values' count and mean, and the bound at `sizes`."""

    counts: Array
    means: Array
    sizes: Array
    deviances: Array
    """B, about `means`."""
    slopes: Array
    """-dB / d size"""
    drops: Array
    """-dA / d size"""

    def _moved(self, means: Array) -> tuple[Array, Array]:
        """What B and its slope gain when they are taken about other means."""
        own, theirs = self.means + self.sizes, means + self.sizes
        return self.counts * own * divergence(theirs, own), self.counts * divergence(own, theirs)

    def about(self, means: Array) -> "Dispersions":
        deviances, slopes = self._moved(means)
        return replace(
            self, means=means, deviances=self.deviances + deviances, slopes=self.slopes + slopes
        )

    def elasticities(self) -> Array:
        """d log B / d log s, which is in (0, 1]."""
        ones = np.ones(self.counts.shape)
        return averages(self.sizes * self.slopes, self.deviances, ones).clip(1e-100, 1)

    def at(self, sizes: Array) -> "Dispersions":
        """The same bound, described at other sizes."""
        if sizes is self.sizes or np.array_equal(sizes, self.sizes):
            return self
        factors = 1 + self.elasticities() * (sizes / self.sizes - 1)
        bound = self.deviances / factors, self.slopes / factors**2
        return Dispersions(
            self.counts, self.means, sizes, *bound, self.drops * (self.sizes / sizes) ** 2
        )

    def __add__(self, other: "Dispersions") -> "Dispersions":
        counts = self.counts + other.counts
        means = averages(self.counts * self.means + other.counts * other.means, counts, self.means)
        a, b = self.at(other.sizes).about(means), other.about(means)
        bound = a.deviances + b.deviances, a.slopes + b.slopes, a.drops + b.drops
        return Dispersions(counts, means, other.sizes, *bound)

    def __rmul__(self, factor: float) -> "Dispersions":
        bound = factor * self.deviances, factor * self.slopes, factor * self.drops
        return Dispersions(factor * self.counts, self.means, self.sizes, *bound)


def _running_sums(first: Array, steps: Array) -> Array:
    return np.concatenate([first[..., None], steps], axis=-1).cumsum(-1)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class NegativeBinomial(BuiltIn):
    """Independent counts whose variance is means + means^2 / sizes.

    Parameters
    ----------
    means : (K, D), or (K,) for one feature
    sizes : likewise. A large one gives a Poisson, and a fit stops at 1e6 times the mean

    Examples
    --------
    >>> geometric = fh.NegativeBinomial([1], [1])
    >>> np.exp(geometric.log_density([0, 1, 2])).ravel()
    array([0.5  , 0.25 , 0.125])
    """

    means: Array
    sizes: Array
    parameters = {
        "means": Parameter("K, D", "non-negative"),
        "sizes": Parameter("K, D", "positive"),
    }

    def __init__(self, means: ArrayLike, sizes: ArrayLike) -> None:
        vars(self).update(means=means, sizes=sizes)
        self._check()
        require("means", self.means, self.means <= LARGEST_COUNT, "in 0..2**64")
        require("sizes", self.sizes, abs(np.log10(self.sizes)) <= 100, "in 1e-100..1e100")

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        """By moments. A guess at the states makes each look narrow, so none starts as a Poisson."""
        means = guessed_means(x, posteriors, LARGEST_COUNT)
        is_seen = (x >= 0) & (x <= LARGEST_COUNT)
        counts, x = posteriors.T @ is_seen, np.where(is_seen, x, 0.0)
        first, second = (averages(posteriors.T @ x**n, counts, means**n) for n in (1, 2))
        excess = np.maximum(second - first**2 - first, 0.5 * means)
        return cls(means, np.maximum(means**2 / excess, 0.1))

    def _spread_names(self) -> Collection[str]:
        return []

    def _density(self) -> Density:
        return self._describe(self.means)

    def _describe(self, pivots: Array) -> Density:
        means, sizes = self.means, self.sizes
        (k, d), inverses = means.shape, 1 / (means + sizes)
        shifted, log_odds = sizes[..., None] + _STEPS, np.log1p(means / sizes)
        log_steps = logarithm(shifted * (means * inverses)[..., None] / (_STEPS + 1))
        layouts = negative_binomial.TABLE.sized(K=k, D=d), negative_binomial.SUMS.sized(K=k, D=d)
        table = layouts[0].pack(
            log_probs=_running_sums(-sizes * log_odds, log_steps),
            listed_log_ratios=log_ratio(_LISTED, pivots[..., None], sizes[..., None]),
            listed_drops=_running_sums(0 * sizes, 1 / shifted - np.log1p(1 / shifted)),
            means=means,
            sizes=sizes,
            inverses=inverses,
            peaks=-0.5 * log_odds - stirling_error(sizes),
            pivots=pivots,
            pivot_inverses=1 / (pivots + sizes),
            gaps=digamma_gap(sizes),
        )
        return laid_out(
            (negative_binomial.fill, negative_binomial.count),
            table,
            layouts,
            width=d,
            cost=0.25 * k * d,
            scratch_rows=SCRATCH_ROWS,
            exact=partial(exact.negative_binomial, means, sizes),
            **COUNT_RULES,
        )

    def from_sums(self, sums: Array, recount: Recount | None = None) -> Dispersions:
        return read_about_means(self.means, sums, recount, self._about, self._describe)

    def _about(self, pivots: Array, sums: Array) -> tuple[Dispersions, bool]:
        raw = negative_binomial.SUMS.sized(K=self.n_states, D=self.n_features).split(sums)
        means = averages(raw.totals, raw.counts, pivots)
        found = Dispersions(raw.counts, means, self.sizes, raw.deviances, raw.slopes, raw.drops)
        moved = found._moved(pivots)
        deviances = np.maximum(raw.deviances - moved[0], 0)
        slopes = np.maximum(raw.slopes - moved[1], 0)
        is_good = is_precise(raw.counts, raw.deviances, deviances + self.sizes * raw.drops)
        return Dispersions(raw.counts, means, self.sizes, deviances, slopes, raw.drops), is_good

    def is_delicate(self, statistics: Dispersions) -> Array:
        left = statistics.deviances + statistics.sizes * statistics.drops
        return by_state(statistics.about(self.means).deviances > CANCELLATION * left)

    def update(
        self, statistics: Dispersions, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        means = self.means
        if "means" in frozen:
            statistics = statistics.about(means)
        else:
            moves = (statistics.counts > NO_DATA) & ~self.fixed_entries["means"]
            means = np.where(moves, statistics.means, means)
        if "sizes" in frozen:
            return self.with_estimates({"means": means})
        # With the elasticity e, the bound is highest where s has grown by this factor.
        pulls = np.sqrt(statistics.slopes / np.maximum(statistics.drops, NO_DATA))
        factors = 1 + (pulls - 1) / np.maximum(1 - statistics.elasticities(), 1e-9)
        most = np.maximum(self.sizes, np.maximum(means, 1) / LEAST_EXCESS)
        sizes = np.minimum(statistics.sizes / factors.clip(1e-100, 1e9), most)
        sizes = np.where(statistics.drops > NO_DATA, sizes, self.sizes)
        return self.with_estimates({"means": means, "sizes": sizes})

    def gradient(self, statistics: Dispersions) -> dict[str, Array]:
        ratios = over(statistics.means, self.means)
        return {
            "means": statistics.counts * (ratios - 1) * self.sizes / (self.sizes + self.means),
            "sizes": statistics.drops - statistics.about(self.means).slopes,
        }

    def parameter_units(self) -> dict[str, Array]:
        return {"means": np.sqrt(1 + self.means / self.sizes)}

    def state_means(self) -> Array:
        return self.means[:, 0]

    def marginals(self, x: Array) -> Marginals:
        # Near a Poisson, SciPy's p keeps few digits of 1 - p. So the size follows the rounded p.
        p = np.minimum(self.sizes / (self.sizes + self.means), 1 - 1e-10)
        sizes = self.means * p / (1 - p)
        return from_scipy("nbinom", np.where(sizes > 0, sizes, 1.0), np.where(sizes > 0, p, 1.0))

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        states = self._states(states)
        sizes = self.sizes[states]
        return np.asarray(rng.poisson(self.means[states] / sizes * rng.standard_gamma(sizes)))
