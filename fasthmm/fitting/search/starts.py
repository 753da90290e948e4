"""Starting values from guesses of the states, as rows. See kernels/fitting/starts.py."""

from collections.abc import Sequence

import numpy as np

from ...data.checks import Array
from ...engine import side_by_side
from ...kernels.fitting import starts
from ...kernels.machine.cpu import LANES
from ..compiled_model import CompiledModel
from ..mstep import MStep
from ..rows import RowLayout
from .specification import step_weights
from .trials import Trials


def starting_rows(each: Sequence[Trials], guesses: Sequence[list[Array]], blur: float) -> Array:
    """A row of starting values for each guess. `guesses[i]` lists the guesses for `each[i]`.

    A start is one M-step of the pooled model, with the guess in place of the posteriors. All
    the trials must have the same `form` and the same number of guesses.
    """
    # A frozen parameter keeps its first guess, so this M-step freezes nothing.
    layout = RowLayout(each[0].pooled, m_step := MStep())
    model = CompiledModel(each[0].pooled, layout, m_step)
    rows = np.empty((len(each), len(guesses[0]), layout.width))
    for trials, own, some in zip(each, guesses, rows):
        layout.write(trials.pooled, some[0])
        some[1:] = some[0]
        for n in _count(model, trials, own, blur, some):
            layout.write(trials.start(own[n], blur), some[n])
    return rows.reshape(-1, layout.width)


def _count(
    model: CompiledModel, trials: Trials, guesses: list[Array], blur: float, rows: Array
) -> Sequence[int]:
    """Apply one M-step for each guess to its row, which holds the pooled model on entry.

    Returns the indices of the guesses that the kernels cannot handle.
    """
    batch, wanted, k = trials.batch, trials.wanted, trials.wanted.n_states
    # The kernel handles neither labels nor mixture components.
    if batch.labels is not None or model.layout.has_components:
        return range(len(guesses))
    inputs, n_steps = trials.pooled.emission._inputs(batch.sequences), len(guesses[0])
    folded = side_by_side.fold(model.emitter, inputs, np.zeros(1, np.intp), np.array([n_steps]))
    if folded.is_refused[0]:
        return range(len(guesses))

    emitter, is_done = model.emitter, np.empty(len(guesses), bool)
    scratch_rows = starts.BLOCK * (k + 1 + emitter.scratch_rows) + emitter.workspace_rows + 1
    size = (
        len(model.blank) + model.n_sums + 2 * model.layout.width + model.n_pivots + model.n_scratch
    )
    # Guesses for symbols are blurred, or a state would rule out the other states' symbols. With
    # other data, each state gets about one observation's weight spread over all the steps, so that
    # it cannot start collapsed.
    emission_blur = blur if wanted.schema.takes_symbols else k / (n_steps + k)
    starts.from_guesses.compiled(
        model.for_kernels,
        emitter,
        folded.features,
        bool(folded.places[0, 1]),
        step_weights(batch),
        np.concatenate(guesses, dtype=np.int16),
        emission_blur,
        1.0 if wanted.left_right else blur,
        rows.ravel(),
        is_done,
        np.empty(size + LANES * scratch_rows),
    )
    return np.flatnonzero(~is_done).tolist()
