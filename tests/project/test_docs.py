"""The manual's code runs, and its reference is complete."""

import ast
import re

import pytest
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

import fasthmm as fh
from tests.support import ROOT

OPTIONAL = {"sklearn", "hmmlearn", "dask", "distributed", "torch", "jax", "matplotlib"}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
ADAPTERS = ["scores", "textbook", "dask", "torch", "jax", "plot", "hmmlearn"]


def run(page):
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
    return names


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    run(page)


def test_the_recipe_for_hamiltons_model_agrees_with_statsmodels():
    names = run(ROOT / "docs" / "recipes.md")
    fit, x = names["hamilton"], names["growth"]
    peer = MarkovAutoregression(x, 2, 1, switching_ar=False).fit([0.9, 0.2, 0, 3, 1, 0.5], disp=0)
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=1e-3)
    assert fit.n_parameters == len(peer.params)
    assert fit.uncertainty(x).standard_errors["phi"] == pytest.approx(peer.bse[-1], rel=0.01)


def listed(heading):
    """The names in the last cell of each row of the reference that starts so, or lies under it."""
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    part = re.search(rf"^## In `{heading}`.*?(?=^##)|^\| `{heading}` \|[^\n]*", text, re.M | re.S)[
        0
    ]
    rows = (line.split("|")[2] for line in part.splitlines() if line.startswith("|"))
    return {name for row in rows for name in re.findall(r"`(\w+)`", row)}


def test_the_reference_lists_each_name_of_the_core_in_its_place():
    model = fh.HMM([1], [[1]], fh.Poisson([1]))
    fit = model.fit([1, 2])
    assert listed("fasthmm") == {*fh.__all__, "__version__"}
    results = fit, model.statistics([1]), fit.uncertainty([1, 2]), model.predictive([1])
    for own in model, model.stream(), fh.scores.Graphs([]), *results:
        names = {name for name in dir(own) if not name.startswith("_")} - {"require_like"}
        assert listed(type(own).__name__) == names


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_the_reference_lists_each_name_of_an_adapter(adapter):
    """It is read, not imported, so that this needs none of their libraries."""
    (path,) = (*ROOT.glob(f"fasthmm/{adapter}.py"), *ROOT.glob(f"fasthmm/{adapter}/__init__.py"))
    exported = re.search(r"^__all__ = (\[.*?\])", path.read_text("utf-8"), re.M | re.S)[1]
    assert listed(adapter) - {"_hmmc"} == set(ast.literal_eval(exported)) - {"_hmmc"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(
        r"\]\((?!http)([^)#]+)", re.sub(r"`.*?`", "", page.read_text("utf-8"))
    ):
        assert (page.parent / target).exists(), target
