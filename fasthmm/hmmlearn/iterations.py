"""Baum-Welch by the native optimiser, for a built-in estimator with no overridden hooks."""

from collections.abc import Iterator

from ..data.sources import Batch
from ..fitting.mstep import MStep
from ..fitting.optimiser import Optimiser
from ..fitting.series import Series
from ..fitting.workspace import Settings
from ..inference import Model
from ..kernels.fitting.workspace import CURRENT, TRIAL

LEAST_COUNT = 1e-5
"""hmmlearn divides a state's scatter by at least this count, and the native M-step does not."""


class Iterations:
    """The EM iterations from a model, for as long as the compiled driver can run them.

    They stop before an iteration that meets a rare case, such as a state with almost no data or a
    variance floor, so that the estimator's own hooks can run that iteration.
    """

    def __init__(self, model: Model, batch: Batch, m_step: MStep) -> None:
        self._first, self.n_done = model, 0
        self._optimiser = Optimiser([model], Series(batch), m_step, Settings(tol=None))
        self._layout, self._rows = self._optimiser.work.layout(0), self._optimiser.work.rows[0]
        # The optimiser makes probabilities that training drove to 0 slightly positive, but hmmlearn
        # keeps them at 0, so the original values are written back.
        self._layout.write(model, self._rows[TRIAL])

    def __iter__(self) -> Iterator[float]:
        """Run the iterations, and yield for each the log-likelihood before its M-step."""
        optimiser = self._optimiser
        state, visits = optimiser.states[0], optimiser.work.counts[0, 2]
        while not state["needs_python"]:
            for _ in optimiser.run(self.n_done):
                if state["needs_python"]:
                    return
            if visits.item(visits.argmin()) < LEAST_COUNT:
                return
            self.n_done += 1
            yield float(state["log_likelihood"])

    def model(self) -> Model:
        """The result of the last iteration that was yielded."""
        # If the next iteration was abandoned after its E-step, that E-step has moved the result
        # from the trial row to the current row.
        was_given_up = self._optimiser.states[0]["n_iterations"] == self.n_done
        return self._layout.model(self._rows[CURRENT if was_given_up else TRIAL], self._first)
