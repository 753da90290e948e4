"""A copy of some of a call's sequences, to be run by itself and then put back."""

import numpy as np

from ...data.checks import Array
from ...kernels.driver.job import NO_FLOATS, Paths, Pieces, Results
from ..markov import Markov
from ..sweeps import Request, new_results
from . import wide


class Excerpt:
    """The sequences `which`, end to end. Every table has a row for each step.

    A transition's covariates and pair posteriors are in the row of the step that it leads into.
    """

    def __init__(
        self, markov: Markov, request: Request, pieces: Pieces, results: Results, which: Array
    ) -> None:
        self._task, self._whole, self._which = request.task, results, which
        self._k, lengths = markov.n_states, pieces.lengths[which]
        self._n_visible = markov.n_visible
        begins = np.cumsum(lengths) - lengths
        self.rows = np.arange(lengths.sum()) + (pieces.begins[which] - begins).repeat(lengths)
        """Where each step is in the call's data."""
        self._transition_rows = self.rows
        if pieces.numbers_transitions:
            self._transition_rows = self.rows + pieces.transition_offsets[which].repeat(lengths)
        self.pieces = self._own_pieces(pieces, begins, lengths)
        self.is_transition = np.ones(len(self.rows), bool)
        self.is_transition[begins[self.pieces.opens]] = False

        inputs = request.inputs
        self.x = inputs.values.table[self.rows].astype(np.float64, copy=False)
        self.labels = inputs.labels.table[self.rows] if request.is_labelled else None
        self.covariates = np.zeros((len(self.rows), 0))
        if markov.n_covariates:
            places = self._transition_rows if markov.per_transition else self.rows
            self.covariates = inputs.covariates.table[np.where(self.is_transition, places, 0)]

        self.table = self._own_table()
        self.results = self._own_results()

    def _own_pieces(self, whole: Pieces, begins: Array, lengths: Array) -> Pieces:
        which, n = self._which, len(self._which)
        weights = whole.weights[which] if whole.is_weighted else np.ones(n)
        pieces = Pieces(begins, lengths, True, weights, True, np.zeros(n, np.intp))
        if not whole.are_cut:
            return pieces._replace(opens=np.ones(n, bool), closes=np.ones(n, bool))
        return pieces._replace(
            are_cut=True,
            opens=whole.opens[which],
            closes=whole.closes[which],
            alpha_in=whole.alpha_in.reshape(-1, self._k)[which].ravel(),
            beta_in=whole.beta_in.reshape(-1, self._k)[which].ravel(),
        )

    def _own_table(self) -> Array:
        """Allocate the result's table. A task that counts gets one too, for the posteriors."""
        task = self._task
        if not (task.result or task.counts):
            return NO_FLOATS
        table = wide.empty(task.shape(len(self.rows), self._n_visible), task.dtype)
        table.fill(0)  # No transition leads into a first step, so its pairs are never written.
        return table

    def _own_results(self) -> Results:
        whole, n = self._whole, len(self._which)
        results = new_results(n, self.table.ravel(), whole.wants_alpha, np.empty(n * self._k))
        if not (paths := whole.paths).n:
            return results
        paths = paths._replace(states=wide.empty((len(self.rows) * paths.n,), np.intp))
        if self._task.maximises:
            paths = paths._replace(losses=np.empty(n * 2 * paths.n))
        else:
            paths = paths._replace(uniforms=paths.uniforms.reshape(-1, paths.n)[self.rows].ravel())
        return results._replace(paths=paths)

    def steps_of(self, n: int) -> slice:
        begin = self.pieces.begins[n]
        return slice(begin, begin + self.pieces.lengths[n])

    def paths_of(self, n: int) -> Paths:
        """Views of sequence n's part of each array."""
        paths, steps = self.results.paths, self.steps_of(n)
        cells = slice(steps.start * paths.n, steps.stop * paths.n)
        losses = paths.losses[2 * n * paths.n : 2 * (n + 1) * paths.n]
        return Paths(paths.n, paths.states[cells], paths.uniforms[cells], losses)

    def put_back(self) -> None:
        """Copy the excerpt's results into those of the whole call."""
        whole, own, which, n = self._whole, self.results, self._which, self._whole.paths.n
        whole.scores[which] = own.scores
        if whole.wants_alpha:
            _put(own.alpha_out, whole.alpha_out, which)
        if self._task.result == "pairs":
            _put(
                self.table[self.is_transition],
                whole.table,
                self._transition_rows[self.is_transition],
            )
        elif self._task.result:
            _put(self.table, whole.table, self.rows)
        if n:
            _put(own.paths.states, whole.paths.states, self.rows)
        if n and self._task.maximises:
            _put(own.paths.losses, whole.paths.losses, which)


def _put(rows: Array, flat: Array, places: Array) -> None:
    if len(places):
        rows = rows.reshape(len(places), -1)
        flat.reshape(-1, rows.shape[1])[places] = rows
