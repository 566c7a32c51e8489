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
from fastlogit._inference import formula, groupings, limits
from fastlogit._inference.absorbed import AbsorbedResult, Absorbing, informative_rows
from fastlogit._inference.families import Family, Matched, Nominal, Ordered
from fastlogit._inference.fitting import Fit
from fastlogit._inference.formula import FormulaRows
from fastlogit._inference.groupings import Factors, Grouping, renumbered
from fastlogit._inference.missing import complete_in_vectors, complete_rows, taken
from fastlogit._inference.mixed import Mixed, MixedResult
from fastlogit._inference.observations import Observations, check_weight_type, read_observations, read_ordinal
from fastlogit._inference.outcome import ClassOrder
from fastlogit._inference.report import listed
from fastlogit._inference.result import InferenceResult
from fastlogit._inference.rows import weights_of
from fastlogit._inference.sample import Request, Sample, private
from fastlogit._inference.sandwich import Covariance
from fastlogit._inference.strata import Strata
from fastlogit._inference.terms import Terms
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.data import Data
from fastlogit._inputs.pairing import check_row_order
from fastlogit._losses.links import LINKS

COV_TYPES = ("model", "HC0", "HC1", "cluster")
MISSING = ("error", "drop")
RESULTS: dict[str, type[InferenceResult]] = {"absorb": AbsorbedResult, "random": MixedResult}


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
    absorb: Any = None,
    random: Any = None,
    link: str = "logit",
) -> InferenceResult:
    """Fit a logistic regression without a penalty, with standard errors, intervals and tests.

    Parameters
    ----------
    X : array, sparse matrix, table, Dask collection or str
        The columns, or a formula such as ``"y ~ a + C(b)"``. At most 8,000 coefficients.
    y : array-like of shape (n_rows,) or (n_rows, 2), default=None
        Labels of 2 to 100 classes, or numbers of successes with `trials`, or two columns of successes and failures.
    data : table, default=None
        The columns of a formula. `sample_weight`, `offset` and `trials` may then be column names.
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
    groups : array-like of shape (n_rows,), column's name, or a list of two, default=None
        Each row's cluster. Here and in `strata`, `absorb` and `random`, a name is one of `data`, or else of X, which
        then loses that column. ``"a:b"`` stands for the pairs of two columns, and ``"a/b"`` for a and a:b.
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
    strata : array-like of shape (n_rows,) or column's name, default=None
        Each row's stratum or matched set, for the exact conditional likelihood, which has no intercept.
        `sample_weight` then counts whole strata.
    weight_type : {"frequency", "sampling"}, default=None
        A frequency of 2 is the same as the row given twice. Sampling weights give the sandwich, whatever their scale.
        It may be left out for whole frequencies under the model-based covariance.
    absorb : array-like of shape (n_rows,), column's name, or a list or dict of those, default=None
        Factors with a fixed effect for each level, however many. `coef` is then the slopes alone, and the result has
        `fixed_effects` and `corrected_coef`.
    random : as `absorb`, default=None
        Factors with a normal intercept for each level, as ``(1 | g)`` gives in a formula. The result has `random_std`,
        `random_effects`, `icc` and `variance_components`.
    link : {"logit", "probit", "cloglog"}, default="logit"
        For two classes.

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
    keys = {"groups": groups, "strata": strata, "absorb": absorb, "random": random}
    if isinstance(X, str):
        if y is not None or reference is not None or not fit_intercept:
            raise ValueError(
                "A formula takes its table as data=, and stands for y, reference and fit_intercept: write "
                "C(b, contr.treatment('level')) for a reference level, and 0 + for no intercept."
            )
        X, terms_of_random = formula.split_random(X)
        if terms_of_random and random is not None:
            raise ParameterError("Give random intercepts in the formula or as random=, but not both.")
        keys["random"], table = terms_of_random or random, formula.open_table(data).native
    elif data is not None:
        raise ValueError("data goes with a formula, as in infer('y ~ a + b', data=table).")
    elif is_dask(table := X):
        _check_for_dask(keys, ordinal, missing)
    by = {name: found for name, value in keys.items() if (found := groupings.read(name, value, table))}
    cov_type = _checked_options(cov_type, "groups" in by, weight_type, fit_intercept, firth, reference, missing, link)
    _check_family(by, ordinal, firth, trials, link, cov_type)
    given = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
    check_row_order({"X": X, "data": data, "y": y, **given, **keys})
    key_columns = tuple(name for found in by.values() for each in found for name in each.columns)
    labelled = {
        each.name: np.where(each.codes < 0, np.nan, 0) for own in by.values() for each in own if missing == "drop"
    }
    index = next((each.index for each in (X, data, y) if is_pandas(each)), None)
    formula_rows, complete, order = None, None, ClassOrder.declared_by(y)
    if isinstance(X, str):
        frame = formula.open_table(data)
        given = {name: formula.column(frame, name, v) if isinstance(v, str) else v for name, v in given.items()}
        complete = complete_in_vectors(given | labelled, frame.n_rows) if missing == "drop" else None
        X, y, order, formula_rows, complete = formula.read_formula(X, data, complete, key_columns)
        fit_intercept = bool(formula_rows.columns.ones)
    else:
        X = groupings.without(X, key_columns)
        if missing == "drop":
            X, y, complete = complete_rows(X, y, given | labelled)
    if complete is not None and complete.all():
        complete = None
    sample_weight, offset, trials = (taken(name, values, complete) for name, values in given.items())

    if ordinal and not fit_intercept:
        raise ValueError("An ordinal model's thresholds are its intercepts, so it cannot go without them.")
    order = order.with_baseline(baseline)
    observations = (
        read_ordinal(X, y, sample_weight, offset, order)
        if ordinal
        else read_observations(X, y, sample_weight, offset, trials, order)
    )
    design = observations.data.design
    by = {name: [each.complete(name, complete, design.n_rows) for each in found] for name, found in by.items()}
    if design.loss.n_classes > 2 and (options := [*by.keys() - {"groups"}, *["link"] * (link != "logit")]):
        raise ValueError(f"{options[0]} needs an outcome of two classes, but y has {design.loss.n_classes}.")
    has_intercept = bool(fit_intercept or by.keys() & {"strata", "absorb"})
    terms = replace(_terms(observations.data, formula_rows, has_intercept, reference or {}), keys=key_columns)
    observations = observations if link == "logit" else observations.under(LINKS[link])
    with np.errstate(all="ignore"):
        family, observations = _family(observations, by, bool(fit_intercept), bool(ordinal))
        observations, covariance = Covariance.of(
            cov_type, observations, weight_type, [each.codes for each in by.get("groups", ())]
        )
        covariance = family.adapted(covariance, observations.data.design)
        return _result(observations, Request(terms, family, covariance, bool(firth), complete, formula_rows, index))


def _result(observations: Observations, request: Request) -> InferenceResult:
    terms, family = request.terms, request.family
    given = observations.data.design.columns(terms.columns)
    with NamingColumns(lambda: terms.names):
        problem = family.problem(given)
    if not problem.layout.size:
        lack = {"strata": "varies in a stratum with both classes", "absorb": "the effects do not absorb"}
        raise ValueError(
            "There is nothing to estimate: the model has no intercept and no column that "
            f"{lack.get(family.model.argument, 'is not zero')}, among [{listed(terms.names)}]."
        )
    with NamingColumns(lambda: [terms.names[at] for at in problem.kept]):
        fit = Fit.of(problem, request.covariance, request.is_penalised)
    coef = problem.layout.to_coef(fit.estimate.parameters)
    sample = Sample(private(given, request), request, coef, fit.estimate.loss)
    result = RESULTS.get(family.model.argument, InferenceResult)(fit, sample, observations)
    _warn_unless_converged(fit, result, request)
    return result


def _warn_unless_converged(fit: Fit, result: InferenceResult, request: Request) -> None:
    separated = result.separated
    if fit.estimate.ray is not None:
        kind, rows = ("Complete", "every row") if fit.is_completely_separated else ("Quasi-complete", "some rows")
        message = (
            f"{kind} separation: the columns {listed(separated)} predict {rows} perfectly, so their estimates are "
            "infinite, and have no standard errors."
        )
        message += " Use firth=True for finite ones." * result._model.allows_firth
        if references := request.terms.references_behind(separated):
            message += f" As all other levels are affected, the cause may be the reference level {listed(references)}."
        warn(message, SeparationWarning)
    elif not fit.converged:
        cause = ", or groups within which the columns predict every row" * isinstance(request.family, Mixed)
        warn(
            f"The fit failed to converge. Look for nearly collinear columns or extreme values{cause}.",
            ConvergenceWarning,
        )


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
    observations: Observations, by: dict[str, list[Grouping]], fit_intercept: bool, ordinal: bool
) -> tuple[Family, Observations]:
    design = observations.data.design
    if not by.keys() - {"groups"}:
        return Ordered() if ordinal else Nominal(fit_intercept), observations
    assert isinstance(design, LocalDesign)
    if "strata" in by:
        return Matched(Strata.read(renumbered(by["strata"][0].codes)[1], design, observations.trials)), observations
    if "random" in by:
        return Mixed.of(by["random"], design, fit_intercept), observations
    kept, components = informative_rows(design, by["absorb"])
    family = Absorbing(Factors.of(by["absorb"], kept), components, weights_of(design) * ~kept)
    return family, observations.only(kept) if family.dropped.any() else observations


def _check_family(
    by: dict[str, list[Grouping]], ordinal: Any, firth: bool, trials: Any, link: str, cov_type: str
) -> None:
    if not isinstance(ordinal, bool | np.bool_):
        raise ParameterError(f"ordinal must be True or False; got {ordinal!r:.80}.")
    chosen = ["ordinal=True"] * bool(ordinal) + ["firth=True"] * bool(firth) + [name for name in by if name != "groups"]
    if len(chosen) > 1:
        raise ParameterError(f"{' and '.join(chosen)} each have a likelihood of their own: choose one.")
    if link != "logit" and chosen and chosen[0] not in RESULTS:
        raise ParameterError(f"{chosen[0]} is only for the logit, not link={link!r}.")
    if ordinal and trials is not None:
        raise ParameterError("An ordinal outcome has no trials. Give each class's count as sample_weight.")
    if "random" in by and cov_type != "model":
        raise ParameterError("random has only the model-based covariance, so no groups, cov_type or sampling weights.")
    for name, most in ("groups", 2), ("strata", 1):
        if len(by.get(name, ())) > most:
            raise ParameterError(f"{name} takes {most} at most, not {len(by[name])} columns; 'a:b' pairs two as one.")


def _check_for_dask(keys: dict[str, Any], ordinal: bool, missing: str) -> None:
    if keys["groups"] is not None:
        raise ValueError("groups needs X in memory, since a cluster may span partitions. 'HC0' and 'HC1' work on Dask.")
    if any(value is not None for value in keys.values()) or ordinal or missing == "drop":
        raise ValueError(
            "strata, absorb, random, ordinal=True and missing='drop' need X in memory, not in a Dask collection."
        )


def _checked_options(
    cov_type: str | None,
    has_groups: bool,
    weight_type: Any,
    fit_intercept: Any,
    firth: Any,
    reference: Any,
    missing: Any,
    link: Any,
) -> str:
    for name, value, choices in ("missing", missing, MISSING), ("link", link, tuple(LINKS)):
        if not isinstance(value, str) or value not in choices:
            raise ParameterError(f"{name} must be one of {choices}; got {value!r:.80}.")
    for name, flag in (("fit_intercept", fit_intercept), ("firth", firth)):
        if not isinstance(flag, bool | np.bool_):
            raise ParameterError(f"{name} must be True or False; got {flag!r:.80}.")
    if not isinstance(reference, Mapping | None):
        raise ParameterError(f"reference must map column names to levels; got {reference!r:.80}.")
    check_weight_type(weight_type, False)
    if cov_type is None:
        cov_type = "cluster" if has_groups else "HC1" if weight_type == "sampling" else "model"
    if weight_type == "sampling" and (firth or cov_type == "model"):
        raise ParameterError("Sampling weights need a robust covariance, so not cov_type='model' or firth=True.")
    if cov_type not in COV_TYPES:
        raise ParameterError(f"cov_type must be one of {COV_TYPES}; got {cov_type!r:.80}.")
    if (cov_type == "cluster") != has_groups:
        raise ParameterError("cov_type='cluster' and groups go together: give both, or groups alone.")
    if firth and cov_type != "model":
        raise ParameterError("firth=True takes its intervals from the likelihood, so it has no robust covariance.")
    return cov_type
