from enum import IntEnum
from typing import Literal

import numpy as np

from fastlogit._types import Floats, Indices

ISA: str
SUPPORTED: tuple[str, ...]

class Output(IntEnum):
    MARGINS = 0
    PROBABILITIES = 1
    LOG_PROBABILITIES = 2

class Matrix:
    n_rows: int
    n_columns: int
    n_entries: int
    least_rows: int
    is_sparse: bool
    @property
    def order(self) -> Literal["C", "F"]: ...

class Dense(Matrix):
    def __init__(self, array: np.ndarray) -> None: ...

class Csr(Matrix):
    def __init__(
        self, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_columns: int, longest_row: int
    ) -> None: ...

class Coded(Matrix):
    def __init__(
        self, numbers: Floats, codes: np.ndarray, is_numeric: np.ndarray, starts: Indices, n_columns: int
    ) -> None: ...

class Filled(Matrix):
    def __init__(self, inner: Matrix, indicated: Indices) -> None: ...

class Touched(Matrix):
    columns: Indices
    sums: Floats
    is_finite: bool
    def __init__(self, inner: Matrix, weights: Floats | None) -> None: ...

class Schedule:
    shift: Floats | None
    def __init__(self, batch: Touched, records: Floats, terms: Floats, n_rows: int, may_centre: bool) -> None: ...
    def write(
        self,
        steps: Floats,
        done: float,
        variance: float,
        inherited: float,
        constant_rate: float,
        row_stiffness: float,
        root_share: float,
        curvature_share: float,
    ) -> None: ...

class Shifted(Matrix):
    def __init__(self, inner: Matrix, shift: Floats) -> None: ...

def cpu_level() -> int: ...
def sigmoid(z: np.ndarray, out: np.ndarray) -> None: ...
def log_loss(z: Floats, y: Floats, weights: Floats | None) -> float: ...
def largest_ratio(before: Floats, after: Floats, floor: float) -> float: ...
def take(x: np.ndarray, lines: Indices, positions: Indices | None, out: np.ndarray) -> None: ...
def inspect_compressed(indices: np.ndarray, indptr: np.ndarray, limit: int) -> tuple[int, int, bool]: ...
def has_duplicates(indices: np.ndarray, indptr: np.ndarray, limit: int) -> bool: ...
def next_neighbours(matrix: Matrix, neighbours: np.ndarray, start: int, stop: int) -> None: ...
def loss_and_gradient(
    matrix: Matrix,
    coef: Floats,
    y: Floats,
    weights: Floats | None,
    offset: Floats | None,
    curvature: Floats,
    total: Floats,
    start: int,
    stop: int,
) -> None: ...
def hessian_product(
    matrix: Matrix, direction: Floats, weights: Floats | None, curvature: Floats, total: Floats, start: int, stop: int
) -> None: ...
def transposed_product(matrix: Matrix, values: Floats, total: Floats, start: int, stop: int) -> None: ...
def column_sums(matrix: Matrix, weights: Floats | None, totals: Floats, start: int, stop: int) -> None: ...
def row_norms(matrix: Matrix, centre: Floats, factors: Floats, out: Floats, start: int, stop: int) -> None: ...
def strip_width(single: bool) -> int: ...
def pack_panel(
    matrix: Matrix,
    rows: Indices,
    weights: Floats,
    centre: Floats,
    scale: Floats,
    panel: np.ndarray,
    start: int,
    stop: int,
) -> None: ...
def rows_gram(
    matrix: Matrix, rows: Indices, weights: Floats, centre: Floats, scale: Floats, panel: np.ndarray, out: Floats
) -> None: ...
def panel_gram(panel: np.ndarray, n_rows: int, n_columns: int, out: Floats, first: int, step: int) -> None: ...
def unpack_gram(lower: Floats, factors: Floats, u: Floats, v: Floats, out: Floats) -> None: ...
def sparse_gram(
    matrix: Matrix, weights: Floats, block_start: int, block_stop: int, out: Floats, start: int, stop: int
) -> None: ...
def predict(
    matrix: Matrix,
    coef: Floats,
    offset: Floats | None,
    output: Output,
    out: Floats,
    start: int,
    stop: int,
    intercept: Floats | None = None,
    one_versus_rest: bool = False,
) -> bool: ...
def predict_few(
    X: object,
    coef: object,
    intercept: object,
    output: Output,
    sparse_types: tuple[type, ...],
    one_versus_rest: bool = False,
    table_type: type | None = None,
) -> Floats | None: ...
def small_newton(
    matrix: Matrix,
    y: Floats,
    weights: Floats | None,
    offset: Floats | None,
    l2: Floats,
    coef: Floats,
    target: float,
    least_loss: float,
    history: Floats,
) -> int: ...
def gram_sweeps(hessian: Floats, limits: Floats, x: Floats, gradient: Floats, n_sweeps: int) -> float: ...
def column_sweeps(
    columns: Matrix,
    curvature: Floats,
    weights: Floats | None,
    moved: Floats,
    model: Floats,
    limits: Floats,
    x: Floats,
    order: Indices,
    n_sweeps: int,
    gains: Floats,
) -> float: ...
def solve_centred(gradient: Floats, centre: Floats, inverse: Floats, symmetric: bool, step: Floats) -> None: ...
def shuffled_nearby(rows: Indices, seed: int) -> Indices: ...
def shuffle(order: Indices, seed: int) -> None: ...
def dual_epoch(
    matrix: Matrix, order: Indices, rows: Floats, coef: Floats, intercept_rate: float, gains: Floats
) -> float: ...
def sgd_rows(
    matrix: Matrix,
    order: Indices,
    y: Floats,
    weights: Floats | None,
    offset: Floats | None,
    coef: Floats,
    steps: Floats,
    bounds: Floats | None,
    credits: Floats | None,
    batch_size: int,
    longest_move: float,
    wants_loss: bool = ...,
) -> float: ...
def ascend_rows(
    matrix: Matrix,
    order: Indices,
    y: Floats,
    weights: Floats | None,
    offset: Floats | None,
    residuals: Floats,
    table: Floats,
) -> Floats: ...
def ftrl_rows(
    matrix: Matrix,
    y: Floats,
    weights: Floats | None,
    offset: Floats | None,
    coef: Floats,
    records: Floats,
    terms: Floats,
    rate: float,
    is_scaled: bool,
    inherited: float,
) -> float: ...
def hash_bytes(text: bytes, seed: int = ...) -> int: ...
def hash_text(column: object, seed: int, null: int, out: np.ndarray) -> None: ...
def hash_cross(members: list[np.ndarray], out: np.ndarray) -> None: ...
def hashed_rows(
    hashes: np.ndarray, numbers: Floats | None, mask: int, values: np.ndarray, indices: np.ndarray, starts: np.ndarray
) -> None: ...
