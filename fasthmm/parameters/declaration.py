"""`Parameter`, which declares an array, and `Parametric`, the base class of a model's parts.

The parts are the start, the `Transitions` and the `Emission`. Their checks, parameter counts,
copying, printing and pickling all follow from their declarations.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from functools import cache, cached_property
from typing import Any, ClassVar, Self, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers, whole_numbers
from ..data.schema import NO_HEADERS, Headers
from .constraints import Restrictions
from .counts import count_ratios
from .ranges import RANGES, RangeName, bounded

_classes: dict[tuple[str, str], type[Parametric]] = {}

P = TypeVar("P", bound="Parametric")


class Parameter:
    """The declaration of one array of parameters, for an emission or transition class of your own.

    Parameters
    ----------
    axes : a name or a length for each axis, such as "K, D". Use "" for a scalar. K is the number of
        states, and D is the number of features. Axes with the same name must have the same length
        in all the parameters of a class
    range : the values that the array may take. It is one of "real", "angle" (in radians),
        "positive", "non-negative", "probability", "distribution" (the last axis sums to 1) and
        "covariance" (the last two axes form a positive definite matrix). If the starting value of
        an entry is on a boundary of this range, such as a probability of 0, a fit keeps the entry
        fixed
    low, high : additional bounds on each entry. The constructor checks them, and every fit respects
        them. A fit can change an entry whose starting value equals `low` or `high`, unless that
        value is also a boundary of `range`. An estimate that lies on a bound has no standard error

    Examples
    --------
    >>> class Exponential(fh.Emission):
    ...     parameters = {"means": fh.Parameter("K", "positive", high=60)}
    ...
    ...     def log_density(self, x):
    ...         return np.where(np.isnan(x), 0.0, -x / self.means - np.log(self.means))
    >>> fh.HMM([1], [[1]], Exponential([30])).fit([50, 90, 100]).model.emission.means
    array([60.])
    """

    def __init__(
        self,
        axes: str,
        range: RangeName = "real",
        *,
        low: float | None = None,
        high: float | None = None,
    ) -> None:
        if range not in RANGES:
            raise ValueError(f"range must be one of {list(RANGES)}, not {range!r}")
        self.axes = tuple(axes.replace(",", " ").split())
        self.range = bounded(RANGES[range], low, high)
        self._spelling = ", ".join(self.axes)

    def checked(self, name: str, value: object) -> Array:
        """Return a checked, read-only copy of `value`. For the axes "K, D", (K,) means D = 1."""
        array = numbers(name, value)
        if self.axes == ("K", "D") and array.ndim == 1:
            array = array[:, None]
        if self.axes:
            return self.range.checked(name, array, self._spelling)
        if array.size != 1:
            raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
        return self.range.checked(name, array.reshape(1), "1").reshape(())

    def reordered(self, array: Array, order: Array) -> Array:
        """Return the array with each of its K axes permuted to this order of the states."""
        for axis, name in enumerate(self.axes):
            if name == "K":
                array = array.take(order, axis)
        return array


class Parametric:
    """An immutable object that consists of its declared parameters and settings.

    Each parameter and setting is an argument of the constructor, and an attribute with the same
    name. A class that defines no constructor inherits one that takes the parameters and then the
    settings, in their declared order, and checks the parameters.
    """

    parameters: Mapping[str, Parameter] = {}
    """The arrays that a fit estimates."""
    settings: tuple[str, ...] = ()
    """The other arguments: numbers, text, arrays or other `Parametric` objects."""
    _optional_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that are left out of the repr and of files while they are None, 0 or ()."""
    n_states: int
    _headers = NO_HEADERS
    """The column names by which this part reads a table. They come from its fitted model."""

    _is_local: ClassVar[bool] = False
    """Whether the statistics approximate the M-step's objective only near the current values."""
    _has_coupled_parameters: ClassVar[bool] = False
    """Whether the parameters are so correlated that maximising them in turn would be slow."""
    _intercepts_have_units: ClassVar[bool] = True
    """Whether the whitened coefficients are in the units of the data. Log-odds are not."""

    _is_built_in: ClassVar[bool] = False
    _built_in_class: ClassVar[type]
    """The first built-in class among this class and its bases."""
    _cached_names: ClassVar[frozenset[str]] = frozenset()
    """The attributes that `_state` leaves out."""

    def __init_subclass__(cls) -> None:
        cls._is_built_in = cls.__module__.startswith("fasthmm.")
        if cls._is_built_in:
            cls._built_in_class = cls
        cls._cached_names = frozenset(
            name for name in dir(cls) if isinstance(getattr(cls, name, None), cached_property)
        )
        # `find_class` relies on the latest definition coming last.
        _classes.pop((cls.__module__, cls.__name__), None)
        _classes[cls.__module__, cls.__name__] = cls

    def __init__(self, *values: object, **named: object) -> None:
        names = [*self.parameters, *self.settings]
        given = dict(zip(names, values)) | named
        lacking = [name for name in names if name not in given and not hasattr(self, name)]
        if lacking or len(given) < len(values) + len(named) or given.keys() - names:
            raise TypeError(
                f"{type(self).__name__} takes the arguments {names}. Pass each of them exactly once"
            )
        vars(self).update(given)
        self._check()

    def _check(self) -> dict[str, int]:
        """Replace each parameter by a checked copy, and return the length of each named axis."""
        lengths: dict[str, int] = {}
        for name, declared in self.parameters.items():
            vars(self)[name] = array = declared.checked(name, getattr(self, name))
            for axis, length in zip(declared.axes, array.shape):
                expected = int(axis) if axis.isdigit() else lengths.setdefault(axis, length)
                if length != expected:
                    raise ValueError(
                        f"{name} has the shape {array.shape}, but it must be "
                        f"({', '.join(declared.axes)}), where {axis} is {expected}"
                    )
        if "K" in lengths:
            vars(self)["n_states"] = lengths["K"]
        return lengths

    # Reading a part's values, and making changed copies

    @property
    def _children(self) -> tuple[Any, ...]:
        """The parts of which this part is composed. Their parameters count as its own."""
        return ()

    def _parameter_values(self) -> dict[str, Array]:
        return {name: np.asarray(getattr(self, name), float) for name in self.parameters}

    def _arguments(self) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in (*self.parameters, *self.settings)}
        for name in self._optional_settings:
            value = arguments.get(name)
            if not (isinstance(value, np.ndarray) or value):
                arguments.pop(name, None)
        return arguments

    @classmethod
    def _from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**arguments)

    def _with_values(self, values: Mapping[str, Array]) -> Self:
        """A copy with these parameter values. Free entries stay free, even on a bound."""
        other = self._from_arguments({**self._arguments(), **values})
        vars(other)["_fixed_entries"] = self._fixed_entries
        return other._with_headers(self._headers)

    def _with_headers(self, headers: Headers) -> Self:
        """A copy that reads tables by these column names, or the part itself if there are none."""
        if headers is NO_HEADERS:
            return self
        other = copy(self)
        vars(other)["_headers"] = headers
        return other

    def _with_estimates(self, values: Mapping[str, Array]) -> Self:
        """A faster `_with_values` for the results of an M-step, which are valid if they are finite.

        A built-in class skips its constructor. A small fit creates a model in each iteration, and
        the constructor's checks would take a third of its time.
        """
        known = vars(self)
        for name, array in values.items():
            is_sound = array.shape == known[name].shape and array.flags.c_contiguous
            if not (self._is_built_in and is_sound and math.isfinite(array.item(array.argmax()))):
                return self._with_values(values)
            array.setflags(write=False)
        other = object.__new__(type(self))
        state = other.__dict__
        state.update(known)
        for name in self._cached_names:
            state.pop(name, None)
        state.update(values)
        state["_fixed_entries"] = self._fixed_entries
        return other

    def _with_fixed(self, fixed_entries: Mapping[str, Array]) -> Self:
        """A copy with these masks as its `_fixed_entries`."""
        other = copy(self)
        vars(other)["_fixed_entries"] = dict(fixed_entries)
        if self._is_built_in:
            vars(other).pop("n_parameters", None)
        return other

    def reordered(self, order: Array) -> Self:
        """Renumber the states.

        Parameters
        ----------
        order : (K,), a permutation of the states. State `order[i]` becomes state i

        Returns
        -------
        A copy of this object with its states in the new order.

        Examples
        --------
        >>> fh.Poisson([1, 9]).reordered([1, 0]).rates
        array([[9.],
               [1.]])
        """
        return self._reordered(permutation(order, self.n_states))._with_headers(self._headers)

    def _reordered(self, order: Array) -> Self:
        """Do the work of `reordered`, for an order that has been checked."""
        self._require_declared("have its states reordered")

        def in_order(arrays: dict[str, Array]) -> dict[str, Array]:
            return {name: self.parameters[name].reordered(a, order) for name, a in arrays.items()}

        other = self._with_values(in_order(self._parameter_values()))
        return other._with_fixed(in_order(self._fixed_entries))

    def _reordered_entries(self, name: str, array: Array, order: Array) -> Array:
        """Permute an array that has a parameter's shape, as `reordered` permutes the parameter."""
        return self.parameters[name].reordered(array, order)

    @cached_property
    def _is_declared(self) -> bool:
        """Whether the declared parameters and settings are enough to rebuild this object."""
        if self._is_built_in or not self.parameters:
            return self._is_built_in
        try:
            rebuilt = vars(self._from_arguments(self._arguments()))
        except (AttributeError, TypeError):
            return False
        state = self._state()
        return all(_is_same(state[name], rebuilt.get(name)) for name in state.keys() - {"_headers"})

    def _require_declared(self, purpose: str) -> None:
        if not self._is_declared:
            raise TypeError(
                f"to {purpose}, {type(self).__name__} must declare each argument of its "
                "constructor in `parameters` or `settings`, and keep it as an attribute of that "
                'name. For example: parameters = {"means": fh.Parameter("K", "positive")}'
            )

    # Free and fixed entries

    @cached_property
    def _fixed_entries(self) -> dict[str, Array]:
        """For each parameter, a mask of the entries that were given on a bound, and stay fixed."""
        return self._on_bounds()

    def _on_bounds(self) -> dict[str, Array]:
        """For each parameter, a mask of the entries that lie on a bound that EM cannot leave."""
        values = self._parameter_values()
        return {name: own.range.is_absorbed(values[name]) for name, own in self.parameters.items()}

    def _holds_entries(self, name: str) -> bool:
        """Whether `update` is exact when any entries of this parameter are fixed at any value."""
        return False

    def _extent(self, name: str) -> tuple[float, float]:
        """The limits within which a fit keeps each entry of this parameter."""
        return self.parameters[name].range.extent

    def _entry_name(self, name: str, index: tuple, headers: Headers) -> str | None:
        """Return this entry's label in a table, after its states, or None for the default label."""
        return None

    def _suited_to(
        self, groups: Mapping[str, Array], others: Sequence[Mapping[str, Array]]
    ) -> Self:
        """Return an equivalent part in which the entries of these groups of `equal` are free.

        `others` contains the arrays of `frozen` and `prior_sds`, whose meaning must not change.
        """
        return self

    def _uncounted_entries(self) -> dict[str, Array]:
        """For each parameter, a mask of the entries that are fixed, or are never used."""
        return self._fixed_entries

    def _count_free(self, frozen: Collection[str] = ()) -> int:
        """The number of free parameters, apart from those named in `frozen`."""
        if not self._is_built_in and not self.parameters:
            raise NotImplementedError(
                f"for AIC and BIC, {type(self).__name__} must declare its `parameters`, or set "
                "n_parameters"
            )
        masks = self._uncounted_entries()
        names = masks.keys() - frozen
        total = sum(self.parameters[name].range.count(masks[name]) for name in names)
        # A built-in part with redundant inputs does not count their coefficients.
        if "coefficients" in names and (n_redundant := getattr(self, "n_redundant", 0)):
            total -= n_redundant * int(np.count_nonzero(~masks["coefficients"].all(-1)))
        return total

    @cached_property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        return self._count_free()

    # The M-step

    def update(self, statistics: Any) -> Self:
        """Perform the M-step. An override may also take the keywords `pseudocount` and `frozen`."""
        raise NotImplementedError

    def _checked_frozen(self, frozen: Collection[str]) -> Collection[str]:
        """Check the argument `frozen` of `update`. A fit passes `Restrictions`, which are valid."""
        if isinstance(frozen, Restrictions) or not frozen:
            return frozen
        if isinstance(frozen, Mapping) and not all(mask is True for mask in frozen.values()):
            raise TypeError(
                "frozen must be a list of names. To freeze single entries, call model.update"
            )
        names = [frozen] if isinstance(frozen, str) else frozen
        for name in names:
            if not any(name in (own, own.rpartition(".")[2]) for own in self.parameters):
                raise ValueError(
                    f"frozen names {name!r}, but {type(self).__name__} has no parameter of that "
                    f"name. The valid names are {list(self.parameters)}"
                )
        return names

    @property
    def _has_own_update(self) -> bool:
        """Whether a user's class defines `update`, perhaps with another objective."""
        return not type(self).update.__module__.startswith("fasthmm.")

    def _log_prior(self) -> float:
        """The sum of the log probabilities to which `update` adds a pseudocount."""
        return 0.0

    def _prior_gradient(self) -> dict[str, Array]:
        """The gradient of `_log_prior` with respect to each parameter, where it is known.

        A built-in prior adds the pseudocount to each entry of a distribution, and leaves rates
        and scales alone. Standard errors use finite differences for a name that is left out.
        """
        gradient = {}
        for name, values in self._parameter_values().items():
            value_range = self.parameters[name].range
            if value_range in (RANGES["positive"], RANGES["non-negative"]):
                gradient[name] = np.zeros(values.shape)
            elif value_range is RANGES["distribution"]:
                gradient[name] = count_ratios(np.ones(values.shape), values)
        return gradient

    # Optional hooks of a fit. Each is given the part's statistics of the data.

    def _units(self, statistics: Any = None) -> dict[str, Array]:
        """For each parameter in the data's units, a typical change, such as the sd for a mean.

        Without statistics, the result contains only the units that follow from the parameters.
        """
        return {}

    def _whitening(self, statistics: Any) -> dict[str, Array]:
        """For each array of coefficients on F features, a lower triangular matrix W (F, F).

        `values @ W` are the coefficients on those features after centring and whitening them.
        A redundant feature has 0 on the diagonal.
        """
        return {}

    def _adapted_to(self, statistics: Any) -> Self:
        """An equivalent part, in which settings that describe the data match these statistics.

        `Regression.n_redundant` is such a setting.
        """
        return self

    def _fit_warnings(self, statistics: Any, pseudocount: float, headers: Headers) -> Iterator[str]:
        """The text of each `FitWarning` about this part, after a fit with this pseudocount."""
        return iter(())

    # Printing and pickling

    def __repr__(self) -> str:
        if not self._is_declared:
            return object.__repr__(self)
        given = {name: value for name, value in self._arguments().items() if value is not None}
        with np.printoptions(precision=4, threshold=200):
            return call_repr(self, [(f"{name}=", value) for name, value in given.items()])

    def _state(self) -> dict[str, Any]:
        """The object's attributes, without the cached properties."""
        cached = self._cached_names
        # Such a class sets `n_parameters` itself, so the value must be kept.
        if not self.parameters:
            cached -= {"n_parameters"}
        return {name: value for name, value in vars(self).items() if name not in cached}

    def __getstate__(self) -> dict[str, Any]:
        return self._state()

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not self._is_declared:
            return super().__reduce_ex__(protocol)
        fixed = self._fixed_entries if has_learned_zeros(self) else None
        state = None if self._headers is NO_HEADERS else {"_headers": self._headers}
        return _restore, (type(self), self._arguments(), fixed), state


