"""Plots of the predicted probabilities over one or two features."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlogit.plot._canvas import LITERAL, add_legend, axes_or_new
from fastlogit.plot._models import as_classifier, class_matches, probabilities
from fastlogit.plot._typical import TypicalRows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS, _GRID_SIDE = 500, 200
_MOST_CELLS = 2**22  # of the rows that are built and predicted at once
_MOST_POINTS = 2_000  # more would only hide each other


def probability_curve(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    feature: str | int = 0,
    *,
    offset: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each class's probability along one feature, with the data and the points where the prediction changes.

    Parameters
    ----------
    model : fitted classifier, pipeline or result of `infer`
    X : table, array or sparse matrix
        Rows as `model` takes them. The other features are held at their median or commonest value.
    y : array-like, default=None
        The rows' classes. If given, up to 2,000 rows are drawn: at height 0 or 1, or in a strip for each class.
    feature : str or int, default=0
        The name or position of a numeric column.
    offset : float, default=None
        The one to draw at, for a model that was fitted with an offset.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastlogit import LogisticRegression, plot
    >>> X, y = [[1], [2], [3], [4]], [0, 1, 0, 1]
    >>> ax = plot.probability_curve(LogisticRegression().fit(X, y), X, y)
    """
    model = as_classifier(model)
    data = TypicalRows(X)
    at = data.position(feature)
    values = data.numbers(at)
    [grid], proba = _over_grid(model, data, {at: values}, _CURVE_POINTS, offset)
    members = _rows_by_class(model, X, y, len(values))
    binary = len(model.classes_) == 2

    ax = axes_or_new(ax)
    handles = [ax.plot(grid, column, color=f"C{k}")[0] for k, column in enumerate(proba.T)]
    labels = list(map(str, model.classes_))
    for k, rows in enumerate(members):
        height = k if binary else -0.04 * (k + 1)
        ax.scatter(values[rows], np.full(len(rows), height), color=f"C{k}", marker="|", alpha=0.5)
    lines = [ax.axvline(x, color="black", linestyle=":", linewidth=1) for x in _crossings(grid, proba)]
    add_legend(ax, handles + lines[:1], labels + ["decision boundary"] * bool(lines))
    ax.set_yticks(np.linspace(0, 1, 5))
    ax.set_xlabel(data.names[at], **LITERAL)
    ax.set_ylabel("probability")
    return ax


