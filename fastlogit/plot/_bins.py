"""One column of a scorecard."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastlogit._frames.bins import Bins
from fastlogit._scorecard import Scorecard
from fastlogit.plot._canvas import LITERAL, add_legend, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BINS = 60
_LONGEST_LABEL = 24


def bins(card: Scorecard, column: str | int, *, ax: Axes | None = None) -> Axes:
    """Draw the bins of a card's column: each one's count as a bar, and its rate of `event_` with its points.

    Parameters
    ----------
    card : Scorecard
    column : str or int
        A name or a position. Its bins without rows are left out, and so are all but the 60 fullest.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes
        That of the counts. The rates are on its twin.

    Examples
    --------
    >>> from fastlogit import Scorecard, plot
    >>> ax = plot.bins(Scorecard().fit([[1], [2], [3], [4]], [0, 0, 1, 1]), "x0")
    """
    if not isinstance(card, Scorecard):
        raise TypeError(f"bins takes a Scorecard, not a {type(card).__name__}.")
    table, names = card.table(), card._plan.output_names()
    position_of = {key: at for at, name in enumerate(names) for key in (name, at)}
    if not isinstance(column, str | int | np.integer) or column not in position_of:
        raise ValueError(f"{column!r:.80} is neither the name nor the position of a column of the card.")
    name = names[position := position_of[column]]
    own = np.flatnonzero(table["column"] == name)
    filled = own[table["count"][own] > 0]
    rows = np.sort(filled[np.argsort(-table["count"][filled], kind="stable")[:MOST_BINS]])
    places, rates = np.arange(len(rows)), table["rate"][rows]

    ax = axes_or_new(ax, width=max(6.4, 0.45 * len(rows)))
    bars = ax.bar(places, table["count"][rows], color="0.85")
    labels = [
        label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 3]}..." for label in table["bin"][rows]
    ]
    ax.set_xticks(places, labels, rotation=30, ha="right", rotation_mode="anchor", **LITERAL)
    ax.set_ylabel("count")
    shown = f", the {len(rows)} fullest of {len(filled):,} bins" * (len(rows) < len(filled))
    ax.set_title(f"{name} (information value {card.information_values_[name]:.3f}){shown}", **LITERAL)

    twin = ax.twinx()
    [dots] = twin.plot(places, rates, "o", color="C3")
    if isinstance(cut := card._plan.bins.get(position), Bins):  # only the intervals have an order
        is_interval = rows - own[0] <= len(cut.edges)
        twin.plot(places[is_interval], rates[is_interval], color="C3")
    for place, rate, points in zip(places.tolist(), rates, table["points"][rows], strict=True):
        twin.annotate(f"{points:z.0f}", (place, rate), (0, 7), textcoords="offset points", ha="center")
    twin.set_ylim(0, 1.3 * rates.max())
    twin.set_ylabel(f"rate of {card.event_}", **LITERAL)
    ax.set_ylim(0, 1.3 * table["count"][rows].max())
    add_legend(ax, [bars, dots], ["count", "rate, with points"], loc="upper center", ncols=2, frameon=False)
    return ax
