"""Prediction as a server does it, and the export to scikit-learn and ONNX."""

import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_expit, log_softmax
from sklearn import linear_model
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError

from fastlogit import LogisticRegression, LogisticRegressionCV, _native

# The exceptions come from an old scikit-learn on a new SciPy.
pytestmark = pytest.mark.filterwarnings("error", "ignore:Unknown solver options", "ignore:scipy.optimize")

METHODS = ("decision_function", "predict_proba", "predict_log_proba")
KINDS = {"binary": (2, "auto"), "multinomial": (4, "auto"), "ovr": (3, "ovr")}
LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


def problem(n_classes=2, n_rows=200, n_columns=5):
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(n_rows, n_columns))
    return X, (X @ rng.normal(size=(n_columns, n_classes)) + 2 * rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)


def fitted(kind, X=None, **parameters):
    n_classes, multi_class = KINDS[kind]
    numbers, y = problem(n_classes)
    return LogisticRegression(multi_class=multi_class, **parameters).fit(numbers if X is None else X, y)


def table(n_rows=200):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.normal(size=n_rows),
            "city": rng.choice(["Oslo", "Lima", "Pune"], n_rows),
            "visits": rng.integers(0, 5, n_rows),
            "member": rng.random(n_rows) < 0.5,
            "plan": rng.choice(["a", "b"], n_rows),
        }
    )


def one_hot(frame):
    cities, plans = (frame.city == city for city in ("Lima", "Oslo", "Pune")), (frame.plan == plan for plan in "ab")
    return np.column_stack([frame.age, *cities, frame.visits, frame.member, *plans]).astype(float)


def check(model, X, dense, offset=None):
    """Every kind of prediction, against SciPy."""
    coef = model.coef_.toarray() if sp.issparse(model.coef_) else np.atleast_2d(model.coef_)
    z = dense @ coef.T + model.intercept_ + (0 if offset is None else offset)
    if z.shape[1] == 1:
        z, logs = z[:, 0], log_expit(np.hstack([-z, z]))
    else:
        logs = log_softmax(log_expit(z) if model.multi_class == "ovr" else z, axis=1)
    for method, expected in zip(METHODS, (z, np.exp(logs), logs), strict=True):
        assert_allclose(getattr(model, method)(X, offset), expected, rtol=1e-11, atol=1e-12, strict=True)
    assert_array_equal(model.predict(X, offset), model.classes_[z.argmax(axis=1) if z.ndim > 1 else (z > 0) * 1])


def with_wide_indices(X):
    csr = sp.csr_array(X)
    csr.indices, csr.indptr = csr.indices.astype(np.int64), csr.indptr.astype(np.int64)
    return csr


def with_falling_duplicates(X):
    coo = sp.coo_array(X[:, ::-1])
    starts = 2 * sp.csr_array(coo).indptr
    return sp.csr_array(((coo.data / 2).repeat(2), (X.shape[1] - 1 - coo.col).repeat(2), starts), X.shape)


def unaligned(X):
    return np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape)


FORMS = {
    "C": np.array,
    "F": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
    "masked": np.ma.array,
    "frame": pd.DataFrame,
    "wide indices": with_wide_indices,
    "duplicates": with_falling_duplicates,
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in ("f4", "f2", ">f8", "g", "i1", "i8", "O")},
    **{name: getattr(sp, name) for name in ("csr_matrix", "csr_array", "csc_array", "coo_matrix", "lil_array")},
    **{f"csr {dtype}": lambda X, dtype=dtype: sp.csr_array(X.astype(dtype)) for dtype in ("f4", "i8")},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_any_form_and_number_of_rows_gives_the_same_predictions(kind, form):
    model, rng = fitted(kind), np.random.default_rng(0)
    for n_rows in 1, 2, 9, 17, 3000:
        X = rng.integers(-2, 3, (n_rows, 5)).astype(float)
        check(model, FORMS[form](X), X)
        check(model, FORMS[form](X), X, rng.normal(size=(n_rows, len(model.coef_))))


