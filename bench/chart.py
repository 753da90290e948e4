"""The README's chart: how many times faster fasthmm is than each peer, in every cell timed."""

import statistics
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "speed.png"
PEERS = {
    "a Python loop": "Python loop",
    "hmmlearn (default)": "hmmlearn, default mode",
    "hmmlearn (scaling)": "hmmlearn, scaling mode",
    "dynamax": "dynamax (jit, vmap)",
    "batched NumPy": "Batched NumPy",
    "a Numba prange loop": "Numba prange loop",
}
CELLS = 64
INK, DOTS, FAINT = "#1f2933", "#2a78d6", "#6b7785"


def draw(tables, path=PICTURE):
    """Draw from the results of the batches suite, and say what was done."""
    ratios = {}
    for peer, label in PEERS.items():
        rows = tables.get(f"Speed over {peer}", {"rows": {}})["rows"]
        ratios[label] = [value for row in rows.values() for value, _ in row.values()]
    if min(map(len, ratios.values())) < CELLS:
        return "The chart is left as it was: it needs the whole suite."
    means = {label: statistics.geometric_mean(values) for label, values in ratios.items()}
    labels = sorted(means, key=means.get)

    figure = Figure(figsize=(8, 3.7), layout="constrained")
    axes, jitter = figure.subplots(), np.random.default_rng(0)
    for y, label in enumerate(labels):
        values = ratios[label]
        axes.scatter(values, y + jitter.uniform(-0.2, 0.2, len(values)), 12, DOTS, alpha=0.45, lw=0)
        axes.vlines(means[label], y - 0.32, y + 0.32, INK, lw=2.5)
        text = f"{means[label]:,.{0 if means[label] >= 10 else 1}f}\N{MULTIPLICATION SIGN}"
        axes.text(1.25 * max(values), y, text, va="center", color=INK, size=12, weight="bold")
    everything = np.concatenate(list(ratios.values()))
    axes.set(xscale="log", xlim=(min(1, 0.9 * everything.min()), 5 * everything.max()))
    axes.set_yticks(range(len(labels)), labels, color=INK, size=11)
    axes.xaxis.set_major_formatter("{x:,.0f}\N{MULTIPLICATION SIGN}")
    axes.set_xlabel(
        "A dot for each job, state count (2 to 64) and batch layout. Bars: geometric means.",
        color=FAINT,
        size=9,
    )
    axes.set_title(
        "How many times faster fasthmm is", loc="left", color=INK, size=13, weight="bold"
    )
    axes.tick_params(which="both", length=0)
    axes.tick_params(axis="x", labelcolor=FAINT)
    axes.grid(axis="x", color="#e3e7ec")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=160)
    return f"Drew {path.parent.name}/{path.name}."
