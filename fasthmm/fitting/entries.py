"""The options of a fit that are given by the names of parameters, with a value for each entry."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers, require
from ..engine.markov import logarithm
from ..inference import Model
from ..parameters import Parametric
from ..parameters.checks import require_unambiguous_mask
from ..parameters.constraints import Constraint, Restrictions
from ..parameters.declaration import owners
from ..statistics import Statistics
from ..transitions.line_search import log_dot

ByName: TypeAlias = Mapping[str, ArrayLike]
Frozen: TypeAlias = Collection[str] | ByName
Place: TypeAlias = tuple[str, str]
"""A part of a model, and that part's own name for one of its parameters."""

_RULES = {
    "frozen": ("True or False", lambda own: (own == 0) | (own == 1)),
    "equal": ("a whole number, 0 or more", lambda own: (own >= 0) & (own % 1 == 0)),
    "pseudocount": ("finite, and 0 or more", lambda own: (own >= 0) & (own < np.inf)),
    "prior_sds": ("over 1e-100, or inf for no prior", lambda own: own > 1e-100),
}


def aliases(model: Model) -> Iterator[tuple[Place, list[str]]]:
    """Each parameter, with the names by which a user may call it."""
    for part, instance in model.parts.items():
        for name in instance.parameters:
            public = model.public_name(part, name)
            yield (
                (part, name),
                [public.rpartition(".")[2], public] if part == "emission" else [public],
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
            arrays[name] = array = np.array(numbers(f"{option}[{name!r}]", value), np.float64)
            with np.errstate(invalid="ignore"):
                require(f"{option}[{name!r}]", array, np.asarray(is_valid(array)), expected)
        return cls(option, arrays)

    def of(self, model: Model) -> dict[Place, Array]:
        """The arrays in the shapes of the model's parameters."""
        found: dict[Place, Array] = {}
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
                names = list(dict.fromkeys(name for _, own in known for name in own))
                raise ValueError(f"{self.option} names {name!r}, but this model has only {names}")
            for part, own in places:
                if (part, own) in found:
                    raise ValueError(f"{self.option} names {own!r} twice: give it one array")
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
                f"to that of the parameter, {shape}"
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
    """The arrays of `frozen`, `equal`, `pseudocount` and `prior_sds`. With none, it is false."""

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
        self._restrictions: dict[Hashable, dict[str, Restrictions]] = {}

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
        """Whether they say the same of the states when those are put in this order."""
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

    # Constraints

    def suited(self, model: Model) -> Model:
        """An equivalent model in which the entries that must be equal are free."""
        if not self.equal.arrays or model.transitions._is_dense_matrix:
            return model
        groups, *others = (
            {name: own for (part, name), own in option.of(model).items() if part == "transitions"}
            for option in (self.equal, self.frozen, self.prior_sds)
        )
        if not groups:
            return model
        if (transitions := model.transitions._suited_to(groups, others)) is model.transitions:
            return model
        return model.with_parts([model.start, transitions, model.emission])

    def require_equal(self, model: Model, part: str, frozen: Restrictions) -> None:
        """Raise an error if a parameter that is frozen whole has a group whose values differ."""
        instance = model.parts[part]
        for (own, name), groups in self.equal.of(model).items():
            if own == part and name in frozen:
                fixed, values = instance._fixed_entries[name], instance._parameter_values()[name]
                public, kind = model.public_name(part, name), instance.parameters[name].range
                Constraint(public, kind, fixed, ~fixed, groups.astype(np.intp)).nearest(
                    values, values
                )

    def restrictions(
        self, model: Model, frozen: dict[str, Restrictions]
    ) -> dict[str, Restrictions]:
        """Each part's `frozen` names, with its constraints and normal priors. They are cached."""
        key = tuple(
            (
                type(part),
                names,
                *((name, own.shape, own.tobytes()) for name, own in part._fixed_entries.items()),
            )
            for part, names in zip(model.parts.values(), frozen.values())
        )
        if key not in self._restrictions:
            arrays = [own.of(model) for own in (self.frozen, self.equal, self.prior_sds)]
            self.pseudocount.of(model)  # This refuses a wrong name.
            self._restrictions[key] = {
                part: _restrictions_of(model, part, own, *arrays) for part, own in frozen.items()
            }
        return self._restrictions[key]

    # Priors

    def _counts(self, model: Model) -> dict[Place, Array]:
        """The pseudocounts, with none for a fixed entry."""
        counts = self.pseudocount.of(model)
        for part, name in counts:
            leaf, own = {joined: (a, b) for joined, a, b in owners(model.parts[part])}[name]
            is_counted = (
                own == "probs"
                and leaf._is_built_in
                and (part != "transitions" or leaf._is_dense_matrix)
            )
            if not is_counted:
                raise ValueError(
                    'pseudocount takes arrays for "start", for "transitions" that are a dense '
                    'matrix and for "probs" of a built-in family, but not for '
                    f"{model.public_name(part, name)!r} of {type(leaf).__name__}. Pass one number, "
                    "or for coefficients prior_sds"
                )
        return {
            (part, name): own * ~model.parts[part]._fixed_entries[name]
            for (part, name), own in counts.items()
        }

    def with_pseudocounts(self, model: Model, statistics: Statistics) -> Statistics:
        if not self.pseudocount.arrays:
            return statistics
        counts = self._counts(model)
        changes = {
            part: getattr(statistics, part) + own
            for (part, _), own in counts.items()
            if part != "emission"
        }
        if emitted := {name: own for (part, name), own in counts.items() if part == "emission"}:
            changes["emission"] = model.emission._with_pseudocounts(statistics.emission, emitted)
        return replace(statistics, **changes)

    def log_prior(self, model: Model) -> float:
        total = 0.0
        for (part, name), counts in self._counts(model).items():
            instance = model.parts[part]
            probs = (
                model.transitions._as_given()
                if part == "transitions"
                else instance._parameter_values()[name]
            )
            total += log_dot(counts, logarithm(probs))
            if not instance.parameters[name].range.is_distribution:  # Both outcomes are counted.
                total += log_dot(counts, logarithm(1 - probs))
        for (part, name), sds in self.prior_sds.of(model).items():
            is_free = ~model.parts[part]._fixed_entries[name]
            total -= (
                (model.parts[part]._parameter_values()[name][is_free] / sds[is_free]) ** 2
            ).sum() / 2
        return float(total)


def _restrictions_of(
    model: Model,
    part: str,
    frozen: Restrictions,
    masks: dict[Place, Array],
    groups: dict[Place, Array],
    sds: dict[Place, Array],
) -> Restrictions:
    instance, constraints, precisions = model.parts[part], {}, {}
    for name, leaf, _ in owners(instance):
        place = part, name
        if not (place in masks or place in groups or place in sds):
            continue
        public, fixed = model.public_name(part, name), instance._fixed_entries[name]
        kind = instance.parameters[name].range
        _require_supported(
            public, leaf, place in sds and not (kind.has_units and leaf._is_compiled)
        )
        if name in frozen:
            continue
        if place in sds:
            precisions[name] = np.where(fixed, 0.0, sds[place] ** -2.0)
        if place in masks | groups:
            mask, labels = (own.get(place, np.zeros(fixed.shape)) for own in (masks, groups))
            constraints[name] = Constraint(public, kind, fixed, mask > 0, labels.astype(np.intp))
    if (
        part == "transitions"
        and "probs" in constraints
        and "end" in instance.parameters.keys() - frozen
    ):
        raise ValueError(
            "single transitions cannot be frozen or equal while the probabilities of ending "
            'are learned, since those scale each row. Add "end": True to frozen'
        )
    return Restrictions.of(frozen, constraints, precisions)


def _require_supported(name: str, leaf: Parametric, is_bad_prior: bool) -> None:
    kind = type(leaf).__name__
    if is_bad_prior:
        raise ValueError(
            "prior_sds is for a parameter of a built-in class that can be any real number, such as "
            f"a slope or the mean of a Gaussian. Leave out {name!r} of {kind}"
        )
    leaf._require_declared("have frozen or equal entries")
    if not type(leaf).update.__module__.startswith("fasthmm."):
        raise ValueError(
            f"single entries of {name!r} cannot be restricted, because {kind} has its own "
            "`update`. Remove that and `statistics`, and it will be maximised numerically"
        )


NO_ENTRIES = EntryOptions.checked(None, None, None, None)
