"""`fit_batches` and `partial_fit`, against scikit-learn, the optimality conditions and the in-memory fit."""

import itertools
import pickle
import re
import sqlite3
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression as Reference
from sklearn.utils import estimator_checks

import fastlogit
from fastlogit import LogisticRegression, SeparationWarning
from fastlogit._designs.design import Plan
from fastlogit._inputs.data import read_batches, read_data
from fastlogit._inputs.stream import Stream
from fastlogit._partitioned import joining
from fastlogit._partitioned.design import PartitionedDesign
from fastlogit._partitioned.stream import StreamParts


def problem(n_classes=2, n_rows=1200, n_columns=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    slopes = rng.normal(size=(n_columns, n_classes)) * 1.5 / np.sqrt(n_columns)
    return X, (X @ slopes + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)


def people(n_rows=1200):
    """Sorted by city, so that batches hold different levels."""
    rng = np.random.default_rng(0)
    cities = np.sort(rng.choice(["Bern", "Oslo", "Rome"], n_rows))[::-1]
    frame = pd.DataFrame({"city": cities, "age": rng.normal(40, 10, n_rows), "pet": rng.choice(["a", "b"], n_rows)})
    return frame, (frame["age"].to_numpy() - 40) / 10 + 2 * (cities == "Bern") + rng.logistic(size=n_rows) > 0


def split(*arrays, size=250):
    return [tuple(array[at : at + size] for array in arrays) for at in range(0, len(arrays[1]), size)]


def objective(model, X, y, alpha=1.0):
    logs = model.predict_log_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    return -logs.sum() + 0.5 * alpha * (model.coef_**2).sum()


def gap(model, X, y):
    return objective(model, X, y) / objective(LogisticRegression().fit(X, y), X, y) - 1


def assert_same_model(model, expected, atol=1e-6):
    np.testing.assert_array_equal(model.classes_, expected.classes_)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=atol)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=atol, rtol=1e-6)


class Counted:
    def __init__(self, batches):
        self.batches, self.n_passes = batches, 0

    def __iter__(self):
        self.n_passes += 1
        return iter(self.batches)


@pytest.fixture(autouse=True)
def in_parts(monkeypatch):
    """Small data goes the way of large data, and is not joined."""
    monkeypatch.setattr(joining, "MOST_EASY_BYTES", 0)


@pytest.fixture(params=["fused", "unfused"])
def either_route(request, monkeypatch):
    """Small data also goes the way of data whose Hessian is too large to come with each pass."""
    if request.param == "unfused":
        monkeypatch.setattr(PartitionedDesign, "takes_announcements", False)
        monkeypatch.setattr(PartitionedDesign, "has_free_hessian", False)
        monkeypatch.setattr(joining, "is_small", lambda _: False)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sp.csr_array, sp.coo_matrix, pd.DataFrame])
