"""infer against statsmodels, on its bundled data."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from scipy.stats import norm

from fastlogit import infer

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

EXACT = {"method": "newton", "tol": 1e-12, "maxiter": 100, "disp": False}
BINOMIAL = sm.families.Binomial()
LIBRARIES = [lambda frame: frame, pl.from_pandas, pa.table]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-300)


def same_matrix(actual, expected):
    units = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(actual / units, np.asarray(expected) / units, atol=1e-6, rtol=0)


def same_fit(result, expected):
    close(result.coef, np.ravel(expected.params, "F"))
    close(result.std_err, np.ravel(expected.bse, "F"))
    same_matrix(result.cov, expected.cov_params())
    close(result.log_likelihood, expected.llf)


def bundled(name):
    data = getattr(sm.datasets, name).load_pandas()
    return data.exog.to_numpy(), data.endog.to_numpy()


@pytest.fixture(scope="module")
def fair():
    frame = sm.datasets.fair.load_pandas().data
    job = frame.occupation.map(dict(enumerate("?abcdef")))
    return frame.assign(y=(frame.affairs > 0).astype(int), job=job, faith=frame.religious.map("r{:.0f}".format))


@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, np.ndarray.tolist, sp.csr_array, sp.coo_matrix])
def test_binary_summary(hold):
    X, y = bundled("spector")
    result, expected = infer(hold(X), y), sm.Logit(y, sm.add_constant(X)).fit(**EXACT)
    assert result.names == ["Intercept", "x0", "x1", "x2"]
    same_fit(result, expected)
    close(result.z, expected.tvalues)
    close(result.p_value, expected.pvalues)
    close(result.conf_int(), expected.conf_int())
    close(result.conf_int(0.8), expected.conf_int(0.2))
    close([result.aic, result.bic, result.deviance], [expected.aic, expected.bic, -2 * expected.llf])
    close([result.pseudo_r2, *result.lr_test], [expected.prsquared, expected.llr, 3, expected.llr_pvalue])
    odds = result.odds_ratios()
    close(np.c_[odds.odds_ratio, odds.lower, odds.upper], np.exp(np.c_[expected.params, expected.conf_int()]))


def test_multinomial():
    X, y = bundled("anes96")
    result, expected = infer(X, y.astype(int)), sm.MNLogit(y, sm.add_constant(X)).fit(**EXACT)
    assert result.names[5:7] == ["1: x4", "2: Intercept"]
    same_fit(result, expected)
    close([result.aic, result.bic, result.lr_test.df], [expected.aic, expected.bic, 30])
    close([result.lr_test.statistic, result.pseudo_r2], [expected.llr, expected.prsquared])
    close(result.predict(X).probability, expected.predict())
    tested = np.arange(2, 36, 6)
    beta = expected.params[2]
    close(result.wald_tests().statistic[1], beta @ np.linalg.solve(expected.cov_params()[np.ix_(tested, tested)], beta))


@pytest.mark.parametrize(("name", "model"), [("spector", sm.Logit), ("anes96", sm.MNLogit)])
def test_marginal_effects(name, model):
    X, y = bundled(name)
    effects, expected = infer(X, y).marginal_effects(), model(y, sm.add_constant(X)).fit(**EXACT).get_margeff()
    close(effects.effect, expected.margeff.ravel("F"))
    close(effects.std_err, expected.margeff_se.ravel("F"))
    close(effects.upper, effects.effect + norm.ppf(0.975) * effects.std_err)
    assert len(effects.names) == len(effects.effect)


@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("name", "model"), [("spector", sm.Logit), ("anes96", sm.MNLogit)])
def test_robust_covariances(name, model, hold):
    X, y = bundled(name)
    n, groups, model = len(y), np.arange(len(y)) // 3, model(y, sm.add_constant(X))
    hc0 = model.fit(cov_type="HC0", **EXACT)
    same_fit(infer(hold(X), y, cov_type="HC0"), hc0)
    same_matrix(infer(hold(X), y, cov_type="HC1").cov, hc0.cov_params() * n / (n - hc0.params.size))
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": groups}, **EXACT)
    same_fit(infer(hold(X), y, groups=groups), clustered)
    same_fit(infer(hold(X), y, groups=pd.Series(groups).map("g{}".format)), clustered)


def test_fewer_clusters_than_coefficients_have_no_joint_test(fair):
    groups = np.arange(len(fair)) % 3
    result = infer(fair[["job", "age"]], fair.y, groups=groups)
    same_fit(result, smf.logit("y ~ job + age", fair).fit(cov_type="cluster", cov_kwds={"groups": groups}, **EXACT))
    assert np.isnan(result.wald_tests().statistic).tolist() == [True, False]


def test_weights_and_offset(fair):
    rng = np.random.default_rng(0)
    X, weights, offset = fair[["age", "educ"]], rng.integers(1, 4, len(fair)), rng.normal(size=len(fair))
    result = infer(X, fair.y, sample_weight=weights, offset=offset)
    expected = sm.GLM(fair.y, sm.add_constant(X), BINOMIAL, offset, freq_weights=weights).fit(tol=1e-13)
    same_fit(result, expected)
    close([result.null_deviance, result.bic], [expected.null_deviance, expected.bic_llf])
    prediction = expected.get_prediction(sm.add_constant(X), offset=offset)
    close(
        np.transpose(result.predict(X, offset, 0.9)), np.c_[prediction.predicted_mean, prediction.conf_int(alpha=0.1)]
    )
    with pytest.raises(ValueError, match="fitted with an offset"):
        result.predict(X)


@pytest.mark.parametrize("option", ["model", "HC1", "cluster", "firth"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_weight_is_a_number_of_copies(option, n_classes):
    rng = np.random.default_rng(1)
    X, y, weights = rng.normal(size=(90, 2)), rng.integers(n_classes, size=90), rng.integers(0, 4, 90)
    offset = rng.normal(size=90 if n_classes == 2 else (90, 3))

    def run(rows, **more):
        options = {"cluster": {"groups": rows // 2}, "firth": {"firth": True}}.get(option, {"cov_type": option})
        return infer(X[rows], y[rows], offset=offset[rows], **options, **more)

    weighted, copied = (
        run(np.arange(90), sample_weight=weights, weight_type="frequency"),
        run(np.repeat(np.arange(90), weights)),
    )
    close(weighted.to_frame(), copied.to_frame())
    close(weighted.marginal_effects().to_frame(), copied.marginal_effects().to_frame())
    close([weighted.bic, *weighted.lr_test], [copied.bic, *copied.lr_test])


@pytest.mark.parametrize("cov_type", ["model", "HC0"])
def test_binomial_counts(cov_type):
    X, counts = bundled("star98")
    options = {"cov_type": "nonrobust" if cov_type == "model" else cov_type}
    expected = sm.GLM(counts, sm.add_constant(X), BINOMIAL).fit(tol=1e-13, **options)
    by_trials = infer(X, counts[:, 0], trials=counts.sum(axis=1), cov_type=cov_type)
    for result in by_trials, infer(X, counts, cov_type=cov_type):
        same_fit(result, expected)
        close([result.deviance, result.null_deviance], [expected.deviance, expected.null_deviance])
        close([result.aic, result.bic], [expected.aic, expected.bic_llf])


def test_multinomial_prediction_intervals_follow_the_delta_method():
    X, y = bundled("anes96")
    result, row = infer(X, y), np.append(1, X[3])

    def log_odds(coef):
        return logit(softmax(np.append(0, coef.reshape(6, 6) @ row)))

    slopes = np.array([log_odds(result.coef + h) - log_odds(result.coef - h) for h in 1e-6 * np.eye(36)]) / 2e-6
    margin = norm.ppf(0.975) * np.sqrt(np.diag(slopes.T @ result.cov @ slopes))
    close(result.predict(X[3:4]).lower[0], expit(log_odds(result.coef) - margin))
    close(result.predict(X[3:4]).upper[0], expit(log_odds(result.coef) + margin))


@pytest.mark.parametrize("library", LIBRARIES)
def test_tables_take_a_reference_level(fair, library):
    X = library(fair[["job", "faith", "age"]])
    result, expected = infer(X, fair.y), smf.logit("y ~ job + faith + age", fair).fit(**EXACT)
    assert result.names == [name.replace("[T.", "[") for name in expected.params.index]
    same_fit(result, expected)
    tests, table = result.wald_tests(), expected.wald_test_terms(scalar=True).table[1:]
    assert tests.names == list(table.index)
    close(np.c_[tests.statistic, tests.p_value, tests.df], table.to_numpy(float))
    close(result.predict(fair[["age", "job", "faith"]][:5]).probability, expected.predict()[:5])
    with pytest.raises(ValueError, match=r"'job'.*'z'"):
        result.predict(fair[["job", "faith", "age"]].assign(job="z"))


def test_chosen_reference_and_no_intercept(fair):
    X = fair[["job", "faith", "age"]]
    chosen = smf.logit("y ~ C(job, Treatment('c')) + faith + age", fair).fit(**EXACT)
    same_fit(infer(X, fair.y, reference={"job": "c"}), chosen)
    result = infer(X, fair.y, fit_intercept=False)
    same_fit(result, smf.logit("y ~ 0 + job + faith + age", fair).fit(**EXACT))
    close(result.null_log_likelihood, len(fair) * np.log(0.5))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("terms", ["C(religious) + age", "job + np.log(age) + job:educ", "0 + job", "1", "halved(age)"])
def test_formulas(fair, library, terms):
    def halved(values):
        return values / 2

    result = infer(f"y ~ {terms}", data=library(fair))
    expected = smf.logit(f"y ~ {terms}", fair).fit(**EXACT)
    close(result.log_likelihood, expected.llf)
    close(result.predict(fair[:7]).probability, expected.predict()[:7])
    if ":" not in terms:
        same_fit(result, expected)
    assert all(name in repr(result) for name in result.names)
    assert result.marginal_effects().names == [name for name in result.names if name != "Intercept"]


@pytest.mark.parametrize(
    "hold",
    [
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"a": np.int8, "b": np.uint8}),
        lambda frame: frame.astype({"job": pd.CategoricalDtype(["none", "clerk", "cook", "nurse", "unused"])}),
        pl.from_pandas,
        pa.Table.from_pandas,
        nw.from_native,
    ],
)
def test_a_formula_reads_any_dtype_alike(hold):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(100, size=(400, 2)), columns=["a", "b"])
    frame["job"], frame["flag"] = rng.choice(["clerk", "cook", "nurse"], 400), rng.random(400) < 0.5
    frame["y"] = rng.integers(2, size=400)
    formula = "y ~ job + flag + a + I(a**2) + a:b"
    result, expected = infer(formula, data=hold(frame)), smf.logit(formula, frame).fit(**EXACT)
    assert result.names == ["Intercept", "job[T.cook]", "job[T.nurse]", "flag", "a", "I(a ** 2)", "a:b"]
    same_fit(result, expected)
    close(result.predict(hold(frame[:1])).probability, expected.predict()[:1])


def test_a_formula_remembers_the_order_of_levels(fair):
    sizes = pd.cut(fair.age, [0, 25, 35, 99], labels=["young", "middle", "old"])
    result = infer("y ~ I(size >= 'middle')", data=fair.assign(size=sizes))
    shares = fair.y.groupby(fair.age > 25).mean()
    close(result.predict(pl.DataFrame({"size": ["young", "old"]})).probability, shares)
    with pytest.raises(ValueError, match=r"unseen in fit.*'ancient'"):
        infer("y ~ size", data=fair.assign(size=sizes)).predict(pd.DataFrame({"size": ["ancient"]}))


def test_a_formula_names_the_column_at_fault(fair):
    frame = fair.assign(day=pd.date_range("2020", periods=len(fair)))
    with pytest.raises(ValueError, match="Column 'day' has dtype datetime64"):
        infer("y ~ day", data=frame)
    close(infer("y ~ I(day.dt.month)", data=frame).coef, infer(frame.day.dt.month.to_frame(), frame.y).coef)
    result = infer("y ~ age + educ", data=frame)
    age = frame.age  # must not stand in for the column
    with pytest.raises(ValueError, match=r"lacks the formula's columns \['age'\]"):
        result.predict(frame.drop(columns=age.name))
    with pytest.raises(ValueError, match="Column 'age' must hold numbers, but row 0 holds 'old'"):
        result.predict(frame.assign(age="old"))


def test_a_formula_s_left_side_and_named_columns(fair):
    frame = fair.assign(w=fair.children + 1, s=fair.religious, f=fair.rate_marriage, n=10, o=fair.educ / 20)
    X = frame[["age"]]
    for result, expected in [
        (infer("job ~ age", data=frame), infer(X, frame.job)),
        (infer("y ~ .", data=frame[["y", "age"]]), infer(X, frame.y)),
        (infer("I(affairs > 0) ~ age", data=frame), infer(X, frame.y)),
        (infer("I(affairs > 0) ~ age", data=pl.from_pandas(frame)), infer(X, frame.y)),
        (infer("s + f ~ age", data=frame), infer(X, frame.s, trials=frame.s + frame.f)),
        (infer("s ~ age", data=frame, trials="n"), infer(X, frame.s, trials=10)),
        (
            infer("y ~ age", data=frame, sample_weight="w", weight_type="sampling", offset="o", groups="job"),
            infer(X, frame.y, sample_weight=frame.w, weight_type="sampling", offset=frame.o, groups=frame.job),
        ),
    ]:
        assert result.names == expected.names
        close(result.to_frame(), expected.to_frame())
    with pytest.raises(ValueError, match=r"unseen in fit.*'z'"):
        infer("y ~ job", data=frame).predict(frame.assign(job="z"))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_tall_problem(dtype):
    rng = np.random.default_rng(2)
    X = (rng.normal(size=(30_000, 20)) + rng.normal(size=(30_000, 1))).astype(dtype)
    y = rng.random(len(X)) < expit(X @ rng.normal(size=20) / 3 - 1)
    same_fit(infer(X, y), sm.Logit(y, sm.add_constant(X.astype(float))).fit(**EXACT))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.integers(1, 6), st.integers(2, 4), st.booleans())
def test_random_problems(seed, n_columns, n_classes, fit_intercept):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, n_columns)) + rng.normal(size=n_columns)
    y = (0.3 * X @ rng.normal(size=(n_columns, n_classes)) + rng.gumbel(size=(200, n_classes))).argmax(axis=1)
    expected = sm.MNLogit(y, sm.add_constant(X) if fit_intercept else X).fit(**EXACT)
    same_fit(infer(X, y, fit_intercept=fit_intercept), expected)
