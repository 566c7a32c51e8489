"""A genome-wide scan, against plink2."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import joblib
import numpy as np

from ..errors import Skipped
from ..timing import fastest
from .figure import Figure, check, speed_up

N_ROWS, N_COVARIATES, N_VARIANTS = 5000, 10, 10_000
TARGETS = {"wald": 4, "score": 20}


def _study() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X, frequencies = rng.normal(size=(N_ROWS, N_COVARIATES)), rng.integers(5, 128, N_VARIANTS, np.uint8)
    alleles = (rng.integers(256, size=(N_ROWS, N_VARIANTS), dtype=np.uint8) < frequencies for _ in range(2))
    genotypes = sum(each.astype(np.int8) for each in alleles)
    margins = X @ rng.normal(0, 0.3, N_COVARIATES) + genotypes[:, :20] @ rng.normal(0, 0.2, 20) - 0.5
    return X, rng.logistic(size=N_ROWS) < margins, genotypes


def _write_for_plink(folder: Path, X: np.ndarray, y: np.ndarray, genotypes: np.ndarray) -> None:
    codes = np.array([3, 2, 0], np.uint8)[genotypes.T].reshape(N_VARIANTS, -1, 4)  # for 0, 1 and 2 of the first allele
    packed = (codes << np.arange(0, 8, 2, dtype=np.uint8)).sum(axis=2, dtype=np.uint8)
    (folder / "study.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    (folder / "study.bim").write_text("".join(f"1 v{at} 0 {at + 1} A C\n" for at in range(N_VARIANTS)))
    (folder / "study.fam").write_text("".join(f"r{at} r{at} 0 0 0 {1 + case}\n" for at, case in enumerate(y)))
    lines = (f"r{at} r{at} {' '.join(map(repr, row))}\n" for at, row in enumerate(X.tolist()))
    (folder / "covariates").write_text("".join(lines))


def _plink(folder: str, *options: str) -> None:
    model = ["--glm", "hide-covar", "no-firth", "omit-ref", "cols=tz", "--covar", "covariates"]
    command = ["plink2", "--bfile", "study", *model, "--threads", str(joblib.cpu_count()), *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def against_plink() -> Iterator[Figure]:
    """plink2's time is that of all variants less that of one, which leaves out its start."""
    from fastlogit import infer

    if not shutil.which("plink2"):
        raise Skipped("install plink2")
    X, y, genotypes = _study()
    with tempfile.TemporaryDirectory() as folder:
        _write_for_plink(Path(folder), X, y, genotypes)
        start = fastest(partial(_plink, folder, "--snp", "v0"))[0]
        theirs = fastest(partial(_plink, folder), budget=10)[0] - start
        table = np.genfromtxt(Path(folder, "plink2.PHENO1.glm.logistic"), names=True, usecols=["Z_STAT"])
    for test, target in TARGETS.items():
        ours, found = fastest(lambda test=test: infer(X, y).scan(genotypes, test, verbose=False), budget=3)
        # plink2 works in float32, and the score statistic only approaches Wald's.
        check(f"{test} statistics", found.z, table["Z_STAT"], 1e-3 if test == "wald" else 0.05)
        work = f"a scan's {test} test of one column, {N_ROWS:,} rows and {N_COVARIATES} covariates"
        yield speed_up(work, ours / N_VARIANTS, "plink2 --glm", theirs / N_VARIANTS, target)
