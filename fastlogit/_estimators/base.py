"""The base of both estimators."""

from __future__ import annotations

import numpy as np

from fastlogit._estimators.contributions import ContributingModel
from fastlogit._estimators.exporting import ExportingModel
from fastlogit._estimators.fitting import FittingModel
from fastlogit._inputs.data import Data
from fastlogit._solvers.online.memory import Memory
from fastlogit._solvers.progress import Progress
from fastlogit._types import Floats


class Estimator(FittingModel, ExportingModel, ContributingModel):
    def _set_without_solving(self, coef: Floats, data: Data) -> None:
        """Take coefficients that need no last fit: an average, or those of data with one class."""
        one_versus_rest, means = self._goes_one_versus_rest(len(data.classes)), self._means_of(data, coef)
        self._set_model(coef, data.classes, data.schema, one_versus_rest)
        self._means, self._has_offset = means, data.design.has_offset
        self.solver_ = "sgd" if self.solver == "sgd" else "newton"
        self.converged_, self.history_ = True, Progress().history()
        self.n_iter_ = np.zeros(len(data.classes) if one_versus_rest else 1, np.int32)
        self._memory = Memory(float(data.design.class_totals.sum()))
