"""A fine path under an L1 term, a stretch of strengths at a time.

A stretch is solved on one copy of the likeliest columns, and its fits share a Hessian. One pass over X then takes the
gradients at all their dual points. Where the term holds every other column at zero against one, that fit's proof holds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlogit import _routes
from fastlogit._problem import Problem, Solution, Status
from fastlogit._solvers.paths.extrapolation import MOST_KNOWN, Extrapolation, Fit, NewProgress
from fastlogit._solvers.solve import widened_coef
from fastlogit._types import Floats, Indices, Mask

MOST_MARGINS, MOST_VALUES = 16, 1 << 24  # of a stretch's fits together; and of their residuals, or gradients
CHECK_SHARE = 0.04  # of a stretch's work, which one plain pass over X may be
NEARLY, SPARE = 0.98, 0.93  # of the term: a set must have what the first would release, and a new one what the second
GROWTH, LEAST_GROWTH, LEAST_SHARE = 2, 12, 1 / 50  # of a set: over the columns in use, in columns, and of all columns
N_SHARING, OUTLOOK = 4, 2  # fits that share a Hessian; it has the columns that are near to entering for so many


class Point(NamedTuple):
    alpha: float
    columns: Indices
    solution: Solution  # on those
    aim: Floats  # its coefficients after any step that was not worth a pass
    n_iter: int


class Stretches:
    def __init__(self, problem: Problem, start: Floats | None) -> None:
        """The problem has the penalty at strength 1."""
        self.problem, self.unit = problem.compressed().conditioned(), problem.penalty
        assert self.problem.design.in_memory
        assert self.unit.l1 is not None
        self.design, self.scales = self.problem.design.in_memory, np.where(self.unit.l1 > 0, self.unit.l1, 1)
        self.term, self.null_coef = self.unit.kernel(self.design.n_margins), self.problem.null_coef()
        self.null_value = -math.inf if self.design.has_offset else self.design.loss.null_value(self.design.class_totals)
        self.coef = self.null_coef if start is None else self.unit.feasible(self.problem.inward(start))
        self.subset, self.method = _routes.set_method(self.design.kernel(), self.design.is_sparse)
        self.is_chosen, self.points = np.zeros(self.design.n_columns, bool), list[Point]()
        self.unproven: dict[float, Point] = {}
        self.gradients: list[tuple[float, Floats]] = []  # at the ends of the last stretch

    def fits(self, alphas: list[float], new_progress: NewProgress) -> Iterator[Fit]:
        """They end early at a fit that does not converge."""
        self.outlook = (alphas[-1] / alphas[0]) ** (OUTLOOK / len(alphas))
        design, is_missing = self.design, np.zeros_like(self.is_chosen)
        most = min(MOST_MARGINS, MOST_VALUES / max(design.n_rows, design.n_columns)) / design.n_margins
        self.gradients, done, length = [(alphas[0], design.evaluate(self.coef).gradient)], 0, most
        while done < len(alphas):
            stretch = alphas[done : done + max(int(length), 1)]
            self._choose(stretch[-1], is_missing)
            points, residuals, spent = self._solve(stretch, new_progress)
            if not points:
                return
            n_proven, is_missing = self._check(points, residuals)
            for point in points[:n_proven]:
                self.coef = self._widened(point.columns, point.solution.coef)
                if self.problem.is_swamped(self.coef):
                    return
                coef = self.problem.outward(self.coef)
                if design.n_margins > 1:
                    coef = design.loss.canonical(coef.copy(), self.unit.unrestrained, design.class_totals)
                yield replace(point.solution, coef=coef), point.n_iter
            self.unproven = {point.alpha: point for point in points[n_proven:]}
            self.points, done = [*self.points, *points[:n_proven]][-MOST_KNOWN:], done + n_proven
            if n_proven == len(points) < len(stretch):
                return
            length = min(design.pass_cost * len(points) / (CHECK_SHARE * spent), 2 * n_proven + 2, most)

    def _widened(self, columns: Indices, coef: Floats) -> Floats:
        return widened_coef(coef, columns, self.design.n_columns)

    def _urges(self, gradient: Floats, alpha: float) -> Floats:
        """For each column, by how much its gradient exceeds the term, as a strength. Infinite if it is in use."""
        violations = self.term.violations_at(self.coef, np.ascontiguousarray(gradient), alpha) / self.scales
        return violations[:-1, 0] if self.design.n_margins == 1 else violations[:-1].max(axis=1)

    def _choose(self, alpha: float, is_missing: Mask) -> None:
        """Keep the set, unless it lacks a column that is likely to have entered by this strength."""
        if self.is_chosen.all():
            return
        (earlier, before), (later, gradient) = self.gradients[0], self.gradients[-1]
        if earlier > later:
            gradient = gradient + (gradient - before) * ((later - alpha) / (earlier - later))
        urges = self._urges(gradient, SPARE * alpha)
        if self.is_chosen.any() and not (is_missing.any() or (urges[~self.is_chosen] > (NEARLY - SPARE) * alpha).any()):
            return
        least = LEAST_GROWTH + int(LEAST_SHARE * len(urges))
        size = min(int((urges > 0).sum()) + LEAST_GROWTH, int(GROWTH * (urges == np.inf).sum()) + least)
        size = min(max(size, least), len(urges))
        is_chosen = is_missing | (self.is_chosen & is_missing.any())  # so that the sets cannot cycle
        is_chosen[np.argpartition(urges, -size)[-size:]] = True
        if (groups := self.unit.groups) is not None:
            is_chosen = np.bincount(groups[:-1], is_chosen)[groups[:-1]] > 0
        self.is_chosen, self.columns = is_chosen, np.flatnonzero(is_chosen)
        self.subset.take_columns(self.columns)
        self.method.start_afresh()
        rows = np.append(self.columns, -1)
        self.own_unit, self.own_null, self.path = (
            self.unit.columns(self.columns),
            self.null_coef[rows],
            Extrapolation(self.coef[rows]),
        )
        for point in self.points:
            self.path.add(point.alpha, self._widened(point.columns, point.aim)[rows])

    def _solve(self, alphas: list[float], new_progress: NewProgress) -> tuple[list[Point], list[Floats], float]:
        """The fits on the set, their dual points, and their work."""
        points, residuals, spent = [], [], 1.0
        self.method.expect(N_SHARING, self.outlook)
        for alpha in alphas:
            penalty, progress = self.own_unit.scaled(alpha), new_progress()
            kernel, guess = penalty.kernel(self.design.n_margins), self.path.guess(alpha, penalty)
            if point := self.unproven.get(alpha):
                guess = self._widened(point.columns, point.aim)[np.append(self.columns, -1)]
            status, coef, loss, value, bound, _ = self.method.solve(
                kernel, progress, guess, self.own_null, self.null_value, True
            )
            if status is not Status.CONVERGED:
                break
            step, solution = self.method.spare_step(), Solution(coef, loss, status, value, bound)
            points.append(Point(alpha, self.columns, solution, coef if step is None else coef + step, progress.n_iter))
            self.path.add(alpha, points[-1].aim)
            residuals.append(self.subset.residuals_at(solution.lower_bound > -math.inf))
            spent += progress.spent
        return points, residuals, spent

    def _check(self, points: list[Point], residuals: list[Floats]) -> tuple[int, Mask]:
        """How many of the fits are proven, and the columns that the next one lacks."""
        if self.is_chosen.all():
            return len(points), ~self.is_chosen
        gradients = np.hsplit(self.design.transposed_product(np.vstack(residuals)), len(points))
        n_proven = 0
        for point, gradient in zip(points, gradients, strict=True):
            if (is_missing := (self._urges(gradient, point.alpha) > 0) & ~self.is_chosen).any():
                break
            n_proven += 1
        self.gradients = [self.gradients[-1], (point.alpha, gradient.copy())]
        return n_proven, is_missing
