"""Rough costs of a design's operations, in nanoseconds. Only their ratios matter.

They depend on the shape alone, so the same data takes the same route, to the same bits, on any number of threads. Work
that threads share is divided by a fixed, typical number of them.
"""

from __future__ import annotations

import math

from fastlogit._designs.design import Design
from fastlogit._designs.gram import GramPlan

THREADS = 4
CALL = 8_000.0  # the Python around any operation, on one thread
MOST_FACTOR_SIZE = 6000  # 290 MB, and about a second


def one_pass(design: Design) -> float:
    n_margins = design.n_margins
    entry = 1.2 + 0.5 * (n_margins - 1) if design.is_sparse else 0.3 + 0.06 * n_margins
    shared = design.n_entries * entry + n_margins * (4 * design.n_rows + 6 * design.n_columns)
    return CALL + design.reading_cost + shared / THREADS


def dense_gram_row(n_columns: int, single: bool) -> float:
    padded = n_columns + 12
    return padded * (0.7 + padded * (0.0075 if single else 0.015)) / THREADS


def sparse_gram(design: Design, n_entries: int | None = None) -> float:
    """Of all columns, or of some that have so many entries."""
    n_entries = design.n_entries if n_entries is None else n_entries
    return 0.8 * n_entries * (3 + n_entries / max(design.n_rows, 1)) / THREADS


def exact_plan(design: Design, with_block: bool = False) -> GramPlan:
    """The quicker kernel. `with_block` looks for columns that never share a row, if a factor without them is slow."""
    if not design.is_sparse or sparse_gram(design) > design.n_rows * dense_gram_row(design.n_columns, False):
        return GramPlan()
    is_worth_looking = with_block and design.n_margins == 1 and factor(design.n_columns) > one_pass(design)
    return GramPlan(design.diagonal_block if is_worth_looking else slice(0, 0))


def gram(design: Design, plan: GramPlan) -> float:
    """Of one margin."""
    size = design.n_columns + 1
    if plan.sparse_block is not None:
        return CALL + sparse_gram(design) + size * (size - plan.sparse_block.stop + plan.sparse_block.start)
    rows = min(design.n_rows, plan.n_sampled or design.n_rows)
    return 2 * CALL + rows * dense_gram_row(design.n_columns, plan.single) + 2 * design.n_rows + size**2


def factor(size: int, eliminated: int = 0) -> float:
    if size * (size + eliminated) > MOST_FACTOR_SIZE**2:
        return math.inf
    return CALL + size**2 * (1 + (size / 100 + eliminated / 30) / THREADS)


def held_hessian(design: Design, plan: GramPlan) -> float:
    """The whole Hessian and its factor."""
    block, n_margins = plan.sparse_block or slice(0, 0), design.n_margins
    eliminated = block.stop - block.start
    return gram(design, plan) * n_margins**2 + factor((design.n_columns + 1) * n_margins - eliminated, eliminated)


def exact_hessian(design: Design, n_columns: int, share: float = 1.0) -> float:
    """The same for some of the columns and a share of the rows, at most."""
    if n_columns == design.n_columns and share == 1:
        return held_hessian(design, exact_plan(design, with_block=sparse_gram(design) < 30 * one_pass(design)))
    dense = design.n_rows * dense_gram_row(n_columns, False)
    grams = min(dense, sparse_gram(design)) if design.is_sparse else dense
    return share * grams * design.n_margins**2 + factor((n_columns + 1) * design.n_margins)
