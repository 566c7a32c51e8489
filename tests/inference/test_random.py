"""Random intercepts, against brute-force quadrature and Laplace's approximation written out."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, gammaln, log_expit, log_ndtr, logsumexp
from scipy.stats import chi2, norm
from sklearn.exceptions import ConvergenceWarning
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from fastlogit import SeparationWarning, _threads, infer, plot, pool

pytestmark = pytest.mark.filterwarnings("error")
LOGS = {
    "logit": lambda z: (log_expit(z), log_expit(-z)),
    "probit": lambda z: (log_ndtr(z), log_ndtr(-z)),
    "cloglog": lambda z: (np.log(-np.expm1(-np.exp(z))), -np.exp(z)),
}
GRID = np.linspace(-8, 8, 321)


def study(n=300, n_sites=60, deviation=1.2, seed=0):
    rng = np.random.default_rng(seed)
    site, item = rng.integers(n_sites, size=n), rng.integers(7, size=n)
    frame = pd.DataFrame({"x": rng.normal(size=n), "site": site, "item": item, "region": site // 6})
    frame = frame.assign(arm=site % 2, copies=rng.integers(3, size=n), shift=rng.normal(size=n) / 3)
    margins = frame.x + frame.arm / 2 + rng.normal(0, deviation, n_sites)[site] + np.cos(item) + np.sin(frame.region)
    return frame.assign(y=1 * (rng.logistic(size=n) < margins), count=rng.binomial(4, expit(margins)))


STUDY = study()
ONE = infer("y ~ x + arm + (1 | site)", data=STUDY)


def integrated(frame, successes, trials=1, weights=1, offset=0, link="logit"):
    """The log-likelihood as a function of the intercept, the two slopes and the deviation."""
    successes, X = np.asarray(successes), np.c_[np.ones(len(frame)), frame.x, frame.arm]
    adder = sp.csc_array((np.ones(len(frame)) * weights, frame.site, np.arange(len(frame) + 1)))
    orderings = np.sum(weights * (gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)))

    def value(parameters):
        yes, no = LOGS[link](np.asarray(X @ parameters[:3] + offset)[:, None] + parameters[3] * GRID)
        sums = adder @ (successes[:, None] * yes + (trials - successes)[:, None] * no)
        return logsumexp(sums + norm.logpdf(GRID), axis=1, b=GRID[1] - GRID[0]).sum() + orderings

    return value


def laplace(frame, factors, link="logit"):
    X, y = np.c_[np.ones(len(frame)), frame.x, frame.arm], frame.y.to_numpy()
    blocks = [pd.get_dummies(frame[name]).to_numpy(float) for name in factors]

    def derivatives(z):
        if link == "logit":
            return expit(z) - y, expit(z) * expit(-z)
        hazard = np.exp(norm.logpdf(z) - log_ndtr((2 * y - 1) * z)) * (2 * y - 1)
        return -hazard, hazard * (hazard + z)

    u = np.zeros(sum(block.shape[1] for block in blocks))  # each search starts where the last ended

    def value(parameters):
        Z = np.hstack([deviation * block for deviation, block in zip(parameters[3:], blocks, strict=True)])
        step = 1
        while np.abs(step).max() > 1e-12:
            first, second = derivatives(z := X @ parameters[:3] + Z @ u)
            u[:] -= (step := np.linalg.solve(hessian := (Z.T * second) @ Z + np.eye(len(u)), Z.T @ first + u))
        value.modes = Z, u.copy(), hessian
        return np.where(y, *LOGS[link](z)).sum() - u @ u / 2 - np.linalg.slogdet(hessian)[1] / 2

    return value


def parameters_of(result):
    return np.r_[result.coef, list(result.random_std.values())]


def check_maximum(result, value):
    """Returns the covariance of all parameters."""
    at = parameters_of(result)
    cov = np.linalg.inv(-approx_hess3(at, value, 1e-3))
    assert result.converged
    assert_allclose(result.log_likelihood, value(at), rtol=1e-9)
    assert_allclose(cov @ approx_fprime(at, value, 1e-4, centered=True), 0, atol=2e-6)
    assert_allclose(result.std_err, np.sqrt(cov.diagonal()[:3]), rtol=3e-5)
    assert_allclose(result.aic, 2 * len(at) - 2 * value(at))
    return cov


@pytest.mark.parametrize("link", LOGS)
def test_counts_weights_and_an_offset_are_integrated_exactly(link):
    options = {"trials": 4, "sample_weight": "copies", "offset": "shift", "link": link}
    result = infer("count ~ x + arm", data=STUDY, random="site", **options)
    check_maximum(result, integrated(STUDY, STUDY["count"], 4, STUDY.copies.to_numpy(), STUDY["shift"], link))


def test_pairs_with_a_large_variance_need_many_nodes():
    frame = study(500, 250, 5.0)
    result = infer(frame[["x", "arm", "site"]], frame.y, random="site")
    assert result.random_std["site"] > 4
    check_maximum(result, integrated(frame, frame.y))


@pytest.mark.parametrize(("factors", "link"), [(["item", "site"], "probit"), (["region", "site", "item"], "logit")])
def test_several_factors_take_laplace_s_method(factors, link):
    result, value = infer("y ~ x + arm", data=STUDY, random=factors, link=link), laplace(STUDY, factors, link)
    cov, at = check_maximum(result, value), parameters_of(result)

    def margins(parameters):
        value(parameters)
        return np.c_[np.ones(300), STUDY.x, STUDY.arm] @ parameters[:3] + value.modes[0] @ value.modes[1]

    slopes, middle, (Z, u, hessian) = approx_fprime(at, margins, 1e-5, centered=True), margins(at), value.modes
    deviations = np.repeat(at[3:], STUDY[factors].nunique())
    found = pd.concat([result.random_effects[name].to_frame() for name in factors])
    assert_allclose(found, np.c_[u, np.sqrt(np.linalg.inv(hessian).diagonal())] * deviations[:, None], atol=1e-7)
    errors = np.sqrt(np.diag(slopes @ cov @ slopes.T + Z @ np.linalg.solve(hessian, Z.T)))
    expected = np.exp(LOGS[link](middle + np.outer([0, -1.959964, 1.959964], errors))[0])
    assert_allclose(result.predict(STUDY), expected, rtol=1e-4)


def test_profiles_and_likelihood_ratios():
    value, table, plain = integrated(STUDY, STUDY.y), ONE.variance_components(), infer("y ~ x + arm", data=STUDY)

    def ratio(place, held):
        start = np.delete(parameters_of(ONE), place)
        return 2 * (ONE.log_likelihood + minimize(lambda free: -value(np.insert(free, place, held)), start).fun)

    limits = [(3, table.lower[0]), (3, table.upper[0]), (2, ONE.conf_int(method="profile")[2, 0])]
    assert_allclose([ratio(*each) for each in limits], 3.841459, rtol=1e-4)
    assert_allclose(ONE.term_tests().statistic[1], ratio(2, 0), rtol=1e-6)
    statistic = 2 * (ONE.log_likelihood - plain.log_likelihood)
    assert_allclose(ONE.compare(plain), [statistic, 1, chi2.sf(statistic, 1) / 2])
    assert_allclose([table.statistic[0], table.p_value[0]], ONE.compare(plain)[::2])
    assert_allclose(ONE.lr_test, ONE.compare(infer("y ~ (1 | site)", data=STUDY)))
    assert_allclose(ONE.icc["site"], 1 / (1 + np.pi**2 / 3 / ONE.random_std["site"] ** 2))
    both = infer("y ~ x + arm + (1 | site) + (1 | item)", data=STUDY)
    best = -minimize(lambda free: -laplace(STUDY, ["site"])(free), parameters_of(ONE)).fun
    assert_allclose(
        [both.compare(ONE).statistic, both.variance_components().statistic[1]], 2 * (both.log_likelihood - best), 1e-6
    )
    with pytest.raises(ValueError, match="a random factor that the larger lacks"):
        ONE.compare(both)


def test_margins_and_effects_average_over_the_intercepts():
    cov, at = check_maximum(ONE, integrated(STUDY, STUDY.y)), parameters_of(ONE)

    def mean(parameters, x, arm):
        margins = np.asarray(parameters[0] + parameters[1] * x + parameters[2] * arm)[:, None] + parameters[3] * GRID
        return expit(margins).mean(axis=0) @ norm.pdf(GRID) * (GRID[1] - GRID[0])

    def figures(parameters):
        slope = (mean(parameters, STUDY.x + 1e-4, STUDY.arm) - mean(parameters, STUDY.x - 1e-4, STUDY.arm)) / 2e-4
        treated = mean(parameters, STUDY.x, 1)
        return np.array([treated, treated - mean(parameters, STUDY.x, 0), slope, slope])

    curved = infer("y ~ I(x + 0) + arm + (1 | site)", data=STUDY).marginal_effects(by="variable")
    tables = ONE.margins(at={"arm": 1}), ONE.contrast("arm"), ONE.marginal_effects(), curved
    slopes = approx_fprime(at, figures, 1e-4, centered=True)
    expected = np.c_[figures(at), np.sqrt(np.diag(slopes @ cov @ slopes.T))]
    assert_allclose([each.to_frame().iloc[0, :2] for each in tables], expected, rtol=5e-5)
    assert_allclose(ONE.table().odds_ratio, np.exp(ONE.coef[1:]))
    assert_allclose(pool([ONE, ONE]).std_err, ONE.std_err)
    for call in ONE.influence, ONE.validate, lambda: ONE.bootstrap(9), lambda: ONE.scan(STUDY[["shift"]]):
        with pytest.raises(ValueError, match="not available with random"):
            call()


def test_a_pickle_predicts_for_known_and_new_groups():
    result, X = pickle.loads(pickle.dumps(ONE)), np.c_[np.ones(300), STUDY.x, STUDY.arm]
    assert repr(result) == repr(ONE)
    chances = expit(X @ result.coef + STUDY.site.map(result.random_effects["site"]))
    assert_allclose([result.predict(STUDY).probability, STUDY.y - ONE.residuals("response")], [chances, chances])
    spread = np.sqrt(np.diag(X @ result.cov @ X.T) + result.random_std["site"] ** 2)
    expected = expit(X @ result.coef + np.outer([0, -1.959964, 1.959964], spread))
    assert_allclose([result.predict(STUDY.assign(site=-1)), result.predict(STUDY, random=False)], [expected] * 2, 1e-6)
    with pytest.raises(ValueError, match=r"'site' is not a column.*random=False"):
        result.predict(STUDY[["x", "arm"]])


def test_a_variance_of_zero_is_an_ordinary_answer():
    frame = STUDY.assign(even=STUDY.sort_values("y").assign(place=range(300)).place % 10)
    result, plain = infer("y ~ arm + (1 | even)", data=frame), infer("y ~ arm", data=frame)
    assert result.random_std == {"even": 0}
    assert not np.any(result.random_effects["even"])
    assert_allclose(result.to_frame(), plain.to_frame(), rtol=1e-5)
    table = result.variance_components()
    assert (table.lower[0], table.p_value[0]) == (0, 1)
    assert 0 < table.upper[0] < 1
    assert infer("y ~ arm + (1 | even) + (1 | site)", data=frame).random_std["even"] == 0


def test_units_order_and_threads_change_nothing():
    frame = STUDY.sample(frac=1, random_state=0)
    frame = frame.assign(
        x=1.7e9 + 1e5 * frame.x, arm=frame.arm * 1e-9, twin=frame.arm, ward=(frame.site % 6).astype(str)
    )
    result = infer("y ~ (1 | region:ward) + x + arm + twin", data=frame)
    assert result.aliased == ["twin"]
    assert_allclose([*result.z[1:3], *result.random_std.values()], [*ONE.z[1:], *ONE.random_std.values()], rtol=1e-5)
    nested = infer("y ~ x + (1 | region/ward)", data=frame)
    assert list(nested.random_std) == ["region", "region:ward"]
    assert_allclose(nested.aic, infer("y ~ x", data=STUDY, random=["site", "region"]).aic)
    large = study(40_000, 3000)
    with _threads.using(1):
        alone = infer("y ~ x + (1 | site)", data=large)
    assert infer("y ~ x + (1 | site)", data=large).to_frame().equals(alone.to_frame())


def test_huge_clusters_reveal_their_intercepts():
    rng = np.random.default_rng(0)
    effects, trials = rng.normal(-3, 0.8, 30), 10**9
    result = infer(
        np.ones((30, 1)), rng.binomial(trials, expit(effects)), trials=trials, random=np.arange(30), fit_intercept=False
    )
    assert result.converged
    assert_allclose(
        [*parameters_of(result), *result.std_err], [effects.mean(), effects.std(), effects.std() / 30**0.5], 1e-3
    )


def test_separation_by_a_column_and_within_groups():
    frame = STUDY.assign(mark=1 * ((STUDY.y == 0) & (STUDY.index < 20)))
    with pytest.warns(SeparationWarning, match="Quasi-complete.*'mark' predict"):
        result = infer("y ~ x + mark + (1 | site)", data=frame)
    rest = infer("y ~ x + (1 | site)", data=frame[frame.mark == 0])
    assert result.coef[2] == -np.inf
    assert_allclose(result.to_frame()[:2], rest.to_frame(), rtol=1e-3)
    assert_allclose(result.variance_components().to_frame(), rest.variance_components().to_frame(), rtol=1e-3)
    with pytest.warns(SeparationWarning, match="Complete"):
        assert "nan" in repr(infer("y ~ I(y + x / 100) + (1 | site)", data=STUDY))
    with pytest.warns(ConvergenceWarning, match="groups within which"):
        assert repr(infer("y ~ x + (1 | site)", data=STUDY.assign(y=STUDY.x > np.sin(STUDY.site))))


@pytest.mark.parametrize("link", LOGS)
def test_an_outlier_keeps_its_error_beside_a_separating_column(link):
    frame = STUDY.assign(mark=1 * ((STUDY.y == 1) & (STUDY.index < 40)))
    frame.loc[frame.y.idxmin(), "x"] = -1e6
    with pytest.warns(SeparationWarning, match="Quasi-complete.*columns 'mark' predict"):
        result = infer("y ~ x + mark + (1 | site)", data=frame, link=link)
    rest = infer("y ~ x + (1 | site)", data=frame[frame.mark == 0], link=link)
    assert_allclose(result.to_frame().iloc[:2, :2], rest.to_frame().iloc[:, :2], rtol=1e-3)


def test_the_caterpillar_plot_ranks_the_modes():
    from matplotlib.figure import Figure

    ax, effects = plot.random_effects(ONE, ax=Figure().subplots()), ONE.random_effects["site"]
    assert_allclose(ax.lines[0].get_xdata(), np.sort(effects.estimate))
    assert ax.get_yticklabels()[0].get_text() == str(min(effects, key=effects.get))
    widths = [np.ptp(segment[:, 0]) for segment in ax.collections[0].get_segments()]
    assert_allclose(widths, 2 * 1.959964 * effects.std_err[effects.estimate.argsort()], rtol=1e-6)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("(1 + x | site)", {}, "random slopes"),
        ("(0 + x || site)", {}, "random slopes"),
        ("(1 | site)", {"random": "item"}, "not both"),
        ("(1 | site)", {"groups": "region"}, "random has only the model-based"),
        ("(1 | site)", {"sample_weight": "copies", "weight_type": "sampling"}, "sampling weights"),
        ("(1 | site)", {"firth": True}, "firth=True and random"),
        ("(1 | site) + (1 | site:arm)", {}, "group the rows alike"),
        ("(1 | y)", {}, "No level of 'y' has both outcomes"),
        (
            "I(1 / (copies + (x > -1)))",
            {"random": "site"},
            f"infinity in row {((STUDY.copies == 0) & (STUDY.x <= -1)).argmax()},",
        ),
        ("I((x > 0) | (arm > 0))", {"random": np.zeros(300)}, "at least 2 levels"),
    ],
)
def test_bad_arguments(terms, options, message):
    with pytest.raises(ValueError, match=message):
        infer(f"y ~ x + {terms}", data=STUDY, **options)
