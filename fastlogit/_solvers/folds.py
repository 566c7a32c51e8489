"""Paths of several folds of a tall design, in step, so that they share each pass over X.

A pass is bound by memory, so evaluating a block of rows for every fold while it is in cache costs little more than for
one. The Hessians share a pass too: rows that train the same folds are summed once.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.design import Point
from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._solvers import columns, costs, factors
from fastlogit._solvers.curvature import MOST_NOISE
from fastlogit._solvers.following import Team, rough_fit
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.reused import ReusedHessian
from fastlogit._solvers.trail import Fit, NewProgress
from fastlogit._types import Floats

MOST_TOGETHER = 5  # folds; each holds a few values a row
LEAST_PASS_COST = 20 * costs.CALL
MOST_GRAM_PASSES = 12
BLOCK_ENTRIES = 1 << 18


def suit(design: LocalDesign, parts: list[LocalDesign]) -> bool:
    """Whether `solve_folds` can take these folds, and would be quicker than taking each alone."""
    one_pass = costs.one_pass(design)
    if design.n_margins > 1 or design.is_sparse or len(parts) < 2:
        return False
    if one_pass < LEAST_PASS_COST or costs.gram(design, GramPlan(single=True)) > MOST_GRAM_PASSES * one_pass:
        return False
    if design.n_rows < 20 * design.n_columns or not all(part.class_totals.all() for part in parts):
        return False
    with np.errstate(all="ignore"):
        return columns.are_ordinary(design.moments, Penalty.none(design.n_columns))


def solve_folds(
    design: LocalDesign, parts: list[LocalDesign], units: list[Penalty], alphas: Floats, new_progress: NewProgress
) -> Iterator[list[Fit]]:
    """For each strength, every fold's fit. Each of `parts` is `design` with other weights."""
    team = _Folds(design, parts, rough_fit(design, units[0].scaled(alphas[0])))
    for alpha in alphas:
        with np.errstate(all="ignore"):
            fits = team.fit([unit.scaled(alpha) for unit in units], new_progress)
        yield fits


class _Folds(Team):
    def __init__(self, design: LocalDesign, parts: list[LocalDesign], start: Floats) -> None:
        super().__init__(design, parts, start, GramPlan(single=True))
        self.trained = [_weights(part) > 0 for part in parts]
        # Bit k says whether a row trains fold k.
        patterns = sum(rows.view(np.uint8) << k for k, rows in enumerate(self.trained))
        self.cells = {pattern: patterns == pattern for pattern in np.flatnonzero(np.bincount(patterns)) if pattern}

    def evaluate(self, designs: list[LocalDesign], coefs: list[Floats]) -> list[Point]:
        design = self.design
        offset = None if design.offset is None else design.offset.ravel()
        curvatures, block = [np.zeros((1, design.n_rows)) for _ in designs], max(BLOCK_ENTRIES // design.n_columns, 512)
        members = list(zip([coef.ravel() for coef in coefs], map(_weights, designs), curvatures, strict=True))

        def add_rows(start: int, stop: int) -> Floats:
            totals = np.zeros((len(designs), design.n_columns + 2))
            for first in range(start, stop, block):
                last = min(first + block, stop)
                for (coef, weights, curvature), total in zip(members, totals, strict=True):
                    if weights[first] or weights[first:last].any():
                        _native.loss_and_gradient(
                            design.matrix, coef, design.y, weights, offset, curvature, total, first, last
                        )
            return totals

        n_parts = _threads.count_parts(design.n_rows, design.n_entries / 4)
        totals = _threads.sum_over_rows(add_rows, design.n_rows, n_parts)
        return [
            Point(coef, float(total[-1]), total[:-1, None], curvature)
            for coef, total, curvature in zip(coefs, totals, curvatures, strict=True)
        ]

    def renew_hessians(self) -> None:
        curvature = reduce(np.maximum, [follower.point.curvature for follower in self.followers])
        cells = {bits: self.design.weighted_gram(curvature[0] * rows, self.plan) for bits, rows in self.cells.items()}
        for k, (follower, rows) in enumerate(zip(self.followers, self.trained, strict=True)):
            gram = reduce(add, [cell for bits, cell in cells.items() if bits >> k & 1])
            if self.plan.single and factors.Arrow(deepcopy(gram), np.zeros(gram.block.stop)).noise_share > MOST_NOISE:
                self.plan = GramPlan()
                return self.renew_hessians()
            follower.hessian = ReusedHessian([gram], replace(follower.point, curvature=curvature * rows))


def _weights(part: LocalDesign) -> Floats:
    assert part.weights is not None
    return part.weights
