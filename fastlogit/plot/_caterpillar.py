"""The caterpillar plot of random intercepts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlogit._inference.delta import quantiles
from fastlogit._inference.grouped import label_text
from fastlogit._inference.mixed import MixedResult
from fastlogit.plot._canvas import LITERAL, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS, _MOST_DRAWN = 60, 2000


def random_effects(result: Any, factor: str | None = None, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Draw a caterpillar plot: a random factor's conditional modes in their order, each with its interval.

    Parameters
    ----------
    result : result of `infer` with random intercepts
    factor : str, default=None
        By default the first. Of more than 2,000 levels, so many are drawn, evenly spread by rank.
    level : float, default=0.95
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastlogit import infer, plot
    >>> result = infer([[0], [1], [0], [1]], [2, 4, 14, 17], trials=20, random=["a", "a", "b", "b"])
    >>> ax = plot.random_effects(result)
    """
    if not isinstance(result, MixedResult):
        raise TypeError("random_effects takes a result of infer with random intercepts.")
    if (factor := next(iter(result.random_std)) if factor is None else factor) not in result.random_std:
        raise ValueError(f"{factor!r:.80} is not among the random factors, {list(result.random_std)}.")
    effects: Any = result.random_effects[factor]
    ranks = np.linspace(0, len(effects) - 1, min(len(effects), _MOST_DRAWN)).round().astype(np.intp)
    shown, is_named = effects.estimate.argsort()[ranks], len(effects) <= _MOST_LABELS
    limits = effects.estimate[shown] + np.outer(quantiles(level), effects.std_err[shown])

    ax = axes_or_new(ax, height=max(3, 1.2 + 0.16 * len(shown)) if is_named else 6)
    ax.plot(effects.estimate[shown], ranks + 1, "o", color="C0", markersize=4 if is_named else 1.5)
    ax.hlines(ranks + 1, *limits, color="C0", alpha=1 if is_named else 0.3, linewidth=1 if is_named else 0.5)
    ax.axvline(0, color="gray", linewidth=0.8, zorder=0)
    if is_named:
        ax.set_yticks(ranks + 1, [label_text(effects.names[at]) for at in shown], **LITERAL)
    ax.set_ylabel(factor if is_named else f"{factor}, by rank", **LITERAL)
    ax.set_xlabel(f"random intercept, with {100 * level:g}% interval")
    return ax
