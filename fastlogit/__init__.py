"""Logistic regression that reaches the optimum fast."""

from fastlogit import kernels
from fastlogit._config import show_config
from fastlogit._errors import SeparationWarning
from fastlogit._estimators.logistic import LogisticRegression

__all__ = ["LogisticRegression", "SeparationWarning", "kernels", "show_config"]
