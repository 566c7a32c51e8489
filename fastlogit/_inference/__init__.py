"""Unpenalised fits with standard errors, intervals and tests."""

from fastlogit._inference.entry import infer
from fastlogit._inference.pooling import pool

__all__ = ["infer", "pool"]
