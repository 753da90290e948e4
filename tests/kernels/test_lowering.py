"""The compiler writes its own code for ranges, indices, `min`, `max` and structs from Python."""

import itertools
import math

import numpy as np
import pytest

from fasthmm.kernels.machine.arrays import Floats, Ints
from fasthmm.kernels.machine.jit import Entry
from fasthmm.kernels.machine.structs import Struct


@Entry
def write_range(start: int, stop: int, step: int, out: Ints) -> int:
    n = 0
    for i in range(start, stop, step):
        out[n] = i
        n += 1
    return n


def test_ranges_are_pythons():
    out = np.zeros(20, np.intp)
    for bounds in itertools.product([-4, 0, 5], [-4, 0, 1, 5], [-3, -1, 1, 2]):
        assert out[: write_range(*bounds, out)].tolist() == list(range(*bounds))


@Entry
def swap(values: Floats, i: int, j: int) -> None:
    values[i], values[j] = values[j], values[i]


def test_a_negative_index_counts_from_the_end():
    values = np.arange(4.0)
    swap(values, 0, -2)
    assert values.tolist() == [2, 1, 0, 3]


@Entry
def extremes(a: float, b: float, n: int) -> tuple[float, float, float]:
    return min(a, b), max(a, b), max(n, a)


@pytest.mark.parametrize("a", [-1.5, 2.5, math.nan])
@pytest.mark.parametrize("b", [0.0, math.nan])
def test_min_and_max_treat_nan_as_python_does(a, b):
    np.testing.assert_equal(extremes(a, b, 2), (min(a, b), max(a, b), max(2, a)))


class Inner(Struct):
    is_added: bool
    values: Floats


class Outer(Struct):
    at: int
    inner: Inner
    addend: float


@Entry
def look_up(outer: Outer) -> float:
    return outer.inner.values[outer.at] + (outer.addend if outer.inner.is_added else 0.0)


def test_nested_tuples_become_a_struct():
    values = np.array([1.0, 2.0])
    assert look_up((np.intp(1), (np.True_, values), 0.5)) == 2.5
    assert look_up((0, (False, values), 7)) == 1


@pytest.mark.parametrize(
    "given", [(0, (True, [1.0]), 0.5), (0, (True, np.ones(1), 0), 0.5), (0, (True, np.ones(1)), "")]
)
def test_a_tuple_of_the_wrong_form_is_refused(given):
    with pytest.raises(TypeError):
        look_up(given)
