"""The design that is a sum of parts: a stream's batches, or Dask's partitions.

Only sums come back from the parts, so every question about a point takes a pass. A pass is dear, so
`evaluate` also gathers what the solver is likely to ask next. If the parts are in memory, an exact Hessian can cost
several passes; one from a large sample then serves, for as long as the solver is content with a rough one.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import combinations
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastlogit._designs.design import ClassPairs, Design, Moments, Point, Sum
from fastlogit._designs.gram import Gram, GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.parts import Parts
from fastlogit._types import Floats, Indices, Mask

MOST_FREE_BYTES = 1 << 24  # of the Gram matrices that a part returns unasked
FREE_WORK_PER_ENTRY = 2000  # multiplications that take about as long as reading an entry, a few times over
FREE_WORK = 1e9  # and in all, those that take about as long as starting a pass
KEPT_WORK_PER_ENTRY = 40  # as FREE_WORK_PER_ENTRY, for an entry in memory
SAMPLE_ROWS_PER_COLUMN = 200  # with these, each step gains two digits of the gap
LEAST_SAMPLE_SHARE, MOST_SAMPLE_SHARE = 1 / 32, 1 / 4
MOST_SAMPLED_PASSES = 10  # a fit that needs more may be held back by its sample
SMALL_DRIFT = 1.5  # up to here, an upper bound serves as well as the drift itself
SMALL_STEP = 0.01  # of the loss: after a step that promises less, the solver may ask whether the fit has ended
TINY_STEP = 0.001  # and one that promises less leaves the curvature as it is, in an ordinary fit
FEW_ENTRIES = 1e6  # of these, a second evaluation costs less than starting a pass, so the drift is always measured

_FACTS = ("n_rows", "n_columns", "n_margins", "n_entries", "is_sparse", "has_offset", "class_totals", "least_weight")


@dataclass(frozen=True)
class Questions:
    """What a pass finds out at `coef`, beside the loss and gradient."""

    coef: Floats
    plan: GramPlan | None = None
    pairs: ClassPairs = ()
    wants_moments: bool = False
    before: Floats | None = None  # the coefficients from which to measure the drift
    floor: float = 0.0


@dataclass(frozen=True)
class Answers:
    loss: float
    gradient: Floats
    grams: list[Gram]
    moments: Moments | None
    drift: float

    def __add__(self, other: Answers) -> Answers:
        return Answers(
            self.loss + other.loss,
            self.gradient + other.gradient,
            list(map(operator.add, self.grams, other.grams)),
            self.moments and other.moments and self.moments + other.moments,
            max(self.drift, other.drift),
        )


@dataclass(frozen=True)
class Gathered:
    """A point's `curvature`. Solvers hand it on to designs of fewer columns, to which it means nothing."""

    design: Design
    questions: Questions
    answers: Answers

    @property
    def is_sampled(self) -> bool:
        return self.questions.plan is not None and self.questions.plan.n_sampled is not None


_last_points: WeakKeyDictionary[LocalDesign, Point] = WeakKeyDictionary()


def _point_at(coef: Floats, part: LocalDesign) -> Point:
    """A part that stays in memory remembers its last point, which the next pass often needs again."""
    point = _last_points.get(part)
    if point is None or not np.array_equal(point.coef, coef):
        point = _last_points[part] = part.evaluate(coef.copy())
    return point