@settings(max_examples=150)
@given(
    n_rows=st.sampled_from([1, 2, 7, 8, 9, 16, 17, 70, 600]),
    n_columns=st.integers(1, 70),
    n_classes=st.sampled_from([2, 3, 9, 256, 257]),
    form=st.sampled_from(["C", "F", "f4", "csr_array", "coo_matrix", "csc_array", "duplicates"]),
    sparsified=st.booleans(),
)
def test_a_model_set_by_hand_predicts_at_any_shape(n_rows, n_columns, n_classes, form, sparsified):
    rng, model, n_margins = np.random.default_rng(n_columns), LogisticRegression(), n_classes if n_classes > 2 else 1
    model.coef_ = rng.normal(size=(n_margins, n_columns)) * (rng.random((n_margins, n_columns)) < 0.5)
    model.intercept_, model.classes_ = rng.normal(size=n_margins), np.arange(n_classes)
    X = rng.integers(-1, 2, (n_rows, n_columns)).astype(float)
    check(model.sparsify() if sparsified else model, FORMS[form](X), X)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", KINDS)
def test_table_rows(kind, library):
    frame = table()
    model = fitted(kind, frame)
    frame.loc[1, "city"] = "unseen"
    for _ in "dense", "sparsified":
        for n_rows in 1, 2, 12, 13, 200:
            check(model, LIBRARIES[library](frame[:n_rows]), one_hot(frame[:n_rows]))
        check(model, LIBRARIES[library](frame.iloc[:3, ::-1]), one_hot(frame[:3]))
        model.sparsify()
    with pytest.raises(ValueError, match="'city' has the level 'unseen' in row 1"):
        model.set_params(handle_unknown="error").predict_proba(LIBRARIES[library](frame[:2]))


@pytest.mark.parametrize("library", LIBRARIES)
def test_rows_of_a_numeric_frame(library):
    frame, convert = table()[["age", "visits", "member"]], LIBRARIES[library]
    model = fitted("binary", frame)
    for rows in frame[:1], frame[:5].astype(float), frame[:5].astype({"member": int}), frame[:50]:
        check(model, convert(rows), rows.to_numpy(float))
    with pytest.raises(ValueError, match="same order"):
        model.predict(convert(frame.iloc[:1, ::-1]))
    with pytest.raises(ValueError, match=r"NaN.*'age'"):
        model.predict(convert(frame[:1].assign(age=np.nan)))
    for odd in "3", pd.Timestamp("2020-01-01"), pd.Timedelta(1, "s"):
        with pytest.raises(ValueError, match="'visits'"):
            model.predict(convert(frame[:1].assign(visits=odd)))
    with pytest.warns(UserWarning, match="does not have valid feature names") as caught:
        model.predict(np.ones((1, 3)))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("n_rows", [1, 5000])
@pytest.mark.parametrize("kind", KINDS)
def test_predictions_follow_changes_to_the_coefficients(kind, n_rows):
    model, X = fitted(kind), problem(n_rows=n_rows)[0]
    before = model.decision_function(X)
    model.coef_[0, 1] += 1
    model.intercept_ -= 2
    check(model, X, X)
    assert not np.allclose(model.decision_function(X), before)
    before, coef = model.decision_function(X), model.coef_
    for same in np.asfortranarray(coef), coef.tolist(), sp.csc_array(coef), unaligned(coef):
        model.coef_ = same
        assert_array_equal(model.decision_function(X), before)
    model.coef_, model.intercept_ = coef.astype(np.float32), 0.5
    check(model, X, X)
    model.intercept_ = np.zeros(7)
    with pytest.raises(ValueError, match="make no model"):
        model.predict(X)
    model.intercept_ = np.nan
    with pytest.raises(ValueError, match="coefficients contain NaN"):
        model.predict(X)


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_margins_keep_their_logarithms(kind):
    X = problem()[0][:20] * np.logspace(1, 300, 20)[:, None]
    check(fitted(kind), X, X)


