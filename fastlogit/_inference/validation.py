"""How well a model of two classes ranks and calibrates: on its own rows, less the optimism, or on new ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit, logit

from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._frames.detect import is_frame, open_frame
from fastlogit._inference import formula, rows
from fastlogit._inference.delta import quantiles
from fastlogit._inference.families import Nominal
from fastlogit._inference.fitting import Fit
from fastlogit._inference.groupings import read_labels
from fastlogit._inference.model import NOT_ESTIMABLE, Model
from fastlogit._inference.observations import read_observations
from fastlogit._inference.outcome import ClassOrder
from fastlogit._inference.report import Report
from fastlogit._inference.resampling import Refitted, Resampler, listed_faults, warn_of_faults
from fastlogit._inference.sample import Sample
from fastlogit._inference.sandwich import Covariance
from fastlogit._inputs.pairing import check_row_order
from fastlogit._losses import loss_for
from fastlogit._losses.links import LOGIT
from fastlogit._solvers.many import refit_many
from fastlogit._types import Floats, Indices

MEASURES = ["auc", "brier", "slope", "intercept"]
TIE = 1e-12  # of the log odds' range: equal rows may round differently


def check_kind(model: Model) -> None:
    if model.argument in ("absorb", "random"):
        raise ValueError(f"validate is not available with {model.argument}.")
    if type(model) is not Model or model.layout.n_logits > 1:
        raise ValueError("validate needs a model of two classes, not a multinomial, ordinal or conditional one.")


def internal(sample: Sample, model: Model, n: int, random_state: Any) -> Report:
    """Efron's and Harrell's correction: a refit's gain on its own resample over the original rows, averaged."""
    resampler = Resampler(sample, model, "validate", n)
    design, original = resampler.design, rows.weights_of(resampler.design)
    # On its own rows, a plain fit of maximum likelihood is calibrated.
    is_calibrated = model.layout.fit_intercept and model.link is LOGIT
    is_calibrated &= not (model.has_offset or sample.request.is_penalised)

    def judged(coef: Floats, weights: Floats) -> Floats:
        """For each fit, the measures under its own weights and under the original ones."""
        predictors = rows.margins(design.storage, model.by_predictor(np.nan_to_num(coef).T)[:, 0])
        log_odds = model.link.log_odds(predictors if design.offset is None else predictors + design.offset)
        chances, found = LOGIT.tails(log_odds)[0], np.full((len(coef), 2, 4), np.nan)
        losses = chances * (chances - 2 * design.y) + design.y
        for at in (fitted := np.flatnonzero(~np.isnan(coef[:, 0]))):
            both = np.array([weights[at], original])
            found[at, :, :2] = np.transpose([_Ranks(log_odds[at]).auc(design.y, both), both @ losses[at] / both.sum(1)])
        if len(fitted):
            log_odds, weights = log_odds[fitted], weights[fitted]
            found[fitted, 0, 2:] = (1, 0) if is_calibrated else _calibration(log_odds, design.y, weights)
            found[fitted, 1, 2:] = _calibration(log_odds, design.y, np.tile(original, (len(fitted), 1)))
        return found

    def optimism(weights: Floats, refitted: Refitted) -> Floats:
        return -np.diff(judged(refitted.coef, weights), axis=1)[:, 0]

    apparent = judged(model.unshifted(model.parameters)[None], original[None])[0, 0]
    gains, faults = resampler.map(optimism, random_state)
    has_fit = ~np.isnan(gains[:, 0])
    warn_of_faults(faults, n, "Each counts as far as its fit got, if it has both classes.")
    mean = gains[has_fit].sum(axis=0) / has_fit.sum()
    title = [f"Validation on the fit's rows, corrected by {has_fit.sum():,} resamples of the {resampler.unit}"]
    notes = [f"Among them: {listed_faults(faults)}"] if faults else []
    return Report(MEASURES, {"apparent": apparent, "optimism": mean, "corrected": apparent - mean}, title, notes)


