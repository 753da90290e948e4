"""Starting values from guesses of the states, as rows. See kernels/fitting/starts.py."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...data.checks import Array
from ...engine import side_by_side, threads
from ...engine.tuning import WORTH_OWN_THREADS
from ...kernels.fitting import starts
from ...kernels.machine.cpu import LANES
from ..compiled_model import CompiledModel, compiled_model
from ..rows import RowLayout
from .design import SMOOTHING
from .problem import Problem


def starting_rows(each: Sequence[Problem], guesses: Sequence[list[Array]], pooling: float) -> Array:
    """A row of starting values for each guess. `guesses[i]` lists the guesses for `each[i]`.

    A start is one M-step of the template, with the guess in place of the posteriors. All the
    problems must have the same `form` and the same number of guesses.
    """
    layout = RowLayout(each[0].template, m_step := each[0].design.first_m_step)
    model = compiled_model(each[0].template, layout, m_step)
    rows = np.empty((len(each), len(guesses[0]), layout.width))
    for problem, own, some in zip(each, guesses, rows):
        layout.write(problem.template, some[0])
        some[1:] = some[0]
        for n in _count(model, problem, own, pooling, some):
            layout.write(problem.start(own[n], pooling), some[n])
    return rows.reshape(-1, layout.width)


def _count(
    model: CompiledModel | None, problem: Problem, guesses: list[Array], pooling: float, rows: Array
) -> Sequence[int]:
    """Apply one M-step for each guess to its row, which holds the template on entry.

    Returns the indices of the guesses that the kernels cannot handle.
    """
    batch, k = problem.batch, problem.design.n_states
    # The components of a mixture need different starting values.
    if model is None or model.layout.has_components:
        return range(len(guesses))
    inputs, n_steps = problem.template.emission._inputs(batch.sequences), len(guesses[0])
    folded = side_by_side.fold(model.emitter, inputs, np.zeros(1, np.intp), np.array([n_steps]))
    if folded.is_refused[0]:
        return range(len(guesses))

    emitter, is_done = model.emitter, np.empty(len(guesses), bool)
    scratch_rows = starts.BLOCK * (k + 1 + emitter.scratch_rows) + emitter.workspace_rows + 1
    size = (
        len(model.blank) + model.n_sums + 2 * model.layout.width + model.n_centres + model.n_scratch
    )
    smoothing = SMOOTHING if problem.design.takes_symbols else 0.0
    data = model.for_kernels, emitter, folded.features, bool(folded.places[0, 1]), n_steps

    def count(some: slice) -> None:
        states, memory = np.concatenate(guesses[some]), np.empty(size + k + LANES * scratch_rows)
        results = rows[some].ravel(), is_done[some]
        starts.from_guesses.compiled(*data, states, pooling, smoothing, SMOOTHING, *results, memory)

    time = len(guesses) * problem.guess_time
    step = 1 if time > WORTH_OWN_THREADS else len(guesses)
    parts = (slice(n, n + step) for n in range(0, len(guesses), step))
    threads.results_of([partial(count, some) for some in parts], time)
    return np.flatnonzero(~is_done).tolist()
