"""The last two solutions along a path, from which the next is guessed."""

from __future__ import annotations

import math
from collections.abc import Callable

from fastlogit._penalty import Penalty
from fastlogit._problem import Progress, Solution
from fastlogit._solvers.solve import Solver
from fastlogit._types import Floats

Fit = tuple[Solution, int]  # with its number of iterations
NewProgress = Callable[[], Progress]  # gives each strength its limits
LONGEST_STRIDE = math.log(2)  # over a larger ratio of strengths, the path is not straight


class Extrapolation:
    def __init__(self, start: Floats | None) -> None:
        self.known: list[tuple[float, Floats]] = [] if start is None else [(0.0, start)]  # a start lies on no line

    def add(self, alpha: float, coef: Floats) -> None:
        self.known = [*self.known[-1:], (alpha, coef)]

    def guess(self, alpha: float, penalty: Penalty) -> Floats | None:
        """Continue the line in log(alpha), as far as the penalty stays smooth."""
        if len(self.known) < 2:
            return self.known[0][1] if self.known else None
        (first, before), (second, last) = self.known
        if not first > second > alpha > 0:
            return last
        behind, ahead = math.log(first / second), math.log(second / alpha)
        if ahead > min(2 * behind, LONGEST_STRIDE):
            return last
        guess = last + (ahead / behind) * (last - before)
        if penalty.l1 is not None:
            guess[:-1] *= guess[:-1] * last[:-1] > 0 if penalty.groups is None else last[:-1] != 0
        return guess

    def fit(self, solver: Solver, unit: Penalty, alpha: float, progress: Progress) -> Fit:
        penalty = unit.scaled(alpha)
        solution = solver.solve(penalty, progress, self.guess(alpha, penalty))
        self.add(alpha, solution.coef)
        return solution, progress.n_iter
