"""The outer loop of every Newton-like fit: a step, the stopping rule, a line search."""

from __future__ import annotations

from collections.abc import Callable

from fastlogit._solvers.directions.direction import Direction
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.stopping import StoppingRule

MOST_RETRIES = 3  # steps that follow one that had to be cut, and belong to its iteration


def minimise(
    objective: Objective,
    direction: Direction,
    at: Iterate,
    progress: Progress,
    rule: StoppingRule | None = None,
    watch: Callable[[Iterate], None] | None = None,
) -> tuple[Solution, Iterate]:
    """The solution, and the iterate at it."""
    rule, n_retries = rule or StoppingRule(objective, progress), 0
    while not (status := rule.check_point(at, direction)):
        if direction.is_spent(objective, at):
            if not n_retries and not progress.next_iteration():
                status = Status.OUT_OF_ITERATIONS
                break
            direction.renew(objective, at)
        status, step = rule.check_step(at, direction.step(objective, at), direction)
        if status and not rule.takes_last_step:
            break
        start = at
        if step.is_final:
            at, length = objective.at(objective.penalty.feasible(start.coef + step.change)), 1.0
        else:
            plan = None if status else direction.plan
            at, length = objective.search(start, step.change, step.may_expand and not status, plan, rule.has_no_loss)
        progress.record(at.value, step.decrease / start.value)
        n_retries = (n_retries + 1) % (MOST_RETRIES + 1) if length < 0.5 and progress.n_iter > 1 else 0
        if watch:
            watch(at)
        has_more = direction.observe(length)
        if status := status or rule.check_move(start, at, step, length, has_more):
            break
    if not progress.steps and status is Status.CONVERGED:
        progress.record(at.value, rule.estimate)
    return Solution(at.coef, at.point.loss, status, at.value, rule.lower_bound, rule.ray), at
