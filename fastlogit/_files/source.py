"""`read_batches`."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastlogit._errors import ParameterError
from fastlogit._files import delimited, libsvm, parquet
from fastlogit._files.chunk import Chunk, Request
from fastlogit._inputs.stream import Located, ParsedSource

_READERS = {"csv": delimited.chunks, "parquet": parquet.chunks, "libsvm": libsvm.chunks}
_FORMATS = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".libsvm", ".svm", ".svmlight"], "libsvm"),
}


def read_batches(
    paths: Any,
    target: str | None = None,
    *,
    format: str | None = None,
    columns: Any = None,
    weight: str | None = None,
    keep_negatives: float = 1.0,
    random_state: Any = None,
) -> Files:
    """Parquet, CSV or LIBSVM files as a source for `fit_batches`, read in bounded memory, and as often as need be.

    Parameters
    ----------
    paths : path, folder, glob pattern, or a list of these
        A folder's files and a pattern's matches are read in the order of their names. A `.gz` file is decompressed.
    target : str
        The column of labels. LIBSVM files need none.
    format : {"parquet", "csv", "libsvm"}, optional
        By default, the files' suffix decides.
    columns : list of str, dict or range, optional
        The columns of X; by default, all but `target` and `weight`. A dict gives each the type `str` or `float`, or
        None to leave it be. For LIBSVM, the range of the indices to keep; by default, from 1 (or 0, if it occurs) to
        the largest.
    weight : str, optional
        The column of sample weights.
    keep_negatives : float, default=1.0
        The chance of keeping a row whose label is 0, -1 or False. Those kept weigh more by its reciprocal, so that
        probabilities stay calibrated. Every pass keeps the same rows.
    random_state : int or RandomState, optional
        Seeds that choice.

    Returns
    -------
    iterable
        It yields `(X, y)`, or `(X, y, sample_weight)`. X is an Arrow table, or for LIBSVM a sparse array.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from fastlogit import LogisticRegression, read_batches
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "monday.csv").write_text("site,click\\nnews,0\\nshop,1\\nnews,0\\n")
    ...     model = LogisticRegression().fit_batches(read_batches(f"{folder}/*.csv", "click"))
    >>> model.coef_names_.tolist()
    ['site[news]', 'site[shop]']
    """
    files = [
        file for path in ([paths] if isinstance(paths, str | bytes | os.PathLike) else paths) for file in _files(path)
    ]
    if not files:
        raise ValueError("paths is empty.")
    format = _format_of(files) if format is None else format
    if format not in _READERS:
        raise ParameterError(f"format must be 'parquet', 'csv', 'libsvm' or None. Got {format!r} instead.")
    if not (isinstance(keep_negatives, int | float | np.floating) and 0 < keep_negatives <= 1):
        raise ParameterError(f"keep_negatives must be a float in the range (0, 1]. Got {keep_negatives!r} instead.")
    request = (
        _libsvm_request(target, columns, weight) if format == "libsvm" else _table_request(target, columns, weight)
    )
    seed = 0 if keep_negatives == 1 else int(check_random_state(random_state).randint(2**31))
    return Files(files, format, request, float(keep_negatives), seed)


@dataclass(frozen=True)
class Files(ParsedSource):
    paths: list[str]
    format: str
    request: Request
    keep_negatives: float
    seed: int

    def __iter__(self) -> Iterator[Located]:
        rng = np.random.default_rng(self.seed)
        for chunk in _READERS[self.format](self.paths, self.request):
            if self.keep_negatives < 1:
                chunk = _with_fewer_negatives(chunk, self.keep_negatives, rng)
            if len(chunk.y):
                batch = Located((chunk.X, chunk.y) if chunk.weights is None else (chunk.X, chunk.y, chunk.weights))
                batch.origin = chunk.origin
                yield batch


def _with_fewer_negatives(chunk: Chunk, share: float, rng: np.random.Generator) -> Chunk:
    is_negative = (chunk.y == 0) | (chunk.y == -1)
    if (is_odd := ~(is_negative | (chunk.y == 1))).any():
        row = int(is_odd.argmax())
        raise ValueError(
            f"In {chunk.origin(row)}: the label is {chunk.y.tolist()[row]!r:.80}, but keep_negatives needs 1 or True "
            "for a positive, and 0, -1 or False for a negative."
        )
    weights = np.where(is_negative, 1 / share, 1.0) * (1 if chunk.weights is None else chunk.weights.astype(float))
    return replace(chunk, weights=weights).rows(np.flatnonzero(~is_negative | (rng.random(len(weights)) < share)))


def _files(given: Any) -> list[str]:
    path = os.path.expanduser(os.fsdecode(given))
    if os.path.isdir(path):  # Spark and its kin leave _SUCCESS and hidden checksums beside the data
        found = [os.path.join(path, name) for name in os.listdir(path) if not name.startswith(("_", "."))]
    else:
        found = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
    if not (files := sorted(filter(os.path.isfile, found))):
        raise FileNotFoundError(f"No file matches {path!r}.")
    return files


def _format_of(files: list[str]) -> str:
    formats = {_FORMATS.get(Path(file.lower().removesuffix(".gz")).suffix): file for file in files}
    if None in formats:
        raise ValueError(f"The name {formats[None]!r} shows no format. Give format='parquet', 'csv' or 'libsvm'.")
    if len(formats) > 1:
        raise ValueError(f"The files must have one format, but {' and '.join(map(repr, formats.values()))} differ.")
    return str(*formats)


def _table_request(target: Any, columns: Any, weight: Any) -> Request:
    if not isinstance(target, str):
        raise ParameterError(f"target must name the column of labels. Got {target!r} instead.")
    if columns is not None:
        columns = dict(columns) if isinstance(columns, Mapping) else dict.fromkeys(np.atleast_1d(columns).tolist())
        if not all(isinstance(name, str) and kind in (str, float, None) for name, kind in columns.items()):
            raise ParameterError(
                f"columns must be names, or a dict of them to str, float or None. Got {columns!r:.80}."
            )
        columns = {name: kind for name, kind in columns.items() if name not in (target, weight)}
    return Request(target, columns, weight)


def _libsvm_request(target: Any, columns: Any, weight: Any) -> Request:
    if target is not None or weight is not None:
        raise ParameterError("A LIBSVM file has no named columns, so it takes no target or weight.")
    if not (columns is None or (isinstance(columns, range) and columns and columns.start >= 0 and columns.step == 1)):
        raise ParameterError(
            f"For LIBSVM, columns must be a range of indices, such as range(1, 101). Got {columns!r:.80}."
        )
    return Request(None, columns, None)
