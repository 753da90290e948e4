"""The parametric bootstrap: simulate data like the real data, and fit the model to it again."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...data.checks import count
from ...data.sources import Batch, Source
from ...data.types import Seed
from ...inference import Model
from ..progress import Progress
from ..result import Fit
from ..session import MAX_ITER, TOL, Session
from .matching import label_switches, unwrapped
from .refining import MOST_VALUES, Refiner
from .replicates import Replicate, n_copies, simulated
from .results import Collector


def _refit(
    refiner: Refiner, model: Model, source: Source, n: int, seed: Seed, collector: Collector
) -> Iterator[int]:
    """Simulate n replicates of `source` and fit each from `model`. Yields how many are done."""
    rng = np.random.default_rng(seed)
    if not isinstance(source, Batch):
        collector.open(n)
        for number, own in enumerate(rng.integers(2**63, size=n).tolist()):
            replicate = Replicate(model, source, own)
            yield from (number for _ in refiner.alone(model, replicate, number, collector))
        return
    copies, real = n_copies(source), source.sequences
    most = max(MOST_VALUES // int(copies @ real.lengths * real.values.shape[1]), 1)
    for first in range(0, n, most):
        collector.open(size := min(most, n - first))
        batch = simulated(model, source, size, rng)
        for done in refiner.each(model, batch, collector, int(copies.sum())):
            yield first + done


def _count_steps(index: int, batch: Batch) -> tuple[int, int]:
    """How many steps a replicate of the batch has, and how many steps of the batch have labels."""
    return int(n_copies(batch) @ batch.sequences.lengths), batch.size.labelled


def bootstrap(
    fit: Fit[Any], source: Source, n: int, seed: Seed, progress: bool | None
) -> list[Any]:
    """The models refitted to n simulated replicates, for `Fit.bootstrap`."""
    n, model, collector = count("n", n, 1), fit._core, Collector("replicate")
    if model.emission._as_given() is None:
        raise ValueError(
            "the bootstrap must simulate observations, but this model has no emission "
            "distribution. Use fit.uncertainty"
        )
    if model.transitions._for_sampling() is not model.transitions:
        raise ValueError(
            "the bootstrap cannot simulate the times of exact states, because the data does not "
            "record when a sequence would have been observed after entering such a state. Use "
            "fit.uncertainty"
        )
    n_steps, n_labelled = source.total(_count_steps, model.schema)
    if not n_steps:
        raise ValueError("x has no observations. Pass the data of the fit")
    fit._require_own_data(source)

    session = Session(fit.model._holding, MAX_ITER, TOL, progress, None)
    refiner = Refiner(session, fit._m_step)
    with collector, Progress(progress, "Refitting", n) as bar:
        for done in _refit(refiner, model, source, n, seed, collector):
            bar.show(done)
    models = [each._core for each in collector.fits()]
    if not n_labelled:  # Labels identify the states, so they cannot switch.
        for at, order in list(label_switches(models, model, fit._m_step)):
            models[at] = models[at].reordered(order, model.names)
    return [session.as_hmm(each) for each in unwrapped(models, model)]
