"""Axes and legends, as all the plots use them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' names are not formulas


def axes_or_new(ax: Axes | None, width: float = 6.4, height: float = 4.8) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("fastlogit.plot needs matplotlib: install it, or fastlogit's 'plot' extra.") from error
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **placement: Any) -> None:
    # The labels go in afterwards, as matplotlib drops any that start with an underscore.
    legend = ax.legend(handles, ["label"] * len(handles), fontsize="small", **placement)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)
