"""Data as people hold it gives the clean result, and bad data a clear error."""

import pickle
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from layouts import LAYOUTS, read_only, unaligned, within
from numpy.testing import assert_allclose, assert_array_equal
from oracle import draw_labels, fit_quietly, stacked
from sklearn.exceptions import DataConversionWarning, NotFittedError

from fastlogit import LogisticRegression, kernels
from fastlogit._inputs.data import read_data
from fastlogit._inputs.vectors import count_labels, encode_labels

RNG = np.random.default_rng(0)
X = RNG.integers(0, 8, (60, 6)) * (RNG.random((60, 6)) < 0.7) * 1.0
Y, Y3 = draw_labels(X, 2, RNG), draw_labels(X, 3, RNG)
ROUTES = {
    "binary": (Y, {}),
    "multinomial": (Y3, {}),
    "lasso": (Y, {"l1_ratio": 1}),
    "standardized": (Y, {"standardize": True}),
    "sgd": (Y, {"solver": "sgd", "tol": 0, "max_iter": 3, "random_state": 0}),
}


def snapshot(data):
    return pickle.dumps(vars(data) if sp.issparse(data) and data.format != "dok" else data)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_clean_result_and_is_untouched(layout):
    held = LAYOUTS[layout](X)
    before = snapshot(held)
    for y, parameters in ROUTES.values():
        clean = LogisticRegression(**parameters).fit(sp.csr_array(X) if sp.issparse(held) else X, y)
        # Stored zeros change the costs, so the route, and SGD's path: the same optimum, but not the same digits.
        stores_zeros = layout in ("csr_stored_zeros", "bsr")
        if not (stores_zeros and "solver" in parameters):
            model = LogisticRegression(**parameters).fit(held, y)
            assert_allclose(stacked(model), stacked(clean), atol=1e-3 if stores_zeros else 1e-7)
        for n_rows in (1, 3, 60):
            assert_allclose(clean.predict_proba(LAYOUTS[layout](X[:n_rows])), clean.predict_proba(X)[:n_rows], 1e-12)
    assert snapshot(held) == before


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "u8", ">i4", "f2", "O"])
def test_any_number_type(dtype):
    held = X.astype(dtype)
    clean = stacked(fit_quietly(held.astype(float), Y))
    assert_allclose(stacked(fit_quietly(held, Y)), clean, atol=1e-9)
    if dtype not in (">i4", "f2", "O"):
        for kind in (sp.csr_array, sp.csc_array, sp.coo_array):
            assert_allclose(stacked(fit_quietly(kind(held), Y)), clean, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, object])
def test_large_integers_keep_their_digits(dtype):
    assert_allclose(fit_quietly((X.astype(int) + 2**30).astype(dtype), Y).coef_, fit_quietly(X, Y).coef_, atol=1e-5)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
def test_duplicates_add_up_without_overflow(kind):
    twice = sp.csr_array((np.array([100, 100], np.int8), [0, 0], [0, 2]), (1, 1))
    assert kernels.sparse_dot(twice.asformat(kind), [1.0]).tolist() == [200]


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_memory_maps_matrices_and_overlapping_views(tmp_path):
    np.save(tmp_path / "X.npy", X)
    windows = np.lib.stride_tricks.sliding_window_view(X.ravel()[:65], 6)
    for held in (np.load(tmp_path / "X.npy", mmap_mode="r"), np.matrix(X), windows, np.broadcast_to(X[:, :1], X.shape)):
        assert_allclose(stacked(fit_quietly(held, Y)), stacked(fit_quietly(np.array(held), Y)), atol=1e-12)


@pytest.mark.parametrize(
    "hold", [list, pd.Series, read_only, unaligned, lambda v: within(v, "C", 3), lambda v: v.astype(">f4")]
)
def test_vectors_in_any_form(hold):
    vectors = Y * 1.0, X[:, 0] + 1, X[:, 1] / 4
    assert_array_equal(stacked(fit_quietly(X, *map(hold, vectors))), stacked(fit_quietly(X, *vectors)))


