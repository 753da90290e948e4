"""Checks the arguments of `Graphs`, and builds the flat arrays that the kernels read."""

from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array, count, numbers, require, require_list, whole_numbers
from ..engine.markov import logarithm
from ..kernels.driver.job import Links

# The limit for all the graphs together. It applies to the number of states too.
_MOST_ARCS = 2**32 - 1
_VALID_WEIGHT = "finite, and 0 or more"


class JoinedGraphs(NamedTuple):
    """The concatenated states and arcs of all the graphs. The weights are stored as logarithms."""

    first_states: Array
    """(N + 1,): where each graph's states begin."""
    columns: Array
    starts: Array
    ends: Array
    into: Links
    """The arcs into each state, from states that are numbered within their graph."""
    empty_scores: Array
    """(N,): each graph's score on a sequence of no steps."""


def from_matrices(transitions: Any, columns: Any, start: Any, end: Any) -> JoinedGraphs:
    """Check the arguments of `Graphs`, and build the graphs."""
    given = enumerate(_per_graph("transitions", transitions))
    matrices = [_checked_arcs(f"transitions[{n}]", matrix) for n, matrix in given]
    sizes, n = [matrix.shape[0] for matrix in matrices], len(matrices)
    rows = map(np.arange, sizes) if columns is None else _per_graph("columns", columns, n)
    classes, bounds = _classes("columns", list(rows))
    for number, (found, size) in enumerate(zip(np.diff(bounds), sizes)):
        if found != size:
            raise ValueError(f"columns[{number}] has {found} entries for {size} states")
    arcs = [(np.diff(own.indptr), own.indices, np.log(own.data)) for own in matrices]
    no_arcs = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
    into = links(*map(np.concatenate, zip(no_arcs, *arcs)))
    starts = _state_weights("start", _per_graph("start", start, n), sizes)
    ends = _state_weights("end", _per_graph("end", end, n), sizes)
    return JoinedGraphs(bounds, classes, starts, ends, into, np.zeros(n))


def from_labels(labels: Any, blank: int | None) -> JoinedGraphs:
    """Check the arguments of `Graphs.from_labels`, and build the graphs."""
    classes, bounds = _classes("labels", _per_graph("labels", labels))
    sizes, n_ends = np.diff(bounds), 1
    empty_scores = np.where(sizes == 0, 0.0, -np.inf)
    if blank is not None:
        owners = np.arange(len(sizes)).repeat(sizes)
        if (classes == (blank := count("blank", blank))).any():
            n = owners[first := np.argmax(classes == blank)]
            raise ValueError(
                f"labels[{n}][{first - bounds[n]}] is the blank, {blank}. Leave out any "
                "padding, or pass another class as blank"
            )
        columns = np.full(2 * len(classes) + len(sizes), blank)
        columns[2 * np.arange(len(classes)) + owners + 1] = classes
        classes, sizes, n_ends = columns, 2 * sizes + 1, 2
    bounds = _bounds(sizes)
    states = np.arange(len(classes)) - bounds[:-1].repeat(sizes)
    # A state has arcs from itself and from the previous state. In CTC, a label also has an arc from
    # the previous label, unless the two labels are equal.
    n_arcs = 1 + (states > 0)
    if blank is not None:
        n_arcs[2:] += (states[2:] > 2) & (classes[2:] != classes[:-2])
    sources = np.arange(n_arcs.sum()) - (n_arcs.cumsum() - 1 - states).repeat(n_arcs)
    starts = np.where(states < n_ends, 0.0, -np.inf)
    ends = np.where(states >= sizes.repeat(sizes) - n_ends, 0.0, -np.inf)
    into = links(n_arcs, sources, np.zeros(len(sources)))
    return JoinedGraphs(bounds, classes, starts, ends, into, empty_scores)


def _bounds(sizes: Any) -> Array:
    bounds = np.zeros(len(sizes) + 1, np.intp)
    np.cumsum(sizes, out=bounds[1:])
    if bounds[-1] > _MOST_ARCS:
        raise ValueError(
            f"the graphs have more than {_MOST_ARCS:,} arcs or states: use smaller batches"
        )
    return bounds


def links(n_arcs: Array, sources: Array, weights: Array) -> Links:
    """Build `Links` from arcs that are grouped by state, with `n_arcs` arcs for each state."""
    return Links(_bounds(n_arcs).astype(np.uint32), sources.astype(np.uint32), weights)


def _per_graph(name: str, value: Any, n: int | None = None) -> list[Any]:
    """Check that an argument has an entry for each graph. None becomes a list of n Nones."""
    if value is None and n is not None:
        return [None] * n
    require_list(name, value)
    if hasattr(value, "tocsr") or not hasattr(value, "__iter__"):
        raise TypeError(
            f"{name} must be a list with an entry for each graph. For one graph, pass [{name}]"
        )
    entries = list(value)
    if n is not None and len(entries) != n:
        raise ValueError(f"{name} has {len(entries)} entries, but there are {n} graphs")
    return entries


def _classes(name: str, rows: list[Any]) -> tuple[Array, Array]:
    """Check lists of classes, and return their concatenation and the offset of each list."""
    try:
        joined, bounds = np.concatenate([np.empty(0, np.intp), *rows]), _bounds([*map(len, rows)])
    except (TypeError, ValueError):
        joined = None
    if joined is None or joined.dtype.kind != "i" or joined.min(initial=0) < 0:
        try:
            rows = [whole_numbers(f"{name}[{n}]", row) for n, row in enumerate(rows)]
        except ValueError as error:
            advice = f"Give each graph a list of classes with no padding: for one graph, [{name}]"
            raise ValueError(f"{error}. {advice}") from None
        return _classes(name, rows)
    return joined, bounds


def _state_weights(name: str, rows: list[Any], sizes: list[int]) -> Array:
    logs = [np.empty(0)]
    for n, (row, size) in enumerate(zip(rows, sizes)):
        weights = np.ones(size) if row is None else numbers(f"{name}[{n}]", row)
        if weights.shape != (size,):
            raise ValueError(f"{name}[{n}] must have the shape {(size,)}, not {weights.shape}")
        require(f"{name}[{n}]", weights, (weights >= 0) & (weights < np.inf), _VALID_WEIGHT)
        logs.append(logarithm(weights.astype(np.float64)))
    return np.concatenate(logs)


def _checked_arcs(name: str, matrix: Any) -> Any:
    """Check a matrix of weights, and return it in compressed columns with no stored zeros."""
    from scipy import sparse

    given = matrix if sparse.issparse(matrix) else numbers(name, matrix)
    if given.ndim != 2 or given.shape[0] != given.shape[1]:
        raise ValueError(f"{name} must be a square matrix, not of shape {given.shape}")
    arcs = sparse.csc_array(given, dtype=np.float64, copy=True)
    arcs.sum_duplicates()
    if not (is_valid := (arcs.data >= 0) & (arcs.data < np.inf)).all():
        arc = is_valid.argmin()
        place = f"[{arcs.indices[arc]}, {arcs.indptr.searchsorted(arc, 'right') - 1}]"
        raise ValueError(
            f"{name}{place} is {arcs.data[arc]}, but it must be {_VALID_WEIGHT}. These are "
            "weights, not their logarithms"
        )
    arcs.eliminate_zeros()
    return arcs