# Stored pickles refer to this function, so it must not be renamed or moved.
def _restore(
    kind: type[Parametric], arguments: dict[str, Any], fixed: dict[str, Array] | None
) -> Parametric:
    restored = kind._from_arguments(arguments)
    return restored if fixed is None else restored._with_fixed(fixed)


def permutation(order: ArrayLike, k: int) -> Array:
    """Check that `order` contains each of k states once, and return it as an array."""
    checked = whole_numbers("order", order)
    if sorted(states := checked.tolist()) != list(range(k)):
        raise ValueError(f"order must contain each of the states 0..{k - 1} once, not {states}")
    return checked


def _is_same(a: object, b: object) -> bool:
    """Whether an attribute `a` matches `b`, its counterpart in a rebuilt object."""
    if isinstance(a, np.ndarray | np.generic | list | tuple | set | float | int | str | None):
        return np.array_equal(np.asarray(a, object), np.asarray(b, object))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_is_same(a[key], b[key]) for key in a)
    # A constructor may create a new closure each time, so only the code is compared.
    if inspect.isroutine(a) or isinstance(a, np.ufunc | type):
        return getattr(a, "__code__", a) is getattr(b, "__code__", b)
    # Any other object, such as a frozen SciPy distribution, is assumed to be built from the
    # arguments.
    return type(a) is type(b)


