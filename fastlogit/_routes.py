"""The table of routes: what each needs of a problem, and where it repays its cost. The first of each list that suits is
taken, or the next if a start gives up. Costs are counts of work, in about nanoseconds of one core, so the same data
takes the same route everywhere.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from fastlogit import _native, _principal, _starts
from fastlogit._designs.adapted import Adapted, AdaptedSubset
from fastlogit._designs.design import Design
from fastlogit._designs.labels import LabelDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._device import models as device_models
from fastlogit._device.labels import DeviceLabels
from fastlogit._partitioned import dual as streamed_dual
from fastlogit._partitioned import joining
from fastlogit._partitioned.design import PartitionedDesign
from fastlogit._problem import Problem, Solution
from fastlogit._types import Indices

SMALL_COST = 2e5  # of a Hessian and its factor: no route is worth choosing, as Newton's method is done before that
EASY_HESSIAN = 10  # passes: where the whole Hessian costs less, nothing is quicker than Newton's method
LEAST_SAMPLED_PASS = 1.5e5  # below this cost, a sample's own fit takes longer than it saves
LEAST_DUAL_WIDTH = 1 / 10  # columns for each row: with fewer, the rows overlap too much to be solved one by one
LEAST_DENSE_DUAL_ROWS, LEAST_DENSE_DUAL_COLUMNS = 50, 150  # with fewer, a Hessian or the rows' span costs little
SPANNED_ROWS, SPANNED_COLUMNS = 150, 3000  # so few rows of so many columns are solved sooner in their span
MOST_DENSE_DUAL_MARGINS = 20  # with more, a pass is a product of matrices, and far quicker than the rows' visits
MOST_DENSE_DUAL_HEIGHT = 150  # rows for each column
MOST_DUAL_COPY = 2e7  # entries of an X that Newton's method would not copy
LEAST_SET_COLUMNS = 150  # with fewer, working sets save less than their rounds cost
MOST_SPAN_HEIGHT = 5  # rows for each column
SPAN_SIZES = (96, 256, 700, 2000, 6000)  # rows, in the models for wide data
LEAST_SINGLE_COLUMNS, LEAST_SINGLE_HESSIAN = 48, 4  # the second in passes: with less, float32's copy is not repaid
MOST_SINGLE_HEIGHT = 50  # rows for each column: a taller binary fit takes too few passes to be worth the memory
MOST_SHARED_GRAM = 5000  # columns, or rows
LEAST_LABELS_WIDTH = 1.5  # columns for each row, from which on labels are solved in the span of the rows


class Route(NamedTuple):
    name: str
    needs: Callable[[Problem], Any]
    pays: Callable[[Problem], Any]
    run: Callable[..., Any]

    def suits(self, problem: Problem) -> bool:
        return bool(self.needs(problem) and self.pays(problem))


def _can_ascend(problem: Problem) -> bool:
    design, penalty = problem.design, problem.penalty
    if not (design.in_memory and design.loss.ascent and penalty.is_smooth):
        return False
    return bool(design.class_totals.all()) and not penalty.unpenalised.any()


def _has_costly_hessian(problem: Problem) -> bool:
    return problem.design.hessian_cost() > EASY_HESSIAN * problem.design.pass_cost


def _repays_dense_dual(problem: Problem) -> bool:
    design = problem.design.in_memory
    if design is None or design.storage.item_size < 4 or design.n_margins > MOST_DENSE_DUAL_MARGINS:
        return False
    n_rows, n_columns = design.n_rows, design.n_columns
    if design.n_entries > MOST_DUAL_COPY and not (design.storage.item_size == 8 and _wants_single(design, True)):
        return False
    if n_rows < (SPANNED_ROWS * design.n_margins**0.5 if n_columns > SPANNED_COLUMNS else LEAST_DENSE_DUAL_ROWS):
        return False
    return n_columns >= max(LEAST_DENSE_DUAL_COLUMNS, n_rows / MOST_DENSE_DUAL_HEIGHT)


STARTS = (
    Route(
        "sample",
        lambda problem: problem.design.can_sample,
        lambda problem: problem.design.pass_cost > LEAST_SAMPLED_PASS and _starts.is_tall(problem.design),
        _starts.from_sample,
    ),
    DUAL := Route(
        "dual",
        lambda problem: problem.design.is_sparse and _can_ascend(problem),
        lambda problem: (
            problem.design.n_columns >= LEAST_DUAL_WIDTH * problem.design.n_rows and _has_costly_hessian(problem)
        ),
        _starts.by_dual_ascent,
    ),
    DENSE_DUAL := Route(
        "dense dual",
        lambda problem: _can_ascend(problem) and not problem.design.is_sparse,
        _repays_dense_dual,
        _starts.by_dual_ascent,
    ),
    Route("span", lambda problem: problem.penalty.is_smooth, _starts.repays_span, _starts.in_span),
    Route("streamed dual", streamed_dual.suits, _has_costly_hessian, streamed_dual.start),
)


def _models(problem: Problem, kernel: _native.Design) -> list[_native.Model]:
    """In rising quality. The solver climbs as far as the fit turns out to need."""
    design, width, n_margins = problem.design, problem.design.n_columns + 1, problem.design.n_margins
    if design.on_device and isinstance(kernel, _native.Adapter):
        return device_models.Ladder(design.on_device, kernel.target, problem.penalty.fit_intercept).models()
    if design.hessian_cost() < max(SMALL_COST, 3 * design.pass_cost):
        return [_native.Factors(1)]
    block = design.diagonal_block if design.repays_diagonal_block() else slice(0, 0)
    models: list[_native.Model] = [_native.Diagonal()]
    if isinstance(kernel, _native.Rows):
        sizes = [size for size in SPAN_SIZES if size < min(0.7 * width, 2 * design.n_rows)]
        sizes = sizes if design.n_rows < MOST_SPAN_HEIGHT * width else []
        may_span_all = design.n_rows < min(width, SPAN_SIZES[-1])
        if design.is_sparse:  # rows overlap little, so a few would remove little, and all are for a last resort
            most = (5 * design.n_entries) ** 0.5
            sizes = [size for size in sizes if design.n_rows / 4 <= size <= most]
            may_span_all &= n_margins == 1 or design.n_rows <= most
        sizes += [design.n_rows] * (may_span_all and max(sizes, default=0) < design.n_rows)
        models += [_native.RowSpan(kernel, size) for size in sizes]
    if design.in_memory and isinstance(kernel, _native.Rows) and _principal.suits(design.in_memory):
        models[1:] = [
            _principal.Principal(design.in_memory, kernel, problem.penalty.fit_intercept).model(),
            *models[3:],
        ]
    if width <= design.n_rows or not design.in_memory or design.n_rows >= SPAN_SIZES[-1]:
        models.append(_native.Factors(n_margins, block.start, block.stop))
    return [*models, _native.Factors(1)] if n_margins > 1 else models


def _smooth(problem: Problem, kernel: _native.Design) -> _native.Method:
    return _native.Newton(kernel, _native.Smooth(*_models(problem, kernel)))


def _proximal(problem: Problem, kernel: _native.Design) -> _native.Method:
    swept = None if problem.design.hessian_cost() < SMALL_COST else _native.Quadratic()
    return _native.Newton(kernel, _native.Proximal(_native.HeldQuadratic(), swept))


def set_method(kernel: _native.Rows, is_sparse: bool) -> tuple[_native.Subset, _native.Newton]:
    """A design that copies some of the kernel's columns, and its method."""
    subset = _native.Subset(kernel, _native.SparseCopy() if is_sparse else _native.DenseCopy())
    swept = (_native.SparseQuadratic if is_sparse else _native.ColumnQuadratic)(subset)
    return subset, _native.Newton(subset, _native.Proximal(_native.HeldQuadratic(), swept))


