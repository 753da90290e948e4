"""Times in a long table: their order, `every=`, and the warning on uneven gaps."""

import datetime
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from tests.data.test_bad_inputs import refused

from_table = fh.Sequences.from_table

MODEL = fh.HMM([0.7, 0.3], [[0.9, 0.1], [0.2, 0.8]], fh.Gaussian([0, 3], [1, 1]))
LENGTHS = [40, 1, 59]
Y, STATES = map(np.concatenate, MODEL.sample(LENGTHS, seed=0))
STEPS = np.concatenate([np.arange(n) for n in LENGTHS])
FULL = pd.DataFrame({"id": np.repeat(list("abc"), LENGTHS), "t": STEPS, "y": Y[:, 0], "z": STATES})

IS_KEPT = np.random.default_rng(1).random(100) < 0.6
IS_KEPT[[0, 39, 40, 41, 99]] = True
ROWS = np.random.default_rng(2).permutation(np.flatnonzero(IS_KEPT))
TABLE = FULL.iloc[ROWS]
PADDED = np.where(IS_KEPT, FULL.y, np.nan)
DAY = np.timedelta64(1, "D")


def spaced(table=TABLE, every=1, **options):
    return from_table(table, "y", by="id", time="t", every=every, **options)


def dates(frequency, **options):
    return pd.date_range("2021-01-01", periods=60, freq=frequency, **options)[STEPS]


DAYS = dates("D")
TIMES = {
    "integers": (STEPS * 5 + 3, 5),
    "small integers": ((STEPS * 4 - 120).astype(np.int8), 4),
    "floats": ((STEPS * 0.1 + 2000).astype(np.float32), 0.1),
    "dates": (DAYS, DAY),
    "dates, and days as a number": (DAYS, 1),
    "Python's dates": (DAYS.date, datetime.timedelta(1)),
    "text": (DAYS.strftime("%Y-%m-%d"), pd.Timedelta("1D")),
    "bytes": ([day.encode() for day in DAYS.strftime("%Y-%m-%d")], DAY),
    "months": (dates("MS"), np.timedelta64(1, "M")),
    "nanoseconds": (dates("3ns"), pd.Timedelta(3, "ns")),
    "weeks across a change of the clocks": (dates("7D", tz="CET"), 7 * DAY),
    "time differences": (pd.to_timedelta(STEPS, unit="min"), np.timedelta64(60, "s")),
    "times of day": (dates("min").time, datetime.timedelta(minutes=1)),
    "categorical numbers": (pd.Categorical(STEPS, np.arange(70)[::-1]), 1),
    "categorical dates": (pd.Categorical(DAYS, DAYS.unique()[::-1]), DAY),
    "categorical text": (
        pd.Categorical(DAYS.astype(str), DAYS.unique().astype(str)[::-1], ordered=True),
        DAY,
    ),
}


@pytest.mark.parametrize("kind", TIMES)
def test_absent_times_are_missing_observations(convert, kind):
    times, every = TIMES[kind]
    data = spaced(convert(FULL.assign(t=times).iloc[ROWS]), every)
    assert_allclose(MODEL.log_likelihood(data), MODEL.log_likelihood(PADDED, LENGTHS), rtol=1e-12)
    assert_allclose(MODEL.posteriors(data), MODEL.posteriors(PADDED, LENGTHS)[ROWS], atol=1e-12)


def test_periods_and_ordered_labels():
    waves = [f"wave {n}" for n in range(60)]
    for times, every in [
        (dates("MS").to_period("M"), np.timedelta64(1, "M")),
        (pd.Categorical.from_codes(STEPS, waves, ordered=True), 1),
    ]:
        data = spaced(FULL.assign(t=times).iloc[ROWS], every)
        assert_allclose(MODEL.log_likelihood(data), MODEL.log_likelihood(PADDED, LENGTHS))


@pytest.mark.parametrize("spell", [str, str.encode])
def test_times_that_would_sort_by_their_letters_are_refused(convert, spell):
    times = [spell(str(step)) for step in STEPS]
    for column in times, pd.Categorical(times):
        with refused("'t'", "text", "Parse"):
            spaced(convert(FULL.assign(t=column)), None)


