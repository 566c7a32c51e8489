"""Dask collections, on the local scheduler and on a cluster of worker processes, against the in-memory fit."""

import itertools
import os
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster, futures_of
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression as Reference

import fastlogit
from fastlogit import LogisticRegression, _threads
from fastlogit._designs.local import LocalDesign
from fastlogit._inputs.data import read_data
from fastlogit._partitioned import dask_parts, joining
from fastlogit._partitioned import design as partitioned
from fastlogit._partitioned.dask_parts import DaskParts

UNEVEN = (0, 1, 399, 0, 150, 50, 300, 0)


@pytest.fixture(scope="module")
def cluster():
    addresses = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **addresses
        ) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with cluster.as_current():
        yield cluster


@pytest.fixture(params=["local", "larger than memory", "cluster"])
def anywhere(request, monkeypatch):
    """Only the first is joined in memory."""
    if request.param == "cluster":
        request.getfixturevalue("client")
    elif request.param == "larger than memory":
        monkeypatch.setattr(dask_parts, "MOST_LOCAL_BYTES", 0)
        monkeypatch.setattr(joining, "MOST_HELD_BYTES", 0)


def problem(n_classes=2, n_rows=900, n_columns=6):
    """Sorted by label, so that most partitions hold one class."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 0.6)
    y = (X[:, :n_classes] + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    return X[y.argsort()], np.sort(y)


def people():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(40, 10, 900), "city": np.sort(rng.choice(["Bern", "Oslo", "Rome"], 900))})
    frame["pet"] = np.where(np.arange(900) < 300, None, rng.choice(["cat", "dog"], 900))
    margins = (frame["age"] - 40) / 10 + (frame["city"] == "Oslo")
    return frame.assign(label=np.where(margins + rng.logistic(size=900) > 0, "yes", "no"), weight=rng.random(900))


def fit(*arguments, **parameters):
    return LogisticRegression(tol=1e-8, **parameters).fit(*arguments)


def assert_same_model(model, expected):
    assert model.converged_
    np.testing.assert_array_equal(model.classes_, expected.classes_)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-6)


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize(("n_classes", "convert"), [(2, np.asarray), (3, sp.csr_array)])
def test_uneven_empty_and_single_class_partitions(n_classes, convert):
    X, y = problem(n_classes)
    model = fit(da.from_array(X, (UNEVEN, (4, 2))).map_blocks(convert), da.from_array(y, (UNEVEN,)))
    assert_same_model(model, Reference(solver="newton-cg", tol=1e-12).fit(X, y))


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize(
    ("n_classes", "n_columns", "parameters"),
    [
        (2, 200, {"l1_ratio": 1, "C": 0.06}),
        (3, 6, {"l1_ratio": 0.5, "C": 0.03, "class_weight": "balanced"}),
        (2, 6, {"penalty": None, "upper_bounds": 0.1}),
    ],
    ids=["lasso", "elastic net", "bounds"],
)
def test_penalties(n_classes, n_columns, parameters):
    X, y = problem(n_classes, n_columns=n_columns)
    assert_same_model(fit(da.from_array(X, (300, -1)), y, **parameters), fit(X, y, **parameters))


@pytest.mark.usefixtures("anywhere")
def test_partitions_of_unknown_size():
    X, y = problem()
    lazy_X, lazy_y, kept = da.from_array(X, (300, -1)), da.from_array(y, 300), X[:, 3] >= 0
    mask = lazy_X[:, 3] >= 0
    assert np.isnan(lazy_X[mask].shape[0])
    weights = np.linspace(0, 2, kept.sum())
    model = fit(lazy_X[mask], lazy_y[mask], weights)
    assert_same_model(model, fit(X[kept], y[kept], weights))
    np.testing.assert_allclose(model.predict_proba(lazy_X[mask]).compute(), model.predict_proba(X[kept]))


@pytest.mark.parametrize(
    "hold",
    [np.asarray, lambda v: v.tolist(), lambda v: da.from_array(v, 77), lambda v: dd.from_array(v, 400)],
    ids=["array", "list", "other chunks", "series"],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_vectors_may_be_cut_in_any_way(hold, n_classes):
    X, y = problem(n_classes)
    weights, offset = np.linspace(0, 2, len(y)), np.sin(X[:, 0] if n_classes == 2 else X[:, :3])
    model = fit(da.from_array(X, (UNEVEN, -1)), hold(y), hold(weights), hold(offset))
    assert_same_model(model, fit(X, y, weights, offset))


@pytest.mark.usefixtures("anywhere")
def test_frames_with_levels_that_only_some_partitions_hold():
    frame, columns = people(), ["age", "city", "pet"]
    lazy = dd.from_pandas(frame, npartitions=6).astype({"city": "category"})
    lazy, frame = (table[(table["city"] != "Oslo") | (table["age"] > 60)] for table in (lazy, frame))
    model, expected = (fit(table[columns], table["label"], table["weight"]) for table in (lazy, frame))
    assert list(model.coef_names_) == list(expected.coef_names_)
    assert_same_model(model, expected)
    np.testing.assert_array_equal(model.predict(lazy[columns]).compute(), expected.predict(frame[columns]))
    score = model.score(lazy[columns], lazy["label"], lazy["weight"])
    assert score == pytest.approx(expected.score(frame[columns], frame["label"], frame["weight"]))


@pytest.mark.usefixtures("anywhere")
def test_labels_stay_with_their_rows_through_a_shuffle():
    frame = people()
    lazy = dd.from_pandas(frame, npartitions=4).shuffle("city")
    assert_same_model(fit(lazy[["age", "pet"]], lazy["label"]), fit(frame[["age", "pet"]], frame["label"]))


REORDERINGS = {
    "set_index": lambda lazy: lazy.set_index("city", shuffle_method="disk"),
    "sort": lambda lazy: lazy.sort_values("weight", shuffle_method="tasks"),
    "shuffle": lambda lazy: lazy.shuffle("city", shuffle_method="p2p"),
    "merge": lambda lazy: lazy.merge(lazy[["weight"]], shuffle_method="p2p", broadcast=False),
    "broadcast merge": lambda lazy: lazy.merge(lazy[["weight"]], broadcast=True),
}


@pytest.mark.parametrize("name", REORDERINGS)
def test_rows_that_are_shuffled_apart_are_refused(name):
    lazy = REORDERINGS[name](dd.from_pandas(people().assign(label=problem()[1]), npartitions=3))
    X, y, model = lazy[["age"]], lazy["label"], fit(people()[["age"]], problem()[1])
    for call in [
        lambda: fit(X.values, y.values),
        lambda: fit(X, problem()[1]),
        lambda: fit(X, y, lazy["weight"].values),
        lambda: fit(people()[["age"]], y),
        lambda: model.score(X, problem()[1]),
        lambda: model.predict(X),
    ]:
        with pytest.raises(ValueError, match="cannot be paired row by row"):
            call()


def test_arrays_that_share_a_shuffle_are_taken():
    frame = people().assign(label=lambda frame: frame["label"] == "yes").astype({"label": float})
    lazy, expected = dd.from_pandas(frame, npartitions=4).shuffle("city"), fit(frame[["age"]], frame["label"])
    both, kept = lazy[["age", "label"]].values, lazy.persist()
    assert_same_model(fit(both[:, :1], both[:, 1]), expected)
    assert_same_model(fit(kept[["age"]].values, kept["label"].compute()), expected)


def test_an_index_that_from_pandas_has_sorted_is_refused():
    frame = people().assign(offset=0.1).sample(frac=1, random_state=0)
    X, y, model = frame[["age"]], frame["label"], fit(frame[["age"]], frame["label"])
    in_order, as_given = (dd.from_pandas(frame, npartitions=3, sort=sort) for sort in (True, False))
    for call in [
        lambda: fit(in_order[["age"]], y),
        lambda: fit(X, in_order["label"]),
        lambda: fit(as_given[["age"]], in_order["label"]),
        lambda: fit(in_order[["age"]], in_order["label"], frame["weight"]),
        lambda: fit(in_order[["age"]], in_order["label"].map_partitions(lambda part: part[::-1])),
        lambda: fastlogit.infer(in_order[["age"]], y),
        lambda: model.score(in_order[["age"]], y),
        lambda: model.predict(in_order[["age"]], frame["offset"]),
    ]:
        with pytest.raises(ValueError, match="same labels in different orders"):
            call()
    assert_same_model(fit(as_given[["age"]], y), model)
    assert_same_model(fit(in_order[["age"]], y.sort_index()), model)


def test_masks_survive_the_joining_of_chunks():
    X, y = problem()
    X, model = np.ma.masked_greater(X, 2), LogisticRegression(tol=1e-8, handle_missing="indicator")
    expected = fit(X.filled(np.nan), y, handle_missing="indicator")
    assert_same_model(model.fit(da.from_array(X, (300, 2)), y), expected)
    with pytest.raises(ValueError, match=r"partition 1: .*y .*row 100"):
        fit(da.from_array(X.data, (300, -1)), da.from_array(np.ma.array(y, mask=np.arange(900) == 400), 77))


def test_an_xarray_in_memory_or_in_chunks():
    xarray, (X, y) = pytest.importorskip("xarray"), problem()
    held, expected = xarray.DataArray(X), fit(X, y)
    for arguments in (held, xarray.DataArray(y)), (held.chunk(300), xarray.DataArray(y).chunk(77)):
        assert_same_model(model := fit(*arguments), expected)
        np.testing.assert_allclose(model.predict_proba(arguments[0]), model.predict_proba(X))
    assert type(model.predict(held)) is np.ndarray


def test_an_executor_as_the_scheduler():
    X, y = problem()
    with ThreadPoolExecutor(2) as executor, dask.config.set(scheduler=executor):
        assert_same_model(fit(da.from_array(X, (300, -1)), y), fit(X, y))


def test_parquet_files_that_dask_reads_as_one(tmp_path):
    frame = people()[["age", "label"]]
    dd.from_pandas(frame, npartitions=3).to_parquet(tmp_path)
    X, expected = dd.read_parquet(tmp_path).drop(columns="label"), fit(frame[["age"]], frame["label"])
    np.testing.assert_array_equal(expected.predict(X).compute(), expected.predict(frame[["age"]]))
    for labels in dd.read_parquet(tmp_path)["label"], dd.from_pandas(frame["label"], npartitions=3):
        assert_same_model(fit(X * 1, labels), expected)


@pytest.mark.usefixtures("anywhere")
def test_infer():
    X, y = problem()
    result, expected = fastlogit.infer(da.from_array(X, (UNEVEN, -1)), y), fastlogit.infer(X, y)
    np.testing.assert_allclose(result.std_err, expected.std_err, rtol=1e-6)


@pytest.mark.usefixtures("anywhere")
def test_errors_name_the_partition_row_and_column():
    X, y = problem()
    X[607, 2] = np.nan
    model = LogisticRegression()
    with pytest.raises(ValueError, match="In partition 2: Input X contains NaN in row 7, column 2"):
        model.fit(da.from_array(X, (300, -1)), y)
    assert not hasattr(model, "coef_")
    frame = people()[["age", "city"]]
    model.fit(frame, y)
    frame.loc[304, "age"] = np.inf
    with pytest.raises(ValueError, match="In partition 1: Input X contains infinity in row 4, column 'age'"):
        model.predict(dd.from_pandas(frame, npartitions=3)).compute()


def test_arguments_that_do_not_fit_together_are_refused():
    X, y = problem()
    lazy = da.from_array(X, (300, -1))
    for arguments, message in [
        ((lazy, y[1:]), "X has 900 rows and y has 899"),
        ((lazy, da.from_array(y[1:], 300)), "X has 900 rows and y has 899"),
        ((lazy, None), "requires y"),
        ((lazy[:, 0], y), "Expected 2D"),
        ((lazy, 0 * y), "only one class"),
        ((lazy[:0], y[:0]), "0 sample"),
        ((lazy, y, 0), "at least one non-zero"),
        ((dd.from_array(X, 450), dd.from_array(y, 500)), r"In partition \d: .*inconsistent numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(*arguments)
    with pytest.raises(TypeError, match="in memory"):
        LogisticRegression().partial_fit(lazy, y, [0, 1])


@pytest.mark.parametrize("most_bytes", [0, 2**31])
def test_a_graph_that_gives_new_data_each_time_is_refused(monkeypatch, most_bytes):
    monkeypatch.setattr(dask_parts, "MOST_LOCAL_BYTES", most_bytes)
    (X, y), rng = problem(), np.random.default_rng(0)
    with pytest.raises(ValueError, match="changed between passes"):
        fit(da.from_array(X, (300, -1)).map_blocks(lambda block: block + rng.random()), y)


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize(("n_classes", "multi_class"), [(2, "auto"), (3, "ovr")])
def test_predictions(n_classes, multi_class):
    X, y = problem(n_classes)
    model, offset = fit(X, np.array(list("abc"))[y], multi_class=multi_class), X[:, : 1 if n_classes == 2 else 3]
    for method in (model.predict, model.predict_proba, model.predict_log_proba, model.decision_function):
        lazy, expected = method(da.from_array(X, (UNEVEN, 4)), offset), method(X, offset)
        assert (lazy.shape, lazy.dtype, lazy.chunks[0]) == (expected.shape, expected.dtype, UNEVEN)
        assert lazy.compute() == pytest.approx(expected)


def test_predictions_fill_gaps_and_need_the_offset():
    X, y = problem()
    X[::7, 0] = np.nan
    model = fit(X + 50, y, None, X[:, 1], handle_missing="indicator")
    X[::5, 2] = np.nan
    lazy = da.from_array(X + 50, (300, -1))
    np.testing.assert_allclose(model.predict_proba(lazy, 0).compute(), model.predict_proba(X + 50, 0))
    for call in lambda: model.predict(lazy), lambda: model.score(lazy, y):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call()


def test_predictions_wait_and_keep_the_model_of_their_call():
    (X, y), reads = problem(), []
    lazy = da.from_array(X, (300, -1)).map_blocks(lambda block: reads.append(1) or block, meta=X[:0, :0])
    with pytest.raises(NotFittedError):
        LogisticRegression().predict(lazy)
    model = fit(X, y)
    with pytest.raises(ValueError, match="5 features"):
        model.predict(lazy[:, 1:])
    pending, expected = model.predict_proba(lazy), model.predict_proba(X)
    assert not reads
    model.coef_[:] = 0
    np.testing.assert_allclose(pending.compute(), expected)


def test_results_are_joined_in_order_as_a_tree():
    X, y = problem()
    design = read_data(da.from_array(X, (14, -1)), y).design
    labels, depth = design.total(
        lambda part: (part.y.tolist(), 0), lambda first, second: (first[0] + second[0], max(first[1], second[1]) + 1)
    )
    assert labels == y.tolist()
    assert depth <= 10  # a chain of 65 partitions would give 64


def test_a_task_keeps_to_one_core(client):
    X, y = problem()
    with _threads.using(4):
        design = read_data(da.from_array(X, (450, -1)), y).design
        seen = design.total(lambda part: {(os.getpid(), _threads.thread_count())}, set.union)
    assert seen <= {(pid, 1) for pid in client.run(os.getpid).values()}


def test_the_data_is_made_once_and_never_travels(client, tmp_path):
    def block(number):
        with open(tmp_path / "made", "a") as file:
            file.write("x")
        return np.random.default_rng(number).normal(size=(50_000, 20))

    def bytes_moved():
        between = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(between.values())  # it counts what the client fetches too

    X = da.concatenate([da.from_delayed(dask.delayed(block)(number), (50_000, 20), float) for number in range(4)])
    before = bytes_moved()
    assert fit(X, X[:, 0] + da.sin(1e3 * X[:, 1]) > 0).converged_
    assert (tmp_path / "made").read_text() == "xxxx"
    assert 0 < bytes_moved() - before < X.nbytes / 20


def test_kept_partitions_survive_a_move(client):
    frame = people()
    X, y = problem()
    for lazy, local in [
        (dd.from_pandas(frame[["age", "city"]], npartitions=2), frame[["age", "city"]]),
        (da.from_array(X, (450, -1)).map_blocks(sp.csr_array), X),
        (da.from_array(X.astype(np.float32), (450, -1)), X.astype(np.float32)),
    ]:
        design, expected = read_data(lazy, y).design, read_data(local, y).design
        coef = np.full((design.n_columns + 1, 1), 0.01)
        copies = client.gather(futures_of(design.parts.partitions))
        assert sum(copy.value.evaluate(coef).loss for copy in copies) == pytest.approx(expected.evaluate(coef).loss)
        assert all(sys.getsizeof(copy) >= 4 * copy.value.n_entries for copy in copies)


def test_a_worker_is_killed_during_the_fit(client, monkeypatch):
    (X, y), total, rounds, killed = problem(3), DaskParts.total, itertools.count(), []

    def total_with_a_death(parts, work, combine):
        if next(rounds) == 4:
            holder = next(iter(client.who_has(futures_of(parts.partitions)).values()))[0]
            killed.append(client.run(os.getpid)[holder])
            os.kill(killed[0], signal.SIGKILL)
        return total(parts, work, combine)

    monkeypatch.setattr(DaskParts, "total", total_with_a_death)
    assert_same_model(fit(da.from_array(X, (150, -1)), y), fit(X, y))
    client.wait_for_workers(2, timeout=60)
    assert killed[0] not in client.run(os.getpid).values()


@pytest.mark.parametrize("n_rows", [2000, 20_000])
def test_rounds_and_their_bytes_do_not_grow_with_the_rows(monkeypatch, n_rows):
    (X, y), total, sizes = problem(2, n_rows, 100), DaskParts.total, []

    def weighed_total(parts, work, combine):
        result = total(parts, work, combine)
        sizes.append(len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(DaskParts, "total", weighed_total)
    monkeypatch.setattr(joining, "MOST_HELD_BYTES", 0)
    assert LogisticRegression().fit(da.from_array(X, (n_rows // 4, -1)), y).converged_
    assert len(sizes) <= 9
    assert max(sizes) < 1.1 * 8 * 101**2


def test_what_needs_memory_says_so_and_the_advice_works():
    X, y = people()[["age", "city"]], problem()[1]
    lazy, bins = dd.from_pandas(X, npartitions=3), fastlogit.Discretizer(4, crosses=[("age", "city")]).fit(X)
    for call in [
        lambda: bins.transform(lazy),
        lambda: fastlogit.Discretizer().fit(lazy[["age"]]),
        lambda: fastlogit.plot.probability_curve(fit(X, y), lazy),
        lambda: fastlogit.infer("city ~ age", data=lazy),
    ]:
        with pytest.raises(TypeError, match="in memory"):
            call()
    assert_same_model(fit(lazy.map_partitions(bins.transform), y), fit(bins.transform(X), y))


@pytest.fixture
def plans(monkeypatch):
    """Makes small problems sample their Hessians, and lists each part's sample size, or None if it is exact."""
    monkeypatch.setattr(partitioned, "START_COST", 0)
    monkeypatch.setattr(partitioned, "FREE_PASSES", 0)
    monkeypatch.setattr(joining, "MOST_HELD_BYTES", 0)
    hessian, sizes = LocalDesign.hessian, []

    def noted(part, point, plan):
        if len(plan.rows) > part.n_margins:  # a proof's Hessian of the intercepts is no Newton step's
            sizes.append(plan.n_sampled if plan.n_sampled < np.inf else None)
        return hessian(part, point, plan)

    monkeypatch.setattr(LocalDesign, "hessian", noted)
    return sizes


