"""The duality gap, on data where an estimate of the gap misleads or Newton's steps are cut short."""

import mpmath
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from oracle import PROMISED_GAP, Problem, draw_labels, fit_optimally, fit_quietly, make_data, stacked
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression, SeparationWarning


def with_missing_code(seed, code):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 10))
    y = (X + rng.gumbel(size=X.shape)).argmax(axis=1)
    X[rng.random(200) < 0.02, 0] = code
    return X, y


def test_a_code_for_missing_does_not_end_the_fit_on_its_plateau():
    X, y = with_missing_code(17, 2**31 - 1)
    coef = stacked(fit_quietly(X, y))
    with mpmath.workdps(40):
        margins = (mpmath.matrix(np.c_[X, np.ones(200)].tolist()) * mpmath.matrix(coef.tolist())).tolist()
        loss = sum(mpmath.log(sum(map(mpmath.exp, row))) - row[label] for row, label in zip(margins, y, strict=True))
    assert float(loss) + np.sum(coef[:-1] ** 2) / 2 == pytest.approx(335.96659, rel=1e-6)  # the plateau is at 341.92


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("seed", range(4))
def test_a_code_for_missing_among_many_classes(seed, l1_ratio):
    fit_optimally(*with_missing_code(seed, 9_999_999), l1_ratio=l1_ratio)


def test_repeated_rows_with_random_classes_under_a_weak_ridge():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 900))[rng.integers(90, size=140)]
    assert fit_optimally(X, rng.integers(11, size=140), C=1e6).n_iter_ < 20


@pytest.mark.parametrize("C", [1, 1e6])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_uncentred_columns_without_an_intercept(C, n_classes):
    X, y = make_data(300, 20, n_classes)
    fit_optimally(X + np.geomspace(1, 1e7, 20), y, C=C, fit_intercept=False)


@pytest.mark.parametrize("options", [{"l1_ratio": 1}, {"lower_bounds": 0}], ids=str)
def test_softening_finishes_a_fit_whose_steps_are_cut_short(options):
    X, y = make_data(1000, 300, 3, density=0.01, signal=5)
    X.data = np.exp(2 * X.data)
    model = fit_optimally(X, y, C=1e8, **options)
    assert (model.coef_ == 0).sum() > 200


def test_separation_blames_only_the_column_that_is_needed():
    X = make_data(200, 3)[0]
    with pytest.warns(SeparationWarning, match=r"\('x0'\) predict every row"):
        assert np.isnan(LogisticRegression(C=np.inf).fit(X, X[:, 0] > 0).gap_)
    y = np.where(X[:, 2] > 1, 2, X[:, 0] > 0)
    with pytest.warns(SeparationWarning, match=r"\('x0'\)"):
        LogisticRegression(C=np.inf).fit(X, y, sample_weight=y != 2)


@pytest.mark.parametrize("seed", range(3))
def test_separation_among_collinear_levels_leaves_moderate_coefficients(seed):
    rng = np.random.default_rng(seed)
    levels = [np.eye(count)[rng.integers(count, size=20_000)] for count in (3, 5, 8)]
    X = sp.csr_array(np.hstack([rng.normal(size=(20_000, 3)) * [1e-3, 1, 1e3], *levels]))
    y = (rng.random(20_000) < 0.002) & (levels[2][:, 0] == 0)
    with pytest.warns(SeparationWarning, match="some rows"):
        assert np.abs(LogisticRegression(C=np.inf).fit(X, y).coef_).max() < 1e10


