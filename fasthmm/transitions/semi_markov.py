"""Transitions with an explicit distribution of dwell times: hidden semi-Markov models.

The engine runs an expanded chain. Its hidden state age * K + i means that state i was entered `age`
steps ago. The chain leaves a state with the hazard of its age, and the oldest age has a
self-transition (Langrock and Zucchini, 2011).
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count, read_only, require
from ..data.schema import Headers
from ..data.sources import Batch
from ..engine import Counts
from ..engine.ageing import AgeingMarkov
from ..engine.markov import logarithm
from ..parameters import Parameter
from ..parameters.checks import distributions, parameter
from ..parameters.counts import count_ratios, log_sum
from ..parameters.declaration import call_repr
from .base import Structured, Transitions
from .hazards import from_hazards, log_extra_steps, log_hazards, sums_to_right, with_tails
from .line_search import Line, between, log_dot, maximised
from .ragged import growth_transform
from .residual_dwell import ResidualDwell
from .stationary import stationary, stationary_gradient

MAX_DURATION = 100_000
"""The limit on `max_duration`. The computing time per step is proportional to `max_duration`."""

_USUAL_FREE_AGES = 30
_RARE_SHARE, _LARGE_SHARE = 1e-3, 0.05  # These are fractions of a state's dwell times.

JUMPS = {"jumps": Parameter("K, K", "distribution")}

Tallies = dict[str, Array]
"""The statistics, as expected counts.

