"""Adds and scales the results of batches, which may be nested in dicts and tuples."""

from typing import Any


def merged(a: Any, b: Any) -> Any:
    """Return a + b, entry by entry for a dict or a tuple."""
    if isinstance(a, dict):
        return {name: merged(value, b[name]) for name, value in a.items()}
    if type(a) is tuple:
        return tuple(merged(*pair) for pair in zip(a, b, strict=True))
    return None if a is None else a + b


def scaled(factor: float, a: Any) -> Any:
    """Return factor * a, entry by entry for a dict or a tuple."""
    if isinstance(a, dict):
        return {name: scaled(factor, value) for name, value in a.items()}
    if type(a) is tuple:
        return tuple(scaled(factor, value) for value in a)
    return None if a is None else factor * a
