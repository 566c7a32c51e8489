"""The public function, and the checks of its arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit._designs.local import LocalDesign
from fastlogit._errors import NamingColumns, ParameterError, SeparationWarning, warn
from fastlogit._frames.detect import is_pandas
from fastlogit._inference import formula, limits
from fastlogit._inference.families import Family, Matched, Nominal, Ordered
from fastlogit._inference.fitting import Fit
from fastlogit._inference.formula import FormulaRows
from fastlogit._inference.missing import complete_in_vectors, complete_rows, taken
from fastlogit._inference.observations import Observations, check_weight_type, read_observations, read_ordinal
from fastlogit._inference.outcome import ClassOrder
from fastlogit._inference.report import listed
from fastlogit._inference.result import InferenceResult
from fastlogit._inference.sample import Request, Sample, private
from fastlogit._inference.sandwich import Covariance
from fastlogit._inference.strata import Strata
from fastlogit._inference.terms import Terms
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.data import Data
from fastlogit._inputs.pairing import check_row_order

COV_TYPES = ("model", "HC0", "HC1", "cluster")
MISSING = ("error", "drop")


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
    missing: str = "error",
    ordinal: bool = False,
    strata: Any = None,
    weight_type: str | None = None,
) -> InferenceResult:
    """Fit a logistic regression without a penalty, with standard errors, intervals and tests.

    Parameters
    ----------
    X : array, sparse matrix, table, Dask collection or str
        The columns, or a formula such as ``"y ~ a + C(b)"``. At most 8,000 coefficients.
    y : array-like of shape (n_rows,) or (n_rows, 2), default=None
        Labels of 2 to 100 classes, or numbers of successes with `trials`, or two columns of successes and failures.
    data : table, default=None
        The columns of a formula. `sample_weight`, `offset`, `trials`, `groups` and `strata` may then be column names.
    sample_weight : array-like of shape (n_rows,), default=None
        See `weight_type`.
    offset : array-like of shape (n_rows,), or (n_rows, n_classes) for more than two classes, default=None
        Added to the log odds.
    trials : int or array-like of shape (n_rows,), default=None
        The number of trials in each row.
    fit_intercept : bool, default=True
    reference : dict, default=None
        The reference level of some of a table's categorical columns. The others take their first level.
    cov_type : {"model", "HC0", "HC1", "cluster"}, default=None
        By default "cluster" with `groups`, "HC1" with sampling weights, and else "model": the inverse information.
    groups : array-like of shape (n_rows,), default=None
        Each row's cluster.
    firth : bool, default=False
        Maximise Firth's penalised likelihood, whose estimates are less biased, and finite under separation. Intervals
        and p-values then come from its profiles.
    baseline : label, default=None
        The outcome's reference class; by default, the first in the order that y declares, or else the sorted one.
    missing : {"error", "drop"}, default="error"
        With "drop", only the rows that lack no value are fitted.
    ordinal : bool, default=False
        Fit proportional odds, in the order that y declares, or that of its numbers. A positive slope favours higher
        classes, and the thresholds follow the slopes. `offset` has one value a row.
    strata : array-like of shape (n_rows,), default=None
        Each row's stratum or matched set, for the exact conditional likelihood, which has no intercept.
        `sample_weight` then counts whole strata.
    weight_type : {"frequency", "sampling"}, default=None
        A frequency of 2 is the same as the row given twice. Sampling weights give the sandwich, whatever their scale.
        It may be left out for whole frequencies under the model-based covariance.

    Returns
    -------
    InferenceResult
        With `names`, `coef`, `std_err`, `z`, `p_value`, `cov`, measures of fit, and the methods `conf_int`,
        `odds_ratios`, `table`, `margins`, `contrast`, `marginal_effects`, `test`, `compare`, `wald_tests`,
        `term_tests`, `brant_test`, `validate`, `residuals`, `influence`, `bootstrap`, `scan`, `predict` and `to_frame`.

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
    cov_type = _checked_options(cov_type, groups, weight_type, fit_intercept, firth, reference)
    _check_family(ordinal, strata, firth, trials)
    if not isinstance(missing, str) or missing not in MISSING:
        raise ParameterError(f"missing must be one of {MISSING}; got {missing!r:.80}.")
    if is_dask(X):
        _check_for_dask(groups, strata, ordinal, missing)
    given = {"sample_weight": sample_weight, "offset": offset, "trials": trials, "groups": groups, "strata": strata}
    check_row_order({"X": X, "data": data, "y": y, **given})
    index = next((each.index for each in (X, data, y) if is_pandas(each)), None)
    formula_rows, complete, order = None, None, ClassOrder.declared_by(y)
    if isinstance(X, str):
        if y is not None or reference is not None or not fit_intercept:
            raise ValueError(
                "A formula takes its table as data=, and stands for y, reference and fit_intercept: write "
                "C(b, contr.treatment('level')) for a reference level, and 0 + for no intercept."
            )
        frame = formula.open_table(data)
        given = {name: formula.column(frame, name, v) if isinstance(v, str) else v for name, v in given.items()}
        complete = complete_in_vectors(given, frame.n_rows) if missing == "drop" else None
        X, y, order, formula_rows, complete = formula.read_formula(X, data, complete)
        fit_intercept = bool(formula_rows.columns.ones)
    elif data is not None:
        raise ValueError("data goes with a formula, as in infer('y ~ a + b', data=table).")
    elif missing == "drop":
        X, y, complete = complete_rows(X, y, given)
    if complete is not None and complete.all():
        complete = None
    sample_weight, offset, trials, groups, strata = (taken(name, values, complete) for name, values in given.items())

    if ordinal and not fit_intercept:
        raise ValueError("An ordinal model's thresholds are its intercepts, so it cannot go without them.")
    order = order.with_baseline(baseline)
    observations = (
        read_ordinal(X, y, sample_weight, offset, order)
        if ordinal
        else read_observations(X, y, sample_weight, offset, trials, order)
    )
    terms = _terms(observations.data, formula_rows, bool(fit_intercept) or strata is not None, reference or {})
    observations, covariance = Covariance.of(cov_type, observations, weight_type, groups)
    family, covariance = _family(observations, bool(fit_intercept), bool(ordinal), strata, covariance)
    with np.errstate(all="ignore"):
        return _result(observations, Request(terms, family, covariance, bool(firth), complete, formula_rows, index))


