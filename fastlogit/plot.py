"""Plots of a model and of its fit. Each draws on ``ax``, or on a new figure, and returns the axes.

They need matplotlib, which comes with the ``plot`` extra.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fastlogit._estimators.path import LogisticPath
from fastlogit._frames.typical import TypicalRows
from fastlogit._inference.result import INTERCEPT, InferenceResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["coefficients", "convergence", "decision_boundary", "path", "probability_curve"]

_CURVE_POINTS, _GRID_SIDE = 500, 200
_MOST_CELLS = 2**22  # of the rows that are built and predicted at once
_MOST_POINTS = 2_000  # more would only hide each other
_MOST_NAMED_LINES, _MOST_LINES = 10, 500
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' names are not formulas


def probability_curve(
    model: Any, X: Any, y: ArrayLike | None = None, feature: str | int = 0, *, ax: Axes | None = None
) -> Axes:
    """Plot each class's probability along one feature, with the data and the points where the prediction changes.

    Parameters
    ----------
    model : fitted classifier or pipeline
    X : table, array or sparse matrix
        Rows as `model` takes them. The other features are held at their median or commonest value.
    y : array-like, default=None
        The rows' classes. If given, up to 2,000 rows are drawn: at height 0 or 1, or in a strip for each class.
    feature : str or int, default=0
        The name or position of a numeric column.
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
    check_is_fitted(model)
    data = TypicalRows(X)
    at = data.position(feature)
    values = data.numbers(at)
    grid = _span(values, data.names[at], _CURVE_POINTS)
    proba = _predict(model, data, {at: grid})
    members = _rows_by_class(model, y, len(values))
    binary = len(model.classes_) == 2

    ax = _axes(ax)
    handles = [ax.plot(grid, column, color=f"C{k}")[0] for k, column in enumerate(proba.T)]
    labels = list(map(str, model.classes_))
    for k, rows in enumerate(members):
        height = k if binary else -0.04 * (k + 1)
        ax.scatter(values[rows], np.full(len(rows), height), color=f"C{k}", marker="|", alpha=0.5)
    lines = [ax.axvline(x, color="black", linestyle=":", linewidth=1) for x in _crossings(grid, proba)]
    _legend(ax, handles + lines[:1], labels + ["decision boundary"] * bool(lines))
    ax.set_yticks(np.linspace(0, 1, 5))
    ax.set_xlabel(data.names[at], **_LITERAL)
    ax.set_ylabel("probability")
    return ax


