"""From users' penalty parameters to a solver's `Penalty`."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._errors import ParameterError
from fastlogit._estimators.groups import by_name, group_numbers, is_by_name
from fastlogit._inputs.data import Data
from fastlogit._inputs.schema import Schema
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem
from fastlogit._types import Floats, Indices, Mask

BARRING = 1e100  # a group's L1 strength that no gradient overcomes


def strength(penalty: str | None, C: Any, alpha: float | None) -> float:
    """An alpha of 1.0, scikit-learn's default, comes with every `get_params`, and gives way to C as it does there."""
    has_C, alpha = C is not None and not isinstance(C, str), None if isinstance(alpha, float) and alpha == 1 else alpha
    if has_C and alpha is not None:
        raise ParameterError(f"You must set either 'alpha' or 'C', but not both. Got alpha={alpha} and C={C}.")
    if penalty is None or penalty == "none":
        return 0.0
    value = 1 / float(C) if has_C else 1.0 if alpha is None else float(alpha)
    if value == np.inf:
        raise ParameterError(f"C={C} is too small: its reciprocal overflows.")
    return value


def l1_share(penalty: str | None, l1_ratio: float | None) -> float:
    """An explicit `penalty` wins over `l1_ratio`, as it did in scikit-learn."""
    if penalty == "elasticnet" and l1_ratio is None:
        raise ParameterError("l1_ratio must be specified when penalty is elasticnet.")
    return 1.0 if penalty == "l1" else 0.0 if penalty == "l2" else float(l1_ratio or 0)


@dataclass
class PenaltyShape:
    """Everything about a penalty but its strength and its mix. The arrays are as in `ElasticNet`."""

    l2_factors: Floats
    l1_factors: Floats
    bounds: tuple[Floats, Floats] | None
    fit_intercept: bool
    excluded: Mask  # the columns whose factor is infinite; here they have the factor 1, and the bounds 0
    groups: Indices | None = None  # a number for each row, if the L1 term is that of `GroupLasso`

    @classmethod
    def of(
        cls,
        data: Data,
        *,
        fit_intercept: bool = True,
        penalty_factor: Any = None,
        penalty_groups: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        standardize: bool = False,
        intercept_scaling: float | None = None,
    ) -> PenaltyShape:
        """With `intercept_scaling`, the intercept is penalised as the coefficient of a column of that value."""
        l1, excluded = _native.column_factors(data.design.n_columns), np.zeros(data.design.n_columns, bool)
        if penalty_factor is not None:
            l1[:-1] = _by_column("penalty_factor", penalty_factor, data.schema, 1, 1.0)
            if (bad := ~(l1 >= 0)).any():
                name = data.schema.coef_names()[bad.argmax()]
                raise ParameterError(f"penalty_factor must be 0 or more, but is not for {name!r}.")
            l1[:-1][excluded := np.isinf(l1[:-1, 0])] = 1
        l2 = l1
        if standardize or (intercept_scaling and fit_intercept):
            scales = np.ones_like(l1)
            if standardize:
                deviations = np.sqrt(spreads(data.design) / data.design.moments.total)
                scales[:-1] = np.where(deviations > 0, deviations, 1)
            if intercept_scaling and fit_intercept:
                l1[-1], scales[-1] = 1, 1 / intercept_scaling
            l1, l2 = l1 * scales, l1 * scales**2
        bounds = None if lower_bounds is upper_bounds is None else _bounds(lower_bounds, upper_bounds, data)
        groups = None
        if penalty_groups is not None:
            if bounds is not None:
                raise ParameterError("penalty_groups cannot be combined with lower_bounds or upper_bounds.")
            groups = group_numbers(penalty_groups, data.schema, (l1[:-1, 0] > 0) & ~excluded)
            l1 = l1 * np.sqrt(np.bincount(groups))[groups, None]
        if penalty_factor is not None and excluded.any():
            bounds = _at_zero(excluded, bounds, data)
        return cls(l2, l1, bounds, bool(fit_intercept), excluded, groups)

    def at(self, alpha: float, l1_ratio: float) -> Penalty:
        l1 = _native.scaled_factors(self.l1_factors, alpha * l1_ratio) if alpha * l1_ratio > 0 else None
        l2 = _native.scaled_factors(self.l2_factors, alpha * (1 - l1_ratio))
        if l1 is None or self.groups is None:
            return Penalty(l2, l1, self.bounds, self.fit_intercept)
        l1[:-1][self.excluded] = BARRING  # a group lasso takes no bounds
        return Penalty(l2, l1, None, self.fit_intercept, self.groups)


def spreads(design: Design, is_centred: bool = True) -> Floats:
    """Each column's weighted sum of squares, about its mean or else about 0."""
    with np.errstate(all="ignore"):
        moments = Problem(design, Penalty.none(design.n_columns)).conditioned().design.moments
    return moments.spread if is_centred else design.moments.squares


def _at_zero(columns: Mask, bounds: tuple[Floats, Floats] | None, data: Data) -> tuple[Floats, Floats]:
    lower = np.full((data.design.n_columns + 1, data.design.n_margins), -np.inf)
    lower, upper = bounds or (lower, -lower)
    if (bad := columns & ((lower > 0) | (upper < 0))[:-1].any(axis=1)).any():
        name = data.schema.coef_names()[bad.argmax()]
        raise ParameterError(f"An infinite penalty_factor holds {name!r} at 0, which its bounds exclude.")
    lower[:-1][columns] = upper[:-1][columns] = 0
    return lower, upper


def _bounds(lower_bounds: Any, upper_bounds: Any, data: Data) -> tuple[Floats, Floats] | None:
    n_margins = data.design.n_margins
    lower = np.full((data.design.n_columns + 1, n_margins), -np.inf)
    upper = -lower
    if lower_bounds is not None:
        lower[:-1] = _by_column("lower_bounds", lower_bounds, data.schema, n_margins, -np.inf)
    if upper_bounds is not None:
        upper[:-1] = _by_column("upper_bounds", upper_bounds, data.schema, n_margins, np.inf)
    if (bad := ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)).any():
        name = data.schema.coef_names()[bad.any(axis=1).argmax()]
        raise ParameterError(f"lower_bounds and upper_bounds leave no value for the coefficient of {name!r}.")
    return None if np.isinf(lower).all() and np.isinf(upper).all() else (lower, upper)


def _by_column(name: str, given: Any, schema: Schema, n_margins: int, default: float) -> Floats:
    """A scalar, a value for each coefficient or table column, or a dict by their names, as a column of values."""
    if is_by_name(given, schema):
        given = by_name(name, dict(given), schema, itertools.repeat(default))
    try:
        values = np.atleast_2d(np.asarray(given, np.float64)).T
    except (TypeError, ValueError):
        raise ParameterError(f"{name} must be a number, an array or a dict of numbers. Got {given!r:.80}.") from None
    if values.ndim == 2 and schema.hashing is None and len(values) == schema.n_features != schema.n_columns:
        values = values[schema.features]
    if np.ndim(given) and (values.ndim > 2 or len(values) != schema.n_columns or values.shape[1] not in (1, n_margins)):
        raise ParameterError(f"{name} has shape {np.shape(given)}, but X has {schema.n_features} columns.")
    return values
