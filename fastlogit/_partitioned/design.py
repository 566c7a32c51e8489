"""The design that is a sum of parts: a stream's batches, or Dask's partitions.

Only sums come back from the parts, so every question about a point takes a pass, unless `evaluate` was told of it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastlogit._designs.design import Design, DualChange, Moments, Plan, Point, Sum
from fastlogit._designs.local import LocalDesign
from fastlogit._partitioned.parts import Parts
from fastlogit._types import Floats, Indices

# In nanoseconds: to start a pass, to read an entry from its source, and to find one that Dask keeps in memory.
START_COST, READ_COST, KEPT_COST = 3e7, 20.0, 0.5
FREE_PASSES = 1.5  # a Hessian of this cost saves more passes than it takes
LEAST_SAMPLE_SHARE = 0.5  # of the rows that a plan asks for
_FACTS = ("loss", "n_rows", "n_columns", "n_entries", "is_sparse", "has_offset", "class_totals", "least_weight")

_last_points: WeakKeyDictionary[LocalDesign, Point] = WeakKeyDictionary()


@dataclass(frozen=True)
class Known:
    """A Hessian that came with a point, as its `curvature`."""

    plan: Plan
    hessian: Floats

    def part(self, plan: Plan) -> Floats | None:
        """The Hessian of another plan, if this one holds it and is about as good."""
        own = self.plan
        if own.n_sampled < LEAST_SAMPLE_SHARE * plan.n_sampled or own.single > plan.single:
            return None
        if own.n_diagonal == plan.n_diagonal and all(map(np.array_equal, own[:2], plan[:2])):
            return self.hessian
        held, n_margins = len(own.rows) - own.n_diagonal, max(own.margins.max(), plan.margins.max(initial=0)) + 1
        keys, wanted = own.rows[:held] * n_margins + own.margins[:held], plan.rows * n_margins + plan.margins
        if plan.n_diagonal or not np.isin(wanted, keys).all():
            return None
        order = keys.argsort()
        places = order[keys.searchsorted(wanted, sorter=order)]
        return self.hessian[np.ix_(places, places)]


def _at(coef: Floats, softness: float, question: Callable[[LocalDesign, Point], Sum], part: LocalDesign) -> Sum:
    """A part that stays in memory remembers its last point, which the next pass often needs again."""
    point = _last_points.get(part)
    if point is None or not np.array_equal(point.coef, coef):
        point = _last_points[part] = part.evaluate(coef.copy())
    return question(part, part.softened(point, softness))


def _share(plan: Plan, part: LocalDesign, n_rows: int) -> Plan:
    return plan._replace(n_sampled=plan.n_sampled * max(part.n_rows, 1) / n_rows)


def _each_added(first: list[Any], second: list[Any]) -> list[Any]:
    return list(map(operator.add, first, second))


def _boxed(work: Callable[[LocalDesign], Sum], part: LocalDesign) -> list[Sum]:
    """In a list, a result of None differs from no result."""
    return [work(part)]


def _combine_boxed(combine: Callable[[Sum, Sum], Sum], first: list[Sum], second: list[Sum]) -> list[Sum]:
    return [combine(first[0], second[0])]


class PartitionedDesign(Design):
    """`parts` are local designs with the same columns and classes. `facts` are the attributes of their sum."""

    takes_announcements = True

    def __init__(self, parts: Parts, **facts: Any) -> None:
        self.parts = parts
        vars(self).update(facts)

    @property
    def reading_cost(self) -> float:  # type: ignore[override]
        return START_COST + self.n_entries * (KEPT_COST if self.parts.is_kept else READ_COST)

    @property
    def has_free_hessian(self) -> bool:  # type: ignore[override]
        return self.hessian_cost() < FREE_PASSES * self.pass_cost

    def total(self, work: Callable[[LocalDesign], Sum], combine: Callable[[Sum, Sum], Sum] | None = None) -> Sum:
        return self.parts.total(partial(_boxed, work), partial(_combine_boxed, combine or operator.add))[0]

    def derived(self, change: Callable[[LocalDesign], LocalDesign], **facts: Any) -> PartitionedDesign:
        return PartitionedDesign(self.parts.mapped(change), **{name: getattr(self, name) for name in _FACTS} | facts)

    def columns(self, columns: Indices) -> Design:
        subset = super().columns(columns)
        assert isinstance(subset, PartitionedDesign)
        if subset is not self and subset.parts.can_keep(12 * subset.n_entries):
            subset.parts = subset.parts.kept()
        return subset

    def one_versus_rest(self, k: int) -> Design:
        binary = super().one_versus_rest(k)
        binary.moments = self.moments
        return binary

    def _ask(self, point: Point, question: Callable[[LocalDesign, Point], Sum]) -> Sum:
        return self.total(partial(_at, point.coef, point.softness, question))

    def evaluate(self, coef: Floats, plan: Plan | None = None) -> Point:
        n_rows = self.n_rows

        def sums(part: LocalDesign, point: Point) -> list[Any]:
            hessians = [] if plan is None else [part.hessian(point, _share(plan, part, n_rows))]
            return [point.loss, point.gradient.copy(), *hessians]

        loss, gradient, *hessians = self.total(partial(_at, coef, 0.0, sums), _each_added)
        return Point(coef, loss, gradient, plan and Known(plan, *hessians))

    def hessian(self, point: Point, plan: Plan) -> Floats:
        known, n_rows = point.curvature, self.n_rows
        if known and not point.softness and (hessian := known.part(plan)) is not None:
            return hessian
        return self._ask(point, lambda part, own: part.hessian(own, _share(plan, part, n_rows)))

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        return self._ask(point, lambda part, own: part.hessian_product(own, direction))

    def curvature_moments(self, point: Point) -> Moments:
        return self._ask(point, LocalDesign.curvature_moments)

    def dual_change(self, point: Point, step: Floats) -> DualChange:
        return self._ask(point, lambda part, own: part.dual_change(own, step))

    def dual_gradient(self, coef: Floats, step: Floats) -> Floats:
        return self.total(lambda part: part.dual_gradient(coef, step))
