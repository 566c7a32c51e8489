"""Dense dummies are fitted from a sparse copy, which must change nothing but the time."""

import numpy as np
import pytest
from oracle import PROMISED_GAP, Problem, draw_labels, fit_optimally
from routes import one_hot

from fastlogit import LogisticRegression, LogisticRegressionCV, SeparationWarning, logistic_path
from fastlogit._designs import sparsity
from fastlogit._designs.storage import DenseStorage


def dummies(is_standardised=False, n_classes=2):
    X = one_hot(2500, (7, 110, 12))[0].toarray()
    y = draw_labels(X[:, 1:], n_classes, np.random.default_rng(1))
    return (X - X.mean(axis=0)) / X.std(axis=0) if is_standardised else X, y


@pytest.mark.parametrize("is_standardised", [False, True])
@pytest.mark.parametrize(
    "hold", [np.asarray, np.asfortranarray, np.float32, lambda X: np.hstack([X, X])[:, : X.shape[1]]]
)
def test_the_copy_is_of_the_same_matrix(hold, is_standardised):
    X = hold(dummies(is_standardised)[0])
    copy, shift = sparsity.sparse_form(DenseStorage(X), may_shift=True)
    assert copy.csr.nnz == 4 * len(X)
    assert (shift is not None) == is_standardised
    assert np.array_equal(copy.csr.toarray(), X - (shift if is_standardised else 0))


def test_there_is_no_copy_where_the_sample_misleads_or_a_shift_would_do_harm():
    X = dummies()[0]
    assert sparsity.sparse_form(DenseStorage(X - 1), may_shift=False) is None
    assert sparsity.sparse_form(DenseStorage(np.where(X == 0, -99999, X)), may_shift=True) is None
    is_sampled = np.isin(np.arange(len(X)), np.linspace(0, len(X) - 1, sparsity.N_SAMPLED, dtype=int))
    assert sparsity.sparse_form(DenseStorage(X + ~is_sampled[:, None]), may_shift=True) is None


@pytest.mark.parametrize(
    ("n_classes", "parameters"), [(2, {}), (3, {"l1_ratio": 1}), (2, {"fit_intercept": False, "standardize": True})]
)
def test_fits_are_optimal_beside_a_column_that_is_shifted_again(n_classes, parameters):
    X, y = dummies(parameters.get("fit_intercept", True), n_classes)
    X[:, 0] += 1e7 * parameters.get("fit_intercept", True)
    fit_optimally(X, y, np.random.default_rng(2).integers(3, size=len(y)), **parameters)


def test_paths_and_folds_are_those_of_the_dense_matrix(monkeypatch):
    X, y = dummies(is_standardised=True)
    path = logistic_path(X, y, alphas=np.geomspace(30, 3, 12))
    for alpha, coef, intercept in zip(path.alphas[::5], path.coefs[::5], path.intercepts[::5], strict=True):
        assert Problem(X, y, C=1 / alpha, l1_ratio=1).shortfall(np.vstack([coef.T, intercept])) <= PROMISED_GAP

    found = LogisticRegressionCV().fit(X, y).predict_proba(X)
    monkeypatch.setattr(sparsity, "MOST_DENSITY", 0)
    assert found == pytest.approx(LogisticRegressionCV().fit(X, y).predict_proba(X), abs=0.01)


def test_faults_keep_their_row_and_column():
    X, y = dummies(is_standardised=True)
    y[X[:, 20] > 0] = 1
    with pytest.warns(SeparationWarning, match="'x20'"):
        LogisticRegression(penalty_factor=np.arange(X.shape[1]) != 20).fit(X, y)
    X[700, 31] = np.nan
    with pytest.raises(ValueError, match="NaN in row 700, column 31"):
        LogisticRegression().fit(np.asfortranarray(X), y)
