"""The probit and the complementary log-log, against mpmath and statsmodels."""

import pickle

import dask.array as da
import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import logit, ndtr
from study import ROWS, STUDY

from fastlogit import SeparationWarning, infer, plot, pool
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inputs.matrix import as_storage
from fastlogit._losses.binomial import Binomial
from fastlogit._losses.links import LINKS, Link
from fastlogit._losses.loss import Loss

pytestmark = pytest.mark.filterwarnings("error")
each_link = pytest.mark.parametrize("link", ["probit", "cloglog"])
X, y = np.c_[STUDY.dose, STUDY.age / 10], STUDY.ill.to_numpy()
THEIRS = {"probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog}
LOSSES = {
    "logit": [lambda z: mp.log1p(mp.exp(z)), lambda z: mp.log1p(mp.exp(-z))],
    "probit": [lambda z: -mp.log(mp.ncdf(-z)), lambda z: -mp.log(mp.ncdf(z))],
    "cloglog": [mp.exp, lambda z: -mp.log(-mp.expm1(-mp.exp(z)))],
}


def glm(link, y=y, X=X, **options):
    return sm.GLM(y, sm.add_constant(X), sm.families.Binomial(THEIRS[link]()), **options)


@pytest.mark.parametrize("link", LOSSES)
@pytest.mark.parametrize("outcome", [0, 1])
def test_each_loss_and_its_derivatives_are_exact_in_the_tails(link, outcome):
    margins = np.array([-300, -20, -9, -3, -0.7, -1e-9, 1e-9, 0.4, 2, 5.5] + [9, 20] * (link != "cloglog"))
    margins = margins[margins > -300] if link == "probit" and not outcome else margins
    with mp.workdps(300):
        exact = np.array([list(mp.diffs(LOSSES[link][outcome], mp.mpf(z), 3)) for z in margins], float).T
    found = LINKS[link].kernel.derivatives(margins, np.full(len(margins), float(outcome)), None, 4)
    assert_allclose(found[:3], exact[:3], rtol=2e-13)
    assert_allclose(found[3], exact[3], rtol=1e-5)


@each_link
def test_counts_weights_and_an_offset_give_statsmodels_fit(link):
    successes, offset = y * (1 + ROWS % 2) + (ROWS % 5 == 0), STUDY["shift"].to_numpy()
    result = infer(X, successes, trials=3, sample_weight=STUDY.copies, offset=offset, link=link)
    model = glm(link, np.c_[successes, 3 - successes], offset=offset, freq_weights=STUDY.copies.to_numpy())
    theirs = model.fit(tol=1e-14)
    assert_allclose(result.coef, theirs.params, rtol=1e-6)
    assert_allclose(result.cov, np.linalg.inv(-model.hessian(theirs.params, observed=True)), rtol=1e-5)
    assert_allclose([result.log_likelihood, result.deviance], [theirs.llf, theirs.deviance])
    assert_allclose(result.null_deviance, theirs.null_deviance)
    again = pickle.loads(pickle.dumps(result))
    assert_allclose(again.predict(X, offset).probability, theirs.predict(), rtol=1e-6)
    assert again.link == link
    assert "odds" not in repr(again)


def test_the_probit_s_effects_and_robust_errors_are_statsmodels():
    model, result = sm.Probit(y, sm.add_constant(X)), infer(X, y, link="probit")
    theirs, found = model.fit(disp=False, tol=1e-12).get_margeff(), result.marginal_effects()
    assert_allclose([found.effect, found.std_err], [theirs.margeff, theirs.margeff_se], rtol=1e-6)
    for ours, options in [
        ({"cov_type": "HC0"}, {"cov_type": "HC0"}),
        ({"groups": ROWS % 30}, {"cov_type": "cluster", "cov_kwds": {"groups": ROWS % 30}}),
    ]:
        assert_allclose(
            infer(X, y, link="probit", **ours).cov, model.fit(disp=False, **options).cov_params(), rtol=1e-6
        )
    in_parts = infer(da.from_array(X, (80, 2)), da.from_array(y, 80), link="probit")
    assert_allclose(in_parts.to_frame(), result.to_frame(), rtol=1e-5)


@each_link
def test_what_follows_a_fit_uses_its_link(link):
    result, theirs = infer(X, y, link=link), glm(link).fit(tol=1e-14)
    assert_allclose(result.residuals(), theirs.resid_deviance, rtol=1e-6)
    assert_allclose(result.influence().leverage, theirs.get_hat_matrix_diag(observed=False), rtol=1e-5)
    at_one = theirs.predict(np.c_[np.ones((240, 2)), X[:, 1]]).mean()
    assert_allclose(result.margins(at={"x0": 1}).estimate, at_one, rtol=1e-6)
    assert_allclose(result.table().coef, result.coef[1:])
    assert "Coefficient" in result.table().to_markdown()

    def excess(slope):
        return glm(link, X=X[:, 1], offset=slope * X[:, 0]).fit().deviance - theirs.deviance - 3.841459

    assert_allclose(result.conf_int(method="profile")[1, 1], brentq(excess, result.coef[1], 2), rtol=1e-4)
    scanned, smaller = infer(X[:, :1], y, link=link).scan(X[:, 1:]), infer(X[:, :1], y, link=link)
    assert_allclose([scanned.coef[0], scanned.std_err[0]], [result.coef[2], result.std_err[2]], rtol=1e-6)
    assert_allclose(result.compare(smaller).statistic, smaller.deviance - theirs.deviance)
    assert_allclose(result.bootstrap(40, 0).samples.mean(axis=0), result.coef, rtol=0.15)
    line = sm.Logit(y, sm.add_constant(logit(theirs.predict()))).fit(disp=False).params[::-1]
    assert_allclose([result.validate(n=3).apparent[2:], result.validate(X, y).estimate[2:]], [line, line], atol=1e-6)


@each_link
def test_extreme_rows_and_separation(link):
    plain, far = infer(X, y, link=link), np.r_[X, [[1e9, 5], [-1e9, 5]]]
    assert_allclose(infer(far, np.r_[y, 1, 0], link=link).to_frame(), plain.to_frame(), rtol=1e-5)
    assert_allclose(infer(X, y, offset=40, link=link).coef, plain.coef - [40, 0, 0], rtol=1e-6)
    for label in 0, 1:
        is_marked = (y == label) & (ROWS < 20)
        with pytest.warns(SeparationWarning, match=r"Quasi-complete.*'x2' predict.*errors\.$"):
            result = infer(np.c_[X, is_marked], y, link=link)
        assert result.coef[3] == (2 * label - 1) * np.inf
        assert_allclose(result.to_frame()[:3], infer(X[~is_marked], y[~is_marked], link=link).to_frame(), rtol=1e-4)
    with pytest.warns(SeparationWarning, match="Complete.*'x2' predict"):
        infer(np.c_[X, y + X[:, 1] / 100], y, link=link)


def test_what_needs_the_logit_is_refused():
    result = infer(X, y, link="probit")
    calls = [
        result.odds_ratios,
        pool([result, result]).odds_ratios,
        lambda: plot.coefficients(result, odds_ratios=True),
    ]
    calls += [
        lambda: result.scan(X, "firth"),
        lambda: result.compare(infer(X[:, :1], y)),
        lambda: pool([result, infer(X, y)]),
    ]
    for options in {"firth": True}, {"ordinal": True}, {"strata": ROWS % 9}, {"y": ROWS % 3}, {"link": "log"}:
        calls.append(lambda options=options: infer(**{"X": X, "y": y, "link": "probit"} | options))
    for call in calls:
        with pytest.raises(ValueError, match="link"):
            call()


def test_no_loss_falls_back_on_the_sigmoid():
    class Unlinked(Loss):
        n_classes, n_margins, kernel = 2, 1, LINKS["probit"].kernel
        class_totals, null_intercepts = Binomial.class_totals, Binomial.null_intercepts

    class Curveless(Link):
        name, kernel = "curveless", LINKS["probit"].kernel

    def probabilities(loss):
        return rows.probabilities(LocalDesign(as_storage(X), 1.0 * y, loss, None, None), np.array([[1.0], [0], [-2]]))

    assert_allclose(probabilities(Binomial(LINKS["probit"]))[0], ndtr(X[:, 0] - 2))
    with pytest.raises(AttributeError, match="link"):
        probabilities(Unlinked())
    with pytest.raises(TypeError, match=r"abstract.*tails"):
        Curveless()
