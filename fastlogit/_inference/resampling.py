"""Resamples of a fit, each the same rows with other weights, and their refits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit import _native, _threads
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import ParameterError, SeparationWarning, warn
from fastlogit._inference import refits, rows
from fastlogit._inference.families import Matched
from fastlogit._inference.fitting import Fit
from fastlogit._inference.model import Model
from fastlogit._inference.refits import KnownFit
from fastlogit._inference.sample import Sample
from fastlogit._inference.sandwich import Covariance
from fastlogit._solvers.many import refit_many
from fastlogit._types import Floats, Indices

BATCH_WORK = 10_000_000  # rows x padded coefficients² of the resamples that a thread takes at once
LARGEST_BATCH = 64
SEPARATED, ALIASED, FAILED = "separated", "left a column aliased", "failed to converge"


class Refitted(NamedTuple):
    """Resamples x parameters, for the columns as they were given."""

    coef: Floats  # where each fit stopped, with 0 for an aliased column; a row of NaN if there is no fit
    shown: Floats  # the same, but infinite where separated and NaN where undetermined
    faults: list[str]  # "" for an ordinary resample


class Resampler:
    """Each row of `design` belongs to a unit, and a resample draws as many units as there are, by their frequencies."""

    units: Indices
    centred: LocalDesign | None = None  # if the kernels can refit it

    def __init__(self, sample: Sample, model: Model, method: str, n: int) -> None:
        if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 2:
            raise ParameterError(f"n is the number of resamples, and must be an integer of 2 or more; got {n!r:.80}.")
        self.request, self.model, self.n, self.known = sample.request, model, int(n), None
        design, covariance = sample.in_memory(method).with_columns(model.kept), sample.request.covariance
        weights = rows.weights_of(design)
        if covariance.clusters is not None:
            self.unit, self.units = "groups", covariance.clusters
            frequencies = np.sign(np.bincount(self.units, weights))
        elif isinstance(family := sample.request.family, Matched):
            self.unit, self.units, frequencies = "strata", family.strata.numbers, family.strata.weights(design)
            frequencies = np.sign(frequencies) if covariance.is_sampled else frequencies
        elif sample.trials is not None and not covariance.is_robust:
            weights = rows.weights_of(design := _by_outcome(design))
            self.unit, self.units, frequencies = "trials", np.arange(design.n_rows), weights
        else:
            self.unit, self.units, frequencies = "rows", np.arange(design.n_rows), covariance.copies(design)
        self.design, self.frequencies, self.n_draws = design, frequencies, round(frequencies.sum())
        self.factors = weights / np.where(frequencies > 0, frequencies, 1)[self.units]
        if not 2 <= self.n_draws < 2**62:
            raise ValueError(f"{method} draws as many {self.unit} as the weights add up to: {frequencies.sum():g}.")
        most = min(refits.MOST_VALUES, 10 * (design.n_entries + design.n_rows))
        if type(model) is Model and 0 < design.n_rows * design.n_columns <= most:
            self.centred = design if model.shift is None else design.with_shift(model.shift)
            if self.request.is_penalised and model.layout.n_logits == 1:
                self.known = KnownFit.of(self.centred, model.layout, model.parameters)

    def map(self, work: Callable[[Floats, Refitted], Floats], random_state: Any) -> tuple[Floats, Counter[str]]:
        """The rows that `work` makes of each batch's weights and refits, on all threads, and a count of the faults."""
        entropy = int(np.random.default_rng(random_state).integers(2**63))
        cost = self.design.n_rows * (self.model.layout.size + 12) ** 2
        size = int(np.clip(BATCH_WORK // cost, 1, LARGEST_BATCH)) if self.centred else 1

        def batch(number: int) -> tuple[Floats, list[str]]:
            weights = self.weights(np.random.default_rng([entropy, number]), min(size, self.n - number * size))
            return work(weights, refitted := self.refit(weights)), refitted.faults

        found, faults = zip(*_threads.run(batch, -(-self.n // size)), strict=True)
        return np.vstack(found), Counter(fault for own in faults for fault in own if fault)

    def weights(self, random: np.random.Generator, size: int) -> Floats:
        """Resamples x rows."""
        if (self.frequencies == 1).all():  # several times quicker
            draws = random.integers(self.n_draws, size=(size, self.n_draws)) + self.n_draws * np.arange(size)[:, None]
            counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        else:
            counts = random.multinomial(self.n_draws, self.frequencies / self.frequencies.sum(), size)
        return counts.take(self.units, axis=1) * self.factors

    def refit(self, weights: Floats) -> Refitted:
        """Every resampled refit comes through here: in the kernel where the case is ordinary, and else one by one."""
        model, coef = self.model, np.full((len(weights), self.model.layout.size), np.nan)
        if known := self.known:
            kernel = _native.Refit(*known.arrays, self.request.is_penalised)
            changes = kernel.reweighted(weights.take(known.rows, axis=1) * (known.weights > 0))
            coef = model.unshifted((model.parameters + _native.product(changes, known.root.T)).T).T
        elif self.centred and not self.request.is_penalised:
            layout, start = model.layout, model.layout.to_coef(model.parameters)
            coefs = refit_many(self.centred, layout.fit_intercept, start, len(weights), weights=weights).T
            coefs = coefs if layout.n_margins == 1 else coefs - coefs[0]
            coef = model.unshifted(coefs.reshape(-1, len(weights))[layout.positions]).T
        found = Refitted(coef, coef.copy(), [""] * len(weights))
        for at in np.flatnonzero(np.isnan(coef[:, 0])):
            found.faults[at] = self._fit_in_general(self.design.with_weights(weights[at]), coef[at], found.shown[at])
        return found

    def _fit_in_general(self, design: LocalDesign, coef: Floats, shown: Floats) -> str:
        family, is_penalised, terms = self.request.family, self.request.is_penalised, self.model.terms
        if isinstance(family, Matched) and not family.strata.are_mixed(design).any():
            return ALIASED
        if not design.class_totals.all() and not is_penalised:
            return SEPARATED
        if not (problem := family.problem(design)).layout.size:
            return ALIASED
        fit = Fit.of(problem, Covariance("model", 0), is_penalised)
        if not fit.converged and fit.estimate.ray is None:
            return FAILED
        model = fit.model(family, replace(terms, names=[terms.names[at] for at in self.model.kept]))
        coef[:] = np.nan_to_num(model.padded(model.unshifted(model.parameters)))
        shown[:] = np.where(model.are_estimable(np.eye(len(coef))), model.padded(fit.coefficients()), np.nan)
        return SEPARATED if not fit.converged else ALIASED if model.unknown is not None else ""


def _by_outcome(design: LocalDesign) -> LocalDesign:
    """Each row of counts as a row of successes and one of failures."""
    counts = rows.weights_of(design) * [1 - design.y, design.y]
    outcomes, origins = np.divmod(np.flatnonzero(counts), design.n_rows)
    part = design.rows(origins)
    return LocalDesign(part.storage, outcomes.astype(float), part.loss, counts[outcomes, origins], part.offset)


def listed_faults(faults: Counter[str]) -> str:
    return ", ".join(f"{count:,} that {fault}" for fault, count in sorted(faults.items()))


def warn_of_faults(faults: Counter[str], n: int, consequence: str) -> None:
    if faults:
        category = SeparationWarning if SEPARATED in faults else ConvergenceWarning
        warn(f"Of {n:,} resamples, there are {listed_faults(faults)}. {consequence}", category)
