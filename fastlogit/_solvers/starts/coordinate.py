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
from fastlogit._types import Floats, Indices, Mask

LEAST_HESSIAN = 20  # passes: where a Hessian costs less, Newton's method is quicker
NEARLY = 0.96  # of the penalty: a column that would enter under this share of it is swept
FIRST_SET, GROWTH = 1 / 6, 3  # of the rows; of the columns in use
ROUND_GAIN = 1e-4  # of a round's first gain: by then its blocks and its set are out of date
SETTLED_GAIN = 1e-8  # of the objective: from here on they no longer change
ROUND_STEPS, MOST_STEPS = 15, 150
SWEEPS, PATIENCE = 2, 0.1  # in a step; see the kernel
MEMORY = 6  # steps
NEWTON_HESSIANS = 4  # that Newton's method would need from here
NEWTON_SET = 1.25  # its columns, over those in use
USUAL_STEPS = 40  # that this method would. If Newton's costs less, it only finds the columns, in short rounds
SHORT_ROUND, FOUND_SHARE = 3, 0.6  # steps; of the wanted columns, in use


def suits(design: LocalDesign, penalty: Penalty) -> bool:
    if not (design.is_sparse and penalty.makes_zeros and penalty.kernel and design.y.ndim == 1):
        return False
    return costs.held_hessian(design, costs.exact_plan(design)) > LEAST_HESSIAN * costs.one_pass(design)


def _is_few(design: LocalDesign, n_columns: int) -> bool:
    """Whether Newton's method would be done with so many columns before X was transposed and swept."""
    gram = design.n_rows * costs.dense_gram_row(n_columns, False) * design.n_margins**2
    return gram + costs.factor(n_columns * design.n_margins) < 2 * LEAST_HESSIAN * costs.one_pass(design)


def _entering(penalty: Penalty, gradient: Floats) -> Mask:
    return penalty.proximal(-gradient, np.ones((1, 1))) != 0


def _step_cost(n_entries: int, n_visits: int) -> float:
    return (SWEEPS + 0.5) * (4 * n_entries + 100 * n_visits)


class Round:
    def __init__(self, design: LocalDesign, penalty: Penalty, at: Iterate, columns: Indices) -> None:
        assert penalty.kernel is not None
        self.rows, self.penalty = np.append(columns, design.n_columns), penalty.columns(columns)
        self.coef, self.value, transposed = at.coef[self.rows], at.value, design.storage.transposed_with_ones.matrix
        lengths = design.storage.transposed_with_ones.row_lengths()[self.rows]
        in_use = lengths[self.coef.any(axis=1)]
        gram = costs.sparse_gram(design, int(NEWTON_SET * in_use.sum())) * design.n_margins**2
        factor = costs.factor(int(NEWTON_SET * len(in_use)) * design.n_margins)
        self.newton_cost = NEWTON_HESSIANS * costs.THREADS * (gram + factor)
        self.is_brief = self.newton_cost < USUAL_STEPS * _step_cost(int(lengths.sum()), len(lengths)) * design.n_margins
        blocks = _native.correlated_blocks(design.matrix, transposed, self.rows, design.couplings(at.point).sum(axis=0))
        keys = np.random.default_rng(len(columns)).permutation(len(blocks))[blocks]
        keys[blocks == blocks[-1]] = -2
        self.order = len(keys) - 1 - np.argsort(keys[::-1], kind="stable")  # so the intercept is first
        starts = np.flatnonzero(np.diff(keys[self.order], prepend=-1, append=-1))
        entering = _entering(self.penalty.scaled(NEARLY), at.point.gradient[self.rows])
        self.is_awake = entering | self.penalty.face(self.coef).mask | (self.coef != 0)
        awake = np.logical_or.reduceat(self.is_awake[self.order], starts[:-1])
        self.descent = _native.BlockDescent(
            transposed,
            self.rows[self.order],
            starts,
            awake.view(np.uint8),
            at.point.curvature,
            design.flat_offset,
            penalty.kernel,
        )
        self.descent.move_to(self.coef[self.order])
        self.step_cost = _step_cost(self.descent.n_entries, int(awake.sum()))
        self.ends, self.changes = np.empty((2, MEMORY, self.coef.size))
        self.n_known = 0

    def holds(self, entering: Mask) -> bool:
        return np.count_nonzero(entering[self.rows] & self.is_awake) == np.count_nonzero(entering)

    def run(self, share: float, enough: float) -> list[float]:
        """Step until a gain is this share of the first, or `enough`. Returns the gains, relative to the objective."""
        gains, most_steps = [self._step() / self.value], SHORT_ROUND if self.is_brief else ROUND_STEPS
        while len(gains) < most_steps and gains[-1] > max(enough, share * gains[0] * (gains[0] > SETTLED_GAIN)):
            gains.append(self._step() / self.value)
        return gains

    def _step(self) -> float:
        swept, coef, scales = self.coef[self.order], np.empty_like(self.coef), np.empty_like(self.coef)
        gain = sum(self.descent.sweep(swept, PATIENCE) for _ in range(SWEEPS))
        coef[self.order], scales[self.order] = swept, self.descent.scales
        slot, self.n_known = self.n_known % MEMORY, self.n_known + 1
        self.ends[slot], self.changes[slot] = coef.ravel(), ((coef - self.coef) * scales).ravel()
        if (
            (count := min(self.n_known, MEMORY)) > 1
            and 0 < gain < self.value < math.inf
            and np.isfinite(self.changes[:count]).all()
        ):
            products = np.array(
                [_native.inner_products(self.changes[:count], change) for change in self.changes[:count]]
            )
            shares = _native.Cholesky.of(products, 1e-9 * products.diagonal()).solve(np.ones(count))
            aim, face = np.zeros_like(coef), self.penalty.face(coef)
            _native.add_combination(aim.ravel(), shares / shares.sum(), self.ends[:count])
            aim = np.where(face.mask, np.clip(aim, face.lower, face.upper), coef)
            if (value := self.descent.move_to(aim[self.order])) <= self.value * (1 + 1e-14) - 0.7 * gain:
                self.coef, self.value = aim, value
                return gain
        self.coef, self.value, self.n_known = coef, self.descent.move_to(swept), self.n_known * (gain < self.value)
        return gain


