"""Independent answers in plain NumPy: the objective, its optimality conditions, and a fit's duality gap."""

import functools
import warnings

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import softmax, xlog1py

from fastlogit import LogisticRegression

PROMISED_GAP = 1e-6
ROUNDING = 1e-13  # of a gradient, over the sum of its terms' sizes


def make_data(n_rows=200, n_columns=5, n_classes=2, seed=0, density=None, signal=1.5):
    """Gaussian columns, CSR if `density` is given, and labels drawn from a logistic model. Every class occurs."""
    rng = np.random.default_rng(seed)
    if density is None:
        X = rng.normal(size=(n_rows, n_columns))
    else:
        X = sp.random_array((n_rows, n_columns), density=density, format="csr", random_state=rng)
        X.data = rng.normal(size=X.nnz)
    return X, draw_labels(X, n_classes, rng, signal)


def draw_labels(X, n_classes, rng, signal=1.5):
    margins = X @ rng.normal(size=(X.shape[1], n_classes))
    y = (signal * margins / (margins.std() or 1) + rng.gumbel(size=margins.shape)).argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    return y


def stacked(model):
    """Columns x margins, with the intercepts in a last row."""
    return np.vstack([model.coef_.T, model.intercept_])


class Problem:
    """The problem that `LogisticRegression` with these parameters must solve, for labels 0, 1, ..."""

    def __init__(
        self,
        X,
        y,
        sample_weight=None,
        offset=None,
        *,
        C=1.0,
        l1_ratio=0.0,
        fit_intercept=True,
        penalty_factor=1.0,
        lower_bounds=-np.inf,
        upper_bounds=np.inf,
        standardize=False,
        solver="auto",
        intercept_scaling=1.0,
    ):
        (n_rows, n_columns), self.y = X.shape, np.asarray(y, int)
        n_margins = 1 if self.y.max() == 1 else self.y.max() + 1
        self.weights = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, float)
        self.offset = 0.0 if offset is None else np.reshape(offset, (n_rows, n_margins))
        is_sparse = sp.issparse(X) and n_rows * n_columns > 100_000 and not standardize
        X = X.astype(float) if is_sparse else np.array(X.toarray() if sp.issparse(X) else X, float)

        factors, scales = np.append(np.broadcast_to(penalty_factor, n_columns), 0.0), np.ones(n_columns + 1)
        if standardize:
            centred = X - np.average(X, axis=0, weights=self.weights)
            deviations = np.sqrt(np.average(centred**2, axis=0, weights=self.weights))
            scales[:-1] = np.where(np.ptp(X[self.weights > 0], axis=0) > 0, deviations, 1)
        if solver == "liblinear":
            factors[-1], scales[-1] = 1, 1 / intercept_scaling
        self.l1 = (l1_ratio / C * factors * scales)[:, None]
        self.l2 = ((1 - l1_ratio) / C * factors * scales**2)[:, None]
        self.lower = np.full((n_columns + 1, n_margins), -np.inf if fit_intercept else 0.0)
        self.upper = -self.lower
        self.lower[:-1], self.upper[:-1] = np.atleast_2d(lower_bounds).T, np.atleast_2d(upper_bounds).T

        # A free intercept takes up any shift of the columns, and the median keeps the most digits.
        self.shift = np.zeros(n_columns)
        may_shift = fit_intercept and solver != "liblinear"
        if is_sparse:
            self.X = sp.hstack([X, np.ones((n_rows, 1))], format="csc")
            for j in np.flatnonzero(may_shift & (np.diff(self.X.indptr)[:-1] == n_rows)):
                column = self.X.data[self.X.indptr[j] : self.X.indptr[j + 1]]
                self.shift[j] = np.median(column)
                column -= self.shift[j]
        else:
            if may_shift:
                self.shift = np.median(X[self.weights > 0], axis=0)
            self.X = np.column_stack([X - self.shift, np.ones(n_rows)])
        self.squares = self.X * self.X

    def _shifted(self, coef):
        return np.vstack([coef[:-1], coef[-1] + self.shift @ coef[:-1]])

    def _margins(self, coef):
        margins = self.X @ coef + self.offset
        return np.hstack([np.zeros_like(margins), margins]) if coef.shape[1] == 1 else margins

    def _value(self, coef):
        margins = self._margins(coef)
        # This form keeps the relative accuracy of a vanishing loss.
        losses = functools.reduce(np.logaddexp, margins.T - margins[np.arange(len(margins)), self.y])
        return self.weights @ losses + np.sum(self.l2 / 2 * coef * coef + self.l1 * np.abs(coef))

    def _residuals(self, coef):
        chances = softmax(self._margins(coef), axis=1)
        own = self.y[:, None] == np.arange(chances.shape[1])
        return np.where(own, -np.sum(chances * ~own, axis=1, keepdims=True), chances), chances

    def _gradient(self, residuals):
        return self.X.T @ (self.weights[:, None] * residuals[:, -self.lower.shape[1] :])

    def _slopes(self, coef):
        """The smallest subgradient, which is zero at the optimum, and the probabilities."""
        residuals, chances = self._residuals(coef)
        gradient = self._gradient(residuals) + self.l2 * coef
        rightward = np.where(coef < self.upper, gradient + np.where(coef < 0, -self.l1, self.l1), 0)
        leftward = np.where(coef > self.lower, gradient + np.where(coef > 0, self.l1, -self.l1), 0)
        return np.minimum(rightward, 0) + np.maximum(leftward, 0), chances

    def _diagonal(self, chances):
        variances = self.weights[:, None] * chances * np.maximum(1 - chances, 1e-16)
        return self.squares.T @ variances[:, -self.lower.shape[1] :] + self.l2 + 1e-300

    def objective(self, coef):
        return self._value(self._shifted(coef))

    def violation(self, coef):
        """The worst breach of the optimality conditions, relative to the largest gradient that a column can have."""
        assert ((self.lower <= coef) & (coef <= self.upper)).all(), "the coefficients leave their bounds"
        sizes = abs(self.X).T @ self.weights
        return np.max(np.abs(self._slopes(self._shifted(coef))[0]) / np.where(sizes > 0, sizes, 1)[:, None])

    def gap(self, coef, hint=None):
        """At least (objective - optimum) / objective, by duality. Descent and a `hint` only find better dual points."""
        assert ((self.lower <= coef) & (coef <= self.upper)).all(), "the coefficients leave their bounds"
        value, coef = self.objective(coef), self._shifted(coef if hint is None else hint)
        with np.errstate(all="ignore"):
            bound = self._lower_bound(coef)
            if not bound > value * (1 - 0.1 * PROMISED_GAP):
                bound = max(bound, self._lower_bound(self._descend(coef)))
        return 1 - bound / value

    def shortfall(self, coef, rivals=()):
        """At most that gap: what descending from the best of `coef` and `rivals` gains."""
        with np.errstate(all="ignore"):
            best = self._descend(self._shifted(min((coef, *rivals), key=self.objective)))
        return 1 - self._value(best) / self.objective(coef)

    def _lower_bound(self, coef):
        """The best dual objective of the probabilities at `coef`, as Newton's steps move them linearly."""
        residuals, chances = self._residuals(coef)
        value, gap, moved, changes = self._value(coef), np.inf, coef, 0 * chances
        face = (self.lower < coef) & (coef < self.upper) & ((coef != 0) | (self.l1 == 0))
        if coef.shape[1] > 1:  # what all classes share changes nothing, so one of them is held still
            shares = np.flatnonzero(face.all(axis=1) & (self.l1[:, 0] + self.l2[:, 0] == 0))
            face[shares, self._diagonal(chances)[shares].argmax(axis=1)] = False
        free = face & (self.l1 == 0) & (self.l2 == 0)  # whose slopes must vanish, so they get steps of their own
        for moving in [face, face, free, free] * 3:
            gradient = self._gradient(residuals + changes)
            error = ROUNDING * (abs(self.X).T @ (self.weights[:, None] * abs(residuals[:, -coef.shape[1] :])))
            beyond = np.where(face & (self.l1 > 0) | (coef == 0), (self.l1 + error) / abs(gradient), 1)
            for scale in {1, min(beyond.min(where=(self.l1 > 0) & (beyond > 0.5), initial=1), 1)}:
                scaled = scale * (residuals + changes) - residuals if scale < 1 else changes
                growth = np.maximum(scaled / np.maximum(chances, 1e-300), -1)
                divergence = self.weights @ np.sum(xlog1py(np.maximum(chances + scaled, 0), growth) - scaled, axis=1)
                gap = min(gap, divergence + self._fenchel_gap(coef, scale * gradient, error))
            if gap < 0.01 * PROMISED_GAP * value:
                break
            slopes = (gradient + self.l2 * moved + self.l1 * np.sign(coef)) * moving
            step = self._newton_step(chances, slopes, self._diagonal(chances), moving)
            moves = self.X @ step if coef.shape[1] > 1 else self.X @ step * [0, 1]
            moves -= np.take_along_axis(moves, chances.argmax(axis=1)[:, None], 1)
            moved, changes = moved + step, changes + chances * (moves - np.sum(chances * moves, axis=1, keepdims=True))
            changes /= np.max(-changes / np.maximum(chances, 1e-300), axis=1, keepdims=True, initial=1)
        return value - gap

    def _fenchel_gap(self, coef, gradient, error):
        """The most that other coefficients could gain if the loss were linear, with slopes known to within `error`."""
        gains = []
        for side in (-1, 1):
            slope, bound = gradient + side * error, self.upper if side > 0 else self.lower
            pull = -np.sign(slope) * np.maximum(abs(slope) - self.l1, 0)
            best = np.clip(np.where(pull == 0, 0, pull / self.l2), *np.sort([coef, bound], axis=0))
            gain = (coef - best) * (slope + self.l2 * (coef + best) / 2) + self.l1 * (abs(coef) - abs(best))
            gains.append(np.where(np.isinf(best), np.inf, gain))
        return np.maximum(np.maximum(*gains), 0).sum()

    def _descend(self, coef):
        """Projected Newton steps within an orthant, until neither they nor gradient steps gain anything."""
        value = self._value(coef)
        for _ in range(40):
            # The loss is flat along what all classes share, and there an L1 norm is least at the median.
            shared = np.sort(coef, axis=1)[:, [coef.shape[1] // 2]] * (self.l1 > 0)
            if (reached := self._value(trial := np.clip(coef - shared, self.lower, self.upper))) < value:
                coef, value = trial, reached
            slopes, chances = self._slopes(coef)
            signs = np.where(coef != 0, np.sign(coef), -np.sign(slopes))
            low = np.where((self.l1 > 0) & (signs >= 0), np.maximum(self.lower, 0), self.lower)
            high = np.where((self.l1 > 0) & (signs <= 0), np.minimum(self.upper, 0), self.upper)
            inside = (low < coef) & (coef < high)
            diagonal, before = self._diagonal(chances), value
            for face in (inside | (slopes != 0), inside, None):
                step = -slopes / diagonal if face is None else self._newton_step(chances, slopes, diagonal, face)
                for length in 0.25 ** np.arange(20 if np.vdot(step, slopes) < -1e-12 * value else 0):
                    trial = np.clip(coef + length * step, low, high)
                    if (reached := self._value(trial)) < value:
                        coef, value = trial, reached
                        break
                if value < before * (1 - 1e-11) or (face is not None and inside.all()):
                    break
            if not value < before * (1 - 1e-11):
                break
        return coef

    def _newton_step(self, chances, slopes, diagonal, face):
        rows, margins = np.nonzero(face)
        scale, step = diagonal[face] ** -0.5, np.zeros(face.shape)
        chances = chances[:, -face.shape[1] :] if face.shape[1] > 1 else chances

        def product(vector):
            full = np.zeros(face.shape)
            full[face] = vector * scale
            moves = self.X @ full
            if face.shape[1] == 1:
                bent = chances[:, :1] * chances[:, 1:] * moves
            else:
                bent = chances * (moves - np.sum(chances * moves, axis=1, keepdims=True))
            return (self.X.T @ (self.weights[:, None] * bent) + self.l2 * full)[face] * scale + 1e-12 * vector

        if len(rows) > 400 or sp.issparse(self.X):
            operator = LinearOperator((len(rows),) * 2, product, dtype=float)
            step[face] = -scale * cg(operator, scale * slopes[face], rtol=1e-4, maxiter=1000)[0]
        elif len(rows):
            columns = self.X[:, rows] * np.sqrt(self.weights)[:, None] * scale
            if face.shape[1] == 1:
                hessian = columns.T @ (columns * chances[:, :1] * chances[:, 1:])
            else:
                weighted = columns * chances[:, margins]
                hessian = (columns.T @ weighted) * (margins[:, None] == margins) - weighted.T @ weighted
            values, vectors = np.linalg.eigh(hessian + np.diag(self.l2[rows, 0] * scale * scale))
            step[face] = -scale * (vectors @ (vectors.T @ (scale * slopes[face]) / np.maximum(values, 1e-14)))
        return step


def fit_quietly(X, y, sample_weight=None, offset=None, **parameters):
    """A fit that must converge without any warning."""
    with warnings.catch_warnings(action="error"):
        model = LogisticRegression(**parameters).fit(X, y, sample_weight, offset)
    assert model.converged_
    return model


def fit_optimally(X, y, sample_weight=None, offset=None, **parameters):
    """A fit that must also keep the promise about its gap."""
    model = fit_quietly(X, y, sample_weight, offset, **parameters)
    problem = Problem(X, y, sample_weight, offset, **parameters)
    if not (gap := problem.gap(stacked(model))) < PROMISED_GAP:  # any dual point will do, wherever it was found
        with warnings.catch_warnings(action="ignore"):
            closer = LogisticRegression(**parameters | {"tol": 1e-11}).fit(X, y, sample_weight, offset)
        gap = problem.gap(stacked(model), stacked(closer))
    assert gap < PROMISED_GAP, f"the duality gap is {gap:.1e}"
    return model
