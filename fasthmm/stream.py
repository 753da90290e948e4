"""Filtering as the observations arrive, in constant memory."""

from typing import Any

import numpy as np

from .checks import Array, allocate, count, numbers
from .engine import Task
from .engine.markov import logarithm
from .inference import Inference
from .sequences import Form, Sequences


class Stream:
    """A live filter of one sequence, or of `n` side by side. `model.stream` makes it."""

    def __init__(self, model: Inference, n: int | None = None) -> None:
        self.model, self.n = model, None if n is None else count("n", n)
        # Alpha with a peak of one, as the trellis hands it on; NaN before the first step.
        self._alpha = allocate("the streams", (1 if n is None else n, model.n_states))
        self._alpha.fill(np.nan)
        self._log_peak = np.zeros(len(self._alpha))

    def __repr__(self) -> str:
        return f"Stream({self.model.n_states} states, n={self.n})"

    @property
    def _is_plain(self) -> bool:
        return self.model._open_trellis.markov.is_mixing

    def __getstate__(self) -> dict[str, Any]:
        log_alpha = logarithm(self._alpha) if self._is_plain else self._alpha.copy()
        peak = self._log_peak.copy()
        return {"model": self.model, "n": self.n, "log_alpha": log_alpha, "log_peak": peak}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.model, self.n, self._log_peak = state["model"], state["n"], state["log_peak"]
        self._alpha = np.exp(state["log_alpha"]) if self._is_plain else state["log_alpha"]

    @property
    def log_likelihood(self) -> Any:
        """log P(the observations so far), for each stream."""
        mass = (self._alpha if self._is_plain else np.exp(self._alpha)).sum(1)
        total = self._log_peak + np.log(np.where(np.isnan(mass), 1.0, mass))
        return total.item() if self.n is None else total

    def _steps_of_one(self, observations: Any, lengths: Any) -> tuple[Sequences, bool]:
        x, width = numbers("observations", observations), self.model._observation[0]
        is_one_step = x.ndim == (width > 1) and x.size > 0
        if is_one_step and x.size != width:
            raise ValueError(f"an observation of this model has {width} numbers, not {x.size}")
        sequences = self.model._sequences(x.reshape(1, width) if is_one_step else x, lengths)
        if sequences.form is not Form.ONE:
            raise ValueError(
                f"observations holds {len(sequences)} sequences, but this is one stream. For "
                f"several side by side, use model.stream({len(sequences)})"
            )
        return sequences, is_one_step

    def _steps_of_several(self, observations: Any, lengths: Any) -> Sequences:
        sequences = self.model._sequences(observations, lengths)
        if sequences.form is Form.ONE:  # a step of each stream
            is_column = self.model._observation[1] and np.ndim(observations) == 2
            ones = np.ones(len(sequences.values), np.intp)
            form = Form.STACK if is_column else Form.CONCATENATED
            sequences = Sequences(sequences.values, ones, form, np.arange(len(ones)))
        if len(sequences) != self.n:
            raise ValueError(
                f"observations has data for {len(sequences)} streams, but there are {self.n}: give "
                "each a step or a sequence, which may be empty"
            )
        return sequences

    def update(self, observations: Any, lengths: Any = None) -> Any:
        """Take the next steps, and return P(state | all so far) at each of them.

        One stream takes an observation or a sequence; several take one of either for each stream.
        After an error, every stream is as it was.
        """
        if self.n is None:
            sequences, is_one_step = self._steps_of_one(observations, lengths)
        else:
            sequences, is_one_step = self._steps_of_several(observations, lengths), False
        trellis, evidence = self.model._open_trellis, self.model._evidence(sequences)
        gains, table, _, alpha = trellis.run(Task.FILTER, evidence, entries=self._alpha)
        trellis.refuse_impossible(gains, evidence, entries=self._alpha)
        self._alpha, self._log_peak = alpha.reshape(self._alpha.shape), self._log_peak + gains
        return table[0] if is_one_step else sequences.per_step(table)


def last_filtered(model: Inference, sequences: Sequences) -> Array:
    """The last row of `filter` for each sequence, without the rest; NaN for an empty one."""
    trellis, evidence = model._open_trellis, model._evidence(sequences)
    afresh = np.full((len(sequences), model.n_states), np.nan)
    scores, _, _, alpha = trellis.run(Task.SCORE, evidence, entries=afresh)
    trellis.refuse_impossible(scores, evidence)
    alpha = (alpha if trellis.markov.is_mixing else np.exp(alpha)).reshape(afresh.shape)
    return alpha / alpha.sum(1, keepdims=True)
