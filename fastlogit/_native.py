"""The kernels built for the best instruction set that this machine runs. `_native.pyi` lists them."""

import importlib
import os

try:
    from _fastlogit_kernels.baseline import cpu_level
except ModuleNotFoundError as error:
    raise ImportError("fastlogit's kernels are not built. Run `pip install .` in the project's folder.") from error

SUPPORTED = ("baseline", "avx2", "avx512")[: cpu_level() + 1]
ISA = os.environ.get("FASTLOGIT_ISA") or SUPPORTED[-1]
if ISA not in SUPPORTED:
    raise ImportError(f"FASTLOGIT_ISA is {ISA!r}, but this machine runs only {', '.join(SUPPORTED)}.")

_build = importlib.import_module(f"_fastlogit_kernels.{ISA}")
globals().update({name: value for name, value in vars(_build).items() if not name.startswith("_")})
