"""`handle_missing="indicator"`, against scikit-learn's imputer."""

import itertools
import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_selection import RFE, SelectFromModel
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
    return SimpleImputer(add_indicator=True).fit_transform(X)


def model(**parameters):
    return LogisticRegression(handle_missing="indicator", tol=1e-8, **parameters)


def table(X):
    return pd.DataFrame({"a": X[:, 0], "city": np.array(["x", "y", None])[np.arange(len(X)) % 3], "b": X[:, 1]})


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, np.float32, sp.csr_array, pd.DataFrame])
def test_it_is_the_fit_of_means_and_indicators(n_classes, convert):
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
    assert_allclose(ours.predict_proba(rows.assign(a=np.nan)), ours.predict_proba(rows.assign(a=X[:, 0].mean())))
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
    whole, online = model().fit(make(X), y), model(solver="sgd", random_state=0).fit_batches(iter(batches))
    assert_allclose(model().fit_batches(batches).coef_, whole.coef_, atol=1e-6)
    assert_array_equal(online.coef_names_, whole.coef_names_)
    assert np.abs(online.predict_proba(make(X)) - whole.predict_proba(make(X))).mean() < 0.04


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: model().fit(X, y),
        lambda X, y: model().fit_batches((X[at : at + 150], y[at : at + 150]) for at in range(0, 600, 150)),
        lambda X, y: model().fit(dd.from_pandas(X, 3), y),
        lambda X, y: model(hash_bits=20).fit(X, y),
        lambda X, y: model(hash_bits=20).fit_batches([(X[:200], y[:200]), (X[200:], y[200:])]),
    ],
    ids=["fit", "stream", "dask", "hashed", "hashed stream"],
)
def test_shifting_a_column_changes_nothing(fit, tmp_path):
    X, y = gappy()
    expected = model().fit(table(X), y).predict_proba(table(X).assign(a=np.nan))
    fit(table(X + 2000), y).save(tmp_path / "model")
    assert_allclose(fastlogit.load(tmp_path / "model").predict_proba(table(X + 2000).assign(a=np.nan)), expected, 1e-5)


def test_a_weight_counts_as_copies_in_the_mean():
    (X, y), weights = gappy(), np.arange(600) % 3
    for make in np.array, table:
        repeated = model().fit(make(X).take(np.arange(600).repeat(weights), axis=0), y.repeat(weights))
        assert_allclose(model().fit(make(X), y, weights).predict_proba(make(X)), repeated.predict_proba(make(X)), 1e-6)


@pytest.mark.parametrize("make", [np.array, table])
def test_online_learning_fills_with_the_mean_so_far(make):
    X, y = gappy(2, 6000)
    X[:3, 1] = np.nan
    X, online = make(X + 2000), model(random_state=0)
    for start, stop in itertools.pairwise([0, 3, *range(200, 6001, 200)]):
        online = pickle.loads(pickle.dumps(online.partial_fit(X[start:stop], y[start:stop], [0, 1])))
    assert np.abs(online.predict_proba(X) - model().fit(X, y).predict_proba(X)).mean() < 0.03


@pytest.mark.parametrize(
    "selector", [RFE(model(), n_features_to_select=2), SelectFromModel(model(), threshold="median")]
)
def test_selectors_pick_input_columns(selector):
    X, y = gappy()
    assert clone(selector).fit(X, y).get_support().tolist() == [True, True, False, False]


def test_a_hashed_column_that_starts_blank_is_filled_once_it_has_shown_numbers():
    X, y = gappy()
    X[:100, 1] = np.nan
    X = table(X + 50)
    ours = model(solver="ftrl", hash_bits=8).fit_batches([(X[:100], y[:100]), (X[100:], y[100:])])
    assert_allclose(ours.predict_proba(X[:100]), ours.predict_proba(X)[:100])


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(-1e6, 1e6), st.integers(0, 3), st.sampled_from([np.array, sp.csr_array, pd.DataFrame]))
def test_no_shift_of_any_column_changes_a_prediction(shift, column, convert):
    X, y = gappy()
    moved, gaps = X + shift * (np.arange(4) == column), np.where(np.eye(600, 4), np.nan, 0)
    expected = model().fit(X, y).predict_proba(X + gaps)
    assert_allclose(model().fit(convert(moved), y).predict_proba(convert(moved + gaps)), expected, atol=1e-6)


def test_there_is_no_dense_copy():
    X, y = gappy(2, 40_000, 60)
    tracemalloc.start()
    LogisticRegression(handle_missing="indicator").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
