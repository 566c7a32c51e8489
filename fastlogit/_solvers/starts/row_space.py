"""A start and a model of the Hessian for wide, dense data under a ridge.

The optimum is a combination of the rows. So a square matrix with the same products between its rows poses the same
problem in far fewer columns. Columns that are free, or so large that they would swamp those products, stay as they are.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastlogit import _native
from fastlogit._designs.local import LocalDesign
from fastlogit._penalties.elastic_net import ElasticNet
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import costs
from fastlogit._solvers.directions.smooth import SmoothNewton
from fastlogit._solvers.hessians.choice import Choice, Inverse, Model
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import Progress
from fastlogit._solvers.starts.start import Solve, Start
from fastlogit._types import Floats

LEAST_WIDTH = 1.4  # columns for each row
EASY_PASSES, HARD_PASSES = 25, 200  # that the products may cost: without them, a fit takes at least as many
PASSES_PER_ROOT = 2
SWAMPING = 1e5  # times the squared length of the n-th longest column, for n rows


def suits(design: LocalDesign, penalty: Penalty) -> bool:
    if design.is_sparse or not penalty.is_smooth or design.n_columns < LEAST_WIDTH * design.n_rows:
        return False
    n_passes = design.n_columns * costs.dense_gram_row(design.n_rows, False) / costs.one_pass(design)
    if n_passes > HARD_PASSES or penalty.unpenalised.sum() >= design.n_rows:
        return False
    return n_passes <= EASY_PASSES or n_passes <= PASSES_PER_ROOT * _reach(design, penalty) ** 0.5


def _reach(design: LocalDesign, penalty: Penalty) -> float:
    """How far a typical row's residual moves its own margin. Conjugate gradients take steps as its root."""
    ridge = penalty.stiffness[:-1, 0]
    return float((design.moments.spread[:, 0] / np.where(ridge > 0, ridge, np.inf)).sum()) / design.n_rows


class RowSpace:
    """The reduced problem, and the linear map from its coefficients to the design's."""

    def __init__(self, design: LocalDesign, penalty: Penalty) -> None:
        ridge, X = penalty.stiffness[:-1, 0], design.storage.to_array()
        X = X.astype(np.promote_types(X.dtype, np.float32), copy=False)
        lengths = np.where(ridge > 0, design.moments.squares[:, 0] / ridge, np.inf)
        is_kept = lengths > SWAMPING * np.partition(lengths, -design.n_rows)[-design.n_rows]
        self.design, self.rows, self.shares = (
            design,
            np.append(np.flatnonzero(is_kept), -1),
            np.where(is_kept, 0, 1 / ridge),
        )
        products = _native.dense_hessian(_native.Dense(X.T), _native.given_curvature(self.shares))[:-1, :-1].copy()
        self.factor = factor = _native.Cholesky.of(products, np.zeros(len(X)))
        # Rounding error would set repeated rows a little apart, and a weak ridge could then separate them.
        self.root = factor.lower_columns(np.flatnonzero(factor.pivots > 100 * factor.damping * products.diagonal()))
        self.reduced = design.with_array(np.ascontiguousarray(np.hstack([self.root, X[:, is_kept]])))
        stiffness = np.vstack([np.ones((self.root.shape[1], 1)), penalty.stiffness[self.rows]])
        self.penalty = ElasticNet(np.where(stiffness < np.inf, stiffness, 0), fit_intercept=penalty.fit_intercept)

    def expanded(self, coef: Floats) -> Floats:
        rank = self.root.shape[1]
        multipliers = self.factor.solve(_native.product(coef[:rank].T, self.root.T).T)
        full = self.design.transposed_product(np.ascontiguousarray(multipliers.T))
        full[:-1] *= self.shares[:, None]
        full[self.rows] = coef[rank:]
        return full

    def restricted(self, gradient: Floats) -> Floats:
        """The transpose of `expanded`."""
        margins = self.design.margins(gradient * np.append(self.shares, 0)[:, None])
        return np.vstack([_native.product(self.root.T, self.factor.solve(margins)), gradient[self.rows]])


class _Expanded:
    def __init__(self, space: RowSpace, inverse: Inverse) -> None:
        self.space, self.inverse = space, inverse

    def solve(self, gradient: Floats) -> Floats:
        return self.space.expanded(self.inverse.solve(self.space.restricted(gradient)))


class _ReducedChoice(Choice):
    """Models of the reduced problem's Hessian, which has the same curvature in each row."""

    def __init__(self, space: RowSpace, n_spent: int) -> None:
        super().__init__(space.reduced)
        self.space, self.n_spent = space, n_spent

    def build(self, objective: Objective, at: Iterate) -> Model:
        model = super().build(objective.with_penalty(self.space.penalty, self.space.reduced), at)
        return replace(model, inverse=_Expanded(self.space, model.inverse), is_exact=False)

    def budget(self, n_passes: int) -> float:
        return super().budget(n_passes) * (
            self.n_spent + n_passes
        )  # each of the design's passes is worth many of these


def start(design: LocalDesign, penalty: Penalty, progress: Progress, solve: Solve) -> Start:
    space = RowSpace(design, penalty)
    found = solve(space.reduced, space.penalty, inner := Progress(0.1 * progress.tol, wants_proof=False))
    progress.work.note("the span of the rows")
    direction = SmoothNewton(design, _ReducedChoice(space, inner.work.n_passes))
    direction.restart(Objective(design, penalty), progress.target)
    return Start(space.expanded(found.coef), direction=direction, is_reusable=False, is_near=True)
