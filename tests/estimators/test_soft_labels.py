"""Soft labels, against the repeated and weighted rows that they stand for."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import PROMISED_GAP, Problem, fit_quietly, make_data, stacked
from scipy.special import softmax
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV, SeparationWarning, logistic_path

pytestmark = pytest.mark.filterwarnings("error")


def soft_data(n_rows=120, n_columns=4, n_classes=3, seed=0, density=None):
    """Some rows are certain, and some rule a class out."""
    (X, labels), rng = make_data(n_rows, n_columns, n_classes, seed, density), np.random.default_rng(seed)
    shares = rng.random((n_rows, n_classes)) * (rng.random((n_rows, n_classes)) < 0.6)
    shares[np.arange(n_rows), labels] += 1
    return X, shares / shares.sum(axis=1, keepdims=True)


def repeated(X, shares, weights=None, offset=None):
    """The arguments of a fit with a row for each row and class."""
    rows, labels = np.indices(shares.shape).reshape(2, -1)
    weights = shares.ravel() * (1 if weights is None else weights[rows])
    return X[rows], labels, weights, None if offset is None else offset[rows]


def assert_optimal(X, shares, weights=None, offset=None, **options):
    model = fit_quietly(X, shares, weights, offset, labels="soft", **options)
    gap = Problem(*repeated(X, shares, weights, offset), **options).gap(stacked(model))
    assert gap <= model.gap_ + 1e-12 <= PROMISED_GAP + 1e-12
    return model


PENALTIES = [{}, {"C": np.inf}, {"l1_ratio": 1}, {"l1_ratio": 0.5, "lower_bounds": -0.1}, {"fit_intercept": False}]


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(2, 5), st.sampled_from([None, 0.5]), st.sampled_from(PENALTIES), st.booleans())
def test_the_optimum_is_that_of_repeated_rows(seed, n_classes, density, options, is_weighted):
    (X, shares), rng = soft_data(101, 4, n_classes, seed, density), np.random.default_rng(seed)
    offset = rng.normal(size=101 if n_classes == 2 else shares.shape)
    assert_optimal(X, shares, *((rng.integers(0, 3, 101), offset) if is_weighted else ()), **options)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((50_000, 6, 3, 0, None), {}),
        ((700, 40, 18, 0, None), {}),
        ((40, 300, 3, 0, None), {}),
        ((1000, 4000, 2, 0, 0.003), {}),
        ((600, 3000, 3, 0, 0.003), {}),
        ((1500, 3000, 2, 0, 0.003), {"l1_ratio": 1, "C": 5}),
        ((900, 1500, 3, 0, 0.005), {"l1_ratio": 1, "C": 3}),
    ],
)
def test_large_problems(shape, options):
    assert_optimal(*soft_data(*shape), **options)


@pytest.mark.parametrize(("n_classes", "sharpness"), [(2, 1), (2, 10), (4, 1), (4, 10)])
def test_a_linear_teacher_is_recovered(n_classes, sharpness):
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(3000, 50)), sharpness * rng.normal(size=(50, n_classes)) / 7
    model = fit_quietly(X, shares := softmax(X @ coef, axis=1), labels="soft", penalty=None, tol=1e-8)
    assert_allclose(model.predict_proba(X), shares, atol=1e-7)


@pytest.mark.parametrize("options", [{"class_weight": "balanced"}, {"class_weight": {0: 3}}, {"multi_class": "ovr"}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_options_and_scores_agree_with_repeated_rows(n_classes, options):
    X, shares = soft_data(n_classes=n_classes)
    rows, labels, weights, _ = repeated(X, shares)
    model = LogisticRegression(labels="soft", standardize=True, tol=1e-8, **options).fit(X, shares)
    expected = LogisticRegression(standardize=True, tol=1e-8, **options).fit(rows, labels, weights)
    assert_allclose(stacked(model), stacked(expected), atol=1e-7)
    assert model.score(X, shares) == pytest.approx(expected.score(rows, labels, weights))
    assert model.score(rows, labels) == expected.score(rows, labels)
    assert model.score(da.from_array(X, 50), da.from_array(shares, 50)) == pytest.approx(model.score(X, shares))


def test_every_form_of_y_gives_the_same_model():
    X, shares = soft_data(n_classes=2)
    shares = np.round(64 * shares) / 64
    expected = stacked(LogisticRegression(labels="soft").fit(X, shares[:, 1]))
    forms = shares[:, 1:], shares.tolist(), pd.DataFrame(shares), sp.coo_array(shares), shares.astype(np.float16)
    for y in (*forms, np.asfortranarray(shares), pd.Series(shares[:, 1], dtype="Float64")):
        assert_array_equal(stacked(LogisticRegression(labels="soft").fit(X, y)), expected)


def test_only_a_class_that_is_ruled_out_can_be_separated():
    X, shares = soft_data()
    X[:, 0] = np.arange(len(X)) < 20
    shares[:20] = 0.3, 0.7, 0
    with pytest.warns(SeparationWarning, match="'x0'"):
        LogisticRegression(labels="soft", penalty=None).fit(X, shares)
    shares[:20] = 0.999, 0.0005, 0.0005
    assert_optimal(X, shares, C=np.inf)


def test_a_class_without_any_share_has_probability_zero():
    X, shares = soft_data()
    model = fit_quietly(X, np.column_stack([shares, np.zeros(len(X))]), labels="soft")
    assert not model.predict_proba(X)[:, 3].any()
    assert not fit_quietly(X, np.zeros(len(X)), labels="soft").predict_proba(X)[:, 1].any()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_paths_and_cross_validation(n_classes):
    X, shares = soft_data(n_classes=n_classes)
    rows, labels, weights, _ = repeated(X, shares)
    path = logistic_path(X, shares, labels="soft", n_alphas=5, tol=1e-8)
    expected = logistic_path(rows, labels, sample_weight=weights, n_alphas=5, tol=1e-8)
    assert_allclose(path.alphas, expected.alphas)
    assert_allclose(path.deviance_explained, expected.deviance_explained, atol=1e-8)
    train, test = next(KFold(3).split(X))
    fold = LogisticRegression(alpha=3.0, labels="soft", tol=1e-8).fit(X[train], shares[train])
    for scoring in ("accuracy", "neg_log_loss"):
        model = LogisticRegressionCV(alphas=[3.0], cv=3, scoring=scoring, labels="soft", tol=1e-8).fit(X, shares)
        scorer, held = get_scorer(scoring), repeated(X[test], shares[test])
        assert model.score(X, shares) == pytest.approx(scorer(model, rows, labels, sample_weight=weights))
        assert model.scores_[0, 0, 0] == pytest.approx(scorer(fold, *held[:2], sample_weight=held[2]))
    with pytest.raises(ValueError, match="scoring must be"):
        model.set_params(scoring="f1_macro").fit(X, shares)


def test_it_survives_save_and_pickle(tmp_path):
    X, shares = soft_data()
    (model := LogisticRegression(labels="soft").fit(X, shares)).save(tmp_path / "model")
    for copy in fastlogit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (copy.labels, copy.gap_, copy.score(X, shares)) == ("soft", model.gap_, model.score(X, shares))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1.5, 0], "1.5 in row 1"),
        ([[1, 0], [0, 1], [-0.1, 1.1]], "-0.1 in row 2"),
        ([[1, 0, 0], [0.5, 0.4, 0], [1, 0, 0]], "row 1 of y sums to 0.9"),
        ([0.5, np.nan, 0], "NaN or infinity in row 1"),
        (np.ma.masked_equal([0.5, 0.2, 0], 0.2), "NaN or infinity in row 1"),
        (["a", "b", "a"], "must hold numbers"),
        ([[1], [0.5, 0.5], [1]], "not a matrix"),
        ([0.5, 0.5], "inconsistent numbers"),
        (np.zeros((3, 2, 2)), "vector or a matrix"),
        (None, "requires y"),
    ],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(labels="soft").fit(np.eye(3), y)


@pytest.mark.parametrize("labels", ["soft", "multilabel"])
def test_methods_that_need_classes_refuse(labels):
    X, y = np.eye(3), np.eye(3)
    for call in (
        lambda: LogisticRegression(labels=labels, solver="sgd").fit(X, y),
        lambda: LogisticRegression(labels=labels, solver="ftrl").fit(X, y),
        lambda: LogisticRegressionCV(labels=labels, solver="sgd").fit(X, y),
        lambda: LogisticRegression(labels=labels).partial_fit(X, y, [0, 1, 2]),
        lambda: LogisticRegression(labels=labels).fit_batches([(X, y)]),
        lambda: LogisticRegression(labels=labels).fit(da.from_array(X), y),
    ):
        with pytest.raises(ValueError, match=f"cannot be used with labels='{labels}'"):
            call()
