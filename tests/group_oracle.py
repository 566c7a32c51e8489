"""The group lasso's objective and optimality conditions, in plain NumPy."""

import numpy as np
import scipy.sparse as sp
from oracle import PROMISED_GAP, fit_quietly, stacked
from scipy.special import log_softmax


class GroupProblem:
    def __init__(
        self, X, y, weights=None, offset=None, *, penalty_groups, alpha=1.0, l1_ratio=1.0, fit_intercept=True, **options
    ):
        self.X, self.y, self.fit_intercept = X.toarray() if sp.issparse(X) else X, y, fit_intercept
        self.weights = np.ones(len(y)) if weights is None else weights
        self.offset = 0 if offset is None else offset.reshape(len(y), -1)
        self.mean = np.average(self.X, axis=0, weights=self.weights) * fit_intercept
        factors, spreads = np.ones(X.shape[1]) * options.get("penalty_factor", 1), 1
        if options.get("standardize"):
            spreads = np.sqrt(np.cov(self.X.T, aweights=self.weights, bias=True).diagonal())
        self.l2, self.scales = alpha * (1 - l1_ratio) * factors * spreads**2, alpha * l1_ratio * factors * spreads
        self.groups = [np.flatnonzero((penalty_groups == label) & (factors > 0)) for label in np.unique(penalty_groups)]

    def _log_chances(self, coef):
        margins = (self.X - self.mean) @ coef[:-1] + (coef[-1] + self.mean @ coef[:-1]) + self.offset
        return log_softmax(np.hstack([0 * margins, margins]) if coef.shape[1] == 1 else margins, axis=1)

    def objective(self, coef):
        scaled = self.scales[:, None] * coef[:-1]
        term = sum(np.sqrt(scaled[group].size) * np.linalg.norm(scaled[group]) for group in self.groups)
        loss = -self.weights @ self._log_chances(coef)[np.arange(len(self.y)), self.y]
        return loss + term + self.l2 @ (coef[:-1] ** 2).sum(axis=1) / 2

    def violation(self, coef):
        """The worst breach of the optimality conditions, as a share of the penalty's own slope."""
        residuals = np.exp(self._log_chances(coef)) - np.eye(max(coef.shape[1], 2))[self.y]
        residuals = self.weights[:, None] * residuals[:, -coef.shape[1] :]
        gradient = (self.X - self.mean).T @ residuals + self.l2[:, None] * coef[:-1]
        free = np.vstack([gradient[self.scales == 0], residuals.sum(axis=0) * self.fit_intercept])
        worst = abs(free).max() / self.weights.sum()
        for group in filter(len, self.groups):
            slope = gradient[group] / self.scales[group, None] / np.sqrt(gradient[group].size)
            norm = np.linalg.norm(scaled := self.scales[group, None] * coef[group])
            worst = max(worst, np.linalg.norm(slope + scaled / norm) if norm else np.linalg.norm(slope) - 1)
        return worst


def assert_optimal(X, y, weights=None, offset=None, fits=(), **options):
    """A tight fit must meet the conditions, and the others must be as near to it as they say."""
    options = {"l1_ratio": 1.0} | options
    problem, best = (
        GroupProblem(X, y, weights, offset, **options),
        fit_quietly(X, y, weights, offset, tol=1e-11, **options),
    )
    assert problem.violation(stacked(best)) < 1e-5
    least = problem.objective(stacked(best))
    for coef in fits:
        assert 1 - least / problem.objective(coef) < PROMISED_GAP
    model = fit_quietly(X, y, weights, offset, **options)
    assert 1 - least / problem.objective(stacked(model)) - 1e-12 <= model.gap_ <= PROMISED_GAP
    return model
