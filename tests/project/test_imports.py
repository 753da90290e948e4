"""Imports run one way, so that each layer can be read knowing only those below it."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.support import ROOT

LAYERS = [
    ["kernels", "errors"],
    ["data"],
    ["statistics"],
    ["engine"],
    ["parameters"],
    ["emissions", "transitions"],
    ["inference"],
    ["storage", "stream", "scores"],
    ["fitting"],
    ["model"],
    ["learning", "contract", "old_pickles"],
    ["__init__", "hmmlearn", "textbook", "torch", "jax", "dask", "plot", "precompile"],
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def imported_names(node, package):
    """Also inside functions, but not what only a type checker imports."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        origin = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{origin}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from imported_names(child, package)


def part_of(module):
    """The module or package of fasthmm's top level that holds it."""
    return f"{module}.__init__".split(".")[1]


@pytest.fixture(scope="module")
def imports():
    """{module: the modules of fasthmm that it imports}"""
    files = {}
    for path in [*(ROOT / "fasthmm").rglob("*.py"), *(ROOT / "kernels").rglob("*.py")]:
        parts = path.relative_to(ROOT).with_suffix("").parts
        files["fasthmm." + ".".join(parts).removeprefix("fasthmm.")] = path
    modules, found = {name.removesuffix(".__init__") for name in files}, {}
    for name, path in files.items():
        tree, module = ast.parse(path.read_text(encoding="utf-8")), name.removesuffix(".__init__")
        names = imported_names(tree, name.rpartition(".")[0])
        targets = {own if own in modules else own.rpartition(".")[0] for own in names}
        found[module] = (targets & modules) - {module}
    return found


def test_every_module_is_in_a_layer_and_imports_no_higher_one(imports):
    pairs = [(module, other) for module, others in imports.items() for other in others]
    assert {part_of(module) for module in imports} == set(LEVEL)
    assert ("fasthmm.engine.sweeps", "fasthmm.kernels.driver.job") in pairs
    assert not [pair for pair in pairs if LEVEL[part_of(pair[1])] > LEVEL[part_of(pair[0])]]


def test_no_modules_import_each_other(imports):
    TopologicalSorter(imports).prepare()  # It raises on a cycle.


def test_the_kernels_import_nothing_else(imports):
    """The cache of compiled code follows no other source."""
    kernels = [module for module in imports if part_of(module) == "kernels"]
    assert {part_of(other) for module in kernels for other in imports[module]} == {"kernels"}
