"""Logistic regression that reaches the optimum fast."""

from fastlogit import _moved, kernels, plot
from fastlogit._config import show_config
from fastlogit._discretizer import Discretizer
from fastlogit._errors import SeparationWarning
from fastlogit._estimators.by_key import ModelsByKey
from fastlogit._estimators.cross_validated import LogisticRegressionCV
from fastlogit._estimators.logistic import LogisticRegression
from fastlogit._estimators.many import fit_many
from fastlogit._estimators.path import logistic_path
from fastlogit._exporting import to_onnx, to_sql
from fastlogit._files import read_batches
from fastlogit._inference import infer, pool
from fastlogit._persistence import load, save
from fastlogit._scorecard import Scorecard

__all__ = [
    "Discretizer",
    "LogisticRegression",
    "LogisticRegressionCV",
    "ModelsByKey",
    "Scorecard",
    "SeparationWarning",
    "fit_many",
    "infer",
    "kernels",
    "load",
    "logistic_path",
    "plot",
    "pool",
    "read_batches",
    "save",
    "show_config",
    "to_onnx",
    "to_sql",
]

# A pickle names a class by its module, and only this one is sure to stay.
for _public in Discretizer, LogisticRegression, LogisticRegressionCV, ModelsByKey, Scorecard, SeparationWarning:
    _public.__module__ = __name__
_moved.keep_resolving(_moved.MOVED)
