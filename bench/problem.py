"""A logistic problem, and the NumPy arithmetic that judges any library's answer to it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.special import entr, expit, logsumexp, softmax

GAP = 1e-6  # an answer counts when its objective is this close, relatively, to the least one

Answer = tuple[ArrayLike, ArrayLike]  # coefficients and intercepts, as in scikit-learn's coef_ and intercept_


def relative_gap(objective: float, optimum: float) -> float:
    return objective / optimum - 1 if np.isfinite(objective) and optimum > 0 else np.inf


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise C * sum(loss) + (1 - l1_ratio) / 2 * |w|² + l1_ratio * |w|₁, for labels 0, 1, ..., K - 1."""

    X: Any
    y: np.ndarray
    C: float = 1.0
    l1_ratio: float = 0.0
    penalised_intercept: bool = False  # LIBLINEAR's objective

    @cached_property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def n_margins(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def n_coefs(self) -> int:
        return self.n_margins * self.X.shape[1]

    @cached_property
    def exact_X(self) -> Any:
        return self.X.astype(np.float64, copy=False)

    def __str__(self) -> str:
        kind = "sparse" if sp.issparse(self.X) else "dense"
        rows, columns = self.X.shape
        return f"{rows:,} × {columns:,} {kind}, {self.n_classes} classes, C={self.C:g}, l1_ratio={self.l1_ratio:g}"

    def miniature(self) -> Self:
        """A few rows of each class and their fullest columns: enough to get imports and JIT compilers done."""
        rows = np.concatenate([np.flatnonzero(self.y == label)[:60] for label in range(self.n_classes)])
        X = self.X[rows]
        filled = np.ravel((X != 0).sum(axis=0))
        return replace(self, X=X[:, np.sort(np.argsort(-filled)[:16])].copy(), y=self.y[rows])

    def margins(self, answer: Answer) -> np.ndarray:
        """Without BLAS, whose threads would go on spinning into the next fit."""
        X, weights = self.exact_X, self._weights(answer)
        slopes = weights[:, :-1]
        return (X @ slopes.T if sp.issparse(X) else np.einsum("ij,kj->ik", X, slopes)) + weights[:, -1]

    def loss(self, margins: np.ndarray) -> float:
        if self.n_margins == 1:
            return float(np.logaddexp(0, (1 - 2.0 * self.y) * margins.ravel()).sum())
        return float(logsumexp(margins - margins[np.arange(len(self.y)), self.y, None], axis=1).sum())

    def errors(self, margins: np.ndarray) -> np.ndarray:
        """The loss's derivative by each margin: probability minus label."""
        return (self.probabilities(margins) - self._indicators())[:, -self.n_margins :]

    def penalty(self, w: np.ndarray) -> float:
        return float((1 - self.l1_ratio) / 2 * np.square(w).sum() + self.l1_ratio * np.abs(w).sum())

    def objective(self, answer: Answer) -> float:
        return self.C * self.loss(self.margins(answer)) + self.penalty(self._weights(answer) * self.penalised)

    def gap(self, answer: Answer, optimum: float) -> float:
        """(objective - optimum) / optimum; infinite for an answer that holds NaN."""
        return relative_gap(self.objective(answer), optimum)

    def lower_bound(self, answer: Answer) -> float:
        """A value that no answer can beat, by weak duality. It holds for any `answer` and is tight at the optimum."""
        labels, p = self._indicators(), self.probabilities(self.margins(answer))
        if not self.penalised_intercept:
            # A free intercept asks that the probabilities add up to the class counts: mix in a constant row.
            wanted, got = labels.mean(axis=0), p.mean(axis=0)
            keep = min(1.0, (wanted / np.maximum(got, 1e-300)).min())
            p = keep * p + (wanted - keep * got)
        slope = np.abs(self.C * _column_sums(self.exact_X, (p - labels)[:, -self.n_margins :])) * self.penalised
        if self.l1_ratio == 1:
            p, conjugate = labels + (p - labels) / max(1.0, slope.max()), 0.0
        else:
            conjugate = np.square(np.maximum(slope - self.l1_ratio, 0)).sum() / (2 * (1 - self.l1_ratio))
        return float(self.C * entr(p.clip(0, 1)).sum() - conjugate)

    @property
    def penalised(self) -> np.ndarray:
        """1 for each weight under the penalty, else 0, with the intercept last."""
        return np.append(np.ones(self.X.shape[1]), self.penalised_intercept)

    def _weights(self, answer: Answer) -> np.ndarray:
        """A row for each margin, with the intercept last."""
        coef, intercept = (np.asarray(part, np.float64) for part in answer)
        return np.column_stack([coef.reshape(self.n_margins, self.X.shape[1]), intercept.reshape(self.n_margins)])

    def _indicators(self) -> np.ndarray:
        return np.equal.outer(self.y, np.arange(self.n_classes)).astype(np.float64)

    def probabilities(self, margins: np.ndarray) -> np.ndarray:
        return expit(margins * [-1, 1]) if self.n_margins == 1 else softmax(margins, axis=1)


def _column_sums(X: Any, by_row: np.ndarray) -> np.ndarray:
    """by_rowᵀ [X 1]."""
    return np.column_stack([by_row.T @ X, by_row.sum(axis=0)])
