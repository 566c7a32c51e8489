"""Several labels, against a binary problem for each."""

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
from scipy.special import expit
from sklearn.metrics import accuracy_score, get_scorer
from sklearn.model_selection import cross_val_score
from sklearn.utils.class_weight import compute_sample_weight

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV, SeparationWarning, logistic_path

pytestmark = pytest.mark.filterwarnings("error")


def label_data(n_rows=150, n_columns=5, n_labels=7, seed=0, density=None):
    X, rng = make_data(n_rows, n_columns, seed=seed, density=density)[0], np.random.default_rng(seed)
    margins = X @ rng.normal(size=(n_columns, n_labels))
    Y = 2 * margins / margins.std() + rng.uniform(-4, 1, n_labels) + rng.logistic(size=margins.shape) > 0
    Y[0], Y[1] = True, False
    return X, Y


def assert_optimal(X, Y, weights=None, offset=None, class_weight=None, **options):
    """Each label keeps the promise by itself, and `gap_` bounds the sum."""
    model = fit_quietly(X, Y, weights, offset, labels="multilabel", class_weight=class_weight, **options)
    values, gaps = np.zeros((2, Y.shape[1]))
    for k, y in enumerate(Y.T):
        own = compute_sample_weight(class_weight, y.astype(int)) * (1 if weights is None else weights)
        problem, coef = Problem(X, y, own, None if offset is None else offset[:, k], **options), stacked(model)[:, [k]]
        values[k], gaps[k] = problem.objective(coef), problem.gap(coef)
    assert gaps.max() < PROMISED_GAP
    assert np.average(gaps, weights=values) <= model.gap_ + 1e-12 <= PROMISED_GAP + 1e-12
    return model


OPTIONS = [
    {},
    {"C": 1e4},
    {"l1_ratio": 1},
    {"upper_bounds": 0.2},
    {"fit_intercept": False},
    {"solver": "liblinear"},
    {"standardize": True},
    {"class_weight": {1: 4}},
]


@settings(max_examples=50)
@given(st.integers(0, 999), st.sampled_from([1, 2, 5, 9]), st.sampled_from(OPTIONS), *[st.booleans()] * 3)
def test_each_label_has_its_own_optimum(seed, n_labels, options, is_sparse, is_weighted, is_scaled):
    (X, Y), rng = label_data(151, 6, n_labels, seed, 0.5 if is_sparse else None), np.random.default_rng(seed)
    if is_scaled and not is_sparse:
        X = X * 10.0 ** rng.integers(-3, 5, 6) + [0, 0, 0, 0, 5, 1e4]
    weights = np.append([1, 1], rng.integers(0, 3, 149))
    assert_optimal(X, Y, *((weights, rng.normal(size=Y.shape)) if is_weighted else ()), **options)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(
    ("shape", "route"),
    [
        ((900, 30, 10, 0, None), "L-BFGS for all labels at once"),
        ((40, 150, 8, 0, None), "L-BFGS for all labels at once, the span of the rows"),
        ((1500, 5000, 18, 0, 0.002), "dual coordinate ascent"),
    ],
)
def test_labels_share_their_passes(shape, route, class_weight):
    X, Y = label_data(*shape)
    offset = np.random.default_rng(0).normal(0, 0.3, Y.shape)
    model = assert_optimal(X, Y, None, offset, class_weight)
    assert model.route_.startswith(route + ":")
    assert int(model.route_.split(": ")[1].split()[0]) < 60
    again = LogisticRegression(labels="multilabel", class_weight=class_weight, n_jobs=1).fit(X, Y, None, offset)
    assert_array_equal(again.coef_, model.coef_)


def test_more_labels_than_go_at_once_and_a_warm_start():
    X, Y = label_data(100, 3, 140)
    model = assert_optimal(X, Y)
    steps = len(model.history_["gap"])
    assert len(model.set_params(warm_start=True).fit(X, Y).history_["gap"]) < steps / 3


