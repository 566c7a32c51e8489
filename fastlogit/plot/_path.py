"""The plot of a regularisation path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastlogit._estimators.path import LogisticPath
from fastlogit.plot._canvas import add_legend, axes_or_new
from fastlogit.plot._models import coef_names, final_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_LINES, _MOST_LINES = 10, 500


def path(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the coefficients against the penalty, and any cross-validation score on a second axis.

    The 500 largest coefficients are drawn, and the ten largest are named.

    Parameters
    ----------
    result : result of `logistic_path`, or fitted LogisticRegressionCV
        The latter is drawn at its chosen ``l1_ratio``, as means over the folds, with the score's standard error.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from fastlogit import logistic_path, plot
    >>> ax = plot.path(logistic_path(*make_classification(random_state=0), l1_ratio=1.0))
    """
    scores = None
    if isinstance(result, LogisticPath):
        alphas, coefs, names, classes = result.alphas, result.coefs, list(result.names), result.classes
    else:
        model = final_step(result, "scores_", "path takes a result of logistic_path or a LogisticRegressionCV")
        alphas, coefs, scores = _cross_validated_path(model)
        names, classes = coef_names(result), model.classes_
    order = np.argsort(alphas)
    order = order[(alphas[order] > 0) & np.isfinite(alphas[order])]
    lines = coefs.reshape(len(alphas), -1)[order].T
    sizes = np.abs(lines).max(axis=1, initial=0)
    ranked = np.argsort(-sizes, kind="stable")[: min(_MOST_LINES, np.count_nonzero(sizes))]

    ax = axes_or_new(ax, width=8)
    handles, labels = [], []
    for rank, index in enumerate(ranked.tolist()):
        if rank >= _MOST_NAMED_LINES:
            ax.plot(alphas[order], lines[index], color="0.8", linewidth=0.6, zorder=1)
            continue
        k, at = divmod(index, len(names))
        handles += ax.plot(alphas[order], lines[index], color=f"C{rank}")
        labels.append(f"{names[at]} ({classes[k]})" if coefs.shape[1] > 1 else str(names[at]))
    ax.set(xscale="log", xlabel="alpha (1 / C)", ylabel="coefficient")
    if scores is not None:
        mean = scores.mean(axis=0)[order]
        error = scores.std(axis=0)[order] / np.sqrt(max(len(scores) - 1, 1))
        right = ax.twinx()
        handles += right.plot(alphas[order], mean, "--", color="black")
        right.fill_between(alphas[order], mean - error, mean + error, color="black", alpha=0.1, linewidth=0)
        right.set_ylabel("cross-validation score")
        handles.append(ax.axvline(np.ravel(model.alpha_)[0], color="black", linestyle=":", linewidth=1))
        labels += ["score", "chosen alpha"]
    add_legend(ax, handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def _cross_validated_path(model: Any) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Alphas, mean coefficients (alphas x rows x columns) and scores (folds x alphas), at the chosen l1_ratio."""
    alphas, ratios = model.alphas_, model.l1_ratios_
    chosen = np.abs(ratios - np.ravel(model.l1_ratio_)[0]).argmin()
    scores, paths = model.scores_, model.coefs_paths_
    if isinstance(scores, Mapping):  # scikit-learn's older layout: by class, then folds x alphas x l1_ratios
        scores = next(iter(scores.values()))
        shape = (len(scores), len(alphas), len(ratios))
        scores = scores.reshape(shape).swapaxes(1, 2)
        paths = np.stack([path.reshape(*shape, -1) for path in paths.values()], axis=3).swapaxes(1, 2)
    return alphas, paths[:, chosen, :, :, : model.coef_.shape[1]].mean(axis=0), scores[:, chosen]
