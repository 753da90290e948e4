"""The rows of a table of estimates: one for each free parameter, in the user's own names."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.checks import Array
from ...data.factors import indicator_names
from ...inference import Model
from ...parameters.constraints import Constraint
from ..mstep import MStep

_WORDS = {"probs": "probability", "zeros": "P(0)", "dofs": "degrees of freedom"}


class Row(NamedTuple):
    label: str
    name: str
    """The parameter's name in `Uncertainty.estimates`."""
    cell: int
    """The entry's flat index."""


class _Owner(NamedTuple):
    """A part that has no children, with the names of its states and of its columns."""

    leaf: Any
    states: Sequence[str]
    columns: Sequence[str]


def free_rows(model: Model, m_step: MStep) -> list[Row]:
    """A row for each free parameter of the model.

    In a distribution, one entry is determined by the others and has no row. That is the
    self-transition if there is one, and otherwise the first entry. A value that several entries
    share always has a row.
    """
    rows, states = [], model.names or [f"state {n}" for n in range(model.n_states)]
    width = model.emission.n_features
    columns = model.headers.columns or [f"column {n}" * (width > 1) for n in range(width)]
    for part, frozen in m_step.frozen_by_part(model).items():
        instance = model.parts[part]
        each = (
            (own, name)
            for own in _owners(instance, states, columns)
            for name in own.leaf.parameters
        )
        for (name, declared), (owner, own) in zip(instance.parameters.items(), each):
            if name in frozen:
                continue
            fixed, public = instance._fixed_entries[name], model.public_name(part, name)
            nothing = np.zeros(fixed.shape, np.intp)
            constraint = frozen.constraints.get(name) or Constraint(
                public, declared.range, fixed, fixed, nothing
            )
            sizes = 1 + (np.eye(len(fixed)) if declared.axes == ("K", "K") else nothing)
            sizes = np.where(constraint.is_shared, 0, sizes)
            n_places = math.prod(
                n for axis, n in zip(declared.axes, fixed.shape) if axis in ("K", "C")
            )
            is_listed = constraint.basis(sizes)[0] if constraint.couples else ~constraint.held
            for cell in np.flatnonzero(is_listed).tolist():
                cells = constraint.sharing(cell) if constraint.has_ties else [cell]
                labels = [
                    _label(model, part, owner, own, np.unravel_index(n, fixed.shape)) for n in cells
                ]
                rows.append(
                    Row(
                        _joined(labels, n_places if declared.axes.count("K") == 1 else 0),
                        public,
                        cell,
                    )
                )
    return rows


def _owners(part: Any, states: Sequence[str], columns: Sequence[str]) -> Iterator[_Owner]:
    if not part._children:
        yield _Owner(part, states, columns)
    for child in part._children:
        index: Array = part._child_states(np.arange(len(states)))
        shared = [
            ", ".join(states[n] for n in np.flatnonzero(index == own).tolist())
            for own in range(child.n_states)
        ]
        yield from _owners(child, [own or "unused" for own in shared], columns[: child.n_features])
        columns = columns[child.n_features :]


def _label(model: Model, part: str, owner: _Owner, name: str, index: tuple) -> tuple[str, str]:
    """The two parts of a label: the state or transition of an entry, and its description."""
    leaf, states, columns = owner
    declared = leaf.parameters[name]
    at: dict[str, list[int]] = {}
    for axis, position in zip(declared.axes, index):
        at.setdefault(axis, []).append(int(position))
    if (bounds := declared.range.row_bounds) is not None:
        at = {"K": [bounds.searchsorted(index[0], "right") - 1, leaf._as_given().indices[index[0]]]}
    place = " -> ".join(states[n] for n in at.pop("K", ())) or "all states"
    if own := leaf._entry_name(name, index, model.headers):
        return f"start, {place}" if part == "start" else place, own
    if part == "start":
        return "start", place
    word = _WORDS.get(name, name.removesuffix("s")) if leaf._is_built_in else name
    if part == "transitions":
        if name == "end":
            return f"{place} -> end", ""
        if leaf._is_built_in and "F" in at:
            names = indicator_names(
                model.headers.covariates,
                model.headers.covariate_levels,
                leaf.n_covariates,
                "covariate",
            )
            if leaf.baselines is not None and (baseline := leaf.baselines[index[0]]) != index[0]:
                place += f" against {states[baseline]}"
            return place, ["intercept", *names][at["F"][0]]
        if name == "probs":
            return place, ""
        # An emission may have a parameter of the same name, such as "rates".
        return place, f"{_indexed(word, at)} of the transitions"
    features = sorted(set(at.pop("D", ())))
    if leaf._is_built_in:
        place += "".join(f", component {n}" for n in at.pop("C", ()))
        word = _emission_word(model, owner, word, at, len(features))
    # With one column, the label names it even if the parameter has no axis for columns.
    named = [columns[n] for n in features] or (columns if len(columns) == 1 else [])
    return place, f"{', '.join(named)} {_indexed(word, at)}".strip()


def _emission_word(
    model: Model, owner: _Owner, word: str, at: dict[str, list[int]], n_features: int
) -> str:
    """The name of an entry of a built-in family. It removes the axes that it uses from `at`."""
    leaf, headers = owner.leaf, model.headers
    if "M" in at and "P" not in at:
        *before, symbol = (str(leaf.symbols[n] if leaf.symbols else n) for n in at.pop("M"))
        return f"P({symbol}{' | ' * bool(before)}{' '.join(before)})"
    if "P" in at:
        lags = [
            f"lag {n + 1}{f' of {own}' * (len(owner.columns) > 1)}"
            for n in range(leaf.n_lags)
            for own in owner.columns
        ]
        names = indicator_names(
            headers.regressors, headers.regressor_levels, leaf.n_regressors, "regressor"
        )
        outcome = f"class {at.pop('M')[0]} ~ " if "M" in at else "~ " * any(owner.columns)
        return outcome + ["intercept", *lags, *names][at.pop("P")[0]]
    return "variance" if word == "covariance" and n_features < 2 else word


def _indexed(word: str, at: dict[str, list[int]]) -> str:
    positions = [n for own in at.values() for n in own]
    return f"{word}{positions}" if positions else word


def _joined(labels: list[tuple[str, str]], n_places: int) -> str:
    """One label for entries that share a value. `n_places` counts the states or the components."""
    places, words = (list(dict.fromkeys(own)) for own in zip(*labels))
    place = "all states" if len(places) == n_places > 1 else _listed(places)
    return f"{place}: {_listed(words)}" if any(words) else place


def _listed(items: list[str]) -> str:
    return " = ".join(items if len(items) <= 4 else [*items[:3], f"{len(items) - 3} more"])
