"""Adds each of many columns in turn to a model of two classes."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import chdtrc
from tqdm import tqdm

from fastlogit import _native, _threads
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import ColumnError, ParameterError
from fastlogit._inference import aliasing, firth, likelihood, refits
from fastlogit._inference.candidates import Candidates
from fastlogit._inference.families import Nominal
from fastlogit._inference.profile import Profile
from fastlogit._inference.refits import KnownFit
from fastlogit._inference.report import Report
from fastlogit._inference.sample import Sample
from fastlogit._inputs.matrix import as_storage
from fastlogit._solvers.progress import Status
from fastlogit._types import Floats, Indices

Finding = _native.Finding

TESTS = {"wald": "Wald tests", "score": "score tests", "firth": "Firth's penalised likelihood-ratio tests"}
REASONS = {
    Finding.ESTIMATED: "",
    Finding.UNDECIDED: "not converged",
    Finding.CONSTANT: "constant",
    Finding.ALIASED: "aliased",
    Finding.SEPARATING: "separating",
}
BLOCK_WORK = 400_000_000  # rows x padded coefficients² x columns: some 20 ms
BLOCK_VALUES = 1 << 21
LEAST_BLOCKS = 32  # so that the threads end together
QUIET_SECONDS = 2


def scan(sample: Sample, given: Any, test: str, verbose: bool | None) -> Report:
    if not isinstance(test, str) or test not in TESTS:
        raise ParameterError(f"test must be one of {tuple(TESTS)}; got {test!r:.80}.")
    candidates = Candidates(given)
    scanner, names = _Scanner(sample, candidates, test), candidates.names
    estimates, findings = np.full((len(names), 3), np.nan), np.empty(len(names), np.int8)
    work = candidates.n_rows * (sample.problem.layout.size + 12) ** 2
    most = min(BLOCK_WORK // work, BLOCK_VALUES // candidates.n_rows, max(len(names) // LEAST_BLOCKS, 32))
    width = most // 8 * 8 or max(most, 1)  # the kernel reads eight at once
    hidden, delay = verbose is not None and not verbose, 0 if verbose else QUIET_SECONDS

    with tqdm(desc="fastlogit", total=len(names), unit=" columns", disable=hidden, delay=delay) as bar:

        def scan_block(number: int) -> None:
            start, stop = number * width, min((number + 1) * width, len(names))
            scanner.run(candidates.block(start, stop), names[start:stop], estimates[start:stop], findings[start:stop])
            with bar.get_lock():
                bar.update(stop - start)

        _threads.run(scan_block, -(-len(names) // width))

    coef, errors, ratios = estimates.T.copy()
    if test != "firth":
        errors *= np.sqrt(sample.request.covariance.factor(sample.problem.layout.size + 1))
    p_value = chdtrc(1, ratios if test == "firth" else (coef / errors) ** 2)
    reasons = np.array([REASONS.get(Finding(code), "") for code in range(len(Finding))])[findings]
    columns = {"coef": coef, "std_err": errors, "z": coef / errors, "p_value": p_value, "reason": reasons}
    title = [
        f"Each of {len(names):,} columns added to the model: {TESTS[test]}; {sample.request.covariance.description}"
    ]
    counts = [
        f"{count:,} {REASONS[Finding(code)]}" for code, count in enumerate(np.bincount(findings)) if code and count
    ]
    return Report(names, columns, title, [f"Not estimated: {', '.join(counts)}"] if counts else [])


def _candidate_rows(sample: Sample, n_rows: int) -> Indices:
    """Where the fit's rows are among the candidates', which may be those given or those left."""
    n_given = sample.design.n_rows if sample.request.complete is None else len(sample.request.complete)
    if n_rows not in (n_given, sample.design.n_rows):
        raise ValueError(f"The fit was given {n_given:,} rows, but candidates has {n_rows:,}.")
    return sample.positions if n_rows == n_given else np.arange(n_rows)


class _Scanner:
    def __init__(self, sample: Sample, candidates: Candidates, test: str) -> None:
        sample.in_memory("scan")
        design, layout, *_ = sample.problem
        if not isinstance(sample.request.family, Nominal) or design.n_margins > 1:
            raise ValueError("scan needs a model of two classes, without ordinal or strata.")
        if design.n_rows * layout.size > refits.MOST_VALUES:
            raise ValueError(
                f"The model is too large to scan: the limit is {refits.MOST_VALUES:,} rows x coefficients."
            )
        assert isinstance(design, LocalDesign)
        self.sample, self.design, self.rows = sample, design, _candidate_rows(sample, candidates.n_rows)
        self.is_penalised, covariance = test == "firth", sample.request.covariance
        if self.is_penalised and covariance.is_robust:
            raise ValueError("test='firth' has no robust form, and the fit asked for one. Use 'wald' or 'score'.")
        self.method = firth if self.is_penalised else likelihood
        estimate = self.method.maximise(design, layout)
        if estimate.status is not Status.CONVERGED:
            raise ValueError("scan needs a model that has an estimate. If it is separated, use test='firth'.")
        known = KnownFit.of(design, layout, estimate.parameters)
        self.used = self.rows[known.rows]
        self.arguments: tuple[Any, ...] = (*known.arrays, self.is_penalised, self.used, test != "score")
        self.arguments += layout.fit_intercept, aliasing.ALIASED
        if covariance.is_robust:
            self.arguments += tuple(values[known.rows] for values in covariance.by_row(design))

    def run(self, block: np.ndarray, names: list[str], estimates: Floats, findings: np.ndarray) -> None:
        _native.Scan(*self.arguments).run(block, estimates, findings)
        for at in np.flatnonzero(findings == Finding.NOT_FINITE)[:1]:
            row = self.used[(~np.isfinite(block[self.used, at])).argmax()]
            kind = "a missing value" if np.isnan(block[row, at]) else "infinity"
            raise ValueError(f"candidates has {kind} in row {row}, column {names[at]!r:.80}.")
        for at in np.flatnonzero(findings == Finding.UNDECIDED):
            try:
                findings[at] = self._fit_in_general(
                    np.nan_to_num(block[self.rows, at], posinf=0, neginf=0), estimates[at]
                )
            except ColumnError:  # too large or too small to square
                continue

    def _fit_in_general(self, column: np.ndarray, out: Floats) -> int:
        array, added = self.design.storage.to_array(), column[:, None].astype(np.float64)
        wider = sp.hstack([array, sp.csr_array(added)]) if sp.issparse(array) else np.hstack([array, added])
        design, layout, kept, _ = self.sample.request.family.problem(self.design.with_storage(as_storage(wider)))
        if len(kept) < wider.shape[1]:
            return Finding.ALIASED
        estimate, covariance = self.method.maximise(design, layout), self.sample.request.covariance
        if estimate.status is not Status.CONVERGED:
            return Finding.UNDECIDED if estimate.ray is None else Finding.SEPARATING
        out[:2] = estimate.parameters[-1], np.linalg.norm(covariance.unadjusted_root(design, layout, estimate)[-1])
        if self.is_penalised:
            out[2] = Profile(firth.Penalised(design, layout), estimate.parameters).statistic(np.eye(layout.size)[-1:])
        return Finding.ESTIMATED
