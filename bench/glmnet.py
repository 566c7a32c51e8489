"""R's glmnet, in a process that already holds the data, so that starting R does not count towards its time."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from .errors import Failed, Skipped
from .problem import Problem


@cache
def check_installed() -> None:
    command = ["Rscript", "-e", "library(glmnet)"]
    if not shutil.which("Rscript") or subprocess.run(command, capture_output=True).returncode:
        raise Skipped("apt install r-cran-glmnet")


class _Server:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.folder, X = problem, tempfile.TemporaryDirectory(), problem.X
        arrays = {"y": problem.y}
        if sp.issparse(X):
            X = X.tocsc()
            arrays |= {"data": X.data, "indices": X.indices, "indptr": X.indptr}
        else:
            arrays["data"] = X.T
        for name, values in arrays.items():
            values.astype(np.float64).tofile(Path(self.folder.name, name))
        arguments = [Path(__file__).with_suffix(".R"), self.folder.name, *X.shape, problem.l1_ratio]
        command = ["Rscript", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._wait()

    def _wait(self) -> None:
        if self.process.stdout.readline() != "ready\n":
            raise Failed("R has stopped")

    def path(self, alphas: np.ndarray, tol: float) -> tuple[sp.csr_array, np.ndarray]:
        print(tol, *alphas, file=self.process.stdin, flush=True)
        self._wait()
        coefs, intercepts = (np.fromfile(Path(self.folder.name, name)) for name in ("coefs", "intercepts"))
        places, steps, values = coefs.reshape(-1, 3).T
        where, shape = (steps.astype(int) - 1, places.astype(int) - 1), (len(alphas), self.problem.n_coefs)
        return sp.csr_array((values, where), shape), intercepts.reshape(len(alphas), -1)


server = cache(_Server)


def path(problem: Problem, alphas: np.ndarray, tol: float) -> tuple[sp.csr_array, np.ndarray]:
    """A row of coefficients and one of intercepts for each strength."""
    return server(problem).path(alphas, tol)
