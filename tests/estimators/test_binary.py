import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem, fit_optimally, fit_quietly, make_data, stacked
from scipy.special import expit, logit
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression as Peer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastlogit import LogisticRegression, SeparationWarning

IRIS = load_iris()
VIRGINICA = IRIS.target == 2
either_storage = pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
either_size = pytest.mark.parametrize("n_rows", [300, 30_000])
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")  # the peer renames its parameters


def test_the_iris_boundary_on_petal_width():
    model = fit_quietly(IRIS.data[:, 3:], VIRGINICA, solver="liblinear", random_state=42)
    widths = np.linspace(0, 3, 1000)[:, None]
    assert_allclose(widths[model.predict_proba(widths)[:, 1] >= 0.5][0], 1.61561562, atol=1e-8)
    assert model.predict([[1.7], [1.5]]).tolist() == [1, 0]


def test_iris_with_a_huge_C_agrees_with_statsmodels():
    X = IRIS.data[:, 2:]
    truth = sm.Logit(VIRGINICA, sm.add_constant(X, prepend=False)).fit(disp=False, tol=1e-12).params
    assert_allclose(stacked(fit_quietly(X, VIRGINICA, C=1e10))[:, 0], truth, rtol=1e-5)


def test_a_two_by_two_table_has_its_log_odds_ratio():
    model = fit_quietly([[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 5, 15], penalty=None)
    assert_allclose(stacked(model)[:, 0], [np.log(9), -np.log(3)], rtol=1e-7)


@pytest.mark.parametrize("C", [1e-4, 1e-2, 1, 1e3, 1e6, 1e10])
def test_unscaled_breast_cancer(C):
    fit_optimally(*load_breast_cancer(return_X_y=True), C=C)


@pytest.mark.parametrize("scaling", [1, 10])
def test_liblinear_penalises_the_intercept(scaling):
    parameters = {"solver": "liblinear", "intercept_scaling": scaling, "C": 0.1}
    peer = Peer(tol=1e-10, **parameters).fit(IRIS.data, VIRGINICA)
    assert_allclose(stacked(fit_optimally(IRIS.data, VIRGINICA * 1, **parameters)), stacked(peer), atol=1e-5)


@either_storage
@either_size
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("scale", "shift"), [(1e7, 0), (1e-7, 0), (1e5, 1.7e9), (1, 1.7e9), (1e14, 1.7e18)])
def test_unpenalised_probabilities_ignore_a_columns_units(store, n_rows, n_classes, scale, shift):
    X, y = make_data(n_rows, 4, n_classes)
    moved = X.copy()
    moved[:, 1] = X[:, 1] * scale + shift
    expected = fit_quietly(X, y, C=np.inf, tol=1e-8).predict_proba(X)
    assert_allclose(fit_quietly(store(moved), y, C=np.inf).predict_proba(store(moved)), expected, atol=5e-4)
    assert_allclose(fit_quietly(store(moved), y, C=np.inf, tol=1e-8).predict_proba(store(moved)), expected, atol=2e-6)


@either_storage
@either_size
@pytest.mark.parametrize("n_classes", [2, 3])
def test_constant_duplicate_and_zero_columns(store, n_rows, n_classes):
    X, y = make_data(n_rows, 3, n_classes)
    padded = store(np.column_stack([X, X[:, 0], np.full(n_rows, 0.1), np.zeros(n_rows)]))
    model = fit_quietly(padded, y, C=np.inf)
    assert_allclose(model.predict_proba(padded), fit_quietly(X, y, C=np.inf).predict_proba(X), atol=5e-4)
    assert np.abs(model.coef_).max() < 10
    assert not model.coef_[:, -1].any()
    ridge = fit_optimally(padded, y).coef_
    assert_allclose(ridge[:, 0], ridge[:, 3], atol=1e-3)


@either_storage
@pytest.mark.parametrize("C", [1, np.inf])
def test_only_zeros_leave_the_base_rate(store, C):
    model = fit_quietly(store(np.zeros((10, 2))), np.arange(10) < 3, C=C)
    assert_allclose(stacked(model)[:, 0], [0, 0, logit(0.3)], atol=1e-7)