def decision_boundary(
    model: Any, X: Any, y: ArrayLike | None = None, features: Sequence[str | int] = (0, 1), *, ax: Axes | None = None
) -> Axes:
    """Plot the predicted class over two features, with labelled contours of probability.

    The contours are those of the second class if there are two, and otherwise of each class in its own colour.

    Parameters
    ----------
    model : fitted classifier or pipeline
    X : table, array or sparse matrix
        Rows as `model` takes them. The other features are held at their median or commonest value.
    y : array-like, default=None
        The rows' classes. If given, up to 2,000 rows are drawn.
    features : pair of str or int, default=(0, 1)
        The names or positions of two numeric columns.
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
    check_is_fitted(model)
    data = TypicalRows(X)
    positions = [] if np.ndim(features) != 1 else [data.position(feature) for feature in features]
    if len(positions) != 2 or positions[0] == positions[1]:
        raise ValueError(f"features must be two different columns, got {features!r:.80}.")
    values = [data.numbers(at) for at in positions]
    grid = np.meshgrid(*(_span(v, data.names[at], _GRID_SIDE) for v, at in zip(values, positions, strict=True)))
    proba = _predict(model, data, {at: side.ravel() for at, side in zip(positions, grid, strict=True)})
    proba = proba.T.reshape(-1, _GRID_SIDE, _GRID_SIDE)
    members = _rows_by_class(model, y, data.shape[0])
    binary = len(proba) == 2

    ax = _axes(ax)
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
    _legend(ax, handles, list(map(str, model.classes_)))
    if binary:
        ax.set_title(f"probability of {model.classes_[1]}", **_LITERAL)
    ax.set_xlabel(data.names[positions[0]], **_LITERAL)
    ax.set_ylabel(data.names[positions[1]], **_LITERAL)
    return ax


def coefficients(model: Any, *, odds_ratios: bool = False, top: int | None = 30, ax: Axes | None = None) -> Axes:
    """Draw a forest plot of the coefficients, without the intercept.

    Parameters
    ----------
    model : fitted estimator, pipeline or result of `infer`
        A result of `infer` is drawn with its 95% confidence intervals.
    odds_ratios : bool, default=False
        Draw ``exp(coefficient)`` on a log axis.
    top : int or None, default=30
        Of more coefficients than this, draw those of the largest magnitude. None draws all.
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
    names, classes, coef, bounds = _estimates(model)
    shown = np.sort(np.argsort(-np.nan_to_num(np.abs(coef), nan=-1).max(axis=0), kind="stable")[:top])
    scale: Any = (lambda logs: np.exp(logs.clip(-200, 200))) if odds_ratios else np.asarray  # a log axis overflows

    ax = _axes(ax, height=min(max(3, 1.2 + 0.22 * len(shown)), 40))
    handles = []
    for k, row in enumerate(coef):
        heights = np.arange(len(shown)) + 0.6 * (k - (len(coef) - 1) / 2) / len(coef)
        handles += ax.plot(scale(row[shown]), heights, "o", color=f"C{k}", markersize=4)
        if bounds is not None:
            ax.hlines(heights, *scale(bounds[k, shown].T), color=f"C{k}")
    ax.axvline(1 if odds_ratios else 0, color="gray", linewidth=0.8, zorder=0)
    if odds_ratios:
        _plain_log_axis(ax)
    ax.set_yticks(range(len(shown)), [names[at] for at in shown], **_LITERAL)
    ax.grid(axis="y", color="0.93")
    ax.set_axisbelow(True)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_xlabel(("odds ratio" if odds_ratios else "coefficient") + (", with 95% interval" * (bounds is not None)))
    if len(shown) < len(names):
        ax.set_title(f"the {len(shown)} largest of {len(names):,} coefficients")
    if len(coef) > 1:
        _legend(ax, handles, classes)
    return ax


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
        model = _final_step(result, "scores_", "path takes a result of logistic_path or a LogisticRegressionCV")
        alphas, coefs, scores = _cross_validated_path(model)
        names, classes = _coef_names(result), model.classes_
    order = np.argsort(alphas)
    order = order[(alphas[order] > 0) & np.isfinite(alphas[order])]
    lines = coefs.reshape(len(alphas), -1)[order].T
    sizes = np.abs(lines).max(axis=1, initial=0)
    ranked = np.argsort(-sizes, kind="stable")[: min(_MOST_LINES, np.count_nonzero(sizes))]

    ax = _axes(ax, width=8)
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
    _legend(ax, handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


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
    history = _final_step(model, "history_", "convergence takes an estimator with a history_").history_
    gap = np.asarray(history["gap"], float)
    known = np.isfinite(gap)
    iterations = np.arange(1, len(gap) + 1)

    ax = _axes(ax)
    if known.any():
        ax.semilogy(iterations[known], np.maximum(gap[known], np.finfo(float).eps), "o-", markersize=4)
        ax.set_ylabel("estimated relative gap to the optimum")
    else:
        ax.plot(iterations, history["objective"], "o-", markersize=4)
        ax.set_ylabel("objective")
    ax.set_xlabel("iteration")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return ax


def _axes(ax: Axes | None, width: float = 6.4, height: float = 4.8) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("fastlogit.plot needs matplotlib: install it, or fastlogit's 'plot' extra.") from error
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **placement: Any) -> None:
    # The labels go in afterwards, as matplotlib drops any that start with an underscore.
    legend = ax.legend(handles, ["label"] * len(handles), fontsize="small", **placement)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **_LITERAL)