def test_batches_reach_scikit_learns_optimum(n_classes, convert):
    X, y = problem(n_classes)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    model = LogisticRegression(tol=1e-8).fit_batches([(convert(a), b, c) for a, b, c in split(X, y, weights)])
    assert_same_model(model, Reference(solver="newton-cg", tol=1e-12).fit(X, y, weights))
    assert (model.solver_, model.converged_) == ("newton", True)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "parameters",
    [
        {"penalty": None},
        {"l1_ratio": 1, "C": 0.03},
        {"l1_ratio": 0.5, "C": 0.03},
        {"lower_bounds": 0},
        {"class_weight": "balanced"},
        {"standardize": True, "C": 0.01},
        {"fit_intercept": False},
        {"solver": "liblinear"},
    ],
    ids=str,
)
def test_every_penalty_gives_the_optimum_of_fit(n_classes, parameters):
    X, y = problem(n_classes)
    model = LogisticRegression(tol=1e-8, **parameters).fit_batches(split(X, y))
    assert_same_model(model, LogisticRegression(tol=1e-8, **parameters).fit(X, y))


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_a_wide_lasso_meets_the_optimality_conditions(convert):
    X, y = problem(2, 300, 600)
    model = LogisticRegression(l1_ratio=1, alpha=15, tol=1e-7).fit_batches(split(convert(X), y, size=100))
    slopes, coef = X.T @ (y - model.predict_proba(X)[:, 1]), model.coef_[0]
    assert 0 < np.count_nonzero(coef) < 100
    np.testing.assert_allclose(slopes[coef != 0], 15 * np.sign(coef[coef != 0]), atol=1e-3)
    assert np.abs(slopes).max() < 15.001


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 150), max_size=8), st.integers(2, 4))
def test_any_cuts_of_rows_sorted_by_label_give_one_model(cuts, n_classes):
    X, y = problem(n_classes, 150)
    X, y = X[y.argsort()], np.array(list("dcba"))[np.sort(y)]
    batches = list(zip(np.split(X, sorted(cuts)), np.split(y, sorted(cuts)), strict=True))
    assert_same_model(LogisticRegression(tol=1e-8).fit_batches(batches), LogisticRegression(tol=1e-8).fit(X, y))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_partitioned_design_answers_as_the_local_one(n_classes, is_sparse, monkeypatch):
    monkeypatch.setattr(joining, "MOST_HELD_BYTES", 0)
    X, y = problem(n_classes)
    if is_sparse:
        X[::2, 2] = X[1::2, 3] = 0
        X = sp.csr_array(X)
    whole, parts = read_data(X, y).design, read_batches(StreamParts(Stream(split(X, y)))).design
    coef, direction = np.random.default_rng(1).normal(size=(2, 7, whole.n_margins))
    last_block = Plan(np.r_[0, 1, 4:7, 2, 3], np.full(7, whole.n_margins - 1), n_diagonal=2 * is_sparse)
    assert isinstance(parts, PartitionedDesign)

    def answers(design):
        point = design.evaluate(coef, Plan.whole(design))
        grams = design.hessian(point, Plan.whole(design)), design.hessian(point, last_block)
        change = design.dual_change(point, 0.1 * direction)
        duals = change.gradient, change.divergence, change.largest_drop
        product, moments = design.hessian_product(point, direction), design.curvature_moments(point)
        return point.loss, point.gradient, *grams, *duals, product, moments.sums, moments.squares, moments.total

    for answer, expected in zip(answers(parts), answers(whole), strict=True):
        np.testing.assert_allclose(answer, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_pass_is_a_newton_step(l1_ratio):
    source = Counted(split(*problem(2, 20_000, 30), size=5000))
    model = LogisticRegression(l1_ratio=l1_ratio).fit_batches(source)
    assert source.n_passes <= len(model.history_["gap"]) + 4 <= 8


@pytest.mark.parametrize(("shape", "most_easy"), [((1200, 6), 2**23), ((300, 4000), 0)])
def test_a_small_stream_is_joined_after_its_survey(shape, most_easy, monkeypatch):
    monkeypatch.setattr(joining, "MOST_EASY_BYTES", most_easy)
    X, y = problem(3, *shape)
    model = LogisticRegression(tol=1e-8).fit_batches(source := Counted(split(X, y)))
    assert_same_model(model, LogisticRegression(tol=1e-8).fit(X, y))
    assert source.n_passes == 2


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.Table.from_pandas, pl.from_pandas])
def test_tables_bring_their_levels_batch_by_batch(convert):
    frame, y = people()
    frame.loc[:299, "pet"] = None
    weights = np.where(frame["city"] == "Oslo", 0.0, 1.0)
    model = LogisticRegression(tol=1e-8).fit_batches([(convert(a), b, c) for a, b, c in split(frame, y, weights)])
    assert list(model.coef_names_) == ["city[Bern]", "city[Rome]", "age", "pet[a]", "pet[b]", "pet[<missing>]"]
    assert_same_model(model, LogisticRegression(tol=1e-8).fit(frame, y, weights))


def test_a_column_of_nulls_takes_its_type_from_other_batches():
    frame, y = people()
    frame.loc[:249, "pet"] = None
    batches = split(frame, y)
    batches[0] = (batches[0][0].assign(pet=np.nan), batches[0][1])
    assert_same_model(LogisticRegression(tol=1e-8).fit_batches(batches), LogisticRegression(tol=1e-8).fit(frame, y))
    batches[2] = (batches[2][0].assign(age=np.nan), batches[2][1])
    with pytest.raises(ValueError, match=r"batch 2.*'age'"):
        LogisticRegression().fit_batches(batches)


def test_timestamps_and_separation_are_handled_as_in_fit():
    X, y = problem()
    X[:, 0] += 1.7e9
    assert abs(gap(LogisticRegression().fit_batches(split(X, y)), X, y)) < 1e-6
    with pytest.warns(SeparationWarning):
        LogisticRegression(penalty=None).fit_batches(split(X, X[:, 1] > 0))


