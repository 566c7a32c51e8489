"""What a model remembers of X's columns."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from fastlogit import _threads
from fastlogit._designs.storage import Storage
from fastlogit._frames import Encoding, is_frame
from fastlogit._frames.column import NUMERIC_COLUMN
from fastlogit._frames.detect import open_frame
from fastlogit._frames.encoding import FEW_ROWS
from fastlogit._inputs.matrix import as_storage, real_matrix
from fastlogit._types import Mask


@dataclass(frozen=True)
class Schema:
    n_columns: int  # of the matrix, so with one for each level of a categorical column
    encoding: Encoding | None = None  # if X was a table

    @classmethod
    def learn(cls, X: Any, rows: Mask | None = None, *, allow_empty: bool = False) -> tuple[Schema, Storage]:
        """Read X. A table's levels are those that occur in `rows`."""
        encoding = None
        if is_frame(X):
            encoding, X = Encoding.learn(X, rows, threads=_threads.thread_count())
        storage = as_storage(X, allow_empty=allow_empty)
        return cls(storage.shape[1], encoding), storage

    def read(self, X: Any, owner: str, unseen: str = "ignore", *, allow_empty: bool = False) -> Storage:
        """Read more rows with these columns. `owner` names the estimator in messages."""
        return self.store(self.encode(X, owner, unseen, stacklevel=5), owner, allow_empty=allow_empty)

    def encode(self, X: Any, owner: str, unseen: str = "ignore", stacklevel: int = 4) -> Any:
        """The first half of `read`: match the names, and turn a data frame into an array or a `Table`."""
        if is_frame(X):
            if self.encoding is not None:
                if not self.encoding.has_categories and (few := _few_numbers(X, self.encoding)) is not None:
                    return few
                return self.encoding.encode(X, unseen, threads=_threads.thread_count())
            encoding, X = Encoding.learn(X)
            if encoding.has_categories:
                raise ValueError(f"X has categorical columns, but {owner} was fitted on numbers.")
            if encoding.has_string_names:
                message = f"X has feature names, but {owner} was fitted without feature names"
                warnings.warn(message, stacklevel=stacklevel)
            return X
        if self.encoding is not None and self.encoding.has_categories:
            raise ValueError(f"{owner} was fitted on a table with categorical columns, so X must be a table too.")
        if self.encoding is not None and self.encoding.has_string_names:
            message = f"X does not have valid feature names, but {owner} was fitted with feature names"
            warnings.warn(message, stacklevel=stacklevel)
        if type(X) is list and (array := real_matrix(X)) is not None:
            return array  # scikit-learn's checks would cost many times a prediction
        return X

    def store(self, X: Any, owner: str, *, allow_empty: bool = False) -> Storage:
        """The second half of `read`: check what `encode` gave."""
        storage = as_storage(X, allow_empty=allow_empty)
        if storage.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {storage.shape[1]} features, but {owner} is expecting {self.n_columns} features as input."
            )
        return storage

    @property
    def n_features(self) -> int:
        return self.n_columns if self.encoding is None else len(self.encoding.column_names)

    @property
    def feature_names(self) -> np.ndarray | None:
        if self.encoding is None or not self.encoding.has_string_names:
            return None
        return np.array(self.encoding.column_names, object)

    def named(self, names: Any) -> Schema:
        """With these names for the input columns, if there is one for each."""
        names = tuple(names.tolist() if isinstance(names, np.ndarray) else names)
        if len(names) != self.n_features or (self.encoding is not None and names == self.encoding.column_names):
            return self
        columns = (NUMERIC_COLUMN,) * len(names) if self.encoding is None else self.encoding._columns
        return Schema(self.n_columns, Encoding(names, columns))

    def given_names(self) -> list[str] | None:
        """A name for each matrix column, if X was a table."""
        return None if self.encoding is None else self.encoding.coef_names

    def coef_names(self) -> list[str]:
        return self.given_names() or [f"x{column}" for column in range(self.n_columns)]


def _few_numbers(X: Any, encoding: Encoding) -> np.ndarray | None:
    """A few rows of plain numbers under the names of the fit, read without a look at each column's dtype."""
    frame = open_frame(X)
    if not 0 < frame.n_rows <= FEW_ROWS or frame.names != encoding.column_names:
        return None
    if is_pandas_dataframe(X):
        rows = X.to_numpy()  # of objects, if there are booleans beside numbers
        return real_matrix(rows.tolist() if rows.dtype == object else rows)
    columns = real_matrix(frame.cells())  # the other libraries' own conversions would turn dates into numbers
    return None if columns is None else columns.T
