"""Approximate leave-one-out (Rad and Maleki, JRSS B 82, 2020): one Newton step on the objective without each row.

The step moves only the members: the coefficients that no L1 term or bound holds.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpstrf, dtrtri
from scipy.special import expit, softmax

from fastlogit._cached import cached_property
from fastlogit._designs.design import Plan
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem
from fastlogit._types import Floats, Indices, Mask

MOST_MEMBERS = 5000
BLOCK_ELEMENTS = 1 << 20
WIDEST_SQUARES = 1e6  # a column whose sum of squares is so far above the others' would round them out of a Gram matrix
LEAST_PIVOT = 1e-12  # of a unit diagonal: under it, a member is aliased with those before


def check_size(n_members: int | np.integer) -> None:
    if n_members > MOST_MEMBERS:
        raise ValueError(
            f"cv='loo' would factor a matrix of {n_members:,} rows, and the limit is {MOST_MEMBERS:,}. "
            "Use folds, such as cv=5."
        )


class LeftOut:
    """Of one design, under multiples of one penalty."""

    def __init__(self, design: LocalDesign, unit: Penalty) -> None:
        self.problem, self.unit = Problem(design, unit).conditioned(), unit
        assert self.problem.design.in_memory
        self.design = self.problem.design.in_memory
        self.roots: dict[bytes, Floats] = {}  # by their columns, from the last strength

    def shifts(self, alpha: float, coef: Floats) -> Floats:
        """Rows x margins: how far each row's margins would move, were it left out of the fit that found `coef`."""
        margins = self.design.margins(self.problem.inward(coef))
        margins += 0 if self.design.offset is None else self.design.offset.T
        penalty = self.unit.scaled(alpha)
        design, is_member, ridge = self._narrowed(self._members(penalty, coef), self._ridge(penalty, coef), alpha)
        check_size(np.count_nonzero(is_member))
        if not is_member.any():
            return np.zeros_like(margins)
        design = LocalDesign(design.storage, design.y, design.loss, design.weights, np.ascontiguousarray(margins.T))
        roots = _inverse_roots(design, is_member, ridge)
        size = max(BLOCK_ELEMENTS // (roots.shape[0] * roots.shape[2]), 256)
        blocks = np.array_split(np.arange(design.n_rows), -(-design.n_rows // size))
        return np.vstack([_steps(design.rows(rows), roots) for rows in blocks])

    def _members(self, penalty: Penalty, coef: Floats) -> Mask:
        is_member = np.ones(coef.shape, bool) if penalty.l1 is None else (coef != 0) | (penalty.l1 == 0)
        if penalty.bounds is not None:
            is_member &= (penalty.bounds[0] < coef) & (coef < penalty.bounds[1])
        is_member[-1] &= penalty.fit_intercept
        return is_member

    @cached_property
    def _is_lone(self) -> Mask:
        """The columns that only one row has."""
        weights = self.design.weights
        return (self.design if weights is None else self.design.with_weights(np.sign(weights))).nonzero_weights() == 1

    def _ridge(self, penalty: Penalty, coef: Floats) -> Floats:
        """Without its row, a lone column's coefficient is zero. This curvature for its L1 term ends the step there."""
        ridge = np.tile(penalty.l2, coef.shape[1])
        if penalty.l1 is not None:
            ridge[:-1][self._is_lone] += (penalty.l1 / np.where(coef != 0, abs(coef), np.inf))[:-1][self._is_lone]
        return ridge

    def _narrowed(self, is_member: Mask, ridge: Floats, alpha: float) -> tuple[LocalDesign, Mask, Floats]:
        """The design of the members' columns, the members, and their ridges.

        Where a margin has more columns under a ridge than there are rows, a root of the rows' Gram matrix stands in.
        """
        design, l2 = self.design, self.unit.l2[:, 0]
        is_pooled = is_member & (ridge > 0) & (ridge == alpha * self.unit.l2)
        is_pooled[-1] = False
        is_pooled &= is_pooled.sum(axis=0) > design.n_rows
        if is_pooled.any():
            sizes = design.moments.squares[:, 0] / np.where(l2[:-1] > 0, l2[:-1], np.inf)
            is_pooled[:-1] &= (sizes <= WIDEST_SQUARES * (np.sort(sizes)[-design.n_rows] or np.inf))[:, None]
        is_member = is_member & ~is_pooled
        kept = np.append(np.flatnonzero(is_member[:-1].any(axis=1)), -1)
        part, is_member, ridge = design.with_columns(kept[:-1]), is_member[kept], ridge[kept]
        if not is_pooled.any():
            return part, is_member, ridge
        check_size(np.count_nonzero(is_member) + design.n_rows * np.count_nonzero(is_pooled.any(axis=0)))
        keys = [pool.tobytes() if pool.any() else b"" for pool in is_pooled.T]
        self.roots = {
            key: self.roots[key] if key in self.roots else self._root(np.flatnonzero(pool))
            for key, pool in dict(zip(keys, is_pooled.T, strict=True)).items()
            if key
        }
        owners = [np.tile([key == own for own in keys], (root.shape[1], 1)) for key, root in self.roots.items()]
        is_member, rest = np.vstack([*owners, is_member]), part.storage.to_array()
        X = np.hstack([*self.roots.values(), rest.toarray() if sp.issparse(rest) else rest])
        return part.with_storage(DenseStorage(X)), is_member, np.vstack([*(alpha * own for own in owners), ridge])

    def _root(self, columns: Indices) -> Floats:
        X, scales = self.design.with_columns(columns).storage.to_array(), self.unit.l2[columns, 0] ** -0.5
        X = X @ sp.diags_array(scales) if sp.issparse(X) else X * scales
        gram = (X @ X.T).toarray() if sp.issparse(X) else X @ X.T
        factor, order, rank, _ = dpstrf(gram, lower=True, overwrite_a=True)
        return np.tril(factor[:, :rank])[np.argsort(order)]


def _inverse_roots(design: LocalDesign, is_member: Mask, ridge: Floats) -> Floats:
    """R, as margins x coefficients x rank, where R @ R.T inverts the Hessian at the design's offset."""
    margins, rows = np.divmod(np.flatnonzero(is_member.T), len(is_member))
    hessian = np.array(design.hessian(design.evaluate(np.zeros(is_member.shape)), Plan(rows, margins)))
    hessian[np.diag_indices(len(rows))] += ridge[rows, margins]
    scales = np.where(hessian.diagonal() > 0, hessian.diagonal(), np.inf) ** -0.5
    hessian *= scales
    hessian *= scales[:, None]
    factor, order, rank, _ = dpstrf(hessian.T, LEAST_PIVOT, overwrite_a=True)
    order, roots = order[:rank] - 1, np.zeros((*is_member.T.shape, max(rank, 1)))
    if rank:
        roots[margins[order], rows[order]] = (
            np.triu(dtrtri(factor[:rank, :rank], overwrite_c=True)[0]) * scales[order, None]
        )
    return roots


def _steps(part: LocalDesign, roots: Floats) -> Floats:
    """A (I - D A)⁻¹ g for each row, where g and D are its loss's derivatives, and A = x H⁻¹ x.T."""
    assert part.offset is not None
    whitened = np.stack([part.margins(root) for root in roots], axis=1)
    weights, identity = np.ones((part.n_rows, 1)) if part.weights is None else part.weights[:, None], np.eye(len(roots))
    chances = expit(part.offset.T) if len(roots) == 1 else softmax(part.offset.T, axis=1)
    gradients = weights * (chances - part.loss.shares(part.y))
    if len(roots) == 1:
        reach = np.einsum("ikr,ikr->ik", whitened, whitened)
        return reach * gradients / np.maximum(1 - weights * chances * expit(-part.offset.T) * reach, LEAST_PIVOT)
    reach, curvatures = (
        whitened @ whitened.swapaxes(1, 2),
        (weights * chances)[:, :, None] * (identity - chances[:, None]),
    )
    return (reach @ np.linalg.solve((1 + LEAST_PIVOT) * identity - curvatures @ reach, gradients[:, :, None]))[:, :, 0]
