"""Exports, run by SQLite, DuckDB and onnxruntime, against the model's own predictions."""

import contextlib
import sqlite3
import sys
from datetime import date

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, Scorecard, to_onnx, to_sql

TEXTS = ["it's", 'a "b"', "'); DROP TABLE t; --", "back\\", "p & q", "a, b", "${x}", "Łódź\n", "<unseen>", " ", "%s ?"]


def as_frame(X):
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def selected(model, dialect):
    sql = to_sql(model, dialect)
    return f"SELECT {', '.join(sql.values()) if isinstance(sql, dict) else sql} FROM t"


def in_sqlite(model, X):
    frame = as_frame(X)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({', '.join(map(quoted, frame))})")
        rows = [[None if pd.isna(cell) else cell for cell in row] for row in frame.astype(object).to_numpy()]
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * frame.shape[1])})", rows)
        return np.array(database.execute(selected(model, "sqlite")).fetchall(), float)


DUCKDB = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def in_duckdb(model, X):
    """Here a missing float is NaN, where SQLite has NULL."""
    columns = {name: pa.array(values, from_pandas=values.dtype.kind != "f") for name, values in as_frame(X).items()}
    DUCKDB.register("t", pa.table(columns))
    return np.array(DUCKDB.execute(selected(model, "duckdb")).fetchall(), float)


def in_onnx(model, X):
    onnx.checker.check_model(graph := to_onnx(model), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, providers=["CPUExecutionProvider"])
    if not isinstance(X, pd.DataFrame):
        return session.run(["probabilities"], {"X": X})[0]
    inputs = {}
    for each in session.get_inputs():
        dtype, missing = (object, "<missing>") if each.type == "tensor(string)" else (float, np.nan)
        inputs[each.name] = np.array([missing if pd.isna(cell) else cell for cell in X[each.name]], dtype)[:, None]
    return session.run(["probabilities"], inputs)[0]


def check(model, X):
    expected = model.predict_proba(X)
    assert_allclose(in_onnx(model, X), expected, rtol=1e-9, atol=1e-290)
    if isinstance(model, Scorecard):
        expected = model.points(X)[:, None]
    elif expected.shape[1] == 2 and getattr(model, "labels", None) != "multilabel":
        expected = expected[:, 1:]
    for run in in_sqlite, in_duckdb:
        assert_allclose(run(model, X), expected, rtol=1e-9, atol=1e-290)


def table(n_classes=2, n=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n).round(2),
            'the "late`s; --': rng.choice([-9, 0, 1, 2, 7], n),
            "city": rng.choice([*TEXTS, None], n),
            "value0": rng.random(n) < 0.4,
            "month": pd.Categorical(rng.choice([1, 2, 16_777_217, None], n)),
            "dose": pd.Categorical(rng.choice([0.1, 0.022454, 2.5], n)),
        }
    )
    margins = (
        frame["x"] + frame["value0"] + frame["city"].isin(TEXTS[:4]) + frame["month"].isna() + (frame["dose"] == 0.1)
    )
    return frame, np.digitize(margins + rng.logistic(size=n), [1, 2][: n_classes - 1])


def later(frame):
    """Rows with levels and gaps that fit did not see."""
    rows = frame[:60].astype({"month": float, "dose": float})
    rows.loc[:5, "city"], rows.loc[4:9, "month"], rows.loc[8:12, "dose"] = "Lima", 16_777_216, np.nan
    return rows


KINDS = {"binary": (2, {}), "multinomial": (3, {}), "one-versus-rest": (3, {"multi_class": "ovr"})}
each_kind = pytest.mark.parametrize(("n_classes", "parameters"), KINDS.values(), ids=KINDS)


@each_kind
def test_arrays_at_any_size_of_margin(n_classes, parameters):
    frame, y = table(n_classes)
    X = frame.iloc[:, [0, 1, 3]].to_numpy(float)
    model = LogisticRegression(**parameters).fit(X, y)
    check(model, np.vstack([X[:20], X[:20] * 100, X[:20] * 1e6]))
    model.intercept_ -= 5000  # every sigmoid underflows
    check(model, X[:20])