def test_weeks_as_text_have_an_order_and_no_distances():
    table = FULL.assign(t=[f"2024-{step + 1:02}" for step in STEPS])[::-1]
    assert_allclose(MODEL.log_likelihood(spaced(table, None)), MODEL.log_likelihood(Y, LENGTHS))
    with refused("intervals between them are not defined"):
        spaced(table, 1)


def test_every_result_has_a_row_for_each_row_of_the_table():
    data = spaced()
    for result in (
        lambda *x: MODEL.viterbi(*x).path,
        MODEL.filter,
        MODEL.log_beta,
        lambda x, lengths=None: MODEL.best_paths(x, 2, lengths=lengths).paths.T,
        lambda x, lengths=None: MODEL.sample_paths(x, 2, 0, lengths=lengths).T,
        lambda x, lengths=None: MODEL.residuals(x, lengths=lengths),
        lambda x, lengths=None: MODEL.predictive(x, lengths=lengths).quantile(0.3),
    ):
        assert_allclose(result(data), result(PADDED, LENGTHS)[ROWS], atol=1e-9)
    out = np.empty((len(TABLE), 2))
    assert MODEL.posteriors(data, out=out) is out
    assert_allclose(out, MODEL.posteriors(data))
    whole = MODEL.predictive(PADDED, lengths=LENGTHS)
    assert_allclose(MODEL.predictive(data).cdf(TABLE.y), whole.cdf(FULL.y)[ROWS])
    ahead = MODEL.predictive(PADDED, 2, lengths=LENGTHS).mean
    is_given = np.insert(IS_KEPT, np.cumsum(LENGTHS).repeat(2), True)
    assert_allclose(MODEL.predictive(data, 2).mean, ahead[is_given])


def test_a_fit_is_that_of_the_padded_data():
    options = {"weights": [1, 2, 3], "seed": 0}
    known = np.where(STEPS % 3 == 0, STATES, -1)
    ours = fh.fit(spaced(), 2, fh.Gaussian, labels=known[ROWS], **options)
    labels = np.where(IS_KEPT, known, -1)
    theirs = fh.fit(PADDED, 2, fh.Gaussian, lengths=LENGTHS, labels=labels, **options)
    assert_allclose(ours.model.transitions, theirs.model.transitions)
    assert ours.bic == pytest.approx(theirs.bic)


def test_regressors_and_constant_covariates():
    model = fh.HMM(
        [0.5, 0.5],
        fh.Logistic([[[0, 0], [-2, 1]], [[-1, -1], [0, 0]]]),
        fh.Regression([[0, 1], [3, -1]], [1, 1]),
    )
    table = FULL.assign(age=np.repeat([0.3, 1, -2], LENGTHS), r=np.cos(STEPS))
    data = spaced(table.iloc[ROWS], covariates="age", regressors="r")
    padded = fh.Sequences(PADDED, LENGTHS, table.age.to_numpy(), table.r.to_numpy())
    assert_allclose(model.log_likelihood(data), model.log_likelihood(padded))
    with refused("no row for the step before", "id 'a'", "Add a row"):
        spaced(table.iloc[ROWS], covariates="r")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"every": 2}, ["id 'a'", "time between steps, 2", "Round"]),
        ({"every": 0.7}, ["time between steps, 0.7"]),
        ({"every": 0}, ["greater than 0"]),
        ({"every": np.nan}, ["finite"]),
        ({"every": "1D"}, ["'1D'", "timedelta64"]),
        ({"every": True}, ["True"]),
        ({"every": DAY}, ["not dates"]),
        ({"every": 1, "time": None}, ["time="]),
        ({"every": 1e-12}, ["steps", "GB"]),
    ],
)
def test_a_spacing_that_does_not_fit_is_refused(options, words):
    with refused(*words):
        from_table(TABLE, "y", **{"by": "id", "time": "t", **options})