def _result(observations: Observations, request: Request) -> InferenceResult:
    terms, family = request.terms, request.family
    given = observations.data.design.columns(terms.columns)
    with NamingColumns(lambda: terms.names):
        problem = family.problem(given)
    if not problem.layout.size:
        lack = "varies in a stratum with both classes" if isinstance(family, Matched) else "is not zero"
        raise ValueError(f"There is nothing to estimate: the model has no intercept and no column that {lack}.")
    with NamingColumns(lambda: [terms.names[at] for at in problem.kept]):
        fit = Fit.of(problem, request.covariance, request.is_penalised)
    sample = Sample(
        private(given, request), request, problem.layout.to_coef(fit.estimate.parameters), fit.estimate.loss
    )
    result = InferenceResult(fit, sample, observations)
    _warn_unless_converged(fit, result.separated, request)
    return result


def _warn_unless_converged(fit: Fit, separated: list[str], request: Request) -> None:
    if fit.estimate.ray is not None:
        kind, rows = ("Complete", "every row") if fit.is_completely_separated else ("Quasi-complete", "some rows")
        message = (
            f"{kind} separation: the columns {listed(separated)} predict {rows} perfectly, so their estimates are "
            "infinite, and have no standard errors."
        )
        message += " Use firth=True for finite ones." * isinstance(request.family, Nominal)
        if references := request.terms.references_behind(separated):
            message += f" As all other levels are affected, the cause may be the reference level {listed(references)}."
        warn(message, SeparationWarning)
    elif not fit.converged:
        warn("The fit failed to converge. Look for nearly collinear columns or extreme values.", ConvergenceWarning)


def _terms(data: Data, formula_rows: FormulaRows | None, has_intercept: bool, reference: Mapping[Any, Any]) -> Terms:
    schema, n_classes, n_logits = data.schema, len(data.classes), max(data.design.n_margins - 1, 1)
    if schema.encoding is None and formula_rows is None:
        limits.check_size((schema.n_columns + has_intercept) * n_logits, n_classes, {})  # before naming millions
    terms = (
        Terms.of_formula(formula_rows.columns) if formula_rows else Terms.of_schema(schema, has_intercept, reference)
    )
    limits.check_size((len(terms.names) + has_intercept) * n_logits, n_classes, Counter(terms.owners))
    return terms


def _family(
    observations: Observations, fit_intercept: bool, ordinal: bool, strata: Any, covariance: Covariance
) -> tuple[Family, Covariance]:
    design = observations.data.design
    if strata is None:
        return Ordered() if ordinal else Nominal(fit_intercept), covariance
    assert isinstance(design, LocalDesign)
    strata = Strata.read(strata, design, observations.trials)
    if covariance.clusters is not None:
        strata.check_nested(covariance.clusters, design)
    count = np.count_nonzero(strata.weights(design)) if covariance.is_sampled else strata.weights(design).sum()
    return Matched(strata), replace(covariance, n_units=float(count), strata=strata.numbers)


def _check_family(ordinal: Any, strata: Any, firth: bool, trials: Any) -> None:
    if not isinstance(ordinal, bool | np.bool_):
        raise ParameterError(f"ordinal must be True or False; got {ordinal!r:.80}.")
    if ordinal + (strata is not None) * 1 + firth > 1:
        raise ParameterError("ordinal=True, strata and firth=True each have a likelihood of their own: choose one.")
    if ordinal and trials is not None:
        raise ParameterError("An ordinal outcome has no trials. Give each class's count as sample_weight.")


def _check_for_dask(groups: Any, strata: Any, ordinal: bool, missing: str) -> None:
    if groups is not None:
        raise ValueError("groups needs X in memory, since a cluster may span partitions. 'HC0' and 'HC1' work on Dask.")
    if strata is not None or ordinal or missing == "drop":
        raise ValueError("strata, ordinal=True and missing='drop' need X in memory, not in a Dask collection.")


def _checked_options(
    cov_type: str | None, groups: Any, weight_type: Any, fit_intercept: Any, firth: Any, reference: Any
) -> str:
    for name, flag in (("fit_intercept", fit_intercept), ("firth", firth)):
        if not isinstance(flag, bool | np.bool_):
            raise ParameterError(f"{name} must be True or False; got {flag!r:.80}.")
    if not isinstance(reference, Mapping | None):
        raise ParameterError(f"reference must map column names to levels; got {reference!r:.80}.")
    check_weight_type(weight_type, False)
    if cov_type is None:
        cov_type = "cluster" if groups is not None else "HC1" if weight_type == "sampling" else "model"
    if weight_type == "sampling" and (firth or cov_type == "model"):
        raise ParameterError("Sampling weights need a robust covariance, so not cov_type='model' or firth=True.")
    if cov_type not in COV_TYPES:
        raise ParameterError(f"cov_type must be one of {COV_TYPES}; got {cov_type!r:.80}.")
    if (cov_type == "cluster") != (groups is not None):
        raise ParameterError("cov_type='cluster' and groups go together: give both, or groups alone.")
    if firth and cov_type != "model":
        raise ParameterError("firth=True takes its intervals from the likelihood, so it has no robust covariance.")
    return cov_type
