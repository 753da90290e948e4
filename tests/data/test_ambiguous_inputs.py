"""Input is never misread, and each cure that an error suggests works when it is followed."""

import datetime
import threading
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from fasthmm.data import checks, limits
from fasthmm.data.schema import Schema
from fasthmm.data.sources import Batch
from tests.data.test_bad_inputs import refused

HALF, STICKY = [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]]
LEVELS = fh.HMM(HALF, STICKY, fh.Gaussian([0, 3], [1, 1]))
PAIRS = fh.HMM(HALF, STICKY, fh.Gaussian([[0, 0], [3, 3]], np.ones((2, 2))))
COINS = fh.HMM(HALF, STICKY, fh.Categorical([[0.9, 0.1], [0.2, 0.8]]))
Y = LEVELS.sample(60, seed=0).observations[:, 0]
IDS = np.repeat(["a", "b", "c"], [10, 30, 20])
TABLE = pd.DataFrame({"id": IDS, "day": pd.date_range("2020-01-01", periods=60), "y": Y})
SCORES = [LEVELS.log_likelihood(part) for part in np.split(Y, [10, 40])]


def follow(call, cure, **names):
    """Check that the call is refused with this cure in the message, and evaluate the cure."""
    with pytest.raises((TypeError, ValueError)) as caught:
        call()
    assert cure in str(caught.value)
    return eval(cure, {"np": np, "fh": fh, **names})


def fitted(x, family=fh.Gaussian, **options):
    return fh.fit(x, 2, family, seed=0, restarts=1, max_iter=1, tol=None, **options).model


def width_of_fit(x):
    return fitted(x).emission.n_features


@pytest.fixture(params=["pandas", "polars", "polars, fixed", "pyarrow", "pyarrow, chunks"])
def column_of(request):
    library = pytest.importorskip(request.param.split(",")[0])
    return {
        "pandas": lambda x: library.Series(x.tolist()),
        "polars": lambda x: library.Series(x.tolist()),
        "polars, fixed": lambda x: library.Series(x),
        "pyarrow": lambda x: library.array(x.tolist()),
        "pyarrow, chunks": lambda x: library.chunked_array([x[:1].tolist(), x[1:].tolist()]),
    }[request.param]


def test_a_column_of_lists_is_a_batch(column_of):
    assert width_of_fit(column_of(Y.reshape(20, 3))) == 1
    for model, x in (LEVELS, Y.reshape(20, 3)), (PAIRS, Y.reshape(10, 3, 2)):
        assert_array_equal(model.log_likelihood(column_of(x)), model.log_likelihood(list(x)))
    x = column_of(Y.reshape(30, 2))
    steps = follow(lambda: PAIRS.log_likelihood(x), "np.stack(np.asarray(x))", x=x)
    assert_array_equal(steps, Y.reshape(30, 2))


def test_a_table_with_a_column_of_lists():
    x = TABLE.groupby("id")[["y"]].agg(list)
    column = follow(lambda: LEVELS.log_likelihood(x), "x['y']", x=x)
    assert_allclose(LEVELS.log_likelihood(column), SCORES)


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist])
def test_a_few_long_rows_are_ambiguous(form):
    x = form(Y.reshape(5, 12))
    assert width_of_fit(follow(lambda: fitted(x), "np.expand_dims(x, 2)", x=x)) == 1
    assert width_of_fit(follow(lambda: fitted(x), "np.expand_dims(x, 0)", x=x)) == 12
    assert width_of_fit(pd.DataFrame(x)) == 12


def test_a_list_of_short_arrays_is_ambiguous():
    x = list(Y.reshape(30, 2))
    assert width_of_fit(follow(lambda: fitted(x), "np.array(x)", x=x)) == 2
    assert width_of_fit(follow(lambda: fitted(x), "np.expand_dims(x, 2)", x=x)) == 1
    assert width_of_fit(list(Y.reshape(3, 20))) == width_of_fit([*x, Y[:3]]) == 1


def test_rows_of_counts_have_one_reading(rng):
    x = rng.poisson(3, (8, 12))
    for form in x, list(x):
        assert fitted(form, fh.Multinomial).emission.n_features == 12


