"""`handle_missing="indicator"`, against scikit-learn's imputer."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression as Reference

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV


def gappy(n_classes=2, n_rows=600, n_columns=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32).astype(float)
    y = (X[:, :n_classes] + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    X[rng.random(n_rows) < 0.1 + 0.3 * (y == 1), 1] = X[-40::3, 3] = np.nan
    return X, y


def filled(X):
    return SimpleImputer(strategy="constant", fill_value=0, add_indicator=True).fit_transform(X)


def model(**parameters):
    return LogisticRegression(handle_missing="indicator", tol=1e-8, **parameters)


def table(X):
    return pd.DataFrame({"a": X[:, 0], "city": np.array(["x", "y", None])[np.arange(len(X)) % 3], "b": X[:, 1]})


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, np.float32, sp.csr_array, pd.DataFrame])
def test_it_is_the_fit_of_zeros_and_indicators(n_classes, convert):
    X, y = gappy(n_classes)
    ours, theirs = model().fit(convert(X), y), Reference(solver="newton-cg", tol=1e-10).fit(filled(X), y)
    assert (ours.n_features_in_, *ours.coef_names_[3:]) == (4, "x3", "x1[<missing>]", "x3[<missing>]")
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    for rows in slice(None), slice(1), slice(-1, None):
        assert_allclose(ours.predict_proba(convert(X[rows])), theirs.predict_proba(filled(X)[rows]), atol=1e-6)
    with pytest.raises(ValueError, match="expecting 4 features"):
        ours.predict(convert(filled(X)))


@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
def test_a_wide_lasso_can_keep_an_indicator_without_its_column(convert):
    X, y = gappy(2, 200, 500)
    X[:, 7] = np.where(y & (np.arange(200) % 2), np.nan, 0.01)
    ours, theirs = model(l1_ratio=1, alpha=12).fit(convert(X), y), model(l1_ratio=1, alpha=12).fit(filled(X), y)
    assert ours.coef_[0, 7] == 0 < ours.coef_[0, -1]
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_table_survives_save_and_pickle(convert, tmp_path):
    X, y = gappy()
    frame, ours = convert(table(X)), model().fit(convert(table(X)), y)
    assert ours.coef_names_.tolist() == ["a", "city[x]", "city[y]", "city[<missing>]", "b", "b[<missing>]"]
    plain = np.column_stack([X[:, 0], np.eye(3)[np.arange(len(X)) % 3], filled(X[:, 1:2])])
    expected = Reference(solver="newton-cg", tol=1e-10).fit(plain, y).predict_proba(plain)
    assert ours.column_importances_[2] == pytest.approx(np.abs(ours.coef_[0, -2:]).sum())
    ours.save(tmp_path / "model")
    for each in ours, fastlogit.load(tmp_path / "model"), pickle.loads(pickle.dumps(ours)):
        assert_allclose(each.predict_proba(frame), expected, atol=1e-6)
        assert_allclose(each.predict_proba(frame[:8]), expected[:8], atol=1e-6)


def test_a_gap_that_fit_never_saw_follows_handle_unknown():
    X, y = gappy()
    ours, rows = model().fit(table(X), y), table(X)[:2]
    assert_array_equal(ours.predict_proba(rows.assign(a=[0, np.nan])), ours.predict_proba(rows.assign(a=0.0)))
    with pytest.raises(ValueError, match="'a' has a missing value in row 1"):
        ours.set_params(handle_unknown="error").predict(rows.assign(a=[0, np.nan]))


def test_infinity_is_still_an_error():
    X, y = gappy()
    X[500, 2] = np.inf
    with pytest.raises(ValueError, match="infinity in row 500, column 2"):
        model().fit(X, y)


@pytest.mark.parametrize("scoring", ["neg_log_loss", lambda model, X, y: model.predict_proba(X)[:, 1] @ y])
def test_cross_validation(scoring):
    X, y = gappy()
    ours = LogisticRegressionCV(alphas=[1, 10], handle_missing="indicator", scoring=scoring).fit(X, y)
    assert_allclose(ours.scores_, LogisticRegressionCV(alphas=[1, 10], scoring=scoring).fit(filled(X), y).scores_, 1e-3)


def test_an_indicator_takes_its_columns_penalty():
    X, y = gappy()
    expected = model(penalty_factor=[1, 50, 1, 1, 50, 1]).fit(filled(X), y).coef_
    assert_allclose(model(penalty_factor=[1, 50, 1, 1]).fit(X, y).coef_, expected, atol=1e-6)
    assert_allclose(model(penalty_factor={"x1": 50}).fit(pd.DataFrame(X), y).coef_, expected, atol=1e-6)


@pytest.mark.parametrize("make", [np.array, table])
def test_gaps_may_first_show_in_a_later_batch(make):
    X, y = gappy(2, 6000)
    X[:1000] = np.nan_to_num(X[:1000])
    X[3000::9, 0] = np.nan
    batches = [(make(X)[at : at + 500], y[at : at + 500]) for at in range(0, 6000, 500)]
    whole, online = model().fit(make(X), y), model(random_state=0).fit_batches(iter(batches))
    assert_allclose(model().fit_batches(batches).coef_, whole.coef_, atol=1e-6)
    assert_array_equal(online.coef_names_, whole.coef_names_)
    assert np.abs(online.predict_proba(make(X)) - whole.predict_proba(make(X))).mean() < 0.04


def test_there_is_no_dense_copy():
    X, y = gappy(2, 40_000, 60)
    tracemalloc.start()
    LogisticRegression(handle_missing="indicator").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
