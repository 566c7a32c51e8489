"""The public kernels beside NumPy and SciPy. Run `pytest bench/test_kernels.py`; each group shares its input."""
# mypy: allow-untyped-defs

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

from fastlogit import kernels

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])
SIDES = pytest.mark.parametrize("side", ["fastlogit", "numpy"])


def numpy_log_loss(z, y):
    return np.logaddexp(0, (1 - 2 * y) * z).sum(dtype=np.float64)


def numpy_gradient(X, y, coef):
    z = X @ coef
    errors = expit(z) - y
    return numpy_log_loss(z, y), errors @ X, errors.sum()


def assert_close(got, wanted, dtype):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=(1e-3 if dtype == "float32" else 1e-10) * np.abs(wanted).max())


def margins_and_labels(dtype):
    rng = np.random.default_rng(0)
    return rng.normal(scale=5, size=100_000).astype(dtype), rng.integers(2, size=100_000).astype(dtype)


def design(layout, dtype):
    rng = np.random.default_rng(0)
    if layout == "CSR":
        X = sp.random(100_000, 50_000, density=4e-4, format="csr", dtype=dtype, random_state=rng)
    else:
        X = np.asarray(rng.standard_normal((100_000, 100), dtype), order=layout)
    return X, rng.integers(2, size=X.shape[0]).astype(dtype), rng.normal(scale=0.1, size=X.shape[1]).astype(dtype)


@SIDES
@DTYPES
def test_sigmoid(benchmark, side, dtype):
    benchmark.group = f"sigmoid, {dtype}"
    z, _ = margins_and_labels(dtype)
    got = benchmark(kernels.sigmoid if side == "fastlogit" else expit, z, out=np.empty_like(z))
    np.testing.assert_allclose(got, 1 / (1 + np.exp(-z.astype(np.float64))), rtol=8 * np.finfo(dtype).eps)


@SIDES
@DTYPES
def test_log_loss(benchmark, side, dtype):
    benchmark.group = f"log loss, {dtype}"
    z, y = margins_and_labels(dtype)
    got = benchmark(kernels.log_loss if side == "fastlogit" else numpy_log_loss, z, y)
    assert_close(got, np.log1p(np.exp(z.astype(np.float64))).sum() - y @ z.astype(np.float64), dtype)


@SIDES
@DTYPES
@pytest.mark.parametrize("layout", ["C", "F", "CSR"])
def test_gradient(benchmark, side, dtype, layout):
    benchmark.group = f"loss and gradient, {layout}, {dtype}"
    X, y, coef = design(layout, dtype)
    loss, *gradient = benchmark(kernels.gradient if side == "fastlogit" else numpy_gradient, X, y, coef)
    exact_loss, *exact_gradient = numpy_gradient(*(array.astype(np.float64) for array in (X, y, coef)))
    assert_close(loss, exact_loss, dtype)
    assert_close(np.append(*gradient), np.append(*exact_gradient), dtype)


@SIDES
@DTYPES
@pytest.mark.parametrize("index", ["int32", "int64"])
def test_sparse_dot(benchmark, side, dtype, index):
    benchmark.group = f"sparse dot, {dtype}, {index}"
    X, _, coef = design("CSR", dtype)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    got = benchmark(kernels.sparse_dot if side == "fastlogit" else type(X).dot, X, coef)
    assert_close(got, coef.astype(np.float64) @ X.T.tocsr(), dtype)
