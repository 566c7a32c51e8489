"""The plot of a variable's margins."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastlogit._inference.estimates import labels_of
from fastlogit._inference.grid import Axis
from fastlogit._inference.report import level_text
from fastlogit._inference.result import InferenceResult
from fastlogit.plot._canvas import LITERAL, add_legend, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS, _MOST_SERIES = 50, 30


def effect(
    result: InferenceResult,
    variable: str,
    by: Any = None,
    *,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot a variable's `margins`: a curve with its band over a number's range, or each level with its interval.

    Parameters
    ----------
    result : result of `infer`
    variable : str
    by : str, list of str or array-like, default=None
        Subgroups, each with a series of its own.
    at : dict, default=None
        Values for other variables, each with a series of its own, or the values of `variable` to draw.
    level : float, default=0.95
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastlogit import infer, plot
    >>> ax = plot.effect(infer([[0], [1], [2]], [3, 9, 16], trials=20), "x0")
    """
    if not isinstance(result, InferenceResult):
        raise TypeError(f"effect takes a result of infer, not a {type(result).__name__}.")
    variables, others = result._rows_for("effect").variables("effect"), dict(at or {})
    levels, values = None, cast(Any, 0)  # margins refuses a name that is not a variable's
    if isinstance(variable, str) and variable in variables.uses:
        levels, values = variables.choices(variable), variables.present(variable)
        if levels or variables.is_number(variable):
            values = levels or np.linspace(values[0], values[-1], _CURVE_POINTS)
    values = others.pop(variable, values)
    found = result.margins(others | {variable: values}, by, level)
    *outer, settings = found._axes
    points = [point[-1] for point in settings.points[: np.size(values)]]
    series = labels_of([*outer, Axis(settings.names[:-1], [point[:-1] for point in settings.points[:: len(points)]])])
    if len(series) > _MOST_SERIES:
        raise ValueError(f"That is {len(series):,} series, and a plot has room for {_MOST_SERIES}.")

    ax, handles = axes_or_new(ax), []
    figures = (found[name].reshape(len(series), -1) for name in ("estimate", "lower", "upper"))
    for k, (estimates, lower, upper) in enumerate(zip(*figures, strict=True)):
        if levels is None:
            handles += ax.plot(points, estimates, color=f"C{k}")
            ax.fill_between(points, lower, upper, color=f"C{k}", alpha=0.2, linewidth=0)
        else:
            places = np.arange(len(points)) + 0.5 * (k - (len(series) - 1) / 2) / len(series)
            handles += ax.plot(places, estimates, "o", color=f"C{k}")
            ax.vlines(places, lower, upper, color=f"C{k}")
    if levels is not None:
        ax.set_xticks(range(len(points)), list(map(level_text, points)), **LITERAL)
        ax.set_xlim(-0.5, len(points) - 0.5)
    if len(series) > 1:
        add_legend(ax, handles, series)
    subject = f" of {result.classes[1]}" if len(result.classes) == 2 else ""
    ax.set_xlabel(variable, **LITERAL)
    ax.set_ylabel(f"average probability{subject}, with {100 * level:g}% interval", **LITERAL)
    return ax
