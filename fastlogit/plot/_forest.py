"""The forest plot of coefficients or odds ratios."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastlogit._inference import paper_table
from fastlogit._inference.result import InferenceResult
from fastlogit.plot._canvas import LITERAL, add_legend, axes_or_new
from fastlogit.plot._models import coef_names, final_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def coefficients(
    model: Any,
    *,
    odds_ratios: bool = False,
    top: int | None = 30,
    per: Mapping[str, float] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a forest plot of the coefficients, without the intercept or thresholds.

    Parameters
    ----------
    model : fitted estimator, pipeline or result of `infer`
        A result of `infer` has the rows and labels of its `table`, with 95% confidence intervals.
    odds_ratios : bool, default=False
        Draw ``exp(coefficient)`` on a log axis.
    top : int or None, default=30
        Of more coefficients than this, draw those of the largest magnitude. None draws all.
    per, labels : dict, default=None
        As in a result's `table`.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastlogit import LogisticRegression, plot
    >>> ax = plot.coefficients(LogisticRegression().fit([[0, 1], [1, 0]], [0, 1]), odds_ratios=True)
    """
    if top is not None and not (isinstance(top, int | np.integer) and top >= 1):
        raise ValueError(f"top must be a positive integer or None, got {top!r:.80}.")
    if odds_ratios and isinstance(model, InferenceResult):
        model._model.link.check_odds("odds_ratios=True")
    names, classes, coef, bounds = _estimates(model, per, labels)
    shown = np.sort(np.argsort(-np.nan_to_num(np.abs(coef), nan=-1).max(axis=0), kind="stable")[:top])
    scale: Any = (
        (lambda logs: np.exp(np.where(np.isinf(logs), np.nan, logs.clip(-200, 200)))) if odds_ratios else np.asarray
    )  # a log axis overflows

    ax = axes_or_new(ax, height=min(max(3, 1.2 + 0.22 * len(shown)), 40))
    handles = []
    for k, row in enumerate(coef):
        heights = np.arange(len(shown)) + 0.6 * (k - (len(coef) - 1) / 2) / len(coef)
        handles += ax.plot(scale(row[shown]), heights, "o", color=f"C{k}", markersize=4)
        if bounds is not None:
            ax.hlines(heights, *scale(bounds[k, shown].T), color=f"C{k}")
    ax.axvline(1 if odds_ratios else 0, color="gray", linewidth=0.8, zorder=0)
    if odds_ratios:
        _plain_log_axis(ax)
    ax.set_yticks(range(len(shown)), [names[at] for at in shown], **LITERAL)
    ax.grid(axis="y", color="0.93")
    ax.set_axisbelow(True)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_xlabel(("odds ratio" if odds_ratios else "coefficient") + (", with 95% interval" * (bounds is not None)))
    if len(shown) < len(names):
        ax.set_title(f"the {len(shown)} largest of {len(names):,} coefficients")
    if len(coef) > 1:
        add_legend(ax, handles, classes)
    return ax


def _estimates(
    model: Any, per: Any, labels: Any
) -> tuple[list[str], list[str], NDArray[np.float64], NDArray[np.float64] | None]:
    """Names, a class for each row of coefficients, the rows, and their bounds if known."""
    if not isinstance(model, InferenceResult):
        if per is not None or labels is not None:
            raise ValueError("per and labels are for a result of infer.")
        final = final_step(model, "coef_", "coefficients takes a linear model or a result of infer")
        coef = final.coef_.toarray() if sparse.issparse(final.coef_) else final.coef_
        return coef_names(model), list(map(str, final.classes_)), coef, None
    with np.errstate(all="ignore"):
        found = paper_table.rows_of(model, paper_table.blocks_of(model, per, labels), 0.95)
        rows = [row for row, _ in found if row.kind != "heading"]
    classes = list(dict.fromkeys(row.outcome for row in rows)) or [""]
    figures = np.reshape([(row.coef, row.lower, row.upper) for row in rows], (len(classes), -1, 3))
    return [row.name for row in rows[: figures.shape[1]]], classes, figures[..., 0], figures[..., 1:]


def _plain_log_axis(ax: Axes) -> None:
    """Label the x axis 0.5, 1, 2 in place of powers of ten."""
    from matplotlib import ticker

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high < 1000 * low:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 5 * low else ticker.AutoLocator())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
