"""Reading the options of a fit that map parameter names to arrays, with a value for each entry.

constraints.py and priors.py apply these options to a model.
"""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers, require
from ..inference import Model
from ..parameters.checks import require_unambiguous_mask
from ..parameters.constraints import Restrictions

ByName: TypeAlias = Mapping[str, ArrayLike]
Frozen: TypeAlias = Collection[str] | ByName
ParameterKey: TypeAlias = tuple[str, str]
"""A part of a model, and that part's own name for one of its parameters."""

_RULES = {
    "frozen": ("True or False", lambda own: (own == 0) | (own == 1)),
    "equal": ("a whole number, 0 or more", lambda own: (own >= 0) & (own % 1 == 0)),
    "pseudocount": ("finite, and 0 or more", lambda own: (own >= 0) & (own < np.inf)),
    "prior_sds": ("greater than 1e-100, or inf for no prior", lambda own: own > 1e-100),
}


def aliases(model: Model) -> Iterator[tuple[ParameterKey, list[str]]]:
    """Each parameter, with the names by which a user may call it."""
    for part, instance in model.parts.items():
        for name in instance.parameters:
            public = model.public_name(part, name)
            yield (
                (part, name),
                [public.rpartition(".")[2], public] if part == "emission" else [public],
            )


def unknown_name(option: str, name: object, known: list[str], model: Model) -> ValueError:
    """The error for an option that names a parameter which is not among the `known` ones."""
    message = (
        f"{option} names {name!r}, but this model has no parameter of that name. The valid names "
        f"are {list(dict.fromkeys(known))}"
    )
    own = str(name).rpartition(".")[2]
    for part in "transitions", "start":
        if own in model.parts[part].parameters:
            message += f". For the {own} of the {part}, use {model.public_name(part, own)!r}"
    return ValueError(message)


def _as_array(place: str, value: Any) -> Array:
    """The value as floats. `place` names it in the error."""
    if value is not None:
        with suppress(TypeError):  # The advice of that error is for data, not for options.
            return np.array(numbers(place, value), np.float64)
    raise TypeError(
        f"{place} must be a number, or an array of numbers in the shape of that parameter, not "
        f"{reprlib.repr(value)}"
    )


class Entries(NamedTuple):
    """The arrays of one option, by the user's names."""

    option: str
    arrays: dict[str, Array]

    @classmethod
    def checked(cls, option: str, given: Any) -> Entries:
        if not (given is None or isinstance(given, Mapping)):
            raise TypeError(
                f"{option} must be a dict from the names of parameters to arrays, such as "
                f'{{"coefficients": [0, 1]}}, not {given!r}'
            )
        arrays, (expected, is_valid) = {}, _RULES[option]
        for name, value in (given or {}).items():
            arrays[name] = array = _as_array(f"{option}[{name!r}]", value)
            with np.errstate(invalid="ignore"):
                require(f"{option}[{name!r}]", array, np.asarray(is_valid(array)), expected)
        return cls(option, arrays)

    def of(self, model: Model) -> dict[ParameterKey, Array]:
        """The arrays in the shapes of the model's parameters."""
        found: dict[ParameterKey, Array] = {}
        known = list(aliases(model)) if self.arrays else []
        for name, array in self.arrays.items():
            places = [place for place, names in known if name in names]
            # The coefficients of logistic transitions are usually called "transitions".
            places = places or [
                place
                for place, _ in known
                if place == ("transitions", name) != ("transitions", "probs")
            ]
            if not places:
                raise unknown_name(self.option, name, [n for _, own in known for n in own], model)
            for part, own in places:
                if (part, own) in found:
                    raise ValueError(
                        f"{self.option} names the parameter {own!r} twice. Give it only one array"
                    )
                found[part, own] = self._broadcast(
                    name, array, model.parts[part]._fixed_entries[own].shape
                )
                if self.option == "frozen":
                    axes = model.parts[part].parameters[own].axes
                    require_unambiguous_mask(name, array, axes, found[part, own].shape)
        return found

    def _broadcast(self, name: str, array: Array, shape: tuple[int, ...]) -> Array:
        if array.shape == tuple(length for length in shape if length != 1):
            return array.reshape(shape)  # With one column, a constructor takes this shape too.
        try:
            return np.broadcast_to(array, shape)
        except ValueError:
            raise ValueError(
                f"{self.option}[{name!r}] has the shape {array.shape}, which cannot be broadcast "
                f"to the shape of the parameter, {shape}"
            ) from None

    def reordered(self, model: Model, order: Array) -> Entries:
        """The same arrays for the model with its states in this order."""
        arrays = {}
        for (part, name), array in self.of(model).items():
            arrays[model.public_name(part, name)] = model.parts[part]._reordered_entries(
                name, array, order
            )
        return self._replace(arrays=arrays)


class EntryOptions:
    """The arrays of `frozen`, `equal`, `pseudocount` and `prior_sds`. It is false if empty."""

    def __init__(
        self, frozen: Entries, equal: Entries, pseudocount: Entries, prior_sds: Entries
    ) -> None:
        self.frozen, self.equal, self.pseudocount, self.prior_sds = (
            frozen,
            equal,
            pseudocount,
            prior_sds,
        )
        self._all = frozen, equal, pseudocount, prior_sds
        self.cached_restrictions: dict[Hashable, dict[str, Restrictions]] = {}
        """The results of `constraints.restrictions`, by the form of the model."""

    @classmethod
    def checked(cls, *options: Any) -> EntryOptions:
        return cls(*map(Entries.checked, _RULES, options))

    def __bool__(self) -> bool:
        return self is not NO_ENTRIES and any(own.arrays for own in self._all)

    def __reduce__(self) -> tuple[Any, ...]:
        return EntryOptions, self._all

    def without_priors(self) -> EntryOptions:
        return EntryOptions(self.frozen, self.equal, NO_ENTRIES.pseudocount, NO_ENTRIES.prior_sds)

    def reordered(self, model: Model, order: Array) -> EntryOptions:
        return EntryOptions(*(own.reordered(model, order) for own in self._all))

    def are_alike_in(self, model: Model, order: Array) -> bool:
        """Whether all the arrays stay the same when the states are put in this order."""
        pairs = ((own.of(model), own.reordered(model, order).of(model)) for own in self._all)
        try:
            return all(np.array_equal(a[place], b[place]) for a, b in pairs for place in a)
        except ValueError:  # Some array has no meaning in that order.
            return False

    def settings(self) -> dict[str, str]:
        """A hash of each option that is given, for a checkpoint."""
        texts = {
            own.option: repr(sorted((n, a.tolist()) for n, a in own.arrays.items()))
            for own in self._all
            if own.arrays
        }
        return {
            f"{option} arrays": sha256(text.encode()).hexdigest()[:16]
            for option, text in texts.items()
        }


NO_ENTRIES = EntryOptions.checked(None, None, None, None)
