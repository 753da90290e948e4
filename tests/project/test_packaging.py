import shutil
import zipfile

from tests.support import ROOT, run_python


def test_every_module_ships(tmp_path):
    """In a wheel built from the source distribution, which has no link to the kernels."""
    source, junk = tmp_path / "source", shutil.ignore_patterns("__pycache__")
    for folder in ("fasthmm", "kernels"):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=junk)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run_python("-m", "build", "--no-isolation", "--outdir", tmp_path, source, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("fasthmm/")}
    modules = {
        "fasthmm/" + path.relative_to(source).as_posix().removeprefix("fasthmm/")
        for path in source.rglob("*.py")
    }
    assert shipped == modules | {"fasthmm/py.typed"}


def test_the_core_imports_no_heavy_library():
    loaded = run_python("-c", "import sys, fasthmm; print(*sys.modules)").split()
    heavy = {
        "sklearn",
        "hmmlearn",
        "dask",
        "torch",
        "jax",
        "matplotlib",
        "pandas",
        "tqdm",
        "scipy.stats",
    }
    assert heavy.isdisjoint(loaded)
