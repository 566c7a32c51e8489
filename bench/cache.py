"""Built data and reference optima, kept between runs. Delete the folder after changing a recipe."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

CACHE_VARIABLE = "FASTLOGIT_BENCH_CACHE"


def _cached(name: str, write: Callable[[Path], object]) -> Path:
    path = Path(os.environ.get(CACHE_VARIABLE, "~/.cache/fastlogit-bench")).expanduser() / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{os.getpid()}-{name}")
        write(draft)
        draft.replace(path)
    return path


def cached_json(name: str, compute: Callable[[], Any]) -> Any:
    return json.loads(_cached(f"{name}.json", lambda path: path.write_text(json.dumps(compute()))).read_text())


def cached_data(name: str, build: Callable[[], tuple[Any, Any]]) -> tuple[Any, np.ndarray]:
    """`build()`'s X and integer labels, as plain arrays that the older NumPy of a peer's environment can read."""

    def write(path: Path) -> None:
        X, y = build()
        arrays = [X.data, X.indices, X.indptr, X.shape] if sp.issparse(X) else [X]
        np.savez(path, np.asarray(y, np.int64), *arrays)

    with np.load(_cached(f"{name}.npz", write)) as stored:
        y, *arrays = stored.values()
    return (arrays[0] if len(arrays) == 1 else sp.csr_matrix(tuple(arrays[:3]), shape=tuple(arrays[3]))), y
