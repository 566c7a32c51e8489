"""Each of the bootstrap's estimates is the fit of a resample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from study import STUDY

from fastlogit import SeparationWarning, _threads, infer
from fastlogit._inference.resampling import Resampler

pytestmark = pytest.mark.filterwarnings("error")
X, y = np.c_[STUDY.dose, STUDY.age + 1e4], STUDY.ill.to_numpy()
GRADES, PAIRS = STUDY.grade.cat.codes.to_numpy(), np.arange(240) // 2


@pytest.mark.parametrize(
    "options",
    [
        {"y": y, "offset": STUDY["shift"]},
        {"y": y, "firth": True},
        {"y": y, "groups": PAIRS},
        {"y": GRADES},
        {"y": GRADES, "ordinal": True},
        {"y": y, "strata": PAIRS},
    ],
)
def test_a_resample_s_estimate_is_that_of_its_weights(options, monkeypatch):
    drawn, draw = [], Resampler.weights
    monkeypatch.setattr(Resampler, "weights", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    with _threads.using(1):
        found = infer(X, **options).bootstrap(2, random_state=0)
    for weights, estimate in zip(np.vstack(drawn), found.samples, strict=True):
        assert weights.sum() == 240
        assert (weights[::2] == weights[1::2]).all() == ("groups" in options or "strata" in options)
        assert_allclose(estimate, infer(X, sample_weight=weights, weight_type="frequency", **options).coef, rtol=1e-5)


def test_errors_are_near_the_sandwich_s_on_any_number_of_threads():
    result = infer(np.c_[X, 2 * X[:, 0]], y, sample_weight=STUDY.copies, weight_type="frequency", cov_type="HC0")
    found = result.bootstrap(1000, random_state=1)
    assert_allclose(found.std_err, result.std_err, rtol=0.1)
    assert_allclose(found.conf_int(0.9), np.quantile(found.samples, [0.05, 0.95], axis=0).T)
    with _threads.using(1):
        assert_array_equal(result.bootstrap(1000, random_state=1).samples, found.samples)
    assert len(np.unique(found.samples[:, 0])) == 1000


def test_separated_resamples_stay_in():
    # One row alone keeps the exposed from being all cases, and a resample lacks it with chance 1 / e.
    result = infer([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[50, 50, 1, 30])
    with pytest.warns(SeparationWarning, match=r"Of 100 resamples.* that separated"):
        found = result.bootstrap(100, random_state=0)
    assert 22 < found.n_separated == np.isposinf(found.samples[:, 1]).sum() < 52
    assert np.isfinite(found.to_frame()).values.tolist() == [[True] * 4, [True, False, True, False]]
    assert_allclose(found.std_err[0], 0.2, rtol=0.25)
    assert f"{found.n_separated} that separated" in repr(found)


@pytest.mark.parametrize("is_reference", [False, True])
def test_a_resample_without_a_rare_level_leaves_only_that_open(is_reference):
    result = infer(np.c_[X, (PAIRS == 0) != is_reference], np.r_[0, 1, y[2:]], groups=PAIRS)
    with pytest.warns(UserWarning, match="left a column aliased"):
        found = result.bootstrap(20, random_state=0)
    assert np.isnan(found.samples).sum(axis=0).tolist() == [found.n_aliased * is_reference, 0, 0, found.n_aliased]
    assert found.conf_int()[3].tolist() == [-np.inf, np.inf]


def test_counts_are_resampled_trial_by_trial():
    result = infer([[0], [1]], [100, 200], trials=300)
    assert_allclose(result.bootstrap(1000, random_state=0).std_err, result.std_err, rtol=0.08)


@pytest.mark.parametrize("n", [1, 10.0, True, 10**12])
def test_bad_counts(n):
    with pytest.raises(ValueError, match="resamples"):
        infer(X, y).bootstrap(n)
