"""The last solutions along a path, from which the next is guessed."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastlogit._penalty import Penalty
from fastlogit._problem import Progress, Solution
from fastlogit._types import Floats

Fit = tuple[Solution, int]  # with its number of iterations
NewProgress = Callable[[], Progress]  # gives each strength its limits
LONGEST_STRIDE = math.log(2)  # over a larger ratio of strengths, the path is not straight
MOST_KNOWN = 4
SMOOTH = 0.5  # a polynomial's term helps if the next one's is under this share of it


class Extrapolation:
    """Newton's polynomial in log(alpha). Where columns keep entering, only its line holds."""

    def __init__(self, start: Floats | None) -> None:
        self.logs: list[float] = []  # the latest first; a start lies on no curve
        self.differences = [] if start is None else [start]

    def add(self, alpha: float, coef: Floats) -> None:
        log = math.log(alpha) if alpha else -math.inf
        is_near = self.logs and 0 < self.logs[0] - log <= LONGEST_STRIDE
        earlier, differences = self.logs[: MOST_KNOWN - 1] if is_near else [], [coef]
        for other, difference in zip(earlier, self.differences, strict=False):
            differences.append((differences[-1] - difference) / (log - other))
        self.logs, self.differences = [log, *earlier], differences

    def guess(self, alpha: float, penalty: Penalty) -> Floats | None:
        """As far as the penalty stays smooth."""
        if len(self.logs) < 2 or not alpha:
            return self.differences[0] if self.differences else None
        last, aheads = self.differences[0], [math.log(alpha) - log for log in self.logs]
        if not 0 < -aheads[0] <= min(2 * (self.logs[1] - self.logs[0]), LONGEST_STRIDE):
            return last
        guess = last + aheads[0] * self.differences[1]
        if len(aheads) == MOST_KNOWN:
            second, third = self.differences[2:]
            if abs(aheads[2] * third).sum() < SMOOTH * abs(second).sum():
                guess += aheads[0] * aheads[1] * (second + aheads[2] * third)
        if penalty.l1 is not None:
            guess[:-1] *= np.sign(guess[:-1]) * last[:-1] > 0 if penalty.groups is None else last[:-1] != 0
        return guess
