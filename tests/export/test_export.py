"""Exports, run by four databases and onnxruntime, against the model's own predictions."""

import contextlib
import functools
import sqlite3
import sys
from datetime import date

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import sqlglot
from databases import CONNECTIONS, Database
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


@pytest.fixture(scope="module")
def connect():
    """Each server starts once, when a test first needs it."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda dialect: Database(dialect, stack.enter_context(CONNECTIONS[dialect]())))


@pytest.fixture(params=[*CONNECTIONS, "onnx"])
def engine(request, connect):
    """A database, or None for onnxruntime."""
    return None if request.param == "onnx" else connect(request.param)


def only_on(*dialects):
    return pytest.mark.parametrize("engine", dialects, indirect=True)


def scores(engine, model, X, **options):
    if engine is None:
        return in_onnx(model, X, **options)
    engine.load(as_frame(X))
    return engine.select(to_sql(model, engine.dialect, **options))


def in_onnx(model, X, **given):
    onnx.checker.check_model(graph := to_onnx(model, **given), full_check=True)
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


def check(engine, model, X):
    expected = model.predict_proba(X)
    if engine and isinstance(model, Scorecard):
        expected = model.points(X)[:, None]
    elif engine and expected.shape[1] == 2 and getattr(model, "labels", None) != "multilabel":
        expected = expected[:, 1:]
    assert_allclose(scores(engine, model, X), expected, rtol=1e-9, atol=1e-290)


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
def test_arrays_at_any_size_of_margin(engine, n_classes, parameters):
    frame, y = table(n_classes)
    X = frame.iloc[:, [0, 1, 3]].to_numpy(float)
    model = LogisticRegression(**parameters).fit(X, y)
    check(engine, model, np.vstack([X[:20], X[:20] * 100, X[:20] * 1e6]))
    model.intercept_ -= 5000  # every sigmoid underflows
    check(engine, model, X[:20])


@each_kind
def test_tables(engine, n_classes, parameters):
    frame, y = table(n_classes)
    check(engine, LogisticRegression(**parameters).fit(frame, y), later(frame))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_missing_numbers_with_and_without_an_indicator(engine, n_classes):
    frame, y = table(n_classes)
    frame = frame.iloc[:, ::-1].assign(whole=np.arange(400.0) % 7)  # so that levels come before the indicated column
    frame.loc[::5, "x"] = np.nan
    frame["x"] += 2000
    rows = later(frame)
    rows.loc[::3, "whole"] = np.nan
    model = LogisticRegression(handle_missing="indicator")
    check(engine, model.fit(frame, y), rows)
    check(engine, make_pipeline(Discretizer({1: 2}), model).fit(frame, y), rows)
    check(engine, model.fit(frame[["whole", "x"]].to_numpy(), y), X := rows[["whole", "x"]].to_numpy())
    model.set_params(handle_unknown="error")
    assert_array_equal(np.isnan(scores(engine, model, X)[:, -1]), np.isnan(X[:, 0]))


@pytest.mark.parametrize(("n_classes", "strategy"), [(3, "quantile"), (2, "optimal")])
def test_bins_codes_and_crosses(engine, n_classes, strategy):
    frame, y = table(n_classes)
    frame.loc[:20, "x"] = np.nan
    bins = Discretizer(4, strategy=strategy, special={1: [-9, -8]}, crosses=[("x", "city"), ("value0", 1, "month")])
    steps = make_pipeline(bins, "passthrough", LogisticRegression()).fit(frame, y)
    rows = later(frame)
    most = 1e308 if engine and engine.dialect == "mysql" else np.inf
    rows.loc[30:33, "x"], rows.iloc[34, 1] = [most, -most, *bins.edges_["x"][:2]], -8
    check(engine, steps, rows)


@pytest.mark.parametrize("discretizer", [None, Discretizer(3, special=[-9], crosses=[("city", "dose")])], ids=str)
def test_cards(engine, discretizer):
    frame, y = table()
    card = Scorecard(discretizer, event="bad" if discretizer else "good")
    card.fit(frame.assign(same=1, empty=np.nan, none=None), np.where(y, "bad", "good"))
    check(engine, card, later(frame).assign(same=2, empty=3.0, none="text"))
    assert card.to_sql("duckdb") == to_sql(Pipeline([("card", card)]), "duckdb")
    assert card.to_onnx() == to_onnx(card)


@settings(max_examples=10, database=None)
@given(edges=st.lists(st.floats(-1e308, 1e308), min_size=1, max_size=9, unique=True).map(sorted))
@example(edges=[-5e-324, 5e-324])
@example(
    edges=[1.3819345747116029e-297, 0.022454, 3.219727210426788, 1.914912745719123e178]
)  # which SQLite 3.40 misreads
def test_values_on_a_cut_and_next_to_it(engine, edges):
    X = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])[:, None]
    steps = make_pipeline(Discretizer(edges={0: edges}), LogisticRegression()).fit(X, np.arange(len(X)) % 2)
    steps[-1].coef_[0] = np.linspace(-1, 1, steps[-1].coef_.size)
    check(engine, steps, X)


@only_on("sqlite", "postgres", "mysql")
def test_a_wide_model_is_not_too_deep_and_a_lasso_needs_only_its_columns(engine):
    X = np.random.default_rng(0).normal(size=(20, 1100 if engine.dialect == "sqlite" else 900))
    check(engine, LogisticRegression().fit(X, X[:, 0] > 0), X[:2])
    lasso = LogisticRegression(alpha=6, l1_ratio=1).fit(X, X[:, 0] > 0).sparsify()
    assert_allclose(scores(engine, lasso, as_frame(X).iloc[:, lasso.coef_.indices]), lasso.predict_proba(X)[:, 1:])


def test_sqlite_has_few_constants_to_compare_with_each_other():
    """It takes time for each pair of those that it computes once, before the first row."""
    frame = pd.DataFrame({"user": pd.Categorical([f"u{at}" for at in range(1000)]), "x": np.arange(1000.0)})
    steps = make_pipeline(Discretizer({"x": 500}), LogisticRegression()).fit(frame, np.arange(1000) % 3 == 0)
    with CONNECTIONS["sqlite"]() as connection:
        check(database := Database("sqlite", connection), steps, frame[::50])
        program = [step[1] for step in database.execute(f"EXPLAIN SELECT {to_sql(steps)} FROM t")]
    assert len(program) - program.index("Halt") < 50


def test_the_methods_and_the_keys_of_several_classes():
    frame, y = table(3)
    model = LogisticRegressionCV(cv=2).fit(frame[["x"]], np.array(["low", "mid", "high"])[y])
    assert list(model.to_sql()) == ["high", "low", "mid"]
    assert model.to_sql("postgres") == to_sql(model, "postgresql")
    assert model.to_onnx().metadata_props[0].value == '["high", "low", "mid"]'
    check(None, model, frame[["x"]][:5])


def test_a_row_that_the_model_refuses_has_no_prediction(engine):
    frame, y = table()
    model, rows = LogisticRegression(handle_unknown="error").fit(frame, y), frame[:3].copy()
    rows.loc[0, "x"], rows.loc[1, "city"] = np.nan, "Lima"
    assert_allclose(scores(engine, model, rows)[:, -1], [np.nan, np.nan, model.predict_proba(rows[2:])[0, 1]])


@pytest.mark.parametrize("parameters", [{}, {"multi_class": "ovr"}, {"labels": "multilabel"}], ids=str)
def test_an_infinity_or_an_overflow_has_no_prediction_and_an_underflow_has(engine, parameters):
    frame, y = table(3 if parameters else 2)
    model = LogisticRegression(handle_missing="indicator", **parameters)
    model.fit(frame[["x"]].to_numpy(), y[:, None] == [0, 2] if "labels" in parameters else y)
    model.coef_ *= 100
    huge = [1e308, -1e308] + [np.inf, -np.inf] * (not engine or engine.dialect != "mysql")
    assert np.isnan(scores(engine, model, np.c_[huge])).all()
    model.coef_ *= 1e-6
    check(engine, model, np.c_[[5e-324, -1e-320, 1e-300, 0]])


@pytest.mark.parametrize("model", [LogisticRegression(handle_missing="indicator"), Scorecard()], ids=str)
@only_on("sqlite", "mysql")
def test_text_in_a_column_of_numbers_is_not_zero(engine, model):
    frame, y = table()
    model.fit(frame[["x"]], y)
    expected = scores(engine, model, pd.DataFrame({"x": [1.5, -2e-3, None]}))[:, 0]
    found = scores(engine, model, pd.DataFrame({"x": ["1.5", "-2e-3", None, "", "n/a", "12 kg"]}))[:, 0]
    assert np.isfinite(expected).all()
    assert_array_equal(found, [*expected, np.nan, np.nan, np.nan])


COLLATED = {
    "sqlite": ["TEXT COLLATE NOCASE", "TEXT COLLATE RTRIM"],
    "duckdb": ["TEXT COLLATE NOCASE", "TEXT COLLATE NOACCENT"],
    "postgres": ["CHAR(6)", "VARCHAR(6)"],
    "mysql": ["TEXT COLLATE utf8mb4_bin", "VARCHAR(6) CHARACTER SET latin1", "CHAR(6)"],
}


@only_on(*COLLATED)
def test_levels_match_as_a_client_reads_them_in_any_collation(engine):
    texts = np.repeat(["a", "A", "á", "a ", "", "a\\'", None], 8)
    y = np.arange(len(texts)) % 8 <= np.arange(len(texts)) // 8
    for sql_type in COLLATED[engine.dialect]:
        engine.load(pd.DataFrame({"code": texts}), code=sql_type)
        model = LogisticRegression().fit(frame := engine.read(), y)
        assert_allclose(engine.select(model.to_sql(engine.dialect)), model.predict_proba(frame)[:, 1:], rtol=1e-9)


@only_on(*CONNECTIONS)
def test_a_float_of_four_bytes_stays_in_the_bin_that_a_client_finds(engine):
    values = pd.DataFrame({"x": [0.1, 0.3, 0.7, 0.9, 0.5], "z": [0.7, 0.1, 0.3, 1.1, 0.9]})
    engine.load(values, x="FLOAT4", z="FLOAT4")
    steps = make_pipeline(Discretizer({"x": 2}, edges={"x": [0.3, 0.7, 0.9]}), LogisticRegression())
    steps.fit(frame := engine.read(), [0, 1, 0, 1, 1])
    assert_allclose(engine.select(to_sql(steps, engine.dialect)), steps.predict_proba(frame)[:, 1:], rtol=1e-9)


@only_on("sqlite")
def test_sqlite_refuses_a_table_that_lacks_a_column(engine):
    frame, y = table()
    with pytest.raises(sqlite3.OperationalError, match="no such column: x"):
        scores(engine, Scorecard().fit(frame, y), frame.drop(columns="x"))


def test_dialects_without_a_server_read_back_the_same_names_and_levels():
    frame, y = table()
    model = LogisticRegression().fit(frame.astype({"value0": "category"}), y)
    spark, tsql = (sqlglot.parse_one(model.to_sql(dialect), read=dialect) for dialect in ("spark", "tsql"))
    for tree in spark, tsql:
        assert {column.name for column in tree.find_all(sqlglot.exp.Column)} >= set(frame)
    texts = {literal.this for literal in spark.find_all(sqlglot.exp.Literal) if literal.is_string}
    assert texts == set(TEXTS) - {"${x}"} | {"$", "{x}"}
    assert {text.this for text in tsql.find_all(sqlglot.exp.National)} == {f"{text}." for text in TEXTS} | {"."}
    assert "CASE [value0] WHEN 0 THEN" in model.to_sql("tsql")


def test_onnx_does_not_guess_whether_a_word_is_missing_and_takes_an_empty_batch():
    model = LogisticRegression().fit(pd.DataFrame({"cover": ["None", "Full", None, None]}), [0, 0, 1, 1])
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    [found] = session.run(
        None, {"cover": np.array([["None"], ["<missing>"], ["Part"], ["nan"], [np.nan], [""]], object)}
    )
    assert_allclose(found[:3], model.predict_proba(pd.DataFrame({"cover": ["None", None, "Part"]})))
    assert np.isnan(found[3:]).all()
    assert_array_equal(session.run(None, {"cover": np.empty((0, 1), object)})[0].shape, (0, 2))
    check(None, fitted(cover=["Full", "Part"]), pd.DataFrame({"cover": ["None", "nan", ""]}))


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


@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_offset_is_a_column_of_its_own(engine, n_classes):
    frame, y = table(n_classes)
    offsets = pd.DataFrame(np.sin(np.arange(1200).reshape(400, 3)), columns=list("abc")).iloc[:, : 2 * n_classes - 3]
    model = LogisticRegression().fit(frame, y, offset=offsets)
    for named, offset in (list(offsets) if n_classes > 2 else "a", offsets[:20]), (0, 0 * offsets[:20]):
        found = scores(engine, model, frame.join(offsets)[:20], offset=named)
        assert_allclose(found, model.predict_proba(frame[:20], offset)[:, -found.shape[1] :], rtol=1e-9)


def test_an_offset_is_never_dropped_unasked():
    X, offset = np.array([[0.0, 1], [1, 3], [2, 2]]), np.array([1.0, 2, -1])
    model = LogisticRegression().fit(X, [0, 1, 0], offset=offset)
    for export in model.to_sql, model.to_onnx, model.to_sklearn, lambda: to_sql(make_pipeline(model)):
        with pytest.raises(ValueError, match="fitted with an offset"):
            export()
    for wrong in "x0", ["a", "b"], np.nan, offset:
        with pytest.raises(ValueError, match="give the name of its column"):
            model.to_sql(offset=wrong)
    with pytest.raises(ValueError, match="no column of offsets"):
        model.to_sklearn(offset="a")
    assert_allclose(model.to_sklearn(offset=-2).predict_proba(X), model.predict_proba(X, -2))
    session = onnxruntime.InferenceSession(model.to_onnx(offset="a").SerializeToString())
    assert_allclose(session.run(None, {"X": X, "a": offset[:, None]})[0], model.predict_proba(X, offset))


@pytest.mark.parametrize("hold", [lambda frame: frame, lambda frame: frame[["whole", "x"]].to_numpy()])
def test_scikit_learn_fills_missing_numbers_as_the_model_does(hold):
    frame, y = table()
    frame = frame[["city", "x"]].assign(whole=np.arange(400.0) % 7 + 2000, x=frame["x"].mask(frame.index % 5 == 0) + 9)
    model = LogisticRegression(handle_missing="indicator").fit(hold(frame), y)
    rows = hold(frame.assign(whole=frame["whole"].mask(frame.index % 3 == 0)))
    assert_allclose(model.to_sklearn().predict_proba(rows), model.predict_proba(rows))
    strict = model.set_params(handle_unknown="error").to_sklearn()
    assert_allclose(strict.predict_proba(hold(frame)), model.predict_proba(hold(frame)))
    with pytest.raises(ValueError, match="NaN"):
        strict.predict(rows)


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    with pytest.raises(ImportError, match="'sql' extra"):
        fitted(a=[0, 1]).to_sql()


@pytest.mark.parametrize("n_labels", [1, 2, 3])
def test_each_label_has_its_own_probability(engine, n_labels):
    frame, y = table(3)
    model = LogisticRegression(labels="multilabel").fit(frame, y[:, None] == np.arange(n_labels))
    check(engine, model, later(frame))
    if n_labels > 1 and not engine:
        assert_allclose(model.to_sklearn().predict_proba(frame), model.predict_proba(frame))
        assert_array_equal(model.to_sklearn().predict(frame), model.predict(frame))
