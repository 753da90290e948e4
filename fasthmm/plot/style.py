"""Helpers for axes, labels and colours, which all the plots share."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.gridspec import SubplotSpec
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from ..data.checks import Array, require_list

Colors = Sequence[ColorType] | Mapping[str, ColorType]

MOST_NAMED = 20  # the most states or columns that are named in a legend or on an axis


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    return ax or plt.subplots(figsize=(width, height), layout="constrained")[1]


def place_of(ax: Axes) -> SubplotSpec:
    """The area of these axes, as a `SubplotSpec` that can be subdivided."""
    if (place := ax.get_subplotspec()) is not None:
        return place
    sides = dict(zip(("left", "bottom", "right", "top"), ax.get_position().extents))
    return ax.figure.add_gridspec(1, 1, **sides)[0]


def whole_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def literal(text: object) -> str:
    """The text with dollar signs escaped, which Matplotlib would otherwise read as a formula."""
    return str(text).replace("$", r"\$")


def labels_for(names: Sequence[object] | None, n: int, what: str = "states") -> list[str]:
    require_list("names", names)
    if names is not None and len(names) != n:
        raise ValueError(f"names has {len(names)} entries, but there are {n} {what}")
    return [literal(name) for name in (range(n) if names is None else names)]


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    box = ax.legend(handles, ["-"] * len(labels), **options)
    # The labels are set afterwards, because `ax.legend` drops any that begin with an underscore.
    for text, label in zip(box.get_texts(), labels):
        text.set_text(label)


def palette(colors: Colors | None, names: Sequence[object] | None, n: int) -> Array:
    """n colours as (n, 3) RGB: those given, or by default ones that are easy to tell apart."""
    if colors is None and n > 20:
        return mpl.colormaps["turbo"](np.linspace(0.05, 0.95, n))[:, :3]
    if colors is None:
        return mpl.colormaps["tab20"](np.r_[0:20:2, 1:20:2][:n])[:, :3]
    if isinstance(colors, Mapping):
        keys: list[Any] = list(range(n) if names is None else names)
        if lacking := [key for key in keys if key not in colors]:
            raise ValueError(f"colors has no entry for {lacking[0]!r}; its keys must be {keys}")
        colors = [colors[key] for key in keys]
    if isinstance(colors, str) or len(colors) < n:
        raise ValueError(f"colors must be a list of {n} colours, not {colors!r}")
    return np.array([to_rgb(color) for color in colors[:n]])
