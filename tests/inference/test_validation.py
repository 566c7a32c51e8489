"""validate, against scikit-learn's measures and statsmodels' fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score
from study import ROWS, STUDY

from fastlogit import SeparationWarning, _threads, infer
from fastlogit._inference.resampling import Resampler

pytestmark = pytest.mark.filterwarnings("error")
X, y = np.c_[STUDY.dose.round(), STUDY.age.round(-1) + 1e4], STUDY.ill.to_numpy()  # with many ties


def recalibration(chances, y, weights=None):
    return sm.GLM(y, sm.add_constant(logit(chances)), sm.families.Binomial(), freq_weights=weights).fit(tol=1e-12)


def measures(chances, y, weights=None):
    scores = [score(y, chances.round(12), sample_weight=weights) for score in (roc_auc_score, brier_score_loss)]
    return np.array([*scores, *recalibration(chances, y, weights).params[::-1]])


@pytest.mark.parametrize("options", [{}, {"groups": ROWS // 4}, {"offset": STUDY["shift"].to_numpy()}, {"firth": True}])
def test_the_optimism_is_that_of_refits_to_each_resample(options, monkeypatch):
    drawn, draw = [], Resampler.weights
    monkeypatch.setattr(Resampler, "weights", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    result, gains, offset = infer(X, y, **options), [], options.get("offset")
    found = result.validate(n=3, random_state=0)
    for weights in np.vstack(drawn):
        assert (weights[::4] == weights[1::4]).all() == ("groups" in options)
        chances = infer(X, y, sample_weight=weights, weight_type="frequency", **options).predict(X, offset).probability
        gains.append(measures(chances, y, weights) - measures(chances, y))
    apparent = measures(result.predict(X, offset).probability, y)
    assert found.names == ["auc", "brier", "slope", "intercept"]
    assert_allclose([found.apparent, found.corrected], [apparent, apparent - np.mean(gains, axis=0)], atol=1e-5)


def test_the_correction_finds_that_noise_predicts_nothing():
    rng = np.random.default_rng(0)
    results = [infer(rng.normal(size=(300, 12)), rng.integers(2, size=300)) for _ in range(8)]
    found = [each.validate(n=60, random_state=0) for each in results]
    apparent, corrected = np.mean([[each.apparent, each.corrected] for each in found], axis=0)
    assert corrected[0] < 0.56 < 0.6 < apparent[0]
    assert apparent[1] < 0.25 < corrected[1]
    assert corrected[2] < 0.6
    with _threads.using(1):
        assert_array_equal(results[0].validate(n=60, random_state=0).corrected, found[0].corrected)


def test_counts_are_judged_trial_by_trial():
    counts = STUDY.groupby("arm").ill.agg(["sum", "size"]).reset_index()
    by_counts, by_rows = infer(counts[["arm"]], counts["sum"], trials=counts["size"]), infer(STUDY[["arm"]], y)
    assert_allclose(by_counts.validate(n=2).apparent, by_rows.validate(n=2).apparent)
    found = by_counts.validate(counts[["arm"]], counts["sum"], trials=counts["size"])
    assert_allclose(found.to_frame(), by_rows.validate(STUDY[["arm"]], y).to_frame(), atol=1e-9)


def test_new_rows():
    result, new = infer("ill ~ age + arm", data=STUDY[:120], offset="shift", baseline=1), STUDY[120:]
    found, chances, well = (
        result.validate(new, offset="shift"),
        result.predict(new, new["shift"]).probability,
        1 - y[120:],
    )
    assert_allclose(found.estimate, measures(chances, well), rtol=1e-6)
    assert_allclose(np.c_[found.lower, found.upper][2:], recalibration(chances, well).conf_int()[::-1], rtol=1e-5)
    wins = np.heaviside(chances[well == 1, None] - chances[well == 0], 0.5)
    assert_allclose(found.std_err[0] ** 2, sum(wins.mean(side).var(ddof=1) / wins.shape[1 - side] for side in (0, 1)))
    assert_allclose(found.std_err[1], np.std((well - chances) ** 2, ddof=1) / np.sqrt(120), rtol=0.01)
    twice = pd.concat([new, new], ignore_index=True)
    copied, paired = (
        result.validate(twice, offset="shift", groups=groups) for groups in (None, np.tile(ROWS[:120], 2))
    )
    assert_allclose(result.validate(new, offset="shift", sample_weight=2).to_frame(), copied.to_frame())
    sampled = result.validate(new, offset="shift", sample_weight=0.1, weight_type="sampling")
    assert_allclose(paired.std_err, sampled.std_err, rtol=0.01)
    assert_allclose(paired.std_err[:2], found.std_err[:2], rtol=0.01)


def test_intervals_on_new_rows_cover_the_truth():
    rng, result = np.random.default_rng(0), infer([[0], [1]], [50, 80], trials=100)

    def judged(n_rows):
        x = rng.normal(size=(n_rows, 1))
        return result.validate(x, rng.random(n_rows) < expit(0.7 * np.log(4) * x[:, 0] - 0.5), level=0.8)

    truth = [*judged(400_000).estimate[:2], 0.7, -0.5]
    covered = np.mean([(each.lower < truth) & (truth < each.upper) for each in map(judged, [300] * 150)], axis=0)
    assert_allclose(covered, 0.8, atol=0.09)


def test_separated_resamples_count():
    result = infer([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[50, 50, 1, 30])
    with pytest.warns(SeparationWarning, match="that separated"):
        assert np.isfinite(result.validate(n=20, random_state=0).corrected).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: infer(X, STUDY.grade).validate(), "two classes"),
        (lambda: infer(X, y, strata=ROWS % 48).validate(X, y), "conditional"),
        (lambda: infer(X, y).validate(n=1), "resamples"),
        (lambda: infer(X, y).validate(y=y), "Without X"),
        (lambda: infer(X, y).validate(X), "requires y"),
        (lambda: infer(X, y).validate(X, y + 1), "class 2"),
        (lambda: infer(X, y).validate(X, 0 * y), "one class"),
        (lambda: infer(X, y).validate(X, y, sample_weight=0.5), "weight_type"),
        (lambda: infer(X, y, offset=1).validate(X, y), "offset"),
        (lambda: infer("ill ~ age", data=STUDY).validate(STUDY, STUDY.ill[::-1]), "different orders"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
