"""How many threads the kernels may use, and Python functions on their pool."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import joblib

from fastlogit import _native
from fastlogit._types import Floats

MOST_THREADS = 64  # as in src/pool.h

_Result = TypeVar("_Result")
_context: ContextVar[using | None] = ContextVar("threads", default=None)
_errors: ContextVar[list[BaseException] | None] = ContextVar("errors", default=None)  # of the other parts of a `run`


def _usable_cores() -> int:
    return _cores_within(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None)


@functools.cache
def _cores_within(affinity: int | None) -> int:
    return joblib.cpu_count()  # the least of the affinity and the cgroup's quota, which is slow to read


def thread_count() -> int:
    """The threads that a kernel may use now. Each pass asks, so a context finds out only once."""
    if (context := _context.get()) is None:
        return _count_for(None)
    context.count = context.count or _count_for(context.n_jobs)
    return context.count


def _count_for(n_jobs: int | None) -> int:
    """A negative `n_jobs` counts back from all cores, as in joblib."""
    cores = _usable_cores()
    if n_jobs is not None:
        return min(n_jobs, MOST_THREADS) if n_jobs > 0 else max(1, cores + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def _check_cancelled() -> None:
    if _errors.get():
        raise CancelledError


_native.set_hooks(thread_count, _check_cancelled)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cores_within.cache_clear)


class using:
    """A context in which kernels take `n_jobs` threads."""

    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs, self.count = n_jobs, 0

    def __enter__(self) -> None:
        self.token = _context.set(self)

    def __exit__(self, *_: object) -> None:
        _context.reset(self.token)


def run(work: Callable[[int], _Result], n_parts: int) -> list[_Result]:
    """Return [work(0), ..., work(n_parts - 1)]. The pool is then taken, so each part's own kernels use one thread.

    An error or Ctrl-C leaves the parts not yet begun undone. It also ends the compiled loops of those under way.
    """
    results: list[Any] = [None] * n_parts
    raised: list[BaseException] = []
    context = copy_context()  # which holds the caller's `n_jobs` and NumPy's error state
    context.run(_errors.set, raised)

    def take(part: int) -> None:
        if not raised:
            results[part] = context.copy().run(work, part)

    _native.call_parts(take, n_parts, raised.append)
    if raised:
        raise raised[0]
    return results


def for_each(work: Callable[[int], _Result], n_parts: int, is_long: bool) -> list[_Result]:
    """As `run` if the work is long, and else on this thread."""
    return run(work, n_parts) if is_long and n_parts > 1 else list(map(work, range(n_parts)))


def sum_over_rows(work: Callable[[int, int], Floats], n_rows: int, n_parts: int) -> Floats:
    """Add up, in order, the new arrays that `work(start, stop)` returns for so many ranges of rows."""
    total, *others = run(lambda part: work(n_rows * part // n_parts, n_rows * (part + 1) // n_parts), n_parts)
    for other in others:
        total += other
    return total
