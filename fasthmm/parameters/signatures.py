"""A decorator that lets users' overrides pass a type checker. It does nothing at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Concatenate, TypeVar

S = TypeVar("S")
R = TypeVar("R")


def open_signature(method: Callable[Concatenate[S, ...], R]) -> Callable[Concatenate[S, ...], R]:
    """Mark a method whose overrides may take fewer or more arguments, such as options."""
    return method