def test_a_listed_class_that_never_occurs_has_probability_zero_until_it_does():
    X, y = problem(3)
    model = LogisticRegression(random_state=0).fit_batches(split(X[y < 2], y[y < 2]), classes=[2, 1, 0])
    assert not model.predict_proba(X)[:, 2].any()
    for batch in split(X, y) * 3:
        model.partial_fit(*batch)
    assert model.predict_proba(X)[:, 2].mean() == pytest.approx(np.mean(y == 2), abs=0.1)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_a_batch_may_carry_an_offset(n_classes, convert):
    X, y = problem(n_classes)
    offset = X[:, 0] ** 2 if n_classes == 2 else X[:, :3] ** 2
    batches = [(convert(a), b, None, c) for a, b, c in split(X, y, offset)]
    model = LogisticRegression(tol=1e-8).fit_batches(batches)
    assert_same_model(model, LogisticRegression(tol=1e-8).fit(X, y, offset=offset))
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.score(X, y)
    with pytest.raises(ValueError, match="In batch 5: Some batches have an offset"):
        model.fit_batches([*batches, (X, y)])


@pytest.mark.parametrize("most_held", [0, 2**26])
def test_many_levels_take_two_passes_over_the_source(most_held, monkeypatch):
    monkeypatch.setattr(joining, "MOST_HELD_BYTES", most_held)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: [f"u{at}" for at in rng.zipf(1.1, 6000)] for name in "ab"})
    source = Counted(split(frame, y := rng.random(6000) < 0.3, size=300))
    model = LogisticRegression(tol=1e-7).fit_batches(source)
    assert_same_model(model, LogisticRegression(tol=1e-7).fit(frame, y), atol=1e-4)
    assert source.n_passes == 2
    source.batches[-1] = frame[-300:].assign(b=1), y[-300:]
    with pytest.raises(ValueError, match="In batch 19: Column 'b' is numeric in one part"):
        model.fit_batches(source)


@pytest.mark.parametrize(
    ("options", "most_passes"),
    [
        ({}, 30),
        ({"fit_intercept": False}, 30),
        ({"solver": "liblinear"}, 30),
        ({"class_weight": {0: 0.3}}, 30),
        ({"alpha": 0.1}, 60),
        ({"l1_ratio": 0.5}, 30),
        ({"l1_ratio": 1, "alpha": 4}, 60),
        ({"l1_ratio": 1, "alpha": 4, "fit_intercept": False}, 60),
        ({"l1_ratio": 1, "alpha": 4, "solver": "liblinear"}, 60),
        ({"l1_ratio": 1, "alpha": 1e4}, 30),
    ],
)
def test_rows_in_a_temporary_file_take_few_passes_and_prove_their_gap(options, most_passes, monkeypatch):
    for name, size in {"MOST_HELD_BYTES": 0, "PIECE_BYTES": 16_000, "COLUMN_BYTES": 0}.items():
        monkeypatch.setattr(joining, name, size)
    rng, n_rows = np.random.default_rng(0), 8000
    columns = (4000 ** rng.random((n_rows, 6))).astype(np.int32) + 4000 * np.arange(6, dtype=np.int32)
    X = sp.csr_array((np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, 6)), (n_rows, 24_000))
    weights, offset = rng.integers(0, 3, n_rows), rng.normal(size=n_rows)
    y = X @ rng.normal(0, 0.5, 24_000) + offset + rng.logistic(size=n_rows) > 2
    model = LogisticRegression(**options).fit_batches(split(X, y, weights, offset, size=1000))
    best = LogisticRegression(tol=1e-7, **options).fit(X, y, weights, offset)
    assert np.abs(model.predict_proba(X, offset) - best.predict_proba(X, offset)).max() < 0.01
    assert -1e-12 < 1 - best.history_["objective"][-1] / model.history_["objective"][-1] <= model.gap_ <= 1e-6
    assert int(re.fullmatch(r"dual coordinate ascent: (\d+) passes.*", model.route_)[1]) < most_passes


def test_a_source_may_shuffle_and_refill_its_buffers():
    (X, y), rng = problem(), np.random.default_rng(1)

    def batches():
        size = rng.choice([100, 200, 300])
        rows, labels = np.empty((size, 6)), np.empty(size, int)
        for chosen in rng.permutation(len(y)).reshape(-1, size):
            rows[:], labels[:] = X[chosen], y[chosen]
            yield rows, labels

    assert_same_model(LogisticRegression(tol=1e-8).fit_batches(batches), LogisticRegression(tol=1e-8).fit(X, y))


def arrow_backed(columns):
    return pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pl.DataFrame, arrow_backed])
