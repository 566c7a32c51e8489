"""Absorbed fixed effects and two-way clusters, against the model with dummies."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups
from statsmodels.tools.numdiff import approx_fprime

from fastlogit import SeparationWarning, _threads, infer, plot

pytestmark = pytest.mark.filterwarnings("error")


def panel(n=900, n_firms=70, seed=0):
    rng = np.random.default_rng(seed)
    firm, year, effects = rng.integers(n_firms, size=n), rng.integers(6, size=n), rng.normal(0, 1.2, n_firms)
    frame = pd.DataFrame({"x": rng.normal(size=n) + effects[firm] / 2, "arm": rng.choice(list("abc"), n)})
    frame = frame.assign(firm=[f"f{at:02}" for at in firm], year=2000 + year, shop=rng.integers(4, size=n))
    frame = frame.assign(copies=rng.integers(3, size=n), shift=rng.normal(size=n) / 2)
    margins = frame.x / 2 + (frame.arm == "b") + effects[firm] + year / 5 - 1
    return frame.assign(y=1 * (rng.logistic(size=n) < margins), count=rng.binomial(3, expit(margins)))


PANEL = panel()
BOTH = infer("y ~ x + arm", data=PANEL, absorb=["firm", "year"])


def with_dummies(result, formula, factors, data=PANEL, **options):
    return infer(formula + "".join(f" + C({name})" for name in factors), data=data.iloc[result.rows], **options)


@pytest.mark.parametrize(
    ("outcome", "factors", "options"),
    [
        ("y", ["firm"], {}),
        ("y", ["year", "firm", "shop"], {"link": "probit", "offset": "shift"}),
        ("y", ["firm", "year"], {"link": "cloglog", "cov_type": "HC1"}),
        ("y", ["firm", "year"], {"groups": "firm", "sample_weight": "copies", "weight_type": "frequency"}),
        ("y", ["firm", "year"], {"groups": ["firm", "year"]}),
        ("y", ["firm"], {"sample_weight": "copies", "weight_type": "sampling"}),
        ("count", ["firm", "year"], {"trials": 3, "cov_type": "HC0"}),
    ],
)
def test_the_fit_is_that_of_dummies(outcome, factors, options):
    result = infer(formula := f"{outcome} ~ x + arm", data=PANEL, absorb=factors, **options)
    dummies = with_dummies(result, formula, factors, **options)
    assert result.names == ["x", "arm[T.b]", "arm[T.c]"]
    assert_allclose(result.to_frame(), dummies.to_frame()[1:4], rtol=1e-6)
    assert_allclose(result.cov, dummies.cov[1:4, 1:4], rtol=1e-5)
    for name in "log_likelihood", "deviance", "aic", "bic", "n_obs":
        assert_allclose(getattr(result, name), getattr(dummies, name))
    assert_allclose(result.residuals(), dummies.residuals(), atol=1e-6)
    assert_allclose(result.marginal_effects().to_frame(), dummies.marginal_effects().to_frame()[:3], rtol=1e-5)
    assert_allclose(result.wald_tests().to_frame(), dummies.wald_tests().to_frame()[:2], rtol=1e-5)


def test_tests_profiles_effects_and_predictions_are_those_of_dummies():
    dummies, rows = with_dummies(BOTH, "y ~ x + arm", ["firm", "year"]), PANEL.iloc[BOTH.rows]
    assert_allclose(BOTH.term_tests().statistic, dummies.term_tests().statistic[:2])
    assert_allclose(BOTH.lr_test, dummies.test(["x", "arm"], method="profile"), rtol=1e-6)
    assert_allclose(
        BOTH.compare(infer("y ~ x", data=PANEL, absorb=["year", "firm"])), BOTH.term_tests().to_frame().loc["arm"]
    )
    limit = BOTH.conf_int(method="profile")[0, 1]
    assert_allclose(dummies.test(f"x = {limit}", method="profile").p_value, 0.05, rtol=1e-3)
    assert_allclose(BOTH.table().odds_ratio[0], np.exp(BOTH.coef[0]))
    result, coef = pickle.loads(pickle.dumps(BOTH)), dict(zip(dummies.names, dummies.coef, strict=True))
    assert repr(result) == repr(BOTH)
    for name, base in ("firm", coef["Intercept"]), ("year", 0):
        expected = {level: base + coef.get(f"C({name})[T.{level}]", 0) for level in sorted(set(rows[name]))}
        assert dict(result.fixed_effects[name]) == pytest.approx(expected, abs=1e-6)
    assert_allclose(result.predict(rows).probability, dummies.predict(rows).probability, rtol=1e-6)
    dropped = PANEL.drop(rows.index)
    assert_allclose(result.predict(dropped).probability, dropped.y)
    assert f"{dropped.firm.nunique()} dropped" in repr(result)
    assert f"{len(dropped)} rows" in repr(result)
    with pytest.warns(UserWarning, match="Row 0 is not estimable: a level of it is new"):
        assert np.isnan(result.predict(rows.assign(firm="new")).probability).all()
    with pytest.raises(ValueError, match=r"'year' had labels such as 200\d"):
        result.predict(rows.astype({"year": str}))


def test_keys_may_come_in_any_form():
    X, dates = PANEL[["x", "arm"]], pd.to_datetime(PANEL.year.astype(str))
    numbers = PANEL.firm.str[1:].astype(int).to_numpy()
    unused = PANEL.firm.astype(pd.CategoricalDtype(["none", *sorted(set(PANEL.firm), reverse=True)]))
    for table, absorb in [
        (PANEL[["firm", "x", "year", "arm"]], ["firm", "year"]),
        (pl.from_pandas(PANEL[["x", "arm", "firm", "year"]]), ("year", "firm")),
        (X, [unused, dates]),
        (X, [list(PANEL.firm), dates.to_numpy()]),
        (X, np.c_[numbers * 10**15 - 5, PANEL.year]),
        (X, {"firm": (numbers * 3 - 100).astype(np.int8), "year": PANEL.year / 7}),
        (X, PANEL[["firm", "year"]].convert_dtypes()),
    ]:
        result = infer(table, PANEL.y, absorb=absorb)
        assert_allclose(result.to_frame(), BOTH.to_frame(), rtol=1e-6)
        assert_allclose(result.predict(table, absorb=absorb).probability, BOTH.predict(PANEL).probability, rtol=1e-6)
    holed = PANEL.assign(firm=PANEL.firm.mask(PANEL.index % 50 == 7))
    with pytest.raises(ValueError, match="absorb 'firm' has a missing label in row 7"):
        infer("y ~ x", data=holed, absorb="firm")
    result = infer("y ~ .", data=holed[["y", "x", "firm", "shop"]], absorb="firm:shop", missing="drop")
    cells = holed.dropna().assign(cell=lambda frame: frame.firm + frame.shop.astype(str))
    assert_allclose(result.to_frame(), infer("y ~ x", data=cells, absorb="cell").to_frame())


def test_absorbed_and_aliased_columns_are_named_whatever_their_scale():
    size = PANEL.firm.str[1:].astype(int)
    frame = PANEL.assign(
        size=np.sqrt(size) + 1e6, age=PANEL.year - size, twin=3 * PANEL.x + size, x=1e9 + 1e3 * PANEL.x
    )
    result = infer("y ~ size + x + age + arm + twin", data=frame, absorb=["firm", "year"])
    assert "Absorbed by the effects, so not estimated: 'size', 'age'\nAliased, so not estimated: 'twin'" in repr(result)
    assert_allclose(result.z[[1, 3, 4]], BOTH.z, rtol=1e-6)
    assert_allclose(result.predict(frame).probability, BOTH.predict(PANEL).probability, rtol=1e-6)
    with pytest.warns(UserWarning, match="not estimable"):
        result.predict(frame.assign(age=0))


def test_nested_and_disconnected_factors_count_their_own_rank():
    frame = PANEL.assign(sector=PANEL.firm.str[1], period=PANEL.year + 10 * (PANEL.firm < "f30"))
    result = infer("y ~ x", data=frame, absorb=["sector", "firm", "period"], cov_type="HC1")
    dummies = with_dummies(result, "y ~ x", ["sector", "firm", "period"], frame, cov_type="HC1")
    assert_allclose([result.aic, *result.to_frame().loc["x"]], [dummies.aic, *dummies.to_frame().loc["x"]], rtol=1e-6)
    assert_allclose(result.corrected_coef, infer("y ~ x", data=frame, absorb=["firm", "period"]).corrected_coef)
    row = frame.iloc[result.rows].query("period < 2010")[:1]
    with pytest.warns(UserWarning, match="no rows connect its levels"):
        result.predict(row.assign(period=2013))


def test_a_long_chain_of_levels_is_solved_exactly():
    rng, worker = np.random.default_rng(1), np.arange(6000) // 20
    firm, x = worker + np.arange(6000) % 2, rng.normal(size=6000)
    X, y = np.c_[x + np.sqrt(firm), np.sin(firm / 20) + worker], rng.logistic(size=6000) < x + np.cos(firm / 9)
    result = infer(X, y, absorb=[worker, firm])
    dummies = sp.hstack([X[:, :1], *(sp.eye_array(301, format="csr")[each] for each in (worker, firm))], "csr")
    expected = infer(dummies[result.rows], y[result.rows])
    assert result.aliased == ["x1"]
    assert_allclose(result.to_frame()[:1], expected.to_frame()[1:2], rtol=1e-6)


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.sampled_from([1, 8]))
def test_just_the_rows_that_the_effects_separate_are_dropped(seed, copies):
    rng = np.random.default_rng(seed)
    keys, y = rng.integers(14, size=(70, 2)), rng.random(70) < 0.4
    signed = np.hstack([np.eye(14)[each] for each in keys.T]) * (2 * y - 1)[:, None]
    bounds = [(None, None)] * 28 + [(0, 1)] * 70
    gains = linprog(np.r_[np.zeros(28), -np.ones(70)], np.c_[-signed, np.eye(70)], np.zeros(70), bounds=bounds).x[28:]
    rows = rng.permutation(70 * copies) % 70
    with warnings.catch_warnings(action="ignore", category=SeparationWarning):
        result = infer(rng.normal(size=(len(rows), 1)), y[rows], absorb=keys[rows])
    assert result.rows.tolist() == np.flatnonzero(gains[rows] < 0.5).tolist()


def test_a_separating_column_loses_only_its_own_estimate():
    frame = PANEL.iloc[BOTH.rows].assign(mark=lambda rows: 1 * ((rows.y == 1) & (rows.index < 25)))
    with pytest.warns(SeparationWarning, match="Quasi-complete.*columns 'mark' predict"):
        result = infer("y ~ x + mark", data=frame, absorb=["firm", "year"])
    assert result.coef[1] == np.inf
    rest = infer("y ~ x", data=frame[frame.mark == 0], absorb=["firm", "year"])
    assert_allclose(result.to_frame()[:1], rest.to_frame(), rtol=1e-4)
    with pytest.warns(SeparationWarning, match="Complete.*columns 'mark' predict"):
        infer("y ~ x + mark", data=frame.assign(mark=frame.y + frame.year), absorb=["firm", "year"])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from(["logit", "probit", "cloglog"]), st.sampled_from([1, 1e3, 1e6]))
def test_a_tail_is_followed_to_the_limit_that_the_other_rows_give(seed, link, outlier):
    rng = np.random.default_rng(seed)
    keys, X = rng.integers([40, 8], size=(800, 2))[:, : rng.integers(1, 3)], rng.normal(size=(800, 3))
    y = rng.logistic(size=800) < X[:, 0] + rng.normal(size=40)[keys[:, 0]] / 2
    marked = y & (rng.random(800) < rng.choice([0.03, 0.3]))
    X[:, 2], X[y.argmin(), 0] = marked, -outlier
    X *= 10.0 ** rng.integers(-4, 5, 3)
    with pytest.warns(SeparationWarning, match="Quasi-complete.*columns 'x2' predict"):
        result, pooled = infer(X, y, absorb=keys, link=link), infer(X, y, link=link)
    rest = infer(X[~marked, :2], y[~marked], absorb=keys[~marked], link=link)
    dummies = pd.get_dummies(pd.DataFrame(keys[~marked][rest.rows]).astype(str), drop_first=True, dtype=float)
    plain = infer(np.c_[X[~marked, :2][rest.rows], dummies], y[~marked][rest.rows], link=link)
    assert result.coef[2] == pooled.coef[3] == np.inf
    assert_allclose(pooled.std_err[:3], infer(X[~marked, :2], y[~marked], link=link).std_err, rtol=1e-4)
    for each in result, rest:
        assert_allclose(each.coef[:2] / plain.std_err[1:3], plain.coef[1:3] / plain.std_err[1:3], atol=1e-4)
        assert_allclose(each.std_err[:2], plain.std_err[1:3], rtol=1e-4)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_correction_removes_most_of_a_short_panel_s_bias(link):
    rng, unit, period = np.random.default_rng(2), np.arange(64_000) // 8, np.arange(64_000) % 8
    x = rng.normal(size=64_000) + (effects := rng.normal(size=8000)[unit]) / 2
    y = (rng.logistic if link == "logit" else rng.normal)(size=64_000) < 0.7 * x + effects / 2 + period / 8
    result = infer(x[:, None], y, absorb=[unit, period], link=link)
    assert result.coef[0] > 0.8
    assert result.corrected_coef[0] == pytest.approx(0.7, abs=0.025)
    assert "corrected" in repr(result)
    assert ("strata=" in repr(result)) == (link == "logit")
    with _threads.using(1):
        assert infer(x[:, None], y, absorb=[unit, period], link=link).coef == result.coef


def test_two_way_clusters_are_statsmodels():
    X, keys = np.c_[PANEL.x, PANEL["shift"]], np.c_[PANEL.firm.str[1:].astype(int), PANEL.year]
    result, theirs = infer(X, PANEL.y, groups=keys), sm.Logit(PANEL.y, sm.add_constant(X)).fit(disp=False)
    assert_allclose(result.cov, cov := cov_cluster_2groups(theirs, *keys.T)[0], rtol=1e-6)
    assert "70 and 6 groups" in repr(result)
    slopes = approx_fprime(result.coef, lambda coef: expit(coef[0] + coef[1] + coef[2] * X[:, 1]).mean(), centered=True)
    assert_allclose(result.margins(at={"x0": 1}).std_err ** 2, slopes @ cov @ slopes, rtol=1e-6)
    with pytest.raises(ValueError, match="bootstrap is not available with two columns"):
        result.bootstrap(10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"firth": True}, "firth=True and absorb"),
        ({"ordinal": True}, "ordinal=True and absorb"),
        ({"strata": "year"}, "strata and absorb"),
        ({"random": "year"}, "absorb and random"),
        ({"X": "arm ~ x"}, "absorb needs an outcome of two classes"),
        ({"X": "y ~ C(firm)"}, "do not absorb"),
        ({"X": "y ~ x | firm"}, "pass absorb="),
        ({"absorb": "frim"}, "absorb='frim' is not a column"),
        ({"absorb": np.arange(900)}, "predict every row"),
        ({"absorb": np.arange(899)}, "absorb has 899"),
        ({"absorb": ["firm", "firm"]}, "twice"),
        ({"absorb": [PANEL.firm[::-1]]}, "different orders"),
        ({"groups": ["firm", "year", "shop"]}, "groups takes 2 at most"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        infer(**{"X": "y ~ x", "data": PANEL, "absorb": "firm"} | options)


def test_what_would_ignore_the_effects_is_refused():
    calls = [BOTH.margins, BOTH.influence, BOTH.validate, lambda: BOTH.contrast("arm"), lambda: BOTH.bootstrap(9)]
    calls += [lambda: BOTH.scan(PANEL[["shift"]]), lambda: plot.effect(BOTH, "x"), lambda: BOTH.validate(PANEL)]
    for call in [*calls, lambda: BOTH.marginal_effects(by="variable")]:
        with pytest.raises(ValueError, match="not available with absorb"):
            call()
    with pytest.raises(ValueError, match="absorbed factors"):
        BOTH.compare(infer("y ~ x", data=PANEL, absorb="firm"))