def told(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return [str(w.message) for w in caught if "uneven" in str(w.message)]


@pytest.mark.parametrize(
    "fit",
    [
        MODEL.fit,
        MODEL.fit_each,
        lambda data: fh.fit(data, 2, fh.Gaussian, seed=0),
        lambda data: fh.fit_each(data[[0, 2]], 2, fh.Gaussian, seed=0),
        lambda data: MODEL.fit(fh.Batches([data[:1], data[1:]])),
    ],
)
def test_a_fit_warns_once_of_uneven_times(fit):
    (message,) = told(lambda: fit(spaced(every=None)))
    assert "as every=." in message and 'every="row"' in message
    for data in spaced(), spaced(every="row"), spaced(FULL.assign(t=dates("MS")), None):
        assert not told(lambda: fit(data))  # noqa: B023


def test_gaps_that_the_transitions_read_are_no_concern():
    table = TABLE.sort_values(["id", "t"]).assign(hours=lambda t: 24 * t.groupby("id").t.diff())
    data = spaced(table, None, covariates="hours")
    assert not told(lambda: fh.fit(data, 2, fh.Gaussian, transitions=fh.StayOrJump, seed=0))


def test_a_model_remembers_its_spacing(tmp_path):
    table = FULL.assign(t=DAYS).iloc[ROWS]
    MODEL.fit(spaced(table, DAY)).model.save(tmp_path / "model.npz")
    model = pickle.loads(pickle.dumps(fh.load(tmp_path / "model.npz")))
    right, in_order = model.log_likelihood(PADDED, LENGTHS), table.sort_index()
    parts = [part for _, part in in_order.groupby("id")]
    assert_allclose(model.log_likelihood(spaced(table, None)), right)
    assert_allclose(model.log_likelihood(in_order, list(map(len, parts))), right)
    assert_allclose(model.log_likelihood(parts), right)
    assert list(map(len, model.posteriors(parts))) == list(map(len, parts))
    by_row = model.log_likelihood([part.y.to_numpy() for part in parts])
    assert_allclose(model.log_likelihood(spaced(table, "row")), by_row)
    with refused("fitted on times that were dates"):
        model.log_likelihood(spaced(TABLE, None))
    with refused("Sort the rows by time"):
        model.log_likelihood(in_order)


def test_a_stream_counts_the_times_between_its_updates():
    table = TABLE[TABLE.id == "c"].sort_index()
    model = MODEL.fit(spaced()).model
    right, stream = model.filter(PADDED[41:])[IS_KEPT[41:]], model.stream()
    found = [stream.update(row) for row in table[:9].to_dict("records")]
    stream = pickle.loads(pickle.dumps(stream))
    found += [stream.update(table[n : n + 4]) for n in range(9, len(table), 4)]
    assert_allclose(np.vstack(found), right)
    with refused("Sort the rows by time"):
        stream.update(table[-1:])


@pytest.mark.parametrize("n", [12, 70, 100])
@pytest.mark.parametrize(
    ("times", "every"),
    [(pd.date_range("2015-01-01", periods=103, freq="MS"), 30), (np.arange(103) * 1.01, 1)],
)
def test_a_streams_clock_does_not_drift(times, every, n):
    y = np.append(np.zeros(n), [1.5, np.nan, 1.5])
    table, stream = pd.DataFrame({"t": times[: n + 3], "y": y}), MODEL.stream()
    parts = table[:n], table[n : n + 1], table[n + 2 :]
    found = [stream.update(from_table(part, "y", time="t", every=every)) for part in parts]
    assert_allclose(np.vstack(found), MODEL.filter(y)[~np.isnan(y)])


def test_a_stream_needs_the_covariates_of_times_between_its_updates():
    full = FULL.assign(age=FULL.id.map({"a": 1.0, "b": 2.0, "c": 3.0}))
    data = spaced(full, covariates="age")
    model = fh.fit(data, 2, fh.Gaussian, seed=0, restarts=1, max_iter=1, tol=None).model
    stream, rows = model.stream(), full[:9].assign(y=lambda own: own.y.mask(own.t == 5))
    stream.update(rows[:5])
    with refused("Add a row for each absent time"):
        stream.update(rows[6:])
    assert_allclose(stream.update(rows[5:])[-1], model.filter(rows.dropna())[-1])


def test_models_with_and_without_a_spacing_share_batches():
    table = pd.DataFrame({"t": [0, 1, 4], "y": [0.0, 0.5, 3.0]})
    one_step = {"max_iter": 0, "tol": None}
    regular = MODEL.fit(from_table(table, "y", time="t", every=1), **one_step).model
    by_row, data = MODEL.fit(table[["y"]], **one_step).model, fh.Batches([table])
    for model, y in [(regular, [0, 0.5, None, None, 3]), (by_row, [0, 0.5, 3])] * 2:
        assert_allclose(model.log_likelihood(data), MODEL.log_likelihood(y))
        assert_allclose(model.statistics(data).visits.sum(), len(y))
