import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import fit_optimally, fit_quietly, make_data, stacked
from scipy.special import logit
from sklearn.datasets import load_breast_cancer

from fastlogit import LogisticRegression, SeparationWarning

any_classes = pytest.mark.parametrize("n_classes", [2, 3])


@pytest.mark.parametrize(
    "spellings",
    [
        [{"C": 0.25}, {"alpha": 4}, {"penalty": "l2", "C": 0.25, "dual": True}, {"solver": "saga", "alpha": 4}],
        [{"C": np.inf}, {"alpha": 0}, {"penalty": None}, {"penalty": "none"}, {"alpha": 0, "l1_ratio": 1}],
        [{"l1_ratio": 1}, {"penalty": "l1"}, {"penalty": "elasticnet", "l1_ratio": 1}],
    ],
)
def test_spellings_of_one_penalty(spellings):
    first, *others = (stacked(fit_quietly(*make_data(), **parameters)) for parameters in spellings)
    for other in others:
        assert_array_equal(other, first)


def test_C_and_alpha_together_are_refused():
    with pytest.raises(ValueError, match="not both"):
        LogisticRegression(C=1, alpha=1).fit(*make_data())


@pytest.mark.parametrize("alpha", [1, 9, 10.5])
def test_the_lasso_of_indicators_has_a_closed_form(alpha):
    # Each group's expected count moves toward one half by alpha, and stops there.
    positives = np.array([30, 5, 21])
    X, y = np.tile(np.eye(3), (2, 1)), np.repeat([1, 0], 3)
    model = fit_quietly(X, y, np.r_[positives, 40 - positives], alpha=alpha, l1_ratio=1, fit_intercept=False)
    assert_allclose(model.coef_[0], logit((positives - np.clip(positives - 20, -alpha, alpha)) / 40), atol=1e-6)


@any_classes
@pytest.mark.parametrize("l1_ratio", [0.3, 1])
def test_the_first_column_enters_at_the_largest_gradient(n_classes, l1_ratio):
    X, y = make_data(200, 150, n_classes)
    targets = np.eye(n_classes)[y]
    pulls = np.abs(X.T @ (targets - targets.mean(axis=0))).max(axis=1) / l1_ratio
    assert not fit_quietly(X, y, alpha=1.001 * pulls.max(), l1_ratio=l1_ratio).coef_.any()
    entered = fit_quietly(X, y, alpha=0.99 * pulls.max(), l1_ratio=l1_ratio).coef_.any(axis=0)
    assert np.flatnonzero(entered).tolist() == [pulls.argmax()]


@any_classes
def test_zeros_are_exact_and_sparsify_keeps_the_predictions(n_classes):
    X, y = make_data(100, 300, n_classes)
    model = fit_optimally(X, y, l1_ratio=1, C=0.2)
    coef, chances = model.coef_.copy(), model.predict_proba(X)
    assert 0 < np.count_nonzero(coef) < 100
    assert np.abs(coef[coef != 0]).min() > 1e-6
    assert model.sparsify().coef_.nnz == np.count_nonzero(coef)
    assert_allclose(model.predict_proba(X), chances)
    assert_allclose(model.predict_proba(sp.csr_array(X[:1])), chances[:1])
    assert_array_equal(model.densify().coef_, coef, strict=True)


@pytest.mark.parametrize("C", [1e-3, 1, 1e3, 1e6])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_unscaled_breast_cancer(C, l1_ratio):
    fit_optimally(*load_breast_cancer(return_X_y=True), C=C, l1_ratio=l1_ratio)


@any_classes
@pytest.mark.parametrize("C", [1e6, 1e10, 1e30])
def test_a_weak_lasso_on_separable_centred_data(n_classes, C):
    X = make_data(100, 4)[0]
    X -= X.mean(axis=0)
    y = X[:, :n_classes].argmax(axis=1)
    assert fit_optimally(X, y, l1_ratio=1, C=C).score(X, y) == 1


@any_classes
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_factor_of_zero_leaves_a_column_free(n_classes, l1_ratio):
    X, y = make_data(n_classes=n_classes)
    model = fit_quietly(X, y, alpha=1e12, l1_ratio=l1_ratio, penalty_factor=[0, 1, 0, 1, 1], tol=1e-7)
    assert_allclose(model.coef_[:, [0, 2]], fit_quietly(X[:, [0, 2]], y, C=np.inf, tol=1e-7).coef_, atol=1e-5)
    assert_allclose(model.coef_[:, [1, 3, 4]], 0, atol=1e-9)


def test_equal_bounds_act_as_an_offset():
    X, y = make_data()
    model = fit_quietly(X, y, lower_bounds={"x0": 0.7}, upper_bounds={"x0": 0.7}, tol=1e-7)
    assert model.coef_[0, 0] == 0.7
    assert_allclose(stacked(model)[1:], stacked(fit_quietly(X[:, 1:], y, offset=0.7 * X[:, 0], tol=1e-7)), atol=1e-6)


@any_classes
@pytest.mark.parametrize("C", [1, np.inf])
def test_bounds_are_met_exactly(n_classes, C):
    coef = fit_optimally(*make_data(400, 8, n_classes), C=C, lower_bounds=0, upper_bounds=0.3).coef_
    assert (coef.min(), coef.max()) == (0, 0.3)


def test_bounds_keep_separable_data_finite():
    assert fit_quietly([[-1], [1]], [0, 1], penalty=None, upper_bounds=5).coef_ == 5


def test_crossed_bounds_are_refused():
    with pytest.raises(ValueError, match="'x2'"):
        LogisticRegression(lower_bounds=[0, 0, 2, 0, 0], upper_bounds=1).fit(*make_data())


@any_classes
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_standardize_equals_scaling_by_hand(n_classes, store, l1_ratio):
    X, y = make_data(n_classes=n_classes)
    X = X * [1e-6, 1, 1e6, 1e3, 1] + [0, 50, 0, 1.7e9, 0]
    standard, parameters = (X - X.mean(axis=0)) / X.std(axis=0), {"C": 0.05, "l1_ratio": l1_ratio, "tol": 1e-8}
    model, by_hand = fit_quietly(store(X), y, standardize=True, **parameters), fit_quietly(standard, y, **parameters)
    assert_allclose(model.coef_ * X.std(axis=0), by_hand.coef_, atol=1e-6)
    assert_allclose(model.predict_proba(X), by_hand.predict_proba(standard), atol=1e-6)


def test_standardize_does_not_densify():
    X, y = make_data(5000, 20_000, density=5e-4)
    tracemalloc.start()
    try:
        fit_quietly(X, y, standardize=True, C=1e-3)
        assert tracemalloc.get_traced_memory()[1] < 8 * 5000 * 20_000 / 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("n_rows", [100, 3000])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_free_column_that_separates_is_named(n_rows, l1_ratio):
    X, _ = make_data(n_rows)
    with pytest.warns(SeparationWarning, match="'x0'"):
        model = LogisticRegression(penalty_factor=[0, 1, 1, 1, 1], l1_ratio=l1_ratio).fit(X, X[:, 0] > 0)
    assert model.score(X, X[:, 0] > 0) == 1
    assert not model.converged_
