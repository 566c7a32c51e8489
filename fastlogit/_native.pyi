from collections.abc import Callable
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from fastlogit._types import Floats, Indices

ISA: str
SUPPORTED: tuple[str, ...]
FAR_FROM_ZERO: float
SMALLEST_SQUARES: float
LARGEST_SQUARES: float

# The machine

def cpu_level() -> int: ...
def vector_lanes() -> int: ...
def set_hooks(count: Callable[[], int], check: Callable[[], None]) -> None: ...
def pool_size() -> int: ...
def parallel_seconds() -> float: ...
def call_parts(
    function: Callable[[int], object], n_parts: int, on_error: Callable[[BaseException], object]
) -> None: ...

# Linear algebra

def inner(first: Floats, second: Floats) -> float: ...
def product(left: Floats, right: Floats) -> Floats: ...

class Cholesky:
    @staticmethod
    def of(matrix: Floats, extra: Floats) -> Cholesky: ...
    def solve(self, right: Floats) -> Floats: ...

# Matrices

class Matrix:
    n_rows: int
    n_columns: int
    n_entries: int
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
    def __init__(self, numbers: Floats, codes: np.ndarray, level_counts: Indices) -> None: ...

class Filled(Matrix):
    def __init__(self, inner: Matrix, indicated: Indices, fills: Floats) -> None: ...

class Shifted(Matrix):
    def __init__(self, inner: Matrix, shift: Floats) -> None: ...

class Half(Matrix):
    def __init__(self, array: np.ndarray) -> None: ...

class Tiled(Matrix):
    def __init__(self, inner: Matrix, n_classes: int, single: bool) -> None: ...

class Shape(Matrix):
    def __init__(self, n_rows: int, n_columns: int, n_entries: int, is_sparse: bool) -> None: ...

class DenseCopy(Dense):
    def __init__(self, source: Matrix | None = None) -> None: ...

class SingleCopy(Dense):
    def __init__(self, source: Matrix, centre: Floats) -> None: ...

class SparseCopy(Matrix): ...

def in_single_precision(inner: Matrix, n_classes: int) -> Matrix: ...
def take(x: np.ndarray, lines: Indices, positions: Indices | None, out: np.ndarray) -> None: ...
def inspect_compressed(indices: np.ndarray, indptr: np.ndarray, limit: int) -> tuple[int, int, bool]: ...
def has_duplicates(indices: np.ndarray, indptr: np.ndarray, limit: int) -> bool: ...
def next_neighbours(matrix: Matrix) -> np.ndarray: ...

# Losses

def sigmoid(z: np.ndarray, out: np.ndarray) -> None: ...
def log_loss(z: Floats, y: Floats, weights: Floats | None) -> float: ...

class Loss:
    n_margins: int

class Binomial(Loss): ...

class Multinomial(Loss):
    def __init__(self, n_classes: int) -> None: ...

class SoftMultinomial(Multinomial): ...

class Multilabel(Loss):
    def __init__(self, factors: Floats) -> None: ...

class Given(Loss):
    def __init__(self, n_margins: int = 1) -> None: ...

def label_sums(
    matrix: Matrix, loss: Multilabel, y: Floats, weights: Floats | None, coef: Floats, offset: Floats | None
) -> Floats: ...
def conditional_terms(
    margins: Floats, y: Floats, starts: Indices, n_cases: Indices, directions: Floats
) -> tuple[Floats, Floats, Floats]: ...

# Designs

class Design:
    n_rows: int
    pass_cost: float
    def cost_of_hessian(self, count: int, n_rows: int, n_margins: int, single: bool) -> float: ...

