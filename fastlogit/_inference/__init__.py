"""Unpenalised fits with standard errors, intervals and tests."""

from fastlogit._inference.entry import infer

__all__ = ["infer"]
