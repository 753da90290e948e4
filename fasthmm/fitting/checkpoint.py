"""Checkpoints. A checkpoint is a model file that also records its fit's settings and state."""

import errno
import hashlib
import json
import os
import re
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import storage
from ..data.checks import Array
from ..data.schema import Schema
from ..data.sources import Size, Source
from ..inference import Model
from ..kernels.fitting.optimiser import slack
from ..kernels.fitting.workspace import CURRENT, ORIGIN, TRIAL
from .mstep import MStep
from .optimiser import Optimiser
from .outcome import Starts
from .rows import RowLayout

_START = "starting model"
_FORM = "starting model's form"
_PROPERTIES = {
    "width": "numbers of columns",
    "columns": "names of the columns",
    "alphabets": "symbols",
    "names": "names of the states",
    "covariates": "names of the covariates",
    "regressors": "names of the regressors",
    "covariate_levels": "levels of the covariates",
    "regressor_levels": "levels of the regressors",
}


def fingerprints(model: Model) -> dict[str, str]:
    """Two hashes of a starting model: of its arrays, and of its classes and other arguments."""
    arrays, digest = storage.pack(model), hashlib.sha256()
    header = json.loads(arrays.pop("fasthmm").item())
    for name, array in arrays.items():
        little = array.astype("<f8") if array.dtype.kind in "biuf" else array
        digest.update(f"{name}{array.shape}".encode() + little.tobytes())
    form = json.dumps([header.get(part) for part in model.parts], sort_keys=True)
    return {
        _START: f"{type(model.emission._as_given()).__name__} {digest.hexdigest()[:16]}",
        _FORM: hashlib.sha256(form.encode()).hexdigest()[:16],
    }


class Checkpoint:
    """The file in which one fit is saved, and from which it resumes.

    `origin` holds, by name, all that determines the fit apart from the data and the M-step.
    Resuming from a file that was saved with other values raises an error. `schema` describes the
    data, if the data was read without a starting model.
    """

    def __init__(
        self,
        path: storage.PathLike,
        m_step: MStep,
        origin: dict[str, Any],
        schema: Schema | None = None,
    ) -> None:
        self.path, self.m_step, self._schema = os.path.abspath(path), m_step, schema
        # The first save follows the search for starting values, which may take long.
        if not os.path.isdir(os.path.dirname(self.path)):
            problem = "The folder for the checkpoint does not exist"
            raise FileNotFoundError(errno.ENOENT, problem, os.fspath(path))
        settings = {**origin, "pseudocount": m_step.pseudocount, "frozen": sorted(m_step.frozen)}
        settings |= m_step.entries.settings()
        self.settings = {name: str(value) for name, value in settings.items()}
        self.starts: Starts | None = None
        """The record of the search that came before the fit. `resume` reads it from the file."""

    def save(self, optimiser: Optimiser) -> None:
        outcome = optimiser.outcome()
        extras: dict[str, Any] = {
            "fit.settings": json.dumps(self.settings),
            "fit.size": outcome.source.size,
            "fit.history": outcome.history,
        }
        if self.starts:
            extras["fit.starts"] = np.append(self.starts.resolution, self.starts.shortfalls)
        storage.write(self.path, storage.pack(outcome.model) | extras | _memory(optimiser))

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"the checkpoint {self.path} does not belong to this fit: {cause}. The file was not "
            "changed. Pass another path, or delete the file to start from the beginning"
        )

    def _require_same(self, settings: dict[str, str]) -> None:
        """Raise unless the file's `settings` are those of this fit."""
        if "start" not in settings and self.settings.get("start") in ("smoothed", "free"):
            # The fit was begun under format 1, in which every start was free, so it continues with
            # a free start.
            del self.settings["start"]
            self.m_step = self.m_step.changed(smooths_start=False)
        if _FORM not in settings:  # Format 1 did not record the form.
            self.settings.pop(_FORM, None)
        for name in self.settings | settings:
            theirs, ours = (_without_modules(own.get(name)) for own in (settings, self.settings))
            if theirs != ours:
                raise self._refusal(f"its {name} is {theirs}, not {ours}")

    def _require_same_columns(self, model: Model, schema: Schema) -> None:
        """Raise unless the saved model reads the data as `schema` does.

        A property that either side lacks is not compared. Older files did not record them all, and
        `schema` describes only the first batch.
        """
        stored = tuple(own and storage.stored_symbols(own) for own in schema.alphabets)
        schema = schema._replace(alphabets=stored)
        for field, meaning in _PROPERTIES.items():
            theirs, ours = getattr(model.schema, field), getattr(schema, field)
            if theirs and ours and theirs != ours:
                found = f"its data had {reprlib.repr(theirs)}, but x has {reprlib.repr(ours)}"
                raise self._refusal(f"the {meaning} differ: {found}")
        for name in model.unread_inputs(schema.headers):
            levels = schema.covariate_levels if name == "covariates" else schema.regressor_levels
            if any(own is None or len(own) > 1 for own in levels):  # One level gives no column.
                raise self._refusal(f"x has {name}, but its data had none")

    def resume(
        self, begin: Callable[[Model, Source, MStep], Optimiser], source: Source, max_iter: int
    ) -> Optimiser | None:
        """An optimiser in the state that was saved, or None if the file does not exist.

        `begin` makes a new optimiser. The saved model is evaluated again, to check that the data is
        the same.
        """
        if not os.path.exists(self.path):
            return None
        arrays = storage.read(self.path)
        model = storage.unpack(arrays, self.path)
        if not {"fit.settings", "fit.size", "fit.history"} <= set(arrays):
            raise self._refusal("it is a saved model, with no record of a fit")
        settings = json.loads(arrays["fit.settings"].item())
        if _START in settings and _was_migrated(arrays, model):
            # The saved fingerprints are of a stored form that this version does not write, so they
            # cannot be compared.
            settings |= {name: self.settings.get(name) for name in (_START, _FORM)}
        self._require_same(settings)
        if self._schema:
            self._require_same_columns(model, self._schema)
        if (record := arrays.get("fit.starts")) is not None:
            self.starts = Starts(record[1:], float(record[0]))
        history, size = arrays["fit.history"].tolist(), Size(*arrays["fit.size"])
        if len(history) - 1 > max_iter:
            raise self._refusal(
                f"it has completed {len(history) - 1} iterations, which exceeds max_iter={max_iter}"
            )
        try:
            optimiser = begin(model, source, self.m_step)
            _restore(optimiser, model, arrays)
            for _ in optimiser.run(len(history) - 1):
                if optimiser.states[0]["n_iterations"] == len(history) - 1:
                    break
        except ValueError as error:
            error.add_note(
                f"This error occurred with the model that was read from the checkpoint {self.path}"
            )
            raise
        if source.size != size:
            raise self._refusal(f"its data had {size}, but x has {source.size}")
        state = optimiser.states[0]
        then, now = history[-1], float(state["objective"])
        if abs(now - then) > slack(now, state["n_observations"], 1e-10) + 1e-10 * abs(then):
            found = f"The objective of the saved model was {then}, but on x it is {now}"
            raise self._refusal(f"the data, weights or labels differ. {found}")
        return optimiser


