"""The plot of observed shares against predicted probabilities."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from fastlogit._inference import delta
from fastlogit._inference.families import Nominal
from fastlogit._inference.fitting import Fit
from fastlogit._inference.observations import check_weight_type, read_observations
from fastlogit._inference.outcome import ClassOrder
from fastlogit._inference.sandwich import Covariance
from fastlogit._inference.splines import natural_basis
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.vectors import as_weights
from fastlogit._types import Floats
from fastlogit.plot._canvas import LITERAL, add_legend, axes_or_new
from fastlogit.plot._models import as_classifier, class_matches, probabilities

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KNOTS = 0.05, 0.35, 0.65, 0.95  # Harrell's quantiles for four


def calibration(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    n_bins: int = 10,
    smooth: bool = True,
    sample_weight: ArrayLike | None = None,
    weight_type: str | None = None,
    offset: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the share of rows in a class against their mean predicted probability, with Wilson's 95% intervals.

    A calibrated model lies on the diagonal. Of two classes only the second is drawn.

    Parameters
    ----------
    model : fitted classifier, pipeline or result of `infer`
    X : table, array or sparse matrix
        Rows as `model` takes them, at best ones that it was not fitted to.
    y : array-like
        The rows' classes.
    n_bins : int, default=10
        The rows are grouped by quantiles of the probability. Equal probabilities share a bin, so there may be fewer.
    smooth : bool, default=True
        Add a curve with its band: the logistic fit of the class on a natural spline of the predicted log odds.
    sample_weight : array-like, default=None
    weight_type : {"frequency", "sampling"}, default=None
        As in `infer`. It may be left out for whole frequencies.
    offset : array-like, default=None
        For a model that was fitted with one.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastlogit import LogisticRegression, plot
    >>> X, y = [[1], [2], [3], [4]], [0, 1, 0, 1]
    >>> ax = plot.calibration(LogisticRegression().fit(X, y), X, y, n_bins=2)
    """
    if not (isinstance(n_bins, int | np.integer) and n_bins >= 1):
        raise ValueError(f"n_bins must be a positive integer, got {n_bins!r:.80}.")
    if is_dask(X):
        raise TypeError("A plot needs X in memory: pass a computed sample of the Dask collection.")
    model = as_classifier(model)
    check_row_order({"X": X, "y": y, "sample_weight": sample_weight, "offset": offset})
    if not np.isfinite(proba := probabilities(model, X, offset)).all():
        raise ValueError(f"The model gives no probability for row {np.isnan(proba).any(axis=1).argmax()}.")
    matches = class_matches(model, X, y, len(proba))
    weights = np.ones(len(proba)) if (given := as_weights(sample_weight, len(proba))) is None else given
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    check_weight_type(weight_type, bool((weights % 1).any()))
    shown = range(1 if len(matches) == 2 else 0, len(matches))

    ax = axes_or_new(ax, 5.2, 4.8)
    handles = []
    for k in shown:
        predicted, observed, counts = _binned(proba[:, k], matches[k], weights, n_bins, weight_type == "sampling")
        handles += ax.plot(predicted, observed, "o" if smooth else "o-", color=f"C{k}", markersize=4, linewidth=1)
        ax.vlines(predicted, *_wilson_limits(observed, counts), color=f"C{k}", alpha=0.5)
    for k in shown if smooth else ():
        if curve := _smooth(proba[:, k], matches[k], weights, weight_type):
            ax.plot(*curve[:2], color=f"C{k}", linewidth=1.2)
            ax.fill_between(curve[0], curve[2], curve[3], color=f"C{k}", alpha=0.15, linewidth=0)
    highest = min(1.05 * max(ax.dataLim.x1, ax.dataLim.y1), 1)  # a rare class would be lost in a corner
    ax.plot([0, highest], [0, highest], color="gray", linestyle=":", linewidth=1, zorder=0)
    if len(handles) > 1:
        add_legend(ax, handles, list(map(str, model.classes_)))
    ax.set_xlabel("predicted probability" + f" of {model.classes_[1]}" * (len(handles) == 1), **LITERAL)
    ax.set_ylabel("observed share, with 95% interval")
    return ax


def _smooth(chances: Floats, outcomes: np.ndarray, weights: Floats, weight_type: str | None) -> list[Floats] | None:
    """Probabilities, the fitted shares there and their limits, unless there is too little to fit."""
    log_odds, used = logit(np.clip(chances, 1e-12, 1 - 1e-12)), weights > 0
    knots = np.unique(np.quantile(log_odds[used], _KNOTS, method="nearest").round(9))
    if len(knots) < 3 or np.ptp(1.0 * outcomes[used]) == 0:
        return None
    observations = read_observations(natural_basis(log_odds, knots), outcomes, weights, None, None, ClassOrder())
    observations, covariance = Covariance.of("HC0" if weight_type == "sampling" else "model", observations, weight_type)
    with np.errstate(all="ignore"):
        fit = Fit.of(problem := Nominal(True).problem(observations.data.design), covariance, False)
    if not fit.converged:
        return None
    low, high = np.quantile(log_odds[used], [0.01, 0.99])
    grid = np.linspace(low, high, 100)
    columns = np.column_stack([np.ones(len(grid)), natural_basis(grid, knots)[:, problem.kept]])

    def along_grid(values: Floats) -> Floats:
        return columns @ problem.layout.unshifted(values, problem.shift)

    fitted, errors = along_grid(fit.estimate.parameters), fit.uncertainty.through(along_grid).errors()
    return [expit(each) for each in (grid, fitted, *(fitted + side * errors for side in delta.quantiles(0.95)))]


def _binned(
    chances: Floats, outcomes: np.ndarray, weights: Floats, n_bins: int, are_sampled: bool
) -> tuple[Floats, Floats, Floats]:
    """The mean probability, the mean outcome and the effective number of rows of each bin that has any."""
    distinct = np.unique(chances, return_inverse=True)[1]
    totals = np.bincount(distinct, weights)
    bins = np.unique(np.floor((totals.cumsum() - totals / 2) / totals.sum() * n_bins), return_inverse=True)[1][distinct]
    counts, predicted, observed = (np.bincount(bins, weights * values) for values in (1, chances, outcomes))
    used = counts > 0
    sizes = counts[used] ** 2 / np.bincount(bins, weights**2)[used] if are_sampled else counts[used]  # Kish's
    return predicted[used] / counts[used], observed[used] / counts[used], sizes.astype(float)


def _wilson_limits(shares: Floats, counts: Floats) -> Floats:
    quantiles = delta.quantiles(0.95)[:, None]
    added = quantiles**2 / counts
    return (shares + added / 2 + quantiles * np.sqrt((shares * (1 - shares) + added / 4) / counts)) / (1 + added)
