"""From checked observations to a result."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import NamingColumns, SeparationWarning
from fastlogit._inference import aliasing, firth, likelihood, sandwich
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.layout import Layout
from fastlogit._inference.model import Model
from fastlogit._inference.observations import Observations, read_clusters
from fastlogit._inference.result import InferenceResult, Likelihoods, listed
from fastlogit._inference.terms import Terms
from fastlogit._solvers import solve
from fastlogit._solvers.progress import Status


def fit(
    observations: Observations, terms: Terms, fit_intercept: bool, cov_type: str, groups: Any, use_firth: bool
) -> InferenceResult:
    design = observations.data.design
    clusters, n_clusters = (
        read_clusters(groups, design) if groups is not None and isinstance(design, LocalDesign) else (None, 0)
    )
    design = design.columns(terms.columns)
    with np.errstate(all="ignore"):
        with NamingColumns(lambda: terms.names):
            design, kept, shift = aliasing.identified(design, fit_intercept)
        names, layout = [terms.names[at] for at in kept], Layout(len(kept), design.n_margins, fit_intercept)
        if not layout.size:
            raise ValueError("There is nothing to estimate: the model has no intercept and no column that is not zero.")
        factor = _small_sample_factor(cov_type, observations.count, layout.size, n_clusters)
        with NamingColumns(lambda: names):
            estimate = (firth if use_firth else likelihood).maximise(design, layout)
        separated = [names[at] for at in likelihood.separating_columns(design, layout, estimate)]
        _warn_unless_converged(estimate.status, separated, terms)

        coef, root = layout.to_coef(estimate.parameters), estimate.inverse.root
        if cov_type != "model":
            root = sandwich.robust_root(design, layout, coef, estimate.inverse, observations.trials, clusters)
            root *= np.sqrt(factor)
        null_loss = solve.null_loss(design, fit_intercept)
        lr_statistic, profiled = max(2 * (null_loss - estimate.loss), 0.0), None
        if use_firth:
            lr_statistic, profiled = _profile(design, layout, estimate)
        errors = {"model": "model-based", "cluster": f"cluster-robust ({n_clusters:,} groups)"}.get(cov_type, cov_type)
        return InferenceResult(
            Model(terms, kept, shift, layout, estimate.parameters, root, design.has_offset),
            observations.data.classes,
            observations.count,
            Likelihoods(estimate.loss, null_loss, observations.saturated_loss, observations.log_orderings),
            Sensitivity.of(design, coef),
            lr_statistic=lr_statistic,
            profiled=profiled,
            converged=estimate.status is Status.CONVERGED,
            separated=separated,
            method=("Firth's penalised" if use_firth else "Maximum") + f" likelihood; {errors} standard errors",
        )


def _small_sample_factor(cov_type: str, n_obs: float, size: int, n_clusters: int) -> float:
    if cov_type in ("model", "HC0"):
        return 1.0
    if n_obs <= size:
        raise ValueError(
            f"cov_type={cov_type!r} needs more observations than coefficients, but there are {n_obs:g} and {size}. "
            "Weights count as observations."
        )
    return (n_obs if cov_type == "HC1" else (n_obs - 1) * n_clusters / (n_clusters - 1)) / (n_obs - size)


def _profile(design: Design, layout: Layout, estimate: likelihood.Estimate) -> tuple[float, Design | None]:
    """The penalised likelihood ratio against the null model, and the data for the result to profile."""
    profile = firth.Profile(design, layout, estimate.parameters)
    statistic = profile.statistic(np.eye(layout.size)[layout.slopes]) if layout.n_columns else 0.0
    if not firth.can_profile(design, layout):
        message = (
            "The model is too large for profile likelihoods, so its intervals and p-values are Wald's. The limit is "
            f"{firth.MOST_PROFILE_WORK:.0e} for coefficients² x (values in X x (classes - 1) + coefficients²)."
        )
        warnings.warn(message, stacklevel=4)
        return statistic, None
    # Intervals at any level need the data, which the caller is free to change.
    return statistic, copy.deepcopy(design) if isinstance(design, LocalDesign) else design


def _warn_unless_converged(status: Status, separated: list[str], terms: Terms) -> None:
    if status in (Status.SEPARATED, Status.QUASI_SEPARATED):
        kind, rows = ("Complete", "every row") if status is Status.SEPARATED else ("Quasi-complete", "some rows")
        message = (
            f"{kind} separation: the columns {listed(separated)} predict {rows} perfectly, so their estimates are "
            "infinite, and the values and standard errors shown for them mean nothing. Use firth=True for finite ones."
        )
        if references := terms.references_behind(separated):
            message += f" As all other levels are affected, the cause may be the reference level {listed(references)}."
        warnings.warn(message, SeparationWarning, stacklevel=4)
    elif status is not Status.CONVERGED:
        message = "The fit failed to converge. Look for nearly collinear columns or extreme values."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
