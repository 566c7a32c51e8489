"""Block coordinate descent, for sparse data under a penalty that keeps most columns at zero.

Each round takes the columns that are in use or nearly so, joins the correlated ones in blocks, and sweeps them with
Anderson's extrapolation (Bertrand and Massias, 2021). Newton's method takes over if that turns out slow.
"""

from __future__ import annotations

import math

import numpy as np

from fastlogit import _native
from fastlogit._designs.local import LocalDesign
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import costs
from fastlogit._solvers.directions.working_set import distances, nearest
from fastlogit._solvers.duality import Dual
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.starts.start import Solve, Start
from fastlogit._types import Floats, Indices

LEAST_HESSIAN = 20  # passes: where a Hessian costs less, Newton's method is quicker
NEARLY = 0.9  # of the penalty: a column that would enter under this share of it is swept
FIRST_SET, GROWTH = 1 / 6, 3  # of the rows; of the columns in use
ROUND_GAIN = 1e-4  # of its first sweep's: by then the blocks and the set are out of date
ROUND_SWEEPS, MOST_SWEEPS = 20, 400
MEMORY = 6  # sweeps
NEWTON_HESSIANS = 4  # that Newton's method would need from here


def suits(design: LocalDesign, penalty: Penalty) -> bool:
    if not (design.is_sparse and penalty.makes_zeros and penalty.kernel):
        return False
    return costs.held_hessian(design, costs.exact_plan(design)) > LEAST_HESSIAN * costs.one_pass(design)


class Round:
    def __init__(self, design: LocalDesign, penalty: Penalty, at: Iterate, columns: Indices) -> None:
        assert penalty.kernel is not None
        self.rows, self.penalty = np.append(columns, design.n_columns), penalty.columns(columns)
        self.coef, self.value, transposed = at.coef[self.rows], at.value, design.storage.transposed_with_ones.matrix
        blocks = _native.correlated_blocks(design.matrix, transposed, self.rows, design.couplings(at.point).sum(axis=0))
        keys = np.random.default_rng(len(columns)).permutation(len(blocks))[blocks]
        self.order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[self.order], prepend=-1, append=-1))
        entering = self.penalty.scaled(NEARLY).proximal(-at.point.gradient[self.rows], np.ones((1, 1))) != 0
        awake = np.logical_or.reduceat((entering | self.penalty.face(self.coef).mask | (self.coef != 0))[self.order], starts[:-1])
        self.descent = _native.BlockDescent(
            transposed, self.rows[self.order], starts, awake.view(np.uint8), at.point.curvature, design.flat_offset, penalty.kernel
        )
        self.descent.move_to(self.coef[self.order])
        self.sweep_cost = 3 * self.descent.n_entries + 100 * np.count_nonzero(awake)
        self.ends, self.changes = np.empty((2, MEMORY, self.coef.size))
        self.n_known = 0

    def sweep(self) -> float:
        """Returns about the gain."""
        swept, coef, scales = self.coef[self.order], np.empty_like(self.coef), np.empty_like(self.coef)
        gain = self.descent.sweep(swept)
        coef[self.order], scales[self.order] = swept, self.descent.scales
        slot, self.n_known = self.n_known % MEMORY, self.n_known + 1
        self.ends[slot], self.changes[slot] = coef.ravel(), ((coef - self.coef) * scales).ravel()
        if (count := min(self.n_known, MEMORY)) > 1 and 0 < gain < math.inf:
            products = np.array([_native.inner_products(self.changes[:count], change) for change in self.changes[:count]])
            shares = _native.Cholesky.of(products, 1e-9 * products.diagonal()).solve(np.ones(count))
            aim, face = np.zeros_like(coef), self.penalty.face(coef)
            _native.add_combination(aim.ravel(), shares / shares.sum(), self.ends[:count])
            aim = np.where(face.mask, np.clip(aim, face.lower, face.upper), coef)
            if (value := self.descent.move_to(aim[self.order])) <= self.value * (1 + 1e-14) - 0.7 * gain:
                self.coef, self.value = aim, value
                return gain
        self.coef, self.value = coef, self.descent.move_to(swept)
        return gain


def start(
    design: LocalDesign, penalty: Penalty, progress: Progress, solve: Solve, guess: Floats | None = None
) -> Start | Solution:
    objective, weaker = Objective(design, penalty, progress.work), penalty.scaled(NEARLY)
    at, dual = objective.start_at(guess)[0], Dual(objective)
    needed, n_sweeps, spent, gain = 1e-2 * progress.proof_target**2, 0, 0.0, math.inf
    progress.work.note("block coordinate descent")
    while 2 * progress.n_iter < progress.max_iter and n_sweeps < MOST_SWEEPS:
        goal, nearness = progress.proof_target * at.value, distances(design, weaker, at.coef, at.point.gradient)
        if gain < progress.target * at.value or (guess is not None and not n_sweeps):
            if (forecast := dual.forecast(at)) <= 0.8 * goal and (gap := dual.certify(at, None, goal).gap) <= goal:
                if not progress.steps:
                    progress.record(at.value, gap / at.value)
                return Solution(at.coef, at.point.loss, Status.CONVERGED, at.value, at.value - gap)
            if n_sweeps and (penalty.unpenalised.any() or not progress.wants_proof):
                break
            if gain < math.inf and forecast < 100 * goal:  # the gap goes as the root of a sweep's gain
                needed = gain / at.value * min(0.3 * goal / forecast, 0.3) ** 2
        n_used, n_wanted = np.count_nonzero(nearness == -np.inf), np.count_nonzero(nearness < 0)
        if spent > NEWTON_HESSIANS * costs.THREADS * costs.exact_hessian(design, n_wanted):
            break
        size = min(n_wanted, max(GROWTH * n_used, int(FIRST_SET * design.n_rows)))
        progress.next_iteration()
        descent, gains = Round(design, penalty, at, nearest(nearness, max(size, 1))), [math.inf]
        # The more columns wait to enter, the sooner the set is out of date.
        enough = max(ROUND_GAIN * (n_sweeps < 3 * ROUND_SWEEPS), 0.1 * (1 - n_used / max(n_wanted, 1)) ** 4)
        while len(gains) <= ROUND_SWEEPS and gains[-1] > max(needed * at.value, enough * gains[min(len(gains) - 1, 1)] * (len(gains) > 1) if len(gains) > 1 else 0):
            gains.append(descent.sweep())
            objective.count_pass()
        coef, before, gain = np.zeros_like(at.coef), at, gains[-1]
        coef[descent.rows] = descent.coef
        at, n_sweeps, spent = objective.at(coef), n_sweeps + len(gains), spent + (len(gains) + 3) * descent.sweep_cost
        import os
        if os.environ.get("V"): print(n_used, n_wanted, size, len(gains) - 1, f"{at.value:.10g} {gains[1]/at.value:.1e} {gain/at.value:.1e} fc {dual.forecast(at)/goal:.1e}", descent.descent.n_entries)
        if not at.value <= before.value * (1 + 1e-12):
            return Start(before.coef)
        progress.record(at.value, max(1 - at.value / before.value, 0))
    return Start(at.coef)
