"""The manual's code runs, its output is current, and its links and lists of names are right."""

import ast
import json
import re
from collections import Counter

import pytest
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

import fasthmm as fh
from tests.project import manual
from tests.project.manual import BLOCK, FIGURE, TUTORIAL
from tests.support import ROOT

OPTIONAL = {"sklearn", "hmmlearn", "dask", "distributed", "torch", "jax", "matplotlib"}
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
ADAPTERS = ["scores", "textbook", "dask", "torch", "jax", "plot", "hmmlearn"]
DECIMAL = re.compile(r"(-?\d[\d,]*\.\d+)")
# Rounding errors can change how many iterations and starts a fit needs.
EFFORT = re.compile(r"\d+ iterations?|\d+ of \d+ starting points")
STALE = "The tutorial is out of date. Run `make tutorial`, and check the text around the changes."


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A function that returns `manual.run(page)`. It runs each page once, in an empty folder."""
    results = {}

    def run(page):
        if page not in results:
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(tmp_path_factory.mktemp(page.stem))
                patch.setenv("MPLBACKEND", "agg")
                try:
                    results[page] = manual.run(page)
                except ImportError as error:
                    name = error.name or getattr(error.__cause__, "name", None) or ""
                    if (library := name.split(".")[0]) in OPTIONAL:
                        pytest.importorskip(library)
                    raise
        return results[page]

    return run


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_a_page_runs_from_top_to_bottom(page, run):
    run(page)


def is_same_output(shown, printed):
    """Whether two outputs agree, except in spacing and in what can differ between CPUs.

    A decimal number may differ by 1 in its last digit, or by 1e-5 of its value.
    """
    old, new = (DECIMAL.split(EFFORT.sub("...", text)) for text in (shown, printed))
    if [text.split() for text in old[::2]] != [text.split() for text in new[::2]]:
        return False
    for pair in zip(old[1::2], new[1::2]):
        a, b = (float(number.replace(",", "")) for number in pair)
        decimals = min(len(number.partition(".")[2]) for number in pair)
        if a != pytest.approx(b, abs=1.5 * 10**-decimals, rel=1e-5):
            return False
    return True


def test_outputs_may_differ_only_by_rounding():
    shown = "mean  0.25, AIC 8,839.076 after 2 iterations with 7 parameters"
    assert is_same_output(shown, "mean 0.26, AIC 8,839.079 after 1 iteration with 7 parameters")
    for old, new in ("0.25", "0.27"), ("0.25", "-0.25"), ("9.0", "9.3"), ("7 p", "8 p"), ("A", "B"):
        assert not is_same_output(shown, shown.replace(old, new))
    assert not is_same_output("", shown)


def test_the_tutorial_shows_what_its_code_prints(run):
    _, outputs = run(TUTORIAL)
    for block, printed in zip(BLOCK.finditer(TUTORIAL.read_text("utf-8")), outputs, strict=True):
        assert is_same_output(block["output"] or "", printed), f"{STALE} It prints:\n{printed}"


def test_the_tutorial_shows_the_figure_that_its_code_draws(run):
    drawn = manual.plotted_data(run(TUTORIAL)[0]["figure"])
    with pytest.importorskip("PIL.Image").open(FIGURE) as image:
        shown = json.loads(image.text[manual.METADATA_KEY])
    assert shown["text"] == drawn["text"], STALE
    assert shown["numbers"] == pytest.approx(drawn["numbers"], abs=0.002), STALE


def test_the_recipe_for_hamiltons_model_agrees_with_statsmodels(run):
    names, _ = run(ROOT / "docs" / "recipes.md")
    fit, x = names["hamilton"], names["growth"]
    peer = MarkovAutoregression(x, 2, 1, switching_ar=False).fit([0.9, 0.2, 0, 3, 1, 0.5], disp=0)
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=1e-3)
    assert fit.n_parameters == len(peer.params)
    assert fit.uncertainty(x).standard_errors["phi"] == pytest.approx(peer.bse[-1], rel=0.01)


def listed(heading):
    """The names that the reference lists in the section, or in the row, that has this heading."""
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
    """The module is read instead of imported, so that the test needs no optional library."""
    (path,) = (*ROOT.glob(f"fasthmm/{adapter}.py"), *ROOT.glob(f"fasthmm/{adapter}/__init__.py"))
    exported = re.search(r"^__all__ = (\[.*?\])", path.read_text("utf-8"), re.M | re.S)[1]
    assert listed(adapter) - {"_hmmc"} == set(ast.literal_eval(exported)) - {"_hmmc"}


def prose(page):
    """The text of a page without its code blocks."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """The anchors that GitHub gives to the headings of a page. It numbers repeated headings."""
    headings = re.findall(r"^#+ +(.*?) *$", prose(page), re.M)
    unlinked = (re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading) for heading in headings)
    counts = Counter(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in unlinked)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("CHANGELOG.md")], ids=lambda page: page.name)
def test_links_lead_to_existing_files_and_headings(page):
    broken = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", re.sub(r"`.*?`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
