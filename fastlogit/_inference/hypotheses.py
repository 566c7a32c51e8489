"""Likelihood-ratio tests between a model and smaller ones."""

from __future__ import annotations

import numpy as np

from fastlogit._inference import likelihood
from fastlogit._inference.delta import ChiSquaredTest
from fastlogit._inference.firth import Penalised
from fastlogit._inference.model import Model
from fastlogit._inference.profile import Profile
from fastlogit._inference.sample import Sample


def term_tests(sample: Sample, model: Model, terms: list[str]) -> list[ChiSquaredTest]:
    (design, layout, _), members, uncertainty = sample.problem, model.members(), model.uncertainty
    if sample.request.is_penalised:  # a smaller model would have another penalty
        profile, identity = Profile(Penalised(design, layout), model.parameters), np.eye(layout.size)
        statistics = [profile.statistic(identity[members[term]]) if len(members[term]) else 0.0 for term in terms]
        return [uncertainty[members[term]].ratio_test(each) for term, each in zip(terms, statistics, strict=True)]
    owners, found = np.array(model.terms.owners, object), []
    for term in terms:
        smaller = sample.request.family.problem(sample.design.columns(np.flatnonzero(owners != term)))
        df = layout.size - smaller.layout.size  # a column that was aliased may stand in for some of the term's
        statistic = max(2 * (likelihood.least_loss(*smaller[:2]) - sample.loss), 0.0) if df else 0.0
        is_known = df in (0, len(members[term])) or uncertainty.plain is None
        found.append(uncertainty[members[term][:df]].ratio_test(statistic if is_known else np.nan))
    return found
