"""The methods that write a fitted model in other languages."""

from __future__ import annotations

from typing import Any

from fastlogit._estimators.model import LogisticModel
from fastlogit._export import as_onnx, as_sql
from fastlogit._export.formula import formula_of


class ExportingModel(LogisticModel):
    def to_sql(self, dialect: str = "sqlite") -> Any:
        """The probabilities as SQL over the input columns. An array's are called x0, x1, ...

        Parameters
        ----------
        dialect : str, default="sqlite"
            "sqlite", "duckdb", "postgres", "spark", or another that sqlglot writes.

        Returns
        -------
        str or dict
            One expression for the probability of `classes_[1]`, or for more classes, or labels, one for each.

        Examples
        --------
        >>> import sqlite3
        >>> from fastlogit import LogisticRegression
        >>> sql = LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"]).to_sql()
        >>> sqlite3.connect(":memory:").execute(f"SELECT ROUND({sql}, 3) FROM (SELECT 2 AS x0)").fetchall()
        [(0.661,)]
        """
        return as_sql(formula_of(self._as_data()), dialect)

    def to_onnx(self) -> Any:
        """`predict_proba` as an ONNX model that computes in float64.

        Returns
        -------
        onnx.ModelProto
            Its output is "probabilities". Its input is "X", or for a table, one of shape [None, 1] for each column.

        Examples
        --------
        >>> from fastlogit import LogisticRegression
        >>> graph = LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"]).to_onnx().graph
        >>> graph.input[0].name, graph.output[0].name
        ('X', 'probabilities')
        """
        return as_onnx(formula_of(self._as_data()))
