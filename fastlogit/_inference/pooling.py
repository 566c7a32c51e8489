"""Rubin's rules, over fits to tables whose missing values were imputed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fastlogit._inference.delta import quantiles, wald_columns
from fastlogit._inference.estimates import Estimates
from fastlogit._inference.report import Report, listed
from fastlogit._inference.result import InferenceResult
from fastlogit._types import Floats


class Pooled(Report):
    """It prints as a table of `coef`, `std_err`, `z`, `df`, `p_value`, `lower`, `upper` and `missing_information`."""

    def __init__(self, results: list[InferenceResult], level: float) -> None:
        first, count, coefs = results[0], len(results), np.array([each.coef for each in results])
        df = min(first._model.uncertainty.df, max(first.n_obs - first._model.layout.size, 1))
        coef, errors, dfs, lost = _rubin(coefs, np.array([each.std_err for each in results]), df)
        self.classes, self._link = first.classes, first._model.link
        self.cov = sum(each.cov for each in results) / count + (1 + 1 / count) * np.cov(coefs, rowvar=False)
        wald = wald_columns(coef, errors, dfs, level)
        columns = {"coef": coef, "std_err": errors, "z": wald["z"], "df": dfs} | wald | {"missing_information": lost}
        title = [
            first._model.heading(first.classes),
            f"{count} fits pooled by Rubin's rules; {100 * level:g}% intervals",
        ]
        lacking = [name for name, error in zip(first.names, errors, strict=True) if np.isnan(error)]
        super().__init__(
            first.names, columns, title, [f"Without an error in some fit: {listed(lacking)}"] * bool(lacking)
        )

    def conf_int(self, level: float = 0.95) -> Floats:
        """Lower and upper limits, of shape (len(names), 2)."""
        return self["coef"][:, None] + self["std_err"][:, None] * quantiles(level, self["df"])

    def odds_ratios(self, level: float = 0.95) -> Report:
        """``exp(coef)``, as a table with `names`, `odds_ratio`, `lower`, `upper` and `p_value`."""
        self._link.check_odds("odds_ratios")
        with np.errstate(over="ignore"):
            ratio, (lower, upper) = np.exp(self["coef"]), np.exp(self.conf_int(level).T)
        columns = {"odds_ratio": ratio, "lower": lower, "upper": upper, "p_value": self["p_value"].copy()}
        return Report(self.names, columns, [f"Pooled odds ratios, with {100 * level:g}% intervals"], self._notes)


def pool(results: Iterable[Any], level: float = 0.95) -> Any:
    """Combine fits of one model to several imputations of a table, by Rubin's rules.

    Parameters
    ----------
    results : two or more results of `infer`, or tables from their `margins` or `contrast`
    level : float, default=0.95

    Returns
    -------
    table
        From results: `names`, `coef`, `std_err`, `z`, Barnard and Rubin's `df`, `p_value`, `lower`, `upper` and the
        fraction of `missing_information`, with `cov`, `conf_int` and `odds_ratios`. From tables, one like them.

    Examples
    --------
    >>> from fastlogit import infer, pool
    >>> pool(infer([[0], [1]], [10, cured], trials=30) for cured in (18, 20, 22)).coef.round(3)
    array([-0.693,  1.397])
    """
    results = list(results) if isinstance(results, Iterable) and not isinstance(results, Report) else [results]
    if len(results) < 2 or not any(
        all(isinstance(each, kind) for each in results) for kind in (InferenceResult, Estimates)
    ):
        raise ValueError("pool takes two or more results of infer, or two or more of their margins or contrasts.")
    first = results[0]
    for at, other in enumerate(results):
        for (what, one), two in zip(_facts(first).items(), _facts(other).values(), strict=True):
            if one != two:
                raise ValueError(f"Only fits of one model can be pooled, but 0 and {at} differ in their {what}.")
    with np.errstate(all="ignore"):
        if isinstance(first, InferenceResult):
            return Pooled(results, level)
        values, errors = np.array([[each._scaled.values, each._scaled.errors] for each in results]).swapaxes(0, 1)
        values, errors, df, _ = _rubin(values, errors, first._scaled.df)
    scaled = replace(first._scaled, values=values, errors=errors, df=df)
    title = f"{first._subject}, {len(results)} pooled"
    return Estimates(first._axes, scaled, level, title, list(dict.fromkeys(n for each in results for n in each._notes)))


def _facts(result: Any) -> dict[str, Any]:
    if isinstance(result, Estimates):
        return {"rows": result.names, "kind": (result._subject, result._scaled.family)}
    terms = result._model.terms
    facts = {"coefficients": result.names, "classes": result.classes.tolist(), "observations": result.n_obs}
    facts |= {"method": result._method.split(";")[1:], "kind": (type(result._model), result._is_penalised)}
    facts |= {"link": result.link, "groups": list(getattr(result._model, "lookups", ()))}
    factors = [factor for product in terms.products() for factor in product.factors]
    facts["reference levels"] = [each.reference_first() for each in factors if each.levels is not None]
    learnt = getattr(getattr(terms.source, "spec", None), "transform_state", {}), getattr(terms.source, "frozen", None)
    what = (
        "knots, centres or scales, which come from each table, so that the coefficients mean different things. Give "
        "those as numbers, or pool the fits' margins or contrasts"
    )
    with np.printoptions(precision=17, threshold=10**9):
        return facts | {
            what: repr([sorted(learnt[0].items()), learnt[1] and sorted(map(repr, learnt[1].constants.values()))])
        }


def _rubin(values: Floats, errors: Floats, df: float) -> tuple[Floats, Floats, Floats, Floats]:
    """The means, their errors, Barnard and Rubin's degrees of freedom, and the fractions of missing information."""
    count = len(values)
    between = (1 + 1 / count) * values.var(axis=0, ddof=1)
    total = (errors**2).mean(axis=0) + between
    share = between / total
    observed = df if df == np.inf else (df + 1) / (df + 3) * df * (1 - share)
    dfs = 1 / (share**2 / (count - 1) + 1 / observed)
    return values.mean(axis=0), np.sqrt(total), dfs, share + 2 / (dfs + 3) * (1 - share)