class Rows(Design):
    def __init__(
        self, matrix: Matrix, loss: Loss, y: Any, weights: Any, offset: Any, operand: Matrix | None = None
    ) -> None: ...
    def roughen(self, rough: Matrix) -> None: ...
    def column_moments(self) -> Floats: ...
    def know_moments(self, moments: Floats) -> None: ...
    def nonzero_weights(self) -> Floats: ...
    def stand_at(self, coef: Floats, wants_gradient: bool = True, residuals: Any = None) -> tuple[float, Floats]: ...
    def soften(self, coef: Floats, softness: float) -> None: ...
    def ask(self, question: Literal["multiply", "magnitudes", "transpose"], values: Floats) -> Floats: ...
    def dual_change(self, step: Floats) -> tuple[Floats, float, float]: ...
    def extremes(self, direction: Floats) -> Floats: ...
    def curvature_sums(self) -> Floats: ...
    def sample_rows(self, n_sampled: float, margin: int) -> None: ...
    def coupling(self, k: int, other: int) -> Floats: ...
    def hessian_of(self, rows: Indices, margins: Indices, n_diagonal: int, single: bool) -> Floats: ...

class Subset(Rows):
    def __init__(self, source: Rows, matrix: Matrix) -> None: ...

class Adapter(Design):
    target: Any
    def __init__(self, target: object) -> None: ...

def factor_cost(size: float) -> float: ...
def draw_by_class(y: Floats, weights: Floats | None, rates: Floats) -> tuple[Indices, Floats]: ...

# Penalties

class Penalty:
    def __init__(
        self, n_margins: int, ridge: Floats, scales: Any, bounds: Any, groups: Any, fit_intercept: bool
    ) -> None: ...
    def value_at(self, coef: Floats) -> float: ...
    def violations_at(self, coef: Floats, gradient: Floats, share: float) -> Floats: ...
    def gap_at(
        self, coef: Floats, gradient: Floats, errors: Any, of_intercepts: float, loss: float, divergence: float
    ) -> float: ...

class ElasticNet(Penalty): ...
class GroupLasso(Penalty): ...

# Solvers

class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    OUT_OF_ITERATIONS = 2
    STALLED = 3
    SEPARATED = 4
    QUASI_SEPARATED = 5
    OVERFLOWED = 6
    UNCONDITIONED = 7

class Progress:
    watch: Callable[[Floats], None] | None
    n_iter: int
    n_passes: int
    max_iter: int
    tol: float
    target: float
    proof_target: float
    def __init__(self, tol: float = ..., max_iter: int = ..., report: Any = None, wants_proof: bool = True) -> None: ...
    def next_iteration(self) -> bool: ...
    def record(self, objective: float, gap: float = ...) -> None: ...
    def note(self, method: str) -> None: ...
    def extend(self, later: Progress) -> None: ...
    def history(self) -> dict[str, np.ndarray]: ...

class Model: ...
class Diagonal(Model): ...

class Factors(Model):
    def __init__(self, n_blocks: int, start: int = 0, stop: int = 0) -> None: ...

class RowSpan(Model):
    def __init__(self, design: Rows, count: int) -> None: ...

class AdaptedModel(Model):
    def __init__(self, build: Any, name: str, cost: float, is_direct: bool = False, first_cost: float = 0) -> None: ...

class Quadratic: ...
class HeldQuadratic(Quadratic): ...

class ColumnQuadratic(Quadratic):
    def __init__(self, design: Rows) -> None: ...

class Direction: ...

class Smooth(Direction):
    def __init__(self, *models: Model) -> None: ...

class Proximal(Direction):
    def __init__(self, held: HeldQuadratic | None, swept: Quadratic | None) -> None: ...

class Method:
    def solve(
        self,
        penalty: Penalty,
        progress: Progress,
        guess: Floats | None,
        null: Floats,
        null_value: float,
        is_conditioned: bool,
        lower_bound: float = ...,
        ray: Floats | None = None,
    ) -> tuple[Status, Floats, float, float, float, Floats | None]: ...

class Newton(Method):
    may_separate: bool
    takes_last_step: bool
    def __init__(self, design: Design, direction: Direction) -> None: ...

class WorkingSet(Method):
    def __init__(self, design: Design, inner: Newton, spare: Penalty) -> None: ...

class DualAscent:
    def __init__(self, design: Rows) -> None: ...
    def solve(
        self, penalty: Penalty, progress: Progress, intercepts: Floats
    ) -> tuple[Floats, float, float, float] | None: ...

