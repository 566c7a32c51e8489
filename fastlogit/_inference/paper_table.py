"""The table of odds ratios for a paper, and its forms as text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.local import LocalDesign
from fastlogit._inference import summary, table_rows
from fastlogit._inference.combinations import Combinations
from fastlogit._inference.model import Model
from fastlogit._inference.report import Report, _printable
from fastlogit._inference.sample import Sample
from fastlogit._inference.table_rows import Block
from fastlogit._losses.links import LOGIT
from fastlogit._types import Floats

if TYPE_CHECKING:
    from fastlogit._inference.result import InferenceResult

INTERACTIONS = (
    "A row with × is a ratio of odds ratios, or an odds ratio within a level. A variable in such a row has its own "
    "odds ratio where the columns of the other are zero, as at its reference level."
)
INDENT = "\N{NO-BREAK SPACE}" * 2
_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {letter: f"{{{letter}}}" for letter in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "×": r"$\times$"}
_LATEX |= {"≤": r"$\leq$", "≥": r"$\geq$", "\N{NO-BREAK SPACE}": r"\enspace{}"}


class Row(NamedTuple):
    outcome: str
    variable: str
    level: str
    kind: str  # "estimate", "reference", "heading" or "curve"
    n: float = np.nan
    events: float = np.nan
    coef: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    df: float = np.nan
    p_value: float = np.nan

    @property
    def name(self) -> str:
        level = f"{self.level} (reference)" if self.kind == "reference" else self.level
        return f"{self.variable}: {level}" if level else self.variable


class Counter:
    """Observations and events. Sampling weights count for nothing here, as readers want the rows behind an estimate."""

    def __init__(self, sample: Sample, model: Model) -> None:
        design, covariance = sample.in_memory("table"), sample.request.covariance
        self.variables, trials = sample.variables("table"), 1 if sample.trials is None else sample.trials
        if design.n_classes == 2:
            events = design.y[:, None]
        else:  # an ordinal model has none
            events = (
                design.y[:, None] == np.arange(1, design.n_classes) if model.layout.n_logits > 1 else np.nan * design.y
            )
        self.counts = (covariance.copies(design) * trials)[:, None] * np.column_stack([np.ones(design.n_rows), events])
        self.totals = self.counts.sum(axis=0)
        self.description = f"{self.totals[0]:,.10g} {'observations' if sample.trials is None else 'trials'}"
        self.description += f" with {self.totals[1]:,.10g} events" * (design.n_classes == 2)

    def of(self, block: Block) -> Floats:
        """Rows x the observations, and then the events of each logit."""
        if block.is_interaction:
            return np.full((max(len(block.levels), 1), len(self.totals)), np.nan)
        if block.factor is None or (indicators := self.variables.indicators(block.factor)) is None:
            return self.totals[None]
        return indicators.T @ self.counts


def of(result: InferenceResult, per: Any, labels: Any, level: float, method: str | None) -> PaperTable:
    model, sample = result._model, result._sample
    if getattr(model.terms.source, "products", ()) is None:
        raise ValueError("table needs more of the formula than a pickle of so early a release holds. Fit it again.")
    counter = Counter(result._rows_for("table"), model) if sample and isinstance(sample.design, LocalDesign) else None
    blocks, is_ratio = blocks_of(result, per, labels), model.link is LOGIT
    found = [_tested(*each) for each in rows_of(result, blocks, level, method, counter)]
    title = summary.heading(result, counter.description if counter else None).replace("Log odds", "Odds ratios", 1)
    is_profile = method == "profile" or (method is None and result._is_penalised)
    notes = [f"{result._method}; {'profile-likelihood' if is_profile else 'Wald'} intervals and tests."]
    notes += [INTERACTIONS] * (is_ratio and any(block.is_interaction for block in blocks))
    return PaperTable(found, level, [title], notes + summary.notes(result, []), is_ratio)


def blocks_of(result: InferenceResult, per: Any, labels: Any) -> list[Block]:
    return list(table_rows.blocks(result._model.terms, lambda: result._rows_for("per").variables("per"), per, labels))


def rows_of(
    result: InferenceResult,
    blocks: list[Block],
    level: float,
    method: str | None = None,
    counter: Counter | None = None,
) -> Iterator[tuple[Row, Combinations | None]]:
    """Each row, and any joint test that it is still to get."""
    model, whole, coef, (reference, *others) = result._model, result._combinations(method), result.coef, result.classes
    outcomes = [f"{label} against {reference}" for label in others] if model.layout.n_logits > 1 else [""]
    counts = [None if counter is None else counter.of(block) for block in blocks]
    for k, outcome in enumerate(outcomes if blocks else ()):
        start = k * len(coef) // len(outcomes) + model.layout.fit_intercept
        among_all = sp.eye_array(len(model.terms.names), len(coef), k=start, format="csr")
        shown = sp.vstack([block.slopes[: len(block.levels)] for block in blocks], format="csr") @ among_all
        figures = iter(_figures(replace(whole, matrix=shown), coef, level).tolist())
        for block, own in zip(blocks, counts, strict=True):
            pairs = [()] * max(len(block.levels), 1) if own is None else own[:, [0, k + 1]].tolist()
            if block.levels != [""]:
                curve = Row(outcome, block.label, "curve", "curve", *pairs[0])
                head = Row(outcome, block.label, "", "heading") if block.levels else curve
                yield head, replace(whole, matrix=block.slopes @ among_all)
            for at, label in enumerate(block.levels):
                value, lower, upper, p_value = next(figures)
                row = Row(outcome, block.label, label, "estimate", *pairs[at])
                if block.has_reference and not at:
                    yield row._replace(kind="reference", coef=0.0), None
                else:
                    yield row._replace(coef=value, lower=lower, upper=upper, df=1, p_value=p_value), None


def _tested(row: Row, joint: Combinations | None) -> Row:
    return row if joint is None else row._replace(df=(test := joint.test()).df, p_value=test.p_value)


def _figures(combinations: Combinations, coef: Floats, level: float) -> Floats:
    model = combinations.model
    are_lost = model.uncertainty.through(combinations).are_lost()
    values = np.where(are_lost, combinations.matrix @ coef, combinations(model.parameters))
    figures = np.column_stack([values, combinations.limits(level), combinations.p_values()])
    is_known = abs(combinations.matrix[:, model.reported]).sum(axis=1) > 0
    # A term that is wholly aliased, as months are with years, just leaves the model without it.
    members, aliased = model.members(), np.delete(np.array(model.terms.owners, object), model.kept)
    interactions = {each.term for each in model.terms.products() if len(each.factors) > 1}
    if any(len(members[term]) or term in interactions for term in aliased):
        is_known &= model.are_estimable(combinations.matrix)
    return np.where(is_known[:, None], figures, np.nan)


class PaperTable(Report):
    """It has `variable`, `level`, `n`, `events`, `odds_ratio`, `lower`, `upper`, `df` and `p_value`.

    A reference row has an odds ratio of 1 and no interval. A heading or a curve has only its joint test. Under
    another link than the logit, `coef` stands in place of `odds_ratio`.
    """

    def __init__(
        self, found: list[Row], level: float, title: Sequence[str], notes: Sequence[str], is_ratio: bool
    ) -> None:
        self._figure, self._neutral = ("odds_ratio", "1") if is_ratio else ("coef", "0")
        self._rows, self._level, self._has_outcomes = found, level, len({row.outcome for row in found}) > 1
        column = {name: np.array([getattr(row, name) for row in found]) for name in Row._fields}
        columns = {
            name: column[name] for name in ["outcome"] * self._has_outcomes + ["variable", "level", "n", "events"]
        }
        with np.errstate(over="ignore"):
            scale: Any = np.exp if is_ratio else np.asarray
            columns |= {self._figure: scale(column["coef"]), **{end: scale(column[end]) for end in ("lower", "upper")}}
        names = [f"{row.outcome}: {row.name}" if self._has_outcomes else row.name for row in found]
        super().__init__(names, columns | {name: column[name] for name in ("df", "p_value")}, title, notes)

    def _cells(self) -> list[list[str]]:
        heading = "Coefficient" if self._figure == "coef" else "Odds ratio"
        lines = [["", "n", "Events", heading, f"{100 * self._level:g}% interval", "p"]]
        for at, row in enumerate(self._rows):
            if self._has_outcomes and (not at or row.outcome != self._rows[at - 1].outcome):
                lines.append([_printable(row.outcome), *[""] * 5])
            is_level = row.level and row.kind != "curve"
            label = _printable(
                row.level if is_level else f"{row.variable} ({row.level}, {row.df:g} df)" if row.level else row.variable
            )
            ratio, lower, upper = (_ratio(self[name][at]) for name in (self._figure, "lower", "upper"))
            figures = (
                [ratio or "not estimable", lower and f"{lower} to {upper}"] if row.kind == "estimate" else ["", ""]
            )
            figures = [self._neutral, "reference"] if row.kind == "reference" else figures
            p = "" if np.isnan(row.p_value) else "<0.001" if row.p_value < 0.001 else f"{row.p_value:.3f}"
            counts = ["" if np.isnan(count) else f"{count:,.10g}" for count in (row.n, row.events)]
            lines.append([INDENT * (self._has_outcomes + bool(is_level)) + label, *counts, *figures, p])
        filled = [at for at in range(6) if at not in (1, 2) or any(line[at] for line in lines[1:])]
        return [[line[at] for at in filled] for line in lines]

    def _escaped(self, escaped: Callable[[str], str]) -> tuple[list[str], list[list[str]], list[str]]:
        title, notes = ([escaped(_printable(line)) for line in text] for text in (self._title, self._notes))
        return title, [list(map(escaped, line)) for line in self._cells()], notes

    def to_html(self) -> str:
        return self._repr_html_()

    def to_markdown(self) -> str:
        title, (head, *body), notes = self._escaped(_markdown)
        lines = [f"| {' | '.join(line)} |" for line in [head, [":--", *["--:"] * (len(head) - 1)], *body]]
        return "\n\n".join([*title, "\n".join(lines), *notes]) + "\n"

    def to_latex(self) -> str:
        """A tabular between its title and its notes, which needs no package."""
        title, cells, notes = self._escaped(_latex)
        head, *body = (f"{' & '.join(line)} \\\\" for line in cells)
        begin = f"\\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
        table = "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"])
        return "\n\n".join([*title, table, *(f"{{\\footnotesize {note}}}" for note in notes)]) + "\n"


def _ratio(value: float) -> str:
    """Two decimals, or as many digits as a small or a huge one needs."""
    if np.isnan(value):
        return ""
    return f"{value:,.2f}" if 0.1 <= abs(value) < 1e4 else f"{value:.2g}"


def _markdown(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|#~$^@]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
    return escape(text, quote=False).replace("\N{NO-BREAK SPACE}", "&nbsp;")


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(letter, letter) for letter in text))
