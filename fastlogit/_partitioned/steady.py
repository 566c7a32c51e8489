"""Makes sure that a source yields the same rows on every pass. Their order and batching may change.

Each pass is summed up by its rows, the weight of each class, and the loss at some random coefficients. Those need the
columns, which the survey has yet to find, so the next pass is tied to the survey by the columns' moments instead.
Their weights depend on the labels, so that they also change if a label moves to another row.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from fastlogit._designs.design import Moments
from fastlogit._designs.local import LocalDesign
from fastlogit._losses import loss_for
from fastlogit._partitioned.parts import Change, Combine, Parts, composed
from fastlogit._types import Floats

TOLERANCE = 1e-10  # relative; adding the same rows in another order changes a sum by less

_ADVICE = (
    "The source must yield the same rows each time that it is read. A function has to return a new iterator; "
    "if the rows can be read only once, give fit_batches the iterator itself."
)


def class_marks(classes: np.ndarray) -> Floats:
    """A number in [1, 2) for each label, whichever dtype, batch or process holds it. Text and numbers get their own."""

    def mark(label: Any) -> float:
        text = hash(label) if isinstance(label, Number) else label if isinstance(label, str | bytes) else ""
        return 1 + zlib.crc32(ascii(str(text)).encode()) / 2**32

    return np.ones(len(classes)) if classes.dtype.kind in "mM" else np.array([*map(mark, classes.tolist())])


def marked_moments(design: LocalDesign, marks: Floats) -> Moments:
    """The columns' moments, with each row's weight multiplied by the mark of its class."""
    weights = marks[design.y.astype(np.intp)]
    return design.with_weights(weights if design.weights is None else weights * design.weights).moments


@dataclass(frozen=True)
class Tally:
    n_rows: int
    class_totals: Floats
    moments: Moments | None
    loss: float | None

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.n_rows + other.n_rows,
            self.class_totals + other.class_totals,
            self.moments and other.moments and self.moments + other.moments,
            None if self.loss is None or other.loss is None else self.loss + other.loss,
        )


@dataclass
class Record:
    """What every pass must show. The designs that derive from one source share it."""

    n_rows: int
    class_totals: Floats
    marks: Floats
    moments: Moments | None  # the marked ones
    probe: Floats | None = None
    loss: float | None = None

    def compare(self, tally: Tally | None) -> None:
        if tally is None or tally.n_rows != self.n_rows:
            n_rows = tally.n_rows if tally else 0
            raise ValueError(f"The data changed between passes, from {self.n_rows:,} rows to {n_rows:,}. {_ADVICE}")
        if _differ(tally.class_totals, self.class_totals, self.class_totals.sum()):
            raise ValueError(f"The data changed between passes: its labels or weights differ. {_ADVICE}")
        changed = self.loss is not None and _differ(tally.loss, self.loss, self.loss)
        if (old := self.moments) and (new := tally.moments):
            changed |= _differ(new.sums, old.sums, np.sqrt(old.total) * np.sqrt(old.squares))
            changed |= _differ(new.squares, old.squares, old.squares)
        if changed:
            raise ValueError(f"The data changed between passes: its values differ, or labels have moved. {_ADVICE}")
        self.moments = self.moments or tally.moments
        self.loss = tally.loss if self.loss is None else self.loss


def _differ(new: Any, old: Any, scale: Any) -> bool:
    return bool(np.any(np.abs(new - old) > TOLERANCE * scale))


@dataclass(frozen=True)
class SteadyParts(Parts):
    """Local designs that are checked on each pass, before any `change`."""

    source: Parts
    record: Record
    change: Change | None = None

    @classmethod
    def of(cls, source: Parts, record: Record) -> Parts:
        """Parts that are kept need only one check. `record` gets any moments that it lacks."""
        parts = cls(source, record)
        if record.moments is None or source.is_kept:
            parts.total(lambda _: True, max)
        if source.is_kept:
            return source
        assert record.moments is not None
        squares, total = record.moments.squares, record.moments.total
        sizes = np.sqrt(np.vstack([squares, total]) / total * (len(squares) + 1))
        draws = np.random.default_rng(0).standard_normal(sizes.shape)
        record.probe = np.divide(draws, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        return parts

    @property
    def is_on_cluster(self) -> bool:  # type: ignore[override]
        return self.source.is_on_cluster

    def mapped(self, change: Change) -> SteadyParts:
        return replace(self, change=composed(self.change, change))

    def total(self, work: Change, combine: Combine) -> Any:
        work, record = composed(self.change, work), self.record
        visit = partial(_visit, work, record.probe, record.marks if record.loss is None else None)
        tally, result = self.source.total(visit, partial(_join, combine, record.n_rows)) or (None, None)
        with np.errstate(all="ignore"):
            record.compare(tally)
        return result


def _visit(work: Change, probe: Floats | None, marks: Floats | None, part: LocalDesign) -> tuple[Tally, Any]:
    loss, moments = None, None if marks is None else marked_moments(part, marks)
    if probe is not None:
        loss = LocalDesign(part.storage, part.y / (part.n_classes - 1), loss_for(2), part.weights).evaluate(probe).loss
    if not np.isfinite(loss or 0) or (moments and not np.isfinite(moments.squares).all()):
        part.storage.check_finite()
    return Tally(part.n_rows, part.class_totals, moments, loss), work(part)


def _join(combine: Combine, n_rows: int, first: tuple[Tally, Any], second: tuple[Tally, Any]) -> tuple[Tally, Any]:
    tally = first[0] + second[0]
    if tally.n_rows > n_rows:  # the pass might never end
        raise ValueError(f"The data changed between passes: it had only {n_rows:,} rows before. {_ADVICE}")
    return tally, combine(first[1], second[1])