def _plain_log_axis(ax: Axes) -> None:
    """Label the x axis 0.5, 1, 2 in place of powers of ten."""
    from matplotlib import ticker

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high < 1000 * low:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 5 * low else ticker.AutoLocator())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def _span(values: NDArray[np.float64], name: str, n_points: int) -> NDArray[np.float64]:
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise ValueError(f"Column {name!r} has no finite numbers to plot.")
    low, high = finite.min(), finite.max()
    margin = 0.05 * (high - low or abs(high) or 1)
    # Data of one sign stays so, since a pipeline may take its logarithm or root.
    start = low - margin if low < 0 or low == high == 0 else max(low - margin, low / 2)
    return np.linspace(start, high + margin, n_points)


def _predict(model: Any, data: TypicalRows, columns: dict[int, NDArray[np.float64]]) -> NDArray[np.float64]:
    n_rows, step = len(next(iter(columns.values()))), max(_MOST_CELLS // data.shape[1], 1)
    batches = ({at: v[start : start + step] for at, v in columns.items()} for start in range(0, n_rows, step))
    return np.vstack([model.predict_proba(data.varying(batch)) for batch in batches])


def _crossings(grid: NDArray[np.float64], proba: NDArray[np.float64]) -> NDArray[np.float64]:
    """Where the likeliest class changes, by linear interpolation."""
    winner = proba.argmax(axis=1)
    at = np.flatnonzero(np.diff(winner))
    before, after = (proba[row, winner[at]] - proba[row, winner[at + 1]] for row in (at, at + 1))
    return grid[at] + (grid[at + 1] - grid[at]) * before / (before - after)


def _rows_by_class(model: Any, y: ArrayLike | None, n_rows: int) -> list[NDArray[np.intp]]:
    """The rows to draw for each class: the same share of each, but enough of a rare one to see it."""
    if y is None:
        return []
    labels = column_or_1d(y)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(labels)}.")
    matches = np.array([labels == label for label in model.classes_])
    if not (known := matches.any(axis=0)).all():
        raise ValueError(f"y has {labels[known.argmin()]!r:.80} in row {known.argmin()}, which is not a class.")
    random = np.random.default_rng(0)
    members = [random.permutation(np.flatnonzero(match)) for match in matches]
    return [rows[: max(len(rows) * _MOST_POINTS // n_rows, _MOST_POINTS // 100)] for rows in members]


def _final_step(model: Any, attribute: str, expected: str) -> Any:
    while isinstance(model, Pipeline):
        model = model[-1]
    if hasattr(model, "fit"):
        check_is_fitted(model)
    if not hasattr(model, attribute):
        raise TypeError(f"{expected}, got {type(model).__name__}.")
    return model


def _coef_names(model: Any) -> list[str]:
    final = _final_step(model, "coef_names_", "Expected a fastlogit estimator")
    names = list(final.coef_names_)
    if isinstance(model, Pipeline) and len(model) > 1 and names == [f"x{at}" for at in range(len(names))]:
        # The last step saw a bare array, but the steps before it may know the names.
        steps = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        if steps and all(hasattr(step, "get_feature_names_out") for step in steps):
            return list(model[:-1].get_feature_names_out())
    return names


def _estimates(model: Any) -> tuple[list[str], list[str], NDArray[np.float64], NDArray[np.float64] | None]:
    """Names, a class for each row of coefficients, the rows, and their bounds if known."""
    if not isinstance(model, InferenceResult):
        final = _final_step(model, "coef_", "coefficients takes a linear model or a result of infer")
        return _coef_names(model), list(map(str, final.classes_)), final.coef_, None
    reference, *classes = map(str, model.classes)
    coef, bounds = model.coef.reshape(len(classes), -1), model.conf_int().reshape(len(classes), -1, 2)
    prefix = f"{classes[0]}: " if len(classes) > 1 else ""
    names = [name.removeprefix(prefix) for name in model.names[: coef.shape[1]]]
    first = int(names[0] == INTERCEPT)
    return names[first:], [f"{label} against {reference}" for label in classes], coef[:, first:], bounds[:, first:]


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
