"""The table of routes: which start and which direction a problem gets. Each method's own limits are beside it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fastlogit._designs.design import Design
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.directions.curved import CurvedNewton
from fastlogit._solvers.directions.direction import Direction
from fastlogit._solvers.directions.proximal import ProximalNewton
from fastlogit._solvers.directions.smooth import SmoothNewton
from fastlogit._solvers.directions.working_set import FIRST_SET, InnerSolver, WorkingSet
from fastlogit._solvers.hessians.device import DeviceChoice
from fastlogit._solvers.hessians.faces import has_cheap_factor
from fastlogit._solvers.progress import Progress, Solution
from fastlogit._solvers.starts import coordinate, device, dual, group_descent, row_space, sample, single, streamed_dual
from fastlogit._solvers.starts.start import Start


class StartRoute(NamedTuple):
    suits: Callable[..., bool]  # of the design and penalty
    start: Callable[..., Start | Solution]  # of the design, penalty, progress, a solver, and any guess
    needs_conditioning: bool  # which takes a pass
    takes_guess: bool = False


# The first that suits is taken, by a fit of data in memory that is neither small nor a working set.
STARTS = (
    StartRoute(sample.suits, sample.start, False),
    StartRoute(coordinate.suits, coordinate.start, True, takes_guess=True),
    StartRoute(group_descent.suits, group_descent.start, True, takes_guess=True),
    StartRoute(dual.suits, dual.start, False),
    StartRoute(row_space.suits, row_space.start, True),
    StartRoute(single.suits, single.start, True),
)


SPOOLED_START = StartRoute(streamed_dual.suits, streamed_dual.start, False)
DEVICE_START = StartRoute(device.suits, device.start, True)


def start_for(design: Design, penalty: Penalty, has_guess: bool) -> StartRoute | None:
    if not has_guess and SPOOLED_START.suits(design, penalty):
        return SPOOLED_START
    if not has_guess and DEVICE_START.suits(design, penalty):
        return DEVICE_START
    local = design.in_memory
    routes = (route for route in STARTS if route.takes_guess or not has_guess)
    return next((route for route in routes if local and route.suits(local, penalty)), None)


def direction_for(design: Design, penalty: Penalty, progress: Progress, solve_subset: InnerSolver | None) -> Direction:
    """Without `solve_subset`, the design is already a working set."""
    if penalty.is_smooth:
        return SmoothNewton(design, DeviceChoice(design.on_device) if design.on_device else None)
    if solve_subset and design.n_columns > 1.5 * FIRST_SET and not (penalty.is_curved and has_cheap_factor(design)):
        return WorkingSet(solve_subset, progress)
    return CurvedNewton(design) if penalty.is_curved else ProximalNewton(design)