"jumps", (K, K), counts each jump. The other arrays are (K, D), with an entry for each state and
age. "leaves" counts the transitions that leave the state, "stays" counts those that remain in it,
and "firsts" counts the sequences that start there.
"""


def checked_jumps(jumps: ArrayLike) -> Array:
    """Check the argument `jumps`. A row of zeros is absorbing, and gets 1 on the diagonal."""
    matrix = parameter("jumps", jumps, "K, K")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"jumps must have the shape (K, K), not {matrix.shape}")
    matrix = distributions("jumps", matrix + np.diag(~matrix.any(1)), "K, K")
    diagonal = np.diag(matrix.diagonal())
    expected = (
        "0, because a jump leads to another state and the durations determine the dwell times. A "
        "1 on the diagonal is also allowed, and makes the state absorbing"
    )
    require("jumps", matrix, (diagonal == 0) | (diagonal == 1), expected)
    return matrix


def checked_request(max_duration: int | None) -> int | None:
    """Check the argument `max_duration`, which may be None."""
    if max_duration is None:
        return None
    number = count("max_duration", max_duration, 1)
    if number > MAX_DURATION:
        raise ValueError(
            f"max_duration is {number:,}, and the limit is {MAX_DURATION:,}, because the "
            "computing time is proportional to it. Omit max_duration, and the fit will choose it "
            "from the data"
        )
    return number


class SemiMarkov(Structured):
    """Transitions with explicit dwell times (sojourn times): a hidden semi-Markov model.

    The chain remains in state i for a random number of steps, and then jumps to another state:

        P(dwell time = n | state i) = durations[i, n - 1]    for n = 1, ..., D
        P(next state = j | state i is left) = jumps[i, j]

    If a row of `durations` sums to less than 1, the remainder is the probability of a dwell time
    longer than D steps. Those dwell times have a geometric tail: the hazard (the probability of
    leaving at each step) stays at its value for step D.

    The first state of a sequence is entered at step 0, unless the model has `start="stationary"`.
    The last dwell time may be unfinished (right-censored). Results such as paths and posteriors
    refer to the K states, and not to pairs of a state and the time spent in it. The computing time
    per step is proportional to D, which is the attribute `max_duration`.

    Parameters
    ----------
    jumps : (K, K), the transition matrix of the embedded chain. Its diagonal is 0, except that a 1
        on the diagonal or a row of zeros makes a state absorbing. The durations of an absorbing
        state are set to 0
    durations : (K, D), the probability of each dwell time from 1 to D steps

    Examples
    --------
    >>> shifts = fh.SemiMarkov([[0, 1], [1, 0]], [[0, 0, 1], [0, 1, 0]])
    >>> fh.HMM([1, 0], shifts, fh.Poisson([1, 9])).sample(9).states
    array([0, 0, 0, 1, 1, 0, 0, 0, 1])
    >>> shifts.means
    array([3., 2.])
    """

    parameters = JUMPS | {"durations": Parameter("K, N", "distribution")}
    """The parameter "durations" has one more column than the attribute, for the tail."""

    jumps: Array
    _requested: int | None
    """The `max_duration` that a fit must end with. With None, the fit chooses it from the data."""
    _parametric_forms: ClassVar[dict[str, Any]] = {}
    """For each value of `durations=`, the subclass that a fit uses while it chooses the ages.

    The module `durations` defines these subclasses and registers them here.
    """

    def __init__(self, jumps: ArrayLike, durations: ArrayLike) -> None:
        self._set_table(checked_jumps(jumps), with_tails(parameter("durations", durations, "K, D")))
        self._requested = self.max_duration

    def _set_table(self, jumps: Array, table: Array, logs: Array | None = None) -> None:
        """Store the jumps and the table of durations, and derive the hazards from it.

        `table`, (K, D + 1), has the tails in its last column. `logs` is its logarithm, if known.
        """
        self.jumps, self.n_states, self.max_duration = jumps, len(jumps), table.shape[1] - 1
        if len(table) != self.n_states:
            shapes = f"{jumps.shape} and {table[:, :-1].shape}"
            raise ValueError(f"jumps and durations must be (K, K) and (K, D), not {shapes}")
        logs = logarithm(table) if logs is None else logs
        if self._is_absorbing.any():
            only_tail = np.append(np.zeros(self.max_duration), 1.0)
            table = read_only(np.where(self._is_absorbing[:, None], only_tail, table))
            logs = np.where(self._is_absorbing[:, None], logarithm(only_tail), logs)
        self._table, self.durations = table, read_only(table[:, :-1].copy())
        self._log_leaving, self._log_staying = log_hazards(logs)

    @property
    def _is_absorbing(self) -> Array:
        return self.jumps.diagonal() > 0

    @cached_property
    def means(self) -> Array:
        """The mean dwell time of each state in steps, (K,). It is inf for an absorbing state."""
        return read_only(self._means_from_hazards())

    @np.errstate(over="ignore")
    def _means_from_hazards(self) -> Array:
        return 1 + np.exp(log_extra_steps(self._log_leaving, self._log_staying))

    @classmethod
    def initial(
        cls,
        guess: Array,
        covariates: Array,
        rng: np.random.Generator,
        durations: str = "negative_binomial",
        max_duration: int | None = None,
    ) -> Any:
        """Create starting values for `fh.fit`.

        Even if `max_duration` is large, the result represents only the shorter dwell times exactly,
        and has a geometric tail beyond them. The fit later extends the exact range. Such a model is
        fast to evaluate. It also works when `guess` is poor, and when `fh.fit` compares starting
        values on short segments of the data.

        Parameters
        ----------
        guess, covariates, rng : as in `fh.Transitions.initial`
        durations : the family of the dwell times: "negative_binomial", "poisson" or "free". The
            family "free" is non-parametric, with a separate probability for each dwell time
        max_duration : the number of steps after which the hazard is constant. By default, the fit
            chooses it from the data

        Returns
        -------
        Semi-Markov transitions with K states.

        Examples
        --------
        >>> guess = np.array([[0.75, 0.25], [0.5, 0.5]])
        >>> fh.SemiMarkov.initial(guess, np.empty((0, 0)), np.random.default_rng(0)).means
        array([4., 2.])
        """
        names = list(cls._parametric_forms)
        if not (isinstance(durations, str) and durations in names):
            raise ValueError(f"durations must be one of {names}, not {durations!r}")
        requested = checked_request(max_duration)
        leaving = guess * (1 - np.eye(len(guess)))
        hazards = leaving.sum(1, keepdims=True)
        jumps = count_ratios(leaving, hazards)
        if durations != "free":
            means = 1 / np.maximum(hazards[:, 0], 1e-10)
            return cls._parametric_forms[durations]._starting_from(jumps, means, requested)
        n_ages = min(requested or _USUAL_FREE_AGES, _USUAL_FREE_AGES)
        table = from_hazards(np.minimum(hazards, 0.2).repeat(n_ages, 1))
        return cls._from_arguments({"jumps": jumps, "durations": table, "max_duration": requested})

    def _arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {"jumps": self.jumps, "durations": self._table}
        if self._requested != self.max_duration:  # They differ only while a fit chooses the ages.
            arguments["max_duration"] = self._requested
        return arguments

    def _parameter_values(self) -> dict[str, Array]:
        arguments = self._arguments()
        return {name: arguments[name] for name in self.parameters}

    @classmethod
    def _from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        kind = object.__new__(cls)
        table = distributions("durations", arguments["durations"], "K, N")
        kind._set_table(checked_jumps(arguments["jumps"]), table)
        kind._requested = arguments.get("max_duration", kind.max_duration)
        return kind

    def __repr__(self) -> str:
        names = *self.parameters, *self.settings[:1]
        with np.printoptions(precision=4, threshold=200):
            return call_repr(self, [(f"{name}=", getattr(self, name)) for name in names])

    def _has_free_parameters(self) -> Array:
        return ~self._is_absorbing

    def _plotted_matrix(self, covariates: Array) -> Array:
        return self.jumps

    # Choosing the number of ages from the data

    def _shares_outlasting(self, statistics: Tallies, steps: int) -> Array:
        """Return the expected fraction of each state's dwell times that exceed `steps`, (K,).

        The fraction is 0 for a state that is hardly ever left, because more ages would not help.
        """
        stays, leaves = statistics["stays"][:, steps - 1], statistics["leaves"][:, steps - 1]
        entries = statistics["jumps"].sum(0) + statistics["firsts"].sum(1)
        is_left = statistics["leaves"].sum(1) > _RARE_SHARE * entries
        outlasting = _reaching(statistics)[:, steps - 1] * count_ratios(stays, stays + leaves)
        return count_ratios(outlasting, entries) * is_left

    def _has_large_tail(self, statistics: Tallies) -> Array:
        return self._shares_outlasting(statistics, self.max_duration) > _LARGE_SHARE

    def _needs_more_ages(self, statistics: Tallies) -> Array:
        """Return a mask of the states whose dwell times too often exceed `max_duration`.

        Each age of a free table is a parameter, so rare long dwell times are left to the tail.
        """
        return self._shares_outlasting(statistics, self.max_duration) > _RARE_SHARE

    def _resized(self, statistics: Tallies, frozen: Collection[str]) -> SemiMarkov | None:
        n_ages = self.max_duration
        if self._requested == n_ages:
            return None
        if self._requested is not None:
            return self._with_ages(self._requested, statistics, frozen)
        is_short = self._needs_more_ages(statistics)
        is_frozen = self.parameters.keys() - frozen <= {"jumps"}
        if is_frozen or n_ages >= MAX_DURATION or not is_short.any():
            return self._with_final_ages()
        steps_in_tail = statistics["stays"][:, -1] + statistics["leaves"][:, -1]
        mean_in_tail = count_ratios(steps_in_tail, _reaching(statistics)[:, -1])[is_short].max()
        wanted = int(n_ages + max(1.25 * mean_in_tail, n_ages / 3)) + 1
        return self._with_ages(min(wanted, MAX_DURATION), statistics, frozen)

    def _with_ages(self, n_ages: int, statistics: Tallies, frozen: Collection[str]) -> SemiMarkov:
        """Return these transitions extended to `n_ages` ages.

        The new ages get the hazard of the tail, or the state's average hazard if that is higher. If
        many dwell times lie in the tail, the fit continues with `TowardFree` instead.
        """
        fixed_jumps = self._fixed_entries["jumps"]
        hazards, leaves = np.exp(self._log_leaving), statistics["leaves"].sum(1)
        averages = count_ratios(leaves, leaves + statistics["stays"].sum(1))
        if self._has_large_tail(statistics).any() and "durations" not in frozen:
            means, sizes = 1 / np.maximum(averages, 1e-10), np.ones(self.n_states)
            smooth: SemiMarkov = self._parametric_forms["free"](
                self.jumps, means, sizes, self._requested, n_ages
            )
            return smooth._with_fixed(smooth._fixed_entries | {"jumps": fixed_jumps})
        added = np.maximum(hazards[:, -1], averages)[:, None].repeat(n_ages - self.max_duration, 1)
        other = self._learnable(self.jumps, from_hazards(np.hstack([hazards, added])), fixed_jumps)
        other._requested = self._requested
        return other

    @classmethod
    def _learnable(cls, jumps: Array, table: Array, fixed_jumps: Array) -> Self:
        """Return free durations in which zeros are not fixed, as they may come from underflow."""
        kind = cls._from_arguments({"jumps": jumps, "durations": table})
        is_fixed = kind._is_absorbing[:, None].repeat(table.shape[1], 1)
        return kind._with_fixed({"jumps": fixed_jumps, "durations": is_fixed})

    def _with_final_ages(self) -> Self | None:
        """Fix the table's width, so that refits and bootstrap replicates share its shape."""
        return self._from_arguments(self._parameter_values())._with_fixed(self._fixed_entries)

    def _fit_warnings(
        self, statistics: Tallies, pseudocount: float, headers: Headers
    ) -> Iterator[str]:
        if self._has_large_tail(statistics).any():
            shares = self._shares_outlasting(statistics, self.max_duration)
            cure = (
                "Pass a larger max_duration to fh.fit, or omit it so that the fit chooses it from "
                "the data"
            )
            if self.max_duration >= MAX_DURATION:
                cure = (
                    "max_duration is at its limit, so aggregate consecutive steps of the data "
                    "into longer steps"
                )
            yield (
                f"max_duration={self.max_duration} is too short: {shares.max():.0%} of the dwell "
                f"times of state {shares.argmax()} are longer, and the model gives them a "
                f"geometric distribution. {cure}"
            )

    # The hidden chain

    @property
    def _n_hidden(self) -> int:
        return self.n_states * self.max_duration

    @cached_property
    def _matrix(self) -> Any:
        from scipy.sparse import csr_array

        chain = self._markov(np.zeros(self._n_hidden), False)
        places = chain.pattern.origins, chain.pattern.targets
        return csr_array((chain.transitions, places), (self._n_hidden, self._n_hidden))

    def _constant_matrix(self, purpose: str) -> Any:
        return self._matrix

    def _hidden_start(self, start: Array) -> Array:
        return np.append(start, np.zeros(self._n_hidden - self.n_states))

    @cached_property
    def _log_equilibrium(self) -> Array:
        """The logarithm of the stationary probability of each state and age, (K, D)."""
        # In the long run, the chain is at the oldest age of such a state.
        if self._is_absorbing.any():
            shares = np.zeros(self.durations.shape)
            shares[:, -1] = self._entries
            return logarithm(shares)
        log_steps = np.cumsum(np.insert(self._log_staying[:, :-1], 0, 0.0, 1), 1)
        log_steps[:, -1] -= self._log_leaving[:, -1]
        if (endless := np.flatnonzero(log_steps[:, -1] == np.inf)).size:
            raise ValueError(
                f"the chain has no stationary distribution, because state {endless[0]} may last "
                "for ever. Its row of durations sums to less than 1 and ends in 0, so the "
                "probability of leaving is 0 in the geometric tail. To make the state absorbing, "
                "put 1 on the diagonal of jumps"
            )
        logs: Array = log_steps + logarithm(self._entries)[:, None]
        return logs - np.logaddexp.reduce(logs, None)

    @cached_property
    def _entries(self) -> Array:
        """The stationary distribution of the embedded chain, whose transition matrix is `jumps`."""
        return stationary(self.jumps)

    def _hidden_stationary(self) -> Array:
        return np.exp(self._log_equilibrium).T.ravel()

    def stationary(self) -> Array:
        return np.exp(self._log_equilibrium).sum(1)

    def _markov(self, start: Array, ends: bool) -> AgeingMarkov:
        staying, leaving = self._log_staying.T.ravel(), self._log_leaving.T.ravel()
        return AgeingMarkov(start, staying, leaving, self.jumps)

    def _for_stationary_paths(self) -> Transitions:
        """Return a `ResidualDwell` chain, whose first dwell time began before step 0.

        The probability that n steps of that dwell time remain is proportional to the probability
        that a dwell time lasts at least n steps.
        """
        if self._is_absorbing.any():  # The chain then starts in a single hidden state.
            return self
        reached = np.cumsum(np.insert(self._log_staying, 0, 0.0, 1), 1)
        reached[:, -1] -= self._log_leaving[:, -1]
        leaving, staying = (logs.T.ravel() for logs in log_hazards(reached))
        unused = np.zeros(self._n_hidden)
        first = AgeingMarkov(unused, staying, leaving, self.jumps)
        return ResidualDwell(self.stationary(), first, self._markov(unused, False))

    def _tallies(self, counts: Counts) -> Tallies:
        k, sums = self.n_states, counts.transitions
        stays, leaves = sums[: -k * k].reshape(2, -1, k)
        firsts, jumps = counts.start.reshape(-1, k), sums[-k * k :].reshape(k, k)
        return {"jumps": jumps, "leaves": leaves.T, "stays": stays.T, "firsts": firsts.T}

    def _from_counts(self, counts: Counts, batch: Batch) -> Tallies:
        return self._tallies(counts)

    def _can_use(self, statistics: object) -> bool:
        return isinstance(statistics, dict) and "leaves" in statistics

    def _arrivals(self, counts: Counts) -> Array:
        tallies = self._tallies(counts)
        return tallies["stays"].sum(1) + tallies["jumps"].sum(0)

    # The M-step

    def update(
        self, statistics: Tallies, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        frozen = self._checked_frozen(frozen)
        return self._maximised(_without_start_counts(statistics), pseudocount, frozen)

    def _updated_as_stationary(
        self, statistics: Tallies, firsts: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        return self._maximised(statistics, pseudocount, frozen)

    def _maximised(self, statistics: Tallies, pseudocount: float, frozen: Collection[str]) -> Self:
        if statistics["stays"].shape != self.durations.shape:
            shapes = f"{statistics['stays'].shape}, not {self.durations.shape}"
            raise ValueError(
                "the statistics come from another model: the shape of their durations is "
                f"{shapes}. Compute the statistics with the model that you are updating"
            )
        tallies = statistics | {
            name: statistics[name] + pseudocount * more for name, more in self._prior().items()
        }

        def search_line(kind: SemiMarkov) -> Line:
            slopes, exposures, by_start = kind._derivatives(tallies)
            durations = kind._better_durations(slopes, exposures, frozen)
            if "jumps" in frozen:
                return durations
            rows = np.arange(self.n_states).repeat(self.n_states)
            flat = growth_transform(
                tallies["jumps"].ravel(), by_start.ravel(), rows, kind.jumps.ravel()
            )
            jumps = flat.reshape(by_start.shape)
            return lambda length: {"jumps": between(kind.jumps, jumps, length), **durations(length)}

        return maximised(self, lambda kind: kind._score(tallies), search_line)

    def _prior(self) -> Tallies:
        """Return the statistics of one occurrence of each allowed jump and of each dwell time."""
        fixed = self._fixed_entries
        prior = {"jumps": 1.0 - fixed["jumps"]}
        if "durations" in fixed:
            lengths = 1.0 - fixed["durations"]
            prior |= {"leaves": lengths[:, :-1], "stays": sums_to_right(lengths)[:, :-1]}
        return prior

    def _log_prior(self) -> float:
        return log_sum(self.jumps) + (log_sum(self._table) if "durations" in self.parameters else 0)

    def _score(self, tallies: Tallies) -> float:
        """Return the expected log-probability that the M-step maximises."""
        total = log_dot(tallies["jumps"], logarithm(self.jumps))
        total += log_dot(tallies["leaves"], self._log_leaving)
        total += log_dot(tallies["stays"], self._log_staying)
        if not tallies["firsts"].any():
            return total
        try:
            return total + log_dot(tallies["firsts"], self._log_equilibrium)
        except ValueError:
            return -np.inf

    def _derivatives(self, tallies: Tallies) -> tuple[Array, Array, Array]:
        """Return the three derivatives of `_score` that the M-step needs.

        They are the gradient with respect to each hazard's log-odds, the expected number of steps
        at risk for each hazard, and the gradient of the stationary start's term with respect to
        `jumps`.
        """
        leaving, staying = np.exp(self._log_leaving), np.exp(self._log_staying)
        leaves, stays, firsts = tallies["leaves"], tallies["stays"], tallies["firsts"]
        slopes, exposures = leaves * staying - stays * leaving, leaves + stays
        if not firsts.any():
            return slopes, exposures, np.zeros(self.jumps.shape)
        expected = firsts.sum() * np.exp(self._log_equilibrium)
        surplus = firsts - expected
        slopes -= leaving * sums_to_right(surplus)
        slopes[:, -1] -= staying[:, -1] * surplus[:, -1]
        exposures += sums_to_right(firsts + expected)
        exposures[:, -1] += (firsts + expected)[:, -1]
        by_entries = count_ratios(surplus.sum(1), self._entries)
        return slopes, exposures, stationary_gradient(self.jumps, self._entries, by_entries)

    def _better_durations(self, slopes: Array, exposures: Array, frozen: Collection[str]) -> Line:
        """Return the line from the current durations to the M-step's proposal.

        Without a stationary start, the proposed hazard is the fraction of its steps at risk that
        leave the state.
        """
        if "durations" in frozen:
            return lambda length: {}
        before = np.exp(self._log_leaving)
        # Ages that the data almost never reaches keep their hazards. Otherwise a censored dwell
        # time would reduce those hazards to 0, with a negligible gain, and make the mean infinite.
        is_reached = exposures > 1e-12 * exposures.sum(1, keepdims=True)
        after = before + count_ratios(slopes, exposures) * is_reached
        after = np.where(after < 0, before / 10, np.minimum(after, 1.0))
        return lambda length: {"durations": from_hazards(between(before, after, length))}

    def _gradient(self, statistics: Tallies) -> dict[str, Array]:
        return self._gradient_as_stationary(
            _without_start_counts(statistics), np.zeros(self.n_states)
        )

    def _gradient_as_stationary(self, statistics: Tallies, firsts: Array) -> dict[str, Array]:
        slopes, _, by_start = self._derivatives(statistics)
        by_jumps = count_ratios(statistics["jumps"], self.jumps) + by_start
        return {"jumps": by_jumps, **self._durations_gradient(slopes)}

    def _durations_gradient(self, slopes: Array) -> dict[str, Array]:
        """Convert a gradient for the hazards' log-odds to a gradient for the durations.

        The odds of the hazard at n steps are P(dwell time = n) / P(dwell time > n).
        """
        gradient = np.zeros(self._table.shape)
        gradient[:, :-1] = count_ratios(slopes, self.durations)
        gradient[:, 1:] -= np.cumsum(count_ratios(slopes, sums_to_right(self._table)[:, :-1]), 1)
        return {"durations": gradient}


def _reaching(statistics: Tallies) -> Array:
    """(K, D): the expected number of dwell times that reach each age within the data."""
    arrivals = np.column_stack([statistics["jumps"].sum(0), statistics["stays"][:, :-1]])
    return arrivals + statistics["firsts"]


def _without_start_counts(statistics: Tallies) -> Tallies:
    """Return the statistics with the counts of first states set to 0.

    A start that has its own parameters gives no information about the dwell times.
    """
    return statistics | {"firsts": np.zeros(statistics["firsts"].shape)}