def test_a_batch_is_detached_from_the_buffers_under_its_table(make):
    x, y = np.arange(50.0), np.arange(50) % 2
    table = make({"x": x, "y": y})
    (batch,) = Stream(lambda: [(table, table["y"])])()
    x[:], y[:] = 7, 7
    np.testing.assert_array_equal([batch.X["x"], batch.y], [np.arange(50), np.arange(50) % 2])


def test_a_source_may_be_tied_to_its_thread():
    X, y = problem()
    database = sqlite3.connect(":memory:")
    database.execute("create table rows (x, y)")
    database.executemany("insert into rows values (?, ?)", zip(X[:, 0].tolist(), y.tolist(), strict=True))

    def batches():
        cursor = database.execute("select * from rows")
        while rows := cursor.fetchmany(500):
            yield [row[:1] for row in rows], [row[1] for row in rows]

    assert abs(gap(LogisticRegression().fit_batches(batches), X[:, :1], y)) < 1e-7
    database.close()


def test_the_next_batch_is_read_during_the_work_on_the_last():
    was_read = [threading.Event() for _ in range(4)]

    def numbers():
        for number, event in enumerate(was_read):
            event.set()
            yield number

    assert StreamParts(numbers).total(lambda number: was_read[min(number + 1, 3)].wait(10), min)


CHANGES = {
    "fewer rows": lambda X, y: split(X[1:], y[1:]),
    "no rows": lambda X, y: [],
    "no end": lambda X, y: itertools.cycle(split(X, y)),
    "labels": lambda X, y: split(X, np.append(1 - y[0], y[1:])),
    "moved labels": lambda X, y: split(X, y[::-1]),
    "weights": lambda X, y: split(X, y, np.full(len(y), 2)),
    "one value": lambda X, y: split(X + 0.01 * (X[3, 2] == X), y),
}


@pytest.mark.parametrize("from_pass", [2, 4])
@pytest.mark.parametrize("change", CHANGES)
def test_data_that_changes_between_passes_is_refused(change, from_pass):
    (X, y), passes = problem(), itertools.count(1)
    with pytest.raises(ValueError, match="changed between passes"):
        LogisticRegression().fit_batches(lambda: split(X, y) if next(passes) < from_pass else CHANGES[change](X, y))


def test_a_label_may_change_its_dtype_with_the_batching():
    (X, y), passes = problem(3), itertools.count()
    X = X.astype(np.float32)
    model = LogisticRegression(tol=1e-8).fit_batches(lambda: split(X, y * 1.0) if next(passes) else [(X, y)])
    assert_same_model(model, LogisticRegression(tol=1e-8).fit(X, y))


def test_labels_that_part_from_their_rows_are_refused():
    (X, y), rng = problem(), np.random.default_rng(1)
    with pytest.raises(ValueError, match="changed between passes"):
        LogisticRegression().fit_batches(lambda: split(X, rng.permutation(y)))


def spoilt(array, place, value):
    array = array.astype(float)
    array[place] = value
    return array


FAULTS = {
    "NaN in row 7, column 2": lambda X, y: (spoilt(X, (7, 2), np.nan), y),
    "infinity in row 0, column 1": lambda X, y: (sp.csr_array(spoilt(X, (0, 1), np.inf)), y),
    "y contains NaN in row 4": lambda X, y: (X, spoilt(y, 4, np.nan)),
    "y has 249": lambda X, y: (X, y[1:]),
    "5 features": lambda X, y: (X[:, 1:], y),
    "row 9 has -1": lambda X, y: (X, y, spoilt(y, 9, -1)),
    "mixes int and str": lambda X, y: (X, y.astype(str)),
    "Expected (X, y)": lambda X, y: X,
}


@pytest.mark.parametrize("wrap", [list, iter])
@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_batch_is_named_and_leaves_the_model_as_it_was(message, wrap):
    X, y = problem()
    batches, model = split(X, y), LogisticRegression().fit(X[:100], y[:100])
    batches[2], before = FAULTS[message](*batches[2]), pickle.dumps(model)
    with pytest.raises(ValueError, match=f"In batch 2: .*{re.escape(message)}"):
        model.fit_batches(wrap(batches))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("wrap", [list, iter])
def test_a_tables_bad_column_is_named(wrap):
    frame, y = people()
    frame.loc[503, "age"] = np.inf
    with pytest.raises(ValueError, match="In batch 2: Input X contains infinity in row 3, column 'age'"):
        LogisticRegression().fit_batches(wrap(split(frame, y)))