@pytest.mark.parametrize("form", ["C", "f4", "list", "csr_array", "coo_matrix", "csc_array"])
@pytest.mark.parametrize("n_rows", [1, 11, 5000])
def test_bad_rows_are_named(n_rows, form):
    model = fitted("multinomial")
    model.coef_[:, 2] = 0  # NaN times zero is still an error
    for value, word in (np.nan, "NaN"), (-np.inf, "infinity"):
        X = np.ones((n_rows, 5))
        X[-1, 2] = value
        with pytest.raises(ValueError, match=f"{word} in row {n_rows - 1}, column 2"):
            model.predict_proba(FORMS[form](X))
    with pytest.raises(ValueError, match="X has 4 features"):
        model.predict(FORMS[form](np.ones((n_rows, 4))))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(5), "2D"),
        ([1.0] * 5, "2D"),
        (sp.coo_array(np.ones(5)), "2D"),
        (np.ones((1, 1, 5)), "dim 3"),
        (np.ones((0, 5)), "0 sample"),
        (sp.csr_array((0, 5)), "0 sample"),
        (np.ones((1, 5), complex), "Complex"),
        (sp.csr_array(np.ones((1, 5), complex)), "Complex"),
        ([[1, 2, 3, 4, 5], [1]], "inhomogeneous"),
        ([["a"] * 5], "strings"),
        ([[1, 2, 3, 4, None]], "NaN"),
        (np.ma.masked_equal([[1.0, 2, 3, 4, 5]], 3), "NaN in row 0, column 2"),
        (np.array([[1e308, -1e308, 1e308, -1e308, 1e308]]), "overflows"),
    ],
)
def test_input_that_is_no_matrix_of_numbers(X, message):
    model = fitted("binary")
    model.coef_ *= 100
    with pytest.raises(ValueError, match=message):
        model.predict_proba(X)


@pytest.mark.parametrize(
    ("layout", "part"),
    [("csr", "indices"), ("csr", "indptr"), ("csc", "indices"), ("csc", "indptr"), ("coo", "row"), ("coo", "col")],
)
@pytest.mark.parametrize("index", [-1, 6, 2**30])
def test_a_broken_sparse_row_is_refused(layout, part, index):
    row = sp.csr_array(np.ones((1, 5))).asformat(layout)
    getattr(row, part)[1] = index
    with pytest.raises(ValueError, match="broken"):
        fitted("binary").predict_proba(row)


@pytest.mark.parametrize("n_rows", [1, 300])
@pytest.mark.parametrize("kind", ["binary", "multinomial"])
def test_a_wide_model_is_not_copied_for_sparse_rows(kind, n_rows):
    model = fitted(kind)
    model.coef_ = np.ones((len(model.coef_), 200_000))
    X = sp.random_array((n_rows, 200_000), density=1e-3, format="csr", random_state=np.random.default_rng(0))
    tracemalloc.start()
    model.predict_log_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.coef_.nbytes / 10


def test_many_threads_get_the_answers_of_one():
    X, frame = problem(n_rows=60_000)[0], table(3000)
    on_numbers, on_table = fitted("multinomial", n_jobs=3), fitted("binary", frame[:200])
    jobs = [(on_numbers, rows) for rows in (X, X[:1], X[5:40], sp.csr_array(X[7:8]), sp.csr_array(X))]
    jobs += [(on_table, rows) for rows in (frame, frame[:1], pl.from_pandas(frame[4:6]))]
    # Copies give the answers, so that the threads are the first to use the models.
    expected = [pickle.loads(pickle.dumps(model)).predict_proba(rows) for model, rows in jobs]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda job: job[0].predict_proba(job[1]), jobs * 20))
    for result, answer in zip(results, expected * 20, strict=True):
        assert_array_equal(result, answer)


def lets_another_thread_run(work):
    """With no forced switches, a waiting thread runs only if `work` gives up the GIL."""
    gate, ran = threading.Lock(), []
    gate.acquire()
    waiter = threading.Thread(target=lambda: ran.append(gate.acquire()))
    interval = sys.getswitchinterval()
    work()
    sys.setswitchinterval(1000)
    try:
        waiter.start()
        gate.release()
        for _ in range(500):
            if not ran:
                work()
        return bool(ran)
    finally:
        sys.setswitchinterval(interval)
        waiter.join()


def test_a_batch_releases_the_gil():
    model, X = fitted("binary", n_jobs=1), problem(n_rows=200_000)[0]
    assert not lets_another_thread_run(lambda: sum(range(5000)))
    assert lets_another_thread_run(lambda: model.predict_proba(X))