def start(
    design: LocalDesign, penalty: Penalty, progress: Progress, solve: Solve, guess: Floats | None = None
) -> Start | Solution:
    objective, weaker = Objective(design, penalty, progress.work), penalty.scaled(NEARLY)
    at, dual, descent = objective.start_at(guess)[0], Dual(objective), None
    enough = 1e-6 * progress.proof_target**2 if progress.wants_proof else 0.01 * progress.target
    n_steps, gain = 0, math.inf
    while 2 * progress.n_iter < progress.max_iter and n_steps < MOST_STEPS:
        if gain < progress.target or (guess is not None and not n_steps):
            goal = progress.proof_target * at.value
            if (forecast := dual.forecast(at)) <= 0.9 * goal and (gap := dual.certify(at, None, goal).gap) <= goal:
                progress.record(at.value, gap / at.value)
                return Solution(at.coef, at.point.loss, Status.CONVERGED, at.value, at.value - gap)
            if n_steps and (penalty.unpenalised.any() or not progress.wants_proof or gain < 1e-26):
                break
            if n_steps:  # the duality gap goes as the root of the gain
                enough = gain * min(max(0.4 * goal / forecast, 1e-5), 0.3) ** 2
        share = ROUND_GAIN
        if not (descent and gain < SETTLED_GAIN and descent.holds(_entering(penalty, at.point.gradient))):
            nearness = distances(design, weaker, at.coef, at.point.gradient)
            n_used, n_wanted = int(np.sum(nearness == -np.inf)), max(int(np.sum(nearness < 0)), 1)
            if guess is None and not n_steps and _is_few(design, n_wanted):
                return Start()
            size = min(n_wanted, max(GROWTH * n_used, int(FIRST_SET * design.n_rows), 1))
            descent = None  # frees the old one first
            descent = Round(design, penalty, at, nearest(nearness, size))
            # The more columns wait to enter, the sooner the set is out of date.
            share = max(share, 0.1 * (1 - n_used / n_wanted) ** 4)
        progress.next_iteration()
        progress.work.note("block coordinate descent")
        gains = descent.run(share, enough)
        coef, before = np.zeros_like(at.coef), at
        coef[descent.rows], gain, n_steps = descent.coef, gains[-1], n_steps + len(gains)
        at = objective.at(coef)
        progress.work.n_sweeps += SWEEPS * len(gains)
        if not at.value <= before.value * (1 + 1e-12):
            return Start(before.coef)
        progress.record(at.value, max(1 - at.value / before.value, 0))
        if descent.is_brief and n_used > FOUND_SHARE * n_wanted and gain > SETTLED_GAIN:
            break
        if len(gains) == ROUND_STEPS and gain > enough:
            n_left = ROUND_STEPS * math.log(gain / enough) / math.log(max(gains[0] / gain, 1.01))
            if n_left * descent.step_cost > descent.newton_cost:
                break
    return Start(at.coef)
