"""Margins and contrasts, against probabilities that are written out, and by simulated coverage."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from statsmodels.stats.multitest import multipletests
from statsmodels.tools.numdiff import approx_fprime
from study import ROWS, STUDY

from fastlogit import SeparationWarning, _threads, infer

pytestmark = pytest.mark.filterwarnings("error")
TERMS = "age + dose + I(age * dose / 50) + arm + dose:arm"
KINDS = {
    "binary": ("ill", {"offset": "shift", "groups": "stratum", "sample_weight": "dose", "weight_type": "sampling"}),
    "counts": ("ill", {"trials": "copies"}),
    "multinomial": ("grade", {"sample_weight": "copies"}),
    "ordinal": ("grade", {"ordinal": True, "offset": "shift"}),
}


def written_out(kind, coef, data):
    """Rows x classes."""
    age, dose, b, c = data["age"], data["dose"], data["arm"] == "b", data["arm"] == "c"
    X = np.column_stack(np.broadcast_arrays(age, dose, age * dose / 50, b, c, dose * b, dose * c, ROWS)[:-1])
    shift = data["shift"] * ("offset" in KINDS[kind][1])
    if kind == "ordinal":
        return np.diff(expit(coef[7:] - (X @ coef[:7] + shift)[:, None]), prepend=0, append=1)
    logits = np.c_[np.ones(len(X)), X] @ coef.reshape(-1, 8).T
    return softmax(np.c_[0 * shift, logits], axis=1) if kind == "multinomial" else expit(logits + shift[:, None])


def by_hand(kind, result, figures):
    """`figures` turns a function that averages, within some rows and with some values set, into an array."""
    options = KINDS[kind][1]
    columns = {name: values.to_numpy() for name, values in STUDY.items()}
    weights = columns.get(options.get("sample_weight") or options.get("trials"), 1 + 0 * ROWS)

    def flat(coef):
        return np.ravel(
            figures(lambda rows, **at: np.average(written_out(kind, coef, columns | at), 0, weights * rows))
        )

    slopes = approx_fprime(result.coef, flat, centered=True).reshape(-1, len(result.coef))
    return flat(result.coef), np.sqrt(np.diag(slopes @ result.cov @ slopes.T))


def fitted(kind):
    return infer(f"{KINDS[kind][0]} ~ {TERMS}", data=STUDY, **KINDS[kind][1])


@pytest.mark.parametrize("kind", KINDS)
def test_margins(kind):
    copies = STUDY.copies.to_numpy()

    def figures(mean):
        cells = [mean(copies == by, age=age, arm=arm) for by in (1, 2, 3) for age in (40, 60.5) for arm in "cb"]
        return np.transpose(cells)

    found = (result := fitted(kind)).margins(at={"age": [40, 60.5], "arm": ["c", "b"]}, by="copies")
    assert_allclose([found.estimate, found.std_err], by_hand(kind, result, figures), rtol=1e-5)
    assert found.names[1].endswith("copies=1, age=40, arm=b")
    assert found.to_frame().index.names[-3:] == ["copies", "age", "arm"]


@pytest.mark.parametrize(("kind", "scale"), [*zip(KINDS, ["difference", "ratio", "odds_ratio", "ratio"], strict=True)])
def test_contrasts(kind, scale):
    def figures(mean):
        to_scale = {"difference": np.asarray, "ratio": np.log, "odds_ratio": logit}[scale]
        pairs = [
            (mean(1, dose=dose, arm=first), mean(1, dose=dose, arm=second))
            for dose in (1, 2)
            for first, second in ("ab", "ac", "bc")
        ]
        return np.diff(to_scale(pairs), axis=1)[:, 0].T

    found = (result := fitted(kind)).contrast("arm", scale, pairwise=True, at={"dose": [1, 2]})
    (values, errors), back = by_hand(kind, result, figures), np.asarray if scale == "difference" else np.exp
    quantile = (result.conf_int()[0, 1] - result.coef[0]) / result.std_err[0]
    assert_allclose(
        [found.estimate, found.z, found.upper], [back(values), values / errors, back(values + quantile * errors)], 1e-4
    )
    assert_allclose(found.std_err, errors * (1 if scale == "difference" else found.estimate), rtol=1e-5)
    single = [result.contrast({"arm": list(pair)}, scale, at={"dose": 2}).p_value[-1] for pair in ("ab", "ac", "bc")]
    assert_allclose(found.p_value[-3:], multipletests(single, method="holm")[1])
    assert found.names[-1].endswith("dose=2, arm: c vs b")


def test_a_two_by_two_table_gives_the_textbook_s_errors():
    result = infer(pd.DataFrame({"arm": ["control", "drug"]}), [10, 24], trials=[40, 60])
    difference, ratio, odds = (result.contrast("arm", scale) for scale in ("difference", "ratio", "odds_ratio"))
    assert_allclose([difference.estimate, difference.std_err**2], [[0.15], [0.25 * 0.75 / 40 + 0.4 * 0.6 / 60]])
    assert_allclose([ratio.estimate, (ratio.std_err / 1.6) ** 2], [[1.6], [1 / 10 - 1 / 40 + 1 / 24 - 1 / 60]])
    assert_allclose(
        [odds.estimate[0], odds.lower[0], odds.p_value[0]], result.odds_ratios().to_frame().iloc[1, [0, 1, 3]]
    )
    everything = result.margins({"arm": "drug"})
    assert_allclose(
        [everything.estimate, everything.lower, everything.upper], result.predict(pd.DataFrame({"arm": ["drug"]}))
    )


@settings(max_examples=20)
@given(
    st.lists(
        st.sampled_from(["ns(age, 3)", "arm", "C(copies, contr.sum)", "np.log(dose)", "I(age > 50)"]),
        min_size=1,
        max_size=3,
        unique=True,
    ),
    st.sampled_from(["+", "*", ":"]),
    st.sets(st.sampled_from(["age", "arm", "copies", "dose"])),
)
def test_margins_are_means_of_predictions(factors, operator, chosen):
    formula = f"ill ~ {operator.join(factors[:2])} + {factors[-1]}"
    at = {name: {"age": 71.5, "arm": "b", "copies": 2, "dose": 0.7}[name] for name in chosen if name in formula}
    result = infer(formula, data=STUDY)
    expected = (
        pd.Series(result.predict(STUDY.assign(**at)).probability)
        .groupby([STUDY.grade, STUDY.arm], observed=True)
        .mean()
    )
    assert_allclose(result.margins(at, ["grade", "arm"]).estimate, expected)


def test_any_form_of_the_data_and_any_number_of_threads():
    data = pd.concat([STUDY.assign(age=STUDY.age + 1e7, high=STUDY.dose > 1)] * 60, ignore_index=True)
    columns, at = ["age", "high", "arm"], 1e7 + np.array([40, 60])
    with _threads.using(1):
        expected = infer("ill ~ age + high + arm", data=data).contrast({"age": at}, by=["high", "arm"])
    for result in [
        infer("ill ~ age + high + arm", data=pl.from_pandas(data)),
        infer(data[columns], data.ill, reference={"arm": "b"}),
        infer(data[columns], data.ill, fit_intercept=False),
    ]:
        assert_allclose(result.contrast({"age": at}, by=["high", "arm"]).to_frame(), expected.to_frame(), 1e-5, 1e-30)
    assert_array_equal(
        infer("ill ~ age + high + arm", data=data).contrast({"age": at}, by=["high", "arm"]).z, expected.z
    )
    matrix = infer(sp.csr_array(np.c_[data.age, data.high, data.arm == "b", data.arm == "c"]), data.ill)
    assert_allclose(matrix.contrast({"x0": at}, by=["x1", data.arm.tolist()]).z, expected.z, rtol=1e-5)
    assert matrix.contrast("x1").names == ["x1: 1 vs 0"]


def test_subgroups_follow_the_rows_that_were_fitted():
    holed = STUDY.assign(age=STUDY.age.mask(ROWS < 9))
    result, expected = (
        infer("ill ~ age", data=holed, missing="drop"),
        infer("ill ~ age", data=STUDY[9:]).margins(by="grade"),
    )
    for by in "grade", STUDY.grade, STUDY.grade[9:], STUDY.grade.cat.codes.to_numpy():
        assert_allclose(result.margins(by=by).to_frame(), expected.to_frame())
    holed.loc[:, "grade"] = "none"
    assert result.margins(by="grade").to_frame().index.tolist() == ["none", "mild", "bad", "worst"]
    assert len(infer("ill ~ age", data=STUDY, sample_weight=STUDY.arm != "b").margins(by="arm").names) == 2


def test_intervals_cover_the_true_risk_ratio():
    rng, covered = np.random.default_rng(0), []
    data = pd.DataFrame({"x": rng.normal(size=500)}).assign(treated=lambda data: rng.logistic(size=500) < data.x)

    def chances(treated):
        return expit(data.x - 1 + treated * (0.7 - 0.5 * data.x))

    for _ in range(150):
        data["y"] = rng.random(500) < chances(data.treated)
        found = infer("y ~ x * treated", data=data).contrast("treated", "ratio", level=0.8)
        covered.append(found.lower[0] < chances(1).mean() / chances(0).mean() < found.upper[0])
    assert 0.71 < np.mean(covered) < 0.89


def test_memory_does_not_grow_with_rows_times_grid():
    result = infer("ill ~ ns(age, 4) * arm", data=pd.concat([STUDY] * 200))
    tracemalloc.start()
    try:
        with _threads.using(2):
            result.margins({"age": np.linspace(30, 70, 400)})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.15 * 8 * 48_000 * 400


def test_what_the_rows_do_not_determine():
    result = infer("ill ~ arm * C(copies)", data=STUDY[(STUDY.arm != "a") | (STUDY.copies != 1)])
    assert np.isnan(result.margins({"arm": ["a", "b"]}, "copies").estimate).tolist() == [True, *[False] * 5]
    assert "empty cell" in repr(result.contrast("arm"))
    with pytest.warns(SeparationWarning):
        result = infer(pd.DataFrame({"arm": list("abc")}), [0, 25, 20], trials=40)
    found = result.contrast("arm", "ratio", pairwise=True)
    assert_allclose(found.estimate, [np.inf, np.inf, 0.8])
    assert np.isnan(found.p_value).tolist() == [True, True, False]
    assert_allclose(result.margins(by="arm").estimate, [0, 25 / 40, 0.5])
    alone = infer("ill ~ treated + age", data=STUDY.assign(treated=ROWS < 180), groups=np.maximum(ROWS // 6, 29))
    assert np.isnan([alone.contrast("treated").z, alone.contrast({"age": (40, 50)}).z]).tolist() == [[True], [False]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.margins({"height": 1}), "'height' is not a variable of the model, which has 'age', 'arm'"),
        (lambda fit: fit.margins({"arm": "d"}), "no level 'd'"),
        (lambda fit: fit.margins({"age": "old"}), "is a number"),
        (lambda fit: fit.margins({"age": [np.nan]}), "is a number"),
        (lambda fit: fit.margins({"age": -1}), "not finite"),
        (lambda fit: fit.margins({"age": []}), "no value"),
        (lambda fit: fit.margins("age"), "at must map"),
        (lambda fit: fit.margins({"age": range(10**4), "dose": range(10**4)}), "limit"),
        (lambda fit: fit.margins(by="height"), "no column"),
        (lambda fit: fit.margins(by=STUDY.arm.mask(ROWS == 7)), "missing value in row 7"),
        (lambda fit: fit.margins(by=STUDY.arm[::-1]), "different orders"),
        (lambda fit: fit.margins(by=ROWS[1:]), "240 rows, but by has 239"),
        (lambda fit: fit.contrast("age"), "Give two values"),
        (lambda fit: fit.contrast("height"), "not a variable"),
        (lambda fit: fit.contrast("arm", "risk"), "scale must be"),
        (lambda fit: fit.contrast("arm", at={"arm": "a"}), "cannot set it too"),
        (lambda fit: infer("ill ~ arm", data=STUDY, strata="stratum").contrast("arm"), "conditional model"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(infer("ill ~ np.log(age) + arm + dose", data=STUDY))
