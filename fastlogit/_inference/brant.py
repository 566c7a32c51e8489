"""Brant's test of proportional odds: separate fits of two classes at each threshold should share their slopes.

Brant, Assessing proportionality in the proportional odds model for ordinal logistic regression, Biometrics 1990.
"""

from __future__ import annotations

from itertools import combinations_with_replacement

import numpy as np

from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import aliasing, likelihood, rows
from fastlogit._inference.delta import ChiSquaredTest, Uncertainty
from fastlogit._inference.layout import Layout
from fastlogit._inference.model import Model
from fastlogit._inference.sample import Sample
from fastlogit._losses import loss_for
from fastlogit._problem import Status
from fastlogit._types import Floats

OMNIBUS = "all terms"


def brant_tests(sample: Sample, model: Model, classes: np.ndarray) -> dict[str, ChiSquaredTest]:
    if not model.layout.n_thresholds > 1 or not len(model.kept):
        raise ValueError("brant_test needs a fit with ordinal=True, three or more classes, and a slope.")
    joint = sample.problem.design
    assert isinstance(joint, JointDesign)
    design, layout, covariance = joint.source, Layout(len(model.kept), 1, True), sample.request.covariance
    slopes, inverses, chances, residuals = [], [], [], []
    for k, label in enumerate(classes[:-1]):
        binary = LocalDesign(design.storage, (design.y > k).astype(float), loss_for(2), design.weights, design.offset)
        if (estimate := likelihood.maximise(binary, layout)).status is not Status.CONVERGED:
            raise ValueError(
                f"The fit of the classes above {label} against the rest is separated, so it has no slopes."
            )
        slopes.append(estimate.parameters[1:])
        inverses.append((estimate.inverse.root @ estimate.inverse.root.T)[1:])
        chances.append(rows.probabilities(binary, layout.to_coef(estimate.parameters))[0])
        residuals.append(binary.y - chances[-1])
    if covariance.is_robust:
        array, weights = design.storage.to_array(), rows.weights_of(design) * covariance.factors_by_row(design)
        adder = covariance.adder(weights)
        pulls = [
            adder @ (own[:, None] * (array @ each.T[1:] + each.T[0]))
            for own, each in zip(residuals, inverses, strict=True)
        ]
        root = np.transpose(pulls, (0, 2, 1)) * np.sqrt(covariance.factor(model.layout.size))
    else:
        root = _model_based_root(design, layout, inverses, chances)
    differences, uncertainty = np.diff(slopes, axis=0), Uncertainty(np.diff(root, axis=0), covariance.df)
    are_void = np.isnan(model.uncertainty[model.layout.slopes].errors())

    def test(own: np.ndarray) -> ChiSquaredTest:
        tested = uncertainty.through(lambda root: root[:, own].reshape(-1, root.shape[2]))
        found = tested.wald_test(differences[:, own].ravel())
        return ChiSquaredTest(np.nan, found.df, np.nan) if are_void[own].any() else found

    return {term: test(own) for term, own in {OMNIBUS: model.layout.slopes, **model.members()}.items()}


def _model_based_root(design: LocalDesign, layout: Layout, inverses: list[Floats], chances: list[Floats]) -> Floats:
    """Thresholds x slopes x any. Being above k and above a higher l have the covariance p[l] (1 - p[k])."""
    joint = np.empty((len(inverses), layout.n_columns) * 2)
    for low, high in combinations_with_replacement(range(len(inverses)), 2):
        gram = aliasing.gram(design, layout.rows, chances[high] * (1 - chances[low]))
        joint[low, :, high] = inverses[low] @ gram @ inverses[high].T
        joint[high, :, low] = joint[low, :, high].T
    flat = joint.reshape(len(inverses) * layout.n_columns, len(inverses) * layout.n_columns)
    scales = np.sqrt(flat.diagonal())[:, None]
    variances, directions = np.linalg.eigh(flat / scales / scales.T)
    return (scales * directions * np.sqrt(np.maximum(variances, 0))).reshape(*joint.shape[:2], len(flat))