@each_kind
def test_tables(n_classes, parameters):
    frame, y = table(n_classes)
    check(LogisticRegression(**parameters).fit(frame, y), later(frame))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_missing_numbers_with_and_without_an_indicator(n_classes):
    frame, y = table(n_classes)
    frame = frame.iloc[:, ::-1].assign(whole=np.arange(400.0) % 7)  # so that levels come before the indicated column
    frame.loc[::5, "x"] = np.nan
    rows = later(frame)
    rows.loc[::3, "whole"] = np.nan
    model = LogisticRegression(handle_missing="indicator")
    check(model.fit(frame, y), rows)
    check(make_pipeline(Discretizer({1: 2}), model).fit(frame, y), rows)
    check(model.fit(frame[["whole", "x"]].to_numpy(), y), X := rows[["whole", "x"]].to_numpy())
    model.set_params(handle_unknown="error")
    for run in in_sqlite, in_duckdb, in_onnx:
        assert_array_equal(np.isnan(run(model, X)[:, -1]), np.isnan(X[:, 0]))


@pytest.mark.parametrize(("n_classes", "strategy"), [(3, "quantile"), (2, "optimal")])
def test_bins_codes_and_crosses(n_classes, strategy):
    frame, y = table(n_classes)
    frame.loc[:20, "x"] = np.nan
    bins = Discretizer(4, strategy=strategy, special={1: [-9, -8]}, crosses=[("x", "city"), ("value0", 1, "month")])
    steps = make_pipeline(bins, "passthrough", LogisticRegression()).fit(frame, y)
    rows = later(frame)
    rows.loc[30:33, "x"], rows.iloc[34, 1] = [np.inf, -np.inf, *bins.edges_["x"][:2]], -8
    check(steps, rows)


@pytest.mark.parametrize("discretizer", [None, Discretizer(3, special=[-9], crosses=[("city", "dose")])], ids=str)
def test_cards(discretizer):
    frame, y = table()
    card = Scorecard(discretizer).fit(frame.assign(same=1, empty=np.nan, none=None), y)
    check(card, later(frame).assign(same=2, empty=3.0, none="text"))
    assert card.to_sql("duckdb") == to_sql(Pipeline([("card", card)]), "duckdb")
    assert card.to_onnx() == to_onnx(card)


@settings(max_examples=20, database=None)
@given(st.lists(st.floats(-1e308, 1e308), min_size=1, max_size=9, unique=True).map(sorted))
@example([1.3819345747116029e-297, 0.022454, 3.219727210426788, 1.914912745719123e178])  # which SQLite 3.40 misreads
def test_values_on_a_cut_and_next_to_it(edges):
    X = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])[:, None]
    steps = make_pipeline(Discretizer(edges={0: edges}), LogisticRegression()).fit(X, np.arange(len(X)) % 2)
    steps[-1].coef_[0] = np.linspace(-1, 1, steps[-1].coef_.size)
    check(steps, X)


def test_a_wide_model_is_not_too_deep_and_a_lasso_needs_only_its_columns():
    X = np.random.default_rng(0).normal(size=(20, 1100))
    wide = LogisticRegression().fit(X, X[:, 0] > 0)
    assert_allclose(in_sqlite(wide, X[:2]), wide.predict_proba(X[:2])[:, 1:], rtol=1e-9)
    lasso = LogisticRegression(alpha=6, l1_ratio=1).fit(X, X[:, 0] > 0).sparsify()
    assert_allclose(in_sqlite(lasso, as_frame(X).iloc[:, lasso.coef_.indices]), lasso.predict_proba(X)[:, 1:])


def test_the_methods_and_the_keys_of_several_classes():
    frame, y = table(3)
    model = LogisticRegressionCV(cv=2).fit(frame[["x"]], np.array(["low", "mid", "high"])[y])
    assert list(model.to_sql()) == ["high", "low", "mid"]
    assert model.to_sql("postgres") == to_sql(model, "postgresql")
    assert model.to_onnx().metadata_props[0].value == '["high", "low", "mid"]'
    check(model, frame[["x"]][:5])


@pytest.mark.parametrize("run", [in_sqlite, in_duckdb, in_onnx])
def test_a_row_that_the_model_refuses_has_no_prediction(run):
    frame, y = table()
    model, rows = LogisticRegression(handle_unknown="error").fit(frame, y), frame[:3].copy()
    rows.loc[0, "x"], rows.loc[1, "city"] = np.nan, "Lima"
    assert_allclose(run(model, rows)[:, -1], [np.nan, np.nan, model.predict_proba(rows[2:])[0, 1]])


