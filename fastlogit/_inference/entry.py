"""The public function, and the checks of its arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlogit._errors import ParameterError
from fastlogit._frames.detect import is_pandas
from fastlogit._inference import formula, limits
from fastlogit._inference.fitting import fit
from fastlogit._inference.observations import read_observations
from fastlogit._inference.outcome import ClassOrder
from fastlogit._inference.result import InferenceResult
from fastlogit._inference.terms import Terms
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.suspicions import reordered, warn_of
from fastlogit._inputs.vectors import as_array

COV_TYPES = ("model", "HC0", "HC1", "cluster")


def infer(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    fit_intercept: bool = True,
    reference: Mapping[Any, Any] | None = None,
    cov_type: str | None = None,
    groups: Any = None,
    firth: bool = False,
    baseline: Any = None,
) -> InferenceResult:
    """Fit a logistic regression without a penalty, with standard errors, intervals and tests.

    Parameters
    ----------
    X : array, sparse matrix, table, Dask collection or str
        The columns, or a formula such as ``"y ~ a + C(b)"``. At most 8,000 coefficients.
    y : array-like of shape (n_rows,) or (n_rows, 2), default=None
        Labels of 2 to 100 classes, or numbers of successes with `trials`, or two columns of successes and failures.
    data : table, default=None
        The columns of a formula. `sample_weight`, `offset`, `trials` and `groups` may then be column names.
    sample_weight : array-like of shape (n_rows,), default=None
        Frequencies: a weight of 2 is the same as the row given twice.
    offset : array-like of shape (n_rows,), or (n_rows, n_classes) for more than two classes, default=None
        Added to the log odds.
    trials : int or array-like of shape (n_rows,), default=None
        The number of trials in each row.
    fit_intercept : bool, default=True
    reference : dict, default=None
        The reference level of some of a table's categorical columns. The others take their first level.
    cov_type : {"model", "HC0", "HC1", "cluster"}, default=None
        By default "cluster" if `groups` is given, else "model": the inverse of the information matrix.
    groups : array-like of shape (n_rows,), default=None
        Each row's cluster.
    firth : bool, default=False
        Maximise Firth's penalised likelihood, whose estimates are less biased, and finite under separation. Intervals
        and p-values then come from its profiles.
    baseline : label, default=None
        The outcome's reference class; by default, the first in sorted order.

    Returns
    -------
    InferenceResult
        With `names`, `coef`, `std_err`, `z`, `p_value`, `cov`, measures of fit, and the methods `conf_int`,
        `odds_ratios`, `marginal_effects`, `wald_tests`, `predict` and `to_frame`.

    Warns
    -----
    SeparationWarning
        If some columns predict rows perfectly.

    Examples
    --------
    >>> from fastlogit import infer
    >>> result = infer([[0], [1]], [10, 20], trials=30)
    >>> result.names
    ['Intercept', 'x0']
    >>> result.odds_ratios().odds_ratio.round(6)
    array([0.5, 4. ])
    """
    cov_type = _checked_options(cov_type, groups, fit_intercept, firth, reference)
    if is_dask(X) and groups is not None:
        raise ValueError("groups needs X in memory, since a cluster may span partitions. 'HC0' and 'HC1' work on Dask.")
    given = {"sample_weight": sample_weight, "offset": offset, "trials": trials, "groups": groups}
    warn_of(reordered({"X": X, "data": data, "y": y, **given}))
    columns, order = None, ClassOrder.declared_by(y)
    if isinstance(X, str):
        if y is not None or reference is not None or not fit_intercept:
            raise ValueError(
                "A formula takes its table as data=, and stands for y, reference and fit_intercept: write "
                "C(b, contr.treatment('level')) for a reference level, and 0 + for no intercept."
            )
        X, y, order, columns = formula.read_formula(X, data, formula.callers_variables())
        fit_intercept = bool(columns.ones)
        given = {name: formula.column(data, name, v) if isinstance(v, str) else v for name, v in given.items()}
    elif data is not None:
        raise ValueError("data goes with a formula, as in infer('y ~ a + b', data=table).")

    y, sample_weight, offset, trials, groups = (_without_index(name, v) for name, v in {"y": y, **given}.items())
    observations = read_observations(X, y, sample_weight, offset, trials, order.with_baseline(baseline))
    schema, n_classes = observations.data.schema, len(observations.data.classes)
    if schema.encoding is None and columns is None:
        limits.check_size(schema.n_columns + fit_intercept, n_classes, {})  # before naming each of millions
    terms = Terms.of_formula(columns) if columns else Terms.of_schema(schema, fit_intercept, reference or {})
    limits.check_size(len(terms.names) + fit_intercept, n_classes, Counter(terms.owners))
    return fit(observations, terms, bool(fit_intercept), cov_type, groups, bool(firth))


def _without_index(name: str, values: Any) -> Any:
    """So that the order of an index is warned of only once."""
    return as_array(name, values) if is_pandas(values) else values


def _checked_options(cov_type: str | None, groups: Any, fit_intercept: Any, firth: Any, reference: Any) -> str:
    for name, flag in (("fit_intercept", fit_intercept), ("firth", firth)):
        if not isinstance(flag, bool | np.bool_):
            raise ParameterError(f"{name} must be True or False; got {flag!r:.80}.")
    if not isinstance(reference, Mapping | None):
        raise ParameterError(f"reference must map column names to levels; got {reference!r:.80}.")
    if cov_type is None:
        cov_type = "model" if groups is None else "cluster"
    if cov_type not in COV_TYPES:
        raise ParameterError(f"cov_type must be one of {COV_TYPES}; got {cov_type!r:.80}.")
    if (cov_type == "cluster") != (groups is not None):
        raise ParameterError("cov_type='cluster' and groups go together: give both, or groups alone.")
    if firth and cov_type != "model":
        raise ParameterError("firth=True takes its intervals from the likelihood, so it has no robust covariance.")
    return cov_type
