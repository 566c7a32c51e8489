import mpmath
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from layouts import DENSE_LAYOUTS, LAYOUTS, SPARSE_LAYOUTS, unaligned
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fastlogit import kernels

REMAINDERS = [*range(1, 35), 255, 256, 257, 1031]


def exactly(function, *columns):
    with mpmath.workdps(400):
        return np.array([float(function(*map(mpmath.mpf, row))) for row in np.column_stack(columns).tolist()])


def margins(largest):
    rng = np.random.default_rng(0)
    powers = 10.0 ** rng.uniform(-30, 0, 100)
    near_powers_of_two = np.log(2) * (np.arange(-60, 60) + 0.5)
    return np.r_[0, powers, -powers, near_powers_of_two, rng.normal(0, 4, 400), rng.uniform(-largest, largest, 400)]


@pytest.mark.parametrize(("dtype", "largest"), [(np.float64, 708), (np.float32, 87)])
def test_sigmoid_is_within_4_ulp(dtype, largest):
    z = margins(largest).astype(dtype)
    result, truth = kernels.sigmoid(z), exactly(lambda z: 1 / (1 + mpmath.exp(-z)), z)
    assert result.dtype == dtype
    assert np.max(np.abs(result - truth) / np.spacing(truth.astype(dtype))) <= 4


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sigmoid_of_extreme_values(dtype):
    info = np.finfo(dtype)
    z = np.array([-np.inf, info.min, -1e4, -0.0, info.smallest_subnormal, 1e4, info.max, np.inf, np.nan], dtype)
    assert_array_equal(kernels.sigmoid(z), [0, 0, 0, 0.5, 0.5, 1, 1, 1, np.nan])


def test_sigmoid_underflows_gracefully():
    z = np.linspace(-760, -700, 241)
    assert_allclose(kernels.sigmoid(z), np.exp(z), rtol=1e-15, atol=np.finfo(float).tiny)
    assert (kernels.sigmoid(z) >= 0).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sigmoid_writes_each_length_and_nothing_beyond(dtype):
    for size in [0, *REMAINDERS, 600_001]:
        z, memory = np.linspace(-9, 9, size, dtype=dtype), np.full(size + 40, 7, dtype)
        kernels.sigmoid(z, out=memory[19:-21])
        assert_allclose(memory[19:-21], expit(z), rtol=4 * np.finfo(dtype).eps)
        assert (memory[:19] == 7).all()
        assert (memory[-21:] == 7).all()


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_sigmoid_of_any_layout(layout):
    z = np.arange(-35.0, 35).reshape(10, 7) / 4
    assert_allclose(kernels.sigmoid(LAYOUTS[layout](z)), expit(z), rtol=2e-7 if "32" in layout else 1e-15)


@pytest.mark.parametrize("z", [0, True, 2.5, np.float32(1), np.array(-3), [], [[1, 2]], np.ones((2, 0, 3))])
def test_sigmoid_keeps_the_shape(z):
    assert np.shape(kernels.sigmoid(z)) == np.shape(z)
    assert_allclose(kernels.sigmoid(z), expit(np.asarray(z, float)), rtol=1e-7)


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a, a),
        lambda a: (a[:-1], a[1:]),
        lambda a: (a[1:], a[:-1]),
        lambda a: (a, a[::-1]),
        lambda a: (a[:50], a[::2]),
        lambda a: (a, unaligned(a)),
        lambda a: (a.reshape(10, 10), a.reshape(10, 10).T),
    ],
)
def test_sigmoid_into_an_overlapping_or_strided_out(views):
    z, out = views(np.linspace(-5, 5, 100))
    expected = expit(z)
    assert kernels.sigmoid(z, out=out) is out
    assert_allclose(out, expected, rtol=1e-15)


def test_sigmoid_refuses_masked_values():
    with pytest.raises(ValueError, match="masked"):
        kernels.sigmoid(np.ma.array([0.0, 1.0], mask=[False, True]))


@pytest.mark.parametrize("out", [np.zeros(4), np.zeros(3, np.float32), [0.0] * 3, np.broadcast_to(0.0, 3)])
def test_sigmoid_refuses_a_wrong_out(out):
    with pytest.raises(ValueError, match="out "):
        kernels.sigmoid(np.zeros(3), out=out)


@pytest.mark.parametrize("z", [["a"], [1j], None, np.array([1], "M8[s]")])
def test_sigmoid_refuses_what_is_not_real(z):
    with pytest.raises(TypeError, match="real numbers"):
        kernels.sigmoid(z)


@pytest.mark.parametrize("target", [0, 1, 0.25])
def test_log_loss_is_relatively_exact_however_sure_the_model(target):
    z = np.r_[margins(700)[::4], -1e4, 1e4]
    truth = exactly(lambda z: mpmath.log1p(mpmath.exp(z)) - target * z, z)
    assert_allclose([kernels.log_loss([margin], [target]) for margin in z], truth, rtol=2e-15, atol=1e-320)