def _working_set(problem: Problem, kernel: _native.Design) -> _native.Method:
    if isinstance(kernel, _native.Rows):
        inner = set_method(kernel, problem.design.is_sparse)[1]
    else:
        subset = _native.Adapter(AdaptedSubset(problem.design))
        inner = _native.Newton(subset, _native.Proximal(_native.HeldQuadratic(), _native.Quadratic()))
    return _native.WorkingSet(kernel, inner, problem.penalty.kind.__new__(problem.penalty.kind))


METHODS = (
    Route("smooth", lambda problem: problem.penalty.is_smooth, lambda problem: True, _smooth),
    Route(
        "working set",
        lambda problem: problem.design.n_columns and not problem.design.has_free_hessian,
        lambda problem: (
            problem.design.n_columns > LEAST_SET_COLUMNS
            or problem.design.n_margins * problem.design.n_columns > 4 * LEAST_SET_COLUMNS
        ),
        _working_set,
    ),
    Route("proximal", lambda problem: True, lambda problem: True, _proximal),
)


def labels_route(problem: Problem, label: int) -> str | None:
    """How several labels under a ridge share their passes, if they can."""
    design = problem.design
    if design.on_device:
        return "Gram" if design.on_device.can_share_labels and design.n_columns <= MOST_SHARED_GRAM else None
    if problem.shift is None and DUAL.suits(Problem(design.one_versus_rest(label), problem.penalty)):
        return "dual"
    is_wide = not design.is_sparse and design.n_columns >= LEAST_LABELS_WIDTH * design.n_rows
    if (design.n_rows if is_wide else design.n_columns) > MOST_SHARED_GRAM:
        return None
    return "row span" if is_wide else "Gram"


