"""Starts that are only a few large calls."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastlogit import _native, _span
from fastlogit._designs.design import Design
from fastlogit._problem import Problem, Progress, Solution, Status

Solve = Callable[[Problem, _native.Progress], Solution]

SAMPLE_SHARE, SAMPLE_TOL = 1 / 16, 0.02
LEAST_ROWS_PER_COLUMN = 20  # in each class of the sample
NEAR = 1e-6  # from a larger gap, dense rows go on better without dual ascent's coefficients
LEAST_SPAN_WIDTH = 3  # columns for each row
SPAN_COST, SPAN_PASSES = 0.03, (25, 200)  # for each row and entry; the least and most passes that it saves


def is_tall(design: Design) -> bool:
    totals = design.class_totals
    if not SAMPLE_SHARE * design.n_rows / len(totals) >= LEAST_ROWS_PER_COLUMN * design.n_columns > 0:
        return False
    return bool(totals.min() * design.n_rows >= 2 * design.n_columns * totals.sum())


def from_sample(problem: Problem, progress: _native.Progress, solve: Solve) -> Solution | None:
    sample = problem.design.sample(SAMPLE_SHARE * problem.design.n_rows)
    try:
        found = solve(Problem(sample, problem.penalty), Progress(SAMPLE_TOL, 15, wants_proof=False))
    except ValueError:  # the fit of all rows will meet the cause, and name its row rightly
        return None
    if found.status is not Status.CONVERGED:
        return None
    progress.note("a sample's fit")
    return Solution(problem.outward(found.coef), math.nan, Status.RUNNING)


def repays_span(problem: Problem) -> bool:
    """Conjugate gradients take about as many passes as the root of how far a row's residual moves its own margin."""
    design = problem.design.in_memory
    if design is None or design.is_sparse or design.n_columns < LEAST_SPAN_WIDTH * design.n_rows:
        return False
    n_passes = SPAN_COST * design.n_rows * design.n_entries / design.pass_cost
    lengths = _span.squared_lengths(design, problem.conditioned().penalty)
    if np.isinf(lengths).sum() >= design.n_rows / 2:
        return False
    return n_passes <= np.clip(2 * math.sqrt(lengths.sum(where=lengths < np.inf) / design.n_rows), *SPAN_PASSES)


def in_span(problem: Problem, progress: _native.Progress, solve: Solve) -> Solution | None:
    """The tighter tolerance lets the gradient alone prove the gap."""
    problem = problem.conditioned()
    design = problem.design.in_memory
    assert design is not None
    span = _span.Span(design, problem.penalty)
    found = solve(
        Problem(design.with_storage(span.storage), span.penalty), Progress(1e-4 * progress.tol, wants_proof=False)
    )
    progress.note("the span of the rows")
    return Solution(problem.outward(span.expanded(found.coef)), math.nan, Status.RUNNING)


def by_dual_ascent(problem: Problem, progress: _native.Progress, solve: Solve | None = None) -> Solution | None:
    """Its gap is its only rule for stopping."""
    return ascend(dual_ascent(problem), problem, progress) if progress.proof_target < math.inf else None


def dual_ascent(problem: Problem) -> _native.DualAscent:
    design = problem.design.in_memory
    assert design is not None
    assert design.loss.ascent is not None
    return design.loss.ascent(design.fitting_kernel())


def ascend(ascent: _native.DualAscent, problem: Problem, progress: _native.Progress) -> Solution | None:
    design = problem.design
    intercepts = design.loss.null_intercepts(design.class_totals)
    if (found := ascent.solve(problem.penalty.kernel(design.n_margins), progress, intercepts)) is None:
        return None
    coef, loss, value, lower_bound = found
    solution = Solution(problem.outward(coef), loss, Status.RUNNING, value, lower_bound)
    if solution.gap <= progress.proof_target:
        solution.status = Status.CONVERGED
        return solution
    return solution if value < math.inf and (design.is_sparse or solution.gap < NEAR) else None