@pytest.mark.parametrize(
    "options", [{}, {"fit_intercept": False}, {"l1_ratio": 1}, {"l1_ratio": 0.5, "lower_bounds": -9}]
)
@pytest.mark.parametrize("seed", range(2))
def test_a_duration_is_found_between_two_timestamps(seed, options):
    """The timestamps' coefficients all but cancel, so their difference bears the penalty of both."""
    rng = np.random.default_rng(seed)
    start, wait, other = 1.7e9 + rng.integers(10**7, size=2000), rng.integers(4, size=2000), rng.normal(size=2000)
    y = wait / 2 + other > rng.logistic(0.75, size=2000)
    model = fit_quietly(np.c_[start, start + wait, other], y, **options)
    apart = fit_optimally(np.c_[start, wait, other], y, penalty_factor=[1, 2, 1], **options)
    assert model.converged_
    assert model.coef_[0, 1:] == pytest.approx(apart.coef_[0, 1:], rel=3e-3)


@pytest.mark.parametrize("n_rows", [300, 60_000])
def test_a_model_that_predictions_would_round_away_is_not_called_converged(n_rows):
    rng = np.random.default_rng(0)
    start, wait = 1.7e15 + rng.integers(1000, size=n_rows), rng.integers(-3, 4, n_rows)
    with pytest.warns(ConvergenceWarning, match="rounding error"):
        assert not LogisticRegression().fit(np.c_[start, start + wait], wait > rng.logistic(size=n_rows)).converged_


def test_a_sparse_lasso_of_correlated_columns_is_proven():
    rng = np.random.default_rng(0)
    words = sp.random_array((4000, 300), density=0.03, format="csr", random_state=rng)
    X = words @ sp.random_array((300, 4000), density=0.01, format="csr", random_state=rng)
    fit_optimally(X, draw_labels(X, 2, rng, signal=3), l1_ratio=1)


def test_sweeps_do_not_diverge_when_many_positive_columns_enter_at_once():
    rng = np.random.default_rng(0)
    X = sp.random_array((4000, 2000), density=0.012, format="csr", random_state=rng)
    assert "coordinate descent" in fit_optimally(X, draw_labels(X, 8, rng, signal=2), l1_ratio=1).route_


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_an_unfinished_fit_claims_no_more_than_is_true(l1_ratio):
    X, y = make_data(3000, 60, 3, signal=10)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LogisticRegression(l1_ratio=l1_ratio, max_iter=1).fit(X, y)
    assert not model.gap_ < Problem(X, y, l1_ratio=l1_ratio).shortfall(stacked(model))


COLUMNS = {
    "timestamp": lambda x, rng: 1.8e9 + 3600 * np.arange(len(x)),
    "price": lambda x, rng: np.exp(6 + 2 * x).round(),
    "rare flag": lambda x, rng: np.arange(len(x)) % 97 == 5,
    "code": lambda x, rng: np.where(rng.random(len(x)) < 0.02, 9_999_999, x),
    "constant": lambda x, rng: 0 * x + 7,
    "twin": lambda x, rng: x,
}


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, n_columns, density = draw(st.sampled_from([(60, 5, 1), (50, 120, 1), (3000, 25, 1), (300, 200, 0.03)]))
    X = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < density)
    y = draw_labels(X, draw(st.sampled_from([2, 2, 4])), rng, signal=draw(st.sampled_from([0, 2, 30])))
    for j, kind in enumerate(draw(st.lists(st.sampled_from(list(COLUMNS)), max_size=3))):
        X[:, j] = COLUMNS[kind](X[:, -1], rng)
    options = {"C": 10.0 ** draw(st.integers(-3, 5)), "l1_ratio": draw(st.sampled_from([0, 0, 0.5, 1]))}
    options |= draw(st.sampled_from([{}, {}, {"lower_bounds": 0}, {"sample_weight": rng.lognormal(0, 2, n_rows)}]))
    return X if density == 1 else sp.csr_array(X), y, options


@settings(max_examples=80, phases=[Phase.generate])
@given(tables())
def test_the_gap_of_a_drawn_table_is_small_and_true(table):
    X, y, options = table
    model = fit_quietly(X, y, **options)
    problem = Problem(X, y, **options)
    assert problem.shortfall(stacked(model)) - 1e-9 <= model.gap_ <= PROMISED_GAP
    assert problem.gap(stacked(model)) <= PROMISED_GAP