def call_repr(instance: object, arguments: list[tuple[str, Any]]) -> str:
    """A call of the constructor, with a line for each labelled argument."""
    lines = [
        f"    {label}" + repr(value).replace("\n", "\n    " + " " * len(label)) + ","
        for label, value in arguments
    ]
    return "\n".join([f"{type(instance).__name__}(", *lines, ")"])


def find_class(name: str, module: str | None) -> type[Parametric] | None:
    """Return the class with this name: a built-in class if `module` is None, or else a user's.

    Nothing is imported, so a user's class must already be defined. If `module` has no such class,
    the most recently defined class with that name is returned, because a script's module is called
    `__main__` only while the script runs.
    """
    is_ours = module is None
    named = [
        kind for kind in _classes.values() if (kind.__name__, kind._is_built_in) == (name, is_ours)
    ]
    return _classes.get((module or "", name)) or (named[-1] if named else None)


def neutral(kind: type[P], lengths: Mapping[str, int]) -> P:
    """An instance of `kind` with uninformative values, and these lengths of the named axes."""
    axes = {axis for own in kind.parameters.values() for axis in own.axes if not axis.isdigit()}
    if not kind.parameters or axes - lengths.keys():
        raise NotImplementedError(
            f"for fh.fit, {kind.__name__} must define the classmethod initial, or declare "
            f"`parameters` in which each axis is a fixed length or one of {list(lengths)}"
        )
    values = {}
    for name, own in kind.parameters.items():
        shape = [int(axis) if axis.isdigit() else lengths[axis] for axis in own.axes]
        values[name] = own.range.neutral(shape)
    return kind._from_arguments(values)


