import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from layouts import LAYOUTS
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem, fit_optimally, fit_quietly, make_data, stacked
from scipy.special import expit, softmax
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.linear_model import LogisticRegression as Peer

from fastlogit import LogisticRegression


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_iris_has_scikit_learns_symmetric_coefficients(store, fit_intercept):
    X, y = load_iris(return_X_y=True)
    model = fit_quietly(store(X), y, fit_intercept=fit_intercept, tol=1e-7)
    peer = Peer(solver="newton-cg", tol=1e-12, fit_intercept=fit_intercept).fit(X, y)
    assert_allclose(stacked(model), stacked(peer), atol=1e-5)
    assert_allclose(model.predict_log_proba(store(X)), peer.predict_log_proba(X), atol=1e-5)
    assert_array_equal(model.predict(store(X)), peer.predict(X))


def test_an_unpenalised_fit_agrees_with_statsmodels():
    X, y = make_data(500, 4, 4)
    coef = stacked(fit_quietly(X, y, penalty=None, tol=1e-7))
    truth = sm.MNLogit(y, sm.add_constant(X, prepend=False)).fit(disp=False, tol=1e-12).params
    assert_allclose(coef[:, 1:] - coef[:, :1], truth, atol=1e-6)
    assert_allclose(coef.sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize("load", [load_iris, load_wine])
@pytest.mark.parametrize(("C", "l1_ratio"), [(1e-4, 0), (1e-4, 1), (1, 0), (1, 1), (1e4, 0.5), (1e10, 0), (1e10, 1)])
def test_unscaled_real_data(load, C, l1_ratio):
    fit_optimally(*load(return_X_y=True), C=C, l1_ratio=l1_ratio)


@pytest.mark.parametrize("parameters", [{}, {"C": 1e4}, {"l1_ratio": 1, "C": 0.05}], ids=str)
def test_digits(parameters):
    fit_optimally(*load_digits(return_X_y=True), **parameters)


@pytest.mark.parametrize("parameters", [{"multi_class": "ovr"}, {"solver": "liblinear"}], ids=str)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_one_versus_rest_is_a_binary_fit_for_each_class(parameters, l1_ratio):
    X, y = make_data(n_classes=4)
    offset = np.random.default_rng(0).normal(size=(len(y), 4))
    model = fit_quietly(X, y, offset=offset, l1_ratio=l1_ratio, **parameters)
    for k in range(4):
        problem = Problem(X, y == k, offset=offset[:, k], l1_ratio=l1_ratio, solver=model.solver)
        assert problem.gap(stacked(model)[:, [k]]) < 1e-6
    chances = expit(X @ model.coef_.T + model.intercept_)
    for n_rows in (1, 200):
        assert_allclose(model.predict_proba(X[:n_rows], 0), (chances / chances.sum(axis=1, keepdims=True))[:n_rows])
    assert model.n_iter_.shape == (4,)


@pytest.mark.parametrize("n_classes", [2, 3, 8, 9, 17, 64, 65, 130])
@pytest.mark.parametrize("layout", ["C", "C32", "F", "csr", "csr_wide_indices"])
def test_a_few_rows_predict_as_many_do(n_classes, layout):
    rng = np.random.default_rng(n_classes)
    X, model = rng.integers(-3, 4, (300, 13)) * 1.0, fit_quietly(*make_data(200, 13, n_classes), C=0.01)
    model.coef_, model.intercept_ = rng.normal(size=model.coef_.shape), rng.normal(size=model.intercept_.shape)
    margins = X @ model.coef_.T + model.intercept_
    chances = softmax(margins * [0, 1] if n_classes == 2 else margins, axis=1)
    for n_rows in (1, 2, 3, 4, 5, 8, 9, 17, 300):
        rows = LAYOUTS[layout](X[:n_rows])
        assert_allclose(model.decision_function(rows).reshape(n_rows, -1), margins[:n_rows], atol=1e-12)
        assert_allclose(model.predict_proba(rows), chances[:n_rows], rtol=1e-12)
        assert_array_equal(model.predict(rows), chances[:n_rows].argmax(axis=1))


def test_log_probabilities_are_exact_at_huge_margins():
    model = fit_quietly(np.eye(3), [0, 1, 2])
    model.coef_[:], model.intercept_[:] = np.eye(3), 0
    logs = model.predict_log_proba([[1e4, 0, -1e4], [50, 0, 0], [1e300] * 3])
    assert_allclose(logs, [[0, -1e4, -2e4], [-2 * np.exp(-50), -50, -50], [-np.log(3)] * 3], rtol=1e-15)


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("parameters", [{}, {"l1_ratio": 0.5}, {"lower_bounds": 0}], ids=str)
def test_a_class_without_weight_has_probability_zero(n_classes, parameters):
    X, y = make_data(n_classes=n_classes)
    model = fit_optimally(X, y, y != 1, **parameters)
    assert_array_equal(model.classes_, np.arange(n_classes))
    assert model.predict_proba(X)[:, 1].max() < 1e-12


def test_a_thousand_classes_need_no_full_hessian():
    rng, y = np.random.default_rng(0), np.arange(1500) % 1000
    X = rng.normal(size=(1000, 20))[y] + rng.normal(size=(1500, 20))
    tracemalloc.start()
    try:
        model = fit_quietly(X, y, C=0.1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * model.coef_.size**2 / 10
    assert Problem(X, y, C=0.1).gap(stacked(model)) < 1e-6


@pytest.mark.parametrize("parameters", [{}, {"l1_ratio": 1}, {"fit_intercept": False}, {"multi_class": "ovr"}], ids=str)
def test_a_warm_start_equals_a_cold_fit_whatever_changed(parameters):
    warm = LogisticRegression(warm_start=True, tol=1e-8, **parameters)
    # Classes, columns, and the columns' scale and shift.
    changes = [(3, 5, 1, 0), (3, 5, 1, 0), (3, 5, 1e3, 0), (3, 5, 1e-2, 0), (3, 5, 1, 20), (5, 5, 1, 0), (2, 5, 1, 0)]
    for seed, (n_classes, n_columns, scale, shift) in enumerate([*changes, (2, 7, 1, 0), (2, 7, 1e3, 0), (3, 7, 1, 0)]):
        X, y = make_data(200, n_columns, n_classes, seed)
        X = X * scale + shift
        assert_allclose(stacked(warm.fit(X, y)), stacked(fit_quietly(X, y, tol=1e-8, **parameters)), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_warm_start_is_used_and_leaves_the_old_coefficients_alone(n_classes):
    X, y = make_data(n_classes=n_classes)
    model = fit_quietly(X, y, warm_start=True)
    old, values, n_steps = model.coef_, model.coef_.copy(), len(model.history_["gap"])
    assert len(model.fit(X, y).history_["gap"]) < n_steps
    model.set_params(fit_intercept=False).fit(X, y)
    assert not model.intercept_.any()
    assert_array_equal(old, values)