def test_sqlite_refuses_a_table_that_lacks_a_column():
    frame, y = table()
    with pytest.raises(sqlite3.OperationalError, match="no such column: x"):
        in_sqlite(Scorecard().fit(frame, y), frame.drop(columns="x"))


@pytest.mark.parametrize("dialect", ["postgres", "spark"])
def test_other_dialects_read_back_the_same_names_and_levels(dialect):
    frame, y = table()
    sql = LogisticRegression().fit(frame, y).to_sql(dialect)
    [tree] = sqlglot.parse(sql, read=dialect)
    assert {column.name for column in tree.find_all(sqlglot.exp.Column)} == set(frame)
    texts = {literal.this for literal in tree.find_all(sqlglot.exp.Literal) if literal.is_string}
    assert texts == (set(TEXTS) if dialect == "postgres" else set(TEXTS) - {"${x}"} | {"$", "{x}"})


def test_onnx_takes_none_for_missing_text_and_an_empty_batch():
    frame, y = table()
    model = LogisticRegression().fit(frame[["city"]], y)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    [found] = session.run(None, {"city": np.array([[None], [np.nan], [""]], object)})
    assert_allclose(found, model.predict_proba(pd.DataFrame({"city": [None] * 3})))
    assert_array_equal(session.run(None, {"city": np.empty((0, 1), object)})[0].shape, (0, 2))


def fitted(**columns):
    return LogisticRegression().fit(pd.DataFrame(columns), [0, 1])


@pytest.mark.parametrize(
    ("export", "error", "words"),
    [
        (lambda: LogisticRegression().to_sql(), NotFittedError, "not fitted"),
        (lambda: to_onnx(make_pipeline(Discretizer(), fitted(a=[0, 1]))), NotFittedError, "not fitted"),
        (lambda: to_sql(make_pipeline(StandardScaler(), fitted(a=[0, 1]))), TypeError, "StandardScaler, then"),
        (lambda: to_sql(make_pipeline(Discretizer().fit([[0]]), fitted(x0=[0, 1]))), ValueError, "not fitted on the"),
        (lambda: LogisticRegression(hash_bits=8).fit(*table()).to_sql(), ValueError, "hash_bits cannot be exported"),
        (lambda: fitted(a=[0, 1]).to_sql("sequel"), ValueError, "sequel"),
        (lambda: fitted(a=[0, 1], A=[1, 0]).to_sql(), ValueError, "'a' and 'A' have one name"),
        (lambda: fitted(**{"${a}": [0, 1]}).to_sql("spark"), ValueError, "cannot be written"),
        (lambda: fitted(a=["x\0", "y"]).to_sql(), ValueError, "'a' has the level"),
        (lambda: fitted(a=pd.Categorical([date.min, date.max])).to_sql(), ValueError, "'a' has levels of type date"),
        (lambda: fitted(a=pd.Categorical([1, 2**53 + 1])).to_onnx(), ValueError, "float64 cannot hold"),
        (lambda: fitted(probabilities=[0, 1]).to_onnx(), ValueError, "cannot be called 'probabilities'"),
        (lambda: LogisticRegression().fit(np.eye(70), np.arange(70)).to_sql(), ValueError, "the limit is 200,000"),
    ],
)
def test_a_model_that_cannot_be_exported_says_why(export, error, words):
    with pytest.raises(error, match=words):
        export()


def test_an_offset_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="offset"):
        LogisticRegression().fit([[0], [1]], [0, 1], offset=[1, 2]).to_sql()


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    with pytest.raises(ImportError, match="'sql' extra"):
        fitted(a=[0, 1]).to_sql()


@pytest.mark.parametrize("n_labels", [1, 2, 3])
def test_each_label_has_its_own_probability(n_labels):
    frame, y = table(3)
    model = LogisticRegression(labels="multilabel").fit(frame, y[:, None] == np.arange(n_labels))
    check(model, later(frame))
    if n_labels > 1:
        assert_allclose(model.to_sklearn().predict_proba(frame), model.predict_proba(frame))
        assert_array_equal(model.to_sklearn().predict(frame), model.predict(frame))
