"""Adds each of many columns in turn to a model of two classes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from tqdm import tqdm

from fastlogit import _native, _threads
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import ColumnError, ParameterError
from fastlogit._inference import aliasing, firth, likelihood, refits, rows
from fastlogit._inference.candidates import Candidates
from fastlogit._inference.delta import log_p_values, p_values
from fastlogit._inference.families import Nominal
from fastlogit._inference.fitting import Fit
from fastlogit._inference.information import inverse_information
from fastlogit._inference.profile import Profile
from fastlogit._inference.refits import KnownFit
from fastlogit._inference.report import Report
from fastlogit._inference.sample import Sample
from fastlogit._losses.links import LOGIT
from fastlogit._problem import Status
from fastlogit._types import Floats, Indices, Mask

Finding = _native.Finding

TESTS = {"wald": "Wald tests", "score": "score tests", "firth": "Firth's penalised likelihood-ratio tests"}
ONE_GROUP = len(Finding)
REASONS: dict[int, str] = {
    Finding.ESTIMATED: "",
    Finding.UNDECIDED: "not converged",
    Finding.CONSTANT: "constant",
    Finding.ALIASED: "aliased",
    Finding.SEPARATING: "separating",
    ONE_GROUP: "decided by one group",
}
BLOCK_WORK = 400_000_000  # rows x padded coefficients² x columns: some 20 ms
BLOCK_VALUES = 1 << 21
LEAST_BLOCKS = 32  # so that the threads end together
QUIET_SECONDS = 2


def scan(sample: Sample, given: Any, test: str | None, verbose: bool | None) -> Report:
    test = ("firth" if sample.request.is_penalised else "wald") if test is None else test
    if not isinstance(test, str) or test not in TESTS:
        raise ParameterError(f"test must be one of {tuple(TESTS)}; got {test!r:.80}.")
    candidates = Candidates(given)
    scanner, names = _Scanner(sample, sample.rows_among("candidates", given, candidates.n_rows), test), candidates.names
    estimates, findings = np.full((len(names), 3), np.nan), np.empty(len(names), np.int8)
    counts = np.tile(scanner.counts(np.ones((len(scanner.rows), 1), bool)), (len(names), 1))
    work = candidates.n_rows * (sample.problem.layout.size + 12) ** 2
    most = min(BLOCK_WORK // work, BLOCK_VALUES // candidates.n_rows, max(len(names) // LEAST_BLOCKS, 32))
    width = most // 8 * 8 or max(most, 1)  # the kernel reads eight at once
    hidden, delay = verbose is not None and not verbose, 0 if verbose else QUIET_SECONDS

    with tqdm(desc="fastlogit", total=len(names), unit=" columns", disable=hidden, delay=delay) as bar:

        def scan_block(number: int) -> None:
            own = slice(number * width, min((number + 1) * width, len(names)))
            scanner.run(candidates.block(own.start, own.stop), names[own], estimates[own], findings[own], counts[own])
            with bar.get_lock():
                bar.update(own.stop - own.start)

        _threads.run(scan_block, -(-len(names) // width))

    (coef, errors, ratios), (n_obs, n_clusters), covariance = estimates.T.copy(), counts.T, sample.request.covariance
    errors *= np.sqrt(covariance.factors(sample.problem.layout.size + 1, n_obs, n_clusters))
    z = np.sqrt(ratios) if test == "firth" else coef / errors
    df = np.inf if covariance.clusters is None else n_clusters - 1
    columns = {"coef": coef, "std_err": errors, "z": coef / errors, "p_value": p_values(z, df)}
    reasons = np.array([REASONS.get(code, "") for code in range(ONE_GROUP + 1)])[findings]
    columns |= {"log_p_value": log_p_values(z, df), "n_obs": n_obs, "reason": reasons}
    title = [f"Each of {len(names):,} columns added to the model: {TESTS[test]}; {covariance.description}"]
    lacking = [f"{count:,} {REASONS[code]}" for code, count in enumerate(np.bincount(findings)) if code and count]
    return Report(names, columns, title, [f"Not estimated: {', '.join(lacking)}"] if lacking else [])


class _Scanner:
    def __init__(self, sample: Sample, places: Indices, test: str) -> None:
        sample.in_memory("scan")
        design, layout, *_ = sample.problem
        if not isinstance(sample.request.family, Nominal) or design.n_margins > 1:
            raise ValueError("scan needs a model of two classes, without ordinal or strata.")
        if design.n_rows * layout.size > refits.MOST_VALUES:
            raise ValueError(
                f"The model is too large to scan: the limit is {refits.MOST_VALUES:,} rows x coefficients."
            )
        assert isinstance(design, LocalDesign)
        self.sample, self.design, self.rows = sample, design, places
        self.test, self.covariance = test, sample.request.covariance
        if test == "firth" and self.covariance.is_robust:
            raise ValueError("test='firth' has no robust form, and the fit asked for one. Use 'wald' or 'score'.")
        if test == "firth" and design.loss.link is not LOGIT:
            raise ValueError(f"test='firth' is not available with link={design.loss.link.name!r}.")
        self.covariance.factor(layout.size + 1)
        estimate = (firth if test == "firth" else likelihood).maximise(design, layout)
        if estimate.status is not Status.CONVERGED:
            raise ValueError("scan needs a model that has an estimate. If it is separated, use test='firth'.")
        known = KnownFit.of(design, layout, estimate.parameters)
        self.used, self.copies = self.rows[known.rows], self.covariance.copies(design)
        self.arguments: tuple[Any, ...] = (*known.arrays, test == "firth", self.used, test != "score")
        self.arguments += layout.fit_intercept, aliasing.ALIASED
        clusters, order = self.covariance.clusters, np.arange(design.n_rows)
        if self.covariance.is_robust:
            units = order if clusters is None else clusters
            self.arguments += units[known.rows], self.covariance.factors_by_row(design)[known.rows]
        self.members = None if clusters is None else sp.csr_array((self.copies, (clusters, order)))

    def counts(self, present: Mask) -> Floats:
        """For each column, the observations and the clusters that have a value."""
        n_clusters = np.zeros(present.shape[1]) if self.members is None else (self.members @ present > 0).sum(axis=0)
        return np.column_stack([np.einsum("i,ij->j", self.copies, present), n_clusters])

    def run(self, block: np.ndarray, names: list[str], estimates: Floats, findings: np.ndarray, counts: Floats) -> None:
        if self.design.loss.link is LOGIT:
            _native.Scan(*self.arguments).run(block, estimates, findings)
        else:
            findings[:] = Finding.NOT_FINITE  # which sends each column through the check, and then to the general fit
        if block.dtype.kind == "f" and (is_missing := np.isnan(block)).any():
            counts[:] = self.counts(~is_missing[self.rows])
        for at in np.flatnonzero(findings == Finding.NOT_FINITE):
            if (is_infinite := np.isinf(block[self.used, at])).any():
                raise ValueError(
                    f"candidates has infinity in row {self.used[is_infinite.argmax()]}, column {names[at]!r:.80}."
                )
        is_open = np.isin(findings, [Finding.UNDECIDED, Finding.NOT_FINITE])
        if self.covariance.clusters is not None:
            is_open |= (findings == Finding.ESTIMATED) & self._may_be_blind(block, counts[:, 1])
        for at in np.flatnonzero(is_open):
            estimates[at], findings[at] = np.nan, Finding.UNDECIDED
            with suppress(ColumnError):  # too large or too small to square
                findings[at] = self._fit_in_general(block[self.rows, at].astype(np.float64), estimates[at])

    def _may_be_blind(self, block: np.ndarray, n_clusters: Floats) -> Mask:
        """Which columns one cluster may decide: it alone differs, or there are few and they have one value each."""
        assert self.members is not None
        members = self.members[self.members.sum(axis=1) > 0]
        values = block[self.rows[members.indices[members.data > 0]]]
        starts = np.append(0, np.cumsum((members > 0).sum(axis=1))[:-1])
        lows, highs = (each.reduceat(values, starts).astype(float) for each in (np.fmin, np.fmax))
        usual = np.sort(lows, axis=0)[np.minimum(1, n_clusters.astype(np.intp) - 1), np.arange(lows.shape[1])]
        n_unusual = ((lows < usual) | (highs > usual)).sum(axis=0)
        is_few = n_clusters <= self.sample.problem.layout.size + 1
        return (n_unusual <= 1) | (is_few & ((lows < highs).sum(axis=0) <= 1))

    def _fit_in_general(self, column: Floats, out: Floats) -> int:
        present = self.design.with_weights(weights := rows.weights_of(self.design) * np.isfinite(column))
        if not weights.any() or (np.ptp(column[weights > 0]) == 0 and self.sample.problem.layout.fit_intercept):
            return Finding.CONSTANT
        if not present.class_totals.all():
            return Finding.SEPARATING
        array, added = present.storage.to_array(), np.where(weights > 0, column, column[weights.argmax()])[:, None]
        family, covariance = self.sample.request.family, self.covariance
        design, layout, columns = problem = family.problem(rows.with_arrays(present, [array, added]))
        if array.shape[1] not in columns.kept:
            return Finding.ALIASED
        covariance = replace(covariance, kind="HC0") if covariance.is_robust else covariance  # the factor comes later
        if self.test != "score":
            fit = Fit.of(problem, covariance, self.test == "firth")
            coef, uncertainty, estimate = fit.estimate.parameters[-1], fit.uncertainty, fit.estimate
        else:
            smaller = design.columns(np.arange(layout.n_columns - 1)), replace(layout, n_columns=layout.n_columns - 1)
            estimate = likelihood.maximise(*smaller)
            point = design.evaluate(layout.to_coef(parameters := np.append(estimate.parameters, 0)))
            estimate = replace(
                estimate, parameters=parameters, inverse=inverse_information(design, layout, point), ray=None
            )
            coef = -estimate.inverse.root[-1] @ (layout.pick(point.gradient) @ estimate.inverse.root)
            uncertainty = covariance.uncertainty(design, layout, estimate)
        if uncertainty[-1].are_lost() or estimate.status is Status.SEPARATED:
            return Finding.SEPARATING
        if estimate.status not in (Status.CONVERGED, Status.QUASI_SEPARATED):
            return Finding.UNDECIDED
        if uncertainty[-1].are_blind():
            return ONE_GROUP
        out[:2] = coef, uncertainty[-1].errors()
        if self.test == "firth":
            out[2] = Profile(firth.Penalised(design, layout), estimate.parameters).statistic(np.eye(layout.size)[-1:])
        return Finding.ESTIMATED
