"""`hash_bits` and `crosses`, against the documented hash as scikit-learn computes it."""

import pickle
import struct

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression as Reference
from sklearn.utils import murmurhash3_32

import fastlogit
from fastlogit import LogisticRegression
from fastlogit._frames.hashing import Hashing

CROSSES = [("site", "hour"), ("user", "site", "hour")]


def murmur(text, seed=0):
    return murmurhash3_32(text, seed, positive=True)


def expected_matrix(columns, bits, crosses=()):
    n_rows, entries = len(next(iter(columns.values()))), []
    for row in range(n_rows):
        cells = {name: column[row] for name, column in columns.items()}
        hashes = {name: murmur(b"\xff" if cell is None else str(cell), murmur(name)) for name, cell in cells.items()}
        for name, cell in cells.items():
            entries.append((cell, row, murmur(name)) if isinstance(cell, int) else (1, row, hashes[name]))
        entries += [(1, row, murmur(b"".join(struct.pack("<I", hashes[name]) for name in each))) for each in crosses]
    values, rows, slots = np.array(entries).T
    return sp.csr_array((values * 1.0, (rows.astype(np.int32), np.int32(slots % 2**bits))), (n_rows, 2**bits))


def encoded(frame, bits, crosses=()):
    return Hashing.learn(frame, bits, crosses).encode(frame, allows_missing=True)


def clicks(n_rows=1500):
    rng = np.random.default_rng(0)
    site, user, hour = rng.integers(0, 8, n_rows), rng.zipf(1.3, n_rows), rng.integers(0, 4, n_rows)
    columns = {"site": [f"s{at}" for at in site], "user": [f"u{at}" for at in user], "hour": hour.tolist()}
    return columns, rng.logistic(size=n_rows) < 3 * ((site + hour) % 2) - 2


def arrow(dtype):
    return lambda cells: pa.table(
        {"é": pa.chunked_array([pa.array(["", *cells[:2]], dtype)[1:], pa.array(cells[2:], dtype)])}
    )


@settings(max_examples=12)
@given(cells=st.lists(st.none() | st.text(max_size=20), min_size=1, max_size=12))
@pytest.mark.parametrize(
    "make",
    [
        *map(arrow, [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]),
        *(lambda cells, dtype=dtype: pl.DataFrame({"é": cells}, {"é": dtype}) for dtype in (pl.String, pl.Categorical)),
        *(lambda cells, dtype=dtype: pd.DataFrame({"é": cells}, dtype=dtype) for dtype in (object, "string[pyarrow]")),
    ],
)
def test_text_has_the_documented_hash_in_every_library(make, cells):
    assert_array_equal(encoded(make(cells), 28).indices, expected_matrix({"é": cells}, 28).indices)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("bits", [2, 20])
def test_numbers_crosses_and_collisions(make, bits):
    columns, _ = clicks(50)
    matrix = encoded(make(columns), bits, CROSSES)
    assert not (matrix != expected_matrix(columns, bits, CROSSES)).nnz
    assert matrix.tocoo().tocsr().nnz == matrix.nnz  # no column twice in a row
    assert not (matrix != encoded(make(columns | {"hour": np.float32(columns["hour"])}), bits, CROSSES)).nnz


@pytest.mark.parametrize("bits", [6, 16])
def test_the_fit_is_that_of_the_hashed_matrix(bits, tmp_path):
    columns, y = clicks()
    frame, matrix = pa.table(columns), expected_matrix(columns, bits, CROSSES)
    expected = Reference(solver="newton-cg", tol=1e-10).fit(matrix, y)
    model = LogisticRegression(hash_bits=bits, crosses=CROSSES, tol=1e-8).fit(frame, y)
    assert model.feature_names_in_.tolist() == list(columns)
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    model.save(tmp_path / "model")
    for each in model, fastlogit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_allclose(
            each.predict_proba(pd.DataFrame(columns).iloc[:, ::-1]), expected.predict_proba(matrix), atol=1e-5
        )
    assert_allclose(
        model.fit_batches([(frame[:700], y[:700]), (frame[700:], y[700:])]).coef_, expected.coef_, atol=1e-5
    )


@pytest.mark.parametrize("solver", ["sgd", "ftrl"])
def test_every_solver_learns_a_cross(solver):
    columns, y = clicks()
    model = LogisticRegression(solver=solver, hash_bits=18, crosses=CROSSES[:1], tol=0, max_iter=5, random_state=0)
    assert model.fit(frame := pl.DataFrame(columns), y).score(frame, y) > 0.78


def test_a_missing_number_has_a_slot_of_its_own():
    frame, y = pd.DataFrame({"price": [2.0, 1.0, np.nan]}), [0, 1, 1]
    model = LogisticRegression(hash_bits=20, handle_missing="indicator").fit(frame, y)
    slots = np.array([murmur("price"), murmur(b"\xff", murmur("price"))]) % 2**20
    assert model.coef_[0, slots[0]] < 0 < model.coef_[0, slots[1]]


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"hash_bits": 29}, None, r"range \[1, 28\]"),
        ({"crosses": ("a", "b")}, None, "list of tuples"),
        ({"crosses": [("a", "b")]}, None, "'b', which is no column"),
        ({"crosses": [("a", "a")], "hash_bits": None}, None, "need hash_bits"),
        ({"handle_unknown": "error"}, None, "list of the levels"),
        ({}, np.eye(2), "columns of a table"),
        ({}, pd.DataFrame({"a": [1, np.nan]}), "'a' has a missing number in row 1"),
        ({}, pd.DataFrame({"a": [1, np.inf]}), "infinity in row 1, column 'a'"),
    ],
)
def test_bad_input_is_refused(parameters, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LogisticRegression(**{"hash_bits": 8} | parameters).fit(pa.table({"a": ["x", "y"]}) if X is None else X, [0, 1])
