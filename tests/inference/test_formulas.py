"""What a formula's two sides mean, and the outcome's reference class, against closed forms and statsmodels."""

import pickle
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from formulaic.errors import FormulaicError
from numpy.testing import assert_allclose
from scipy.stats import zscore  # noqa: F401

from fastlogit import infer

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
COUNTS = [5, 15, 12, 6]  # the odds of a case are 1/3 without the exposure and 2 with it
STUDY = pd.DataFrame({"x": np.repeat([0, 0, 1, 1], COUNTS), "s": np.repeat(["case", "control"] * 2, COUNTS)})
CASE_ODDS = np.log([1 / 3, 6])
TABLE = pd.DataFrame({"x": RNG.normal(5, 2, 200), "g": RNG.choice(list("abc"), 200), "y": RNG.integers(0, 2, 200)})
LIBRARIES = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas]


@pytest.mark.parametrize(
    "left",
    [
        "C(s, levels=['control', 'case'])",
        "C(s, levels=['unused', 'control', 'case'])",
        "C(s, contr.treatment('control'))",
        "C(s, contr.SAS)",
        "C(s.str.upper(), levels=['CONTROL', 'CASE'])",
    ],
)
def test_the_left_side_chooses_the_reference(left):
    result = infer(f"{left} ~ x", data=STUDY)
    assert [label.lower() for label in result.classes] == ["control", "case"]
    assert_allclose(result.coef, CASE_ODDS)


@pytest.mark.parametrize(
    ("left", "error", "message"),
    [
        ("C(s, nonsense)", FormulaicError, "nonsense"),
        ("C(s, contr.sum)", ValueError, "only levels and contr.treatment"),
        ("C(s, levels=['control', 'cas'])", ValueError, "'case', which is not among its levels"),
        ("C(s, contr.treatment('placebo'))", ValueError, "'placebo' must be a class"),
    ],
)
def test_a_left_side_that_cannot_be_honoured_is_refused(left, error, message):
    with pytest.raises(error, match=message):
        infer(f"{left} ~ x", data=STUDY)


def test_baseline_on_every_kind_of_outcome():
    lazy = dd.from_pandas(STUDY, npartitions=3)
    for result in [
        infer("s ~ x", data=STUDY, baseline="control"),
        infer(STUDY[["x"]], STUDY.s, baseline="control"),
        infer(lazy[["x"]], lazy.s, baseline="control"),
        infer(pd.DataFrame({"x": [0, 1]}), [15, 6], trials=[20, 18], baseline=1),
    ]:
        assert_allclose(result.coef, CASE_ODDS)
        assert_allclose(result.predict(STUDY[["x"]][-1:]).probability, 2 / 3)
    shifted = infer("s ~ x", data=STUDY, baseline="control", offset=1)
    assert_allclose(shifted.coef, CASE_ODDS - [1, 0])


def test_the_order_of_three_classes():
    expected = sm.MNLogit(TABLE.g.map({"c": 0, "a": 1, "b": 2}), sm.add_constant(TABLE.x)).fit(disp=0)
    for result in infer("g ~ x", data=TABLE, baseline="c"), infer("C(g, levels=list('cab')) ~ x", data=TABLE):
        assert result.names == ["a: Intercept", "a: x", "b: Intercept", "b: x"]
        assert_allclose(result.coef, expected.params.T.to_numpy().ravel(), rtol=1e-6)
        assert_allclose(result.predict(TABLE).probability, expected.predict(), rtol=1e-6)


def test_a_declared_order_chooses_the_reference():
    ordered = STUDY.astype({"s": pd.CategoricalDtype(["control", "case"], ordered=True)})
    enum, lazy = pl.from_pandas(STUDY).cast({"s": pl.Enum(["control", "case"])}), dd.from_pandas(ordered, npartitions=2)
    formulas = [((f"{left} ~ x",), ordered) for left in ("s", "C(s)", "I(s)")] + [(("s ~ x",), enum)]
    for arguments, data in formulas + [((each[["x"]], each["s"]), None) for each in (ordered, enum, lazy)]:
        assert_allclose(infer(*arguments, data=data).coef, CASE_ODDS)
        assert_allclose(infer(*arguments, data=data, baseline="case").coef, -CASE_ODDS)
    lazy = dd.from_pandas(STUDY, npartitions=2)
    assert_allclose(infer(lazy[["x"]], lazy.s.astype("category")).coef, -CASE_ODDS)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_missing_value_that_a_formula_reads_is_refused(library):
    holed = library(TABLE.assign(x=TABLE.x.mask(TABLE.index == 7), g=TABLE.g.mask(TABLE.index == 9)))
    for formula in ["y ~ I(x > 5)", "I(x > 5) ~ y", "y ~ I((x + 1).abs() > 5)", "y ~ I(Q('x') > 5)"]:
        with pytest.raises(ValueError, match=r"`x` contains null values, the first in row 7"):
            infer(formula, data=holed)
    with pytest.raises(ValueError, match=r"`g` .* row 9"):
        infer("y ~ I(g == 'a')", data=TABLE).predict(holed)


