"""One suite over every storage: each operation of a design against its formula in NumPy."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from layouts import LAYOUTS
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax, softmax

from fastlogit._designs import prediction
from fastlogit._designs.design import Plan
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import ShiftedStorage
from fastlogit._inputs.matrix import as_storage
from fastlogit._losses import loss_for
from fastlogit._table import NO_ENTRY, NUMERIC, Table

PLAIN = ["C", "F", "C32", "F32", "C_slice", "F_slice", "csr", "csr32", "csr_wide_indices", "csr_unsorted", "table"]
STORAGES = [*PLAIN, "shifted C", "shifted F32", "shifted csr", "shifted table", "shifted copy of a table"]
# Rows, numeric columns and classes: one row, ragged vectors, several class tiles, several strips, several threads.
SHAPES = [(1, 1, 2), (37, 4, 2), (37, 11, 3), (263, 18, 19), (300, 141, 2), (9001, 57, 2), (3001, 26, 5)]
N_LEVELS = 6


class Case:
    """A design beside the same data in NumPy. X has a one-hot block after its first column."""

    def __init__(self, kind, n_rows, n_numbers, n_classes):
        self.rng = rng = np.random.default_rng(n_rows)
        numbers = rng.integers(-8, 9, (n_rows, n_numbers)) / 4 * (rng.random((n_rows, n_numbers)) < 0.6)
        codes = rng.integers(NO_ENTRY, N_LEVELS, (n_rows, 1), np.int32)
        self.X = np.hstack([numbers[:, :1], codes == np.arange(N_LEVELS), numbers[:, 1:]])
        if kind.endswith("table"):
            level_counts = np.insert(np.full(n_numbers, NUMERIC), 1, N_LEVELS)
            storage = as_storage(Table(np.asfortranarray(numbers), codes, level_counts))
        else:
            storage = as_storage(LAYOUTS[kind.split()[-1]](self.X))
        self.is_shifted = kind.startswith("shifted")
        if self.is_shifted:
            shift = np.zeros(self.X.shape[1])
            shift[[0, -1]] = 0.3, -1.7
            storage = storage.shifted(shift) if "copy" in kind else ShiftedStorage(storage, shift)
            self.X = self.X - shift

        self.n_margins = 1 if n_classes == 2 else n_classes
        self.y = rng.integers(n_classes, size=n_rows)
        self.weights, self.offset = np.ones(n_rows), np.zeros((self.n_margins, n_rows))
        extras = None, None
        if n_numbers % 2:
            self.weights[1:] = rng.integers(0, 4, n_rows - 1) / 2
            self.offset = rng.normal(size=self.offset.shape)
            extras = self.weights, self.offset
        self.design = LocalDesign(storage, self.y.astype(float), loss_for(n_classes), *extras)

        self.X1 = np.column_stack([self.X, np.ones(n_rows)])
        self.coef = rng.normal(size=(self.X1.shape[1], self.n_margins)) / np.sqrt(n_numbers)
        self.margins = self.X1 @ self.coef + self.offset.T
        self.chances = expit(self.margins) if n_classes == 2 else softmax(self.margins, axis=1)
        self.logs = log_softmax(self.margins * [0, 1] if n_classes == 2 else self.margins, axis=1)
        self.variances = self.weights[:, None] * self.chances * (1 - self.chances)
        self.point = self.design.evaluate(self.coef)

    def gram(self, weights):
        return self.X1.T @ (weights[:, None] * self.X1)


@pytest.fixture(scope="module", params=[(kind, *shape) for kind in STORAGES for shape in SHAPES], ids=str)
def case(request):
    return Case(*request.param)


def close(actual, expected, tolerance=1e-12):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * max(np.abs(expected).max(initial=0), 1))


def array_of(storage):
    """The matrix as the kernels see it, which must be what `to_array` gives too."""
    n_columns = storage.shape[1]
    seen = prediction.predict(storage, np.eye(n_columns + 1, n_columns + 2), prediction.Output.MARGINS)[:, :n_columns]
    close(sp.csr_array(storage.to_array()).toarray(), seen)
    return seen


def test_loss_and_its_derivatives(case):
    targets = case.y[:, None] == (np.arange(case.n_margins) if case.n_margins > 1 else 1)
    close(case.point.loss, -case.weights @ case.logs[np.arange(len(case.y)), case.y])
    close(case.point.gradient, case.X1.T @ (case.weights[:, None] * (case.chances - targets)))

    direction = case.rng.normal(size=case.coef.shape)
    moves = case.chances * (case.X1 @ direction)
    bent = case.weights[:, None] * (moves - case.chances * moves.sum(axis=1, keepdims=True))
    close(case.design.hessian_product(case.point, direction), case.X1.T @ bent)
    close(case.design.transposed_product(np.ascontiguousarray(moves.T)), case.X1.T @ moves)


def test_predictions(case):
    def predict(output):
        return prediction.predict(case.design.storage, case.coef, output, case.design.offset)

    close(predict(prediction.Output.MARGINS), case.margins[:, 0] if case.n_margins == 1 else case.margins)
    close(predict(prediction.Output.PROBABILITIES), np.exp(case.logs))
    close(predict(prediction.Output.LOG_PROBABILITIES), case.logs)


def check_with_diagonal_block(case):
    """The block's columns come last, and share one column of the result."""
    size, block = case.X1.shape[1], case.design.diagonal_block
    rows, n_diagonal = np.r_[: block.start, block.stop : size, block], block.stop - block.start
    expected, n_rest = case.gram(case.variances[:, 0])[np.ix_(rows, rows)], size - n_diagonal
    hessian = case.design.hessian(case.point, Plan(rows, 0 * rows, n_diagonal))
    close(hessian[:, :n_rest], expected[:, :n_rest])
    close(hessian[n_rest:, -1], expected.diagonal()[n_rest:])


