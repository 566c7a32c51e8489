"""A fitted model as plain data, for whatever predicts with it, exports it or saves it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._designs import prediction
from fastlogit._designs.prediction import coef_rows
from fastlogit._inputs.schema import Schema
from fastlogit._online.memory import Memory
from fastlogit._types import Floats

FITTED_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*_")
# What a model has until its fit says otherwise, and so also one from a release that lacked the attribute.
DEFAULT_ATTRIBUTES = {"gap_": np.nan, "route_": ""}

Means = dict[str, np.ndarray]  # "values", for all columns or for "columns"


def needed_means(values: Floats, coef: Floats) -> Means:
    """For a solver's coefficients. A model that uses few columns keeps only theirs, so that it stays small."""
    used = _native.used_columns(coef)
    return {"values": values} if used is None else {"columns": used, "values": values.take(used)}


@dataclass(frozen=True)
class FittedModel:
    """It shares its arrays with the estimator that it came from."""

    schema: Schema
    one_versus_rest: bool = False  # whether three or more classes each have a binary model
    is_multilabel: bool = False  # whether each row of `coef_` has a label of its own
    has_offset: bool = False
    memory: Memory | None = None  # what `partial_fit` goes on from
    means: Means | None = None  # of the training rows
    kind: str = ""  # the name of the estimator's class
    parameters: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)  # the public ones, as a user may have set them

    @property
    def classes(self) -> np.ndarray:
        return np.array(self.attributes["classes_"])

    def coef_rows(self) -> tuple[Floats, Floats]:
        return coef_rows(self.attributes["coef_"], self.attributes["intercept_"])

    def column_means(self) -> Floats:
        """NaN where they were not kept."""
        means = np.full(self.schema.n_columns, np.nan)
        if self.means is not None:
            means[self.means.get("columns", slice(None))] = self.means["values"]
        return means

    def stacked_coef(self) -> Floats:
        """A copy of the coefficients, as solvers and designs take them."""
        return prediction.stacked(*self.coef_rows())
