"""A binary fit of each class against the rest, put side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalty import Penalty
from fastlogit._problem import Solution
from fastlogit._solvers.paths.extrapolation import Fit
from fastlogit._types import Floats

Fits = Callable[[Design, Penalty, Floats | None], Iterable[Fit]]  # one, or those of a path


def fit_each_class(fits: Fits, design: Design, penalty: Penalty, start: Floats | None = None) -> list[Fit]:
    """One class after another, since a path under way holds a Hessian."""
    by_class = [
        list(fits(design.one_versus_rest(k), penalty.margin(k), None if start is None else start[:, [k]]))
        for k in range(design.n_margins)
    ]
    by_step = (zip(*own, strict=True) for own in zip(*by_class, strict=True))
    return [(side_by_side(solutions), max(n_iters)) for solutions, n_iters in by_step]


def side_by_side(solutions: Sequence[Solution]) -> Solution:
    worst = max(solutions, key=lambda solution: solution.status.value)
    coef = np.hstack([solution.coef for solution in solutions])
    loss, value, bound = np.sum([(each.loss, each.value, each.lower_bound) for each in solutions], axis=0).tolist()
    return Solution(coef, loss, worst.status, value, bound, worst.ray, worst.culprits)