def test_hessians(case):
    whole, size = Plan.whole(case.design), case.X1.shape[1]
    own, last = case.gram(case.variances[:, 0]), case.gram(case.variances[:, -1])
    for plan in whole, whole._replace(single=True), whole._replace(n_sampled=10**12):
        tolerance, hessian = 1e-5 if plan.single else 1e-12, case.design.hessian(case.point, plan)
        close(hessian[:size, :size], own, tolerance)
        last_block = plan._replace(rows=plan.rows[-size:], margins=plan.margins[-size:])
        close(case.design.hessian(case.point, last_block), last, tolerance)
        if case.n_margins > 1:
            coupling = case.gram(case.weights * case.chances[:, 0] * case.chances[:, -1])
            close(hessian[-size:, :size], -coupling, tolerance)
            close(hessian, hessian.T)
    if case.design.is_sparse:
        check_with_diagonal_block(case)


@pytest.mark.parametrize("kind", ["csr", "csr32", "csr_unsorted", "table"])
def test_a_wide_sparse_hessian_of_several_chunks(kind):
    case = Case(kind, 1500, 451, 2)
    close(case.design.hessian(case.point, Plan.whole(case.design)), case.gram(case.variances[:, 0]))
    check_with_diagonal_block(case)


@pytest.mark.parametrize("n_diagonal", [0, 3])
def test_a_sparse_hessian_with_some_frequent_columns(n_diagonal):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 400)) * (rng.random((3000, 400)) < rng.choice([0.9, 0.01], 400, p=[0.1, 0.9]))
    X = np.column_stack([X, rng.integers(3, size=(3000, 1)) == np.arange(3)])
    weights = rng.integers(3, size=3000) / 2
    kernel = LocalDesign(as_storage(sp.csr_array(X)), np.zeros(3000), loss_for(2), weights, None).kernel()
    kernel.column_moments()
    kernel.stand_at(np.zeros((404, 1)))
    rows, n_rest = np.r_[rng.permutation(400)[:350], 403, 400:403], 354 - n_diagonal
    chosen = np.column_stack([X, np.ones(3000)])[:, rows]
    expected, found = chosen.T @ (weights[:, None] / 4 * chosen), kernel.hessian_of(rows, 0 * rows, n_diagonal, False)
    close(found[:, :n_rest], expected[:, :n_rest])
    close(found[n_rest:, -1], expected.diagonal()[n_rest:])


