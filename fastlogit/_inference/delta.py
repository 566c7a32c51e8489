"""The delta method, from which every standard error, Wald interval and Wald test comes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, chdtrc, fdtrc, log_ndtr, ndtr, ndtri, stdtr, stdtrit

from fastlogit._types import Floats, Mask

ANY_SHARE = 1e-6  # of a variance: more than rounding error


class ChiSquaredTest(NamedTuple):
    statistic: float
    df: int
    p_value: float


@dataclass(frozen=True)
class Uncertainty:
    """Of some quantities. Each array is a root R of a covariance R @ R.T, and has their axes and then one more.

    An error is NaN where the quantity leans on an infinite estimate, or on a direction in which the sandwich is zero by
    construction. Both show against `even`, the covariance if every row had the same curvature.
    """

    root: Floats
    df: float = np.inf  # of Student's t
    plain: Floats | None = None  # the model-based root, if `root` is a sandwich's
    even: Floats | None = None
    lost_ratio: float = np.inf  # the model-based error over the even one, from which an estimate is infinite
    blind: Floats | None = None  # the part of `even` that single clusters decide
    overlap: Floats | None = None  # of two-way clusters, the root of what `root` counts twice

    def through(self, derivative: Callable[[Floats], Floats]) -> Uncertainty:
        """That of other quantities, given the linear map from changes of these to changes of those."""
        roots = {name: getattr(self, name) for name in ("root", "plain", "even", "blind", "overlap")}
        mapped: dict[str, Any] = {name: derivative(root) for name, root in roots.items() if root is not None}
        return replace(self, **mapped)

    def __getitem__(self, index: Any) -> Uncertainty:
        return self.through(lambda root: root[index])

    def are_lost(self) -> Mask:
        if self.even is None or self.lost_ratio == np.inf:
            return np.zeros(self.root.shape[:-1], bool)
        return ~(_lengths(self.root if self.plain is None else self.plain) < self.lost_ratio * _lengths(self.even))

    def are_blind(self, share: float = ANY_SHARE) -> Mask:
        if self.even is None or self.blind is None:
            return np.zeros(self.root.shape[:-1], bool)
        return _lengths(self.blind) > np.sqrt(share) * _lengths(self.even)

    def errors(self, are_blind: Mask | None = None) -> Floats:
        is_void = self.are_lost() | (self.are_blind() if are_blind is None else are_blind)
        lengths: Any = _lengths(self.root)
        if self.overlap is not None:  # where less it nothing is left, the sum of both ways errs on the safe side
            left = lengths**2 - _lengths(self.overlap) ** 2
            lengths = np.sqrt(np.where(left > 0, left, lengths**2))
        return np.where(is_void, np.nan, lengths)

    def joint_root(self) -> Floats:
        """Of a vector, with any overlap taken off if that leaves a covariance."""
        if self.overlap is None:
            return self.root
        try:
            return np.linalg.cholesky(self.root @ self.root.T - self.overlap @ self.overlap.T).astype(float)
        except np.linalg.LinAlgError:
            return self.root

    def stretches(self) -> Floats:
        """Each error over the model-based one, by which a profile's interval must widen."""
        return np.ones(self.root.shape[:-1]) if self.plain is None else self.errors() / _lengths(self.plain)

    def quantiles(self, level: float) -> Floats:
        return quantiles(level, self.df)

    def wald_test(self, values: Floats) -> ChiSquaredTest:
        """That a vector's true values are all zero. With clusters, the p-value is Hotelling's."""
        size, errors = len(values), self.errors()
        if not (0 < size <= min(self.root.shape[1], self.df) and (errors > 0).all()):
            return ChiSquaredTest(np.nan, size, np.nan)
        triangle: Any = np.linalg.qr(self.joint_root().T / errors, mode="r")
        if not np.abs(triangle.diagonal()).min() > 1e-10:
            return ChiSquaredTest(np.nan, size, np.nan)
        statistic = float(np.sum(np.linalg.solve(triangle.T, values / errors) ** 2))
        if self.df == np.inf:
            return ChiSquaredTest(statistic, size, float(chdtrc(size, statistic)))
        left = self.df - size + 1
        return ChiSquaredTest(statistic, size, float(fdtrc(size, left, statistic * left / (self.df * size))))

    def ratio_test(self, statistic: float) -> ChiSquaredTest:
        """From the likelihood ratio for holding a vector at zero. Under a sandwich it is Rao and Scott's test.

        The ratio is then a sum of χ² variables, weighted by the design effects. It is divided by their mean, and its
        degrees of freedom shrink with their spread (Satterthwaite's approximation).
        """
        size = len(self.root)
        if self.plain is None or not size:
            return ChiSquaredTest(statistic, size, float(chdtrc(size, statistic)) if size else np.nan)
        if not (self.errors() > 0).all():
            return ChiSquaredTest(np.nan, size, np.nan)
        triangle: Any = np.linalg.qr(self.plain.T, mode="r")
        whitened = np.linalg.solve(triangle.T, self.joint_root())
        effects = whitened @ whitened.T
        statistic, df = statistic * size / effects.trace(), effects.trace() ** 2 / np.sum(effects**2)
        ratio = statistic / size
        p_value = chdtrc(df, df * ratio) if self.df == np.inf else fdtrc(df, df * self.df, ratio)
        return ChiSquaredTest(float(statistic), size, float(p_value))


def _lengths(root: Floats) -> Floats:
    return np.sqrt(np.einsum("...r,...r->...", root, root))


def tails(level: float) -> Floats:
    """The probabilities below the two limits."""
    if not 0.5 <= level < 1:
        raise ValueError(f"level is the confidence level, such as 0.95, and must be in [0.5, 1); got {level!r}.")
    return np.array([1 - level, 1 + level]) / 2


def quantiles(level: float, df: Any = np.inf) -> Floats:
    """The lower and the upper one, on the last axis."""
    tail = tails(level)[0]
    return np.multiply.outer(np.where(np.isinf(df), ndtri(tail), stdtrit(df, tail)), [1, -1])


def p_values(z: Floats, df: Any = np.inf) -> Floats:
    return 2 * (ndtr(-np.abs(z)) if np.isinf(df).all() else stdtr(df, -np.abs(z)))


def log_p_values(z: Floats, df: Any = np.inf) -> Floats:
    if np.isinf(df).all():
        return np.log(2) + log_ndtr(-np.abs(z))
    # Where the tail underflows, the first term of its series is within 1 / z² of it.
    far = -df / 2 * np.log1p(z**2 / df) + 0.5 * np.log1p(df / z**2) - np.log(df / 2) - betaln(df / 2, 0.5)
    return np.where((near := p_values(z, df)) > 1e-300, np.log(near), far)


def wald_columns(values: Floats, errors: Floats, df: Any, level: float) -> dict[str, Floats]:
    """A table's `std_err`, `z`, `p_value`, `lower` and `upper`."""
    with np.errstate(all="ignore"):
        z, (lower, upper) = values / errors, (values[:, None] + errors[:, None] * quantiles(level, df)).T
    return {"std_err": errors, "z": z, "p_value": p_values(z, df), "lower": lower, "upper": upper}
