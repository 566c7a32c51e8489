import numpy as np
import pytest
import scipy.sparse as sp
from layouts import LAYOUTS
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem, fit_quietly, make_data, stacked
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression, SeparationWarning

any_classes = pytest.mark.parametrize("n_classes", [2, 3])


def run_epochs(n_epochs, X, y, sample_weight=None, offset=None, **parameters):
    parameters = {"solver": "sgd", "tol": 0, "max_iter": n_epochs, "random_state": 0} | parameters
    return LogisticRegression(**parameters).fit(X, y, sample_weight, offset)


@any_classes
@pytest.mark.parametrize("layout", ["C", "F32", "csr", "csr_wide_indices"])
@pytest.mark.parametrize("batch_size", [1, 7, 128, None])
def test_sgd_approaches_the_optimum(n_classes, layout, batch_size):
    X, y = make_data(2003, 11, n_classes, density=0.4)
    X = LAYOUTS[layout](X.toarray())
    model = run_epochs(40, X, y, batch_size=batch_size)
    assert Problem(X, y).gap(stacked(model)) < 1e-3
    assert (model.solver_, model.n_iter_[0], len(model.history_["objective"])) == ("sgd", 40, 40)
    assert_allclose(model.history_["objective"][-1], Problem(X, y).objective(stacked(model)), rtol=1e-10)


OPTIONS = {
    "strong ridge": {"C": 1e-3},
    "no penalty": {"C": np.inf},
    "lasso": {"l1_ratio": 1, "C": 0.02},
    "elastic net": {"l1_ratio": 0.5, "C": 0.02},
    "bounds": {"lower_bounds": 0, "upper_bounds": 0.4},
    "factors": {"C": 0.01, "penalty_factor": np.arange(10) % 3},
    "standardize": {"C": 0.01, "standardize": True},
    "no intercept": {"fit_intercept": False},
    "weights": {"sample_weight": np.arange(2000) % 4 * 100},
}


@pytest.mark.parametrize(
    ("n_classes", "store", "batch_size"), [(2, sp.csr_array, 1), (3, sp.csr_array.toarray, 1), (3, sp.csr_array, None)]
)
@pytest.mark.parametrize("name", [*OPTIONS, "offset"])
def test_every_option_works_with_sgd(n_classes, store, batch_size, name):
    X, y = make_data(2000, 10, n_classes, density=0.3)
    offset = np.random.default_rng(0).normal(size=(2000, 1 if n_classes == 2 else 3))
    options = OPTIONS.get(name, {"offset": offset})
    model = run_epochs(60, store(X), y, batch_size=batch_size, **options)
    assert Problem(X, y, **options).gap(stacked(model)) < 1e-3


@pytest.mark.parametrize("store", [sp.csr_array.toarray, sp.csr_array])
@pytest.mark.parametrize("batch_size", [1, 16, None])
def test_the_lasso_gives_exact_zeros(store, batch_size):
    X, y = make_data(2000, 30, density=0.3)
    zeros = fit_quietly(X, y, l1_ratio=1, C=0.02).coef_ == 0
    assert np.mean(run_epochs(60, store(X), y, l1_ratio=1, C=0.02, batch_size=batch_size).coef_[zeros] == 0) > 0.7


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("batch_size", [1, 32, None])
def test_unscaled_columns(store, batch_size):
    X, y = make_data(2000)
    X = X * [1e-70, 1, 1e70, 1e5, 1] + [0, 100, 0, 1.7e9, 0]
    model = run_epochs(40, store(X), y, C=np.inf, batch_size=batch_size)
    assert Problem(X, y, C=np.inf).gap(stacked(model)) < 1e-3


def test_unscaled_breast_cancer_is_classified_well():
    X, y = load_breast_cancer(return_X_y=True)
    assert run_epochs(50, X, y).score(X, y) > fit_quietly(X, y).score(X, y) - 0.015