def _without_modules(setting: str | None) -> str | None:
    """The setting with only the names of fasthmm's classes, whose modules vary between versions."""
    return setting and re.sub(r"<class 'fasthmm\.(?:\w+\.)*(\w+)'>", r"\1", setting)


def _was_migrated(arrays: dict[str, Array], model: Model) -> bool:
    """Whether the file describes the model's transitions as an earlier version did."""
    stored, today = (
        json.loads(contents["fasthmm"].item()) for contents in (arrays, storage.pack(model))
    )
    return any(stored.get(key) != today.get(key) for key in ("transitions", "arrays"))


def _coordinate_entries(layout: RowLayout) -> Array:
    """The indexes of a row's entries that belong to a parameter with some free entry.

    A mask would not do, because the row is wider than the layout after a model has shrunk.
    """
    mask = np.zeros(layout.width, bool)
    for _, place in layout.each_place():
        mask[place.entries] = not layout.fixed[place.entries].all()
    return np.flatnonzero(mask)


def _memory(optimiser: Optimiser) -> dict[str, Array]:
    """The arrays, apart from the model and the history, that make a resumed fit exact."""
    work, state, layout = optimiser.work, optimiser.states[0], optimiser.work.layout(0)
    # With `end`, the parameters follow from the model's matrix only to within rounding.
    has_end = optimiser.python.like(0).transitions.end is not None
    row = {"fit.parameters": work.rows[0, CURRENT, : layout.width]} if has_end else {}
    if optimiser.settings.tol is None or (state["is_labelled"] and state["n_iterations"] < 2):
        return row
    size = work.memory_size(layout.n_coordinates if state["may_accelerate"] else 0)
    return row | {
        "fit.memory": work.saved_memories[:, :size],
        "fit.may_leap": np.array(bool(state["may_accelerate"])),
        "fit.origins": work.rows[0, ORIGIN, _coordinate_entries(layout)],
    }


def _restore(optimiser: Optimiser, model: Model, arrays: dict[str, Array]) -> None:
    """Load the saved history and memory, and make the saved model the next trial."""
    work, state, layout = optimiser.work, optimiser.states[0], optimiser.work.layout(0)
    earlier = arrays["fit.history"][:-1]
    work.make_room(len(earlier))
    work.history[: len(earlier), 0], state["n_iterations"] = earlier, len(earlier) - 1
    # The optimiser has raised the model's zeros above 0. This undoes that, because an uninterrupted
    # fit would not have raised them at this iteration.
    layout.write(model, work.rows[0, TRIAL])
    if "fit.parameters" in arrays:
        work.rows[0, TRIAL, : layout.width] = arrays["fit.parameters"]
    if "fit.memory" in arrays and optimiser.settings.tol is not None:
        state["may_accelerate"] = arrays["fit.may_leap"]
        work.memories[:, : arrays["fit.memory"].shape[1]] = arrays["fit.memory"]
        work.rows[0, ORIGIN, _coordinate_entries(layout)] = arrays["fit.origins"]
