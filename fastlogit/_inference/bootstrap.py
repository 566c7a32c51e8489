"""The bootstrap. A resample is the same rows with other weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit import _native, _threads
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import ParameterError, SeparationWarning, warn
from fastlogit._inference import firth, likelihood, refits, rows
from fastlogit._inference.confidence import tails
from fastlogit._inference.families import Matched
from fastlogit._inference.model import Model
from fastlogit._inference.refits import KnownFit
from fastlogit._inference.report import Report
from fastlogit._inference.sample import Sample
from fastlogit._solvers.progress import Status
from fastlogit._types import Floats, Indices

MOST_ESTIMATES = 1 << 28  # resamples x coefficients: 2 GB
BATCH_WORK = 10_000_000  # rows x padded coefficients² of the resamples that a thread takes at once
LARGEST_BATCH = 64
SEPARATED, ALIASED, FAILED = "separated", "left a column aliased", "failed to converge"


class Bootstrap(Report):
    """Estimates from resamples. It prints as a table of `coef`, `std_err`, `lower` and `upper`.

    Attributes
    ----------
    samples : ndarray of shape (n, len(names))
        Each resample's coefficients. One that has no estimate is a row of NaN, and is left out of all else.
    n_separated, n_aliased, n_failed : int
        How many have none because they are separated, left a column aliased, or did not converge.
    """

    def __init__(self, names: Sequence[str], coef: Floats, samples: Floats, faults: Counter[str], unit: str) -> None:
        self.samples, self._estimates = samples, samples[~np.isnan(samples).all(axis=1)]
        self.n_separated, self.n_aliased, self.n_failed = faults[SEPARATED], faults[ALIASED], faults[FAILED]
        lower, upper = self.conf_int().T
        errors = self._estimates.std(axis=0, ddof=1) if len(self._estimates) > 1 else np.nan * coef
        title = [f"{len(samples):,} resamples of the {unit}, with 95% percentile intervals"]
        notes = [f"Left out: {_listed(faults)}"] if faults else []
        super().__init__(names, {"coef": coef, "std_err": errors, "lower": lower, "upper": upper}, title, notes)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Percentile intervals, of shape (len(names), 2)."""
        if len(self._estimates) < 2:
            return np.nan * np.outer(np.ones(self.samples.shape[1]), tails(level))
        return np.quantile(self._estimates, tails(level), axis=0).T


def _listed(faults: Counter[str]) -> str:
    return ", ".join(f"{count:,} that {fault}" for fault, count in sorted(faults.items()))


def bootstrap(sample: Sample, model: Model, names: list[str], coef: Floats, n: int, random_state: Any) -> Bootstrap:
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 2:
        raise ParameterError(f"n is the number of resamples, and must be an integer of 2 or more; got {n!r:.80}.")
    if int(n) * len(names) > MOST_ESTIMATES:
        raise ValueError(f"{n:,} resamples are too many: the limit is {MOST_ESTIMATES:,} resamples x coefficients.")
    resampler, entropy = _Resampler(sample, model), int(np.random.default_rng(random_state).integers(2**63))
    work = sample.design.n_rows * (model.layout.size + 12) ** 2
    size = int(np.clip(BATCH_WORK // work, 1, LARGEST_BATCH)) if resampler.known else 1

    def batch(number: int) -> tuple[Floats, Counter[str]]:
        weights = resampler.weights(np.random.default_rng([entropy, number]), min(size, n - number * size))
        return resampler.fit(weights)

    estimates, counts = zip(*_threads.run(batch, -(-n // size)), strict=True)
    if faults := sum(counts, Counter[str]()):
        message = f"Of {n:,} resamples, these are left out, which biases the errors and intervals: {_listed(faults)}."
        warn(message, SeparationWarning if SEPARATED in faults else ConvergenceWarning)
    return Bootstrap(names, coef.copy(), model.padded(np.vstack(estimates).T).T, faults, resampler.unit)


class _Resampler:
    """Each row belongs to a unit, and a resample draws as many units as there are, counting their frequencies."""

    units: Indices

    def __init__(self, sample: Sample, model: Model) -> None:
        self.sample, self.model, self.known = sample, model, None
        self.design = design = sample.in_memory("bootstrap").with_columns(model.kept)
        weights = rows.weights_of(design)
        self.factors = (weights > 0) * (1.0 if sample.trials is None else sample.trials)
        if (clusters := sample.request.covariance.clusters) is not None:
            self.unit, self.units, self.factors = "groups", clusters, weights
            frequencies = (np.bincount(clusters, weights) > 0).astype(float)
        elif isinstance(family := sample.request.family, Matched):
            self.unit, self.units, frequencies = "strata", family.strata.numbers, family.strata.weights(design)
        else:
            self.unit, self.units, frequencies = "rows", np.arange(design.n_rows), rows.copies_of(design, sample.trials)
        self.frequencies, self.n_draws = frequencies, round(frequencies.sum())
        if not 2 <= self.n_draws < 2**62:
            raise ValueError(f"bootstrap draws as many {self.unit} as the weights add up to: {frequencies.sum():g}.")
        fitted, layout, *_ = sample.problem
        is_binary = isinstance(fitted, LocalDesign) and fitted.n_margins == 1
        if is_binary and design.n_rows * layout.size <= min(
            refits.MOST_VALUES, 10 * (design.n_entries + design.n_rows)
        ):
            assert isinstance(fitted, LocalDesign)
            self.known = KnownFit.of(fitted, layout, model.parameters)

    def weights(self, random: np.random.Generator, size: int) -> Floats:
        """Resamples x rows."""
        if (self.frequencies == 1).all():  # several times quicker
            draws = random.integers(self.n_draws, size=(size, self.n_draws)) + self.n_draws * np.arange(size)[:, None]
            counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        else:
            counts = random.multinomial(self.n_draws, self.frequencies / self.frequencies.sum(), size)
        return counts.take(self.units, axis=1) * self.factors

    def fit(self, weights: Floats) -> tuple[Floats, Counter[str]]:
        model, faults = self.model, Counter[str]()
        estimates = np.full((len(weights), model.layout.size), np.nan)
        if known := self.known:
            kernel = _native.Refit(*known.arrays, self.sample.request.is_penalised)
            changes = kernel.reweighted(weights.take(known.rows, axis=1) * (known.weights > 0))
            parameters = model.parameters + _native.product(changes, known.root.T)
            estimates = model.layout.unshifted(parameters.T, model.shift).T
        for at in np.flatnonzero(np.isnan(estimates[:, 0])):
            if isinstance(found := self._fit_in_general(self.design.with_weights(weights[at])), str):
                faults[found] += 1
            else:
                estimates[at] = found
        return estimates, faults

    def _fit_in_general(self, design: LocalDesign) -> Floats | str:
        family, is_penalised = self.sample.request.family, self.sample.request.is_penalised
        if isinstance(family, Matched) and not family.strata.are_mixed(design).any():
            return ALIASED
        if not design.class_totals.all() and not is_penalised:
            return SEPARATED
        problem = family.problem(design)
        if len(problem.kept) < design.n_columns:
            return ALIASED
        estimate = (firth if is_penalised else likelihood).maximise(problem.design, problem.layout)
        if estimate.status is Status.CONVERGED:
            return problem.layout.unshifted(estimate.parameters, problem.shift)
        return FAILED if estimate.ray is None else SEPARATED
