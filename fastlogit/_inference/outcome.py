"""The order of the outcome's classes, of which the first is the reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastlogit._designs.local import LocalDesign
from fastlogit._frames.detect import is_frame, open_column, open_frame
from fastlogit._frames.frame import Frame
from fastlogit._frames.levels import sort_levels
from fastlogit._inference.groupings import as_level
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.data import Data
from fastlogit._types import Indices

UNKNOWN_CATEGORIES = "__UNKNOWN_CATEGORIES__"  # what Dask lists when it has not seen them


@dataclass(frozen=True)
class ClassOrder:
    levels: Sequence[Any] | None = None  # every class, in the order that was declared or asked for
    baseline: Any = None
    is_ranked: bool = True  # or the levels are just as a categorical dtype happened to sort them

    @classmethod
    def declared_by(cls, y: Any) -> ClassOrder:
        y = y._meta if is_dask(y) else y
        frame = open_frame(y) if is_frame(y) else open_column(y)
        return cls.of_column(frame, 0) if frame and len(frame.names) == 1 else cls()

    @classmethod
    def of_column(cls, frame: Frame, position: int) -> ClassOrder:
        if not (levels := frame.declared_order(position)) or levels == [UNKNOWN_CATEGORIES]:
            return cls()
        is_ordered = getattr(getattr(frame.column(position), "dtype", None), "ordered", True)
        return cls(levels, is_ranked=is_ordered or tuple(levels) != sort_levels(levels))

    def with_baseline(self, baseline: Any) -> ClassOrder:
        return self if baseline is None else replace(self, baseline=baseline)

    def applied(self, data: Data) -> Data:
        """The same data with its classes in this order. An offset's columns are taken to be in it already."""
        if self.levels is None and self.baseline is None:
            return data
        labels, order = _keys(data.classes), np.arange(len(data.classes))
        if self.levels is not None:
            rank_of = {label: rank for rank, label in enumerate(_keys(self.levels))}
            if unlisted := [label for label in labels if label not in rank_of]:
                raise ValueError(f"The outcome has the class {unlisted[0]!r:.80}, which is not among its levels.")
            order = np.argsort([rank_of[label] for label in labels])
        if self.baseline is not None:
            (baseline,) = _keys([self.baseline])
            if baseline not in labels or not data.design.class_totals[first := labels.index(baseline)]:
                raise ValueError(
                    f"baseline={self.baseline!r:.80} must be a class that has rows with weight: {labels!r:.200}."
                )
            order = np.append(first, order[order != first])
        if (order == np.arange(len(order))).all():
            return data
        design = data.design.derived(partial(_renumbered, order), class_totals=data.design.class_totals[order])
        return Data(design, data.classes[order], data.schema)

    def applied_as_ranks(self, data: Data) -> Data:
        if self.baseline is not None:
            raise ValueError("An ordinal outcome has no baseline. Declare its order, or use C(y, levels=[...]).")
        if (self.levels is None or not self.is_ranked) and isinstance(data.classes[0], str | bytes):
            raise ValueError(
                f"An ordinal outcome needs an order, and text has none but the alphabet's: {_keys(data.classes)!r:.200}"
                ". Make it an ordered categorical, or write C(y, levels=[...]) in a formula."
            )
        return self.applied(data)


def _keys(labels: Any) -> list[Any]:
    return list(map(as_level, labels))


def _renumbered(order: Indices, part: LocalDesign) -> LocalDesign:
    # Of two classes, y may hold any share.
    y = 1 - part.y if len(order) == 2 else np.argsort(order).astype(float)[part.y.astype(np.intp)]
    return LocalDesign(part.storage, y, part.loss, part.weights, part.offset)
