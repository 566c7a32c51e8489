"""The last few solutions along a path, from which the next is guessed."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution
from fastlogit._types import Floats, Indices

Fit = tuple[Solution, int]  # with its number of iterations
NewProgress = Callable[[], Progress]  # gives each strength its limits
LONGEST_STRIDE = math.log(2)  # over a larger ratio of strengths, the path is not straight


class Trail:
    def __init__(self, start: Floats) -> None:
        self.alphas: deque[float] = deque([0.0], maxlen=2)  # a start lies on no line
        self.coefs: deque[Floats] = deque([start], maxlen=2)

    def of_rows(self, rows: Indices) -> Trail:
        trail = Trail(self.coefs[0][rows])
        for alpha, coef in zip(self.alphas, self.coefs, strict=True):
            trail.add(alpha, coef[rows])
        return trail

    def add(self, alpha: float, coef: Floats) -> None:
        self.alphas.append(alpha)
        self.coefs.append(coef)

    def guess(self, alpha: float, penalty: Penalty) -> Floats:
        """Continue the line through the last two solutions, in log(alpha), without crossing a kink of the L1 norm."""
        last = self.coefs[-1]
        if len(self.coefs) < 2 or not self.alphas[0] > self.alphas[1] > alpha > 0:
            return last
        behind, ahead = math.log(self.alphas[0] / self.alphas[1]), math.log(self.alphas[1] / alpha)
        if ahead > min(2 * behind, LONGEST_STRIDE):
            return last
        guess = last + (ahead / behind) * (last - self.coefs[0])
        if penalty.l1 is not None:
            guess = np.where((guess * last <= 0) & (penalty.l1 > 0), 0, guess)
        return penalty.feasible(guess)