def test_the_sources_own_error_keeps_its_type():
    def batches():
        yield problem()
        raise OSError("The disk is gone.")

    with pytest.raises(OSError, match="while reading batch 1"):
        LogisticRegression().fit_batches(batches)


def test_the_sources_own_overflow_is_not_the_fits():
    passes = itertools.count(1)

    def batches():
        if next(passes) == 3:
            raise OverflowError("The counter is full.")
        yield problem()

    with pytest.raises(OverflowError, match="counter"):
        LogisticRegression().fit_batches(batches)


@pytest.mark.parametrize("wrap", [list, iter])
def test_streams_that_cannot_be_fitted_are_refused(wrap):
    X, y = problem(3)
    for batches, message in [([], "0 sample"), ([(X[:0], y[:0])], "0 sample"), (split(X, 0 * y), "only one class")]:
        with pytest.raises(ValueError, match=message):
            LogisticRegression().fit_batches(wrap(batches))
    with pytest.raises(ValueError, match=f"In batch 0: y has the label 2 in row {(y == 2).argmax()}"):
        LogisticRegression().fit_batches(wrap(split(X, y)), classes=[0, 1])


@pytest.mark.parametrize("most_held", [2**26, 0])
def test_an_iterator_reaches_the_optimum(most_held, monkeypatch):
    monkeypatch.setattr("fastlogit._partitioned.joining.MOST_HELD_BYTES", most_held)
    X, y = problem(3)
    model = LogisticRegression(tol=1e-8, class_weight="balanced").fit_batches(iter(split(X[y.argsort()], np.sort(y))))
    assert_same_model(model, LogisticRegression(tol=1e-8, class_weight="balanced").fit(X, y))


def test_an_iterator_without_room_on_disk_is_an_error(monkeypatch):
    monkeypatch.setattr("fastlogit._partitioned.spool.MOST_IN_MEMORY", 1)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(OSError, match="no room to keep them"):
        LogisticRegression().fit_batches(iter(split(*problem())))


@pytest.mark.parametrize("solver", ["sgd", "ftrl"])
def test_one_pass_refuses_a_stream_that_is_sorted_by_label(solver):
    X, y = problem()
    with pytest.raises(ValueError, match="sorted by label"):
        LogisticRegression(solver=solver).fit_batches(iter(split(X[y.argsort()], np.sort(y), size=100)))


def test_verbose_shows_each_pass(capsys):
    LogisticRegression().fit_batches(split(*problem()))
    assert not capsys.readouterr().err
    LogisticRegression(verbose=1).fit_batches(split(*problem()))
    assert re.search(r"pass 3: .*/1\.20k.*objective", capsys.readouterr().err, re.DOTALL)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_one_pass_of_sgd_comes_close(n_classes, convert):
    X, y = problem(n_classes, 20_000)
    model = LogisticRegression(solver="sgd", random_state=0).fit_batches(iter(split(convert(X), y, size=1000)))
    assert (model.solver_, model.converged_) == ("sgd", False)
    assert gap(model, X, y) < 0.02


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_pass_adds_classes_as_they_appear(n_classes, multi_class):
    X, y = problem(n_classes, 20_000)
    early = [(X[y == k][:5], y[y == k][:5]) for k in reversed(range(n_classes))]
    parameters = {"multi_class": multi_class, "class_weight": {0: 2}, "l1_ratio": 0.5, "random_state": 0}
    model = LogisticRegression(solver="sgd", **parameters).fit_batches(iter(early + split(X, y, size=1000)))
    expected = LogisticRegression(**parameters).fit(X, y)
    assert np.abs(model.predict_proba(X) - expected.predict_proba(X)).mean() < 0.04


@pytest.mark.parametrize(
    "parameters", [{}, {"class_weight": {0: 4}}, {"standardize": True, "C": 1e-3}, {"l1_ratio": 1}], ids=str
)
@pytest.mark.parametrize(("n_classes", "multi_class"), [(2, "auto"), (3, "auto"), (3, "ovr")])
def test_partial_fit_approaches_the_fit_of_all_rows(n_classes, multi_class, parameters):
    X, y = problem(n_classes, 30_000)
    X = X * [1, 1, 10, 10, 3, 3] + 5
    model = LogisticRegression(multi_class=multi_class, random_state=0, **parameters)
    for batch in split(X, y, size=1000):
        model.partial_fit(*batch, classes=range(n_classes))
    expected = LogisticRegression(multi_class=multi_class, **parameters).fit(X, y)
    assert np.abs(model.predict_proba(X) - expected.predict_proba(X)).mean() < 0.04


