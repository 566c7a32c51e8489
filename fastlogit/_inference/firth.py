"""Firth's penalised likelihood, L |H|^½.

Firth, Bias reduction of maximum likelihood estimates, Biometrika 1993; Heinze and Schemper, A solution to the problem
of separation in logistic regression, Statistics in Medicine 2002.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import restarts, rows
from fastlogit._inference.layout import Layout
from fastlogit._inference.likelihood import Estimate
from fastlogit._inference.profile import Likelihood, Trial
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Status
from fastlogit._solvers.solve import solve
from fastlogit._types import Floats

MOST_PROFILE_WORK = 10**10
FIT_TOL = 1e-9  # in standard errors
LEAST_SIZE = 1000.0  # of the objective: log |H| has the rounding error of a sum so large


class Penalised(Likelihood):
    """The loss less half the log determinant, plus a constant that keeps it positive, as the solver expects."""

    def __init__(self, design: Design, layout: Layout) -> None:
        super().__init__(design := restarts.searchable(design, layout), layout)
        # By Hadamard's inequality, and as no row's curvature is over a quarter of its weight.
        squares = np.append(design.moments.squares, design.moments.total)[layout.rows]
        self.constant = LEAST_SIZE + 0.5 * layout.n_logits * float(np.log(squares).sum())

    def at(self, coef: Floats) -> Trial:
        trial, layout = super().at(coef), self.layout
        slopes = self.design.total(
            partial(_log_determinant_gradient, layout=layout, coef=coef, root=trial.inverse.root)
        )
        trial.gradient -= layout.to_coef(layout.stack(slopes) / 2)
        trial.value += self.constant - trial.inverse.log_determinant / 2
        return trial

    def lower_minimum(self, at: Trial, fixed: Floats | None) -> Trial | None:
        return restarts.lower_minimum(self, at, fixed)


def _log_determinant_gradient(part: LocalDesign, layout: Layout, coef: Floats, root: Floats) -> Floats:
    """Σ w x ∂tr(Q V) / ∂logits, with V = diag(p) - p p.T and Q the logits' covariance. For two classes: h (1 - 2p)."""
    chances = rows.probabilities(part, coef).T
    slopes = np.empty(chances.shape)
    for block, covariance in rows.logit_covariances(part.storage, layout, root):
        p = chances[block]
        own = np.einsum("ikk->ik", covariance) - 2 * np.einsum("ikl,il->ik", covariance, p)
        slopes[block] = p * (own - (p * own).sum(axis=1, keepdims=True))
    return rows.column_sums(part, slopes.T * rows.weights_of(part))


def maximise(design: Design, layout: Layout) -> Estimate:
    # A weak ridge gives a finite start near the estimate, whatever the offset and the columns' units.
    lengths = design.moments.spread if layout.fit_intercept else design.moments.squares
    ridge = Penalty(np.vstack([lengths / design.moments.total, [0.0]]), fit_intercept=layout.fit_intercept)
    start = layout.from_coef(solve(Problem(design, ridge), Progress(wants_proof=False)).coef)
    objective = Penalised(design, layout)
    best, converged = objective.minimum(start, None, FIT_TOL)
    if lower := objective.lower_minimum(best, None):
        best, converged = objective.minimum(lower.parameters, None, FIT_TOL)
    return Estimate(best.parameters, best.point.loss, best.inverse, Status.CONVERGED if converged else Status.STALLED)


def can_profile(design: Design, layout: Layout) -> bool:
    return layout.size**2 * (design.n_entries * layout.n_logits + layout.size**2) <= MOST_PROFILE_WORK