@pytest.mark.parametrize("isa", [isa for isa in _native.SUPPORTED if isa != _native.ISA])
def test_pickles_and_files_load_under_another_instruction_set(isa, tmp_path):
    X, y = problem(3)
    cases = [(fitted("multinomial"), X), (fitted("ovr", table()), table())]
    cases += [(LogisticRegression().partial_fit(X, y, [0, 1, 2]), X[:1]), (LogisticRegressionCV(2).fit(X, y), X)]
    content = pickle.dumps(cases)
    assert b"_fastlogit_kernels" not in content
    cases[0][0].save(tmp_path / "model")
    script = """
import pickle, sys, fastlogit
cases = pickle.load(sys.stdin.buffer)
cases.append((fastlogit.load(sys.argv[1]), cases[0][1]))
pickle.dump((fastlogit._native.ISA, [model.predict_proba(X) for model, X in cases]), sys.stdout.buffer)
"""
    command, environment = [sys.executable, "-c", script, tmp_path / "model"], os.environ | {"FASTLOGIT_ISA": isa}
    done = subprocess.run(command, input=content, env=environment, stdout=subprocess.PIPE, check=True)
    used, results = pickle.loads(done.stdout)
    assert used == isa
    for (model, rows), result in zip([*cases, cases[0]], results, strict=True):
        assert_allclose(result, model.predict_proba(rows), rtol=1e-13)


def check_export(model, X):
    exported = model.to_sklearn()
    content = pickle.dumps(exported)
    assert b"fastlogit" not in content
    exported = pickle.loads(content)
    for method in "decision_function", "predict_proba":
        assert_allclose(getattr(exported, method)(X), getattr(model, method)(X), rtol=1e-11, atol=1e-13)
    assert_array_equal(exported.predict(X), model.predict(X), strict=True)
    assert_array_equal(exported.classes_, model.classes_, strict=True)
    assert exported.n_features_in_ == model.n_features_in_
    assert_array_equal(getattr(exported, "feature_names_in_", []), getattr(model, "feature_names_in_", []))
    return exported


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"C": 0.1, "fit_intercept": False},
        {"penalty": None},
        {"penalty": "l1", "alpha": 3},
        {"l1_ratio": 0.4, "class_weight": "balanced"},
        {"solver": "liblinear", "C": 0.05, "fit_intercept": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_export_predicts_and_refits_alike(n_classes, parameters):
    X, y = problem(n_classes)
    y = np.array(["a", "b", "c"])[y]
    model = LogisticRegression(tol=1e-8, max_iter=5000, random_state=0, **parameters).fit(X, y)
    exported = check_export(model, X)
    check_export(model.sparsify(), sp.csr_array(X))
    assert_allclose(clone(exported).fit(X, y).predict_proba(X), model.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("legacy", [False, True])
def test_cross_validation_exports_its_chosen_penalty(legacy):
    X, y = problem(3)
    model = LogisticRegressionCV([0.01, 0.03], tol=1e-8, use_legacy_attributes=legacy).fit(X, y)
    assert_allclose(clone(check_export(model, X)).fit(X, y).coef_, model.coef_, atol=1e-5)


def test_the_export_shares_no_memory_and_needs_a_fit():
    frame = table()[["age", "visits"]]
    model = fitted("binary", frame, class_weight={0: 2})
    exported, before = model.to_sklearn(), model.predict_proba(frame)
    check_export(model, frame)
    exported.coef_[:], exported.intercept_[:], exported.classes_[:], exported.class_weight[0] = 0, 0, 7, 7
    assert_array_equal(model.predict_proba(frame), before)
    assert (model.classes_.tolist(), model.class_weight) == ([0, 1], {0: 2})
    with pytest.raises(NotFittedError):
        LogisticRegression().to_sklearn()


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_table_model_exports_with_its_encoder(kind, library):
    frame = table()
    try:
        make_column_transformer(("passthrough", ["age"])).fit(LIBRARIES[library](frame))
    except ValueError:
        pytest.skip(f"this scikit-learn cannot read this {library}")
    frame.loc[:30, "city"] = None
    model = fitted(kind, LIBRARIES[library](frame))
    frame.loc[40, "city"], frame.loc[41, "plan"] = "unseen", None
    check_export(model, LIBRARIES[library](frame))
    check_export(model, LIBRARIES[library](frame.iloc[:3, ::-1]))
    with pytest.raises(ValueError, match="unknown categories"):
        model.set_params(handle_unknown="error").to_sklearn().predict(LIBRARIES[library](frame))


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([3, 1, 2, 1], [3, 2, 1]),
        pd.Categorical([3, 1, None, 1]),
        pd.Categorical([0.5, 1.5, None, -2]),
        pd.Categorical([True, False, True, True]),
        pd.Categorical([True, False, None, True]),
        pd.Categorical(["z", "a", "m", None], ["z", "m", "a", "never"]),
        pd.array(["x", None, np.nan, "y"], object),
        pd.array(["x", None, "y", "y"], "string"),
        pd.array(["x", None, "y", "y"], pd.ArrowDtype(pa.string())),
        pd.array(["x", None, "<NA>", "y"], object),
        pd.cut([1, 5, 9, np.nan], [0, 2.5, 6, 10]),
        pd.cut([1, 5, 9, 9], [0, 2, 6, 10], right=False),
    ],
    ids=lambda column: str(list(column)),
)
@pytest.mark.parametrize("names", [["x", "odd__name"], [0, 1]], ids=str)
def test_levels_of_each_type_export(column, names):
    frame = pd.DataFrame(
        {names[0]: problem()[0][:, 0], names[1]: pd.Series(column, dtype=column.dtype).repeat(50).array}
    )
    check_export(fitted("binary", frame), frame)


