"""A default fit is at the optimum or says that it is not, and on data that people really have, it is."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import PROMISED_GAP, Problem, draw_labels, fit_optimally, fit_quietly, make_data, stacked
from routes import work_of
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression

# Rows, columns and classes: exact Hessians, sampled Hessians, many columns, and several classes.
SHAPES = [(200, 6, 2), (12_000, 12, 2), (500, 100, 2), (400, 8, 4)]
any_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def rare_labels(X, y, rng):
    return X, np.where(np.arange(len(y)) < 4 * (y.max() + 1), y, 0)


def one_hot(X, y, rng):
    levels = np.minimum(rng.geometric(4 / (X.shape[1] + 4), len(X)), X.shape[1]) - 1
    X = np.column_stack([X[:, 0], np.eye(X.shape[1])[levels]])
    return sp.csr_array(X), draw_labels(X, y.max() + 1, rng, signal=5)


HARDSHIPS = {
    "unscaled": lambda X, y, rng: (X * 10 ** rng.uniform(-6, 6, X.shape[1]), y),
    "far from zero": lambda X, y, rng: (X + 10 ** rng.uniform(0, 8, X.shape[1]), y),
    "collinear": lambda X, y, rng: (X[:, :1] + 1e-4 * X, y),
    "low rank": lambda X, y, rng: (X[:, :2] @ rng.normal(size=(2, X.shape[1])), y),
    "cauchy": lambda X, y, rng: (X / np.abs(rng.normal(size=X.shape)), y),
    "lognormal": lambda X, y, rng: (np.exp(3 * X), y),
    "rare labels": rare_labels,
    "sorted": lambda X, y, rng: (X[np.argsort(y)], np.sort(y)),
    "nearly separable": lambda X, y, rng: (X, draw_labels(X, y.max() + 1, rng, signal=50)),
    "rare levels": one_hot,
    "wild weights": lambda X, y, rng: (X, y, np.exp(4 * rng.normal(size=len(y)))),
    "wild offset": lambda X, y, rng: (X, y, None, 30 * rng.normal(size=(len(y), 1 if y.max() == 1 else y.max() + 1))),
}


@any_shape
@pytest.mark.parametrize("name", HARDSHIPS)
@pytest.mark.parametrize(("C", "l1_ratio"), [(1e-4, 0), (1, 0), (1e4, 0), (1e10, 0), (1, 1), (1e4, 0.5)])
def test_ordinary_hardships(shape, name, C, l1_ratio):
    fit_optimally(*HARDSHIPS[name](*make_data(*shape), np.random.default_rng(1)), C=C, l1_ratio=l1_ratio)


def test_almost_no_ridge_on_heavy_tailed_words_that_repeat_with_other_labels():
    rng, chances = np.random.default_rng(1), 1 / np.arange(1, 1201)
    places = np.arange(9000) // 15, rng.choice(1200, 9000, p=chances / chances.sum())
    X = sp.csr_array((rng.lognormal(0, 2, 9000), places), (600, 1200))[rng.integers(600, size=600)]
    assert "the rows of most curvature" in fit_optimally(X, rng.integers(2, size=600), C=1e6).route_


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_float32_costs_few_passes_beside_a_long_tail_that_has_lost_its_curvature(l1_ratio):
    X, rng, n_passes = make_data(3000, 60)[0], np.random.default_rng(0), []
    for _ in range(8):  # the count for one draw varies with rounding error
        money = rng.lognormal(7, 3, 3000) * (rng.random(3000) < 0.2)
        y = (X[:, :5].sum(axis=1) + money > 0).astype(int)
        model = fit_optimally(np.column_stack([X, money]), y, C=100, l1_ratio=l1_ratio)
        n_passes.append(work_of(model)["pass"])
    assert np.mean(n_passes) < 140


@pytest.mark.parametrize(("l1_ratio", "lower"), [(0.1, None), (0.95, None), (1, None), (0, -50), (0.5, -50)])
def test_in_each_step_even_the_weakest_penalty_chooses_what_all_classes_share(l1_ratio, lower):
    model = LogisticRegression(C=1e13, l1_ratio=l1_ratio, lower_bounds=lower, max_iter=2)
    with pytest.warns(ConvergenceWarning):
        coef = model.fit(*make_data(500, 6, 4)).coef_
    pull = l1_ratio * np.sign(coef).sum(axis=0) + (1 - l1_ratio) * coef.sum(axis=0)
    assert (abs(pull) <= l1_ratio * (coef == 0).sum(axis=0) + 1e-9).all()


@any_shape
@pytest.mark.parametrize("value", [-999_999, 1e9, 1e15])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_few_huge_outliers(shape, value, l1_ratio):
    for seed in range(2):
        (X, y), objectives = make_data(*shape, seed=seed), []
        # Where classes tie on an outlier, the oracle's float64 finds no dual point. But the least value hardly depends
        # on the outlier's size, and a plateau lies far above it.
        for size, fit in (np.sign(value) * 1e4, fit_optimally), (value, fit_quietly if y.max() > 1 else fit_optimally):
            X[[10, 11, 12], [0, 1, 2]] = size
            problem, coef = Problem(X, y, l1_ratio=l1_ratio), stacked(fit(X, y, l1_ratio=l1_ratio))
            objectives.append(problem.objective(coef))
        assert problem.shortfall(coef) < PROMISED_GAP
        assert objectives[1] == pytest.approx(objectives[0], rel=5e-4)


@any_shape
@pytest.mark.parametrize("factor", [1e-100, 1e-12, 1e12, 1e100])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_scaling_all_weights_with_the_penalty_changes_nothing(shape, factor, l1_ratio):
    X, y = make_data(*shape)
    model = fit_quietly(X, y, np.full(len(y), factor), alpha=factor, l1_ratio=l1_ratio)
    assert Problem(X, y, l1_ratio=l1_ratio).gap(stacked(model)) < PROMISED_GAP


@any_shape
@pytest.mark.parametrize("alpha", [1e-300, 1e30, 1e300])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_extreme_strengths(shape, alpha, l1_ratio):
    fit_optimally(*make_data(*shape, signal=0.5), C=1 / alpha, l1_ratio=l1_ratio)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_one_vast_entry_separates_at_no_cost(store, l1_ratio):
    X = store(np.array([[0], [1e100]]))
    assert_allclose(fit_quietly(X, [0, 1], l1_ratio=l1_ratio).predict_proba(X), np.eye(2), atol=1e-12)


@pytest.mark.parametrize("shape", [(50, 3, 2), (20_000, 12, 2), (100, 3, 3)], ids=str)
@pytest.mark.parametrize("scale", [1e-320, 1e-200, 1e-155, 1e-90, 1e100, 1e140, 1e160, 1e300])
@pytest.mark.parametrize("parameters", [{"C": np.inf}, {"standardize": True}, {}], ids=str)
def test_extreme_units_give_the_right_answer_or_name_the_column(shape, scale, parameters):
    X, y = make_data(*shape)
    scales = np.ones(shape[1])
    scales[1] = scale
    factors = {} if parameters else {"penalty_factor": np.clip(scales, 1e-100, 1e100) ** -2}
    expected = fit_quietly(X, y, **parameters, **factors).predict_proba(X)
    try:
        model = fit_quietly(X * scales, y, **parameters)
    except ValueError as error:
        assert "column 1" in str(error)  # noqa: PT017
        assert not 1e-100 < scale < 1e141
    else:
        assert_allclose(model.predict_proba(X * scales), expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(20, 40, 2), (300, 20, 2), (60, 10, 3)], ids=str)
@pytest.mark.parametrize("C", [1, 1e10])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_where_rounding_error_may_win_the_fit_is_right_or_warns(shape, C, l1_ratio):
    X, y = make_data(*shape)
    X, parameters = X + np.geomspace(1, 1e7, shape[1]), {"C": C, "l1_ratio": l1_ratio, "fit_intercept": False}
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = LogisticRegression(**parameters).fit(X, y)
    assert [warning.category for warning in caught] == [ConvergenceWarning] * (not model.converged_)
    assert not model.converged_ or Problem(X, y, **parameters).gap(stacked(model)) < PROMISED_GAP
