"""Linear hypotheses, nested fits, Brant's test, pooled fits and natural splines."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from study import ROWS, STUDY

from fastlogit import infer, pool

pytestmark = pytest.mark.filterwarnings("error")
DATA = STUDY.rename(columns={"dose": "dose (mg)"}).assign(dose=STUDY.dose**2)


@pytest.mark.parametrize(
    ("hypotheses", "rows", "targets"),
    [
        ("arm[T.b] = arm[T.c]", [{4: 1, 5: -1}], [0]),
        ("2*dose - (dose (mg) + 1) / 2 == -0.25", [{2: 2, 3: -0.5}], [0.25]),
        ("age = 0.05, Intercept = -50 * age", [{1: 1}, {0: 1, 1: 50}], [0.05, 0]),
        ("arm[T.b] = arm[T.c] = 1", [{4: 1}, {5: 1}], [1, 1]),
        (["age", "arm:age"], [{1: 1}, {6: 1}, {7: 1}], [0, 0, 0]),
        (["arm", "arm[T.b]", "age:arm[T.c]"], [{4: 1}, {5: 1}, {7: 1}], [0, 0, 0]),
    ],
)
def test_linear_hypotheses(hypotheses, rows, targets):
    result = infer("ill ~ age + dose + `dose (mg)` + arm + age:arm", data=DATA, cov_type="HC1")
    matrix = np.array([[row.get(at, 0) for at in range(8)] for row in rows])
    gaps = matrix @ result.coef - targets
    statistic = gaps @ np.linalg.solve(matrix @ result.cov @ matrix.T, gaps)
    assert_allclose(result.test(hypotheses), [statistic, len(rows), stats.chi2.sf(statistic, len(rows))])


def test_a_variable_stands_for_its_terms_and_firth_s_test_is_a_ratio():
    result = infer("grade ~ ns(age, 3) + C(copies)", data=STUDY, groups="stratum")
    assert_allclose([result.test("age"), result.test("copies")], result.wald_tests().to_frame())
    assert result.test("bad: C(copies)[T.2] = worst: C(copies)[T.2]").df == 1
    result = infer("ill ~ age + arm", data=STUDY[:60], firth=True)
    assert_allclose(result.test("arm"), result.term_tests().to_frame().loc["arm"], rtol=1e-5)
    assert_allclose(result.test(f"age = {result.conf_int()[1, 0]}").p_value, 0.05, rtol=1e-3)


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        ("height = 0", "neither a term nor a linear equation.*'age'"),
        ("age * dose = 1", "linear"),
        ("age / 0 = 1", "linear"),
        ("__import__('os') = age", "linear"),
        ("age = 1, age = 2", "contradict"),
        ("dose = 1", "not estimable"),
        ("age = age", "restricts nothing"),
        ([], "test takes"),
    ],
)
def test_hypotheses_that_have_no_test(hypotheses, message):
    with pytest.raises(ValueError, match=message):
        infer("ill ~ age + dose + I(2 * dose)", data=STUDY).test(hypotheses)


def test_nested_fits_need_not_share_their_columns():
    larger, expected = infer("ill ~ ns(age, 3) + 0 + arm", data=STUDY), smf.logit("ill ~ age", STUDY).fit(disp=0)
    statistic = 2 * (larger.log_likelihood - expected.llf)
    assert_allclose(larger.compare(infer(STUDY[["age"]] / 7, STUDY.ill)), [statistic, 4, stats.chi2.sf(statistic, 4)])
    assert infer("ill ~ age", data=STUDY).compare(infer("ill ~ 0 + age", data=STUDY)).df == 1


@pytest.mark.parametrize(
    ("left", "options"),
    [
        ("ill", {"firth": True}),
        ("ill", {"strata": "stratum", "offset": "shift"}),
        ("ill", {"sample_weight": "dose", "weight_type": "sampling"}),
        ("grade", {"groups": "stratum"}),
        ("grade", {"groups": "stratum", "ordinal": True}),
    ],
)
def test_a_comparison_is_the_test_of_the_term_that_it_drops(left, options):
    larger, smaller = (infer(f"{left} ~ {terms}", data=STUDY, **options) for terms in ("arm + age", "I(3 - age)"))
    assert_allclose(larger.compare(smaller), larger.term_tests().to_frame().loc["arm"], rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("ill ~ arm", {}, r"not on the same rows: one has 239 and the other 240.*larger\.rows"),
        ("ill ~ other", {}, "not on the same rows"),
        ("ill ~ np.log(age)", {}, "not nested"),
        ("ill ~ age * arm", {}, "is the larger one"),
        ("ill ~ arm + center(age)", {}, "nothing to test"),
        ("I(dose > 1) ~ age", {}, "outcome"),
        ("ill ~ age", {"sample_weight": "copies"}, "weights"),
        ("ill ~ age", {"offset": "shift"}, "offset"),
        ("ill ~ age", {"groups": "stratum"}, "covariance"),
        ("ill ~ age", {"firth": True}, "kind of model"),
    ],
)
def test_fits_that_cannot_be_compared(formula, options, message):
    data = STUDY.assign(age=STUDY.age.mask(ROWS == 0), other=STUDY.age.mask(ROWS == 1))
    larger = infer("ill ~ age + arm", data=data, missing="drop")
    with pytest.raises(ValueError, match=message):
        larger.compare(infer(formula, data=data, missing="drop", **options))
    assert larger.compare(infer("ill ~ arm", data=data.iloc[larger.rows])).df == 1


def test_brant_s_statistic_from_two_fits():
    X, y = sm.add_constant(STUDY[["age", "dose"]]).to_numpy(), np.minimum(STUDY.grade.cat.codes.to_numpy(), 2)
    low, high = (sm.Logit(y > k, X).fit(disp=0, tol=1e-12) for k in (0, 1))
    cross = low.cov_params() @ (X.T * high.predict() * (1 - low.predict())) @ X @ high.cov_params()
    cov, gaps = (low.cov_params() + high.cov_params() - cross - cross.T)[1:, 1:], (low.params - high.params)[1:]
    found = infer(STUDY[["age", "dose"]], y, ordinal=True).brant_test()
    assert (found.names, found.df.tolist()) == (["all terms", "age", "dose"], [2, 1, 1])
    assert_allclose(found.statistic, [gaps @ np.linalg.solve(cov, gaps), *(gaps**2 / np.diag(cov))], rtol=1e-6)
    pulls = (
        low.model.score_obs(low.params) @ low.cov_params() - high.model.score_obs(high.params) @ high.cov_params()
    )[:, 1:]
    sums = pulls.reshape(40, 6, 2).sum(axis=1)
    found = infer(STUDY[["age", "dose"]], y, ordinal=True, groups=ROWS // 6).brant_test()
    assert_allclose(found.statistic[1:], gaps**2 / (sums**2).sum(axis=0) / (40 / 39 * 239 / 236), rtol=1e-6)
    with pytest.raises(ValueError, match="ordinal=True"):
        infer(X, y).brant_test()


def test_brant_s_test_keeps_its_level_and_finds_the_term_at_fault():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))

    def p_values(spread):
        return (
            infer(X, np.digitize(X @ [1, 0.5] + spread * rng.logistic(size=500), [-1, 0, 1.5]), ordinal=True)
            .brant_test()
            .p_value
        )

    assert stats.kstest([p_values(1)[0] for _ in range(80)], "uniform").pvalue > 0.01
    assert (p_values(np.exp(X[:, 1] / 2)) < 1e-3).tolist() == [True, False, True]


def imputed(formula, **options):
    return [infer(formula, data=STUDY.assign(dose=STUDY.dose + np.sin(k * ROWS) / 3), **options) for k in range(1, 5)]


def test_rubin_s_rules():
    results = imputed("ill ~ center(age) + dose")
    coefs, found = np.array([each.coef for each in results]), pool(iter(results))
    within, between = np.mean([each.std_err**2 for each in results], axis=0), 1.25 * coefs.var(axis=0, ddof=1)
    share = between / (within + between)
    old, observed = 3 / share**2, 238 / 240 * 237 * (1 - share)
    df, errors = old * observed / (old + observed), np.sqrt(within + between)
    assert_allclose([found.coef, found.std_err, found.df], [coefs.mean(axis=0), errors, df])
    assert_allclose(np.diag(found.cov), errors**2)
    assert_allclose(found.missing_information, (between / within + 2 / (df + 3)) / (1 + between / within))
    assert_allclose(found.conf_int(0.9).T, stats.t.interval(0.9, df, found.coef, errors))
    assert_allclose(found.odds_ratios().p_value, 2 * stats.t.sf(abs(found.z), df))
    assert_allclose(pool(results[:1] * 3).std_err, results[0].std_err)


def test_splines_with_knots_from_each_table_pool_only_by_their_contrasts():
    results = imputed("ill ~ ns(dose, 2) + arm")
    with pytest.raises(ValueError, match="differ in their knots"):
        pool(results)
    assert len(pool(imputed("ill ~ ns(dose, knots=[1], lower_bound=0, upper_bound=3)")).coef) == 3
    ratios = [each.contrast({"dose": (1, 2)}, "ratio") for each in results]
    logs, errors = (
        np.log([each.estimate[0] for each in ratios]),
        np.array([each.std_err[0] / each.estimate[0] for each in ratios]),
    )
    assert_allclose(pool(ratios).z, logs.mean() / np.sqrt(np.mean(errors**2) + 1.25 * logs.var(ddof=1)))
    for given in results[:1], results[0], [results[0], ratios[0]], [results[0], infer("ill ~ arm", data=STUDY)]:
        with pytest.raises(ValueError, match="pool"):
            pool(given)


@pytest.mark.parametrize("df", [1, 2, 5])
def test_a_natural_spline_spans_the_truncated_powers_that_are_linear_at_both_ends(df):
    knots = np.quantile(STUDY.age, np.linspace(0, 1, df + 1))

    def basis(x):
        cubes = np.maximum(np.asarray(x)[:, None] - knots, 0) ** 3
        scaled = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.c_[x, scaled[:, :-1] - scaled[:, -1:]]

    result, new = infer(f"ill ~ ns(age, {df})", data=STUDY), pd.DataFrame({"age": [-20, 33.3, 50, 120]})
    assert len(result.coef) == df + 1
    assert_allclose(result.predict(new), infer(basis(STUDY.age), STUDY.ill).predict(basis(new.age)), rtol=1e-6)
    with pytest.raises(ValueError, match="knots of ns must rise"):
        infer("ill ~ ns(copies, 6)", data=STUDY)
