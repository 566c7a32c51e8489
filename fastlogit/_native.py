"""The compiled core, with the vector kernels of the best instruction set that is installed and runs here.

`_native.pyi` lists its names.
"""

import importlib
import importlib.util
import os

try:
    from _fastlogit_kernels.linalg.blas import cpu_level
except ModuleNotFoundError as error:
    raise ImportError("fastlogit's kernels are not built. Run `pip install .` in the project's folder.") from error

_RUNNABLE = ("baseline", "avx2", "avx512")[: cpu_level() + 1]
SUPPORTED = tuple(isa for isa in _RUNNABLE if importlib.util.find_spec(f"_fastlogit_kernels.{isa}"))
ISA = os.environ.get("FASTLOGIT_ISA") or SUPPORTED[-1]
if ISA not in SUPPORTED:
    raise ImportError(f"FASTLOGIT_ISA is {ISA!r}, but the builds that run here are {', '.join(SUPPORTED)}.")

for _name in (
    *("base.pool", "linalg.cholesky", "losses.loss", "matrices.matrix", "designs.design", "designs.rows"),
    *("penalties.penalty", "penalties.elastic_net", "penalties.group_lasso", "solvers.progress", "solvers.solvers"),
    *("solvers.dual", "linalg.elimination", "encoding.encoding", ISA),
):
    _module = importlib.import_module(f"_fastlogit_kernels.{_name}")
    globals().update({name: value for name, value in vars(_module).items() if not name.startswith("_")})
