"""One pass of the kernels over some pieces of the data, in one algebra."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.job import Chain, Emitter, Pieces, Program, Results, Source
from ..kernels.reading import reader
from ..kernels.ways import SCALED
from ..sequences import Sequences
from . import densities, programs, routes, threads
from .densities import Density
from .markov import Markov, logarithm
from .programs import COUNTING, GOING_BACK, Task

NO_FLOATS, NO_INTEGERS = np.empty(0), np.empty(0, np.intp)
_NO_SOURCE = Source(0, 0, 0, 0, 0, 0)
_FIRST = np.zeros(1, np.intp)


class Counts(NamedTuple):
    start: Array
    end: Array
    transitions: Array
    sums: Array
    """Each density's, one after another."""


def add_counts(a: Counts | None, b: Counts | None) -> Counts | None:
    return Counts(*map(np.add, a, b)) if a and b else a or b


@dataclass(slots=True)
class Batch:
    """Pieces of the data and where their results go. See `Pieces` and `Results` in kernels/job."""

    begins: Array
    lengths: Array
    scores: Array
    weights: Array = field(default_factory=lambda: NO_FLOATS)
    entries: Array = field(default_factory=lambda: NO_FLOATS)
    exits: Array = field(default_factory=lambda: NO_FLOATS)
    finals: Array = field(default_factory=lambda: NO_FLOATS)
    heads: Array = field(default_factory=lambda: NO_FLOATS)
    first_moves: Array = field(default_factory=lambda: NO_INTEGERS)


@dataclass(slots=True)
class Request:
    """What stays the same through all the sweeps of one call."""

    task: Task
    sequences: Sequences
    table: Array
    paths: Array
    hints: Array | None = None
    moves: Array | None = None
    is_mixing: bool = True


class _Packed(NamedTuple):
    chain: Chain
    emitter: Emitter
    program: Program
    counts_size: int


def _source(array: Array) -> Source:
    size, (row_stride, column_stride) = array.itemsize, array.strides
    n_rows, width = array.shape
    column_stride = column_stride // size if width > 1 else 1
    address = reader.address(array.dtype)
    return Source(address, array.ctypes.data, n_rows, width, row_stride // size, column_stride)


def readable(array: Array) -> Array:
    """A copy only of the rare array that runs backward, or is a field of packed records."""
    if array.flags.c_contiguous or all(s >= 0 and s % array.itemsize == 0 for s in array.strides):
        return array
    return np.ascontiguousarray(array)


def _longest_first(lengths: Array, which: Array | None) -> tuple[Array, Array]:
    own = lengths if which is None else lengths[which]
    shortest, longest = own.min(), own.max()
    if shortest == longest:
        order = np.arange(len(own) if longest else 0)
    else:  # NumPy sorts 16-bit keys in linear time
        keys = (longest - own).astype(np.uint16 if longest - shortest < 1 << 16 else np.intp)
        order = np.argsort(keys, kind="stable")[: np.count_nonzero(own)]
        own = own[order]
    return order if which is None else which[order], own


class Sweeper:
    """A chain and an emission, packed for each way that they are run.

    `describe(plain)` gives the densities; with `plain`, one that gives probabilities is welcome.
    """

    def __init__(self, markov: Markov, describe: Callable[[bool], Sequence[Density]]) -> None:
        self.markov, self.describe = markov, describe
        self._packed: dict[tuple, _Packed] = {}
        self._costs: dict[tuple, routes.Cost] = {}

    def cost(self, request: Request, algebra: int) -> routes.Cost:
        key = request.task, algebra, request.moves is not None
        if key not in self._costs:
            task, _, varying = key
            k = self.markov.n_states
            links = k * k if varying or task == Task.PAIRS else self.markov.n_links
            emission = sum(density.cost for density in self.describe(algebra == SCALED))
            passes = 3 if task in GOING_BACK else 1
            self._costs[key] = routes.cost(k, links, emission, algebra, passes, varying)
        return self._costs[key]

    def _pack(
        self, task: Task, algebra: int, lanes: int, labelled: bool, varying: bool, is_mixing: bool
    ) -> _Packed:
        markov, goes_back = self.markov, task in GOING_BACK
        whole = varying or task == Task.PAIRS
        is_dense = whole or markov.is_dense
        way = routes.way(algebra, markov.n_states, is_dense, lanes, varying)
        parts = self.describe(algebra == SCALED)
        chain, emitter = markov.pack(way, whole, goes_back), densities.pack(parts, task in COUNTING)
        stages = programs.stages(task, way, emitter.is_plain, labelled, is_mixing, is_dense)
        width = sum(part.width for part in parts)
        block, segment = routes.steps(chain.rows, width, lanes, goes_back)
        size = 2 * chain.rows + len(chain.into.weights) + sum(part.n_sums for part in parts)
        program = Program(*stages, block, segment)
        return _Packed(chain, emitter, program, size if task in COUNTING else 0)

    def sweep(
        self, request: Request, batch: Batch, algebra: int, which: Array | None = None
    ) -> Counts | None:
        """Run the pieces `which`, or all. Empty ones are left as they are."""
        cost = self.cost(request, algebra)
        if len(batch.lengths) == 1:
            length = batch.lengths.item()
            groups = routes.lone(_FIRST, length, cost) if length else []
        else:
            order, lengths = _longest_first(batch.lengths, which)
            groups = routes.groups(order, lengths, cost) if len(order) else []
        total = None
        for group in groups:
            total = add_counts(total, self.launch(request, batch, algebra, group))
        return total

    def launch(
        self, request: Request, batch: Batch, algebra: int, group: routes.Group
    ) -> Counts | None:
        hints, moves = request.hints, request.moves
        key = request.task, algebra, group.lanes, hints is not None, moves is not None
        packed = self._packed.get((key, request.is_mixing))
        if packed is None:
            packed = self._packed[key, request.is_mixing] = self._pack(*key, request.is_mixing)
        chain, emitter, program, size = packed
        if moves is not None and algebra != SCALED:
            moves = logarithm(moves)

        shares = routes.shares(group, batch.lengths, size)
        n_shares, pitch = len(shares) - 1, size + 8  # no two shares write to one cache line
        counts = np.zeros(n_shares * pitch) if size else NO_FLOATS
        b = batch
        description = (
            chain,
            emitter,
            program,
            _source(request.sequences.values),
            _NO_SOURCE if hints is None else _source(hints),
            NO_FLOATS if moves is None else moves,
            Pieces(
                b.begins,
                b.lengths,
                group.order,
                shares,
                b.weights,
                b.entries,
                b.exits,
                b.first_moves,
            ),
            Results(b.scores, b.finals, b.heads, request.table, request.paths, counts, pitch),
        )
        if not threads.run(description, n_shares, group.time):
            raise densities.refusal(self.describe(algebra == SCALED), request.sequences)
        return _unpack(chain, counts.reshape(n_shares, pitch)[:, :size].sum(0)) if size else None


def _unpack(chain: Chain, counts: Array) -> Counts:
    k, rows, cells = chain.n_states, chain.rows, chain.into.cells
    links, sums = counts[2 * rows : 2 * rows + len(cells)], counts[2 * rows + len(cells) :]
    transitions = np.bincount(cells, links, k * k)[: k * k].reshape(k, k)
    return Counts(counts[:k], counts[rows : rows + k], transitions, sums)
