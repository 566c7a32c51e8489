"""What a formula's two sides mean, and the outcome's reference class, against closed forms and statsmodels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from formulaic.errors import FormulaicError
from numpy.testing import assert_allclose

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


def test_a_declared_order_stays_sorted_with_a_warning():
    ordered = STUDY.astype({"s": pd.CategoricalDtype(["control", "case"], ordered=True)})
    enum, lazy = pl.from_pandas(STUDY).cast({"s": pl.Enum(["control", "case"])}), dd.from_pandas(ordered, npartitions=2)
    formulas = [((f"{left} ~ x",), ordered) for left in ("s", "C(s)", "I(s)")] + [(("s ~ x",), enum)]
    for arguments, data in formulas + [((each[["x"]], each["s"]), None) for each in (ordered, enum, lazy)]:
        with pytest.warns(UserWarning, match="baseline='control'"):
            assert_allclose(infer(*arguments, data=data).coef, -CASE_ODDS)
        assert_allclose(infer(*arguments, data=data, baseline="case").coef, -CASE_ODDS)
    infer("s ~ x", data=STUDY.astype({"s": "category"}))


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
        "I(x - x.mean())",
        "I(x / x.std())",
        "I(x > x.median())",
        "I(x.clip(upper=x.quantile(0.99)))",
        "C(pd.qcut(x, 3, labels=False))",
        "I(x.groupby(g).transform('mean'))",
        "g:I(x.cumsum())",
    ],
)
def test_a_term_that_depends_on_other_rows_warns(term):
    with pytest.warns(UserWarning, match=r"depends on the other rows.*center") as caught:
        result = infer(f"y ~ {term}", data=TABLE)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match="depends on the other rows"):
        result.predict(TABLE)


def test_terms_of_one_row_do_not_warn():
    terms = "center(x) + scale(log(x + 9)) + poly(exp(-x), 2) + bs(x, df=4) + C(g) + I(x - TABLE.x.mean()):I(g == 'a')"
    result = infer(f"y ~ {terms}", data=TABLE)
    assert_allclose(result.predict(TABLE[:3]).probability, result.predict(TABLE).probability[:3])
    infer("I(x > x.median()) ~ I(y * TABLE.y.to_numpy())", data=TABLE)  # predict never works out the left side