@either_storage
@pytest.mark.parametrize("shape", [(2, 5), (20, 60), (50, 900)])
def test_more_columns_than_rows(store, shape):
    X, y = make_data(*shape)
    fit_optimally(store(X), y)
    with pytest.warns(SeparationWarning):
        assert LogisticRegression(penalty=None).fit(store(X), y).score(X, y) == 1


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "parameters", [{}, {"class_weight": "balanced"}, {"class_weight": {0: 3}}, {"standardize": True}, {"l1_ratio": 1}]
)
def test_integer_weights_equal_repeated_rows(n_classes, parameters):
    X, y = make_data(n_classes=n_classes)
    counts = np.random.default_rng(0).integers(0, 3 + 2 * y)
    weighted = fit_quietly(X, y, counts, tol=1e-8, **parameters)
    repeated = fit_quietly(X.repeat(counts, axis=0), y.repeat(counts), tol=1e-8, **parameters)
    assert_allclose(stacked(weighted), stacked(repeated), atol=1e-7)


@either_storage
@either_size
@pytest.mark.parametrize("parameters", [{}, {"C": np.inf}, {"standardize": True}, {"l1_ratio": 1}])
def test_a_zero_weight_drops_the_row_however_wild(store, n_rows, parameters):
    X, y = make_data(n_rows)
    X[-1] = 1e30
    weighted = fit_quietly(store(X), y, np.arange(n_rows) < n_rows - 1, tol=1e-8, **parameters)
    assert_allclose(stacked(weighted), stacked(fit_quietly(X[:-1], y[:-1], tol=1e-8, **parameters)), atol=1e-6)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.2, 1: 3}])
def test_class_weights_agree_with_scikit_learn(class_weight):
    peer = Peer(class_weight=class_weight, solver="newton-cg", tol=1e-10).fit(IRIS.data, VIRGINICA)
    assert_allclose(stacked(fit_quietly(IRIS.data, VIRGINICA, class_weight=class_weight)), stacked(peer), atol=1e-5)


def test_ten_positives_in_a_million_rows():
    # Three groups and three coefficients: the model reproduces each group's rate.
    sizes, positives = np.array([900_000, 99_000, 1000]), np.array([3, 2, 5])
    X, y = np.eye(3)[:, 1:].repeat(sizes, axis=0), np.zeros(sizes.sum(), bool)
    for stop, count in zip(sizes.cumsum(), positives, strict=True):
        y[stop - count : stop] = True
    odds = logit(positives / sizes)
    assert_allclose(stacked(fit_quietly(X, y, C=np.inf))[:, 0], [*(odds[1:] - odds[0]), odds[0]], atol=2e-3)


def test_log_probabilities_are_exact_at_huge_margins():
    model = fit_quietly([[-1], [1]], [0, 1])
    model.coef_[:], model.intercept_[:] = 1, 0
    assert_array_equal(model.predict_log_proba([[1e4], [-1e4]]), [[-1e4, 0], [0, -1e4]])
    assert_allclose(model.predict_log_proba([[50.0]]), [[-50, -np.exp(-50)]], rtol=1e-15)
    assert_allclose(model.predict_proba(np.array([[50.0]])), [[np.exp(-50), 1]], rtol=1e-15)


def test_an_offset_agrees_with_statsmodels():
    X, y = make_data()
    offset = np.linspace(-2, 3, len(y))
    truth = sm.GLM(y, sm.add_constant(X, prepend=False), sm.families.Binomial(), offset=offset).fit(tol=1e-12)
    model = fit_quietly(X, y, offset=offset, C=np.inf)
    assert_allclose(stacked(model)[:, 0], truth.params, atol=1e-6)
    assert_allclose(model.predict_proba(X, offset)[:, 1], truth.fittedvalues, atol=1e-6)
    assert_array_equal(model.predict(X, offset), truth.fittedvalues > 0.5)
    assert_allclose(model.predict_proba(X, offset=0)[:, 1], expit(X @ model.coef_[0] + model.intercept_))


