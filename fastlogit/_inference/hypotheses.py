"""Likelihood-ratio tests between a model and smaller ones."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.delta import ChiSquaredTest
from fastlogit._inference.families import Family
from fastlogit._inference.firth import Penalised
from fastlogit._inference.fitting import Fit
from fastlogit._inference.model import Model
from fastlogit._inference.profile import Profile
from fastlogit._inference.report import Report
from fastlogit._inference.sample import Sample
from fastlogit._types import Indices


def report(tests: dict[str, ChiSquaredTest], title: str, notes: list[str]) -> Report:
    statistic, df, p_value = np.reshape([*tests.values()], (-1, 3)).T
    return Report(list(tests), {"statistic": statistic, "df": df.astype(np.intp), "p_value": p_value}, [title], notes)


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
        statistic = max(2 * (smaller.least_loss() - sample.loss), 0.0) if df else 0.0
        is_known = df in (0, len(members[term])) or uncertainty.plain is None
        found.append(uncertainty[members[term][:df]].ratio_test(statistic if is_known else np.nan))
    return found


def compare(larger: Sample, model: Model, smaller: Sample) -> ChiSquaredTest:
    """The larger model's covariance decides."""
    wide, narrow = larger.in_memory("compare"), smaller.in_memory("compare")
    _check_same_rows(larger, smaller, wide, narrow)
    # With the smaller model's columns first, the test is that the others, as far as they are not aliased, are zero.
    family, arrays = smaller.request.family, [narrow.storage.to_array(), wide.storage.to_array()]
    if model.layout.fit_intercept and not smaller.problem.layout.fit_intercept:
        arrays.insert(1, np.ones((wide.n_rows, 1)))
    dropped = _dropped_variances(larger.request.family, family)
    joined = family.problem(rows.with_arrays(wide, arrays))
    size, df = joined.layout.size + len(dropped), model.layout.size - smaller.problem.layout.size
    if size > model.layout.size:
        if size == smaller.problem.layout.size and not len(dropped):
            raise ValueError("The model given to compare is the larger one. Call larger.compare(smaller).")
        raise ValueError("The models are not nested: the smaller has columns that the larger's do not span.")
    if not df:
        raise ValueError("The two models span the same columns, so there is nothing to test.")
    statistic, request = max(2 * (smaller.loss - larger.loss), 0.0), larger.request
    if len(dropped):
        if smaller.request.family.groupings:  # its own likelihood may be by another approximation
            own = replace(request.family, fit_intercept=smaller.problem.layout.fit_intercept).problem(narrow)  # type: ignore[type-var]
            profile = Profile(own.likelihood(), own.maximise().parameters)
            statistic = profile.statistic(np.eye(own.layout.size)[dropped]) + 2 * (profile.best.value - larger.loss)
        # A variance cannot be negative (Self and Liang, 1987). For more than one, this is a bound.
        tails = chdtrc([df, df - 1], statistic := max(statistic, 0.0)) * [1, df > 1] if statistic > 1e-8 else np.ones(2)
        return ChiSquaredTest(statistic, df, float(np.nansum(tails) / 2))
    if not (request.is_penalised or request.covariance.is_robust):
        return model.uncertainty[:df].ratio_test(statistic)
    fit = Fit.of(joined, request.covariance, request.is_penalised)
    tested = joined.layout.slopes[np.tile(joined.kept >= narrow.n_columns, joined.layout.n_logits)]
    if request.is_penalised:  # the smaller fit has another penalty
        statistic = Profile(Penalised(*joined[:2]), fit.estimate.parameters).statistic(np.eye(size)[tested])
    return fit.uncertainty[tested].ratio_test(statistic)


def _check_same_rows(larger: Sample, smaller: Sample, wide: LocalDesign, narrow: LocalDesign) -> None:
    first, second = larger.request, smaller.request
    if wide.n_rows != narrow.n_rows or (
        larger.n_given == smaller.n_given and not np.array_equal(larger.positions, smaller.positions)
    ):
        raise ValueError(
            f"The fits are not on the same rows: one has {wide.n_rows:,} and the other {narrow.n_rows:,}. With "
            "missing='drop', fit the smaller model to the larger's, as in data.iloc[larger.rows]."
        )
    kinds = [each.family.model.argument or each.family.model.__name__ for each in (first, second)]
    kinds = ["Model" if kind == "random" else kind for kind in kinds]  # which has a variance of zero
    pairs: dict[str, list[Any]] = {
        "kind of model": [(kind, each.is_penalised) for kind, each in zip(kinds, (first, second), strict=True)],
        "link": [each.loss.link.name for each in (wide, narrow)],
        "absorbed factors": [_partitions(each.family, "absorb") for each in (first, second)],
        "outcome, or the order of its rows or classes": [wide.y, narrow.y],
        "weights or trials": [rows.weights_of(wide), rows.weights_of(narrow)],
        "offset": [np.zeros(wide.n_rows) if each.offset is None else each.offset.ravel() for each in (wide, narrow)],
        "strata": [
            _canonical([each.covariance.strata] * (each.covariance.strata is not None)) for each in (first, second)
        ],
        "covariance": [(each.covariance.kind, each.covariance.is_sampled) for each in (first, second)],
        "groups": [_canonical(each.covariance.ways) for each in (first, second)],
    }
    for what, (one, other) in pairs.items():
        if not np.array_equal(one, other):
            raise ValueError(f"Only fits on the same rows can be compared, and these differ in their {what}.")


def _canonical(numberings: Iterable[Any]) -> list[bytes]:
    """Equal for the same partitions of the rows, whatever their labels and order."""
    found = (np.unique(codes, return_index=True, return_inverse=True) for codes in numberings)
    return sorted(firsts[places].tobytes() for _, firsts, places in found)


def _partitions(family: Family, argument: str) -> list[bytes]:
    return _canonical(each.codes for each in family.groupings if family.model.argument == argument)


def _dropped_variances(larger: Family, smaller: Family) -> Indices:
    """Which of the larger's deviations the smaller lacks, counted from the last parameter back."""
    own, wanted = _partitions(larger, "random"), _partitions(smaller, "random")
    if not {*wanted} <= {*own}:
        raise ValueError("The models are not nested: the smaller has a random factor that the larger lacks.")
    order = getattr(larger, "factors").order if own else []  # noqa: B009
    return np.flatnonzero([_canonical([larger.groupings[at].codes])[0] not in wanted for at in order]) - len(own)