LABELS = [
    np.array([-1, 1, 7]),
    np.array([-128, 0, 127], np.int8),
    np.array([2**64 - 3, 2**64 - 2, 2**64 - 1], np.uint64),
    np.array([0.0, 1.0, 2.0], np.float32),
    np.array([False, True]),
    np.array(["", "nan", "é"]),
    np.array([b"a", b"b", b"c"]),
    np.array(["a", "b", "c"], np.dtypes.StringDType()),
    np.array(["a", "b", "c"], object),
    np.array([1, 2, 10**30], object),
    np.array([Decimal(1), Decimal(2), Decimal(3)]),
    np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[D]"),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels.dtype))
def test_any_label_type(labels):
    for y in [Y, Y3][: len(labels) - 1]:
        model, clean = fit_quietly(X, labels[y]), fit_quietly(X, y)
        assert_array_equal(model.classes_, labels[: y.max() + 1], strict=True)
        assert_array_equal(stacked(model), stacked(clean))
        assert_array_equal(model.predict(X), labels[clean.predict(X)], strict=True)


@pytest.mark.parametrize("dtype", ["category", "string", "Int64", "boolean"])
def test_labels_in_a_series(dtype):
    y = pd.Series(Y).astype(dtype)
    model = fit_quietly(X, y)
    assert_array_equal(stacked(model), stacked(fit_quietly(X, Y)))
    assert model.classes_.tolist() == sorted(set(y))


@given(st.sampled_from(["?", "i1", ">i4", "i8", "u8", "f2", "f4", ">f8", "g"]), st.data())
def test_numeric_labels_are_numbered_in_order(dtype, data):
    pool = np.array(
        [0, 1, -1, 100, -(2**63), 2**63 - 1, 2**63 - 2] if "i" in dtype or "u" in dtype else [0, 1, -1, 100]
    )
    y = pool.astype(dtype)[data.draw(st.lists(st.integers(0, len(pool) - 1), min_size=1, max_size=5))][::-1]
    (classes, numbers), (wanted, places) = encode_labels(y), np.unique(y, return_inverse=True)
    assert classes.dtype == y.dtype
    assert classes.tolist() == wanted.tolist()
    assert numbers.tolist() == places.tolist()


@pytest.mark.parametrize("dtype", ["U", "S", "T", object, "M8[D]", float])
def test_labels_of_any_type_are_counted(dtype):
    y = np.random.default_rng(0).integers(1900, 2000, 999).astype("U").astype(dtype)[::-2]
    y = np.append(y, [0.0, -0.0]) if dtype is float else y
    for found, wanted in zip(count_labels(y), np.unique(y, return_inverse=True, return_counts=True), strict=True):
        assert found.tolist() == wanted.tolist()


def test_a_column_of_labels_warns():
    with pytest.warns(DataConversionWarning):
        assert_array_equal(LogisticRegression().fit(X, Y[:, None]).coef_, fit_quietly(X, Y).coef_)


def changed(array, at, value, dtype=float):
    array = np.array(array, dtype)
    array[at] = value
    return array


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("layout", ["C", "F32", "csr", "csc"])
def test_nan_and_infinity_are_located(route, layout):
    y, parameters = ROUTES[route]
    model = LogisticRegression(**parameters).fit(X, y)
    model.coef_[:, 4] = 0  # a column that the model ignores must not hide them
    for value, name in [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")]:
        bad, message = changed(X, (57, 4), value), f"{name} in row 57, column 4"
        for weights in (None, changed(np.ones(60), 57, 0)):
            with pytest.raises(ValueError, match=message):
                model.fit(LAYOUTS[layout](bad), y, weights)
        for predict in (model.predict, model.predict_proba, model.predict_log_proba, model.decision_function):
            with pytest.raises(ValueError, match=message):
                predict(LAYOUTS[layout](bad))
            with pytest.raises(ValueError, match=f"{name} in row 0, column 4"):
                predict(LAYOUTS[layout](bad[57:58]))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_bad_value_is_found_in_tall_data(value):
    tall, y = np.tile(X, (6000, 1)), np.tile(Y, 6000)
    tall[234_567, 4] = value
    with pytest.raises(ValueError, match="column 4"):
        LogisticRegression().fit(tall, y)


BAD_DATA = {
    "one class": ({"y": np.ones(60)}, "only one class"),
    "no rows": ({"X": X[:0], "y": Y[:0]}, "0 sample"),
    "no sparse rows": ({"X": sp.csr_array((0, 6)), "y": []}, "0 sample"),
    "no columns": ({"X": X[:, :0]}, "0 feature"),
    "vector": ({"X": X[:, 0]}, "2D"),
    "sparse vector": ({"X": sp.coo_array(X[:, 0])}, "2D"),
    "three axes": ({"X": X[:, :, None]}, "dim 3"),
    "ragged": ({"X": [[1, 2], [3]], "y": [0, 1]}, "inhomogeneous"),
    "text": ({"X": changed(X, (3, 2), "a", object)}, "'a'"),
    "None in X": ({"X": changed(X, (3, 2), None, object)}, "NaN in row 3, column 2"),
    "None in a list": ({"X": changed(X, (3, 2), None, object).tolist()}, "NaN in row 3, column 2"),
    "complex": ({"X": X + 1j}, "Complex"),
    "sparse complex": ({"X": sp.csr_array(X + 1j)}, "Complex"),
    "masked": ({"X": np.ma.masked_invalid(changed(X, (3, 2), np.inf))}, "NaN in row 3, column 2"),
    "no y": ({"y": None}, "y is None"),
    "short y": ({"y": Y[1:]}, "60 rows and y has 59"),
    "wide y": ({"y": np.c_[Y, Y]}, "1d array"),
    "continuous y": ({"y": Y + 0.5}, "continuous"),
    "NaN in y": ({"y": changed(Y, 9, np.nan)}, "NaN in row 9"),
    "infinity in y": ({"y": changed(np.zeros(60), 9, np.inf)}, "infinity in row 9"),
    "infinity among objects": ({"y": changed(Y, 9, np.inf, object)}, "row 9"),
    "None in y": ({"y": changed(Y, 9, None, object)}, "row 9"),
    "NaN in a list of text": ({"y": changed(Y.astype(str), 9, np.nan, object).tolist()}, "row 9"),
    "NA in y": ({"y": pd.Series(changed(Y.astype(str), 9, None, object), dtype="string")}, "row 9"),
    "masked y": ({"y": np.ma.array(Y, mask=np.arange(60) == 9)}, "row 9"),
    "mixed y": ({"y": changed(Y, 9, "a", object)}, "mixes int and str"),
    "short weights": ({"sample_weight": np.ones(59)}, "sample_weight has 59"),
    "wide weights": ({"sample_weight": np.ones((60, 2))}, "1D"),
    "negative weight": ({"sample_weight": changed(np.ones(60), 9, -1)}, "Negative.*row 9"),
    "NaN weight": ({"sample_weight": changed(np.ones(60), 9, np.nan)}, "sample_weight.*row 9"),
    "zero weights": ({"sample_weight": np.zeros(60)}, "non-zero"),
    "vast weights": ({"sample_weight": np.full(60, 1e308)}, "weights.*overflows"),
    "text weights": ({"sample_weight": ["a"] * 60}, "sample_weight must hold numbers"),
    "ragged weights": ({"sample_weight": [[1], [1, 2]]}, "sample_weight must hold numbers"),
    "dates as weights": ({"sample_weight": np.ones(60, "M8[D]")}, "sample_weight must hold numbers"),
    "short offset": ({"offset": np.ones(59)}, "offset has 59"),
    "infinite offset": ({"offset": changed(Y, 9, np.inf)}, "offset.*row 9"),
    "narrow offset": ({"y": Y3, "offset": np.ones(60)}, r"shape \(60, 3\)"),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", BAD_DATA)
def test_bad_data_is_refused_and_the_model_kept(name):
    arguments, message = BAD_DATA[name]
    model = fit_quietly(X[:, :3], Y3)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | arguments)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("dtype", ["M8[D]", "m8[s]"])
def test_dates_are_refused(dtype):
    with pytest.raises(TypeError, match="dates"):
        LogisticRegression().fit(X.astype(int).astype(dtype), Y)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "penalty": ["l3", 1],
        "C": [0, -1, np.nan, "1", 1e-320],
        "alpha": [-1, np.nan, np.inf],
        "l1_ratio": [-0.1, 1.1, np.nan],
        "tol": [-1, np.nan, None],
        "max_iter": [-1, 1.5, None],
        "solver": ["newtonian", None],
        "multi_class": ["all"],
        "fit_intercept": ["no", None],
        "intercept_scaling": [0],
        "class_weight": ["even", [1, 2], {0: -1}, {0: np.nan}, {5: 1}, {0: "a"}],
        "random_state": [-1, "seed"],
        "n_jobs": [0, 1.5],
        "batch_size": [0, 0.5],
        "learning_rate": [0, "fast", np.inf],
        "penalty_factor": [-1, np.nan, [1, 2], {"x9": 1}, "a", np.ones((2, 6))],
        "lower_bounds": [np.inf, np.nan, [0, 0]],
        "upper_bounds": [-np.inf, np.zeros((3, 6))],
    }.items(),
)
def test_a_bad_parameter_is_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            LogisticRegression(**{name: value}).fit(X, Y)


