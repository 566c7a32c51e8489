"""Likelihood-ratio tests of single terms."""

from __future__ import annotations

import numpy as np

from fastlogit._inference import likelihood
from fastlogit._inference.firth import Penalised
from fastlogit._inference.model import Model
from fastlogit._inference.profile import Profile
from fastlogit._inference.sample import Sample


def likelihood_ratios(sample: Sample, model: Model, terms: list[str]) -> list[tuple[float, int]]:
    """The statistic and its degrees of freedom, for dropping each term."""
    design, layout, *_ = sample.problem
    if sample.request.is_penalised:  # a smaller model would have another penalty
        profile, members = Profile(Penalised(design, layout), model.parameters), model.members()
        held = [np.eye(layout.size)[members[term]] for term in terms]
        return [(profile.statistic(fixed) if len(fixed) else 0.0, len(fixed)) for fixed in held]
    owners, found = np.array(model.terms.owners, object), []
    for term in terms:
        # A column that was aliased may stand in for the term.
        smaller = sample.request.family.problem(sample.design.columns(np.flatnonzero(owners != term)))
        df = layout.size - smaller.layout.size
        found.append((max(2 * (likelihood.least_loss(*smaller[:2]) - sample.loss), 0.0) if df else 0.0, df))
    return found
