import pytest


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def convert(request):
    """From a pandas table to one of each library."""
    library = pytest.importorskip(request.param)
    if request.param == "pandas":
        return lambda table: table
    pyarrow = pytest.importorskip("pyarrow")

    def as_arrow(table):
        return pyarrow.Table.from_pandas(table, preserve_index=False)

    return as_arrow if library is pyarrow else lambda table: library.from_arrow(as_arrow(table))
