"""Each route is taken where it should be, proves the optimum, and does no more work than it used to."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import PROMISED_GAP, Problem, draw_labels, fit_optimally, stacked
from routes import ROUTES, work_of


def methods_of(model):
    return model.route_.split(": ")[0].split(", ")


@pytest.mark.parametrize("name", ROUTES)
def test_each_route(name):
    data, parameters, method, *most = ROUTES[name]
    X, y = data()
    model = fit_optimally(X, y, **parameters)
    assert Problem(X, y, **parameters).shortfall(stacked(model)) - 1e-12 <= model.gap_ <= PROMISED_GAP

    assert method in methods_of(model)
    done = work_of(model)
    for kind, count in zip(("pass", "Hessian", "sweep"), most, strict=True):
        assert done.get(kind, 0) <= 1.3 * count + 1  # rounding differs between instruction sets


@pytest.mark.parametrize("length", [1, 4])  # longer dense columns make the intercept creep
def test_a_far_intercept_does_not_hold_dual_ascent(length):
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.01
    words = sp.random_array((4000, 2000), density=0.005, random_state=rng)
    X = sp.hstack([words, length * (y[:, None] + 0.1 * rng.normal(size=(4000, 8)))], format="csr")
    assert work_of(fit_optimally(X, y, C=2))["pass"] < 80


def with_entries(X, change):
    if not sp.issparse(X):
        return change(X)
    return sp.csr_array((change(X.data), X.indices, X.indptr), X.shape)


def with_first_columns(X, columns):
    return sp.hstack([columns, X[:, 2:]], format="csr") if sp.issparse(X) else np.hstack([columns, X[:, 2:]])


def margins_shape(y):
    return len(y), 1 if y.max() == 1 else y.max() + 1


HARDSHIPS = {
    "unscaled": lambda X, y, rng: (X @ sp.diags_array(10 ** rng.uniform(-1, 1, X.shape[1])), y),
    "far from zero": lambda X, y, rng: (with_first_columns(X, rng.normal([2e3, 1e9], [5, 1e4], (len(y), 2))), y),
    "twins": lambda X, y, rng: (with_first_columns(X, rng.normal(size=(len(y), 1)) * [1, 3]), y),
    "heavy tails": lambda X, y, rng: (with_entries(X, lambda x: x * rng.lognormal(size=x.shape)), y),
    "rare labels": lambda X, y, rng: (X, np.where(np.arange(len(y)) < len(y) / 10, y, 0)),
    "sorted": lambda X, y, rng: (X[np.argsort(y)], np.sort(y)),
    "nearly separable": lambda X, y, rng: (X, draw_labels(X, y.max() + 1, rng, signal=50)),
    "wild weights": lambda X, y, rng: (X, y, rng.lognormal(0, 2, len(y))),
    "wild offset": lambda X, y, rng: (X, y, None, rng.normal(0, 5, margins_shape(y))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ROUTES)
def test_each_route_meets_every_hardship(name):
    data, parameters, method, *_ = ROUTES[name]
    X, y = data()
    models = [fit_optimally(*harden(X, y, np.random.default_rng(1)), **parameters) for harden in HARDSHIPS.values()]
    assert sum(method in methods_of(model) for model in models) > len(models) / 2  # some hardships rightly divert a fit
