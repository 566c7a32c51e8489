"""The methods that write a fitted model in other languages."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._estimators import penalties
from fastlogit._estimators.model import LogisticModel
from fastlogit._estimators.parameters import given_alpha
from fastlogit._export import as_onnx, as_sklearn, as_sql
from fastlogit._export.formula import formula_of


class ExportingModel(LogisticModel):
    def to_sql(self, dialect: str = "sqlite", *, offset: Any = None) -> Any:
        """The probabilities as SQL over the input columns. An array's are called x0, x1, ...

        Parameters
        ----------
        dialect : str, default="sqlite"
            "sqlite", "duckdb", "postgres", "mysql", "spark", or another that sqlglot writes.
        offset : str, list of str or float, optional
            The name of the offset's column (one for each margin), or 0 for none. Needed if the fit had an offset.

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
        return as_sql(formula_of(self._as_data(), offset=offset), dialect)

    def to_onnx(self, *, offset: Any = None) -> Any:
        """`predict_proba` as an ONNX model that computes in float64. `offset` is as for `to_sql`, and names an input.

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
        return as_onnx(formula_of(self._as_data(), offset=offset))

    def to_sklearn(self, *, offset: float | None = None) -> Any:
        """A fitted scikit-learn estimator with the same predictions. If the fit had an offset, give 0 to drop it.

        Returns
        -------
        LogisticRegression, OneVsRestClassifier or Pipeline
            With categorical columns or `handle_missing="indicator"`, a pipeline that starts with their encoder.

        Examples
        --------
        >>> from fastlogit import LogisticRegression
        >>> exported = LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"]).to_sklearn()
        >>> type(exported).__module__.split(".")[0], exported.predict([[2.0]]).tolist()
        ('sklearn', ['yes'])
        """
        model = self._as_data()
        given, found = model.parameters, model.attributes
        if "alpha_" in found:  # as cross-validation chose them
            alpha, l1_ratio = (float(np.ravel(found[name])[0]) for name in ("alpha_", "l1_ratio_"))
        else:
            alpha = penalties.strength(given["penalty"], given["C"], given_alpha(given["alpha"]))
            l1_ratio = penalties.l1_share(given["penalty"], given["l1_ratio"])
        settings = given | {"alpha": alpha, "l1_ratio": l1_ratio, "n_iter": np.max(found.get("n_iter_", 0))}
        return as_sklearn(formula_of(model, offset=offset), settings)
