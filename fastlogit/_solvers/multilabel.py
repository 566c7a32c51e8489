"""A binary fit of each label. Under a ridge the labels share their passes, and only what is left goes one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from fastlogit import _routes, _starts, _threads
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers import lockstep
from fastlogit._solvers.one_versus_rest import side_by_side
from fastlogit._solvers.solve import solve
from fastlogit._span import Span
from fastlogit._types import Floats, Indices

LEAST_LABELS = 4  # fewer are solved sooner one by one
MOST_LABELS = 128  # at once: more would leave the caches, and multiply the working memory
VECTOR_LABELS = 16  # in the widest vector
BATCH_TOL = 0.3  # of `tol`: dual ascent proves the sum of its labels, and a small one may hold more than its share

Found = Iterator[tuple[Indices, Solution]]  # some labels, and their solution or the start of one


def solve_labels(
    design: Design, penalty: Penalty, new_progress: Callable[..., Progress], start: Floats | None = None
) -> Solution:
    """`new_progress` gives each fit its limits, with any factor on its `tol`."""
    coef, solutions = np.asfortranarray(Problem(design, penalty).null_coef()), []
    # A free intercept alone predicts a label that never varies.
    is_open = design.class_totals.reshape(-1, 2).all(axis=1) | (not penalty.has_free_intercept)
    guesses = {k: None if start is None else start[:, [k]] for k in np.flatnonzero(is_open).tolist()}
    for labels, found in _together(design, penalty, np.flatnonzero(is_open), new_progress, start):
        if found.status is Status.CONVERGED:
            coef[:, labels] = found.coef
            solutions.append(replace(found, coef=found.coef[:, :0]))
            for k in labels.tolist():
                del guesses[k]
        else:
            guesses.update({k: found.coef[:, [at]] for at, k in enumerate(labels.tolist())})
    for k, own_start in guesses.items():
        found = solve(Problem(design.one_versus_rest(k), penalty.margin(k)), new_progress(), own_start)
        coef[:, [k]] = found.coef
        solutions.append(replace(found, coef=found.coef[:, :0]))
    return replace(side_by_side(solutions) if solutions else Solution(coef, 0.0, Status.CONVERGED), coef=coef)


def _together(
    design: Design, penalty: Penalty, labels: Indices, new_progress: Callable[..., Progress], start: Floats | None
) -> Found:
    if len(labels) < LEAST_LABELS or not penalty.is_smooth or penalty.unpenalised.any():
        return
    problem = Problem(design, penalty).conditioned()
    if (route := _routes.labels_route(problem, labels[0])) is None:
        return
    if route == "dual":
        yield from _by_dual_ascent(problem.design, penalty, labels, new_progress)
        return
    span = Span(cast(LocalDesign, problem.design), penalty) if route == "row span" else None
    for some in np.array_split(labels, -(-len(labels) // MOST_LABELS)):
        guess = None if start is None else problem.inward(start[:, some])
        with np.errstate(all="ignore"):
            solutions = lockstep.start(_routes.of_labels(problem.design, some), penalty, new_progress(), guess, span)
        for own, solution in zip(some[:, None], solutions, strict=False):
            yield own, replace(solution, coef=problem.outward(solution.coef))


def _by_dual_ascent(design: Design, penalty: Penalty, labels: Indices, new_progress: Callable[..., Progress]) -> Found:
    """A thread takes a few vectors of labels at a time."""
    size = VECTOR_LABELS * (1 if len(labels) <= 4 * VECTOR_LABELS else 2)
    batches = np.split(labels, range(size, len(labels) - 1, size))
    progresses = [new_progress(BATCH_TOL) for _ in batches]
    problems = [Problem(_routes.of_labels(design, some), penalty) for some in batches]
    found = _threads.run(lambda at: _starts.by_dual_ascent(problems[at], progresses[at]), len(batches))
    yield from ((some, own) for some, own in zip(batches, found, strict=True) if own)
