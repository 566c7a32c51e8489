"""Formulas, through formulaic, which the modules that need it import late."""

from fastlogit._inference.formula.columns import FormulaColumns, FormulaRows
from fastlogit._inference.formula.reading import column, open_table, read_formula, split_random

__all__ = ["FormulaColumns", "FormulaRows", "column", "open_table", "read_formula", "split_random"]
