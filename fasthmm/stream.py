"""Online filtering, which processes observations as they arrive, in constant memory."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Self

import numpy as np

from .data.ambiguity import refuse_a_pair_with_lengths
from .data.checks import READABLE, Array, count, is_table
from .data.columns import Row, from_row, is_named_row
from .data.gaps import following, last_times
from .data.limits import allocate
from .data.packed import Form, PackedSequences
from .data.reading import as_packed
from .data.sequences import Sequences
from .data.spacing import Clock, continued
from .data.symbols import shown
from .data.types import Data, Lengths, PerSequence, PerStep
from .engine import Continuation, Shortcut, Task
from .engine.markov import logarithm
from .inference import Model
from .inference.answers import with_absent_scores
from .inference.lookback import Lookback
from .inference.portions import Portion

_NUMBERS = frozenset({int, float, *(dtype.type for dtype in READABLE)})


def _is_rectangle(x: Any) -> bool:
    return not isinstance(x, Sequences) and np.ndim(x) == 2


def _require_same_ids(known: Array, ids: Array) -> None:
    if not np.array_equal(known, ids):
        n = next(n for n, (a, b) in enumerate(zip(known.tolist(), ids.tolist())) if a != b)
        raise ValueError(
            f"stream {n} belongs to the id {shown(known[n])}, but observations has the id "
            f"{shown(ids[n])} in its place. Pass the same ids in every update, or pass a list with "
            "one sequence for each stream. A sequence may be empty"
        )


class _Steps(NamedTuple):
    """The steps of one update. The inputs are copied, because the user may reuse the arrays."""

    given: PackedSequences
    inputs: PackedSequences
    is_one_step: bool

    @classmethod
    def copied(cls, given: PackedSequences, inputs: PackedSequences, is_one_step: bool) -> Self:
        inputs = inputs.with_values(inputs.values.copy())
        inputs.lengths = inputs.lengths.copy()
        inputs.covariates = None if inputs.covariates is None else inputs.covariates.copy()
        return cls(given, inputs, is_one_step)

    def result(self, table: Array) -> Any:
        return table[-1] if self.is_one_step else self.given.per_step(table)


class Stream:
    """An online filter for one sequence, or for `n` independent sequences.

    Create it with `HMM.stream`, and pass new observations to `update`. The results equal those of
    `HMM.filter` on the whole sequence, but the memory use does not grow. A stream can be pickled.

    Examples
    --------
    >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
    >>> stream = model.stream()
    >>> stream.update(0).round(2), stream.update([8, 11]).shape
    (array([1., 0.]), (2, 2))
    >>> bool(np.isclose(stream.log_likelihood, model.log_likelihood([0, 8, 11])))
    True
    """

    def __init__(self, model: Model, n: int | None = None) -> None:
        self._model, self._n = model, None if n is None else count("n", n)
        self._k = model.transitions._n_hidden
        trellis, width = model.trellis(ends=False), model.schema.width or 1
        self._uses_probabilities = trellis.markov.is_mixing
        # `_alpha` holds each stream's forward variables, scaled to a maximum of 1, in one flat
        # array. They are logarithms unless `_uses_probabilities`, and are NaN before the first
        # step. `_log_peak` is the logarithm of the scale factor.
        self._alpha = allocate("the streams", (1 if n is None else n, self._k)).ravel()
        self._alpha.fill(np.nan)
        self._log_peak: Any = 0.0 if n is None else np.zeros(n)
        self._lookback = Lookback.blank(model, 1 if n is None else n)
        self._clock: Clock | None = None
        self._ids: Array | None = None  # the ids in the first update that had any
        self._last_times = np.full(len(self._lookback.recent), np.nan)
        self._were_blank = self._were_blank_before = np.zeros(len(self._last_times), bool)
        # `step_log_likelihoods` needs a second pass over the last update, which is run only on
        # demand. `_last` holds that update's steps or, after the fast path, its change in
        # `_log_peak`.
        self._last: float | _Steps | None = None
        self._alpha_before = self._alpha.copy()
        self._shortcut = None
        if n is None and model.reads_only_numbers:
            self._shortcut = Shortcut(trellis, Task.FILTER, continues=True)
            self._step, self._next_alpha = np.empty((1, width)), np.empty(self._k)
            self._step_shape = (width,) if width > 1 else ()

    def __repr__(self) -> str:
        return f"Stream({self._model.n_states} states, n={self._n})"

    def __getstate__(self) -> dict[str, Any]:
        log_alpha = logarithm(self._alpha) if self._uses_probabilities else self._alpha.copy()
        own = {"n": self._n, "alpha": log_alpha, "peak": self._log_peak, "times": self._last_times}
        own |= {"were_blank": self._were_blank, "ids": self._ids}
        return own | {"core": self._model, "recent": self._lookback.recent, "clock": self._clock}

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_old = "model" in state  # version 0.1 pickled the HMM, and had no lags
        Stream.__init__(self, state["model"]._core if is_old else state["core"], state["n"])
        self._alpha[:] = np.exp(state["alpha"]) if self._uses_probabilities else state["alpha"]
        self._log_peak, self._clock = state["peak"], state.get("clock")
        self._last_times, self._ids = state.get("times", self._last_times), state.get("ids")
        self._were_blank = state.get("were_blank", self._were_blank)
        self._lookback = self._lookback if is_old else Lookback(self._model, state["recent"])

    @property
    def log_likelihood(self) -> PerSequence:
        """The log-likelihood of all the observations so far: a float, or (n,) for n streams."""
        total = self._log_peak + self._log_mass(self._alpha)
        return total[0].item() if self._n is None else total

    @property
    def step_log_likelihoods(self) -> PerStep | float:
        """The log-likelihood of each observation in the last update, given all the earlier ones."""
        last, alpha = self._last, self._alpha_before
        if last is None:
            raise ValueError(
                "this stream has had no update since it was created or unpickled. Call update "
                "before reading step_log_likelihoods"
            )
        if not isinstance(last, _Steps):
            return last + (self._log_mass(self._alpha) - self._log_mass(alpha)).item()
        portion = self._portion(last.inputs, alpha, self._were_blank_before)
        continuation = Continuation(alpha.reshape(-1, self._k))
        table = portion.run(Task.STEP_SCORES, ends=False, continuation=continuation).table
        scores: PerStep = last.result(with_absent_scores(last.given, table))
        return scores

    def _portion(self, inputs: PackedSequences, alpha: Array, were_blank: Array) -> Portion:
        are_new = np.isnan(alpha[:: self._k])
        return Portion(self._model, inputs, continues=True, are_new=are_new, were_blank=were_blank)

    def _log_mass(self, alpha: Array) -> Array:
        """The logarithm of the sum of each stream's alpha, which is 0 before the first step."""
        mass = (alpha if self._uses_probabilities else np.exp(alpha)).reshape(-1, self._k).sum(1)
        return np.log(np.fmax(mass, 1.0))

    def _is_surely_one_step(self, x: Any) -> bool:
        if type(x) is np.ndarray:
            return x.shape == self._step_shape and x.dtype in READABLE
        return type(x) in _NUMBERS and not self._step_shape

    def _steps_of_one(self, observations: Any, lengths: Any) -> tuple[PackedSequences, bool]:
        """The packed input of a single stream, and whether it was given as one observation."""
        schema = self._model.schema
        is_sequence = isinstance(observations, Sequences) or hasattr(observations, "columns")
        shape = (0,) if is_sequence or lengths is not None else np.shape(observations)
        is_named = not is_sequence and is_named_row(observations, schema.columns)
        step_ndim = 0 if schema.width == 1 else 1
        is_one_step = is_named or (len(shape) == step_ndim and math.prod(shape) > 0)
        if is_one_step and not is_named and math.prod(shape) != schema.width:
            found = f"an observation of this model must have {schema.width} numbers"
            raise ValueError(f"{found}, not {math.prod(shape)}")
        if is_named and (schema.covariates or schema.regressors or schema.every):
            observations = Row(observations)
        elif is_one_step:
            observations = from_row("observations", observations, schema.columns)
        sequences = as_packed(observations, lengths, schema)
        if sequences.form is not Form.ONE:
            raise ValueError(
                f"observations contains {len(sequences)} sequences, but this is a single stream. "
                f"To filter several sequences together, use model.stream({len(sequences)})"
            )
        return sequences, is_one_step

    def _steps_of_several(self, observations: Any, lengths: Any) -> PackedSequences:
        """The packed input of several streams, with one sequence for each stream."""
        # Each row of a table is one step of one stream, whatever its time.
        if lengths is None and is_table(observations):
            lengths = np.ones(len(observations), np.intp)
        sequences = as_packed(observations, lengths, self._model.schema)
        if sequences.form is Form.ONE:  # The input has one step for each stream.
            is_column = self._model.schema.takes_symbols and _is_rectangle(observations)
            if sequences.order is not None:
                raise ValueError(
                    f"observations is one sequence ordered by time, but there are {self._n} "
                    "streams. Pass the column that identifies the streams as from_table(..., by=)"
                )
            sequences = sequences.with_values(sequences.values)
            sequences.form = Form.STACK if is_column else Form.CONCATENATED
            sequences.lengths = np.ones(len(sequences.values), np.intp)
            sequences.begins = np.arange(len(sequences.values), dtype=np.intp)
        if len(sequences) != self._n:
            raise ValueError(
                f"observations has data for {len(sequences)} streams, but there are {self._n}. "
                "Pass one observation or one sequence for each stream. A sequence may be empty"
            )
        if self._ids is not None and sequences.ids is not None:
            _require_same_ids(self._ids, sequences.ids)
        return sequences

    def _require_first_covariates(self, sequences: PackedSequences, covariates: Array) -> None:
        """Require finite covariates at the first new step of each stream that has begun.

        Such a stream makes a transition into that step, which a new sequence does not.
        """
        has_begun = ~np.isnan(self._alpha[:: self._k]) & (sequences.lengths > 0)
        for row in sequences.begins[has_begun]:
            if not np.isfinite(covariates[row]).all():
                place = sequences.locate(row)
                raise ValueError(f"covariates has {covariates[row]} at {place}: it must be finite")

    def update(self, observations: Data, lengths: Lengths = None) -> PerStep:
        """Process the next observations, and return their filtered state probabilities.

        If the call raises an error, every stream is left unchanged.

        Parameters
        ----------
        observations : one observation or a sequence of observations. For n streams, pass one
            observation or one sequence for each stream. To include covariates or regressors, pass a
            `Sequences`, a table, or a row with named entries, such as a dict.
        lengths : the length of each stream's sequence, if the sequences are concatenated.

        Returns
        -------
        The probability of each state at each new step, given the observations up to and including
        that step. For a single stream, the shape is (K,) for one observation and (T, K) for a
        sequence. For one observation of each of n streams, it is (n, K).

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.stream(3).update([0, 7, 12]).argmax(axis=1)
        array([0, 1, 1])
        """
        is_one_stream = lengths is None and self._clock is None
        if self._shortcut and is_one_stream and self._is_surely_one_step(observations):
            step: Any = observations
            self._step[0], filtered = step, np.empty(self._model.n_states)
            gain = self._shortcut.run(self._step, filtered, self._alpha, self._next_alpha)
            if gain > -math.inf:
                spare, self._alpha_before = self._alpha_before, self._alpha
                self._alpha, self._next_alpha, self._last = self._next_alpha, spare, gain
                self._log_peak += gain
                return filtered
        refuse_a_pair_with_lengths(observations)
        if self._n is None:
            sequences, is_one_step = self._steps_of_one(observations, lengths)
        else:
            sequences, is_one_step = self._steps_of_several(observations, lengths), False
        sequences, clock = continued(sequences, self._clock)
        if self._model.schema.reads_times:
            sequences = following(sequences, self._last_times)
        inputs, lookback = self._lookback.continued(sequences)
        covariates = sequences.covariates if self._model.transitions.n_covariates else None
        if covariates is not None and not np.isfinite(covariates).all():
            self._require_first_covariates(sequences, covariates)
        portion = self._portion(inputs, self._alpha, self._were_blank)
        continuation = Continuation(self._alpha.reshape(-1, self._k))
        outcome = portion.run(Task.FILTER, ends=False, continuation=continuation)
        portion.refuse_impossible(outcome.scores, ends=False, continuation=continuation)
        total = self._log_peak + (outcome.scores.item() if self._n is None else outcome.scores)
        self._last = steps = _Steps.copied(sequences, inputs, is_one_step)
        self._alpha_before, self._alpha = self._alpha, outcome.alpha_out
        self._log_peak, self._lookback, self._clock = total, lookback, clock
        if sequences.ids is not None and self._ids is None:
            self._ids = sequences.ids.copy()
        if self._model.schema.reads_times:
            self._last_times = np.fmax(self._last_times, last_times(sequences))
            self._were_blank_before, self._were_blank = self._were_blank, portion.ends_blank()
        table: PerStep = steps.result(outcome.table)
        return table