def test_bad_predictions_are_refused():
    with pytest.raises(NotFittedError):
        LogisticRegression().predict_proba(X)
    model = fit_quietly(X, Y)
    for narrow in (X[:, :5], X[:1, :5].copy(), sp.csr_array(X[:1, :5])):
        with pytest.raises(ValueError, match="5 features"):
            model.predict_proba(narrow)
    model.coef_[:] = 10
    with pytest.raises(ValueError, match=r"Row 1 .* overflows"):
        model.predict_proba(np.array([[0.0] * 6, [1e308] * 6]))


def assign(name, change):
    return lambda matrix: setattr(matrix, name, change(getattr(matrix, name)))


def put(name, at, value):
    return lambda matrix: getattr(matrix, name).__setitem__(at, value)


def set_rows(change):
    return assign("coords", lambda coords: (change(coords[0]), coords[1]))


COMPRESSED_DAMAGE = [
    put("indices", 5, -1),
    put("indices", 5, 60),
    put("indices", -1, 2**31 - 1),
    put("indptr", 0, 1),
    put("indptr", 0, -1),
    put("indptr", 2, 0),
    put("indptr", 2, 10**6),
    put("indptr", -1, 10**6),
    assign("indptr", lambda indptr: indptr[:-1]),
    assign("indices", lambda indices: indices[:-1]),
    assign("indices", lambda indices: indices + 0.5),
    assign("indices", lambda indices: indices.astype(np.int64) + 2**32),
    assign("data", lambda data: data[:-1]),
    assign("data", lambda data: data[:, None]),
]
DAMAGE = [
    *((kind, damage) for kind in ("csr", "csc", "bsr") for damage in COMPRESSED_DAMAGE),
    ("bsr", assign("data", lambda data: np.ones((len(data), 1, 4)))),
    ("bsr", assign("data", lambda data: np.ones((len(data), 0, 0)))),
    ("coo", put("row", 5, -1)),
    ("coo", put("row", 5, 60)),
    ("coo", put("col", 5, 6)),
    ("coo", set_rows(lambda rows: rows[:-1])),
    ("coo", set_rows(lambda rows: rows + 0.5)),
    ("coo", set_rows(lambda rows: rows.astype(np.int64) + 2**32)),
    ("coo", assign("data", lambda data: data[:-1])),
    ("lil", lambda matrix: matrix.rows[3].append(5)),
    ("lil", lambda matrix: matrix.rows[3].__setitem__(0, 6)),
    ("lil", lambda matrix: matrix.rows[3].__setitem__(0, -1)),
    ("lil", lambda matrix: matrix.rows[3].__setitem__(0, 2**40)),
    ("lil", assign("rows", lambda rows: rows[:-1])),
    ("lil", lambda matrix: [assign(name, lambda lists: lists[:-1])(matrix) for name in ("rows", "data")]),
    ("dia", assign("offsets", lambda offsets: offsets[:-1])),
    ("dia", assign("data", lambda data: data[:-1])),
    ("dia", assign("data", np.ravel)),
    ("dok", lambda matrix: matrix.setdefault((60, 0), 1.0)),
]