def _answer(questions: Questions, n_rows: int, part: LocalDesign) -> Answers:
    before = None if questions.before is None else _point_at(questions.before, part)
    point, plan = _point_at(questions.coef, part), questions.plan
    if plan is not None and plan.n_sampled is not None:
        plan = replace(plan, n_sampled=-(-plan.n_sampled * part.n_rows // n_rows))
    return Answers(
        point.loss,
        point.gradient.copy(),
        [] if plan is None else part.grams(point, plan, questions.pairs),
        part.curvature_moments(point) if questions.wants_moments else None,
        1.0 if before is None else part.drift(before, point, questions.floor),
    )


def _boxed(work: Callable[[LocalDesign], Sum], part: LocalDesign) -> list[Sum]:
    """In a list, a result of None differs from no result."""
    return [work(part)]


def _combine_boxed(combine: Callable[[Sum, Sum], Sum], first: list[Sum], second: list[Sum]) -> list[Sum]:
    return [combine(first[0], second[0])]


class PartitionedDesign(Design):
    """`parts` are local designs with the same columns and classes. `facts` are the attributes of their sum."""

    def __init__(self, parts: Parts, **facts: Any) -> None:
        self.parts = parts
        vars(self).update(facts)
        # From these, every second-order question can be answered.
        self._pairs = [(0, 0)] if self.n_margins == 1 else []
        if self.n_margins > 1 and (self.n_margins * (self.n_columns + 1)) ** 2 <= MOST_FREE_BYTES:
            self._pairs = list(combinations(range(self.n_margins), 2))
        is_thin = self.is_sparse and self.n_entries < 0.1 * self.n_rows * self.n_columns
        plan = GramPlan(slice(0, 0) if is_thin else None)
        self.gram_is_free = self._is_free(plan)
        self._plan = plan if self.gram_is_free else None  # of the Gram matrices that `evaluate` gathers
        if self._plan == GramPlan() and (sampled := self._sampled_plan()):
            self.gram_is_free, self._plan = False, sampled  # so that the solver asks for a rough one
        self._rough_plan: GramPlan | None = None  # the solver's request that the sample answers
        self._wants_moments, self._floor, self._n_passes = False, 0.0, 0
        self._last: Point | None = None

    def _is_free(self, plan: GramPlan) -> bool:
        size, block = self.n_columns + 1, plan.sparse_block
        n_bytes = 8 * len(self._pairs) * size * (size if block is None else size - block.stop + block.start)
        entries = self.n_rows * self.n_columns if block is None else self.n_entries
        # The sparse kernel takes far longer over each product than the dense one.
        work = len(self._pairs) * entries**2 / self.n_rows * (1 if block is None else 20)
        return 0 < n_bytes <= MOST_FREE_BYTES and work <= FREE_WORK + FREE_WORK_PER_ENTRY * self.n_entries

    def _sampled_plan(self) -> GramPlan | None:
        n_sampled = int(max(SAMPLE_ROWS_PER_COLUMN * self.n_columns, LEAST_SAMPLE_SHARE * self.n_rows))
        is_dear = self.n_rows * self.n_columns * (self.n_columns - KEPT_WORK_PER_ENTRY) > FREE_WORK
        pays = self.parts.is_kept and self.n_margins == 1 and is_dear and n_sampled <= MOST_SAMPLE_SHARE * self.n_rows
        return GramPlan(n_sampled=n_sampled) if pays else None

    def total(self, work: Callable[[LocalDesign], Sum], combine: Callable[[Sum, Sum], Sum] | None = None) -> Sum:
        return self.parts.total(partial(_boxed, work), partial(_combine_boxed, combine or operator.add))[0]

    def derived(self, change: Callable[[LocalDesign], LocalDesign], **facts: Any) -> PartitionedDesign:
        return PartitionedDesign(self.parts.mapped(change), **{name: getattr(self, name) for name in _FACTS} | facts)

    def columns(self, columns: Indices) -> Design:
        subset = super().columns(columns)
        assert isinstance(subset, PartitionedDesign)
        if subset.parts.can_keep(12 * subset.n_entries):
            subset.parts = subset.parts.kept()
        self._plan = None  # a solver that works on subsets asks the whole only for gradients
        return subset

    def one_versus_rest(self, k: int) -> Design:
        return self._with_same_columns(super().one_versus_rest(k))

    def classes(self, kept: Mask) -> Design:
        return self._with_same_columns(super().classes(kept))

    def _with_same_columns(self, other: Design) -> Design:
        other.moments = self.moments
        return other

    def _ask(self, questions: Questions) -> Answers:
        return self.total(partial(_answer, questions, self.n_rows))

    def _gathered(self, point: Point) -> Gathered | None:
        return point.curvature if isinstance(point.curvature, Gathered) and point.curvature.design is self else None

    def evaluate(self, coef: Floats) -> Point:
        last, before, promise = self._last, None, np.inf
        if last is not None:
            promise = abs(np.vdot(last.gradient, coef - last.coef)) / (last.loss or 1)
            before = last.coef if promise <= SMALL_STEP or self.n_entries <= FEW_ENTRIES else None
        questions = Questions(coef.copy(), self._plan, self._pairs, self._wants_moments, before, self._floor)
        answers = self._ask(questions)
        self._last, self._n_passes = Point(questions.coef, answers.loss, answers.gradient), self._n_passes + 1
        # Rows that are being separated lose their curvature, and a sample would soon lose sight of them.
        is_running_away = promise <= TINY_STEP and answers.drift > SMALL_DRIFT
        if self._plan is not None and (is_running_away or self._n_passes >= MOST_SAMPLED_PASSES):
            self._plan = GramPlan(self._plan.sparse_block)
        return Point(coef, answers.loss, answers.gradient, Gathered(self, questions, answers))

    def _known_grams(self, point: Point) -> dict[tuple[int, int], Gram]:
        """The exact ones."""
        gathered = self._gathered(point)
        return (
            dict(zip(self._pairs, gathered.answers.grams, strict=False)) if gathered and not gathered.is_sampled else {}
        )

    def grams(self, point: Point, plan: GramPlan, pairs: ClassPairs = ((0, 0),)) -> list[Gram]:
        exact, gathered = GramPlan(plan.sparse_block), self._gathered(point)
        # A solver changes its plan only to get a better Hessian.
        if gathered and gathered.is_sampled and plan != exact and self._rough_plan in (None, plan):
            self.gram_is_free, self._rough_plan = True, plan
            return copy.deepcopy(gathered.answers.grams)
        if self._is_free(exact):
            self.gram_is_free, self._plan = True, exact
        if not (known := self._known_grams(point)):
            return self._ask(Questions(point.coef, plan, pairs)).grams
        return [_gram_of(pair, known) for pair in pairs]

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        if not (known := self._known_grams(point)):
            coef = point.coef
            return self.total(lambda part: part.hessian_product(_point_at(coef, part), direction))
        if self.n_margins == 1:
            return _product(known[0, 0], direction[:, 0])[:, None]
        product = np.zeros_like(direction)
        for (first, second), gram in known.items():
            flow = _product(gram, direction[:, first] - direction[:, second])
            product[:, first] += flow
            product[:, second] -= flow
        return product

    def curvature_moments(self, point: Point) -> Moments:
        if known := self._known_grams(point):
            return _moments_of([_gram_of((k, k), known) for k in range(self.n_margins)])
        gathered = self._gathered(point)
        if gathered and gathered.is_sampled and self._rough_plan:
            return _moments_of(gathered.answers.grams)
        self._wants_moments = True
        moments = gathered and gathered.answers.moments
        moments = moments or self._ask(Questions(point.coef, wants_moments=True)).moments
        assert moments is not None
        return moments

    def drift(self, before: Point, after: Point, floor: float) -> float:
        self._floor = floor
        if (gathered := self._gathered(after)) and (asked := gathered.questions).before is not None:
            drift = gathered.answers.drift
            # A lower floor can only overstate it.
            serves = asked.floor == floor or (asked.floor < floor and drift <= SMALL_DRIFT)
            if serves and np.array_equal(asked.before, before.coef):
                return drift
        if np.array_equal(before.coef, after.coef):
            return 1.0
        return self._ask(Questions(after.coef, before=before.coef, floor=floor)).drift


def _product(gram: Gram, vector: Floats) -> Floats:
    others, product = gram.others, np.empty(len(vector))
    product[others] = gram.rest @ vector[others] + vector[gram.block] @ gram.cross
    product[gram.block] = gram.cross @ vector[others] + gram.diagonal * vector[gram.block]
    return product


def _moments_of(grams: list[Gram]) -> Moments:
    """They are each matrix's diagonal and its intercept's row."""
    sums, squares = np.zeros((2, len(grams[0].rest) + len(grams[0].diagonal), len(grams)))
    intercept = np.append(np.zeros(len(sums) - 1), 1)
    for k, gram in enumerate(grams):
        sums[:, k] = _product(gram, intercept)
        squares[gram.others, k], squares[gram.block, k] = gram.rest.diagonal(), gram.diagonal
    return Moments(sums[-1], sums[:-1], squares[:-1])


def _gram_of(pair: tuple[int, int], known: dict[tuple[int, int], Gram]) -> Gram:
    """A copy, since solvers write to it. p[k] (1 - p[k]) is the sum of p[k] p[l] over the other classes."""
    return copy.deepcopy(reduce(operator.add, (gram for key, gram in known.items() if set(pair) <= set(key))))