def decision_boundary(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    features: Sequence[str | int] = (0, 1),
    *,
    offset: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the predicted class over two features, with labelled contours of probability.

    The contours are those of the second class if there are two, and otherwise of each class in its own colour.

    Parameters
    ----------
    model : fitted classifier, pipeline or result of `infer`
    X : table, array or sparse matrix
        Rows as `model` takes them. The other features are held at their median or commonest value.
    y : array-like, default=None
        The rows' classes. If given, up to 2,000 rows are drawn.
    features : pair of str or int, default=(0, 1)
        The names or positions of two numeric columns.
    offset : float, default=None
        The one to draw at, for a model that was fitted with an offset.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastlogit import LogisticRegression, plot
    >>> X, y = [[0, 1], [1, 0], [2, 3], [3, 2]], [0, 0, 1, 1]
    >>> ax = plot.decision_boundary(LogisticRegression().fit(X, y), X, y)
    """
    model = as_classifier(model)
    data = TypicalRows(X)
    positions = [] if np.ndim(features) != 1 else [data.position(feature) for feature in features]
    if len(positions) != 2 or positions[0] == positions[1]:
        raise ValueError(f"features must be two different columns, got {features!r:.80}.")
    values = [data.numbers(at) for at in positions]
    grid, proba = _over_grid(model, data, dict(zip(positions, values, strict=True)), _GRID_SIDE, offset)
    proba = proba.T.reshape(-1, _GRID_SIDE, _GRID_SIDE)
    members = _rows_by_class(model, X, y, data.shape[0])
    binary = len(proba) == 2

    ax = axes_or_new(ax)
    runner_up, best = np.sort(proba, axis=0)[-2:]
    handles = []
    for k, surface in enumerate(proba):
        lead = surface - np.where(surface == best, runner_up, best)  # smooth where the winner changes
        if lead.max() > 0:
            ax.contourf(*grid, lead, levels=[0, 2], colors=f"C{k}", alpha=0.12)
        if lead.min() < 0 < lead.max() and not binary:
            ax.contour(*grid, lead, levels=[0], colors="black", linewidths=1.2)
        levels = ([0.1, 0.25, 0.5, 0.75, 0.9] if k else []) if binary else [0.7, 0.9]
        if levels := [level for level in levels if surface.min() < level < surface.max()]:
            colors = ["black" if level == 0.5 else f"C{int(level > 0.5) if binary else k}" for level in levels]
            widths = [1.2 if level == 0.5 else 0.7 for level in levels]
            contours = ax.contour(*grid, surface, levels=levels, colors=colors, linewidths=widths)
            contours.clabel(fmt="%g", fontsize=8, colors="black")
        rows = members[k] if members else np.empty(0, np.intp)
        handles.append(ax.scatter(values[0][rows], values[1][rows], s=14, color=f"C{k}", alpha=0.6, linewidths=0))
    add_legend(ax, handles, list(map(str, model.classes_)))
    if binary:
        ax.set_title(f"probability of {model.classes_[1]}", **LITERAL)
    ax.set_xlabel(data.names[positions[0]], **LITERAL)
    ax.set_ylabel(data.names[positions[1]], **LITERAL)
    return ax


def _over_grid(
    model: Any, data: TypicalRows, columns: dict[int, NDArray[np.float64]], n_points: int, offset: float | None
) -> tuple[Sequence[NDArray[np.float64]], NDArray[np.float64]]:
    """A grid with a margin round the data, or without one if the model is not defined there, and the probabilities."""
    if offset is not None and np.ndim(offset):
        raise ValueError("offset must be one number here, as the other columns are held at one value each.")

    def predicted(margin: float) -> tuple[Sequence[NDArray[np.float64]], NDArray[np.float64]]:
        grid = np.meshgrid(*(_span(values, data.names[at], n_points, margin) for at, values in columns.items()))
        return grid, _predict(model, data, {at: side.ravel() for at, side in zip(columns, grid, strict=True)}, offset)

    with suppress(Exception), np.errstate(invalid="ignore", divide="ignore"):  # a formula's or a pipeline's own code
        return predicted(0.05)
    return predicted(0)


def _span(values: NDArray[np.float64], name: str, n_points: int, share: float) -> NDArray[np.float64]:
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise ValueError(f"Column {name!r} has no finite numbers to plot.")
    low, high = finite.min(), finite.max()
    margin = share * (high - low or abs(high) or 1)
    # Data of one sign stays so, since a pipeline may take its logarithm or root.
    start = low - margin if low < 0 or low == high == 0 else max(low - margin, low / 2)
    return np.linspace(start, high + margin, n_points)


def _predict(
    model: Any, data: TypicalRows, columns: dict[int, NDArray[np.float64]], offset: Any
) -> NDArray[np.float64]:
    n_rows, step = len(next(iter(columns.values()))), max(_MOST_CELLS // data.shape[1], 1)
    batches = ({at: v[start : start + step] for at, v in columns.items()} for start in range(0, n_rows, step))
    return np.vstack([probabilities(model, data.varying(batch), offset) for batch in batches])


def _crossings(grid: NDArray[np.float64], proba: NDArray[np.float64]) -> NDArray[np.float64]:
    """Where the likeliest class changes, by linear interpolation."""
    winner = proba.argmax(axis=1)
    at = np.flatnonzero(np.diff(winner))
    before, after = (proba[row, winner[at]] - proba[row, winner[at + 1]] for row in (at, at + 1))
    return grid[at] + (grid[at + 1] - grid[at]) * before / (before - after)


def _rows_by_class(model: Any, X: Any, y: ArrayLike | None, n_rows: int) -> list[NDArray[np.intp]]:
    """The rows to draw for each class: the same share of each, but enough of a rare one to see it."""
    if y is None:
        return []
    random = np.random.default_rng(0)
    members = [random.permutation(np.flatnonzero(match)) for match in class_matches(model, X, y, n_rows)]
    return [rows[: max(len(rows) * _MOST_POINTS // n_rows, _MOST_POINTS // 100)] for rows in members]
