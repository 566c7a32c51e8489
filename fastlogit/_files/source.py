"""`read_batches`."""

from __future__ import annotations

import glob
import importlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastlogit._errors import ParameterError
from fastlogit._files.chunk import Chunk, Request, compression_of
from fastlogit._inputs.stream import Located, ParsedSource

_READERS = {"csv": "delimited", "parquet": "parquet", "libsvm": "libsvm"}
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
    names: Any = None,
    na_values: Any = None,
    keep_negatives: float = 1.0,
    random_state: Any = None,
) -> Files:
    """Parquet, CSV or LIBSVM files as a source for `fit_batches`, read in bounded memory, and as often as need be.

    Parameters
    ----------
    paths : path, folder, glob pattern, or a list of these
        Files are read in the order of their names, those in subfolders too; a subfolder `shop=east` makes a column.
        A `.gz`, `.bz2` or `.xz` file is decompressed.
    target : str
        The column of labels. LIBSVM files need none.
    format : {"parquet", "csv", "libsvm"}, optional
        By default, the files' suffix decides.
    columns : list of str, dict or range, optional
        The columns of X; by default, all but `target` and `weight`. A dict gives each the type `str` or `float`, or
        None to leave it be. For LIBSVM, the range of the indices to keep; by default, from 1 to the largest.
    weight : str, optional
        The column of sample weights.
    names : list of str, optional
        The names of all the columns, for CSV files without a header.
    na_values : str, float or a list of these, optional
        What marks a missing value in CSV files, beside a blank, NA, N/A, NULL, NaN and their like.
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
    paths = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    given = [os.path.expanduser(os.fsdecode(path)) for path in paths]
    files = [file for path in given for file in _files(path)]
    if not files:
        raise ValueError("paths is empty.")
    format = _format_of(files, target) if format is None else format
    if format not in _READERS:
        raise ParameterError(f"format must be 'parquet', 'csv', 'libsvm' or None. Got {format!r} instead.")
    if not (isinstance(keep_negatives, int | float | np.floating) and 0 < keep_negatives <= 1):
        raise ParameterError(f"keep_negatives must be a float in the range (0, 1]. Got {keep_negatives!r} instead.")
    if format != "csv" and not (names is None and na_values is None):
        raise ParameterError(f"names and na_values are for CSV files, but the format is {format!r}.")
    if format == "libsvm":
        request = _libsvm_request(target, columns, weight)
    else:
        request = _table_request(target, columns, weight, names, na_values)
    request = replace(request, root=os.path.commonpath(list(map(_root, given))))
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
        try:
            reader = importlib.import_module(f"fastlogit._files.{_READERS[self.format]}")
        except ModuleNotFoundError as error:
            raise ImportError(f"Reading this format needs {error.name}: install fastlogit's 'files' extra.") from error
        rng = np.random.default_rng(self.seed)
        for chunk in reader.chunks(self.paths, self.request):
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


def _files(path: str) -> list[str]:
    found = [path] if os.path.exists(path) else filter(_is_data, glob.glob(path, recursive=True))
    if not (files := sorted({os.path.normpath(file) for each in found for file in _below(each)})):
        raise FileNotFoundError(f"No file matches {path!r}.")
    return files


def _below(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    if "_delta_log" in (names := os.listdir(path)):
        raise ValueError(f"{path!r} is a Delta table, which keeps files of deleted rows. List its current files.")
    return [file for name in filter(_is_data, names) for file in _below(os.path.join(path, name))]


def _is_data(path: str) -> bool:
    """Spark and its kin leave _SUCCESS and hidden checksums beside the data."""
    return not re.fullmatch(r"[_.][^=]*", os.path.basename(path))


def _root(path: str) -> str:
    """The folder, or the part of a pattern before any wildcard."""
    fixed = path if os.path.exists(path) else re.split(r"[*?[]", path)[0]
    return os.path.abspath(path if os.path.isdir(path) else os.path.dirname(fixed))


def _format_of(files: list[str], target: Any) -> str:
    default = "libsvm" if target is None else None  # whose files often have no suffix
    suffixes = {Path(file.lower().removesuffix(compression_of(file))).suffix: file for file in files}
    formats = {_FORMATS.get(suffix, default): file for suffix, file in suffixes.items()}
    if None in formats:
        raise ValueError(f"The name {formats[None]!r} shows no format. Give format='parquet', 'csv' or 'libsvm'.")
    if len(formats) > 1:
        raise ValueError(f"The files must have one format, but {' and '.join(map(repr, formats.values()))} differ.")
    return str(*formats)


def _table_request(target: Any, columns: Any, weight: Any, names: Any, na_values: Any) -> Request:
    if not isinstance(target, str):
        raise ParameterError(f"target must name the column of labels. Got {target!r} instead.")
    kinds = dict(columns) if isinstance(columns, Mapping) else dict.fromkeys(_listed(columns))
    if not all(isinstance(name, str) and kind in (str, float, None) for name, kind in kinds.items()):
        raise ParameterError(f"columns must be names, or a dict of them to str, float or None. Got {columns!r:.80}.")
    header, marks = _listed(names), _listed(na_values)
    if names is not None and not (len(header) > 1 and all(isinstance(name, str) for name in header)):
        raise ParameterError(f"names must be a list with a string for each column. Got {names!r:.80}.")
    if not all(isinstance(mark, str | int | float) for mark in marks):
        raise ParameterError(f"na_values must be a list of strings or numbers. Got {na_values!r:.80}.")
    features = None if columns is None else [name for name in kinds if name not in (target, weight)]
    types = {name: kind for name, kind in kinds.items() if kind and name != weight}
    return Request(target, features, weight, types, header or None, tuple(str(mark).strip() for mark in marks))


def _listed(values: Any) -> list[Any]:
    return (
        []
        if values is None
        else np.array(list(values) if isinstance(values, set) else values, object, ndmin=1).tolist()
    )


def _libsvm_request(target: Any, columns: Any, weight: Any) -> Request:
    if target is not None or weight is not None:
        raise ParameterError("A LIBSVM file has no named columns, so it takes no target or weight.")
    if not (columns is None or (isinstance(columns, range) and columns and columns.start >= 0 and columns.step == 1)):
        raise ParameterError(
            f"For LIBSVM, columns must be a range of indices, such as range(1, 101). Got {columns!r:.80}."
        )
    return Request(None, columns)
