"""Memory: no leaks, no copies of X, no 32-bit overflow, and quick refusals of what cannot fit."""

import gc
import itertools
import os
import sys
import tracemalloc
import weakref
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import scipy.sparse as sp
from layouts import LAYOUTS
from numpy.testing import assert_allclose
from oracle import fit_quietly, make_data, stacked

from fastlogit import LogisticRegression, LogisticRegressionCV, kernels, logistic_path

huge = pytest.mark.skipif(not os.environ.get("FASTLOGIT_TEST_HUGE"), reason="set FASTLOGIT_TEST_HUGE=1; takes 10 GB")


@contextmanager
def allocating_at_most(n_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < n_bytes
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_over_ten_thousand_fits():
    X, y = make_data(30, 3)
    csr, broken, three = sp.csr_array(X), X * [1, np.nan, 1], np.arange(30) % 3
    others = [
        (csr, y, {}),
        (X, three, {}),
        (csr, y, {"l1_ratio": 1}),
        (X, y, {"solver": "sgd", "tol": 1}),
        (broken, y, {}),
    ]

    def fit(n_fits):
        for count in range(n_fits):
            data, labels, parameters = others[count // 20 % 5] if count % 20 == 0 else (X, y, {})
            with suppress(ValueError):
                LogisticRegression(**parameters).fit(data, labels).predict_proba(X[:1])
        gc.collect()
        # The interpreter's cache of attribute names fills up slowly.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        # Every buffer of the kernels belongs to a NumPy array, and so to one of these blocks.
        return np.array([sys.getallocatedblocks(), sys.getrefcount(X), sys.getrefcount(y), sys.getrefcount(csr.data)])

    before = fit(1000)
    assert (fit(10_000) - before <= [50, 0, 0, 0]).all()


@pytest.mark.parametrize("parameters", [{}, {"l1_ratio": 1}, {"solver": "sgd"}], ids=str)
def test_a_model_does_not_keep_its_data_alive(parameters):
    X, y = make_data(20_000, 30)
    gc.disable()
    try:
        model, watcher = fit_quietly(X, y, n_jobs=1, **parameters), weakref.ref(X)
        del X
        assert watcher() is None
    finally:
        gc.enable()
    assert model.coef_.base is None


@pytest.mark.parametrize("layout", ["C", "F", "C32", "F32", "C_slice", "csr"])
def test_a_fit_does_not_copy_X(layout):
    X, y = make_data(40_000, 120)
    X = LAYOUTS[layout](X + 1e6 * (np.arange(120) == 0))
    with allocating_at_most(0.5 * X.size * X.dtype.itemsize):
        fit_quietly(X, y, n_jobs=1).predict_proba(X)


def test_a_million_columns():
    X, y = make_data(500, 30, density=0.2)
    wide = sp.csr_array((X.data, X.indices * 33_333, X.indptr), (500, 10**6))
    for l1_ratio in (0, 1):
        with allocating_at_most(50 * 8 * 10**6):
            coef = fit_quietly(wide, y, l1_ratio=l1_ratio).coef_
        assert_allclose(coef[:, :-10:33_333], fit_quietly(X, y, l1_ratio=l1_ratio).coef_, atol=2e-3)


@pytest.mark.parametrize(
    ("shape", "n_classes", "message"),
    [
        ((10_000, 2), 10_000, "identifier"),
        ((300_000, 2), 300_000, "identifier"),
        ((300_000, 2), 30_000, "memory"),
        ((2000, 10**7), 1000, "memory"),
        ((10, 2**31), 2, "columns"),
    ],
)
def test_what_cannot_fit_is_refused_before_any_large_allocation(shape, n_classes, message):
    with allocating_at_most(50e6), pytest.raises(ValueError, match=message):
        LogisticRegression().fit(sp.csr_array(shape), np.arange(shape[0]) % n_classes)


WIDE, TINY = (sp.csr_array((20, 2**24)), np.arange(20)), (np.eye(10)[:, :1], np.arange(10) % 2)
TOO_LARGE = {
    "268,435,456 classes x columns": lambda: LogisticRegression().partial_fit(*WIDE, classes=WIDE[1]),
    "20 classes and 16,777,216 columns": lambda: LogisticRegression().fit_batches(iter([WIDE])),
    "4,096 classes": lambda: LogisticRegression().fit_batches(
        (np.ones((1000, 2)), np.arange(1000) + start) for start in itertools.count(0, 1000)
    ),
    "the limit is 10,000,000": lambda: LogisticRegressionCV(alphas=10**9).fit(*TINY),
    "1,000,000,000 fits": lambda: logistic_path(*TINY, n_alphas=10**9),
}


@pytest.mark.parametrize("message", TOO_LARGE)
def test_other_entry_points_refuse_as_early(message):
    with allocating_at_most(50e6), pytest.raises(ValueError, match=message):
        TOO_LARGE[message]()


@huge
@pytest.mark.parametrize("order", ["C", "F"])
def test_more_than_two_to_the_31_elements(order):
    small, labels = make_data(1024, 64)
    small, n_copies = small.astype(np.float32), 2**15 + 500
    X = np.tile(small, (n_copies, 1)) if order == "C" else np.tile(small.T.copy(), n_copies).T
    assert X.size > 2**31
    # The last copy differs and weighs as much as the others together, so reading the wrong place shows.
    X[-1024:] = small[:, ::-1]
    y, weights = np.tile(labels, n_copies), np.r_[np.ones(len(X) - 1024), np.full(1024, n_copies - 1)]
    expected = fit_quietly(X[-2048:], y[-2048:], np.full(2048, n_copies - 1))
    model = fit_quietly(X, y, weights)
    assert_allclose(stacked(model), stacked(expected), atol=1e-3)
    assert_allclose(model.decision_function(X)[-2048:], model.decision_function(X[-2048:]), atol=1e-12)


@huge
def test_sigmoid_of_more_than_two_to_the_31_elements():
    z = np.zeros(2**31 + 5, np.float32)
    z[-1] = 100
    kernels.sigmoid(z, out=z)
    assert (z[:-1].min(), z[:-1].max(), z[-1]) == (0.5, 0.5, 1)