@pytest.mark.parametrize("shape", [(200,), (200, 3)])
def test_a_model_fitted_with_an_offset_needs_one(shape):
    (X, y), offset = make_data(n_classes=len(shape) + 1), np.random.default_rng(0).normal(size=shape)
    for model in [
        LogisticRegression().fit(X, y, offset=offset),
        LogisticRegression(solver="ftrl").fit(X, y, offset=offset),
        LogisticRegression().partial_fit(X, y, np.unique(y), offset=offset).partial_fit(X, y, offset=0),
    ]:
        for method in model.predict, model.predict_proba, model.predict_log_proba, model.decision_function:
            for rows in X[:1], X, sp.csr_array(X):
                with pytest.raises(ValueError, match="fitted with an offset"):
                    method(rows)
            assert_allclose(method(X, offset=0), method(X, offset=0 * offset))
        with pytest.raises(ValueError, match="fitted with an offset"):
            model.partial_fit(X, y)
        assert model.fit(X, y, offset=0).predict(X).shape == y.shape


@either_storage
@either_size
@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_data_warns_and_stays_finite(store, n_rows, n_classes):
    X = make_data(n_rows)[0]
    y = X[:, :n_classes].argmax(axis=1)
    with pytest.warns(SeparationWarning, match="every row"):
        model = LogisticRegression(penalty=None).fit(store(X), y)
    assert not model.converged_
    assert model.n_iter_[0] < 100
    assert np.isfinite(stacked(model)).all()
    assert model.score(X, y) == 1


@either_storage
@either_size
def test_a_column_that_separates_some_rows_is_named(store, n_rows):
    X, y = make_data(n_rows)
    flagged = (y == 1) & (np.arange(n_rows) < 20)
    with pytest.warns(SeparationWarning, match=r"\('x5'\) predict some rows"):
        model = LogisticRegression(penalty=None).fit(store(np.c_[X, flagged]), y)
    assert_allclose(model.coef_[:, :5], fit_quietly(X[~flagged], y[~flagged], C=np.inf).coef_, atol=1e-3)


@either_size
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("max_iter", [0, 1])
def test_too_few_iterations_warn(n_rows, l1_ratio, max_iter):
    X, y = make_data(n_rows, signal=30)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = LogisticRegression(max_iter=max_iter, l1_ratio=l1_ratio).fit(X, y)
    assert model.n_iter_[0] <= max_iter
    if model.converged_:
        assert Problem(X, y, l1_ratio=l1_ratio).gap(stacked(model)) < 1e-6
    assert [(w.category, w.filename) for w in caught] == [(ConvergenceWarning, __file__)] * (not model.converged_)


@either_size
@pytest.mark.parametrize("parameters", [{}, {"l1_ratio": 0.5}])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("tol", [0, 1e-30])
def test_a_tolerance_below_rounding_error_converges(n_rows, parameters, n_classes, tol):
    X, y = make_data(n_rows, n_classes=n_classes)
    assert Problem(X, y, **parameters).violation(stacked(fit_quietly(X, y, tol=tol, **parameters))) < 1e-8


@either_size
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_history_follows_the_objective(n_rows, l1_ratio):
    X, y = make_data(n_rows)
    model = fit_quietly(X, y, l1_ratio=l1_ratio)
    history = model.history_
    assert model.solver_ == "newton"
    assert len({len(values) for values in history.values()}) == 1
    assert (np.diff(history["objective"]) <= 1e-12 * history["objective"][0]).all()
    assert (np.diff(history["time"], prepend=0) >= 0).all()
    assert_allclose(history["objective"][-1], Problem(X, y, l1_ratio=l1_ratio).objective(stacked(model)), rtol=1e-12)


def test_only_verbose_fits_print(capsys):
    fit_quietly(*make_data())
    assert capsys.readouterr() == ("", "")
    fit_quietly(*make_data(), verbose=1)
    assert "gap" in capsys.readouterr().err


def test_in_a_pipeline_a_search_and_a_pickle():
    X, y = load_breast_cancer(return_X_y=True)
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), {"logisticregression__C": [1e-3, 1]}, cv=3).fit(X, y)
        for model in (LogisticRegression(), Peer(solver="newton-cg", tol=1e-10))
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict_proba(X), theirs.predict_proba(X), atol=1e-4)
