"""A pool of threads for kernels that release the GIL. It survives `fork`, and the calling thread works too."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from fastlogit._types import Floats

PART_WORK = 1 << 18  # multiplications that are worth waking a thread for
MOST_PARTS = 64

_Result = TypeVar("_Result")
_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)


class _Pool:
    def __init__(self) -> None:
        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.lock = threading.Lock()
        self.n_workers = 0
        self.blas_holders = 0
        self.blas_limit: Any = None

    def submit(self, task: Callable[[], None], copies: int) -> None:
        # Where no thread can start, as at exit or under a quota, callers do the work themselves.
        with self.lock, suppress(RuntimeError):
            while self.n_workers < copies:
                threading.Thread(target=self._serve, name="fastlogit", daemon=True).start()
                self.n_workers += 1
        for _ in range(min(copies, self.n_workers)):
            # The caller's context holds its `n_jobs` and NumPy's error state.
            self.tasks.put(functools.partial(copy_context().run, task))

    def _serve(self) -> None:
        while True:
            self.tasks.get()()


_pool = _Pool()


def _forget_parent() -> None:
    global _pool
    _pool = _Pool()
    _usable_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


@functools.cache
def _usable_cores() -> int:
    return joblib.cpu_count()  # respects affinity and the cgroup's quota


def thread_count() -> int:
    """The threads that a kernel may use now. A negative `n_jobs` counts back from all cores, as in joblib."""
    n_jobs, cores = _n_jobs.get(), _usable_cores()
    if n_jobs is not None:
        return min(n_jobs, MOST_PARTS) if n_jobs > 0 else max(1, cores + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


@contextmanager
def using(n_jobs: int | None) -> Iterator[None]:
    token = _n_jobs.set(n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, since its idle threads spin on the cores that the kernels need."""
    pool = _pool
    with pool.lock:
        if pool.blas_holders == 0:
            pool.blas_limit = _blas().limit(limits=1)
        pool.blas_holders += 1
    try:
        yield
    finally:
        with pool.lock:
            pool.blas_holders -= 1
            if pool.blas_holders == 0:
                pool.blas_limit.restore_original_limits()


def run(work: Callable[[int], _Result], n_parts: int) -> list[_Result]:
    """Return [work(0), ..., work(n_parts - 1)]. An error or Ctrl-C leaves the parts not yet begun undone."""
    n_helpers = min(thread_count(), n_parts) - 1 if n_parts > 1 else 0
    if n_helpers == 0:
        return [work(part) for part in range(n_parts)]
    results: list[Any] = [None] * n_parts
    errors: list[BaseException] = []
    finished: SimpleQueue[None] = SimpleQueue()
    claims = count()

    def take_parts() -> None:
        while (part := next(claims)) < n_parts:
            try:
                if not errors:
                    results[part] = work(part)
            except BaseException as error:
                errors.append(error)
            finished.put(None)

    try:
        _pool.submit(take_parts, n_helpers)
        take_parts()
        # Waiting for parts, not for helpers, means that a busy pool never blocks a caller.
        for _ in range(n_parts):
            finished.get()
    except BaseException as error:  # Ctrl-C between two parts
        errors.append(error)
    if errors:
        raise errors[0]
    return results


def count_parts(n_rows: int, work: float, result_size: int = 0) -> int:
    """A power of two that depends on the data alone, so that sums do not depend on the number of threads."""
    parts = min(work / PART_WORK, max(2, work / (16 * result_size + 1)), n_rows, MOST_PARTS)
    return 1 << max(int(parts).bit_length() - 1, 0)


def over_rows(work: Callable[[int, int], _Result], n_rows: int, n_parts: int) -> list[_Result]:
    """Call `work(start, stop)` on each of `n_parts` ranges of rows."""
    return run(lambda part: work(n_rows * part // n_parts, n_rows * (part + 1) // n_parts), n_parts)


def sum_over_rows(work: Callable[[int, int], Floats], n_rows: int, n_parts: int) -> Floats:
    """Add up, in order, the new arrays that `work(start, stop)` returns."""
    total, *others = over_rows(work, n_rows, n_parts)
    for other in others:
        total += other
    return total
