"""The order of the outcome's classes, of which the first is the reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastlogit._designs.local import LocalDesign
from fastlogit._errors import warn
from fastlogit._frames.detect import is_frame, open_column, open_frame
from fastlogit._frames.levels import plain
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.data import Data
from fastlogit._types import Indices


@dataclass(frozen=True)
class ClassOrder:
    levels: Sequence[Any] | None = None  # every class, in the order asked for
    baseline: Any = None
    declared: Sequence[Any] | None = None  # by y's dtype, which asks for nothing

    @classmethod
    def declared_by(cls, y: Any) -> ClassOrder:
        y = y._meta if is_dask(y) else y
        frame = open_frame(y) if is_frame(y) else open_column(y)
        return cls(declared=frame.declared_order(0) if frame and len(frame.names) == 1 else None)

    def with_baseline(self, baseline: Any) -> ClassOrder:
        return self if baseline is None else replace(self, baseline=baseline)

    def applied(self, data: Data) -> Data:
        """The same data with its classes in this order. An offset's columns are taken to be in it already."""
        if self.levels is None and self.baseline is None:
            self._warn_unless_sorted(data.classes)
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
        """For an ordinal outcome, whose declared order counts."""
        if self.baseline is not None:
            raise ValueError("An ordinal outcome has no baseline. Declare its order, or use C(y, levels=[...]).")
        levels = self.declared if self.levels is None else self.levels
        if levels is None and isinstance(data.classes[0], str):
            warn(
                f"The outcome declares no order, so it is taken to be alphabetical: {_keys(data.classes)!r:.200}. Make "
                "it a categorical with its levels in order, or write C(y, levels=[...]) in a formula."
            )
        return ClassOrder(levels).applied(data)

    def _warn_unless_sorted(self, classes: np.ndarray) -> None:
        if self.declared is None:
            return
        labels = _keys(classes)
        declared = [level for level in _keys(self.declared) if level in labels]
        if len(declared) == len(labels) and declared != labels:
            warn(
                f"The outcome declares the order {declared!r:.200}, but its classes are sorted, so the reference is "
                f"{labels[0]!r:.80}. Choose the reference with baseline, as in baseline={declared[0]!r:.80}."
            )


def _keys(labels: Any) -> list[Any]:
    """Values that are equal whichever library boxed them."""

    def key(label: Any) -> Any:
        try:
            return plain(label)
        except TypeError:
            return label

    return list(map(key, labels))


def _renumbered(order: Indices, part: LocalDesign) -> LocalDesign:
    # Of two classes, y may hold any share.
    y = 1 - part.y if len(order) == 2 else np.argsort(order).astype(float)[part.y.astype(np.intp)]
    return LocalDesign(part.storage, y, part.loss, part.weights, part.offset)
