"""Models on disk: one .npz with no pickle inside. docs/storage.md describes the format."""

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from . import emissions
from .checks import Array
from .inference import Inference

FORMAT = 1

PathLike = str | os.PathLike[str]

_FAMILIES = {
    name: family
    for name in emissions.__all__
    if issubclass(family := getattr(emissions, name), emissions.base.BuiltIn)
}


def require_built_in(family: type) -> None:
    if family not in _FAMILIES.values():
        raise TypeError(
            f"{family.__name__} is a family of your own, and a model file holds no code, so it "
            "cannot be saved or checkpointed. Use pickle, in a fit's callback= if need be"
        )


def _describe(emission: Any, prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """An emission's entry in the header. Its parameters go to `arrays`."""
    require_built_in(type(emission))
    entry: dict[str, Any] = {"family": type(emission).__name__}
    for field in fields(emission):
        value = getattr(emission, field.name)
        if isinstance(value, tuple):
            entry["parts"] = [_describe(v, f"{prefix}{n}.", arrays) for n, v in enumerate(value)]
        elif isinstance(value, np.ndarray):
            arrays[prefix + field.name] = value
        else:
            entry[field.name] = value
    return entry


def _build(entry: dict[str, Any], prefix: str, arrays: Mapping[str, Array]) -> Any:
    options = dict(entry)
    family = _FAMILIES[options.pop("family")]
    if "parts" in options:
        return family(*(_build(e, f"{prefix}{n}.", arrays) for n, e in enumerate(entry["parts"])))
    own = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
    return family(**own, **options)


def pack(model: Inference) -> dict[str, Array]:
    arrays = {"start": model.start, "transitions": model.transitions}
    if model.end is not None:
        arrays["end"] = model.end
    emission = None if model.emission is None else _describe(model.emission, "emission.", arrays)
    header = {"format": FORMAT, "emission": emission, "arrays": list(arrays)}
    return {"fasthmm": np.array(json.dumps(header)), **arrays}


def write(path: PathLike, arrays: Mapping[str, Any]) -> None:
    """Whatever happens, `path` holds either what it held before or the whole new file."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # not the draft
    finally:
        draft.unlink(missing_ok=True)


def read(path: PathLike) -> dict[str, Array]:
    with open(os.fspath(path), "rb") as file:
        try:
            if member := zipfile.ZipFile(file).testzip():
                raise ValueError(f"{member} fails its checksum")
            file.seek(0)
            return dict(np.load(file, allow_pickle=False))
        except Exception as error:  # zipfile and NumPy have a dozen ways to say so
            raise ValueError(f"{path} is damaged, or is no fasthmm model: {error}") from error


def unpack(kind: type, arrays: Mapping[str, Array], path: PathLike) -> Any:
    if "fasthmm" not in arrays:
        raise ValueError(f"{path} is damaged, or is no fasthmm model: it holds {list(arrays)}")
    try:
        header = json.loads(arrays["fasthmm"].item())
        if header["format"] <= FORMAT:
            own = {name: arrays[name] for name in header["arrays"]}
            emission = header["emission"] and _build(header["emission"], "emission.", own)
            return kind(own["start"], own["transitions"], emission, own.get("end"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}") from error
    raise ValueError(
        f"{path} has format {header['format']}, from a later version of fasthmm. This one reads "
        f"formats up to {FORMAT}: upgrade it"
    )