def external(
    model: Model, classes: np.ndarray, X: Any, given: dict[str, Any], weight_type: Any, level: float
) -> Report:
    """`given` has y, sample_weight, offset, trials and groups, of which each may name a column of X."""
    given["y"] = getattr(model.terms.source, "outcome", None) if given["y"] is None else given["y"]
    check_row_order({"X": X, **given})
    for name, value in given.items():
        if isinstance(value, str) and is_frame(X):
            given[name] = formula.column(open_frame(X), name, value)
    storage, offset = model.read(X, given["offset"])
    if (is_unknown := model.are_unknown(storage)).any():
        raise ValueError(f"Row {is_unknown.argmax()} is not estimable: {NOT_ESTIMABLE}.")
    log_odds = model.link.log_odds(model.predictors(model.fitted_columns(storage), offset))
    order = ClassOrder(list(classes))
    observations = read_observations(log_odds, given["y"], given["sample_weight"], None, given["trials"], order)
    groups = [] if given["groups"] is None else [read_labels("groups", given["groups"], len(log_odds))]
    kind = "cluster" if groups else "HC1" if weight_type == "sampling" else "model"
    observations, covariance = Covariance.of(kind, observations, weight_type, groups)
    design = observations.data.design
    assert isinstance(design, LocalDesign)

    weights, ranks, chances = rows.weights_of(design), _Ranks(log_odds[:, 0]), expit(log_odds[:, 0])
    shares, totals = np.array([1 - design.y, design.y]), design.class_totals[:, None]
    # By outcome and row, what a trial contributes to each measure, and so pulls it by: for the AUC, DeLong's.
    placements, losses = ranks.placements(weights * shares / totals), np.array([chances, 1 - chances]) ** 2
    auc, brier = (weights * design.y) @ placements[1] / totals[1, 0], np.sum(weights * shares * losses) / totals.sum()
    pulls = np.array([(placements - auc) / totals, (losses - brier) / totals.sum()])
    if covariance.is_robust:
        sums = covariance.adder(weights * covariance.factors_by_row(design)) @ (pulls * shares).sum(axis=1).T
        variances = np.sum(sums**2, axis=0) * covariance.factor(1)
    else:
        variances = np.sum(pulls**2 * weights * shares * totals / (totals - 1), axis=(1, 2))
    values, errors, sides = np.array([auc, brier]), np.sqrt(variances), quantiles(level, covariance.df)
    limits = expit(logit(values)[:, None] + (errors / (values * (1 - values)))[:, None] * sides)
    line, line_errors = _calibration_in_general(design, covariance)
    values, errors = np.append(values, line), np.append(errors, line_errors)
    lower, upper = np.vstack([limits, line[:, None] + line_errors[:, None] * sides]).T
    title = [f"Validation on {observations.count:,.10g} new observations, with {100 * level:g}% intervals"]
    return Report(MEASURES, {"estimate": values, "std_err": errors, "lower": lower, "upper": upper}, title)


class _Ranks:
    def __init__(self, scores: Floats) -> None:
        self.order: Indices = scores.argsort()
        ordered = scores[self.order]
        self.is_first = np.append(True, np.diff(ordered) > TIE * (ordered[-1] - ordered[0]))

    def _by_score(self, values: Floats) -> Floats:
        ordered = values.take(self.order, axis=-1)
        return ordered if self.is_first.all() else np.add.reduceat(ordered, np.flatnonzero(self.is_first), axis=-1)

    def auc(self, y: Floats, weights: Floats) -> Floats:
        """For each row of weights. A tie counts half."""
        cases = self._by_score(weights * y)
        controls = self._by_score(weights) - cases
        below = controls.cumsum(axis=1)
        return np.einsum("ki,ki->k", cases, below - controls / 2) / (cases.sum(axis=1) * below[:, -1])

    def placements(self, shares: Floats) -> Floats:
        """From each row's share of the controls and the cases, that of the cases above it and the controls below."""
        by_score, found = self._by_score(shares), np.empty(shares.shape)
        below = by_score.cumsum(axis=1) - by_score / 2
        found[:, self.order] = np.array([1 - below[1], below[0]])[:, self.is_first.cumsum() - 1]
        return found


def _calibration(log_odds: Floats, y: Floats, weights: Floats) -> Floats:
    """For each row of log odds and of weights, the slope and the intercept of the fit of y."""
    design = LocalDesign(DenseStorage(log_odds.reshape(-1, 1)), np.tile(y, len(weights)), loss_for(2), weights.ravel())
    ranges = len(y) * (np.arange(len(weights))[:, None] + [0, 1])
    lines = refit_many(design, True, np.array([[1.0], [0.0]]), len(weights), ranges=ranges)[:, :, 0]
    for at in np.flatnonzero(np.isnan(lines[:, 0]) | ~(np.ptp(log_odds, axis=1) > 1e-9)):
        design = LocalDesign(DenseStorage(log_odds[at, :, None]), y, loss_for(2), weights[at])
        lines[at] = _calibration_in_general(design, Covariance("model", 0))[0]
    return lines


def _calibration_in_general(design: LocalDesign, covariance: Covariance) -> tuple[Floats, Floats]:
    """The slope and the intercept, and their errors. Constant log odds have neither."""
    if not design.class_totals.all() or not len((problem := Nominal(True).problem(design)).kept):
        return np.full(2, np.nan), np.full(2, np.nan)
    fit = Fit.of(problem, covariance, False)
    errors = fit.uncertainty.through(lambda root: problem.layout.unshifted(root, problem.shift)).errors()
    return fit.coefficients()[::-1], errors[::-1]
