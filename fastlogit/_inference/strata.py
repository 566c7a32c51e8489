"""The strata of a conditional fit: their checks, and the rows that they leave to the likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage, SparseStorage
from fastlogit._inference import rows
from fastlogit._losses.conditional import MOST_STATES, Conditional
from fastlogit._types import Floats, Indices, Mask

MOST_TRIALS = 10**8  # each becomes a row


@dataclass(frozen=True)
class Strata:
    numbers: Indices  # of each row
    trials: Floats | None

    @classmethod
    def read(cls, numbers: Indices, design: LocalDesign, trials: Floats | None) -> Strata:
        self = cls(numbers, trials)
        copies = self._copies(design)
        if (varies := (copies > 0) & ~np.isclose(copies, self.weights(design)[self.numbers], 1e-12, 0)).any():
            raise ValueError(
                f"With strata, sample_weight counts whole strata, but it varies in the stratum of row "
                f"{varies.argmax()}. To repeat single rows within a stratum, give counts with trials."
            )
        cases, controls = self._counts(design)
        if not (is_mixed := self.are_mixed(design)).any():
            raise ValueError("No stratum has rows of both classes, so the conditional likelihood has no information.")
        if (states := (cases + controls) * np.minimum(cases, controls)).max() > MOST_STATES:
            at = states.argmax()
            raise ValueError(
                f"The stratum of row {(self.numbers == at).argmax()} has {cases[at]:,.0f} cases and "
                f"{controls[at]:,.0f} controls. The limit is {MOST_STATES:,} for its size x its rarer class. Strata so "
                "large can have an intercept each: make them a categorical column."
            )
        if trials is not None and (total := (cases + controls)[is_mixed].sum()) > MOST_TRIALS:
            raise ValueError(f"The strata hold {total:,.0f} trials, and the limit is {MOST_TRIALS:,}.")
        return self

    def _copies(self, design: LocalDesign) -> Floats:
        return rows.copies_of(design, self.trials)

    def _repeats(self, design: LocalDesign) -> Floats:
        return np.where(rows.weights_of(design) > 0, 1.0 if self.trials is None else self.trials, 0.0)

    def _counts(self, design: LocalDesign) -> tuple[Floats, Floats]:
        repeats = self._repeats(design)
        cases = np.bincount(self.numbers, np.round(design.y * repeats))
        return cases.astype(float), (np.bincount(self.numbers, repeats) - cases).astype(float)

    def weights(self, design: LocalDesign) -> Floats:
        weights = np.zeros(self.numbers.max() + 1)
        np.maximum.at(weights, self.numbers, self._copies(design))
        return weights

    def are_mixed(self, design: LocalDesign) -> Mask:
        """Which strata have both classes. The others add nothing to the likelihood."""
        return np.minimum(*self._counts(design)) > 0

    def check_nested(self, clusters: Indices, design: LocalDesign) -> None:
        weighs, own = rows.weights_of(design) > 0, np.zeros(self.numbers.max() + 1, np.intp)
        own[self.numbers[weighs]] = clusters[weighs]
        if (split := weighs & (own[self.numbers] != clusters)).any():
            raise ValueError(f"Each stratum must lie within one group, but that of row {split.argmax()} does not.")

    def differences(self, design: LocalDesign) -> tuple[LocalDesign, Conditional, Indices]:
        """The single trials of the mixed strata, each less one row of its own stratum; their loss; and their rows.

        That changes no likelihood, and makes a column exactly zero if it varies in no stratum.
        """
        design.check_finite()
        array = design.storage.to_array().astype(np.float64, copy=False)
        repeats = (self._repeats(design) * self.are_mixed(design)[self.numbers]).astype(np.intp)
        # The row that is taken off is one of middling size, as an outlier would cost the others their digits.
        sizes = abs(array) @ (1 / np.maximum(abs(array).sum(axis=0), 1e-300))
        order = np.lexsort((sizes, self.numbers))
        origins, ends = np.repeat(order, repeats[order]), np.repeat(repeats[order].cumsum(), repeats[order])
        y = (ends - np.arange(len(origins)) <= np.round(design.y * repeats)[origins]).astype(float)
        weights = None if design.weights is None else self._copies(design)[origins]
        loss = Conditional(y, weights, np.flatnonzero(np.diff(self.numbers[origins], prepend=-1, append=-1)))
        middles = np.repeat(origins[loss.starts[:-1] + (loss.sizes - 1) // 2], loss.sizes)
        differences = array[origins] - array[middles]
        storage = SparseStorage(differences) if design.is_sparse else DenseStorage(np.ascontiguousarray(differences))
        offset = None if design.offset is None else design.offset.take(origins, 1) - design.offset.take(middles, 1)
        return LocalDesign(storage, y, design.loss, weights, offset), loss, origins
