"""A progress bar that by default appears only if the work takes long."""

import math
import time
from typing import Any, Self

from ..kernels.machine.compiler.terminal import is_watched

_LONG = 2.0  # seconds


class Progress:
    """A progress bar, which `wanted` turns on or off.

    If `wanted` is None, the bar appears after `_LONG` seconds, and only in a terminal or notebook.
    """

    def __init__(self, wanted: bool | None, title: str, total: int | None) -> None:
        self._wanted, self._title, self._total = wanted, title, total
        self._due = time.monotonic() + (0.0 if wanted else _LONG if wanted is None else math.inf)
        self.bar: Any = None

    def show(self, done: int, log_likelihood: float | None = None) -> None:
        if self.bar is None:
            if time.monotonic() < self._due:
                return
            if not (self._wanted or is_watched()):
                self._due = math.inf
                return
            from tqdm import tqdm

            self.bar = tqdm(desc=self._title, total=self._total, initial=done)
        if log_likelihood is not None:
            self.bar.set_postfix_str(f"log-likelihood {log_likelihood:,.2f}", refresh=False)
        self.bar.update(done - self.bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()
