"""What `infer` returns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from fastlogit._designs.design import Design
from fastlogit._errors import ParameterError
from fastlogit._inference import diagnostics
from fastlogit._inference.bootstrap import Bootstrap, bootstrap
from fastlogit._inference.confidence import normal_quantiles
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.firth import Penalised
from fastlogit._inference.formula import FormulaColumns, callers_variables
from fastlogit._inference.model import Model, for_each
from fastlogit._inference.profile import Likelihood, Profile
from fastlogit._inference.report import Report, p_value_text
from fastlogit._inference.sample import Sample
from fastlogit._inference.scan import scan
from fastlogit._inference.term_tests import likelihood_ratios
from fastlogit._inference.variable_effects import variable_effects
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._types import Floats, Indices

MOST_NAMES = 10


class ChiSquaredTest(NamedTuple):
    statistic: float
    df: int
    p_value: float


class Prediction(NamedTuple):
    probability: Floats
    lower: Floats
    upper: Floats


class Likelihoods(NamedTuple):
    """Losses, which are minus the log-likelihoods without the binomial coefficients, and the log of those."""

    loss: float
    null_loss: float
    saturated_loss: float
    log_orderings: float


class InferenceResult:
    """The estimates of `infer`, with their uncertainty. Print it for a summary.

    Attributes
    ----------
    names : list of str
        The coefficients, the intercept first. With more than two classes they repeat for each class after the first,
        as ``"class: name"``. An ordinal model's thresholds come last, as ``"lower|higher"``.
    coef, std_err, z, p_value : ndarray of shape (len(names),)
        NaN where aliased.
    cov : ndarray of shape (len(names), len(names))
    classes : ndarray
        The first is the reference.
    aliased, separated : list of str
        The columns that have no estimate, and those whose estimates are infinite.
    converged : bool
    n_obs : float
        The number of rows, or the sum of `sample_weight`.
    n_dropped : int
        The rows that ``missing="drop"`` left out.
    log_likelihood, null_log_likelihood, deviance, null_deviance, aic, bic : float
    pseudo_r2 : float
        McFadden's.
    lr_test : (statistic, df, p_value)
        The likelihood-ratio test against the null model, which has only the intercept and the offset.
    """

    _sample: Sample | None = None  # a pickle has none
    n_dropped = 0

    def __init__(
        self,
        model: Model,
        classes: np.ndarray,
        n_obs: float,
        likelihoods: Likelihoods,
        sensitivity: Sensitivity | None,
        *,
        sample: Sample,
        lr_statistic: float,
        profiled: Design | None,
        converged: bool,
        separated: list[str],
        method: str,
    ) -> None:
        self._model, self._sensitivity, self._profiled, self._method = model, sensitivity, profiled, method
        self._limits: dict[float, Floats] = {}
        self._sample, layout, terms, complete = sample, model.layout, model.terms, sample.request.complete
        self.n_dropped = 0 if complete is None else int(np.count_nonzero(~complete))
        self.classes, self.n_obs, self.converged, self.separated = classes, n_obs, converged, separated
        self.names = model.names(classes)
        self.aliased = [terms.names[at] for at in np.delete(np.arange(len(terms.names)), model.kept)]
        self.coef = model.padded(layout.unshifted(model.parameters, model.shift))
        self.std_err = model.padded(np.linalg.norm(layout.unshifted(model.root, model.shift), axis=1))
        self.z = self.coef / self.std_err

        loss, null_loss, saturated_loss, log_orderings = likelihoods
        self.log_likelihood, self.null_log_likelihood = log_orderings - loss, log_orderings - null_loss
        self.deviance, self.null_deviance = (max(2 * (value - saturated_loss), 0.0) for value in (loss, null_loss))
        self.aic = 2 * layout.size - 2 * self.log_likelihood
        self.bic = float(np.log(n_obs)) * layout.size - 2 * self.log_likelihood
        self.pseudo_r2 = 1 - loss / null_loss if null_loss else np.nan
        df = len(layout.slopes)
        self.lr_test = ChiSquaredTest(lr_statistic, df, float(chdtrc(df, lr_statistic)) if df else np.nan)

    @cached_property
    def _profile(self) -> Profile:
        assert self._profiled is not None
        return Profile(Penalised(self._profiled, self._model.layout), self._model.parameters)

    def _rows_for(self, method: str) -> Sample:
        if self._sample is None:
            raise ValueError(f"{method} needs the rows of the fit, which a pickle does not hold. Call infer again.")
        self._sample.check_unchanged(method)
        return self._sample

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_profile"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_profiled" not in state:  # 0.1.0 pickled the profile itself
            self._profiled = getattr(vars(self).pop("_profile"), "design", None)

    @cached_property
    def cov(self) -> Floats:
        root = self._model.padded(self._model.layout.unshifted(self._model.root, self._model.shift))
        return root @ root.T

    @cached_property
    def p_value(self) -> Floats:
        if self._profiled is None:
            return 2 * ndtr(-np.abs(self.z))
        with np.errstate(all="ignore"):
            statistics = [self._profile.statistic(row[None]) for row in self._combinations()]
        return self._model.padded(chdtrc(1, statistics))

    def _combinations(self) -> Floats:
        """Each coefficient as a combination of the model's parameters."""
        return self._model.layout.unshifted(np.eye(self._model.layout.size), self._model.shift)

    def conf_int(self, level: float = 0.95, *, method: str | None = None) -> Floats:
        """Lower and upper limits, of shape (len(names), 2).

        `method` is "wald" or "profile". By default Firth's fit has profile-likelihood limits, and any other Wald's.
        """
        quantiles = normal_quantiles(level)
        if method not in (None, "wald", "profile"):
            raise ParameterError(f"method must be 'wald' or 'profile'; got {method!r:.80}.")
        if method == "wald" or (method is None and self._profiled is None):
            return self.coef[:, None] + self.std_err[:, None] * quantiles
        if level not in self._limits:
            with np.errstate(all="ignore"):
                profile = self._profile_of_rows() if self._profiled is None else self._profile
                limits = [[profile.limit(row, side) for side in quantiles] for row in self._combinations()]
            self._limits[level] = self._model.padded(np.array(limits))
        return self._limits[level].copy()

    def _profile_of_rows(self) -> Profile:
        sample = self._estimated_rows_for("A profile")
        objective = Penalised if sample.request.is_penalised else Likelihood
        return Profile(objective(*sample.problem[:2]), self._model.parameters)

    def _estimated_rows_for(self, method: str) -> Sample:
        if not self.converged:
            cause = "is separated" if self.separated else "did not converge"
            raise ValueError(f"{method} needs a finite estimate, but the fit {cause}. Try firth=True.")
        return self._rows_for(method)

    def odds_ratios(self, level: float = 0.95, *, method: str | None = None) -> Report:
        """``exp(coef)``, as a table with `names`, `odds_ratio`, `lower`, `upper` and `p_value`. See `conf_int`."""
        with np.errstate(over="ignore"):
            ratio, (lower, upper) = np.exp(self.coef), np.exp(self.conf_int(level, method=method).T)
        columns = {"odds_ratio": ratio, "lower": lower, "upper": upper, "p_value": self.p_value.copy()}
        return Report(self.names, columns, [f"Odds ratios, with {100 * level:g}% intervals"], self._notes())

    def marginal_effects(self, level: float = 0.95, *, by: str = "column") -> Report:
        """The effect on the probability, averaged over the rows of the fit.

        By "column", it is the derivative in each matrix column. By "variable", a number's is its derivative through
        all interactions and transforms, and a category's is the change from its reference to each other level.

        A table with `names`, `effect`, `std_err`, `z`, `p_value`, `lower` and `upper`. With more than two classes,
        it covers every class's probability.
        """
        quantiles, model, references = normal_quantiles(level), self._model, None
        if by not in ("column", "variable"):
            raise ParameterError(f"by must be 'column' or 'variable'; got {by!r:.80}.")
        if self._sensitivity is None:
            raise ValueError("A conditional model has no intercepts, so it has no marginal effects. Use odds_ratios.")
        shown = slice(-1 if len(self.classes) == 2 else 0, None)
        found = np.array(self._sensitivity.effects(model.layout, model.parameters, model.root))[:, shown]
        names, values = model.terms.names, np.full((*found.shape[:2], len(model.terms.names)), np.nan)
        values[..., model.kept] = found
        if by == "variable" and names:
            effects = variable_effects(self._rows_for("marginal_effects(by='variable')"), model, values)
            names, values = [each.name for each in effects], np.empty((*found.shape[:2], len(effects)))
            for at, each in enumerate(effects):
                values[..., at] = each.values[:, shown]
            references = list(dict.fromkeys(each.reference for each in effects if each.reference))
        effect, error = values.reshape(2, values[0].size)
        with np.errstate(all="ignore"):
            z, (lower, upper) = effect / error, effect + quantiles[:, None] * error
        columns = {"effect": effect, "std_err": error, "z": z, "p_value": 2 * ndtr(-np.abs(z))}
        title = [f"Average marginal effects, with {100 * level:g}% intervals"]
        names = names if len(self.classes) == 2 else for_each(self.classes, names)
        return Report(names, columns | {"lower": lower, "upper": upper}, title, self._notes(references))

    def wald_tests(self) -> Report:
        """For each term, the test that all its coefficients are zero: `names`, `statistic`, `df` and `p_value`."""
        members = self._model.members()
        tests = [(self._model.wald_statistic(tested), len(tested)) for tested in members.values()]
        return _tests(list(members), tests, "Wald tests", self._notes())

    def term_tests(self) -> Report:
        """The likelihood-ratio test of dropping each term: `names`, `statistic`, `df` and `p_value`.

        As in R's ``drop1``, a term that is part of an interaction is not dropped.
        """
        sample, marginal = self._rows_for("term_tests"), self._model.terms.marginal()
        names = [term for term in dict.fromkeys(self._model.terms.owners) if term not in marginal]
        with np.errstate(all="ignore"):
            tests = likelihood_ratios(sample, self._model, names)
        notes = [f"Part of an interaction, so not dropped: {listed(marginal)}"] * bool(marginal)
        notes += [
            "These tests ignore the robust covariance, which wald_tests uses."
        ] * sample.request.covariance.is_robust
        return _tests(names, tests, "Likelihood-ratio tests", notes + self._notes())

    @property
    def rows(self) -> Indices:
        """The positions of the rows that were fitted, among those given."""
        return self._rows_for("rows").positions

    def residuals(self, kind: str = "deviance") -> Floats:
        """One for each fitted row, of the kind "deviance", "pearson" or "response".

        With more than two classes, deviance residuals have no sign, and the others have a column for each class.
        """
        with np.errstate(all="ignore"):
            return diagnostics.residuals(self._rows_for("residuals"), self._model, kind)

    def influence(self) -> Report:
        """A table of each fitted row's `leverage` and `cooks_distance`, with its position for a name."""
        with np.errstate(all="ignore"):
            leverage, distance = diagnostics.influence(sample := self._rows_for("influence"), self._model)
        columns = {"leverage": leverage, "cooks_distance": distance}
        return Report(sample.positions.tolist(), columns, ["Influence of each row"], self._notes([]))

    def bootstrap(self, n: int, random_state: Any = None) -> Bootstrap:
        """Fit `n` resamples of the rows, or of the fit's `groups` or `strata`.

        A table with `names`, `coef`, `std_err` and the percentile limits `lower` and `upper`. It also has `samples`,
        `conf_int(level)` and `n_separated`. `random_state` is anything that ``numpy.random.default_rng`` takes.
        """
        with np.errstate(all="ignore"):
            return bootstrap(self._estimated_rows_for("bootstrap"), self._model, self.names, self.coef, n, random_state)

    def scan(self, candidates: Any, test: str = "wald", *, verbose: bool | None = None) -> Report:
        """Add each column of `candidates` in turn to this model of two classes.

        Parameters
        ----------
        candidates : array, memory-mapped array, sparse matrix or table of shape (n_rows, n_candidates)
        test : {"wald", "score", "firth"}, default="wald"
            "wald" and "firth" refit the whole model for each column. "score" does not, and its `coef` is the first
            Newton step from zero.
        verbose : bool, default=None
            Whether to draw a progress bar. By default one appears after two seconds.

        Returns
        -------
        table
            With `names`, `coef`, `std_err`, `z`, `p_value` and `reason`. A column without an estimate has NaN, and
            the reason "constant", "aliased", "separating" or "not converged".
        """
        with np.errstate(all="ignore"):
            return scan(self._rows_for("scan"), candidates, test, verbose)

    def predict(self, X: Any, offset: Any = None, level: float = 0.95, *, strata: Any = None) -> Prediction:
        """The `probability` for new rows, with the `lower` and `upper` limits of its confidence interval.

        With two classes each is a vector, for ``classes[1]``; with more, each has a column for every class.
        A conditional model needs `strata`, and gives each row's probability of being its stratum's only case.
        """
        if is_dask(X):
            raise ValueError("predict needs X in memory. Call it on each partition, with map_partitions or map_blocks.")
        context = callers_variables() if isinstance(self._model.terms.source, FormulaColumns) else {}
        found = self._model.predict(X, offset, strata, normal_quantiles(level)[1], context)
        return Prediction(*(values[:, 1].copy() if len(self.classes) == 2 else values for values in found))

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas data frame of `coef`, `std_err`, `z`, `p_value`, `lower` and `upper`, indexed by name."""
        return self._summary(level).to_frame()

    def _summary(self, level: float = 0.95) -> Report:
        lower, upper = self.conf_int(level).T
        columns = {"coef": self.coef, "std_err": self.std_err, "z": self.z, "p_value": self.p_value}
        dropped = f" ({self.n_dropped:,} dropped for missing values)" if self.n_dropped else ""
        title = [
            f"{self._model.heading(self.classes)}, from {self.n_obs:,.10g} observations{dropped}",
            f"{self._method}; {100 * level:g}% {'Wald' if self._profiled is None else 'profile-likelihood'} intervals",
        ]
        fit = [
            f"Log-likelihood {self.log_likelihood:,.2f}, deviance {self.deviance:,.2f}, AIC {self.aic:,.2f}, "
            f"BIC {self.bic:,.2f}, McFadden's R² {self.pseudo_r2:.4f}"
        ]
        if (test := self.lr_test).df:
            fit += [
                f"Likelihood ratio against the null model: {test.statistic:,.2f} on {test.df:,} df, "
                f"p-value {p_value_text(test.p_value)}"
            ]
        return Report(self.names, columns | {"lower": lower, "upper": upper}, title, fit + self._notes())

    def _notes(self, references: list[str] | None = None) -> list[str]:
        lists = {
            "Reference levels": list(self._model.terms.references.values()) if references is None else references,
            "Aliased, so not estimated": self.aliased,
            "Separated, so the estimates and their errors mean nothing (try firth=True)": self.separated,
        }
        notes = [f"{heading}: {listed(names)}" for heading, names in lists.items() if names]
        return notes if self.converged or self.separated else [*notes, "The fit did not converge."]

    def __repr__(self) -> str:
        return repr(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(map(repr, names[:MOST_NAMES])) + more


def _tests(names: list[str], tests: list[tuple[float, int]], title: str, notes: list[str]) -> Report:
    statistic, df = np.array(tests).reshape(-1, 2).T
    columns = {"statistic": statistic, "df": df.astype(np.intp), "p_value": np.where(df, chdtrc(df, statistic), np.nan)}
    return Report(names, columns, [title], notes)