@pytest.mark.parametrize(
    ("levels", "types"), [([date(2020, 1, 1), date(2020, 1, 2)], "date"), ([1, "a"], "int and str")]
)
def test_levels_that_scikit_learn_would_miss_are_refused(levels, types):
    with pytest.raises(ValueError, match=f"'day' has levels of type {types},"):
        fitted("binary", pd.DataFrame({"day": pd.Categorical(levels * 100)})).to_sklearn()


@pytest.fixture(scope="module")
def onnx_tools():
    with warnings.catch_warnings(action="ignore"), pytest.MonkeyPatch.context() as patch:
        # skl2onnx 1.20 imports two unrelated classes that scikit-learn 1.10 removed.
        for name in "PassiveAggressiveClassifier", "PassiveAggressiveRegressor":
            if not hasattr(linear_model, name):
                patch.setattr(linear_model, name, type(name, (), {}), raising=False)
        return pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")


def run_as_onnx(onnx_tools, model, inputs):
    skl2onnx, onnxruntime = onnx_tools
    with warnings.catch_warnings(action="ignore"):
        types = skl2onnx.common.data_types
        of_kind = {"f": types.FloatTensorType, "O": types.StringTensorType}
        declared = [(name, of_kind[values.dtype.kind]([None, values.shape[1]])) for name, values in inputs.items()]
        graph = skl2onnx.convert_sklearn(model.to_sklearn(), initial_types=declared, options={"zipmap": False})
    return onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, inputs)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"l1_ratio": 1}, {"multi_class": "ovr"}, {"solver": "liblinear", "multi_class": "multinomial"}],
    ids=str,
)
@pytest.mark.parametrize("labels", [[0, 1], [2, 5, 9], ["a", "b", "c"]], ids=str)
def test_arrays_reach_onnxruntime(labels, parameters, onnx_tools):
    X, y = problem(len(labels))
    X = X.astype(np.float32)
    model = LogisticRegression(**parameters).fit(X, np.array(labels)[y])
    predicted, probabilities = run_as_onnx(onnx_tools, model, {"X": X})
    assert predicted.tolist() == model.predict(X).tolist()
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_tables_reach_onnxruntime(kind, onnx_tools):
    frame = table()
    frame.loc[:30, "plan"] = None
    model, frame = fitted(kind, frame), table()
    frame.loc[3, "city"] = "unseen"
    inputs = {name: frame[[name]].to_numpy(object if name in ("city", "plan") else np.float32) for name in frame}
    predicted, probabilities = run_as_onnx(onnx_tools, model, inputs)
    assert_array_equal(predicted, model.predict(frame))
    assert_allclose(probabilities, model.predict_proba(frame), atol=1e-5)
