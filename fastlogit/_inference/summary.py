"""What a result says of itself in words: its summary, and the notes under its tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastlogit._inference import firth
from fastlogit._inference.report import Report, listed, p_value_text

if TYPE_CHECKING:
    from fastlogit._inference.result import InferenceResult

TOO_LARGE_TO_PROFILE = (
    f"The model is too large for Firth's profile intervals and p-values: the limit is {firth.MOST_PROFILE_WORK:.0e} "
    "for coefficients² x (values in X x (classes - 1) + coefficients²). Ask for method='profile', which will be "
    "slow, or method='wald'."
)


def coefficients(result: InferenceResult, level: float) -> Report:
    lacks_profile = result._is_penalised and result._profiled is None
    lower, upper = (result.conf_int(level, method="wald") * np.nan if lacks_profile else result.conf_int(level)).T
    columns = {name: getattr(result, name) for name in ("coef", "std_err", "z", "p_value")}
    title = [
        heading(result),
        f"{result._method}; {100 * level:g}% {'profile-likelihood' if result._is_penalised else 'Wald'} intervals",
    ]
    return Report(
        result.names, columns | {"lower": lower, "upper": upper}, title, [TOO_LARGE_TO_PROFILE] * lacks_profile
    )


def heading(result: InferenceResult, observed: str | None = None) -> str:
    observed = observed or f"{result.n_obs:,.10g} observations"
    dropped = f" ({result.n_dropped:,} dropped for missing values)" * bool(result.n_dropped)
    return f"{result._model.heading(result.classes)}, from {observed}{dropped}"


def measures(result: InferenceResult) -> list[str]:
    lines = [
        f"Log-likelihood {result.log_likelihood:,.2f}, deviance {result.deviance:,.2f}, AIC {result.aic:,.2f}, "
        f"BIC {result.bic:,.2f}, McFadden's R² {result.pseudo_r2:.4f}",
        f"Likelihood ratio against the null model{adjustment(result)}: {(test := result.lr_test).statistic:,.2f} on "
        f"{test.df:,} df, p-value {p_value_text(test.p_value)}",
    ]
    return lines if test.df and not np.isnan(test.statistic) else lines[:1]


def adjustment(result: InferenceResult) -> str:
    return "" if result._model.uncertainty.plain is None else " (Rao and Scott's, for the robust covariance)"


def notes(result: InferenceResult, references: list[str] | None = None) -> list[str]:
    advice = " (try firth=True)" * result._model.allows_firth
    lists = {
        "Reference levels": list(result._model.terms.references.values()) if references is None else references,
        "Absorbed by the effects, so not estimated": result._absorbed,
        "Aliased, so not estimated": [name for name in result.aliased if name not in result._absorbed],
        f"Separated, so without finite estimates or errors{advice}": result.separated,
        "Decided by a single group, so without robust errors": result._blind,
    }
    lines = [*result._grouping_notes, *(f"{heading}: {listed(names)}" for heading, names in lists.items() if names)]
    return lines if result.converged or result.separated else [*lines, "The fit did not converge."]