def of_labels(design: Any, labels: Indices) -> Any:
    """The design of some of its labels, whose passes give each one's own sums."""
    return (DeviceLabels if design.on_device else LabelDesign).of(design, labels)


def rows_for_sgd(design: Design) -> LocalDesign | None:
    """Without random access to the rows, every step takes them all."""
    if design.on_device:
        design.on_device.storage.refuse()
    return design.in_memory


def joined(problem: Problem) -> Problem:
    """Parts that fit easily in memory are solved there, after one more pass."""
    if isinstance(problem.design, PartitionedDesign) and joining.is_small(problem.design):
        return Problem(joining.joined(problem.design), problem.penalty, problem.shift, problem.is_conditioned)
    return problem


def start_for(problem: Problem, progress: _native.Progress, solve: _starts.Solve) -> Solution | None:
    """A start nears the optimum by a method that suits one kind of problem. One that proves its gap ends the fit."""
    if problem.design.hessian_cost() < SMALL_COST:
        return None
    starts = (route.run(problem, progress, solve) for route in STARTS if route.suits(problem))
    return next(filter(None, starts), None)


def _wants_single(design: Design, is_smooth: bool) -> bool:
    """Whether passes in float32 should serve until the end is near."""
    if design.is_sparse or design.n_columns < LEAST_SINGLE_COLUMNS or not is_smooth:
        return False
    if design.n_margins == 1 and design.n_rows > MOST_SINGLE_HEIGHT * design.n_columns:
        return False
    return design.hessian_cost() > max(LEAST_SINGLE_HESSIAN * design.pass_cost, SMALL_COST)


def method_for(problem: Problem, progress: _native.Progress, is_started: bool) -> tuple[Problem, _native.Method]:
    """The compiled method, and the problem as that takes it."""
    local = problem.design.in_memory
    if local and local.hessian_cost() < SMALL_COST and local.n_margins * local.n_columns <= LEAST_SET_COLUMNS:
        smooth = problem.penalty.is_smooth
        direction = _native.Smooth(_native.Factors(1)) if smooth else _native.Proximal(_native.HeldQuadratic(), None)
        return problem, _native.Newton(local.fitting_kernel(), direction)
    is_rough = not is_started and _wants_single(problem.design, problem.penalty.is_smooth)
    is_rough |= bool(problem.design.on_device) and problem.design.pass_cost > 1.1 * problem.design.reading_cost
    if is_rough or not problem.design.in_memory:  # else the first pass finds out whether it need be
        problem = problem.conditioned()
    design = problem.design
    if is_rough := is_rough and design.fits_single():
        progress.note("float32 passes")
    if design.in_memory:
        kernel: _native.Design = design.in_memory.fitting_kernel(is_rough)
    else:
        kernel = _native.Adapter(Adapted(design, is_rough, ends_exactly=not problem.penalty.is_smooth))
    for route in METHODS:
        # A working set's steps are not the whole model's, so callbacks could not be shown them.
        if route.suits(problem) and not (progress.watch and route.run is _working_set):
            break
    return problem, route.run(problem, kernel)
