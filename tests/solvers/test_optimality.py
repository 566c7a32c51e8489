"""Any mix of options reaches the optimum of the objective that the docs state."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from layouts import LAYOUTS
from numpy.testing import assert_allclose
from oracle import Problem, draw_labels, fit_optimally, fit_quietly, make_data, stacked
from routes import ROUTES
from sklearn.linear_model import LogisticRegression as Peer


@st.composite
def mixes(draw):
    n_columns, n_classes = draw(st.integers(1, 19)), draw(st.sampled_from([2, 2, 3, 5]))
    # Free columns need enough rows not to separate the classes.
    has_free_columns = draw(st.booleans())
    n_rows = draw(st.integers(300, 330) if has_free_columns else st.integers(n_classes, 120))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    X = rng.normal(size=(n_rows, n_columns)) + draw(st.sampled_from([0, 3])) * rng.normal(size=(n_rows, 1))
    y = draw_labels(X, n_classes, rng, signal=0.5 if has_free_columns else 2)
    X = (X + draw(st.sampled_from([0, 5]))) * (rng.random(X.shape) < draw(st.sampled_from([1, 0.4])))
    X = (X * 10 ** (draw(st.sampled_from([0, 2])) * rng.uniform(-1, 1, n_columns))).astype(np.float32).astype(float)

    weights = np.r_[np.ones(n_classes), rng.integers(0, 5, n_rows - n_classes) / 2]
    bounds = np.sort(rng.choice([-np.inf, -0.2, 0, 0.1, np.inf], (2, 1 if n_classes == 2 else n_classes, n_columns)), 0)
    optional = {
        "sample_weight": weights,
        "offset": rng.normal(size=n_rows if n_classes == 2 else (n_rows, n_classes)),
        "fit_intercept": False,
        "standardize": True,
        "penalty_factor": rng.choice([0 if has_free_columns else 0.1, 1, 3], n_columns),
        "lower_bounds": np.minimum(bounds[0], 0.1),
        "upper_bounds": np.maximum(bounds[1], -0.2),
    }
    options = {name: value for name, value in optional.items() if draw(st.booleans())}
    options["C"] = draw(st.sampled_from([1, 1e-3, 0.1, 100, np.inf if has_free_columns else 10]))
    options["l1_ratio"] = draw(st.sampled_from([0, 0.5, 1]))
    if draw(st.booleans()):
        options = {name: value for name, value in options.items() if "bounds" not in name}
    return X, y, draw(st.sampled_from(["C", "F", "C32", "F32", "strided", "csr", "csr32", "csc"])), options


@settings(max_examples=200, phases=[Phase.generate])  # shrinking a seed gains nothing
@given(mixes())
def test_drawn_mixes_meet_the_optimality_conditions(mix):
    X, y, layout, options = mix
    fit_optimally(LAYOUTS[layout](X), y, **options)
    precise = fit_quietly(LAYOUTS[layout](X), y, tol=1e-10, **options)
    assert Problem(X, y, **options).violation(stacked(precise)) < 1e-7


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_takes_weights_offsets_and_other_options(route):
    data, parameters, *_ = ROUTES[route]
    X, y = data()
    rng, n_margins = np.random.default_rng(1), 1 if y.max() == 1 else y.max() + 1
    weights, offset = rng.integers(0, 4, len(y)) / 1.5, rng.normal(size=(len(y), n_margins))
    fit_optimally(X.astype(np.float32), y, weights, offset, **parameters)
    X = X if sp.issparse(X) else np.asfortranarray(X)
    factors = parameters.get("penalty_factor", 1) * rng.uniform(0.5, 2, X.shape[1])
    fit_optimally(X, y, fit_intercept=False, **parameters | {"penalty_factor": factors})


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("shape", [(200, 5, None), (300, 500, 0.02)])
def test_the_oracle_measures_the_gap_of_a_poor_answer(n_classes, l1_ratio, shape):
    X, y = make_data(*shape[:2], n_classes, density=shape[2])
    problem, best = Problem(X, y, l1_ratio=l1_ratio), stacked(fit_quietly(X, y, l1_ratio=l1_ratio, tol=1e-8))
    for poor in (0 * best, 1.02 * best, best + 1e-3):
        assert_allclose(problem.gap(poor), 1 - problem.objective(best) / problem.objective(poor), rtol=1e-2)
        assert problem.violation(poor) > 1e-6


@pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_oracle_has_scikit_learns_optimum(n_classes):
    X, y = make_data(n_classes=n_classes)
    weights = np.arange(len(y)) % 3
    peer = Peer(C=0.1, solver="newton-cg", tol=1e-10).fit(X, y, weights)
    assert Problem(X, y, weights, C=0.1).violation(stacked(peer)) < 1e-8
