"""`check_family`: tests of a user's emission family against what the library relies on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from . import storage
from .data.checks import Array, read_only
from .data.merging import merged
from .data.reading import as_packed
from .data.schema import Schema
from .data.types import Data
from .emissions import Emission
from .emissions.base import blended, checked_log_density, exact_gradient, replaces, unwrapped
from .inference import Model
from .parameters import Coordinates

_MOST_ROWS = 1000
_DRAWS = 2000  # for each state, up to ten states
_MOST_UPDATES = 100
_MOST_PROBES = 20  # the most columns, or entries of one parameter, that a check tries
# `update` may miss the maximum by this many nats, because a variance floor that depends on the
# weights can cost that much.
_SLACK = 0.2
_MISSING_CURE = "Return np.where(np.isnan(x), 0.0, terms), before any sum over the columns"


def check_family(emission: Emission, x: Data) -> None:
    """Test a family of your own against the contract of `Emission`.

    It tests the declaration, `log_density` and saving. Where the family has them, it also tests
    `statistics`, `update`, `initial`, `gradient`, `sample` and `marginals` against the density.
    The tests are seeded. Passing them does not prove that the density is the one you meant.

    Parameters
    ----------
    emission : an instance, best with two or more states that differ. If `update` keeps a
        constraint, these values must satisfy it
    x : data that it could have produced, in any form that `log_likelihood` takes. A few hundred
        steps are enough, and at most 1,000 are used. It must fit in memory

    Returns
    -------
    None. The first fault raises a ValueError that names it and says how to fix it.

    Examples
    --------
    >>> class Exponential(fh.Emission):
    ...     parameters = {"means": fh.Parameter("K", "positive")}
    ...
    ...     def log_density(self, x):
    ...         return -x / self.means - np.log(self.means)
    >>> fh.check_family(Exponential([1, 30]), [0.5, 2, 40, 11])
    Traceback (most recent call last):
    ValueError: Exponential.log_density gives nan for a missing observation, ...
    """
    if not isinstance(emission, Emission):
        raise TypeError(
            f"emission must be an instance of a subclass of fh.Emission, not {emission!r}. "
            "Call the class with some values of its parameters"
        )
    if not hasattr(emission, "n_states"):
        _fail(emission, ' has no n_states. Declare a parameter with the axis "K", or set n_states')
    k = emission.n_states
    model = Model.checked(np.full(k, 1 / k), np.eye(k), emission, None)
    rows = np.asarray(emission._inputs(as_packed(x, None, model.schema)), np.float64)
    with np.errstate(all="ignore"):
        for factor, columns in emission._factors():
            _Checks(unwrapped(factor), rows[:, columns]).run()


def _fail(emission: Emission, problem: str, cause: Exception | None = None) -> NoReturn:
    raise ValueError(type(emission).__name__ + problem) from cause


def _is_close(a: Array, b: Array, tolerance: float = 1e-9) -> bool:
    return bool(np.allclose(a, b, tolerance, tolerance, equal_nan=True))


def _expected(table: Array, weights: Array) -> float:
    """The expected log-density, which the M-step maximises."""
    return float(table[weights > 0] @ weights[weights > 0])


def _without(emission: Emission, x: Array, columns: Array) -> Array | None:
    """The log-densities with some columns missing; None if the family refuses such rows."""
    x = x.copy()
    x[:, np.flatnonzero(columns)] = np.nan
    try:
        return checked_log_density(emission, x)
    except ValueError:
        return None


class _Checks:
    """The tests of one family that is not made of other families.

    Each test assumes that the tests before it have passed.
    """

    def __init__(self, emission: Emission, rows: Array) -> None:
        self.emission, self.rng = emission, np.random.default_rng(0)
        rows = rows[~emission._is_unscored(rows)]
        if len(rows) < 2:
            raise ValueError(f"x must have two or more steps with observations, not {len(rows)}")
        self.x = read_only(rows[np.sort(self.rng.permutation(len(rows))[:_MOST_ROWS])])

    def run(self) -> None:
        self.check_declaration()
        self.check_density()
        self.check_missing_values()
        self.check_saving()
        weights = self.posteriors()
        if self.defines("statistics", "update", "_densities"):
            self.check_statistics(weights)
            self.check_update(weights)
            self.check_frozen(weights)
        self.check_initial(weights)
        self.check_gradient(weights)
        self.check_marginals(weights)
        # A `Categorical` with lags encodes the lags and the symbol together in one column, so a
        # drawn symbol cannot be written into its rows.
        is_coded = self.emission.n_lags and self.x.shape[1] == self.emission.n_features
        if self.defines("sample") and not is_coded:
            self.check_sample()

    # Calling the family

    def fail(self, problem: str, cause: Exception | None = None) -> NoReturn:
        _fail(self.emission, problem, cause)

    def defines(self, *methods: str) -> bool:
        """Whether the family overrides any of these methods of `Emission`."""
        return replaces(type(self.emission), Emission, *methods)

    def attempt(self, what: str, call: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """The call's result. Whatever it raises becomes an error that says what was tried."""
        try:
            return call(*arguments, **named)
        except Exception as error:
            self.fail(f".{what} raised {type(error).__name__}: {error}", error)

    def table(self, emission: Emission, x: Array, given: str = "") -> Array:
        """The log-densities, (T, K). `given` describes `x` in the message, if the call fails."""
        view = read_only(x.view())
        return np.array(self.attempt(f"log_density{given}", checked_log_density, emission, view))

    def statistics(self, x: Array, weights: Array) -> Any:
        return self.attempt("statistics", self.emission.statistics, x, weights)

    def updated(self, emission: Emission, statistics: Any, **options: Any) -> Emission:
        other = self.attempt("update", emission.update, statistics, **options)
        if not isinstance(other, Emission) or other.n_states != emission.n_states:
            self.fail(f".update must return an emission of {emission.n_states} states, not {other}")
        return other

    def refitted(self, emission: Emission, x: Array, weights: Array) -> Emission:
        return self.updated(emission, self.attempt("statistics", emission.statistics, x, weights))

    def posteriors(self) -> Array:
        """Test weights, (T, K), which roughly follow the densities and do not sum to 1.

        Every state gets a little weight on every row that it can produce.
        """
        table = self.table(self.emission, self.x)
        shares = np.exp(table - table.max(1, keepdims=True))
        shares = blended(shares / shares.sum(1, keepdims=True)) * (table > -np.inf)
        return read_only(shares * self.rng.uniform(0.5, 1.5, (len(table), 1)))

    @property
    def can_be_fitted(self) -> bool:
        return self.emission._is_declared or self.defines("update")

    # The declaration and the density

    def check_declaration(self) -> None:
        emission, kind = self.emission, type(self.emission)
        if self.defines("statistics") and not self.defines("update"):
            self.fail(" defines statistics, so it must define update too")
        if emission._is_declared:
            return
        takes_arguments = (
            kind.__init__ is not Emission.__init__ and inspect.signature(kind).parameters
        )
        if emission.parameters or (takes_arguments and not self.defines("update")):
            self.fail(
                " cannot be rebuilt from its declaration. Declare each argument of its constructor "
                "in `parameters` or `settings`, and keep it unchanged as an attribute of that name"
            )
        if self.defines("update"):
            self.attempt("n_parameters", lambda: emission.n_parameters)

    def check_density(self) -> None:
        table = self.table(self.emission, self.x)

        def refuse(is_wrong: Any, problem: str) -> None:
            if is_wrong.any():
                row = int(is_wrong.argmax())
                self.fail(f".log_density gives {table[row]} for the row {self.x[row]}, {problem}")

        is_unsound, is_missing = ~(table < np.inf).all(1), np.isnan(self.x).any(1)
        refuse(is_unsound & is_missing, f"but a missing value must count as log 1. {_MISSING_CURE}")
        refuse(is_unsound, "but it must be finite, or -inf where a state cannot produce the value")
        refuse(
            (abs(table) == np.finfo(float).max).any(1),
            f"which looks like an infinity that np.nan_to_num has made finite. {_MISSING_CURE}",
        )
        refuse(
            np.isneginf(table).all(1),
            "which rules the row out in every state. Pass data that the emission can produce",
        )
        if not _is_close(self.table(self.emission, self.x), table):
            self.fail(
                ".log_density gives different results for the same rows. It must not draw random "
                "numbers or change the emission"
            )
        order = self.rng.permutation(len(table))
        for rows in order, order[: len(order) // 2], order[:1]:
            given = f", given {len(rows)} of the rows,"
            if not _is_close(self.table(self.emission, self.x[rows], given), table[rows]):
                self.fail(
                    ".log_density scores a row differently when the other rows or their order "
                    "change. Each row must be scored alone. To use earlier steps, set n_lags"
                )

    def check_missing_values(self) -> None:
        x, d = self.x.copy(), self.emission.n_features
        is_possible = self.table(self.emission, x) > -np.inf
        for column in range(d if d > 1 else 0):
            table = _without(self.emission, x, np.arange(d) == column)
            if table is not None and not np.isfinite(table[is_possible]).all():
                self.fail(
                    f".log_density is not finite where only column {column} is missing (NaN). It "
                    f"must score the other columns. {_MISSING_CURE}"
                )
        x[:, :d] = np.nan
        table = self.table(self.emission, x, ", given missing values (NaN),")
        if not (is_zero := abs(table) < 1e-9).all():
            self.fail(
                f".log_density gives {table[~is_zero][0]} for a missing observation, but NaN must "
                f"count as log 1, which is 0. {_MISSING_CURE}"
            )

    def check_saving(self) -> None:
        emission, k = self.emission, self.emission.n_states
        if not emission._is_declared:
            return
        model = Model.checked(np.full(k, 1 / k), np.eye(k), emission, None)
        try:
            loaded = storage.unpack(storage.pack(model), "its file").emission
        except (TypeError, ValueError) as error:
            self.fail(f" cannot be saved and loaded: {error}", error)
        if not _is_close(self.table(loaded, self.x), self.table(emission, self.x)):
            self.fail(
                " has other densities once it is saved and loaded. Declare all that log_density "
                "depends on in `parameters` or `settings`, and give no other class the same name"
            )

    # The M-step

    def check_statistics(self, weights: Array) -> None:
        """Check that statistics add up, scale with the weights and ignore missing values.

        Statistics may have any form, so they are compared through the M-steps that they give.
        """
        emission, x, cut = self.emission, self.x, len(self.x) // 3 + 1
        before, whole = self.table(emission, x), self.statistics(x, weights)
        self.updated(emission, whole)
        if not _is_close(self.table(emission, x), before):
            self.fail(".statistics or update changes the emission. Return a new one from update")

        def total(*parts: tuple[Array, Array]) -> Any:
            first, second = (self.statistics(*part) for part in parts)
            return self.attempt("statistics must merge with +, but that", merged, first, second)

        def are_alike(first: Any, second: Any) -> bool:
            a, b = (self.table(self.updated(emission, own), x) for own in (first, second))
            return _is_close(a[weights > 0], b[weights > 0], 1e-5)

        part, rest = (x[:cut], weights[:cut]), (x[cut:], weights[cut:])
        if not are_alike(total(part, rest), whole):
            self.fail(
                ".statistics of two parts of the data do not add up to those of the whole. Return "
                "sums over the rows, not averages, in arrays or in a dict of arrays"
            )
        doubled = weights * np.where(np.arange(len(x)) < cut, 2.0, 1.0)[:, None]
        if not are_alike(total(part, (x, weights)), self.statistics(x, doubled)):
            self.fail(
                ".statistics do not scale with the posteriors: a row of twice the weight must "
                "count as two rows. Multiply each row's terms by its posteriors, once"
            )
        missing = x[:cut].copy()
        missing[:, : emission.n_features] = np.nan
        try:
            is_ignored = are_alike(total((missing, weights[:cut]), (x, weights)), whole)
        except ValueError:  # The constructor has refused a NaN.
            is_ignored = False
        if not is_ignored:
            self.fail(
                ".statistics must leave out missing observations (NaN), from the counts as well as "
                "from the sums. Use posteriors * ~np.isnan(x), and np.where(np.isnan(x), 0.0, x)"
            )

    def check_update(self, weights: Array) -> None:
        emission, x = self.emission, self.x
        value, tolerance = _expected(self.table(emission, x), weights), 1e-8 * weights.sum()
        # An M-step may raise the objective without maximising it, so it is repeated to convergence.
        for _ in range(_MOST_UPDATES):
            emission, before = self.refitted(emission, x, weights), value
            value = _expected(self.table(emission, x), weights)
            if not value >= before - tolerance - 1e-12 * abs(before):
                self.fail(
                    f".update lowers the expected log-density from {before:.6g} to {value:.6g}, "
                    "but it must maximise (posteriors * log_density(x)).sum(). Check its formula. "
                    "If it keeps a constraint, pass an emission that satisfies the constraint"
                )
            if value - before < tolerance:
                break
        else:
            return
        # The result of `update` for any other weights satisfies the family's constraints too, so it
        # must not score better under the original weights.
        for tilted in self.tilts(weights):
            rival = _expected(self.table(self.refitted(emission, x, tilted), x), weights)
            if rival > value + _SLACK:
                self.fail(
                    f".update does not reach the maximum of (posteriors * log_density(x)).sum(): "
                    f"it gives {value:.6g}, and its result for other weights gives {rival:.6g}. "
                    "Check its formula, and that log_density has every term with a parameter in it"
                )

    def tilts(self, weights: Array) -> Iterator[Array]:
        """Weights that favour high or low values, and likely or unlikely ones."""
        for key in self.table(self.emission, self.x), *self.x.T[:_MOST_PROBES, :, None]:
            ranks = key.argsort(0).argsort(0) / len(key) - 0.5
            for strength in 0.1, -0.1, 1.0, -1.0:
                yield weights * np.exp(strength * ranks)

    def check_frozen(self, weights: Array) -> None:
        emission = self.emission
        if "frozen" not in inspect.signature(emission.update).parameters:
            return
        statistics = self.statistics(self.x, weights)
        for name, values in emission._parameter_values().items():
            other = self.updated(emission, statistics, frozen={name})
            if not np.array_equal(other._parameter_values()[name], values):
                self.fail(f".update changes {name} although `frozen` names it. Leave it as it is")

    def check_initial(self, weights: Array) -> None:
        """Check a user's own `initial`, unless it has required options."""
        kind, k = type(self.emission), self.emission.n_states
        if kind.initial.__module__.startswith("fasthmm."):
            return
        try:
            inspect.signature(kind.initial).bind(self.x, weights, self.rng)
        except TypeError as error:
            if "missing" in str(error):
                return
        first = self.attempt("initial(x, posteriors, rng)", kind.initial, self.x, weights, self.rng)
        if not isinstance(first, Emission) or first.n_states != k:
            self.fail(f".initial must return an emission with the {k} states of its posteriors")

    # What must agree with the density

    def check_gradient(self, weights: Array) -> None:
        emission = self.emission
        if not (self.defines("gradient") and emission._is_declared):
            return
        gradients = self.attempt(
            "gradient", exact_gradient, emission, self.statistics(self.x, weights)
        )
        shapes = {name: values.shape for name, values in emission._parameter_values().items()}
        if not isinstance(gradients, dict) or any(
            np.shape(own) != shapes.get(name) for name, own in gradients.items()
        ):
            self.fail(f".gradient must return a dict of arrays with the shapes {shapes}")
        coordinates = Coordinates(emission)
        for name in [name for name in gradients if name in coordinates.spans]:
            places = np.arange(coordinates.size)[coordinates.spans[name].place]
            for place in self.rng.permutation(places)[:_MOST_PROBES]:
                moved, changes = self.differences(coordinates, place, name, weights)
                found, claimed = changes.sum(), np.sum(gradients[name] * moved)
                if not abs(found - claimed) <= 1e-3 * abs(changes).sum() + 1e-12 * weights.sum():
                    self.fail(
                        f".gradient[{name!r}] is {claimed / found:.4g} times what differences of "
                        "log_density give. It must be the derivative of (posteriors * "
                        "log_density(x)).sum() by the parameter itself, or be left out"
                    )

    def differences(
        self, coordinates: Coordinates[Emission], place: int, name: str, weights: Array
    ) -> tuple[Array, Array]:
        """Central differences over a short step in the free coordinate `place`.

        Returns the change in the parameter `name`, and in each weighted log-density.
        """
        vector, is_used = coordinates.encode(self.emission), weights > 0
        shift = np.where(np.arange(len(vector)) == place, 1e-5 * (abs(vector[place]) or 1.0), 0.0)
        for _ in range(8):
            above, below = (coordinates.decode(vector + s, self.emission) for s in (shift, -shift))
            changes = self.table(above, self.x)[is_used] - self.table(below, self.x)[is_used]
            if abs(changes).max() < 1e-3:
                break
            shift /= 30
        moved = above._parameter_values()[name] - below._parameter_values()[name]
        return moved, changes * weights[is_used]

    def check_marginals(self, weights: Array) -> None:
        """Check `marginals` against the density of each column.

        A density may omit a term with no parameter in it, so the ratio of the two need only be
        equal for all states and parameter values.
        """
        if not self.defines("marginals") or self.emission.takes_symbols:
            return
        emissions = [self.emission]
        if self.can_be_fitted:
            emissions.append(self.refitted(self.emission, self.x, weights))
        d = self.emission.n_features
        masses = np.concatenate([self.log_masses(own) for own in emissions], 1)
        for column in range(d):
            tables = [_without(own, self.x, np.arange(d) != column) for own in emissions]
            if not (known := [table for table in tables if table is not None]):
                continue
            ratios = masses[..., column] - np.hstack(known)
            if (np.fmax.reduce(ratios, 1) - np.fmin.reduce(ratios, 1) > 0.01).any():
                self.fail(
                    f".marginals disagrees with log_density in column {column}. Check the "
                    "distribution's arguments, such as a scale in place of a rate or a variance, "
                    "and that log_density has every term with a parameter in it"
                )

    def log_masses(self, emission: Emission) -> Array:
        """(T, K, D): the log probability of each value, or of a short interval about it.

        It is NaN where a difference of the distribution function has too few digits.
        """
        observed = self.x[:, None, : emission.n_features]
        shape = len(self.x), emission.n_states, emission.n_features
        marginals = self.attempt("marginals", emission.marginals, self.x)

        def between(low: Array, high: Array) -> Array:
            return np.broadcast_to(marginals.cdf(high) - marginals.cdf_below(low), shape)

        what = f"marginals must give an fh.Marginals whose parameters broadcast to {shape}, but it"
        atoms = self.attempt(what, between, observed, observed)
        widths = 1e-6 * np.fmin(abs(observed), np.nanstd(observed, 0))
        intervals = between(observed - widths, observed + widths)
        masses = np.where((atoms > 1e-12).any(1, keepdims=True), atoms, intervals)
        return np.where(masses > 1e-10, np.log(masses), np.nan)

    def check_sample(self) -> None:
        """Check `sample` against the density, by a likelihood-ratio test.

        Refitted parameters must not explain the draws much better than the ones that drew them.
        """
        from scipy.stats import chi2

        emission, k = self.emission, self.emission.n_states
        states = read_only(np.arange(_DRAWS * min(k, 10)) % k)
        x = self.x[self.rng.integers(len(self.x), size=len(states))]
        x[:, : emission.n_features] = self.draws(states, x)
        if not np.array_equal(self.draws(states, x), x[:, : emission.n_features]):
            self.fail(".sample gives other draws for the same seed. Draw only from its `rng`")
        weights = np.eye(k)[states]
        value = _expected(self.table(emission, x), weights)
        if not np.isfinite(value):
            self.fail(".sample draws values that log_density rules out. Make the two agree")
        if not self.can_be_fitted:
            return
        for _ in range(3):
            emission = self.refitted(emission, x, weights)
        gain = _expected(self.table(emission, x), weights) - value
        if gain > chi2.isf(1e-6, max(emission.n_parameters, 1)):  # Twice the gain is chi-squared.
            self.fail(
                f".sample disagrees with log_density: other parameters explain its draws better, "
                f"by {gain:.0f} nats. Check the arguments of the draw, such as a scale in place of "
                "a rate or a variance, and that log_density has every term with a parameter in it"
            )

    def draws(self, states: Array, x: Array) -> Array:
        emission, d = self.emission, self.emission.n_features
        predictors = [x[:, d:]] if emission.n_lags or emission.n_regressors else []
        drawn = self.attempt(
            "sample", emission.sample, states, np.random.default_rng(1), *predictors
        )
        if np.shape(drawn) != (len(states), d) and (d > 1 or np.shape(drawn) != states.shape):
            self.fail(
                f".sample must return a row for each of the states, in the shape {len(states), d}, "
                f"not {np.shape(drawn)}. Index the parameters by `states`"
            )
        return as_packed(drawn, None, Schema(d, alphabets=emission.alphabets)).as_floats()
