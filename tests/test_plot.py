"""What the pictures show, read back from their pixels and their artists."""

from datetime import date, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from tests.support import random_model

pytest.importorskip("matplotlib").use("agg")
import matplotlib.pyplot as plt  # noqa: E402

from fasthmm import plot  # noqa: E402

BLUE, ORANGE = np.array([31, 119, 180]), np.array([255, 127, 14])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def colour_at(ax, x, height):
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())
    column, row = ax.get_xaxis_transform().transform((ax.convert_xunits(x), height))
    return pixels[len(pixels) - int(row), int(column), :3]


def tint(colour):
    return 255 - 0.4 * (255 - colour)


@pytest.mark.parametrize("repeats", [1, 250_000])
def test_states_shade_the_series_and_posteriors_lie_beneath(repeats):
    path = np.repeat([0, 1, -1, 0], repeats)
    posteriors = np.array([[0.7, 0.3], [0.2, 0.8]])[path]
    ax = plot.states(np.full(len(path), 50.0), path, posteriors)
    below, middles = ax.figure.axes[-1], (np.arange(4) + 0.5) * repeats - 0.5
    for x, colour in zip(middles, [BLUE, ORANGE, 255, BLUE]):
        assert_allclose(colour_at(ax, x, 0.9), tint(colour), atol=1.5)
    assert_allclose([colour_at(below, x, 0.5) for x in middles[:2]], [BLUE, ORANGE], atol=1.5)
    assert ax.get_ylim()[0] > 40
    for axes in (ax, below):
        assert ax.figure.bbox.contains(*axes.get_tightbbox().min)


def test_a_million_steps_keep_their_extremes_in_a_few_points(rng):
    series = rng.normal(size=1_000_000)
    series[[5, 123_457, 999_999]] = np.nan, 40, -30
    (line,) = plot.states(series, np.zeros(len(series), int)).lines
    assert len(line.get_ydata()) <= 4000
    assert (line.get_ydata().min(), line.get_ydata().max()) == (-30, 40)


@pytest.mark.parametrize("kind", ["numbers", "numpy", "dates", "pandas", "zoned"])
def test_uneven_times(kind):
    time = [date(2024, 1, 1) + timedelta(days) for days in (0, 1, 2, 20)]
    if kind == "numbers":
        time = [0, 1, 2, 20]
    elif kind == "numpy":
        time = np.array(time, "datetime64[D]")
    elif kind != "dates":
        pandas = pytest.importorskip("pandas")
        time = pandas.DatetimeIndex(time, tz="Asia/Tokyo" if kind == "zoned" else None)
        time = pandas.Series(time, index=[9, 8, 7, 6])
    ax = plot.states([0, 0, 0, 0], [0, 0, 0, 1], time=time)
    first = ax.lines[0].get_xdata()[0]
    assert_allclose(ax.get_xlim(), [first - 0.5, first + 29])
    assert_allclose(colour_at(ax, first + 10, 0.9), tint(BLUE), atol=1.5)
    assert_allclose(colour_at(ax, first + 12, 0.9), tint(ORANGE), atol=1.5)


def test_one_step_and_many_states():
    assert plot.states([1.0], [0]).get_xlim() == (-0.5, 0.5)
    assert plot.states(np.eye(30), np.arange(30), np.eye(30)).get_legend() is None
    assert not plot.transitions(random_model(30, 2)).texts


def test_each_draws_on_the_axes_given_and_names_stay_text():
    model, names = random_model(2, 3), ["_low $", r"$\nonsense$"]
    fit = model.fit([0, 1, 2, 2, 1], max_iter=3, tol=None)
    figure, (a, b, c) = plt.subplots(3)
    assert plot.states([1, 2], [0, 1], np.eye(2), names=names, ax=a) is a
    assert plot.transitions(model, names=names, ax=b) is b
    assert plot.history(fit, label=names[0], ax=c) is plot.history(fit, label=names[1], ax=c) is c
    figure.canvas.draw()
    for texts in (a.get_legend().get_texts(), b.get_yticklabels(), c.get_legend().get_texts()):
        assert [text.get_text().replace(r"\$", "$") for text in texts] == names
    assert_allclose(c.lines[0].get_ydata(), fit.history)


def test_transitions_are_printed_by_rows_with_the_end_last():
    ax = plot.transitions(fh.HMM([1, 0], [[0.99999, 0.00001], [0, 0.75]], end=[0, 0.25]))
    printed = {text.get_position()[::-1]: text.get_text() for text in ax.texts}
    assert printed == {(0, 0): ">.999", (0, 1): "<.001", (1, 1): ".750", (1, 2): ".250"}
    assert ax.get_xticklabels()[-1].get_text() == "end"


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([1, 2, 3], [0, 1]), {}, "series has the shape .* 2 steps"),
        (([1, 2], [0, 1], np.eye(3)), {}, "posteriors has the shape"),
        (([1, 2], [0, 2], np.eye(2)), {}, r"path\[1\] is 2"),
        (([1, 2], [0, 1], np.eye(2)), {"names": ["a"]}, "names has 1 entries"),
        (([1, 2], [0, 1]), {"time": [1]}, "time has 1 entries"),
        (([1, 2], [0, 1]), {"time": [2, 1]}, "run forward"),
        (([1, 2], [0, 1]), {"time": ["2024-01-01", "2024-01-02"]}, "not text"),
        (([], []), {}, "nothing to draw"),
    ],
)
def test_bad_input_is_named(arguments, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        plot.states(*arguments, **options)
