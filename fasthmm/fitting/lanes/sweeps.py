"""One pass of the kernels over short sequences, each under a model of its own."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...checks import Array
from ...data.sources import Batch
from ...engine import Density, densities, memory, threads
from ...engine.sweeps import as_input, new_results
from ...kernels.driver.job import (
    NO_FLOATS,
    Chain,
    Input,
    Inputs,
    Job,
    Links,
    Models,
    Pieces,
    Program,
    Results,
    Shares,
    Spans,
)
from ...kernels.io import observations
from ...kernels.lanes import chains, emissions, layout
from ...kernels.machine.cpu import LANES
from ...kernels.recursions import backward, forward, guard
from ...kernels.recursions.variants import SCALED, Variant

VARIANT = Variant(SCALED, 1, LANES, varying=True)

_BLOCK, _BLOCK_OF_FEW, _FEW = 128, 256, 4  # steps, steps and states
_SEGMENT = 1 << 22  # doubles kept for the way back
_STEP, _STATE, _LINK = 1.0, 0.6, 0.1  # nanoseconds


def cost(k: int, parts: tuple[Density, ...]) -> float:
    """Roughly, the nanoseconds that a step takes in a full tile."""
    return _STEP + _STATE * k + _LINK * k * k + 2 * sum(part.cost for part in parts)


def stages(is_plain: bool, is_labelled: bool, is_mixing: bool) -> list[list[tuple]]:
    """As `Task.COUNTS` has them, with a chain and an emission for each lane."""
    advance = [
        (emissions.fill_own_likelihoods, None),
        *[(observations.apply_labels, None)] * is_labelled,
        *[(observations.shift_likelihoods, None)] * (not is_plain),
        (chains.face_forward, None),
        (forward.forward, VARIANT),
    ]
    record = [
        *[(guard.follow_error, VARIANT)] * (not is_mixing),
        (chains.set_scales_aside, None),
        (forward.tally, VARIANT),
    ]
    close = [
        (chains.turn_round, None),
        (guard.judge_scales if is_mixing else guard.judge_error, VARIANT),
        (forward.close, VARIANT),
        (chains.put_scales_back, VARIANT),
    ]
    retreat = [
        (chains.face_back, None),
        (backward.backward, VARIANT),
        (chains.count_chains, None),
        (emissions.count_own_emissions, None),
    ]
    return [advance, record, close, retreat]


def every_stage() -> Iterator[tuple]:
    """For compiling them all beforehand."""
    for flags in product([False, True], repeat=3):
        yield from (stage for own in stages(*flags) for stage in own)


@cache
def _program(is_plain: bool, is_labelled: bool, is_mixing: bool) -> Program:
    lists = stages(is_plain, is_labelled, is_mixing)
    advance, record, close, retreat = (
        np.array([kernel.address(variant) for kernel, variant in own], np.intp) for own in lists
    )
    return Program(advance, record, close, retreat, True, False, not is_plain, True)


@cache
def _chain(k: int) -> Chain:
    """Every link, with no weights: the stages bring each lane's own."""
    bounds, sources = np.arange(0, k * k + 1, k), np.tile(np.arange(k), k)
    links = Links(bounds.astype(np.uint32), sources.astype(np.uint32), NO_FLOATS)
    return Chain(k, k, LANES, False, np.ones(k), np.ones(k), links, links, 0)


class Sums(NamedTuple):
    """A row for each model, over its sequences and with their weights."""

    scores: Array
    counts: Array
    """See `layout.offsets`."""
    is_doubtful: Array


