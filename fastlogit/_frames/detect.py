"""Which library a frame belongs to. Nothing here imports a library that the caller has not."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies

from fastlogit._frames.array_frame import ArrayFrame, BinnedArray
from fastlogit._frames.frame import Frame


def is_frame(X: Any) -> bool:
    """Whether X is a table for `Encoding`. A polars LazyFrame counts, so that it gets a helpful error there."""
    return type(X) is not np.ndarray and _library_of(X.__class__) is not None


def is_pandas(values: object) -> bool:
    """Whether it is a series or a data frame, which have an index."""
    return bool(pd := dependencies.get_pandas()) and isinstance(values, pd.Series | pd.DataFrame)


def open_frame(X: Any) -> Frame:
    library = _library_of(X.__class__)
    if library == "frame":
        return X
    if library is None:
        raise TypeError(f"Expected a pandas, polars or Arrow table, got {type(X).__name__}.")
    if library == "lazy":
        raise TypeError("A polars LazyFrame holds no data yet: call .collect() on it first.")
    return open_frame(X.to_native()) if library == "narwhals" else frame_class(library)(X)


def open_column(values: Any) -> Frame | None:
    """A library's column, as a frame that holds only it. None for anything else."""
    if isinstance(values, nw.Series):
        values = values.to_native()
    pd = dependencies.get_pandas()
    if pd and isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return frame_class("pandas").of_column(values)
    if (pl := dependencies.get_polars()) and isinstance(values, pl.Series):
        return frame_class("polars").of_column(values)
    if (pa := dependencies.get_pyarrow()) and isinstance(values, pa.Array | pa.ChunkedArray):
        return frame_class("arrow").of_column(values)
    return None


@functools.cache
def frame_class(library: str) -> Any:
    """The subclass of `Frame` for "pandas", "polars", "arrow" or "array"."""
    if library == "array":
        return ArrayFrame
    return getattr(importlib.import_module(f"fastlogit._frames.{library}_frame"), f"{library.title()}Frame")


@functools.lru_cache(maxsize=64)
def _library_of(cls: type) -> str | None:
    if issubclass(cls, BinnedArray | Frame):
        return "frame" if issubclass(cls, Frame) else "array"
    if (pd := dependencies.get_pandas()) and issubclass(cls, pd.DataFrame):
        return "pandas"
    if (pl := dependencies.get_polars()) and issubclass(cls, pl.DataFrame | pl.LazyFrame):
        return "polars" if issubclass(cls, pl.DataFrame) else "lazy"
    if (pa := dependencies.get_pyarrow()) and issubclass(cls, pa.Table | pa.RecordBatch):
        return "arrow"
    return "narwhals" if issubclass(cls, nw.DataFrame) else None
