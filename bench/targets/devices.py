"""Float32 tensors on a GPU, against scikit-learn's array API fit and cuML. The answers are judged in float64."""

import math
import os
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any
from unittest import mock

from ..errors import Failed, Skipped
from ..heat import SKIPPED, Entry, Heat
from ..problem import GAP, relative_gap
from ..processes import collect, stream
from ..timing import Run, tighten, tolerances_from
from ..workloads import ROWS_VARIABLE
from .figure import Figure, cap, from_heat

DEVICE_VARIABLE = "FASTLOGIT_BENCH_DEVICE"  # "cpu" tries the target out, with the tensors kept off the compiled path
SHAPES = {"embeddings": (1_000_000, 1024, 1000), "tall": (10_000_000, 128, 2)}  # rows, columns and classes
PEERS = {"sklearn-lbfgs": "torch", "sklearn-newton-cg": "torch", "cuml": "cuml-cu12"}  # and the package that each needs
TARGET = 5
BLOCK_ROWS = 20_000


def _device() -> str:
    return os.environ.get(DEVICE_VARIABLE, "cuda")


def _shape(name: str) -> tuple[int, int, int]:
    """A trial has fewer classes too, and as many rows in each."""
    n_rows, n_columns, n_classes = SHAPES[name]
    kept = min(n_rows, int(os.environ.get(ROWS_VARIABLE, n_rows)))
    return kept, n_columns, max(min(n_classes, 3), n_classes * kept // n_rows)


class TensorProblem:
    """Overlapping Gaussian classes, whose columns are correlated and off centre, under a ridge with C = 1."""

    def __init__(self, n_rows: int, n_columns: int, n_classes: int) -> None:
        import torch

        self.torch, self.n_classes = torch, n_classes
        where = {"device": _device(), "generator": torch.Generator(_device()).manual_seed(0)}
        spectrum = torch.arange(1, n_columns + 1, device=_device())[:, None] ** -0.5
        mixing = spectrum * torch.randn(n_columns, n_columns, **where) * (3 / math.sqrt(n_columns))
        centres = torch.randn(n_classes, n_columns, **where) * math.sqrt(2 * math.log(n_classes) / n_columns)
        self.y = torch.randint(n_classes, (n_rows,), **where)
        self.X, mean = torch.randn(n_rows, n_columns, **where), 0.1 * torch.randn(n_columns, **where)
        for X, y in self._blocks():
            X[:] = (X + centres[y]) @ mixing + mean

    def _blocks(self) -> Iterator[Any]:
        return zip(self.X.split(BLOCK_ROWS), self.y.split(BLOCK_ROWS), strict=True)

    def _on_device(self, values: Any) -> Any:
        return self.torch.as_tensor(values, device=_device()).double()

    def _log_probabilities(self, model: Any) -> Iterator[Any]:
        """Each block's X, y and log probabilities."""
        coef, intercept = self._on_device(model.coef_), self._on_device(model.intercept_)
        for X, y in self._blocks():
            margins = X.double() @ coef.T + intercept
            yield X, y, self.torch.nn.functional.pad(margins, (int(self.n_classes == 2), 0)).log_softmax(1)

    def objective(self, model: Any) -> float:
        loss = -sum(logs.gather(1, y[:, None]).sum() for _, y, logs in self._log_probabilities(model))
        return float(loss + self._on_device(model.coef_).square().sum() / 2)

    def lower_bound(self, model: Any) -> float:
        """As `Problem.lower_bound`."""
        wanted = self.y.bincount().double() / len(self.y)
        got = sum(logs.exp().sum(0) for _, _, logs in self._log_probabilities(model)) / len(self.y)
        keep, entropy, slope = min(1.0, float((wanted / got).min())), 0, 0
        for X, y, logs in self._log_probabilities(model):
            p = keep * logs.exp() + (wanted - keep * got).clamp(min=0)
            entropy += self.torch.special.entr(p).sum()
            slope += X.double().T @ (p - self.torch.nn.functional.one_hot(y, self.n_classes))
        return float(entropy - slope[:, int(self.n_classes == 2) :].square().sum() / 2)

    def fit(self, contender: str, tol: float | None) -> Any:
        model = _fit(contender, self.X, self.y, tol)
        getattr(self.torch, self.X.device.type).synchronize()
        return model


def _fit(contender: str, X: Any, y: Any, tol: float | None) -> Any:
    if contender == "fastlogit":
        import fastlogit

        off_host = mock.patch("fastlogit._device.arrays.HOST_KINDS", ())
        with off_host if _device() == "cpu" else nullcontext():
            return fastlogit.LogisticRegression(**{"tol": tol} if tol else {}).fit(X, y)
    if contender == "cuml":
        from cuml.linear_model import LogisticRegression

        return LogisticRegression(tol=tol, max_iter=100_000, output_type="cupy").fit(X, y.float())
    import sklearn.linear_model

    with sklearn.config_context(array_api_dispatch=True):
        solver = contender.removeprefix("sklearn-")
        model = sklearn.linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=100_000)
        if not model.__sklearn_tags__().array_api_support:
            raise Skipped(f"scikit-learn {sklearn.__version__} has no {solver} for tensors")
        return model.fit(X, y)


def find_optimum(shape: list[int]) -> Iterator[list[Any]]:
    """The device's name, a lower bound on the objective, and how far from it a tight fit is."""
    import torch

    if _device().startswith("cuda") and not torch.cuda.is_available():
        return
    problem = TensorProblem(*shape)
    bound = problem.lower_bound(model := problem.fit("fastlogit", 1e-7))
    name = torch.cuda.get_device_name(_device()) if _device().startswith("cuda") else _device()
    yield [name, bound, relative_gap(problem.objective(model), bound)]


def time_fits(contender: str, shape: list[int], optimum: float) -> Iterator[Run]:
    TensorProblem(500, 16, min(shape[2], 3)).fit(contender, 1e-2)  # loads the libraries and their kernels
    problem = TensorProblem(*shape)

    def gap_of(model: Any) -> float:
        if (gap := relative_gap(problem.objective(model), optimum)) < -1e-9:
            raise Failed("this interpreter's PyTorch draws other data")
        return gap

    tolerances = tolerances_from(None if contender == "fastlogit" else 1e-4)
    yield from tighten(lambda tol: problem.fit(contender, tol), gap_of, tolerances)


def _entry(contender: str, package: str, *args: Any) -> Entry:
    try:
        return Entry(contender, *stream(time_fits, contender, *args, package=package, cap=cap(), SCIPY_ARRAY_API="1"))
    except Skipped as reason:
        return Entry(contender, error=f"{SKIPPED}: {reason}")


def race(name: str) -> Iterator[Figure]:
    shape = _shape(name)
    if not (found := collect(find_optimum, shape, package="torch", cap=10 * cap())):
        raise Skipped(f"PyTorch sees no GPU; {DEVICE_VARIABLE}=cpu with --max-rows tries the target out")
    [(device, optimum, gap)] = found
    if not gap < 0.1 * GAP:
        raise Failed(f"the optimum is known only to {gap:.1e}")
    ours, *peers = (_entry(*each, shape, optimum) for each in ({"fastlogit": "torch"} | PEERS).items())
    problem = "{:,} × {:,} float32, {:,} classes".format(*shape)
    yield from_heat(Heat(f"tensors on {device}, {problem}", problem, TARGET, ours, peers))