def test_partial_fit_uses_the_offset():
    X, y = problem(2, 20_000)
    offset = 3 * X[:, 0]
    model = LogisticRegression(random_state=0).partial_fit(X, y, [0, 1], offset=offset)
    assert_same_model(model, LogisticRegression().fit(X, y, offset=offset), atol=0.25)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_partial_fit_continues_from_a_newton_fit(n_classes):
    X, y = problem(n_classes, 20_000)
    X[:, 0] = 1e4 * X[:, 0] + 1e6
    model = LogisticRegression(random_state=0).fit(X[:19_000], y[:19_000])
    for start, stop in itertools.pairwise([19_000, 19_001, 19_003, 19_050, 20_000]):
        assert gap(model.partial_fit(X[start:stop], y[start:stop]), X, y) < 0.001


@pytest.mark.parametrize("n_classes", [2, 3])
def test_partial_fit_keeps_a_small_newton_fit_close(n_classes):
    X, y = problem(n_classes, 2000)
    model = LogisticRegression(random_state=0).fit(X[:1600], y[:1600])
    assert gap(model.partial_fit(X[1600:], y[1600:]), X, y) < 0.005


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_learning_goes_on_exactly_after_pickle_and_save(tmp_path, multi_class):
    frame, y = people()
    first, *later = split(frame, y + (frame["pet"] == "a").to_numpy(int))
    model = LogisticRegression(l1_ratio=0.5, multi_class=multi_class, random_state=0).partial_fit(*first, [0, 1, 2])
    model.save(tmp_path / "model")
    copies = [pickle.loads(pickle.dumps(model)), fastlogit.load(tmp_path / "model")]
    for each, batch in itertools.product([model, *copies], later):
        each.partial_fit(*batch)
    for copy in copies:
        np.testing.assert_array_equal(copy.coef_, model.coef_)


def test_new_levels_widen_the_model_and_the_old_ones_keep_their_coefficients():
    frame, y = people(6000)
    model = LogisticRegression(random_state=0).fit(frame[:1500], y[:1500])
    assert list(model.coef_names_) == ["city[Rome]", "age", "pet[a]", "pet[b]"]
    before = model.predict_proba(frame[:1500])
    model.partial_fit(frame[-2:], y[-2:], sample_weight=[1e-12, 0])
    assert list(model.coef_names_) == ["city[Bern]", "city[Rome]", "age", "pet[a]", "pet[b]"]
    np.testing.assert_allclose(model.predict_proba(frame[:1500]), before, atol=1e-6)
    order = np.random.default_rng(1).permutation(len(y))
    for batch in split(frame.iloc[order], y[order]):
        model.partial_fit(*batch)
    assert gap(model, frame, y) < 0.02


@pytest.mark.parametrize("data", [problem, people])
def test_empty_and_single_class_batches(data):
    X, y = data()
    model = LogisticRegression(random_state=0).partial_fit(X[:0], y[:0], classes=np.unique(y))
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert model.partial_fit(X[y == 1], y[y == 1]).predict(X).all()
    coef = model.coef_.copy()
    model.partial_fit(X[:0], y[:0]).partial_fit(X, y, sample_weight=0)
    np.testing.assert_array_equal(model.coef_, coef)


def test_a_failed_partial_fit_changes_nothing():
    frame, y = people()
    with pytest.raises(ValueError, match="classes must be passed"):
        LogisticRegression().partial_fit(frame, y)
    with pytest.raises(ValueError, match="'balanced' is not supported"):
        LogisticRegression(class_weight="balanced").partial_fit(frame, y, [False, True])
    model = LogisticRegression(l1_ratio=1).partial_fit(frame[:100], y[:100], [False, True])
    before = pickle.dumps(model)
    for arguments, message in [
        ((frame, y, [0, 1, 2]), "not the same as on last call"),
        ((frame, y + 1), "label 2"),
        ((frame.assign(age=np.inf), y), "column 'age'"),
        ((frame.drop(columns="pet"), y), "pet"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
        assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "check",
    [
        "check_estimators_partial_fit_n_features",
        "check_n_features_in_after_fitting",
        "check_dataframe_column_names_consistency",
        "check_fit_score_takes_y",
    ],
)
def test_scikit_learns_checks_of_partial_fit(check):
    getattr(estimator_checks, check)("LogisticRegression", LogisticRegression())
