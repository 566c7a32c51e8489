"""Rough costs of a design's operations, from its shape alone, so that the same data always takes the same route.

The unit is about a nanosecond of one core; only ratios matter.
"""

from __future__ import annotations

from fastlogit._designs.design import Design
from fastlogit._designs.gram import GramPlan

CALL = 30_000.0  # the Python around any operation
MOST_FACTOR_SIZE = 6000  # 290 MB, and about a second
MOST_FACTOR_ELEMENTS = MOST_FACTOR_SIZE**2


def one_pass(design: Design) -> float:
    n_margins = design.n_margins
    entry = 1.2 + 0.5 * (n_margins - 1) if design.is_sparse else 0.3 + 0.05 * n_margins
    return CALL + design.n_entries * entry + n_margins * (4 * design.n_rows + 6 * design.n_columns)


def dense_gram_row(design: Design, single: bool) -> float:
    padded = design.n_columns + 24
    return padded * (0.7 + padded * (0.005 if single else 0.01))


def sparse_gram(design: Design) -> float:
    return 0.8 * design.n_entries * (3 + design.n_entries / max(design.n_rows, 1))


def prefers_sparse_gram(design: Design) -> bool:
    return design.is_sparse and sparse_gram(design) < design.n_rows * dense_gram_row(design, False)


def gram(design: Design, plan: GramPlan) -> float:
    if plan.sparse_block is not None:
        size = design.n_columns + 1
        return CALL + sparse_gram(design) + 3 * size * (size - plan.sparse_block.stop + plan.sparse_block.start)
    rows = design.n_rows if plan.n_sampled is None else min(design.n_rows, plan.n_sampled)
    return 3 * CALL + rows * dense_gram_row(design, plan.single) + 6 * design.n_rows + 3 * design.n_columns**2


def row_products(design: Design) -> float:
    return design.n_entries * (1.5 + 0.012 * design.n_rows)


def secant_update(design: Design, n_pairs: int) -> float:
    return 1.5 * n_pairs * design.n_columns * design.n_margins


def factor(size: int, eliminated: int = 0) -> float:
    return CALL + size**2 * (4 + size / 80 + eliminated / 40)
