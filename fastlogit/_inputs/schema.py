"""What a model remembers of X's columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._designs.filled import FilledStorage, Gaps, columns_with_nan
from fastlogit._designs.storage import SparseStorage, Storage
from fastlogit._errors import ColumnError, NamingColumns, warn
from fastlogit._frames import Encoding, is_frame
from fastlogit._frames.column import NUMERIC_COLUMN
from fastlogit._frames.detect import open_frame
from fastlogit._frames.hashing import Hashing
from fastlogit._frames.levels import MISSING_LABEL
from fastlogit._frames.names import all_strings, match_columns
from fastlogit._frames.record_frame import RecordFrame
from fastlogit._inputs.fills import Fills
from fastlogit._inputs.matrix import as_storage, check_shape, real_matrix
from fastlogit._inputs.vectors import as_weights
from fastlogit._table import NUMERIC, Table
from fastlogit._types import Floats, Indices

FEW_ROWS = 12  # up to here, looking up each cell beats the libraries' fixed cost for each column


class Reading(NamedTuple):
    """The parameters that say how X becomes a matrix."""

    handle_missing: str = "error"
    hash_bits: int | None = None
    crosses: Sequence[Sequence[Any]] | None = None
    device: str | None = None


AS_IT_IS = Reading()


@dataclass  # never changed, but freezing would slow each call
class Schema:
    n_columns: int  # of the matrix, so with one for each level of a categorical column, and each indicator
    encoding: Encoding | None = None  # if X was a table, and is not hashed
    # The matrix columns that have an indicator of NaN; those come last, in this order. None if NaN is an error.
    indicated: tuple[int, ...] | None = None
    hashing: Hashing | None = None
    fills: Fills | None = field(default=None, compare=False)  # None in a stored model that fills with 0

    @classmethod
    def learn(
        cls,
        X: Any,
        sample_weight: Any = None,
        *,
        allow_empty: bool = False,
        keep_half: bool = False,
        reading: Reading = AS_IT_IS,
    ) -> tuple[Schema, Storage]:
        """Read X. Only rows with weight bring a table's levels, and the weights count in the columns' means."""
        encoding, allows_missing = None, reading.handle_missing == "indicator"
        if reading.hash_bits is not None:
            if not is_frame(X):
                raise TypeError(f"hash_bits hashes the columns of a table, but X is a {type(X).__name__}.")
            check_shape(((frame := open_frame(X)).n_rows, len(frame.names)), allow_empty)
            hashing = Hashing.learn(X, int(reading.hash_bits), reading.crosses)
            schema = cls(1 << hashing.bits, None, () if allows_missing else None, hashing)
            if allows_missing:
                schema = replace(schema, fills=schema.fills_of(X, as_weights(sample_weight, frame.n_rows)))
            return schema, schema.read(X, "", allow_empty=allow_empty)
        if is_frame(X):
            weights = None if sample_weight is None else as_weights(sample_weight, open_frame(X).n_rows)
            rows = None if weights is None else weights > 0
            encoding, X = Encoding.learn(X, rows, allows_missing=allows_missing)
        storage = as_storage(X, allow_empty=allow_empty, keep_half=keep_half)
        if not allows_missing:
            return cls(storage.shape[1], encoding), storage
        indicated = columns_with_nan(storage)
        fills = Fills.of_matrix(storage, indicated, as_weights(sample_weight, storage.shape[0]))
        if encoding is not None:
            is_numeric, fills = encoding.level_counts == NUMERIC, Fills(*(np.append(a, 0) for a in astuple(fills)))
            fills = fills[np.where(is_numeric, encoding.starts[:-1], -1)]
        schema = cls(storage.shape[1] + len(indicated), encoding, tuple(indicated.tolist()), None, fills)
        return schema, FilledStorage(storage, Gaps(indicated, schema.fill_values)) if len(indicated) else storage

    def fills_of(self, X: Any, weights: Floats | None) -> Fills:
        """Those of a table with these columns."""
        frame, names = open_frame(X), self.column_names or ()
        positions = match_columns(names, frame.names, any_order=True)
        if self.hashing is not None:
            numeric = self.hashing.numeric_columns(frame, positions)
        else:
            numeric = self.encoding._numeric if self.encoding else []
        return Fills.of_frame(frame, [own if at in numeric else None for at, own in enumerate(positions)], weights)

    @property
    def fill_values(self) -> Floats:
        """What NaN reads as in each of the `n_given` matrix columns."""
        if self.fills is None:
            return np.zeros(self.n_given)
        return self.fills.means.repeat(np.diff(self.encoding.starts)) if self.encoding else self.fills.means

    def read(self, X: Any, owner: str, unseen: str = "ignore", *, allow_empty: bool = False) -> Storage:
        """Read more rows with these columns. `owner` names the estimator in messages."""
        return self.store(self.encode(X, owner, unseen), owner, unseen, allow_empty=allow_empty)

    def frame_of(self, records: Any) -> Any:
        """A dict or a list of them as what `read` takes. An array's columns are called x0, x1, ..."""
        if self.column_names is not None:
            return RecordFrame(records, self.column_names)
        named = self.named(self.coef_names()[: self.n_given])
        return named.encode(named.frame_of(records), "")

    @cached_property
    def cell_reader(self) -> _native.CellReader | None:
        """It gives all the matrix columns, indicators too."""
        if (encoding := self.encoding) is None:
            return None
        codes, gaps = [None if column.levels is None else column.code_of for column in encoding._columns], None
        if self.indicated is not None:
            fills, place_of = self.fill_values.tolist(), {column: at for at, column in enumerate(self.indicated)}
            gaps = [(fills[at] if at < len(fills) else 0, place_of.get(at, -1)) for at in encoding.starts[:-1].tolist()]
        counts = np.append(encoding.level_counts, np.full(len(self.indicated or ()), NUMERIC))
        return _native.CellReader(encoding.column_names, codes, gaps, counts, encoding.find_code, Table)

    def read_few(self, X: Any, unseen: str) -> Any:
        """By `cell_reader`, if X is a table of a few rows under the names of the fit; else None."""
        if not (self.encoding and self.cell_reader and is_frame(X) and (frame := open_frame(X)).n_rows <= FEW_ROWS):
            return None
        names, has_categories = self.encoding.column_names, self.encoding.has_categories
        if frame.names != names and not (has_categories and set(frame.names) == set(names)):
            return None
        positions = tuple(match_columns(names, frame.names, any_order=True))
        return self.cell_reader.read(frame.rows(not has_categories), positions, unseen == "error")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cell_reader"}

    def encode(self, X: Any, owner: str, unseen: str = "ignore") -> Any:
        """The first half of `read`: match the names, and turn a data frame into a matrix or a `Table`."""
        allows_missing = self.indicated is not None
        if is_frame(X):
            if self.hashing is not None:
                return self.hashing.encode(X, allows_missing, self.fills.means if self.fills else None)
            if self.encoding is not None:
                return self.encoding.encode(X, unseen, allows_missing=allows_missing)
            encoding, X = Encoding.learn(X, allows_missing=allows_missing)
            if encoding.has_categories:
                raise ValueError(f"X has categorical columns, but {owner} was fitted on numbers.")
            if encoding.has_string_names:
                warn(f"X has feature names, but {owner} was fitted without feature names")
            return X
        if self.column_names and type(X) is list and not X:  # a request of no rows
            check_shape((0, self.n_features), allow_empty=False)
        if self.hashing is not None:
            raise ValueError(f"{owner} hashes the columns of a table, so X must be a table.")
        if self.encoding is not None and self.encoding.has_categories:
            raise ValueError(f"{owner} was fitted on a table with categorical columns, so X must be a table too.")
        if self.encoding is not None and self.encoding.has_string_names:
            warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
        if type(X) is list and (array := real_matrix(X)) is not None:
            return array  # scikit-learn's checks would cost many times a prediction
        return X

    def store(self, X: Any, owner: str, unseen: str = "ignore", *, allow_empty: bool = False) -> Storage:
        """The second half of `read`: check what `encode` gave."""
        if self.hashing is not None:  # the kernel's own matrix, whose check would cost as much as making it
            check_shape(X.shape, allow_empty)
            return SparseStorage(X, 2 * len(self.hashing.column_names) + len(self.hashing.crosses))
        storage = as_storage(X, allow_empty=allow_empty)
        if storage.shape[1] != self.n_given:
            raise ValueError(
                f"X has {storage.shape[1]} features, but {owner} is expecting {self.n_given} features as input."
            )
        if self.indicated is None:
            return storage
        if unseen == "error" and (new := set(columns_with_nan(storage).tolist()) - set(self.indicated)):
            found = storage.subset(np.array([min(new)])).find_non_finite()
            with NamingColumns(self.given_names):
                message = f"Column {{column}} has a missing value in row {found and found[0]}, unseen in fit."
                raise ColumnError(message, min(new))
        return FilledStorage(storage, Gaps(np.array(self.indicated, np.intp), self.fill_values))

    @property
    def n_given(self) -> int:
        """The matrix columns before the indicators."""
        return self.n_columns - len(self.indicated or ())

    @property
    def column_names(self) -> tuple[Any, ...] | None:
        """Those of X, if it was a table."""
        table = self.encoding or self.hashing
        return None if table is None else table.column_names

    @property
    def n_features(self) -> int:
        return self.n_given if self.column_names is None else len(self.column_names)

    @property
    def feature_names(self) -> np.ndarray | None:
        names = self.column_names
        return np.array(names, object) if names and all_strings(names) else None

    @property
    def features(self) -> Indices:
        """For each matrix column, the column of X that it comes from. A hashed table counts as its matrix."""
        given = np.arange(self.n_given)
        if self.encoding is not None:
            given = np.repeat(np.arange(self.n_features), np.diff(self.encoding.starts))
        return np.append(given, given[list(self.indicated or ())])

    def named(self, names: Any) -> Schema:
        """With these names for the input columns, if there is one for each. Hashes depend on the names of the fit."""
        names = tuple(names.tolist() if isinstance(names, np.ndarray) else names)
        if len(names) != self.n_features or names == self.column_names or self.hashing is not None:
            return self
        columns = (NUMERIC_COLUMN,) * len(names) if self.encoding is None else self.encoding._columns
        return replace(self, encoding=Encoding(names, columns))

    def given_names(self) -> list[str] | None:
        """A name for each matrix column, if X was a table."""
        return None if self.encoding is None else self.coef_names()

    def coef_names(self) -> list[str]:
        names = [f"x{column}" for column in range(self.n_given)] if self.encoding is None else self.encoding.coef_names
        return names + [f"{names[column]}[{MISSING_LABEL}]" for column in self.indicated or ()]


def given_array(storage: Storage) -> Any:
    """The matrix that a storage was read from, with its NaNs."""
    return (storage.inner if isinstance(storage, FilledStorage) else storage).to_array()