def has_learned_zeros(part: Parametric) -> bool:
    """Whether a fit has taken a free entry to a bound.

    The constructor would treat such an entry as fixed, so the masks must be saved with the values.
    """
    fixed = part._fixed_entries
    return any((bound & ~fixed[name]).any() for name, bound in part._on_bounds().items())


def replaces(kind: type, base: type, *methods: str) -> bool:
    """Whether `kind`, a subclass of `base`, overrides any of these methods."""
    return _replaces(kind, base, methods)


@cache
def _replaces(kind: type, base: type, methods: tuple[str, ...]) -> bool:
    find = inspect.getattr_static
    return any(find(kind, name) is not find(base, name) for name in methods)


def is_wholly_built_in(part: Parametric) -> bool:
    """Whether the part and all its `descendants` are of classes of this library."""
    return all(own._is_built_in for own in descendants(part))


def descendants(part: Parametric) -> list[Any]:
    """Return the part and, recursively, all the parts of which it is composed."""
    return [part, *(own for child in part._children for own in descendants(child))]


def leaves(part: Parametric) -> list[Any]:
    """The part's `descendants` that have no children, in the order of their parameters."""
    return [leaf for child in part._children for leaf in leaves(child)] or [part]


def owners(part: Parametric) -> Iterator[tuple[str, Any, str]]:
    """Yield, for each parameter, its name in the part, its leaf, and its name in that leaf."""
    own = ((leaf, name) for leaf in leaves(part) for name in leaf.parameters)
    return ((joined, *pair) for joined, pair in zip(part.parameters, own))
