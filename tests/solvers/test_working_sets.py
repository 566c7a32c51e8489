"""A lasso's copy of some columns, and its sweeps over them."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import PROMISED_GAP, Problem, draw_labels, fit_optimally, make_data, stacked
from routes import work_of
from scipy.special import softmax

from fastlogit import LogisticRegression, _routes
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage, SparseStorage
from fastlogit._losses import loss_for


@pytest.mark.parametrize(("dtype", "index"), [(np.float64, np.int32), (np.float32, np.int32), (np.float64, np.int64)])
@pytest.mark.parametrize("n_kept", [1, 40, 2000])
def test_a_sparse_set_holds_its_columns_whatever_the_rows_lengths(dtype, index, n_kept):
    rng = np.random.default_rng(0)
    lengths = rng.choice([0, 0, 1, 20, 1024, 2500], 600)
    lengths[[0, 299, 300, -1]] = 0
    indices = np.concatenate([rng.choice(3000, length, replace=False) for length in lengths])
    X = sp.csr_array((rng.normal(size=len(indices)).astype(dtype), indices, np.append(0, lengths.cumsum())))
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    y, kept = rng.integers(2, size=600).astype(float), np.sort(rng.choice(3000, n_kept, replace=False))

    subset = _routes.set_method(LocalDesign(SparseStorage(X, 2500), y, loss_for(2)).kernel(), True)[0]
    subset.take_columns(kept)
    coef = 0.1 * rng.normal(size=(n_kept + 1, 1))
    columns = np.column_stack([X[:, kept].toarray(), np.ones(600)])
    residuals = 1 / (1 + np.exp(-columns @ coef)) - y[:, None]
    assert_allclose(subset.stand_at(coef)[1], columns.T @ residuals, atol=1e-10)


@pytest.mark.parametrize(("n_classes", "dtype", "order"), [(2, np.float64, "C"), (12, np.float32, "F")])
def test_a_dense_set_goes_between_a_copy_and_the_whole_matrix(n_classes, dtype, order):
    X, y = make_data(300, 40, n_classes)
    X, rng = X.astype(dtype, order=order), np.random.default_rng(0)
    design = LocalDesign(DenseStorage(X), y.astype(float), loss_for(n_classes))
    subset = _routes.set_method(design.kernel(), False)[0]
    for kept in (np.arange(40), np.arange(3, 40, 5), np.arange(40), np.arange(39)):
        subset.take_columns(kept)
        coef = 0.1 * rng.normal(size=(len(kept) + 1, design.n_margins))
        columns = np.column_stack([X[:, kept], np.ones(300)])
        margins = columns @ coef if n_classes > 2 else np.column_stack([np.zeros(300), columns @ coef])
        residuals = (softmax(margins, axis=1) - np.eye(n_classes)[y])[:, -design.n_margins :]
        assert_allclose(subset.stand_at(coef)[1], columns.T @ residuals, atol=1e-10)


def test_a_few_columns_that_are_almost_alike_cost_few_more_sweeps():
    X, rng = make_data(3000, 4000, density=0.003)[0], np.random.default_rng(0)
    y = draw_labels(X, 2, rng, signal=4)
    twins = X[:, :40].copy()
    twins.data *= 1 + 0.003 * rng.normal(size=twins.nnz)

    def n_sweeps(X):
        return work_of(fit_optimally(X, y, l1_ratio=1, C=2))["sweep"]

    assert n_sweeps(sp.hstack([X, twins], format="csr")) < 2 * n_sweeps(X)


@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
def test_sweeps_in_float32_take_far_columns_and_rows_without_weight(hold):
    X, y = make_data(1000, 300, 4, density=0.03)
    rng = np.random.default_rng(0)
    X, weights = X.toarray(), np.arange(1000) > 0
    X[:, :40] = rng.normal(size=(1000, 40)) + y[:, None] * rng.normal(0, 0.1, 40)

    def count_sweeps():
        model = LogisticRegression(l1_ratio=1).fit(hold(X), y, weights)
        assert Problem(X[1:], y[1:], l1_ratio=1).shortfall(stacked(model)) <= PROMISED_GAP
        return work_of(model)["sweep"]

    plain = count_sweeps()
    X[:, :40] += 300
    X[0, :40] = 1e60
    assert count_sweeps() <= 2 * plain
