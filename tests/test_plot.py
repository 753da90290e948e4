"""What the pictures show, read back from their pixels and their artists."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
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


@pytest.mark.parametrize("steps", [9, 9000])
def test_a_value_between_missing_ones_is_drawn(steps):
    series, seen = np.full((steps, 2), np.nan), [0, steps // 2, steps - 1]
    series[seen, 0], series[:, 1] = 1.0, -1.0
    ax = plot.states(series, np.full(steps, -1))
    ax.set(xlim=(-steps / 9, steps * 10 / 9), ylim=(-2, 2))
    for x in seen:
        assert colour_at(ax, x, 0.75).max() < 150
    assert colour_at(ax, steps / 4, 0.75).min() == 255
    assert ax.lines[1].get_marker() == "None"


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
        time = pd.DatetimeIndex(time, tz="Asia/Tokyo" if kind == "zoned" else None)
        time = pd.Series(time, index=[9, 8, 7, 6])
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


@pytest.mark.parametrize("scale", ["symlog", "linear"])
def test_a_history_keeps_the_format_of_the_axes_given(scale):
    fit, ax = random_model(2, 3).fit([0, 1, 2, 2, 1], max_iter=3, tol=None), plt.subplot()
    ax.set_yscale(scale)
    if scale == "linear":
        ax.yaxis.set_major_formatter("{x:.1f} nats")
    formatter = ax.yaxis.get_major_formatter()
    assert_allclose(plot.history(fit, ax=ax).lines[0].get_ydata(), fit.history)
    assert ax.yaxis.get_major_formatter() is formatter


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
        (([1, 2], [0, 1]), {"time": [2, 1]}, "in increasing order"),
        (([1, 2], [0, 1]), {"time": ["2024-01-01", "2024-01-02"]}, "not text"),
        (([], []), {}, "nothing to draw"),
        (([1, 2], [0, 1]), {"colors": ["red"]}, "list of 2 colours"),
        (([1, 2], [0, 1]), {"colors": {0: "red"}}, "no entry for 1"),
    ],
)
def test_bad_input_is_named(arguments, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        plot.states(*arguments, **options)


def test_given_colours_and_the_models_names():
    model = random_model(2, 3).reordered([0, 1], names=["calm", "wild"])
    assert [text.get_text() for text in plot.transitions(model).get_yticklabels()] == [
        "calm",
        "wild",
    ]
    for colors in ["lime", (1, 0, 0)], {"wild": "red", "calm": "lime"}:
        ax = plot.states([0, 0], [0, 1], np.eye(2), names=model.names, colors=colors)
        assert_allclose(colour_at(ax, 0, 0.9), tint(np.array([0, 255, 0])), atol=1.5)
        assert_allclose(colour_at(ax.figure.axes[-1], 1, 0.5), [255, 0, 0], atol=1.5)


@pytest.mark.parametrize(
    ("index", "limits", "label"),
    [
        (pd.date_range("1970-01-11", periods=4, name="day"), [9.5, 13.5], "day"),
        (pd.date_range("1970-01-11 12:00", periods=4, tz="Etc/GMT-12"), [9.5, 13.5], ""),
        (pd.period_range("1970-01-11", periods=4, freq="D"), [10, 14], ""),
        (pd.to_timedelta([0, 2, 4, 6], "h"), [-1, 7], "hours"),
        (pd.to_timedelta([0, 2, 4, 6], "s").rename("lap"), [-1, 7], "lap (seconds)"),
        ([1990, 1991, 1992, 1993], [1989.5, 1993.5], ""),
        (range(4), [-0.5, 3.5], "step"),
        (list("abcd"), [-0.5, 3.5], "step"),
        ([7, 3, 9, 1], [-0.5, 3.5], "step"),
    ],
)
def test_the_time_axis_is_the_index_of_a_series(index, limits, label):
    series = pd.Series([1.0, 2, 3, 4], index)
    for x in series, series.to_frame():
        ax = plot.states(x, [0, 0, 1, 1])
        assert_allclose(ax.get_xlim(), limits)
        assert ax.get_xlabel() == label


def bars(ax):
    return [bar.get_height() for bar in ax.figure.axes[-1].containers[0]]


def test_residuals_show_their_quantiles_and_their_autocorrelation(rng):
    r = np.convolve(rng.normal(size=501), [1, 1], "valid")
    ax = plot.residuals(r[:, None], lags=5)
    normal, own = ax.lines[0].get_data()
    assert_allclose(scipy.stats.norm.cdf(normal), np.linspace(0.001, 0.999, 500))
    assert_allclose(own, np.sort(r))
    sums = np.correlate(r - r.mean(), r - r.mean(), "full")[499:]
    assert_allclose(bars(ax), sums[1:6] / sums[0])


def test_no_pair_of_residuals_spans_two_sequences_or_a_gap():
    for arguments in (
        [[np.array([1.0, 1]), np.array([-1.0, -1])]],
        [[1, 1, -1, -1], [2, 2]],
        [[1, 1, np.nan, -1, -1, np.inf]],
    ):
        assert bars(plot.residuals(*arguments, lags=1)) == [0.5]


def test_a_million_residuals_keep_their_tails_in_a_few_points(rng):
    r = rng.normal(size=1_000_000)
    own = plot.residuals(r, lags=1).lines[0].get_ydata()
    assert len(own) <= 2000 and own[-20:].tolist() == np.sort(r)[-20:].tolist()
    assert own[0] == r.min()
    with pytest.raises(ValueError, match="nothing to draw"):
        plot.residuals([np.nan])


def test_transitions_that_follow_covariates_are_drawn_at_given_ones():
    class Leaving(fh.Transitions):
        parameters = {}
        n_states, n_covariates = 2, 1

        def matrices(self, covariates):
            return np.eye(2) + covariates[:, :, None] * (1 - 2 * np.eye(2))

    model = fh.HMM([1, 0], Leaving())
    with pytest.raises(ValueError, match="covariates="):
        plot.transitions(model)
    printed = [text.get_text() for text in plot.transitions(model, covariates=[0.25]).texts]
    assert printed == [".750", ".250", ".250", ".750"]


@pytest.mark.parametrize(
    ("kind", "printed"),
    [
        (scipy.sparse.csr_array([[0.5, 0.5], [0, 1]]), [".500", ".500", "1.000"]),
        (fh.SemiMarkov([[0, 1], [1, 0]], [[0.5, 0.5], [0.2, 0.8]]), ["1.000", "1.000"]),
        (fh.StayOrJump(np.log(2), [0.5, 0.5]), [".750", ".250", ".250", ".750"]),
    ],
)
def test_every_kind_of_transitions(kind, printed):
    assert [text.get_text() for text in plot.transitions(fh.HMM([1, 0], kind)).texts] == printed


def test_densities_are_each_states_own_times_its_share():
    model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], fh.Gaussian([0, 4], [1, 2]))
    x = model.sample(3000, seed=0).observations
    x[5] = 1e20
    ax, shares = plot.densities(model, x), model.posteriors(x).mean(0)
    *states, total = ax.lines
    grid = total.get_xdata()
    for line, share, mean, variance in zip(states, shares, [0, 4], [1, 2], strict=True):
        expected = share * scipy.stats.norm.pdf(grid, mean, variance**0.5)
        assert_allclose(line.get_ydata(), expected, atol=1e-3)
    assert_allclose(total.get_ydata(), states[0].get_ydata() + states[1].get_ydata())
    assert grid.max() < 12


def test_densities_of_counts_are_probabilities_and_columns_go_by_name():
    table = pd.DataFrame({"a": [0, 1, 0, 2, 1], "b": [3, 5, 4, 4, 9]})
    model = fh.fit(table, 1, fh.Poisson).model
    ax = plot.densities(model, table[["b", "a"]], "b")
    assert_allclose(ax.lines[0].get_ydata(), scipy.stats.poisson.pmf(np.arange(3, 10), 5))
    assert ax.get_xlabel() == "b"
    with pytest.raises(ValueError, match=r"column must be one of \['a', 'b'\]"):
        plot.densities(model, table, "c")


def test_a_curve_has_the_band_of_its_estimate():
    x, days = [3, 5, 4, 4], np.array([2.0, 0.0, 1.0])
    totals = fh.fit(x, 1, fh.Poisson).uncertainty(x).of(lambda m: m.emission.rates[0] * days)
    ax = plot.curve(days, totals)
    assert_allclose(ax.lines[0].get_xydata(), [[0, 0], [1, 4], [2, 8]])
    band = ax.collections[0].get_paths()[0].vertices
    edges = np.unique(band[band[:, 0] == 1, 1])
    assert_allclose(edges, [4 - 1.96, 4 + 1.96], atol=1e-3)  # The rate's standard error is 1.
    with pytest.raises(ValueError, match="values has the shape"):
        plot.curve([0, 1], totals)


def test_a_point_mass_at_zero_is_drawn():
    model = fh.HMM([1], [[1]], fh.Gamma([2], [1], zeros=[0.3]))
    line = plot.densities(model, model.sample(2000, seed=0).observations).lines[0]
    assert_allclose(line.get_ydata()[0] * np.diff(line.get_xdata())[0], 0.3, atol=1e-3)


@pytest.mark.parametrize("n", [1826, 2100, 209_900])
def test_densities_average_over_a_periodic_regressor(rng, n):
    weekend = (np.arange(n) % 7 >= 5) * 1.0
    x = fh.Sequences(10 * weekend + rng.normal(size=n), regressors=weekend)
    grid, heights = plot.densities(fh.fit(x, 1, fh.Regression).model, x).lines[-1].get_data()
    assert_allclose(heights[grid > 5].sum() / heights.sum(), 2 / 7, atol=0.015)
