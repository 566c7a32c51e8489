"""What `infer` returns."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogit._cached import cached_property
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import ParameterError
from fastlogit._inference import diagnostics, firth, hypotheses, margins, paper_table, restrictions, summary, validation
from fastlogit._inference.bootstrap import Bootstrap, bootstrap
from fastlogit._inference.brant import brant_tests
from fastlogit._inference.combinations import Combinations
from fastlogit._inference.delta import ChiSquaredTest, Uncertainty, p_values
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.estimates import Estimates
from fastlogit._inference.families import Matched, Problem
from fastlogit._inference.fitting import Fit
from fastlogit._inference.margins import Margins
from fastlogit._inference.observations import Observations
from fastlogit._inference.paper_table import PaperTable
from fastlogit._inference.profile import Profile
from fastlogit._inference.report import Report, listed
from fastlogit._inference.sample import Sample, is_copied
from fastlogit._inference.scan import scan
from fastlogit._types import Floats, Indices, Mask


class Prediction(NamedTuple):
    probability: Floats
    lower: Floats
    upper: Floats


class InferenceResult:
    """The estimates of `infer`, with their uncertainty. Print it for a summary.

    Attributes
    ----------
    names : list of str
        The coefficients, the intercept first. With more than two classes they repeat for each class after the first,
        as ``"class: name"``. An ordinal model's thresholds come last, as ``"lower|higher"``.
    coef, std_err, z, p_value : ndarray of shape (len(names),)
        NaN where aliased. A separated `coef` is infinite, and has NaN for the others.
    cov : ndarray of shape (len(names), len(names))
    classes : ndarray
        The first is the reference.
    aliased, separated : list of str
        The columns that have no estimate, and those whose estimates are infinite.
    converged : bool
    link : str
    n_obs : float
        The number of rows, or the sum of frequency weights.
    n_dropped : int
        The rows that ``missing="drop"`` left out.
    log_likelihood, null_log_likelihood, deviance, null_deviance, aic, bic : float
    pseudo_r2 : float
        McFadden's.
    lr_test : (statistic, df, p_value)
        The likelihood-ratio test against the null model, which has only the intercept and the offset.
    """

    _sample: Sample | None = None  # a pickle has none
    _profiled: Design | None = None  # the rows of Firth's fit, unless they are too many
    _is_penalised = False
    _blind: tuple[str, ...] = ()
    _fitted: Mask | None = None  # of the rows, if absorbed effects dropped some
    _absorbed: Sequence[str] = ()
    _grouping_notes: Sequence[str] = ()
    _deferred: tuple[str, ...] = ("_sensitivity", "_null")  # what needs the rows, and so is worked out before a pickle
    _refused: ClassVar[dict[str, str]] = {}  # methods, and what they are not available with
    n_dropped = 0

    def __init__(self, fit: Fit, sample: Sample, observations: Observations) -> None:
        request, (design, layout, _), loss = sample.request, fit.problem, fit.estimate.loss
        self._sample, self._model = sample, (model := fit.model(request.family, request.terms))
        method = (
            "Firth's penalised likelihood"
            if request.is_penalised
            else request.family.method(sample.design, request.covariance)
        )
        self._method = f"{method}; {request.covariance.description}"
        self._limits: dict[float, Floats] = {}
        self._is_penalised = request.is_penalised
        self.n_dropped = 0 if request.complete is None else int(np.count_nonzero(~request.complete))
        self.classes, self.n_obs, self.converged = observations.data.classes, observations.count, fit.converged
        self.names, columns = model.names(self.classes), np.array(model.terms.names, object)
        self.aliased = np.delete(columns, model.kept).tolist()
        self.separated = columns[model.kept[fit.separating]].tolist()
        uncertainty = self._uncertainty()
        self.coef, self.std_err = model.padded(fit.coefficients()), model.padded(uncertainty.errors())
        self.z = self.coef / self.std_err
        self._blind = tuple(self.names[at] for at in model.reported[uncertainty.are_blind() & ~uncertainty.are_lost()])

        is_matched, size = isinstance(request.family, Matched), layout.size + request.family.n_absorbed
        saturated_loss, orderings = (0, 0) if is_matched else (observations.saturated_loss, observations.log_orderings)
        self._losses = loss, saturated_loss, orderings
        self.log_likelihood, self.deviance = orderings - loss, max(2 * (loss - saturated_loss), 0.0)
        self.aic = 2 * size - 2 * self.log_likelihood
        self.bic = float(np.log(self.n_obs)) * size - 2 * self.log_likelihood
        self._describe(fit.problem, request.family)
        if request.is_penalised:
            profile = Profile(firth.Penalised(design, layout), model.parameters)
            statistic = profile.statistic(np.eye(layout.size)[layout.slopes]) if layout.n_columns else 0.0
            self.lr_test = model.uncertainty[layout.slopes].ratio_test(statistic)
            if firth.can_profile(design, layout):  # intervals at any level need the data, which the caller may change
                self._profiled = copy.deepcopy(design) if isinstance(design, LocalDesign) else design
        if request.family.groupings:  # its problem holds a copy of the rows, and effects to start from
            vars(sample)["problem"] = fit.problem
        elif not is_copied(sample.design, request):
            self._sensitivity = request.family.sensitivity(model, design, request.covariance)
            self._null = request.family.null_loss(sample.design)

    def _describe(self, problem: Problem, family: Any) -> None:
        """Take what more a kind of result shows."""

    @cached_property
    def _sensitivity(self) -> Sensitivity | None:
        request = (sample := self._rows_for("marginal_effects")).request
        with np.errstate(all="ignore"):
            return request.family.sensitivity(self._model, sample.problem.design, request.covariance)

    @cached_property
    def _null(self) -> float:
        """The null model's loss."""
        with np.errstate(all="ignore"):
            return (sample := self._rows_for("lr_test")).request.family.null_loss(sample.design)

    @cached_property
    def null_log_likelihood(self) -> float:
        return self._losses[2] - self._null

    @cached_property
    def null_deviance(self) -> float:
        return max(2 * (self._null - self._losses[1]), 0.0)

    @cached_property
    def pseudo_r2(self) -> float:
        return 1 - self._losses[0] / self._null if self._null else np.nan

    @cached_property
    def lr_test(self) -> ChiSquaredTest:
        with np.errstate(all="ignore"):
            tested = self._model.uncertainty[self._model.layout.slopes]
            return tested.ratio_test(max(2 * (self._null - self._losses[0]), 0.0))

    @property
    def link(self) -> str:
        return self._model.link.name

    def _uncertainty(self) -> Uncertainty:
        """Of the coefficients that are not aliased."""
        return self._model.uncertainty.through(self._model.unshifted)

    @cached_property
    def _profile(self) -> Profile:
        assert self._profiled is not None
        return Profile(firth.Penalised(self._profiled, self._model.layout), self._model.parameters)

    def _rows_for(self, method: str) -> Sample:
        if method in self._refused:
            raise ValueError(f"{method} is not available with {self._refused[method]}.")
        if self._sample is None:
            raise ValueError(f"{method} needs the rows of the fit, which a pickle does not hold. Call infer again.")
        if self._sample.request.covariance.second and method in ("bootstrap", "validate", "scan", "brant_test"):
            raise ValueError(f"{method} is not available with two columns of groups.")
        self._sample.check_unchanged(method)
        return self._sample

    def __getstate__(self) -> dict[str, Any]:
        for name in self._deferred if self._sample else ():
            getattr(self, name)
        return {name: value for name, value in vars(self).items() if name != "_profile"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_profile" in state:  # 2b2a515 pickled the profile itself
            self._profiled = getattr(vars(self).pop("_profile"), "design", None)
        self._is_penalised |= self._profiled is not None

    @cached_property
    def cov(self) -> Floats:
        uncertainty = self._uncertainty().through(self._model.padded)
        cov, is_void = uncertainty.root @ uncertainty.root.T, np.isnan(self.std_err)
        if uncertainty.overlap is not None:
            cov -= uncertainty.overlap @ uncertainty.overlap.T
            np.fill_diagonal(cov, self.std_err**2)
        cov[is_void] = cov[:, is_void] = np.nan
        return cov

    @cached_property
    def p_value(self) -> Floats:
        if self._profiled is None:
            return np.nan * self.z if self._is_penalised else p_values(self.z, self._model.uncertainty.df)
        with np.errstate(all="ignore"):
            return self._combinations(None).p_values()

    def _combinations(self, method: str | None, matrix: Any = None) -> Combinations:
        """By default, each coefficient by itself."""
        matrix = sp.eye_array(len(self.names), format="csr") if matrix is None else matrix
        if method not in (None, "wald", "profile"):
            raise ParameterError(f"method must be 'wald' or 'profile'; got {method!r:.80}.")
        if method == "wald" or (method is None and not self._is_penalised):
            return Combinations(self._model, matrix)
        if self._profiled is not None:
            return Combinations(self._model, matrix, self._profile)
        if method is None:
            raise ValueError(summary.TOO_LARGE_TO_PROFILE)
        problem = self._estimated_rows_for("A profile").problem
        objective = firth.Penalised(*problem[:2]) if self._is_penalised else problem.likelihood()
        return Combinations(self._model, matrix, Profile(objective, self._model.parameters))

    def conf_int(self, level: float = 0.95, *, method: str | None = None) -> Floats:
        """Lower and upper limits, of shape (len(names), 2).

        `method` is "wald" or "profile". By default Firth's fit has profile-likelihood limits, and any other Wald's.
        """
        if method == "wald" or (method is None and not self._is_penalised):
            return self.coef[:, None] + self.std_err[:, None] * self._model.uncertainty.quantiles(level)
        if level not in self._limits or method not in (None, "profile"):
            with np.errstate(all="ignore"):
                self._limits[level] = self._combinations(method).limits(level)
        return self._limits[level].copy()

    def _estimated_rows_for(self, method: str) -> Sample:
        if not self.converged:
            cause = "is separated" if self.separated else "did not converge"
            advice = " Try firth=True." * self._model.allows_firth
            raise ValueError(f"{method} needs a finite estimate, but the fit {cause}." + advice)
        return self._rows_for(method)

    def odds_ratios(self, level: float = 0.95, *, method: str | None = None) -> Report:
        """``exp(coef)``, as a table with `names`, `odds_ratio`, `lower`, `upper` and `p_value`. See `conf_int`."""
        self._model.link.check_odds("odds_ratios")
        with np.errstate(over="ignore"):
            ratio, (lower, upper) = np.exp(self.coef), np.exp(self.conf_int(level, method=method).T)
        p_value = p_values(self.z, self._model.uncertainty.df) if method == "wald" else self.p_value.copy()
        columns = {"odds_ratio": ratio, "lower": lower, "upper": upper, "p_value": p_value}
        return Report(self.names, columns, [f"Odds ratios, with {100 * level:g}% intervals"], summary.notes(self))

    def marginal_effects(self, level: float = 0.95, *, by: str = "column") -> Report:
        """The effect on the probability, averaged over the rows of the fit.

        By "column", it is the derivative in each matrix column. By "variable", a number's is its derivative through
        all interactions and transforms, and a category's is the change from its reference to each other level.

        A table with `names`, `effect`, `std_err`, `z`, `p_value`, `lower` and `upper`. With more than two classes,
        it covers every class's probability.
        """
        if by not in ("column", "variable"):
            raise ParameterError(f"by must be 'column' or 'variable'; got {by!r:.80}.")
        if self._sensitivity is None:
            raise ValueError("A conditional model has no intercepts, so it has no marginal effects. Use odds_ratios.")
        method, model = "marginal_effects(by='variable')", self._model
        variables = self._rows_for(method).variables(method) if by == "variable" and model.terms.names else None
        with np.errstate(all="ignore"):
            table, references = margins.effects(model, self._sensitivity, variables, self.classes, level)
        return table.extended({}, summary.notes(self, references))

    def margins(self, at: Mapping[str, Any] | None = None, by: Any = None, level: float = 0.95) -> Estimates:
        """The probability, averaged over the rows of the fit.

        Parameters
        ----------
        at : dict, default=None
            Values to set variables to, as in ``{"age": [40, 60]}``. The last variable changes fastest.
        by : str, list of str or array-like of shape (n_rows,), default=None
            The subgroups to average within. With a formula, any column of `data` will do.

        Returns
        -------
        table
            With `names`, `estimate`, `std_err`, `lower` and `upper`. The interval is symmetric in the log odds.
        """
        with np.errstate(all="ignore"):
            return Margins(self._rows_for("margins"), self._model, self.classes, "margins", at, by).levels(level)

    def contrast(
        self,
        variable: str | Mapping[str, Any],
        scale: str = "difference",
        pairwise: bool = False,
        at: Mapping[str, Any] | None = None,
        by: Any = None,
        level: float = 0.95,
    ) -> Estimates:
        """Compare the `margins` between a variable's levels, or between values of a number.

        Parameters
        ----------
        variable : str or dict
            A name, for each level against the reference, or such as ``{"age": (40, 60)}``, for the later values
            against the first.
        scale : {"difference", "ratio", "odds_ratio"}, default="difference"
        pairwise : bool, default=False
            Compare all pairs, with Holm's adjustment of the p-values within each subgroup and setting.
        at, by : as in `margins`

        Returns
        -------
        table
            With `names`, `estimate`, `std_err`, `z`, `p_value`, `lower` and `upper`. A ratio's test and interval are
            those of its logarithm.
        """
        with np.errstate(all="ignore"):
            found = Margins(self._rows_for("contrast"), self._model, self.classes, "contrast", at, by)
            return found.contrasts(variable, scale, pairwise, level)

    def table(
        self,
        per: Mapping[str, float] | None = None,
        labels: Mapping[str, str] | None = None,
        level: float = 0.95,
        *,
        method: str | None = None,
    ) -> PaperTable:
        """The odds ratios for a paper, with counts, reference rows, and a joint test for each factor and curve.

        `per` gives numbers their units, as in ``{"cholesterol": 10}``, and `labels` gives variables other names.
        `method` is as in `conf_int`. The table prints, and has `to_frame`, `to_markdown`, `to_html` and `to_latex`.
        """
        with np.errstate(all="ignore"):
            return paper_table.of(self, per, labels, level, method)

    def test(self, hypotheses: str | Sequence[str], *, method: str | None = None) -> ChiSquaredTest:
        """The joint test of linear hypotheses: `statistic`, `df` and `p_value`.

        Each is an equation in the coefficients' names, such as ``"a = b"`` or ``"2 * a - b = 0.5"``, or a term, whose
        coefficients are then all zero. `method` is "wald" or, for a likelihood ratio, "profile", as in `conf_int`.
        """
        matrix = restrictions.read(hypotheses, self.names, self._model)
        with np.errstate(all="ignore"):
            found = self._combinations(method, matrix[:, :-1]).test(-matrix[:, -1])
        if np.isnan(found.p_value):
            raise ValueError(
                f"{hypotheses!r:.200} has no test: it restricts nothing that is estimated, or leans on a separated "
                "column or on a single group, or has as many parts as there are groups."
            )
        return found

    def compare(self, smaller: InferenceResult) -> ChiSquaredTest:
        """The likelihood-ratio test against a nested fit on the same rows: `statistic`, `df` and `p_value`."""
        if not isinstance(smaller, InferenceResult):
            raise TypeError(f"compare takes a result of infer; got {type(smaller).__name__}.")
        with np.errstate(all="ignore"):
            return hypotheses.compare(self._rows_for("compare"), self._model, smaller._rows_for("compare"))

    def brant_test(self) -> Report:
        """Brant's test of proportional odds, for all terms and then each: `names`, `statistic`, `df` and `p_value`."""
        with np.errstate(all="ignore"):
            tests = brant_tests(self._rows_for("brant_test"), self._model, self.classes)
        return hypotheses.report(tests, "Brant's tests that the odds are proportional", summary.notes(self, []))

    def validate(
        self,
        X: Any = None,
        y: Any = None,
        n: int = 200,
        random_state: Any = None,
        *,
        sample_weight: Any = None,
        weight_type: str | None = None,
        offset: Any = None,
        trials: Any = None,
        groups: Any = None,
        level: float = 0.95,
    ) -> Report:
        """A table with the rows "auc", "brier", and the calibration "slope" and "intercept", for two classes.

        Without X it has `apparent`, on the fit's rows, its `optimism` over `n` resamples as in `bootstrap`, and
        `corrected`. With new rows it has `estimate`, `std_err`, `lower` and `upper`. The other arguments then
        describe those rows as in `infer`, and a formula's y may be left to X.
        """
        validation.check_kind(self._model)
        given = {"y": y, "sample_weight": sample_weight, "offset": offset, "trials": trials, "groups": groups}
        with np.errstate(all="ignore"):
            if X is not None:
                return validation.external(self._model, self.classes, X, given, weight_type, level)
            if any(value is not None for value in [*given.values(), weight_type]):
                raise ValueError("Without X, validate uses the fit's own rows, outcome, weights, offset and groups.")
            return validation.internal(self._estimated_rows_for("validate"), self._model, n, random_state)

    def wald_tests(self) -> Report:
        """For each term, the test that all its coefficients are zero: `names`, `statistic`, `df` and `p_value`."""
        model = self._model
        tests = {term: model.uncertainty[own].wald_test(model.parameters[own]) for term, own in model.members().items()}
        return hypotheses.report(tests, "Wald tests", summary.notes(self))

    def term_tests(self) -> Report:
        """The likelihood-ratio test of dropping each term: `names`, `statistic`, `df` and `p_value`.

        As in R's ``drop1``, a term that is part of an interaction is not dropped.
        """
        sample, marginal = self._rows_for("term_tests"), self._model.terms.marginal()
        names = [term for term in dict.fromkeys(self._model.terms.owners) if term not in marginal]
        with np.errstate(all="ignore"):
            tests = dict(zip(names, hypotheses.term_tests(sample, self._model, names), strict=True))
        notes = [f"Part of an interaction, so not dropped: {listed(marginal)}"] * bool(marginal)
        return hypotheses.report(
            tests, f"Likelihood-ratio tests{summary.adjustment(self)}", notes + summary.notes(self)
        )

    @property
    def rows(self) -> Indices:
        """The positions of the rows that were fitted, among those given."""
        return self._in_fit(self._rows_for("rows").positions)

    def _in_fit(self, values: Any) -> Any:
        return values if self._fitted is None else values[self._fitted]

    def residuals(self, kind: str = "deviance") -> Floats:
        """One for each fitted row, of the kind "deviance", "pearson" or "response".

        With more than two classes, deviance residuals have no sign, and the others have a column for each class.
        """
        with np.errstate(all="ignore"):
            return self._in_fit(diagnostics.residuals(self._rows_for("residuals"), self._model, kind))

    def influence(self) -> Report:
        """A table of each fitted row's `leverage` and `cooks_distance`, with its position for a name."""
        with np.errstate(all="ignore"):
            leverage, distance = diagnostics.influence(sample := self._rows_for("influence"), self._model)
        columns = {"leverage": leverage, "cooks_distance": distance}
        return Report(sample.positions.tolist(), columns, ["Influence of each row"], summary.notes(self, []))

    def bootstrap(self, n: int, random_state: Any = None) -> Bootstrap:
        """Fit `n` resamples of the rows, or of the fit's `groups` or `strata`.

        A table with `names`, `coef`, `std_err` and the percentile limits `lower` and `upper`. It also has `samples`,
        `conf_int(level)` and `n_separated`. `random_state` is anything that ``numpy.random.default_rng`` takes.
        """
        with np.errstate(all="ignore"):
            return bootstrap(self._estimated_rows_for("bootstrap"), self._model, self.names, self.coef, n, random_state)

    def scan(self, candidates: Any, test: str | None = None, *, verbose: bool | None = None) -> Report:
        """Add each column of `candidates` in turn to this model of two classes.

        Parameters
        ----------
        candidates : array, memory-mapped array, sparse matrix or table of shape (n_rows, n_candidates)
            Each column is tested on the rows where it is not missing.
        test : {"wald", "score", "firth"}, default=None
            By default "firth" for Firth's fit, and else "wald". Both refit the whole model for each column. "score"
            does not, and its `coef` is the first Newton step from zero.
        verbose : bool, default=None
            Whether to draw a progress bar. By default one appears after two seconds.

        Returns
        -------
        table
            With `names`, `coef`, `std_err`, `z`, `p_value`, its natural logarithm `log_p_value`, `n_obs` and `reason`.
            A column without an estimate has NaN, and the reason "constant", "aliased", "separating", "decided by one
            group" or "not converged".
        """
        with np.errstate(all="ignore"):
            return scan(self._rows_for("scan"), candidates, test, verbose)

    def predict(
        self,
        X: Any,
        offset: Any = None,
        level: float = 0.95,
        *,
        strata: Any = None,
        absorb: Any = None,
        random: Any = None,
    ) -> Prediction:
        """The `probability` for new rows, with the `lower` and `upper` limits of its confidence interval.

        With two classes each is a vector, for ``classes[1]``; with more, each has a column for every class.
        A conditional model needs `strata`, and gives each row's probability of being its stratum's only case.
        The groups of `absorb` or `random` come from X's columns of those names, unless they are given as in `infer`.
        A new group of `random` has the median intercept, and ``random=False`` takes all as new.
        """
        with np.errstate(all="ignore"):
            found = self._model.predict(X, offset, {"strata": strata, "absorb": absorb, "random": random}, level)
        return Prediction(*(found[..., 0] if len(self.classes) == 2 else found))

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas data frame of `coef`, `std_err`, `z`, `p_value`, `lower` and `upper`, indexed by name."""
        return summary.coefficients(self, level).to_frame()

    def _summary(self) -> Report:
        return summary.coefficients(self, 0.95).extended({}, summary.measures(self) + summary.notes(self))

    def __repr__(self) -> str:
        return repr(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()
