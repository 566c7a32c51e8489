"""What a result works out from its rows: tests of terms, profiles, effects by variable, residuals and influence."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime
from study import STUDY, from_r

from fastlogit import SeparationWarning, infer
from fastlogit._inference import sample

pytestmark = pytest.mark.filterwarnings("error")
X, y = np.c_[STUDY.dose, STUDY.age], STUDY.ill.to_numpy()


def test_term_tests_and_profiles_are_r_s():
    result, expected = infer("ill ~ age + dose * arm", data=STUDY, offset="shift"), from_r("binary")
    tests = result.term_tests()
    assert (tests.names, tests.df.tolist()) == (["age", "dose:arm"], [1, 2])
    assert_allclose(tests.statistic, expected["drop_statistic"])
    assert "not dropped: 'dose', 'arm'" in repr(tests)
    assert_allclose(result.conf_int(method="profile").ravel(), expected["limits"], atol=2e-5)
    assert_allclose(result.conf_int().mean(axis=1), expected["coef"])


def test_an_aliased_column_stands_in_for_a_dropped_term():
    tests = infer(np.c_[X, 12 * X[:, 1]], y).term_tests()
    assert tests.df.tolist() == [1, 0, 0]
    assert_allclose(tests.statistic[0], infer(X[:, 1:], y).deviance - infer(X, y).deviance)


def test_term_tests_of_several_classes_and_of_firth_s_fit():
    result = infer(STUDY[["arm"]], STUDY.grade.cat.codes)
    assert_allclose(result.term_tests().to_frame(), [result.lr_test])
    result = infer(X, y, firth=True)
    assert_allclose(result.term_tests().p_value, result.p_value[1:])


def test_a_separated_fit_has_term_tests_but_no_profile():
    with pytest.warns(SeparationWarning):
        result = infer(np.c_[X, y], y)
    assert_allclose(result.term_tests().statistic, [0, 0, infer(X, y).deviance], atol=1e-4)
    with pytest.raises(ValueError, match=r"separated\. Try firth"):
        result.conf_int(method="profile")


def test_residuals_and_influence_of_counts_are_r_s():
    result = infer(STUDY[["age", "arm"]], np.c_[STUDY.ill * STUDY.copies, np.full(240, 2)])
    found = {kind: result.residuals(kind) for kind in ("deviance", "pearson", "response")} | vars(result.influence())
    for name, expected in from_r("counted").items():
        assert_allclose(found[name][:12], expected, rtol=1e-6)


def test_a_weighted_row_has_the_influence_of_one_copy():
    copies = STUDY.copies.to_numpy() - 1
    rows = np.arange(240).repeat(copies)
    result, expected = (
        infer(X, y, sample_weight=copies, weight_type="frequency", cov_type="HC0"),
        infer(X[rows], y[rows]),
    )
    assert_allclose(result.residuals()[rows], expected.residuals())
    assert_allclose(result.influence().to_frame().iloc[rows], expected.influence().to_frame())
    assert np.isnan(result.residuals()[copies == 0]).all()


def test_influence_among_several_classes_is_near_that_of_deletion():
    grades = STUDY.grade.cat.codes.to_numpy()
    result = infer(X, grades)
    found, change = result.influence(), result.coef - infer(X[1:], grades[1:]).coef
    assert_allclose(found.leverage.sum(), 9)
    assert_allclose(found.cooks_distance[0], change @ np.linalg.solve(result.cov, change) / 9, rtol=0.03)


def test_effects_by_variable_pass_through_interactions_and_transforms():
    cut = 50.0  # some rows lie on it
    data = STUDY.assign(age=STUDY.age.round())
    formula = "ill ~ np.log(dose) * C(arm, contr.treatment('b')) + I(age**2 / 100) + I(age > cut)"
    result = infer(formula, data=data, sample_weight="copies", offset="shift")
    age, dose, arm, shift = (data[name].to_numpy() for name in ("age", "dose", "arm", "shift"))

    def effects(coef):
        b = dict(zip(["one", "log", "a", "c", "age", "old", "log:a", "log:c"], coef, strict=True))

        def model(arm, is_old=age > cut):
            slope = b["log"] + b["log:a"] * (arm == "a") + b["log:c"] * (arm == "c")
            rest = b["one"] + b["a"] * (arm == "a") + b["c"] * (arm == "c") + b["old"] * is_old + shift
            return expit(slope * np.log(dose) + b["age"] * age**2 / 100 + rest), slope

        p, slope = model(arm)
        changes = [model(level)[0] - model("b")[0] for level in "ac"]
        by_row = [
            p * (1 - p) * slope / dose,
            *changes,
            p * (1 - p) * b["age"] * age / 50,
            model(arm, 1)[0] - model(arm, 0)[0],
        ]
        return np.average(by_row, axis=1, weights=data.copies)

    found, slopes = result.marginal_effects(by="variable"), approx_fprime(result.coef, effects, centered=True)
    assert found.names == ["dose", "arm[a]", "arm[c]", "age", "I(age > cut)"]
    assert_allclose(found.effect, effects(result.coef), rtol=1e-6)
    assert_allclose(found.std_err**2, np.diag(slopes @ result.cov @ slopes.T), rtol=1e-5)
    assert "Reference levels: 'arm[b]'" in repr(found)


def test_effects_by_variable_of_a_table_and_of_a_formula_agree():
    data = STUDY.assign(high=STUDY.dose > 1, grade=STUDY.grade.cat.codes)
    by_formula = infer("grade ~ age + high + arm", data=data).marginal_effects(by="variable").to_frame()
    for fit_intercept in True, False:
        by_table = infer(data[["age", "high", "arm"]], data.grade, fit_intercept=fit_intercept)
        pd.testing.assert_frame_equal(by_table.marginal_effects(by="variable").to_frame(), by_formula, rtol=1e-5)
    ones = sm.add_constant(np.c_[data.age, data.high])
    expected = sm.Logit(y, ones).fit(disp=False).get_margeff(dummy=True)
    found = infer(ones[:, 1:], y).marginal_effects(by="variable")
    assert_allclose([found.effect, found.std_err], [expected.margeff, expected.margeff_se], rtol=1e-6)


def test_effects_by_variable_stay_within_a_spline_s_range():
    linear = infer("ill ~ age + I(age**2) + C(copies)", data=STUDY).marginal_effects(by="variable")
    spline = infer("ill ~ bs(age, df=2, degree=2) + C(copies)", data=STUDY).marginal_effects(by="variable")
    assert linear.names == ["age", "copies[2]", "copies[3]"]
    pd.testing.assert_frame_equal(spline.to_frame(), linear.to_frame(), rtol=1e-5)


@pytest.mark.parametrize(
    ("term", "slope", "x"),
    [
        ("np.log(x)", lambda x: 1 / x, [1, 2, 3, 4, 1e9, 1e9]),
        ("np.log1p(x)", lambda x: 1 / (1 + x), [0, 2, 3, 4, 1e12, 1e12]),
        ("I(1 / x)", lambda x: -1 / x**2, [1e-9, 3e-9, 2e-9, 1, 5, 1e4]),
        ("I(x**3)", lambda x: 3 * x**2, [-1, 0, 1e-17, 1, 2, 3]),
        ("I((x - 1e9)**2)", lambda x: 2 * (x - 1e9), 1e9 + np.arange(6)),
        ("np.maximum(x - 2, 0)", lambda x: np.heaviside(x - 2, 0.5), np.arange(6)),
        ("I(x * (x > 2))", lambda x: 1.0 * (x > 2), np.arange(6)),
        ("np.sqrt(x)", lambda x: np.nan, np.arange(6)),
    ],
)
def test_a_slope_through_any_transform_on_any_scale(term, slope, x):
    data = pd.DataFrame({"x": x, "y": [0, 0, 1, 0, 1, 0]})
    result = infer(f"y ~ {term}", data=data)
    p = result.predict(data).probability
    expected = np.mean(p * (1 - p) * result.coef[1] * slope(data.x))
    assert_allclose(result.marginal_effects(by="variable").effect, [expected], rtol=1e-7)


@pytest.mark.parametrize(
    "term", ["I(age > 55)", "C(age > 55)", "np.where(age > 55, 1.0, 0.0)", "I(age > 55 + 0 * dose)"]
)
def test_a_step_s_effect_is_the_change_across_it(term):
    found, rates = infer(f"ill ~ {term}", data=STUDY).marginal_effects(by="variable"), STUDY.ill.groupby(STUDY.age > 55)
    assert_allclose(found.effect, rates.mean().diff()[1:])
    assert_allclose(found.std_err**2, [(rates.var(ddof=0) / rates.size()).sum()])


NEED_ROWS = [
    lambda result: result.term_tests().statistic,
    lambda result: result.conf_int(method="profile"),
    lambda result: result.marginal_effects(by="variable").effect,
    lambda result: result.residuals(),
    lambda result: result.influence().leverage,
    lambda result: result.bootstrap(2, 0).samples,
    lambda result: result.scan(X**2).coef,
]


@pytest.mark.parametrize("method", NEED_ROWS)
def test_a_copy_has_the_rows_and_a_pickle_says_that_it_has_none(method):
    result = infer(own := X.copy(), y)
    own[:] = 0
    with pytest.raises(ValueError, match="needs the rows of the fit, which a pickle does not hold"):
        method(pickle.loads(pickle.dumps(result)))
    assert_allclose(method(copy.deepcopy(result)), method(infer(X, y)))


def test_large_data_is_not_copied_and_a_change_to_it_is_noticed(monkeypatch):
    monkeypatch.setattr(sample, "MOST_COPIED", 100)
    result = infer(own := X.copy(), y)
    assert_allclose((result.residuals() ** 2).sum(), result.deviance)
    own[0, 0] += 1e-3
    with pytest.raises(ValueError, match="changed since"):
        result.residuals()


@pytest.mark.parametrize(
    "terms",
    [
        "0 + arm:dose + bs(age, df=4, include_intercept=True) + 2:shift",
        "C(arm, contr.poly) * poly(age, 2) * C(copies, contr.sum) + I(age * dose) + cr(dose, df=3)",
        "hashed(arm, levels=5) + age:np.log(age) + I(dose * (arm == 'b'))",
    ],
)
def test_effects_by_variable_are_the_changes_of_predictions(terms):
    result = infer(f"ill ~ {terms}", data=STUDY)
    found = result.marginal_effects(by="variable").to_frame().effect

    def mean(**columns):
        return result.predict(STUDY.assign(**columns)).probability.mean()

    assert_allclose(found["arm[c]"], mean(arm="c") - mean(arm="a"), atol=1e-12)
    for name in "age", "dose":
        assert_allclose(
            found[name], (mean(**{name: STUDY[name] + 1e-5}) - mean(**{name: STUDY[name] - 1e-5})) / 2e-5, 1e-5
        )
