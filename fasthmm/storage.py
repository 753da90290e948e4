"""Models on disk: one .npz with no pickle inside. docs/storage.md describes the format."""

import json
import os
import shutil
import time
import uuid
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .data.checks import Array, is_number
from .data.schema import Alphabet, Headers, Levels, Names, Spacing
from .data.symbols import storable
from .inference import Model
from .parameters import Parametric, find_class
from .parameters.declaration import has_learned_zeros

FORMAT = 3

PathLike = str | os.PathLike[str]

_RETRY_DELAYS = (0.01, 0.05, 0.2, 0.5, 1.0)  # the seconds to wait before each retry of a rename


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)


def _describe(instance: Parametric, prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """The header entry of `instance`. Its array arguments are added to `arrays`."""
    instance._require_declared("be saved or checkpointed")
    entry: dict[str, Any] = {"family": type(instance).__name__}
    if find_class(entry["family"], None) is not type(instance):
        entry["module"] = type(instance).__module__
    for name, value in instance._arguments().items():
        if name in ("family", "module"):
            raise TypeError(
                f"{entry['family']} has an argument called {name!r}, but model files reserve that "
                "name. Rename the argument, or use pickle"
            )
        if name == "parts" and _is_list_of(Parametric, value):
            entry[name] = [_describe(v, f"{prefix}{n}.", arrays) for n, v in enumerate(value)]
        elif isinstance(value, Parametric):
            entry[name] = _describe(value, f"{prefix}{name}.", arrays)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            arrays[prefix + name] = value
        elif value is not None and any(value is own for own in getattr(instance, "alphabets", ())):
            entry[name] = _as_json(stored_symbols(value), f"{entry['family']}.{name}")
        else:
            entry[name] = _as_json(value, f"{entry['family']}.{name}")
    return entry


def stored_symbols(symbols: Alphabet) -> Alphabet:
    """Convert symbols such as intervals to text, unless two symbols would then be equal."""
    stored = tuple(s if isinstance(s, str) or is_number(type(s)) else storable(s) for s in symbols)
    return stored if len(set(stored)) == len(symbols) else symbols


def _as_json(value: object, name: str) -> Any:
    """The value as it will be read back from JSON: tuples as lists, NumPy scalars as Python's."""
    if isinstance(value, list | tuple):
        return [_as_json(item, name) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if not (value is None or isinstance(value, str | int | float)):
        raise TypeError(
            f"{name} contains {value!r}, but a model file can store only numbers, text and arrays. "
            "Convert the value to one of these types, or use pickle"
        )
    return value


class _UnknownClass(Exception):
    pass


def _build(entry: dict[str, Any], prefix: str, arrays: Mapping[str, Array]) -> Any:
    """The instance that a header entry describes. This is the inverse of `_describe`."""
    arguments = dict(entry)
    name, module = arguments.pop("family"), arguments.pop("module", None)
    if (kind := find_class(name, module)) is None:
        raise _UnknownClass(f"{module}.{name}") if module else KeyError(name)
    for key, value in arguments.items():
        if key == "parts" and _is_list_of(dict, value):
            arguments[key] = [_build(e, f"{prefix}{n}.", arrays) for n, e in enumerate(value)]
        elif isinstance(value, dict):
            arguments[key] = _build(value, f"{prefix}{key}.", arrays)
    own = {key: value for key, value in _under(prefix, arrays).items() if "." not in key}
    return kind._from_arguments(own | arguments)


def _under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def pack(model: Model) -> dict[str, Array]:
    """The arrays of a model file. The one named "fasthmm" holds the JSON header."""
    arrays = {"start": model.start_probs}
    header: dict[str, Any] = {"format": FORMAT}
    if not model.start.parameters:
        header["start"] = "stationary"
    elif model.start.n_covariates:
        header["start"] = _describe(model.start, "start.", arrays)
    if isinstance(transitions := model.transitions._as_given(), np.ndarray):
        arrays["transitions"] = transitions
        if model.transitions.end is not None:
            arrays["end"] = model.transitions.end
    else:
        header["transitions"] = _describe(model.transitions, "transitions.", arrays)
    emission = model.emission._as_given()
    header["emission"] = None if emission is None else _describe(emission, "emission.", arrays)
    for part, instance in model.parts.items():
        if has_learned_zeros(instance):
            arrays |= {f"fixed.{part}.{n}": mask for n, mask in instance._fixed_entries.items()}
    names = {"names": model.names, **model.headers._asdict()}
    if isinstance(every := model.headers.every, Spacing):
        names["every"] = every._asdict()
    header |= {key: value for key, value in names.items() if value}
    header["arrays"] = list(arrays)
    return {"fasthmm": np.array(json.dumps(header)), **arrays}


def _model(header: dict[str, Any], arrays: Mapping[str, Array]) -> Model:
    """The model in a file of any known format. Each format only adds optional entries."""
    if "transitions" in header:
        transitions = _build(header["transitions"], "transitions.", arrays)
    else:
        transitions = arrays["transitions"]
    emission = header["emission"] and _build(header["emission"], "emission.", arrays)
    start = header.get("start", arrays["start"])
    start = _build(start, "start.", arrays) if isinstance(start, dict) else start
    parts: list[Any] = []
    for part, own in Model.checked(start, transitions, emission, arrays.get("end")).parts.items():
        fixed = _under(f"fixed.{part}.", arrays)
        parts.append(
            own._with_fixed({name: fixed[name] for name in own.parameters}) if fixed else own
        )
    names = tuple(header.get("names", ())) or None
    return Model(parts[0], parts[1], parts[2], names, _headers(header))


def _headers(header: dict[str, Any]) -> Headers:
    def names(key: str) -> Names:
        return tuple(header.get(key, ())) or None

    def levels(key: str) -> Levels:
        return tuple(None if own is None else tuple(own) for own in header.get(key, ()))

    every = header.get("every")
    return Headers(
        names("columns"),
        names("covariates"),
        names("regressors"),
        levels("covariate_levels"),
        levels("regressor_levels"),
        Spacing(**every) if isinstance(every, dict) else every,
    )


def unpack(arrays: Mapping[str, Array], path: PathLike) -> Model:
    """The model in the arrays of a file. `path` is used only in error messages."""
    if "fasthmm" not in arrays:
        raise ValueError(
            f"{path} is damaged, or is not a fasthmm model file: it contains the arrays "
            f"{list(arrays)}"
        )
    try:
        header = json.loads(arrays["fasthmm"].item())
        if header["format"] <= FORMAT:
            return _model(header, {name: arrays[name] for name in header["arrays"]})
    except _UnknownClass as name:
        raise ValueError(
            f"{path} needs the class {name}, whose code is not stored in a model file. Define or "
            "import that class, and load the file again"
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"the entry {error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}") from error
    raise ValueError(
        f"{path} has format {header['format']}, from a later version of fasthmm. This version "
        f"reads formats up to {FORMAT}. Upgrade fasthmm to load the file"
    )


def _replace(draft: Path, target: Path) -> None:
    """Rename `draft` to `target`, with retries.

    On Windows, the rename fails while a reader or a virus scanner has the target open.
    """
    for pause in _RETRY_DELAYS:
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    os.replace(draft, target)


def write(path: PathLike, arrays: Mapping[str, Any]) -> None:
    """Write atomically: `path` ends up with either its old contents or the whole new file."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # there is no target yet, or the file system has no modes
            shutil.copymode(target, draft)
        _replace(draft, target)
    except OSError as error:
        # The error must name the user's path, not the temporary file.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read(path: PathLike) -> dict[str, Array]:
    with open(os.fspath(path), "rb") as file:
        try:
            if member := zipfile.ZipFile(file).testzip():
                raise ValueError(f"{member} fails its checksum")
            file.seek(0)
            return dict(np.load(file, allow_pickle=False))
        except Exception as error:  # zipfile and NumPy raise many types for a damaged file
            raise ValueError(
                f"{path} is damaged, or is not a fasthmm model file: {error}"
            ) from error
