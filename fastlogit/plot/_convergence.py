"""The plot of a fit's history."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlogit.plot._canvas import axes_or_new
from fastlogit.plot._models import final_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the estimated relative gap to the optimum at each iteration, or the objective if there is no estimate.

    Parameters
    ----------
    model : fitted estimator or pipeline
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastlogit import LogisticRegression, plot
    >>> ax = plot.convergence(LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1]))
    """
    history = final_step(model, "history_", "convergence takes an estimator with a history_").history_
    gap = np.asarray(history["gap"], float)
    if not len(gap):
        raise ValueError("The model's history_ is empty, as it is after partial_fit or a single pass over batches.")
    known = np.isfinite(gap)
    iterations = np.arange(1, len(gap) + 1)

    ax = axes_or_new(ax)
    if known.any():
        ax.semilogy(iterations[known], np.maximum(gap[known], np.finfo(float).eps), "o-", markersize=4)
        ax.set_ylabel("estimated relative gap to the optimum")
    else:
        ax.plot(iterations, history["objective"], "o-", markersize=4)
        ax.set_ylabel("objective")
    ax.set_xlabel("iteration")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return ax
