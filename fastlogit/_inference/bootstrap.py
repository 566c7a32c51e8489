"""The bootstrap's errors and intervals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlogit._inference.delta import tails
from fastlogit._inference.model import Model
from fastlogit._inference.report import Report
from fastlogit._inference.resampling import ALIASED, FAILED, SEPARATED, Resampler, listed_faults, warn_of_faults
from fastlogit._inference.sample import Sample
from fastlogit._types import Floats

MOST_ESTIMATES = 1 << 28  # resamples x coefficients: 2 GB
_HUGE = 1e300  # stands for infinity, which quantiles cannot interpolate


class Bootstrap(Report):
    """Estimates from resamples. It prints as a table of `coef`, `std_err`, `lower` and `upper`.

    Attributes
    ----------
    samples : ndarray of shape (n, len(names))
        Each resample's coefficients: infinite where it is separated, and NaN where it leaves one undetermined.
    n_separated, n_aliased, n_failed : int
        How many are separated, left a column aliased, or did not converge.
    """

    def __init__(self, names: Sequence[str], coef: Floats, samples: Floats, faults: Counter[str], unit: str) -> None:
        self.samples = samples
        self.n_separated, self.n_aliased, self.n_failed = faults[SEPARATED], faults[ALIASED], faults[FAILED]
        lower, upper = self.conf_int().T
        errors = np.where(np.isinf(samples).any(axis=0), np.inf, samples.std(axis=0, ddof=1))
        title = [f"{len(samples):,} resamples of the {unit}, with 95% percentile intervals"]
        notes = [f"Among them: {listed_faults(faults)}"] if faults else []
        super().__init__(names, {"coef": coef, "std_err": errors, "lower": lower, "upper": upper}, title, notes)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Percentile intervals, of shape (len(names), 2). An undetermined estimate counts as beyond both limits."""
        sides = zip(tails(level), (-_HUGE, _HUGE), strict=True)
        filled = [
            np.quantile(np.nan_to_num(self.samples, True, end, _HUGE, -_HUGE), tail, axis=0) for tail, end in sides
        ]
        limits = np.where(np.abs(filled) > np.sqrt(_HUGE), np.copysign(np.inf, filled), filled)
        return np.where(np.isnan(self.samples).all(axis=0), np.nan, limits).T


def bootstrap(sample: Sample, model: Model, names: list[str], coef: Floats, n: int, random_state: Any) -> Bootstrap:
    resampler = Resampler(sample, model, "bootstrap", n)
    if int(n) * len(names) > MOST_ESTIMATES:
        raise ValueError(f"{n:,} resamples are too many: the limit is {MOST_ESTIMATES:,} resamples x coefficients.")
    estimates, faults = resampler.map(lambda weights, refitted: refitted.shown, random_state)
    warn_of_faults(faults, n, "They stay in, so some errors and limits may not be finite.")
    return Bootstrap(names, coef.copy(), model.padded(estimates.T).T, faults, resampler.unit)
