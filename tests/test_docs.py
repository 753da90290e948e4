"""The manual's code runs, and its reference is complete."""

import ast
import re

import pytest

import fasthmm as fh
from tests.support import ROOT

OPTIONAL = {"sklearn", "hmmlearn", "dask", "distributed", "torch", "matplotlib"}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
ADAPTERS = ["textbook", "dask", "torch", "plot"]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # for true line numbers
        try:
            exec(compile(lines_above + block[1], str(page), "exec"), names)
        except ImportError as error:
            library = (error.name or getattr(error.__cause__, "name", None) or "").split(".")[0]
            if library in OPTIONAL:
                pytest.importorskip(library)
            raise


def public_names():
    yield from (*fh.__all__, *dir(fh.HMM), *dir(fh.HMM([1], [[1]]).stream()))
    yield from fh.Fit.__dataclass_fields__ | fh.Statistics.__dataclass_fields__
    # Adapters are read, not imported, so that this needs none of their libraries.
    for path in ROOT.glob("fasthmm/*.py"):
        if path.stem in ADAPTERS:
            definitions = ast.parse(path.read_text("utf-8")).body
            yield from (
                d.name for d in definitions if isinstance(d, ast.FunctionDef | ast.ClassDef)
            )


def test_every_public_name_is_in_the_reference():
    words = re.findall(r"\w+", (ROOT / "docs" / "reference.md").read_text("utf-8"))
    assert {name for name in public_names() if not name.startswith("_")} - set(words) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(
        r"\]\((?!http)([^)#]+)", re.sub(r"`.*?`", "", page.read_text("utf-8"))
    ):
        assert (page.parent / target).exists(), target
