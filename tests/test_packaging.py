import tomllib

from tests.support import ROOT, run_python


def test_every_package_ships():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(prefix + path.parent.relative_to(ROOT).parts)
        for prefix, folder in [((), "fasthmm"), (("fasthmm",), "kernels")]
        for path in (ROOT / folder).rglob("*.py")
    }
    assert set(listed) == found


def test_the_core_imports_no_heavy_library():
    loaded = run_python("-c", "import sys, fasthmm; print(*sys.modules)").split()
    heavy = {"sklearn", "hmmlearn", "dask", "torch", "matplotlib", "pandas", "tqdm", "scipy.stats"}
    assert heavy.isdisjoint(loaded)