class BinomialAscent(DualAscent): ...
class MultinomialAscent(DualAscent): ...
class LabelAscent(DualAscent): ...

def ascend_rows(
    matrix: Matrix,
    order: Indices,
    y: Floats,
    weights: Floats | None,
    offset: Floats | None,
    residuals: Floats,
    table: Floats,
    idle_share: float,
) -> Floats: ...

# Online learning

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

def number_items(items: np.ndarray) -> tuple[Indices, Indices]: ...
def rows_by_number(numbers: Indices, starts: Indices) -> Indices: ...
def small_classes(y: np.ndarray) -> tuple[np.ndarray, Floats, Floats] | None: ...
def factorize_text(column: object, n_rows: int) -> tuple[Indices, list[Any]]: ...
def factorize_items(items: np.ndarray) -> tuple[Indices, np.ndarray]: ...
def factorize_objects(cells: list[Any], missing: object = None) -> tuple[Indices, list[Any]]: ...
def unstack(coef: Floats) -> tuple[Floats, Floats]: ...
def used_columns(coef: Floats) -> np.ndarray | None: ...
def shuffled_nearby(rows: Indices, seed: int) -> Indices: ...
def shuffle(order: Indices, seed: int) -> None: ...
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
def copy_rows(large: np.ndarray, places: Indices, small: np.ndarray, is_taking: bool) -> None: ...

# Tables

def hash_bytes(text: bytes, seed: int = ...) -> int: ...
def hash_text(column: object, seed: int, null: int, out: np.ndarray) -> None: ...
def hash_cross(members: list[np.ndarray], out: np.ndarray) -> None: ...
def hashed_rows(
    hashes: np.ndarray, numbers: Floats | None, mask: int, values: np.ndarray, indices: np.ndarray, starts: np.ndarray
) -> None: ...
def cell_totals(values: Floats, y: Floats, weights: Floats | None, cuts: Floats) -> Floats: ...
def likeliest_partition(
    totals: Floats, most_bins: int, least_weight: float, direction: int
) -> tuple[Indices, float]: ...

# Prediction

class Output(IntEnum):
    MARGINS = 0
    PROBABILITIES = 1
    LOG_PROBABILITIES = 2

def predict(
    matrix: Matrix,
    coef: Floats,
    offset: Floats | None,
    output: Output,
    out: Floats,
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

# Inference

class Finding(IntEnum):
    ESTIMATED = 0
    UNDECIDED = 1
    NOT_FINITE = 2
    CONSTANT = 3
    ALIASED = 4
    SEPARATING = 5

class Refit:
    def __init__(self, columns: Floats, y: Floats, weights: Floats, margins: Floats, is_penalised: bool) -> None: ...
    def reweighted(self, weights: Floats) -> Floats: ...
    def descend(self, starts: Floats, n_free: int, most_steps: int, settled: float) -> Floats: ...

class Scan(Refit):
    def __init__(
        self,
        columns: Floats,
        y: Floats,
        weights: Floats,
        margins: Floats,
        is_penalised: bool,
        rows: Indices | None,
        refits: bool,
        has_intercept: bool,
        least_share: float,
        clusters: Indices | None = None,
        factors: Floats | None = None,
    ) -> None: ...
    def run(self, block: np.ndarray, out: Floats, findings: np.ndarray) -> None: ...

class Many:
    def __init__(
        self,
        source: Rows,
        new_matrix: Callable[[], Matrix],
        penalty: Penalty,
        new_progress: Callable[[], Progress],
        coefs: Floats,
        standardises: bool,
        wants_unique: bool,
        most_work: float,
    ) -> None: ...
    def solve(self, rows: Indices | None, ranges: Indices | None, weights: Floats | None, means: Floats) -> Floats: ...

class KeyedMargins:
    @staticmethod
    def of(matrix: Matrix, keys: Indices, coefs: Floats, intercepts: Floats) -> Floats: ...
