"""A fitted model in the coordinates of its fit: centred, and without aliased columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastlogit._designs.storage import ShiftedStorage, Storage
from fastlogit._errors import warn
from fastlogit._inference import rows
from fastlogit._inference.delta import Uncertainty
from fastlogit._inference.layout import Layout
from fastlogit._inference.terms import Terms
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.vectors import as_finite, as_offset, check_length
from fastlogit._losses.links import LOGIT, Binary, Link, Response, Softmax
from fastlogit._types import Floats, Indices, Mask

INTERCEPT = "Intercept"
NOT_ESTIMABLE = "the fit's rows do not determine it, as in an empty cell of an interaction"


def for_each(classes: np.ndarray, names: list[str]) -> list[str]:
    return [f"{label}: {name}" for label in classes for name in names]


@dataclass(frozen=True)
class Model:
    terms: Terms
    kept: Indices  # those of the terms' columns that are not aliased
    shift: Floats | None
    layout: Layout
    parameters: Floats
    uncertainty: Uncertainty  # of the parameters
    has_offset: bool
    link: Link
    unknown: Floats | None  # as from `aliasing.unknown_directions`
    not_estimable: ClassVar[str] = NOT_ESTIMABLE
    argument: ClassVar[str] = ""  # that gives the groups of new rows, if it needs any

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"link": LOGIT, "unknown": None} | state)  # up to 973dece there were neither
        if "root" in state:  # up to 973dece
            vars(self)["uncertainty"] = Uncertainty(vars(self).pop("root"))

    @property
    def needs_strata(self) -> bool:
        return self.argument == "strata"

    @property
    def allows_firth(self) -> bool:
        return type(self) is Model and self.link is LOGIT

    def names(self, classes: np.ndarray) -> list[str]:
        names = [INTERCEPT] * self.layout.fit_intercept + self.terms.names
        return names if len(classes) == 2 else for_each(classes[1:], names)

    def heading(self, classes: np.ndarray) -> str:
        return f"{self.link.heading} of {classes[1] if len(classes) == 2 else 'each class'} against {classes[0]}"

    @property
    def _width(self) -> int:
        """The coefficients of one logit that users see."""
        return self.layout.fit_intercept + len(self.terms.names) + self.layout.n_thresholds

    @property
    def reported(self) -> Indices:
        """Each parameter's place among the coefficients that users see, which include the aliased ones."""
        first = int(self.layout.fit_intercept)
        thresholds = np.arange(self._width - self.layout.n_thresholds, self._width)
        own = np.concatenate([np.arange(first), first + self.kept, thresholds])
        return (self._width * np.arange(self.layout.n_logits)[:, None] + own).ravel()

    def padded(self, values: Floats) -> Floats:
        """Values for the parameters, with NaN added for the aliased coefficients."""
        out = np.full((self.layout.n_logits * self._width, *values.shape[1:]), np.nan)
        out[self.reported] = values
        return out

    def unshifted(self, values: Floats) -> Floats:
        return self.layout.unshifted(values, self.shift)[: self.layout.n_shown]

    def members(self) -> dict[str, Indices]:
        """Each term's parameters."""
        members: dict[str, list[int]] = {term: [] for term in self.terms.owners}
        for parameter, column in zip(self.layout.slopes, np.tile(self.kept, self.layout.n_logits), strict=True):
            members[self.terms.owners[column]].append(parameter)
        return {term: np.array(own, np.intp) for term, own in members.items()}

    def are_estimable(self, combinations: Any) -> Mask:
        """Whether the data determine each row's combination of the coefficients that users see."""
        if self.unknown is None:
            return np.ones(combinations.shape[0], bool)
        slopes, constant = self.unknown[:-1], self.unknown[-1:]
        own = np.vstack([*[constant] * self.layout.fit_intercept, slopes, *[-constant] * self.layout.n_thresholds])
        directions = np.kron(np.eye(self.layout.n_logits), own)
        return (abs(combinations @ directions) <= 1e-6 * (abs(combinations) @ abs(directions))).all(axis=1)

    @property
    def n_probabilities(self) -> int:
        """Of two classes, only the second's is given."""
        return 1 if (size := self.layout.n_thresholds or self.layout.n_logits) == 1 else size + 1

    @property
    def response(self) -> Response:
        return Binary(self.link) if self.layout.n_logits == 1 else Softmax()

    def by_predictor(self, values: Floats) -> Floats:
        """The parameters, or a root, as the fitted columns and a column of ones x linear predictors."""
        out = np.zeros((len(self.kept) + 1, self.layout.n_logits, *values.shape[1:]))
        places = self.layout.rows[: len(self.kept) + self.layout.fit_intercept].clip(max=len(self.kept))
        out[places] = values[: self.layout.n_shown].reshape(out.shape[1], len(places), *out.shape[2:]).swapaxes(0, 1)
        return out

    def offsets(self, offset: Floats | None) -> Any:
        """A design's offset, as rows x linear predictors."""
        return 0.0 if offset is None else (offset if len(offset) == 1 else offset[1:] - offset[0]).T

    def predictors(self, storage: Storage, offset: Floats | None) -> Floats:
        """Rows x linear predictors, from the fitted columns."""
        return rows.margins(storage, self.by_predictor(self.parameters)).T + self.offsets(offset)

    def fitted_columns(self, storage: Storage) -> Storage:
        """Of a matrix with the terms' columns."""
        storage = storage.subset(self.kept)
        return storage if self.shift is None else ShiftedStorage(storage, self.shift)

    def averaged(self) -> Model:
        """The model whose probabilities margins are of."""
        return self

    def read(self, X: Any, offset: Any) -> tuple[Storage, Floats | None]:
        """New rows with the terms' columns, and their offset."""
        if is_dask(X):
            raise ValueError(
                "New rows must be in memory. Predict on each partition, with map_partitions or map_blocks."
            )
        if self.has_offset and offset is None:
            raise ValueError("The model was fitted with an offset, so new rows need one too. offset=0 asks for none.")
        check_row_order({"X": X, "offset": offset})
        storage = self.terms.read(X).subset(self.terms.columns)
        is_none = offset is None or (np.ndim(offset) == 0 and as_finite("offset", offset) == 0)
        return storage, None if is_none else as_offset(offset, storage.shape[0], self.layout.n_margins)

    def read_groups(self, X: Any, given: Any) -> tuple[Any, Indices | None]:
        """X as `read` takes it, and the rows' groups."""
        return X, None

    def predict(self, X: Any, offset: Any, keys: dict[str, Any], level: float) -> Floats:
        """The probabilities and their two limits, each as rows x classes. Of two classes, only the second is there."""
        for name, given in keys.items():
            if given is not None and name != self.argument:
                raise ValueError(f"The model was fitted without {name}, so predict takes none.")
        quantiles, (X, numbers) = self.uncertainty.quantiles(level), self.read_groups(X, keys.get(self.argument))
        storage, offsets = self.read(X, offset)
        if numbers is not None and keys[self.argument] is not False:
            check_length(self.argument, numbers.shape[-1], storage.shape[0])
        values, errors = self._scaled(self.fitted_columns(storage), offsets, numbers)
        if (is_unknown := self.are_unknown(storage, numbers)).any():
            count, first = np.count_nonzero(is_unknown), is_unknown.argmax()
            warn(f"Row {first} is not estimable: {self.not_estimable}. Such rows get NaN, and there are {count:,}.")
            values[is_unknown] = np.nan
        return self.response.unscaled(np.array([values, *(values + side * errors for side in quantiles)]))

    def are_unknown(self, storage: Storage, groups: Indices | None = None) -> Mask:
        if self.unknown is None:
            return np.zeros(storage.shape[0], bool)
        return np.abs(rows.margins(storage, self.unknown)).max(axis=0) > 1

    def _scaled(self, storage: Storage, offset: Floats | None, groups: Indices | None) -> tuple[Floats, Floats]:
        """As the response's `scaled`, and their errors."""
        predictors, uncertainty = self.predictors(storage, offset), self.uncertainty.through(self.by_predictor)
        found = []
        for block, array in rows.blocks(storage, (predictors.shape[1] + 1) * self.layout.size):
            values, slopes = self.response.scaled(predictors[block])

            def derivative(root: Floats, array: Any = array, slopes: Floats = slopes) -> Floats:
                moves = (array @ root[:-1].reshape(-1, root[-1].size)).reshape(len(slopes), *root.shape[1:]) + root[-1]
                return slopes * moves if slopes.shape[2] == 1 else slopes @ moves

            found.append([values, uncertainty.through(derivative).errors()])
        values, errors = map(np.vstack, zip(*found, strict=True))
        return values, errors
