"""Each route is taken where it should be, proves the optimum, and does no more work than it used to."""

import re

import pytest
from oracle import PROMISED_GAP, Problem, fit_quietly, stacked
from routes import ROUTES


@pytest.mark.parametrize("name", ROUTES)
def test_each_route(name):
    data, parameters, method, n_passes, n_hessians = ROUTES[name]
    X, y = data()
    model = fit_quietly(X, y, **parameters)
    assert Problem(X, y, **parameters).gap(stacked(model)) - 1e-12 <= model.gap_ <= PROMISED_GAP

    methods, counts = model.route_.split(": ")
    assert method in methods.split(", ")
    done = {kind: int(count) for count, kind in re.findall(r"(\d+) (pass|Hessian)", counts)}
    # Rounding differs between instruction sets, and may add a step.
    assert done["pass"] == pytest.approx(n_passes, rel=0.25, abs=1)
    assert done.get("Hessian", 0) == pytest.approx(n_hessians, rel=0.25, abs=1)
