"""Runs the code in the manual, and regenerates the tutorial's printed output and its figure.

`make tutorial` runs this module. It rewrites the `text` block after each of the tutorial's code
blocks that prints, and docs/tutorial.png.
"""

import contextlib
import io
import json
import os
import re
import tempfile

import numpy as np

from tests.support import ROOT

TUTORIAL, FIGURE = ROOT / "docs" / "tutorial.md", ROOT / "docs" / "tutorial.png"
BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?", re.M | re.S
)
METADATA_KEY = "Plotted data"


def run(page):
    """Run a page's code blocks in order. Return their variables, and what each block printed."""
    text, names, outputs = page.read_text("utf-8"), {"__name__": "__main__"}, []
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start("code"))  # for true line numbers
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(lines_above + block["code"], str(page), "exec"), names)
        outputs.append(printed.getvalue())
    return names, outputs


def _averages(values):
    """The means of at most 12 consecutive parts of an array."""
    values = np.asarray(values, float).ravel()
    return [part.mean() for part in np.array_split(values, 12) if len(part)]


def plotted_data(figure):
    """A summary of the labels, colours and data in a figure, as {"text": ..., "numbers": ...}.

    Pixels depend on the version of matplotlib and on its fonts, and a hash of the data would depend
    on rounding errors. This summary can instead be compared within a tolerance.
    """
    from matplotlib.collections import QuadMesh

    text, numbers = [], [*figure.get_size_inches()]
    for ax in figure.axes:
        legend = ax.get_legend().get_texts() if ax.get_legend() else []
        text += [ax.get_title(), ax.get_xlabel(), ax.get_ylabel()]
        text += [entry.get_text() for entry in legend]
        shapes = [line.get_xydata() for line in ax.lines]
        for collection in ax.collections:
            if isinstance(collection, QuadMesh):
                numbers += _averages(collection.get_array())
            else:
                shapes += [path.vertices for path in collection.get_paths()]
        for points in shapes:
            numbers += _averages(points[:, 0]) + _averages(points[:, 1])
        for bars in ax.containers:
            numbers += [*bars.datavalues, *bars[0].get_facecolor()]
    return {"text": text, "numbers": [round(float(number), 4) for number in numbers]}


def regenerate():
    from PIL import Image, PngImagePlugin

    os.environ["MPLBACKEND"] = "agg"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        names, outputs = run(TUTORIAL)
        with Image.open(FIGURE.name) as saved:
            # A palette of 256 colours keeps the file small.
            image = saved.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)

    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(METADATA_KEY, json.dumps(plotted_data(names["figure"])), zip=True)
    image.save(FIGURE, optimize=True, pnginfo=metadata)

    def with_output(block):
        code, output = f"```python\n{block['code']}```\n", outputs.pop(0)
        return f"{code}\n```text\n{output}```\n" if output else code

    TUTORIAL.write_text(BLOCK.sub(with_output, TUTORIAL.read_text("utf-8")), "utf-8")
    print(f"Rewrote {TUTORIAL.name} and {FIGURE.name}. Check that the text still describes them.")


if __name__ == "__main__":
    regenerate()
