"""The search among the local maxima of Firth's likelihood, of which separated data with many columns has dozens.

Each round descends from random points around the best so far. The draws are the same in every run.
"""

from __future__ import annotations

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.layout import Layout
from fastlogit._inference.profile import PROFILE_TOL, Likelihood, Trial
from fastlogit._inference.refits import KnownFit
from fastlogit._partitioned.joining import _joined
from fastlogit._types import Floats

# The penalty's curvature is at most a few times the likelihood's times the largest variance of a row's log odds.
CONVEX_VARIANCE = 1.0
ROUND_WORK = 20_000_000  # rows x padded coefficients² x starts
STARTS_A_PARAMETER, MOST_STARTS = 4, 96
MOST_SLOW_STARTS = 6  # for several classes, which have no compiled refit
MOST_ROUNDS = 10
SPREADS = 0.7, 3.0  # of the starts, in standard errors
ROUGH_STEPS, ROUGH_MARGINS = 60, 0.02  # a start's descent need only show which minimum it leads to
LEAST_GAIN = 1e-6
_PARTS = 8


def searchable(design: Design, layout: Layout) -> Design:
    """In memory, if the search can afford its rows: a Dask collection is then small enough to fetch."""
    return (
        _joined(design.total(lambda part: [part])) if not design.in_memory and _affordable(design, layout) else design
    )


def _affordable(design: Design, layout: Layout) -> int:
    """How many starts a round may have."""
    return ROUND_WORK // (design.n_rows * (layout.size + 12) ** 2)


def lower_minimum(objective: Likelihood, at: Trial, fixed: Floats | None) -> Trial | None:
    """The best that is found with `fixed @ parameters` as it is, if that is better than `at`."""
    design, layout = objective.design, objective.layout
    n_free = layout.size - (0 if fixed is None else len(fixed))
    most = MOST_STARTS if layout.n_logits == 1 else MOST_SLOW_STARTS
    n_starts = min(STARTS_A_PARAMETER * n_free, most, _affordable(design, layout))
    if not (n_starts and isinstance(design, LocalDesign)) or _is_convex(design, objective, at):
        return None
    random, best = np.random.default_rng(0), at
    for _ in range(MOST_ROUNDS):
        root = best.inverse.root
        # The directions that are held come last.
        turn = np.eye(n_free) if fixed is None else np.linalg.qr((fixed @ root).T, "complete")[0][:, ::-1]
        changes = np.zeros((n_starts, layout.size))
        changes[:, :n_free] = random.normal(size=(n_starts, n_free)) * np.geomspace(*SPREADS, n_starts)[:, None]
        if layout.n_logits == 1:
            known = KnownFit.of(design, layout, best.parameters)
            changes = _most_promising(known._replace(columns=_native.product(turn.T, known.columns)), changes, n_free)
        starts = best.parameters + changes @ (root @ turn).T
        found = [objective.minimum(start, fixed, PROFILE_TOL) for start in starts]
        lowest = min((trial for trial, converged in found if converged), key=lambda trial: trial.value, default=best)
        if not lowest.value < best.value - LEAST_GAIN:
            break
        best = lowest
    return None if best is at else best


def _is_convex(design: LocalDesign, objective: Likelihood, at: Trial) -> bool:
    blocks = rows.logit_covariances(design.storage, objective.layout, at.inverse.root)
    variances = np.concatenate([np.einsum("ikk->i", covariance) for _, covariance in blocks])
    return bool((variances[rows.weights_of(design) > 0] <= CONVEX_VARIANCE).all())


def _most_promising(known: KnownFit, changes: Floats, n_free: int) -> Floats:
    """The end of the best descent, if it is lower than the known fit, or else none."""
    changes = np.vstack([0 * changes[0], changes])
    parts = np.array_split(changes, min(_PARTS, len(changes)))

    def descend(part: int) -> Floats:
        return _native.Refit(*known.arrays, True).descend(parts[part], n_free, ROUGH_STEPS, ROUGH_MARGINS)

    values = np.nan_to_num(np.concatenate(_threads.run(descend, len(parts))), nan=np.inf)
    return changes[[values.argmin()]] if values.min() < values[0] - LEAST_GAIN else changes[:0]