@any_classes
@pytest.mark.parametrize("batch_size", [None, 200, 10**6])
def test_a_full_batch_is_plain_gradient_descent(n_classes, batch_size):
    X, y = make_data(n_classes=n_classes)
    X1, targets = np.c_[X, np.ones(200)], y[:, None] if n_classes == 2 else np.eye(3)[y]
    coef = np.zeros((6, targets.shape[1]))
    for _ in range(7):
        chances = expit(X1 @ coef) if n_classes == 2 else softmax(X1 @ coef, axis=1)
        coef -= 0.3 / 200 * (X1.T @ (chances - targets) + 2 * coef * (np.arange(6) < 5)[:, None])
    assert_allclose(stacked(run_epochs(7, X, y, alpha=2, learning_rate=0.3, batch_size=batch_size)), coef, atol=1e-13)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_given_rate_steps_on_the_batch_mean(store, batch_size):
    # Each row has its own column, so the order does not matter.
    y = np.array([0, 1, 1, 0])
    model = run_epochs(1, store(np.eye(4)), y, C=np.inf, fit_intercept=False, learning_rate=0.2, batch_size=batch_size)
    assert_allclose(model.coef_[0], 0.2 / batch_size * (y - 0.5))


def test_the_seed_alone_decides_the_result():
    X, y = make_data()
    first, again, other = (run_epochs(3, X, y, random_state=seed).coef_ for seed in (1, np.random.RandomState(1), 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_rows_sorted_by_label():
    X, y = make_data(20_000)
    X, y = X[np.argsort(y)], np.sort(y)
    assert Problem(X, y).gap(stacked(run_epochs(5, X, y))) < 1e-3


@pytest.mark.parametrize("batch_size", [1, None])
def test_it_stops_when_the_objective_changes_by_less_than_tol(batch_size):
    X, y = make_data(2000)
    loose, tight = (fit_quietly(X, y, solver="sgd", batch_size=batch_size, tol=t, random_state=0) for t in (3e-2, 1e-4))
    assert loose.n_iter_ < tight.n_iter_ < 100
    assert abs(tight.history_["objective"][-2] / tight.history_["objective"][-1] - 1) < 1e-4


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"tol": 0.1}, {"learning_rate": 1e-9}])
def test_it_claims_convergence_only_within_a_proven_percent(batch_size, options):
    for X, y in load_breast_cancer(return_X_y=True), make_data(1000, 5, 3):
        model = LogisticRegression(solver="sgd", batch_size=batch_size, random_state=0, **options).fit(X, y)
        problem = Problem(X, y, l1_ratio=model.l1_ratio)
        gap = (
            1 - problem.objective(stacked(fit_quietly(X, y, l1_ratio=model.l1_ratio))) / model.history_["objective"][-1]
        )
        assert gap <= model.gap_ <= gap + 1e-3
        assert gap < 0.01 or not model.converged_
    assert model.converged_ == ("learning_rate" not in options)


def test_a_few_counted_epochs_on_large_data_pay_for_no_proof():
    X, y = make_data(40_000, 20)
    assert np.isnan(run_epochs(2, X, y).gap_)
    assert 0 < run_epochs(20, X, y).gap_ < 1e-3


@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize("max_iter", [0, 2])
def test_it_warns_at_max_iter(batch_size, max_iter):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = run_epochs(max_iter, *make_data(), tol=1e-12, batch_size=batch_size)
    assert (model.converged_, model.n_iter_[0]) == (False, max_iter)


@pytest.mark.parametrize("batch_size", [1, None])
def test_a_rate_that_diverges_is_an_error(batch_size):
    with pytest.raises(ValueError, match="learning_rate"):
        run_epochs(100, *make_data(), learning_rate=1e300, batch_size=batch_size)


@pytest.mark.parametrize("batch_size", [1, None])
def test_separable_data_warns(batch_size):
    with pytest.warns(SeparationWarning):
        model = run_epochs(1000, [[-2], [-1], [1], [2]], [0, 0, 1, 1], tol=1e-4, C=np.inf, batch_size=batch_size)
    assert 0 < model.coef_[0, 0] < np.inf


@pytest.mark.parametrize("batch_size", [1, None])
def test_a_warm_start_carries_on(batch_size):
    X, y = make_data(2000)
    X += X[:, :1] * 3
    model = fit_quietly(X, y, warm_start=True).set_params(solver="sgd", tol=0, max_iter=1, random_state=0)
    warm, cold = model.set_params(batch_size=batch_size).fit(X, y), run_epochs(1, X, y, batch_size=batch_size)
    assert warm.history_["objective"][0] < cold.history_["objective"][0]