def test_a_table_of_several_symbol_columns_is_no_batch():
    x = pd.DataFrame({"page": np.arange(40) % 2, "device": np.arange(40) // 20})
    assert COINS.log_likelihood(follow(lambda: COINS.filter(x), "np.asarray(x)", x=x)).shape == (
        40,
    )
    families = follow(lambda: fitted(x, fh.Categorical), "[fh.Categorical] * 2")
    assert fitted(x, families).emission.n_features == 2


def test_a_whole_sample_is_not_two_sequences():
    x = LEVELS.sample(50, seed=0)
    for call in lambda: LEVELS.log_likelihood(x), lambda: LEVELS.fit(fh.Batches([x])):
        assert follow(call, "x.observations", x=x) is x[0]


@pytest.mark.parametrize("states", [[0, 1, 2], [0, 1, 1], [-1, 0, 1], ["a", "b", "c"]])
def test_labels_and_ids_are_not_lengths(states):
    with refused("lengths", "labels=", "from_table"):
        LEVELS.fit(Y, np.repeat(states, 20))


def test_lengths_that_are_as_many_as_the_steps():
    assert LEVELS.statistics(Y, [1] * 60).start.sum() == pytest.approx(60)
    assert LEVELS.stream(60).update(Y, [0, 2] * 30).shape == (60, 2)


def test_counts_of_ids_are_not_lengths():
    cure = "ids.value_counts(sort=False).to_numpy()"
    lengths = follow(lambda: LEVELS.filter(Y, TABLE.id.value_counts()), cure, ids=TABLE.id)
    assert_allclose(LEVELS.log_likelihood(Y, lengths), SCORES)
    assert_allclose(LEVELS.log_likelihood(fh.Sequences.from_table(TABLE, "y", by="id")), SCORES)
    for in_order in TABLE.id.value_counts(sort=False), TABLE.groupby("id").size():
        assert_allclose(LEVELS.log_likelihood(Y, in_order), SCORES)


def test_counts_from_polars_are_not_lengths():
    counts = pytest.importorskip("polars").Series("id", IDS).value_counts()["count"]
    with refused("value_counts"):
        LEVELS.log_likelihood(Y, counts)


def test_a_missing_category_is_missing():
    table = pd.DataFrame({"a": pd.Categorical([1, None, 2]), "b": [1, 2, 3]})
    assert PAIRS.log_likelihood(table) == PAIRS.log_likelihood([[1, 1], [np.nan, 2], [2, 3]])
    assert_array_equal(checks.numbers("X", table), [[1, 1], [np.nan, 2], [2, 3]])


@pytest.mark.parametrize(
    "dates",
    [
        TABLE.day,
        TABLE.day.dt.tz_localize("CET"),
        TABLE.day.dt.to_period("D"),
        TABLE.day.diff(),
        TABLE.day.to_numpy("datetime64[ns]"),
        np.array([*TABLE.day.to_numpy("datetime64[ns]"), None], object),
        [datetime.date(2020, 1, 1), 1.0],
        [np.timedelta64(1, "ns"), 1.0, None],
    ],
)
def test_dates_are_never_numbers(dates):
    for call in LEVELS.log_likelihood, lambda x: fitted(x, fh.Categorical):
        with refused("dates"):
            call(dates)


def test_dates_can_be_counted():
    cure = "(dates - dates.min()) / np.timedelta64(1, 'D')"
    days = follow(lambda: LEVELS.filter(TABLE.day), cure, dates=TABLE.day)
    assert LEVELS.log_likelihood(days) == LEVELS.log_likelihood(np.arange(60))


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(("column", "option"), [("day", "time='day'"), ("id", "by='id'")])
def test_a_date_or_id_column(library, column, option):
    values = TABLE.day.to_numpy() if column == "day" else IDS
    table = pytest.importorskip(library).DataFrame({column: values, "y": Y})
    cure = f"fh.Sequences.from_table(table, columns, {option})"
    assert width_of_fit(follow(lambda: fitted(table), cure, table=table, columns=["y"])) == 1


@pytest.mark.parametrize("x", [TABLE.groupby("id"), TABLE.groupby("id")["y"]])
def test_a_groupby(x):
    with refused(r"from_table\(table, columns, by=\.\.\.\)"):
        LEVELS.log_likelihood(x)


@pytest.mark.parametrize(
    "kind", [scipy.sparse.csr_array, scipy.sparse.coo_matrix, scipy.sparse.dok_array]
)
def test_a_sparse_matrix(kind):
    x = kind(Y.reshape(30, 2))
    dense = follow(lambda: PAIRS.filter(x), "x.toarray()", x=x)
    assert_array_equal(PAIRS.filter(dense), PAIRS.filter(Y.reshape(30, 2)))


def test_a_dict():
    x = {"a": Y[:10].tolist(), "b": Y[10:40], "c": Y[40:]}
    batch = follow(lambda: LEVELS.filter(x), "[np.array(v) for v in x.values()]", x=x)
    assert_allclose(LEVELS.log_likelihood(batch), SCORES)
    x = {"u": Y[::2], "v": Y[1::2]}
    steps = follow(lambda: PAIRS.filter(x), "np.column_stack(list(x.values()))", x=x)
    assert_array_equal(steps, Y.reshape(30, 2))


def test_lists_of_what_is_no_step():
    x = [{"u": 0.0, "v": 1.0}, {"v": 3.0, "u": 2.0}]
    table = follow(lambda: PAIRS.filter(x), "pandas.DataFrame(x)", x=x, pandas=pd)
    assert_array_equal(PAIRS.filter(table), PAIRS.filter([[0, 1], [2, 3]]))
    x = [fh.Sequences(part) for part in np.split(Y, [10, 40])]
    batches = follow(lambda: LEVELS.log_likelihood(x), "fh.Batches(x)", x=x)
    assert_allclose(LEVELS.log_likelihood(batches), SCORES)


def test_parameters_in_dicts():
    start = {"wet": 0.5, "dry": 0.5}
    assert follow(lambda: fh.HMM(start, STICKY), "list(start.values())", start=start) == HALF
    transitions = {"wet": {"wet": 0.95, "dry": 0.05}, "dry": {"dry": 0.9, "wet": 0.1}}
    cure = "[[transitions[i][j] for j in columns] for i in rows]"
    names = {"transitions": transitions, "rows": list(start), "columns": list(start)}
    assert follow(lambda: fh.HMM(HALF, transitions), cure, **names) == STICKY


def test_transposed_matrices():
    wrong = np.transpose(STICKY).tolist()
    right = follow(lambda: fh.HMM(HALF, wrong), "np.transpose(transitions)", transitions=wrong)
    assert_array_equal(right, STICKY)
    transitions, cure = [wrong] * 59, "np.swapaxes(transitions, -1, -2)"
    right = follow(lambda: LEVELS.filter(Y, transitions=transitions), cure, transitions=transitions)
    assert_allclose(LEVELS.filter(Y, transitions=right), LEVELS.filter(Y))


def test_text_keeps_its_codes_in_new_data():
    with refused("'T'", r"Categorical\(probs, symbols=\[\.\.\.\]\)"):
        COINS.log_likelihood(["T", "T"])
    named = fh.HMM(HALF, STICKY, fh.Categorical(COINS.emission.probs, symbols=["H", "T"]))
    assert named.log_likelihood(["T", "T"]) == COINS.log_likelihood([1, 1])
    assert follow(lambda: named.filter("HT"), "list(x)", x="HT") == ["H", "T"]


def test_text_that_spells_numbers_stays_text():
    with refused("'007'"):
        LEVELS.log_likelihood(pd.Series(["007", "1.5"], dtype=object))


@pytest.mark.parametrize("form", [list, pd.Series])
def test_none_among_the_labels_of_sequences_is_unknown(form):
    x = [[0, 1, 1], [1, 0], [1]]
    for labels, plain in [
        ([None, [1, None], [0]], [[-1] * 3, [1, -1], [0]]),
        ([np.array([0, 1, 0]), None, None], [[0, 1, 0], [-1] * 2, [-1]]),
        ([None] * 3, None),
    ]:
        ours, theirs = (COINS.statistics(x, labels=z) for z in (form(labels), plain))
        assert_allclose(ours.transitions, theirs.transitions)


def test_labels_of_many_states_do_not_wrap_around():
    batch = Batch.read(Schema(1, n_states=70_000), [0, 0], labels=[69_999, -1])
    assert batch.labels.tolist() == [69_999, -1]


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/\n", {"memory.max": "5000\n"}),
        ("0::/job/step\n", {"job/memory.max": "5000\n", "job/step/memory.max": "max\n"}),
        ("5:cpu:/\n4:memory:/docker/c0ffee\n", {"memory/memory.limit_in_bytes": "5000\n"}),
    ],
)
def test_the_memory_limit_is_the_containers(tmp_path, groups, files):
    assert limits.memory_limit(tmp_path) > 1e8
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.memory_limit(tmp_path) == 5000


def test_reading_ahead_overlaps_the_work_and_holds_two_batches():
    alive, is_read = weakref.WeakValueDictionary(), [threading.Event() for _ in range(6)]

    def load(n):
        assert len(alive) <= 1
        alive[n] = batch = Y + n
        is_read[n].set()
        return batch

    def job(index, batch):
        assert index == 5 or is_read[index + 1].wait(60)
        return [batch.sequences.values[0, 0]]

    batches = fh.Batches(lambda: map(load, range(6)), read_ahead=True)
    assert batches.sum(job, Schema(1)) == [Y[0] + n for n in range(6)]
    with refused("batch 1", "x"):
        LEVELS.statistics(fh.Batches([Y, None], read_ahead=True))
