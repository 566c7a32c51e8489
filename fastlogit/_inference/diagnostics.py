"""Residuals and influence. A row's are those of one copy of it, whatever its weight, and NaN if it has none."""

from __future__ import annotations

import numpy as np
from scipy.special import xlogy

from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import ParameterError
from fastlogit._inference import aliasing, rows
from fastlogit._inference.families import Nominal
from fastlogit._inference.grouped import GroupedModel
from fastlogit._inference.information import inverse_information
from fastlogit._inference.model import Model
from fastlogit._inference.sample import Sample
from fastlogit._losses.links import LOGIT, TINY
from fastlogit._types import Floats

KINDS = ("deviance", "pearson", "response")


def residuals(sample: Sample, model: Model, kind: str) -> Floats:
    if kind not in KINDS:
        raise ParameterError(f"kind must be one of {KINDS}; got {kind!r:.80}.")
    design, trials = sample.in_memory("residuals"), _trials(sample)
    if model.needs_strata:
        if kind != "response":
            raise ValueError("The rows of a stratum depend on each other, so with strata only kind='response' exists.")
        joint = sample.problem.design
        assert isinstance(joint, JointDesign)
        sums = np.bincount(joint.origins, -joint.evaluate(sample.coef).curvature.errors, design.n_rows)
        return _where_weighted(design, sums / trials)
    predictors = model.predictors(model.fitted_columns(design.storage), design.offset)
    if isinstance(model, GroupedModel):
        predictors += model.row_effects(np.array([each.codes for each in sample.request.family.groupings]))[:, None]
    chances, rest = model.response.classes(predictors)
    observed, is_binary = _observed(design), design.n_classes == 2
    differences = _differences(observed, chances, rest)
    if kind == "deviance":
        logs = np.where(rest < 0.5, np.log1p(-rest), np.log(np.maximum(chances, TINY)))
        values = np.sqrt(2 * trials * np.maximum((xlogy(observed, observed) - observed * logs).sum(axis=1), 0))
        return _where_weighted(design, np.copysign(values, differences[:, 1]) if is_binary else values)
    if kind == "pearson":
        deviations = np.sqrt(chances * rest if is_binary else chances)
        differences = np.where(differences == 0, 0, differences * np.sqrt(trials)[:, None] / deviations)
    return _where_weighted(design, differences[:, 1] if is_binary else differences)


def influence(sample: Sample, model: Model) -> tuple[Floats, Floats]:
    """Leverages, and Cook's distances by one Newton step from the estimate without the row."""
    sample.in_memory("influence")
    if not isinstance(sample.request.family, Nominal):
        raise ValueError("influence is for binomial and multinomial models, not ordinal or conditional ones.")
    (design, layout, *_), trials = sample.problem, _trials(sample)
    assert isinstance(design, LocalDesign)
    if sample.request.covariance.is_sampled:  # a row then goes with all its weight
        trials = rows.weights_of(design)
    chances, rest = model.response.classes(predictors := model.predictors(design.storage, design.offset))
    scores = trials[:, None] * _differences(_observed(design), chances, rest)[:, 1:]
    if model.link is LOGIT:
        root = inverse_information(design, layout, design.evaluate(sample.coef)).root
    else:  # by the expected information, as a leverage must not depend on the row's own outcome
        slopes = model.link.slope(predictors[:, 0], *chances.T[::-1])
        rates = slopes / np.maximum(chances.prod(axis=1), TINY)  # of the log odds
        root = aliasing.even_root(design.with_weights(rows.weights_of(design) * slopes * rates), layout.rows)
        scores, trials = scores * rates[:, None], trials * rates**2
    chances = chances[:, 1:]
    identity = np.eye(layout.n_logits)
    leverages, distances = np.empty((2, design.n_rows))
    for block, covariance in rows.logit_covariances(design.storage, layout, root):
        hat = (trials[block, None] * chances[block])[:, :, None] * (identity - chances[block, None]) @ covariance
        # A row that alone decides a coefficient leaves no estimate to compare with.
        is_needed = np.abs(np.linalg.det(identity - hat)) < 1e-10
        pulls = np.linalg.solve(identity - hat * ~is_needed[:, None, None], scores[block, :, None])[..., 0]
        leverages[block] = np.einsum("ikk->i", hat)
        distances[block] = np.where(is_needed, np.nan, np.einsum("ik,ikl,il->i", pulls, covariance, pulls))
    return _where_weighted(design, leverages), _where_weighted(design, distances / layout.size)


def _trials(sample: Sample) -> Floats:
    return np.ones(sample.design.n_rows) if sample.trials is None else sample.trials


def _observed(design: LocalDesign) -> Floats:
    """Rows x classes: the shares."""
    if design.n_classes == 2:
        return np.column_stack([1 - design.y, design.y])
    return (design.y[:, None] == np.arange(design.n_classes)).astype(float)


def _differences(observed: Floats, chances: Floats, rest: Floats) -> Floats:
    return np.where(observed == 1, rest, observed - chances)


def _where_weighted(design: LocalDesign, values: Floats) -> Floats:
    return np.where(rows.weights_of(design) > 0, values.T, np.nan).T