@pytest.mark.parametrize(("kind", "damage"), DAMAGE)
def test_a_broken_sparse_structure_is_refused(kind, damage):
    matrix, model = LAYOUTS[kind](X), fit_quietly(X, Y)
    try:
        damage(matrix)
    except IndexError:
        pytest.skip("this SciPy refuses the damage itself")
    for call in (lambda M: model.fit(M, Y), model.predict, lambda M: kernels.sparse_dot(M, np.ones(6))):
        with pytest.raises(ValueError, match=f"broken {kind.upper()} matrix"):
            call(matrix)


@given(
    st.lists(st.integers(-1, 6), max_size=5),
    st.lists(st.integers(-1, 6), max_size=2),
    st.sampled_from([np.int32, np.int64]),
)
def test_any_csr_structure_is_read_rightly_or_refused(indices, inner_starts, dtype):
    model, indptr = fit_quietly(X, Y), [0, *inner_starts, len(indices)]
    matrix = sp.csr_array((len(indptr) - 1, 6))
    matrix.data, matrix.indices, matrix.indptr = (
        np.ones(len(indices)),
        np.array(indices, dtype),
        np.array(indptr, dtype),
    )
    if indptr == sorted(indptr) and all(0 <= index < 6 for index in indices):
        assert_allclose(model.predict_proba(matrix), model.predict_proba(matrix.toarray()), rtol=1e-12)
    else:
        with pytest.raises(ValueError, match="broken CSR"):
            model.predict_proba(matrix)


@pytest.mark.parametrize("layout", ["csr_duplicated", "csc_duplicated", "coo_duplicated"])
def test_duplicates_of_a_boolean_matrix_count_once(layout):
    matrix = LAYOUTS[layout](X)
    matrix.data = matrix.data != 0
    model = fit_quietly(matrix, Y)
    assert_allclose(model.coef_, fit_quietly(X != 0, Y).coef_, atol=1e-6)
    margins = model.decision_function(matrix, offset=0)
    assert_allclose(margins, matrix.toarray() @ model.coef_[0] + model.intercept_)


@pytest.mark.parametrize("kind", ["csr", "coo"])
def test_duplicates_of_a_boolean_row_count_once(kind):
    model, row = fit_quietly(X, Y), sp.csr_array(([True, True], [2, 2], [0, 2]), (1, 6)).asformat(kind)
    assert_allclose(model.decision_function(row), model.coef_[0, 2] + model.intercept_)


def test_reading_data_never_swaps_the_warning_filters(monkeypatch):
    """Two threads that do so at once, as Dask's would, can leave the wrong filters in place for good."""
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        for rows in X, X.astype(object), X.tolist():
            assert read_data(rows, Y3.astype(float)).classes.tolist() == [0, 1, 2]
