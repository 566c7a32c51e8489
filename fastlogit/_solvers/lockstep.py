"""Many labels under a ridge, each by its own L-BFGS, whose trial points share each pass over X.

All are seeded with X's Gram matrix times their total curvature. A label leaves once its gradient proves its gap.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._designs.labels import LabelDesign
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._span import Span
from fastlogit._types import Floats, Mask

ROWS_PER_COLUMN = 50  # in its sample
LEVEL_RATIO = 6.0  # labels whose total curvatures are this close share a factor
MEMORY = 8  # steps
MOST_PASSES = 150
SINGLE_GAP = 1e-11  # float32 shows no smaller estimate
SINGLE_NOISE = 1e-6  # of its objective
ARMIJO, WOLFE = 1e-4, 0.8


def _inner(first: Floats, second: Floats) -> Floats:
    return np.einsum("jk,jk->k", first, second)


class SharedGram:
    """The model of each label's Hessian."""

    def __init__(self, design: LabelDesign, penalty: Penalty, single: bool) -> None:
        weights = np.ones(design.n_rows) if design.weights is None else design.weights
        n_sampled = ROWS_PER_COLUMN * design.n_columns + 2000
        gram = design.weighted_gram(weights, np.inf if design.is_sparse else n_sampled, single)
        self.gram, self.stiffness = gram / gram[-1, -1], penalty.stiffness[:, 0]
        # A column that the sample misses must not seem to have no variance.
        spread = self.gram.diagonal()[:-1] - self.gram[-1, :-1] ** 2
        missed = np.maximum(0.3 * design.moments.spread[:, 0] / design.moments.total - spread, 0)
        self.extra = np.append(missed, 0)
        self.factors: dict[float, _native.Cholesky] = {}

    def solve(self, gradient: Floats, curvatures: Floats) -> Floats:
        step, levels = np.empty_like(gradient), np.round(np.log(curvatures) / np.log(LEVEL_RATIO))
        self.factors = {
            level: self.factors.get(level)
            or _native.Cholesky.of(self.gram, self.extra + self.stiffness / LEVEL_RATIO**level)
            for level in np.unique(levels).tolist()
        }
        for level, factor in self.factors.items():
            step[:, levels == level] = factor.solve(gradient[:, levels == level]) / LEVEL_RATIO**level
        return step


@dataclass
class Points:
    """One for each label, along the last axis."""

    coef: Floats
    gradient: Floats  # of the loss and the ridge
    values: Floats
    losses: Floats
    curvatures: Floats

    def __getitem__(self, labels: Mask) -> Points:
        return Points(*(values[..., labels] for values in vars(self).values()))

    def where(self, is_taken: Mask, other: Points) -> Points:
        return Points(*(np.where(is_taken, own, vars(other)[name]) for name, own in vars(self).items()))