def test_passes_in_float32(case):
    if not case.design.is_sparse:
        loss, gradient = case.design.fitting_kernel(is_rough=True).stand_at(case.coef)
        close(loss, case.point.loss, 1e-5)
        close(gradient, case.point.gradient, 1e-5)


@pytest.mark.parametrize("kind", ["C", "F", "C32", "F32", "F_slice", "shifted C"])
@pytest.mark.parametrize("n_classes", [9, 16])
def test_many_classes_on_more_columns_than_a_panel_holds(kind, n_classes):
    case = Case(kind, 131, 2101, n_classes)
    test_loss_and_its_derivatives(case)
    test_passes_in_float32(case)


def test_moments(case):
    for moments, weights in [
        (case.design.moments, case.weights[:, None]),
        (case.design.curvature_moments(case.point), case.variances),
    ]:
        close(moments.total, weights.sum(axis=0))
        close(moments.sums, case.X.T @ weights)
        close(moments.squares, case.X.T**2 @ weights)
    close(case.design.nonzero_weights(), case.weights @ (case.X != 0))
    close(case.design.class_totals, np.bincount(case.y, case.weights, max(case.n_margins, 2)))


def test_subsets_and_copies(case):
    rows = case.rng.integers(len(case.X), size=23)
    part = case.design.rows(rows, np.full(23, 2.0))
    close(array_of(part.storage), case.X[rows])
    close(part.evaluate(case.coef).loss, -2 * case.weights[rows] @ case.logs[rows, case.y[rows]])
    for columns in map(np.array, ([0], [2, 4], np.arange(0, case.X.shape[1], 2))):
        close(array_of(case.design.columns(columns).storage), case.X[:, columns])
    close(pickle.loads(pickle.dumps(case.design)).evaluate(case.coef).gradient, case.point.gradient)


@pytest.mark.parametrize("kind", ["csr", "csr_unsorted", "table"])
def test_the_diagonal_block_is_the_one_hot_variable(kind):
    assert Case(kind, 500, 4, 2).design.diagonal_block == slice(1, 1 + N_LEVELS)


@pytest.mark.parametrize("kind", ["C", "F32", "csr", "table", "shifted C"])
def test_a_sampled_gram_estimates_the_whole(kind):
    case = Case(kind, 30_000, 3, 2)
    gram = case.design.hessian(case.point, Plan.whole(case.design)._replace(n_sampled=4000, single=True))
    ratios = np.linalg.eigvals(np.linalg.solve(case.gram(case.variances[:, 0]), gram)).real
    assert 1e-3 < np.abs(ratios - 1).max() < 0.25


def test_one_versus_rest():
    case = Case("C", 200, 3, 4)
    z = case.margins[:, 2]
    loss = case.design.one_versus_rest(2).evaluate(case.coef[:, [2]]).loss
    close(loss, case.weights @ (np.logaddexp(0, z) - (case.y == 2) * z))


@pytest.mark.parametrize("kind", ["C", "F", "C32", "F32", "C_slice", "F_slice", "read_only", "csr", "csr32"])
def test_what_the_kernels_can_read_is_not_copied(kind):
    X = LAYOUTS[kind](np.arange(12.0).reshape(4, 3))
    held = as_storage(X).to_array()
    assert np.shares_memory(held.data, X.data) if sp.issparse(X) else np.shares_memory(held, X)
    assert_array_equal(array_of(as_storage(X)), np.arange(12.0).reshape(4, 3))
