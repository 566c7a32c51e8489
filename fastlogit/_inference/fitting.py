"""From checked observations to a result."""

from __future__ import annotations

import copy
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import NamingColumns, SeparationWarning
from fastlogit._inference import firth, likelihood
from fastlogit._inference.families import Matched, Nominal
from fastlogit._inference.layout import Layout
from fastlogit._inference.observations import Observations
from fastlogit._inference.profile import Profile
from fastlogit._inference.result import InferenceResult, Likelihoods, listed
from fastlogit._inference.sample import Request, Sample, private
from fastlogit._inference.terms import Terms
from fastlogit._solvers.progress import Status


def fit(observations: Observations, request: Request) -> InferenceResult:
    terms, family, covariance = request.terms, request.family, request.covariance
    given = observations.data.design.columns(terms.columns)
    with np.errstate(all="ignore"):
        with NamingColumns(lambda: terms.names):
            design, layout, kept, shift = family.problem(given)
        names = [terms.names[at] for at in kept]
        if not layout.size:
            lack = "varies in a stratum with both classes" if isinstance(family, Matched) else "is not zero"
            raise ValueError(f"There is nothing to estimate: the model has no intercept and no column that {lack}.")
        factor = covariance.factor(layout.size)
        with NamingColumns(lambda: names):
            estimate = (firth if request.is_penalised else likelihood).maximise(design, layout)
        separated = [names[at] for at in likelihood.separating_columns(design, layout, estimate)]
        _warn_unless_converged(estimate.status, separated, terms, isinstance(family, Nominal))

        root = covariance.unadjusted_root(design, layout, estimate)
        root *= np.sqrt(factor)
        null_loss = family.null_loss(given)
        lr_statistic, profiled = max(2 * (null_loss - estimate.loss), 0.0), None
        if request.is_penalised:
            lr_statistic, profiled = _profile(design, layout, estimate)
        model = family.model(terms, kept, shift, layout, estimate.parameters, root, design.has_offset)
        sample = Sample(private(given), request, layout.to_coef(estimate.parameters), estimate.loss)
        counts = (
            (0.0, 0.0) if isinstance(family, Matched) else (observations.saturated_loss, observations.log_orderings)
        )
        return InferenceResult(
            model,
            observations.data.classes,
            observations.count,
            Likelihoods(estimate.loss, null_loss, *counts),
            model.sensitivity(design),
            sample=sample,
            lr_statistic=lr_statistic,
            profiled=profiled,
            converged=estimate.status is Status.CONVERGED,
            separated=separated,
            method=f"{_likelihood_name(request, given)}; {covariance.description}",
        )


def _likelihood_name(request: Request, design: Design) -> str:
    if not isinstance(request.family, Matched):
        return "Firth's penalised likelihood" if request.is_penalised else "Maximum likelihood"
    assert isinstance(design, LocalDesign)
    weights, is_mixed = request.family.strata.weights(design), request.family.strata.are_mixed(design)
    return f"Conditional likelihood of {weights.sum():,.10g} strata, {weights[is_mixed].sum():,.10g} with both classes"


def _profile(design: Design, layout: Layout, estimate: likelihood.Estimate) -> tuple[float, Design | None]:
    """The penalised likelihood ratio against the null model, and the data for the result to profile."""
    profile = Profile(firth.Penalised(design, layout), estimate.parameters)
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


def _warn_unless_converged(status: Status, separated: list[str], terms: Terms, offers_firth: bool) -> None:
    if status in (Status.SEPARATED, Status.QUASI_SEPARATED):
        kind, rows = ("Complete", "every row") if status is Status.SEPARATED else ("Quasi-complete", "some rows")
        message = (
            f"{kind} separation: the columns {listed(separated)} predict {rows} perfectly, so their estimates are "
            "infinite, and the values and standard errors shown for them mean nothing."
        )
        message += " Use firth=True for finite ones." * offers_firth
        if references := terms.references_behind(separated):
            message += f" As all other levels are affected, the cause may be the reference level {listed(references)}."
        warnings.warn(message, SeparationWarning, stacklevel=4)
    elif status is not Status.CONVERGED:
        message = "The fit failed to converge. Look for nearly collinear columns or extreme values."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