@pytest.mark.parametrize("n_labels", [1, 2, 7])
def test_predictions_have_a_column_for_each_label(n_labels, tmp_path):
    X, Y = label_data(n_labels=n_labels)
    (fitted := LogisticRegression(labels="multilabel").fit(X, Y)).save(tmp_path / "model")
    margins = X @ fitted.coef_.T + fitted.intercept_
    for model in fitted, fastlogit.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted)):
        assert_array_equal(model.classes_, range(n_labels))
        for rows, given_X in (slice(None), X), (slice(1), X[:1]), (slice(None), da.from_array(X, (40, -1))):
            assert_allclose(model.decision_function(given_X), margins[rows], strict=True)
            assert_allclose(model.predict_proba(given_X), expit(margins[rows]), strict=True)
            assert_allclose(model.predict_log_proba(given_X), np.log(expit(margins[rows])))
            assert_array_equal(model.predict(given_X), (margins[rows] > 0).astype(int), strict=True)
        assert model.score(X, sp.csr_array(Y)) == accuracy_score(Y, margins > 0)
    assert_allclose(fitted.predict_proba(X, offset=Y * 1.0), expit(margins + Y))
    with pytest.raises(ValueError, match="cannot go on learning"):
        fitted.set_params(labels="class").partial_fit(X, np.zeros(len(X), int))
    assert fitted.fit(X, Y[:, 0]).predict(X).shape == (len(X),)


def test_every_form_of_y_gives_the_same_model():
    X, Y = label_data()
    expected = LogisticRegression(labels="multilabel").fit(X, Y).coef_
    explicit = sp.csr_array(Y + 1.0)
    explicit.data -= 1
    for y in (
        Y.tolist(),
        np.asfortranarray(Y, np.float32),
        pd.DataFrame(Y),
        sp.csc_matrix(Y),
        explicit,
        Y.astype(object),
    ):
        assert_array_equal(LogisticRegression(labels="multilabel").fit(X, y).coef_, expected)


def test_a_label_that_never_varies_is_predicted_so():
    X, Y = label_data()
    Y[:, 1], Y[:, 4] = False, True
    model = fit_quietly(X, Y, labels="multilabel", class_weight="balanced")
    assert_array_equal(model.predict_proba(X)[:, [1, 4]], Y[:, [1, 4]])
    assert model.gap_ < PROMISED_GAP
    assert not fit_quietly(X, Y[:, [1, 1]], labels="multilabel").predict(X).any()


def test_a_separated_label_warns():
    X, Y = label_data()
    Y[:, 2] = X[:, 3] > 0
    with pytest.warns(SeparationWarning, match="'x3'"):
        assert not LogisticRegression(labels="multilabel", penalty=None).fit(X, Y).converged_


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "f1_micro", "average_precision"])
def test_cross_validation_scores_as_a_loop_would(scoring):
    X, Y = label_data(n_labels=3)
    model = LogisticRegressionCV(alphas=[0.1, 30], cv=3, scoring=scoring, labels="multilabel", tol=1e-8).fit(X, Y)

    def mean_loss(fitted, X, Y):
        return np.log(abs(1 - Y - fitted.predict_proba(X))).mean()

    scorer = mean_loss if scoring == "neg_log_loss" else get_scorer(scoring)
    for scores, alpha in zip(model.scores_[:, 0].T, model.alphas_, strict=True):
        single = LogisticRegression(alpha=alpha, labels="multilabel", tol=1e-8)
        assert_allclose(scores, cross_val_score(single, X, Y, cv=3, scoring=scorer))
    assert model.score(X, Y) == pytest.approx(scorer(model, X, Y))
    assert model.set_params(refit=False).fit(X, Y).predict(X).shape == Y.shape


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, 0], "a column for each label"),
        ([[0, 1], [1, 2], [0, 0]], "2 in row 1, column 1"),
        (sp.csr_array([[0, 1], [0, 0], [0.5, 0]]), "0.5 in row 2, column 0"),
        ([[0, 1], [np.nan, 1], [0, 0]], "nan in row 1, column 0"),
        ([["a"], ["b"], ["a"]], "must hold numbers"),
        (np.zeros((3, 0)), "at least one column"),
        (sp.csr_array((3, 10**6)), "the limits are"),
    ],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(labels="multilabel").fit(np.eye(3), y)


def test_a_path_refuses():
    with pytest.raises(ValueError, match="'labels' parameter of logistic_path"):
        logistic_path(*label_data(), labels="multilabel")
