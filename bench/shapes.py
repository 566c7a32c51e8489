"""Synthetic problems, drawn from a seed."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from .datasets import Data, correlated_normals
from .peers import largest_alpha
from .problem import Problem

MOST_WORK = 2e7  # entries of X times margins
TRAITS = {"float32": 0.2, "fortran": 0.15, "heavy-tails": 0.15, "unscaled": 0.2, "sorted": 0.15, "zipf": 0.7}  # chances


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    density: float | None = None  # None for a dense array
    classes: int = 2
    rho: float = 0.5  # the correlation of neighbouring dense columns
    positives: float | None = None  # the share of rows with the last label
    traits: str = ""  # any of: float32 fortran heavy-tails unscaled zipf sorted
    seed: int = 0

    def build(self) -> Data:
        rng, traits = np.random.default_rng(self.seed), self.traits.split()
        X = self._sparse(rng) if self.density else correlated_normals(rng, self.rows, self.columns, self.rho)
        if "heavy-tails" in traits:
            values = X.data if self.density else X
            values *= np.abs(rng.standard_t(1.5, values.shape))
        y = self._labels(rng, X)
        if "unscaled" in traits:
            X = (X + rng.uniform(0, 10, self.columns)) * 10 ** rng.uniform(-3, 3, self.columns)
        if "sorted" in traits:
            order = np.argsort(y, kind="stable")
            X, y = X[order], y[order]
        X = X.astype(np.float32) if "float32" in traits else X
        return np.asfortranarray(X) if "fortran" in traits else X, y

    def _sparse(self, rng: np.random.Generator) -> sp.csr_matrix:
        entries = round(self.rows * self.columns * (self.density or 0))
        place = rng.random(entries)
        # Under Zipf's law, as with words, the logarithm of a column's rank is uniform.
        columns = (self.columns + 1) ** place - 1 if "zipf" in self.traits.split() else self.columns * place
        where = rng.integers(self.rows, size=entries), columns.astype(np.int64)
        return sp.csr_matrix((rng.random(entries), where), shape=(self.rows, self.columns))

    def _labels(self, rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
        scores = X @ rng.normal(size=(self.columns, self.classes))
        scores -= np.median(scores, axis=0)
        scores *= 1.5 / np.abs(scores).mean()
        scores += rng.gumbel(size=scores.shape)  # the largest sum is then a draw from the softmax
        if self.positives:
            lead = scores[:, -1] - scores[:, :-1].max(axis=1)
            scores[:, -1] -= np.quantile(lead, 1 - self.positives)
        return np.unique(scores.argmax(axis=1), return_inverse=True)[1]


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_shape(seed: int, number: int) -> Shape:
    """Small, tall, wide and sparse ones take turns."""
    rng = np.random.default_rng([seed, number])
    classes = 2 if rng.random() < 0.6 else round(_between(rng, 3, 30))
    rows, columns = [
        ((100, 3000), (2, 60)),
        ((5000, 1e6), (5, 500)),
        ((100, 2000), (1000, 20_000)),
        ((3000, 2e5), (500, 5e5)),
    ][number % 4]
    rows, columns, is_sparse = _between(rng, *rows), _between(rng, *columns), number % 4 == 3
    row_length = _between(rng, 5, 100) if is_sparse else columns
    rows = max(min(rows, MOST_WORK / (row_length * (classes - 1) * (5 if is_sparse else 1))), 20 * classes)
    unfit = ("fortran", "unscaled") if is_sparse else ("zipf",)
    return Shape(
        round(rows),
        round(columns),
        row_length / columns if is_sparse else None,
        classes,
        rng.choice([0, 0.5, 0.9, 0.99]),
        _between(rng, 20 / rows, 0.2) if classes == 2 and rng.random() < 0.3 else None,
        " ".join(name for name, chance in TRAITS.items() if rng.random() < chance and name not in unfit),
        int(rng.integers(2**32)),
    )


def draw(seed: int, number: int) -> Problem:
    """A ridge has C from 0.01 to 100. An L1 term has 2% to 30% of the strength that keeps all columns at zero."""
    rng, problem = np.random.default_rng([seed, number, 1]), Problem(*draw_shape(seed, number).build())
    if not (l1_ratio := float(rng.choice([0, 1, 0.5], p=[0.6, 0.3, 0.1]))):
        return replace(problem, C=float(f"{_between(rng, 0.01, 100):.2g}"))
    C = l1_ratio / (largest_alpha(problem) * _between(rng, 0.02, 0.3))
    return replace(problem, C=float(f"{C:.2g}"), l1_ratio=l1_ratio)