def test_only_what_a_formula_reads_must_be_complete():
    infer("y ~ C(g, contr.treatment('b'))", data=TABLE.assign(b=np.nan))
    income = TABLE.x.mask(TABLE.index == 3).to_numpy()  # noqa: F841
    with pytest.raises(ValueError, match=r"`income` .* row 3"):
        infer("y ~ I(income > 5)", data=TABLE)


@pytest.mark.parametrize(
    "term",
    [
        "I((x - x.mean()) / np.std(x))",
        "I(x > x.median()):g",
        "I(x.clip(upper=x.quantile(0.9)))",
        "I(`x 2` / len(x) - np.max(Q('x 2')))",
        "I(g.map(x.groupby(g).mean()))",
        "bs(x, knots=np.quantile(x, [0.3, 0.6]))",
        "C(pd.cut(x, [-np.inf, x.mean(), np.inf], labels=False))",
        "center(x) + scale(log(x + 9)) + poly(exp(-x), 2) + I(x - TABLE.x.mean()):I(g == 'a')",
    ],
)
def test_what_a_term_works_out_from_all_rows_is_kept(term):
    table = TABLE.assign(**{"x 2": TABLE.x**2})
    result = infer(f"y ~ {term}", data=table)
    fitted = table.y - result.residuals("response")
    for each in result, pickle.loads(pickle.dumps(result)):
        assert_allclose(each.predict(table[3:5]).probability, fitted[3:5])


def test_the_caller_s_variables_are_those_of_the_fit():
    cuts, settings, extra = [4, 6], SimpleNamespace(power=2), RNG.normal(size=200)

    def shifted(values):
        return np.abs(values - cuts[1])

    result = infer("y ~ I(x > cuts[0]) + I(x**settings.power) + shifted(x) + extra", data=TABLE)
    expected = (TABLE.y - result.residuals("response"))[:5], result.marginal_effects(by="variable").effect
    new = TABLE[:5].assign(extra=extra[:5].copy())
    cuts[0], settings.power, extra[:] = 0, 3, 0
    for each in result, pickle.loads(pickle.dumps(result)):
        assert_allclose(each.predict(new).probability, expected[0])
    assert_allclose(result.marginal_effects(by="variable").effect, expected[1])
    with pytest.raises(ValueError, match=r"lacks the formula's columns \['extra'\]"):
        result.predict(TABLE)
    cuts[1] = 5
    with pytest.raises(ValueError, match="a function that it calls has changed"):
        result.predict(new)


@pytest.mark.parametrize(
    "term", ["C(pd.qcut(x, 3))", "I(x.groupby(g).transform('mean'))", "g:I(x.rank())", "zscore(x)", "I(TABLE.x * x)"]
)
def test_a_term_that_needs_the_other_rows_fits_but_does_not_predict(term):
    result = infer(f"y ~ {term}", data=TABLE)
    for call in lambda: result.predict(TABLE), lambda: result.marginal_effects(by="variable"):
        with pytest.raises(ValueError, match="depends on the other rows"):
            call()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(n^2)", "exclusive or"),
        ("y ~ np.log(1 + x^2)", "exclusive or"),
        ("y ~ x + x^2", r"Write I\(x\*\*2\)"),
        ("y ~ I((x > 5) + (g == 'a'))", "two booleans"),
        ("y / n ~ x", "trials='n'"),
        ("y + (n - y) ~ x", "left side"),
        ("1 - y ~ x", "left side"),
        ("y ~ C(g, levels=['a', 'b'])", r"holds 'c', which is not among levels"),
    ],
)
def test_what_python_or_the_grammar_would_misread_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        infer(formula, data=TABLE.assign(n=TABLE.index % 5 + 1))


def test_arithmetic_that_is_meant():
    table = TABLE.assign(n=(1e5 * TABLE.x).astype(int), either=(TABLE.x > 5) != (TABLE.g == "a"))
    for formula, same in [
        ("y ~ I((x > 5) ^ (g == 'a'))", "y ~ either"),
        ("y ~ (x + g)^2", "y ~ x * g"),
        ("y ~ I(n**4)", "y ~ I((n / 1)**4)"),
        ("y + I(3 - y) ~ x", "I(y) + I(3.0 - y) ~ x"),
    ]:
        assert_allclose(infer(formula, data=table).coef, infer(same, data=table).coef)


def test_a_spline_goes_on_beyond_its_range():
    beyond = pd.DataFrame({"x": [-3, 14]})
    cubic = infer("y ~ x + I(x**2) + I(x**3)", data=TABLE)
    assert_allclose(infer("y ~ bs(x, df=3)", data=TABLE).predict(beyond), cubic.predict(beyond), rtol=1e-6)