class Sweeper:
    """A batch, folded for the kernels. Each run of `per_series` sequences is one *series*."""

    def __init__(self, k: int, parts: tuple[Density, ...], batch: Batch, per_series: int) -> None:
        self.k, self.per_series, self.weights = k, per_series, batch.weights
        self.begins, self.lengths = batch.sequences.begins, batch.sequences.lengths
        if batch.weights is not None:
            self.lengths = np.where(batch.weights > 0, self.lengths, 0)
        self.steps, self.labels = batch.sequences.lengths, batch.labels
        self.is_labelled = batch.labels is not None
        self.is_all_labelled = np.full(len(self.lengths) // per_series, self.is_labelled)
        if batch.labels is not None:
            unknown = np.append(0, np.cumsum(batch.labels < 0))
            firsts = np.append(self.begins[::per_series], len(batch.labels))
            self.is_all_labelled = np.diff(unknown[firsts]) == 0
        self.block = _BLOCK_OF_FEW if k <= _FEW else _BLOCK
        self._describe(parts)
        self._fold(batch)
        segment = _SEGMENT // (2 * k * LANES)
        self.spans = Spans(self.block, segment, segment, 1)
        self.cost = cost(k, parts)

    def _describe(self, parts: tuple[Density, ...]) -> None:
        k, (emitter, n_sums) = self.k, densities.pack(parts, counting=True)
        rows = layout.REST * k * k + (LANES + 1) * emissions.rows_of_a_piece(k, self.block)
        self.emitter = emitter._replace(workspace_rows=emitter.workspace_rows + rows)
        self.n_sums = layout.offsets(k)[-1] + n_sums

    def _fold(self, batch: Batch) -> None:
        n, width, lengths = len(self.lengths), self.emitter.width, batch.sequences.lengths
        rows = -(-lengths // LANES) * width
        self.features = memory.new_arena(int(rows.sum()) * LANES)
        has_gaps, is_refused = np.zeros(n, bool), np.zeros(n, bool)
        values = np.ascontiguousarray(batch.sequences.values, np.float64).ravel()
        parts = self.emitter.parts
        emissions.fold(
            values, width, self.begins, lengths, parts, self.features, has_gaps, is_refused
        )
        self.places = np.empty((n, layout.N_PLACES), np.intp)
        self.places[:, layout.FIRST_ROW] = rows.cumsum() - rows
        self.places[:, layout.HAS_GAPS] = has_gaps
        self.has_gaps: Any = has_gaps.reshape(-1, self.per_series).any(1)
        self.is_refused: Any = is_refused.reshape(-1, self.per_series).any(1)

    def sweep(
        self, parameters: Array, series: Array, is_left: Array, paths: Array | None = None
    ) -> Sums:
        """Model n runs on series[n], unless it `is_left` out. See `layout.offsets`.

        `paths` are labels for each model, end to end, in place of the batch's.
        """
        n, per = len(series), self.per_series
        sequences = series if per == 1 else (series[:, None] * per + np.arange(per)).ravel()
        places, lengths = self.places.take(sequences, 0), self.lengths.take(sequences)
        places[:, layout.MODEL] = owners = np.arange(n).repeat(per)
        counts, results = np.zeros((n * per, self.n_sums)), new_results(n * per)
        pitch, features = parameters.shape[1], self.features
        models = Models(
            parameters.ravel(), pitch, places.ravel(), features, counts.ravel(), self.n_sums
        )
        pieces, labels = Pieces(self.begins.take(sequences), lengths), self.labels
        if paths is not None:
            steps = self.steps.take(sequences)
            pieces, labels = Pieces(steps.cumsum() - steps, lengths), paths
        launch = partial(self._launch, models, pieces, labels, results)

        order = (-lengths).argsort(kind="stable")[: np.count_nonzero(lengths)]
        if np.count_nonzero(is_left):
            order = order[~is_left[owners[order]]]
        matrices = parameters[:, slice(*layout.offsets(self.k)[1:])]
        if np.count_nonzero(is_rare := matrices < guard.MIXING):
            # Each gets the guard that it would get alone.
            mixes = ~np.asarray(is_rare.any(1))[owners[order]]
            launch(order[~mixes], False)
            order = order[mixes]
        launch(order, True)

        scores = results.scores
        is_doubtful: Any = (
            results.underflowed | (results.magnitudes > guard.COARSE) | ~(scores > -np.inf)
        )
        if self.weights is not None:
            weights = self.weights.take(sequences)
            scores, counts = scores * weights, counts * weights[:, None]
        if per > 1:
            scores, counts = scores.reshape(n, per).sum(1), counts.reshape(n, per, -1).sum(1)
            is_doubtful = is_doubtful.reshape(n, per).any(1)
        return Sums(scores, counts, is_doubtful | is_left)

    def _launch(
        self,
        models: Models,
        pieces: Pieces,
        labels: Array | None,
        results: Results,
        order: Array,
        is_mixing: bool,
    ) -> None:
        if not len(order):
            return
        bounds = np.arange(0, len(order) + LANES, LANES)
        bounds[-1], longest = len(order), pieces.lengths.item(order.item(0))
        program = _program(self.emitter.is_plain, labels is not None, is_mixing)
        inputs = Inputs(Input(), Input() if labels is None else as_input(labels[:, None]))
        setup = _chain(self.k), self.emitter, program, self.spans, inputs
        job = Job(*setup, pieces, results, Shares(order, bounds, longest), models)
        steps = LANES * int(pieces.lengths.take(order[::LANES]).sum())
        threads.run((job,), len(bounds) - 1, steps * self.cost)