@pytest.mark.parametrize("trouble", ["none", "rare columns", "outlier", "weights"])
def test_a_sampled_hessian_reaches_the_optimum(plans, trouble):
    (X, y), weights = problem(2, 40_000, 48), np.ones(40_000)
    if trouble == "rare columns":
        X[:, 10:30] = np.random.default_rng(1).random((len(X), 20)) < 2e-4
    X[5, 3] += 1e6 * (trouble == "outlier")
    weights[::4000] += 1e3 * (trouble == "weights")
    model = LogisticRegression().fit(da.from_array(X, (10_000, -1), name=False), y, weights)
    assert 0 < plans[0] < 5000
    assert model.converged_
    ones = np.c_[X, np.ones(len(X))]
    chances, ridge = model.predict_proba(X)[:, 1], np.r_[np.ones(48), 0]
    gradient = (weights * (chances - y)) @ ones + np.r_[model.coef_[0], 0]
    hessian = (ones.T * weights * chances * (1 - chances)) @ ones + np.diag(ridge)
    assert gradient @ np.linalg.solve(hessian, gradient) / 2 < 1e-8 * model.history_["objective"][-1]
    assert all(plans) or trouble != "none"


@pytest.mark.parametrize("n_separated", [3, 30, 3000])
def test_a_sampled_hessian_hides_no_separation(plans, n_separated):
    X, y = problem(2, 40_000, 48)
    X[:, 5] = np.arange(len(X)) < n_separated
    with pytest.warns(fastlogit.SeparationWarning, match="'x5'"):
        LogisticRegression(penalty=None).fit(da.from_array(X, (10_000, -1), name=False), y)
    assert plans[0]


def test_standard_errors_never_come_from_a_sample(plans):
    X, y = problem(2, 40_000, 48)
    result = fastlogit.infer(da.from_array(X, (10_000, -1), name=False), y)
    assert any(plans)
    ones = np.c_[np.ones(len(X)), X]
    chances = 1 / (1 + np.exp(-ones @ result.coef))
    np.testing.assert_allclose(result.std_err**2, np.linalg.inv((ones.T * chances * (1 - chances)) @ ones).diagonal())


def test_arrays_arrive_aligned(client):
    X, y = problem()
    design = read_data(da.from_array(X, (450, -1)), y).design
    for size in range(1, 9):
        sent = [np.zeros(size, np.uint8), np.arange(7.0)]
        aligned, _, returned = design.total(
            lambda part, sent=sent: (sent[1].flags.aligned and part.storage.array.flags.aligned, *sent), lambda a, _: a
        )
        assert aligned
        assert returned.flags.aligned
    for copy in client.gather(futures_of(design.parts.partitions)):
        assert copy.value.y.flags.aligned
        assert copy.value.storage.array.flags.aligned
