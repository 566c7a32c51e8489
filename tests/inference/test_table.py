"""The table for a paper."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from study import STUDY

from fastlogit import SeparationWarning, infer

pytestmark = pytest.mark.filterwarnings("error")
DATA = STUDY.assign(stage=1.0 * STUDY.copies, smoker=STUDY["shift"] > 0)


def test_the_printed_table():
    result = infer(pd.DataFrame({"arm": ["control", "drug"]}), [10, 20], trials=30)
    assert repr(result.table()).replace("\xa0", " ").splitlines()[:6] == [
        "Odds ratios of 1 against 0, from 60 trials with 30 events",
        "",
        "            n  Events  Odds ratio   95% interval      p",
        "arm                                               0.011",
        "  control  30      10           1      reference",
        "  drug     30      20        4.00  1.37 to 11.70  0.011",
    ]


def test_rows_counts_and_units():
    result = infer("ill ~ ns(age, 3) + dose + C(stage) + smoker + dose:smoker", data=DATA, sample_weight="copies")
    table = result.table(per={"dose": 0.5}, labels={"smoker": "Smokes"}).to_frame()
    stages = ["stage: 1 (reference)", "stage: 2", "stage: 3"]
    assert table.index.tolist() == [
        "age: curve",
        "dose (per 0.5)",
        "stage",
        *stages,
        "Smokes",
        "dose (per 0.5) × Smokes",
    ]
    shown, units = table.iloc[[1, 4, 5, 6, 7]], np.array([0.5, 1, 1, 1, 0.5])[:, None]
    assert_allclose(np.log(shown[["odds_ratio", "lower", "upper"]]), np.c_[result.coef, result.conf_int()][4:] * units)
    assert_allclose(shown.p_value, result.p_value[4:])
    assert_allclose(table.iloc[[0, 2]][["df", "p_value"]], result.wald_tests().to_frame().iloc[[0, 2], 1:])
    assert_allclose(table.odds_ratio[:4], [np.nan, shown.odds_ratio.iloc[0], np.nan, 1])
    counts = DATA.assign(events=DATA.copies * DATA.ill)[["copies", "events"]]
    expected = np.vstack([counts.groupby(DATA.stage).sum(), counts[DATA.smoker].sum()])
    assert_allclose(table.iloc[3:7][["n", "events"]], expected)
    unpickled = pickle.loads(pickle.dumps(result)).table(per={"dose": 0.5}).to_frame()
    assert_allclose(unpickled.odds_ratio, table.odds_ratio)
    assert unpickled.n.isna().all()


@pytest.mark.parametrize(
    "terms", ["0 + arm + scale(age)", "C(arm, contr.helmert) + I(age / 7 - 3)", "C(arm, contr.poly) + center(age)"]
)
def test_the_coding_does_not_show(terms):
    expected, found = (infer(f"ill ~ {each}", data=DATA).table(per={"age": 10}) for each in ("arm + age", terms))
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-6)


def test_what_is_no_odds_ratio_shows_none():
    result = infer("grade ~ age + I(age**2) + I(age > 60) + bs(dose, df=3):smoker", data=DATA, ordinal=True)
    table = result.table()
    assert table.names == ["age: curve", "age > 60", "dose × smoker: curve"]
    assert np.isnan(table.odds_ratio).tolist() == [True, False, True]
    assert_allclose(table.p_value[0], result.test(["age", "I(age**2)"]).p_value)
    for per in {"age": 10}, {"height": 1}, {"dose": 0}:
        with pytest.raises(ValueError, match=r"per"):
            result.table(per)
    with pytest.raises(ValueError, match="straight line"):
        infer("ill ~ np.log(dose)", data=DATA).table({"dose": 2})
    empty = infer("ill ~ arm * smoker", data=DATA[(DATA.arm != "a") | DATA.smoker]).table()
    assert np.isnan(empty.odds_ratio[2:]).tolist() == [True, True, True, True, True, True]
    with pytest.warns(SeparationWarning):
        separated = infer(pd.DataFrame({"arm": list("abc")}), [10, 0, 20], trials=30).table()
    assert_allclose([separated.odds_ratio[2:], separated.p_value[2:] > 0], [[0, 4], [False, True]])


def test_other_kinds_of_fit():
    several = infer(DATA[["arm"]], DATA.grade, reference={"arm": "b"})
    table = several.table().to_frame()
    assert table.outcome.unique().tolist() == ["mild against none", "bad against none", "worst against none"]
    assert_allclose(np.log(table.odds_ratio[table.df == 1]), several.coef.reshape(3, 3)[:, 1:].ravel())
    assert table.events.iloc[-3:].tolist() == DATA[DATA.grade == "worst"].arm.value_counts()[list("bac")].tolist()
    firth = infer("ill ~ age + arm", data=DATA[:50], firth=True)
    table = firth.table().to_frame()
    assert_allclose(
        table[table.df == 1][["odds_ratio", "lower", "upper", "p_value"]], firth.odds_ratios().to_frame()[1:], 1e-4
    )
    assert infer("ill ~ age", data=DATA, sample_weight="dose", weight_type="sampling").table().n == 240


def test_text_stays_text():
    levels = ["<b>x</b>|*y*", "[a](b) $1_2$ 5%", "\\input{z}\n~&#"]
    table = infer(pd.DataFrame({"a--b": levels}), [10, 20, 15], trials=30).table()
    cells = [cell.text.strip() for cell in ElementTree.fromstring(table.to_html()).iterfind(".//tbody//th")]
    assert cells == ["a--b", *(level.replace("\n", "\\n") for level in levels)]
    assert [line.split(" | ")[0].replace("&nbsp;", "") for line in table.to_markdown().splitlines()[5:8]] == [
        r"| &lt;b&gt;x&lt;/b&gt;\|\*y\*",
        r"| \[a\](b) \$1\_2\$ 5%",
        r"| \\input{z}\\n\~&amp;\#",
    ]
    assert [line.split(" & ")[0].replace(r"\enspace{}", "") for line in table.to_latex().splitlines()[6:10]] == [
        "a-{}-b",
        r"\textless{}b\textgreater{}x\textless{}/b\textgreater{}\textbar{}{*}y{*}",
        r"{[}a{]}(b) \$1\_2\$ 5\%",
        r"\textbackslash{}input\{z\}\textbackslash{}n\textasciitilde{}\&\#",
    ]
