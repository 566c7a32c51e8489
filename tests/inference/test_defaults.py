"""Calls that are easy to get wrong give the true answer, or an error that names the cause."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from study import ROWS, STUDY

from fastlogit import SeparationWarning, infer

pytestmark = pytest.mark.filterwarnings("error")
X, y = np.c_[STUDY.dose, STUDY.age], STUDY.ill.to_numpy()


def sites(seed, n_sites, size=25):
    """Neither the arm, which goes by site, nor x has any effect, but the sites differ."""
    rng = np.random.default_rng(seed)
    site = np.arange(n_sites).repeat(size)
    ill = rng.logistic(size=len(site)) < rng.normal(size=n_sites)[site]
    return pd.DataFrame(
        {"site": site, "arm": np.array(list("abc"))[site % 3], "x": rng.normal(size=len(site)), "y": ill}
    )


def test_every_test_keeps_its_level_with_few_clusters():
    results = [infer("y ~ arm", data=sites(seed, 18), groups="site") for seed in range(100)]
    found = [[each.lr_test.p_value, *each.wald_tests().p_value, each.p_value[1]] for each in results]
    assert ((np.array(found) < 0.05).sum(axis=0) <= 10).all()  # the plain likelihood ratio rejects some 55
    assert ((np.array(found) < 0.5).sum(axis=0) >= 38).all()
    assert_allclose(results[0].term_tests().to_frame(), [results[0].lr_test])


def test_a_clustered_ratio_is_the_plain_one_over_the_design_effect():
    data = sites(0, 12)
    plain, robust = infer("y ~ x + arm", data=data), infer("y ~ x + arm", data=data, groups="site")
    effect, tests = (robust.std_err[1] / plain.std_err[1]) ** 2, robust.term_tests()
    assert_allclose(tests.statistic[0], plain.term_tests().statistic[0] / effect)
    assert_allclose(tests.p_value[0], stats.f.sf(tests.statistic[0], 1, 11))
    effects = np.linalg.eigvals(np.linalg.solve(plain.cov[2:, 2:], robust.cov[2:, 2:])).real
    assert_allclose(tests.statistic[1], plain.term_tests().statistic[1] / effects.mean())
    level = stats.chi2.cdf(effect * stats.t.ppf(0.975, 11) ** 2, 1)
    assert_allclose(robust.conf_int(method="profile")[1], plain.conf_int(level, method="profile")[1], rtol=1e-4)
    assert_allclose(robust.conf_int()[1], stats.t.interval(0.95, 11, robust.coef[1], robust.std_err[1]))


@pytest.mark.parametrize("n_sites", [2, 12])
@pytest.mark.parametrize("options", [{}, {"ordinal": True}])
def test_an_arm_of_one_site_has_no_clustered_error(n_sites, options):
    data = sites(1, n_sites).assign(treated=lambda data: data.site == 0)
    result = infer("y ~ treated + x", data=data, groups="site", **options)
    table, effects = result.to_frame(), result.marginal_effects(by="variable")
    assert table.loc["treated"].isna().tolist() == [False, *[True] * 5]
    assert table.loc["x"].notna().all()
    for each in result.wald_tests(), result.term_tests(), result.marginal_effects(), effects:
        assert np.isnan(each.p_value).tolist() == [True, False]
    assert np.isnan([result.lr_test.p_value, result.predict(data[:1]).lower[0]]).all()
    assert "Decided by a single group, so without robust errors" in repr(result)
    if not options:
        found = infer("y ~ x", data=data, groups="site").scan(np.c_[data.treated, 3 - data.treated, data.x**2])
        assert found.reason.tolist() == ["decided by one group"] * 2 + [""]


def test_the_sites_own_intercepts_leave_a_slope_its_error():
    result = infer("y ~ x + C(site)", data=sites(1, 12, 60), groups="site")
    assert np.isfinite(result.std_err).tolist() == [name == "x" for name in result.names]
    assert np.isfinite(result.marginal_effects(by="variable").std_err).tolist() == [True, *[False] * 11]
    assert np.isnan(infer([[0], [1], [1]], [3, 5, 9], trials=20, cov_type="HC0").std_err).all()


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_sampling_weights_give_the_sandwich_whatever_their_scale(scale):
    weights, ones = STUDY.dose.to_numpy() ** 2 * (ROWS > 0), np.c_[np.ones(240), X]
    result = infer(X, y, sample_weight=scale * weights, weight_type="sampling")
    p = expit(ones @ result.coef)
    pulls = (weights * (y - p))[:, None] * ones @ np.linalg.inv(ones.T * weights * p * (1 - p) @ ones)
    assert_allclose(pulls.sum(axis=0), 0, atol=1e-9)
    assert_allclose(result.cov, pulls.T @ pulls * 239 / 236)
    assert result.n_obs == 239
    assert_allclose(result.bootstrap(400, 0).std_err, result.std_err, rtol=0.2)
    assert_allclose(result.influence().leverage[1:].sum(), 3)
    first = infer(X[:, :1], y, sample_weight=scale * weights, weight_type="sampling")
    assert_allclose(first.scan(X[:, 1:]).std_err, result.std_err[2], rtol=1e-5)


def test_sampling_weights_in_every_kind_of_model():
    weights = 1 + ROWS % 48 / 7
    for options in {"y": STUDY.grade}, {"y": STUDY.grade, "ordinal": True}, {"y": y, "trials": 3}:
        expected = infer(X, sample_weight=weights / weights.mean(), weight_type="frequency", groups=ROWS, **options)
        assert_allclose(infer(X, sample_weight=weights, weight_type="sampling", **options).cov, expected.cov)
    matched = [
        infer(X, y, sample_weight=weights, weight_type="sampling", strata=ROWS % 48, groups=g)
        for g in (None, ROWS % 48)
    ]
    assert_allclose(matched[0].cov, matched[1].cov)
    lazy = infer(da.from_array(X, 100), y, sample_weight=weights, weight_type="sampling")
    assert_allclose(lazy.cov, infer(X, y, sample_weight=weights, weight_type="sampling").cov, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": STUDY.dose}, "weight_type='frequency'.*weight_type='sampling'"),
        ({"sample_weight": STUDY.copies, "cov_type": "HC1"}, "say what they are"),
        ({"sample_weight": STUDY.copies, "groups": ROWS}, "say what they are"),
        ({"weight_type": "sampling", "cov_type": "model"}, "need a robust"),
        ({"weight_type": "sampling", "firth": True}, "need a robust"),
        ({"weight_type": "survey"}, "weight_type must be"),
    ],
)
def test_weights_whose_meaning_is_open_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        infer(X, y, **options)


@pytest.mark.parametrize("options", [{}, {"groups": np.arange(80) % 8}, {"cov_type": "HC0"}])
@pytest.mark.parametrize("is_reference", [False, True])
def test_a_separated_column_has_no_wald_figures(options, is_reference):
    arm, ill = np.repeat([[0], [1]] if is_reference else [[1], [0]], 40, axis=0), np.arange(80) >= 55
    with pytest.warns(SeparationWarning):
        result = infer(arm, ill, **options)
    assert_allclose(result.coef, [-np.inf, np.inf] if is_reference else [np.log(25 / 15), -np.inf])
    assert np.isnan(result.std_err).tolist() == [is_reference, True]
    for table in (
        result,
        result.odds_ratios(),
        result.wald_tests(),
        *(result.marginal_effects(by=by) for by in ("column", "variable")),
    ):
        assert np.isnan(table.p_value[-1])
    assert np.isnan([*result.conf_int()[1], *result.cov[1]]).all()
    assert np.isnan(result.predict(arm[[0, -1]]).upper).tolist() == [True, False]
    assert result.lr_test.p_value < 1e-9 if not options else np.isnan(result.lr_test.p_value)


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.sampled_from([300, 40_000]), st.sampled_from([1, 1e4]), st.sampled_from("ad"))
@example(27, 40_000, 1, "a")
@example(90, 40_000, 1, "a")
def test_only_the_separated_level_loses_its_error(seed, n_rows, copies, rare):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n_rows), "g": rng.choice(["b", "c"], n_rows)})
    data["y"] = rng.logistic(size=n_rows) < data.x - 1
    data.loc[: seed % 3, ["g", "y"]] = rare, seed % 2 == 0
    with pytest.warns(SeparationWarning):
        result = infer(data[["x", "g"]], data.y, sample_weight=copies)
    rest = infer(
        data[["x", "g"]][3:] if seed % 3 == 2 else data[["x", "g"]][seed % 3 + 1 :],
        data.y[seed % 3 + 1 :],
        sample_weight=copies,
    )
    assert (
        np.isinf(result.coef).tolist() == np.isnan(result.std_err).tolist() == [rare == "a", False, rare == "a", True]
    )
    assert_allclose([result.coef[1], result.std_err[1]], [rest.coef[1], rest.std_err[1]], rtol=1e-5)


def test_a_very_rare_event_is_not_taken_for_separation():
    with pytest.warns(SeparationWarning):
        result = infer(np.eye(3)[:, 1:], [50, 1, 0], trials=[100, 10**8, 100])
    assert_allclose(result.std_err, [0.2, np.sqrt(1.04), np.nan], rtol=1e-6)


def test_an_outcome_s_declared_order_holds():
    labels = np.array(["well", "ill"])[y]
    for declared in (
        pd.Categorical(labels, ["well", "ill"]),
        pl.Series(labels, dtype=pl.Enum(["well", "unused", "ill"])),
    ):
        assert_allclose(infer(X, declared).coef, infer(X, y).coef)
        assert_allclose(infer(X, declared, baseline="ill").coef, -infer(X, y).coef)
    assert infer("grade ~ age", data=STUDY).classes.tolist() == ["none", "mild", "bad", "worst"]


@pytest.mark.parametrize("left", ["text", "C(text)", "I(text.str.upper())", "sorted_by_chance", "C(sorted_by_chance)"])
def test_an_ordinal_outcome_of_plain_text_is_refused(left):
    data = STUDY.assign(text=STUDY.grade.astype(str), sorted_by_chance=STUDY.grade.astype(str).astype("category"))
    with pytest.raises(ValueError, match="needs an order"):
        infer(f"{left} ~ age", data=data, ordinal=True)
    assert infer(X, data.sorted_by_chance.cat.as_ordered(), ordinal=True).classes[0] == "bad"


@pytest.mark.parametrize("outcome", [y, STUDY.grade.cat.codes])
def test_an_offset_is_required_and_zero_asks_for_none(outcome):
    shape = (240,) if outcome is y else (240, 4)
    result = infer(X, outcome, offset=np.sin(np.arange(np.prod(shape))).reshape(shape))
    with pytest.raises(ValueError, match="offset=0 asks for none"):
        result.predict(X)
    assert_array_equal(result.predict(X, 0), result.predict(X, np.zeros(shape)))


def test_rows_in_another_order_are_refused():
    table, back = STUDY[["age", "dose"]], STUDY.copies[::-1]
    result = infer(table, STUDY.ill)
    for name, call in [
        ("y", lambda: infer(table, STUDY.ill[::-1], trials=2)),
        ("trials", lambda: infer(table, y, trials=back)),
        ("groups", lambda: infer("ill ~ age", data=STUDY, groups=back)),
        ("strata", lambda: infer(X, STUDY.ill, strata=back, missing="drop")),
        ("back", lambda back=back: infer("ill ~ back", data=STUDY)),
        ("back", lambda back=back: infer("I(back > 1) ~ age", data=STUDY)),
        ("offset", lambda: result.predict(table, back)),
        ("candidates", lambda: result.scan(back.to_frame())),
        (
            "candidates",
            lambda: infer("ill ~ I(1 * age)", data=STUDY.mask(STUDY == 50), missing="drop").scan(back.to_frame()),
        ),
    ]:
        with pytest.raises(ValueError, match=f"and {name} hold the same labels in different orders"):
            call()


def test_numbers_held_as_text_are_refused_unless_declared():
    price = ["NA", *(f"{row % 16}.5" for row in ROWS[1:])]
    data = STUDY.assign(cost=price)
    for call in [
        lambda: infer(data[["cost"]], y, trials=2),
        lambda: infer("ill ~ cost", data=data),
        lambda: infer("ill ~ price", data=STUDY.assign(price=price)),
        lambda price=price: infer("ill ~ price", data=STUDY),
    ]:
        with pytest.raises(ValueError, match="'NA' in row 0"):
            call()
    assert len(infer("ill ~ C(cost)", data=data[1:]).coef) == 16


def test_a_column_of_another_type_at_prediction():
    data = STUDY.assign(code=[f"0{each}" for each in STUDY.copies], high=STUDY.dose > 1)
    result = infer("ill ~ I(code == '03') + I(~high)", data=data)
    with pytest.raises(ValueError, match="'code' held text in the fit, but row 0 holds 1"):
        result.predict(data.assign(code=STUDY.copies))
    with pytest.raises(ValueError, match="'high' must hold numbers"):
        result.predict(data.astype({"high": str}))
    assert_array_equal(result.predict(data.astype({"high": int})), result.predict(data))


@pytest.mark.parametrize("reference", list("abc"))
@pytest.mark.parametrize("options", [{}, {"ordinal": True}])
def test_an_empty_cell_is_not_estimable_under_any_reference(reference, options):
    data = STUDY[(STUDY.arm != "a") | (STUDY.copies != 1)]
    result = infer(
        f"ill ~ C(arm, contr.treatment('{reference}')) * C(copies) + I(1e9 + 1e5 * dose)", data=data, **options
    )
    with pytest.warns(UserWarning, match=r"not estimable.* there are \d\d"):
        found = pickle.loads(pickle.dumps(result)).predict(STUDY)
    assert_array_equal(np.isnan(found), [~STUDY.index.isin(data.index)] * 3)
    effects = result.marginal_effects(by="variable")
    assert np.isnan(effects.effect).tolist() == [True, reference == "a", True, True, False]
    assert "Not estimable" in repr(effects)


@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
def test_rows_that_break_a_relation_between_columns_are_not_estimable(hold):
    columns = np.c_[X, 12 * X[:, 1] + 1e6, 0 * y, 0 * y + 7.1]
    new = columns[:4] + 1e-2 * np.eye(5)[1:] * [[0], [1], [1], [1]]
    with pytest.warns(UserWarning, match="Row 1 is not estimable"):
        assert np.isnan(infer(hold(columns), y).predict(hold(new)).probability).tolist() == [False, True, True, True]
    effects = infer(hold(columns), y).marginal_effects(by="variable")
    assert_allclose(effects.effect, [infer(X, y).marginal_effects().effect[0], *[np.nan] * 4])
    matched = infer(hold(columns), y, strata=ROWS % 48)
    with pytest.warns(UserWarning, match="Row 2 is not estimable"):
        matched.predict(hold(np.r_[columns[:2] + np.eye(5)[3], new[2:]]), strata=[0, 0, 1, 1])
