"""Rows of float16 are fitted where they lie."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import fit_optimally, make_data

from fastlogit import LogisticRegression, LogisticRegressionCV, logistic_path


def half_data(*shape):
    X, y = make_data(*shape)
    X[0, :4] = 0, -0.0, 6e-8, -3e-5  # the last two are subnormal
    return X.astype(np.float16), y


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((200, 5, 2), {}),
        ((2000, 70, 2), {"standardize": True}),
        ((900, 40, 8), {}),
        ((50, 400, 3), {}),
        ((400, 900, 2), {"l1_ratio": 1, "C": 0.1}),
    ],
)
def test_the_optimum_is_that_of_the_same_numbers_in_float64(shape, options):
    fit_optimally(*half_data(*shape), **options)


def test_every_kind_of_fit_reads_them():
    X, y = half_data(300, 8, 4)
    gaps = np.where(X > 2, np.nan, X).astype(np.float16)
    for fit, rows in [
        (lambda X: LogisticRegressionCV(alphas=2, cv=2, scoring="f1_macro").fit(X, y).coef_, X),
        (lambda X: LogisticRegression(solver="sgd", random_state=0, tol=0, max_iter=2).fit(X, y).coef_, X),
        (lambda X: LogisticRegression(labels="multilabel").fit(X, np.eye(4)[y]).coef_, X),
        (lambda X: LogisticRegression(handle_missing="indicator").fit(X, y).coef_, gaps),
        (lambda X: logistic_path(X, y, n_alphas=3, penalty_groups=np.arange(8) // 2).coefs, X),
    ]:
        assert_allclose(fit(rows), fit(rows.astype(float)), atol=1e-4)


def test_a_fit_makes_no_wider_copy():
    X, y = half_data(40_000, 200)
    tracemalloc.start()
    try:
        LogisticRegression().fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes


def test_infinity_is_named():
    X, y = half_data(200, 5)
    X[7, 3] = np.inf
    with pytest.raises(ValueError, match="infinity in row 7, column 3"):
        LogisticRegression().fit(X, y)
