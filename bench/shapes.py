"""Synthetic problems of the shapes that the race lacks."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from .cache import cached_data
from .datasets import Data, correlated_normals
from .problem import Problem


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    density: float | None = None  # None for a dense array
    C: float = 1.0
    l1_ratio: float = 0.0
    classes: int = 2
    rho: float = 0.5  # the correlation of neighbouring dense columns
    positives: float | None = None  # the share of rows with the last label
    traits: str = ""  # any of: float32 fortran heavy-tails unscaled zipf sorted separable

    def build(self) -> Data:
        rng, traits = np.random.default_rng(0), self.traits.split()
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
        if "separable" not in self.traits.split():
            scores += rng.gumbel(size=scores.shape)  # the largest sum is then a draw from the softmax
        if self.positives:
            lead = scores[:, -1] - scores[:, :-1].max(axis=1)
            scores[:, -1] -= np.quantile(lead, 1 - self.positives)
        return scores.argmax(axis=1)


SHAPES = {
    "rows-100": Shape(100, 5),
    "rows-1k": Shape(1000, 20),
    "rows-10k": Shape(10_000, 50),
    "rows-100k": Shape(100_000, 20),
    "rows-1m": Shape(1_000_000, 10),
    "rows-5m": Shape(5_000_000, 2),
    "columns-2": Shape(100_000, 2),
    "columns-500": Shape(20_000, 500),
    "columns-square": Shape(2000, 2000),
    "columns-wide": Shape(100, 10_000),
    "columns-wider": Shape(500, 20_000, C=0.01),
    "columns-independent": Shape(50_000, 200, rho=0),
    "columns-collinear": Shape(50_000, 100, rho=0.999),
    "columns-unscaled": Shape(50_000, 50, traits="unscaled"),
    "density-1e-5": Shape(100_000, 1_000_000, 1e-5),
    "density-1e-4-zipf": Shape(100_000, 100_000, 1e-4, traits="zipf"),
    "density-1e-3": Shape(50_000, 10_000, 1e-3),
    "density-1e-2": Shape(100_000, 1000, 1e-2),
    "density-1e-1": Shape(1000, 10_000, 1e-1),
    "density-1": Shape(20_000, 100, 1),
    "C-1e-4": Shape(50_000, 100, C=1e-4),
    "C-1e6": Shape(50_000, 100, C=1e6),
    "C-1e6-separable": Shape(5000, 50, C=1e6, traits="separable"),
    "C-1e6-wide": Shape(200, 5000, C=1e6),
    "C-1e-4-sparse": Shape(50_000, 50_000, 4e-4, C=1e-4, traits="zipf"),
    "C-1e3-sparse": Shape(10_000, 20_000, 1e-3, C=1e3, traits="zipf"),
    "float32": Shape(100_000, 100, traits="float32"),
    "float32-sparse": Shape(50_000, 10_000, 2e-3, traits="float32 zipf"),
    "fortran": Shape(100_000, 100, traits="fortran"),
    "fortran-float32-wide": Shape(500, 10_000, traits="fortran float32"),
    "heavy-tails": Shape(50_000, 50, traits="heavy-tails"),
    "heavy-tails-sparse": Shape(20_000, 2000, 5e-3, traits="heavy-tails"),
    "rare-labels": Shape(300_000, 20, positives=1e-4),
    "rare-labels-sparse": Shape(100_000, 10_000, 1e-3, positives=1e-3, traits="zipf"),
    "sorted-rows": Shape(200_000, 50, positives=0.05, traits="sorted"),
    "classes-3": Shape(300, 5, classes=3),
    "classes-10-sorted": Shape(20_000, 50, classes=10, traits="sorted"),
    "classes-100": Shape(5000, 30, classes=100),
    "classes-5-sparse": Shape(20_000, 20_000, 1e-3, classes=5, traits="zipf"),
    "lasso-tall": Shape(50_000, 100, C=0.01, l1_ratio=1),
    "lasso-wide": Shape(200, 10_000, C=0.5, l1_ratio=1),
    "lasso-sparse": Shape(20_000, 50_000, 4e-4, l1_ratio=1, traits="zipf"),
    "elastic-net": Shape(2000, 1000, C=0.1, l1_ratio=0.5),
}


def load(name: str) -> Problem:
    shape = SHAPES[name]
    return Problem(*cached_data(f"shape-{name}", shape.build), C=shape.C, l1_ratio=shape.l1_ratio)