def test_log_loss_of_each_length():
    rng = np.random.default_rng(0)
    for size in [0, *REMAINDERS]:
        z, y, weights = rng.normal(0, 5, size), rng.random(size), rng.random(size)
        losses = np.logaddexp(0, z) - y * z
        assert_allclose(kernels.log_loss(z, y), losses.sum(), rtol=1e-13)
        assert_allclose(kernels.log_loss(unaligned(z), y.astype(">f8"), weights[::-1]), weights[::-1] @ losses, 1e-13)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, np.nan], [0, 1]), "z contains NaN.* row 1"),
        (([0, 1], [0, 2]), "row 1 has 2"),
        (([0, 1], [0]), "inconsistent"),
        (([[0, 1]], [0, 1]), "z must be a vector"),
        (([0, 1], [0, 1], [1, -1]), "Negative.* row 1"),
        (([0, 1], [0, 1], [1]), "inconsistent"),
        (([1e308, 1e308], [0, 0]), "overflows"),
    ],
)
def test_log_loss_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        kernels.log_loss(*arguments)


def check_gradient(n_rows, n_columns, layout, weighted):
    rng = np.random.default_rng([n_rows, n_columns])
    X = rng.integers(-8, 9, (n_rows, n_columns)) / 4 * (rng.random((n_rows, n_columns)) < 0.7)
    y, coef, weights = rng.random(n_rows), rng.normal(size=n_columns), rng.random(n_rows) ** weighted
    z = X @ coef + 0.3
    residuals = weights * (expit(z) - y)
    loss, by_coef, by_intercept = kernels.gradient(LAYOUTS[layout](X), y, coef, 0.3, weights if weighted else None)
    assert_allclose(loss, weights @ (np.logaddexp(0, z) - y * z), rtol=1e-12)
    assert_allclose(np.r_[by_coef, by_intercept], np.r_[residuals @ X, residuals.sum()], atol=1e-13 * n_rows)


@pytest.mark.parametrize("layout", ["C", "F", "C32", "F32", "csr", "csr32", "csr_wide_indices"])
def test_gradient_at_every_remainder_of_the_vector_width(layout):
    for size in REMAINDERS:
        check_gradient(size, 19, layout, weighted=size % 2)
        check_gradient(19, size, layout, weighted=size % 3 == 0)
    check_gradient(20_011, 33, layout, weighted=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradient_of_any_layout(layout):
    for shape in [(1, 1), (1, 9), (9, 1), (37, 11)]:
        check_gradient(*shape, layout, weighted=False)


@given(st.lists(st.floats(), min_size=6, max_size=6), st.sampled_from(["C", "F", "csr"]))
def test_gradient_of_any_floats_is_right_or_refused(values, layout):
    X, coef, y = np.reshape(values, (3, 2)), np.array([0.5, -1.0]), np.array([0, 1, 1])
    if not np.isfinite(X).all():
        with pytest.raises(ValueError, match="row {}, column {}".format(*np.argwhere(~np.isfinite(X))[0])):
            kernels.gradient(LAYOUTS[layout](X), y, coef)
    elif np.abs(X).max() < 1e307:
        loss, by_coef, _ = kernels.gradient(LAYOUTS[layout](X), y, coef)
        assert_allclose(loss, np.logaddexp(0, (1 - 2 * y) * (X @ coef)).sum(), rtol=1e-12, atol=1e-300)
        assert_allclose(by_coef, (expit(X @ coef) - y) @ X, atol=1e-14 * np.abs(X).max() + 1e-300)


@pytest.mark.parametrize(
    ("X", "coef", "intercept", "message"),
    [
        ([[1.0], [2.0]], [1, 2], 0, "1 columns"),
        ([[1.0], [2.0]], [1], [0, 0], "2 intercepts"),
        ([[1.0], [2.0]], [np.inf], 0, "coef contains"),
        ([[1e308], [2.0]], [1e10], 0, "overflows"),
    ],
)
def test_gradient_refuses(X, coef, intercept, message):
    with pytest.raises(ValueError, match=message):
        kernels.gradient(X, [0, 1], coef, intercept)


@pytest.mark.parametrize("layout", SPARSE_LAYOUTS)
def test_sparse_dot_of_rows_of_every_length(layout):
    rng = np.random.default_rng(0)
    X, coef = np.tril(rng.integers(1, 9, (41, 40)), -1) / 4, rng.normal(size=40)
    assert_allclose(kernels.sparse_dot(LAYOUTS[layout](X), coef), X @ coef, atol=1e-13)


def test_sparse_dot_without_entries_or_rows():
    assert kernels.sparse_dot(sp.csr_array((2, 3)), [1, 2, 3]).tolist() == [0, 0]
    assert kernels.sparse_dot(sp.csr_array((0, 3)), [1, 2, 3]).shape == (0,)


def test_sparse_dot_refuses():
    with pytest.raises(TypeError, match="sparse"):
        kernels.sparse_dot(np.eye(2), [1, 2])
    with pytest.raises(ValueError, match="2 columns"):
        kernels.sparse_dot(sp.eye_array(2), [1, 2, 3])
    with pytest.raises(ValueError, match="NaN in row 1, column 1"):
        kernels.sparse_dot(sp.diags_array([1, np.nan]), [1, 0])