class Lockstep:
    def __init__(self, design: LabelDesign, penalty: Penalty, progress: Progress) -> None:
        self.design, self.penalty, self.progress, moments = design, penalty, progress, design.moments
        self.single = design.is_in_single_range() and not design.is_sparse
        self.softness = 1 / np.where(penalty.stiffness > 0, penalty.stiffness, np.inf)
        self.mean = np.vstack([moments.mean, 0]) * penalty.has_free_intercept
        self.trace = float((moments.spread * self.softness[:-1]).sum()) * penalty.has_free_intercept
        self.secants: list[tuple[Floats, Floats, Floats]] = []  # steps, changes of gradient, 1 / their products

    @cached_property
    def model(self) -> SharedGram:
        return SharedGram(self.design, self.penalty, self.single)

    def at(self, coef: Floats, single: bool) -> Points:
        self.progress.n_passes += 1
        (gradient, losses, curvatures), ridge = self.design.label_sums(coef, single), self.penalty.l2 * coef
        gradient += ridge
        gradient[-1] *= self.penalty.fit_intercept
        return Points(coef, gradient, losses + 0.5 * _inner(ridge, coef), losses, np.maximum(curvatures, 1e-100))

    def gaps(self, at: Points) -> Floats:
        """Duality gaps, at the probabilities p - d p (1 - p) that make a free intercept's gradient vanish.

        Their divergence from p is under d² Σ p (1 - p), and Cauchy and Schwarz bound the other gradients' change.
        """
        centred = at.gradient - self.mean * at.gradient[-1]
        shift = at.gradient[-1] / at.curvatures * self.penalty.has_free_intercept
        divergence = shift * shift * at.curvatures
        size = np.sqrt(_inner(centred, centred * self.softness))
        size += np.sqrt(divergence * 0.25 * self.design.loss.factors.max(axis=1) * self.trace)
        return np.where(abs(shift) <= 1, divergence + 0.5 * size * size, np.inf)

    def step(self, at: Points) -> Floats:
        """By the two-loop recursion (Nocedal and Wright, algorithm 7.4)."""
        left, shares = -at.gradient, []
        for step, change, inverse in reversed(self.secants):
            shares.append(inverse * _inner(step, left))
            left -= shares[-1] * change
        if not self.secants:
            return self.model.solve(left, at.curvatures)
        _, change, inverse = self.secants[-1]
        direction, solved = np.hsplit(self.model.solve(np.hstack([left, change]), np.tile(at.curvatures, 2)), 2)
        direction = direction / np.where(inverse > 0, inverse * _inner(change, solved), 1)
        for step, change, inverse in self.secants:
            direction += (shares.pop() - inverse * _inner(change, direction)) * step
        return direction

    def advance(self, at: Points, step: Floats, lengths: Floats, single: bool) -> tuple[Points, Floats]:
        """Try each label's step. Returns the better points, and the share of its next step that each may take."""
        step = step * lengths
        trial = self.at(at.coef + step, single)
        slope, arrival, growth = _inner(at.gradient, step), _inner(trial.gradient, step), trial.values - at.values
        # Near the optimum only the slopes still show a decrease (Hager and Zhang, 2005).
        is_taken = (growth <= ARMIJO * slope) | ((growth <= SINGLE_NOISE * at.values) & (arrival <= -WOLFE * slope))
        better = trial.where(is_taken, at)
        is_known = is_taken & (arrival - slope > -1e-10 * slope)
        inverse = np.where(is_known, 1 / (arrival - slope), 0)
        self.secants = [*self.secants[1 - MEMORY :], (step, better.gradient - at.gradient, inverse)]
        shorter = np.clip(np.nan_to_num(0.5 * slope / (slope - growth)), 0.1, 0.5)
        return better, np.where(is_taken, 1.0, lengths * shorter)

    def keep(self, labels: Mask) -> None:
        self.design = self.design.of(self.design, np.flatnonzero(labels))
        self.secants = [(step[:, labels], change[:, labels], inverse[labels]) for step, change, inverse in self.secants]

    def run(self, at: Points, single: bool) -> Points:
        """Until each label seems solved, or has stalled."""
        design, progress, lengths = self.design, self.progress, np.ones(len(at.values))
        ends, live = at[lengths > 0], np.arange(len(lengths))
        while progress.n_passes < MOST_PASSES:
            step = self.step(at)
            estimates = -0.5 * _inner(at.gradient, step) / at.values
            is_solved = (estimates <= progress.target) & (self.gaps(at) <= 0.8 * progress.proof_target * at.values)
            is_live = ~is_solved & (estimates > (SINGLE_GAP if single else 1e-24)) & (lengths > 1e-6)
            if not is_live.any():
                break
            if np.count_nonzero(is_live) <= 0.85 * len(live):
                self.keep(is_live)
                at, step, lengths, live = at[is_live], step[:, is_live], lengths[is_live], live[is_live]
            at, lengths = self.advance(at, step, lengths, single)
            for name, values in vars(ends).items():
                values[..., live] = vars(at)[name]
            progress.record(ends.values.sum(), float(estimates.max()))
        self.design, self.secants = design, []
        return ends

    def solve(self, guess: Floats | None) -> Points:
        at = self.at(Problem(self.design, self.penalty).null_coef(), self.single)
        if guess is not None:
            guessed = self.at(self.penalty.feasible(guess), self.single)
            at = guessed.where(guessed.values < at.values, at)
        return self.run(self.at(self.run(at, True).coef, False) if self.single else at, False)


def _in_span(design: LabelDesign, span: Span, progress: Progress) -> Floats:
    progress.note("the span of the rows")
    reduced = LabelDesign(span.storage, design.y, design.loss, design.weights, design.offset)
    return span.expanded(Lockstep(reduced, span.penalty, progress).solve(None).coef)


def start(
    design: LabelDesign, penalty: Penalty, progress: Progress, guess: Floats | None, span: Span | None
) -> list[Solution]:
    """Each label's solution, or with another status, a point to go on from."""
    if not progress.next_iteration():
        return []
    progress.note("L-BFGS for all labels at once")
    steps = Lockstep(design, penalty, progress)
    at = steps.at(_in_span(design, span, progress), False) if span else steps.solve(guess)
    gaps, solutions = steps.gaps(at), []
    for coef, loss, value, gap in zip(at.coef.T, at.losses, at.values, gaps, strict=True):
        status = Status.CONVERGED if gap <= progress.proof_target * value else Status.STALLED
        solutions.append(Solution(coef[:, None].copy(), loss, status, value, value - gap))
    return solutions
